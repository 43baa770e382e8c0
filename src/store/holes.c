#include "store/holes.h"

#include "base/checked.h"
#include "base/log.h"

static void punch(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    BG_LIST_EACH (block, &slab->punching, bg_block, vacancy)
        if (slab->error.status == BARGE_OK)
            slab->error.status =
                bg_slab_punch(&slab->share, block->offset, block->size, &slab->error);
}

static void punched(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    bg_arena *arena = slab->arena;
    bool has_failed = slab->error.status != BARGE_OK;
    if (has_failed && !arena->cannot_punch)
        bg_log(BG_LOG_WARN, "slab_failed", "%s", slab->error.message);
    arena->cannot_punch |= has_failed;
    BG_LIST_EACH (block, &slab->punching, bg_block, vacancy) {
        uint64_t freed = has_failed ? 0 : block->size;
        slab->hole_bytes += freed;
        arena->reserved -= freed;
        bg_list_remove(&block->vacancy);
        bg_block_vacate(block, has_failed ? BG_BLOCK_VACANT : BG_BLOCK_HOLE);
    }
    slab->is_punching = false;
    arena->num_punching--;
    bg_slab_settle(slab);
    bg_arena_wake(arena);
}

/* What is left of each vacant block moves to the arena's heap for slabs with holes. */
static void set_free_pages_aside(bg_slab *slab)
{
    slab->arena->num_holed += !slab->has_holes;
    slab->arena->holed_span += slab->has_holes ? 0 : slab->size;
    slab->has_holes = true;
    BG_LIST_EACH (block, &slab->blocks, bg_block, neighbours) {
        if (block->state != BG_BLOCK_VACANT)
            continue;
        uint64_t size = bg_block_whole_pages(block);
        if (size) {
            bg_block_cut(block, bg_aligned(block->offset, slab->arena->page_size), size);
            bg_list_append(&slab->punching, &block->vacancy);
        } else {
            bg_block_cut(block, block->offset, block->size);
            bg_block_vacate(block, BG_BLOCK_VACANT);
        }
    }
}

static void unpinned(void *arg)
{
    bg_slab *slab = arg;
    /* At the daemon's end a block is freed although its client may still be reading. */
    if (!slab->arena->all->is_stopping)
        set_free_pages_aside(slab);
    bg_job_start(slab->arena->all->loop, &slab->job, punch, punched);
}

static bool start_on(bg_slab *slab)
{
    const bg_slabs *all = slab->arena->all;
    if (!all->unpin)
        unpinned(slab);
    else if (!all->unpin(all->owner, slab, unpinned))
        return false;
    slab->is_punching = true;
    slab->arena->num_punching++;
    return true;
}

bool bg_arena_punch_holes(bg_arena *arena, uint64_t size, bg_sharing sharing)
{
    uint64_t spare = bg_arena_spare(arena), least = bg_aligned(size, BG_SLAB_STEP);
    if (arena->cannot_punch || spare >= least || spare + arena->free_page_bytes < least)
        return false;
    /* The emptiest slabs go first, so that few get holes. */
    uint64_t wanted = bg_arena_slab_size(arena, size, sharing);
    for (int shift = 1; shift < 64 && spare < wanted; shift++)
        BG_LIST_EACH (slab, &arena->slabs, bg_slab, link) {
            uint64_t gain = slab->free_page_bytes;
            if (spare < wanted && gain > slab->size >> shift && !slab->is_punching &&
                start_on(slab))
                spare += gain;
        }
    return arena->num_punching;
}
