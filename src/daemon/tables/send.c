#include "daemon/tables/send.h"

#include "base/checked.h"
#include "base/details.h"
#include "base/log.h"
#include "daemon/tables/backlog.h"
#include "daemon/tables/route.h"
#include "daemon/tables/table_transfer.h"
#include "store/publish.h"

#include <stdio.h>

/* A client that stops packing holds up the later tables of its name for no longer than this. */
#define PACKING_PATIENCE BG_SECOND

typedef enum destination_state {
    UNSENT,
    UNDER_WAY,
    FAILED,
    SUPERSEDED, /* and its transfer is ending. From here on it does not need the table */
    DELIVERED,
} destination_state;

typedef struct destination {
    bg_send *send;
    const char *peer; /* NULL for this node */
    bg_table_transfer sent;
    bg_writer routed_label; /* empty unless its bytes come along a route */
    bg_queued queued;
    destination_state state;
} destination;

typedef enum send_state {
    TRYING,
    EARLY, /* its client is still packing, and hears nothing of it unless it is committed */
    CANCELLED, /* and its transfers are ending */
    KEPT, /* it has failed, and waits for a retry */
} send_state;

struct bg_send {
    bg_service *service;
    bg_sends *sends;
    bg_link in_durable, in_waiting_here;
    send_state state;
    bg_op ticket; /* while it is EARLY, this has the id of the table's lease */
    bg_stored_table *table;
    bg_departure departure;
    bg_relay *relay; /* while peers on a route may need the table */
    bg_time deadline;
    bg_transfer_kind kind;
    bool tells_results; /* its client named several destinations */
    bg_writer texts; /* the label, then the destinations */
    size_t label_size;
    bg_publication publication; /* has the label, and serves the destination `here` */
    destination *here; /* or NULL */
    barge_error *error; /* the first of this try */
    uint64_t version;
    char path[BG_PATH_SIZE];
    bg_timer timer; /* ends its wait for its client, for a place here, or for a retry */
    size_t num_served; /* so many of the first destinations no longer keep it outbound */
    size_t num_destinations, num_under_way;
    destination destinations[];
};

/* A destination that is named twice gets the table once. With none, it stays on this node. */
static void add_destinations(bg_send *send, bg_reader names, uint32_t count)
{
    bg_map seen = {0};
    for (uint32_t i = 0; i < count || !send->num_destinations; i++) {
        const char *node = bg_get_text(&names);
        bool is_self = bg_service_is_self(send->service, node);
        bg_bytes key = bg_text_bytes(is_self ? "" : node);
        if (bg_map_get(&seen, key))
            continue;
        if (count > 1)
            bg_map_put(&seen, key, send);
        destination *to = &send->destinations[send->num_destinations++];
        *to = (destination){.send = send, .peer = is_self ? NULL : node};
        send->here = is_self ? to : send->here;
    }
    bg_map_clear(&seen, NULL);
}

static bg_send_identity identify(bg_send *send)
{
    bg_sends *sends = send->sends;
    const bg_send *oldest = BG_ITEM(sends->durable.first, bg_send, in_durable);
    sends->last_serial = bg_max(sends->last_serial + 1, bg_wall_clock());
    bg_list_append(&sends->durable, &send->in_durable);
    return (bg_send_identity){.incarnation = bg_net_incarnation(send->service->net),
                              .serial = sends->last_serial,
                              .oldest_serial = oldest ? oldest->publication.label.identity.serial
                                                      : sends->last_serial};
}

static void count_start(bg_service *service)
{
    service->store->disk.marks->sends = ++service->num_sends;
}

bg_send *bg_send_create(bg_sends *sends, const bg_request *request)
{
    const bg_send_request *asked = &request->args.send;
    bg_text_list nodes = asked->destinations;
    bg_send *send =
        bg_alloc(1, sizeof *send + (nodes.count ? nodes.count : 1) * sizeof(destination));
    send->service = request->service;
    send->sends = sends;
    send->tells_results = nodes.count > 1;
    send->deadline = bg_after(asked->timeout);
    send->kind = request->from.session->sends_trials ? BG_TRANSFER_TRIAL : BG_TRANSFER_TABLE;
    bg_table_label label = {.name = asked->name, .keep = asked->keep, .terms = asked->terms};
    if (label.terms.is_durable)
        label.identity = identify(send);
    bg_put_table_label(&send->texts, &label);
    send->label_size = send->texts.size;
    for (uint32_t i = 0; i < nodes.count; i++)
        bg_put_text(&send->texts, bg_get_text(&nodes.texts));
    bg_reader texts = bg_read(bg_written(&send->texts));
    bg_reader encoded = bg_read(bg_get_raw(&texts, send->label_size));
    send->publication.label = bg_get_table_label(&encoded);
    add_destinations(send, texts, nodes.count);
    count_start(send->service);
    return send;
}

