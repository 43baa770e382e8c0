/* The host's bodies of the kernels that come before and after the scatter. */
#include "partition/kernels.h"

#include "kernels/partition_copy.h"

BG_EXPANDED void keep_ids_at_width(uint8_t *restrict kept, uint32_t width,
                                   const uint32_t *restrict ids, uint32_t count)
{
    /* A loop of a fixed length is vectorised. */
    if (count == BG_HOST_BATCH) {
        for (uint32_t i = 0; i < BG_HOST_BATCH; i++)
            bg_write_integer(kept, i, width, ids[i]);
        return;
    }
    for (uint32_t i = 0; i < count; i++)
        bg_write_integer(kept, i, width, ids[i]);
}

static void keep_ids(const bg_part_job *job, uint64_t row, const uint32_t *ids, uint32_t count)
{
    uint8_t *kept = job->kept_ids + row * job->kept_width;
    if (job->kept_width == 1)
        keep_ids_at_width(kept, 1, ids, count);
    else if (job->kept_width == 2)
        keep_ids_at_width(kept, 2, ids, count);
    else
        memcpy(kept, ids, count * sizeof *ids);
}

/* Only the first and last offsets are checked against the data. If none decreases, the rest lie
 * between those. */
BG_EXPANDED void count_strings(const bg_part_job *job, const bg_part_tile *tile,
                               const bg_part_task *task, uint64_t row, const uint32_t *ids,
                               uint32_t count, uint64_t width)
{
    const bg_part_array *array = &tile->arrays[task->field];
    bg_part_range items = {.lo = array->first + row, .hi = array->first + row + count};
    bg_part_string_range(job, array, task->field, width, items);
    bg_part_cell *cells = bg_part_cell_of(job, task->payload, 0, tile->stripe);
    const uint8_t *offsets = array->values + items.lo * width;
    uint64_t start = bg_part_offset(offsets, 0, width);
    bool decreases = false;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t end = bg_part_offset(offsets, i + 1, width);
        decreases |= end < start;
        cells[ids[i]].left += end - start;
        start = end;
    }
    if (decreases)
        bg_part_report(job, BG_PART_FAULT_OFFSETS, task->field);
}

static void count_task(const bg_part_job *job, const bg_part_tile *tile, const bg_part_task *task,
                       uint64_t row, const uint32_t *ids, uint32_t count)
{
    if (task->action == BG_COPY_BYTES && bg_part_is_one_a_row(task)) {
        if (task->width == 4)
            count_strings(job, tile, task, row, ids, count, 4);
        else
            count_strings(job, tile, task, row, ids, count, 8);
        return;
    }
    bg_part_cell *items = bg_part_cell_of(job, task->items, 0, tile->stripe);
    bg_part_cell *payload = bg_part_cell_of(job, task->payload, 0, tile->stripe);
    for (uint32_t i = 0; i < count; i++) {
        bg_part_size size = bg_part_measure_row(job, tile->arrays, task, row + i);
        if (task->items)
            items[ids[i]].left += size.items;
        if (task->payload)
            payload[ids[i]].left += size.payload;
    }
}

static void count_batch(const bg_part_job *job, const bg_part_tile *tile, uint32_t first)
{
    uint32_t ids[BG_HOST_BATCH], count = (uint32_t)bg_lesser(tile->rows - first, BG_HOST_BATCH);
    bg_host_partitions(job, tile, first, count, ids);
    if (job->kept_ids)
        keep_ids(job, tile->start + first, ids, count);
    bg_part_cell *rows = bg_part_cell_of(job, 0, 0, tile->stripe);
    if (job->rule != BG_BY_SPLITS) {
#pragma GCC unroll 4
        for (uint32_t i = 0; i < count; i++)
            rows[ids[i]].left++;
    }
    for (const bg_part_task *task = job->tasks; task != job->tasks + job->num_tasks; task++)
        if (task->items || task->payload)
            count_task(job, tile, task, tile->in_chunk + first, ids, count);
}

