/* Sources made from the columns of others, for what only the pack engine can read. */
#include "partition/input.h"

#include "base/checked.h"
#include "base/memory.h"

static const bg_array *chunk_of(const bg_source *source, size_t chunk)
{
    return source->arrays + chunk * bg_source_schema(source).num_fields;
}

barge_status bg_part_take_columns(const bg_source *source, const uint32_t *columns, size_t count,
                                  bg_source *part, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    part->device = source->device;
    part->kind = source->kind;
    BG_TRY(bg_source_open_columns(part, &schema, columns, count, err));
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        BG_TRY(bg_source_add_root(part, chunk_of(source, chunk)->length, err));
        part->arrays[part->num_arrays - 1].offset = chunk_of(source, chunk)->offset;
        for (size_t i = 0; i < count; i++)
            BG_TRY(bg_source_add_subtree(part, source, chunk, columns[i], err));
    }
    return BARGE_OK;
}

barge_status bg_part_pack_dictionary(const bg_source *source, uint32_t field, barge_table **table,
                                     barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source column = {.device = source->device};
    bg_schema schema = bg_source_schema(source);
    BG_TRY(bg_source_open_columns(&column, &schema, &(uint32_t){field + 1}, 1, err));
    if (source->num_arrays) {
        const bg_array *values = &source->arrays[field + 1];
        BG_TRY(bg_source_add_column_rows(&column, source, values, 0, values->length, err));
    }
    return bg_table_pack(&column, source->device, table, err);
}

static bool is_regular(const bg_source *source, uint32_t column)
{
    const bg_field *fields = bg_source_schema(source).fields;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        const bg_array *arrays = chunk_of(source, chunk);
        uint32_t dictionary_end = 0;
        for (uint32_t field = column; field < fields[column].end; field++) {
            if (arrays[field].rank || arrays[field].own_width ||
                (field < dictionary_end &&
                 !bg_is_same_array(source, &arrays[field], source, &source->arrays[field])))
                return false;
            if (fields[field].layout == BG_LAYOUT_DICTIONARY)
                dictionary_end = (uint32_t)bg_max(dictionary_end, fields[field].end);
        }
    }
    return true;
}

static bool has_null_rows(const bg_source *source)
{
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        const bg_array *root = chunk_of(source, chunk);
        if (root->null_count && root->num_buffers && source->buffers[root->first_buffer].data)
            return true;
    }
    return false;
}

/* Adds `rows` rows of a column from `start` on, for a root whose offset is 0. */
static barge_status add_rows(bg_source *to, const bg_source *from, size_t chunk, uint32_t column,
                             uint64_t start, uint64_t rows, barge_error *err)
{
    size_t at = to->num_arrays;
    BG_TRY(bg_source_add_subtree(to, from, chunk, column, err));
    bg_array *array = &to->arrays[at];
    if (rows &&
        (!bg_within(start, rows, array->length) || !bg_add(array->offset, start, &array->offset))) {
        bg_schema schema = bg_source_schema(from);
        return bg_fail_column(err, &schema, column, "it has fewer rows than the table");
    }
    array->length = rows;
    array->null_count = array->null_count ? -1 : 0;
    return BARGE_OK;
}

/* `packed` has one chunk. `stand_ins` has, for each column of `source`, the field of `packed` that
 * replaces it, or 0. */
static barge_status splice(const bg_source *source, const bg_source *packed,
                           const uint32_t *stand_ins, bg_source *regular, barge_error *err)
{
    bg_schema schema = bg_source_schema(source), theirs = bg_source_schema(packed);
    bg_field_spec root = bg_field_spec_of(&schema, 0);
    BG_TRY(bg_schema_open_field(&regular->fields, &root, err));
    BG_EACH_CHILD (column, &schema, 0)
        BG_TRY(stand_ins[column]
                   ? bg_schema_add_subtree(&regular->fields, &theirs, stand_ins[column], NULL, err)
                   : bg_schema_add_subtree(&regular->fields, &schema, column, NULL, err));
    BG_TRY(bg_schema_close_field(&regular->fields, err));
    uint64_t start = 0;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        uint64_t offset = chunk_of(source, chunk)->offset, rows = chunk_of(source, chunk)->length;
        BG_TRY(bg_source_add_root(regular, rows, err));
        BG_EACH_CHILD (column, &schema, 0)
            BG_TRY(stand_ins[column]
                       ? add_rows(regular, packed, 0, stand_ins[column], start, rows, err)
                       : add_rows(regular, source, chunk, column, offset, rows, err));
        start += rows;
    }
    return BARGE_OK;
}

barge_status bg_part_make_regular(const bg_source *source, bg_source *regular,
                                  barge_table **repacked, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_free_at)
    uint32_t *irregular = bg_try_alloc(schema.num_fields, 2 * sizeof *irregular, err);
    if (!irregular)
        return BARGE_NO_SPACE;
    uint32_t *stand_ins = irregular + schema.num_fields, count = 0, next = 1;
    BG_EACH_CHILD (column, &schema, 0) {
        if (is_regular(source, column))
            continue;
        irregular[count++] = column;
        stand_ins[column] = next;
        next += schema.fields[column].end - column;
    }
    regular->device = source->device;
    if (!count)
        return BARGE_OK;
    /* The root's bitmap ties the columns to its offset, so none can be replaced alone. */
    if (has_null_rows(source)) {
        BG_TRY(bg_table_pack(source, source->device, repacked, err));
        return bg_source_add_table(regular, *repacked, err);
    }
    BG_SCOPED(bg_source_free) bg_source part = {0}, packed = {0};
    BG_TRY(bg_part_take_columns(source, irregular, count, &part, err));
    BG_TRY(bg_table_pack(&part, source->device, repacked, err));
    BG_TRY(bg_source_add_table(&packed, *repacked, err));
    return splice(source, &packed, stand_ins, regular, err);
}