const char *bg_send_name(const bg_send *send)
{
    return send->publication.label.name;
}

const char *bg_send_peer(const bg_send *send)
{
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer)
            return to->peer;
    return NULL;
}

static void destroy(bg_send *send)
{
    bg_op_end(&send->ticket);
    bg_list_remove(&send->in_durable);
    bg_timer_stop(&send->timer);
    BG_EACH (to, send->destinations, send->num_destinations) {
        bg_table_transfer_release(&to->sent);
        bg_writer_free(&to->routed_label);
    }
    bg_relay_close(send->relay);
    if (send->table)
        bg_stored_end_departure(send->table, &send->departure);
    bg_stored_release(send->table);
    bg_writer_free(&send->texts);
    free(send->error);
    free(send);
}

static void expire(bg_timer *timer)
{
    destroy(BG_CONTAINER(timer, bg_send, timer));
}

static void end_try(bg_send *send)
{
    bg_service *service = send->service;
    if (send->state == EARLY) {
        bg_op_end(&send->ticket);
    } else if (send->error && send->state != CANCELLED) {
        service->totals.tables_failed++;
        bg_log(BG_LOG_WARN, "send_failed", "%s", send->error->message);
        if (send->table && send->ticket.from.session)
            send->state = KEPT;
    }
    bg_ticket_news news = {
        .version = send->version, .path = send->path, .is_kept = send->state == KEPT};
    bg_tell_ticket(send->ticket.from, &news, send->error);
    service->store->disk.marks->sends = service->num_sends - 1;
    bg_service_count_down(service, &service->num_sends);
    if (send->state == KEPT)
        bg_timer_start(service->loop, &send->timer, bg_after(service->settings.retry_window),
                       expire);
    else
        destroy(send);
}

static const char *node_of(const destination *to)
{
    return to->peer ? to->peer : to->send->service->settings.name;
}

static void note_failure(destination *to, const barge_error *why, bool in_doubt)
{
    bg_send *send = to->send;
    barge_error error;
    to->state = FAILED;
    bg_error_set(&error, why->status, "sending %s to %s: %s%s",
                 bg_quote(send->publication.label.name).text, bg_quote(node_of(to)).text,
                 why->message,
                 in_doubt && why->status != BARGE_DATA_LOST
                     ? "; the peer may hold the table, and a retry of this ticket cannot double it"
                     : "");
    const char *node = barge_error_node(why);
    BG_CONCERNS(&error, why->status, .node = node ? node : send->service->settings.name);
    if (!send->error)
        send->error = bg_duplicate(&error, sizeof error);
    if (send->tells_results)
        bg_tell_result(send->ticket.from, &(bg_result_news){.node = node_of(to)}, &error);
}

/* A table that one peer has taken counts against the next that it waits for, so that the first
 * peer's share is free for other tables. Once no destination needs the table, it goes. */
static void let_go_if_served(bg_send *send)
{
    size_t before = send->num_served;
    destination *next = send->destinations + before,
                *end = send->destinations + send->num_destinations;
    while (next < end && (!next->peer || next->state >= SUPERSEDED))
        next++;
    send->num_served = (size_t)(next - send->destinations);
    if (next < end && send->num_served != before)
        bg_stored_wait_for(send->table, &send->departure, next->peer);
    if (next < end || !send->table)
        return;
    bg_relay_close(BG_TAKE(send->relay));
    bg_stored_end_departure(send->table, &send->departure);
    if (!send->here || send->here->state == DELIVERED)
        bg_stored_release(BG_TAKE(send->table));
}

