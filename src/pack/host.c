/* The host's executor. It runs the shared logic of kernels/, with vector code where that pays. */
#include "pack/program.h"

#include "kernels/pack_views.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define CACHE_LINE 64
/* A shorter run gains nothing by going past the caches. */
#define LEAST_STREAM 4096
#define STREAM_TURN ((uint64_t)4 * CACHE_LINE)
#define MANY_PIECES 512
#define PIECES_AHEAD 8
#define PREFETCHED_BYTES 512

typedef uint32_t narrow_offsets __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint64_t wide_offsets __attribute__((vector_size(32), aligned(1), may_alias));

/* Keeps the compiler from reading again memory that a client may be changing. */
#define FORGET_MEMORY() __asm__ volatile("" ::: "memory")

#ifdef __x86_64__
/* These write whole lines without first reading them into the cache. One core has more reads in
 * flight when it follows two streams, so the two halves take turns. */
#define DEFINE_STREAM(name, instructions, vector, load, store) \
    __attribute__((target(instructions))) static void name(uint8_t *to, const uint8_t *from, \
                                                           uint64_t half) \
    { \
        for (uint64_t turn = 0; turn < 2 * half / STREAM_TURN; turn++) { \
            uint64_t start = turn % 2 * half + turn / 2 * STREAM_TURN; \
            _Pragma("GCC unroll 8") for (uint64_t i = 0; i < STREAM_TURN; i += sizeof(vector)) \
            { \
                if (i % CACHE_LINE == 0) \
                    __builtin_prefetch(from + start + i + 2 * STREAM_TURN); \
                store((vector *)(to + start + i), load((const vector *)(from + start + i))); \
            } \
        } \
    }
DEFINE_STREAM(stream_wide, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512)
DEFINE_STREAM(stream_narrow, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256)
#endif

/* memcpy bypasses the caches only when one call is large. Here many small copies may add up to a
 * large result, so the caller decides. */
static void copy_bytes(uint8_t *to, const uint8_t *from, uint64_t size, bool streams)
{
    uint64_t done = 0;
#ifdef __x86_64__
    if (streams && size >= LEAST_STREAM && __builtin_cpu_supports("avx2")) {
        uint64_t head = (0 - (uintptr_t)to) % CACHE_LINE;
        uint64_t half = (size - head) / (2 * STREAM_TURN) * STREAM_TURN;
        memcpy(to, from, head);
        (__builtin_cpu_supports("avx512f") ? stream_wide : stream_narrow)(to + head, from + head,
                                                                          half);
        done = head + 2 * half;
    }
#else
    (void)streams;
#endif
    memcpy(to + done, from + done, size - done);
}

void bg_copy_past_caches(void *to, const void *from, uint64_t size)
{
    copy_bytes(to, from, size, true);
#ifdef __x86_64__
    _mm_sfence();
#endif
}

/* Rebases `size` bytes of offsets, a multiple of a vector, each of which has one after it. */
#define DEFINE_REBASE(name, vector, item) \
    static bool name(uint8_t *to, const uint8_t *from, uint64_t size, const bg_detail *detail) \
    { \
        const item first = (item)detail->first, count = (item)detail->count; \
        const item base = (item)detail->base; \
        vector faults = {0}; \
        for (uint64_t at = 0; at < size; at += sizeof(vector)) { \
            __builtin_prefetch(from + at + 2048); \
            vector start = *(const vector *)(from + at) - first; \
            vector end = *(const vector *)(from + at + sizeof(item)) - first; \
            FORGET_MEMORY(); \
            faults |= (vector)(start > end) | (vector)(end > count); \
            *(vector *)(to + at) = start + base; \
        } \
        wide_offsets any = (wide_offsets)faults; \
        return !(any[0] | any[1] | any[2] | any[3]); \
    }
DEFINE_REBASE(rebase_narrow, narrow_offsets, uint32_t)
DEFINE_REBASE(rebase_wide, wide_offsets, uint64_t)

/* A tile with a faulty offset is done again by the general code, which names the fault. */
static void rebase_tile(bg_piece_job job, uint64_t tile, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    uint64_t first = tile * BG_TILE_ITEMS, width = piece->to_width;
    uint64_t size = bg_lesser(piece->count - 1 - first, BG_TILE_ITEMS) * width;
    size -= size % sizeof(wide_offsets);
    uint8_t *to = job.buffer + piece->to + first * width;
    const uint8_t *from = piece->from + first * width;
    bool is_good = width == 4 ? rebase_narrow(to, from, size, bg_job_detail(job))
                              : rebase_wide(to, from, size, bg_job_detail(job));
    uint64_t end = bg_lesser(piece->count, first + BG_TILE_ITEMS);
    for (uint64_t item = is_good ? first + size / width : first; item < end; item++)
        bg_pack_offset(job, item, tally);
}

