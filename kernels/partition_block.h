/* What the partition kernels share on a GPU, where a block has BG_PART_THREADS threads. */
#ifndef BG_KERNELS_PARTITION_BLOCK_H
#define BG_KERNELS_PARTITION_BLOCK_H

#include "kernels/partition_copy.h"
#include "kernels/partition_hash.h"

#define BG_PART_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(BG_PART_THREADS, 2) \
        name(const __grid_constant__ bg_part_job job)

/* The partition of a row that is past its tile's end. */
constexpr uint32_t NO_PARTITION = UINT32_MAX;
constexpr uint32_t PER_THREAD = BG_PART_ROWS_PER_THREAD;

static inline __device__ uint32_t lane()
{
    return threadIdx.x % BG_WARP_SIZE;
}

static inline __device__ uint32_t warp()
{
    return threadIdx.x / BG_WARP_SIZE;
}

static inline __device__ void add_atomically(uint64_t *sum, uint64_t more)
{
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), static_cast<unsigned long long>(more));
}

/* The sum over this lane and those below it. */
static inline __device__ uint64_t warp_running_sum(uint64_t value)
{
#pragma unroll
    for (uint32_t distance = 1; distance < BG_WARP_SIZE; distance *= 2) {
        uint64_t below = __shfl_up_sync(BG_FULL_WARP, value, distance);
        value += lane() >= distance ? below : 0;
    }
    return value;
}

/* A thread's rows of a tile. Each warp has consecutive ones, which it takes 32 at a time. */
struct thread_rows {
    uint32_t first, stop, steps;

    __device__ explicit thread_rows(uint32_t rows)
    {
        steps = (rows + BG_PART_THREADS - 1) / BG_PART_THREADS;
        first = warp() * steps * BG_WARP_SIZE + lane();
        stop = (uint32_t)bg_lesser(rows, (warp() + 1) * steps * BG_WARP_SIZE);
    }
    __device__ uint32_t operator[](uint32_t step) const
    {
        return first + step * BG_WARP_SIZE;
    }
    __device__ bool has(uint32_t step) const
    {
        return (*this)[step] < stop;
    }
};

/* The general cases stay out of line, so that they cost the common ones no registers. */

static __noinline__ __device__ uint32_t hash_row(const bg_part_job *job,
                                                 const bg_part_array *arrays, uint64_t row)
{
    uint32_t hash = BG_SPARK_SEED;
    for (uint32_t key = 0; key < job->num_keys; key++)
        hash = bg_hash_key(job, arrays, key, row, hash);
    return hash;
}

static __noinline__ __device__ uint32_t partition_of_row(const bg_part_job *job,
                                                         const bg_part_array *arrays,
                                                         uint64_t in_chunk, uint64_t in_table)
{
    if (job->rule == BG_BY_IDS)
        return bg_partition_of_id(job, in_table);
    return bg_partition_of_hash(job->modulus, hash_row(job, arrays, in_chunk));
}

static __noinline__ __device__ bg_part_size measure_row(const bg_part_job *job,
                                                        const bg_part_array *arrays,
                                                        const bg_part_task *task, uint64_t row)
{
    return bg_part_measure_row(job, arrays, task, row);
}

/* Issues all of a thread's loads before any is needed. */
template <class T>
static __forceinline__ __device__ void load_rows(const uint8_t *values, thread_rows rows,
                                                 T (&loaded)[PER_THREAD])
{
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        loaded[i] = rows.has(i) ? reinterpret_cast<const T *>(values)[rows[i]] : 0;
}

template <class T>
static __forceinline__ __device__ void load_ids(const bg_part_job &job, uint64_t start,
                                                thread_rows rows, uint32_t (&ids)[PER_THREAD])
{
    T loaded[PER_THREAD];
    load_rows(job.ids + start * sizeof(T), rows, loaded);
    uint64_t limit = job.num_partitions;
    if (job.ids_are_signed)
        limit = bg_lesser(limit, (uint64_t)1 << (8 * sizeof(T) - 1));
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++) {
        ids[i] = loaded[i] < limit ? (uint32_t)loaded[i] : 0;
        if (loaded[i] >= limit)
            bg_part_report(&job, BG_PART_FAULT_ID, start + rows[i]);
    }
}

template <class T>
static __forceinline__ __device__ void hash_integers(const bg_part_job &job, const uint8_t *values,
                                                     thread_rows rows, uint32_t (&ids)[PER_THREAD])
{
    T loaded[PER_THREAD];
    load_rows(values, rows, loaded);
    uint32_t seed = job.is_cudf ? 0 : BG_SPARK_SEED;
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        ids[i] = bg_partition_of_hash(job.modulus, sizeof(T) == 8
                                                       ? bg_murmur_8(seed, loaded[i])
                                                       : bg_murmur_4(seed, (uint32_t)loaded[i]));
}

/* False unless the only key is an aligned integer without nulls. */
static __forceinline__ __device__ bool try_integer_key(const bg_part_job &job,
                                                       const bg_part_tile &tile, thread_rows rows,
                                                       uint32_t (&ids)[PER_THREAD])
{
    const bg_part_field *field = &job.fields[job.keys[0]];
    const bg_part_array *array = &tile.arrays[job.keys[0]];
    if (job.num_keys > 1 || !bg_is_bare_integer(field, array))
        return false;
    const uint8_t *values = array->values + (array->first + tile.in_chunk) * field->width;
    if (field->width == 8)
        hash_integers<uint64_t>(job, values, rows, ids);
    else
        hash_integers<uint32_t>(job, values, rows, ids);
    return true;
}

template <bool IS_FLAT>
static __forceinline__ __device__ void find_partitions(const bg_part_job &job,
                                                       const bg_part_tile &tile, thread_rows rows,
                                                       uint32_t (&ids)[PER_THREAD])
{
    if (job.rule == BG_BY_SPLITS) {
#pragma unroll
        for (uint32_t i = 0; i < PER_THREAD; i++)
            ids[i] =
                tile.first_partition + bg_part_search(job.bounds + tile.first_partition,
                                                      tile.num_partitions, tile.start + rows[i]);
    } else if (job.rule == BG_BY_IDS && !((uintptr_t)job.ids & (job.id_width - 1))) {
        if (job.id_width == 1)
            load_ids<uint8_t>(job, tile.start, rows, ids);
        else if (job.id_width == 2)
            load_ids<uint16_t>(job, tile.start, rows, ids);
        else if (job.id_width == 4)
            load_ids<uint32_t>(job, tile.start, rows, ids);
        else
            load_ids<uint64_t>(job, tile.start, rows, ids);
    } else if (job.rule == BG_BY_IDS || !try_integer_key(job, tile, rows, ids)) {
#pragma unroll
        for (uint32_t i = 0; i < PER_THREAD; i++)
            ids[i] = !IS_FLAT && rows.has(i)
                         ? partition_of_row(&job, tile.arrays, tile.in_chunk + rows[i],
                                            tile.start + rows[i])
                         : 0;
    }
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        ids[i] = rows.has(i) ? ids[i] : NO_PARTITION;
}

#endif
