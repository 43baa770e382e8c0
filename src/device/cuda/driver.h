/* The CUDA driver, loaded at run time, and each GPU's primary context. For this folder and its
 * tests. Any thread. */
#ifndef BG_DEVICE_CUDA_DRIVER_H
#define BG_DEVICE_CUDA_DRIVER_H

#include "device/device.h"
#include "device/ops.h"

#include <cuda.h>

/* cuda.h turns many of these names into versioned ones, such as cuMemAlloc_v2. The members of
 * bg_cuda_driver, and the symbols that fill them, follow suit. */
#define BG_CUDA_CALLS(X) \
    X(cuInit) \
    X(cuGetErrorName) \
    X(cuGetErrorString) \
    X(cuDeviceGet) \
    X(cuDeviceGetCount) \
    X(cuDeviceGetName) \
    X(cuDeviceGetUuid_v2) \
    X(cuDeviceTotalMem) \
    X(cuDeviceGetAttribute) \
    X(cuDeviceCanAccessPeer) \
    X(cuDevicePrimaryCtxRetain) \
    X(cuCtxSetCurrent) \
    X(cuCtxPushCurrent) \
    X(cuCtxPopCurrent) \
    X(cuCtxSynchronize) \
    X(cuCtxEnablePeerAccess) \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuStreamCreate) \
    X(cuStreamSynchronize) \
    X(cuEventCreate) \
    X(cuEventDestroy) \
    X(cuEventSynchronize) \
    X(cuMemAlloc) \
    X(cuMemFree) \
    X(cuMemHostAlloc) \
    X(cuMemFreeHost) \
    X(cuMemGetAddressRange) \
    X(cuPointerGetAttribute) \
    X(cuMemcpyHtoDAsync) \
    X(cuMemcpyDtoHAsync) \
    X(cuMemcpyDtoDAsync) \
    X(cuMemcpyPeerAsync) \
    X(cuMemsetD8Async) \
    X(cuMemGetAllocationGranularity) \
    X(cuMemCreate) \
    X(cuMemRelease) \
    X(cuMemAddressReserve) \
    X(cuMemAddressFree) \
    X(cuMemMap) \
    X(cuMemUnmap) \
    X(cuMemSetAccess) \
    X(cuMemExportToShareableHandle) \
    X(cuMemImportFromShareableHandle) \
    X(cuIpcGetMemHandle) \
    X(cuIpcOpenMemHandle) \
    X(cuIpcCloseMemHandle) \
    X(cuModuleLoadData) \
    X(cuModuleGetFunction) \
    X(cuFuncGetAttribute) \
    X(cuFuncSetAttribute) \
    X(cuLaunchKernel)

typedef struct bg_cuda_driver {
    void *library;
#define BG_CUDA_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    BG_CUDA_CALLS(BG_CUDA_MEMBER)
#undef BG_CUDA_MEMBER
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event); /* NULL before CUDA 12.5 */
} bg_cuda_driver;

/* Filled, and constant, once bg_cuda_devices has succeeded. */
extern bg_cuda_driver bg_cuda;
extern const bg_device_ops bg_cuda_ops;

/* Turns a result into a status, and remembers one that has ruined a context. */
barge_status bg_cuda_check(CUresult result, const char *call, barge_error *err);
#define BG_CUDA(err, call, ...) bg_cuda_check(bg_cuda.call(__VA_ARGS__), #call, err)

barge_status bg_cuda_check_fork(barge_error *err);

CUdevice bg_cuda_handle(const bg_device *device);
/* 0 if the driver does not know the attribute. */
int bg_cuda_attribute(const bg_device *device, CUdevice_attribute attribute);
/* Creates the primary context if need be, and keeps it as long as the process. */
barge_status bg_cuda_context(const bg_device *device, CUcontext *context, barge_error *err);

/* A thread's stay in a context. It keeps the capture mode that the thread had before. */
typedef struct bg_cuda_visit {
    CUcontext context; /* NULL until it is entered */
    CUstreamCaptureMode capture_mode;
} bg_cuda_visit;

/* Declares a visit that is left at the end of its block, if it has been entered. */
#define BG_CUDA_VISIT(name) __attribute__((cleanup(bg_cuda_leave))) bg_cuda_visit name = {0}
/* Makes the device's context current until the visit is left. */
barge_status bg_cuda_enter(const bg_device *device, bg_cuda_visit *visit, barge_error *err);
void bg_cuda_leave(bg_cuda_visit *visit);

static inline void *bg_cuda_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

/* Launches one of the embedded kernels. The device's context is current. */
barge_status bg_cuda_launch(const bg_queue_backend *backend, const bg_work *work, barge_error *err);

/* The entries of bg_cuda_ops that share memory. */
barge_status bg_cuda_slab_create(bg_mapping *mapping, bg_share *share, barge_error *err);
barge_status bg_cuda_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                                  bg_share *share, barge_error *err);
barge_status bg_cuda_share_open(const bg_share *share, bool writable, bg_mapping *mapping,
                                barge_error *err);
void bg_cuda_unmap(const bg_mapping *mapping, bool is_owner);

#endif
