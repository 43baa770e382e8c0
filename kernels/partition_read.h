/* Reading a job's input, on the host and on a GPU. No offset, index or id is trusted: a bad one is
 * reported as the job's fault and read as an empty range. */
#ifndef BG_KERNELS_PARTITION_READ_H
#define BG_KERNELS_PARTITION_READ_H

#include "kernels/pack_access.h"
#include "kernels/partition_job.h"

#include <string.h>

/* Positions in an array. */
typedef struct bg_part_range {
    uint64_t lo, hi;
} bg_part_range;

/* Any one of several faults may be the one that stays. */
BG_HD void bg_part_report(const bg_part_job *job, bg_part_fault fault, uint64_t where)
{
#ifdef __cplusplus
    *(volatile uint64_t *)job->fault = where << 8 | fault;
#else
    if (!*job->fault)
        *job->fault = where << 8 | fault;
#endif
}

/* Loads 1, 2, 4 or 8 bytes from any address, in a way that caches and vector code may serve. */
BG_HD uint64_t bg_part_load(const uint8_t *from, uint64_t width)
{
#ifdef __cplusplus
    if ((uintptr_t)from & (width - 1)) {
        uint64_t value = 0;
        BG_NOT_UNROLLED
        for (uint32_t i = 0; i < width; i++)
            value |= (uint64_t)from[i] << 8 * i;
        return value;
    }
    typedef uint16_t any16;
    typedef uint32_t any32;
    typedef uint64_t any64;
#else
    typedef uint16_t any16 __attribute__((aligned(1)));
    typedef uint32_t any32 __attribute__((aligned(1)));
    typedef uint64_t any64 __attribute__((aligned(1)));
#endif
    if (width == 8)
        return *(const any64 *)from;
    if (width == 4)
        return *(const any32 *)from;
    return width == 2 ? *(const any16 *)from : *from;
}

/* A negative number comes out larger than any length. */
BG_HD uint64_t bg_part_load_signed(const uint8_t *from, uint64_t width)
{
    uint32_t spare = 64 - 8 * (uint32_t)width;
    return (uint64_t)((int64_t)(bg_part_load(from, width) << spare) >> spare);
}

/* Loads a number that the caller will check. The producer may be changing the data, so the empty
 * asm keeps the compiler from loading it again after the check. */
BG_HD uint64_t bg_part_integer(const uint8_t *items, uint64_t at, uint64_t width, bool is_signed)
{
    const uint8_t *from = items + at * width;
    uint64_t number = is_signed ? bg_part_load_signed(from, width) : bg_part_load(from, width);
#ifndef __cplusplus
    __asm__("" : "+r"(number));
#endif
    return number;
}

BG_HD uint64_t bg_part_offset(const uint8_t *items, uint64_t at, uint64_t width)
{
    return bg_part_integer(items, at, width, true);
}

BG_HD bool bg_part_bit(const uint8_t *bits, uint64_t at)
{
    return bits[at / 8] >> at % 8 & 1;
}

BG_HD bool bg_part_is_valid(const bg_part_array *array, uint64_t at)
{
    return !array->validity || bg_part_bit(array->validity, at);
}

/* The last of `count` ascending numbers that is at most `value`, as the first must be. */
BG_HD uint32_t bg_part_search(const uint64_t *numbers, uint32_t count, uint64_t value)
{
    uint32_t lo = 0;
    while (count > 1) {
        uint32_t half = count / 2;
        lo += numbers[lo + half] <= value ? half : 0;
        count -= half;
    }
    return lo;
}

