#include "device/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define TEXT_OF(name) #name

bg_cuda_driver bg_cuda;

typedef struct gpu {
    CUdevice handle;
    _Atomic(CUcontext) context;
} gpu;

static bg_device *devices;
static gpu *gpus;
static int num_gpus;
static barge_error load_failure;
static unsigned load_generation;

static atomic_bool has_failed;
static barge_error fatal_error;

/* According to cuda.h, a process that meets one of these cannot use CUDA again. */
static bool is_fatal(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
#if CUDA_VERSION >= 12080
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
#endif
        return true;
    default:
        return false;
    }
}

barge_status bg_cuda_check(CUresult result, const char *call, barge_error *err)
{
    if (result == CUDA_SUCCESS)
        return BARGE_OK;
    const char *name = NULL, *meaning = NULL;
    bg_cuda.cuGetErrorName(result, &name);
    bg_cuda.cuGetErrorString(result, &meaning);
    barge_error failure;
    bg_error_set(&failure, result == CUDA_ERROR_OUT_OF_MEMORY ? BARGE_NO_SPACE : BARGE_DEVICE_ERROR,
                 "%s: %s (%s, %d)", call, meaning ? meaning : "unknown error",
                 name ? name : "CUresult", (int)result);
    if (is_fatal(result)) {
        bg_devices_lock();
        if (!has_failed)
            fatal_error = failure;
        has_failed = true;
        bg_devices_unlock();
    }
    return bg_error_copy(err, &failure);
}

bool bg_device_has_failed(barge_error *err)
{
    if (!has_failed)
        return false;
    bg_error_copy(err, &fatal_error);
    return true;
}

static barge_status load_library(barge_error *err)
{
    const char *path = secure_getenv("BARGE_CUDA_DRIVER");
    if (!path || !*path)
        path = "libcuda.so.1";
    bg_cuda.library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!bg_cuda.library)
        return bg_fail(err, BARGE_DEVICE_ERROR, "no CUDA driver: %s", dlerror());

#define ENTRY(name) {.symbol = TEXT_OF(name), .member = (void **)&bg_cuda.name},
    static const struct {
        const char *symbol;
        void **member;
    } calls[] = {BG_CUDA_CALLS(ENTRY)};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        *calls[i].member = dlsym(bg_cuda.library, calls[i].symbol);
        if (!*calls[i].member)
            return bg_fail(err, BARGE_DEVICE_ERROR, "the CUDA driver is too old: %s lacks %s", path,
                           calls[i].symbol);
    }
    *(void **)&bg_cuda.cuCtxRecordEvent = dlsym(bg_cuda.library, "cuCtxRecordEvent");
    return BARGE_OK;
}

static barge_status describe_gpu(int ordinal, barge_error *err)
{
    bg_device *device = &devices[ordinal];
    CUdevice *handle = &gpus[ordinal].handle;
    CUuuid uuid;
    size_t total;
    BG_TRY(BG_CUDA(err, cuDeviceGet, handle, ordinal));
    BG_TRY(BG_CUDA(err, cuDeviceGetName, device->model, (int)sizeof device->model - 1, *handle));
    /* Unlike cuDeviceGetUuid, this tells the instances of a partitioned (MIG) GPU apart. */
    BG_TRY(BG_CUDA(err, cuDeviceGetUuid_v2, &uuid, *handle));
    BG_TRY(BG_CUDA(err, cuDeviceTotalMem, &total, *handle));
    device->ops = &bg_cuda_ops;
    device->id = (barge_device){.type = BARGE_DEVICE_CUDA, .id = ordinal};
    memcpy(device->uuid, uuid.bytes, BG_UUID_SIZE);
    device->total_memory = total;
    return BARGE_OK;
}

static barge_status find_gpus(barge_error *err)
{
    BG_TRY(load_library(err));
    BG_TRY(BG_CUDA(err, cuInit, 0));
    BG_TRY(BG_CUDA(err, cuDeviceGetCount, &num_gpus));
    if (num_gpus <= 0)
        return bg_fail(err, BARGE_DEVICE_ERROR, "the CUDA driver finds no GPU");
    devices = bg_alloc((size_t)num_gpus, sizeof *devices);
    gpus = bg_alloc((size_t)num_gpus, sizeof *gpus);
    for (int i = 0; i < num_gpus; i++)
        BG_TRY(describe_gpu(i, err));
    return BARGE_OK;
}

static void load(void)
{
    load_generation = bg_fork_generation();
    if (find_gpus(&load_failure) != BARGE_OK)
        load_failure.status = BARGE_DEVICE_ERROR;
}

barge_status bg_cuda_devices(bg_device **found, int *count, barge_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (load_failure.status != BARGE_OK)
        return bg_error_copy(err, &load_failure);
    *found = devices;
    *count = num_gpus;
    return BARGE_OK;
}

barge_status bg_cuda_check_fork(barge_error *err)
{
    if (load_generation == bg_fork_generation())
        return BARGE_OK;
    return bg_fail(err, BARGE_DEVICE_ERROR,
                   "CUDA cannot be used in a child forked after its parent began to use it: start "
                   "the process with exec, or with Python's \"spawn\" method");
}

CUdevice bg_cuda_handle(const bg_device *device)
{
    return gpus[device->id.id].handle;
}

int bg_cuda_attribute(const bg_device *device, CUdevice_attribute attribute)
{
    int value;
    CUresult result = bg_cuda.cuDeviceGetAttribute(&value, attribute, bg_cuda_handle(device));
    return result == CUDA_SUCCESS ? value : 0;
}

barge_status bg_cuda_context(const bg_device *device, CUcontext *context, barge_error *err)
{
    BG_TRY(bg_cuda_check_fork(err));
    gpu *self = &gpus[device->id.id];
    *context = self->context;
    if (*context)
        return BARGE_OK;
    /* Threads that race here all get the one primary context, which is never released. */
    barge_status status = BG_CUDA(err, cuDevicePrimaryCtxRetain, context, self->handle);
    if (status != BARGE_OK)
        return bg_explain(err, status, "starting cuda:%d", device->id.id);
    self->context = *context;
    return BARGE_OK;
}

barge_status bg_cuda_enter(const bg_device *device, bg_cuda_visit *visit, barge_error *err)
{
    CUcontext context;
    BG_TRY(bg_cuda_context(device, &context, err));
    BG_TRY(BG_CUDA(err, cuCtxPushCurrent, context));
    /* Unless the mode is relaxed, allocating or waiting would invalidate a graph that the
     * application is capturing on some other stream. */
    *visit = (bg_cuda_visit){.context = context, .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    bg_cuda.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    return BARGE_OK;
}

void bg_cuda_leave(bg_cuda_visit *visit)
{
    if (!visit->context)
        return;
    bg_cuda.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    bg_cuda.cuCtxPopCurrent(&visit->context);
}
