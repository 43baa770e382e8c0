#include "interop/import.h"

#include "base/checked.h"
#include "interop/tensor_type.h"
#include "table/format.h"

#include <inttypes.h>

/* Arrow's C interface gives metadata no size, so it has to be walked to find its end. */
static bool measure_metadata(const char *metadata, bg_bytes *bytes)
{
    *bytes = bg_bytes_at(metadata, 0);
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
    bg_field_spec spec = {.name = name ? name : schema->name,
                          .format = schema->format,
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
    BG_TRY(bg_schema_open_root(&source->fields, (bg_bytes){0}, err));
    BG_TRY(add_field(schema, name, &source->fields, err));
    return bg_schema_close_field(&source->fields, err);
}

/* Arrow's C interface has no validity slot for layouts that cannot have one, and gives a view one
 * more buffer, which holds the sizes of its data buffers. */
static bool has_right_buffers(const struct ArrowArray *array, bg_layout layout)
{
    int64_t wanted = bg_layout_buffers(layout) - !bg_layout_has_validity(layout);
    if (layout == BG_LAYOUT_NULL) /* Arrow says none, but polars gives it one */
        return array->n_buffers == 0 || array->n_buffers == 1;
    if (array->n_buffers && !array->buffers)
        return false;
    return layout == BG_LAYOUT_VIEW ? array->n_buffers > wanted && array->n_buffers <= INT32_MAX
                                    : array->n_buffers == wanted;
}

static barge_status check_array(const struct ArrowArray *array, const bg_schema *schema,
                                uint32_t field, barge_error *err)
{
    const bg_field *record = &schema->fields[field];
    bool is_dictionary = record->layout == BG_LAYOUT_DICTIONARY;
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
    if (!has_right_buffers(array, record->layout))
        return bg_fail_column(err, schema, field, "its %" PRId64 " buffers are not those of %s",
                              array->n_buffers, bg_field_type_text(schema, field).text);
    if (array->n_children != record->num_children - is_dictionary ||
        (array->n_children && !array->children) || is_dictionary != (array->dictionary != NULL))
        return bg_fail_column(err, schema, field, "its array's children are not its schema's");
    return BARGE_OK;
}

/* Only for host arrays. On a GPU some producers keep these sizes in device memory and some on the
 * host, so neither can be assumed. */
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
        buffers[i] = (bg_buffer){.data = data, .size = data ? BG_SIZE_UNKNOWN : 0};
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

/* Where the elements of a tensor lie. */
typedef struct geometry {
    uint64_t elements, row_elements;
    bg_array values;
    bg_buffer buffers[2];
    bg_axis axes[BG_MAX_RANK];
} geometry;

static barge_status bad_tensor(const char *name, const char *cause, barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "column %s: %s", bg_quote(name).text, cause);
}

/* As in NumPy, even an empty tensor is refused if the product of its other extents overflows. */
static bool count_elements(const DLTensor *tensor, uint64_t element_size, geometry *found)
{
    uint64_t bytes = element_size;
    found->elements = found->row_elements = 1;
    for (int i = 0; i < tensor->ndim; i++) {
        if (tensor->shape[i] < 0 || !bg_multiply(bytes, bg_max(tensor->shape[i], 1), &bytes) ||
            bytes > INT64_MAX)
            return false;
        found->elements *= (uint64_t)tensor->shape[i];
        found->row_elements *= i ? (uint64_t)tensor->shape[i] : 1;
    }
    return true;
}

/* Drops axes of one element and merges neighbours that step as one, so that a contiguous tensor has
 * no axes left, however it spells its strides. */
static bool simplify_axes(const DLTensor *tensor, int64_t element_size, geometry *found)
{
    uint32_t rank = 0;
    for (int i = 0; tensor->strides && i < tensor->ndim; i++) {
        bg_axis axis = {.extent = (uint64_t)tensor->shape[i]};
        int64_t span;
        if (axis.extent == 1)
            continue;
        if (__builtin_mul_overflow(tensor->strides[i], element_size, &axis.stride) ||
            __builtin_mul_overflow(axis.stride, tensor->shape[i], &span))
            return false;
        if (rank && found->axes[rank - 1].stride == span)
            axis.extent *= found->axes[--rank].extent;
        found->axes[rank++] = axis;
    }
    found->values.rank = rank == 1 && found->axes[0].stride == element_size ? 0 : rank;
    return true;
}

/* Finds the bytes that the elements span. */
static bool find_buffer(const DLTensor *tensor, uint64_t element_size, geometry *found)
{
    uint64_t before = 0, size = found->values.rank ? element_size : found->elements * element_size;
    for (uint32_t i = 0; i < found->values.rank; i++) {
        bg_axis axis = found->axes[i];
        uint64_t reach, step = axis.stride < 0 ? -(uint64_t)axis.stride : (uint64_t)axis.stride;
        if (!bg_multiply(step, axis.extent - 1, &reach) || !bg_add(size, reach, &size))
            return false;
        before += axis.stride < 0 ? reach : 0;
    }
    uint64_t first;
    if (!bg_add((uintptr_t)tensor->data, tensor->byte_offset, &first) || before >= first ||
        !bg_within(first - before, size, INT64_MAX))
        return false;
    found->values.origin = before;
    found->buffers[1] =
        (bg_buffer){.data = (const uint8_t *)(uintptr_t)(first - before), .size = size};
    return true;
}

