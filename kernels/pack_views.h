/* What a piece of string views does with one row. Both executors run this code.
 *
 * The bytes of long views move to `second_to + base` and on. Without BG_PIECE_MAPPED they go there
 * in row order, and the detail's `first` is a table of where each tile's bytes start, with one more
 * entry for the end. With it, other pieces copy the data buffers whole. */
#ifndef BG_KERNELS_PACK_VIEWS_H
#define BG_KERNELS_PACK_VIEWS_H

#include "kernels/pack_items.h"

typedef struct bg_string_view {
    uint64_t words[2];
    const uint8_t *bytes; /* of a long view */
    uint64_t size; /* of `bytes`; 0 for a short view */
    uint64_t place; /* of `bytes`, were the buffers to be joined */
} bg_string_view;

BG_HD bg_pack_fault bg_check_view(bg_piece_job job, uint64_t row, const bg_string_view *view)
{
    const uint8_t *record = job.piece->from + row * 16;
    uint32_t size = (uint32_t)view->words[0];
    bool is_canonical = view->size ? bg_read_unsigned(view->bytes, 0, 4) == view->words[0] >> 32
                                   : view->words[0] == bg_read_unsigned(record, 0, 8) &&
                                         view->words[1] == bg_read_unsigned(record, 1, 8);
    if (!is_canonical)
        return BG_FAULT_VIEW_FORM;
    if (job.piece->flags & BG_PIECE_TEXT &&
        !bg_is_text(view->size ? view->bytes : record + 4, size))
        return BG_FAULT_TEXT;
    return BG_FAULT_NONE;
}

/* A row that is null or faulty reads as the empty string. */
BG_HD bg_string_view bg_read_view(bg_piece_job job, uint64_t row, bg_tally *tally)
{
    const bg_detail *detail = bg_job_detail(job);
    bg_string_view view = {{0, 0}, NULL, 0, 0};
    if (!bg_row_is_valid(detail, row))
        return view;
    uint64_t head = bg_read_unsigned(job.piece->from, 2 * row, 8);
    uint64_t tail = bg_read_unsigned(job.piece->from, 2 * row + 1, 8);
    uint64_t size = (uint32_t)head, index = (uint32_t)tail, offset = tail >> 32;
    if (size <= BG_VIEW_INLINE) {
        view.words[0] = head & bg_low_bits(32 + 8 * size);
        view.words[1] = size > 4 ? tail & bg_low_bits(8 * (size - 4)) : 0;
    } else {
        const bg_view_buffer *buffers = (const bg_view_buffer *)(job.tables + detail->table);
        if ((size | offset) >> 31 || index >= detail->table_size ||
            offset + size > buffers[index].size) {
            bg_tally_fault(tally, row, BG_FAULT_VIEW_RANGE);
            return view;
        }
        view.words[0] = head;
        view.bytes = buffers[index].data + offset;
        view.size = size;
        view.place = buffers[index].base + offset;
        tally->sum += size;
        tally->high = bg_greater(tally->high, size);
    }
    bg_pack_fault fault =
        job.piece->flags & BG_PIECE_STRICT ? bg_check_view(job, row, &view) : BG_FAULT_NONE;
    if (fault)
        bg_tally_fault(tally, row, fault);
    return view;
}

/* `place` is where a long view's bytes go among those of the piece. */
BG_HD void bg_write_view(bg_piece_job job, uint64_t row, const bg_string_view *view, uint64_t place)
{
    uint64_t *words = (uint64_t *)(job.buffer + job.piece->to) + 2 * row;
    place += bg_job_detail(job)->base;
    words[0] = view->words[0];
    words[1] = view->size ? place / BG_VIEW_WINDOW | place % BG_VIEW_WINDOW << 32 : view->words[1];
}

BG_HD bool bg_views_are_compacted(bg_piece_job job)
{
    return job.buffer && !(job.piece->flags & BG_PIECE_MAPPED);
}

BG_HD uint64_t bg_views_tile_start(bg_piece_job job, uint64_t tile)
{
    return job.tables[bg_job_detail(job)->first + tile];
}

BG_HD uint8_t *bg_views_target(bg_piece_job job, uint64_t place)
{
    return bg_job_second(job) + bg_job_detail(job)->base + place;
}

/* One thread's share of a tile whose bytes stay where they are. */
BG_HD void bg_pack_views_in_place(bg_piece_job job, uint64_t tile, uint32_t lane, uint32_t lanes,
                                  bg_tally *tally)
{
    uint64_t end = bg_lesser(job.piece->count, (tile + 1) * BG_TILE_VIEWS);
    for (uint64_t row = tile * BG_TILE_VIEWS + lane; row < end; row += lanes) {
        bg_string_view view = bg_read_view(job, row, tally);
        if (job.buffer)
            bg_write_view(job, row, &view, view.place);
    }
}

#endif
