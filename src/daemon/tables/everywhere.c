#include "daemon/tables/everywhere.h"

#include "base/checked.h"
#include "daemon/tables/catalog.h"

#include <inttypes.h>

/* How long a peer whose link is down is waited for, since it may only just have started. */
#define PATIENCE (3 * BG_SECOND)

static void stop_waiting(bg_gathering *gathering)
{
    bg_timer_stop(&gathering->timer);
    BG_EACH (answer, gathering->answers, gathering->num_answers)
        if (answer->get) {
            bg_remote_get_cancel(BG_TAKE(answer->get));
            bg_error_set(&answer->error, BARGE_TIMEOUT, "its answer did not arrive in time");
        }
}

static void conclude(bg_timer *timer)
{
    bg_gathering *gathering = BG_CONTAINER(timer, bg_gathering, timer);
    stop_waiting(gathering);
    gathering->done(gathering);
}

static void peer_answered(void *owner, const bg_remote_result *result)
{
    bg_peer_answer *answer = owner;
    answer->get = NULL;
    answer->number = result->version;
    if (result->error)
        answer->error = *result->error;
    else
        bg_put_raw(&answer->report, result->report.data, result->report.size);
    if (!--answer->gathering->num_unanswered)
        conclude(&answer->gathering->timer);
}

void bg_gathering_start(bg_gathering *gathering, bg_remote_gets *gets,
                        const bg_remote_get_label *asked)
{
    const bg_net *net = gets->service->net;
    bg_remote_get_label each = *asked;
    bg_time timeout = asked->request.timeout;
    gathering->num_answers = bg_net_num_peers(net);
    gathering->answers = bg_alloc(gathering->num_answers + 1, sizeof(bg_peer_answer));
    for (size_t i = 0; i < gathering->num_answers; i++) {
        bg_peer_info info = bg_net_peer_at(net, i);
        bg_peer_answer *answer = &gathering->answers[i];
        answer->peer = bg_duplicate_text(info.name);
        answer->gathering = gathering;
        if (gathering->is_hasty && !info.is_up) {
            bg_error_set(&answer->error, BARGE_PEER_UNAVAILABLE, "the peer is down");
            continue;
        }
        each.request.source = info.name;
        each.request.timeout = info.is_up ? timeout : bg_min(timeout, PATIENCE);
        answer->get = bg_remote_get_start(gets, &each, NULL, peer_answered, answer);
        gathering->num_unanswered++;
    }
    if (!gathering->num_unanswered || gathering->is_hasty)
        bg_timer_start(gets->service->loop, &gathering->timer,
                       bg_after(gathering->num_unanswered ? timeout : 0), conclude);
}

void bg_gathering_clear(bg_gathering *gathering)
{
    stop_waiting(gathering);
    BG_EACH (answer, gathering->answers, gathering->num_answers) {
        free(answer->peer);
        bg_writer_free(&answer->report);
    }
    free(BG_TAKE(gathering->answers));
    gathering->num_answers = gathering->num_unanswered = 0;
}

typedef struct list_or_drop {
    bg_op op;
    char *name;
    bool is_drop;
    uint64_t dropped;
    bg_writer report;
    bg_forgetting forgetting;
    bg_gathering peers;
    bool awaits_self, awaits_peers;
    barge_error error; /* the first */
    size_t num_failed;
} list_or_drop;

static void count_failure(list_or_drop *work, const barge_error *error)
{
    if (error && error->status != BARGE_OK && !work->num_failed++)
        work->error = *error;
}

static void reply(list_or_drop *work, bg_requester to)
{
    size_t num_peers = work->peers.num_answers;
    BG_EACH (answer, work->peers.answers, num_peers) {
        count_failure(work, &answer->error);
        work->dropped += answer->number;
        if (answer->report.size && bg_report_has_space(&work->report))
            bg_put_raw(&work->report, answer->report.data, answer->report.size);
    }
    if (!bg_report_has_space(&work->report))
        bg_error_set(&work->error, BARGE_NO_SPACE,
                     "the report is too long; ask for one name, or a longer prefix");
    else if (work->num_failed && num_peers && work->is_drop)
        bg_explain(&work->error, work->error.status,
                   "%" PRIu64 " tables were dropped, but %zu of %zu nodes failed", work->dropped,
                   work->num_failed, num_peers + 1);
    if (work->error.status != BARGE_OK)
        bg_refuse(to, &work->error);
    else
        bg_reply(to, &(bg_results){.number = work->dropped, .bytes = bg_written(&work->report)});
}

static void end_if_answered(list_or_drop *work)
{
    if (work->awaits_self || work->awaits_peers)
        return;
    reply(work, bg_op_end(&work->op));
    bg_gathering_clear(&work->peers);
    bg_writer_free(&work->report);
    free(work->name);
    free(work);
}

static void self_answered(list_or_drop *work, const barge_error *error)
{
    count_failure(work, error);
    work->awaits_self = false;
    end_if_answered(work);
}

static void forgotten(bg_forgetting *forgetting, const barge_error *error)
{
    self_answered(BG_CONTAINER(forgetting, list_or_drop, forgetting), error);
}

static void peers_answered(bg_gathering *peers)
{
    list_or_drop *work = BG_CONTAINER(peers, list_or_drop, peers);
    work->awaits_peers = false;
    end_if_answered(work);
}

static void abandoned(bg_op *op)
{
    list_or_drop *work = BG_CONTAINER(op, list_or_drop, op);
    bg_gathering_clear(&work->peers);
    peers_answered(&work->peers);
}

barge_status bg_handle_list_or_drop(bg_remote_gets *gets, bg_request *request, barge_error *err)
{
    const bg_arguments *args = &request->args;
    bg_service *service = request->service;
    bool is_drop = request->from.type == BG_MESSAGE_DROP;
    if (is_drop)
        BG_TRY(bg_check_name(args->name, err));
    list_or_drop *work = BG_NEW(list_or_drop);
    work->name = bg_duplicate_text(args->name);
    work->is_drop = is_drop;
    work->awaits_self = true;
    work->awaits_peers = args->is_everywhere;
    work->peers.done = peers_answered;
    bg_remote_get_label asked = {
        .request = {.timeout = args->timeout, .name = work->name, .version = args->version},
        .action = is_drop ? BG_REMOTE_DROP : BG_REMOTE_LIST,
        .is_prefix = args->is_prefix};
    /* The leases that this client has just let go of must not be counted. */
    bg_session_catch_up(request->from.session);
    bg_op_begin(&work->op, request->from, abandoned);
    if (args->is_everywhere)
        bg_gathering_start(&work->peers, gets, &asked);
    if (is_drop) {
        work->dropped = bg_catalog_drop(service, &asked);
        work->forgetting.done = forgotten;
        bg_await_forgetting(service, &work->forgetting);
    } else {
        bool has_failed = bg_catalog_list(service, &asked, args->is_everywhere, &work->report, err);
        self_answered(work, has_failed ? err : NULL);
    }
    return BARGE_OK;
}
