/* A stand-in for libcuda.so.1, which Barge and UCX's CUDA modules load. It has two GPUs and follows
 * cuda.h strictly: device pointers fault on the host, work runs only when something waits for it,
 * and a kernel's fault ruins the context. Kernels are the real sources, compiled for the host.
 *
 * One lock guards everything, and the functions declared here need it. */
#ifndef CUDA_SIM_SIM_H
#define CUDA_SIM_SIM_H

#include "base/checked.h"
#include "base/list.h"
#include "tests/support/cuda_sim/runtime.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#define SIM_GPUS 2
#define SIM_MEMORY (16 * BG_GIB)
/* The first GPU has an H100's shared memory, and the second an L4's. */
#define SIM_SHARED_BYTES(gpu) ((gpu) ? 99 * 1024 : 227 * 1024)
#define SIM_DEFAULT_SHARED_BYTES (48 * 1024)
#define SIM_WARP_SIZE 32
#define SIM_MAX_THREADS 1024
#define SIM_MAX_PARAMETERS 4096
#define SIM_POISON 0xa5

struct CUstream_st {
    bg_link link;
    CUcontext context;
    bool is_blocking; /* ordered with the legacy stream */
};

struct CUctx_st {
    int gpu; /* the same in every process, unlike its ordinal */
    bool is_active, has_peer_access;
    CUresult fatal;
    uint64_t allocated;
    struct CUstream_st legacy;
};

typedef enum sim_need { SIM_NEEDS_INIT, SIM_NEEDS_CONTEXT } sim_need;

CUresult sim_enter(sim_need need);
void sim_leave(const CUresult *entered);

#define SIM_TRY(call) \
    do { \
        CUresult tried_ = (call); \
        if (tried_ != CUDA_SUCCESS) \
            return tried_; \
    } while (0)
#define SIM_REQUIRE(holds, error) SIM_TRY((holds) ? CUDA_SUCCESS : CUDA_ERROR_##error)

/* Opens an entry point, and holds the lock until it returns. */
#define SIM_ENTER(need) \
    __attribute__((cleanup(sim_leave))) CUresult entered_ = sim_enter(SIM_NEEDS_##need); \
    SIM_TRY(entered_)

CUcontext sim_current(void);
/* NULL if there is no such device. */
CUcontext sim_context_of(CUdevice device);
CUdevice sim_ordinal_of(CUcontext context);
bool sim_is_context(CUcontext context);
/* Whether this process is a barged. */
bool sim_is_daemon(void);

/* See dma_buf.c. */
bool sim_has_dma_buf(void);

/* See trace.c. */
void sim_trace(const char *event, uint64_t bytes);

typedef enum sim_origin { SIM_MALLOC, SIM_ASYNC, SIM_IMPORTED, SIM_VMM, SIM_PINNED } sim_origin;

/* A memfd mapped twice: at `base`, which only kernels can use, and at `real`, for copies. */
typedef struct sim_allocation {
    bg_link link;
    sim_origin origin;
    CUcontext context;
    CUdeviceptr base;
    uint8_t *real;
    uint64_t size;
    int access; /* the PROT_ flags that the GPU has */
    int fd; /* kept only where it can be exported; else -1 */
    uint64_t inode; /* of imported memory, which is opened once and counted */
    int opens;
    bool is_from_daemon; /* it was imported from a barged */
    uint64_t buffer_id; /* never used again, unlike `base` */
} sim_allocation;

/* Poisoned memory whose name is "cuda-sim-KIND-GPU", or -1. */
int sim_memfd(const char *kind, int gpu, uint64_t size);
/* The GPU in that name, if the link at `path` leads to such memory; else -1. */
int sim_memfd_gpu(const char *path, const char *kind);
/* Maps `fd` for the current context, at `at` unless that is 0. NULL on failure. */
sim_allocation *sim_map(sim_origin origin, int fd, uint64_t size, CUdeviceptr at);
void sim_unmap(sim_allocation *allocation);
/* The allocation that holds `address`, or NULL. */
sim_allocation *sim_find(CUdeviceptr address);
/* Where a copy reaches the range, or NULL unless one allocation gives that access to all of it. */
void *sim_reach(CUdeviceptr address, uint64_t size, int access);
/* Makes a context's memory usable at its device addresses, or not. */
void sim_expose(CUcontext context, bool exposed);

/* Queues a copy of `arguments` for `run`. */
typedef CUresult sim_step(CUcontext context, void *arguments);
CUresult sim_enqueue(CUstream stream, sim_step *run, const void *arguments, size_t size);
/* Runs all of a context's work. */
CUresult sim_drain(CUcontext context);

typedef struct sim_launch {
    const sim_kernel *kernel;
    unsigned blocks, threads, shared_bytes;
    _Alignas(16) uint8_t parameters[SIM_MAX_PARAMETERS];
} sim_launch;

/* Runs a grid, and says on standard error why it failed, if it did. */
CUresult sim_run_grid(const sim_launch *launch);
/* Ends the running kernel, from one of its threads. */
__attribute__((noreturn)) void sim_fail(CUresult result, const char *cause);

/* Counts that rise as the running block passes a barrier, and as each warp passes __syncwarp. */
typedef struct sim_phases {
    uint32_t block;
    uint16_t warps[SIM_MAX_THREADS / SIM_WARP_SIZE];
} sim_phases;
extern sim_phases sim_now;

/* Starts to check the accesses of a grid whose `sim_here` is set. */
void sim_watch(const sim_launch *launch, const void *all_stacks, size_t stacks_size);

#endif
