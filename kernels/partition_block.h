/* What the partition kernels share on a GPU, where a block has BG_PART_THREADS threads. */
#ifndef BG_KERNELS_PARTITION_BLOCK_H
#define BG_KERNELS_PARTITION_BLOCK_H

#include "kernels/partition_copy.h"
#include "kernels/partition_hash.h"
#include "kernels/warp.h"

#define BG_PART_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(BG_PART_THREADS, 2) \
        name(const __grid_constant__ bg_part_job job)

/* What a build of a kernel can do; see bg_part_variant. Each can do all that those before it can.
 */
enum reach { FLAT, LEAVES, WALKS };

/* The partition of a row that is past its tile's end. */
constexpr uint32_t NO_PARTITION = UINT32_MAX;
constexpr uint32_t PER_THREAD = BG_PART_ROWS_PER_THREAD;

static inline __device__ void add_atomically(uint64_t *sum, uint64_t more)
{
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), static_cast<unsigned long long>(more));
}

/* A thread's rows of a tile. Each warp has consecutive ones, which it takes 32 at a time. */
struct thread_rows {
    uint32_t first, count, steps;

    __device__ explicit thread_rows(uint32_t rows)
    {
        steps = (rows + BG_PART_THREADS - 1) / BG_PART_THREADS;
        first = warp() * steps * BG_WARP_SIZE + lane();
        count = min(steps, (max(rows, first) - first + BG_WARP_SIZE - 1) / BG_WARP_SIZE);
    }
    __device__ uint32_t operator[](uint32_t step) const
    {
        return first + step * BG_WARP_SIZE;
    }
    __device__ bool has(uint32_t step) const
    {
        return step < count;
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

template <reach REACH>
static __forceinline__ __device__ uint32_t partition_of_row(const bg_part_job &job,
                                                            const bg_part_tile &tile, uint32_t row)
{
    if (job.rule == BG_BY_IDS)
        return bg_partition_of_id(&job, tile.start + row);
    if constexpr (REACH == WALKS)
        return bg_partition_of_hash(job.modulus, hash_row(&job, tile.arrays, tile.in_chunk + row));
    uint32_t hash = BG_SPARK_SEED;
#pragma unroll 1
    for (uint32_t key = 0; key < job.num_keys; key++)
        hash = bg_hash_leaf_key(&job, tile.arrays, key, tile.in_chunk + row, hash);
    return bg_partition_of_hash(job.modulus, hash);
}

static __noinline__ __device__ bg_part_size measure_any_row(const bg_part_job *job,
                                                            const bg_part_array *arrays,
                                                            const bg_part_task *task, uint64_t row)
{
    return bg_part_measure_row(job, arrays, task, row);
}

template <reach REACH>
static __forceinline__ __device__ bg_part_size measure_row(const bg_part_job *job,
                                                           const bg_part_array *arrays,
                                                           const bg_part_task *task, uint64_t row)
{
    if constexpr (REACH == WALKS)
        return measure_any_row(job, arrays, task, row);
    return bg_part_size{1, bg_part_add(job, 0,
                                       bg_part_string_payload(job, arrays, task,
                                                              bg_part_item_of(arrays, task, row)))};
}

/* Calls `use(step, load(step))` for each of a thread's steps. The loads go in batches, each of
 * which is issued whole before any of it is needed. A batch takes at most 16 registers. */
template <class T, class Load, class Use>
static __forceinline__ __device__ void in_batches(Load load, Use use)
{
    constexpr uint32_t AT_ONCE = sizeof(T) < 4 ? PER_THREAD : 64 / sizeof(T);
#pragma unroll
    for (uint32_t first = 0; first < PER_THREAD; first += AT_ONCE) {
        T loaded[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            loaded[i] = load(first + i);
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            use(first + i, loaded[i]);
    }
}

/* Calls `use(step, value)` for each step, with 0 where the thread has no row. */
template <class T, class Use>
static __forceinline__ __device__ void each_value(const uint8_t *values, thread_rows rows, Use use)
{
    const T *own = reinterpret_cast<const T *>(values) + rows.first;
    in_batches<T>([&](uint32_t i) { return rows.has(i) ? own[i * BG_WARP_SIZE] : 0; }, use);
}

template <class T>
static __forceinline__ __device__ void load_ids(const bg_part_job &job, uint64_t start,
                                                thread_rows rows, uint32_t (&ids)[PER_THREAD])
{
    uint64_t limit = job.num_partitions;
    if (job.ids_are_signed)
        limit = bg_lesser(limit, (uint64_t)1 << (8 * sizeof(T) - 1));
    uint32_t bad_step = PER_THREAD;
    each_value<T>(job.ids + start * sizeof(T), rows, [&](uint32_t i, T id) {
        ids[i] = id < limit ? (uint32_t)id : 0;
        bad_step = id < limit ? bad_step : i;
    });
    if (bad_step != PER_THREAD)
        bg_part_report(&job, BG_PART_FAULT_ID, start + rows[bad_step]);
}

template <class T>
static __forceinline__ __device__ void hash_integers(const bg_part_job &job, const uint8_t *values,
                                                     thread_rows rows, uint32_t (&ids)[PER_THREAD])
{
    uint32_t seed = job.is_cudf ? 0 : BG_SPARK_SEED;
    each_value<T>(values, rows, [&](uint32_t i, T value) {
        ids[i] =
            bg_partition_of_hash(job.modulus, sizeof(T) == 8 ? bg_murmur_8(seed, value)
                                                             : bg_murmur_4(seed, (uint32_t)value));
    });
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

/* A flat task's strings, as the tile has them. */
template <class Offset> struct flat_strings {
    const Offset *offsets;
    Offset limit;

    __device__ flat_strings(const bg_part_tile &tile, const bg_part_task &task)
    {
        const bg_part_array &array = tile.arrays[task.field];
        const Offset *all = reinterpret_cast<const Offset *>(array.values);
        offsets = all + array.first + tile.in_chunk;
        /* If the last offset is negative, every string that is not empty is out of range. */
        Offset last = all[array.offset + array.length];
        limit = last < 0 ? 0 : (Offset)bg_lesser(last, array.data_size);
    }

    /* Calls `use(step, start, size)` for each of the thread's rows. This is in_batches with two
     * loads a step. As in bg_part_string_range, bad ones are reported and read as empty. */
    template <class Use>
    __forceinline__ __device__ void each(const bg_part_job &job, const bg_part_task &task,
                                         thread_rows rows, Use use) const
    {
        constexpr uint32_t AT_ONCE = 32 / sizeof(Offset);
        const Offset *own = offsets + rows.first;
        bool has_fault = false;
#pragma unroll
        for (uint32_t first = 0; first < PER_THREAD; first += AT_ONCE) {
            Offset starts[AT_ONCE], ends[AT_ONCE];
#pragma unroll
            for (uint32_t i = 0; i < AT_ONCE; i++) {
                starts[i] = rows.has(first + i) ? own[(first + i) * BG_WARP_SIZE] : 0;
                ends[i] = rows.has(first + i) ? own[(first + i) * BG_WARP_SIZE + 1] : 0;
            }
#pragma unroll
            for (uint32_t i = 0; i < AT_ONCE; i++) {
                bool is_sound = 0 <= starts[i] && starts[i] < ends[i] && ends[i] <= limit;
                has_fault |= !is_sound && starts[i] != ends[i];
                if (rows.has(first + i))
                    use(first + i, starts[i], is_sound ? ends[i] - starts[i] : 0);
            }
        }
        if (has_fault)
            bg_part_report(&job, BG_PART_FAULT_OFFSETS, task.field);
    }
};

/* Takes a row at a time. The ids wait in shared memory, which leaves the registers to the hash. */
template <reach REACH>
static __forceinline__ __device__ void
find_one_by_one(const bg_part_job &job, const bg_part_tile &tile, thread_rows rows,
                uint32_t *waiting, uint32_t (&ids)[PER_THREAD])
{
    __syncthreads();
#pragma unroll 1
    for (uint32_t i = 0; rows.has(i); i++)
        waiting[rows[i]] = partition_of_row<REACH>(job, tile, rows[i]);
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        ids[i] = rows.has(i) ? waiting[rows[i]] : 0;
}

/* May overwrite `spare`, which is shared memory with an entry for each row of the tile. */
template <reach REACH>
static __forceinline__ __device__ void find_partitions(const bg_part_job &job,
                                                       const bg_part_tile &tile, thread_rows rows,
                                                       uint32_t *spare, uint32_t (&ids)[PER_THREAD])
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
            ids[i] = 0;
        if constexpr (REACH != FLAT)
            find_one_by_one<REACH>(job, tile, rows, spare, ids);
    }
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        ids[i] = rows.has(i) ? ids[i] : NO_PARTITION;
}

#endif
