/* A table is packed first and committed after, so one that is cut short is never seen. The start
 * of a large one may leave before that, but never its end. */
#include "base/checked.h"
#include "base/details.h"
#include "client/credit.h"
#include "client/export.h"
#include "client/lease.h"
#include "client/ticket.h"
#include "interop/in_place.h"
#include "pack/plan.h"

#include <inttypes.h>

/* From this size on, the pack takes long enough to be worth overlapping. */
#define EARLY_SIZE (16 * BG_MIB)
#define PACK_STEP (4 * BG_MIB)

typedef struct sending {
    bg_caller caller;
    const char *name;
    barge_send_options options; /* with every destination in `to_many` */
    const char *peer; /* the first other node, or NULL */
    bg_terms terms;
    bg_time deadline; /* for delivery */
    bg_device *device;
    barge_ticket **ticket;
    barge_data *data;
    bg_writer manifest;
    bool may_be_sent; /* the daemon has taken the table, or has not said */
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

static barge_status read_terms(sending *send, barge_error *err)
{
    const barge_send_options *options = &send->options;
    if (options->version > BARGE_MAX_VERSION)
        return bg_fail(err, BARGE_INVALID_INPUT, "a version is at most %" PRId64,
                       BARGE_MAX_VERSION);
    if (!(options->ttl >= 0) || !(options->deadline >= 0))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s must be above zero",
                       options->ttl >= 0 ? "the deadline" : "ttl");
    send->terms = (bg_terms){.version = options->version,
                             .max_depth = options->max_depth,
                             .is_durable = options->durable};
    if (options->ttl > 0 && options->ttl <= BG_MAX_SECONDS)
        send->terms.ttl = bg_max((bg_time)(options->ttl * BG_SECOND), 1);
    return bg_delivery_deadline(options->deadline > 0 ? options->deadline : options->timeout,
                                &send->deadline, err);
}

static const char *first_peer(const sending *send)
{
    for (size_t i = 0; i < send->options.num_to_many; i++)
        if (strcmp(send->options.to_many[i], send->caller.connection->daemon_name) != 0)
            return send->options.to_many[i];
    return NULL;
}

static bg_query make_query(const sending *send, uint16_t type)
{
    return (bg_query){.type = type,
                      .id = bg_new_ids(&send->caller, 1),
                      .args.send = {.timeout = bg_until(send->deadline),
                                    .memory_timeout = bg_until(send->caller.deadline),
                                    .terms = send->terms,
                                    .name = send->name,
                                    .keep = send->options.keep,
                                    .wants_ticket = send->ticket != NULL,
                                    .destinations = {.count = (uint32_t)send->options.num_to_many,
                                                     .items = send->options.to_many},
                                    .manifest = bg_written(&send->manifest)}};
}

static barge_status hand_over(sending *send, bg_query *query, barge_packer packed_by,
                              barge_error *err)
{
    barge_ticket *ticket =
        send->ticket ? bg_ticket_create(&send->caller, query, send->deadline, packed_by) : NULL;
    barge_status status = bg_send_or_post(&send->caller, query, send->peer, err);
    send->may_be_sent = status == BARGE_OK || query->was_abandoned;
    if (status == BARGE_OK && ticket)
        *send->ticket = ticket;
    else
        barge_ticket_free(ticket);
    return query->was_abandoned ? bg_explain(err, status, "the table may or may not be sent")
                                : status;
}

static barge_status commit(sending *send, uint64_t lease, barge_packer packed_by, barge_error *err)
{
    bg_query query = make_query(send, BG_MESSAGE_COMMIT);
    query.args.send.lease = lease;
    barge_status status = hand_over(send, &query, packed_by, err);
    if (status != BARGE_OK)
        bg_query_cancel(send->caller.connection, lease);
    return status;
}

