/* The host's scatter. It sorts a tile's row numbers by partition once. Then each column's part of
 * the tile, which fits in the cache, is gathered into one run of writes for each partition. */
#include "partition/host_tile.h"

/* Input beyond this would push the rest of the task's out of the cache. */
#define MOST_FETCHED (1 << 20)

/* The job's `work`. */
typedef struct scatter_memory {
    bg_sorted_tile sorted;
    uint32_t *tallies; /* for each partition; all zeros between tiles */
    uint32_t *ids; /* for each row, unless the job has kept them */
} scatter_memory;

static uint64_t most_runs(const bg_part_job *job)
{
    return bg_lesser(job->tile_rows, job->num_partitions);
}

uint64_t bg_host_work_size(const bg_part_job *job)
{
    return most_runs(job) * sizeof(bg_run) + job->tile_rows * sizeof(uint16_t) +
           ((uint64_t)job->num_partitions + job->tile_rows + BG_HOST_BATCH) * sizeof(uint32_t);
}

/* A counting sort. The ids are the job's own, so they are in range and do not change. */
BG_EXPANDED void sort_ids(const bg_part_job *job, scatter_memory *work, const uint8_t *ids,
                          uint64_t width)
{
    uint32_t rows = work->sorted.tile.rows, count = 0, *restrict tallies = work->tallies;
    bg_run *runs = work->sorted.runs;
    if (job->num_partitions <= rows) {
#pragma GCC unroll 4
        for (uint32_t row = 0; row < rows; row++)
            tallies[bg_part_load(ids + row * width, width)]++;
        for (uint32_t partition = 0; partition < job->num_partitions; partition++)
            if (tallies[partition])
                runs[count++].partition = partition;
    } else {
        for (uint32_t row = 0; row < rows; row++) {
            uint32_t partition = (uint32_t)bg_part_load(ids + row * width, width);
            if (!tallies[partition]++)
                runs[count++].partition = partition;
        }
    }
    for (uint32_t i = 0, start = 0; i < count; start += runs[i++].count) {
        runs[i].start = start;
        runs[i].count = tallies[runs[i].partition];
        tallies[runs[i].partition] = start;
    }
    uint16_t *restrict order = work->sorted.order;
#pragma GCC unroll 4
    for (uint32_t row = 0; row < rows; row++)
        order[tallies[bg_part_load(ids + row * width, width)]++] = (uint16_t)row;
    for (uint32_t i = 0; i < count; i++)
        tallies[runs[i].partition] = 0;
    work->sorted.num_runs = count;
}

static void sort_rows(const bg_part_job *job, scatter_memory *work)
{
    const bg_part_tile *tile = &work->sorted.tile;
    for (uint32_t first = 0; !job->kept_ids && first < tile->rows; first += BG_HOST_BATCH)
        bg_host_partitions(job, tile, first, (uint32_t)bg_lesser(tile->rows - first, BG_HOST_BATCH),
                           work->ids + first);
    uint64_t width = job->kept_ids ? job->kept_width : sizeof *work->ids;
    const uint8_t *ids = job->kept_ids ? job->kept_ids + tile->start * width : (uint8_t *)work->ids;
    if (width == 1)
        sort_ids(job, work, ids, 1);
    else if (width == 2)
        sort_ids(job, work, ids, 2);
    else
        sort_ids(job, work, ids, 4);
}

/* Splits keep the rows in order, so `order` stays as scatter_on_host filled it. */
static void cut_at_splits(const bg_part_job *job, bg_sorted_tile *sorted)
{
    const bg_part_tile *tile = &sorted->tile;
    sorted->num_runs = 0;
    for (uint32_t partition = tile->first_partition, start = 0; start < tile->rows; partition++) {
        uint32_t stop = (uint32_t)bg_lesser(job->bounds[partition + 1] - tile->start, tile->rows);
        if (stop > start)
            sorted->runs[sorted->num_runs++] =
                (bg_run){.partition = partition, .start = start, .count = stop - start};
        start = stop;
    }
}

static void scatter_any(const bg_part_job *job, const bg_sorted_tile *sorted,
                        const bg_part_task *task)
{
    const bg_part_tile *tile = &sorted->tile;
    for (const bg_run *run = sorted->runs; run < sorted->runs + sorted->num_runs; run++) {
        bg_part_cursor cursor = bg_part_cursor_of(job, task, run->partition);
        cursor.items.lo = run->row * task->scale;
        cursor.items.hi = (run->row + run->count) * task->scale;
        if (task->items)
            cursor.items = bg_part_unclaimed(job, task->items, run->partition, tile->stripe);
        if (task->payload)
            cursor.payload = bg_part_unclaimed(job, task->payload, run->partition, tile->stripe);
        for (uint32_t i = run->start; i < run->start + run->count; i++)
            bg_part_copy_row(job, tile->arrays, task, tile->in_chunk + sorted->order[i], &cursor);
        bg_part_flush(&cursor);
        if (task->items)
            bg_part_cell_of(job, task->items, run->partition, tile->stripe)->left =
                cursor.items.hi - cursor.items.lo;
        if (task->payload)
            bg_part_cell_of(job, task->payload, run->partition, tile->stripe)->left =
                cursor.payload.hi - cursor.payload.lo;
    }
}

