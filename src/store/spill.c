#include "store/spill.h"

#include "base/checked.h"
#include "base/log.h"
#include "store/build.h"

#define MAX_SPILLS 4
#define PAUSE_AFTER_FAILURE (100 * BG_MILLISECOND)

/* It holds a reference but no pin, so the item can be used meanwhile. If it is in use when the
 * copy is done, it stays where it is. */
typedef struct spill {
    bg_item *item;
    bg_arena *arena;
    bg_build to_host;
    bg_job to_disk;
    uint64_t file, file_size;
    barge_error error;
} spill;

/* The note is the file's own number, so that no other file can pass for it. */
static bg_file_contents contents_of(const bg_item *item, const uint64_t *file)
{
    return (bg_file_contents){.manifest = item->manifest.bytes,
                              .note = BG_KEY(*file),
                              .device = bg_item_device(item),
                              .buffer = bg_item_data(item),
                              .buffer_size = item->size};
}

static uint64_t file_size_of(const bg_item *item)
{
    bg_file_contents contents = contents_of(item, &item->file);
    return bg_file_size(&contents);
}

barge_status bg_item_write(const bg_item *item, uint64_t file, barge_error *err)
{
    bg_file_contents contents = contents_of(item, &file);
    char *path = bg_disk_path(&item->store->disk, file);
    barge_status status = bg_file_write(path, &contents, 0600, false, err);
    free(path);
    return status;
}

static bool disk_has_room(const bg_item *item)
{
    const bg_disk *disk = &item->store->disk;
    return disk->folder && bg_within(disk->used, file_size_of(item), disk->limit);
}

static void finish(spill *of, bool has_failed)
{
    of->arena->num_spilling--;
    of->arena->bytes_spilling -= of->item->size;
    if (has_failed)
        of->arena->spill_failed_at = bg_now();
    bg_room_wake(of->arena);
    of->item->is_spilling = false;
    bg_item_settle(of->item);
    bg_item_release(of->item);
    free(of);
}

static void replace_block(bg_item *item, bg_block *block)
{
    bg_item_end_outbound(item);
    bg_block_free(item->block);
    item->block = block;
}

static void write_file(bg_job *job)
{
    spill *of = BG_CONTAINER(job, spill, to_disk);
    of->error.status = bg_item_write(of->item, of->file, &of->error);
}

static void file_written(bg_job *job)
{
    spill *of = BG_CONTAINER(job, spill, to_disk);
    bg_item *item = of->item;
    bg_disk *disk = &item->store->disk;
    bool has_failed = of->error.status != BARGE_OK;
    if (has_failed && disk->problem.status == BARGE_OK)
        bg_log(BG_LOG_WARN, "spill_failed", "%s", of->error.message);
    disk->problem = of->error;
    if (has_failed) {
        disk->used -= of->file_size;
    } else {
        disk->written_total += of->file_size;
        if (!item->pins)
            replace_block(item, NULL);
        item->file = of->file;
        item->file_size = of->file_size;
    }
    finish(of, has_failed);
}

static void spill_to_disk(spill *of)
{
    bg_store *store = of->item->store;
    of->file = ++store->disk.last_file;
    of->file_size = file_size_of(of->item);
    store->disk.used += of->file_size;
    bg_job_start(store->loop, &of->to_disk, write_file, file_written);
}

static barge_status copy_to_host(bg_build *build, uint8_t *data, bg_writer *manifest,
                                 barge_error *err)
{
    (void)manifest;
    bg_item *item = BG_CONTAINER(build, spill, to_host)->item;
    return bg_copy(bg_host(), data, bg_item_device(item), bg_item_data(item), item->size, err);
}

static void copied_to_host(bg_build *build, bg_item *copy)
{
    spill *of = BG_CONTAINER(build, spill, to_host);
    if (!copy && !of->item->store->is_stopping && disk_has_room(of->item)) {
        spill_to_disk(of);
        return;
    }
    if (copy && !of->item->pins) {
        replace_block(of->item, copy->block);
        copy->block = NULL;
    }
    bool has_failed = !copy;
    bg_item_unpin(copy);
    finish(of, has_failed);
}

bool bg_spill_is_wanted(const bg_arena *arena, uint64_t wanted)
{
    return arena->num_spilling < MAX_SPILLS && arena->bytes_spilling < wanted &&
           bg_now() - arena->spill_failed_at >= PAUSE_AFTER_FAILURE;
}

bool bg_spill_start(bg_item *item)
{
    bg_arena *arena = item->block->slab->arena;
    const bg_arena *host = &item->store->arenas[0];
    bool host_has_room = arena != host && bg_within(host->used, item->size, host->cap);
    if (!host_has_room && !disk_has_room(item))
        return false;
    spill *made = BG_NEW(spill);
    made->item = bg_item_retain(item);
    made->arena = arena;
    arena->num_spilling++;
    arena->bytes_spilling += item->size;
    item->is_spilling = true;
    bg_item_settle(item);
    if (host_has_room) {
        made->to_host = (bg_build){.need = {.device = bg_host(), .size = item->size},
                                   .fill = copy_to_host,
                                   .done = copied_to_host};
        bg_build_start(item->store, &made->to_host);
    } else {
        spill_to_disk(made);
    }
    return true;
}
