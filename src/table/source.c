#include "table/source.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"
#include "table/metadata.h"
#include "table/pandas.h"
#include "table/workspace.h"

#include <inttypes.h>

barge_status bg_source_reserve(bg_source *source, size_t arrays, size_t buffers, barge_error *err)
{
    if (source->num_buffers + buffers > UINT32_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table has more than 2^32 buffers");
    BG_TRY(bg_workspace_reserve(&source->arrays, &source->array_capacity,
                                source->num_arrays + arrays, sizeof(bg_array), err));
    return bg_workspace_reserve(&source->buffers, &source->buffer_capacity,
                                source->num_buffers + buffers, sizeof(bg_buffer), err);
}

barge_status bg_source_add_array(bg_source *source, const bg_array *array, const bg_buffer *buffers,
                                 const bg_axis *axes, barge_error *err)
{
    if (array->rank > BG_MAX_RANK || source->num_axes + array->rank > UINT32_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "a tensor of rank %u passes the limit of %d",
                       array->rank, BG_MAX_RANK);
    BG_TRY(bg_source_reserve(source, 1, array->num_buffers, err));
    BG_TRY(bg_workspace_reserve(&source->axes, &source->axis_capacity,
                                source->num_axes + array->rank, sizeof(bg_axis), err));
    bg_array *added = &source->arrays[source->num_arrays++];
    *added = *array;
    added->first_buffer = (uint32_t)source->num_buffers;
    added->first_axis = (uint32_t)source->num_axes;
    for (uint32_t i = 0; i < array->num_buffers; i++)
        source->buffers[source->num_buffers++] = buffers[i].data ? buffers[i] : (bg_buffer){0};
    for (uint32_t i = 0; i < array->rank; i++)
        source->axes[source->num_axes++] = axes[i];
    return BARGE_OK;
}

barge_status bg_source_add_root(bg_source *source, uint64_t rows, barge_error *err)
{
    return bg_source_add_array(source, &(bg_array){.length = rows, .num_buffers = 1},
                               &(bg_buffer){0}, NULL, err);
}

barge_status bg_import_nothing(bg_source *source, barge_error *err)
{
    static const bg_buffer absent[3];
    bg_schema schema = bg_source_schema(source);
    for (uint32_t field = 0; field < schema.num_fields; field++) {
        bg_array array = {.num_buffers = bg_layout_buffers(schema.fields[field].layout)};
        BG_TRY(bg_source_add_array(source, &array, absent, NULL, err));
    }
    return BARGE_OK;
}

/* Appends `array`, whose buffers and axes are in `from`. */
static barge_status copy_array(bg_source *source, const bg_source *from, const bg_array *array,
                               barge_error *err)
{
    return bg_source_add_array(source, array,
                               array->num_buffers ? from->buffers + array->first_buffer : NULL,
                               array->rank ? from->axes + array->first_axis : NULL, err);
}

barge_status bg_source_add_subtree(bg_source *source, const bg_source *from, size_t chunk,
                                   uint32_t field, barge_error *err)
{
    bg_schema schema = bg_source_schema(from);
    for (uint32_t at = field; at < schema.fields[field].end; at++)
        BG_TRY(copy_array(source, from, &from->arrays[chunk * schema.num_fields + at], err));
    return BARGE_OK;
}

barge_status bg_source_open_columns(bg_source *part, const bg_schema *schema,
                                    const uint32_t *fields, size_t count, barge_error *err)
{
    BG_TRY(bg_schema_open_root(&part->fields, (bg_bytes){0}, err));
    for (size_t i = 0; i < count; i++)
        BG_TRY(bg_schema_add_subtree(&part->fields, schema, fields[i], NULL, err));
    return bg_schema_close_field(&part->fields, err);
}

barge_status bg_source_add_column_rows(bg_source *column, const bg_source *from,
                                       const bg_array *array, uint64_t first, uint64_t count,
                                       barge_error *err)
{
    BG_TRY(bg_source_add_array(column, &(bg_array){.length = count, .offset = first}, NULL, NULL,
                               err));
    for (uint32_t left = bg_source_schema(column).num_fields - 1; left; left--, array++)
        BG_TRY(copy_array(column, from, array, err));
    return BARGE_OK;
}

bool bg_is_same_array(const bg_source *a_source, const bg_array *a, const bg_source *b_source,
                      const bg_array *b)
{
    if (a->length != b->length || a->offset != b->offset || a->num_buffers != b->num_buffers ||
        a->own_width != b->own_width || !a->null_count != !b->null_count || a->rank || b->rank)
        return false;
    for (uint32_t i = 0; i < a->num_buffers; i++)
        if (a_source->buffers[a->first_buffer + i].data !=
            b_source->buffers[b->first_buffer + i].data)
            return false;
    return true;
}

/* A schema cannot be changed in place, so it is built again under a root with the new metadata. */
barge_status bg_source_set_metadata(bg_source *source, bg_bytes metadata, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    bg_field_spec root = bg_field_spec_of(&schema, 0);
    root.metadata = metadata;
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder builder = {0};
    BG_TRY(bg_schema_open_field(&builder, &root, err));
    BG_EACH_CHILD (column, &schema, 0)
        BG_TRY(bg_schema_add_subtree(&builder, &schema, column, NULL, err));
    BG_TRY(bg_schema_close_field(&builder, err));
    bg_schema_builder_free(&source->fields);
    source->fields = builder;
    builder = (bg_schema_builder){0};
    return BARGE_OK;
}

barge_status bg_source_merge_metadata(bg_source *source, bg_bytes added, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_writer_free) bg_writer metadata = {0};
    BG_TRY(bg_metadata_merge(bg_field_metadata(&schema, 0), added, &metadata, err));
    return bg_source_set_metadata(source, bg_written(&metadata), err);
}

