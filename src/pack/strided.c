/* Planning the copy of a tensor whose elements are not in row-major order. */
#include "pack/planner.h"

#include "base/checked.h"

/* Whether the span's elements are the tensor's, and all of the tensor lies in its buffer. */
static bool is_within_buffer(const bg_span *span, const bg_axis *axes, uint64_t width)
{
    uint64_t elements = 1, before = 0, after = width;
    for (uint32_t i = 0; i < span->array->rank; i++) {
        bool is_reversed = axes[i].stride < 0;
        uint64_t step = is_reversed ? 0 - (uint64_t)axes[i].stride : (uint64_t)axes[i].stride;
        uint64_t reach, *side = is_reversed ? &before : &after;
        if (axes[i].extent == 0 || !bg_multiply(elements, axes[i].extent, &elements) ||
            !bg_multiply(axes[i].extent - 1, step, &reach) || !bg_add(*side, reach, side))
            return false;
    }
    bg_buffer buffer = bg_span_buffer(span, 1);
    return buffer.data && elements <= INT64_MAX && bg_within(span->start, span->length, elements) &&
           before <= span->array->origin &&
           bg_within(span->array->origin, after, bg_min(buffer.size, INT64_MAX));
}

/* Drops axes of one element, and joins those that step as one. Leaves at least one. */
static uint32_t simplify(const bg_axis *axes, uint32_t rank, uint64_t width, bg_piece_axis *simple)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < rank; i++) {
        bg_piece_axis axis = {.extent = axes[i].extent, .stride = axes[i].stride};
        int64_t reach;
        if (axis.extent == 1)
            continue;
        if (count && !__builtin_mul_overflow(axis.stride, axis.extent, &reach) &&
            reach == simple[count - 1].stride)
            axis.extent *= simple[--count].extent;
        simple[count++] = axis;
    }
    if (count == 0)
        simple[count++] = (bg_piece_axis){.extent = 1, .stride = (int64_t)width};
    return count;
}

barge_status bg_plan_strided(bg_plan *plan, uint32_t field, const bg_span *span, uint64_t to,
                             barge_error *err)
{
    const bg_axis *axes = span->source->axes + span->array->first_axis;
    uint64_t width = plan->schema.fields[field].width;
    if (!is_within_buffer(span, axes, width))
        return bg_fail_column(err, &plan->schema, field,
                              "its shape and strides overrun its buffer, or do not cover its rows");
    bg_program *program = &plan->program;
    bg_piece_axis simple[BG_MAX_RANK];
    bg_detail detail = {.first = span->start, .count = width};
    detail.table_size = simplify(axes, span->array->rank, width, simple);
    bg_piece piece = bg_span_piece(plan, field, span, BG_PIECE_STRIDED);
    piece.from = bg_program_address(program, bg_span_buffer(span, 1).data) + span->array->origin;
    piece.to = to;
    if (detail.table_size == 1 && simple[0].stride == (int64_t)width) {
        piece.kind = BG_PIECE_COPY;
        piece.from += span->start * width;
        piece.count *= width;
        piece.to_width = 1;
        return bg_program_add(program, &piece, NULL, err);
    }
    piece.from_width = (uint8_t)bg_min(width & (0 - width), 8);
    BG_TRY(bg_program_add_table(program, detail.table_size, sizeof *simple, &detail.table, err));
    memcpy(program->tables + detail.table, simple, detail.table_size * sizeof *simple);
    return bg_program_add(program, &piece, &detail, err);
}
