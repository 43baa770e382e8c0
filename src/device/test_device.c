/* The test device's queues and streams. Work runs as late as it may, so a missing wait shows. */
#include "device/test_device.h"

#include "base/checked.h"
#include "device/test_memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define BUSY_POLL_MICROSECONDS 200
#define EVERY_STREAM BARGE_STREAM_NONE
/* Within the first page, which no process has. */
#define FAULTING_ADDRESS ((void *)0xba0)

typedef struct deferred {
    bg_link link;
    bg_work work;
    barge_stream stream;
    void *kept; /* a copy of what `work.from` pointed to, or NULL */
} deferred;

static struct {
    atomic_bool busy;
    bg_list producer_work;
} states[BG_TEST_DEVICES];

static deferred *defer(const bg_work *work, bool keeps_source)
{
    deferred *made = BG_NEW(deferred);
    made->work = *work;
    if (keeps_source)
        made->work.from = made->kept = bg_duplicate(work->from, work->size);
    return made;
}

static void discard(deferred *done)
{
    bg_list_remove(&done->link);
    free(done->kept);
    free(done);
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
        discard(each);
    }
    return status;
}

static barge_status lane_open(bg_lane *lane, barge_error *err)
{
    (void)err;
    lane->state = BG_NEW(bg_list);
    return BARGE_OK;
}

static barge_status lane_submit(bg_lane *lane, const bg_work *work, barge_error *err)
{
    (void)err;
    bg_list_append(lane->state, &defer(work, work->kind == BG_WORK_LAUNCH)->link);
    return BARGE_OK;
}

static barge_status lane_finish(bg_lane *lane, barge_error *err)
{
    return run_all(lane->device, lane->state, err);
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
    deferred *write = defer(&(bg_work){BG_WORK_UPLOAD, to, from_host, size}, true);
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
    .lane_open = lane_open,
    .lane_submit = lane_submit,
    .lane_finish = lane_finish,
    .slab_create = bg_test_slab_create,
    .slab_destroy = bg_test_slab_destroy,
    .share_export = bg_test_share_export,
    .share_open = bg_test_share_open,
    .share_close = bg_test_share_close,
};

static bg_device devices[BG_TEST_DEVICES] = {
    {&test_ops, {BARGE_DEVICE_TEST, 0}, "barge-test-0", "test device", 16 * BG_GIB},
    {&test_ops, {BARGE_DEVICE_TEST, 1}, "barge-test-1", "test device", 16 * BG_GIB},
};

bg_device *bg_test_device(int ordinal)
{
    return &devices[ordinal];
}
