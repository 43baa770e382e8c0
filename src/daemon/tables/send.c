#include "daemon/tables/send.h"

#include "base/log.h"
#include "daemon/tables/table_transfer.h"

#include <stdio.h>

typedef enum destination_state { UNSENT, UNDER_WAY, FAILED, DELIVERED } destination_state;

typedef struct destination {
    bg_send *send;
    const char *peer; /* NULL for this node */
    bg_table_transfer sent;
    destination_state state;
} destination;

typedef enum send_state {
    TRYING,
    CANCELLED, /* and its transfers are ending */
    KEPT, /* it has failed, and waits for a retry */
} send_state;

struct bg_send {
    bg_service *service;
    send_state state;
    bg_op ticket;
    bg_stored_table *table;
    bg_time deadline;
    bg_transfer_kind kind;
    bg_writer texts; /* the label, then the destinations */
    size_t label_size;
    bg_table_label label;
    barge_error *error; /* the first of this try */
    uint64_t version;
    char path[BG_PATH_SIZE];
    bg_timer expiry;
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
        send->destinations[send->num_destinations++] =
            (destination){.send = send, .peer = is_self ? NULL : node};
    }
    bg_map_clear(&seen, NULL);
}

bg_send *bg_send_create(const bg_request *request)
{
    const bg_send_request *asked = &request->args.send;
    bg_text_list nodes = asked->destinations;
    bg_send *send =
        bg_alloc(1, sizeof *send + (nodes.count ? nodes.count : 1) * sizeof(destination));
    send->service = request->service;
    send->deadline = bg_after(asked->timeout);
    send->kind = request->from.session->sends_trials ? BG_TRANSFER_TRIAL : BG_TRANSFER_TABLE;
    bg_put_table_label(&send->texts, &(bg_table_label){.name = asked->name, .keep = asked->keep});
    send->label_size = send->texts.size;
    for (uint32_t i = 0; i < nodes.count; i++)
        bg_put_text(&send->texts, bg_get_text(&nodes.texts));
    bg_reader texts = bg_read(bg_written(&send->texts));
    send->label = bg_get_table_label(&texts);
    add_destinations(send, texts, nodes.count);
    send->service->num_sends++;
    return send;
}

const char *bg_send_name(const bg_send *send)
{
    return send->label.name;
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
    bg_timer_stop(&send->expiry);
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer && to->state != UNSENT)
            bg_table_transfer_release(&to->sent);
    if (send->table)
        bg_stored_end_outbound(send->table);
    bg_stored_release(send->table);
    bg_writer_free(&send->texts);
    free(send->error);
    free(send);
}

static void expire(bg_timer *timer)
{
    destroy(BG_CONTAINER(timer, bg_send, expiry));
}

static void end_try(bg_send *send)
{
    bg_service *service = send->service;
    if (send->error && send->state != CANCELLED) {
        service->totals.tables_failed++;
        bg_log(BG_LOG_WARN, "send_failed", "%s", send->error->message);
        if (send->table && send->ticket.from.session)
            send->state = KEPT;
    }
    bg_ticket_news news = {
        .version = send->version, .path = send->path, .is_kept = send->state == KEPT};
    bg_tell_ticket(send->ticket.from, &news, send->error);
    bg_service_count_down(service, &service->num_sends);
    if (send->state == KEPT)
        bg_timer_start(service->loop, &send->expiry, bg_after(service->settings.retry_window),
                       expire);
    else
        destroy(send);
}

static void note_failure(bg_send *send, const char *peer, const barge_error *why, bool in_doubt)
{
    if (send->error)
        return;
    send->error = BG_NEW(barge_error);
    bg_error_set(send->error, why->status, "sending %s to %s: %s%s",
                 bg_quote(send->label.name).text,
                 bg_quote(peer ? peer : send->service->settings.name).text, why->message,
                 in_doubt && why->status != BARGE_DATA_LOST
                     ? "; the peer may hold the table, and a retry of this ticket cannot double it"
                     : "");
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
}

static void transfer_ended(bg_transfer *transfer, const bg_outcome *outcome)
{
    destination *to = BG_CONTAINER(transfer, destination, sent.transfer);
    bg_send *send = to->send;
    if (outcome->error.status == BARGE_OK) {
        note_delivery(to, outcome->receipt, outcome->path);
        send->service->totals.tables_sent++;
        send->service->totals.bytes_sent += send->table->size;
    } else {
        to->state = FAILED;
        note_failure(send, to->peer, &outcome->error, outcome->in_doubt);
    }
    if (--send->num_under_way == 0)
        end_try(send);
}

static void start_transfer(destination *to)
{
    bg_send *send = to->send;
    bg_transfer *transfer = &to->sent.transfer;
    bool is_retry = to->state == FAILED;
    send->num_under_way++;
    to->state = UNDER_WAY;
    transfer->deadline = send->deadline;
    if (is_retry) {
        bg_transfer_resend(transfer);
        return;
    }
    transfer->peer = to->peer;
    transfer->done = transfer_ended;
    transfer->header =
        (bg_transfer_header){.kind = send->kind,
                             .sequence = bg_text_bytes(send->label.name),
                             .label = {.data = send->texts.data, .size = send->label_size}};
    bg_table_transfer_send(send->service->net, &to->sent, send->table);
}

static void start_try(bg_send *send)
{
    bg_service *service = send->service;
    BG_EACH (to, send->destinations, send->num_destinations)
        if (to->peer && to->state != DELIVERED)
            start_transfer(to);
    /* This node comes last. A receiver here then sees that the transfers share the table, and does
     * not write to it while they read. */
    BG_EACH (to, send->destinations, send->num_destinations)
        if (!to->peer && to->state != DELIVERED)
            note_delivery(
                to,
                bg_publish(&service->names, &send->label, send->table, service->settings.name, 0),
                "local");
    if (!send->num_under_way)
        end_try(send);
}

void bg_send_launch(bg_send *send, bg_stored_table *table)
{
    send->table = bg_stored_retain(table);
    bg_stored_unpin(table);
    if (send->state == CANCELLED || !send->service->net)
        bg_send_fail(send,
                     &(barge_error){.status = BARGE_INTERRUPTED, .message = "it was cancelled"});
    else
        start_try(send);
}

void bg_send_fail(bg_send *send, const barge_error *why)
{
    note_failure(send, bg_send_peer(send), why, false);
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

static bg_send *find_send(const bg_request *request)
{
    bg_op *op = bg_op_find(request->from.session, request->args.target, ticket_abandoned);
    return op ? BG_CONTAINER(op, bg_send, ticket) : NULL;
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
    bg_timer_stop(&send->expiry);
    free(send->error);
    send->error = NULL;
    send->state = TRYING;
    send->deadline = bg_after(request->args.timeout);
    send->service->num_sends++;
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
            if (to->state == UNDER_WAY)
                bg_transfer_cancel(&to->sent.transfer);
    }
    return bg_reply(request->from, NULL);
}
