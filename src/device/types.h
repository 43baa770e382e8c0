/* The records that both the callers of a device and each kind of device use. */
#ifndef BG_DEVICE_TYPES_H
#define BG_DEVICE_TYPES_H

#include "base/status.h"

#include <barge/device.h>

#define BG_UUID_SIZE 16

/* One for each device, which lasts as long as the process, so pointers to it can be compared. */
typedef struct bg_device {
    const struct bg_device_ops *ops;
    barge_device id;
    uint8_t uuid[BG_UUID_SIZE]; /* the same in every process; all zeros for the host */
    char model[96];
    uint64_t total_memory;
} bg_device;

#define BG_TEST_DEVICES 2

typedef enum bg_memory_kind { BG_DEVICE_MEMORY, BG_PINNED_MEMORY, BG_MEMORY_KINDS } bg_memory_kind;

/* A kernel has two bodies that give the same bytes. It is static, and belongs to the folder that
 * launches it. */
typedef struct bg_kernel {
    /* An `extern "C" __global__` function in kernels/, which takes the parameter struct. */
    const char *name;
    /* Does the work of the whole grid, for the host and the test device. */
    void (*run_on_host)(const void *parameters);
} bg_kernel;

typedef struct bg_grid {
    uint32_t blocks, threads;
    uint32_t shared_bytes; /* dynamic shared memory of a block; may exceed 48 KiB */
} bg_grid;

#define BG_MAX_KERNEL_PARAMETERS 4096

/* The numbers travel on the local socket. */
typedef enum bg_sharing {
    BG_SHARE_DESCRIPTOR = 0, /* a sealed memfd, or CUDA VMM; can be mapped read-only */
    BG_SHARE_IPC = 1, /* cudaMalloc memory; always writable. The test device mimics it */
} bg_sharing;

#define BG_IPC_HANDLE_SIZE 64

/* What another process needs in order to map an allocation. */
typedef struct bg_share {
    bg_sharing sharing;
    int fd; /* passed beside the rest, or -1. Only CUDA IPC has none */
    uint64_t size;
    uint8_t handle[BG_IPC_HANDLE_SIZE];
} bg_share;

typedef struct bg_mapping {
    bg_device *device;
    uint8_t *base;
    uint64_t size;
    bg_sharing sharing;
} bg_mapping;

#endif