static bool is_fixed(const bg_part_task *task)
{
    return task->action == BG_COPY_FIXED && !task->depth;
}

/* Whether bg_gather_strings can do the task. It cannot widen offsets. */
static bool is_strings(const bg_part_job *job, const bg_part_task *task)
{
    return task->action == BG_COPY_BYTES && bg_part_is_one_a_row(task) &&
           task->width == job->fields[task->field].width;
}

/* The addresses of the bulk of what a task will read. They are only prefetched, so not checked. */
static bg_part_range input_of(const bg_part_job *job, const bg_part_tile *tile,
                              const bg_part_task *task)
{
    const uint8_t *values = bg_values_in_tile(tile, task);
    uintptr_t start = (uintptr_t)values, data = (uintptr_t)tile->arrays[task->field].data;
    if (!is_strings(job, task))
        return (bg_part_range){.lo = start, .hi = start + tile->rows * task->scale * task->width};
    return (bg_part_range){.lo = data + bg_part_offset(values, 0, task->width),
                           .hi = data + bg_part_offset(values, tile->rows, task->width)};
}

static bool is_fetched(const bg_part_job *job, const bg_part_task *task)
{
    return is_fixed(task) || is_strings(job, task) ||
           (task->action == BG_COPY_VIEWS && bg_part_is_one_a_row(task));
}

static void fetch(uintptr_t from, uintptr_t to)
{
    for (to = bg_lesser(to, from + MOST_FETCHED); from < to;)
        bg_fetch_ahead(&from);
}

/* Fetches what the last task left of this one's input, and points `ahead` at the next one's. */
static void fetch_input(const bg_part_job *job, bg_sorted_tile *sorted, uint32_t index)
{
    const bg_part_tile *tile = &sorted->tile;
    const bg_part_task *task = &job->tasks[index];
    bg_part_range input = input_of(job, tile, task);
    if (job->rule != BG_BY_SPLITS)
        fetch(sorted->ahead - input.lo <= 2 * (input.hi - input.lo) ? sorted->ahead : input.lo,
              input.hi);
    if (is_strings(job, task))
        fetch((uintptr_t)bg_values_in_tile(tile, task),
              (uintptr_t)bg_values_in_tile(tile, task) + tile->rows * task->width);
    do
        index = (index + 1) % job->num_tasks;
    while (!is_fetched(job, &job->tasks[index]));
    input = input_of(job, tile, &job->tasks[index]);
    sorted->ahead = &job->tasks[index] > task ? input.lo : input.hi;
}

static bool scatter_tile(const bg_part_job *job, scatter_memory *work)
{
    bg_sorted_tile *sorted = &work->sorted;
    if (job->rule == BG_BY_SPLITS)
        cut_at_splits(job, sorted);
    else
        sort_rows(job, work);
    for (bg_run *run = sorted->runs; run < sorted->runs + sorted->num_runs; run++)
        if (!bg_part_claim_rows(job, &sorted->tile, run->partition, run->count, &run->row))
            return false;
    for (uint32_t i = 0; i < job->num_tasks; i++) {
        const bg_part_task *task = &job->tasks[i];
        if (is_fetched(job, task))
            fetch_input(job, sorted, i);
        if (is_fixed(task))
            bg_gather_fixed(job, sorted, task);
        else if (is_strings(job, task))
            bg_gather_strings(job, sorted, task);
        else if (task->action <= BG_COPY_BITS && bg_part_is_one_a_row(task))
            bg_gather_bits(job, sorted, task);
        else
            scatter_any(job, sorted, task);
    }
    return true;
}

static void scatter_stripes(const bg_part_job *job, scatter_memory *work)
{
    for (uint32_t stripe = 0; stripe < job->num_stripes; stripe++) {
        BG_EACH_TILE (tile, job, stripe) {
            work->sorted.tile = tile;
            if (!scatter_tile(job, work))
                return;
        }
    }
}

static void scatter_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    scatter_memory work = {.sorted.runs = (bg_run *)job->work};
    work.tallies = (uint32_t *)(work.sorted.runs + most_runs(job));
    work.ids = work.tallies + job->num_partitions;
    work.sorted.order = (uint16_t *)(work.ids + job->tile_rows + BG_HOST_BATCH);
    memset(work.tallies, 0, job->num_partitions * sizeof *work.tallies);
    for (uint32_t row = 0; job->rule == BG_BY_SPLITS && row < job->tile_rows; row++)
        work.sorted.order[row] = (uint16_t)row;
    scatter_stripes(job, &work);
    bg_finish_writes();
}

const bg_kernel bg_scatter_kernels[] = {
    [BG_PART_USUAL] = {.name = "bg_partition_scatter", .run_on_host = scatter_on_host},
    [BG_PART_DEEP] = {.name = "bg_partition_scatter_deep", .run_on_host = scatter_on_host},
    [BG_PART_FLAT] = {.name = "bg_partition_scatter_flat", .run_on_host = scatter_on_host},
    [BG_PART_LEAVES] = {.name = "bg_partition_scatter_leaves", .run_on_host = scatter_on_host},
};
