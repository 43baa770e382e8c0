/* The stable scatter. A block sorts a tile's rows into slots. Neighbouring threads then write
 * neighbouring slots, which are neighbours in the output too. */
#ifndef BG_KERNELS_PARTITION_SCATTER_H
#define BG_KERNELS_PARTITION_SCATTER_H

#include "kernels/partition_strings.h"

/* Sets each bucket's `base` to the address that slot 0 would have, with rows of `width` bytes. */
static __device__ void aim_buckets(const workspace &work, uint32_t output, uint64_t width)
{
#pragma unroll 1
    for (uint32_t bucket = threadIdx.x; bucket < work.num_buckets(); bucket += BG_PART_THREADS)
        if (work.rows_in(bucket))
            work.buckets->base[bucket] =
                (uintptr_t)bg_part_target_of(&work.job, output, work.buckets->partition[bucket]) +
                work.buckets->row[bucket] * width;
}

template <class T>
static inline __device__ T *address_of(const workspace &work, uint32_t slot,
                                       uint64_t width = sizeof(T))
{
    return reinterpret_cast<T *>(work.buckets->base[work.bucket_of[slot]] + slot * width);
}

/* A direct column of fixed width, as the tile has it. */
struct flat_column {
    const uint8_t *values = nullptr;
    uint64_t width = 0; /* of a row; 0 if the task is of another kind */

    __device__ flat_column(const bg_part_tile &tile, const bg_part_task &task)
    {
        if (task.action != BG_COPY_FIXED || task.depth)
            return;
        const bg_part_array &array = tile.arrays[task.field];
        width = task.width * task.scale;
        values = array.values + array.first * task.width + tile.in_chunk * width;
    }
    /* The largest power of two, up to 16, at which all rows start. */
    __device__ uint32_t unit() const
    {
        uint32_t bits = (uint32_t)width | (uint32_t)(uintptr_t)values | 16;
        return bits & (0 - bits);
    }
    __device__ bool can_be_staged() const
    {
        return width <= 8 && width == unit();
    }
};

/* Puts `load(step)` of each of the thread's rows into the row's slot of the stage. */
template <class T, class Load>
static __forceinline__ __device__ void fill_stage(const workspace &work, thread_rows rows,
                                                  const thread_slots &slots, Load load)
{
    auto load_or_zero = [&](uint32_t i) { return rows.has(i) ? load(i) : 0; };
    in_batches<T>(load_or_zero, [&](uint32_t i, T value) {
        /* The previous column may still be reading the stage. Waiting for it only after the first
         * batch of loads lets those travel meanwhile. */
        if (i == 0)
            __syncthreads();
        if (rows.has(i))
            reinterpret_cast<T *>(work.stage)[slots[i]] = value;
    });
}

/* Reads a column in the order of its rows, and writes it in the order of their slots. */
template <class T>
static __forceinline__ __device__ void copy_staged(const workspace &work, uint32_t output,
                                                   const uint8_t *values, thread_rows rows,
                                                   const thread_slots &slots)
{
    const T *from = reinterpret_cast<const T *>(values) + rows.first;
    fill_stage<T>(work, rows, slots, [&](uint32_t i) { return __ldg(from + i * BG_WARP_SIZE); });
    aim_buckets(work, output, sizeof(T));
    __syncthreads();
    const T *stage = reinterpret_cast<T *>(work.stage);
    for (uint32_t first = threadIdx.x; first < work.tile.rows; first += 4 * BG_PART_THREADS) {
        T *to[4], value[4];
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t slot = min(first + i * BG_PART_THREADS, work.tile.rows - 1);
            to[i] = address_of<T>(work, slot);
            value[i] = stage[slot];
        }
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (first + i * BG_PART_THREADS < work.tile.rows)
                __stwb(to[i], value[i]);
    }
}

static __forceinline__ __device__ void copy_column(const workspace &work, const bg_part_task &task,
                                                   thread_rows rows, const thread_slots &slots)
{
    flat_column column(work.tile, task);
    if (column.width == 8)
        copy_staged<uint64_t>(work, task.output, column.values, rows, slots);
    else if (column.width == 4)
        copy_staged<uint32_t>(work, task.output, column.values, rows, slots);
    else if (column.width == 2)
        copy_staged<uint16_t>(work, task.output, column.values, rows, slots);
    else
        copy_staged<uint8_t>(work, task.output, column.values, rows, slots);
}