/* The ticket gives the version at the first destination, and the path to the first peer. */
static void note_delivery(destination *to, uint64_t version, const char *path)
{
    bg_send *send = to->send;
    to->state = DELIVERED;
    if (to == send->destinations)
        send->version = version;
    if (to->peer == bg_send_peer(send))
        snprintf(send->path, sizeof send->path, "%s", path);
    if (send->tells_results)
        bg_tell_result(send->ticket.from,
                       &(bg_result_news){.node = node_of(to), .version = version, .path = path},
                       NULL);
    let_go_if_served(send);
}

static void count_down(bg_send *send)
{
    if (--send->num_under_way == 0)
        end_try(send);
}

static void transfer_ended(bg_transfer *transfer, const bg_outcome *outcome)
{
    destination *to = BG_CONTAINER(transfer, destination, sent.transfer);
    bg_totals *totals = &to->send->service->totals;
    /* A client that has dropped the ticket says so there, and need not be woken. */
    if (to->send->ticket.from.session)
        bg_loop_socket_read_ring(&to->send->ticket.from.session->socket);
    bg_backlog_leave(&to->queued, outcome->error.status == BARGE_OK);
    if (outcome->error.status == BARGE_OK) {
        note_delivery(to, outcome->receipt, outcome->path);
        totals->tables_sent++;
        totals->bytes_sent += outcome->had_body ? 0 : transfer->header.size;
    } else if (to->state == SUPERSEDED) {
        note_delivery(to, 0, "superseded");
        totals->tables_superseded++;
    } else {
        note_failure(to, &outcome->error, outcome->in_doubt);
    }
    if (to->state == DELIVERED)
        bg_table_transfer_release(&to->sent);
    count_down(to->send);
}

static bool is_moving(const bg_queued *queued)
{
    const destination *to = BG_CONTAINER(queued, const destination, queued);
    /* The sender cannot see how far a table has come along its route. */
    if (to->routed_label.size && bg_queued_is_first(queued) &&
        bg_relay_has_begun(to->send->relay) &&
        bg_route_suits(to->send->service, to->sent.table, to->peer))
        return true;
    return bg_transfer_is_moving(&to->sent.transfer);
}

static bool is_costly(const bg_queued *queued)
{
    const bg_stored_table *table = BG_CONTAINER(queued, const destination, queued)->sent.table;
    return table->size >= BG_MIB || bg_store_arena(table->store, table->home)->waiting.count;
}

static void superseded(bg_queued *queued)
{
    destination *to = BG_CONTAINER(queued, destination, queued);
    to->state = SUPERSEDED;
    bg_table_transfer_withdraw(&to->sent);
    let_go_if_served(to->send);
}

static void start_transfer(destination *to)
{
    bg_send *send = to->send;
    const bg_table_label *label = &send->publication.label;
    bool is_retry = to->state == FAILED;
    send->num_under_way++;
    to->state = UNDER_WAY;
    if (is_retry) {
        to->sent.transfer.deadline = send->deadline;
        bg_transfer_resend(&to->sent.transfer);
        return;
    }
    to->sent.transfer =
        (bg_transfer){.peer = to->peer,
                      .header = {.kind = send->kind,
                                 .sequence = bg_text_bytes(label->name),
                                 .label = to->routed_label.size
                                              ? bg_written(&to->routed_label)
                                              : bg_bytes_at(send->texts.data, send->label_size)},
                      .deadline = send->deadline,
                      .features = bg_has_terms(&label->terms) ? BG_PEER_KNOWS_TERMS : 0,
                      .needs = "version, ttl, max_depth and durable",
                      .outlasts_restart = label->terms.is_durable,
                      .done = transfer_ended};
    bg_table_transfer_send(send->service->net, &to->sent, send->table);
    to->queued =
        (bg_queued){.is_moving = is_moving, .is_costly = is_costly, .superseded = superseded};
    bg_backlog_join(&send->sends->backlogs, send->service->loop, to->peer, label, &to->queued);
}

static void published(bg_publication *publication, uint64_t version, const barge_error *error)
{
    bg_send *send = BG_CONTAINER(publication, bg_send, publication);
    if (error)
        note_failure(send->here, error, false);
    else
        note_delivery(send->here, version, "local");
    count_down(send);
}

static void stop_waiting_here(bg_send *send)
{
    bg_list_remove(&send->in_waiting_here);
    bg_timer_stop(&send->timer);
}

