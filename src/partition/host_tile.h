/* A tile as the host's scatter takes it. Private to this folder. */
#ifndef BG_PARTITION_HOST_TILE_H
#define BG_PARTITION_HOST_TILE_H

#include "kernels/partition_copy.h"
#include "partition/kernels.h"

#define BG_CACHE_LINE 64

/* The rows that a tile has for one partition. */
typedef struct bg_run {
    uint64_t row; /* where the first goes in its group */
    uint32_t partition, start, count; /* `start` is in the sorted order */
} bg_run;

typedef struct bg_sorted_tile {
    bg_part_tile tile;
    bg_run *runs;
    uint32_t num_runs;
    uint16_t *order; /* the tile's rows, run after run */
    /* The next line of the next task's input. A task fetches a line of it for each that it writes,
     * since rows that are read out of order get no help from the processor's own prefetching. */
    uintptr_t ahead;
} bg_sorted_tile;

static inline void bg_fetch_ahead(uintptr_t *ahead)
{
    __builtin_prefetch((const void *)*ahead, 0, 2);
    *ahead += BG_CACHE_LINE;
}

/* The values that a direct task of fixed width has in a tile. */
static inline const uint8_t *bg_values_in_tile(const bg_part_tile *tile, const bg_part_task *task)
{
    const bg_part_array *array = &tile->arrays[task->field];
    return array->values + (array->first + tile->in_chunk * task->scale) * task->width;
}

/* These do a direct task for one tile: of fixed width, of one bit a row, and of one string a row.
 * bg_finish_writes comes after the last. */
void bg_gather_fixed(const bg_part_job *job, bg_sorted_tile *sorted, const bg_part_task *task);
void bg_gather_bits(const bg_part_job *job, const bg_sorted_tile *sorted, const bg_part_task *task);
void bg_gather_strings(const bg_part_job *job, bg_sorted_tile *sorted, const bg_part_task *task);
void bg_finish_writes(void);

#endif