/* A tile that ends well before its piece does needs none of the general code's care for ends. */
static void shift_bits(bg_piece_job job, uint64_t tile, bg_tally *tally)
{
    const bg_piece *piece = job.piece;
    uint64_t index = bg_first_word(piece) + tile * BG_TILE_ITEMS, first = index * 64 - piece->to;
    if (!piece->from || !job.buffer || first + (uint64_t)64 * BG_TILE_ITEMS >= piece->count) {
        bg_pack_items(job, tile, 0, 1, tally);
        return;
    }
    uint64_t bit = piece->from_width + first, ones = 0, *to = (uint64_t *)job.buffer + index;
    const uint8_t *from = piece->from + bit / 8;
    for (uint64_t item = 0; item < BG_TILE_ITEMS; item++, from += 8) {
        uint64_t low, high;
        memcpy(&low, from, sizeof low);
        memcpy(&high, from + 1, sizeof high);
        uint64_t word = low >> bit % 8 | high << (8 - bit % 8);
        ones += bg_count_ones(word);
        to[item] = word;
    }
    tally->sum += ones;
}

static void compact_views(bg_piece_job job, uint64_t tile, bool streams, bg_tally *tally)
{
    uint64_t place = bg_views_tile_start(job, tile), limit = bg_views_tile_start(job, tile + 1);
    uint64_t end = bg_lesser(job.piece->count, (tile + 1) * BG_TILE_VIEWS);
    /* Values that follow one another in the source are copied together. */
    const uint8_t *run = NULL;
    uint64_t run_size = 0;
    for (uint64_t row = tile * BG_TILE_VIEWS; row < end; row++) {
        __builtin_prefetch(job.piece->from + 16 * row + 2048);
        bg_string_view view = bg_read_view(job, row, tally);
        bg_write_view(job, row, &view, place);
        if (view.size > limit - place)
            break;
        if (view.size && (uintptr_t)view.bytes != (uintptr_t)run + run_size) {
            if (run_size)
                copy_bytes(bg_views_target(job, place - run_size), run, run_size, streams);
            run = view.bytes;
            run_size = 0;
        }
        run_size += view.size;
        place += view.size;
    }
    if (run_size)
        copy_bytes(bg_views_target(job, place - run_size), run, run_size, streams);
    if (tally->sum != limit - bg_views_tile_start(job, tile))
        bg_tally_fault(tally, end - 1, BG_FAULT_CHANGED);
}

static void run_tiles(bg_piece_job job, bool streams, bg_tally *tallies)
{
    /* Stores cannot alias a local copy, so it stays in registers. Bits need the original, because
     * they read on into the pieces after it. */
    const bg_piece piece = *job.piece;
    const bg_piece_job own = {.piece = &piece, .tables = job.tables, .buffer = job.buffer};
    for (uint64_t tile = 0, tiles = bg_piece_tiles(&piece); tile < tiles; tile++) {
        bg_tally tally = {0};
        if (piece.kind == BG_PIECE_BITS)
            shift_bits(job, tile, &tally);
        else if (bg_offsets_are_plain(own))
            rebase_tile(own, tile, &tally);
        else if (piece.kind != BG_PIECE_VIEWS)
            bg_pack_items(own, tile, 0, 1, &tally);
        else if (bg_views_are_compacted(own))
            compact_views(own, tile, streams, &tally);
        else
            bg_pack_views_in_place(own, tile, 0, 1, &tally);
        tallies[piece.first_tally + tile] = tally;
    }
}

/* Small pieces come from all over memory, where the processor cannot foresee them. */
static void prefetch_source(const bg_piece *piece)
{
    uint64_t size = bg_lesser(piece->count * piece->to_width, PREFETCHED_BYTES);
    for (uint64_t at = 0; piece->from && at <= size; at += CACHE_LINE)
        __builtin_prefetch(piece->from + at);
}

static void run_pieces(const bg_pack_parameters *all)
{
    bg_piece_job job = {
        .piece = bg_pack_pieces(all), .tables = bg_pack_tables(all), .buffer = all->buffer};
    for (uint32_t left = all->num_pieces; left; left--, job.piece++) {
        const bg_piece *piece = job.piece;
        if (left > PIECES_AHEAD && all->num_pieces > MANY_PIECES)
            prefetch_source(piece + PIECES_AHEAD);
        if (piece->kind == BG_PIECE_COPY)
            copy_bytes(job.buffer + piece->to, piece->from, piece->count, all->streams);
        else if (piece->kind == BG_PIECE_ZERO)
            memset(job.buffer + piece->to, 0, piece->count);
        else if (piece->kind == BG_PIECE_STRIDED)
            bg_copy_strided(job);
        else
            run_tiles(job, all->streams, all->tallies);
        if (piece->flags & BG_PIECE_PADS) {
            uint64_t end = bg_job_end(job);
            memset(job.buffer + end, 0, bg_padding_after(end));
        }
    }
}

#ifdef __x86_64__
/* The same code, compiled again for the instructions of the last ten years. */
__attribute__((target("avx2,bmi2,popcnt"), flatten)) static void
run_pieces_avx2(const bg_pack_parameters *all)
{
    run_pieces(all);
    if (all->streams)
        _mm_sfence();
}
#endif

void bg_pack_on_host(const void *parameters)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        run_pieces_avx2(parameters);
        return;
    }
#endif
    run_pieces(parameters);
}
