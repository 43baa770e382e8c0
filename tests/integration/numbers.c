#include "tests/integration/numbers.h"

#include "base/memory.h"
#include "pack/table.h"

typedef struct column {
    DLManagedTensorVersioned tensor;
    int64_t rows, values[];
} column;

static void free_column(DLManagedTensorVersioned *tensor)
{
    free(tensor);
}

barge_data *make_numbers(barge_device device, int64_t first, int64_t rows)
{
    column *made = bg_alloc(1, sizeof *made + (size_t)rows * sizeof(int64_t));
    made->rows = rows;
    for (int64_t row = 0; row < rows; row++)
        made->values[row] = first + row;
    made->tensor = (DLManagedTensorVersioned){
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .deleter = free_column,
        .dl_tensor = {made->values, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &made->rows}};
    barge_data *data;
    assert_ok(barge_data_new(&data, &err));
    assert_ok(barge_data_add_tensor(data, "n", &made->tensor, BARGE_STREAM_NONE, &err));
    if (device.type <= BARGE_DEVICE_HOST)
        return data;
    barge_table *table;
    assert_ok(
        barge_pack(data, &(barge_pack_options){sizeof(barge_pack_options), device}, &table, &err));
    barge_data_free(data);
    assert_ok(barge_data_from_table(table, &data, &err));
    barge_table_release(table);
    return data;
}

barge_status send_numbers(barge_client *client, barge_device device, const char *name,
                          int64_t first, int64_t rows, const barge_send_options *options,
                          barge_ticket **ticket, barge_error *err)
{
    barge_data *data = make_numbers(device, first, rows);
    barge_status status = barge_send(client, data, name, options, ticket, err);
    barge_data_free(data);
    return status;
}

bool holds_numbers(barge_table *table, int64_t first, int64_t rows)
{
    bool is_right = barge_table_num_rows(table) == (uint64_t)rows;
    if (!is_right || !rows)
        return is_right;
    bg_extent extent = table->manifest.extents[table->manifest.nodes[1].first_extent + 1];
    int64_t *values = bg_alloc((size_t)rows, sizeof *values);
    is_right =
        bg_copy(bg_host(), values, table->storage.device, table->storage.data + extent.offset,
                (size_t)rows * sizeof *values, NULL) == BARGE_OK;
    for (int64_t row = 0; is_right && row < rows; row++)
        is_right = values[row] == first + row;
    free(values);
    return is_right;
}

void expect_numbers(barge_client *client, const char *name, int64_t first, int64_t rows)
{
    barge_table *table;
    assert_ok(barge_recv(client, name, NULL, &table, &err));
    assert_false(barge_table_is_read_only(table));
    assert_true(holds_numbers(table, first, rows));
    barge_table_release(table);
}
