/* A GPU's memory, waits and queues. */
#include "base/checked.h"
#include "device/cuda/driver.h"

#include <unistd.h>

#define CAPTURE_POLL_MICROSECONDS 10000

static barge_status bind_thread(bg_device *device, barge_error *err)
{
    CUcontext context;
    BG_TRY(bg_cuda_context(device, &context, err));
    return BG_CUDA(err, cuCtxSetCurrent, context);
}

static barge_status cuda_alloc(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                               barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(device, &visit, err));
    /* With unified addressing, kernels on every GPU reach pinned memory by its host address. */
    if (kind == BG_PINNED_MEMORY)
        return BG_CUDA(err, cuMemHostAlloc, memory, size,
                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    CUdeviceptr address;
    BG_TRY(BG_CUDA(err, cuMemAlloc, &address, size));
    *memory = bg_cuda_pointer(address);
    return BARGE_OK;
}

static void cuda_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size)
{
    (void)size;
    BG_CUDA_VISIT(visit);
    if (bg_cuda_enter(device, &visit, NULL) != BARGE_OK)
        return;
    if (kind == BG_PINNED_MEMORY)
        BG_CUDA(NULL, cuMemFreeHost, memory);
    else
        BG_CUDA(NULL, cuMemFree, (CUdeviceptr)memory);
}

/* DLPack's 1 and 2 are the driver's own handles for the legacy and per-thread streams. */
static barge_status stream_wait(bg_device *device, barge_stream stream, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(device, &visit, err));
    return BG_CUDA(err, cuStreamSynchronize, (CUstream)stream);
}

static barge_status event_wait(bg_device *device, void *sync_event, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(device, &visit, err));
    return BG_CUDA(err, cuEventSynchronize, *(CUevent *)sync_event);
}

/* An event lets the thread sleep, where cuCtxSynchronize would spin. */
static CUresult wait_for_context(CUcontext context)
{
    CUevent event;
    unsigned flags = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING;
    if (bg_cuda.cuCtxRecordEvent && bg_cuda.cuEventCreate(&event, flags) == CUDA_SUCCESS) {
        CUresult result = bg_cuda.cuCtxRecordEvent(context, event);
        if (result == CUDA_SUCCESS)
            result = bg_cuda.cuEventSynchronize(event);
        bg_cuda.cuEventDestroy(event);
        if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
            return result;
    }
    return bg_cuda.cuCtxSynchronize();
}

static void wait_until_idle(bg_device *device)
{
    BG_CUDA_VISIT(visit);
    if (bg_cuda_enter(device, &visit, NULL) != BARGE_OK)
        return;
    /* The driver refuses while a stream is being captured, though work may still be running. */
    CUresult result;
    while ((result = wait_for_context(visit.context)) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        usleep(CAPTURE_POLL_MICROSECONDS);
    bg_cuda_check(result, "waiting for the GPU", NULL);
}

static barge_status queue_open(bg_queue_backend *backend, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(backend->device, &visit, err));
    /* A blocking stream would wait for the application's legacy stream, and hold that up too. */
    BG_TRY(BG_CUDA(err, cuStreamCreate, (CUstream *)&backend->state, CU_STREAM_NON_BLOCKING));
    backend->multiprocessors =
        (uint32_t)bg_cuda_attribute(backend->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    backend->max_shared_bytes = (uint32_t)bg_cuda_attribute(
        backend->device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    return BARGE_OK;
}

static barge_status copy_from_peer(const bg_queue_backend *backend, CUcontext context,
                                   const bg_work *work, barge_error *err)
{
    CUcontext source;
    BG_TRY(bg_cuda_context(work->from_device, &source, err));
    /* Without peer access the copy still works, through the host, so a refusal is no error. */
    int can_access = 0;
    bg_cuda.cuDeviceCanAccessPeer(&can_access, bg_cuda_handle(backend->device),
                                  bg_cuda_handle(work->from_device));
    if (can_access)
        bg_cuda.cuCtxEnablePeerAccess(source, 0);
    return BG_CUDA(err, cuMemcpyPeerAsync, (CUdeviceptr)work->to, context, (CUdeviceptr)work->from,
                   source, work->size, backend->state);
}

static barge_status queue_submit(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(backend->device, &visit, err));
    CUstream stream = backend->state;
    CUdeviceptr to = (CUdeviceptr)work->to, from = (CUdeviceptr)work->from;
    switch (work->kind) {
    case BG_WORK_UPLOAD:
        return BG_CUDA(err, cuMemcpyHtoDAsync, to, work->from, work->size, stream);
    case BG_WORK_DOWNLOAD:
        return BG_CUDA(err, cuMemcpyDtoHAsync, work->to, from, work->size, stream);
    case BG_WORK_COPY:
        if (work->from_device)
            return copy_from_peer(backend, visit.context, work, err);
        return BG_CUDA(err, cuMemcpyDtoDAsync, to, from, work->size, stream);
    case BG_WORK_FILL:
        return BG_CUDA(err, cuMemsetD8Async, to, work->byte, work->size, stream);
    default:
        return bg_cuda_launch(backend, work, err);
    }
}

static barge_status queue_finish(bg_queue_backend *backend, barge_error *err)
{
    return stream_wait(backend->device, (barge_stream)backend->state, err);
}

const bg_device_ops bg_cuda_ops = {
    .recycles = true,
    .queue_arena_size = 256 * BG_KIB,
    .bind_thread = bind_thread,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .stream_wait = stream_wait,
    .event_wait = event_wait,
    .wait_until_idle = wait_until_idle,
    .check_fork = bg_cuda_check_fork,
    .queue_open = queue_open,
    .queue_submit = queue_submit,
    .queue_finish = queue_finish,
    .slab_create = bg_cuda_slab_create,
    .share_export = bg_cuda_share_export,
    .share_open = bg_cuda_share_open,
    .unmap = bg_cuda_unmap,
};
