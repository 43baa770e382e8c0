/* Where a table's bytes live. */
#ifndef BARGE_DEVICE_H
#define BARGE_DEVICE_H

#include <barge/status.h>

/* DLPack and Arrow use the same numbers. */
typedef enum barge_device_type {
    BARGE_DEVICE_ANY = 0, /* in options: wherever the data already is */
    BARGE_DEVICE_HOST = 1,
    BARGE_DEVICE_CUDA = 2,
    BARGE_DEVICE_TEST = 12, /* for tests: its pointers fault when the host reads them */
} barge_device_type;

/* `id` is this process's CUDA ordinal, and 0 on the host. */
typedef struct barge_device {
    int32_t type;
    int32_t id;
} barge_device;
#define BARGE_DEFAULT_DEVICE \
    { \
        BARGE_DEVICE_ANY, 0 \
    }

/* A CUDA stream as DLPack spells it: a cudaStream_t, or one of these. */
typedef intptr_t barge_stream;
#define BARGE_STREAM_NONE ((barge_stream)-1) /* no work is pending */
#define BARGE_STREAM_LEGACY ((barge_stream)1)
#define BARGE_STREAM_PER_THREAD ((barge_stream)2)

#define BARGE_DEVICE_NAME_SIZE 24

/* Reads "cpu", "host", "cuda", "cuda:N" or "test:N". Any thread. */
BARGE_API barge_status barge_device_parse(const char *text, barge_device *device, barge_error *err);

/* Writes "cpu", "cuda:N" or "test:N" into the caller's `name`, and returns it. Any thread. */
BARGE_API char *barge_device_name(barge_device device, char name[BARGE_DEVICE_NAME_SIZE]);

/* The GPUs that this process can use; 0 without a driver. Creates no context. Any thread. */
BARGE_API int barge_gpu_count(void);

/* Tables made without a daemon draw on a pool, which keeps some freed memory for reuse. This bounds
 * what it keeps on each device, and frees the excess now; 0 keeps none. Any thread. */
BARGE_API void barge_set_pool_limit(uint64_t bytes);

#endif
