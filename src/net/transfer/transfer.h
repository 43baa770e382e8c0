/* Delivery between daemons: exactly once within one life of the receiver, and in order within a
 * sequence, across broken links. Every call and callback is on the loop's thread unless it says
 * not. */
#ifndef BG_NET_TRANSFER_TRANSFER_H
#define BG_NET_TRANSFER_TRANSFER_H

#include "device/share.h"
#include "pack/manifest.h"
#include "wire/peer.h"

typedef struct bg_net bg_net;

/* Memory to send from or receive into. `slab` holds it, and stays at the same address until
 * bg_net_forget_slab. */
typedef struct bg_place {
    const bg_mapping *slab;
    uint8_t *data;
} bg_place;

/* A body is in a slab or, where `read` is set, on disk. `read` runs on worker threads, perhaps on
 * several at once, and its failure fails the transfer. */
typedef struct bg_body {
    bg_place span;
    barge_status (*read)(void *file, uint64_t offset, void *to, uint64_t size, barge_error *err);
    void *file;
    /* May be NULL. The body lies at `offset` in the packed buffer that this describes, which tells
     * compression the size of each item. Workers read it while the body is pinned. */
    const bg_manifest *manifest;
    uint64_t offset;
} bg_body;

/* The sizes of the chunks that have travelled compressed. */
typedef struct bg_compressed_bytes {
    uint64_t before, after;
} bg_compressed_bytes;

typedef struct bg_outcome {
    /* BARGE_OK: the receiver has finished the offer. BARGE_DATA_LOST: it may have, and that cannot
     * be known. Any other status: it has not and never will, unless `in_doubt`. Past the deadline
     * the status is BARGE_PEER_UNAVAILABLE if the link is down or silent, the receiver's own
     * reason if it gave one, and else BARGE_TIMEOUT. */
    barge_error error;
    bool in_doubt; /* the receiver may hold it; bg_transfer_resend finds out, safely */
    bool had_body; /* the receiver got it elsewhere, so none was sent */
    uint64_t receipt; /* from bg_offer_finish */
    uint64_t incarnation; /* of the receiver that finished it */
    char path[BG_PATH_SIZE];
} bg_outcome;

/* The caller owns it, zeroes it, fills all but `state`, and keeps it and all that it points to
 * valid from bg_transfer_send until bg_transfer_release. */
typedef struct bg_transfer bg_transfer;
struct bg_transfer {
    const char *peer;
    bg_transfer_header header;
    bg_time deadline;
    /* A peer that lacks one of these bits fails it with BARGE_UNSUPPORTED. `needs` is static, and
     * says for the message what they allow. */
    uint64_t features;
    const char *needs;
    /* The receiver knows a repeat even after a restart, so it is then offered again, in its place,
     * instead of ending with BARGE_DATA_LOST. */
    bool outlasts_restart;
    /* So many bytes at the end of a body of over BG_PEER_MAX_INLINE are not yet written. Their
     * chunks wait, so it cannot be delivered. See bg_transfer_advance. */
    uint64_t missing;
    /* Called when the bytes are about to move, and again for each new try. The body stays in place
     * until `unpin`. In between it may spill. Neither is called for an empty body. */
    bg_body (*pin)(bg_transfer *transfer);
    void (*unpin)(bg_transfer *transfer);
    /* Called once for each send or resend, with the body unpinned. */
    void (*done)(bg_transfer *transfer, const bg_outcome *outcome);
    struct bg_transfer_state *state;
};

void bg_transfer_send(bg_net *net, bg_transfer *transfer);
/* After `done` with a failure: tries again, at the end of its sequence, by a new `deadline`. */
void bg_transfer_resend(bg_transfer *transfer);
/* Before `done`: lowers `missing`. */
void bg_transfer_advance(bg_transfer *transfer, uint64_t missing);
/* Before `done`: whether its body is on its way, or all sent. */
bool bg_transfer_is_moving(const bg_transfer *transfer);
/* Before `done`: how many bytes of its body have left. */
uint64_t bg_transfer_bytes_moved(const bg_transfer *transfer);
/* Before `done`: hastens it, with BARGE_INTERRUPTED unless it was delivered all the same. */
void bg_transfer_cancel(bg_transfer *transfer);
/* After `done`, or inside it, and also after bg_net_stop: the transfer will not be sent again. */
void bg_transfer_release(bg_transfer *transfer);

/* A transfer as its receiver sees it. The net owns it, and all that it points to.
 *
 *   offered -> bg_offer_accept -> arrived -> bg_offer_finish
 *
 * In `offered`, the receiver sets `user` and the two callbacks. It then accepts or refuses, at
 * once or later; an empty body is accepted too, with a span of zeros. Within a sequence, an offer
 * is made only once the one before it is accepted or has ended, and arrives only once the one
 * before it has ended. Exactly one of bg_offer_refuse, bg_offer_finish and `withdrawn` ends it. */
typedef struct bg_offer bg_offer;
struct bg_offer {
    const char *peer;
    uint64_t incarnation; /* the sender's */
    bool is_same_host;
    bg_transfer_header header;
    /* A little before the sender's, so that a refusal at this moment reaches it in time. */
    bg_time deadline;
    void *user;
    void (*arrived)(bg_offer *offer);
    /* Instead of `arrived`: the link broke or the sender gave up. Nothing writes to its place. */
    void (*withdrawn)(bg_offer *offer);
    /* May be NULL. Asked of an offer that is not yet accepted, when its sender gives up on it or on
     * one behind it: why it waits, or BARGE_OK if nothing but time is lacking. It changes nothing.
     */
    barge_status (*hindrance)(bg_offer *offer, barge_error *err);
};

/* `place` has space for the whole body, and stays valid until the offer ends. */
void bg_offer_accept(bg_offer *offer, bg_place place);
/* The same if the place holds the body already, which came by `path`. The offer still arrives only
 * once its sender has heard of that, and so knows that it may have been delivered. */
void bg_offer_accept_filled(bg_offer *offer, bg_place place, const char *path);
/* How many bytes of its body have landed. */
uint64_t bg_offer_bytes_moved(const bg_offer *offer);
/* After `arrived`: how its body came. It lasts as long as the offer. */
const char *bg_offer_path(const bg_offer *offer);
/* Instead of accepting, or after `arrived` instead of finishing. The sender gets `why`. */
void bg_offer_refuse(bg_offer *offer, const barge_error *why);
/* After `arrived`: lets the next of its sequence arrive before this one has ended. The owner then
 * keeps their order itself. */
void bg_offer_step_aside(bg_offer *offer);
/* After `arrived`, at once or later: the transfer is delivered. */
void bg_offer_finish(bg_offer *offer, uint64_t receipt);

#endif
