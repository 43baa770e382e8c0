/* Measuring and copying one row of one task, for any layout, on the host and on a GPU. Offsets are
 * read again for the copy and may have changed, so it never passes the ends of its cursor's ranges.
 */
#ifndef BG_KERNELS_PARTITION_COPY_H
#define BG_KERNELS_PARTITION_COPY_H

#include "kernels/partition_read.h"

typedef struct bg_part_size {
    uint64_t items, payload;
} bg_part_size;

typedef struct bg_part_move {
    uint8_t *to;
    const uint8_t *from;
    uint64_t size;
} bg_part_move;

/* Where the next rows go. A copy advances the start of each range. */
typedef struct bg_part_cursor {
    uint8_t *first, *second; /* the group's buffers for the task's outputs */
    bg_part_range items, payload;
    /* The last run of bytes is left to the caller, since a warp moves it faster than a thread. */
    bg_part_move pending;
} bg_part_cursor;

BG_HD uint32_t bg_part_group(const bg_part_job *job, uint32_t partition)
{
    return job->group_of ? job->group_of[partition] : partition;
}

BG_HD uint8_t *bg_part_target_of(const bg_part_job *job, uint32_t output, uint32_t partition)
{
    return job->targets[(uint64_t)output * job->num_groups + bg_part_group(job, partition)].data;
}

/* A cursor with the task's buffers and empty ranges. */
BG_HD bg_part_cursor bg_part_cursor_of(const bg_part_job *job, const bg_part_task *task,
                                       uint32_t partition)
{
    bool has_second = task->action == BG_COPY_BYTES || task->action == BG_COPY_VIEWS ||
                      task->action == BG_COPY_LIST_VIEW;
    bg_part_cursor cursor = {bg_part_target_of(job, task->output, partition),
                             has_second ? bg_part_target_of(job, task->output + 1, partition)
                                        : NULL,
                             {0, 0},
                             {0, 0},
                             {NULL, NULL, 0}};
    return cursor;
}

/* Where a partition starts in its group. */
BG_HD uint64_t bg_part_origin(const bg_part_job *job, uint32_t counter, uint32_t partition)
{
    return job->origins ? job->origins[(uint64_t)partition * job->num_counters + counter] : 0;
}

/* What a cell has left, as positions in the partition's group. */
BG_HD bg_part_range bg_part_unclaimed(const bg_part_job *job, uint32_t counter, uint32_t partition,
                                      uint32_t stripe)
{
    const bg_part_cell *cell = bg_part_cell_of(job, counter, partition, stripe);
    uint64_t end = cell->end + bg_part_origin(job, counter, partition);
    bg_part_range range = {end - cell->left, end};
    return range;
}

/* Takes `count` units from a cell, and gives the position of the first. */
BG_HD bool bg_part_claim(const bg_part_job *job, uint32_t counter, uint32_t partition,
                         uint32_t stripe, uint64_t count, uint64_t *position)
{
    bg_part_range range = bg_part_unclaimed(job, counter, partition, stripe);
    *position = range.lo;
    if (count > range.hi - range.lo) {
        bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
        return false;
    }
    bg_part_cell_of(job, counter, partition, stripe)->left -= count;
    return true;
}

/* The same for the rows that a tile has of a partition. Those of splits are not counted. */
BG_HD bool bg_part_claim_rows(const bg_part_job *job, const bg_part_tile *tile, uint32_t partition,
                              uint64_t count, uint64_t *row)
{
    if (job->rule != BG_BY_SPLITS)
        return bg_part_claim(job, 0, partition, tile->stripe, count, row);
    *row = bg_part_origin(job, 0, partition) + tile->start -
           bg_lesser(job->bounds[partition], tile->start);
    return true;
}

BG_HD void bg_part_flush(bg_part_cursor *cursor)
{
    if (cursor->pending.size)
        memcpy(cursor->pending.to, cursor->pending.from, cursor->pending.size);
    cursor->pending.size = 0;
}

