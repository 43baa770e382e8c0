/* Transfers from peers: reserving their memory, checking them, and handing them to their kind. */
#ifndef BG_DAEMON_TABLES_RECEIVE_H
#define BG_DAEMON_TABLES_RECEIVE_H

#include "daemon/tables/relay_fetch.h"
#include "wire/request.h"

/* Zeros and the first two make one. It outlives the loop. */
typedef struct bg_receiver {
    bg_service *service;
    bg_relays *relays;
    bg_list held; /* offers that are left unanswered during a drain */
    bg_list tables; /* the offers of named tables, oldest first */
} bg_receiver;

/* How transfers of one kind are received. */
typedef struct bg_offer_handler {
    /* Before any memory is taken: may refuse the offer, or change `*device`, which starts as NULL
     * for the counterpart of the sender's. May be NULL. */
    barge_status (*admit)(void *owner, const bg_offer *offer, bg_device **device, barge_error *err);
    /* Finishes or refuses the offer. `table` is sealed, checked and borrowed; it is NULL for a
     * label alone. If this is NULL, the table is published as its bg_table_label says. */
    void (*deliver)(void *owner, bg_offer *offer, bg_stored_table *table);
    /* The body is plain bytes with no manifest, so `table` is not sealed. It has another way to
     * come, and so is refused instead of waiting for memory. */
    bool is_part;
} bg_offer_handler;

/* For sent tables and for trials. Their owner is the service. */
extern const bg_offer_handler bg_table_handler, bg_trial_handler;
/* For the parts of broadcast tables, and the requests for them. Their owner is the bg_relays. */
extern const bg_offer_handler bg_part_handler, bg_part_request_handler;

/* Sees the offer to its end. `handler` is static, and `owner` outlives the loop. */
void bg_receive(bg_receiver *receiver, bg_offer *offer, const bg_offer_handler *handler,
                void *owner);

/* Of the oldest table that is on its way to the name, and has its memory. */
bg_progress bg_arrival_progress(const bg_receiver *receiver, const char *name);

/* Takes up the offers that were left waiting during a drain. */
void bg_receiver_resume(bg_receiver *receiver);

#endif
