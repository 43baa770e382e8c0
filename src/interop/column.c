/* Finding and describing columns. */
#include "interop/column.h"

#include "table/format.h"
#include "table/metadata.h"

barge_status bg_column_unsupported(const barge_table *table, uint32_t field, const char *why,
                                   barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    bg_fail_column(err, schema, field, "it is %s, %s", bg_field_type_text(schema, field).text, why);
    if (err)
        err->status = BARGE_UNSUPPORTED;
    return BARGE_UNSUPPORTED;
}

bg_integers bg_column_integers(const barge_table *table, uint32_t field, uint32_t slot)
{
    const bg_schema *schema = &table->manifest.schema;
    const char *format = bg_field_format(schema, field);
    uint32_t width = (uint32_t)schema->fields[field].width;
    return (bg_integers){.data = bg_column_buffer(table, field, slot),
                         .stride = width,
                         .width = width,
                         .is_signed = !bg_format_is_unsigned(format)};
}

bool bg_column_strings(const barge_table *table, uint32_t field, bg_strings *strings)
{
    const bg_field *fields = table->manifest.schema.fields;
    *strings = (bg_strings){0};
    if (fields[field].layout == BG_LAYOUT_DICTIONARY) {
        strings->indices = bg_column_integers(table, field, 1);
        strings->index_validity = bg_column_validity(table, field++);
    }
    const bg_node *node = &table->manifest.nodes[field];
    strings->length = node->length;
    strings->validity = bg_column_validity(table, field);
    if (fields[field].layout == BG_LAYOUT_VIEW) {
        strings->views = bg_column_buffer(table, field, 1);
        strings->bytes = table->storage.data;
        strings->size = node->num_extents - 2;
        strings->buffers = (const uint64_t *)(table->manifest.extents + node->first_extent + 2);
        return true;
    }
    if (fields[field].layout != BG_LAYOUT_BYTES)
        return false;
    strings->offsets = bg_column_integers(table, field, 1);
    strings->size = bg_field_extent(&table->manifest, field, 2).size;
    /* bg_string_at gives NULL for a null, so even a column of empty strings needs an address. */
    strings->bytes = strings->size ? bg_column_buffer(table, field, 2) : strings->offsets.data;
    return true;
}

barge_status barge_table_find(const barge_table *table, const char *name, barge_column *column,
                              barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    return bg_table_find(table, name, column, err);
}

barge_status barge_column_child(const barge_table *table, barge_column parent, uint32_t index,
                                barge_column *child, barge_error *err)
{
    BG_TRY(bg_column_check(table, parent, err));
    const bg_schema *schema = &table->manifest.schema;
    const bg_field *record = &schema->fields[parent];
    if (index >= record->num_children)
        return bg_fail_column(err, schema, parent, "it has %u children, and so no child %u",
                              record->num_children, index);
    *child = bg_table_child(table, parent, index);
    return BARGE_OK;
}

barge_status barge_column_describe(const barge_table *table, barge_column column,
                                   barge_column_info *info, barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    if (!info || info->struct_size < sizeof info->struct_size)
        return bg_fail(err, BARGE_INVALID_INPUT, "start the description from BARGE_COLUMN_INFO");
    const bg_schema *schema = &table->manifest.schema;
    bg_strings strings;
    barge_column_info found = {
        .struct_size = info->struct_size,
        .name = bg_field_name(schema, column),
        .format = bg_field_format(schema, column),
        .length = table->manifest.nodes[column].length,
        .null_count = table->manifest.nodes[column].null_count,
        .num_children = schema->fields[column].num_children,
        .parts = bg_column_parts(table, column),
        .is_dictionary = schema->fields[column].layout == BG_LAYOUT_DICTIONARY,
        .has_strings = bg_column_strings(table, column, &strings),
        .num_metadata = bg_metadata_pairs(bg_field_metadata(schema, column)).left,
    };
    found.is_text =
        found.has_strings && strpbrk(bg_field_format(schema, column + found.is_dictionary), "uU");
    memcpy(info, &found, info->struct_size < sizeof found ? info->struct_size : sizeof found);
    return BARGE_OK;
}

static barge_metadata current_pair(const bg_pairs *pairs)
{
    return (barge_metadata){.key = (const char *)pairs->key.data,
                            .value = (const char *)pairs->value.data,
                            .key_size = pairs->key.size,
                            .value_size = pairs->value.size};
}

barge_status barge_column_metadata(const barge_table *table, barge_column column, uint32_t index,
                                   barge_metadata *pair, barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    bg_pairs pairs = bg_metadata_pairs(bg_field_metadata(&table->manifest.schema, column));
    if (index >= pairs.left)
        return bg_fail_column(err, &table->manifest.schema, column, "its metadata has no pair %u",
                              index);
    for (uint32_t i = 0; i <= index; i++)
        bg_pairs_next(&pairs);
    *pair = current_pair(&pairs);
    return BARGE_OK;
}

bool barge_column_find_metadata(const barge_table *table, barge_column column, const char *key,
                                barge_metadata *pair)
{
    if (!key || bg_column_check(table, column, NULL) != BARGE_OK)
        return false;
    bg_pairs pairs = bg_metadata_pairs(bg_field_metadata(&table->manifest.schema, column));
    if (!bg_pairs_find(&pairs, key))
        return false;
    *pair = current_pair(&pairs);
    return true;
}