static barge_status measure(const DLTensor *tensor, const char *name, uint32_t element_size,
                            geometry *found, barge_error *err)
{
    if (tensor->ndim < 0 || tensor->ndim > BG_MAX_RANK)
        return bg_fail(err, BARGE_INVALID_INPUT, "column %s: its rank is %d, and the limit is %d",
                       bg_quote(name).text, tensor->ndim, BG_MAX_RANK);
    if ((tensor->ndim && !tensor->shape) || !count_elements(tensor, element_size, found))
        return bad_tensor(name, "its shape is missing, negative or too large", err);
    found->values = (bg_array){.length = found->elements, .num_buffers = 2};
    found->buffers[0] = found->buffers[1] = (bg_buffer){0};
    if (found->elements == 0)
        return BARGE_OK;
    if (!tensor->data)
        return bad_tensor(name, "it has elements, but its data is NULL", err);
    if (!simplify_axes(tensor, element_size, found) || !find_buffer(tensor, element_size, found))
        return bad_tensor(name, "its strides or its offset reach outside memory", err);
    return BARGE_OK;
}

static void set_shape(bg_writer *metadata, const char *key, const int64_t *shape, int rank)
{
    BG_SCOPED(bg_writer_free) bg_writer json = {0};
    for (int i = 0; i < rank; i++)
        bg_put_format(&json, "%s%" PRId64, i ? "," : "{\"shape\":[", shape[i]);
    bg_put_format(&json, "]}");
    bg_metadata_add(metadata, key, bg_written(&json));
}

static barge_status open_field(bg_source *source, bg_field_spec spec, bg_writer *metadata,
                               const bg_element_type *type, barge_error *err)
{
    if (type->name[0])
        bg_metadata_add(metadata, BG_DTYPE_KEY, bg_text_bytes(type->name));
    spec.metadata = bg_written(metadata);
    spec.flags |= ARROW_FLAG_NULLABLE;
    return bg_schema_open_field(&source->fields, &spec, err);
}

/* The list has BG_DTYPE_KEY too, because pyarrow drops the metadata of a tensor's items. */
static barge_status open_rows(const DLTensor *tensor, const char *name, const geometry *found,
                              const bg_element_type *type, bg_source *source, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer format = {0}, metadata = {0};
    bg_put_format(&format, "+w:%" PRIu64, found->row_elements);
    bg_metadata_add(&metadata, BG_EXTENSION_NAME, bg_text_bytes(BG_FIXED_SHAPE_TENSOR));
    set_shape(&metadata, BG_EXTENSION_METADATA, tensor->shape + 1, tensor->ndim - 1);
    bg_field_spec spec = {.name = name, .format = (const char *)format.data};
    BG_TRY(open_field(source, spec, &metadata, type, err));
    bg_array rows = {.length = (uint64_t)tensor->shape[0], .num_buffers = 1};
    return bg_source_add_array(source, &rows, &(bg_buffer){0}, NULL, err);
}

barge_status bg_import_tensor(const DLTensor *tensor, const char *name, bg_source *source,
                              barge_error *err)
{
    bg_element_type type;
    if (!bg_element_type_of(tensor->dtype, &type))
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "column %s: its DLPack type (code %u, %u bits, %u lanes) is unknown, or "
                       "does not fill whole bytes",
                       bg_quote(name).text, tensor->dtype.code, tensor->dtype.bits,
                       tensor->dtype.lanes);
    geometry found;
    BG_TRY(measure(tensor, name, type.size, &found, err));
    bool has_rows = tensor->ndim > 0 && found.row_elements <= INT32_MAX;
    source->kind = has_rows ? BARGE_KIND_TABLE : BARGE_KIND_TENSOR_SET;
    BG_TRY(bg_schema_open_root(&source->fields, (bg_bytes){0}, err));
    BG_TRY(bg_source_add_root(source, has_rows ? (uint64_t)tensor->shape[0] : 0, err));

    bg_field_spec spec = {.name = name, .format = type.format, .flags = type.flags};
    BG_SCOPED(bg_writer_free) bg_writer metadata = {0};
    if (tensor->ndim == 0) {
        spec.flags |= BG_FIELD_SCALAR;
    } else if (!has_rows) {
        set_shape(&metadata, BG_SHAPE_KEY, tensor->shape, tensor->ndim);
    } else if (tensor->ndim > 1) {
        BG_TRY(open_rows(tensor, name, &found, &type, source, err));
        spec.name = "item";
    }
    BG_TRY(open_field(source, spec, &metadata, &type, err));
    BG_TRY(bg_schema_close_all(&source->fields, err));
    return bg_source_add_array(source, &found.values, found.buffers, found.axes, err);
}
