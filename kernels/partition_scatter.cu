/* The stable scatter. A block gives each row of a tile a slot, in order of bucket and then of row,
 * where a bucket stands for a partition. Neighbouring threads then write neighbouring slots, which
 * are neighbours in the output too. */
#include "kernels/partition_move.h"

static_assert(BG_PART_BUCKETS == 2 * BG_PART_THREADS, "each thread sums two buckets");
static_assert(sizeof(bg_part_buckets) % 16 == 0, "the stage is aligned");

/* A tile, and the block's shared memory as bg_part_shared_bytes lays it out. */
struct workspace {
    const bg_part_job &job;
    const bg_part_tile &tile;
    bg_part_buckets *buckets;
    uint16_t *bucket_of; /* by slot */
    uint8_t *stage;

    __device__ bool is_sparse() const
    {
        return tile.num_partitions > BG_PART_BUCKETS;
    }
    __device__ uint32_t num_buckets() const
    {
        return is_sparse() ? BG_PART_BUCKETS : tile.num_partitions;
    }
    __device__ uint32_t rows_in(uint32_t bucket) const
    {
        return buckets->start[bucket + 1] - buckets->start[bucket];
    }
    /* After the staged columns, the stage holds each slot's row, and then a sum for each thread. */
    __device__ uint16_t *row_of() const
    {
        return reinterpret_cast<uint16_t *>(stage);
    }
    __device__ uint64_t *sums() const
    {
        return reinterpret_cast<uint64_t *>(stage + BG_PART_TILE * sizeof(uint16_t));
    }
};

/* The sum over the threads below this one. A barrier must come between two calls. */
static __device__ uint64_t block_sum_below(uint64_t value, uint64_t *warp_sums)
{
    uint64_t running = warp_running_sum(value);
    if (lane() == BG_WARP_SIZE - 1)
        warp_sums[warp()] = running;
    __syncthreads();
    for (uint32_t i = 0; i < warp(); i++)
        running += warp_sums[i];
    return running - value;
}

/* The table is at most half full. */
static __device__ uint32_t find_bucket(uint32_t *partitions, uint32_t partition)
{
    for (uint32_t bucket = partition * 0x9e3779b1u >> 16;; bucket++) {
        uint32_t held = atomicCAS(&partitions[bucket % BG_PART_BUCKETS], NO_PARTITION, partition);
        if (held == NO_PARTITION || held == partition)
            return bucket % BG_PART_BUCKETS;
    }
}

/* Turns each warp's count for a bucket into the number of rows that earlier warps have there, and
 * finds where the buckets start. */
static __device__ void sum_buckets(const workspace &work, uint16_t *seen)
{
    uint32_t count = work.num_buckets(), first = 2 * threadIdx.x, totals[2] = {0, 0};
#pragma unroll
    for (uint32_t i = 0; i < 2; i++) {
        for (uint32_t each = 0; first + i < count && each < BG_PART_WARPS; each++) {
            uint32_t own = seen[each * count + first + i];
            seen[each * count + first + i] = (uint16_t)totals[i];
            totals[i] += own;
        }
    }
    uint32_t start = (uint32_t)block_sum_below(totals[0] + totals[1], work.buckets->warp_sums);
    work.buckets->start[first] = (uint16_t)start;
    work.buckets->start[first + 1] = (uint16_t)(start + totals[0]);
    if (threadIdx.x == 0)
        work.buckets->start[BG_PART_BUCKETS] = (uint16_t)work.tile.rows;
}

/* `slots` comes in as each row's partition. */
static __forceinline__ __device__ void sort_rows(const workspace &work, thread_rows rows,
                                                 uint32_t (&slots)[PER_THREAD])
{
    uint32_t count = work.num_buckets();
    uint16_t *seen = reinterpret_cast<uint16_t *>(work.stage), *ours = seen + warp() * count;
    for (uint32_t i = lane(); i < count; i += BG_WARP_SIZE)
        ours[i] = 0;
    for (uint32_t i = threadIdx.x; i < count; i += BG_PART_THREADS)
        work.buckets->partition[i] = work.is_sparse() ? NO_PARTITION : i;
    __syncthreads();
    if (work.is_sparse() && rows.has(0))
        slots[0] = find_bucket(work.buckets->partition, slots[0]);
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++) {
        if (i >= rows.steps)
            continue;
        uint32_t bucket = slots[i], alike = __match_any_sync(BG_FULL_WARP, bucket);
        uint32_t before = __popc(alike & ((1u << lane()) - 1));
        uint32_t earlier = rows.has(i) ? ours[bucket] : 0;
        __syncwarp();
        if (rows.has(i) && !before)
            ours[bucket] = (uint16_t)(earlier + __popc(alike));
        __syncwarp();
        slots[i] = bucket << 16 | (earlier + before);
    }
    __syncthreads();
    sum_buckets(work, seen);
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++) {
        if (!rows.has(i))
            continue;
        uint32_t bucket = slots[i] >> 16;
        slots[i] = work.buckets->start[bucket] + ours[bucket] + (slots[i] & 0xffff);
        work.bucket_of[slots[i]] = (uint16_t)bucket;
    }
}

