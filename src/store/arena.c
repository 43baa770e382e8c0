#include "store/arena.h"

#include "base/checked.h"
#include "base/log.h"

#define LARGE_BLOCK (16 * BG_MIB)
#define LARGEST_SHARED_SLAB (64 * BG_MIB)
/* How many blocks of a class are tried before a larger class is preferred. */
#define QUICK_LOOK 8

uint64_t bg_arena_limit(const bg_arena *arena)
{
    return arena->cap < BG_SLAB_STEP ? arena->cap : arena->cap / BG_SLAB_STEP * BG_SLAB_STEP;
}

static bg_heap *heap_for(bg_arena *arena, bg_sharing sharing, bool is_large)
{
    return &arena->heaps[bg_is_host(arena->device) ? BG_SHARE_DESCRIPTOR : sharing][is_large];
}

static int class_of(uint64_t size)
{
    return 63 - __builtin_clzll(size);
}

/* The block that was freed last is taken first, since its pages are the warmest. */
static void mark_vacant(bg_block *block)
{
    bg_list *sized = &block->slab->heap->classes[class_of(block->size)];
    bg_list_insert(sized, &block->vacancy, sized->first);
}

static bg_block *first_fit(const bg_list *sized, uint64_t size, size_t tries)
{
    for (bg_link *link = sized->first; link && tries; link = link->next, tries--)
        if (BG_ITEM(link, bg_block, vacancy)->size >= size)
            return BG_ITEM(link, bg_block, vacancy);
    return NULL;
}

static bg_block *find_vacant(const bg_heap *heap, uint64_t size)
{
    const bg_list *own = &heap->classes[class_of(size)];
    bg_block *block = first_fit(own, size, QUICK_LOOK);
    for (const bg_list *sized = own + 1; !block && sized < heap->classes + BG_SIZE_CLASSES; sized++)
        block = BG_ITEM(sized->first, bg_block, vacancy);
    return block ? block : first_fit(own, size, SIZE_MAX);
}

static void add_vacant(bg_slab *slab, uint64_t offset, uint64_t size, bg_link *next)
{
    bg_block *block = BG_NEW(bg_block);
    *block = (bg_block){.slab = slab, .offset = offset, .size = size};
    bg_list_insert(&slab->blocks, &block->neighbours, next);
    mark_vacant(block);
}

static void remove_block(bg_block *block)
{
    bg_list_remove(&block->vacancy);
    bg_list_remove(&block->neighbours);
    free(block);
}

static void move_slab(bg_slab *slab, bg_list *list)
{
    bg_list_remove(&slab->link);
    bg_list_append(list, &slab->link);
}

bg_block *bg_arena_take(bg_arena *arena, uint64_t size, bg_sharing sharing, bool anywhere)
{
    size = bg_aligned(size, BG_ALIGNMENT);
    if (!bg_within(arena->used, size, arena->cap))
        return NULL;
    bg_block *block = find_vacant(heap_for(arena, sharing, size > LARGE_BLOCK), size);
    if (!block && anywhere)
        block = find_vacant(heap_for(arena, sharing, size <= LARGE_BLOCK), size);
    if (!block)
        return NULL;
    bg_slab *slab = block->slab;
    bg_list_remove(&block->vacancy);
    if (block->size > size)
        add_vacant(slab, block->offset + size, block->size - size, block->neighbours.next);
    block->size = size;
    if (!slab->used)
        move_slab(slab, &arena->slabs);
    slab->used += size;
    arena->used += size;
    return block;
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
    slab->arena->reserved -= slab->size;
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
    remove_block(BG_ITEM(slab->blocks.first, bg_block, neighbours));
    move_slab(slab, &arena->retired_slabs);
    bg_map_remove(&arena->all->by_id, BG_KEY(slab->id));
    slab->heap->reserved -= slab->size;
    slab->is_retired = true;
    arena->retired_at = bg_now();
    bg_slab_retain(slab);
    arena->all->retiring(arena->all->owner, slab);
    bg_slab_release(slab);
}

