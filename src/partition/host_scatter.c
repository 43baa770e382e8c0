/* The host's scatter. It sorts a tile's row numbers by partition once. Then each column's part of
 * the tile, which fits in the cache, is gathered into one run of writes for each partition. */
#include "partition/kernels.h"

#include "kernels/partition_copy.h"

/* The rows that a tile has for one partition. */
typedef struct run {
    uint64_t row; /* where the first goes in its group */
    uint32_t partition, start, count; /* `start` is in the sorted order */
} run;

typedef struct sorted_tile {
    bg_part_tile tile;
    run *runs;
    uint32_t num_runs;
    uint32_t *tallies; /* for each partition; all zeros between tiles */
    uint32_t *ids;
    uint16_t *order;
} sorted_tile;

static uint64_t most_runs(const bg_part_job *job)
{
    return bg_lesser(job->tile_rows, job->num_partitions);
}

uint64_t bg_host_work_size(const bg_part_job *job)
{
    return most_runs(job) * sizeof(run) + job->tile_rows * sizeof(uint16_t) +
           ((uint64_t)job->num_partitions + job->tile_rows + BG_HOST_BATCH) * sizeof(uint32_t);
}

static void sort_by_id(const bg_part_job *job, sorted_tile *sorted)
{
    uint32_t rows = sorted->tile.rows, *ids = sorted->ids, *tallies = sorted->tallies, count = 0;
    for (uint32_t first = 0; first < rows; first += BG_HOST_BATCH)
        bg_host_partitions(job, &sorted->tile, first,
                           (uint32_t)bg_lesser(rows - first, BG_HOST_BATCH), ids + first);
    run *runs = sorted->runs;
    for (uint32_t row = 0; row < rows; row++)
        if (!tallies[ids[row]]++)
            runs[count++].partition = ids[row];
    for (uint32_t i = 0, start = 0; i < count; start += runs[i++].count) {
        runs[i].start = start;
        runs[i].count = tallies[runs[i].partition];
        tallies[runs[i].partition] = start;
    }
    uint16_t *order = sorted->order;
    for (uint32_t row = 0; row < rows; row++)
        order[tallies[ids[row]]++] = (uint16_t)row;
    for (uint32_t i = 0; i < count; i++)
        tallies[runs[i].partition] = 0;
    sorted->num_runs = count;
}

/* The order is that of the rows, as it was set at the start. */
static void cut_at_splits(const bg_part_job *job, sorted_tile *sorted)
{
    const bg_part_tile *tile = &sorted->tile;
    sorted->num_runs = 0;
    for (uint32_t partition = tile->first_partition, start = 0; start < tile->rows; partition++) {
        uint32_t stop = (uint32_t)bg_lesser(job->bounds[partition + 1] - tile->start, tile->rows);
        if (stop > start)
            sorted->runs[sorted->num_runs++] = (run){0, partition, start, stop - start};
        start = stop;
    }
}

BG_EXPANDED void gather(uint8_t *restrict to, const uint8_t *restrict from, const uint16_t *order,
                        uint32_t count, uint64_t width)
{
    for (uint32_t i = 0; i < count; i++)
        memcpy(to + i * width, from + order[i] * width, width);
}

static void scatter_fixed(const bg_part_job *job, const sorted_tile *sorted,
                          const bg_part_task *task)
{
    const bg_part_array *array = &sorted->tile.arrays[task->field];
    uint64_t width = task->width * task->scale;
    const uint8_t *from =
        array->values + array->first * task->width + sorted->tile.in_chunk * width;
    for (const run *at = sorted->runs; at < sorted->runs + sorted->num_runs; at++) {
        uint8_t *to = bg_part_target_of(job, task->output, at->partition) + at->row * width;
        const uint16_t *order = sorted->order + at->start;
        if (order[at->count - 1] - order[0] + 1u == at->count)
            memcpy(to, from + order[0] * width, at->count * width);
        else if (width == 8)
            gather(to, from, order, at->count, 8);
        else if (width == 4)
            gather(to, from, order, at->count, 4);
        else if (width == 2)
            gather(to, from, order, at->count, 2);
        else if (width == 1)
            gather(to, from, order, at->count, 1);
        else if (width == 16)
            gather(to, from, order, at->count, 16);
        else
            gather(to, from, order, at->count, width);
    }
}

