#include "store/item.h"

#include "file/file.h"
#include "store/room.h"

#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

/* What an item's records take beside its manifest, roughly: itself, its block, its entry. */
#define RECORD_BYTES 512

bg_item *bg_item_create(bg_store *store, bg_device *home, uint64_t size, bg_block *block)
{
    bg_item *item = BG_NEW(bg_item);
    *item = (bg_item){.store = store, .size = size, .home = home, .references = 1, .block = block};
    store->bookkeeping += RECORD_BYTES;
    return item;
}

barge_status bg_item_seal(bg_item *item, bg_bytes manifest, barge_error *err)
{
    BG_ASSERT(!bg_item_is_sealed(item));
    BG_TRY(bg_manifest_check_size(manifest.size, err));
    uint8_t *copy = bg_duplicate(manifest.data, manifest.size);
    bg_manifest parsed;
    barge_status status = bg_manifest_parse((bg_bytes){copy, manifest.size}, &parsed, err);
    if (status == BARGE_OK && parsed.buffer_size != item->size)
        status = bg_fail(err, BARGE_INVALID_INPUT,
                         "the buffer has %" PRIu64 " bytes, but its manifest describes %" PRIu64,
                         item->size, parsed.buffer_size);
    if (status != BARGE_OK) {
        free(copy);
        return status;
    }
    item->manifest = parsed;
    item->manifest.bytes = (bg_bytes){copy, manifest.size};
    item->store->bookkeeping += manifest.size;
    return BARGE_OK;
}

static void delete_file(bg_item *item)
{
    /* Once the daemon stops, its last sweep decides which files stay. */
    if (!item->store->is_stopping)
        bg_disk_delete(item->store->loop, &item->store->disk, item->file, item->file_size);
    item->file = item->file_size = 0;
}

void bg_item_settle(bg_item *item)
{
    bg_list_remove(&item->idle);
    if (item->block && item->file && !item->file_readers)
        delete_file(item);
    if (!item->block || item->pins || item->is_spilling || item->file || !bg_item_is_sealed(item))
        return;
    bg_arena *arena = item->block->slab->arena;
    bg_list_append(item->account ? &arena->idle_outbound : &arena->idle_items, &item->idle);
    bg_room_wake(arena);
}

bg_item *bg_item_retain(bg_item *item)
{
    item->references++;
    return item;
}

void bg_item_release(bg_item *item)
{
    if (!item || --item->references)
        return;
    bg_item_end_outbound(item);
    bg_list_remove(&item->idle);
    if (item->block)
        bg_block_free(item->block);
    if (item->file)
        delete_file(item);
    item->store->bookkeeping -= RECORD_BYTES + item->manifest.bytes.size;
    free((void *)item->manifest.bytes.data);
    free(item->damage);
    free(item);
}

bg_item *bg_item_pin(bg_item *item)
{
    BG_ASSERT(!bg_item_is_on_disk(item));
    item->pins++;
    bg_list_remove(&item->idle);
    return bg_item_retain(item);
}

void bg_item_unpin(bg_item *item)
{
    if (!item)
        return;
    item->pins--;
    bg_item_settle(item);
    bg_item_release(item);
}

struct bg_reading {
    bg_item *item;
    char *path; /* NULL if the item is in memory */
    uint64_t number; /* of its file */
    /* Opening blocks, so the first read does it. */
    pthread_mutex_t lock;
    bg_file *file;
};

bg_reading *bg_reading_open(bg_item *item)
{
    bg_reading *reading = BG_NEW(bg_reading);
    if (!bg_item_is_on_disk(item)) {
        reading->item = bg_item_pin(item);
        return reading;
    }
    reading->item = bg_item_retain(item);
    reading->path = bg_disk_path(&item->store->disk, item->file);
    reading->number = item->file;
    pthread_mutex_init(&reading->lock, NULL);
    item->file_readers++;
    return reading;
}

bool bg_reading_is_in_memory(const bg_reading *reading)
{
    return !reading->path;
}

static barge_status open_file(bg_reading *reading, barge_error *err)
{
    if (reading->item->damage)
        return bg_fail(err, BARGE_DATA_LOST, "%s", reading->item->damage);
    bg_file *file;
    barge_error error;
    if (bg_file_open(reading->path, &file, &error) != BARGE_OK) {
        /* A lack of descriptors or of memory passes; anything wrong with the file does not. */
        bool may_pass = error.status == BARGE_NO_SPACE ||
                        (error.status == BARGE_SYSTEM_ERROR && access(reading->path, F_OK) == 0);
        return bg_fail(err, may_pass ? error.status : BARGE_DATA_LOST, "%s", error.message);
    }
    if (!bg_bytes_equal(file->note, BG_KEY(reading->number)) ||
        !bg_bytes_equal(file->manifest, reading->item->manifest.bytes) ||
        file->buffer_size != reading->item->size) {
        bg_file_close(file);
        return bg_fail(err, BARGE_DATA_LOST, "%s holds another table", reading->path);
    }
    reading->file = file;
    return BARGE_OK;
}

barge_status bg_reading_read(bg_reading *reading, uint64_t offset, uint64_t size, bg_device *device,
                             void *to, barge_error *err)
{
    bg_item *item = reading->item;
    BG_ASSERT(offset <= item->size && size <= item->size - offset);
    if (!reading->path)
        return size ? bg_copy(device, to, bg_item_device(item), bg_item_data(item) + offset, size,
                              err)
                    : BARGE_OK;
    pthread_mutex_lock(&reading->lock);
    barge_status status = reading->file ? BARGE_OK : open_file(reading, err);
    pthread_mutex_unlock(&reading->lock);
    return status == BARGE_OK ? bg_file_read(reading->file, offset, size, device, to, err) : status;
}

void bg_reading_close(bg_reading *reading)
{
    if (!reading)
        return;
    if (reading->path) {
        bg_file_close(reading->file);
        pthread_mutex_destroy(&reading->lock);
        reading->item->file_readers--;
        bg_item_settle(reading->item);
        bg_item_release(reading->item);
    } else {
        bg_item_unpin(reading->item);
    }
    free(reading->path);
    free(reading);
}
