#include "daemon/tables/fetch.h"

#include "daemon/tables/catalog.h"
#include "daemon/tables/lookup.h"
#include "store/load.h"
#include "store/slicer.h"

#include <inttypes.h>

typedef enum fetch_state { FINDING, LOADING, SLICING, DELIVERED } fetch_state;

typedef struct fetching {
    bg_service *service;
    bg_op op;
    fetch_state state;
    bg_fetch_request *request;
    barge_selection selection; /* what is left to select here */
    bg_time deadline;
    bg_device *device; /* NULL: the table's home */
    bg_lookup lookup;
    bg_remote_get *remote_get;
    bg_call resume;
    bg_load *load;
    bg_slicer *slicer;
    bg_entry *claimed;
    bg_stored_table *table;
    uint64_t version;
} fetching;

static void give_back(fetching *fetch)
{
    bg_entry *claimed = fetch->claimed;
    fetch->claimed = NULL;
    if (claimed)
        bg_entry_unclaim(claimed);
}

static void free_fetch(fetching *fetch)
{
    bg_op_end(&fetch->op);
    bg_lookup_cancel(&fetch->lookup);
    bg_call_cancel(&fetch->resume);
    if (fetch->remote_get)
        bg_remote_get_cancel(fetch->remote_get);
    bg_stored_release(fetch->table);
    give_back(fetch);
    bg_fetch_request_free(fetch->request);
    free(fetch);
}

static void abandoned(bg_op *op)
{
    fetching *fetch = BG_CONTAINER(op, fetching, op);
    if (fetch->state == LOADING) {
        bg_load_cancel(fetch->load);
    } else if (fetch->state == SLICING) {
        bg_slicer_cancel(fetch->slicer);
    } else {
        free_fetch(fetch);
        return;
    }
    /* The table goes back now, or the next recv would pass it by while the copy ends. */
    give_back(fetch);
}

/* Ends the fetch, and removes the table from its name if it was claimed. */
static void consume(fetching *fetch)
{
    bg_entry *entry = fetch->claimed;
    fetch->claimed = NULL;
    free_fetch(fetch);
    if (entry)
        bg_entry_consume(entry);
}

static void fail(fetching *fetch, const barge_error *error)
{
    bg_refuse(fetch->op.from, error);
    free_fetch(fetch);
}

/* Columns alone are selected by a manifest that leaves the others out. On failure the fetch has
 * ended. */
static bool project(fetching *fetch, const bg_stored_table *table, bg_writer *projected)
{
    const barge_selection *selection = &fetch->selection;
    barge_error error;
    if (!selection->columns || selection->has_rows ||
        bg_manifest_project(&table->manifest, selection, projected, &error) == BARGE_OK)
        return true;
    fail(fetch, &error);
    return false;
}

static bg_device *wanted_device(const fetching *fetch)
{
    return fetch->device ? fetch->device : fetch->table->home;
}

/* A table of this node can be read through the socket, so its fetch need not wait for memory. */
static bool can_be_read_out(const fetching *fetch)
{
    return bg_service_is_self(fetch->service, fetch->request->source);
}

static bg_offered_mark offer_mark(const fetching *fetch)
{
    if (fetch->request->mode != BG_FETCH_RECV)
        return (bg_offered_mark){0};
    return bg_entry_offer(fetch->claimed, fetch->op.from.session->features & BG_LOCAL_MARKS_TAKEN);
}

/* The fetch keeps the table until the client confirms, acknowledges or cancels. */
static void offer_readout(fetching *fetch)
{
    BG_SCOPED(bg_writer_free) bg_writer projected = {0};
    if (!project(fetch, fetch->table, &projected))
        return;
    bg_delivery delivery = {.version = fetch->version,
                            .grant.size = fetch->table->size,
                            .manifest = projected.size ? bg_written(&projected)
                                                       : fetch->table->manifest.bytes,
                            .must_be_read = true,
                            .mark = offer_mark(fetch)};
    memcpy(delivery.grant.uuid, wanted_device(fetch)->uuid, BG_UUID_SIZE);
    bg_reply(fetch->op.from, &(bg_results){.delivery = delivery});
    fetch->state = DELIVERED;
}