BG_HD void bg_part_move_later(bg_part_cursor *cursor, uint8_t *to, const uint8_t *from,
                              uint64_t size)
{
    bg_part_move move = {to, from, size};
    bg_part_flush(cursor);
    cursor->pending = move;
}

/* Bitmaps start as zeros, and on a GPU other threads write the same word. */
BG_HD void bg_part_set_bits(uint8_t *bitmap, uint64_t at, uint32_t bits)
{
    uint32_t *word = (uint32_t *)bitmap + at / 32;
#ifdef __CUDA_ARCH__
    atomicOr(word, bits << at % 32);
#else
    *word |= bits << at % 32;
#endif
}

/* The bitmap that a task copies, or NULL for one of all ones. */
BG_HD const uint8_t *bg_part_bitmap(const bg_part_task *task, const bg_part_array *array)
{
    return task->action == BG_COPY_BITS ? array->values : array->validity;
}

BG_HD void bg_part_copy_bits(uint8_t *to, uint64_t at, const uint8_t *from, bg_part_range items)
{
    while (items.lo < items.hi) {
        uint32_t count = (uint32_t)bg_lesser(items.hi - items.lo, 32 - at % 32), bits = 0;
        BG_NOT_UNROLLED
        for (uint32_t i = 0; i < count; i++)
            bits |= (uint32_t)(!from || bg_part_bit(from, items.lo + i)) << i;
        bg_part_set_bits(to, at, bits);
        at += count;
        items.lo += count;
    }
}

BG_HD bool bg_part_copies_strings(const bg_part_task *task)
{
    return task->action == BG_COPY_BYTES || task->action == BG_COPY_VIEWS;
}

/* bg_part_payload for a task that copies strings. */
BG_HD bg_part_range bg_part_string_payload(const bg_part_job *job, const bg_part_array *arrays,
                                           const bg_part_task *task, bg_part_range items)
{
    const bg_part_array *array = &arrays[task->field];
    if (task->action == BG_COPY_BYTES)
        return bg_part_string_range(job, array, task->field, job->fields[task->field].width, items);
    uint64_t size = bg_part_view(job, array, task->field, items.lo).size;
    bg_part_range bytes = {0, size > BG_PART_INLINE_VIEW ? size : 0};
    return bytes;
}

/* The payload of some items, as a range of its source. Views, list views and unions have no such
 * range for more than one item. */
BG_HD bg_part_range bg_part_payload(const bg_part_job *job, const bg_part_array *arrays,
                                    const bg_part_task *task, bg_part_range items)
{
    return bg_part_copies_strings(task)
               ? bg_part_string_payload(job, arrays, task, items)
               : bg_part_descend(job, arrays, task->field, task->child, items);
}

BG_HD bool bg_part_goes_by_item(const bg_part_task *task)
{
    return task->action == BG_COPY_VIEWS || task->action == BG_COPY_LIST_VIEW ||
           task->action == BG_COPY_UNION_OFFSETS;
}

/* Whether each row has exactly one item of the task's field, which is then found without a walk. */
BG_HD bool bg_part_is_one_a_row(const bg_part_task *task)
{
    return !task->depth && task->scale == 1;
}

BG_HD bg_part_range bg_part_item_of(const bg_part_array *arrays, const bg_part_task *task,
                                    uint64_t row)
{
    bg_part_range item = {arrays[task->field].first + row, arrays[task->field].first + row + 1};
    return item;
}

/* Adds without wrapping: a sum beyond BG_PART_MAX_COUNT stays there, and is refused. */
BG_HD uint64_t bg_part_add(const bg_part_job *job, uint64_t sum, bg_part_range more)
{
    if (more.hi - more.lo <= BG_PART_MAX_COUNT - sum)
        return sum + (more.hi - more.lo);
    bg_part_report(job, BG_PART_FAULT_TOO_LARGE, 0);
    return BG_PART_MAX_COUNT;
}

