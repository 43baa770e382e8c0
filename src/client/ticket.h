/* The inside of a ticket. Any thread. */
#ifndef BG_CLIENT_TICKET_H
#define BG_CLIENT_TICKET_H

#include "client/caller.h"

/* Made before its query is sent, so that no news of it is missed. The caller frees it. */
barge_ticket *bg_ticket_create(const bg_caller *caller, const bg_query *query, bg_time deadline,
                               barge_packer packed_by);

/* With the connection's lock held: takes in a TICKET or a RESULT message. */
void bg_ticket_hear(bg_connection *connection, const bg_frame *frame);

/* By which the daemon knows it. */
uint64_t bg_ticket_id(const barge_ticket *ticket);

#endif
