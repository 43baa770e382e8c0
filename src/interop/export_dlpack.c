/* Columns and their buffers as DLPack tensors. */
#include "interop/column.h"

#include "base/checked.h"
#include "base/memory.h"
#include "interop/tensor_type.h"
#include "table/format.h"

#include <inttypes.h>

/* A tensor that has been worked out, but not yet allocated for its consumer. `shape` lists the axes
 * in the order in which they lie in memory. */
typedef struct outline {
    void *data;
    bg_pooled *copy; /* owns `data`, if the table does not */
    DLDataType dtype;
    int rank;
    bool is_permuted;
    int64_t shape[BG_MAX_RANK];
    uint8_t axes[BG_MAX_RANK]; /* if it is permuted: which axis of memory each of its own is */
} outline;

typedef struct exported_tensor {
    DLManagedTensorVersioned tensor;
    barge_table *table;
    bg_pooled *copy;
    int64_t shape_and_strides[];
} exported_tensor;

static void delete_tensor(DLManagedTensorVersioned *tensor)
{
    exported_tensor *owner = tensor->manager_ctx;
    bg_pooled_release(owner->copy);
    barge_table_release(owner->table);
    free(owner);
}

/* `table` is not used if the tensor is a copy. */
static DLManagedTensorVersioned *export_outline(barge_table *table, const outline *tensor)
{
    exported_tensor *owner = bg_resize(NULL, sizeof *owner + 2 * tensor->rank * sizeof(int64_t));
    int64_t *shape = owner->shape_and_strides, *strides = shape + tensor->rank;
    uint64_t steps[BG_MAX_RANK], step = 1;
    bool is_empty = false;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        steps[i] = step;
        step *= bg_max(tensor->shape[i], 1);
        is_empty |= tensor->shape[i] == 0;
    }
    for (int i = 0; i < tensor->rank; i++) {
        int axis = tensor->is_permuted ? tensor->axes[i] : i;
        shape[i] = tensor->shape[axis];
        strides[i] = (int64_t)steps[axis];
    }
    const bg_device *device = tensor->copy ? tensor->copy->device : table->storage.device;
    owner->table = tensor->copy ? NULL : barge_table_retain(table);
    owner->copy = tensor->copy;
    owner->tensor = (DLManagedTensorVersioned){
        .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
        .manager_ctx = owner,
        .deleter = delete_tensor,
        .flags = tensor->copy               ? DLPACK_FLAG_BITMASK_IS_COPIED
                 : table->storage.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY
                                            : 0,
        .dl_tensor = {.data = is_empty ? NULL : tensor->data,
                      .device = bg_dlpack_device(device),
                      .ndim = tensor->rank,
                      .dtype = tensor->dtype,
                      .shape = shape,
                      .strides = strides},
    };
    return &owner->tensor;
}

/* Adds the axes that `json` gives, if they hold `elements`. */
static bool add_shape(outline *tensor, bg_bytes json, uint64_t elements)
{
    int64_t shape[BG_MAX_RANK], order[BG_MAX_RANK];
    int rank = bg_json_numbers(json, "shape", shape), first = tensor->rank;
    int permuted = bg_json_numbers(json, "permutation", order);
    if (rank < 0 || first + rank > BG_MAX_RANK || (permuted != -1 && permuted && permuted != rank))
        return false;
    uint64_t product = 1, used = 0;
    for (int i = 0; i < rank; i++) {
        int64_t axis = permuted > 0 ? order[i] : i;
        if (axis >= rank || used >> axis & 1 || !bg_multiply(product, shape[i], &product))
            return false;
        used |= (uint64_t)1 << axis;
        tensor->axes[tensor->rank] = (uint8_t)(first + axis);
        tensor->shape[tensor->rank++] = shape[i];
    }
    tensor->is_permuted |= permuted > 0;
    return product == elements;
}

static bool add_axis(outline *tensor, uint64_t extent)
{
    if (tensor->rank == BG_MAX_RANK)
        return false;
    tensor->axes[tensor->rank] = (uint8_t)tensor->rank;
    tensor->shape[tensor->rank++] = (int64_t)extent;
    return true;
}