BG_HD bg_part_size bg_part_measure_row(const bg_part_job *job, const bg_part_array *arrays,
                                       const bg_part_task *task, uint64_t row)
{
    bg_part_size size = {0, 0};
    if (bg_part_is_one_a_row(task) && task->payload) {
        bg_part_range item = bg_part_item_of(arrays, task, row);
        size.items = 1;
        size.payload = bg_part_add(job, 0, bg_part_payload(job, arrays, task, item));
        return size;
    }
    bg_part_walk walk;
    bg_part_walk_start(&walk, job, arrays, task, row);
    while (bg_part_walk_next(&walk, job, arrays, task)) {
        size.items = bg_part_add(job, size.items, walk.items);
        uint64_t step = bg_part_goes_by_item(task) ? 1 : walk.items.hi - walk.items.lo;
        for (uint64_t at = walk.items.lo; task->payload && at < walk.items.hi; at += step) {
            bg_part_range items = {at, at + step};
            size.payload =
                bg_part_add(job, size.payload, bg_part_payload(job, arrays, task, items));
        }
    }
    return size;
}

/* Writes where each item ends, checking that the offsets ascend within `payload`. */
BG_HD void bg_part_copy_offsets(const bg_part_job *job, const bg_part_array *array,
                                const bg_part_task *task, bg_part_range items, uint64_t size,
                                const bg_part_cursor *cursor)
{
    uint64_t width = job->fields[task->field].width, count = items.hi - items.lo, last = 0;
    uint64_t first = bg_part_offset(array->values, items.lo, width);
    BG_NOT_UNROLLED
    for (uint64_t i = 1; i < count; i++) {
        uint64_t end = bg_part_offset(array->values, items.lo + i, width) - first;
        if (end < last || end > size)
            bg_part_report(job, BG_PART_FAULT_OFFSETS, task->field);
        else
            last = end;
        bg_write_integer(cursor->first, cursor->items.lo + i, task->width,
                         cursor->payload.lo + last);
    }
    bg_write_integer(cursor->first, cursor->items.lo + count, task->width,
                     cursor->payload.lo + size);
}

BG_HD void bg_part_copy_run_ends(const bg_part_job *job, const bg_part_array *arrays,
                                 const bg_part_task *task, bg_part_range items, bg_part_range runs,
                                 const bg_part_cursor *cursor)
{
    uint64_t last = items.lo;
    BG_NOT_UNROLLED
    for (uint64_t run = runs.lo; run < runs.hi; run++) {
        uint64_t end =
            bg_part_offset(arrays[task->child].values, run, job->fields[task->child].width);
        if (end <= last || (end >= items.hi) != (run + 1 == runs.hi))
            bg_part_report(job, BG_PART_FAULT_RUN_ENDS, task->field);
        last = bg_lesser(end, items.hi);
        bg_write_integer(cursor->first, cursor->payload.lo + (run - runs.lo), task->width,
                         cursor->items.lo + (last - items.lo));
    }
}

BG_HD bool bg_part_copy_view(const bg_part_job *job, const bg_part_array *array, uint32_t field,
                             uint64_t at, bg_part_cursor *cursor)
{
    bg_part_buffer bytes = bg_part_view(job, array, field, at);
    uint64_t head = bytes.size, tail = 0, position = cursor->payload.lo;
    if (bytes.size > BG_PART_INLINE_VIEW) {
        if (bytes.size > cursor->payload.hi - position)
            return false;
        head |= bg_part_load(bytes.data, 4) << 32;
        tail = position / BG_PART_VIEW_WINDOW | position % BG_PART_VIEW_WINDOW << 32;
        bg_part_move_later(cursor, cursor->second + position, bytes.data, bytes.size);
        cursor->payload.lo += bytes.size;
    } else {
        /* All twelve bytes are in the view, and those past the value become zeros. */
        uint32_t bits = 8 * (uint32_t)bytes.size;
        head |= (bg_part_load(bytes.data, 4) & (bits >= 32 ? ~0u : (1u << bits) - 1)) << 32;
        if (bits > 32)
            tail = bg_part_load(bytes.data + 4, 8) & UINT64_MAX >> (96 - bits);
    }
    bg_write_integer(cursor->first, 2 * cursor->items.lo, 8, head);
    bg_write_integer(cursor->first, 2 * cursor->items.lo + 1, 8, tail);
    return true;
}

