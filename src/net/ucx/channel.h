/* A UCX worker and its one endpoint, which carry chunks to and from one peer. They live on a thread
 * of their own, so that neither the loop nor another peer ever waits for them. Every call and
 * callback here is on the loop's thread, and no callback runs inside a call. */
#ifndef BG_NET_UCX_CHANNEL_H
#define BG_NET_UCX_CHANNEL_H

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
    bool is_urgent; /* at the receiver: it goes before those that are not */
    void (*done)(bg_ucx_chunk *chunk);

    bool has_moved;
    bg_link link;
    bg_ucx_channel *channel;
    void *descriptor;
};

/* Work that needs the endpoint. Its owner fills the first two, and keeps it valid until `done`. */
typedef struct bg_ucx_task bg_ucx_task;
struct bg_ucx_task {
    /* On the channel's thread. It is left out if the channel ends first. */
    void (*work)(bg_ucx_task *task, ucp_ep_h endpoint);
    void (*done)(bg_ucx_task *task);
    bg_link link;
};

/* `events` lasts as long as the channel. */
bg_ucx_channel *bg_ucx_channel_open(uv_loop_t *loop, bg_ucx *ucx, bool is_nearby,
                                    const bg_ucx_channel_events *events, void *owner);
/* Copies the address that the other end's `made` gave. */
void bg_ucx_channel_connect(bg_ucx_channel *channel, bg_bytes address);
/* Chunks that have not moved yet are done without moving. */
void bg_ucx_channel_close(bg_ucx_channel *channel);

/* Whether it has chunks, and nothing has happened in it since this was last asked. */
bool bg_ucx_channel_is_still(bg_ucx_channel *channel);
/* The context of its worker, which outlasts it. */
bg_ucx *bg_ucx_channel_context(const bg_ucx_channel *channel);
/* After `connected`. */
void bg_ucx_channel_start(bg_ucx_channel *channel, bg_ucx_task *task);

/* The other end must already expect it. */
void bg_ucx_channel_send(bg_ucx_channel *channel, bg_ucx_chunk *chunk);
void bg_ucx_channel_expect(bg_ucx_channel *channel, bg_ucx_chunk *chunk);
/* Takes an expected chunk back, with no `done`. False if it has begun to arrive. */
bool bg_ucx_channel_recall(bg_ucx_channel *channel, bg_ucx_chunk *chunk);

#endif
