/* What lets one header hold logic for both C11 and CUDA C++.
 *
 * A kernel is an `extern "C" __global__` function whose one argument is a parameter struct, on a
 * one-dimensional grid. The tests also compile every .cu file here with the host's C++ compiler
 * (tests/support/cuda_sim), so kernels use intrinsics and no inline PTX. */
#ifndef BG_KERNELS_COMMON_H
#define BG_KERNELS_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define BG_HD static inline __host__ __device__
#else
#define BG_HD static inline
#endif

#define BG_WARP_SIZE 32
#define BG_FULL_WARP 0xffffffffu

/* Declares `type *name`: the block's dynamic shared memory, which is 16-byte aligned. */
#if defined(__CUDACC__) && !defined(BG_DYNAMIC_SHARED)
#define BG_DYNAMIC_SHARED(type, name) \
    extern __shared__ uint4 bg_dynamic_shared[]; \
    type *name = reinterpret_cast<type *>(bg_dynamic_shared)
#endif

#endif
