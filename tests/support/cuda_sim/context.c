/* Initialisation, devices and contexts. */
#include "tests/support/cuda_sim/sim.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_DEPTH 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_initialised, is_forked;
static struct CUctx_st contexts[SIM_GPUS];
static int num_visible;
/* Once a file exists at this path, every context is ruined. */
static const char *failure_trigger;

static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;

CUresult sim_enter(sim_need need)
{
    SIM_REQUIRE(!is_forked, NOT_INITIALIZED);
    pthread_mutex_lock(&lock);
    SIM_REQUIRE(is_initialised, NOT_INITIALIZED);
    if (need == SIM_NEEDS_INIT)
        return CUDA_SUCCESS;
    if (depth && failure_trigger && access(failure_trigger, F_OK) == 0)
        sim_current()->fatal = CUDA_ERROR_LAUNCH_FAILED;
    return depth ? sim_current()->fatal : CUDA_ERROR_INVALID_CONTEXT;
}

void sim_leave(const CUresult *entered)
{
    (void)entered;
    if (!is_forked)
        pthread_mutex_unlock(&lock);
}

CUcontext sim_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUcontext sim_context_of(CUdevice device)
{
    return device >= 0 && device < num_visible ? &contexts[device] : NULL;
}

CUdevice sim_ordinal_of(CUcontext context)
{
    return (CUdevice)(context - contexts);
}

bool sim_is_context(CUcontext context)
{
    for (int i = 0; i < num_visible; i++)
        if (context == &contexts[i])
            return context->is_active;
    return false;
}

bool sim_is_daemon(void)
{
    return strcmp(program_invocation_short_name, "barged") == 0;
}

static void note_fork(void)
{
    is_forked = true;
}

static void initialise(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (const char *at = visible ? visible : "0,1";
         num_visible < SIM_GPUS && *at >= '0' && *at < '0' + SIM_GPUS; at += at[1] == ',' ? 2 : 1) {
        CUcontext context = &contexts[num_visible++];
        context->gpu = *at - '0';
        context->legacy = (struct CUstream_st){.context = context, .is_blocking = true};
    }
    failure_trigger = getenv("CUDA_SIM_FAILS_IF_EXISTS");
    is_initialised = num_visible > 0;
    pthread_atfork(NULL, NULL, note_fork);
}

CUresult cuInit(unsigned Flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SIM_REQUIRE(Flags == 0, INVALID_VALUE);
    SIM_REQUIRE(!is_forked, NOT_INITIALIZED);
    pthread_once(&once, initialise);
    return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
#define NAME(name) \
    { \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name \
    }
    static const struct {
        CUresult error;
        const char *name;
    } names[] = {NAME(INVALID_VALUE),      NAME(OUT_OF_MEMORY),
                 NAME(NOT_INITIALIZED),    NAME(NO_DEVICE),
                 NAME(INVALID_DEVICE),     NAME(INVALID_CONTEXT),
                 NAME(INVALID_HANDLE),     NAME(INVALID_IMAGE),
                 NAME(NOT_FOUND),          NAME(ILLEGAL_ADDRESS),
                 NAME(MISALIGNED_ADDRESS), NAME(LAUNCH_FAILED),
                 NAME(ECC_UNCORRECTABLE),  NAME(UNKNOWN)};
    *pStr = NULL;
    for (size_t i = 0; i < BG_COUNT_OF(names); i++)
        if (names[i].error == error)
            *pStr = names[i].name;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    (void)error;
    *pStr = "refused by the simulator";
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(device) \
    SIM_ENTER(INIT); \
    SIM_REQUIRE(sim_context_of(device), INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER(INIT);
    *count = num_visible;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    ENTER_DEVICE(dev);
    snprintf(name, (size_t)len, "CUDA simulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    ENTER_DEVICE(dev);
    memset(uuid->bytes, 0x50 + contexts[dev].gpu, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    ENTER_DEVICE(dev);
    *bytes = SIM_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    ENTER_DEVICE(dev);
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *pi = 3;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *pi = SIM_SHARED_BYTES(sim_context_of(dev)->gpu);
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *pi = 1;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *pi = 9;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *pi = 0x40 + contexts[dev].gpu;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
        *pi = 0;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        *pi = sim_has_dma_buf();
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    ENTER_DEVICE(dev);
    SIM_REQUIRE(sim_context_of(peerDev), INVALID_DEVICE);
    *canAccessPeer = dev != peerDev;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    ENTER_DEVICE(dev);
    contexts[dev].is_active = true;
    *pctx = &contexts[dev];
    return CUDA_SUCCESS;
}

/* Barge keeps its own reference for good, so a context never ends. */
CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    ENTER_DEVICE(dev);
    return contexts[dev].is_active ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    ENTER_DEVICE(dev);
    *flags = 0;
    *active = contexts[dev].is_active;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    SIM_ENTER(INIT);
    *pctx = sim_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_ENTER(CONTEXT);
    *device = sim_ordinal_of(sim_current());
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    SIM_ENTER(INIT);
    ctx = ctx ? ctx : sim_current();
    SIM_REQUIRE(sim_is_context(ctx), INVALID_CONTEXT);
    *ctxId = 1 + (unsigned)sim_ordinal_of(ctx);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    SIM_ENTER(INIT);
    SIM_REQUIRE(!ctx || sim_is_context(ctx), INVALID_CONTEXT);
    depth -= depth > 0;
    if (ctx)
        stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    SIM_ENTER(INIT);
    SIM_REQUIRE(sim_is_context(ctx) && depth < MAX_DEPTH, INVALID_CONTEXT);
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    SIM_ENTER(INIT);
    SIM_REQUIRE(depth > 0, INVALID_CONTEXT);
    depth--;
    if (pctx)
        *pctx = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(Flags == 0, INVALID_VALUE);
    SIM_REQUIRE(sim_is_context(peerContext) && peerContext != sim_current(), INVALID_CONTEXT);
    SIM_REQUIRE(!sim_current()->has_peer_access, PEER_ACCESS_ALREADY_ENABLED);
    sim_current()->has_peer_access = true;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_ENTER(INIT);
    SIM_REQUIRE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
