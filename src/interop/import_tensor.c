#include "interop/import.h"

#include "base/checked.h"
#include "interop/tensor_type.h"

#include <inttypes.h>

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

/* As in NumPy, the extents that are not 0 must have a product that fits. */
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
        bg_axis axis = {(uint64_t)tensor->shape[i]};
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
    found->buffers[1] = (bg_buffer){(const uint8_t *)(uintptr_t)(first - before), size};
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
    bg_writer json = {0};
    for (int i = 0; i < rank; i++)
        bg_put_format(&json, "%s%" PRId64, i ? "," : "{\"shape\":[", shape[i]);
    bg_put_format(&json, "]}");
    bg_metadata_add(metadata, key, bg_written(&json));
    bg_writer_free(&json);
}

static barge_status open_field(bg_source *source, bg_field_spec spec, bg_writer *metadata,
                               const bg_element_type *type, barge_error *err)
{
    if (type->name[0])
        bg_metadata_add(metadata, BG_DTYPE_KEY, bg_text_bytes(type->name));
    spec.metadata = bg_written(metadata);
    spec.flags |= ARROW_FLAG_NULLABLE;
    barge_status status = bg_schema_open_field(&source->fields, &spec, err);
    bg_writer_free(metadata);
    return status;
}

/* The list has BG_DTYPE_KEY too, because pyarrow drops the metadata of a tensor's items. */
static barge_status open_rows(const DLTensor *tensor, const char *name, const geometry *found,
                              const bg_element_type *type, bg_source *source, barge_error *err)
{
    bg_writer format = {0}, metadata = {0};
    bg_put_format(&format, "+w:%" PRIu64, found->row_elements);
    bg_metadata_add(&metadata, BG_EXTENSION_NAME, bg_text_bytes(BG_FIXED_SHAPE_TENSOR));
    set_shape(&metadata, BG_EXTENSION_METADATA, tensor->shape + 1, tensor->ndim - 1);
    barge_status status =
        open_field(source, (bg_field_spec){name, (const char *)format.data}, &metadata, type, err);
    bg_writer_free(&format);
    BG_TRY(status);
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
    BG_TRY(bg_source_open_root(source, (bg_bytes){0}, err));
    BG_TRY(bg_source_add_root(source, has_rows ? (uint64_t)tensor->shape[0] : 0, err));

    bg_field_spec spec = {name, type.format, .flags = type.flags};
    bg_writer metadata = {0};
    if (tensor->ndim == 0) {
        spec.flags |= BG_FIELD_SCALAR;
    } else if (!has_rows) {
        set_shape(&metadata, BG_SHAPE_KEY, tensor->shape, tensor->ndim);
    } else if (tensor->ndim > 1) {
        BG_TRY(open_rows(tensor, name, &found, &type, source, err));
        spec.name = "item";
    }
    BG_TRY(open_field(source, spec, &metadata, &type, err));
    while (source->fields.depth)
        BG_TRY(bg_schema_close_field(&source->fields, err));
    return bg_source_add_array(source, &found.values, found.buffers, found.axes, err);
}