static void scatter_bits(const bg_part_job *job, const sorted_tile *sorted,
                         const bg_part_task *task)
{
    const bg_part_array *array = &sorted->tile.arrays[task->field];
    const uint8_t *from = bg_part_bitmap(task, array);
    uint64_t first = array->first + sorted->tile.in_chunk;
    for (const run *at = sorted->runs; at < sorted->runs + sorted->num_runs; at++) {
        uint8_t *to = bg_part_target_of(job, task->output, at->partition);
        const uint16_t *order = sorted->order + at->start;
        for (uint32_t done = 0, count; done < at->count; done += count) {
            count = (uint32_t)bg_lesser(at->count - done, 32 - (at->row + done) % 32);
            uint32_t bits = from ? 0 : UINT32_MAX >> (32 - count);
            for (uint32_t i = 0; from && i < count; i++)
                bits |= (uint32_t)bg_part_bit(from, first + order[done + i]) << i;
            bg_part_set_bits(to, at->row + done, bits);
        }
    }
}

static void scatter_any(const bg_part_job *job, const sorted_tile *sorted, const bg_part_task *task)
{
    const bg_part_tile *tile = &sorted->tile;
    for (const run *at = sorted->runs; at < sorted->runs + sorted->num_runs; at++) {
        bg_part_room room = bg_part_room_of(job, task, at->partition);
        room.items = (bg_part_range){at->row * task->scale, (at->row + at->count) * task->scale};
        if (task->items)
            room.items = bg_part_unclaimed(job, task->items, at->partition, tile->stripe);
        if (task->payload)
            room.payload = bg_part_unclaimed(job, task->payload, at->partition, tile->stripe);
        for (uint32_t i = at->start; i < at->start + at->count; i++)
            bg_part_copy_row(job, tile->arrays, task, tile->in_chunk + sorted->order[i], &room);
        bg_part_flush(&room);
        if (task->items)
            bg_part_cell_of(job, task->items, at->partition, tile->stripe)->left =
                room.items.hi - room.items.lo;
        if (task->payload)
            bg_part_cell_of(job, task->payload, at->partition, tile->stripe)->left =
                room.payload.hi - room.payload.lo;
    }
}

static bool scatter_tile(const bg_part_job *job, sorted_tile *sorted)
{
    if (job->rule == BG_BY_SPLITS)
        cut_at_splits(job, sorted);
    else
        sort_by_id(job, sorted);
    for (run *at = sorted->runs; at < sorted->runs + sorted->num_runs; at++)
        if (!bg_part_claim(job, 0, at->partition, sorted->tile.stripe, at->count, &at->row))
            return false;
    for (const bg_part_task *task = job->tasks; task != job->tasks + job->num_tasks; task++) {
        bool is_flat = !task->items && !task->payload;
        if (is_flat && task->action == BG_COPY_FIXED)
            scatter_fixed(job, sorted, task);
        else if (is_flat && task->scale == 1)
            scatter_bits(job, sorted, task);
        else
            scatter_any(job, sorted, task);
    }
    return true;
}

static void scatter_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    sorted_tile sorted = {.runs = (run *)job->work};
    sorted.tallies = (uint32_t *)(sorted.runs + most_runs(job));
    sorted.ids = sorted.tallies + job->num_partitions;
    sorted.order = (uint16_t *)(sorted.ids + job->tile_rows + BG_HOST_BATCH);
    memset(sorted.tallies, 0, job->num_partitions * sizeof *sorted.tallies);
    for (uint32_t row = 0; job->rule == BG_BY_SPLITS && row < job->tile_rows; row++)
        sorted.order[row] = (uint16_t)row;
    for (uint32_t stripe = 0; stripe < job->num_stripes; stripe++) {
        BG_EACH_TILE (tile, job, stripe) {
            sorted.tile = tile;
            if (!scatter_tile(job, &sorted))
                return;
        }
    }
}

const bg_kernel bg_scatter_kernel = {"bg_partition_scatter", scatter_on_host};
