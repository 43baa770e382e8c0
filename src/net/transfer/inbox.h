/* The receiver's side: inbox.c orders offers, credit.c counts what they cost, records.c remembers
 * their results, path.c chooses how their bodies travel, and pull.c fetches them. All of it belongs
 * to the loop's thread. */
#ifndef BG_NET_TRANSFER_INBOX_H
#define BG_NET_TRANSFER_INBOX_H

#include "net/transfer/gauge.h"
#include "net/transfer/staging.h"
#include "net/transfer/transfer.h"
#include "net/ucx/carrier.h"

/* The daemon, as the one to whom offers are made. */
typedef struct bg_net_receiver {
    bg_self *self;
    void *owner;
    void (*offered)(void *owner, bg_offer *offer);
    size_t num_arrived; /* offers that it has yet to finish or refuse */
} bg_net_receiver;

/* How chunks have come from one peer, over all its links. It starts as zeros. */
typedef struct bg_intake {
    bg_gauge gauge;
    bg_compressed_bytes compressed;
    bg_time plain_until; /* since a compressed chunk was refused */
} bg_intake;

/* The bodies of one link that share a window: its small ones, or its large ones. */
typedef struct bg_pull_line {
    /* Those with chunks left to pull: that take turns, and that cannot for now. */
    bg_list pulling, awaiting_stage;
    size_t num_chunks, num_staged;
} bg_pull_line;

/* The receiving side of one link. Its owner fills the first group, and zeroes the rest. */
typedef struct bg_receiving {
    bg_peer_link *link;
    bg_carrier *carrier;
    bg_staging *staging;
    bg_intake *intake;

    struct bg_inbox *inbox;
    uint64_t last_chunk, credit_used;
    bg_map by_try;
    bg_list offers;
    bg_list undecided; /* offers that the daemon keeps waiting, and that still take credit */
    bg_timer relieving;
    bg_pull_line small, large;
    bg_list awaiting_path; /* bodies that are in neither line for now */
    bg_list begun; /* bodies that have their path, and are not yet all there */
    bg_list asked; /* pulled chunks */
    bg_call asking;
} bg_receiving;

typedef enum bg_incoming_phase {
    BG_INCOMING_QUEUED,
    BG_INCOMING_OFFERED,
    BG_INCOMING_ACCEPTED, /* and waiting for its turn to move */
    BG_INCOMING_MOVING,
    BG_INCOMING_COMPLETE,
    BG_INCOMING_ARRIVED,
} bg_incoming_phase;

typedef struct bg_incoming {
    bg_offer offer;
    struct bg_in_sequence *sequence;
    struct bg_offer_record *record; /* NULL once it is withdrawn or forgotten */
    bg_link in_sequence, in_receiving, in_begun;
    /* Its link's undecided offers, its sequence's accepted ones, or a list of bodies to pull. */
    bg_link in_line;
    bg_incoming_phase phase;
    bool is_withdrawn;
    bg_call withdrawing;

    bg_receiving *receiving; /* NULL when nobody waits for the result */
    uint64_t try_number, cost;

    bg_bytes body; /* if it came with the offer; a copy of its own */
    bg_place place;
    bg_peer_end source;
    bool is_ready, is_sent; /* the sender has said READY, and SENT */
    bool by_ucx, is_staged;
    bool by_socket; /* TCP or TLS */
    bg_compression compression; /* that both ends and the path allow */
    bool is_filled; /* its body came from elsewhere */
    uint64_t chunk_size; /* 0 until the path is chosen */
    uint64_t pulled, landed;
    size_t num_chunks;
    char path[BG_PATH_SIZE];
    uint8_t bytes[];
} bg_incoming;

/* All that one life of one sender has offered. It outlasts links. */
typedef struct bg_inbox {
    bg_link link;
    bg_net_receiver *receiver;
    bg_peer *peer;
    uint64_t incarnation;
    bg_map sequences, records_by_id;
    bg_list records;
} bg_inbox;

/* What became of a transfer, kept until its sender says that it knows. */
typedef struct bg_offer_record {
    bg_link link;
    uint64_t id;
    uint32_t round;
    bool is_wanted; /* only while a RESUME is read */
    bg_incoming *incoming; /* until there is a result */
    bg_peer_result result; /* it owns the text of a refusal; that of a delivery is `path` */
    char path[BG_PATH_SIZE];
} bg_offer_record;

/* The inbox owns its records. Dropping accepts NULL. */
bg_offer_record *bg_offer_record_open(bg_inbox *inbox, const bg_peer_offer *offer,
                                      bg_incoming *incoming);
void bg_offer_record_drop(bg_inbox *inbox, bg_offer_record *entry);
void bg_offer_records_keep_only(bg_inbox *inbox, bg_bytes ids);

void bg_inbox_heard(bg_receiving *receiving, const bg_peer_message *message);
/* Finds or adds the inbox of the peer's incarnation in `inboxes`, which start empty. */
void bg_inbox_link_up(bg_receiving *receiving, bg_net_receiver *receiver, bg_list *inboxes);
void bg_inbox_link_down(bg_receiving *receiving);
/* Withdraws all that have not arrived, and does not tell the sender. */
void bg_inbox_withdraw_all(bg_receiving *receiving);
void bg_inbox_free_all(bg_list *inboxes);

/* Ties an offer to a try, which takes `cost` of the link's credit until it is detached. Detaching
 * accepts an offer that has no try. */
void bg_incoming_attach(bg_incoming *incoming, bg_receiving *receiving, uint64_t try_number,
                        uint64_t cost);
void bg_incoming_detach(bg_incoming *incoming);
/* The daemon has been offered it, and has not decided at once. */
void bg_incoming_waits(bg_incoming *incoming);

/* For pull.c. The first refuses an accepted offer, and withdraws it from the owner. The second is
 * called whenever a chunk of it has ended. */
void bg_incoming_fail(bg_incoming *incoming, const barge_error *why);
void bg_incoming_advanced(bg_incoming *incoming);

/* Sets the path and `chunk_size` of a body whose sender and carrier are ready. If it must wait, it
 * leaves `chunk_size` 0, and either has a chunk under way or is woken by bg_pull_retry_paths. */
barge_status bg_path_choose(bg_incoming *incoming, barge_error *err);

/* Starts on the body of an accepted offer. */
void bg_pull_start(bg_incoming *incoming);
/* Its sender has said READY. */
void bg_pull_join(bg_incoming *incoming);
/* Those under way, of both lines. */
size_t bg_pull_count_chunks(const bg_receiving *receiving);
/* Asks for whatever chunks the windows now allow. */
void bg_pull_soon(bg_receiving *receiving);
/* Registers a body's place on a worker, and then calls bg_pull_soon. */
void bg_pull_register(bg_incoming *incoming);
/* The carrier has changed, so bodies that wait for their paths are tried again. */
void bg_pull_retry_paths(bg_receiving *receiving);
/* Whether any body has chunks left to pull. */
bool bg_pull_has_bodies(const bg_receiving *receiving);
/* UCX neither ends nor reports a copy whose GPU has failed. This starts a wait for each GPU that a
 * chunk is bound for, which meets the error, so that bg_device_has_failed tells the daemon. */
void bg_pull_check_devices(const bg_receiving *receiving);
void bg_pull_heard(bg_receiving *receiving, const bg_peer_message *message);
void bg_pull_link_down(bg_receiving *receiving);

#endif