/* Follows fixed-size lists down to their items, each adding its axes. */
static bool find_shape(const barge_table *table, uint32_t *field, outline *tensor)
{
    const bg_schema *schema = &table->manifest.schema;
    const bg_field *record = &schema->fields[*field];
    uint64_t rows = table->manifest.nodes[*field].length;
    bg_bytes json;
    /* A slice of a flat tensor keeps the metadata of the whole. If that shape does not fit, the
     * slice is exported as a vector. */
    if (record->metadata.size && bg_field_metadata_find(schema, *field, BG_SHAPE_KEY, &json) &&
        !add_shape(tensor, json, rows))
        tensor->rank = 0;
    if (!tensor->rank && !(record->flags & BG_FIELD_SCALAR))
        add_axis(tensor, rows);
    for (; record->layout == BG_LAYOUT_FIXED_LIST; record++, ++*field) {
        bool is_added =
            bg_field_metadata_is(schema, *field, BG_EXTENSION_NAME, BG_FIXED_SHAPE_TENSOR)
                ? bg_field_metadata_find(schema, *field, BG_EXTENSION_METADATA, &json) &&
                      add_shape(tensor, json, record->width)
                : add_axis(tensor, record->width);
        if (!is_added)
            return false;
    }
    return true;
}

static bool is_tensor(const bg_schema *schema, uint32_t field, uint32_t outer, DLDataType *dtype)
{
    return !schema->fields[field].num_children && bg_field_dtype(schema, field, outer, dtype);
}

static bool holds_values(bg_layout layout)
{
    return layout == BG_LAYOUT_BITS || layout == BG_LAYOUT_FIXED || layout == BG_LAYOUT_DICTIONARY;
}

/* For values that DLPack has no type for. Times and small decimals are exported as the integers
 * that store them, and any other value as a row of bytes. */
static bool find_stored_type(const bg_schema *schema, uint32_t field, outline *tensor)
{
    const char *format = bg_field_format(schema, field);
    uint64_t width = schema->fields[field].width;
    if (*format != 'w' && width <= 8 && strcmp(format, "tiD") != 0) {
        tensor->dtype = bg_dtype(kDLInt, width * 8);
        return true;
    }
    tensor->dtype = bg_dtype(kDLUInt, 8);
    return add_axis(tensor, width);
}

static barge_status check_no_nulls(const barge_table *table, uint32_t first, uint32_t last,
                                   barge_error *err)
{
    for (uint32_t field = first; field <= last; field++)
        if (table->manifest.nodes[field].null_count)
            return bg_column_unsupported(
                table, field,
                "and has nulls, which a tensor cannot hold; take its data and validity", err);
    return BARGE_OK;
}

static barge_status outline_values(const barge_table *table, uint32_t column, barge_part part,
                                   outline *tensor, barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    uint32_t leaf = column;
    if (!find_shape(table, &leaf, tensor))
        return bg_fail_column(err, schema, leaf, "its tensor shape is malformed, or passes rank %d",
                              BG_MAX_RANK);
    if (part == BARGE_PART_VALUES) {
        if (!is_tensor(schema, leaf, column, &tensor->dtype))
            return bg_column_unsupported(
                table, column, "which is no plain tensor; take its data, offsets or children", err);
        BG_TRY(check_no_nulls(table, column, leaf, err));
    } else if (!bg_field_dtype(schema, leaf, column, &tensor->dtype) &&
               !find_stored_type(schema, leaf, tensor)) {
        return bg_column_unsupported(table, column, "which has too many axes", err);
    }
    tensor->data = bg_column_buffer(table, leaf, 1);
    if (schema->fields[leaf].layout != BG_LAYOUT_BITS)
        return BARGE_OK;
    return bg_bits_to_bytes(table->storage.device, tensor->data, table->manifest.nodes[leaf].length,
                            &tensor->copy, err);
}

static void set_vector(outline *tensor, DLDataType dtype, uint64_t length, void *data)
{
    tensor->dtype = dtype;
    tensor->data = data;
    add_axis(tensor, length);
}

