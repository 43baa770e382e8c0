/* What the shuffle's state machine needs of the daemon: time, peers, tables, and notes as
 * transfers. */
#ifndef BG_DAEMON_SHUFFLE_SHUFFLER_H
#define BG_DAEMON_SHUFFLE_SHUFFLER_H

#include "daemon/shuffle/merge.h"
#include "daemon/tables/receive.h"

/* All zeros is one that has not started. It outlives the loop. */
typedef struct bg_shuffler {
    bg_service *service;
    bg_shuffle_node *node; /* NULL once the daemon is stopping */
    bg_timer timer;
    bg_list notes_to_self;
    bg_map bodies_by_shuffle, bodies_by_send; /* lists of the notes that carry tables to peers */
    bg_call deliver;
    bg_list merges;
    bg_gate *put_gates; /* for each arena; see writer.c */
    bg_gate comparisons; /* see dictionaries.h */
} bg_shuffler;

/* Once the service has its store and its net. */
void bg_shuffler_start(bg_shuffler *shuffler, bg_service *service);
/* After the sessions have ended, and before the net stops. */
void bg_shuffler_stop(bg_shuffler *shuffler);

/* For notes. Its owner is the shuffler. */
extern const bg_offer_handler bg_shuffle_handler;

#endif
