#include "store/arena.h"

#include "base/checked.h"
#include "base/log.h"

#define LARGE_BLOCK (16 * BG_MIB)
#define LARGEST_SHARED_SLAB (64 * BG_MIB)
/* How many blocks of a class are tried before a larger class is preferred. */
#define QUICK_LOOK 8
/* Holes cost no memory, but their slabs take addresses and descriptors. Once those span so many
 * times the cap, or are so many, blocks go into the holes before anywhere else. */
#define MOST_SPAN 4
#define MOST_HOLED_SLABS 256
/* A reservation waits for its slab even past its deadline, but its client only a second longer. */
#define HUGE_PAGE_TIME (500 * BG_MILLISECOND)
/* The share of the cap whose empty slabs are cheap to keep. */
#define CHEAP_SHARE 16

uint64_t bg_arena_limit(const bg_arena *arena)
{
    return arena->cap < BG_SLAB_STEP ? arena->cap : arena->cap / BG_SLAB_STEP * BG_SLAB_STEP;
}

uint64_t bg_arena_spare(const bg_arena *arena)
{
    return bg_max(bg_arena_limit(arena), BG_SLAB_STEP) - arena->reserved;
}

static bool is_large(uint64_t size)
{
    return size >= LARGE_BLOCK;
}

static bg_heap *heap_for(bg_arena *arena, bg_sharing sharing, bool for_large)
{
    return &arena->heaps[bg_is_host(arena->device) ? BG_SHARE_DESCRIPTOR : sharing][for_large];
}

static int class_of(uint64_t size)
{
    return 63 - __builtin_clzll(size);
}

uint64_t bg_block_whole_pages(const bg_block *block)
{
    uint64_t page = block->slab->arena->page_size;
    uint64_t start = (block->offset + page - 1) & -page;
    uint64_t stop = (block->offset + block->size) & -page;
    return stop - bg_min(start, stop);
}

/* The block that was freed last is taken first, since its pages are the warmest. */
static void add_to_heap(bg_block *block)
{
    bg_slab *slab = block->slab;
    bg_heap *heap = &slab->arena->holes;
    if (block->state == BG_BLOCK_VACANT) {
        heap = slab->has_holes ? &slab->arena->beside_holes : slab->heap;
        slab->free_page_bytes += bg_block_whole_pages(block);
        slab->arena->free_page_bytes += bg_block_whole_pages(block);
    }
    bg_list *sized = &heap->classes[class_of(block->size)];
    bg_list_insert(sized, &block->vacancy, sized->first);
}

static void remove_from_heap(bg_block *block)
{
    if (block->state == BG_BLOCK_VACANT) {
        block->slab->free_page_bytes -= bg_block_whole_pages(block);
        block->slab->arena->free_page_bytes -= bg_block_whole_pages(block);
    }
    bg_list_remove(&block->vacancy);
}

static void add_block(bg_block shape, bg_link *next)
{
    if (!shape.size)
        return;
    bg_block *block = BG_NEW(bg_block);
    *block = shape;
    bg_list_insert(&block->slab->blocks, &block->neighbours, next);
    add_to_heap(block);
}

static void remove_block(bg_block *block)
{
    remove_from_heap(block);
    bg_list_remove(&block->neighbours);
    free(block);
}

void bg_block_cut(bg_block *block, uint64_t offset, uint64_t size)
{
    remove_from_heap(block);
    bg_block before = {.slab = block->slab, .state = block->state}, after = before;
    before.offset = block->offset;
    before.size = offset - block->offset;
    after.offset = offset + size;
    after.size = block->size - before.size - size;
    add_block(before, &block->neighbours);
    add_block(after, block->neighbours.next);
    block->offset = offset;
    block->size = size;
    block->state = BG_BLOCK_TAKEN;
}

static void absorb_if_alike(bg_block *block, bg_link *neighbour)
{
    bg_block *other = BG_ITEM(neighbour, bg_block, neighbours);
    if (!other || other->state != block->state)
        return;
    block->offset = bg_min(block->offset, other->offset);
    block->size += other->size;
    remove_block(other);
}

void bg_block_vacate(bg_block *block, bg_block_state state)
{
    block->state = state;
    absorb_if_alike(block, block->neighbours.previous);
    absorb_if_alike(block, block->neighbours.next);
    add_to_heap(block);
}

