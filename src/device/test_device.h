/* What a test can do to the test device, which stands in for a GPU. Any thread.
 *
 * Its pointers fault on the host, its fresh memory is poisoned, and its queues do nothing until
 * they are finished. Any positive number is a stream, and a `sync_event` points to the barge_stream
 * that it was recorded on. */
#ifndef BG_DEVICE_TEST_DEVICE_H
#define BG_DEVICE_TEST_DEVICE_H

#include "device/device.h"

/* What fresh memory holds, in its first 16 MiB. */
#define BG_TEST_POISON 0xa5

/* A busy device is one with a long kernel on every producer's stream: bg_stream_wait and
 * bg_event_wait block, and bg_device_when_idle holds back. It is busy in this process alone. */
void bg_test_device_set_busy(bg_device *device, bool busy);

/* Queues a producer's write, which happens only when its stream is waited for, or the whole device
 * is. Copies `from_host`. `to` stays allocated until then. */
void bg_test_device_write_later(bg_device *device, barge_stream stream, void *to,
                                const void *from_host, uint64_t size);

#endif
