/* What the simulator offers to a kernel that was compiled for the host. For C and C++. */
#ifndef CUDA_SIM_RUNTIME_H
#define CUDA_SIM_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sim_kernel {
    const char *name;
    void (*call)(const void *parameters);
    size_t parameter_size;
    unsigned max_threads;
    struct sim_kernel *next;
} sim_kernel;

void sim_register(sim_kernel *kernel);

typedef struct sim_dim {
    unsigned x, y, z;
} sim_dim;

/* Of the GPU thread that is running. */
typedef struct sim_place {
    sim_dim thread, block, threads, blocks;
    void *dynamic_shared;
} sim_place;
extern sim_place sim_here;

/* Waits for the block. Returns how many threads voted, and how many took part. */
typedef struct sim_votes {
    int yes, all;
} sim_votes;
sim_votes sim_barrier(int vote);

typedef enum sim_warp_op {
    SIM_WARP_SYNC,
    SIM_WARP_SHUFFLE,
    SIM_WARP_BALLOT,
    SIM_WARP_MATCH,
    SIM_WARP_ADD,
    SIM_WARP_MIN,
    SIM_WARP_MAX,
    SIM_WARP_AND,
    SIM_WARP_OR,
    SIM_WARP_XOR,
} sim_warp_op;

/* Waits for the lanes in `mask`, and combines their values. Only a shuffle uses `source`. */
int64_t sim_warp(sim_warp_op op, unsigned mask, int64_t value, unsigned source);

void sim_check_atomic(const void *address, size_t size);

/* Lets the block's other threads run. */
void sim_yield(void);
__attribute__((noreturn)) void sim_trap(void);

#ifdef __cplusplus
}
#endif

#endif