/* The same for splits, whose rows are in order already. */
static __forceinline__ __device__ void cut_rows(const workspace &work, thread_rows rows,
                                                uint32_t (&slots)[PER_THREAD])
{
    const bg_part_tile &tile = work.tile;
    for (uint32_t i = threadIdx.x; i < tile.num_partitions; i += BG_PART_THREADS) {
        uint64_t stop = work.job.bounds[tile.first_partition + i + 1] - tile.start;
        work.buckets->partition[i] = tile.first_partition + i;
        work.buckets->start[i + 1] = (uint16_t)bg_lesser(stop, tile.rows);
    }
    if (threadIdx.x == 0)
        work.buckets->start[0] = 0;
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++) {
        if (rows.has(i))
            work.bucket_of[rows[i]] = (uint16_t)(slots[i] - tile.first_partition);
        slots[i] = rows[i];
    }
    __syncthreads();
}

static __device__ bool claim_rows(const workspace &work)
{
    bool has_failed = false;
    for (uint32_t bucket = threadIdx.x; bucket < work.num_buckets(); bucket += BG_PART_THREADS) {
        uint64_t row = 0;
        if (work.rows_in(bucket))
            has_failed |= !bg_part_claim(&work.job, 0, work.buckets->partition[bucket],
                                         work.tile.stripe, work.rows_in(bucket), &row);
        work.buckets->row[bucket] = row - work.buckets->start[bucket];
    }
    return !__syncthreads_or(has_failed);
}

