/* The daemon's memory, under hard caps. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_STORE_H
#define BG_STORE_STORE_H

#include "store/arena.h"
#include "store/disk.h"
#include "store/gate.h"

#define BG_MAX_SPILLS 4 /* at once, from one arena */

struct bg_stored_table;

/* What has run out when a table is refused. */
typedef enum bg_limit {
    BG_LIMIT_HOST_MEMORY,
    BG_LIMIT_GPU_MEMORY,
    BG_LIMIT_SPILL, /* spill_limit */
    BG_LIMIT_DISK, /* writes fail */
    BG_LIMIT_PEERS, /* the share of a cap that may wait for peers */
    BG_LIMIT_LEASES, /* the tables in memory are all in use, and so cannot spill */
    BG_LIMIT_RECORDS,
    BG_LIMIT_SYSTEM, /* no slab can be made, although the cap allows one */
    BG_NUM_LIMITS,
} bg_limit;

/* Neither changes the store. All zeros is for a store that nobody watches. */
typedef struct bg_refusal_events {
    void *owner;
    /* Who has most of what the limit covers, or "". The text lasts until the next call. */
    const char *(*largest)(void *owner, const bg_arena *arena, bg_limit limit);
    void (*refused)(void *owner, bg_limit limit, const barge_error *error);
} bg_refusal_events;

/* Strings are borrowed for the call. */
typedef struct bg_store_config {
    uint64_t host_memory, gpu_memory; /* as in bg_settings */
    bool test_device;
    const char *spill_dir, *daemon_name;
    uint64_t spill_limit;
    bg_slabs slabs; /* with the fields up to `unpin` */
    /* bg_spill_start. It is passed in because a spill to the host itself makes a reservation. */
    bool (*spill)(struct bg_stored_table *table);
    bg_refusal_events refusals;
} bg_store_config;

typedef struct bg_store {
    uv_loop_t *loop;
    bool (*spill)(struct bg_stored_table *table);
    bg_arena *arenas; /* the host's first */
    size_t num_arenas;
    bg_disk disk;
    bg_slabs slabs;
    bg_refusal_events refusals;
    bg_gate reads; /* bounds the working memory of slicers that read spilled tables */
    uint64_t bookkeeping; /* heap bytes that tables take: manifests and records */
    /* Of the tables whose dictionaries are compared; see stored.h. */
    bg_map dictionaries; /* the distinct ones, by key */
    uint64_t dictionary_bytes; /* in memory and on disk */
} bg_store;

/* Makes an arena for the host and for every device. The caller destroys `*store`. */
barge_status bg_store_create(const bg_store_config *config, bg_store **store, barge_error *err);
/* Fails every reservation, and starts no more work, so that the loop can end. */
void bg_store_stop(bg_store *store);
/* Once the loop has ended and every table is released. Accepts NULL. */
void bg_store_destroy(bg_store *store);

/* `device` is one of the store's. */
bg_arena *bg_store_arena(const bg_store *store, const bg_device *device);

/* The store's device with this UUID. */
barge_status bg_store_find_device(const bg_store *store, const uint8_t uuid[BG_UUID_SIZE],
                                  bg_device **device, barge_error *err);
/* The store's device that corresponds to one on another node: the same type, and the same number
 * if there are that many. */
barge_status bg_store_match_device(const bg_store *store, barge_device theirs, bg_device **device,
                                   barge_error *err);

/* The most that one batch of a shuffle should take on `device`, or on any device if that is NULL.
 * A reader usually holds one batch while it asks for the next, and others read and put too. */
uint64_t bg_store_batch_limit(const bg_store *store, const bg_device *device);

/* The same for the batch that one of this daemon's clients asks for now, while `num_reads` are
 * under way in all. It shrinks with the memory that no client holds, so that there is always room
 * for the next. */
uint64_t bg_store_next_batch_limit(const bg_store *store, const bg_device *device,
                                   size_t num_reads);

typedef struct bg_refusal {
    const bg_arena *arena;
    bg_limit limit;
    bool never_fits; /* so it does not matter who has the memory */
    const char *why;
    const char *advice; /* NULL for the limit's own, which is for a lack of memory */
} bg_refusal;

static inline bg_limit bg_cap_of(const bg_arena *arena)
{
    return bg_is_host(arena->device) ? BG_LIMIT_HOST_MEMORY : BG_LIMIT_GPU_MEMORY;
}

/* The one way to refuse for lack of space, unless the asker has another way. It tells the store's
 * owner, and returns BARGE_NO_SPACE with the reason, who has the space, and what to do. */
barge_status bg_store_refuse(const bg_store *store, bg_refusal refusal, barge_error *err);
/* The same for `size` bytes that are more than the arena has at all. */
barge_status bg_store_refuse_size(const bg_store *store, const bg_arena *arena, const char *what,
                                  uint64_t size, barge_error *err);

/* Refuses a new table once the records of all tables, which no cap covers, take too much. */
barge_status bg_store_admit(const bg_store *store, barge_error *err);

#endif
