/* Sends on credit: on the socket at first, and through a ring once the client sends many. */
#ifndef BG_CLIENT_PIPELINE_H
#define BG_CLIENT_PIPELINE_H

#include "client/caller.h"

/* As bg_query_post, for a query that is named. If it succeeds with `*is_posted` false, nothing was
 * sent, and the caller must make a request that it waits for. Any thread. */
barge_status bg_pipeline_post(bg_caller *caller, bg_query *query, bool *is_posted,
                              barge_error *err);

#endif
