#include "interop/import.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"

#include <inttypes.h>

barge_status bg_source_open_root(bg_source *source, bg_bytes metadata, barge_error *err)
{
    return bg_schema_open_field(&source->fields, &(bg_field_spec){"", "+s", metadata}, err);
}

barge_status bg_source_add_root(bg_source *source, uint64_t rows, barge_error *err)
{
    return bg_source_add_array(source, &(bg_array){.length = rows, .num_buffers = 1},
                               &(bg_buffer){0}, NULL, err);
}

barge_status bg_source_add_subtree(bg_source *source, const bg_source *from, size_t chunk,
                                   uint32_t field, barge_error *err)
{
    bg_schema schema = bg_source_schema(from);
    for (uint32_t at = field; at < schema.fields[field].end; at++) {
        const bg_array *array = &from->arrays[chunk * schema.num_fields + at];
        BG_TRY(bg_source_add_array(source, array, from->buffers + array->first_buffer,
                                   array->rank ? from->axes + array->first_axis : NULL, err));
    }
    return BARGE_OK;
}

/* Arrow's metadata tells its size only by its contents. */
static bool measure_metadata(const char *metadata, bg_bytes *bytes)
{
    *bytes = (bg_bytes){(const uint8_t *)metadata, 0};
    int32_t pairs = 0;
    if (metadata)
        memcpy(&pairs, metadata, sizeof pairs);
    if (pairs <= 0)
        return pairs == 0;
    bytes->size = sizeof pairs;
    for (int64_t left = (int64_t)pairs * 2; left && bytes->size <= BG_MAX_MANIFEST; left--) {
        int32_t size;
        memcpy(&size, metadata + bytes->size, sizeof size);
        if (size < 0)
            return false;
        bytes->size += sizeof size + (size_t)size;
    }
    return true;
}

static barge_status add_field(const struct ArrowSchema *schema, const char *name,
                              bg_schema_builder *builder, barge_error *err)
{
    if (!schema || !schema->release)
        return bg_fail(err, BARGE_INVALID_INPUT, "an Arrow schema is NULL, or has been released");
    bg_field_spec spec = {name ? name : schema->name, schema->format,
                          .flags = schema->flags & BG_FIELD_ARROW_FLAGS,
                          .is_dictionary = schema->dictionary != NULL};
    if (!measure_metadata(schema->metadata, &spec.metadata))
        return bg_fail(err, BARGE_INVALID_INPUT, "column %s: its metadata is malformed",
                       bg_quote(spec.name ? spec.name : "").text);
    BG_TRY(bg_schema_open_field(builder, &spec, err));
    if (schema->n_children < 0 || (schema->n_children && !schema->children)) {
        bg_schema built = bg_schema_built(builder);
        return bg_fail_column(err, &built, builder->open_field, "its schema lacks its children");
    }
    for (int64_t i = 0; i < schema->n_children; i++)
        BG_TRY(add_field(schema->children[i], NULL, builder, err));
    if (schema->dictionary)
        BG_TRY(add_field(schema->dictionary, NULL, builder, err));
    return bg_schema_close_field(builder, err);
}

barge_status bg_import_schema(const struct ArrowSchema *schema, const char *name, bg_source *source,
                              barge_error *err)
{
    if (!name)
        return add_field(schema, NULL, &source->fields, err);
    BG_TRY(bg_source_open_root(source, (bg_bytes){0}, err));
    BG_TRY(add_field(schema, name, &source->fields, err));
    return bg_schema_close_field(&source->fields, err);
}

/* The buffers that the C interface lists for a layout. It leaves out a validity that cannot be, and
 * adds the sizes of a view's data buffers. */
static bool has_right_buffers(const struct ArrowArray *array, bg_layout layout)
{
    int64_t wanted = bg_layout_buffers(layout) - !bg_layout_has_validity(layout);
    if (layout == BG_LAYOUT_NULL) /* polars gives it one */
        return array->n_buffers == 0 || array->n_buffers == 1;
    if (array->n_buffers && !array->buffers)
        return false;
    return layout == BG_LAYOUT_VIEW ? array->n_buffers > wanted && array->n_buffers <= INT32_MAX
                                    : array->n_buffers == wanted;
}

