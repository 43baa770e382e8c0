/* A lane that is a UCX worker and its one endpoint. Every call and callback here is on the loop's
 * thread, and no callback runs inside a call. Each `channel` is one that bg_ucx_channel_open gave.
 */
#ifndef BG_NET_UCX_CHANNEL_H
#define BG_NET_UCX_CHANNEL_H

#include "net/ucx/channel_thread.h"

/* `events` lasts as long as the channel. */
bg_lane *bg_ucx_channel_open(uv_loop_t *loop, bg_ucx *ucx, bool is_nearby,
                             const bg_lane_events *events, void *owner);
/* Copies the address that the other end's `made` gave. */
void bg_ucx_channel_connect(bg_lane *channel, bg_bytes address);
/* The context of its worker, which outlasts it. */
bg_ucx *bg_ucx_channel_context(const bg_lane *channel);
/* Both are for after `connected`. */
bg_ucx_lanes bg_ucx_channel_lanes(const bg_lane *channel);
void bg_ucx_channel_start(bg_lane *channel, bg_ucx_task *task);

#endif
