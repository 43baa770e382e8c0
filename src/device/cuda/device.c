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
    bg_cuda_visit visit;
    BG_TRY(bg_cuda_enter(device, &visit, err));
    barge_status status;
    if (kind == BG_PINNED_MEMORY) {
        /* With unified addressing, kernels on every GPU reach it by its host address. */
        status = BG_CUDA(err, cuMemHostAlloc, memory, size,
                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    } else {
        CUdeviceptr address = 0;
        status = BG_CUDA(err, cuMemAlloc, &address, size);
        *memory = bg_cuda_pointer(address);
    }
    bg_cuda_leave(&visit);
    return status;
}

static void cuda_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size)
{
    (void)size;
    bg_cuda_visit visit;
    if (bg_cuda_enter(device, &visit, NULL) != BARGE_OK)
        return;
    if (kind == BG_PINNED_MEMORY)
        BG_CUDA(NULL, cuMemFreeHost, memory);
    else
        BG_CUDA(NULL, cuMemFree, (CUdeviceptr)memory);
    bg_cuda_leave(&visit);
}

/* DLPack's 1 and 2 are the driver's own handles for the legacy and per-thread streams. */
static barge_status stream_wait(bg_device *device, barge_stream stream, barge_error *err)
{
    bg_cuda_visit visit;
    BG_TRY(bg_cuda_enter(device, &visit, err));
    barge_status status = BG_CUDA(err, cuStreamSynchronize, (CUstream)stream);
    bg_cuda_leave(&visit);
    return status;
}

static barge_status event_wait(bg_device *device, void *sync_event, barge_error *err)
{
    bg_cuda_visit visit;
    BG_TRY(bg_cuda_enter(device, &visit, err));
    barge_status status = BG_CUDA(err, cuEventSynchronize, *(CUevent *)sync_event);
    bg_cuda_leave(&visit);
    return status;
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
    bg_cuda_visit visit;
    if (bg_cuda_enter(device, &visit, NULL) != BARGE_OK)
        return;
    /* The driver refuses while a stream is being captured, though work may still be running. */
    CUresult result;
    while ((result = wait_for_context(visit.context)) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        usleep(CAPTURE_POLL_MICROSECONDS);
    bg_cuda_check(result, "waiting for the GPU", NULL);
    bg_cuda_leave(&visit);
}

static barge_status lane_open(bg_lane *lane, barge_error *err)
{
    bg_cuda_visit visit;
    BG_TRY(bg_cuda_enter(lane->device, &visit, err));
    /* Non-blocking, so that it neither waits for the application's legacy stream nor stalls it. */
    CUstream stream = NULL;
    barge_status status = BG_CUDA(err, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    bg_cuda_leave(&visit);
    lane->state = stream;
    lane->multiprocessors =
        (uint32_t)bg_cuda_attribute(lane->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    lane->max_shared_bytes = (uint32_t)bg_cuda_attribute(
        lane->device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    return status;
}

static barge_status copy_from_peer(const bg_lane *lane, CUcontext context, const bg_work *work,
                                   barge_error *err)
{
    CUcontext source;
    BG_TRY(bg_cuda_context(work->from_device, &source, err));
    /* Without peer access the copy still works, through the host, so a refusal is no error. */
    int can_access = 0;
    bg_cuda.cuDeviceCanAccessPeer(&can_access, bg_cuda_handle(lane->device),
                                  bg_cuda_handle(work->from_device));
    if (can_access)
        bg_cuda.cuCtxEnablePeerAccess(source, 0);
    return BG_CUDA(err, cuMemcpyPeerAsync, (CUdeviceptr)work->to, context, (CUdeviceptr)work->from,
                   source, work->size, lane->state);
}

static barge_status enqueue(const bg_lane *lane, CUcontext context, const bg_work *work,
                            barge_error *err)
{
    CUstream stream = lane->state;
    CUdeviceptr to = (CUdeviceptr)work->to, from = (CUdeviceptr)work->from;
    switch (work->kind) {
    case BG_WORK_UPLOAD:
        return BG_CUDA(err, cuMemcpyHtoDAsync, to, work->from, work->size, stream);
    case BG_WORK_DOWNLOAD:
        return BG_CUDA(err, cuMemcpyDtoHAsync, work->to, from, work->size, stream);
    case BG_WORK_COPY:
        if (work->from_device)
            return copy_from_peer(lane, context, work, err);
        return BG_CUDA(err, cuMemcpyDtoDAsync, to, from, work->size, stream);
    case BG_WORK_FILL:
        return BG_CUDA(err, cuMemsetD8Async, to, work->byte, work->size, stream);
    default:
        return bg_cuda_launch(lane, work, err);
    }
}

static barge_status lane_submit(bg_lane *lane, const bg_work *work, barge_error *err)
{
    bg_cuda_visit visit;
    BG_TRY(bg_cuda_enter(lane->device, &visit, err));
    barge_status status = enqueue(lane, visit.context, work, err);
    bg_cuda_leave(&visit);
    return status;
}

static barge_status lane_finish(bg_lane *lane, barge_error *err)
{
    return stream_wait(lane->device, (barge_stream)lane->state, err);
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
    .lane_open = lane_open,
    .lane_submit = lane_submit,
    .lane_finish = lane_finish,
    .slab_create = bg_cuda_slab_create,
    .slab_destroy = bg_cuda_slab_destroy,
    .share_export = bg_cuda_share_export,
    .share_open = bg_cuda_share_open,
    .share_close = bg_cuda_share_close,
};