/* One bit a row. The lanes whose bits share a word of the output set them together. */
static __forceinline__ __device__ void copy_bits(const workspace &work, const bg_part_task &task,
                                                 thread_rows rows, const thread_slots &slots)
{
    const bg_part_array *array = &work.tile.arrays[task.field];
    const uint8_t *from = bg_part_bitmap(&task, array);
    uint64_t first = array->first + work.tile.in_chunk + rows.first;
    fill_stage<uint8_t>(work, rows, slots, [&](uint32_t i) {
        return from ? __ldg(from + first / 8 + i * BG_WARP_SIZE / 8) >> first % 8 & 1 : 1;
    });
    aim_buckets(work, task.output, 0);
    __syncthreads();
#pragma unroll 1
    for (uint32_t slot = threadIdx.x; slot - lane() < work.tile.rows; slot += BG_PART_THREADS) {
        bool has_row = slot < work.tile.rows;
        uint32_t bucket = has_row ? work.bucket_of[slot] : 0;
        uint64_t at = has_row ? work.buckets->row[bucket] + slot : 0;
        bool leads = has_row && (!lane() || at % 32 == 0 || slot == work.buckets->start[bucket]);
        uint32_t bits = __ballot_sync(BG_FULL_WARP, has_row && work.stage[slot]) >> lane();
        uint32_t later = __ballot_sync(BG_FULL_WARP, leads) >> lane() & ~1u;
        bits &= (later & (0 - later)) - 1;
        if (leads && bits)
            bg_part_set_bits(address_of<uint8_t>(work, slot, 0), at, bits);
    }
}

/* Rows that are too wide or too badly aligned for the stage are read where they lie. */
template <class T> static __device__ void copy_wide(const workspace &work, flat_column column)
{
    uint64_t units = column.width / sizeof(T);
    uint32_t team = 1;
    while (team < units && team < BG_PART_THREADS)
        team *= 2;
    for (uint32_t slot = threadIdx.x / team; slot < work.tile.rows;
         slot += BG_PART_THREADS / team) {
        T *__restrict__ to = address_of<T>(work, slot, column.width);
        const T *__restrict__ from =
            reinterpret_cast<const T *>(column.values + work.row_of()[slot] * column.width);
        for (uint64_t unit = threadIdx.x % team; unit < units; unit += team)
            to[unit] = from[unit];
    }
}

/* The block has consecutive slots, a thread each, and each takes `size` units of a counter. A
 * bucket's first thread claims them for the rest. */
static __device__ bool claim_slots(const workspace &work, uint32_t counter, uint32_t slot,
                                   uint64_t size, bg_part_range *claimed)
{
    uint64_t below = block_sum_below(size, work.buckets->warp_sums);
    work.sums()[threadIdx.x] = below + size;
    __syncthreads();
    bool has_row = slot < work.tile.rows, has_failed = false;
    uint32_t bucket = has_row ? work.bucket_of[slot] : 0;
    if (has_row && (threadIdx.x == 0 || slot == work.buckets->start[bucket])) {
        uint32_t stop = threadIdx.x + (work.buckets->start[bucket + 1] - slot);
        uint64_t total = work.sums()[bg_lesser(stop, BG_PART_THREADS) - 1] - below, position;
        has_failed = !bg_part_claim(&work.job, counter, work.buckets->partition[bucket],
                                    work.tile.stripe, total, &position);
        work.buckets->base[bucket] = position - below;
    }
    if (__syncthreads_or(has_failed))
        return false;
    claimed->lo = work.buckets->base[bucket] + below;
    claimed->hi = claimed->lo + size;
    return true;
}

static __noinline__ __device__ bg_part_move copy_row(const bg_part_job *job,
                                                     const bg_part_array *arrays,
                                                     const bg_part_task *task, uint64_t row,
                                                     bg_part_cursor cursor)
{
    bg_part_copy_row(job, arrays, task, row, &cursor);
    if (cursor.items.lo != cursor.items.hi || cursor.payload.lo != cursor.payload.hi)
        bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
    return cursor.pending;
}

/* copy_row for a row that has one string. The other cases would make the kernel spill. */
static __forceinline__ __device__ bg_part_move copy_string(const bg_part_job *job,
                                                           const bg_part_array *arrays,
                                                           const bg_part_task *task, uint64_t row,
                                                           bg_part_cursor &cursor)
{
    const bg_part_array *array = &arrays[task->field];
    bg_part_range item = bg_part_item_of(arrays, task, row);
    if (task->action == BG_COPY_VIEWS) {
        if (bg_part_copy_view(job, array, task->field, item.lo, &cursor) &&
            cursor.payload.lo == cursor.payload.hi)
            return cursor.pending;
    } else {
        bg_part_range bytes = bg_part_string_payload(job, arrays, task, item);
        uint64_t size = bytes.hi - bytes.lo;
        bg_write_integer(cursor.first, cursor.items.lo + 1, task->width, cursor.payload.hi);
        if (size == cursor.payload.hi - cursor.payload.lo)
            return bg_part_move{cursor.second + cursor.payload.lo, array->data + bytes.lo, size};
    }
    bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
    return bg_part_move{};
}

