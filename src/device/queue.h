/* Ordered work on one device: a CUDA stream, or the calling thread on the host. One thread at a
 * time uses a queue. Work may run as late as bg_queue_finish, and does on the test device.
 *
 * Calls that queue work return nothing. The first failure is kept, later work is skipped, and
 * bg_queue_finish reports it. */
#ifndef BG_DEVICE_QUEUE_H
#define BG_DEVICE_QUEUE_H

#include "device/device.h"

typedef struct bg_queue bg_queue;

/* Queues are pooled, so this is cheap. The caller releases it. */
barge_status bg_queue_acquire(bg_device *device, bg_queue **queue, barge_error *err);
/* Waits for its work, then takes back the queue and its scratch memory. Accepts NULL. */
void bg_queue_release(bg_queue *queue);
/* Waits for all the work queued so far. The queue can be used again. */
barge_status bg_queue_finish(bg_queue *queue, barge_error *err);

/* bg_queue_release, for BG_SCOPED. */
static inline void bg_queue_release_at(bg_queue **queue)
{
    bg_queue_release(*queue);
}

/* The address by which a kernel reaches device memory. Every pointer in a kernel's parameters, or
 * in a table that it reads, passes through here once: the test device's own pointers fault even in
 * a kernel. NULL stays NULL. */
void *bg_kernel_address(const bg_device *device, const void *pointer);

/* Both kinds of scratch are 16-byte aligned, are not zeroed, and last until bg_queue_release. NULL
 * means that the queue has failed. */

/* Device memory. */
void *bg_queue_scratch(bg_queue *queue, uint64_t size);
/* Pinned host memory, for small plans and results: the host and kernels both use the pointer as it
 * is. The host reads what a kernel wrote only after bg_queue_finish. */
void *bg_queue_mailbox(bg_queue *queue, uint64_t size);

/* The bytes of device memory that the queue has handed out since it was acquired. */
uint64_t bg_queue_scratch_bytes(const bg_queue *queue);

/* Space for a table that kernels read often. The caller fills it before it next stages or launches,
 * and may read it until bg_queue_release. A launch takes all that is staged to the device in one
 * copy, and kernels find it at `*address`. NULL means that the queue has failed. */
void *bg_queue_stage(bg_queue *queue, uint64_t size, const void **address);

/* Pointers are the device's own. Host memory stays valid and unchanged until bg_queue_finish. */
void bg_queue_upload(bg_queue *queue, void *to, const void *from_host, uint64_t size);
void bg_queue_download(bg_queue *queue, void *to_host, const void *from, uint64_t size);
void bg_queue_fill(bg_queue *queue, void *to, uint8_t byte, uint64_t size);
/* `from_device` is the queue's own, or another of the same kind. */
void bg_queue_copy(bg_queue *queue, void *to, bg_device *from_device, const void *from,
                   uint64_t size);

/* Copies `parameters`. A grid of no blocks does nothing. */
void bg_queue_launch(bg_queue *queue, const bg_kernel *kernel, bg_grid grid, const void *parameters,
                     size_t size);

/* For sizing grids. The host and the test device answer as a small GPU would. */
uint32_t bg_queue_multiprocessors(const bg_queue *queue);
uint32_t bg_queue_max_shared_bytes(const bg_queue *queue);

#endif
