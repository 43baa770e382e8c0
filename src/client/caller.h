/* One public call's use of a client: its connection, its deadline, and the requests that it makes.
 * A caller belongs to the thread that began it. */
#ifndef BG_CLIENT_CALLER_H
#define BG_CLIENT_CALLER_H

#include "client/connection.h"
#include "poller/poller.h"
#include "wire/request.h"

/* Longer than this is without end. */
#define BG_MAX_SECONDS 1e9

typedef struct bg_caller {
    barge_client *client; /* NULL for a wait that nothing interrupts */
    bg_connection *connection;
    bg_time deadline;
    bool ends_at_shutdown;
    bool holds_thread; /* it blocks even inside a started call, so that no cancel cuts it short */
} bg_caller;

/* Any thread. The caller gives the reference up with barge_close. */
barge_client *bg_client_retain(barge_client *client);
/* In seconds, for calls that take no timeout. */
double bg_client_timeout(const barge_client *client);
/* Fails if barge_shutdown has ended the call. */
barge_status bg_caller_check_shutdown(const bg_caller *caller, barge_error *err);
/* The same, and asks the client's hook too. Call it with no lock held. */
barge_status bg_caller_check_interrupt(const bg_caller *caller, barge_error *err);

/* Checks `timeout`, which is in seconds. */
barge_status bg_deadline_after(double timeout, bg_time *deadline, barge_error *err);

/* The daemon enforces deadlines, so its answer is awaited a little longer than that. */
bg_time bg_with_grace(bg_time deadline);

/* Connects anew if the client's connection has ended, even if nothing has read that news yet. A
 * caller that is zeroed, or that failed to begin, may be ended too. */
barge_status bg_caller_begin(barge_client *client, double timeout, bg_caller *caller,
                             barge_error *err);
/* The same for a call on a shuffle, which may begin after barge_shutdown. */
barge_status bg_caller_begin_for_shuffle(barge_client *client, double timeout, bg_caller *caller,
                                         barge_error *err);
void bg_caller_end(bg_caller *caller);

/* Refuses options that the daemon would ignore, unless it has this BG_LOCAL_* feature. */
barge_status bg_require_feature(const bg_caller *caller, uint64_t feature, const char *options,
                                barge_error *err);
/* The same for the terms of tables. */
barge_status bg_require_terms(const bg_caller *caller, const char *options, barge_error *err);

/* When a table that is sent now, with this timeout in seconds, must have been delivered. */
barge_status bg_delivery_deadline(double timeout, bg_time *deadline, barge_error *err);

/* Zeros, a type and its arguments make a request. */
typedef struct bg_query {
    uint16_t type;
    uint64_t id; /* set when it is made, unless it is one of bg_new_ids already */
    bg_arguments args;
    const int *fds; /* bg_query_make takes these over */
    size_t num_fds;
    bg_results results; /* after success. What they point to lasts until bg_query_free */
    int reply_fd; /* after success: the descriptor that came, which the caller closes; or -1 */
    bool was_abandoned; /* it failed with no answer, so the daemon may have acted on it */
    /* The rest is private. */
    bg_link link;
    bool is_asleep, is_answered, lost_fd;
    pthread_cond_t woken; /* while it is asleep */
    barge_call *sleeper; /* the started call that awaits it now */
    bg_bytes answer;
} bg_query;

/* The first of so many ids in a row, which no other request will have. */
uint64_t bg_new_ids(const bg_caller *caller, size_t count);

/* Sends it and returns the daemon's status. A request that is given up is cancelled. Only after
 * success is there anything to free. */
barge_status bg_query_make(bg_caller *caller, bg_query *query, barge_error *err);
void bg_query_free(bg_query *query);
/* Both at once, for a request whose results point to nothing. */
barge_status bg_query_run(bg_caller *caller, bg_query *query, barge_error *err);

/* The steps of bg_query_make, for several requests at once. An expected query has its id, and stays
 * in place until it has been awaited or given up. Sending does not wait, and asks for no reply. */
void bg_query_expect(bg_caller *caller, bg_query *query);
barge_status bg_query_send(bg_caller *caller, bg_query *query, barge_error *err);
barge_status bg_query_await(bg_caller *caller, bg_query *query, barge_error *err);
void bg_query_give_up(bg_caller *caller, bg_query *query);

/* Sends a notice, expects no reply, and returns once the daemon is sure to read it. On failure, the
 * daemon never will. */
barge_status bg_query_post(bg_caller *caller, uint16_t type, uint64_t id, barge_error *err);

/* Sends a notice that nothing depends on, as far as the socket and memory allow. Never waits. */
void bg_query_hint(bg_caller *caller, bg_query *query);

barge_status bg_fail_malformed_reply(barge_error *err);

/* Undoes a request: its wait, its lease and its claim. Never waits. */
void bg_query_cancel(bg_connection *connection, uint64_t id);

/* Cancels each fetch that awaits its reply, so that the daemon gives it no table, and wakes the
 * started calls. Never waits. */
void bg_connection_cancel_fetches(bg_connection *connection);

/* With the connection's lock held, once the daemon has hung up: takes in its last words. */
void bg_connection_read_to_end(bg_connection *connection);

/* With the connection's lock held: serves the connection until `is_over`, which is called with the
 * lock. It looks at least once. BARGE_TIMEOUT leaves `err` for the caller to fill. */
barge_status bg_caller_wait(bg_caller *caller, bg_time deadline, bool (*is_over)(const void *arg),
                            const void *arg, barge_error *err);

#endif
