/* A warp's 32 runs of bytes, moved so that neighbouring lanes touch neighbouring bytes. */
#ifndef BG_KERNELS_PARTITION_MOVE_H
#define BG_KERNELS_PARTITION_MOVE_H

#include "kernels/partition_block.h"

/* Longer runs of bytes are moved by a whole warp, and shorter ones by eight lanes. */
constexpr uint32_t SHORT_MOVE = 128, SHORT_MOVE_LANES = 8;

template <class T> static __device__ void move_by_warp(bg_part_move move)
{
    uint64_t units = move.size / sizeof(T), rest = units * sizeof(T) + lane();
    T *__restrict__ to = reinterpret_cast<T *>(move.to);
    const T *__restrict__ from = reinterpret_cast<const T *>(move.from);
#pragma unroll 4
    for (uint64_t unit = lane(); unit < units; unit += BG_WARP_SIZE)
        to[unit] = from[unit];
    if (rest < move.size)
        move.to[rest] = move.from[rest];
}

static inline __device__ bg_part_move move_of_lane(bg_part_move move, uint32_t owner)
{
    uint64_t to = __shfl_sync(BG_FULL_WARP, (uint64_t)(uintptr_t)move.to, owner);
    uint64_t from = __shfl_sync(BG_FULL_WARP, (uint64_t)(uintptr_t)move.from, owner);
    return {reinterpret_cast<uint8_t *>(to), reinterpret_cast<const uint8_t *>(from),
            __shfl_sync(BG_FULL_WARP, move.size, owner)};
}

/* Does the move of every lane of the warp. */
static __device__ void move_together(bg_part_move ours)
{
    for (uint32_t left = __ballot_sync(BG_FULL_WARP, ours.size > SHORT_MOVE); left;
         left &= left - 1) {
        bg_part_move move = move_of_lane(ours, __ffs((int)left) - 1);
        if (((uintptr_t)move.to | (uintptr_t)move.from) % sizeof(uint32_t) == 0)
            move_by_warp<uint32_t>(move);
        else
            move_by_warp<uint8_t>(move);
    }
    ours.size = ours.size > SHORT_MOVE ? 0 : ours.size;
    if (!__ballot_sync(BG_FULL_WARP, ours.size != 0))
        return;
    constexpr uint32_t TEAMS = BG_WARP_SIZE / SHORT_MOVE_LANES, AT_ONCE = 6;
    for (uint32_t first = 0; first < BG_WARP_SIZE; first += TEAMS) {
        bg_part_move move = move_of_lane(ours, first + lane() / SHORT_MOVE_LANES);
        uint32_t size = (uint32_t)move.size;
        for (uint32_t at = lane() % SHORT_MOVE_LANES; at < size; at += AT_ONCE * SHORT_MOVE_LANES) {
            uint8_t bytes[AT_ONCE];
#pragma unroll
            for (uint32_t i = 0; i < AT_ONCE; i++)
                bytes[i] =
                    at + i * SHORT_MOVE_LANES < size ? move.from[at + i * SHORT_MOVE_LANES] : 0;
#pragma unroll
            for (uint32_t i = 0; i < AT_ONCE; i++)
                if (at + i * SHORT_MOVE_LANES < size)
                    move.to[at + i * SHORT_MOVE_LANES] = bytes[i];
        }
    }
}

#endif
