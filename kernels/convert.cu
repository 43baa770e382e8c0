#include "kernels/convert.h"

extern "C" __global__ void bg_convert(const bg_conversion p)
{
    uint64_t stride = (uint64_t)gridDim.x * blockDim.x;
    for (uint64_t item = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x; item < p.count;
         item += stride) {
        bg_flaw flaw = bg_convert_item(&p, (bg_step)p.step, item);
        if (flaw) {
            atomicMin(p.fault, (unsigned long long)(item << BG_FLAW_BITS | flaw));
            return;
        }
    }
}