uint64_t bg_source_rows(const bg_source *source)
{
    uint64_t rows = 0, num_fields = bg_source_schema(source).num_fields;
    for (size_t at = 0; at < source->num_arrays; at += num_fields)
        rows += source->arrays[at].length;
    return rows;
}

/* Gives `part`, which has the rows of `whole` from `first` on, their pandas labels. */
static barge_status select_labels(const bg_source *whole, uint64_t first, bg_source *part,
                                  barge_error *err)
{
    bg_schema schema = bg_source_schema(whole);
    bg_label_range range;
    if (!bg_label_range_find(&schema, &range))
        return BARGE_OK;
    BG_SCOPED(bg_writer_free) bg_writer metadata = BG_CHECKED_WRITER;
    uint64_t rows = bg_source_rows(part);
    if (range.count != bg_source_rows(whole))
        bg_pandas_put_unlabelled(&range, &metadata);
    else if (rows != range.count)
        bg_pandas_put_rows(&range, first, rows, &metadata);
    BG_TRY(bg_writer_check(&metadata, err));
    return bg_source_merge_metadata(part, bg_written(&metadata), err);
}

/* Appends rows [start, start + length) of a chunk. */
static barge_status add_chunk_part(const bg_source *source, const bg_array *chunk,
                                   const uint32_t *origins, uint64_t start, uint64_t length,
                                   bg_source *part, barge_error *err)
{
    uint32_t num_fields = bg_source_schema(part).num_fields;
    for (uint32_t field = 0; field < num_fields; field++) {
        bg_array array = chunk[origins[field]];
        if (field == 0 && length != array.length) {
            if (!bg_add(array.offset, start, &array.offset))
                return bg_fail(err, BARGE_INVALID_INPUT, "the table's offset is out of range");
            array.length = length;
            array.null_count = array.null_count ? -1 : 0;
        }
        BG_TRY(copy_array(part, source, &array, err));
    }
    return BARGE_OK;
}