void bg_arena_retire_empty_slabs(bg_arena *arena)
{
    BG_LIST_EACH (slab, &arena->empty_slabs, bg_slab, link)
        retire(slab);
}

static bg_time idle_deadline(const bg_slab *slab)
{
    bg_time deadline;
    bg_time span = slab->arena->all->idle_release;
    return bg_add(slab->empty_since, span, &deadline) ? deadline : BG_NEVER;
}

static void retire_idle_slabs(bg_timer *timer)
{
    bg_arena *arena = BG_CONTAINER(timer, bg_arena, idle_timer);
    BG_LIST_EACH (slab, &arena->empty_slabs, bg_slab, link) {
        if (idle_deadline(slab) > bg_now()) {
            bg_timer_start(arena->all->loop, timer, idle_deadline(slab), retire_idle_slabs);
            return;
        }
        retire(slab);
    }
}

static void mark_empty(bg_slab *slab)
{
    bg_arena *arena = slab->arena;
    slab->empty_since = bg_now();
    move_slab(slab, &arena->empty_slabs);
    if (!arena->idle_timer.schedule && !arena->all->is_stopping)
        bg_timer_start(arena->all->loop, &arena->idle_timer, idle_deadline(slab),
                       retire_idle_slabs);
}

static void absorb_if_vacant(bg_block *block, bg_link *neighbour)
{
    bg_block *other = BG_ITEM(neighbour, bg_block, neighbours);
    if (!other || !other->vacancy.list)
        return;
    block->offset = bg_min(block->offset, other->offset);
    block->size += other->size;
    remove_block(other);
}

void bg_block_put_back(bg_block *block)
{
    bg_slab *slab = block->slab;
    slab->used -= block->size;
    slab->arena->used -= block->size;
    absorb_if_vacant(block, block->neighbours.previous);
    absorb_if_vacant(block, block->neighbours.next);
    mark_vacant(block);
    if (!slab->used)
        mark_empty(slab);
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
}

static void slab_created(bg_job *job)
{
    bg_slab *slab = BG_CONTAINER(job, bg_slab, job);
    bg_arena *arena = slab->arena;
    arena->is_growing = false;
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
    add_vacant(slab, 0, slab->size, NULL);
    mark_empty(slab);
}

/* Slabs for small blocks double the heap each time, so there are few to map, and hold a whole
 * number of blocks like this one. */
static uint64_t preferred_size(const bg_arena *arena, const bg_heap *heap, uint64_t size)
{
    if (size > LARGE_BLOCK || arena->growth_error.status != BARGE_OK)
        return size;
    uint64_t target = bg_min(heap->reserved, bg_min(LARGEST_SHARED_SLAB, arena->cap / 4));
    return bg_aligned(bg_max(target, size), size);
}

bool bg_arena_grow(bg_arena *arena, uint64_t size, bg_sharing sharing)
{
    BG_ASSERT(!arena->is_growing);
    size = bg_aligned(size, BG_ALIGNMENT);
    uint64_t spare = bg_max(bg_arena_limit(arena), BG_SLAB_STEP) - arena->reserved;
    if (size > spare || !bg_within(arena->used, size, arena->cap))
        return false;
    /* The empty slabs are all too small for it, and would only sit beside it. */
    if (size > LARGE_BLOCK)
        BG_LIST_EACH (empty, &arena->empty_slabs, bg_slab, link)
            if (empty->heap == heap_for(arena, sharing, true))
                retire(empty);
    bg_slab *slab = BG_NEW(bg_slab);
    slab->arena = arena;
    slab->heap = heap_for(arena, sharing, size > LARGE_BLOCK);
    slab->share.sharing = sharing;
    slab->size = bg_min(bg_aligned(preferred_size(arena, slab->heap, size), BG_SLAB_STEP), spare);
    arena->reserved += slab->size;
    arena->is_growing = true;
    bg_job_start(arena->all->loop, &slab->job, create_slab, slab_created);
    return true;
}

static void destroy_slabs(bg_list *slabs)
{
    BG_LIST_EACH (slab, slabs, bg_slab, link) {
        BG_LIST_EACH (block, &slab->blocks, bg_block, neighbours)
            remove_block(block);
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
