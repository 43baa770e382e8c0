/* What each kind of device implements, and what the kinds share. Private to this folder. */
#ifndef BG_DEVICE_OPS_H
#define BG_DEVICE_OPS_H

#include "base/list.h"
#include "device/types.h"

/* More than any device has, and small enough that rounding it up cannot overflow. */
#define BG_MAX_ALLOCATION (INT64_MAX / 4)

typedef enum bg_work_kind {
    BG_WORK_UPLOAD,
    BG_WORK_DOWNLOAD,
    BG_WORK_COPY,
    BG_WORK_FILL,
    BG_WORK_LAUNCH,
} bg_work_kind;

/* One step of a queue. It is never empty. A launch has its parameters in `from` and `size`. */
typedef struct bg_work {
    bg_work_kind kind;
    void *to;
    const void *from;
    uint64_t size;
    uint8_t byte;
    const bg_kernel *kernel;
    bg_grid grid;
    bg_device *from_device; /* of a copy from another device of the same kind; else NULL */
} bg_work;

/* The part of a queue that its device fills in. It lasts as long as the process. */
typedef struct bg_queue_backend {
    bg_device *device;
    void *state; /* a CUDA stream, or the test device's list of work */
    uint32_t multiprocessors, max_shared_bytes;
} bg_queue_backend;

/* Each does what the public call of the same name says. NULL means that there is nothing to do. */
typedef struct bg_device_ops {
    bool recycles; /* whether the pool may keep freed memory */
    uint64_t queue_arena_size; /* of each kind of scratch, kept by a queue between uses */

    barge_status (*bind_thread)(bg_device *device, barge_error *err);
    barge_status (*alloc)(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                          barge_error *err);
    void (*free)(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size);
    void *(*kernel_address)(const bg_device *device, const void *pointer);

    barge_status (*stream_wait)(bg_device *device, barge_stream stream, barge_error *err);
    barge_status (*event_wait)(bg_device *device, void *sync_event, barge_error *err);
    /* Returns once all the work now queued has finished, or can never finish. */
    void (*wait_until_idle)(bg_device *device);
    /* Fails if a fork has cut this process off from the device. */
    barge_status (*check_fork)(barge_error *err);

    barge_status (*queue_open)(bg_queue_backend *backend, barge_error *err);
    barge_status (*queue_submit)(bg_queue_backend *backend, const bg_work *work, barge_error *err);
    barge_status (*queue_finish)(bg_queue_backend *backend, barge_error *err);

    barge_status (*slab_create)(bg_mapping *mapping, bg_share *share, barge_error *err);
    barge_status (*share_export)(bg_device *device, const void *pointer, const uint8_t **base,
                                 bg_share *share, barge_error *err);
    barge_status (*share_open)(const bg_share *share, bool writable, bg_mapping *mapping,
                               barge_error *err);
    /* Undoes slab_create if `is_owner`, and else share_open. */
    void (*unmap)(const bg_mapping *mapping, bool is_owner);
} bg_device_ops;

static inline barge_status bg_check_fork(const bg_device *device, barge_error *err)
{
    return device->ops->check_fork ? device->ops->check_fork(err) : BARGE_OK;
}

/* Guards this folder's lists and maps, and is held across a fork. Nothing slow is done under it. */
void bg_devices_lock(void);
void bg_devices_unlock(void);
/* Differs between a process and its forked child, which has none of the parent's threads. */
unsigned bg_fork_generation(void);

/* Gives the device's idle pool memory back. Returns whether there was any. */
bool bg_pool_drain(bg_device *device);

/* Does the work at once, on host addresses. */
void bg_work_run_on_host(const bg_work *work);

/* Fails unless another process's memfd has the size claimed, and is sealed against shrinking.
 * Otherwise an access to it could fault. */
barge_status bg_memfd_check(const bg_share *share, barge_error *err);

extern bg_device bg_test_devices[BG_TEST_DEVICES];

/* The GPUs, as an array that lasts as long as the process. Fails, with the reason, if none. */
barge_status bg_cuda_devices(bg_device **found, int *count, barge_error *err);

#endif