static barge_status outline_views(const barge_table *table, uint32_t column, barge_part part,
                                  outline *tensor, barge_error *err)
{
    uint64_t rows = table->manifest.nodes[column].length, size;
    if (part == BARGE_PART_OFFSETS) {
        set_vector(tensor, bg_dtype(kDLInt, 64), rows + 1, NULL);
        return bg_column_flatten(table, column, NULL, rows, &tensor->copy, NULL, &size, err);
    }
    BG_SCOPED(bg_pooled_free_at) bg_pooled *offsets = NULL;
    BG_TRY(bg_column_flatten(table, column, NULL, rows, &offsets, &tensor->copy, &size, err));
    set_vector(tensor, bg_dtype(kDLUInt, 8), size, NULL);
    return BARGE_OK;
}

static barge_status outline_offsets(const barge_table *table, uint32_t column, barge_part part,
                                    outline *tensor, barge_error *err)
{
    const bg_field *record = &table->manifest.schema.fields[column];
    bool is_union = record->layout == BG_LAYOUT_DENSE_UNION;
    uint32_t slot = is_union || part == BARGE_PART_SIZES ? 2 : 1;
    uint64_t width = is_union ? 4 : record->width, count = table->manifest.nodes[column].length;
    count += record->layout == BG_LAYOUT_BYTES || record->layout == BG_LAYOUT_LIST;
    set_vector(tensor, bg_dtype(kDLInt, width * 8), count, bg_column_buffer(table, column, slot));
    /* A column of no rows may lack its one offset. */
    if (bg_field_extent(&table->manifest, column, slot).size < count * width)
        return bg_zeros(table->storage.device, width, &tensor->copy, err);
    return BARGE_OK;
}

uint32_t bg_column_parts(const barge_table *table, uint32_t field)
{
    enum { DATA = 1 << BARGE_PART_DATA, OFFSETS = 1 << BARGE_PART_OFFSETS };
    static const uint8_t by_layout[BG_LAYOUT_DICTIONARY + 1] = {
        [BG_LAYOUT_BYTES] = DATA | OFFSETS,
        [BG_LAYOUT_VIEW] = DATA | OFFSETS,
        [BG_LAYOUT_LIST] = OFFSETS,
        [BG_LAYOUT_LIST_VIEW] = OFFSETS | 1 << BARGE_PART_SIZES,
        [BG_LAYOUT_SPARSE_UNION] = 1 << BARGE_PART_TYPE_IDS,
        [BG_LAYOUT_DENSE_UNION] = 1 << BARGE_PART_TYPE_IDS | OFFSETS,
    };
    const bg_schema *schema = &table->manifest.schema;
    bg_layout layout = schema->fields[field].layout;
    uint32_t parts = by_layout[layout], leaf = field;
    if (layout == BG_LAYOUT_NULL || bg_layout_has_validity(layout))
        parts |= 1 << BARGE_PART_VALIDITY;
    while (schema->fields[leaf].layout == BG_LAYOUT_FIXED_LIST)
        leaf++;
    if (holds_values(schema->fields[leaf].layout))
        parts |= DATA;
    DLDataType dtype;
    if (is_tensor(schema, leaf, field, &dtype) && !check_no_nulls(table, field, leaf, NULL))
        parts |= 1 << BARGE_PART_VALUES;
    return parts;
}

