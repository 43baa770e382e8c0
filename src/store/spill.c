#include "store/spill.h"

#include "base/checked.h"
#include "store/build.h"
#include "store/write.h"

/* A spill has a reference but no pin, so the table can be used meanwhile. If it is in use when the
 * copy is done, it stays where it is. */
typedef struct spill {
    bg_stored_table *table;
    bg_arena *arena;
    bg_build to_host;
    bg_write to_disk;
} spill;

static void finish(spill *moving, bool has_failed)
{
    moving->arena->num_spilling--;
    moving->arena->bytes_spilling -= moving->table->size;
    if (has_failed)
        moving->arena->spill_failed_at = bg_now();
    bg_arena_wake(moving->arena);
    moving->table->is_spilling = false;
    bg_stored_wake_writers(moving->table);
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

static void written(bg_write *write, const barge_error *error)
{
    if (!error && !write->table->pins)
        replace_block(write->table, NULL);
    finish(BG_CONTAINER(write, spill, to_disk), error != NULL);
}

static void spill_to_disk(spill *moving)
{
    moving->to_disk = (bg_write){.table = moving->table, .done = written};
    bg_write_start(&moving->to_disk);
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
    if (!copy && !moving->table->store->slabs.is_stopping && bg_disk_has_space(moving->table)) {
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
    bool host_has_space =
        arena != host && !table->file && bg_within(host->used, table->size, host->cap);
    if (!host_has_space && !bg_disk_has_space(table))
        return false;
    spill *made = BG_NEW(spill);
    made->table = bg_stored_retain(table);
    made->arena = arena;
    arena->num_spilling++;
    arena->bytes_spilling += table->size;
    table->is_spilling = true;
    bg_stored_settle(table);
    if (host_has_space) {
        made->to_host = (bg_build){.reservation = {.device = bg_host(), .is_optional = true},
                                   .block.size = table->size,
                                   .fill = copy_to_host,
                                   .done = copied_to_host};
        bg_build_start(table->store, &made->to_host);
    } else {
        spill_to_disk(made);
    }
    return true;
}
