/* Receiving on behalf of a longer call. Any thread. */
#ifndef BG_CLIENT_FETCH_H
#define BG_CLIENT_FETCH_H

#include <barge/client.h>

/* Whether the call will end by handing this table, which is borrowed, to its caller. */
typedef bool bg_table_test(const barge_table *table);

/* As barge_recv. A started call is complete only at a table that `is_for_caller`, and takes any
 * other at once. NULL stands for every table. */
barge_status bg_recv(barge_client *client, const char *name, const barge_fetch_options *options,
                     bg_table_test *is_for_caller, barge_table **table, barge_error *err);

#endif