static barge_status check_array(const struct ArrowArray *array, const bg_schema *schema,
                                uint32_t field, barge_error *err)
{
    const bg_field *of = &schema->fields[field];
    bool is_dictionary = of->layout == BG_LAYOUT_DICTIONARY;
    if (!array || !array->release)
        return bg_fail_column(err, schema, field, "its array is NULL, or has been released");
    if (array->length < 0 || array->offset < 0 || array->offset > INT64_MAX - array->length)
        return bg_fail_column(err, schema, field,
                              "it has the length %" PRId64 " and the offset %" PRId64,
                              array->length, array->offset);
    if (array->null_count < -1 || array->null_count > array->length)
        return bg_fail_column(err, schema, field,
                              "it cannot have %" PRId64 " nulls in %" PRId64 " rows",
                              array->null_count, array->length);
    if (!has_right_buffers(array, of->layout))
        return bg_fail_column(err, schema, field, "its %" PRId64 " buffers are not those of %s",
                              array->n_buffers, bg_field_type_text(schema, field).text);
    if (array->n_children != of->num_children - is_dictionary ||
        (array->n_children && !array->children) || is_dictionary != (array->dictionary != NULL))
        return bg_fail_column(err, schema, field, "its array's children are not its schema's");
    return BARGE_OK;
}

/* Producers on a GPU disagree on where these sizes are, so there they are not read. */
static barge_status read_view_sizes(const struct ArrowArray *array, const bg_schema *schema,
                                    uint32_t field, bg_buffer *buffers, barge_error *err)
{
    const uint8_t *sizes = array->buffers[array->n_buffers - 1];
    for (int64_t i = 2; i < array->n_buffers - 1; i++) {
        int64_t size = -1;
        if (sizes)
            memcpy(&size, sizes + (i - 2) * sizeof size, sizeof size);
        if (size < 0)
            return bg_fail_column(err, schema, field, "data buffer %" PRId64 " has no valid size",
                                  i - 2);
        buffers[i].size = buffers[i].data ? (uint64_t)size : 0;
    }
    return BARGE_OK;
}

static barge_status add_array(const struct ArrowArray *array, const bg_schema *schema,
                              uint32_t field, bg_source *source, barge_error *err)
{
    BG_TRY(check_array(array, schema, field, err));
    bg_layout layout = schema->fields[field].layout;
    uint32_t count =
        layout == BG_LAYOUT_VIEW ? (uint32_t)array->n_buffers - 1 : bg_layout_buffers(layout);
    BG_TRY(bg_source_reserve(source, 1, count, err));
    uint32_t skipped = !bg_layout_has_validity(layout);
    bg_buffer *buffers = source->buffers + source->num_buffers;
    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *data = i < skipped ? NULL : array->buffers[i - skipped];
        buffers[i] = (bg_buffer){data, data ? BG_SIZE_UNKNOWN : 0};
    }
    if (layout == BG_LAYOUT_VIEW && bg_is_host(source->device))
        BG_TRY(read_view_sizes(array, schema, field, buffers, err));
    source->arrays[source->num_arrays++] = (bg_array){
        .length = (uint64_t)array->length,
        .offset = (uint64_t)array->offset,
        .null_count = array->null_count,
        .first_buffer = (uint32_t)source->num_buffers,
        .num_buffers = count,
    };
    source->num_buffers += count;
    int64_t next = 0;
    BG_EACH_CHILD (child, schema, field)
        BG_TRY(add_array(array->dictionary ? array->dictionary : array->children[next++], schema,
                         child, source, err));
    return BARGE_OK;
}

barge_status bg_import_array(const struct ArrowArray *array, bool is_column, bg_source *source,
                             barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    if (is_column)
        BG_TRY(bg_source_add_root(source, (uint64_t)array->length, err));
    return add_array(array, &schema, is_column, source, err);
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
