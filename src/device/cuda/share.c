/* GPU memory that crosses processes: VMM allocations by descriptor, and cuMemAlloc's by IPC handle.
 * The static functions run with the device's context current. */
#include "device/share.h"
#include "base/checked.h"
#include "device/cuda/driver.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(CUipcMemHandle) == BG_IPC_HANDLE_SIZE, "a share holds one IPC handle");

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUmemLocation location_of(const bg_device *device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = bg_cuda_handle(device)};
}

/* The mapping keeps the allocation alive, so the caller may release `handle`. */
static barge_status map_vmm(CUmemGenericAllocationHandle handle, bool writable, bg_mapping *mapping,
                            barge_error *err)
{
    CUdeviceptr base;
    BG_TRY(BG_CUDA(err, cuMemAddressReserve, &base, mapping->size, 0, 0, 0));
    barge_status status = BG_CUDA(err, cuMemMap, base, mapping->size, 0, handle, 0);
    if (status == BARGE_OK) {
        CUmemAccessDesc access = {.location = location_of(mapping->device),
                                  .flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                    : CU_MEM_ACCESS_FLAGS_PROT_READ};
        status = BG_CUDA(err, cuMemSetAccess, base, mapping->size, &access, 1);
        if (status != BARGE_OK)
            bg_cuda.cuMemUnmap(base, mapping->size);
    }
    if (status != BARGE_OK)
        bg_cuda.cuMemAddressFree(base, mapping->size);
    mapping->base = bg_cuda_pointer(base);
    return status;
}

static barge_status create_vmm(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    const bg_device *device = mapping->device;
    if (!bg_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "this GPU cannot share memory by descriptor: set gpu_sharing = ipc");
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = BY_DESCRIPTOR,
                                      .location = location_of(device)};
    properties.allocFlags.gpuDirectRDMACapable =
        bg_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
    size_t step;
    BG_TRY(BG_CUDA(err, cuMemGetAllocationGranularity, &step, &properties,
                   CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    share->size = mapping->size = bg_aligned(mapping->size, step);

    CUmemGenericAllocationHandle handle;
    BG_TRY(BG_CUDA(err, cuMemCreate, &handle, mapping->size, &properties, 0));
    int fd = -1;
    barge_status status = BG_CUDA(err, cuMemExportToShareableHandle, &fd, handle, BY_DESCRIPTOR, 0);
    if (status == BARGE_OK) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        status = map_vmm(handle, true, mapping, err);
        if (status == BARGE_OK)
            share->fd = fd;
        else
            close(fd);
    }
    bg_cuda.cuMemRelease(handle);
    return status;
}

