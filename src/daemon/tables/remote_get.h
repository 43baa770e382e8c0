/* The asking side of a get from another node, and of a list or a drop there. One transfer asks, and
 * another brings the result or the reason why not. */
#ifndef BG_DAEMON_TABLES_REMOTE_GET_H
#define BG_DAEMON_TABLES_REMOTE_GET_H

#include "daemon/tables/receive.h"
#include "net/transfer/question.h"

/* It outlives the loop, and its owner then frees `questions`. */
typedef struct bg_remote_gets {
    bg_service *service;
    bg_questions questions;
    bool is_gathering;
    bg_list gathered; /* a joint question for each peer */
} bg_remote_gets;

typedef struct bg_remote_get bg_remote_get;

/* All borrowed for the call. */
typedef struct bg_remote_result {
    const barge_error *error; /* NULL after success */
    bg_stored_table *table; /* of a get */
    uint64_t version; /* as in bg_answer_label */
    bg_bytes report; /* of a list */
} bg_remote_result;

typedef void bg_remote_get_done(void *owner, const bg_remote_result *result);

/* Once the service has its net. */
void bg_remote_gets_start(bg_remote_gets *gets, bg_service *service);

/* Asks the request's source. It copies `asked`, and borrows its name and columns until its end.
 * `device` may be NULL. `done` is called once, never inside this call, unless it is cancelled. It
 * frees itself. */
bg_remote_get *bg_remote_get_start(bg_remote_gets *gets, const bg_remote_get_label *asked,
                                   bg_device *device, bg_remote_get_done *done, void *owner);
void bg_remote_get_cancel(bg_remote_get *get);

/* The gets that start between these two calls are asked in one transfer for each peer. None may be
 * cancelled in between. */
void bg_remote_gets_gather(bg_remote_gets *gets);
void bg_remote_gets_send_gathered(bg_remote_gets *gets);

/* For the answers. Its owner is the bg_remote_gets. */
extern const bg_offer_handler bg_get_answer_handler;

#endif