/* No part of a GPU's slab can be given back, so a large block may come to keep all of one. Each may
 * keep an eighth more than its size, which covers the step, and all together a sixteenth of the cap
 * beyond that. Large tables of half the cap thus keep at most five eighths of it. */
static uint64_t excess_in(const bg_slab *slab, uint64_t size)
{
    if (!is_large(size) || bg_is_host(slab->arena->device))
        return 0;
    return slab->size - bg_min(slab->size, size + size / 8);
}

static bool fits(const bg_block *block, uint64_t size)
{
    const bg_arena *arena = block->slab->arena;
    return block->size >= size && arena->excess + excess_in(block->slab, size) <= arena->cap / 16;
}

static bg_block *first_fit(const bg_heap *heap, uint64_t size, size_t tries_in_class)
{
    for (int power = class_of(size); power < BG_SIZE_CLASSES; power++) {
        bg_link *link = heap->classes[power].first;
        for (size_t tries = 0; link && tries < tries_in_class; link = link->next, tries++)
            if (fits(BG_ITEM(link, bg_block, vacancy), size))
                return BG_ITEM(link, bg_block, vacancy);
    }
    return NULL;
}

static bg_block *find_in(const bg_heap *heap, uint64_t size)
{
    bg_block *block = first_fit(heap, size, QUICK_LOOK);
    return block ? block : first_fit(heap, size, SIZE_MAX);
}

/* Makes the start of a hole vacant. Its pages come back when they are written. */
static bg_block *fill_hole(bg_arena *arena, uint64_t size)
{
    size = bg_aligned(size, arena->page_size);
    bg_block *block = size <= bg_arena_spare(arena) ? find_in(&arena->holes, size) : NULL;
    if (!block)
        return NULL;
    bg_block_cut(block, block->offset, size);
    block->slab->hole_bytes -= size;
    arena->reserved += size;
    bg_block_vacate(block, BG_BLOCK_VACANT);
    return block;
}

static bg_block *find_among_holes(bg_arena *arena, uint64_t size)
{
    if (!arena->num_holed)
        return NULL;
    bg_block *block = find_in(&arena->beside_holes, size);
    return block ? block : fill_hole(arena, size);
}

static bool is_sprawling(const bg_arena *arena)
{
    return arena->holed_span / MOST_SPAN > arena->cap || arena->num_holed > MOST_HOLED_SLABS;
}

/* Such a block gets no new slab, and is worth retiring empty ones for. Making or retiring a slab
 * without holes must not change the answer, or the two could take turns for ever. */
static bool belongs_in_hole(const bg_arena *arena, uint64_t size)
{
    return is_sprawling(arena) && find_in(&arena->holes, size);
}

static bg_block *find_vacant(bg_arena *arena, uint64_t size, bg_sharing sharing, bg_reach reach)
{
    bg_block *block = is_sprawling(arena) ? find_among_holes(arena, size) : NULL;
    if (block || (reach != BG_REACH_ANY && belongs_in_hole(arena, size)))
        return block;
    block = find_in(heap_for(arena, sharing, is_large(size)), size);
    if (!block && reach != BG_REACH_OWN)
        block = find_among_holes(arena, size);
    if (!block && reach == BG_REACH_ANY)
        block = find_in(heap_for(arena, sharing, !is_large(size)), size);
    return block;
}

static void move_slab(bg_slab *slab, bg_list *list)
{
    bg_list_remove(&slab->link);
    bg_list_append(list, &slab->link);
}

bg_block *bg_arena_take(bg_arena *arena, uint64_t size, bg_sharing sharing, bg_reach reach)
{
    size = bg_aligned(size, BG_ALIGNMENT);
    if (!bg_within(arena->used, size, arena->cap))
        return NULL;
    bg_block *block = find_vacant(arena, size, sharing, reach);
    if (!block)
        return NULL;
    bg_slab *slab = block->slab;
    bg_block_cut(block, block->offset, size);
    if (!slab->used)
        move_slab(slab, &arena->slabs);
    slab->used += size;
    arena->used += size;
    arena->excess += excess_in(slab, size);
    return block;
}

static void remove_blocks(bg_slab *slab)
{
    BG_LIST_EACH (block, &slab->blocks, bg_block, neighbours)
        remove_block(block);
}

