#include "interop/unpack.h"

#include "interop/sparse.h"

/* No element, and no load in a kernel, needs more alignment than this. */
#define LEAST_ALIGNMENT 16

barge_status bg_validate(const bg_manifest *manifest, bg_device *device, const void *buffer,
                         barge_validation level, barge_error *err)
{
    if (level != BARGE_VALIDATE_BOUNDS && level != BARGE_VALIDATE_FULL)
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown validation level %d", (int)level);
    if (level == BARGE_VALIDATE_FULL)
        BG_TRY(bg_validate_content(manifest, device, buffer, err));
    if (manifest->kind != BARGE_KIND_SPARSE)
        return BARGE_OK;
    BG_SCOPED(bg_source_free) bg_source source = {.device = device};
    BG_TRY(bg_source_add_packed(&source, manifest, buffer, 0, UINT64_MAX, err));
    return bg_sparse_check(&source, level, err);
}

barge_status bg_device_or(barge_device id, bg_device *fallback, bg_device **device,
                          barge_error *err)
{
    if (id.type != BARGE_DEVICE_ANY)
        return bg_device_open(id, device, err);
    *device = fallback ? fallback : bg_host();
    return BARGE_OK;
}

void bg_table_release_owner(void *table)
{
    barge_table_release(table);
}

static barge_status move_to_pool(bg_storage *storage, barge_error *err)
{
    bg_storage original = *storage;
    BG_TRY(bg_storage_alloc(storage, err));
    barge_status status =
        bg_copy(storage->device, storage->data, original.device, original.data, original.size, err);
    bg_storage_release(&original);
    return status;
}

barge_status bg_storage_open(const void *buffer, uint64_t size, const barge_unpack_options *given,
                             bg_storage *storage, barge_validation *level, barge_error *err)
{
    barge_unpack_options options = BARGE_UNPACK_OPTIONS;
    barge_status status = bg_options_read(&options, sizeof options, given, err);
    /* Options that are too new are refused, but their `release` must still be called. */
    if (status != BARGE_OK && given->struct_size >= sizeof options)
        options = *given;
    *storage = (bg_storage){.data = (uint8_t *)buffer,
                            .size = size,
                            .read_only = options.read_only,
                            .release = options.release,
                            .owner = options.owner};
    *level = options.validate;
    if (status == BARGE_OK && size && !buffer)
        status = bg_fail(err, BARGE_INVALID_INPUT, "the buffer is NULL, but its size is not 0");
    if (status == BARGE_OK)
        status = bg_device_or(options.device, NULL, &storage->device, err);
    if (status == BARGE_OK && size && (uintptr_t)buffer % LEAST_ALIGNMENT)
        status = move_to_pool(storage, err);
    if (status != BARGE_OK)
        bg_storage_release(storage);
    return status;
}

barge_status bg_table_adopt(bg_bytes manifest, const bg_storage *storage, barge_validation level,
                            barge_table **table, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *made = NULL;
    barge_status status = bg_table_create(manifest, storage, &made, err);
    if (status != BARGE_OK) {
        bg_storage_release(storage);
        return status;
    }
    BG_TRY(bg_validate(&made->manifest, storage->device, storage->data, level, err));
    /* A write to one column must not change another, and a copy has no ties. */
    if (!storage->read_only && bg_manifest_has_ties(&made->manifest))
        return barge_table_copy(made, NULL, NULL, table, err);
    *table = BG_TAKE(made);
    return BARGE_OK;
}

barge_status barge_unpack(const void *manifest, size_t manifest_size, const void *buffer,
                          uint64_t buffer_size, const barge_unpack_options *options,
                          barge_table **table, barge_error *err)
{
    bg_storage storage;
    barge_validation level;
    BG_TRY(bg_storage_open(buffer, buffer_size, options, &storage, &level, err));
    return bg_table_adopt(bg_bytes_at(manifest, manifest ? manifest_size : 0), &storage, level,
                          table, err);
}
