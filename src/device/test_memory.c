/* Each allocation is one memfd mapped twice, with a guard page after each mapping. Callers see the
 * mapping that has no access. Copies and kernels use the other. */
#include "device/test_memory.h"

#include "base/checked.h"
#include "device/test_device.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define POISONED_SIZE (16 * BG_MIB)

typedef struct region {
    const bg_device *device;
    uint8_t *visible, *real; /* the same for pinned memory */
    uint64_t size;
    bool writable;
    int fd; /* only where the region can be exported; else -1 */
} region;

static void *regions;

static uint64_t guarded_size(uint64_t size)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    return bg_aligned(size, page) + page;
}

/* The address just past a region's end belongs to it, since an empty buffer may start there. The
 * guard page keeps the next region from starting at that address. */
static int compare(const void *left, const void *right)
{
    const region *a = left, *b = right;
    if ((uintptr_t)a->visible + a->size < (uintptr_t)b->visible)
        return -1;
    return (uintptr_t)b->visible + b->size < (uintptr_t)a->visible;
}

static bool look_up(const bg_device *device, const void *pointer, region *copy)
{
    region key = {.visible = (uint8_t *)pointer};
    bg_devices_lock();
    region **found = tfind(&key, &regions, compare);
    if (found)
        *copy = **found;
    bg_devices_unlock();
    return found && copy->device == device;
}

void *bg_test_reach(const bg_device *device, const void *pointer, uint64_t size, bool for_writing)
{
    region found;
    if (!look_up(device, pointer, &found) || (for_writing && !found.writable))
        return NULL;
    uint64_t offset = (uint64_t)((const uint8_t *)pointer - found.visible);
    return bg_within(offset, size, found.size) ? found.real + offset : NULL;
}

static void remember(const region *made)
{
    region *kept = bg_duplicate(made, sizeof *made);
    bg_devices_lock();
    region **node = tsearch(kept, &regions, compare);
    BG_ASSERT(node && *node == kept);
    bg_devices_unlock();
}

static void forget(const void *visible)
{
    region key = {.visible = (uint8_t *)visible};
    bg_devices_lock();
    region **node = tfind(&key, &regions, compare);
    BG_ASSERT(node != NULL);
    region *gone = *node;
    tdelete(gone, &regions, compare);
    bg_devices_unlock();
    munmap(gone->visible, 2 * guarded_size(gone->size));
    if (gone->fd >= 0)
        close(gone->fd);
    free(gone);
}

/* Maps `fd`, or private memory that the host can use if that is -1. */
static barge_status map_region(region *made, int fd, barge_error *err)
{
    uint64_t span = guarded_size(made->size);
    made->visible = mmap(NULL, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made->visible == MAP_FAILED)
        return bg_fail_errno(err, "mmap");
    made->real = fd < 0 ? made->visible : made->visible + span;
    int access = PROT_READ | (made->writable ? PROT_WRITE : 0), flags = MAP_SHARED | MAP_FIXED;
    bool mapped = fd < 0 ? mprotect(made->real, made->size, access) == 0
                         : mmap(made->visible, made->size, PROT_NONE, flags, fd, 0) != MAP_FAILED &&
                               mmap(made->real, made->size, access, flags, fd, 0) != MAP_FAILED;
    if (!mapped) {
        barge_status status = bg_fail_errno(err, "mapping the test device's memory");
        munmap(made->visible, 2 * span);
        return status;
    }
    remember(made);
    return BARGE_OK;
}

/* The memfd goes to the caller if `shared_fd` is given. Else the region keeps it, for exports. */
static barge_status create(const bg_device *device, bg_memory_kind kind, uint64_t size,
                           int *shared_fd, void **memory, barge_error *err)
{
    if (size > device->total_memory)
        return bg_fail(err, BARGE_NO_SPACE, "out of memory");
    int fd = -1;
    if (kind == BG_DEVICE_MEMORY)
        BG_TRY(bg_memfd_create("barge-test-device", size, &fd, err));
    region made = {.device = device, .size = size, .writable = true, .fd = shared_fd ? -1 : fd};
    barge_status status = map_region(&made, fd, err);
    if (status != BARGE_OK) {
        if (fd >= 0)
            close(fd);
        return status;
    }
    memset(made.real, BG_TEST_POISON, bg_min(size, POISONED_SIZE));
    if (shared_fd)
        *shared_fd = fd;
    *memory = made.visible;
    return BARGE_OK;
}

barge_status bg_test_alloc(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                           barge_error *err)
{
    return create(device, kind, size, NULL, memory, err);
}

void bg_test_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size)
{
    (void)device, (void)kind, (void)size;
    forget(memory);
}

barge_status bg_test_slab_create(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    return create(mapping->device, BG_DEVICE_MEMORY, mapping->size, &share->fd,
                  (void **)&mapping->base, err);
}

barge_status bg_test_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                                  bg_share *share, barge_error *err)
{
    region found;
    if (!look_up(device, pointer, &found) || found.fd < 0)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "only this process's own allocations on the device can be shared");
    int fd = fcntl(found.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return bg_fail_errno(err, "sharing the test device's memory");
    *base = found.visible;
    *share = (bg_share){.sharing = BG_SHARE_IPC, .fd = fd, .size = found.size};
    return BARGE_OK;
}

barge_status bg_test_share_open(const bg_share *share, bool writable, bg_mapping *mapping,
                                barge_error *err)
{
    BG_TRY(bg_memfd_check(share, err));
    region made = {.device = mapping->device,
                   .size = mapping->size,
                   .writable = writable || share->sharing == BG_SHARE_IPC,
                   .fd = -1};
    BG_TRY(map_region(&made, share->fd, err));
    mapping->base = made.visible;
    return BARGE_OK;
}

void bg_test_unmap(const bg_mapping *mapping, bool is_owner)
{
    (void)is_owner;
    forget(mapping->base);
}
