/* What each kind of piece does with one item. Both executors run this code. */
#ifndef BG_KERNELS_PACK_ITEMS_H
#define BG_KERNELS_PACK_ITEMS_H

#include "kernels/pack_access.h"

BG_HD void bg_tally_fault(bg_tally *tally, uint64_t item, bg_pack_fault fault)
{
    tally->inverted_fault = bg_greater(tally->inverted_fault, ~(item << 8 | fault));
}

BG_HD void bg_tally_range(bg_tally *tally, uint64_t low, uint64_t high)
{
    tally->inverted_low = bg_greater(tally->inverted_low, ~low);
    tally->high = bg_greater(tally->high, high);
}

BG_HD void bg_put_item(bg_piece_job job, uint64_t item, uint64_t value)
{
    if (job.buffer)
        bg_write_integer(job.buffer + job.piece->to, item, job.piece->to_width, value);
}

/* `item` counts the piece's own words. The last one takes its rest from the pieces that follow. */
BG_HD void bg_pack_word(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    uint64_t index = bg_first_word(piece) + item, first = index * 64 - piece->to;
    uint64_t word = bg_read_bits(piece, first);
    for (uint64_t have = piece->count - first; have < 64 && piece->flags & BG_PIECE_CONTINUES;
         have += piece->count)
        word |= bg_read_bits(++piece, 0) << have;
    tally->sum += bg_count_ones(word);
    if (job.buffer)
        ((uint64_t *)job.buffer)[index] = word;
}

BG_HD void bg_pack_offset(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    const bg_detail *detail = bg_job_detail(job);
    bool closes = item + 1 == piece->count && piece->flags & BG_PIECE_CLOSES;
    uint64_t start = bg_read_signed(piece->from, item, piece->from_width);
    uint64_t end = closes ? start : bg_read_signed(piece->from, item + 1, piece->from_width);
    if ((int64_t)start > (int64_t)end)
        bg_tally_fault(tally, item, BG_FAULT_OFFSET_ORDER);
    else if (start - detail->first > detail->count || end - detail->first > detail->count)
        bg_tally_fault(tally, item, BG_FAULT_OFFSET_RANGE);
    else if (piece->flags & BG_PIECE_TEXT && start < end && bg_row_is_valid(detail, item) &&
             !bg_is_text(detail->second + start, end - start))
        bg_tally_fault(tally, item, BG_FAULT_TEXT);
    else
        bg_put_item(job, item, start - detail->first + detail->base);
}

/* Whether a piece writes offsets that keep their width. Executors rebase those many at a time.
 * Their range came from the source, so it fits that width. */
BG_HD bool bg_offsets_are_plain(bg_piece_job job)
{
    const bg_piece *piece = job.piece;
    return piece->kind == BG_PIECE_OFFSETS && job.buffer && piece->from_width == piece->to_width;
}

/* A null or empty list points nowhere, so that it keeps no items of the child alive. */
BG_HD void bg_pack_list_view(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    const bg_detail *detail = bg_job_detail(job);
    bool is_strict = piece->flags & BG_PIECE_STRICT;
    uint64_t size = bg_read_signed(detail->second, item, piece->from_width), start = 0;
    if (!is_strict && !bg_row_is_valid(detail, item))
        size = 0;
    if (size || is_strict)
        start = bg_read_signed(piece->from, item, piece->from_width) - detail->first;
    if (start > detail->count || size > detail->count - start) {
        bg_tally_fault(tally, item, BG_FAULT_OFFSET_RANGE);
        return;
    }
    if (size)
        bg_tally_range(tally, start, start + size);
    tally->sum += size;
    bg_put_item(job, item, start + detail->base);
    if (job.buffer)
        bg_write_integer(bg_job_second(job), item, piece->to_width, size);
}

BG_HD void bg_pack_index(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    const bg_detail *detail = bg_job_detail(job);
    uint64_t index = piece->flags & BG_PIECE_SIGNED
                         ? bg_read_signed(piece->from, item, piece->from_width)
                         : bg_read_unsigned(piece->from, item, piece->from_width);
    if (index >= detail->count) {
        if (bg_row_is_valid(detail, item))
            bg_tally_fault(tally, item, BG_FAULT_INDEX);
        index = 0;
    } else if (piece->flags & BG_PIECE_MAPPED) {
        index = ((const uint32_t *)(job.tables + detail->table))[index];
    }
    bg_put_item(job, item, index);
}

BG_HD void bg_pack_union_row(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_detail *detail = bg_job_detail(job);
    const bg_union_member *members = (const bg_union_member *)(job.tables + detail->table);
    uint64_t id = bg_read_unsigned(detail->second, item, 1);
    if (id >= detail->table_size || !members[id].is_known) {
        bg_tally_fault(tally, item, BG_FAULT_TYPE_ID);
        return;
    }
    if (job.buffer)
        bg_job_second(job)[item] = (uint8_t)id;
    if (!job.piece->from)
        return;
    uint64_t offset = bg_read_signed(job.piece->from, item, 4) - members[id].first;
    if (offset >= members[id].count)
        bg_tally_fault(tally, item, BG_FAULT_OFFSET_RANGE);
    else
        bg_put_item(job, item, offset + members[id].base);
}

