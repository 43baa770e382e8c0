#include "device/queue.h"

#include "base/checked.h"
#include "device/ops.h"

#include <string.h>

#define SCRATCH_ALIGNMENT 16
/* A block for staging has this much to spare, so that small tables share it. */
#define STAGING_SLACK (16 * BG_KIB)
#define MAX_BLOCK_THREADS 1024
#define HOST_COPY_STEP (8 * BG_MIB)

/* Scratch of one kind. Small requests share a block that the queue keeps, so that they cost no
 * allocation however low the pool's limit is. */
typedef struct arena {
    bg_pooled *kept;
    uint64_t used;
    bg_pooled **borrowed;
    size_t num_borrowed, capacity;
} arena;

/* A mailbox that collects what is staged, and the device memory that it is copied to. */
typedef struct staging_block {
    uint8_t *mailbox, *copy;
    uint64_t size, used, sent;
} staging_block;

struct bg_queue {
    bg_link link;
    bg_queue_backend backend;
    arena arenas[BG_MEMORY_KINDS];
    staging_block staging;
    uint64_t scratch_bytes;
    bool has_work;
    barge_error failure;
};

static bg_list idle_queues;

static bg_queue *take_idle(const bg_device *device)
{
    bg_queue *found = NULL;
    bg_devices_lock();
    BG_LIST_EACH (each, &idle_queues, bg_queue, link) {
        if (each->backend.device == device) {
            bg_list_remove(&each->link);
            found = each;
            break;
        }
    }
    bg_devices_unlock();
    return found;
}

barge_status bg_queue_acquire(bg_device *device, bg_queue **queue, barge_error *err)
{
    BG_TRY(bg_check_fork(device, err));
    bg_queue *found = take_idle(device);
    if (!found) {
        bg_queue_backend backend = {
            .device = device, .multiprocessors = 4, .max_shared_bytes = 99 * BG_KIB};
        if (device->ops->queue_open)
            BG_TRY(device->ops->queue_open(&backend, err));
        found = BG_NEW(bg_queue);
        found->backend = backend;
    }
    *queue = found;
    return BARGE_OK;
}

barge_status bg_queue_finish(bg_queue *queue, barge_error *err)
{
    const bg_device_ops *ops = queue->backend.device->ops;
    barge_status status = queue->failure.status;
    if (status != BARGE_OK)
        bg_error_copy(err, &queue->failure);
    /* Even after a failure, since what was queued before it still uses the caller's memory. */
    if (queue->has_work && ops->queue_finish) {
        barge_status waited = ops->queue_finish(&queue->backend, status == BARGE_OK ? err : NULL);
        status = status == BARGE_OK ? waited : status;
    }
    queue->has_work = false;
    queue->failure.status = BARGE_OK;
    return status;
}

void bg_queue_release(bg_queue *queue)
{
    if (!queue)
        return;
    bg_queue_finish(queue, NULL);
    for (int kind = 0; kind < BG_MEMORY_KINDS; kind++) {
        arena *scratch = &queue->arenas[kind];
        while (scratch->num_borrowed)
            bg_pooled_free(scratch->borrowed[--scratch->num_borrowed]);
        scratch->used = 0;
    }
    queue->staging = (staging_block){0};
    queue->scratch_bytes = 0;
    bg_devices_lock();
    bg_list_insert(&idle_queues, &queue->link, idle_queues.first);
    bg_devices_unlock();
}

static barge_status take_scratch(bg_queue *queue, bg_memory_kind kind, uint64_t size, void **memory)
{
    bg_device *device = queue->backend.device;
    arena *scratch = &queue->arenas[kind];
    uint64_t kept_size = device->ops->queue_arena_size;
    if (size < kept_size - scratch->used) {
        if (!scratch->kept)
            BG_TRY(bg_pooled_alloc(device, kind, kept_size, &scratch->kept, &queue->failure));
        *memory = scratch->kept->data + scratch->used;
        scratch->used += bg_aligned(size, SCRATCH_ALIGNMENT);
        return BARGE_OK;
    }
    BG_TRY(bg_reserve(&scratch->borrowed, &scratch->capacity, scratch->num_borrowed + 1,
                      sizeof(bg_pooled *), &queue->failure));
    bg_pooled **next = &scratch->borrowed[scratch->num_borrowed];
    BG_TRY(bg_pooled_alloc(device, kind, size, next, &queue->failure));
    scratch->num_borrowed++;
    *memory = (*next)->data;
    return BARGE_OK;
}

static void *scratch_of_kind(bg_queue *queue, bg_memory_kind kind, uint64_t size)
{
    void *memory = NULL;
    if (queue->failure.status == BARGE_OK)
        queue->failure.status = take_scratch(queue, kind, size, &memory);
    return memory;
}

void *bg_queue_scratch(bg_queue *queue, uint64_t size)
{
    queue->scratch_bytes += size;
    return scratch_of_kind(queue, BG_DEVICE_MEMORY, bg_max(size, 1));
}

uint64_t bg_queue_scratch_bytes(const bg_queue *queue)
{
    return queue->scratch_bytes;
}

void *bg_queue_mailbox(bg_queue *queue, uint64_t size)
{
    return scratch_of_kind(queue, BG_PINNED_MEMORY, size);
}

static void submit(bg_queue *queue, bg_work work)
{
    if (queue->failure.status != BARGE_OK || work.size == 0)
        return;
    queue->has_work = true;
    queue->failure.status =
        queue->backend.device->ops->queue_submit(&queue->backend, &work, &queue->failure);
}