BG_HD bg_part_tile bg_part_tile_at(const bg_part_job *job, uint32_t stripe, uint64_t start)
{
    bg_part_tile tile = {NULL, start, 0, stripe, 0, 0, job->num_partitions};
    uint64_t stop = bg_lesser((stripe + 1) * job->stripe_rows, job->num_rows);
    if (start >= stop)
        return tile;
    uint32_t chunk = bg_part_search(job->chunk_starts, job->num_chunks, start);
    stop = bg_lesser(bg_lesser(stop, job->chunk_starts[chunk + 1]), start + job->tile_rows);
    if (job->rule == BG_BY_SPLITS) {
        uint32_t first = bg_part_search(job->bounds, job->num_partitions, start);
        uint32_t most = (uint32_t)bg_lesser(job->num_partitions - first, BG_PART_BUCKETS);
        stop = bg_lesser(stop, job->bounds[first + most]);
        tile.first_partition = first;
        tile.num_partitions = bg_part_search(job->bounds + first, most, stop - 1) + 1;
    }
    tile.arrays = job->arrays + (uint64_t)chunk * job->num_fields;
    tile.in_chunk = start - job->chunk_starts[chunk];
    tile.rows = (uint32_t)(stop - start);
    return tile;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `tile` is a name */
#define BG_EACH_TILE(tile, job, number) \
    for (bg_part_tile tile = bg_part_tile_at(job, number, (number) * (job)->stripe_rows); \
         tile.rows; tile = bg_part_tile_at(job, tile.stripe, tile.start + tile.rows))
/* NOLINTEND(bugprone-macro-parentheses) */

/* A stripe's cells lie together, since one block uses them all. With splits the pitch is only 1.
 * Stripes and partitions then both ascend with the rows, so `stripe + partition` differs for every
 * pair that has rows, and the other pairs need no cell. */
BG_HD bg_part_cell *bg_part_cell_of(const bg_part_job *job, uint32_t counter, uint32_t partition,
                                    uint32_t stripe)
{
    return job->cells + counter * job->cells_per_counter + stripe * job->cell_pitch + partition;
}

/* The stripes in which a partition has cells. */
BG_HD bg_part_range bg_part_stripes_of(const bg_part_job *job, uint32_t partition)
{
    bg_part_range stripes = {0, job->num_stripes};
    if (job->rule == BG_BY_SPLITS) {
        uint64_t start = job->bounds[partition], stop = job->bounds[partition + 1];
        stripes.lo = start / job->stripe_rows;
        stripes.hi = start == stop ? stripes.lo : (stop - 1) / job->stripe_rows + 1;
    }
    return stripes;
}

/* What the count pass found for a cell. */
BG_HD uint64_t bg_part_counted(const bg_part_job *job, uint32_t counter, uint32_t partition,
                               uint32_t stripe)
{
    uint64_t count = bg_part_cell_of(job, counter, partition, stripe)->left;
    if (count <= BG_PART_MAX_COUNT)
        return count;
    bg_part_report(job, BG_PART_FAULT_TOO_LARGE, 0);
    return 0;
}

/* The bytes of some strings. The last offset bounds a buffer whose size is unknown. */
BG_HD bg_part_range bg_part_string_range(const bg_part_job *job, const bg_part_array *array,
                                         uint32_t field, uint64_t width, bg_part_range items)
{
    bg_part_range none = {0, 0};
    bg_part_range bytes = {bg_part_offset(array->values, items.lo, width),
                           bg_part_offset(array->values, items.hi, width)};
    if (bytes.lo == bytes.hi)
        return none;
    if (bytes.lo < bytes.hi && bytes.hi <= array->data_size &&
        bytes.hi <= bg_part_offset(array->values, array->offset + array->length, width))
        return bytes;
    bg_part_report(job, BG_PART_FAULT_OFFSETS, field);
    return none;
}

BG_HD bg_part_buffer bg_part_view(const bg_part_job *job, const bg_part_array *array,
                                  uint32_t field, uint64_t at)
{
    const uint8_t *view = array->values + 16 * at;
    bg_part_buffer bytes = {view + 4, 0};
    uint64_t size = bg_part_is_valid(array, at) ? bg_part_integer(view, 0, 4, false) : 0;
    if (size <= BG_PART_INLINE_VIEW) {
        bytes.size = size;
        return bytes;
    }
    uint64_t index = bg_part_integer(view, 2, 4, false),
             offset = bg_part_integer(view, 3, 4, false);
    if ((size | offset) > INT32_MAX || index >= array->data_size ||
        offset + size > job->buffers[array->first_buffer + index].size) {
        bg_part_report(job, BG_PART_FAULT_VIEW, field);
        return bytes;
    }
    bytes.data = job->buffers[array->first_buffer + index].data + offset;
    bytes.size = size;
    return bytes;
}

/* The first run from `run` on that ends after `position`, or the number of runs. */
BG_HD uint64_t bg_part_find_run(const bg_part_array *ends, uint64_t width, uint64_t run,
                                uint64_t position)
{
    for (uint64_t stop = ends->length; run < stop;) {
        uint64_t middle = run + (stop - run) / 2;
        if ((int64_t)bg_part_offset(ends->values, ends->offset + middle, width) > (int64_t)position)
            stop = middle;
        else
            run = middle + 1;
    }
    return run;
}

/* The positions in `child` that belong to `items` of `parent`, of which there is at least one, and
 * exactly one for a list view, a dense union or a dictionary. */
BG_HD bg_part_range bg_part_descend(const bg_part_job *job, const bg_part_array *arrays,
                                    uint32_t parent, uint32_t child, bg_part_range items)
{
    const bg_part_field *field = &job->fields[parent];
    const bg_part_array *array = &arrays[parent];
    bg_part_range none = {0, 0}, below = items;
    bg_part_fault fault = BG_PART_FAULT_OFFSETS;
    switch (field->shape) {
    case BG_SHAPE_FIXED_LIST:
        below.lo *= field->width;
        below.hi *= field->width;
        break;
    case BG_SHAPE_LIST:
        below.lo = bg_part_offset(array->values, items.lo, field->width);
        below.hi = bg_part_offset(array->values, items.hi, field->width);
        break;
    case BG_SHAPE_LIST_VIEW:
        if (!bg_part_is_valid(array, items.lo))
            return none;
        below.lo = bg_part_offset(array->values, items.lo, field->width);
        below.hi = below.lo + bg_part_offset(array->data, items.lo, field->width);
        break;
    case BG_SHAPE_DENSE_UNION:
        if (array->values[items.lo] != job->fields[child].type_id)
            return none;
        below.lo = bg_part_offset(array->data, items.lo, 4);
        below.hi = below.lo + 1;
        break;
    case BG_SHAPE_RUN_END: {
        uint64_t width = job->fields[parent + 1].width;
        below.lo = bg_part_find_run(array + 1, width, 0, items.lo);
        below.hi = 1 + (items.hi - items.lo == 1
                            ? below.lo
                            : bg_part_find_run(array + 1, width, below.lo, items.hi - 1));
        fault = BG_PART_FAULT_RUN_ENDS;
        break;
    }
    case BG_SHAPE_DICTIONARY:
        below.lo =
            bg_part_integer(array->values, items.lo, field->width, field->value == BG_VALUE_SIGNED);
        below.hi = below.lo + 1;
        fault = BG_PART_FAULT_INDEX;
        break;
    default:
        break;
    }
    if (below.lo == below.hi)
        return none;
    if (below.lo > below.hi || below.hi > arrays[child].length) {
        bg_part_report(job, fault, parent);
        return none;
    }
    below.lo += arrays[child].offset;
    below.hi += arrays[child].offset;
    return below;
}

/* Visits the items that one row has in a task's field. They are one range, unless a list view or a
 * dense union lies on the way: each of those leaves the rest of its items on the stack. */
typedef struct bg_part_walk {
    bg_part_range items;
    uint32_t height;
    bool has_begun;
    uint8_t levels[BG_PART_STACK_DEPTH];
    bg_part_range stack[BG_PART_STACK_DEPTH];
} bg_part_walk;

BG_HD void bg_part_walk_start(bg_part_walk *walk, const bg_part_job *job,
                              const bg_part_array *arrays, const bg_part_task *task, uint64_t row)
{
    walk->items.lo = arrays[job->paths[task->path]].first + row * task->scale;
    walk->items.hi = walk->items.lo + task->scale;
    walk->height = 0;
    walk->has_begun = false;
}

/* Sets `walk->items` to the next range, which is not empty. */
BG_HD bool bg_part_walk_next(bg_part_walk *walk, const bg_part_job *job,
                             const bg_part_array *arrays, const bg_part_task *task)
{
    const uint32_t *path = job->paths + task->path;
    bg_part_range items = walk->items;
    do {
        uint32_t level = 0;
        if (walk->has_begun) {
            if (!walk->height)
                return false;
            items = walk->stack[--walk->height];
            level = walk->levels[walk->height];
        }
        walk->has_begun = true;
        for (; level < task->depth && items.lo < items.hi; level++) {
            uint8_t shape = job->fields[path[level]].shape;
            if ((shape == BG_SHAPE_LIST_VIEW || shape == BG_SHAPE_DENSE_UNION) &&
                items.hi - items.lo > 1) {
                bg_part_range rest = {items.lo + 1, items.hi};
                walk->levels[walk->height] = (uint8_t)level;
                walk->stack[walk->height++] = rest;
                items.hi = rest.lo;
            }
            items = bg_part_descend(job, arrays, path[level], path[level + 1], items);
        }
    } while (items.lo == items.hi);
    walk->items = items;
    return true;
}

#endif
