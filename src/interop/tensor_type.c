#include "interop/tensor_type.h"

#include "base/checked.h"

#include <stdio.h>

void bg_tensor_delete(void *tensor)
{
    DLManagedTensorVersioned *managed = tensor;
    if (managed && managed->deleter)
        managed->deleter(managed);
}

void bg_legacy_tensor_delete(void *tensor)
{
    DLManagedTensor *managed = tensor;
    if (managed && managed->deleter)
        managed->deleter(managed);
}

static const struct {
    const char *name;
    uint8_t code, bits;
} dtypes[] = {
    {.name = "int8", .code = kDLInt, .bits = 8},
    {.name = "int16", .code = kDLInt, .bits = 16},
    {.name = "int32", .code = kDLInt, .bits = 32},
    {.name = "int64", .code = kDLInt, .bits = 64},
    {.name = "int128", .code = kDLInt, .bits = 128},
    {.name = "uint8", .code = kDLUInt, .bits = 8},
    {.name = "uint16", .code = kDLUInt, .bits = 16},
    {.name = "uint32", .code = kDLUInt, .bits = 32},
    {.name = "uint64", .code = kDLUInt, .bits = 64},
    {.name = "uint128", .code = kDLUInt, .bits = 128},
    {.name = "int4", .code = kDLInt, .bits = 4},
    {.name = "uint4", .code = kDLUInt, .bits = 4},
    {.name = "float16", .code = kDLFloat, .bits = 16},
    {.name = "float32", .code = kDLFloat, .bits = 32},
    {.name = "float64", .code = kDLFloat, .bits = 64},
    {.name = "float128", .code = kDLFloat, .bits = 128},
    {.name = "bool", .code = kDLBool, .bits = 8},
    {.name = "bfloat16", .code = kDLBfloat, .bits = 16},
    {.name = "complex32", .code = kDLComplex, .bits = 32},
    {.name = "complex64", .code = kDLComplex, .bits = 64},
    {.name = "complex128", .code = kDLComplex, .bits = 128},
    {.name = "float8_e3m4", .code = kDLFloat8_e3m4, .bits = 8},
    {.name = "float8_e4m3", .code = kDLFloat8_e4m3, .bits = 8},
    {.name = "float8_e4m3b11fnuz", .code = kDLFloat8_e4m3b11fnuz, .bits = 8},
    {.name = "float8_e4m3fn", .code = kDLFloat8_e4m3fn, .bits = 8},
    {.name = "float8_e4m3fnuz", .code = kDLFloat8_e4m3fnuz, .bits = 8},
    {.name = "float8_e5m2", .code = kDLFloat8_e5m2, .bits = 8},
    {.name = "float8_e5m2fnuz", .code = kDLFloat8_e5m2fnuz, .bits = 8},
    {.name = "float8_e8m0fnu", .code = kDLFloat8_e8m0fnu, .bits = 8},
    {.name = "float6_e2m3fn", .code = kDLFloat6_e2m3fn, .bits = 6},
    {.name = "float6_e3m2fn", .code = kDLFloat6_e3m2fn, .bits = 6},
    {.name = "float4_e2m1fn", .code = kDLFloat4_e2m1fn, .bits = 4},
};

const char *bg_dtype_name(DLDataType dtype)
{
    for (size_t i = 0; i < BG_COUNT_OF(dtypes); i++)
        if (dtypes[i].code == dtype.code && dtypes[i].bits == dtype.bits)
            return dtypes[i].name;
    return "unknown";
}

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

static bool parse_dtype(bg_bytes name, DLDataType *dtype)
{
    for (size_t i = 0; i < BG_COUNT_OF(dtypes); i++) {
        bg_reader reader = bg_read(name);
        uint64_t lanes = 1;
        if (!take(&reader, dtypes[i].name) ||
            (take(&reader, "_x") && !take_number(&reader, &lanes)) || reader.left)
            continue;
        *dtype =
            (DLDataType){.code = dtypes[i].code, .bits = dtypes[i].bits, .lanes = (uint16_t)lanes};
        return lanes && lanes <= UINT16_MAX;
    }
    return false;
}

bool bg_dtype_parse(const char *name, DLDataType *dtype)
{
    return parse_dtype(bg_text_bytes(name), dtype);
}

bool bg_field_dtype(const bg_schema *schema, uint32_t field, uint32_t outer, DLDataType *dtype)
{
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    if (record->layout == BG_LAYOUT_BITS || record->flags & BG_FIELD_BYTE_BOOL ||
        (*format == 'c' && bg_field_metadata_is(schema, field, BG_EXTENSION_NAME, "arrow.bool8"))) {
        *dtype = bg_dtype(kDLBool, 8);
        return true;
    }
    for (int code = 0; code <= kDLFloat && !format[1] && record->width <= 8; code++) {
        if (letters[code][record->width] == *format) {
            *dtype = bg_dtype(code, record->width * 8);
            return true;
        }
    }
    bg_bytes name;
    return *format == 'w' &&
           (bg_field_metadata_find(schema, field, BG_DTYPE_KEY, &name) ||
            bg_field_metadata_find(schema, outer, BG_DTYPE_KEY, &name)) &&
           parse_dtype(name, dtype) && (uint64_t)dtype->lanes * dtype->bits == record->width * 8;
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