static barge_status pack_into(sending *send, bg_plan *plan, uint8_t *buffer, barge_error *err)
{
    BG_TRY(bg_plan_run(plan, send->device, buffer, &send->manifest, err));
    if (send->options.validate == BARGE_VALIDATE_BOUNDS)
        return BARGE_OK;
    bg_manifest manifest;
    BG_TRY(bg_manifest_parse(bg_written(&send->manifest), &manifest, err));
    return bg_validate(&manifest, send->device, buffer, send->options.validate, err);
}

static barge_status send_inline(sending *send, bg_plan *plan, barge_error *err)
{
    _Alignas(BG_ALIGNMENT) uint8_t buffer[BG_MAX_INLINE];
    BG_TRY(pack_into(send, plan, buffer, err));
    bg_query query = make_query(send, BG_MESSAGE_SEND_INLINE);
    query.args.send.body = (bg_bytes){.data = buffer, .size = bg_plan_size(plan)};
    return hand_over(send, &query, BARGE_PACKER_CLIENT, err);
}

static bool may_leave_early(const sending *send, const bg_source *source, uint64_t size)
{
    return size >= EARLY_SIZE && send->peer && bg_is_host(source->device) &&
           bg_is_host(send->device) && send->options.validate == BARGE_VALIDATE_BOUNDS &&
           send->caller.connection->features & BG_LOCAL_SENDS_EARLY;
}

static barge_status pack_while_sending(sending *send, bg_plan *plan, const bg_leased_block *block,
                                       barge_error *err)
{
    BG_TRY(bg_plan_begin(plan, block->data, &send->manifest, err));
    bg_query notice = make_query(send, BG_MESSAGE_SEND_EARLY);
    notice.id = block->lease;
    bg_query_hint(&send->caller, &notice);
    notice.type = BG_MESSAGE_PACKED;
    while ((notice.args.size = bg_plan_step(plan, block->data, PACK_STEP)) < bg_plan_size(plan))
        bg_query_hint(&send->caller, &notice);
    return BARGE_OK;
}

static barge_status send_through_slab(sending *send, const bg_source *source, bg_plan *plan,
                                      barge_error *err)
{
    bg_leased_block block = {.wanted = {.peer = send->peer, .size = bg_plan_size(plan)}};
    BG_TRY(bg_lease_blocks(&send->caller, send->device, &block, 1, err));
    barge_status status = may_leave_early(send, source, block.wanted.size)
                              ? pack_while_sending(send, plan, &block, err)
                              : pack_into(send, plan, block.data, err);
    if (status == BARGE_OK)
        return commit(send, block.lease, BARGE_PACKER_CLIENT, err);
    bg_query_cancel(send->caller.connection, block.lease);
    return status;
}

/* Whether the daemon can take the table from where it lies. */
static bool can_send_in_place(const sending *send, const bg_in_place *place)
{
    const bg_lease *lease = bg_table_lease(place->table);
    const bg_connection *connection = send->caller.connection;
    return lease && !lease->release_storage && lease->connection == connection &&
           send->device == place->table->storage.device && !send->options.packer &&
           (!place->is_still_used || connection->features & BG_LOCAL_SENDS_LEASES);
}

/* BARGE_UNSUPPORTED means that the table must be packed. */
static barge_status send_in_place(sending *send, barge_error *err)
{
    bg_in_place place;
    if (!bg_data_in_place(send->data, &place))
        return BARGE_UNSUPPORTED;
    const bg_lease *lease = bg_table_lease(place.table);
    if (place.is_draft && lease->connection->has_ended)
        return bg_connection_fail(lease->connection, err);
    if (!can_send_in_place(send, &place))
        return BARGE_UNSUPPORTED;
    const bg_storage *storage = &place.table->storage;
    BG_TRY(bg_validate(&place.table->manifest, storage->device, storage->data,
                       send->options.validate, err));
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    BG_TRY(bg_data_describe_in_place(send->data, &manifest, err));
    bg_query query = make_query(send, BG_MESSAGE_COMMIT);
    query.args.send.manifest = bg_written(&manifest);
    query.args.send.lease = lease->id;
    query.args.send.keeps_lease = place.is_still_used;
    return hand_over(send, &query, BARGE_PACKER_NONE, err);
}

