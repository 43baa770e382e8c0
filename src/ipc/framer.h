/* Frames, with descriptors, over a Unix stream socket. Both ends use it. No call blocks. One
 * thread at a time uses a framer. */
#ifndef BG_IPC_FRAMER_H
#define BG_IPC_FRAMER_H

#include "base/list.h"
#include "wire/local.h"

/* Zeros and a descriptor make a framer, which then owns the descriptor. */
typedef struct bg_framer {
    int fd;
    bool has_ended; /* nothing more can be read, though frames may be left to take */
    bool is_malformed;
    bool lacks_memory; /* it has ended because a frame that came was too big for that */
    bool is_broken; /* nothing more can be written; later output is thrown away */
    bool hides_failure; /* a failed write does not shut the socket down for the other end */
    uint64_t bytes_written;
    /* The rest is private. */
    bg_writer in, out;
    size_t in_start, out_start, frame_start, read_size;
    bg_list fds_in, fds_out;
    struct bg_fd_batch *frame_fds;
} bg_framer;

/* Lasts until the next bg_framer_read or bg_framer_take. Those close its descriptors, so set one
 * to -1 in order to keep it. */
typedef struct bg_frame {
    uint16_t type;
    uint64_t id;
    bg_bytes payload;
    int *fds;
    size_t num_fds;
    bool lost_fds; /* this process had no room for them, and `num_fds` is 0 */
} bg_frame;

/* Reads once, and returns whether that gave any bytes. Take every frame before reading again. */
bool bg_framer_read(bg_framer *framer);
bool bg_framer_take(bg_framer *framer, bg_frame *frame);

/* Makes sure that a frame with so large a payload can be queued. */
barge_status bg_framer_reserve(bg_framer *framer, size_t size, barge_error *err);
/* Queues a frame. Between the two calls, append its payload to the writer that the first returns.
 * The framer takes over `fds`. */
bg_writer *bg_framer_begin(bg_framer *framer, uint16_t type, uint64_t id);
void bg_framer_end(bg_framer *framer, const int *fds, size_t num_fds);
/* Queues a frame that has no payload. */
void bg_framer_notify(bg_framer *framer, uint16_t type, uint64_t id);

/* Writes what the socket will take. */
void bg_framer_flush(bg_framer *framer);

static inline size_t bg_framer_unsent(const bg_framer *framer)
{
    return framer->out.size - framer->out_start;
}

/* Leaves a framer that has ended and is broken, with `fd` -1. It can be closed again. */
void bg_framer_free(bg_framer *framer);

#endif
