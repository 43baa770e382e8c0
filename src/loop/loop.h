/* Timers, deferred calls and worker jobs on a libuv loop. Unlike libuv's handles they live inside
 * their owners, cost no allocation, and need no closing. This module takes the loop's `data` field.
 * Every call and callback is on the loop's thread, but for a job's `work`. */
#ifndef BG_LOOP_LOOP_H
#define BG_LOOP_LOOP_H

#include "base/clock.h"
#include "base/list.h"

#include <uv.h>

/* All zeros is a stopped timer. Its owner stops it before freeing it. */
typedef struct bg_timer bg_timer;
struct bg_timer {
    void (*fire)(bg_timer *timer);
    bg_time at;
    struct bg_schedule *schedule; /* NULL while it is stopped */
    size_t index;
};

/* Fires once, never inside this call and never before `at`. Moves a timer that is running.
 * BG_NEVER stops it. */
void bg_timer_start(uv_loop_t *loop, bg_timer *timer, bg_time at, void (*fire)(bg_timer *timer));
void bg_timer_stop(bg_timer *timer);

/* All zeros is a call that is not due. Its owner cancels it before freeing it. */
typedef struct bg_call bg_call;
struct bg_call {
    bg_link link;
    void (*run)(bg_call *call);
};

/* Runs it once, after the current callbacks and before the loop next sleeps. Calls run in order.
 * One that is already due keeps its place. */
void bg_call_soon(uv_loop_t *loop, bg_call *call, void (*run)(bg_call *call));
/* The same, but behind the calls of bg_call_soon, and those that they defer. */
void bg_call_last(uv_loop_t *loop, bg_call *call, void (*run)(bg_call *call));
void bg_call_cancel(bg_call *call);

/* Its owner keeps it valid until `done`, which may free it. */
typedef struct bg_job bg_job;
struct bg_job {
    uv_work_t request;
    void (*work)(bg_job *job);
    void (*done)(bg_job *job);
};

/* Runs `work` on a worker thread, and then `done`. */
void bg_job_start(uv_loop_t *loop, bg_job *job, void (*work)(bg_job *job),
                  void (*done)(bg_job *job));

/* Called from outside the loop: runs it until no work is left, then closes it. Returns false if a
 * handle was left open. */
bool bg_loop_close(uv_loop_t *loop);

#endif