/* Takes over the pin on `table`, which is the table or a copy of it. */
static void deliver(fetching *fetch, bg_stored_table *table)
{
    BG_SCOPED(bg_writer_free) bg_writer projected = {0};
    if (fetch->state != SLICING && !project(fetch, table, &projected)) {
        bg_stored_unpin(table);
        return;
    }
    /* The client may write the table if the only references are the pin and the claimed entry. */
    bool is_taken = fetch->request->mode == BG_FETCH_RECV;
    size_t own_references = is_taken && table == fetch->table ? 2 : 1;
    bg_stored_release(fetch->table);
    fetch->table = NULL;
    /* A released client knows no ties, but its copy of a shared table unties the columns. */
    bool is_private =
        table->references == own_references && !bg_manifest_has_ties(&table->manifest);
    bg_reply_table(fetch->op.from, table,
                   (bg_delivery){.version = fetch->version,
                                 .is_private = is_private,
                                 .is_inline = is_taken,
                                 .mark = offer_mark(fetch),
                                 .manifest = bg_written(&projected)});
    fetch->state = DELIVERED;
    if (!fetch->claimed)
        free_fetch(fetch);
}

static void copied(void *owner, bg_stored_table *table, const barge_error *error)
{
    fetching *fetch = owner;
    if (!fetch->op.from.session) {
        bg_stored_unpin(table);
        free_fetch(fetch);
    } else if (table) {
        deliver(fetch, table);
    } else if (error->status == BARGE_NO_SPACE && can_be_read_out(fetch)) {
        offer_readout(fetch);
    } else if (error->status == BARGE_DATA_LOST) {
        barge_error loss = *error;
        bg_explain(&loss, loss.status, "version %" PRIu64 " of %s is lost", fetch->version,
                   bg_quote(fetch->request->name).text);
        bg_refuse(fetch->op.from, &loss);
        /* The receiver has been told, and the tables behind this one must not wait on it. */
        consume(fetch);
    } else {
        fail(fetch, error);
    }
}

/* A lease on the few columns that a receiver takes would keep the rest of the table in memory. */
static bool needs_slicing(const fetching *fetch)
{
    return fetch->selection.has_rows || (fetch->claimed && fetch->table->size > BG_MAX_INLINE &&
                                         bg_slicer_sheds_most(fetch->table, &fetch->selection));
}

static void bring(bg_call *call)
{
    fetching *fetch = BG_CONTAINER(call, fetching, resume);
    bg_device *device = wanted_device(fetch);
    bool avoid_ipc = fetch->request->placement.avoid_ipc;
    if (needs_slicing(fetch)) {
        fetch->state = SLICING;
        fetch->slicer = bg_slicer_select(fetch->table, &fetch->selection,
                                         (bg_slicer_order){.device = device,
                                                           .deadline = fetch->deadline,
                                                           .is_optional = can_be_read_out(fetch),
                                                           .done = copied,
                                                           .owner = fetch});
    } else if (bg_stored_is_at(fetch->table, device, avoid_ipc)) {
        deliver(fetch, bg_stored_pin(fetch->table));
    } else {
        fetch->state = LOADING;
        fetch->load =
            bg_load_start(fetch->table, &(bg_load_order){.device = device,
                                                         .avoid_ipc = avoid_ipc,
                                                         .deadline = fetch->deadline,
                                                         .is_optional = can_be_read_out(fetch),
                                                         .done = copied,
                                                         .owner = fetch});
    }
}

/* Whoever has just made the table visible still holds it, so it would count as shared, and the
 * client would have to copy it. The fetch goes on once they have let go. */
static void bring_soon(fetching *fetch, bg_stored_table *table, uint64_t version)
{
    fetch->table = bg_stored_retain(table);
    fetch->version = version;
    bg_call_soon(fetch->service->loop, &fetch->resume, bring);
}

static void found(bg_lookup *lookup, bg_entry *entry, const barge_error *error)
{
    fetching *fetch = BG_CONTAINER(lookup, fetching, lookup);
    if (!entry) {
        fail(fetch, error);
        return;
    }
    bg_fetch_mode mode = fetch->request->mode;
    if (mode != BG_FETCH_GET) {
        bg_entry_claim(entry, mode == BG_FETCH_ACK ? BG_CLAIM_SHARED : BG_CLAIM_EXCLUSIVE);
        fetch->claimed = entry;
    }
    fetch->selection = fetch->request->selection;
    bring_soon(fetch, entry->table, entry->version);
}

/* The peer has made the selection. */
static void came_from_peer(void *owner, const bg_remote_result *result)
{
    fetching *fetch = owner;
    fetch->remote_get = NULL;
    if (result->error)
        fail(fetch, result->error);
    else
        bring_soon(fetch, result->table, result->version);
}

/* A table that is let go of without its acknowledgement goes back to its name. */
static void released(bg_op *op)
{
    fetching *fetch = BG_CONTAINER(op, fetching, op);
    if (fetch->state == DELIVERED && fetch->request->mode == BG_FETCH_ACK)
        free_fetch(fetch);
}

