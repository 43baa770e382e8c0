/* Which types can be keys, how each is read, and hashing rows without partitioning them. */
#include "partition/input.h"

#include "base/checked.h"
#include "base/memory.h"
#include "partition/plan.h"
#include "table/format.h"
#include "table/splice.h"

#define SHORT_DECIMAL_DIGITS 18
#define MAX_HASH_BLOCKS 65536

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
    BG_SCOPED(bg_free_at) uint32_t *found = bg_try_alloc(keys->count, sizeof *found, err);
    if (!found)
        return BARGE_NO_SPACE;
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

barge_status bg_hash_rows(const bg_source *source, const bg_keys *keys, bg_pooled **hashes,
                          uint64_t *rows, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_free_at) uint32_t *fields = NULL;
    BG_SCOPED(bg_source_free) bg_source columns = {0};
    BG_SCOPED(bg_part_input_free) bg_part_input input = {0};
    BG_TRY(bg_keys_find(&schema, keys, &fields, err));
    BG_TRY(bg_source_take_columns(source, fields, keys->count, &columns, err));
    BG_TRY(bg_part_input_open(&input, &columns, err));
    bg_table_list_columns(&input.schema, fields);
    bg_part_input_set_keys(&input, BG_TAKE(fields), keys->count, keys->hash);
    bg_part_job *job = &input.job;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *block = NULL;
    BG_TRY(bg_pooled_create(source->device, job->num_rows, sizeof(uint32_t), &block, err));
    job->hashes = bg_kernel_address(source->device, block->data);
    job->tile_rows = BG_PART_TILE;
    job->stripe_rows = bg_aligned(job->num_rows / MAX_HASH_BLOCKS + 1, BG_PART_TILE);
    job->num_stripes = (uint32_t)((job->num_rows + job->stripe_rows - 1) / job->stripe_rows);
    bg_part_launch(&input, &bg_hash_kernels[input.variant], job->num_stripes, 0);
    BG_TRY(bg_part_finish(&input, err));
    *rows = job->num_rows;
    *hashes = BG_TAKE(block);
    return BARGE_OK;
}
