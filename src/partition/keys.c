/* Which types can be keys, and how each is read. */
#include "partition/input.h"

#include "base/memory.h"
#include "table/format.h"

#define SHORT_DECIMAL_DIGITS 18

static bg_part_value value_of_fixed(const bg_field *field, const char *format)
{
    if (field->flags & BG_FIELD_BYTE_BOOL)
        return BG_VALUE_BYTE_BOOL;
    if (bg_format_is_unsigned(format))
        return BG_VALUE_UNSIGNED;
    if (*format == 'e' || *format == 'f' || *format == 'g')
        return BG_VALUE_FLOAT;
    if (*format == 'd')
        return strtol(format + 2, NULL, 10) <= SHORT_DECIMAL_DIGITS ? BG_VALUE_SHORT_DECIMAL
                                                                    : BG_VALUE_LONG_DECIMAL;
    return *format == 'w' || field->width > 8 ? BG_VALUE_FIXED_BYTES : BG_VALUE_SIGNED;
}

bg_part_value bg_part_value_of(const bg_schema *schema, uint32_t field)
{
    switch (schema->fields[field].layout) {
    case BG_LAYOUT_BITS:
        return BG_VALUE_BIT;
    case BG_LAYOUT_FIXED:
    case BG_LAYOUT_DICTIONARY:
        return value_of_fixed(&schema->fields[field], bg_field_format(schema, field));
    case BG_LAYOUT_BYTES:
        return BG_VALUE_BYTES;
    case BG_LAYOUT_VIEW:
        return BG_VALUE_VIEW;
    default:
        return BG_VALUE_NULL;
    }
}

static barge_status check_key(const bg_schema *schema, uint32_t key, barge_hash hash,
                              barge_error *err)
{
    for (uint32_t field = key; field < schema->fields[key].end; field++) {
        bg_layout layout = schema->fields[field].layout;
        if (strcmp(bg_field_format(schema, field), "+m") == 0)
            return bg_fail_column(err, schema, field,
                                  "a map cannot be a key, since equal maps may differ in order");
        if (hash == BARGE_HASH_CUDF && layout >= BG_LAYOUT_LIST && layout <= BG_LAYOUT_DENSE_UNION)
            return bg_fail_column(err, schema, key,
                                  "the cudf hash takes only flat keys, and this is %s",
                                  bg_field_type_text(schema, key).text);
    }
    return BARGE_OK;
}

barge_status bg_keys_find(const bg_schema *schema, const bg_keys *keys, uint32_t **fields,
                          barge_error *err)
{
    if (keys->hash != BARGE_HASH_SPARK && keys->hash != BARGE_HASH_CUDF)
        return bg_fail(err, BARGE_INVALID_INPUT, "the hash %d is unknown", (int)keys->hash);
    if (!keys->count || !keys->names || keys->count > BG_MAX_COLUMNS)
        return bg_fail(err, BARGE_INVALID_INPUT, "hashing needs from 1 to %d keys", BG_MAX_COLUMNS);
    BG_SCOPED(bg_free_at) uint32_t *found = bg_alloc(keys->count, sizeof *found);
    for (size_t i = 0; i < keys->count; i++) {
        if (!keys->names[i])
            return bg_fail(err, BARGE_INVALID_INPUT, "key %zu is NULL", i);
        BG_TRY(bg_schema_find(schema, keys->names[i], &found[i], err));
        BG_TRY(check_key(schema, found[i], keys->hash, err));
    }
    *fields = BG_TAKE(found);
    return BARGE_OK;
}

barge_status bg_keys_check(const bg_schema *schema, const bg_keys *keys, barge_error *err)
{
    BG_SCOPED(bg_free_at) uint32_t *fields = NULL;
    return bg_keys_find(schema, keys, &fields, err);
}