/* Any task within reach, with a thread for each row. */
template <reach REACH>
static __device__ bool copy_any(const workspace &work, const bg_part_task *task)
{
    const bg_part_tile &tile = work.tile;
    for (uint32_t slot = threadIdx.x; slot - threadIdx.x < tile.rows; slot += BG_PART_THREADS) {
        bool has_row = slot < tile.rows;
        uint32_t bucket = has_row ? work.bucket_of[slot] : 0;
        uint64_t row = tile.in_chunk + (has_row ? work.row_of()[slot] : 0);
        bg_part_size size = {0, 0};
        bg_part_cursor cursor = {};
        if (has_row) {
            size = measure_row<REACH>(&work.job, tile.arrays, task, row);
            cursor = bg_part_cursor_of(&work.job, task, work.buckets->partition[bucket]);
            cursor.items.lo = (work.buckets->row[bucket] + slot) * task->scale;
            cursor.items.hi = cursor.items.lo + task->scale;
        }
        if (REACH == WALKS && task->items &&
            !claim_slots(work, task->items, slot, size.items, &cursor.items))
            return false;
        if (task->payload && !claim_slots(work, task->payload, slot, size.payload, &cursor.payload))
            return false;
        bg_part_move move = cursor.pending;
        if (has_row && REACH == WALKS)
            move = copy_row(&work.job, tile.arrays, task, row, cursor);
        else if (has_row)
            move = copy_string(&work.job, tile.arrays, task, row, cursor);
        copy_together(move.to, move.from, move.size);
    }
    return true;
}

/* Does a task that was not staged. */
template <reach REACH>
static __device__ bool copy_gathered(const workspace &work, const bg_part_task *task)
{
    flat_column column(work.tile, *task);
    __syncthreads();
    if (REACH != FLAT && !task->is_flat)
        return copy_any<REACH>(work, task);
    aim_buckets(work, task->output, column.width);
    __syncthreads();
    if (column.unit() == 16)
        copy_wide<uint4>(work, column);
    else if (column.unit() >= 4)
        copy_wide<uint32_t>(work, column);
    else
        copy_wide<uint8_t>(work, column);
    return true;
}

static inline __device__ bool is_staged(const bg_part_tile &tile, const bg_part_task &task)
{
    return task.is_flat &&
           (task.action != BG_COPY_FIXED || flat_column(tile, task).can_be_staged());
}

template <reach REACH> static __forceinline__ __device__ bool scatter_tile(const workspace &work)
{
    const bg_part_job &job = work.job;
    thread_rows rows(work.tile.rows);
    uint32_t places[PER_THREAD];
    find_partitions<REACH>(job, work.tile, rows, reinterpret_cast<uint32_t *>(work.stage), places);
    __syncthreads();
    if (job.rule == BG_BY_SPLITS)
        cut_rows(work, rows, places);
    else
        sort_rows(work, rows, places);
    const thread_slots slots(places);
    if (!claim_rows(work))
        return false;
    for (const bg_part_task *task = job.tasks; task != job.tasks + job.num_tasks; task++) {
        if (!is_staged(work.tile, *task))
            continue;
        if (task->action == BG_COPY_FIXED)
            copy_column(work, *task, rows, slots);
        else if (task->action != BG_COPY_BYTES)
            copy_bits(work, *task, rows, slots);
        else if (!copy_strings(work, *task, rows, slots))
            return false;
    }
    bool has_more = false;
    for (uint32_t i = threadIdx.x; i < job.num_tasks; i += BG_PART_THREADS)
        has_more |= !is_staged(work.tile, job.tasks[i]);
    if (!__syncthreads_or(has_more))
        return true;
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        if (rows.has(i))
            work.row_of()[slots[i]] = (uint16_t)rows[i];
    for (const bg_part_task *task = job.tasks; task != job.tasks + job.num_tasks; task++)
        if (!is_staged(work.tile, *task) && !copy_gathered<REACH>(work, task))
            return false;
    return true;
}

template <reach REACH> static __forceinline__ __device__ void scatter_stripe(const bg_part_job &job)
{
    BG_DYNAMIC_SHARED(bg_part_buckets, buckets);
    uint16_t *bucket_of = reinterpret_cast<uint16_t *>(buckets + 1);
    uint8_t *stage = reinterpret_cast<uint8_t *>(bucket_of + job.tile_rows);
    const workspace work = {job, buckets->tile, buckets, bucket_of, stage};
    if (threadIdx.x == 0)
        buckets->tile = bg_part_tile_at(&job, blockIdx.x, blockIdx.x * job.stripe_rows);
    __syncthreads();
    while (work.tile.rows && scatter_tile<REACH>(work)) {
        __syncthreads();
        if (threadIdx.x == 0)
            buckets->tile = bg_part_tile_at(&job, blockIdx.x, work.tile.start + work.tile.rows);
        __syncthreads();
    }
}

#endif
