#include "store/spill.h"

#include "base/checked.h"
#include "base/log.h"
#include "store/build.h"

/* A spill has a reference but no pin, so the table can be used meanwhile. If it is in use when the
 * copy is done, it stays where it is. */
typedef struct spill {
    bg_stored_table *table;
    bg_arena *arena;
    bg_build to_host;
    bg_job to_disk;
    uint64_t file, file_size;
    barge_error error;
} spill;

/* The note is the file's own number, so that no other file can pass for it. */
static bg_file_contents contents_of(const bg_stored_table *table, const uint64_t *file)
{
    return (bg_file_contents){.manifest = table->manifest.bytes,
                              .note = BG_KEY(*file),
                              .device = bg_stored_device(table),
                              .buffer = bg_stored_data(table),
                              .buffer_size = table->size};
}

static uint64_t file_size_of(const bg_stored_table *table)
{
    bg_file_contents contents = contents_of(table, &table->file);
    return bg_file_size(&contents);
}

barge_status bg_stored_write(const bg_stored_table *table, uint64_t file, barge_error *err)
{
    bg_file_contents contents = contents_of(table, &file);
    char *path = bg_disk_path(&table->store->disk, file);
    barge_status status = bg_file_write(path, &contents, 0600, false, err);
    free(path);
    return status;
}

static bool disk_has_space(const bg_stored_table *table)
{
    const bg_disk *disk = &table->store->disk;
    return disk->folder && bg_within(disk->used, file_size_of(table), disk->limit);
}

static void finish(spill *moving, bool has_failed)
{
    moving->arena->num_spilling--;
    moving->arena->bytes_spilling -= moving->table->size;
    if (has_failed)
        moving->arena->spill_failed_at = bg_now();
    bg_arena_wake(moving->arena);
    moving->table->is_spilling = false;
    bg_stored_settle(moving->table);
    bg_stored_release(moving->table);
    free(moving);
}

static void replace_block(bg_stored_table *table, bg_block *block)
{
    bg_stored_end_outbound(table);
    bg_block_free(table->block);
    table->block = block;
}

static void write_file(bg_job *job)
{
    spill *moving = BG_CONTAINER(job, spill, to_disk);
    moving->error.status = bg_stored_write(moving->table, moving->file, &moving->error);
}

static void file_written(bg_job *job)
{
    spill *moving = BG_CONTAINER(job, spill, to_disk);
    bg_stored_table *table = moving->table;
    bg_disk *disk = &table->store->disk;
    bool has_failed = moving->error.status != BARGE_OK;
    if (has_failed && disk->problem.status == BARGE_OK)
        bg_log(BG_LOG_WARN, "spill_failed", "%s", moving->error.message);
    disk->problem = moving->error;
    if (has_failed) {
        disk->used -= moving->file_size;
    } else {
        disk->written_total += moving->file_size;
        if (!table->pins)
            replace_block(table, NULL);
        table->file = moving->file;
        table->file_size = moving->file_size;
    }
    finish(moving, has_failed);
}

static void spill_to_disk(spill *moving)
{
    bg_store *store = moving->table->store;
    moving->file = ++store->disk.last_file;
    moving->file_size = file_size_of(moving->table);
    store->disk.used += moving->file_size;
    bg_job_start(store->loop, &moving->to_disk, write_file, file_written);
}

static barge_status copy_to_host(bg_build *build, uint8_t *data, bg_writer *manifest,
                                 barge_error *err)
{
    (void)manifest;
    bg_stored_table *table = BG_CONTAINER(build, spill, to_host)->table;
    return bg_copy(bg_host(), data, bg_stored_device(table), bg_stored_data(table), table->size,
                   err);
}

static void copied_to_host(bg_build *build, bg_stored_table *copy)
{
    spill *moving = BG_CONTAINER(build, spill, to_host);
    if (!copy && !moving->table->store->slabs.is_stopping && disk_has_space(moving->table)) {
        spill_to_disk(moving);
        return;
    }
    if (copy && !moving->table->pins) {
        replace_block(moving->table, copy->block);
        copy->block = NULL;
    }
    bool has_failed = !copy;
    bg_stored_unpin(copy);
    finish(moving, has_failed);
}

bool bg_spill_start(bg_stored_table *table)
{
    bg_arena *arena = table->block->slab->arena;
    const bg_arena *host = &table->store->arenas[0];
    bool host_has_space = arena != host && bg_within(host->used, table->size, host->cap);
    if (!host_has_space && !disk_has_space(table))
        return false;
    spill *made = BG_NEW(spill);
    made->table = bg_stored_retain(table);
    made->arena = arena;
    arena->num_spilling++;
    arena->bytes_spilling += table->size;
    table->is_spilling = true;
    bg_stored_settle(table);
    if (host_has_space) {
        made->to_host = (bg_build){.reservation.device = bg_host(),
                                   .block.size = table->size,
                                   .fill = copy_to_host,
                                   .done = copied_to_host};
        bg_build_start(table->store, &made->to_host);
    } else {
        spill_to_disk(made);
    }
    return true;
}
