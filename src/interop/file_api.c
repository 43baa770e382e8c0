/* Tables to and from .barge files. */
#include <barge/file.h>

#include "base/memory.h"
#include "file/format.h"
#include "interop/column.h"
#include "interop/file_api.h"
#include "interop/unpack.h"

#include <sys/mman.h>

barge_status bg_file_write_table(barge_table *table, const char *path, uint32_t mode,
                                 bg_file_progress *progress, barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    bg_file_contents contents = {.manifest = table->manifest.bytes,
                                 .device = table->storage.device,
                                 .buffer = table->storage.data,
                                 .buffer_size = table->manifest.buffer_size,
                                 .progress = progress};
    return bg_file_write(path, &contents, mode, true, err);
}

barge_status barge_file_write(barge_table *table, const char *path, uint32_t mode, barge_error *err)
{
    return bg_file_write_table(table, path, mode, NULL, err);
}

typedef struct mapping {
    uint8_t *start;
    size_t size;
} mapping;

static void unmap(void *owner)
{
    mapping *mapped = owner;
    munmap(mapped->start, mapped->size);
    free(mapped);
}

/* Maps the whole file, because the buffer's offset is a multiple of 4096, which need not be a
 * multiple of the page size. */
static barge_status map_buffer(const bg_file *file, bool verify, bg_file_progress *progress,
                               bg_storage *storage, barge_error *err)
{
    if (verify)
        BG_TRY(bg_file_check_blocks(file, progress, err));
    mapping mapped = {.start = mmap(NULL, file->file_size, PROT_READ, MAP_SHARED, file->fd, 0),
                      .size = file->file_size};
    if (mapped.start == MAP_FAILED)
        return bg_fail_errno(err, "cannot map %s", bg_quote(file->path).text);
    *storage = (bg_storage){.device = bg_host(),
                            .data = mapped.start + file->buffer_offset,
                            .size = file->buffer_size,
                            .read_only = true,
                            .release = unmap,
                            .owner = bg_duplicate(&mapped, sizeof mapped)};
    return BARGE_OK;
}

static barge_status load_buffer(const bg_file *file, bg_device *device, bg_storage *storage,
                                barge_error *err)
{
    *storage = (bg_storage){.device = device, .size = file->buffer_size};
    BG_TRY(bg_storage_alloc(storage, err));
    barge_status status = bg_file_read(file, 0, file->buffer_size, device, storage->data, err);
    if (status != BARGE_OK)
        bg_storage_release(storage);
    return status;
}

static barge_status open_table(const bg_file *file, const barge_file_options *options,
                               bg_file_progress *progress, barge_table **table, barge_error *err)
{
    bg_device *device;
    BG_TRY(bg_device_or(options->device, NULL, &device, err));
    bool verify = options->verify || options->validate == BARGE_VALIDATE_FULL;
    bg_storage storage;
    BG_TRY(bg_is_host(device) ? map_buffer(file, verify, progress, &storage, err)
                              : load_buffer(file, device, &storage, err));
    barge_status status = bg_table_adopt(file->manifest, &storage, options->validate, table, err);
    return status == BARGE_OK ? status : bg_explain(err, status, "%s", bg_quote(file->path).text);
}

barge_status bg_file_open_table(const char *path, const barge_file_options *options,
                                bg_file_progress *progress, barge_table **table, barge_error *err)
{
    barge_file_options chosen = BARGE_FILE_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    bg_file *file;
    BG_TRY(bg_file_open(path, &file, err));
    barge_status status = open_table(file, &chosen, progress, table, err);
    bg_file_close(file);
    return status;
}

barge_status barge_file_open(const char *path, const barge_file_options *options,
                             barge_table **table, barge_error *err)
{
    return bg_file_open_table(path, options, NULL, table, err);
}

barge_status barge_file_verify(const char *path, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    barge_file_options options = {.struct_size = sizeof options, .verify = true};
    return barge_file_open(path, &options, &table, err);
}
