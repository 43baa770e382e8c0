/* The host, each GPU and the test device, behind one set of operations. Any thread may make these
 * calls; each leaves the thread's current CUDA context as it found it. On a device other than the
 * host any of them may block, so the daemon makes them off its loop. */
#ifndef BG_DEVICE_DEVICE_H
#define BG_DEVICE_DEVICE_H

#include "device/types.h"

bg_device *bg_host(void);

/* Neither creates a CUDA context: the first operation that needs one does. A GPU that is absent is
 * BARGE_DEVICE_ERROR, with the reason. */
barge_status bg_device_open(barge_device id, bg_device **device, barge_error *err);
barge_status bg_device_find(const uint8_t uuid[BG_UUID_SIZE], bg_device **device, barge_error *err);

static inline bool bg_is_host(const bg_device *device)
{
    return device->id.type == BARGE_DEVICE_HOST;
}

/* Makes the device's context current on this thread and leaves it so, as UCX needs. */
barge_status bg_device_bind_thread(bg_device *device, barge_error *err);

/* True, with the cause in `err`, once an error has made a CUDA context of this process unusable. */
bool bg_device_has_failed(barge_error *err);

/* Copies between any two devices and returns when the bytes are there. */
barge_status bg_copy(bg_device *to_device, void *to, bg_device *from_device, const void *from,
                     uint64_t size, barge_error *err);

/* Memory from the process-wide pool, BG_ALIGNMENT-aligned and not zeroed. The pool keeps a bounded
 * amount of what is freed, because fresh pages cost several times a copy into them. */
barge_status bg_pool_alloc(bg_device *device, uint64_t size, void **memory, barge_error *err);
/* No queued work may still use the memory. Accepts NULL. */
void bg_pool_free(bg_device *device, void *memory);

/* Host memory that `device` can copy to and from with its copy engine alone. */
barge_status bg_pinned_alloc(bg_device *device, uint64_t size, void **memory, barge_error *err);
void bg_pinned_free(bg_device *device, void *memory);

/* A block of the pool that knows its device, so that one pointer can own it. */
typedef struct bg_pooled {
    bg_device *device;
    uint8_t *data;
} bg_pooled;

/* As bg_pool_alloc or bg_pinned_alloc. The caller frees or releases the block. */
barge_status bg_pooled_alloc(bg_device *device, bg_memory_kind kind, uint64_t size,
                             bg_pooled **block, barge_error *err);
/* The same for `count` items of `width` bytes of device memory, rounded up to BG_ALIGNMENT. */
barge_status bg_pooled_create(bg_device *device, uint64_t count, uint64_t width, bg_pooled **block,
                              barge_error *err);
/* Frees it at once, so no work may be queued on it. Accepts NULL. */
void bg_pooled_free(void *block);
/* For a block that was exported, which a consumer's kernels may still be reading. Frees it once the
 * device's queued work has finished, and does not wait. Accepts NULL. */
void bg_pooled_release(bg_pooled *block);

/* bg_pooled_free, for BG_SCOPED. */
static inline void bg_pooled_free_at(bg_pooled **block)
{
    bg_pooled_free(*block);
}

/* Waits for the work that is now queued on a producer's stream. */
barge_status bg_stream_wait(bg_device *device, barge_stream stream, barge_error *err);
/* The same for all that this process has queued on the device, on any stream. */
barge_status bg_device_wait(bg_device *device, barge_error *err);
/* Waits for the event that an ArrowDeviceArray's `sync_event` points to. Accepts NULL. */
barge_status bg_event_wait(bg_device *device, void *sync_event, barge_error *err);

/* Calls `done` once, after all the work now queued on `device` by this process, on any stream, has
 * finished: at once on the host, and else on a library thread. It never waits itself, so a deleter
 * may call it. If the device has failed, its work has ended too, and `done` is still called. In a
 * forked child, whose GPU state is unusable, `done` is called at once. */
void bg_device_when_idle(bg_device *device, void (*done)(void *arg), void *arg);

#endif
