/* Sources made from the columns of others, for what only the pack engine can read. */
#include "partition/input.h"

#include "base/checked.h"
#include "base/memory.h"

static const bg_array *chunk_of(const bg_source *source, size_t chunk)
{
    return source->arrays + chunk * bg_source_schema(source).num_fields;
}

static barge_status add_array(bg_source *to, const bg_source *from, const bg_array *array,
                              barge_error *err)
{
    return bg_source_add_array(to, array,
                               array->num_buffers ? from->buffers + array->first_buffer : NULL,
                               array->rank ? from->axes + array->first_axis : NULL, err);
}

static barge_status add_root(bg_source *to, uint64_t offset, uint64_t length, barge_error *err)
{
    bg_array root = {.length = length, .offset = offset, .num_buffers = 1};
    return bg_source_add_array(to, &root, &(bg_buffer){0}, NULL, err);
}

static barge_status add_subtree(bg_source *to, const bg_source *from, size_t chunk, uint32_t field,
                                barge_error *err)
{
    for (uint32_t at = field; at < bg_source_schema(from).fields[field].end; at++)
        BG_TRY(add_array(to, from, chunk_of(from, chunk) + at, err));
    return BARGE_OK;
}

static barge_status take_schema(const bg_source *source, const uint32_t *fields, size_t count,
                                bg_source *part, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    part->device = source->device;
    part->kind = source->kind;
    BG_TRY(bg_schema_open_field(&part->fields, &(bg_field_spec){.name = "", .format = "+s"}, err));
    for (size_t i = 0; i < count; i++)
        BG_TRY(bg_schema_add_subtree(&part->fields, &schema, fields[i], NULL, err));
    return bg_schema_close_field(&part->fields, err);
}

barge_status bg_part_take_columns(const bg_source *source, const uint32_t *columns, size_t count,
                                  bg_source *part, barge_error *err)
{
    BG_TRY(take_schema(source, columns, count, part, err));
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        const bg_array *root = chunk_of(source, chunk);
        BG_TRY(add_root(part, root->offset, root->length, err));
        for (size_t i = 0; i < count; i++)
            BG_TRY(add_subtree(part, source, chunk, columns[i], err));
    }
    return BARGE_OK;
}

barge_status bg_part_pack_dictionary(const bg_source *source, uint32_t field, barge_table **table,
                                     barge_error *err)
{
    bg_source part = {0};
    uint32_t values = field + 1;
    barge_status status = take_schema(source, &values, 1, &part, err);
    if (status == BARGE_OK && source->num_arrays)
        status = add_root(&part, 0, source->arrays[values].length, err);
    if (status == BARGE_OK && source->num_arrays)
        status = add_subtree(&part, source, 0, values, err);
    if (status == BARGE_OK)
        status = bg_table_pack(&part, source->device, table, err);
    bg_source_free(&part);
    return status;
}

static bool is_same_array(const bg_source *source, const bg_array *a, const bg_array *b)
{
    return a->length == b->length && a->offset == b->offset && a->num_buffers == b->num_buffers &&
           !a->null_count == !b->null_count &&
           (!a->num_buffers ||
            memcmp(source->buffers + a->first_buffer, source->buffers + b->first_buffer,
                   a->num_buffers * sizeof(bg_buffer)) == 0);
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
                 !is_same_array(source, &arrays[field], &source->arrays[field])))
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
    BG_TRY(add_subtree(to, from, chunk, column, err));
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

/* `packed` has one chunk, with the columns in `replaced`, a list that ends in 0. */
static barge_status splice(const bg_source *source, const bg_source *packed,
                           const uint32_t *replaced, bg_source *regular, barge_error *err)
{
    bg_schema schema = bg_source_schema(source), theirs = bg_source_schema(packed);
    bg_field_spec root = bg_field_spec_of(&schema, 0);
    BG_TRY(bg_schema_open_field(&regular->fields, &root, err));
    uint32_t next = 0, their_column = 1;
    BG_EACH_CHILD (column, &schema, 0) {
        if (column != replaced[next]) {
            BG_TRY(bg_schema_add_subtree(&regular->fields, &schema, column, NULL, err));
            continue;
        }
        BG_TRY(bg_schema_add_subtree(&regular->fields, &theirs, their_column, NULL, err));
        their_column = theirs.fields[their_column].end;
        next++;
    }
    BG_TRY(bg_schema_close_field(&regular->fields, err));
    uint64_t start = 0;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        uint64_t offset = chunk_of(source, chunk)->offset, rows = chunk_of(source, chunk)->length;
        BG_TRY(add_root(regular, 0, rows, err));
        next = 0;
        their_column = 1;
        BG_EACH_CHILD (column, &schema, 0) {
            if (column != replaced[next]) {
                BG_TRY(add_rows(regular, source, chunk, column, offset, rows, err));
                continue;
            }
            BG_TRY(add_rows(regular, packed, 0, their_column, start, rows, err));
            their_column = theirs.fields[their_column].end;
            next++;
        }
        start += rows;
    }
    return BARGE_OK;
}

static barge_status repack(const bg_source *source, bg_source *packed, barge_table **table,
                           barge_error *err)
{
    BG_TRY(bg_table_pack(source, source->device, table, err));
    packed->device = source->device;
    return bg_source_add_packed(packed, &(*table)->manifest, (*table)->storage.data, 0, UINT64_MAX,
                                err);
}

barge_status bg_part_make_regular(const bg_source *source, bg_source *regular,
                                  barge_table **repacked, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    uint32_t *replaced = bg_alloc(schema.fields->num_children + 1, sizeof *replaced), count = 0;
    BG_EACH_CHILD (column, &schema, 0)
        if (!is_regular(source, column))
            replaced[count++] = column;
    bg_source part = {0}, packed = {0};
    barge_status status = BARGE_OK;
    regular->device = source->device;
    if (count && has_null_rows(source)) {
        /* The root's bitmap ties the columns to its offset, so none can be replaced alone. */
        status = repack(source, regular, repacked, err);
    } else if (count) {
        status = bg_part_take_columns(source, replaced, count, &part, err);
        if (status == BARGE_OK)
            status = repack(&part, &packed, repacked, err);
        if (status == BARGE_OK)
            status = splice(source, &packed, replaced, regular, err);
    }
    bg_source_free(&part);
    bg_source_free(&packed);
    free(replaced);
    return status;
}
