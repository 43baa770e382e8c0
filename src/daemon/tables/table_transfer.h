/* A transfer whose body is a stored table, which may spill while it waits. */
#ifndef BG_DAEMON_TABLES_TABLE_TRANSFER_H
#define BG_DAEMON_TABLES_TABLE_TRANSFER_H

#include "net/transfer/transfer.h"
#include "store/stored.h"

/* The owner zeroes it, and fills the transfer's peer, deadline and `done`, and its header's kind,
 * sequence and label. */
typedef struct bg_table_transfer {
    bg_transfer transfer;
    bg_stored_table *table; /* a reference, until it is released */
    uint64_t offset; /* of the body in the table */
    bg_reading *reading;
} bg_table_transfer;

/* `table` is sealed, or NULL for a label alone. */
void bg_table_transfer_send(bg_net *net, bg_table_transfer *sent, bg_stored_table *table);
/* Sends some bytes of the table, without its manifest. They do not change, though others may. */
void bg_table_transfer_send_part(bg_net *net, bg_table_transfer *sent, bg_stored_table *table,
                                 uint64_t offset, uint64_t size);
/* Cancels a transfer whose bytes are not moving, and lets go of its table at once. It cannot be
 * sent again. */
void bg_table_transfer_withdraw(bg_table_transfer *sent);
/* As bg_transfer_release. */
void bg_table_transfer_release(bg_table_transfer *sent);

/* The memory of a pinned table. */
bg_place bg_stored_place(const bg_stored_table *table);

#endif