static void destroy_slab(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    bg_slab_destroy(&slab->mapping, &slab->share, true);
}

static void slab_destroyed(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    slab->arena->num_destroying--;
    slab->arena->reserved -= slab->size - slab->hole_bytes;
    bg_arena_wake(slab->arena);
    free(slab);
}

void bg_slab_retain(bg_slab *slab)
{
    slab->references++;
}

void bg_slab_release(bg_slab *slab)
{
    /* At the daemon's end a reference goes although its client may still be reading. */
    if (--slab->references || !slab->is_retired || slab->arena->all->is_stopping)
        return;
    bg_list_remove(&slab->link);
    slab->arena->num_destroying++;
    bg_job_start(slab->arena->all->loop, &slab->job, destroy_slab, slab_destroyed);
}

static void retire(bg_slab *slab)
{
    bg_arena *arena = slab->arena;
    remove_blocks(slab);
    arena->num_holed -= slab->has_holes;
    arena->holed_span -= slab->has_holes ? slab->size : 0;
    move_slab(slab, &arena->retired_slabs);
    bg_map_remove(&arena->all->by_id, BG_KEY(slab->id));
    slab->heap->reserved -= slab->size;
    slab->is_retired = true;
    arena->retired_at = bg_now();
    bg_slab_retain(slab);
    arena->all->retiring(arena->all->owner, slab);
    bg_slab_release(slab);
}

uint64_t bg_arena_empty_bytes(const bg_arena *arena)
{
    uint64_t bytes = 0;
    BG_LIST_EACH (slab, &arena->empty_slabs, bg_slab, link)
        bytes += slab->size - slab->hole_bytes;
    BG_LIST_EACH (slab, &arena->retired_slabs, bg_slab, link)
        bytes += slab->size - slab->hole_bytes;
    return bytes;
}

void bg_arena_retire_empty_slabs(bg_arena *arena)
{
    BG_LIST_EACH (slab, &arena->empty_slabs, bg_slab, link)
        retire(slab);
}

static bg_time idle_deadline(const bg_slab *slab, bg_time span)
{
    bg_time deadline;
    return bg_add(slab->empty_since, span, &deadline) ? deadline : BG_NEVER;
}

/* Of the host's slabs, those that were used last are kept longer, as far as they are cheap. */
static void retire_idle_slabs(bg_timer *timer)
{
    bg_arena *arena = BG_CONTAINER(timer, bg_arena, idle_timer);
    const bg_slabs *all = arena->all;
    uint64_t cheap = bg_is_host(arena->device) ? arena->cap / CHEAP_SHARE : 0;
    bg_time next = BG_NEVER;
    for (bg_link *link = arena->empty_slabs.last; link;) {
        bg_slab *slab = BG_ITEM(link, bg_slab, link);
        link = link->previous;
        bool is_cheap = slab->size <= cheap;
        cheap -= is_cheap ? slab->size : 0;
        bg_time deadline =
            idle_deadline(slab, bg_max(all->idle_release, is_cheap ? all->stay_warm : 0));
        if (deadline > bg_now())
            next = bg_min(next, deadline);
        else
            retire(slab);
    }
    bg_timer_start(all->loop, timer, next, retire_idle_slabs);
}

static void mark_empty(bg_slab *slab)
{
    bg_arena *arena = slab->arena;
    bg_timer *timer = &arena->idle_timer;
    slab->empty_since = bg_now();
    move_slab(slab, &arena->empty_slabs);
    bg_time deadline = idle_deadline(slab, arena->all->idle_release);
    if ((!timer->schedule || timer->at > deadline) && !arena->all->is_stopping)
        bg_timer_start(arena->all->loop, timer, deadline, retire_idle_slabs);
}

void bg_slab_settle(bg_slab *slab)
{
    if (!slab->used && !slab->is_punching)
        mark_empty(slab);
}

void bg_block_put_back(bg_block *block)
{
    bg_slab *slab = block->slab;
    slab->used -= block->size;
    slab->arena->used -= block->size;
    slab->arena->excess -= excess_in(slab, block->size);
    bg_block_vacate(block, BG_BLOCK_VACANT);
    bg_slab_settle(slab);
}

void bg_block_free(bg_block *block)
{
    bg_arena_wake(block->slab->arena);
    bg_block_put_back(block);
}

