/* A table is packed first and committed after, so one that is cut short is never seen. */
#include "base/checked.h"
#include "client/export.h"
#include "client/lease.h"
#include "client/pipeline.h"
#include "client/ticket.h"
#include "interop/data.h"
#include "pack/plan.h"

#include <stdio.h>

typedef struct sending {
    bg_caller caller;
    const char *name;
    barge_send_options options; /* with every destination in `to_many` */
    const char *peer; /* the first other node, or NULL */
    bg_device *device;
    barge_ticket **ticket;
    bg_writer manifest;
} sending;

static barge_status read_destinations(barge_send_options *options, barge_error *err)
{
    if (options->to && options->to_many)
        return bg_fail(err, BARGE_INVALID_INPUT, "give `to` or `to_many`, not both");
    if (!options->to_many) {
        options->to_many = &options->to;
        options->num_to_many = options->to != NULL;
    } else if (!options->num_to_many || options->num_to_many > BG_MAX_DESTINATIONS) {
        return bg_fail(err, BARGE_INVALID_INPUT, "a table has 1 to %d destinations, not %zu",
                       BG_MAX_DESTINATIONS, options->num_to_many);
    }
    for (size_t i = 0; i < options->num_to_many; i++)
        if (!options->to_many[i] || !*options->to_many[i])
            return bg_fail(err, BARGE_INVALID_INPUT, "a destination's name is empty");
    return BARGE_OK;
}

static const char *first_peer(const sending *of)
{
    for (size_t i = 0; i < of->options.num_to_many; i++)
        if (strcmp(of->options.to_many[i], of->caller.connection->daemon_name) != 0)
            return of->options.to_many[i];
    return NULL;
}

static bool spend_credit(const sending *of, uint64_t cost)
{
    if (!of->peer || of->options.num_to_many != 1)
        return false;
    bg_connection *connection = of->caller.connection;
    bg_credit *credit = &connection->credit;
    pthread_mutex_lock(&connection->lock);
    bool is_covered =
        cost <= credit->bytes && bg_until(credit->until) && strcmp(credit->peer, of->peer) == 0;
    if (is_covered)
        credit->bytes -= cost;
    pthread_mutex_unlock(&connection->lock);
    return is_covered;
}

static void note_credit(const sending *of, uint64_t bytes, bg_time asked_at)
{
    bg_connection *connection = of->caller.connection;
    if (!of->peer)
        return;
    pthread_mutex_lock(&connection->lock);
    bg_credit *credit = &connection->credit;
    credit->bytes = asked_at > credit->abandoned_at ? bytes : 0;
    credit->until = asked_at + BG_CREDIT_LIFE;
    snprintf(credit->peer, sizeof credit->peer, "%s", of->peer);
    pthread_mutex_unlock(&connection->lock);
}

/* A request that was given up may lie unread, and no table on credit may overtake it. Only the
 * reply to a later request shows that it has been read. */
static void void_credit(bg_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    connection->credit = (bg_credit){.abandoned_at = bg_now()};
    pthread_mutex_unlock(&connection->lock);
}

static void begin_query(sending *of, bg_query *query, bool is_pipelined)
{
    bg_send_request request = {bg_until(of->caller.deadline), of->name, of->options.keep,
                               of->ticket != NULL, is_pipelined};
    bg_query_name(&of->caller, query);
    bg_put_send_request(&query->body, &request);
    bg_put_text_list(&query->body, of->options.to_many, of->options.num_to_many);
}

static barge_status ask(sending *of, bg_query *query, barge_error *err)
{
    bg_time asked_at = bg_now();
    barge_status status = bg_query_make(&of->caller, query, err);
    if (status == BARGE_OK)
        note_credit(of, bg_get_u64(&query->reply), asked_at);
    else if (query->was_abandoned)
        void_credit(of->caller.connection);
    return status;
}

/* Frees `query`. With `is_posted` it goes on credit, as for bg_pipeline_post. */
static barge_status hand_over(sending *of, bg_query *query, bool *is_posted, barge_packer packed_by,
                              barge_error *err)
{
    barge_ticket *ticket = of->ticket ? bg_ticket_create(&of->caller, query->id, packed_by) : NULL;
    barge_status status =
        is_posted ? bg_pipeline_post(&of->caller, query, is_posted, err) : ask(of, query, err);
    bg_query_free(query);
    if (status == BARGE_OK && ticket && (!is_posted || *is_posted))
        *of->ticket = ticket;
    else
        barge_ticket_free(ticket);
    return query->was_abandoned ? bg_explain(err, status, "the table may or may not be sent")
                                : status;
}

