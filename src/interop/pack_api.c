/* Packing, unpacking and copying without a daemon. */
#include "interop/unpack.h"

#include "interop/column.h"
#include "interop/data.h"
#include "interop/import.h"
#include "interop/sparse.h"
#include "pack/validate.h"

/* The most that any element, or any kernel's access, needs. */
#define LEAST_ALIGNMENT 16

static barge_status check_level(barge_validation level, barge_error *err)
{
    if (level == BARGE_VALIDATE_BOUNDS || level == BARGE_VALIDATE_FULL)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "unknown validation level %d", (int)level);
}

barge_status bg_validate(const bg_manifest *manifest, bg_device *device, const void *buffer,
                         barge_validation level, barge_error *err)
{
    BG_TRY(check_level(level, err));
    if (level == BARGE_VALIDATE_FULL)
        BG_TRY(bg_validate_content(manifest, device, buffer, err));
    if (manifest->kind != BARGE_KIND_SPARSE)
        return BARGE_OK;
    bg_source source = {.device = device};
    barge_status status = bg_source_add_packed(&source, manifest, buffer, 0, UINT64_MAX, err);
    if (status == BARGE_OK)
        status = bg_sparse_check(&source, level, err);
    bg_source_free(&source);
    return status;
}

barge_status bg_device_or(barge_device id, bg_device *fallback, bg_device **device,
                          barge_error *err)
{
    if (id.type != BARGE_DEVICE_ANY)
        return bg_device_open(id, device, err);
    *device = fallback ? fallback : bg_host();
    return BARGE_OK;
}

/* Hands `made` on if it is valid, and else releases it. */
static barge_status finish_table(barge_table *made, barge_validation level, barge_table **table,
                                 barge_error *err)
{
    barge_status status =
        bg_validate(&made->manifest, made->storage.device, made->storage.data, level, err);
    if (status == BARGE_OK)
        *table = made;
    else
        barge_table_release(made);
    return status;
}

static barge_status pack_source(const bg_source *source, const barge_pack_options *given,
                                barge_table **table, barge_error *err)
{
    barge_pack_options options = BARGE_PACK_OPTIONS;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    bg_device *device;
    BG_TRY(bg_device_or(options.device, source->device, &device, err));
    barge_table *made;
    BG_TRY(bg_table_pack(source, device, &made, err));
    return finish_table(made, options.validate, table, err);
}

barge_status barge_pack(barge_data *data, const barge_pack_options *options, barge_table **table,
                        barge_error *err)
{
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    return pack_source(source, options, table, err);
}

barge_status barge_table_copy(barge_table *table, const barge_selection *selection,
                              const barge_pack_options *options, barge_table **copy,
                              barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    bg_source whole = {.device = table->storage.device}, part = {0};
    barge_status status =
        bg_source_add_packed(&whole, &table->manifest, table->storage.data, 0, UINT64_MAX, err);
    if (status == BARGE_OK && selection)
        status = bg_source_select(&whole, selection, &part, err);
    if (status == BARGE_OK)
        status = pack_source(selection ? &part : &whole, options, copy, err);
    bg_source_free(&part);
    bg_source_free(&whole);
    return status;
}

/* Its cost is that of the one column, so that copying each in turn stays linear. */
static barge_status describe_column(const barge_table *table, barge_column column,
                                    bg_source *source, barge_error *err)
{
    const bg_manifest *manifest = &table->manifest;
    bool has_rows = !(manifest->schema.fields[column].flags & BG_FIELD_SCALAR);
    source->kind = has_rows ? BARGE_KIND_TABLE : BARGE_KIND_TENSOR_SET;
    BG_TRY(bg_source_open_root(source, (bg_bytes){0}, err));
    BG_TRY(bg_schema_add_subtree(&source->fields, &manifest->schema, column, NULL, err));
    BG_TRY(bg_schema_close_field(&source->fields, err));
    BG_TRY(bg_source_add_root(source, has_rows ? manifest->nodes[column].length : 0, err));
    return bg_column_add_arrays(table, column, source, err);
}

barge_status barge_column_copy(barge_table *table, barge_column column,
                               const barge_pack_options *options, barge_table **copy,
                               barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    if (column == BARGE_ROOT)
        return barge_table_copy(table, NULL, options, copy, err);
    bg_source source = {.device = table->storage.device};
    barge_status status = describe_column(table, column, &source, err);
    if (status == BARGE_OK)
        status = pack_source(&source, options, copy, err);
    bg_source_free(&source);
    return status;
}

void bg_table_release_owner(void *table)
{
    barge_table_release(table);
}

void bg_storage_release(const bg_storage *storage)
{
    if (storage->release)
        storage->release(storage->owner);
}

static barge_status move_to_pool(bg_storage *storage, barge_error *err)
{
    bg_pooled *block;
    BG_TRY(bg_pooled_create(storage->device, storage->size, 1, &block, err));
    bg_storage original = *storage;
    storage->data = block->data;
    storage->release = bg_pooled_free;
    storage->owner = block;
    barge_status status =
        bg_copy(original.device, block->data, original.device, original.data, original.size, err);
    bg_storage_release(&original);
    return status;
}

barge_status bg_storage_open(const void *buffer, uint64_t size, const barge_unpack_options *given,
                             bg_storage *storage, barge_validation *level, barge_error *err)
{
    barge_unpack_options options = BARGE_UNPACK_OPTIONS;
    barge_status status = bg_options_read(&options, sizeof options, given, err);
    if (status != BARGE_OK && given->struct_size >= sizeof options)
        options = *given;
    *storage = (bg_storage){
        NULL, (uint8_t *)buffer, size, options.read_only, options.release, options.owner};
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
    barge_table *made;
    barge_status status = bg_table_create(manifest, storage, &made, err);
    if (status == BARGE_OK)
        return finish_table(made, level, table, err);
    bg_storage_release(storage);
    return status;
}

barge_status barge_unpack(const void *manifest, size_t manifest_size, const void *buffer,
                          uint64_t buffer_size, const barge_unpack_options *options,
                          barge_table **table, barge_error *err)
{
    bg_storage storage;
    barge_validation level;
    BG_TRY(bg_storage_open(buffer, buffer_size, options, &storage, &level, err));
    return bg_table_adopt((bg_bytes){manifest, manifest ? manifest_size : 0}, &storage, level,
                          table, err);
}
