/* Finds kernels in the fatbins that the build embeds, loading each on a GPU at its first use. */
#include "base/map.h"
#include "device/cuda/driver.h"

#include <pthread.h>
#include <stdalign.h>
#include <string.h>

/* Ends with NULL. scripts/embed-kernels.sh writes it. */
extern const void *const bg_kernel_images[];

/* A kernel or an image, on one device. */
typedef struct loaded_key {
    const bg_device *device;
    const void *what;
} loaded_key;

static bg_map functions; /* under bg_devices_lock, so that a launch never waits for a load */
static bg_map modules; /* under `loading`, which a forked child never reaches */
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static barge_status load_module(const bg_device *device, const void *image, CUmodule *module,
                                barge_error *err)
{
    loaded_key key = {.device = device, .what = image};
    *module = bg_map_get(&modules, BG_KEY(key));
    if (*module)
        return BARGE_OK;
    barge_status status = BG_CUDA(err, cuModuleLoadData, module, image);
    if (status != BARGE_OK)
        return bg_explain(
            err, status, "loading kernels that need CUDA %d and a GPU named in CUDA_ARCH on the %s",
            CUDA_VERSION / 1000, device->model);
    bg_map_put(&modules, BG_KEY(key), *module);
    return BARGE_OK;
}

/* The driver limits a kernel to 48 KiB of shared memory until it is told otherwise. */
static barge_status allow_all_shared_memory(const bg_queue_backend *backend, CUfunction function,
                                            barge_error *err)
{
    int fixed;
    BG_TRY(BG_CUDA(err, cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    return BG_CUDA(err, cuFuncSetAttribute, function,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   (int)backend->max_shared_bytes - fixed);
}

static barge_status load_function(const bg_queue_backend *backend, const char *name,
                                  CUfunction *function, barge_error *err)
{
    for (const void *const *image = bg_kernel_images; *image; image++) {
        CUmodule module;
        BG_TRY(load_module(backend->device, *image, &module, err));
        CUresult result = bg_cuda.cuModuleGetFunction(function, module, name);
        if (result == CUDA_ERROR_NOT_FOUND)
            continue;
        BG_TRY(bg_cuda_check(result, "cuModuleGetFunction", err));
        return allow_all_shared_memory(backend, *function, err);
    }
    return bg_fail(err, BARGE_DEVICE_ERROR, "this build has no such kernel");
}

static barge_status find_function(const bg_queue_backend *backend, const bg_kernel *kernel,
                                  CUfunction *function, barge_error *err)
{
    loaded_key key = {.device = backend->device, .what = kernel};
    bg_devices_lock();
    *function = bg_map_get(&functions, BG_KEY(key));
    bg_devices_unlock();
    if (*function)
        return BARGE_OK;

    pthread_mutex_lock(&loading);
    barge_status status = load_function(backend, kernel->name, function, err);
    pthread_mutex_unlock(&loading);
    if (status == BARGE_OK) {
        bg_devices_lock();
        bg_map_put(&functions, BG_KEY(key), *function);
        bg_devices_unlock();
    }
    return status;
}

barge_status bg_cuda_launch(const bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    /* The driver reads the whole struct, but the caller may have given only its first part. */
    alignas(16) uint8_t parameters[BG_MAX_KERNEL_PARAMETERS];
    memcpy(parameters, work->from, work->size);
    void *arguments[] = {parameters};
    CUfunction function;
    barge_status status = find_function(backend, work->kernel, &function, err);
    if (status == BARGE_OK)
        status = BG_CUDA(err, cuLaunchKernel, function, work->grid.blocks, 1, 1, work->grid.threads,
                         1, 1, work->grid.shared_bytes, backend->state, arguments, NULL);
    return status == BARGE_OK ? status : bg_explain(err, status, "kernel %s", work->kernel->name);
}
