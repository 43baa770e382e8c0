/* A UCX worker and its one endpoint, which carry chunks to and from one peer. They live on a thread
 * of their own, so that neither the loop nor another peer ever waits for them. Every call and
 * callback here is on the loop's thread, and no callback runs inside a call. */
#ifndef BG_NET_UCX_CHANNEL_H
#define BG_NET_UCX_CHANNEL_H

#include "net/ucx/channel_types.h"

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
