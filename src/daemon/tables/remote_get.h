/* The asking side of a get from another node. One transfer asks, and another brings the table or
 * the reason why not. */
#ifndef BG_DAEMON_TABLES_REMOTE_GET_H
#define BG_DAEMON_TABLES_REMOTE_GET_H

#include "daemon/tables/receive.h"
#include "net/transfer/question.h"

/* It outlives the loop, and its owner then frees `questions`. */
typedef struct bg_remote_gets {
    bg_service *service;
    bg_questions questions;
} bg_remote_gets;

typedef struct bg_remote_get bg_remote_get;

/* `table` is borrowed, or NULL with `error`. */
typedef void bg_remote_get_done(void *owner, bg_stored_table *table, uint64_t version,
                                const barge_error *error);

/* Once the service has its net. */
void bg_remote_gets_start(bg_remote_gets *gets, bg_service *service);

/* Borrows `request` until its end. `device` may be NULL. `done` is called once, never inside this
 * call, unless it is cancelled. It frees itself. */
bg_remote_get *bg_remote_get_start(bg_remote_gets *gets, const bg_fetch_request *request,
                                   bg_device *device, bg_remote_get_done *done, void *owner);
void bg_remote_get_cancel(bg_remote_get *get);

/* For the answers. Its owner is the bg_remote_gets. */
extern const bg_offer_handler bg_get_answer_handler;

#endif
