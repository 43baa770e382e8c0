/* The test device. Work runs only when something waits for it, so that a caller which forgets to
 * wait reads the wrong bytes every time. */
#include "device/test_device.h"

#include "base/checked.h"
#include "device/ops.h"
#include "device/share.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define POISONED_SIZE (16 * BG_MIB)
#define BUSY_POLL_MICROSECONDS 200
#define EVERY_STREAM BARGE_STREAM_NONE
/* It lies in the first page, which no process has mapped. */
#define FAULTING_ADDRESS ((void *)0xba0)

/* Each allocation is one memfd mapped twice, with a guard page after each mapping. Callers see the
 * mapping that has no access. Copies and kernels use the other. */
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

/* Where the host reaches a range, or NULL unless one allocation of `device` holds all of it. */
static void *reach(const bg_device *device, const void *pointer, uint64_t size, bool for_writing)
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

static barge_status test_alloc(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                               barge_error *err)
{
    return create(device, kind, size, NULL, memory, err);
}

static void test_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size)
{
    (void)device, (void)kind, (void)size;
    forget(memory);
}

static barge_status slab_create(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    return create(mapping->device, BG_DEVICE_MEMORY, mapping->size, &share->fd,
                  (void **)&mapping->base, err);
}

static barge_status share_export(bg_device *device, const void *pointer, const uint8_t **base,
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

static barge_status share_open(const bg_share *share, bool writable, bg_mapping *mapping,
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

static void unmap(const bg_mapping *mapping, bool is_owner)
{
    (void)is_owner;
    forget(mapping->base);
}

typedef struct deferred {
    bg_link link;
    bg_work work;
    barge_stream stream;
    alignas(16) uint8_t source[]; /* a copy of what `work.from` pointed to, if that may change */
} deferred;

static struct {
    atomic_bool busy;
    bg_list producer_work;
} states[BG_TEST_DEVICES];

static deferred *defer(const bg_work *work, bool keeps_source)
{
    deferred *made = bg_alloc(1, sizeof *made + (keeps_source ? work->size : 0));
    made->work = *work;
    if (keeps_source)
        made->work.from = memcpy(made->source, work->from, work->size);
    return made;
}

static barge_status run(const bg_device *device, bg_work work, barge_error *err)
{
    if (work.kind == BG_WORK_DOWNLOAD || work.kind == BG_WORK_COPY) {
        work.from =
            reach(work.from_device ? work.from_device : device, work.from, work.size, false);
        if (!work.from)
            return bg_fail(err, BARGE_DEVICE_ERROR,
                           "reading %" PRIu64 " bytes that are not in one allocation of the device",
                           work.size);
    }
    if (work.kind != BG_WORK_DOWNLOAD && work.kind != BG_WORK_LAUNCH) {
        work.to = reach(device, work.to, work.size, true);
        if (!work.to)
            return bg_fail(err, BARGE_DEVICE_ERROR,
                           "writing %" PRIu64
                           " bytes that are not in one writable allocation of the device",
                           work.size);
    }
    bg_work_run_on_host(&work);
    return BARGE_OK;
}

static barge_status run_all(const bg_device *device, bg_list *work, barge_error *err)
{
    barge_status status = BARGE_OK;
    BG_LIST_EACH (each, work, deferred, link) {
        if (status == BARGE_OK)
            status = run(device, each->work, err);
        free(each);
    }
    *work = (bg_list){0};
    return status;
}

static barge_status queue_open(bg_queue_backend *backend, barge_error *err)
{
    (void)err;
    backend->state = BG_NEW(bg_list);
    return BARGE_OK;
}

static barge_status queue_submit(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    (void)err;
    bg_list_append(backend->state, &defer(work, work->kind == BG_WORK_LAUNCH)->link);
    return BARGE_OK;
}

static barge_status queue_finish(bg_queue_backend *backend, barge_error *err)
{
    return run_all(backend->device, backend->state, err);
}

void bg_test_device_set_busy(bg_device *device, bool busy)
{
    BG_ASSERT(device->id.type == BARGE_DEVICE_TEST);
    states[device->id.id].busy = busy;
}

void bg_test_device_write_later(bg_device *device, barge_stream stream, void *to,
                                const void *from_host, uint64_t size)
{
    BG_ASSERT(device->id.type == BARGE_DEVICE_TEST && stream >= 0);
    deferred *write =
        defer(&(bg_work){.kind = BG_WORK_UPLOAD, .to = to, .from = from_host, .size = size}, true);
    write->stream = stream ? stream : BARGE_STREAM_LEGACY;
    bg_devices_lock();
    bg_list_append(&states[device->id.id].producer_work, &write->link);
    bg_devices_unlock();
}

static barge_status stream_wait(bg_device *device, barge_stream stream, barge_error *err)
{
    while (states[device->id.id].busy)
        usleep(BUSY_POLL_MICROSECONDS);
    bg_list due = {0};
    bg_devices_lock();
    BG_LIST_EACH (each, &states[device->id.id].producer_work, deferred, link) {
        if (stream == EVERY_STREAM || each->stream == stream) {
            bg_list_remove(&each->link);
            bg_list_append(&due, &each->link);
        }
    }
    bg_devices_unlock();
    return run_all(device, &due, err);
}

static barge_status event_wait(bg_device *device, void *sync_event, barge_error *err)
{
    return bg_stream_wait(device, *(barge_stream *)sync_event, err);
}

static void wait_until_idle(bg_device *device)
{
    stream_wait(device, EVERY_STREAM, NULL);
}

static void *kernel_address(const bg_device *device, const void *pointer)
{
    void *real = reach(device, pointer, 0, false);
    return real ? real : FAULTING_ADDRESS;
}

static const bg_device_ops test_ops = {
    .alloc = test_alloc,
    .free = test_free,
    .kernel_address = kernel_address,
    .stream_wait = stream_wait,
    .event_wait = event_wait,
    .wait_until_idle = wait_until_idle,
    .queue_open = queue_open,
    .queue_submit = queue_submit,
    .queue_finish = queue_finish,
    .slab_create = slab_create,
    .share_export = share_export,
    .share_open = share_open,
    .unmap = unmap,
};

#define TEST_DEVICE(n) \
    { \
        .ops = &test_ops, .id = {.type = BARGE_DEVICE_TEST, .id = (n)}, .uuid = "barge-test-" #n, \
        .model = "test device", .total_memory = 16 * BG_GIB \
    }

bg_device bg_test_devices[BG_TEST_DEVICES] = {TEST_DEVICE(0), TEST_DEVICE(1)};