static barge_status outline_part(const barge_table *table, uint32_t column, barge_part part,
                                 outline *tensor, barge_error *err)
{
    static const char *const lacks[] = {[BARGE_PART_DATA] = "which has no data of its own",
                                        [BARGE_PART_OFFSETS] = "which has no offsets",
                                        [BARGE_PART_VALIDITY] = "which has no validity of its own",
                                        [BARGE_PART_SIZES] = "which has no sizes",
                                        [BARGE_PART_TYPE_IDS] = "which has no type ids"};
    if (part == BARGE_PART_VALUES)
        return outline_values(table, column, part, tensor, err);
    if ((size_t)part >= BG_COUNT_OF(lacks))
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown part %d of a column", (int)part);
    if (!(bg_column_parts(table, column) >> part & 1))
        return bg_column_unsupported(table, column, lacks[part], err);
    bg_layout layout = table->manifest.schema.fields[column].layout;
    uint64_t rows = table->manifest.nodes[column].length;
    if (part == BARGE_PART_VALIDITY) {
        set_vector(tensor, bg_dtype(kDLBool, 8), rows, NULL);
        return layout == BG_LAYOUT_NULL
                   ? bg_zeros(table->storage.device, rows, &tensor->copy, err)
                   : bg_bits_to_bytes(table->storage.device, bg_column_validity(table, column),
                                      rows, &tensor->copy, err);
    }
    if (layout == BG_LAYOUT_VIEW)
        return outline_views(table, column, part, tensor, err);
    if (part == BARGE_PART_OFFSETS || part == BARGE_PART_SIZES)
        return outline_offsets(table, column, part, tensor, err);
    if (part == BARGE_PART_TYPE_IDS)
        set_vector(tensor, bg_dtype(kDLInt, 8), rows, bg_column_buffer(table, column, 1));
    else if (layout == BG_LAYOUT_BYTES)
        set_vector(tensor, bg_dtype(kDLUInt, 8), bg_field_extent(&table->manifest, column, 2).size,
                   bg_column_buffer(table, column, 2));
    else
        return outline_values(table, column, part, tensor, err);
    return BARGE_OK;
}

barge_status barge_column_to_dlpack(barge_table *table, barge_column column, barge_part part,
                                    DLManagedTensorVersioned **tensor, barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    BG_TRY(bg_check_memory(err));
    /* Only the members before `shape` are zeroed: clearing the arrays too would cost more than the
     * rest of the call. */
    outline found;
    memset(&found, 0, offsetof(outline, shape));
    barge_status status = outline_part(table, column, part, &found, err);
    if (status != BARGE_OK) {
        bg_pooled_free(found.copy);
        return status;
    }
    if (found.copy)
        found.data = found.copy->data;
    *tensor = export_outline(table, &found);
    return BARGE_OK;
}

barge_status barge_table_buffer_to_dlpack(barge_table *table, DLManagedTensorVersioned **tensor,
                                          barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    BG_TRY(bg_check_memory(err));
    outline whole = {0};
    set_vector(&whole, bg_dtype(kDLUInt, 8), table->manifest.buffer_size, table->storage.data);
    *tensor = export_outline(table, &whole);
    return BARGE_OK;
}

DLManagedTensorVersioned *bg_pooled_to_dlpack(bg_pooled *block, DLDataType dtype, uint64_t length)
{
    outline vector = {.copy = block};
    set_vector(&vector, dtype, length, block->data);
    DLManagedTensorVersioned *tensor = export_outline(NULL, &vector);
    tensor->flags = 0; /* the block is a result, and not a copy of a column */
    return tensor;
}

static void delete_legacy(DLManagedTensor *legacy)
{
    bg_tensor_delete(legacy->manager_ctx);
    free(legacy);
}

barge_status barge_dlpack_to_legacy(DLManagedTensorVersioned *tensor, DLManagedTensor **legacy,
                                    barge_error *err)
{
    if (!tensor || tensor->version.major != DLPACK_MAJOR_VERSION) {
        bg_tensor_delete(tensor);
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the tensor is NULL, or not of DLPack version %d.x", DLPACK_MAJOR_VERSION);
    }
    DLManagedTensor made = {
        .dl_tensor = tensor->dl_tensor, .manager_ctx = tensor, .deleter = delete_legacy};
    *legacy = bg_duplicate(&made, sizeof made);
    return BARGE_OK;
}

barge_status barge_column_to_legacy_dlpack(barge_table *table, barge_column column, barge_part part,
                                           DLManagedTensor **tensor, barge_error *err)
{
    DLManagedTensorVersioned *versioned;
    BG_TRY(barge_column_to_dlpack(table, column, part, &versioned, err));
    return barge_dlpack_to_legacy(versioned, tensor, err);
}
