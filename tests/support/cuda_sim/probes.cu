/* Kernels that exist only in the simulator, to show that it tells right from wrong. */
#include "kernels/common.h"
#include "tests/support/cuda_sim/probes.h"

/* A running sum over the block, by shuffles within warps and shared memory between them. */
extern "C" __global__ void __launch_bounds__(256) probe_scan(probe_parameters probe)
{
    BG_DYNAMIC_SHARED(uint32_t, warp_totals);
    unsigned lane = threadIdx.x % BG_WARP_SIZE, warp = threadIdx.x / BG_WARP_SIZE;
    uint32_t *item = static_cast<uint32_t *>(probe.memory) + blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t sum = *item;
    for (unsigned step = 1; step < BG_WARP_SIZE; step *= 2) {
        uint32_t before = __shfl_up_sync(BG_FULL_WARP, sum, step);
        sum += lane >= step ? before : 0;
    }
    if (lane == BG_WARP_SIZE - 1)
        warp_totals[warp] = sum;
    if (!probe.omits_barrier)
        __syncthreads();
    for (unsigned earlier = 0; earlier < warp; earlier++)
        sum += warp_totals[earlier];
    *item = sum;
}

/* One warp. Its odd lanes meet apart, while the even ones leave. */
extern "C" __global__ void probe_votes(probe_parameters probe)
{
    unsigned lane = threadIdx.x;
    uint4 seen = {__ballot_sync(BG_FULL_WARP, lane < 5), __match_any_sync(BG_FULL_WARP, lane / 8)};
    if (lane % 2 == 0)
        return;
    seen.z = __reduce_add_sync(0xaaaaaaaa, lane);
    seen.w = __syncthreads_count(lane > 20);
    static_cast<uint4 *>(probe.memory)[lane / 2] = seen;
}

extern "C" __global__ void probe_store(probe_parameters probe)
{
    *static_cast<uint4 *>(probe.memory) = make_uint4(1, 2, 3, 4);
}

extern "C" __global__ void probe_deadlock(probe_parameters)
{
    if (threadIdx.x == 0)
        __syncthreads();
    else
        __syncwarp();
}
