#include "daemon/admin/drain.h"

#include "base/log.h"

void bg_drain_cancel(bg_drain *drain)
{
    bg_list_remove(&drain->link);
    bg_timer_stop(&drain->timer);
}

static void finish_all(bg_drains *drains, const barge_error *error)
{
    while (drains->waiting.first) {
        bg_drain *drain = BG_ITEM(drains->waiting.first, bg_drain, link);
        bg_drain_cancel(drain);
        drain->done(drain, error);
    }
}

static void check_quiet(bg_timer *timer)
{
    bg_drains *drains = BG_CONTAINER(timer, bg_drains, check_quiet);
    /* A table that was sent on credit may be lying unread. */
    BG_LIST_EACH (session, &drains->sessions->all, bg_session, link)
        bg_loop_socket_catch_up(&session->socket);
    if (!bg_service_is_quiet(drains->sessions->service))
        return;
    barge_error why;
    bg_handover handover = bg_shuffle_handover(drains->shuffler->node, &why);
    if (handover == BG_HANDOVER_DONE || handover == BG_HANDOVER_STUCK)
        finish_all(drains, handover == BG_HANDOVER_STUCK ? &why : NULL);
}

void bg_drains_recheck(bg_drains *drains)
{
    const bg_service *service = drains->sessions->service;
    if (drains->waiting.count && bg_service_is_quiet(service))
        bg_timer_start(service->loop, &drains->check_quiet, drains->commits->credit_until,
                       check_quiet);
}

static barge_status check_tables(const bg_drains *drains, barge_error *err)
{
    const bg_service *service = drains->sessions->service;
    if (!bg_service_is_quiet(service))
        return bg_fail(err, BARGE_TIMEOUT, "%zu tables are still being sent, and %zu received",
                       service->num_sends, service->num_arriving);
    return BARGE_OK;
}

static void timed_out(bg_timer *timer)
{
    bg_drain *drain = BG_CONTAINER(timer, bg_drain, timer);
    barge_error error;
    bool is_drained =
        bg_shuffle_handover(drain->drains->shuffler->node, &error) <= BG_HANDOVER_TELLING &&
        check_tables(drain->drains, &error) == BARGE_OK;
    bg_drain_cancel(drain);
    drain->done(drain, is_drained ? NULL : &error);
}

void bg_drain_start(bg_drains *drains, bg_drain *drain, bg_service_state state, bg_time deadline)
{
    bg_service *service = drains->sessions->service;
    if (service->state == BG_SERVING)
        bg_log(BG_LOG_INFO, "draining", "%zu tables are being sent", service->num_sends);
    if (service->state < state)
        service->state = state;
    bg_shuffle_set_leaving(drains->shuffler->node, true);
    drain->drains = drains;
    bg_list_append(&drains->waiting, &drain->link);
    bg_timer_start(service->loop, &drain->timer, deadline, timed_out);
    bg_drains_recheck(drains);
}

barge_status bg_drains_resume(bg_drains *drains, barge_error *err)
{
    bg_service *service = drains->sessions->service;
    if (service->state >= BG_EXITING)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "the daemon is stopping");
    if (service->state == BG_DRAINING)
        bg_log(BG_LOG_INFO, "resumed", "tables are accepted again");
    service->state = BG_SERVING;
    bg_shuffle_set_leaving(drains->shuffler->node, false);
    finish_all(drains, &(barge_error){.status = BARGE_INTERRUPTED,
                                      .message = "the daemon was told to resume"});
    return BARGE_OK;
}

typedef struct asked_drain {
    bg_op op;
    bg_drain drain;
} asked_drain;

static void free_asked(bg_op *op)
{
    asked_drain *asked = BG_CONTAINER(op, asked_drain, op);
    bg_drain_cancel(&asked->drain);
    free(asked);
}

static void drained(bg_drain *drain, const barge_error *error)
{
    bg_op *op = &BG_CONTAINER(drain, asked_drain, drain)->op;
    if (error)
        bg_refuse(bg_op_end(op), error);
    else
        bg_reply(bg_op_end(op), NULL);
    free_asked(op);
}

barge_status bg_handle_drain(bg_drains *drains, bg_request *request)
{
    asked_drain *asked = BG_NEW(asked_drain);
    asked->drain.done = drained;
    bg_op_begin(&asked->op, request->from, free_asked);
    bg_drain_start(drains, &asked->drain, BG_DRAINING, bg_after(request->args.timeout));
    return BARGE_OK;
}