static void count_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    for (uint32_t stripe = 0; stripe < job->num_stripes; stripe++)
        BG_EACH_TILE (tile, job, stripe)
            for (uint32_t first = 0; first < tile.rows; first += BG_HOST_BATCH)
                count_batch(job, &tile, first);
}

static void scan_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    for (uint32_t partition = 0; partition < job->num_partitions; partition++) {
        bg_part_range stripes = bg_part_stripes_of(job, partition);
        for (uint32_t counter = 0; counter < job->num_counters; counter++) {
            uint64_t end = 0;
            for (uint32_t stripe = (uint32_t)stripes.lo; stripe < stripes.hi; stripe++) {
                uint64_t count = bg_part_counted(job, counter, partition, stripe);
                end += count;
                *bg_part_cell_of(job, counter, partition, stripe) =
                    (bg_part_cell){.left = count, .end = end};
            }
            job->totals[(uint64_t)partition * job->num_counters + counter] = end;
        }
    }
}

static void prepare_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    for (uint64_t i = 0; i < (uint64_t)job->num_outputs * job->num_groups; i++) {
        const bg_part_output *output = &job->outputs[i / job->num_groups];
        bg_part_target target = job->targets[i];
        if (!target.size)
            continue;
        uint64_t from = bg_part_zeros_from(output, target);
        memset(target.data + from, 0, bg_part_padded(target.size) - from);
        if (output->form == BG_OUTPUT_OFFSETS)
            bg_write_integer(target.data, 0, output->width, 0);
        else if (output->form == BG_OUTPUT_DICTIONARY)
            memcpy(target.data, output->dictionary, target.size);
    }
}

BG_EXPANDED uint64_t count_set_bits(bg_part_target bitmap)
{
    uint64_t count = 0;
    for (uint64_t at = 0; at < bitmap.size; at += 8)
        count += (uint64_t)__builtin_popcountll(bg_part_load(bitmap.data + at, 8));
    return count;
}

BG_FOR_AVX2 static uint64_t count_set_bits_with_avx2(bg_part_target bitmap)
{
    return count_set_bits(bitmap);
}

static void review_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    for (uint64_t i = 0; job->reviews_cells && i < job->num_counters * job->cells_per_counter; i++)
        if (job->cells[i].left)
            bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
    bool has_avx2 = bg_host_vectors() >= BG_VECTORS_AVX2;
    for (uint64_t output = 0; output < job->num_outputs; output++) {
        if (job->outputs[output].form != BG_OUTPUT_VALIDITY)
            continue;
        const bg_part_target *bitmaps = job->targets + output * job->num_groups;
        uint64_t *counts =
            job->valid_counts + (uint64_t)job->outputs[output].bitmap * job->num_groups;
        for (uint32_t group = 0; group < job->num_groups; group++)
            counts[group] = has_avx2 ? count_set_bits_with_avx2(bitmaps[group])
                                     : count_set_bits(bitmaps[group]);
    }
}

const bg_kernel bg_count_kernels[] = {
    [BG_PART_USUAL] = {.name = "bg_partition_count", .run_on_host = count_on_host},
    [BG_PART_DEEP] = {.name = "bg_partition_count_deep", .run_on_host = count_on_host},
    [BG_PART_FLAT] = {.name = "bg_partition_count_flat", .run_on_host = count_on_host},
    [BG_PART_LEAVES] = {.name = "bg_partition_count_leaves", .run_on_host = count_on_host},
};
const bg_kernel bg_scan_kernel = {.name = "bg_partition_scan", .run_on_host = scan_on_host};
const bg_kernel bg_prepare_kernel = {.name = "bg_partition_prepare",
                                     .run_on_host = prepare_on_host};
const bg_kernel bg_review_kernel = {.name = "bg_partition_review", .run_on_host = review_on_host};