static void admitted(bg_publication *publication)
{
    bg_send *send = BG_CONTAINER(publication, bg_send, publication);
    stop_waiting_here(send);
    bg_publish(publication, send->table);
}

static void give_up_here(bg_send *send, const barge_error *why)
{
    stop_waiting_here(send);
    bg_publication_cancel(&send->publication);
    published(&send->publication, 0, why);
}

static void waited_too_long(bg_timer *timer)
{
    bg_send *send = BG_CONTAINER(timer, bg_send, timer);
    barge_error why;
    bg_publication_hindrance(&send->publication, &why);
    give_up_here(send, &why);
}

static void start_here(bg_send *send)
{
    bg_service *service = send->service;
    bg_publication *publication = &send->publication;
    barge_error error;
    send->num_under_way++;
    send->here->state = UNDER_WAY;
    publication->sender = service->settings.name;
    publication->is_local = true;
    publication->admitted = admitted;
    publication->done = published;
    if (bg_publication_check(service->store, &publication->label, &error) != BARGE_OK) {
        published(publication, 0, &error);
    } else if (bg_publication_start(service->store, &service->names, publication)) {
        bg_publish(publication, send->table);
    } else {
        bg_list_append(&send->sends->waiting_here, &send->in_waiting_here);
        bg_timer_start(service->loop, &send->timer, send->deadline, waited_too_long);
    }
}

static void start_try(bg_send *send)
{
    if (!send->num_served && !send->departure.link.list && bg_send_peer(send))
        bg_stored_wait_for(send->table, &send->departure, bg_send_peer(send));
    send->num_under_way++; /* so that it does not end before every destination has begun */
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer && to->state != DELIVERED)
            start_transfer(to);
    /* This node comes last. A receiver here then sees that the transfers share the table, and does
     * not write to it while they read. */
    if (send->here && send->here->state != DELIVERED)
        start_here(send);
    count_down(send);
}

void bg_sends_stop(bg_sends *sends)
{
    BG_LIST_EACH (send, &sends->waiting_here, bg_send, in_waiting_here)
        give_up_here(send, &(barge_error){.status = BARGE_DAEMON_UNAVAILABLE,
                                          .message = "this daemon is stopping"});
}

/* The peers that suit a route form a chain, in the order in which the client named them. */
static void plan_route(bg_send *send)
{
    if (send->num_destinations < BG_SHORTEST_ROUTE || send->kind != BG_TRANSFER_TABLE)
        return;
    BG_SCOPED(bg_free_at)
    const char **peers = (const char **)bg_alloc(send->num_destinations, sizeof *peers);
    size_t count = 0, position = 0;
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer && bg_route_suits(send->service, send->table, to->peer))
            peers[count++] = to->peer;
    if (count < BG_SHORTEST_ROUTE)
        return;
    bg_relay_id broadcast = bg_relay_new_id(send->sends->relays);
    send->relay = bg_relay_open(send->sends->relays, broadcast, send->table);
    BG_EACH (to, send->destinations, send->num_destinations)
        if (position < count && to->peer == peers[position])
            bg_put_routed_label(&to->routed_label, send->publication.label, broadcast, peers, count,
                                position++);
}

static const barge_error cancelled = {.status = BARGE_INTERRUPTED, .message = "it was cancelled"};

void bg_send_launch(bg_send *send, bg_stored_table *table)
{
    send->table = bg_stored_retain(table);
    bg_stored_unpin(table);
    if (send->state == CANCELLED || !send->service->net) {
        bg_send_fail(send, &cancelled);
        return;
    }
    plan_route(send);
    start_try(send);
}

void bg_send_fail(bg_send *send, const barge_error *why)
{
    /* There is no transfer that a retry could send again. */
    if (send->table)
        bg_stored_release(BG_TAKE(send->table));
    BG_EACH (to, send->destinations, send->num_destinations)
        note_failure(to, why, false);
    end_try(send);
}

void bg_send_discard(bg_send *send)
{
    end_try(send);
}

static void ticket_abandoned(bg_op *op)
{
    bg_send *send = BG_CONTAINER(op, bg_send, ticket);
    if (send->state == KEPT)
        destroy(send);
}

