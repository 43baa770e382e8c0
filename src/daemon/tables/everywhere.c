#include "daemon/tables/everywhere.h"

#include "base/checked.h"
#include "daemon/tables/catalog.h"

#include <inttypes.h>

/* How long a peer whose link is down is waited for, since it may only just have started. */
#define PATIENCE (3 * BG_SECOND)

typedef struct asked_peer {
    struct gathering *gather;
    bg_remote_get *get; /* NULL once it has answered */
    bg_writer report;
} asked_peer;

typedef struct gathering {
    bg_op op;
    char *name;
    bool is_drop;
    uint64_t dropped;
    bg_writer report;
    bg_forgetting forgetting;
    barge_error error; /* the first */
    size_t num_failed, num_unanswered, num_peers;
    asked_peer peers[];
} gathering;

static void reply(gathering *gather, bg_requester to)
{
    BG_EACH (peer, gather->peers, gather->num_peers)
        if (peer->report.size && bg_report_has_space(&gather->report))
            bg_put_raw(&gather->report, peer->report.data, peer->report.size);
    if (!bg_report_has_space(&gather->report))
        bg_error_set(&gather->error, BARGE_NO_SPACE,
                     "the report is too long; ask for one name, or a longer prefix");
    else if (gather->num_failed && gather->num_peers && gather->is_drop)
        bg_explain(&gather->error, gather->error.status,
                   "%" PRIu64 " tables were dropped, but %zu of %zu nodes failed", gather->dropped,
                   gather->num_failed, gather->num_peers + 1);
    if (gather->error.status != BARGE_OK)
        bg_refuse(to, &gather->error);
    else
        bg_reply(to,
                 &(bg_results){.number = gather->dropped, .bytes = bg_written(&gather->report)});
}

static void count_answer(gathering *gather, const barge_error *error)
{
    if (error && !gather->num_failed++)
        gather->error = *error;
    if (--gather->num_unanswered)
        return;
    reply(gather, bg_op_end(&gather->op));
    BG_EACH (peer, gather->peers, gather->num_peers)
        bg_writer_free(&peer->report);
    bg_writer_free(&gather->report);
    free(gather->name);
    free(gather);
}

static void peer_answered(void *owner, const bg_remote_result *result)
{
    asked_peer *peer = owner;
    peer->get = NULL;
    if (!result->error && peer->gather->is_drop)
        peer->gather->dropped += result->version;
    else if (!result->error)
        bg_put_raw(&peer->report, result->report.data, result->report.size);
    count_answer(peer->gather, result->error);
}

static void forgotten(bg_forgetting *forgetting, const barge_error *error)
{
    count_answer(BG_CONTAINER(forgetting, gathering, forgetting), error);
}

static void abandoned(bg_op *op)
{
    gathering *gather = BG_CONTAINER(op, gathering, op);
    gather->num_unanswered++;
    BG_EACH (peer, gather->peers, gather->num_peers)
        if (peer->get) {
            bg_remote_get_cancel(peer->get);
            gather->num_unanswered--;
        }
    count_answer(gather, NULL);
}

static void ask_peers(gathering *gather, bg_remote_gets *gets, bg_remote_get_label asked)
{
    bg_time timeout = asked.request.timeout;
    for (size_t i = 0; i < gather->num_peers; i++) {
        bg_peer_info info = bg_net_peer_at(gets->service->net, i);
        asked.request.source = info.name;
        asked.request.timeout = info.is_up ? timeout : bg_min(timeout, PATIENCE);
        asked_peer *peer = &gather->peers[i];
        peer->gather = gather;
        peer->get = bg_remote_get_start(gets, &asked, NULL, peer_answered, peer);
    }
}

barge_status bg_handle_list_or_drop(bg_remote_gets *gets, bg_request *request, barge_error *err)
{
    const bg_arguments *args = &request->args;
    bg_service *service = request->service;
    bool is_drop = request->from.type == BG_MESSAGE_DROP;
    if (is_drop)
        BG_TRY(bg_check_name(args->name, err));
    size_t num_peers = args->is_everywhere ? bg_net_num_peers(service->net) : 0;
    gathering *gather = bg_alloc(1, sizeof *gather + num_peers * sizeof(asked_peer));
    gather->name = bg_duplicate_text(args->name);
    gather->is_drop = is_drop;
    gather->num_peers = num_peers;
    gather->num_unanswered = num_peers + 1;
    bg_remote_get_label asked = {
        .request = {.timeout = args->timeout, .name = gather->name, .version = args->version},
        .action = is_drop ? BG_REMOTE_DROP : BG_REMOTE_LIST,
        .is_prefix = args->is_prefix};
    /* The leases that this client has just let go of must not be counted. */
    bg_session_catch_up(request->from.session);
    bg_op_begin(&gather->op, request->from, abandoned);
    ask_peers(gather, gets, asked);
    if (is_drop) {
        gather->dropped = bg_catalog_drop(service, &asked);
        gather->forgetting.done = forgotten;
        bg_await_forgetting(service, &gather->forgetting);
    } else {
        bool has_failed =
            bg_catalog_list(service, &asked, args->is_everywhere, &gather->report, err);
        count_answer(gather, has_failed ? err : NULL);
    }
    return BARGE_OK;
}
