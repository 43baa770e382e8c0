/* A piece gathers from anywhere but writes one run of bytes. So a target is cut into its runs, and
 * the source is read in the order in which the target lies in memory. */
#include "pack/fill.h"

#include "base/checked.h"
#include "base/memory.h"
#include "pack/program.h"

/* Each run costs a piece, and on a GPU a block of threads. */
#define MOST_RUNS ((uint64_t)1 << 20)

/* The axes of more than one element, from the target's longest stride to its shortest. */
typedef struct order {
    uint64_t width, elements;
    uint64_t run; /* the elements of the last axes, which have no gaps between them */
    uint32_t rank, outer_rank; /* the first `outer_rank` axes step from run to run */
    bg_piece_axis to[BG_MAX_RANK], from[BG_MAX_RANK]; /* strides are in bytes */
} order;

static void find_order(const DLTensor *to, const int64_t *from_strides, order *o)
{
    *o = (order){.width = (uint64_t)to->dtype.bits * to->dtype.lanes / 8, .elements = 1, .run = 1};
    for (int axis = to->ndim - 1; axis >= 0; o->elements *= (uint64_t)to->shape[axis--]) {
        uint64_t extent = (uint64_t)to->shape[axis];
        if (extent == 1)
            continue;
        uint64_t step = to->strides ? (uint64_t)to->strides[axis] : o->elements;
        int64_t stride = (int64_t)(step * o->width);
        uint32_t at = o->rank++;
        for (; at && o->to[at - 1].stride < stride; at--) {
            o->to[at] = o->to[at - 1];
            o->from[at] = o->from[at - 1];
        }
        o->to[at] = (bg_piece_axis){.extent = extent, .stride = stride};
        o->from[at] = (bg_piece_axis){
            .extent = extent, .stride = from_strides ? from_strides[axis] * (int64_t)o->width : 0};
    }
    o->outer_rank = o->rank;
    while (o->outer_rank && (uint64_t)o->to[o->outer_rank - 1].stride == o->run * o->width)
        o->run *= o->to[--o->outer_rank].extent;
}

barge_status bg_fill_check(const DLTensor *to, barge_error *err)
{
    order o;
    find_order(to, NULL, &o);
    if (o.elements == 0)
        return BARGE_OK;
    uint64_t span = o.run * o.width;
    for (uint32_t axis = o.outer_rank; axis--;) {
        if (o.to[axis].stride < (int64_t)span)
            return bg_fail(err, BARGE_UNSUPPORTED, "its elements overlap, or it is reversed");
        span += (uint64_t)o.to[axis].stride * (o.to[axis].extent - 1);
    }
    if (o.elements / o.run > MOST_RUNS)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "its strides leave more than a million gaps; give a contiguous tensor");
    return BARGE_OK;
}

static uint8_t *start_of(const DLTensor *tensor)
{
    return (uint8_t *)((uintptr_t)tensor->data + tensor->byte_offset);
}

static uint64_t offset_of_run(const bg_piece_axis *axes, uint32_t rank, uint64_t run)
{
    uint64_t offset = 0;
    for (; rank--; run /= axes[rank].extent)
        offset += run % axes[rank].extent * (uint64_t)axes[rank].stride;
    return offset;
}

static bool has_runs_in_source(const order *o)
{
    uint64_t step = o->width;
    for (uint32_t axis = o->rank; axis > o->outer_rank; step *= o->from[axis].extent)
        if ((uint64_t)o->from[--axis].stride != step)
            return false;
    return true;
}