void bg_queue_upload(bg_queue *queue, void *to, const void *from_host, uint64_t size)
{
    submit(queue, (bg_work){.kind = BG_WORK_UPLOAD, .to = to, .from = from_host, .size = size});
}

void bg_queue_download(bg_queue *queue, void *to_host, const void *from, uint64_t size)
{
    submit(queue, (bg_work){.kind = BG_WORK_DOWNLOAD, .to = to_host, .from = from, .size = size});
}

void bg_queue_copy(bg_queue *queue, void *to, bg_device *from_device, const void *from,
                   uint64_t size)
{
    submit(queue,
           (bg_work){.kind = BG_WORK_COPY,
                     .to = to,
                     .from = from,
                     .size = size,
                     .from_device = from_device == queue->backend.device ? NULL : from_device});
}

void bg_queue_fill(bg_queue *queue, void *to, uint8_t byte, uint64_t size)
{
    submit(queue, (bg_work){.kind = BG_WORK_FILL, .to = to, .size = size, .byte = byte});
}

static void send_staged(bg_queue *queue)
{
    staging_block *block = &queue->staging;
    if (block->copy != block->mailbox)
        bg_queue_upload(queue, block->copy + block->sent, block->mailbox + block->sent,
                        block->used - block->sent);
    block->sent = block->used;
}

void *bg_queue_stage(bg_queue *queue, uint64_t size, const void **address)
{
    staging_block *block = &queue->staging;
    size = bg_aligned(bg_max(size, 1), SCRATCH_ALIGNMENT);
    if (size > block->size - block->used) {
        send_staged(queue);
        staging_block next = {.size = size + STAGING_SLACK};
        next.mailbox = bg_queue_mailbox(queue, next.size);
        next.copy =
            bg_is_host(queue->backend.device) ? next.mailbox : bg_queue_scratch(queue, next.size);
        if (!next.copy)
            return NULL;
        *block = next;
    }
    *address = bg_kernel_address(queue->backend.device, block->copy + block->used);
    block->used += size;
    return block->mailbox + block->used - size;
}

void bg_queue_launch(bg_queue *queue, const bg_kernel *kernel, bg_grid grid, const void *parameters,
                     size_t size)
{
    if (grid.blocks == 0)
        return;
    /* Checked on every device, so that tests without a GPU catch a grid that one would refuse. */
    BG_ASSERT(size > 0 && size <= BG_MAX_KERNEL_PARAMETERS);
    BG_ASSERT(grid.blocks <= INT32_MAX && grid.threads > 0 && grid.threads <= MAX_BLOCK_THREADS);
    BG_ASSERT(grid.shared_bytes <= queue->backend.max_shared_bytes);
    send_staged(queue);
    submit(queue, (bg_work){.kind = BG_WORK_LAUNCH,
                            .from = parameters,
                            .size = size,
                            .kernel = kernel,
                            .grid = grid});
}

uint32_t bg_queue_multiprocessors(const bg_queue *queue)
{
    return queue->backend.multiprocessors;
}

uint32_t bg_queue_max_shared_bytes(const bg_queue *queue)
{
    return queue->backend.max_shared_bytes;
}

void *bg_kernel_address(const bg_device *device, const void *pointer)
{
    if (!pointer || !device->ops->kernel_address)
        return (void *)pointer;
    return device->ops->kernel_address(device, pointer);
}

/* Exactly one end is the host, or both are GPUs, or both are test devices. */
static barge_status copy_directly(bg_device *to_device, void *to, bg_device *from_device,
                                  const void *from, uint64_t size, barge_error *err)
{
    BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
    BG_TRY(bg_queue_acquire(bg_is_host(to_device) ? from_device : to_device, &queue, err));
    if (bg_is_host(from_device))
        bg_queue_upload(queue, to, from, size);
    else if (bg_is_host(to_device))
        bg_queue_download(queue, to, from, size);
    else
        bg_queue_copy(queue, to, from_device, from, size);
    return bg_queue_finish(queue, err);
}

static barge_status copy_through_host(bg_device *to_device, uint8_t *to, bg_device *from_device,
                                      const uint8_t *from, uint64_t size, barge_error *err)
{
    BG_SCOPED(bg_pooled_free_at) bg_pooled *staging = NULL;
    BG_TRY(bg_pooled_create(bg_host(), bg_min(size, HOST_COPY_STEP), 1, &staging, err));
    for (uint64_t done = 0; done < size; done += HOST_COPY_STEP) {
        uint64_t step = bg_min(size - done, HOST_COPY_STEP);
        BG_TRY(copy_directly(bg_host(), staging->data, from_device, from + done, step, err));
        BG_TRY(copy_directly(to_device, to + done, bg_host(), staging->data, step, err));
    }
    return BARGE_OK;
}

barge_status bg_copy(bg_device *to_device, void *to, bg_device *from_device, const void *from,
                     uint64_t size, barge_error *err)
{
    if (size == 0)
        return BARGE_OK;
    if (bg_is_host(to_device) && bg_is_host(from_device)) {
        memcpy(to, from, size);
        return BARGE_OK;
    }
    if (bg_is_host(to_device) || bg_is_host(from_device) || to_device->ops == from_device->ops)
        return copy_directly(to_device, to, from_device, from, size, err);
    return copy_through_host(to_device, to, from_device, from, size, err);
}