BG_HD void bg_find_member(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_detail *detail = bg_job_detail(job);
    if (bg_read_unsigned(detail->second, item, 1) != detail->first)
        return;
    uint64_t offset = bg_read_signed(job.piece->from, item, 4);
    if (offset >= detail->count)
        bg_tally_fault(tally, item, BG_FAULT_OFFSET_RANGE);
    else
        bg_tally_range(tally, offset, offset + 1);
}

/* The detail's range is of rows. The last run is cut at its end. */
BG_HD void bg_pack_run_end(bg_piece_job job, uint64_t item, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    const bg_detail *detail = bg_job_detail(job);
    int64_t first = (int64_t)detail->first, stop = first + (int64_t)detail->count;
    int64_t end = (int64_t)bg_read_signed(piece->from, item, piece->from_width);
    int64_t start =
        item ? (int64_t)bg_read_signed(piece->from, item - 1, piece->from_width) : first;
    if (end <= start || end <= first || (job.buffer && start >= stop))
        bg_tally_fault(tally, item, BG_FAULT_RUN_ORDER);
    else if (item + 1 == piece->count && end < stop)
        bg_tally_fault(tally, item, BG_FAULT_RUN_SHORT);
    else
        bg_put_item(job, item, bg_lesser(end, stop) - detail->first + detail->base);
}

/* The first run that ends after `row`, or the number of runs. Of a table on disk, only the run ends
 * that this very search looks at have been read: see src/pack/slice.c. */
BG_HD uint64_t bg_run_of(const bg_piece *piece, uint64_t row)
{
    uint64_t low = 0;
    for (uint64_t high = piece->to; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if ((int64_t)bg_read_signed(piece->from, middle, piece->from_width) > (int64_t)row)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

BG_HD void bg_find_runs(bg_piece_job job, bg_tally *tally)
{
    const bg_detail *detail = bg_job_detail(job);
    uint64_t first = bg_run_of(job.piece, detail->first);
    uint64_t last = bg_run_of(job.piece, detail->first + detail->count - 1);
    if (last == job.piece->to)
        bg_tally_fault(tally, 0, BG_FAULT_RUN_SHORT);
    else
        bg_tally_range(tally, first, last + 1);
}

BG_HD void bg_find_ends(const bg_piece *piece, bg_tally *tally)
{
    tally->inverted_low = ~bg_read_signed(piece->from, 0, piece->from_width);
    tally->high = bg_read_signed(piece->from, piece->to, piece->from_width);
}

/* Where element `index` of a tensor is. */
BG_HD const uint8_t *bg_strided_element(bg_piece_job job, uint64_t index)
{
    const bg_detail *detail = bg_job_detail(job);
    const bg_piece_axis *axes = (const bg_piece_axis *)(job.tables + detail->table);
    int64_t offset = 0;
    for (uint32_t axis = detail->table_size - 1; axis; axis--) {
        uint64_t extent = axes[axis].extent;
        uint64_t above =
            (index | extent) >> 32 ? index / extent : (uint32_t)index / (uint32_t)extent;
        offset += (int64_t)(index - above * extent) * axes[axis].stride;
        index = above;
    }
    return job.piece->from + (offset + (int64_t)index * axes[0].stride);
}

/* The detail's `count` is an element's size, and `from_width` the largest word that divides it. */
BG_HD void bg_pack_element(bg_piece_job job, uint64_t item)
{
    const bg_detail *detail = bg_job_detail(job);
    const uint8_t *from = bg_strided_element(job, detail->first + item);
    uint8_t *to = job.buffer + job.piece->to + item * detail->count;
    uint32_t word = job.piece->from_width;
    for (uint64_t at = 0; at < detail->count; at += word)
        bg_write_integer(to + at, 0, word, bg_read_unsigned(from + at, 0, word));
}

/* One thread's share of a tile, for all kinds but bytes and views. It takes item `lane`, and then
 * one in every `lanes`. */
BG_HD void bg_pack_items(bg_piece_job job, uint64_t tile, uint32_t lane, uint32_t lanes,
                         bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    uint64_t count =
        piece->kind == BG_PIECE_BITS ? bg_end_word(piece) - bg_first_word(piece) : piece->count;
    uint64_t item = tile * BG_TILE_ITEMS + lane, end = bg_lesser(count, (tile + 1) * BG_TILE_ITEMS);
#define BG_EACH_ITEM(kind, call) \
    case kind: \
        for (; item < end; item += lanes) \
            (call); \
        break
    switch (piece->kind) {
        BG_EACH_ITEM(BG_PIECE_STRIDED, bg_pack_element(job, item));
        BG_EACH_ITEM(BG_PIECE_BITS, bg_pack_word(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_OFFSETS, bg_pack_offset(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_LIST_VIEWS, bg_pack_list_view(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_INDICES, bg_pack_index(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_UNION, bg_pack_union_row(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_RUN_ENDS, bg_pack_run_end(job, item, tally));
        BG_EACH_ITEM(BG_PIECE_FIND_ENDS, bg_find_ends(piece, tally));
        BG_EACH_ITEM(BG_PIECE_FIND_RUNS, bg_find_runs(job, tally));
        BG_EACH_ITEM(BG_PIECE_FIND_MEMBER, bg_find_member(job, item, tally));
    default:
        break;
    }
#undef BG_EACH_ITEM
}

#endif
