/* Checked access to the buffers of a span. */
#include "pack/planner.h"

#include "base/checked.h"

#include <inttypes.h>

barge_status bg_span_items(const bg_plan *plan, uint32_t field, const bg_span *span, uint32_t slot,
                           uint64_t first, uint64_t count, uint64_t width, const uint8_t **items,
                           barge_error *err)
{
    bg_buffer buffer = bg_span_buffer(span, slot);
    uint64_t end;
    if (!bg_add(first, count, &end) || !bg_multiply(end, width, &end) || end > INT64_MAX)
        return bg_fail_column(err, &plan->schema, field, "buffer %u would pass 2^63 bytes", slot);
    if (!buffer.data)
        return bg_fail_column(err, &plan->schema, field,
                              "buffer %u is missing, but must hold %" PRIu64 " bytes", slot, end);
    if (end > buffer.size)
        return bg_fail_column(err, &plan->schema, field,
                              "its rows overrun buffer %u, which has %" PRIu64
                              " bytes but must hold %" PRIu64,
                              slot, buffer.size, end);
    *items = bg_program_address(&plan->program, buffer.data) + first * width;
    return BARGE_OK;
}

barge_status bg_span_validity(const bg_plan *plan, uint32_t field, const bg_span *span,
                              bg_detail *detail, barge_error *err)
{
    int64_t nulls = span->array->null_count;
    if (nulls == 0 || (nulls < 0 && !bg_span_buffer(span, 0).data))
        return BARGE_OK;
    detail->validity_bit = span->start % 8;
    return bg_span_items(plan, field, span, 0, span->start / 8,
                         (span->start % 8 + span->length + 7) / 8, 1, &detail->validity, err);
}

barge_status bg_span_views(const bg_plan *plan, uint32_t field, const bg_span *span,
                           bg_program *program, bg_piece *piece, bg_detail *detail,
                           barge_error *err)
{
    bool is_list = plan->schema.fields[field].layout == BG_LAYOUT_LIST_VIEW;
    uint8_t width = bg_span_width(plan, field, span);
    *piece = bg_span_piece(plan, field, span, is_list ? BG_PIECE_LIST_VIEWS : BG_PIECE_VIEWS);
    piece->from_width = piece->to_width = width;
    *detail = (bg_detail){0};
    BG_TRY(bg_span_validity(plan, field, span, detail, err));
    BG_TRY(
        bg_span_items(plan, field, span, 1, span->start, span->length, width, &piece->from, err));
    if (is_list)
        return bg_span_items(plan, field, span, 2, span->start, span->length, width,
                             &detail->second, err);
    return bg_program_add_view_buffers(program,
                                       span->source->buffers + span->array->first_buffer + 2,
                                       span->array->num_buffers - 2, detail, err);
}
