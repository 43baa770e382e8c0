/* Copies and fills. Device ranges are checked when they are queued, and again when they run. */
#include "tests/support/cuda_sim/sim.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each end is on the host or on the device. With no source, it is a fill. */
typedef struct copy {
    void *to_host;
    const void *from_host;
    CUdeviceptr to, from;
    size_t size;
    uint8_t byte;
    CUresult outcome; /* anything but success ruins the context */
} copy;

static bool reach_ends(const copy *step, void **to, const void **from)
{
    *to = step->to ? sim_reach(step->to, step->size, PROT_WRITE) : step->to_host;
    *from = step->from ? sim_reach(step->from, step->size, PROT_READ) : step->from_host;
    return *to && (*from || !step->from);
}

static CUresult run_copy(CUcontext context, void *arguments)
{
    (void)context;
    const copy *step = arguments;
    void *to;
    const void *from;
    SIM_REQUIRE(reach_ends(step, &to, &from), ILLEGAL_ADDRESS);
    if (from)
        memcpy(to, from, step->size);
    else
        memset(to, step->byte, step->size);
    return step->outcome;
}

/* Fails one copy of a daemon, if the file CUDA_SIM_COPY_FAULT reads "refused WORD" or "fatal WORD"
 * and the copy would move those eight bytes. A refused copy is never queued, and leaves the
 * context usable. A fatal one stops just before WORD. The file is then removed. */
static CUresult inject_fault(copy *step, const uint8_t *from)
{
    const char *path = getenv("CUDA_SIM_COPY_FAULT");
    FILE *file = path && from && sim_is_daemon() ? fopen(path, "re") : NULL;
    if (!file)
        return CUDA_SUCCESS;
    char kind[8], word[8];
    bool is_read = fscanf(file, "%7s%*c%8c", kind, word) == 2;
    fclose(file);
    const uint8_t *found = is_read ? memmem(from, step->size, word, sizeof word) : NULL;
    if (!found || unlink(path) != 0)
        return CUDA_SUCCESS;
    SIM_REQUIRE(strcmp(kind, "fatal") == 0, UNKNOWN);
    step->size = (size_t)(found - from);
    step->outcome = CUDA_ERROR_ECC_UNCORRECTABLE;
    return CUDA_SUCCESS;
}

static CUresult enqueue_copy(CUstream stream, copy step)
{
    void *to;
    const void *from;
    if (step.size == 0)
        return CUDA_SUCCESS;
    SIM_REQUIRE(reach_ends(&step, &to, &from), INVALID_VALUE);
    SIM_TRY(inject_fault(&step, from));
    return sim_enqueue(stream, run_copy, &step, sizeof step);
}

static bool is_on_host(const void *pointer)
{
    const sim_allocation *found = sim_find((uintptr_t)pointer);
    return pointer && (!found || found->origin == SIM_PINNED);
}

static bool is_within_reach(CUdeviceptr address, CUcontext context)
{
    const sim_allocation *found = sim_find(address);
    return found && (found->context == context || found->origin == SIM_PINNED);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(is_on_host(srcHost) && is_within_reach(dstDevice, sim_current()), INVALID_VALUE);
    sim_trace("host_copy", ByteCount);
    return enqueue_copy(hStream, (copy){.to = dstDevice, .from_host = srcHost, .size = ByteCount});
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(is_on_host(dstHost) && is_within_reach(srcDevice, sim_current()), INVALID_VALUE);
    sim_trace("host_copy", ByteCount);
    return enqueue_copy(hStream, (copy){.to_host = dstHost, .from = srcDevice, .size = ByteCount});
}

/* With CUDA_SIM_STOPS_IF_EXISTS, one daemon stops when it has all that it needs for the copy. */
static void note_peer_copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    bool writes = sim_find(to)->is_from_daemon;
    if (!sim_is_daemon() || !(writes || sim_find(from)->is_from_daemon))
        return;
    sim_trace(writes ? "peer_write" : "peer_read", size);
    const char *trigger = getenv("CUDA_SIM_STOPS_IF_EXISTS");
    if (trigger && unlink(trigger) == 0)
        raise(SIGSTOP);
}

static CUresult copy_between(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                             CUcontext from_context, size_t size, CUstream stream)
{
    SIM_REQUIRE(is_within_reach(to, to_context) && is_within_reach(from, from_context),
                INVALID_VALUE);
    SIM_REQUIRE(to + size <= from || from + size <= to, INVALID_VALUE);
    note_peer_copy(to, from, size);
    return enqueue_copy(stream, (copy){.to = to, .from = from, .size = size});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    SIM_ENTER(CONTEXT);
    return copy_between(dstDevice, sim_current(), srcDevice, sim_current(), ByteCount, hStream);
}

static CUresult find_direction(CUdeviceptr to, CUdeviceptr from, bool *to_host, bool *from_host)
{
    SIM_ENTER(CONTEXT);
    *to_host = is_on_host((void *)(uintptr_t)to);
    *from_host = is_on_host((void *)(uintptr_t)from);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    bool to_host, from_host;
    SIM_TRY(find_direction(dst, src, &to_host, &from_host));
    if (from_host)
        return cuMemcpyHtoDAsync(dst, (void *)(uintptr_t)src, ByteCount, hStream);
    if (to_host)
        return cuMemcpyDtoHAsync((void *)(uintptr_t)dst, src, ByteCount, hStream);
    return cuMemcpyDtoDAsync(dst, src, ByteCount, hStream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(sim_is_context(dstContext) && sim_is_context(srcContext), INVALID_CONTEXT);
    return copy_between(dstDevice, dstContext, srcDevice, srcContext, ByteCount, hStream);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(is_within_reach(dstDevice, sim_current()), INVALID_VALUE);
    return enqueue_copy(hStream, (copy){.to = dstDevice, .size = N, .byte = uc});
}
