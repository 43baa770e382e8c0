/* Choosing columns by name. */
#include "table/schema.h"

#include "base/memory.h"

/* Up to this many names are found by scanning the columns for each. */
#define FEW_NAMES 8

barge_status bg_schema_find(const bg_schema *schema, const char *name, uint32_t *field,
                            barge_error *err)
{
    if (!name)
        return bg_fail(err, BARGE_INVALID_INPUT, "a column's name is NULL");
    uint32_t found = 0;
    size_t size = strlen(name);
    BG_EACH_CHILD (column, schema, 0) {
        if (schema->fields[column].name.size != size ||
            memcmp(bg_field_name(schema, column), name, size) != 0)
            continue;
        if (found)
            return bg_fail(err, BARGE_INVALID_INPUT, "more than one column is named %s",
                           bg_quote(name).text);
        found = column;
    }
    if (!found)
        return bg_fail(err, BARGE_INVALID_INPUT, "no column is named %s", bg_quote(name).text);
    *field = found;
    return BARGE_OK;
}

/* A name that two columns share is mapped to the root. A lookup that finds the root falls back to
 * bg_schema_find, which reports the duplicate. */
void bg_schema_index_names(const bg_schema *schema, bg_map *by_name)
{
    BG_EACH_CHILD (column, schema, 0) {
        bg_bytes name =
            bg_bytes_at(bg_field_name(schema, column), schema->fields[column].name.size);
        const bg_field *field = &schema->fields[bg_map_get(by_name, name) ? 0 : column];
        if (bg_map_try_put(by_name, name, (void *)field, NULL) != BARGE_OK) {
            bg_map_clear(by_name, NULL);
            return;
        }
    }
}

barge_status bg_schema_find_indexed(const bg_schema *schema, const bg_map *by_name,
                                    const char *name, uint32_t *field, barge_error *err)
{
    const bg_field *found = name ? bg_map_get(by_name, bg_text_bytes(name)) : NULL;
    if (!found || found == schema->fields)
        return bg_schema_find(schema, name, field, err);
    *field = (uint32_t)(found - schema->fields);
    return BARGE_OK;
}

static barge_status add_named(const bg_schema *from, const char *const *names, size_t count,
                              const bg_map *by_name, bg_schema_builder *builder, bg_writer *origins,
                              barge_error *err)
{
    bg_field_spec root = bg_field_spec_of(from, 0);
    BG_TRY(bg_schema_open_field(builder, &root, err));
    bg_put_u32(origins, 0);
    for (size_t i = 0; i < count; i++) {
        uint32_t column = 0;
        BG_TRY(bg_schema_find_indexed(from, by_name, names[i], &column, err));
        BG_TRY(bg_schema_add_subtree(builder, from, column, NULL, err));
        for (uint32_t field = column; field < from->fields[column].end; field++)
            bg_put_u32(origins, field);
    }
    return bg_schema_close_field(builder, err);
}

barge_status bg_schema_select(const bg_schema *from, const char *const *names, size_t count,
                              bg_schema_builder *builder, uint32_t **origins, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer fields = BG_CHECKED_WRITER;
    if (names) {
        bg_map by_name = {0};
        if (count > FEW_NAMES)
            bg_schema_index_names(from, &by_name);
        barge_status status = add_named(from, names, count, &by_name, builder, &fields, err);
        bg_map_clear(&by_name, NULL);
        BG_TRY(status);
    } else {
        BG_TRY(bg_schema_copy(builder, from, err));
        for (uint32_t field = 0; field < from->num_fields; field++)
            bg_put_u32(&fields, field);
    }
    BG_TRY(bg_writer_check(&fields, err));
    *origins = (uint32_t *)BG_TAKE(fields.data);
    return BARGE_OK;
}
