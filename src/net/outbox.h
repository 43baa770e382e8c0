/* The sender's side: outbox.c learns each transfer's fate, lanes.c offers them in order, and push.c
 * moves their bodies. All of it belongs to the loop's thread. */
#ifndef BG_NET_OUTBOX_H
#define BG_NET_OUTBOX_H

#include "net/state.h"

typedef struct bg_transfer_state bg_outgoing;
struct bg_transfer_state {
    bg_transfer *transfer;
    bg_net *net;
    bg_peer *peer; /* NULL once the net has stopped */
    bg_link in_outbox;
    uint64_t id;
    uint32_t round;
    bool is_known; /* the receiver may keep a record of `id` */
    bg_incarnation doubt; /* the receiver that may hold it after an earlier try, or 0 */

    /* From a send until its `done`. */
    bool is_active, is_concluded;
    struct bg_out_lane *lane;
    bg_link in_queue; /* of its lane, or of its session's tries */
    bg_timer timer;
    bg_call finishing;
    barge_error *error; /* why it is being given up, or has failed; NULL otherwise */
    uint64_t receipt, times_heard;
    bg_incarnation delivered_to;
    char path[BG_PATH_SIZE];

    /* Of the current try. */
    bg_peer_session *session;
    uint64_t ticket, cost;
    bool is_offered, is_accepted;
    bool is_sent; /* the receiver has been given all that it needs to finish it */
    uint64_t pulled, pushed;

    bool is_pinned;
    bg_body body;
    bg_peer_end end;
    size_t num_chunks;
    bg_peer_session *chunk_session; /* while there are chunks */
};

/* Hearing may call the net's owner. */
void bg_outbox_heard(bg_peer_session *session, const bg_peer_message *message);
void bg_outbox_link_up(bg_peer_session *session);
void bg_outbox_link_down(bg_peer_session *session);
void bg_outbox_fail_all(bg_peer *peer, barge_status status, const char *why);
void bg_outbox_free(bg_peer *peer);

/* For lanes.c and push.c. */
void bg_outgoing_declare_lost(bg_outgoing *outgoing);
void bg_outgoing_give_up(bg_outgoing *outgoing, const barge_error *why);
void bg_outgoing_drained(bg_outgoing *outgoing);
void bg_outgoing_unpin(bg_outgoing *outgoing);

/* A transfer is in its lane from its send until it is concluded. */
void bg_lane_join(bg_outgoing *outgoing);
void bg_lane_leave(bg_outgoing *outgoing);
/* Its lane may now have something to offer. */
void bg_lane_wake(bg_outgoing *outgoing);
/* Ends its try, and makes it the next of its lane. */
void bg_lane_put_back(bg_outgoing *outgoing);
void bg_lanes_offer_soon(bg_peer *peer);

/* A try holds a ticket and `cost` of the credit. Ending one that has none only dequeues it. */
void bg_try_begin(bg_outgoing *outgoing, bg_peer_session *session, uint64_t cost);
void bg_try_end(bg_outgoing *outgoing);

/* Answers ACCEPT and PULL. `outgoing` is NULL for a pull of a transfer that has been given up. */
void bg_push_start(bg_outgoing *outgoing);
void bg_push_serve(bg_peer_session *session, bg_outgoing *outgoing, const bg_peer_pull *pull);

#endif
