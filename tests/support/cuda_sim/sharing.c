/* IPC handles and virtual memory management, both of which work across processes. */
#include "tests/support/cuda_sim/sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANULARITY (2 * BG_MIB)
#define IPC_MAGIC 0x4350492d4d4953u
#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

/* Names a descriptor of the exporting process. */
typedef struct ipc_handle {
    uint64_t magic, inode, size;
    int pid, fd;
    bool is_from_daemon;
} ipc_handle;

/* Physical memory, or a range of addresses. */
typedef struct resource {
    bg_link link;
    uint64_t id, size; /* a handle, or the first address */
    int fd, gpu;
    bool is_exportable;
} resource;

static bg_list physical, reserved, imported;

static struct stat stat_of(int fd)
{
    struct stat file = {0};
    fstat(fd, &file);
    return file;
}

static resource *find(const bg_list *list, uint64_t id)
{
    BG_LIST_EACH (each, list, resource, link)
        if (each->id == id)
            return each;
    return NULL;
}

static uint64_t add(bg_list *list, resource model)
{
    static uint64_t last_handle;
    resource *made = bg_duplicate(&model, sizeof model);
    if (!made->id)
        made->id = ++last_handle;
    bg_list_append(list, &made->link);
    return made->id;
}

static void drop(resource *gone)
{
    bg_list_remove(&gone->link);
    free(gone);
}

/* UCX makes a handle as it registers a slab. On a channel's thread, that waits for as long as the
 * file CUDA_SIM_STALLS_IF_EXISTS exists. */
static void delay_registration(void)
{
    const char *trigger = getenv("CUDA_SIM_STALLS_IF_EXISTS");
    char thread[16] = "";
    if (!trigger || access(trigger, F_OK) != 0 || prctl(PR_GET_NAME, thread) != 0 ||
        strcmp(thread, "barge-ucx") != 0)
        return;
    sim_trace("stall", 0);
    while (access(trigger, F_OK) == 0)
        usleep(10000);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    delay_registration();
    SIM_ENTER(CONTEXT);
    const sim_allocation *found = sim_find(dptr);
    SIM_REQUIRE(found && found->origin == SIM_MALLOC, INVALID_VALUE);
    ipc_handle handle = {
        IPC_MAGIC, stat_of(found->fd).st_ino, found->size, getpid(), found->fd, sim_is_daemon()};
    sim_trace("export", found->size);
    memset(pHandle, 0, sizeof *pHandle);
    memcpy(pHandle, &handle, offsetof(ipc_handle, is_from_daemon) + sizeof(bool));
    return CUDA_SUCCESS;
}

static CUresult import(const ipc_handle *handle, sim_allocation **opened)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->pid, handle->fd);
    SIM_REQUIRE(sim_memfd_gpu(path, "malloc") >= 0, INVALID_HANDLE);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    SIM_REQUIRE(fd >= 0, INVALID_HANDLE);
    struct stat file = stat_of(fd);
    bool matches = file.st_ino == handle->inode && handle->size <= (uint64_t)file.st_size;
    *opened = matches ? sim_map(SIM_IMPORTED, fd, handle->size, 0) : NULL;
    close(fd);
    SIM_REQUIRE(*opened, INVALID_HANDLE);
    (*opened)->inode = handle->inode;
    (*opened)->is_from_daemon = handle->is_from_daemon;
    sim_trace("open", handle->size);
    add(&imported, (resource){.id = (*opened)->base});
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    SIM_ENTER(CONTEXT);
    ipc_handle wanted;
    memcpy(&wanted, &handle, sizeof wanted);
    SIM_REQUIRE(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    SIM_REQUIRE(wanted.magic == IPC_MAGIC, INVALID_VALUE);
    SIM_REQUIRE(wanted.pid != getpid(), INVALID_CONTEXT);
    SIM_REQUIRE(!sim_is_daemon() || !getenv("CUDA_SIM_REFUSES_IPC"), PEER_ACCESS_UNSUPPORTED);
    sim_allocation *opened = NULL;
    BG_LIST_EACH (each, &imported, resource, link) {
        sim_allocation *earlier = sim_find(each->id);
        if (earlier->inode == wanted.inode && earlier->context == sim_current())
            opened = earlier;
    }
    if (!opened)
        SIM_TRY(import(&wanted, &opened));
    opened->opens++;
    *pdptr = opened->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    SIM_ENTER(CONTEXT);
    resource *record = find(&imported, dptr);
    SIM_REQUIRE(record, INVALID_VALUE);
    sim_allocation *opened = sim_find(dptr);
    if (--opened->opens == 0) {
        sim_trace("close", opened->size);
        sim_unmap(opened);
        drop(record);
    }
    return CUDA_SUCCESS;
}

