#include "loop/loop.h"

/* Calls that keep deferring more calls yield to I/O after this many rounds. */
#define CALL_ROUNDS 8

/* It repeats the timer's time, so that ordering a million timers does not visit them. */
typedef struct due_timer {
    bg_time at;
    bg_timer *timer;
} due_timer;

typedef struct bg_schedule {
    uv_timer_t alarm;
    bg_time alarm_at;
    due_timer *heap; /* the earliest timer first */
    size_t count, capacity;
    uv_idle_t runner;
    bg_list calls, last_calls;
} bg_schedule;

static bg_schedule *schedule_of(uv_loop_t *loop)
{
    if (!loop->data) {
        bg_schedule *schedule = BG_NEW(bg_schedule);
        schedule->alarm_at = BG_NEVER;
        uv_timer_init(loop, &schedule->alarm);
        uv_idle_init(loop, &schedule->runner);
        loop->data = schedule;
    }
    return loop->data;
}

static void place(bg_schedule *schedule, due_timer due, size_t index)
{
    schedule->heap[index] = due;
    due.timer->index = index;
}

/* Puts `due` into the heap, starting from the hole at `index`. */
static void settle(bg_schedule *schedule, due_timer due, size_t index)
{
    const due_timer *heap = schedule->heap;
    for (; index && heap[(index - 1) / 2].at > due.at; index = (index - 1) / 2)
        place(schedule, heap[(index - 1) / 2], index);
    for (size_t child; (child = 2 * index + 1) < schedule->count; index = child) {
        child += child + 1 < schedule->count && heap[child + 1].at < heap[child].at;
        if (heap[child].at >= due.at)
            break;
        place(schedule, heap[child], index);
    }
    place(schedule, due, index);
}

static void ring(uv_timer_t *alarm);

/* The alarm only ever moves earlier: ringing for nothing is cheaper than moving it each time. */
static void set_alarm(bg_schedule *schedule)
{
    if (!schedule->count || schedule->heap[0].at >= schedule->alarm_at)
        return;
    schedule->alarm_at = schedule->heap[0].at;
    uv_update_time(schedule->alarm.loop);
    uv_timer_start(&schedule->alarm, ring, bg_milliseconds_until(schedule->alarm_at, INT32_MAX), 0);
}

static void ring(uv_timer_t *alarm)
{
    bg_schedule *schedule = alarm->loop->data;
    schedule->alarm_at = BG_NEVER;
    bg_time now = bg_now();
    for (size_t left = schedule->count; left && schedule->count && schedule->heap[0].at <= now;
         left--) {
        bg_timer *timer = schedule->heap[0].timer;
        bg_timer_stop(timer);
        timer->fire(timer);
    }
    set_alarm(schedule);
}

void bg_timer_start(uv_loop_t *loop, bg_timer *timer, bg_time at, void (*fire)(bg_timer *timer))
{
    bg_timer_stop(timer);
    if (at == BG_NEVER)
        return;
    bg_schedule *schedule = schedule_of(loop);
    BG_ASSERT(bg_reserve(&schedule->heap, &schedule->capacity, schedule->count + 1,
                         sizeof(due_timer), NULL) == BARGE_OK);
    *timer = (bg_timer){.fire = fire, .at = at, .schedule = schedule};
    settle(schedule, (due_timer){.at = at, .timer = timer}, schedule->count++);
    set_alarm(schedule);
}

void bg_timer_stop(bg_timer *timer)
{
    bg_schedule *schedule = timer->schedule;
    if (!schedule)
        return;
    timer->schedule = NULL;
    due_timer last = schedule->heap[--schedule->count];
    if (last.timer != timer)
        settle(schedule, last, timer->index);
    if (!schedule->count) {
        uv_timer_stop(&schedule->alarm);
        schedule->alarm_at = BG_NEVER;
    }
}

/* Runs those that are due now, and leaves those that they defer. */
static void run_round(bg_list *calls)
{
    for (size_t left = calls->count; left && calls->first; left--) {
        bg_call *call = BG_ITEM(calls->first, bg_call, link);
        bg_list_remove(&call->link);
        call->run(call);
    }
}

static void run_calls(uv_idle_t *runner)
{
    bg_schedule *schedule = runner->loop->data;
    for (int round = 0; round < CALL_ROUNDS && schedule->calls.first; round++)
        run_round(&schedule->calls);
    run_round(&schedule->last_calls);
    if (!schedule->calls.first && !schedule->last_calls.first)
        uv_idle_stop(runner);
}

static void defer(bg_schedule *schedule, bg_list *calls, bg_call *call, void (*run)(bg_call *call))
{
    call->run = run;
    if (call->link.list)
        return;
    bg_list_append(calls, &call->link);
    uv_idle_start(&schedule->runner, run_calls);
}

void bg_call_soon(uv_loop_t *loop, bg_call *call, void (*run)(bg_call *call))
{
    bg_schedule *schedule = schedule_of(loop);
    defer(schedule, &schedule->calls, call, run);
}

void bg_call_last(uv_loop_t *loop, bg_call *call, void (*run)(bg_call *call))
{
    bg_schedule *schedule = schedule_of(loop);
    defer(schedule, &schedule->last_calls, call, run);
}

void bg_call_cancel(bg_call *call)
{
    bg_list_remove(&call->link);
}

static void do_work(uv_work_t *request)
{
    bg_job *job = BG_CONTAINER(request, bg_job, request);
    job->work(job);
}

static void after_work(uv_work_t *request, int status)
{
    BG_ASSERT(status == 0);
    bg_job *job = BG_CONTAINER(request, bg_job, request);
    job->done(job);
}

void bg_job_start(uv_loop_t *loop, bg_job *job, void (*work)(bg_job *job),
                  void (*done)(bg_job *job))
{
    job->work = work;
    job->done = done;
    BG_ASSERT(uv_queue_work(loop, &job->request, do_work, after_work) == 0);
}

bool bg_loop_close(uv_loop_t *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
    bg_schedule *schedule = loop->data;
    if (schedule) {
        uv_close((uv_handle_t *)&schedule->alarm, NULL);
        uv_close((uv_handle_t *)&schedule->runner, NULL);
        uv_run(loop, UV_RUN_DEFAULT);
        free(schedule->heap);
        free(schedule);
        loop->data = NULL;
    }
    return uv_loop_close(loop) == 0;
}
