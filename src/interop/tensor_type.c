#include "interop/tensor_type.h"

#include "base/checked.h"

#include <stdio.h>

void bg_tensor_delete(void *tensor)
{
    DLManagedTensorVersioned *managed = tensor;
    if (managed && managed->deleter)
        managed->deleter(managed);
}

static const struct {
    const char *name;
    uint8_t code, bits;
} dtypes[] = {
    {"int8", kDLInt, 8},
    {"int16", kDLInt, 16},
    {"int32", kDLInt, 32},
    {"int64", kDLInt, 64},
    {"int128", kDLInt, 128},
    {"uint8", kDLUInt, 8},
    {"uint16", kDLUInt, 16},
    {"uint32", kDLUInt, 32},
    {"uint64", kDLUInt, 64},
    {"uint128", kDLUInt, 128},
    {"int4", kDLInt, 4},
    {"uint4", kDLUInt, 4},
    {"float16", kDLFloat, 16},
    {"float32", kDLFloat, 32},
    {"float64", kDLFloat, 64},
    {"float128", kDLFloat, 128},
    {"bool", kDLBool, 8},
    {"bfloat16", kDLBfloat, 16},
    {"complex32", kDLComplex, 32},
    {"complex64", kDLComplex, 64},
    {"complex128", kDLComplex, 128},
    {"float8_e3m4", kDLFloat8_e3m4, 8},
    {"float8_e4m3", kDLFloat8_e4m3, 8},
    {"float8_e4m3b11fnuz", kDLFloat8_e4m3b11fnuz, 8},
    {"float8_e4m3fn", kDLFloat8_e4m3fn, 8},
    {"float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8},
    {"float8_e5m2", kDLFloat8_e5m2, 8},
    {"float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 8},
    {"float8_e8m0fnu", kDLFloat8_e8m0fnu, 8},
    {"float6_e2m3fn", kDLFloat6_e2m3fn, 6},
    {"float6_e3m2fn", kDLFloat6_e3m2fn, 6},
    {"float4_e2m1fn", kDLFloat4_e2m1fn, 4},
};

/* Arrow's format letter for each type code and size in bytes. */
static const char letters[kDLFloat + 1][9] = {
    [kDLInt] = {[1] = 'c', [2] = 's', [4] = 'i', [8] = 'l'},
    [kDLUInt] = {[1] = 'C', [2] = 'S', [4] = 'I', [8] = 'L'},
    [kDLFloat] = {[2] = 'e', [4] = 'f', [8] = 'g'},
};

bool bg_element_type_of(DLDataType dtype, bg_element_type *type)
{
    uint32_t bits = (uint32_t)dtype.bits * dtype.lanes;
    if (bits == 0 || bits % 8)
        return false;
    *type = (bg_element_type){.size = bits / 8};
    if (dtype.lanes == 1 && dtype.code == kDLBool && bits == 8) {
        type->format[0] = 'C';
        type->flags = BG_FIELD_BYTE_BOOL;
    } else if (dtype.lanes == 1 && dtype.code <= kDLFloat && bits <= 64) {
        type->format[0] = letters[dtype.code][type->size];
    }
    for (size_t i = 0; !type->format[0] && i < BG_COUNT_OF(dtypes); i++) {
        if (dtypes[i].code != dtype.code || dtypes[i].bits != dtype.bits)
            continue;
        snprintf(type->format, sizeof type->format, "w:%u", type->size);
        int used = snprintf(type->name, sizeof type->name, "%s", dtypes[i].name);
        if (dtype.lanes > 1)
            snprintf(type->name + used, sizeof type->name - used, "_x%u", dtype.lanes);
    }
    return type->format[0];
}

static bool take(bg_reader *reader, const char *text)
{
    size_t size = strlen(text);
    if (reader->left < size || memcmp(reader->at, text, size) != 0)
        return false;
    bg_get_raw(reader, size);
    return true;
}

static bool take_number(bg_reader *reader, uint64_t *number)
{
    size_t left = reader->left;
    for (*number = 0; reader->left && *reader->at >= '0' && *reader->at <= '9';)
        if (!bg_multiply(*number, 10, number) || !bg_add(*number, bg_get_u8(reader) - '0', number))
            return false;
    return reader->left < left && *number <= INT64_MAX;
}

static bool parse_dtype(bg_bytes name, uint64_t size, DLDataType *dtype)
{
    for (size_t i = 0; i < BG_COUNT_OF(dtypes); i++) {
        bg_reader reader = bg_read(name);
        uint64_t lanes = 1;
        if (!take(&reader, dtypes[i].name) ||
            (take(&reader, "_x") && !take_number(&reader, &lanes)) || reader.left)
            continue;
        *dtype = (DLDataType){dtypes[i].code, dtypes[i].bits, (uint16_t)lanes};
        return lanes && lanes <= UINT16_MAX && lanes * dtypes[i].bits == size * 8;
    }
    return false;
}

bool bg_field_dtype(const bg_schema *schema, uint32_t field, uint32_t outer, DLDataType *dtype)
{
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    if (record->layout == BG_LAYOUT_BITS || record->flags & BG_FIELD_BYTE_BOOL ||
        (*format == 'c' && bg_field_metadata_is(schema, field, BG_EXTENSION_NAME, "arrow.bool8"))) {
        *dtype = (DLDataType){kDLBool, 8, 1};
        return true;
    }
    for (int code = 0; code <= kDLFloat && !format[1] && record->width <= 8; code++) {
        if (letters[code][record->width] == *format) {
            *dtype = (DLDataType){(uint8_t)code, (uint8_t)(record->width * 8), 1};
            return true;
        }
    }
    bg_bytes name;
    return *format == 'w' &&
           (bg_field_metadata_find(schema, field, BG_DTYPE_KEY, &name) ||
            bg_field_metadata_find(schema, outer, BG_DTYPE_KEY, &name)) &&
           parse_dtype(name, record->width, dtype);
}

static bool take_token(bg_reader *reader, const char *token)
{
    while (reader->left && *reader->at <= ' ')
        bg_get_u8(reader);
    return take(reader, token);
}

static int take_numbers(bg_reader *reader, int64_t numbers[BG_MAX_RANK])
{
    if (!take_token(reader, "["))
        return take(reader, "null") ? -1 : -2;
    int count = 0;
    for (; !take_token(reader, "]"); count++) {
        uint64_t number;
        if (count == BG_MAX_RANK || !take_token(reader, count ? "," : "") ||
            !take_token(reader, "") || !take_number(reader, &number))
            return -2;
        numbers[count] = (int64_t)number;
    }
    return count;
}

int bg_json_numbers(bg_bytes json, const char *key, int64_t numbers[BG_MAX_RANK])
{
    bg_reader reader = bg_read(json);
    while (reader.left) {
        if (bg_get_u8(&reader) != '"')
            continue;
        bg_reader name = reader;
        if (take(&name, key) && take(&name, "\"") && take_token(&name, ":"))
            return take_numbers(&name, numbers);
        for (uint8_t letter; reader.left && (letter = bg_get_u8(&reader)) != '"';)
            if (letter == '\\' && reader.left)
                bg_get_u8(&reader);
    }
    return -1;
}
