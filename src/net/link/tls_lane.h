/* A lane on a TLS connection of its own, which carries chunks one way. On the loop's thread. */
#ifndef BG_NET_LINK_TLS_LANE_H
#define BG_NET_LINK_TLS_LANE_H

#include "net/link/conn.h"
#include "net/link/lane.h"

/* Takes `socket`. It can be used at once, and so calls neither `made` nor `connected`. `events`
 * lasts as long as the lane. */
bg_lane *bg_tls_lane_open(uv_loop_t *loop, bg_tls_socket socket, bool receives,
                          const bg_lane_events *events, void *owner);

#endif
