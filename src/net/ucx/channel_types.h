/* What passes between a channel and its owner. channel.h has the calls. */
#ifndef BG_NET_UCX_CHANNEL_TYPES_H
#define BG_NET_UCX_CHANNEL_TYPES_H

#include "base/bytes.h"
#include "loop/loop.h"
#include "net/ucx/ucx.h"
#include "net/ucx/ucx_info.h"

typedef struct bg_ucx_channel bg_ucx_channel;

typedef struct bg_ucx_channel_events {
    /* These three come at most once each, and never after bg_ucx_channel_close. */
    void (*made)(void *owner, bg_bytes address);
    void (*connected)(void *owner, const bg_ucx_lanes *lanes);
    void (*failed)(void *owner, const char *why);
    /* After bg_ucx_channel_close, when its chunks and tasks are done and it has been freed. */
    void (*closed)(void *owner);
} bg_ucx_channel_events;

/* One chunk on its way. Its owner fills the first group, and keeps it and its memory valid until
 * `done`, after which UCX touches neither. */
typedef struct bg_ucx_chunk bg_ucx_chunk;
struct bg_ucx_chunk {
    bg_peer_chunk_header header; /* the receiver gives only the number, and gets the checksum */
    uint8_t *data;
    uint64_t size;
    const bg_mapping *slab; /* that holds `data`, or NULL for other host memory */
    /* At the receiver, or NULL. A chunk that comes smaller than `size` is compressed and lands
     * here, and `data` and `size` then say so. */
    uint8_t *spare;
    bool is_urgent; /* at the receiver: it goes before those that are not */
    bool is_of_large_table; /* at the receiver: no cache would hold it until it is read */
    void (*done)(bg_ucx_chunk *chunk);

    bool has_moved;
    bool uses_slab; /* see bg_ucx_begin_use */
    bg_link link;
    bg_ucx_channel *channel;
    void *descriptor;
};

/* Whether an expected chunk may come with `size` bytes. If so, it is made ready for them. */
static inline bool bg_chunk_fit(bg_ucx_chunk *chunk, uint64_t size)
{
    if (size && size < chunk->size && chunk->spare) {
        chunk->data = chunk->spare;
        chunk->size = size;
    }
    return size == chunk->size;
}

/* Work that needs the endpoint. Its owner fills the first two, and keeps it valid until `done`. */
typedef struct bg_ucx_task bg_ucx_task;
struct bg_ucx_task {
    /* On the channel's thread. It is left out if the channel ends first. */
    void (*work)(bg_ucx_task *task, ucp_ep_h endpoint);
    void (*done)(bg_ucx_task *task);
    bg_link link;
};

#endif
