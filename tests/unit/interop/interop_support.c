#include "tests/unit/interop/interop_support.h"

#include "interop/convert.h"

#include <stdio.h>

static int alive;

static void delete_tensor(DLManagedTensorVersioned *tensor)
{
    bg_pool_free(tensor->manager_ctx, tensor[1].dl_tensor.data);
    free(tensor);
    alive--;
}

/* A second struct remembers the memory, since tests spoil the first. */
DLManagedTensorVersioned *tensor_on(bg_device *device, DLTensor layout, bg_buffer bytes)
{
    DLManagedTensorVersioned *tensor = bg_alloc(2, sizeof *tensor);
    layout.data = bytes.size ? test_upload(device, bytes.data, bytes.size) : NULL;
    layout.device =
        (DLDevice){.device_type = (DLDeviceType)device->id.type, .device_id = device->id.id};
    tensor[0] = tensor[1] = (DLManagedTensorVersioned){.version = {.major = 1, .minor = 0},
                                                       .manager_ctx = device,
                                                       .deleter = delete_tensor,
                                                       .flags = 0,
                                                       .dl_tensor = layout};
    alive++;
    return tensor;
}

int tensors_alive(void)
{
    return alive;
}

void add_vector(barge_data *data, const char *name, bg_device *device, DLDataType dtype,
                bg_buffer bytes)
{
    DLTensor layout = {.ndim = 1,
                       .dtype = dtype,
                       .shape = SHAPE((int64_t)bytes.size * 8 / dtype.bits / dtype.lanes)};
    assert_ok(barge_data_add_tensor(data, name, tensor_on(device, layout, bytes), BARGE_STREAM_NONE,
                                    &err));
}

barge_data *new_set(void)
{
    barge_data *data;
    assert_ok(barge_data_new(&data, &err));
    return data;
}

barge_table *pack_data(barge_data *data)
{
    barge_pack_options options = {.struct_size = sizeof options, .validate = BARGE_VALIDATE_FULL};
    barge_table *table;
    assert_ok(barge_pack(data, &options, &table, &err));
    barge_data_free(data);
    return table;
}

barge_table *pack_on(test_table *host, bg_device *device)
{
    barge_table *table;
    assert_ok(bg_table_pack(&host->source, device, &table, &err));
    test_table_free(host);
    return table;
}

barge_table *tampered(barge_table *table, uint32_t field, uint32_t slot, uint64_t offset,
                      bg_buffer bytes)
{
    const bg_manifest *manifest = &table->manifest;
    bg_device *device = table->storage.device;
    bg_pooled *copy;
    assert_ok(bg_pooled_create(device, manifest->buffer_size, 1, &copy, &err));
    assert_ok(
        bg_copy(device, copy->data, device, table->storage.data, manifest->buffer_size, &err));
    offset += manifest->extents[manifest->nodes[field].first_extent + slot].offset;
    assert_ok(bg_copy(device, copy->data + offset, bg_host(), bytes.data, bytes.size, &err));
    barge_unpack_options options = {.struct_size = sizeof options,
                                    .device = device->id,
                                    .release = bg_pooled_free,
                                    .owner = copy};
    barge_table *made;
    assert_ok(barge_unpack(manifest->bytes.data, manifest->bytes.size, copy->data,
                           manifest->buffer_size, &options, &made, &err));
    return made;
}

barge_column column_named(const barge_table *table, const char *name)
{
    barge_column column;
    assert_ok(barge_table_find(table, name, &column, &err));
    return column;
}

void assert_rows(const barge_table *table, const char *expected)
{
    assert_same_rows(bg_duplicate_text(expected), test_rows_of_table(table));
}

uint64_t assert_part(barge_table *table, barge_column column, barge_part part, bg_buffer expected)
{
    DLManagedTensorVersioned *tensor;
    assert_ok(barge_column_to_dlpack(table, column, part, &tensor, &err));
    const DLTensor *view = &tensor->dl_tensor;
    uint64_t size = view->dtype.bits * view->dtype.lanes / 8, flags = tensor->flags;
    for (int i = 0; i < view->ndim; i++)
        size *= (uint64_t)view->shape[i];
    assert_int_equal(size, expected.size);
    assert_int_equal(view->device.device_type, table->storage.device->id.type);
    assert_int_equal(view->byte_offset, 0);
    assert_int_equal((uintptr_t)view->data % BG_ALIGNMENT, 0);
    if (size)
        assert_device_memory_equal(table->storage.device, view->data, expected.data, size);
    else
        assert_null(view->data);
    tensor->deleter(tensor);
    return flags;
}

uint8_t *read_whole_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    *size = (size_t)ftell(file);
    rewind(file);
    uint8_t *bytes = bg_alloc(*size, 1);
    assert_int_equal(fread(bytes, 1, *size, file), *size);
    fclose(file);
    return bytes;
}
