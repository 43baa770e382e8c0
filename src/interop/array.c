/* Plain arrays, which go in and come out as DLPack tensors that the caller never sees. */
#include <barge/array.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/text.h"
#include "interop/column.h"
#include "interop/tensor_type.h"

static const struct {
    const char *name;
    uint8_t code, bits;
} types[] = {
    [BARGE_TYPE_INT8] = {.name = "int8", .code = kDLInt, .bits = 8},
    [BARGE_TYPE_INT16] = {.name = "int16", .code = kDLInt, .bits = 16},
    [BARGE_TYPE_INT32] = {.name = "int32", .code = kDLInt, .bits = 32},
    [BARGE_TYPE_INT64] = {.name = "int64", .code = kDLInt, .bits = 64},
    [BARGE_TYPE_UINT8] = {.name = "uint8", .code = kDLUInt, .bits = 8},
    [BARGE_TYPE_UINT16] = {.name = "uint16", .code = kDLUInt, .bits = 16},
    [BARGE_TYPE_UINT32] = {.name = "uint32", .code = kDLUInt, .bits = 32},
    [BARGE_TYPE_UINT64] = {.name = "uint64", .code = kDLUInt, .bits = 64},
    [BARGE_TYPE_FLOAT16] = {.name = "float16", .code = kDLFloat, .bits = 16},
    [BARGE_TYPE_FLOAT32] = {.name = "float32", .code = kDLFloat, .bits = 32},
    [BARGE_TYPE_FLOAT64] = {.name = "float64", .code = kDLFloat, .bits = 64},
    [BARGE_TYPE_BFLOAT16] = {.name = "bfloat16", .code = kDLBfloat, .bits = 16},
    [BARGE_TYPE_BOOL] = {.name = "bool", .code = kDLBool, .bits = 8},
};

static barge_status check_type(barge_type type, barge_error *err)
{
    if ((size_t)type < BG_COUNT_OF(types) && types[type].name)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "there is no type %d of values", (int)type);
}

typedef struct borrowing_tensor {
    DLManagedTensorVersioned tensor;
    int64_t shape[];
} borrowing_tensor;

static void free_tensor(DLManagedTensorVersioned *tensor)
{
    free(tensor);
}

barge_status barge_data_add_array(barge_data *data, const char *name, barge_type type,
                                  const void *values, uint64_t rows,
                                  const barge_array_options *options, barge_error *err)
{
    barge_array_options chosen = BARGE_ARRAY_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    BG_TRY(check_type(type, err));
    if (chosen.row_rank >= BG_MAX_RANK || (chosen.row_rank && !chosen.row_shape))
        return bg_fail(err, BARGE_INVALID_INPUT, "a row's shape is NULL, or has more than %d axes",
                       BG_MAX_RANK - 1);
    size_t rank = chosen.row_rank + 1;
    borrowing_tensor *made = bg_try_alloc(1, sizeof *made + rank * sizeof(int64_t), err);
    if (!made)
        return BARGE_NO_SPACE;
    made->shape[0] = (int64_t)rows;
    for (size_t axis = 1; axis < rank; axis++)
        made->shape[axis] = chosen.row_shape[axis - 1];
    int32_t device = chosen.device.type == BARGE_DEVICE_ANY ? kDLCPU : chosen.device.type;
    made->tensor = (DLManagedTensorVersioned){
        .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
        .deleter = free_tensor,
        .dl_tensor = {.data = (void *)values,
                      .device = {.device_type = (DLDeviceType)device,
                                 .device_id = chosen.device.id},
                      .ndim = (int32_t)rank,
                      .dtype = bg_dtype(types[type].code, types[type].bits),
                      .shape = made->shape},
    };
    return barge_data_add_tensor(data, name, &made->tensor,
                                 chosen.stream ? chosen.stream : BARGE_STREAM_LEGACY, err);
}

static barge_status array_of(const barge_table *table, barge_column column, barge_type type,
                             const DLManagedTensorVersioned *exported, barge_array *array,
                             barge_error *err)
{
    const DLTensor *tensor = &exported->dl_tensor;
    if (tensor->dtype.code != types[type].code || tensor->dtype.bits != types[type].bits ||
        tensor->dtype.lanes != 1)
        return bg_fail_column(
            err, &table->manifest.schema, column, "it is %s, whose values are not %s",
            bg_field_type_text(&table->manifest.schema, column).text, types[type].name);
    bool is_array = !(exported->flags & DLPACK_FLAG_BITMASK_IS_COPIED);
    uint64_t count = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; count *= (uint64_t)tensor->shape[axis--])
        is_array &=
            !tensor->data || tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == count;
    if (!is_array)
        return bg_column_unsupported(
            table, column, "and is stored as bits or with permuted axes; take it as a tensor", err);
    *array = (barge_array){.values = tensor->data, .count = count};
    return BARGE_OK;
}

barge_status barge_column_array(barge_table *table, barge_column column, barge_type type,
                                barge_array *array, barge_error *err)
{
    BG_TRY(check_type(type, err));
    if (!array)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the array is NULL");
    DLManagedTensorVersioned *tensor;
    BG_TRY(barge_column_to_dlpack(table, column, BARGE_PART_VALUES, &tensor, err));
    barge_status status = array_of(table, column, type, tensor, array, err);
    bg_tensor_delete(tensor);
    return status;
}

barge_status barge_table_array(barge_table *table, const char *name, barge_type type,
                               barge_array *array, barge_error *err)
{
    barge_column column;
    BG_TRY(barge_table_find(table, name, &column, err));
    return barge_column_array(table, column, type, array, err);
}
