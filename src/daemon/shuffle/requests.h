/* A client's requests that wait for one answer: join, find, drop, read and sizes. */
#ifndef BG_DAEMON_SHUFFLE_REQUESTS_H
#define BG_DAEMON_SHUFFLE_REQUESTS_H

#include "daemon/session/session.h"
#include "shuffle/node.h"

barge_status bg_handle_shuffle_question(bg_shuffle_node *node, bg_request *request,
                                        barge_error *err);

#endif
