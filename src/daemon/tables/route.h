/* The order in which the destinations of a broadcast pass its table on. */
#ifndef BG_DAEMON_TABLES_ROUTE_H
#define BG_DAEMON_TABLES_ROUTE_H

#include "daemon/session/service.h"

/* With fewer peers than this, each gets its own copy from the sender. */
#define BG_SHORTEST_ROUTE 3

/* Whether the table should reach this peer along a route. */
bool bg_route_suits(const bg_service *service, const bg_stored_table *table, const char *peer);

/* Appends `label`, with the route for the peer at `position` among those that suit one. */
void bg_put_routed_label(bg_writer *out, bg_table_label label, bg_relay_id broadcast,
                         const char *const *peers, size_t count, size_t position);

#endif
