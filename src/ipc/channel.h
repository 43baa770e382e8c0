/* Frames, with descriptors, over a Unix stream socket. Both ends use it. No call blocks. One
 * thread at a time uses a channel. */
#ifndef BG_IPC_CHANNEL_H
#define BG_IPC_CHANNEL_H

#include "base/list.h"
#include "wire/local.h"

/* Zeros and a descriptor make a channel, which then owns the descriptor. */
typedef struct bg_channel {
    int fd;
    bool has_ended; /* nothing more can be read, though frames may be left to take */
    bool is_malformed;
    bool is_broken; /* nothing more can be written; later output is thrown away */
    bool hides_failure; /* the other end is not told when it breaks, as it otherwise is */
    uint64_t bytes_written;
    /* The rest is private. */
    bg_writer in, out;
    size_t in_start, out_start, frame_start, read_size;
    bg_list fds_in, fds_out;
    struct bg_fd_batch *frame_fds;
} bg_channel;

/* Lasts until the next bg_channel_read or bg_channel_take. Those close its descriptors, so set one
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
bool bg_channel_read(bg_channel *channel);
bool bg_channel_take(bg_channel *channel, bg_frame *frame);

/* Queues a frame. Between the two calls, append its payload to the writer that the first returns.
 * The channel takes over `fds`. */
bg_writer *bg_channel_begin(bg_channel *channel, uint16_t type, uint64_t id);
void bg_channel_end(bg_channel *channel, const int *fds, size_t num_fds);
/* Queues a frame that has no payload. */
void bg_channel_notify(bg_channel *channel, uint16_t type, uint64_t id);

/* Writes what the socket will take. */
void bg_channel_flush(bg_channel *channel);

static inline size_t bg_channel_unsent(const bg_channel *channel)
{
    return channel->out.size - channel->out_start;
}

/* Leaves a channel that has ended and is broken, with `fd` -1. It can be closed again. */
void bg_channel_free(bg_channel *channel);

#endif