/* Sets each bucket's `base` to the address that slot 0 would have, with rows of `width` bytes. */
static __device__ void aim_buckets(const workspace &work, uint32_t output, uint64_t width)
{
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

/* Reads a column in the order of its rows, and writes it in the order of their slots. */
template <class T>
static __forceinline__ __device__ void copy_staged(const workspace &work, uint32_t output,
                                                   const uint8_t *values, thread_rows rows,
                                                   const uint32_t (&slots)[PER_THREAD])
{
    T *stage = reinterpret_cast<T *>(work.stage);
    const T *__restrict__ from = reinterpret_cast<const T *>(values) + rows.first;
    constexpr uint32_t AT_ONCE = PER_THREAD / 2;
#pragma unroll
    for (uint32_t first = 0; first < PER_THREAD; first += AT_ONCE) {
        T loaded[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            loaded[i] = rows.has(first + i) ? from[(first + i) * BG_WARP_SIZE] : 0;
        /* The first loads travel while the last column's writes end. */
        if (first == 0)
            __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if (rows.has(first + i))
                stage[slots[first + i]] = loaded[i];
    }
    aim_buckets(work, output, sizeof(T));
    __syncthreads();
#pragma unroll 4
    for (uint32_t slot = threadIdx.x; slot < work.tile.rows; slot += BG_PART_THREADS)
        *address_of<T>(work, slot) = stage[slot];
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

/* One bit a row. The lanes whose bits share a word of the output set them together. */
static __device__ void copy_bits(const workspace &work, const bg_part_task &task)
{
    const bg_part_array *array = &work.tile.arrays[task.field];
    const uint8_t *from = bg_part_bitmap(&task, array);
    uint64_t first = array->first + work.tile.in_chunk;
    for (uint32_t slot = threadIdx.x; slot - lane() < work.tile.rows; slot += BG_PART_THREADS) {
        bool has_row = slot < work.tile.rows;
        uint32_t bucket = has_row ? work.bucket_of[slot] : 0;
        uint64_t at = has_row ? work.buckets->row[bucket] + slot : 0;
        bool leads = has_row && (!lane() || at % 32 == 0 || slot == work.buckets->start[bucket]);
        bool is_set = has_row && (!from || bg_part_bit(from, first + work.row_of()[slot]));
        uint32_t bits = __ballot_sync(BG_FULL_WARP, is_set) >> lane();
        uint32_t later = __ballot_sync(BG_FULL_WARP, leads) >> lane() & ~1u;
        bits &= (later & (0 - later)) - 1;
        if (leads && bits)
            bg_part_set_bits(address_of<uint8_t>(work, slot, 0), at, bits);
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
                                                     bg_part_room room)
{
    bg_part_copy_row(job, arrays, task, row, &room);
    if (room.items.lo != room.items.hi || room.payload.lo != room.payload.hi)
        bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
    return room.pending;
}

/* Any task, with a thread for each row. */
static __device__ bool copy_any(const workspace &work, const bg_part_task *task)
{
    const bg_part_tile &tile = work.tile;
    for (uint32_t slot = threadIdx.x; slot - threadIdx.x < tile.rows; slot += BG_PART_THREADS) {
        bool has_row = slot < tile.rows;
        uint32_t bucket = has_row ? work.bucket_of[slot] : 0;
        uint64_t row = tile.in_chunk + (has_row ? work.row_of()[slot] : 0);
        bg_part_size size = {0, 0};
        bg_part_room room = {};
        if (has_row) {
            size = measure_row(&work.job, tile.arrays, task, row);
            room = bg_part_room_of(&work.job, task, work.buckets->partition[bucket]);
            room.items.lo = (work.buckets->row[bucket] + slot) * task->scale;
            room.items.hi = room.items.lo + task->scale;
        }
        if (task->items && !claim_slots(work, task->items, slot, size.items, &room.items))
            return false;
        if (task->payload && !claim_slots(work, task->payload, slot, size.payload, &room.payload))
            return false;
        move_together(has_row ? copy_row(&work.job, tile.arrays, task, row, room) : room.pending);
    }
    return true;
}

/* Does a task that was not staged. */
template <bool IS_FLAT>
static __device__ bool copy_gathered(const workspace &work, const bg_part_task *task)
{
    flat_column column(work.tile, *task);
    bool is_one_bit = task->action <= BG_COPY_BITS && bg_part_is_one_a_row(task);
    __syncthreads();
    if (!IS_FLAT && !column.width && !is_one_bit)
        return copy_any(work, task);
    aim_buckets(work, task->output, column.width);
    __syncthreads();
    if (is_one_bit)
        copy_bits(work, *task);
    else if (column.unit() == 16)
        copy_wide<uint4>(work, column);
    else if (column.unit() >= 4)
        copy_wide<uint32_t>(work, column);
    else
        copy_wide<uint8_t>(work, column);
    return true;
}

template <bool IS_FLAT> static __forceinline__ __device__ bool scatter_tile(const workspace &work)
{
    const bg_part_job &job = work.job;
    thread_rows rows(work.tile.rows);
    uint32_t slots[PER_THREAD];
    find_partitions<IS_FLAT>(job, work.tile, rows, slots);
    __syncthreads();
    if (job.rule == BG_BY_SPLITS)
        cut_rows(work, rows, slots);
    else
        sort_rows(work, rows, slots);
    if (!claim_rows(work))
        return false;
    bool has_more = false;
    for (const bg_part_task *task = job.tasks; task != job.tasks + job.num_tasks; task++) {
        flat_column column(work.tile, *task);
        if (!column.can_be_staged())
            has_more = true;
        else if (column.width == 8)
            copy_staged<uint64_t>(work, task->output, column.values, rows, slots);
        else if (column.width == 4)
            copy_staged<uint32_t>(work, task->output, column.values, rows, slots);
        else if (column.width == 2)
            copy_staged<uint16_t>(work, task->output, column.values, rows, slots);
        else
            copy_staged<uint8_t>(work, task->output, column.values, rows, slots);
    }
    if (!has_more)
        return true;
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < PER_THREAD; i++)
        if (rows.has(i))
            work.row_of()[slots[i]] = (uint16_t)rows[i];
    for (const bg_part_task *task = job.tasks; task != job.tasks + job.num_tasks; task++)
        if (!flat_column(work.tile, *task).can_be_staged() && !copy_gathered<IS_FLAT>(work, task))
            return false;
    return true;
}

template <bool IS_FLAT>
static __forceinline__ __device__ void scatter_stripe(const bg_part_job &job)
{
    BG_DYNAMIC_SHARED(bg_part_buckets, buckets);
    uint16_t *bucket_of = reinterpret_cast<uint16_t *>(buckets + 1);
    uint8_t *stage = reinterpret_cast<uint8_t *>(bucket_of + job.tile_rows);
    BG_EACH_TILE (tile, &job, blockIdx.x)
        if (!scatter_tile<IS_FLAT>(workspace{job, tile, buckets, bucket_of, stage}))
            return;
}

BG_PART_KERNEL(bg_partition_scatter)
{
    scatter_stripe<false>(job);
}

BG_PART_KERNEL(bg_partition_scatter_flat)
{
    scatter_stripe<true>(job);
}
