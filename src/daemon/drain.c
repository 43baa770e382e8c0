#include "daemon/drain.h"

#include "base/log.h"
#include "daemon/receive.h"
#include "daemon/requests.h"

void bg_drain_cancel(bg_drain *drain)
{
    bg_list_remove(&drain->link);
    bg_timer_stop(&drain->timer);
}

static void finish_all(bg_daemon *daemon, const barge_error *error)
{
    while (daemon->drains.first) {
        bg_drain *drain = BG_ITEM(daemon->drains.first, bg_drain, link);
        bg_drain_cancel(drain);
        drain->done(drain, error);
    }
}

static void check_quiet(bg_timer *timer)
{
    bg_daemon *daemon = BG_CONTAINER(timer, bg_daemon, check_quiet);
    /* A table that was sent on credit may be lying unread. */
    BG_LIST_EACH (session, &daemon->sessions, bg_session, link)
        bg_port_catch_up(&session->port);
    if (!daemon->num_sends && !daemon->num_arriving)
        finish_all(daemon, NULL);
}

void bg_drain_recheck(bg_daemon *daemon)
{
    if (daemon->drains.count && !daemon->num_sends && !daemon->num_arriving)
        bg_timer_start(daemon->loop, &daemon->check_quiet, daemon->credit_until, check_quiet);
}

static void timed_out(bg_timer *timer)
{
    bg_drain *drain = BG_CONTAINER(timer, bg_drain, timer);
    bg_daemon *daemon = drain->daemon;
    barge_error error;
    bg_error_set(&error, BARGE_TIMEOUT, "%zu tables are still being sent, and %zu received",
                 daemon->num_sends, daemon->num_arriving);
    bg_drain_cancel(drain);
    drain->done(drain, daemon->num_sends || daemon->num_arriving ? &error : NULL);
}

void bg_drain_start(bg_daemon *daemon, bg_drain *drain, bg_time deadline)
{
    if (daemon->state == BG_SERVING) {
        daemon->state = BG_DRAINING;
        bg_log(BG_LOG_INFO, "draining", "%zu tables are being sent", daemon->num_sends);
    }
    drain->daemon = daemon;
    bg_list_append(&daemon->drains, &drain->link);
    bg_timer_start(daemon->loop, &drain->timer, deadline, timed_out);
    bg_drain_recheck(daemon);
}

typedef struct asked_drain {
    bg_op op;
    bg_drain drain;
} asked_drain;

static void free_asked(bg_op *op)
{
    asked_drain *of = BG_CONTAINER(op, asked_drain, op);
    bg_op_end(op);
    bg_drain_cancel(&of->drain);
    free(of);
}

static void drained(bg_drain *drain, const barge_error *error)
{
    bg_op *op = &BG_CONTAINER(drain, asked_drain, drain)->op;
    bg_reply(op->session, op->id, error);
    free_asked(op);
}

barge_status bg_handle_drain(bg_request *request, barge_error *err)
{
    bg_time timeout = bg_get_u64(&request->in);
    BG_TRY(bg_request_check(request, err));
    asked_drain *made = BG_NEW(asked_drain);
    made->drain.done = drained;
    bg_op_begin(&made->op, request->session, request->id, free_asked);
    bg_drain_start(request->daemon, &made->drain, bg_after(timeout));
    return BARGE_OK;
}

barge_status bg_handle_resume(bg_request *request, barge_error *err)
{
    bg_daemon *daemon = request->daemon;
    if (daemon->is_exiting)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "the daemon is stopping");
    if (daemon->state == BG_DRAINING)
        bg_log(BG_LOG_INFO, "resumed", "tables are accepted again");
    daemon->state = BG_SERVING;
    finish_all(daemon, &(barge_error){BARGE_INTERRUPTED, "the daemon was told to resume"});
    bg_receive_resume(daemon);
    bg_reply(request->session, request->id, NULL);
    return BARGE_OK;
}
