/* A started call is its blocking form, run on a fiber. Where that would sleep in the kernel, it
 * yields to its poller instead, so the two forms share all of their code. */
#ifndef BG_POLLER_POLLER_H
#define BG_POLLER_POLLER_H

#include "base/clock.h"

#include <barge/poller.h>

typedef barge_status bg_call_function(const void *arg, barge_output *result, barge_error *err);

/* Runs `function` until it first sleeps, and `arg` lasts only that long. Any thread, but not inside
 * a started call. */
barge_call *bg_call_start(barge_poller *poller, void *user, bg_call_function *function,
                          const void *arg);

/* The started call that this thread is inside, or NULL. */
barge_call *bg_current_call(void);
/* Whether this thread is inside a started call that must not block it. */
bool bg_call_yields(void);

/* While it is held, the started call that this thread is inside, if any, blocks instead of
 * yielding. It is for short steps that a cancel must not cut in two. */
void bg_call_hold(bool is_held);

/* A socket that the poller serves for the calls that wait on it. It calls these with no lock held
 * that they could need. */
typedef struct bg_socket_service {
    void (*retain)(void *owner);
    void (*release)(void *owner);
    /* If `is_ready`, reads and writes what it can. Returns the poll events that it waits for, or 0
     * once the socket has ended. */
    uint32_t (*serve)(void *owner, bool is_ready);
    /* After a cancel: sends what is left to write, unless the other end has stopped reading. */
    void (*write_rest)(void *owner);
} bg_socket_service;

typedef struct bg_served_socket {
    const bg_socket_service *service; /* static */
    void *owner;
    int fd;
} bg_served_socket;

/* Where bg_call_yields, with no lock held: yields until the call is woken or cancelled, or until
 * `until`. It may return sooner. `socket` may be NULL. */
barge_status bg_call_sleep(const bg_served_socket *socket, bg_time until, barge_error *err);
/* Any thread, with any lock held, while the call has not ended. */
void bg_call_wake(barge_call *call);

/* Comes before a step that cannot be undone. A started call is complete from here on, and goes on
 * only when it is finished; it fails if it is cancelled instead. Elsewhere this does nothing. */
barge_status bg_call_await_finish(barge_error *err);

#endif
