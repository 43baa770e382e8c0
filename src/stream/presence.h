/* How a consumer learns whether a producer lives: its daemon knows it as present for as long as its
 * connection lasts. One thread at a time uses a presence. */
#ifndef BG_STREAM_PRESENCE_H
#define BG_STREAM_PRESENCE_H

#include "client/connection.h"

/* All zeros is one that has ended. */
typedef struct bg_presence {
    bg_connection *connection;
    uint64_t id;
} bg_presence;

/* A daemon of the first release gives BARGE_UNSUPPORTED, here and below. */
barge_status bg_presence_begin(barge_client *client, const char *producer, bg_presence *presence,
                               barge_error *err);
void bg_presence_end(bg_presence *presence);

/* Any thread. */
barge_status bg_presence_find(barge_client *client, const char *node, const char *producer,
                              double timeout, bool *is_present, barge_error *err);

#endif