/* `from` is a kernel address, and `to` counts from the start of the program's buffer. */
static barge_status add_runs(bg_program *program, const order *o, const uint8_t *from, uint64_t to,
                             barge_error *err)
{
    bool is_copy = has_runs_in_source(o);
    bg_detail detail = {.count = o->width, .table_size = o->rank - o->outer_rank};
    if (!is_copy) {
        BG_TRY(
            bg_program_add_table(program, detail.table_size, sizeof *o->from, &detail.table, err));
        memcpy(program->tables + detail.table, o->from + o->outer_rank,
               detail.table_size * sizeof *o->from);
    }
    uint64_t sizes = o->width | to | 8;
    for (uint64_t run = 0; run < o->elements / o->run; run++) {
        bg_piece piece = {.kind = is_copy ? BG_PIECE_COPY : BG_PIECE_STRIDED,
                          .from = from + offset_of_run(o->from, o->outer_rank, run),
                          .to = to + offset_of_run(o->to, o->outer_rank, run),
                          .count = is_copy ? o->run * o->width : o->run,
                          .from_width = (uint8_t)(sizes & (0 - sizes)),
                          .to_width = 1};
        BG_TRY(bg_program_add(program, &piece, is_copy ? NULL : &detail, err));
    }
    return BARGE_OK;
}

static bool is_empty(const DLTensor *tensor)
{
    for (int axis = 0; axis < tensor->ndim; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    return false;
}

static bool is_for(const bg_fill *fill, const bg_device *device)
{
    return fill->to_device == device && !is_empty(fill->to);
}

/* Fills the targets that are on `device`. The program's buffer starts at the lowest of them, and
 * is aligned as a packed one would be. */
static barge_status launch(bg_device *device, const bg_fill *fills, size_t count, barge_error *err)
{
    BG_SCOPED(bg_program_free) bg_program program = {.device = device};
    uint8_t *buffer = NULL;
    uintptr_t base = UINTPTR_MAX;
    for (const bg_fill *fill = fills; fill < fills + count; fill++) {
        uintptr_t start = (uintptr_t)start_of(fill->to);
        uint8_t *aligned = (uint8_t *)(start - start % BG_PACK_ALIGNMENT);
        if (is_for(fill, device) && (uintptr_t)bg_program_address(&program, aligned) < base) {
            buffer = aligned;
            base = (uintptr_t)bg_program_address(&program, aligned);
        }
    }
    uint64_t size = 0;
    for (const bg_fill *fill = fills; fill < fills + count; fill++) {
        if (!is_for(fill, device))
            continue;
        order o;
        find_order(fill->to, fill->from->strides, &o);
        uint64_t to = (uintptr_t)bg_program_address(&program, start_of(fill->to)) - base;
        BG_TRY(add_runs(&program, &o, bg_program_address(&program, start_of(fill->from)), to, err));
        size += o.elements * o.width;
    }
    return bg_program_run(&program, buffer, size, err);
}

/* A target that is laid out otherwise than its source needs that source on its own device first. */
static barge_status fill_across(bg_device *device, const bg_fill *fill, barge_error *err)
{
    order o;
    find_order(fill->to, fill->from->strides, &o);
    uint64_t size = o.elements * o.width;
    if (o.outer_rank == 0 && has_runs_in_source(&o))
        return bg_copy(fill->to_device, start_of(fill->to), device, start_of(fill->from), size,
                       err);
    BG_SCOPED(bg_pooled_free_at) bg_pooled *block = NULL;
    BG_TRY(bg_pooled_create(fill->to_device, size, 1, &block, err));
    BG_TRY(bg_copy(fill->to_device, block->data, device, start_of(fill->from), size, err));
    DLTensor moved = *fill->from;
    moved.data = block->data;
    moved.byte_offset = 0;
    bg_fill local = {.from = &moved, .to = fill->to, .to_device = fill->to_device};
    return launch(fill->to_device, &local, 1, err);
}

barge_status bg_fill_run(bg_device *device, const bg_fill *fills, size_t count, barge_error *err)
{
    BG_TRY(launch(device, fills, count, err));
    for (const bg_fill *fill = fills; fill < fills + count; fill++)
        if (fill->to_device != device && !is_empty(fill->to))
            BG_TRY(fill_across(device, fill, err));
    return BARGE_OK;
}
