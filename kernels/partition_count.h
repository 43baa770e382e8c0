/* What a block does with its stripe to hash it, and to count it. */
#ifndef BG_KERNELS_PARTITION_COUNT_H
#define BG_KERNELS_PARTITION_COUNT_H

#include "kernels/partition_block.h"

static __forceinline__ __device__ void hash_stripe(const bg_part_job &job)
{
    BG_EACH_TILE (tile, &job, blockIdx.x)
        for (uint32_t row = threadIdx.x; row < tile.rows; row += BG_PART_THREADS)
            job.hashes[tile.start + row] = hash_row(&job, tile.arrays, tile.in_chunk + row);
}

/* One counter's counts for a tile. Small ones gather in shared memory, where only 32-bit sums are
 * fast; it holds zeros before and after. */
struct tally {
    const bg_part_job &job;
    const bg_part_tile &tile;
    uint32_t counter;
    uint32_t *sums;

    __device__ uint64_t *cell(uint32_t partition) const
    {
        return &bg_part_cell_of(&job, counter, partition, tile.stripe)->left;
    }
    __device__ void add(uint32_t partition, uint64_t count) const
    {
        if (tile.num_partitions <= BG_PART_BUCKETS && count <= UINT32_MAX / BG_PART_TILE)
            atomicAdd(&sums[partition - tile.first_partition], (uint32_t)count);
        else
            add_atomically(cell(partition), count);
    }
    __device__ void flush() const
    {
        if (tile.num_partitions > BG_PART_BUCKETS)
            return;
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < tile.num_partitions; i += BG_PART_THREADS) {
            if (sums[i])
                add_atomically(cell(tile.first_partition + i), sums[i]);
            sums[i] = 0;
        }
        __syncthreads();
    }
};

/* `ids` has the partition of each row of the tile, from the thread that now reads it. */
template <reach REACH>
static __device__ void count_task(const bg_part_job &job, const bg_part_tile &tile,
                                  const bg_part_task *task, const uint32_t *ids, uint32_t *sums)
{
    tally items = {job, tile, task->items, sums};
    tally payload = {job, tile, task->payload, sums + BG_PART_BUCKETS};
    thread_rows rows(tile.rows);
    for (uint32_t i = 0; rows.has(i); i++) {
        bg_part_size size = measure_row<REACH>(&job, tile.arrays, task, tile.in_chunk + rows[i]);
        if (items.counter)
            items.add(ids[rows[i]], size.items);
        if (payload.counter)
            payload.add(ids[rows[i]], size.payload);
    }
    if (items.counter)
        items.flush();
    if (payload.counter)
        payload.flush();
}

template <class Offset>
static __forceinline__ __device__ void
count_strings(const bg_part_job &job, const bg_part_tile &tile, const bg_part_task &task,
              const uint32_t *ids, uint32_t *sums)
{
    tally bytes = {job, tile, task.payload, sums};
    thread_rows rows(tile.rows);
    flat_strings<Offset>(tile, task).each(job, task, rows, [&](uint32_t i, Offset, Offset size) {
        if ((uint64_t)size > BG_PART_MAX_COUNT)
            bg_part_report(&job, BG_PART_FAULT_TOO_LARGE, 0);
        else
            bytes.add(ids[rows[i]], size);
    });
    bytes.flush();
}

template <reach REACH> static __forceinline__ __device__ void count_stripe(const bg_part_job &job)
{
    __shared__ uint32_t sums[2 * BG_PART_BUCKETS], tile_ids[BG_PART_TILE];
    for (uint32_t i = threadIdx.x; i < 2 * BG_PART_BUCKETS; i += BG_PART_THREADS)
        sums[i] = 0;
    BG_EACH_TILE (tile, &job, blockIdx.x) {
        thread_rows rows(tile.rows);
        uint32_t ids[PER_THREAD];
        find_partitions<REACH>(job, tile, rows, tile_ids, ids);
        __syncthreads();
        tally all_rows = {job, tile, 0, sums};
#pragma unroll
        for (uint32_t i = 0; i < PER_THREAD; i++) {
            if (!rows.has(i))
                continue;
            if (job.rule != BG_BY_SPLITS)
                all_rows.add(ids[i], 1);
            if (job.kept_ids)
                bg_write_integer(job.kept_ids, tile.start + rows[i], job.kept_width, ids[i]);
            if (job.num_counters > 1)
                tile_ids[rows[i]] = ids[i];
        }
        all_rows.flush();
        for (uint32_t i = 0; job.num_counters > 1 && i < job.num_tasks; i++) {
            const bg_part_task &task = job.tasks[i];
            if (task.is_flat && task.payload && task.width == sizeof(int32_t))
                count_strings<int32_t>(job, tile, task, tile_ids, sums);
            else if (task.is_flat && task.payload)
                count_strings<int64_t>(job, tile, task, tile_ids, sums);
            else if (REACH != FLAT && (task.items || task.payload))
                count_task<REACH>(job, tile, &task, tile_ids, sums);
        }
    }
}

#endif