static CUresult check_location(CUmemLocation location)
{
    SIM_REQUIRE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    SIM_REQUIRE(sim_context_of(location.id), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

static bool is_granular(uint64_t size)
{
    return size > 0 && size % GRANULARITY == 0;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    SIM_ENTER(INIT);
    *granularity = GRANULARITY;
    return check_location(prop->location);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    SIM_ENTER(CONTEXT);
    SIM_TRY(check_location(prop->location));
    SIM_REQUIRE(is_granular(size) && flags == 0 && prop->type == CU_MEM_ALLOCATION_TYPE_PINNED,
                INVALID_VALUE);
    SIM_REQUIRE(!prop->allocFlags.gpuDirectRDMACapable || sim_has_dma_buf(), INVALID_DEVICE);
    int gpu = sim_context_of(prop->location.id)->gpu, fd = sim_memfd("vmm", gpu, size);
    SIM_REQUIRE(fd >= 0, OUT_OF_MEMORY);
    *handle =
        add(&physical, (resource){.size = size,
                                  .fd = fd,
                                  .gpu = gpu,
                                  .is_exportable = prop->requestedHandleTypes & BY_DESCRIPTOR});
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_ENTER(CONTEXT);
    resource *memory = find(&physical, handle);
    SIM_REQUIRE(memory, INVALID_VALUE);
    close(memory->fd);
    drop(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    SIM_ENTER(CONTEXT);
    const resource *memory = find(&physical, handle);
    SIM_REQUIRE(memory && memory->is_exportable && handleType == BY_DESCRIPTOR && flags == 0,
                INVALID_VALUE);
    int fd = dup(memory->fd); /* cuda.h does not promise close-on-exec */
    SIM_REQUIRE(fd >= 0, OUT_OF_MEMORY);
    *(int *)shareableHandle = fd;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    SIM_ENTER(CONTEXT);
    int given = (int)(uintptr_t)osHandle;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", given);
    int gpu = sim_memfd_gpu(path, "vmm");
    SIM_REQUIRE(shHandleType == BY_DESCRIPTOR && gpu >= 0, INVALID_VALUE);
    int fd = fcntl(given, F_DUPFD_CLOEXEC, 0);
    SIM_REQUIRE(fd >= 0, OUT_OF_MEMORY);
    *handle =
        add(&physical, (resource){.size = (uint64_t)stat_of(fd).st_size, .fd = fd, .gpu = gpu});
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    (void)addr;
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(is_granular(size) && alignment == 0 && flags == 0, INVALID_VALUE);
    void *range = mmap(NULL, size + GRANULARITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SIM_REQUIRE(range != MAP_FAILED, OUT_OF_MEMORY);
    *ptr = add(&reserved, (resource){.id = (uintptr_t)range, .size = size});
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    SIM_ENTER(CONTEXT);
    resource *range = find(&reserved, ptr);
    SIM_REQUIRE(range && range->size == size && !sim_find(ptr), INVALID_VALUE);
    munmap((void *)(uintptr_t)ptr, size + GRANULARITY);
    drop(range);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    SIM_ENTER(CONTEXT);
    const resource *range = find(&reserved, ptr), *memory = find(&physical, handle);
    SIM_REQUIRE(range && memory && !sim_find(ptr) && offset == 0 && flags == 0, INVALID_VALUE);
    SIM_REQUIRE(size == memory->size && size <= range->size, INVALID_VALUE);
    SIM_REQUIRE(memory->gpu == sim_current()->gpu, INVALID_DEVICE);
    SIM_REQUIRE(sim_map(SIM_VMM, memory->fd, size, ptr), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

static CUresult find_mapping(CUdeviceptr address, size_t size, sim_allocation **found)
{
    *found = sim_find(address);
    SIM_REQUIRE(*found && (*found)->origin == SIM_VMM, INVALID_VALUE);
    SIM_REQUIRE((*found)->base == address && (*found)->size == size, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    SIM_ENTER(CONTEXT);
    sim_allocation *mapping;
    SIM_TRY(find_mapping(ptr, size, &mapping));
    for (size_t i = 0; i < count; i++) {
        SIM_TRY(check_location(desc[i].location));
        if (sim_context_of(desc[i].location.id) == mapping->context)
            mapping->access =
                (desc[i].flags & CU_MEM_ACCESS_FLAGS_PROT_READ ? PROT_READ : 0) |
                (desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_WRITE : 0);
    }
    return CUDA_SUCCESS;
}

/* Waits for nothing: work that is still queued on the range will fault. */
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    SIM_ENTER(CONTEXT);
    sim_allocation *mapping;
    SIM_TRY(find_mapping(ptr, size, &mapping));
    sim_unmap(mapping);
    return CUDA_SUCCESS;
}
