/* Items and messages as transfers between daemons. */
#ifndef BG_DAEMON_SHIPMENT_H
#define BG_DAEMON_SHIPMENT_H

#include "daemon/daemon.h"

/* The numbers never change. */
typedef enum bg_transfer_kind {
    BG_TRANSFER_TABLE = 1,
    BG_TRANSFER_PULL = 2,
    BG_TRANSFER_PULLED = 3,
    BG_TRANSFER_TRIAL = 4, /* a table that only tries the path, and that its receiver drops */
    BG_TRANSFER_FIRST_SHUFFLE = 16,
} bg_transfer_kind;

/* A transfer whose body is an item, which may spill while it waits. The owner zeroes it and fills
 * the transfer's peer, deadline and `done`, and the header's kind, sequence and label. */
typedef struct bg_shipment {
    bg_transfer transfer;
    bg_item *item;
    bg_reading *reading;
} bg_shipment;

/* `item` is sealed, or NULL for a message alone. The shipment holds a reference to it. The daemon
 * is not stopping. */
void bg_shipment_send(bg_daemon *daemon, bg_shipment *shipment, bg_item *item);
/* As bg_transfer_release. */
void bg_shipment_release(bg_shipment *shipment);

/* The memory of a pinned item. */
bg_place bg_item_span(const bg_item *item);

/* How transfers of one kind are received. receive.c lists them. */
typedef struct bg_receiver {
    /* Before any room is taken: may refuse the offer, or change `*device`, which starts as NULL for
     * the counterpart of the sender's. May be NULL. */
    barge_status (*admit)(bg_daemon *daemon, const bg_offer *offer, bg_device **device,
                          barge_error *err);
    /* Finishes or refuses the offer, at once or later. `item` is sealed and checked, and borrowed;
     * it is NULL for a message alone. */
    void (*deliver)(bg_daemon *daemon, bg_offer *offer, bg_item *item);
} bg_receiver;

#endif
