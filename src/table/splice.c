#include "table/splice.h"

#include "base/checked.h"
#include "base/memory.h"

static const bg_array *chunk_of(const bg_source *source, size_t chunk)
{
    return source->arrays + chunk * bg_source_schema(source).num_fields;
}

barge_status bg_source_take_columns(const bg_source *source, const uint32_t *columns, size_t count,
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

bool bg_source_has_null_rows(const bg_source *source)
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
    if (array->null_count)
        array->null_count = (uint64_t)array->null_count == array->length ? (int64_t)rows : -1;
    array->length = rows;
    return BARGE_OK;
}

/* `replacements` has, for each column of `source`, the field of `stand_ins` for it, or 0. */
static barge_status splice(const bg_source *source, const bg_source *stand_ins,
                           const uint32_t *replacements, bg_source *spliced, barge_error *err)
{
    bg_schema schema = bg_source_schema(source), theirs = bg_source_schema(stand_ins);
    bg_field_spec root = bg_field_spec_of(&schema, 0);
    BG_TRY(bg_schema_open_field(&spliced->fields, &root, err));
    BG_EACH_CHILD (column, &schema, 0)
        BG_TRY(
            replacements[column]
                ? bg_schema_add_subtree(&spliced->fields, &theirs, replacements[column], NULL, err)
                : bg_schema_add_subtree(&spliced->fields, &schema, column, NULL, err));
    BG_TRY(bg_schema_close_field(&spliced->fields, err));
    uint64_t start = 0;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        uint64_t offset = chunk_of(source, chunk)->offset, rows = chunk_of(source, chunk)->length;
        BG_TRY(bg_source_add_root(spliced, rows, err));
        BG_EACH_CHILD (column, &schema, 0)
            BG_TRY(replacements[column]
                       ? add_rows(spliced, stand_ins, 0, replacements[column], start, rows, err)
                       : add_rows(spliced, source, chunk, column, offset, rows, err));
        start += rows;
    }
    return BARGE_OK;
}

barge_status bg_source_splice(const bg_source *source, const uint32_t *columns, size_t count,
                              const bg_source *stand_ins, bg_source *spliced, barge_error *err)
{
    bg_schema theirs = bg_source_schema(stand_ins);
    BG_ASSERT(theirs.fields->num_children == count);
    BG_SCOPED(bg_free_at)
    uint32_t *replacements =
        bg_try_alloc(bg_source_schema(source).num_fields, sizeof *replacements, err);
    if (!replacements)
        return BARGE_NO_SPACE;
    BG_EACH_CHILD (column, &theirs, 0)
        replacements[*columns++] = column;
    spliced->device = source->device;
    return splice(source, stand_ins, replacements, spliced, err);
}
