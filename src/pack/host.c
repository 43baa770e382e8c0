/* The host's executor. */
#include "pack/program.h"

#include "kernels/pack_views.h"

static void compact_views(bg_job job, uint64_t tile, bg_tally *tally)
{
    uint64_t place = bg_views_tile_start(job, tile), limit = bg_views_tile_start(job, tile + 1);
    uint64_t end = bg_lesser(job.piece->count, (tile + 1) * BG_TILE_VIEWS);
    for (uint64_t row = tile * BG_TILE_VIEWS; row < end; row++) {
        bg_string_view view = bg_read_view(job, row, tally);
        bg_write_view(job, row, &view, place);
        if (view.size && place + view.size <= limit)
            memcpy(bg_views_target(job, place), view.bytes, view.size);
        place += view.size;
    }
    if (place != limit)
        bg_tally_fault(tally, end - 1, BG_FAULT_CHANGED);
}

static void run_tiles(bg_job job, bg_tally *tallies)
{
    const bg_piece *piece = job.piece;
    for (uint64_t tile = 0, tiles = bg_piece_tiles(piece); tile < tiles; tile++) {
        bg_tally tally = {0};
        if (piece->kind != BG_PIECE_VIEWS)
            bg_pack_items(job, tile, 0, 1, &tally);
        else if (bg_views_are_compacted(job))
            compact_views(job, tile, &tally);
        else
            bg_pack_views_in_place(job, tile, 0, 1, &tally);
        if (piece->kind >= BG_PIECE_BITS)
            tallies[piece->first_tally + tile] = tally;
    }
}

void bg_pack_on_host(const void *parameters)
{
    const bg_pack_parameters *all = parameters;
    bg_job job = {bg_pack_pieces(all), bg_pack_tables(all), all->buffer};
    for (uint32_t left = all->num_pieces; left; left--, job.piece++) {
        const bg_piece *piece = job.piece;
        if (piece->kind == BG_PIECE_COPY)
            memcpy(job.buffer + piece->to, piece->from, piece->count);
        else if (piece->kind == BG_PIECE_ZERO)
            memset(job.buffer + piece->to, 0, piece->count);
        else
            run_tiles(job, all->tallies);
        if (piece->flags & BG_PIECE_PADS) {
            uint64_t end = bg_job_end(job);
            memset(job.buffer + end, 0, bg_padding_after(end));
        }
    }
}
