/* Version, status codes and error messages. */
#ifndef BARGE_STATUS_H
#define BARGE_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BARGE_VERSION "0.2.0"

#ifdef __cplusplus
#define BARGE_API extern "C" __attribute__((visibility("default")))
#else
#define BARGE_API __attribute__((visibility("default")))
#endif

/* The numbers travel between processes and never change. */
typedef enum barge_status {
    BARGE_OK = 0,
    BARGE_INVALID_INPUT = 1, /* a bad table, argument, file or message */
    BARGE_TIMEOUT = 2,
    BARGE_NO_SPACE = 3,
    BARGE_PEER_UNAVAILABLE = 4,
    BARGE_DATA_LOST = 5, /* data is gone, or the outcome of a delivery is unknown */
    BARGE_DAEMON_UNAVAILABLE = 6, /* the local daemon is absent, draining or dead */
    BARGE_INTERRUPTED = 7, /* the caller's interrupt hook, or a cancel, ended the call */
    BARGE_UNSUPPORTED = 8, /* valid, but not possible for this data or this device */
    BARGE_DEVICE_ERROR = 9,
    BARGE_SYSTEM_ERROR = 10,
    BARGE_PRODUCER_FAILED = 11, /* a stream is incomplete. Only its consumer gives this one */
} barge_status;

/* The caller owns it, usually on the stack. A call that fails fills it and leaves its other
 * outputs untouched. Every call accepts NULL in its place. Behind the text, `message` holds what
 * the calls below read, so copy an error whole. */
typedef struct barge_error {
    barge_status status;
    char message[1020];
} barge_error;

/* What a failure concerns: the node that failed, refused or was not reached, and the name of the
 * table or shuffle. Each is NULL where it does not apply, and else lasts as long as `err`. A name
 * of over 100 bytes, or a long irregular set of partitions, may not fit in an error. The thread
 * whose call failed then keeps all of these, until its next such failure. */
BARGE_API const char *barge_error_node(const barge_error *err);
BARGE_API const char *barge_error_name(const barge_error *err);
/* A shuffle's partitions that were lost with a node, or else the one that could not be read.
 * Returns how many there are, and writes the first `capacity` of them, in rising order. */
BARGE_API size_t barge_error_partitions(const barge_error *err, uint32_t *partitions,
                                        size_t capacity);

/* A struct that begins with `struct_size` is started from its macro, such as BARGE_SEND_OPTIONS,
 * or, from a language without macros, by its function, such as barge_send_options_init. That takes
 * the size of the struct as the caller declares it, and writes no further. Any thread. */

/* Static strings; any thread. */
BARGE_API const char *barge_status_name(barge_status status);
BARGE_API const char *barge_version(void);

#endif
