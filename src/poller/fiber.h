/* A function on a stack of its own, which can stop midway and go on later. One thread at a time
 * uses a fiber. */
#ifndef BG_POLLER_FIBER_H
#define BG_POLLER_FIBER_H

#include "base/status.h"

typedef struct bg_fiber bg_fiber;

/* The caller frees it, unless it has stopped midway. The second accepts NULL. */
barge_status bg_fiber_new(bg_fiber **fiber, barge_error *err);
void bg_fiber_free(bg_fiber *fiber);

/* Both return once the function yields or returns, and say whether it has returned. The fiber can
 * then run another. */
bool bg_fiber_run(bg_fiber *fiber, void (*function)(void *arg), void *arg);
bool bg_fiber_resume(bg_fiber *fiber);

/* On the fiber: returns once it is resumed, perhaps on another thread. */
void bg_fiber_yield(bg_fiber *fiber);

#endif