barge_status bg_handle_fetch(bg_remote_gets *gets, bg_request *request, barge_error *err)
{
    bg_service *service = request->service;
    const bg_fetch_request *asked = &request->args.fetch;
    bg_device *device = NULL;
    BG_TRY(bg_check_name(asked->name, err));
    if (asked->placement.has_device)
        BG_TRY(bg_store_find_device(service->store, asked->placement.uuid, &device, err));
    bool is_remote = !bg_service_is_self(service, asked->source);
    if (asked->mode != BG_FETCH_GET && (is_remote || asked->version || asked->after))
        return bg_fail(
            err, BARGE_INVALID_INPUT,
            "recv takes the oldest table on this node; use get for a version or a source");
    if (asked->version && asked->after)
        return bg_fail(err, BARGE_INVALID_INPUT, "give `version` or `after`, not both");
    BG_TRY(bg_service_check_node(service, asked->source, err));
    /* A table that this client has just let go of must be back in its place, and not be shared. */
    if (asked->mode != BG_FETCH_GET)
        bg_session_catch_up(request->from.session);
    fetching *fetch = BG_NEW(fetching);
    *fetch = (fetching){.service = service,
                        .request = bg_fetch_request_copy(asked),
                        .deadline = bg_after(asked->timeout),
                        .device = device,
                        .lookup.done = found};
    bg_op_begin(&fetch->op, request->from, abandoned);
    fetch->op.released = released;
    if (is_remote)
        fetch->remote_get =
            bg_remote_get_start(gets, &(bg_remote_get_label){.request = *fetch->request}, device,
                                came_from_peer, fetch);
    else
        bg_lookup_start(service, &fetch->lookup, fetch->request);
    return BARGE_OK;
}

/* Returns false if it is malformed. */
static bool start_one_of_many(bg_remote_gets *gets, bg_request *one, bg_bytes encoded)
{
    bg_reader in = bg_read(encoded);
    one->args.fetch = bg_get_fetch_request(&in);
    bool is_valid = !in.failed && one->args.fetch.mode == BG_FETCH_GET &&
                    !bg_session_uses_id(one->from.session, one->from.id);
    barge_error error;
    if (is_valid && bg_handle_fetch(gets, one, &error) != BARGE_OK)
        bg_refuse(one->from, &error);
    free((void *)one->args.fetch.selection.columns);
    return is_valid;
}

barge_status bg_handle_fetch_many(bg_remote_gets *gets, bg_request *request, barge_error *err)
{
    bg_request one = *request;
    one.from.type = BG_MESSAGE_FETCH;
    bool is_valid = true;
    bg_remote_gets_gather(gets);
    for (bg_reader in = bg_read(request->args.fetches); in.left && is_valid; one.from.id++)
        is_valid = one.from.id - request->from.id < BARGE_MAX_WANTED &&
                   start_one_of_many(gets, &one, bg_get_bytes(&in));
    bg_remote_gets_send_gathered(gets);
    return is_valid ? BARGE_OK : bg_fail_malformed(request, err);
}

static fetching *find_delivered(const bg_session *session, uint64_t id)
{
    bg_op *op = bg_op_find(session, id, abandoned);
    fetching *fetch = op ? BG_CONTAINER(op, fetching, op) : NULL;
    return fetch && fetch->state == DELIVERED ? fetch : NULL;
}

bg_stored_table *bg_fetch_readable(const bg_session *session, uint64_t id)
{
    fetching *fetch = find_delivered(session, id);
    return fetch ? fetch->table : NULL;
}

barge_status bg_handle_confirm(bg_request *request)
{
    fetching *fetch = find_delivered(request->from.session, request->from.id);
    if (fetch && fetch->request->mode == BG_FETCH_RECV)
        consume(fetch);
    return BARGE_OK;
}

/* The acknowledgement of a table that is in the index, until the disk has it. */
typedef struct acknowledgement {
    bg_op op;
    bg_forgetting forgetting;
} acknowledgement;

static void forgotten(bg_forgetting *forgetting, const barge_error *error)
{
    acknowledgement *ack = BG_CONTAINER(forgetting, acknowledgement, forgetting);
    if (error)
        bg_refuse(bg_op_end(&ack->op), error);
    else
        bg_reply(bg_op_end(&ack->op), NULL);
    free(ack);
}

barge_status bg_handle_ack(bg_request *request, barge_error *err)
{
    fetching *fetch = find_delivered(request->from.session, request->args.target);
    if (!fetch || fetch->request->mode != BG_FETCH_ACK)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table was not received with ack");
    bool is_in_index = fetch->claimed->id;
    consume(fetch);
    if (!is_in_index)
        return bg_reply(request->from, NULL);
    acknowledgement *ack = BG_NEW(acknowledgement);
    ack->forgetting.done = forgotten;
    bg_op_begin(&ack->op, request->from, bg_op_carry_on);
    bg_await_forgetting(request->service, &ack->forgetting);
    return BARGE_OK;
}
