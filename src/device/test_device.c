/* The test device's queues and streams. Work runs only when something waits for it, so that a
 * caller which forgets to wait reads the wrong bytes every time. */
#include "device/test_device.h"

#include "base/checked.h"
#include "device/test_memory.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define BUSY_POLL_MICROSECONDS 200
#define EVERY_STREAM BARGE_STREAM_NONE
/* It lies in the first page, which no process has mapped. */
#define FAULTING_ADDRESS ((void *)0xba0)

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
        work.from = bg_test_reach(work.from_device ? work.from_device : device, work.from,
                                  work.size, false);
        if (!work.from)
            return bg_fail(err, BARGE_DEVICE_ERROR,
                           "reading %" PRIu64 " bytes that are not in one allocation of the device",
                           work.size);
    }
    if (work.kind != BG_WORK_DOWNLOAD && work.kind != BG_WORK_LAUNCH) {
        work.to = bg_test_reach(device, work.to, work.size, true);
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
    void *real = bg_test_reach(device, pointer, 0, false);
    return real ? real : FAULTING_ADDRESS;
}

static const bg_device_ops test_ops = {
    .alloc = bg_test_alloc,
    .free = bg_test_free,
    .kernel_address = kernel_address,
    .stream_wait = stream_wait,
    .event_wait = event_wait,
    .wait_until_idle = wait_until_idle,
    .queue_open = queue_open,
    .queue_submit = queue_submit,
    .queue_finish = queue_finish,
    .slab_create = bg_test_slab_create,
    .share_export = bg_test_share_export,
    .share_open = bg_test_share_open,
    .unmap = bg_test_unmap,
};

#define TEST_DEVICE(n) \
    { \
        .ops = &test_ops, .id = {.type = BARGE_DEVICE_TEST, .id = (n)}, .uuid = "barge-test-" #n, \
        .model = "test device", .total_memory = 16 * BG_GIB \
    }

bg_device bg_test_devices[BG_TEST_DEVICES] = {TEST_DEVICE(0), TEST_DEVICE(1)};
