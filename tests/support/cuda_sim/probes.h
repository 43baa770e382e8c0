/* The parameters of every kernel in probes.cu. */
#ifndef CUDA_SIM_PROBES_H
#define CUDA_SIM_PROBES_H

#include <stdbool.h>

typedef struct probe_parameters {
    void *memory;
    bool omits_barrier;
} probe_parameters;

#endif