void bg_arena_wake(bg_arena *arena)
{
    if (arena->waiting.count)
        bg_call_soon(arena->all->loop, &arena->serve, arena->serve.run);
}

static void create_slab(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    slab->error.status = bg_slab_create(slab->arena->device, slab->size, slab->share.sharing,
                                        &slab->mapping, &slab->share, &slab->error);
    /* A large table fills its slab, so no page is made in vain. */
    if (slab->error.status == BARGE_OK && slab->is_for_large && bg_is_host(slab->arena->device))
        bg_slab_make_huge_pages(&slab->mapping, bg_after(HUGE_PAGE_TIME));
}

static void slab_created(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    bg_arena *arena = slab->arena;
    arena->is_growing[slab->is_for_large] = false;
    bg_arena_wake(arena);
    if (slab->error.status != BARGE_OK) {
        if (arena->growth_error.status == BARGE_OK)
            bg_log(BG_LOG_WARN, "slab_failed", "%s", slab->error.message);
        arena->growth_error = slab->error;
        arena->growth_failed_at = bg_now();
        arena->reserved -= slab->size;
        free(slab);
        return;
    }
    arena->growth_error.status = BARGE_OK;
    slab->id = ++arena->all->last_id;
    bg_map_put(&arena->all->by_id, BG_KEY(slab->id), slab);
    slab->heap->reserved += slab->size;
    add_block((bg_block){.slab = slab, .size = slab->size, .state = BG_BLOCK_VACANT}, NULL);
    mark_empty(slab);
}

/* Slabs for small blocks double the heap each time, so there are few to map, and hold a whole
 * number of blocks like this one. */
uint64_t bg_arena_slab_size(bg_arena *arena, uint64_t size, bg_sharing sharing)
{
    size = bg_aligned(size, BG_ALIGNMENT);
    if (is_large(size) || arena->growth_error.status != BARGE_OK)
        return bg_aligned(size, BG_SLAB_STEP);
    uint64_t target = bg_min(heap_for(arena, sharing, false)->reserved,
                             bg_min(LARGEST_SHARED_SLAB, arena->cap / 4));
    return bg_aligned(bg_aligned(bg_max(target, size), size), BG_SLAB_STEP);
}

bool bg_arena_grow(bg_arena *arena, uint64_t size, bg_sharing sharing)
{
    size = bg_aligned(size, BG_ALIGNMENT);
    if (arena->is_growing[is_large(size)])
        return true;
    uint64_t spare = bg_arena_spare(arena) / BG_SLAB_STEP * BG_SLAB_STEP;
    if (size > spare || !bg_within(arena->used, size, arena->cap) || belongs_in_hole(arena, size))
        return false;
    /* Empty slabs that are too small for it would only sit beside it. */
    if (is_large(size))
        BG_LIST_EACH (empty, &arena->empty_slabs, bg_slab, link)
            if (empty->heap == heap_for(arena, sharing, true) && empty->size < size)
                retire(empty);
    bg_slab *slab = BG_NEW(bg_slab);
    slab->arena = arena;
    slab->heap = heap_for(arena, sharing, is_large(size));
    slab->is_for_large = is_large(size);
    slab->share.sharing = sharing;
    slab->size = bg_min(bg_arena_slab_size(arena, size, sharing), spare);
    arena->reserved += slab->size;
    arena->is_growing[slab->is_for_large] = true;
    bg_job_start(arena->all->loop, &slab->job, create_slab, slab_created);
    return true;
}

static void destroy_slabs(bg_list *slabs)
{
    BG_LIST_EACH (slab, slabs, bg_slab, link) {
        remove_blocks(slab);
        /* Freeing cudaMalloc memory that a client still has open is undefined, so the driver is
         * left to reclaim it. */
        if (slab->mapping.sharing != BG_SHARE_IPC)
            bg_slab_destroy(&slab->mapping, &slab->share, false);
        bg_list_remove(&slab->link);
        free(slab);
    }
}

void bg_arena_destroy(bg_arena *arena)
{
    destroy_slabs(&arena->slabs);
    destroy_slabs(&arena->empty_slabs);
    destroy_slabs(&arena->retired_slabs);
    bg_map_clear(&arena->accounts, NULL);
}
