/* The sender's side: outbox.c learns each transfer's fate, sequences.c offers them in order, and
 * push.c moves their bodies. All of it belongs to the loop's thread. */
#ifndef BG_NET_TRANSFER_OUTBOX_H
#define BG_NET_TRANSFER_OUTBOX_H

#include "net/transfer/gauge.h"
#include "net/transfer/staging.h"
#include "net/transfer/transfer.h"
#include "net/ucx/carrier.h"

/* The sending side of one link. Its owner fills the first group, and zeroes the rest. */
typedef struct bg_sending {
    bg_peer_link *link;
    bg_carrier *carrier;
    bg_staging *staging;

    struct bg_outbox *outbox;
    uint64_t last_try, credit_used;
    bg_map by_try;
    bg_list tries; /* in the order of their numbers */
    size_t num_chunks;
    size_t num_preparing; /* of those, the ones that wait for a buffer, a copy or the disk */
    bg_gain gain;
} bg_sending;

/* All that is sent to one peer. Its owner fills the first two, and zeroes the rest. */
typedef struct bg_outbox {
    bg_self *self;
    bg_peer *peer;
    bg_sending *sending; /* while the peer has a link */
    bg_list transfers; /* all that are not released */
    uint64_t last_id;
    bg_map sequences;
    bg_list ready_sequences;
    bg_call offering;
    bg_compressed_bytes compressed;
} bg_outbox;

/* A try is one attempt on one link. If the link breaks, the transfer goes back to waiting. */
typedef enum bg_outgoing_phase {
    BG_OUTGOING_WAITING, /* in its sequence */
    BG_OUTGOING_CANCELLED, /* before it was offered; its try only asks whether the peer lives */
    BG_OUTGOING_OFFERED,
    BG_OUTGOING_RECALLED, /* it goes back to waiting when the receiver has withdrawn it */
    BG_OUTGOING_ACCEPTED,
    BG_OUTGOING_CONCLUDED, /* its outcome is known, and is reported when its chunks have ended */
    BG_OUTGOING_DONE,
} bg_outgoing_phase;

typedef struct bg_transfer_state bg_outgoing;
struct bg_transfer_state {
    bg_transfer *transfer;
    bg_outgoing_phase phase;
    bg_outbox *outbox; /* NULL once the net has stopped */
    bg_link in_outbox;
    uint64_t id;
    uint32_t round;
    bool is_known; /* the receiver may keep a record of `id` */
    uint64_t doubt; /* the receiver's incarnation, if an earlier try may have delivered it; or 0 */
    bool doubts_earlier_life; /* which only its delivery can settle */

    /* From a send until its `done`. */
    struct bg_out_sequence *sequence;
    bg_link in_queue; /* of its sequence, or of its link's tries */
    bg_timer timer;
    bg_call finishing;
    barge_error *error; /* why it is being given up, or has failed; NULL otherwise */
    uint64_t receipt, times_heard;
    uint64_t delivered_to;
    char path[BG_PATH_SIZE];

    /* Of the current try. */
    bg_sending *sending;
    bg_link in_offered; /* of its sequence */
    uint64_t try_number, cost;
    bool is_sent; /* the receiver has been given all that it needs to finish it */
    bool had_body;
    uint64_t pulled, pushed;
    bool is_tail_pulled; /* its last chunk, which may be short */

    bool is_pinned;
    bg_body body;
    bg_peer_end end;
    size_t num_chunks;
    bg_list unwritten; /* those of them that wait for missing bytes */
    bg_call resuming;
    bg_sending *chunk_sending; /* while there are chunks */
};

/* See bg_transfer_send. */
void bg_outbox_send(bg_outbox *outbox, bg_transfer *transfer);
/* A message from the receiver. This may call a transfer's `pin` or `unpin`. */
void bg_outbox_heard(bg_sending *sending, const bg_peer_message *message);
void bg_outbox_link_up(bg_sending *sending, bg_outbox *outbox);
void bg_outbox_link_down(bg_sending *sending);
void bg_outbox_fail_all(bg_outbox *outbox, barge_status status, const char *why);
void bg_outbox_free(bg_outbox *outbox);

/* For sequences.c and push.c. */
void bg_outgoing_declare_unsupported(bg_outgoing *outgoing);
void bg_outgoing_declare_lost(bg_outgoing *outgoing);
void bg_outgoing_give_up(bg_outgoing *outgoing, const barge_error *why);
/* Its last chunk has ended. */
void bg_outgoing_drained(bg_outgoing *outgoing);
/* Does nothing unless it is pinned. */
void bg_outgoing_unpin(bg_outgoing *outgoing);

/* A transfer is in its sequence from its send until it is concluded. */
void bg_sequence_join(bg_outgoing *outgoing);
void bg_sequence_leave(bg_outgoing *outgoing);
/* Its sequence may now have something to offer. */
void bg_sequence_wake(bg_outgoing *outgoing);
/* Ends its try, and makes it the next of its sequence. */
void bg_sequence_put_back(bg_outgoing *outgoing);
/* Answers WAITS: frees the offer's credit, and recalls those behind it. */
void bg_sequence_hold_back(bg_outgoing *waiting);
/* Before a delivered transfer is concluded: its sequence may have that much more on offer. */
void bg_sequence_widen(const bg_outgoing *delivered);
void bg_sequences_offer_soon(bg_outbox *outbox);

/* A try holds a number and `cost` of the credit. Ending one that has none only dequeues it. */
void bg_try_begin(bg_outgoing *outgoing, bg_sending *sending, uint64_t cost);
void bg_try_end(bg_outgoing *outgoing);

/* Answers ACCEPT and PULL. `outgoing` is NULL for a pull of a transfer that has been given up. */
void bg_push_start(bg_outgoing *outgoing);
void bg_push_serve(bg_sending *sending, bg_outgoing *outgoing, const bg_peer_pull *pull);
/* Due when fewer bytes are missing, and when the chunks that wait for them are no longer wanted. */
void bg_push_resume(bg_outgoing *outgoing);

#endif