static barge_status send_source(sending *send, const bg_source *source, barge_error *err)
{
    barge_packer packer =
        send->options.packer ? send->options.packer : send->caller.connection->packer;
    if (bg_has_terms(&send->terms))
        BG_TRY(bg_require_terms(&send->caller, "version, ttl, max_depth and durable", err));
    send->peer = first_peer(send);
    barge_status status = send_in_place(send, err);
    if (status != BARGE_UNSUPPORTED)
        return status;
    bg_pack_request request = {.timeout = bg_until(send->caller.deadline),
                               .placement = bg_placement_on(&send->caller, send->device),
                               .peer = send->peer,
                               .validates_fully = send->options.validate == BARGE_VALIDATE_FULL};
    uint64_t lease;
    status = bg_pack_in_daemon(&send->caller, source, packer, request, &lease, err);
    if (status != BARGE_UNSUPPORTED)
        return status == BARGE_OK ? commit(send, lease, BARGE_PACKER_DAEMON, err) : status;
    bg_plan *plan;
    BG_TRY(bg_plan_create_tied(source, &plan, err));
    bool is_small = bg_is_host(send->device) && bg_plan_size(plan) <= BG_MAX_INLINE;
    status = is_small ? send_inline(send, plan, err) : send_through_slab(send, source, plan, err);
    bg_plan_free(plan);
    return status;
}

barge_status barge_send(barge_client *client, barge_data *data, const char *name,
                        const barge_send_options *options, barge_ticket **ticket, barge_error *err)
{
    sending send = {.name = name, .options = BARGE_SEND_OPTIONS, .ticket = ticket, .data = data};
    BG_TRY(bg_options_read(&send.options, sizeof send.options, options, err));
    BG_TRY(bg_check_name(name, err));
    BG_TRY(read_destinations(&send.options, err));
    BG_TRY(read_terms(&send, err));
    if (!data || (unsigned)send.options.packer > BARGE_PACKER_CLIENT)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       data ? "the packer is unknown" : "the data is NULL");
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    send.device = source->device;
    if (send.options.device.type != BARGE_DEVICE_ANY)
        BG_TRY(bg_device_open(send.options.device, &send.device, err));
    barge_status status = bg_caller_begin(client, send.options.timeout, &send.caller, err);
    if (status == BARGE_OK)
        status = send_source(&send, source, err);
    bg_caller_end(&send.caller);
    bg_writer_free(&send.manifest);
    if (send.may_be_sent)
        bg_data_note_sent(data);
    return BG_CONCERNS(err, status, .name = name);
}

static barge_status lease_draft(bg_caller *caller, bg_device *device, bg_bytes manifest,
                                uint64_t size, barge_data **draft, barge_error *err)
{
    bg_leased_block block = {.wanted.size = size, .is_draft = true};
    BG_TRY(bg_lease_blocks(caller, device, &block, 1, err));
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    bg_storage storage = {.device = device, .data = block.data, .size = size};
    barge_status status = bg_table_create(manifest, &storage, &table, err);
    if (status != BARGE_OK) {
        bg_query_cancel(caller->connection, block.lease);
        return status;
    }
    bg_table_attach_lease(table, caller->connection, block.lease);
    return bg_data_of_draft(table, draft, err);
}

barge_status barge_allocate(barge_client *client, const barge_member *members, size_t count,
                            const barge_allocate_options *given, barge_data **draft,
                            barge_error *err)
{
    barge_allocate_options options = BARGE_ALLOCATE_OPTIONS;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    if (!draft)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the draft is NULL");
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    uint64_t size;
    BG_TRY(bg_lay_out_draft(members, count, &manifest, &size, err));
    bg_device *device;
    BG_TRY(bg_device_or(options.device, NULL, &device, err));
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, options.timeout, &caller, err));
    return lease_draft(&caller, device, bg_written(&manifest), size, draft, err);
}
