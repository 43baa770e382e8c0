/* One device's slabs, and the blocks cut from them. Every call and callback is on the loop's
 * thread. */
#ifndef BG_STORE_ARENA_H
#define BG_STORE_ARENA_H

#include "base/map.h"
#include "device/share.h"
#include "loop/loop.h"

#define BG_SIZE_CLASSES 64

typedef struct bg_arena bg_arena;

/* Free blocks by the power of two of their size. */
typedef struct bg_heap {
    bg_list classes[BG_SIZE_CLASSES];
    uint64_t reserved;
} bg_heap;

/* The arena owns it. It lasts while it has a block in use, or a reference. */
typedef struct bg_slab {
    uint64_t id; /* from 1, and never used again */
    bg_mapping mapping;
    bg_share share;
    /* The rest is private to the store. */
    bg_arena *arena;
    bg_heap *heap;
    bg_link link;
    bg_list blocks;
    uint64_t size, used;
    uint64_t free_page_bytes; /* the whole pages of its vacant blocks */
    uint64_t hole_bytes;
    bg_list punching; /* the blocks that are becoming holes */
    size_t references;
    bool is_for_large, is_retired, is_punching;
    bool has_holes; /* or once had */
    bg_time empty_since;
    bg_job job;
    barge_error error;
} bg_slab;

typedef enum bg_block_state {
    BG_BLOCK_TAKEN,
    BG_BLOCK_VACANT, /* it counts against the cap, since it may have its pages */
    BG_BLOCK_HOLE, /* whole pages that the system has taken back */
} bg_block_state;

typedef struct bg_block {
    bg_slab *slab;
    uint64_t offset, size;
    bg_block_state state;
    bg_link neighbours, vacancy;
} bg_block;

/* What all arenas share. It outlives them. */
typedef struct bg_slabs {
    uv_loop_t *loop;
    bg_time idle_release; /* how long an empty slab is kept */
    bg_time stay_warm; /* or this long, if it is on the host and within a small share of the cap */
    void *owner;
    /* An empty slab is about to go, once it has no references. */
    void (*retiring)(void *owner, bg_slab *slab);
    /* A host slab is about to get holes, so no NIC may pin it whole again. Calls `done` with the
     * slab once none does, perhaps at once; or returns false if that cannot be yet. May be NULL. */
    bool (*unpin)(void *owner, bg_slab *slab, void (*done)(void *slab));
    bg_map by_id; /* until they are retired */
    uint64_t last_id;
    bool is_stopping;
} bg_slabs;

struct bg_arena {
    bg_slabs *all;
    bg_device *device;
    uint64_t cap, used;
    uint64_t reserved; /* by all slabs, less their holes */
    uint64_t excess; /* on a GPU: by how much large blocks lie in slabs that are too large */
    /* Large tables keep to slabs of their own, so that a small one cannot pin a big slab. */
    bg_heap heaps[2][2]; /* by sharing, then small or large */
    bg_list slabs, empty_slabs, retired_slabs;
    bool is_growing[2]; /* for small blocks and for large, whose slabs take longer to make */
    size_t num_destroying;
    bg_time retired_at;
    bg_timer idle_timer;
    barge_error growth_error; /* of the last try */
    bg_time growth_failed_at;

    /* On the host; see holes.h. */
    uint64_t page_size; /* 0 on a GPU */
    uint64_t free_page_bytes;
    bg_heap holes, beside_holes; /* the second has the vacant blocks of slabs with holes */
    size_t num_holed, num_punching; /* slabs */
    uint64_t holed_span; /* the sizes of the slabs with holes */
    bool cannot_punch;

    /* Reservations; see reservation.c. */
    bg_list waiting;
    bg_call serve;
    bg_timer retry;
    bg_time full_round_at; /* until then, only the first of those that wait are looked at */
    uint64_t rounds; /* how often those that wait have been looked at */
    bool is_clearing; /* memory is being freed for one of them, and others must not take it */

    uint64_t leased; /* of `used`: the tables that clients hold */

    /* Tables that wait for peers; see outbound.h. */
    bg_map accounts; /* by destination */
    uint64_t outbound, outbound_excess;

    /* Tables that may spill, least recently used first; see spill.c. */
    bg_list idle_tables, idle_outbound;
    size_t num_spilling;
    uint64_t bytes_spilling;
    bg_time spill_failed_at;
};

/* The largest block that could ever be had. */
uint64_t bg_arena_limit(const bg_arena *arena);

/* How much more its slabs may take. */
uint64_t bg_arena_spare(const bg_arena *arena);

/* Where a block may lie. Each includes those before it. */
typedef enum bg_reach {
    BG_REACH_OWN, /* in a slab that is meant for blocks of its size */
    BG_REACH_HOLED, /* in one that has holes, from which RDMA is slower */
    BG_REACH_ANY,
} bg_reach;

/* Cuts a block from a slab that exists, or returns NULL. */
bg_block *bg_arena_take(bg_arena *arena, uint64_t size, bg_sharing sharing, bg_reach reach);
/* Each frees a block. The first wakes nobody, for a block that was taken only on trial. */
void bg_block_put_back(bg_block *block);
void bg_block_free(bg_block *block);

static inline uint8_t *bg_block_data(const bg_block *block)
{
    return block->slab->mapping.base + block->offset;
}

/* Something has changed that may let a waiting reservation through. */
void bg_arena_wake(bg_arena *arena);

/* The size of the slab that would be made for such a block, if the cap allowed it. */
uint64_t bg_arena_slab_size(bg_arena *arena, uint64_t size, bg_sharing sharing);
/* Starts to make a slab for such a block, unless one is being made. False if the cap forbids it. */
bool bg_arena_grow(bg_arena *arena, uint64_t size, bg_sharing sharing);

static inline bool bg_arena_is_growing(const bg_arena *arena)
{
    return arena->is_growing[false] || arena->is_growing[true];
}

/* What `reserved` will lose once the empty slabs, and those that are retired, have gone. */
uint64_t bg_arena_empty_bytes(const bg_arena *arena);
void bg_arena_retire_empty_slabs(bg_arena *arena);

/* A reference keeps a retired slab, and its share of the cap, while a client or a peer still has it
 * mapped. */
void bg_slab_retain(bg_slab *slab);
void bg_slab_release(bg_slab *slab);

/* The next four are for holes.c, and keep no account of `used` or `reserved`. */

/* Narrows a block that is not taken to a part of itself, and takes it. The rest keeps its state. */
void bg_block_cut(bg_block *block, uint64_t offset, uint64_t size);
/* Gives a taken block another state. It swallows the neighbours that have the same. */
void bg_block_vacate(bg_block *block, bg_block_state state);
/* The bytes of the pages that lie wholly inside it. */
uint64_t bg_block_whole_pages(const bg_block *block);
/* Due when a slab may have become empty. */
void bg_slab_settle(bg_slab *slab);

/* Once the loop has stopped. What clients have mapped stays readable. */
void bg_arena_destroy(bg_arena *arena);

#endif
