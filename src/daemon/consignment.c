#include "daemon/consignment.h"

#include "base/log.h"
#include "daemon/drain.h"
#include "daemon/requests.h"
#include "daemon/shipment.h"

#include <stdio.h>

/* The journey to one destination. */
typedef struct leg {
    bg_consignment *consignment;
    const char *peer; /* NULL for this node */
    bg_shipment shipment;
    bool is_sent, is_under_way, is_delivered;
} leg;

struct bg_consignment {
    bg_daemon *daemon;
    bg_op ticket;
    bg_item *item;
    bg_time deadline;
    uint64_t keep;
    bg_transfer_kind kind;
    bg_writer texts; /* the label, then the destinations */
    size_t label_size;
    const char *name;
    size_t num_legs, num_under_way;
    barge_error *error; /* the first of this try */
    uint64_t version;
    char path[BG_PATH_SIZE];
    bool is_cancelled, is_parked;
    bg_timer expiry;
    leg legs[];
};

void bg_put_table_label(bg_writer *out, const char *name, uint64_t keep)
{
    bg_put_text(out, name);
    bg_put_u64(out, keep);
}

barge_status bg_get_table_label(bg_bytes label, const char **name, uint64_t *keep, barge_error *err)
{
    bg_reader in = bg_read(label);
    *name = bg_get_text(&in);
    *keep = bg_get_u64(&in);
    if (in.failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table's label is malformed");
    return bg_check_name(*name, err);
}

/* A destination that is named twice gets the table once. */
static void add_legs(bg_consignment *of, bg_reader names, uint32_t count)
{
    bg_map seen = {0};
    for (uint32_t i = 0; i < count || !of->num_legs; i++) {
        const char *peer = bg_get_text(&names);
        bool is_self = bg_daemon_is_self(of->daemon, peer);
        bg_bytes key = bg_text_bytes(is_self ? "" : peer);
        if (bg_map_get(&seen, key))
            continue;
        if (count > 1)
            bg_map_put(&seen, key, of);
        of->legs[of->num_legs++] = (leg){of, is_self ? NULL : peer};
    }
    bg_map_clear(&seen, NULL);
}

bg_consignment *bg_consignment_create(const bg_session *session, const bg_send_request *request,
                                      bg_text_list destinations)
{
    bg_daemon *daemon = session->daemon;
    size_t max_legs = destinations.count ? destinations.count : 1;
    bg_consignment *made = bg_alloc(1, sizeof *made + max_legs * sizeof(leg));
    made->daemon = daemon;
    made->deadline = bg_after(request->timeout);
    made->keep = request->keep;
    made->kind = session->sends_trials ? BG_TRANSFER_TRIAL : BG_TRANSFER_TABLE;
    bg_put_table_label(&made->texts, request->name, request->keep);
    made->label_size = made->texts.size;
    for (uint32_t i = 0; i < destinations.count; i++)
        bg_put_text(&made->texts, bg_get_text(&destinations.texts));
    bg_reader texts = bg_read(bg_written(&made->texts));
    made->name = bg_get_text(&texts);
    bg_get_u64(&texts);
    add_legs(made, texts, destinations.count);
    daemon->num_sends++;
    return made;
}

const char *bg_consignment_name(const bg_consignment *consignment)
{
    return consignment->name;
}

const char *bg_consignment_peer(const bg_consignment *consignment)
{
    for (size_t i = 0; i < consignment->num_legs; i++)
        if (consignment->legs[i].peer)
            return consignment->legs[i].peer;
    return NULL;
}

static void destroy(bg_consignment *of)
{
    bg_op_end(&of->ticket);
    bg_timer_stop(&of->expiry);
    for (size_t i = 0; i < of->num_legs; i++)
        if (of->legs[i].is_sent)
            bg_shipment_release(&of->legs[i].shipment);
    if (of->item)
        bg_item_end_outbound(of->item);
    bg_item_release(of->item);
    bg_writer_free(&of->texts);
    free(of->error);
    free(of);
}

static void tell_ticket(bg_consignment *of)
{
    bg_session *session = of->ticket.session;
    if (!session)
        return;
    bg_writer *out = bg_channel_begin(&session->port.channel, BG_MESSAGE_TICKET, of->ticket.id);
    bg_put_ticket_news(out, &(bg_ticket_news){of->version, of->path, of->is_parked});
    bg_put_status(out, of->error);
    bg_reply_end(session);
}

static void expire(bg_timer *timer)
{
    destroy(BG_CONTAINER(timer, bg_consignment, expiry));
}

static void end_try(bg_consignment *of)
{
    bg_daemon *daemon = of->daemon;
    if (of->error && !of->is_cancelled) {
        daemon->totals.tables_failed++;
        bg_log(BG_LOG_WARN, "send_failed", "%s", of->error->message);
        of->is_parked = of->item && of->ticket.session;
    }
    tell_ticket(of);
    daemon->num_sends--;
    bg_drain_recheck(daemon);
    if (of->is_parked)
        bg_timer_start(daemon->loop, &of->expiry, bg_after(daemon->settings.retry_window), expire);
    else
        destroy(of);
}

static void note_failure(bg_consignment *of, const char *peer, const barge_error *why,
                         bool in_doubt)
{
    if (of->error)
        return;
    of->error = BG_NEW(barge_error);
    bg_error_set(of->error, why->status, "sending %s to %s: %s%s", bg_quote(of->name).text,
                 bg_quote(peer ? peer : of->daemon->settings.name).text, why->message,
                 in_doubt && why->status != BARGE_DATA_LOST
                     ? "; the peer may hold the table, and a retry of this ticket cannot double it"
                     : "");
}

static void note_delivery(leg *of, uint64_t version, const char *path)
{
    bg_consignment *whole = of->consignment;
    of->is_delivered = true;
    if (of == whole->legs)
        whole->version = version;
    if (of->peer ? of->peer == bg_consignment_peer(whole) : whole->num_legs == 1)
        snprintf(whole->path, sizeof whole->path, "%s", path);
}

static void leg_ended(bg_transfer *transfer, const bg_outcome *outcome)
{
    leg *of = BG_CONTAINER(transfer, leg, shipment.transfer);
    bg_consignment *whole = of->consignment;
    of->is_under_way = false;
    if (outcome->error.status == BARGE_OK) {
        note_delivery(of, outcome->receipt, outcome->path);
        whole->daemon->totals.tables_sent++;
        whole->daemon->totals.bytes_sent += whole->item->size;
    } else {
        note_failure(whole, of->peer, &outcome->error, outcome->in_doubt);
    }
    if (--whole->num_under_way == 0)
        end_try(whole);
}

static void start_leg(leg *of)
{
    bg_consignment *whole = of->consignment;
    bg_daemon *daemon = whole->daemon;
    if (!of->peer) {
        note_delivery(of,
                      bg_names_append(&daemon->names, whole->name, whole->item,
                                      daemon->settings.name, 0, whole->keep),
                      "local");
        return;
    }
    bg_transfer *transfer = &of->shipment.transfer;
    whole->num_under_way++;
    of->is_under_way = true;
    transfer->deadline = whole->deadline;
    if (of->is_sent) {
        bg_transfer_resend(transfer);
        return;
    }
    of->is_sent = true;
    transfer->peer = of->peer;
    transfer->done = leg_ended;
    transfer->header = (bg_transfer_header){.kind = whole->kind,
                                            .sequence = bg_text_bytes(whole->name),
                                            .label = {whole->texts.data, whole->label_size}};
    bg_shipment_send(daemon, &of->shipment, whole->item);
}

static void start_try(bg_consignment *of)
{
    /* The other nodes first, so that a receiver here sees that the table is shared. */
    leg *here = NULL;
    for (leg *next = of->legs; next < of->legs + of->num_legs; next++) {
        if (!next->is_delivered && next->peer)
            start_leg(next);
        else if (!next->is_delivered)
            here = next;
    }
    if (here)
        start_leg(here);
    if (!of->num_under_way)
        end_try(of);
}

void bg_consignment_launch(bg_consignment *consignment, bg_item *item)
{
    consignment->item = bg_item_retain(item);
    bg_item_unpin(item);
    if (consignment->is_cancelled || !consignment->daemon->net)
        bg_consignment_fail(consignment, &(barge_error){BARGE_INTERRUPTED, "it was cancelled"});
    else
        start_try(consignment);
}

void bg_consignment_fail(bg_consignment *consignment, const barge_error *why)
{
    note_failure(consignment, bg_consignment_peer(consignment), why, false);
    end_try(consignment);
}

void bg_consignment_discard(bg_consignment *consignment)
{
    end_try(consignment);
}

static void ticket_abandoned(bg_op *op)
{
    bg_consignment *of = BG_CONTAINER(op, bg_consignment, ticket);
    if (of->is_parked)
        destroy(of);
}

void bg_consignment_issue_ticket(bg_consignment *consignment, bg_session *session, uint64_t id)
{
    bg_op_begin(&consignment->ticket, session, id, ticket_abandoned);
}

static bg_consignment *find(const bg_session *session, uint64_t ticket)
{
    bg_op *op = bg_op_find(session, ticket, ticket_abandoned);
    return op ? BG_CONTAINER(op, bg_consignment, ticket) : NULL;
}

barge_status bg_handle_ticket_retry(bg_request *request, barge_error *err)
{
    bg_consignment *of = find(request->session, bg_get_u64(&request->in));
    bg_time timeout = bg_get_u64(&request->in);
    BG_TRY(bg_request_check(request, err));
    if (!of)
        return bg_fail(err, BARGE_DATA_LOST,
                       "the daemon no longer holds the table: it keeps one that has failed for its "
                       "retry_window; send it again");
    if (!of->is_parked)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table is still under way");
    BG_TRY(bg_daemon_admit(request->daemon, err));
    bg_timer_stop(&of->expiry);
    free(of->error);
    of->error = NULL;
    of->is_parked = false;
    of->deadline = bg_after(timeout);
    request->daemon->num_sends++;
    bg_reply(request->session, request->id, NULL);
    start_try(of);
    return BARGE_OK;
}

barge_status bg_handle_ticket_cancel(bg_request *request, barge_error *err)
{
    bg_consignment *of = find(request->session, bg_get_u64(&request->in));
    BG_TRY(bg_request_check(request, err));
    if (of && of->is_parked) {
        destroy(of);
    } else if (of) {
        of->is_cancelled = true;
        for (size_t i = 0; i < of->num_legs; i++)
            if (of->legs[i].is_under_way)
                bg_transfer_cancel(&of->legs[i].shipment.transfer);
    }
    bg_reply(request->session, request->id, NULL);
    return BARGE_OK;
}