static barge_status open_vmm(const bg_share *share, bool writable, bg_mapping *mapping,
                             barge_error *err)
{
    if (share->fd < 0 || share->size % BG_SLAB_STEP != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the share is not a whole slab with a descriptor");
    CUmemGenericAllocationHandle handle;
    BG_TRY(BG_CUDA(err, cuMemImportFromShareableHandle, &handle, (void *)(uintptr_t)share->fd,
                   BY_DESCRIPTOR));
    /* The size needs no check, since the driver refuses to map more than the allocation has. */
    barge_status status = map_vmm(handle, writable, mapping, err);
    bg_cuda.cuMemRelease(handle);
    return status;
}

static barge_status get_ipc_handle(CUdeviceptr base, bg_share *share, barge_error *err)
{
    CUipcMemHandle handle;
    BG_TRY(BG_CUDA(err, cuIpcGetMemHandle, &handle, base));
    memcpy(share->handle, &handle, sizeof handle);
    return BARGE_OK;
}

static barge_status create_ipc(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    CUdeviceptr base;
    BG_TRY(BG_CUDA(err, cuMemAlloc, &base, mapping->size));
    barge_status status = get_ipc_handle(base, share, err);
    if (status != BARGE_OK)
        bg_cuda.cuMemFree(base);
    mapping->base = bg_cuda_pointer(base);
    return status;
}

static barge_status open_ipc(const bg_share *share, bg_mapping *mapping, barge_error *err)
{
    CUipcMemHandle handle;
    memcpy(&handle, share->handle, sizeof handle);
    CUdeviceptr opened, base = 0;
    size_t size = 0;
    BG_TRY(BG_CUDA(err, cuIpcOpenMemHandle, &opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    barge_status status = BG_CUDA(err, cuMemGetAddressRange, &base, &size, opened);
    if (status == BARGE_OK && !bg_within(opened - base, share->size, size))
        status = bg_fail(err, BARGE_INVALID_INPUT,
                         "the shared memory has %zu bytes, not the %" PRIu64 " claimed", size,
                         share->size);
    if (status != BARGE_OK)
        bg_cuda.cuIpcCloseMemHandle(opened);
    mapping->base = bg_cuda_pointer(opened);
    return status;
}

static barge_status export_allocation(const bg_device *device, CUdeviceptr pointer,
                                      const uint8_t **base, bg_share *share, barge_error *err)
{
    /* Wide and zeroed, since the driver's documents do not say how many bytes a flag takes. */
    uint64_t shareable = 0;
    int ordinal = -1;
    BG_TRY(BG_CUDA(err, cuPointerGetAttribute, &shareable,
                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, pointer));
    if (!shareable)
        return bg_fail(err, BARGE_UNSUPPORTED, "it does not come from cudaMalloc");
    BG_TRY(BG_CUDA(err, cuPointerGetAttribute, &ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   pointer));
    if (ordinal != device->id.id)
        return bg_fail(err, BARGE_UNSUPPORTED, "it is on cuda:%d, not cuda:%d", ordinal,
                       device->id.id);
    CUdeviceptr start;
    bg_share exported = {.sharing = BG_SHARE_IPC, .fd = -1};
    BG_TRY(BG_CUDA(err, cuMemGetAddressRange, &start, &exported.size, pointer));
    BG_TRY(get_ipc_handle(start, &exported, err));
    *base = bg_cuda_pointer(start);
    *share = exported;
    return BARGE_OK;
}

void bg_cuda_unmap(const bg_mapping *mapping, bool is_owner)
{
    BG_CUDA_VISIT(visit);
    if (bg_cuda_enter(mapping->device, &visit, NULL) != BARGE_OK)
        return;
    CUdeviceptr base = (CUdeviceptr)mapping->base;
    if (mapping->sharing == BG_SHARE_DESCRIPTOR) {
        BG_CUDA(NULL, cuMemUnmap, base, mapping->size);
        BG_CUDA(NULL, cuMemAddressFree, base, mapping->size);
    } else if (is_owner) {
        BG_CUDA(NULL, cuMemFree, base);
    } else {
        BG_CUDA(NULL, cuIpcCloseMemHandle, base);
    }
}

barge_status bg_cuda_slab_create(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(mapping->device, &visit, err));
    return mapping->sharing == BG_SHARE_IPC ? create_ipc(mapping, share, err)
                                            : create_vmm(mapping, share, err);
}

barge_status bg_cuda_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                                  bg_share *share, barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(device, &visit, err));
    barge_error cause;
    /* Drivers refuse in many ways. Whichever it was, the caller can still pack by itself. */
    if (export_allocation(device, (CUdeviceptr)pointer, base, share, &cause) != BARGE_OK)
        return bg_fail(err, bg_device_has_failed(NULL) ? BARGE_DEVICE_ERROR : BARGE_UNSUPPORTED,
                       "this GPU memory cannot be shared: %s", cause.message);
    return BARGE_OK;
}

barge_status bg_cuda_share_open(const bg_share *share, bool writable, bg_mapping *mapping,
                                barge_error *err)
{
    BG_CUDA_VISIT(visit);
    BG_TRY(bg_cuda_enter(mapping->device, &visit, err));
    return share->sharing == BG_SHARE_IPC ? open_ipc(share, mapping, err)
                                          : open_vmm(share, writable, mapping, err);
}
