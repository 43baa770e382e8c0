/* What the lanes of a warp do together. All 32 make each call. */
#ifndef BG_KERNELS_WARP_H
#define BG_KERNELS_WARP_H

#include "kernels/pack_piece.h"

/* A longer run of bytes has the whole warp to itself. */
constexpr uint32_t SHORT_RUN = 256;

static inline __device__ uint32_t lane()
{
    return threadIdx.x % BG_WARP_SIZE;
}

static inline __device__ uint32_t warp()
{
    return threadIdx.x / BG_WARP_SIZE;
}

/* The sum over this lane and those below it. */
template <class T> static inline __device__ T warp_running_sum(T value)
{
#pragma unroll
    for (uint32_t distance = 1; distance < BG_WARP_SIZE; distance *= 2) {
        T below = __shfl_up_sync(BG_FULL_WARP, value, distance);
        value += lane() >= distance ? below : 0;
    }
    return value;
}

template <class T> static inline __device__ T from_lane(T value, uint32_t owner)
{
    return __shfl_sync(BG_FULL_WARP, value, (int)owner);
}

/* Copies one run, in words that are aligned in the target. Each is cut from two aligned words of
 * the source, so they stay a word clear of its ends, which go by bytes. */
static inline __device__ void copy_run(uintptr_t to, uintptr_t from, uint64_t size)
{
    constexpr uint32_t WORD = sizeof(uint32_t), AT_ONCE = 4, STEP = WORD * BG_WARP_SIZE;
    uint32_t head = (uint32_t)bg_lesser(WORD + (0 - to) % WORD, size);
    uint64_t body = (bg_greater(size - head, WORD) - WORD) / WORD * WORD;
    uint64_t edge = lane() < head ? lane() : lane() + body;
    if (edge < size)
        *reinterpret_cast<uint8_t *>(to + edge) = __ldg(reinterpret_cast<uint8_t *>(from + edge));
    uint32_t skew = (from + head) % WORD;
    const uint32_t *source = reinterpret_cast<uint32_t *>(from + head - skew) + lane();
    uint32_t *target = reinterpret_cast<uint32_t *>(to + head) + lane();
#pragma unroll 1
    for (int64_t left = body - lane() * WORD; left > 0; left -= AT_ONCE * STEP) {
        uint32_t low[AT_ONCE], high[AT_ONCE], near = (uint32_t)bg_lesser(left, AT_ONCE * STEP);
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++, source += BG_WARP_SIZE) {
            low[i] = i * STEP < near ? __ldg(source) : 0;
            high[i] = i * STEP < near ? __ldg(source + 1) : 0;
        }
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++, target += BG_WARP_SIZE)
            if (i * STEP < near)
                __stwb(target, __funnelshift_r(low[i], high[i], 8 * skew));
    }
}

/* Copies runs as if they were laid end to end, a byte to a lane, so that no lane idles whatever
 * their sizes. Lane n has the nth run, which starts `start` bytes in. Its addresses are those that
 * byte 0 would have. */
static inline __device__ void copy_end_to_end(uintptr_t to, uintptr_t from, uint32_t start,
                                              uint32_t total)
{
    constexpr uint32_t AT_ONCE = 8;
    const uint32_t up_to_here = BG_FULL_WARP >> (BG_WARP_SIZE - 1 - lane());
    const uint32_t start_bit = 1u << start % BG_WARP_SIZE;
    uint32_t last_begun = UINT32_MAX;
#pragma unroll 1
    for (uint32_t first = 0; first * BG_WARP_SIZE < total; first += AT_ONCE) {
        uint32_t owners[AT_ONCE], at = first * BG_WARP_SIZE + lane();
        uint8_t bytes[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t starts =
                __reduce_or_sync(BG_FULL_WARP, start / BG_WARP_SIZE == first + i ? start_bit : 0);
            owners[i] = last_begun + __popc(starts & up_to_here);
            last_begun += __popc(starts);
            const uint8_t *source = reinterpret_cast<uint8_t *>(from_lane(from, owners[i]) + at);
            bytes[i] = at + i * BG_WARP_SIZE < total ? __ldg(source + i * BG_WARP_SIZE) : 0;
        }
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint8_t *target = reinterpret_cast<uint8_t *>(from_lane(to, owners[i]) + at);
            if (at + i * BG_WARP_SIZE < total)
                __stwb(target + i * BG_WARP_SIZE, bytes[i]);
        }
    }
}

static inline __device__ void copy_short_runs(uintptr_t to, uintptr_t from, uint32_t size)
{
    uint32_t present = __ballot_sync(BG_FULL_WARP, size != 0);
    if (!present)
        return;
    uint32_t end = warp_running_sum(size), start = end - size;
    uint32_t total = from_lane(end, BG_WARP_SIZE - 1), leader = __ffs((int)present) - 1;
    to -= start;
    from -= start;
    uintptr_t first_to = from_lane(to, leader), first_from = from_lane(from, leader);
    if (__all_sync(BG_FULL_WARP, !size || (to == first_to && from == first_from))) {
        copy_run(first_to, first_from, total);
        return;
    }
    if (present != BG_FULL_WARP) {
        bool has_run = lane() < (uint32_t)__popc(present);
        uint32_t owner = has_run ? __fns(present, 0, (int)lane() + 1) : 0;
        to = from_lane(to, owner);
        from = from_lane(from, owner);
        start = from_lane(start, owner) | (has_run ? 0 : UINT32_MAX);
    }
    copy_end_to_end(to, from, start, total);
}

/* Each lane brings a run of bytes, which may be empty. Neighbouring lanes then touch neighbouring
 * bytes. Nothing in the kernel may write to the sources. */
static inline __device__ void copy_together(uint8_t *to, const uint8_t *from, uint64_t size)
{
    for (uint32_t left = __ballot_sync(BG_FULL_WARP, size > SHORT_RUN); left; left &= left - 1) {
        uint32_t owner = __ffs((int)left) - 1;
        copy_run(from_lane((uintptr_t)to, owner), from_lane((uintptr_t)from, owner),
                 from_lane(size, owner));
    }
    copy_short_runs((uintptr_t)to, (uintptr_t)from, size > SHORT_RUN ? 0 : (uint32_t)size);
}

#endif