/* Copies items that have a payload. False if it does not fit. */
BG_HD bool bg_part_copy_with_payload(const bg_part_job *job, const bg_part_array *arrays,
                                     const bg_part_task *task, bg_part_range items,
                                     bg_part_cursor *cursor)
{
    const bg_part_array *array = &arrays[task->field];
    if (task->action == BG_COPY_VIEWS)
        return bg_part_copy_view(job, array, task->field, items.lo, cursor);
    bg_part_range payload = bg_part_payload(job, arrays, task, items);
    uint64_t size = payload.hi - payload.lo;
    if (size > cursor->payload.hi - cursor->payload.lo)
        return false;
    if (task->action == BG_COPY_BYTES || task->action == BG_COPY_LIST)
        bg_part_copy_offsets(job, array, task, items, size, cursor);
    else if (task->action == BG_COPY_RUN_ENDS)
        bg_part_copy_run_ends(job, arrays, task, items, payload, cursor);
    else if (task->action == BG_COPY_LIST_VIEW || size)
        bg_write_integer(cursor->first, cursor->items.lo, task->width, cursor->payload.lo);
    if (task->action == BG_COPY_LIST_VIEW)
        bg_write_integer(cursor->second, cursor->items.lo, task->width, size);
    if (task->action == BG_COPY_BYTES && size)
        bg_part_move_later(cursor, cursor->second + cursor->payload.lo, array->data + payload.lo,
                           size);
    cursor->payload.lo += size;
    return true;
}

BG_HD bool bg_part_copy_items(const bg_part_job *job, const bg_part_array *arrays,
                              const bg_part_task *task, bg_part_range items, bg_part_cursor *cursor)
{
    const bg_part_array *array = &arrays[task->field];
    uint64_t count = items.hi - items.lo;
    if (count > cursor->items.hi - cursor->items.lo)
        return false;
    if (task->action == BG_COPY_FIXED)
        bg_part_move_later(cursor, cursor->first + cursor->items.lo * task->width,
                           array->values + items.lo * task->width, count * task->width);
    else if (!task->payload)
        bg_part_copy_bits(cursor->first, cursor->items.lo, bg_part_bitmap(task, array), items);
    else if (!bg_part_copy_with_payload(job, arrays, task, items, cursor))
        return false;
    cursor->items.lo += count;
    return true;
}

BG_HD void bg_part_copy_row(const bg_part_job *job, const bg_part_array *arrays,
                            const bg_part_task *task, uint64_t row, bg_part_cursor *cursor)
{
    if (bg_part_is_one_a_row(task)) {
        if (!bg_part_copy_items(job, arrays, task, bg_part_item_of(arrays, task, row), cursor))
            bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
        return;
    }
    bg_part_walk walk;
    bg_part_walk_start(&walk, job, arrays, task, row);
    while (bg_part_walk_next(&walk, job, arrays, task)) {
        uint64_t step = bg_part_goes_by_item(task) ? 1 : walk.items.hi - walk.items.lo;
        for (uint64_t at = walk.items.lo; at < walk.items.hi; at += step) {
            bg_part_range items = {at, at + step};
            if (!bg_part_copy_items(job, arrays, task, items, cursor)) {
                bg_part_report(job, BG_PART_FAULT_CHANGED, 0);
                return;
            }
        }
    }
}

BG_HD uint64_t bg_part_padded(uint64_t size)
{
    return (size + BG_PART_PADDING - 1) / BG_PART_PADDING * BG_PART_PADDING;
}

/* Where a target must be zeroed from before the scatter. Bits are set by OR, so a bitmap is zeroed
 * whole. The others need only their padding, and offsets also their first entry. */
BG_HD uint64_t bg_part_zeros_from(const bg_part_output *output, bg_part_target target)
{
    return output->form == BG_OUTPUT_BITS || output->form == BG_OUTPUT_VALIDITY ? 0 : target.size;
}

#endif