static barge_status add_rows(const bg_source *source, const barge_selection *selection,
                             const uint32_t *origins, bg_source *part, barge_error *err)
{
    uint64_t skip = selection->has_rows ? selection->row_start : 0;
    uint64_t left = selection->has_rows ? selection->row_stop - skip : UINT64_MAX;
    uint32_t num_fields = bg_source_schema(source).num_fields;
    for (size_t at = 0; at + num_fields <= source->num_arrays; at += num_fields) {
        const bg_array *chunk = source->arrays + at;
        uint64_t start = bg_min(skip, chunk->length);
        uint64_t length = bg_min(left, chunk->length - start);
        skip -= start;
        left -= length;
        /* A dictionary's values are stored in the chunks. If no rows are selected, the last chunk
         * is kept with a length of 0, so that the result still has them. */
        bool keeps_empty = part->num_arrays == 0 && at + num_fields == source->num_arrays;
        if (length || keeps_empty || !selection->has_rows)
            BG_TRY(add_chunk_part(source, chunk, origins, start, length, part, err));
    }
    return BARGE_OK;
}

barge_status bg_source_select(const bg_source *source, const barge_selection *selection,
                              bg_source *part, barge_error *err)
{
    static const barge_selection whole = {0};
    selection = selection ? selection : &whole;
    if (selection->has_rows && source->kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "rows can be selected only from a table, and this is a set of tensors");
    if (selection->has_rows && selection->row_start > selection->row_stop)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the rows start at %" PRIu64 ", after they stop at %" PRIu64,
                       selection->row_start, selection->row_stop);
    BG_SCOPED(bg_source_free) bg_source made = {.device = source->device, .kind = source->kind};
    if (!selection->columns)
        memcpy(made.descriptor, source->descriptor, BG_DESCRIPTOR_SIZE);
    else if (source->kind == BARGE_KIND_SPARSE)
        made.kind = BARGE_KIND_TENSOR_SET;
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    BG_TRY(bg_schema_select(&schema, selection->columns, selection->num_columns, &made.fields,
                            &origins, err));
    BG_TRY(add_rows(source, selection, origins, &made, err));
    if (selection->has_rows)
        BG_TRY(select_labels(source, selection->row_start, &made, err));
    *part = made;
    made = (bg_source){0};
    return BARGE_OK;
}

/* What a string is taken to hold when its buffer's size is unknown. */
#define TYPICAL_STRING 16

static double guess_size(const bg_source *source, const bg_schema *schema, const bg_array *chunk,
                         uint32_t field, double rows)
{
    const bg_field *record = &schema->fields[field];
    const bg_array *array = &chunk[field];
    double share = rows < (double)array->length ? rows / (double)array->length : 1;
    double size = array->null_count || record->layout == BG_LAYOUT_BITS ? rows / 8 : 0;
    if (record->layout != BG_LAYOUT_FIXED_LIST)
        size += rows * (double)record->width;
    if (record->layout == BG_LAYOUT_BYTES || record->layout == BG_LAYOUT_VIEW) {
        double known = 0;
        for (uint32_t i = 2; i < array->num_buffers; i++)
            known += (double)source->buffers[array->first_buffer + i].size;
        size += known >= (double)BG_SIZE_UNKNOWN ? rows * TYPICAL_STRING : known * share;
    }
    bool shares_rows =
        record->layout == BG_LAYOUT_STRUCT && (field || source->kind == BARGE_KIND_TABLE);
    BG_EACH_CHILD (child, schema, field) {
        double child_rows = (double)chunk[child].length;
        if (record->layout != BG_LAYOUT_DICTIONARY)
            child_rows = shares_rows ? rows : child_rows * share;
        size += guess_size(source, schema, chunk, child, child_rows);
    }
    return size;
}

uint64_t bg_source_size_hint(const bg_source *source)
{
    bg_schema schema = bg_source_schema(source);
    double size = 0;
    for (size_t at = 0; schema.num_fields && at + schema.num_fields <= source->num_arrays;
         at += schema.num_fields)
        size +=
            guess_size(source, &schema, source->arrays + at, 0, (double)source->arrays[at].length);
    return size < (double)INT64_MAX ? (uint64_t)size : INT64_MAX;
}

void bg_source_free(bg_source *source)
{
    bg_schema_builder_free(&source->fields);
    bg_workspace_free(source->arrays, source->array_capacity, sizeof(bg_array));
    bg_workspace_free(source->buffers, source->buffer_capacity, sizeof(bg_buffer));
    bg_workspace_free(source->axes, source->axis_capacity, sizeof(bg_axis));
    *source = (bg_source){.device = source->device};
}
