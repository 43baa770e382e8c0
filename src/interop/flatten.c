/* Reading strings, and laying out strings and lists anew. */
#include "interop/column.h"

#include "base/checked.h"
#include "interop/data.h"
#include "interop/tensor_type.h"

#include <inttypes.h>

static barge_status out_of_bounds(const barge_table *table, uint32_t field, uint64_t row,
                                  barge_error *err)
{
    return bg_fail_column(err, &table->manifest.schema, field,
                          "an offset or an index is out of range, at row %" PRIu64, row);
}

static barge_status find_strings(const barge_table *table, barge_column column, bg_strings *strings,
                                 barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    if (!bg_column_strings(table, column, strings))
        return bg_column_unsupported(table, column, "which holds no strings", err);
    return BARGE_OK;
}

barge_status barge_column_string(const barge_table *table, barge_column column, uint64_t row,
                                 const char **bytes, size_t *size, barge_error *err)
{
    bg_strings strings;
    BG_TRY(find_strings(table, column, &strings, err));
    if (!bg_is_host(table->storage.device))
        return bg_column_unsupported(table, column, "and not in host memory; copy it there", err);
    uint64_t rows = table->manifest.nodes[column].length, found_size;
    if (row >= rows)
        return bg_fail_column(err, &table->manifest.schema, column,
                              "it has %" PRIu64 " rows, and so no row %" PRIu64, rows, row);
    const uint8_t *found;
    if (!bg_string_at(&strings, (int64_t)row, &found, &found_size))
        return out_of_bounds(table, column, row, err);
    *bytes = (const char *)found;
    *size = found_size;
    return BARGE_OK;
}

barge_status bg_column_convert(const barge_table *table, uint32_t field,
                               const bg_conversion *conversion, barge_error *err)
{
    bg_flawed_item fault;
    BG_TRY(bg_convert(table->storage.device, conversion, &fault, err));
    return fault.flaw ? out_of_bounds(table, field, fault.item, err) : BARGE_OK;
}

/* Runs a step that gives each row's size, and copies the sizes to the host. They are small beside
 * the data that they measure, so summing them there is cheap and needs no kernel. */
static barge_status read_sizes(const barge_table *table, uint32_t field, bg_conversion sizes,
                               uint8_t *to, bg_pooled **on_host, barge_error *err)
{
    sizes.to = to;
    BG_TRY(bg_column_convert(table, field, &sizes, err));
    BG_TRY(bg_pooled_create(bg_host(), sizes.count + 1, sizeof(uint64_t), on_host, err));
    return bg_copy(bg_host(), (*on_host)->data, table->storage.device, to,
                   sizes.count * sizeof(uint64_t), err);
}

static bool sum_sizes(uint64_t *sizes, uint64_t count, uint64_t *total)
{
    uint64_t sum = 0;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t size = sizes[i];
        sizes[i] = sum;
        if (!bg_add(sum, size, &sum))
            return false;
    }
    *total = sizes[count] = sum;
    return sum <= INT64_MAX;
}

barge_status bg_column_offsets(const barge_table *table, uint32_t field, bg_conversion sizes,
                               bg_pooled **offsets, uint64_t *total, barge_error *err)
{
    bg_device *device = table->storage.device;
    BG_TRY(bg_pooled_create(device, sizes.count + 1, sizeof(uint64_t), offsets, err));
    BG_SCOPED(bg_pooled_free_at) bg_pooled *on_host = NULL;
    BG_TRY(read_sizes(table, field, sizes, (*offsets)->data, &on_host, err));
    if (!sum_sizes((uint64_t *)on_host->data, sizes.count, total))
        return bg_column_unsupported(table, field, "and too large to lay out in order", err);
    return bg_copy(device, (*offsets)->data, bg_host(), on_host->data,
                   (sizes.count + 1) * sizeof(uint64_t), err);
}

barge_status bg_column_flatten(const barge_table *table, uint32_t field, const int64_t *rows,
                               uint64_t count, bg_pooled **offsets, bg_pooled **bytes,
                               uint64_t *size, barge_error *err)
{
    bg_conversion step = {.step = BG_STEP_STRING_SIZES, .count = count, .rows = rows};
    BG_TRY(find_strings(table, field, &step.strings, err));
    BG_TRY(bg_column_offsets(table, field, step, offsets, size, err));
    if (!bytes)
        return BARGE_OK;
    BG_TRY(bg_pooled_create(table->storage.device, *size, 1, bytes, err));
    step.step = BG_STEP_STRING_BYTES;
    step.places = (const int64_t *)(*offsets)->data;
    step.to = (*bytes)->data;
    return bg_column_convert(table, field, &step, err);
}

static barge_status choose_width(const barge_table *table, uint32_t field, const uint64_t *sizes,
                                 uint64_t *width, barge_error *err)
{
    uint64_t longest = 0;
    for (uint64_t row = 0; row < table->manifest.nodes[field].length; row++) {
        if (*width && sizes[row] > *width)
            return bg_fail_column(err, &table->manifest.schema, field,
                                  "row %" PRIu64 " has %" PRIu64
                                  " bytes, more than the width of %" PRIu64,
                                  row, sizes[row], *width);
        longest = bg_max(longest, sizes[row]);
    }
    *width = *width ? *width : longest;
    return BARGE_OK;
}

static barge_status pack_padded(const bg_pooled *bytes, const bg_pooled *lengths, int64_t shape[2],
                                barge_table **padded, barge_error *err)
{
    DLManagedTensor rows = {.dl_tensor = {.data = bytes->data,
                                          .device = bg_dlpack_device(bytes->device),
                                          .ndim = 2,
                                          .dtype = bg_dtype(kDLUInt, 8),
                                          .shape = shape}};
    DLManagedTensor sizes = rows;
    sizes.dl_tensor.data = lengths->data;
    sizes.dl_tensor.ndim = 1;
    sizes.dl_tensor.dtype = bg_dtype(kDLInt, 64);
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(barge_data_new(&data, err));
    BG_TRY(barge_data_add_legacy_tensor(data, "data", &rows, BARGE_STREAM_NONE, err));
    BG_TRY(barge_data_add_legacy_tensor(data, "lengths", &sizes, BARGE_STREAM_NONE, err));
    return barge_pack(data, NULL, padded, err);
}

barge_status barge_column_to_padded(barge_table *table, barge_column column, uint64_t width,
                                    barge_table **padded, barge_error *err)
{
    bg_conversion step = {.step = BG_STEP_STRING_SIZES};
    BG_TRY(find_strings(table, column, &step.strings, err));
    step.count = table->manifest.nodes[column].length;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *lengths = NULL, *on_host = NULL, *bytes = NULL;
    BG_TRY(bg_pooled_create(table->storage.device, step.count, sizeof(uint64_t), &lengths, err));
    BG_TRY(read_sizes(table, column, step, lengths->data, &on_host, err));
    BG_TRY(choose_width(table, column, (const uint64_t *)on_host->data, &width, err));
    BG_TRY(bg_pooled_create(table->storage.device, step.count, width, &bytes, err));
    step.step = BG_STEP_STRING_BYTES;
    step.width = width;
    step.to = bytes->data;
    BG_TRY(bg_column_convert(table, column, &step, err));
    return pack_padded(bytes, lengths, (int64_t[]){(int64_t)step.count, (int64_t)width}, padded,
                       err);
}