void bg_send_issue_ticket(bg_send *send, bg_requester to)
{
    bg_op_begin(&send->ticket, to, ticket_abandoned);
}

static void early_abandoned(bg_op *op)
{
    bg_send *send = BG_CONTAINER(op, bg_send, ticket);
    bg_op_end(op);
    bg_timer_stop(&send->timer);
    bg_transfer_cancel(&send->destinations->sent.transfer);
}

static void packing_has_stalled(bg_timer *timer)
{
    early_abandoned(&BG_CONTAINER(timer, bg_send, timer)->ticket);
}

static void await_packing(bg_send *send)
{
    bg_timer_start(send->service->loop, &send->timer, bg_after(PACKING_PATIENCE),
                   packing_has_stalled);
}

void bg_send_launch_early(bg_send *send, bg_stored_table *table, bg_requester lease)
{
    BG_ASSERT(send->num_destinations == 1 && !send->here && table->size > BG_PEER_MAX_INLINE);
    send->state = EARLY;
    table->missing = table->size;
    bg_op_begin(&send->ticket, lease, early_abandoned);
    await_packing(send);
    bg_send_launch(send, table);
}

bg_send *bg_send_find_early(const bg_session *session, uint64_t lease)
{
    bg_op *op = bg_op_find(session, lease, early_abandoned);
    return op ? BG_CONTAINER(op, bg_send, ticket) : NULL;
}

void bg_send_advance(bg_send *send, uint64_t packed)
{
    bg_stored_table *table = send->table;
    /* The last byte waits for the commit, whatever the client says. */
    if (packed >= table->size || table->size - packed >= table->missing)
        return;
    table->missing = table->size - packed;
    bg_transfer_advance(&send->destinations->sent.transfer, table->missing);
    await_packing(send);
}

void bg_send_commit(bg_send *send)
{
    send->state = TRYING;
    bg_op_end(&send->ticket);
    bg_timer_stop(&send->timer);
    bg_transfer_advance(&send->destinations->sent.transfer, 0);
}

static bg_send *find_send(const bg_request *request)
{
    bg_op *op = bg_op_find(request->from.session, request->args.target, ticket_abandoned);
    return op ? BG_CONTAINER(op, bg_send, ticket) : NULL;
}

/* Along a route, the sender sees only what it has given to the first relay. */
static uint64_t bytes_moved(const destination *to)
{
    const bg_send *send = to->send;
    if (to->state != UNDER_WAY)
        return to->state == UNSENT ? 0 : send->table->size;
    uint64_t relayed =
        to->routed_label.size && send->relay ? bg_relay_bytes_served(send->relay) : 0;
    return bg_max(relayed, bg_transfer_bytes_moved(&to->sent.transfer));
}

bg_progress bg_send_progress(const bg_request *request)
{
    const bg_send *send = find_send(request);
    bg_progress progress = {0};
    if (!send || !send->table)
        return progress;
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer) {
            progress.done += bytes_moved(to);
            progress.total += send->table->size;
        }
    return progress;
}

barge_status bg_handle_ticket_retry(bg_request *request, barge_error *err)
{
    bg_send *send = find_send(request);
    if (!send)
        return bg_fail(err, BARGE_DATA_LOST,
                       "the daemon no longer holds the table: it keeps one that has failed for its "
                       "retry_window; send it again");
    if (send->state != KEPT)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table is still under way");
    BG_TRY(bg_service_admit(send->service, err));
    bg_timer_stop(&send->timer);
    free(send->error);
    send->error = NULL;
    send->state = TRYING;
    send->deadline = bg_after(request->args.timeout);
    count_start(send->service);
    bg_reply(request->from, NULL);
    start_try(send);
    return BARGE_OK;
}

barge_status bg_handle_ticket_cancel(bg_request *request)
{
    bg_send *send = find_send(request);
    if (send && send->state == KEPT) {
        destroy(send);
    } else if (send) {
        send->state = CANCELLED;
        BG_EACH (to, send->destinations, send->num_destinations)
            if (to->peer && to->state == UNDER_WAY) {
                bg_backlog_leave(&to->queued, false);
                bg_transfer_cancel(&to->sent.transfer);
            }
        if (send->in_waiting_here.list)
            give_up_here(send, &cancelled);
    }
    return bg_reply(request->from, NULL);
}
