/* Waiting for a name to have a table. */
#ifndef BG_DAEMON_TABLES_LOOKUP_H
#define BG_DAEMON_TABLES_LOOKUP_H

#include "daemon/session/service.h"

/* The owner zeroes it, and keeps it and its request valid until `done` or bg_lookup_cancel. */
typedef struct bg_lookup bg_lookup;
struct bg_lookup {
    /* Gets an entry, which it may claim if the request is not a get; or NULL and the reason. It
     * may run inside bg_lookup_start, and inside any call that changes the name. */
    void (*done)(bg_lookup *lookup, bg_entry *entry, const barge_error *error);
    /* The rest is private. */
    const bg_service *service;
    const bg_fetch_request *request;
    bg_watch watch;
    bg_timer timer;
};

void bg_lookup_start(bg_service *service, bg_lookup *lookup, const bg_fetch_request *request);
/* Does nothing to a lookup that is not under way. */
void bg_lookup_cancel(bg_lookup *lookup);

#endif