static barge_status commit(sending *of, uint64_t lease, barge_packer packed_by, barge_error *err)
{
    bg_query query = {BG_MESSAGE_COMMIT};
    begin_query(of, &query, false);
    bg_put_u64(&query.body, lease);
    bg_put_bytes(&query.body, bg_written(&of->manifest));
    barge_status status = hand_over(of, &query, NULL, packed_by, err);
    if (status != BARGE_OK)
        bg_query_cancel(of->caller.connection, lease);
    return status;
}

static barge_status pack_into(sending *of, bg_plan *plan, uint8_t *buffer, barge_error *err)
{
    BG_TRY(bg_plan_run(plan, of->device, buffer, &of->manifest, err));
    if (of->options.validate == BARGE_VALIDATE_BOUNDS)
        return BARGE_OK;
    bg_manifest manifest;
    BG_TRY(bg_manifest_parse(bg_written(&of->manifest), &manifest, err));
    return bg_validate(&manifest, of->device, buffer, of->options.validate, err);
}

static barge_status send_body(sending *of, bg_bytes body, bool *is_posted, barge_error *err)
{
    bg_query query = {BG_MESSAGE_SEND_INLINE};
    begin_query(of, &query, is_posted != NULL);
    bg_put_bytes(&query.body, bg_written(&of->manifest));
    bg_put_bytes(&query.body, body);
    return hand_over(of, &query, is_posted, BARGE_PACKER_CLIENT, err);
}

static barge_status send_inline(sending *of, bg_plan *plan, barge_error *err)
{
    _Alignas(BG_ALIGNMENT) uint8_t buffer[BG_MAX_INLINE];
    bg_bytes body = {buffer, bg_plan_size(plan)};
    BG_TRY(pack_into(of, plan, buffer, err));
    bool is_posted = false;
    if (spend_credit(of, body.size + of->manifest.size + BG_CREDIT_OVERHEAD))
        BG_TRY(send_body(of, body, &is_posted, err));
    return is_posted ? BARGE_OK : send_body(of, body, NULL, err);
}

static barge_status send_through_slab(sending *of, bg_plan *plan, barge_error *err)
{
    bg_reservation room;
    BG_TRY(bg_reserve_room(&of->caller, of->device, bg_plan_size(plan), of->peer, &room, err));
    barge_status status = pack_into(of, plan, room.data, err);
    if (status == BARGE_OK)
        return commit(of, room.lease, BARGE_PACKER_CLIENT, err);
    bg_query_cancel(of->caller.connection, room.lease);
    return status;
}

static barge_status send_source(sending *of, const bg_source *source, barge_error *err)
{
    barge_packer packer = of->options.packer ? of->options.packer : of->caller.connection->packer;
    of->peer = first_peer(of);
    bg_room_request room = {bg_until(of->caller.deadline), bg_placement_on(&of->caller, of->device),
                            of->peer};
    uint64_t lease;
    barge_status status =
        bg_pack_in_daemon(&of->caller, source, packer, &room, of->options.validate, &lease, err);
    if (status != BARGE_UNSUPPORTED)
        return status == BARGE_OK ? commit(of, lease, BARGE_PACKER_DAEMON, err) : status;
    bg_plan *plan;
    BG_TRY(bg_plan_create(source, &plan, err));
    bool is_small = bg_is_host(of->device) && bg_plan_size(plan) <= BG_MAX_INLINE;
    status = (is_small ? send_inline : send_through_slab)(of, plan, err);
    bg_plan_free(plan);
    return status;
}

barge_status barge_send(barge_client *client, barge_data *data, const char *name,
                        const barge_send_options *options, barge_ticket **ticket, barge_error *err)
{
    sending of = {.name = name, .options = BARGE_SEND_OPTIONS, .ticket = ticket};
    BG_TRY(bg_options_read(&of.options, sizeof of.options, options, err));
    BG_TRY(bg_check_name(name, err));
    BG_TRY(read_destinations(&of.options, err));
    if (!data || (unsigned)of.options.packer > BARGE_PACKER_CLIENT)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       data ? "the packer is unknown" : "the data is NULL");
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    of.device = source->device;
    if (of.options.device.type != BARGE_DEVICE_ANY)
        BG_TRY(bg_device_open(of.options.device, &of.device, err));
    BG_TRY(bg_caller_begin(client, of.options.timeout, &of.caller, err));
    barge_status status = send_source(&of, source, err);
    bg_caller_end(&of.caller);
    bg_writer_free(&of.manifest);
    return status;
}
