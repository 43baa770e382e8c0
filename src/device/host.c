/* Host memory as a device. Its work runs at once, on the calling thread. */
#include "base/checked.h"
#include "device/ops.h"
#include "device/share.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * BG_MIB)
/* One page may fail because it is busy. So many in a row mean that the system has none to give. */
#define MOST_FAILURES 3

/* Older C libraries lack these. A kernel before 5.14, or 6.1, refuses them, which costs only time.
 */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* Only a range that is aligned to huge pages can be backed by them. NULL if it fails. */
static uint8_t *map_aligned(uint64_t size, int access, int flags, int fd)
{
    size = bg_aligned(size, (uint64_t)sysconf(_SC_PAGESIZE));
    uint8_t *wide = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    uint64_t lead = bg_aligned((uintptr_t)wide, HUGE_PAGE) - (uintptr_t)wide;
    if (mmap(wide + lead, size, access, flags | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(wide, size + HUGE_PAGE);
        return NULL;
    }
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + size, HUGE_PAGE - lead);
    madvise(wide + lead, size, MADV_HUGEPAGE);
    return wide + lead;
}

static barge_status map_huge(uint64_t size, void **memory, barge_error *err)
{
    uint8_t *mapped = map_aligned(bg_aligned(size, HUGE_PAGE), PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!mapped)
        return bg_fail_errno(err, "mmap");
    *memory = mapped;
    return BARGE_OK;
}

static barge_status host_alloc(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                               barge_error *err)
{
    (void)device, (void)kind;
    if (size >= HUGE_PAGE)
        return map_huge(size, memory, err);
    if (posix_memalign(memory, BG_ALIGNMENT, size) != 0)
        return bg_fail(err, BARGE_NO_SPACE, "out of memory");
    return BARGE_OK;
}

static void host_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size)
{
    (void)device, (void)kind;
    if (size >= HUGE_PAGE)
        munmap(memory, bg_aligned(size, HUGE_PAGE));
    else
        free(memory);
}

void bg_work_run_on_host(const bg_work *work)
{
    if (work->kind == BG_WORK_LAUNCH)
        work->kernel->run_on_host(work->from);
    else if (work->kind == BG_WORK_FILL)
        memset(work->to, work->byte, work->size);
    else
        memcpy(work->to, work->from, work->size);
}

static barge_status host_submit(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    (void)backend, (void)err;
    bg_work_run_on_host(work);
    return BARGE_OK;
}

static void host_unmap(const bg_mapping *mapping, bool is_owner)
{
    (void)is_owner;
    munmap(mapping->base, mapping->size);
}

static barge_status host_share_open(const bg_share *share, bool writable, bg_mapping *mapping,
                                    barge_error *err)
{
    BG_TRY(bg_memfd_check(share, err));
    int access = PROT_READ | (writable ? PROT_WRITE : 0);
    mapping->base = map_aligned(mapping->size, access, MAP_SHARED, share->fd);
    return mapping->base ? BARGE_OK : bg_fail_errno(err, "mapping shared memory");
}

static barge_status host_slab_create(bg_mapping *mapping, bg_share *share, barge_error *err)
{
    BG_TRY(bg_memfd_create("barge-slab", mapping->size, &share->fd, err));
    barge_status status = host_share_open(share, true, mapping, err);
    if (status != BARGE_OK)
        close(share->fd);
    return status;
}

/* The kernel collapses only a range that has a page already. */
static bool make_huge_page(uint8_t *at)
{
    return madvise(at, 1, MADV_POPULATE_READ) == 0 && madvise(at, HUGE_PAGE, MADV_COLLAPSE) == 0;
}

void bg_slab_make_huge_pages(const bg_mapping *mapping, bg_time deadline)
{
    int failures = 0;
    for (uint64_t at = 0; at < mapping->size && failures < MOST_FAILURES && bg_until(deadline);
         at += HUGE_PAGE)
        failures = make_huge_page(mapping->base + at) ? 0 : failures + 1;
}

void bg_map_pages(uint8_t *data, uint64_t size)
{
    uintptr_t lead = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise(data - lead, lead + size, MADV_POPULATE_READ);
}

static const bg_device_ops host_ops = {
    .recycles = true,
    .alloc = host_alloc,
    .free = host_free,
    .queue_submit = host_submit,
    .slab_create = host_slab_create,
    .share_open = host_share_open,
    .unmap = host_unmap,
};

static bg_device host = {
    .ops = &host_ops, .id = {.type = BARGE_DEVICE_HOST}, .model = "host memory"};

static void measure_host(void)
{
    host.total_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

bg_device *bg_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure_host);
    return &host;
}
