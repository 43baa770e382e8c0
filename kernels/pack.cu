/* The pack engine on a GPU: one launch, with a block for each tile of each piece. */
#include "kernels/pack_views.h"
#include "kernels/warp.h"

namespace
{

constexpr uint32_t WARPS = BG_PACK_THREADS / BG_WARP_SIZE;
/* Loads that a thread has in flight before its first store. */
constexpr uint32_t BATCH = 4;

__device__ const bg_piece *piece_of_tile(const bg_piece *pieces, uint32_t count, uint32_t tile)
{
    uint32_t low = 0;
    while (count > 1) {
        uint32_t half = count / 2;
        low += pieces[low + half].first_tile <= tile ? half : 0;
        count -= half;
    }
    return pieces + low;
}

/* The 16 bytes that start `WORDS` words and `bits` bits into `low`, which `high` follows. */
template <uint32_t WORDS> __device__ uint4 shifted(uint4 low, uint4 high, uint32_t bits)
{
    const uint32_t word[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    return make_uint4(__funnelshift_r(word[WORDS], word[WORDS + 1], bits),
                      __funnelshift_r(word[WORDS + 1], word[WORDS + 2], bits),
                      __funnelshift_r(word[WORDS + 2], word[WORDS + 3], bits),
                      __funnelshift_r(word[WORDS + 3], word[WORDS + 4], bits));
}

/* A misaligned vector takes two aligned loads. The second is the next thread's first, so memory is
 * still read only once. */
template <bool IS_SKEWED, uint32_t WORDS>
__device__ void copy_vectors(uint4 *to, const uint4 *from, uint32_t count, uint32_t bits)
{
    for (uint32_t first = threadIdx.x; first < count; first += BATCH * BG_PACK_THREADS) {
        uint4 low[BATCH], high[BATCH];
#pragma unroll
        for (uint32_t i = 0; i < BATCH; i++) {
            uint32_t at = first + i * BG_PACK_THREADS;
            at = at < count ? at : first;
            low[i] = from[at];
            high[i] = IS_SKEWED ? from[at + 1] : low[i];
        }
#pragma unroll
        for (uint32_t i = 0; i < BATCH; i++)
            if (first + i * BG_PACK_THREADS < count)
                to[first + i * BG_PACK_THREADS] =
                    IS_SKEWED ? shifted<WORDS>(low[i], high[i], bits) : low[i];
    }
}

__device__ void copy_skewed(uint8_t *to, const uint8_t *from, uint32_t count)
{
    uint32_t skew = (uintptr_t)from % 16, bits = skew % 4 * 8;
    uint4 *target = reinterpret_cast<uint4 *>(to);
    const uint4 *source = reinterpret_cast<const uint4 *>(from - skew);
    if (skew == 0)
        copy_vectors<false, 0>(target, source, count, 0);
    else if (skew < 4)
        copy_vectors<true, 0>(target, source, count, bits);
    else if (skew < 8)
        copy_vectors<true, 1>(target, source, count, bits);
    else if (skew < 12)
        copy_vectors<true, 2>(target, source, count, bits);
    else
        copy_vectors<true, 3>(target, source, count, bits);
}

/* Vectors stay 16 bytes clear of a misaligned source's ends, so that no load leaves it. */
__device__ void copy_tile(const bg_piece &piece, uint8_t *buffer, uint64_t tile)
{
    uint64_t stop = piece.to + piece.count;
    uint64_t origin = piece.to - piece.to % BG_PACK_ALIGNMENT + tile * BG_TILE_BYTES;
    uint64_t begin = bg_greater(origin, piece.to), end = bg_lesser(origin + BG_TILE_BYTES, stop);
    if (piece.kind == BG_PIECE_ZERO) {
        for (uint64_t at = begin + threadIdx.x; at < end; at += BG_PACK_THREADS)
            buffer[at] = 0;
        return;
    }
    uint64_t margin = ((uintptr_t)piece.from - piece.to) % 16 ? 16 : 0;
    uint64_t first = bg_lesser((bg_greater(begin, piece.to + margin) + 15) / 16 * 16, end);
    uint64_t last = bg_greater(bg_lesser(end, stop - bg_lesser(stop, margin)) / 16 * 16, first);
    /* The ends have fewer than 64 bytes. They are read first, so their latency is hidden. */
    uint64_t edge =
        begin + threadIdx.x < first ? begin + threadIdx.x : last + begin + threadIdx.x - first;
    uint8_t byte = edge < end ? piece.from[edge - piece.to] : 0;
    copy_skewed(buffer + first, piece.from + (first - piece.to), (uint32_t)(last - first) / 16);
    if (edge < end)
        buffer[edge] = byte;
}

/* A whole tile of aligned offsets that keep their width, with loads in batches. If any is faulty,
 * it returns false to the whole block, and leaves the fault for the general code to name. */
template <typename Offset> __device__ bool rebase_tile(bg_piece_job job, uint64_t tile)
{
    const bg_detail *detail = bg_job_detail(job);
    const Offset least = (Offset)detail->first, greatest = (Offset)(detail->first + detail->count);
    const Offset shift = (Offset)(detail->base - detail->first);
    const Offset *from = reinterpret_cast<const Offset *>(job.piece->from) + tile * BG_TILE_ITEMS;
    Offset *to = reinterpret_cast<Offset *>(job.buffer + job.piece->to) + tile * BG_TILE_ITEMS;
    constexpr uint32_t STEPS = 64 / sizeof(Offset);
    bool is_good = true;
#pragma unroll 1
    for (uint32_t at = warp() * STEPS * BG_WARP_SIZE + lane(); at < BG_TILE_ITEMS;
         at += STEPS * BG_PACK_THREADS) {
        Offset starts[STEPS + 1];
#pragma unroll
        for (uint32_t i = 0; i <= STEPS; i++)
            starts[i] = i < STEPS || lane() == 0 ? (from + at)[i * BG_WARP_SIZE] : 0;
#pragma unroll
        for (uint32_t i = 0; i < STEPS; i++) {
            Offset end = from_lane(lane() ? starts[i] : starts[i + 1], (lane() + 1) % BG_WARP_SIZE);
            is_good = is_good && least <= starts[i] && starts[i] <= end && end <= greatest;
            (to + at)[i * BG_WARP_SIZE] = starts[i] + shift;
        }
    }
    return __syncthreads_and(is_good);
}

__device__ bool try_rebasing(bg_piece_job job, uint64_t tile)
{
    if (!bg_offsets_are_plain(job) || (tile + 1) * BG_TILE_ITEMS >= job.piece->count ||
        (uintptr_t)job.piece->from % job.piece->from_width)
        return false;
    return job.piece->from_width == 4 ? rebase_tile<uint32_t>(job, tile)
                                      : rebase_tile<uint64_t>(job, tile);
}

/* The sum of `value` over the block's earlier threads, and in `total` over all of them. */
__device__ uint64_t scan_block(uint64_t value, uint64_t &total)
{
    __shared__ uint64_t warp_sums[WARPS];
    uint64_t sum = warp_running_sum(value);
    __syncthreads();
    if (lane() == BG_WARP_SIZE - 1)
        warp_sums[warp()] = sum;
    __syncthreads();
    total = 0;
    for (uint32_t i = 0; i < WARPS; i++) {
        sum += i < warp() ? warp_sums[i] : 0;
        total += warp_sums[i];
    }
    return sum - value;
}

__device__ void compact_views(bg_piece_job job, uint64_t tile, bg_tally &tally)
{
    uint64_t start = bg_views_tile_start(job, tile), limit = bg_views_tile_start(job, tile + 1);
    uint64_t end = bg_lesser(job.piece->count, (tile + 1) * BG_TILE_VIEWS);
    for (uint64_t first = tile * BG_TILE_VIEWS; first < end; first += BG_PACK_THREADS) {
        uint64_t row = first + threadIdx.x, total;
        bg_string_view view = row < end ? bg_read_view(job, row, &tally) : bg_string_view{};
        uint64_t place = start + scan_block(view.size, total);
        bool fits = place + view.size <= limit;
        if (row < end)
            bg_write_view(job, row, &view, place);
        copy_together(bg_views_target(job, fits ? place : 0), view.bytes, fits ? view.size : 0);
        start += total;
    }
    if (start != limit)
        bg_tally_fault(&tally, end - 1, BG_FAULT_CHANGED);
}

/* Most tiles find nothing, and so write nothing to the host's memory. */
__device__ void publish_tally(bg_tally tally, bg_tally *slot)
{
    __shared__ bg_tally warp_tallies[WARPS];
    if (!__syncthreads_or((tally.sum | tally.inverted_low | tally.high | tally.inverted_fault) !=
                          0))
        return;
    for (uint32_t step = 1; step < BG_WARP_SIZE; step *= 2)
        bg_tally_join(&tally, {from_lane(tally.sum, lane() ^ step),
                               from_lane(tally.inverted_low, lane() ^ step),
                               from_lane(tally.high, lane() ^ step),
                               from_lane(tally.inverted_fault, lane() ^ step)});
    if (lane() == 0)
        warp_tallies[warp()] = tally;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    for (uint32_t i = 1; i < WARPS; i++)
        bg_tally_join(&tally, warp_tallies[i]);
    *slot = tally;
}

__device__ void run_items(bg_piece_job job, uint64_t tile, bg_tally *tallies)
{
    bg_tally tally = {};
    if (job.piece->kind != BG_PIECE_VIEWS) {
        if (!try_rebasing(job, tile))
            bg_pack_items(job, tile, threadIdx.x, BG_PACK_THREADS, &tally);
    } else if (bg_views_are_compacted(job)) {
        compact_views(job, tile, tally);
    } else {
        bg_pack_views_in_place(job, tile, threadIdx.x, BG_PACK_THREADS, &tally);
    }
    if (job.piece->kind >= BG_PIECE_BITS)
        publish_tally(tally, tallies + job.piece->first_tally + tile);
}

} // namespace

/* __grid_constant__ lets the pieces be read in place, where they would be copied for each thread.
 */
extern "C" __global__ void __launch_bounds__(BG_PACK_THREADS, 4)
    bg_pack(const __grid_constant__ bg_pack_parameters parameters)
{
    const bg_piece_job job = {
        piece_of_tile(bg_pack_pieces(&parameters), parameters.num_pieces, blockIdx.x),
        bg_pack_tables(&parameters), parameters.buffer};
    const bg_piece piece = *job.piece;
    uint64_t tile = blockIdx.x - piece.first_tile;
    if (piece.flags & BG_PIECE_PADS && tile == 0) {
        uint64_t end = bg_job_end(job);
        if (threadIdx.x < bg_padding_after(end))
            job.buffer[end + threadIdx.x] = 0;
    }
    if (piece.kind <= BG_PIECE_ZERO)
        copy_tile(piece, job.buffer, tile);
    else
        run_items(job, tile, parameters.tallies);
}
