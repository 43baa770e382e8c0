#include "daemon/tables/commit.h"

#include "base/checked.h"
#include "base/lists.h"
#include "interop/data.h"
#include "store/reservation.h"

/* Credit is given only while several times as much could be taken without waiting. */
#define CREDIT BG_MIB
#define CREDIT_COVER 4

typedef enum commit_state {
    ASKED, /* it lacks memory, and its client waits for the reply */
    ON_CREDIT, /* it lacks memory, but its client has gone on, so later tables must wait for it */
    READY, /* it has its table */
} commit_state;

/* A send that is not yet launched. */
typedef struct pending_commit {
    bg_commits *commits;
    bg_service *service;
    bg_link link;
    commit_state state;
    bg_op op; /* while it is ASKED */
    bg_send *send;
    bool wants_ticket;
    bg_reservation reservation;
    bg_reserved block;
    bg_bytes manifest, body; /* the request's, or in `copy` if it must wait */
    bg_writer copy;
    uint64_t ending_lease; /* of a draft that its client gives up with this commit, or 0 */
} pending_commit;

static barge_status check_send(const bg_request *request, barge_error *err)
{
    const bg_send_request *asked = &request->args.send;
    BG_TRY(bg_check_name(asked->name, err));
    if (asked->destinations.count > BG_MAX_DESTINATIONS)
        return bg_fail(err, BARGE_INVALID_INPUT, "a table can have at most %d destinations",
                       BG_MAX_DESTINATIONS);
    return bg_service_check_nodes(request->service, asked->destinations, err);
}

static barge_status seal(bg_stored_table *table, bg_bytes manifest, barge_error *err)
{
    if (!bg_stored_is_sealed(table))
        BG_TRY(bg_stored_seal(table, manifest, err));
    return bg_validate(&table->manifest, bg_stored_device(table), bg_stored_data(table),
                       BARGE_VALIDATE_BOUNDS, err);
}

static pending_commit *create(bg_commits *commits, const bg_request *request)
{
    pending_commit *commit = BG_NEW(pending_commit);
    commit->commits = commits;
    commit->service = request->service;
    commit->send = bg_send_create(&commits->sends, request);
    commit->wants_ticket = request->args.send.wants_ticket;
    return commit;
}

static bg_bytes name_of(const pending_commit *commit)
{
    return bg_text_bytes(bg_send_name(commit->send));
}

/* Returns its send. */
static bg_send *destroy(pending_commit *commit)
{
    bg_send *send = commit->send;
    bg_op_end(&commit->op);
    bg_reservation_cancel(&commit->reservation);
    bg_stored_unpin(commit->block.held);
    bg_lists_remove(&commit->commits->lines, name_of(commit), &commit->link);
    bg_writer_free(&commit->copy);
    free(commit);
    return send;
}

static pending_commit *first_in_line(const bg_commits *commits, const char *name)
{
    return BG_ITEM(bg_lists_get(&commits->lines, bg_text_bytes(name))->first, pending_commit, link);
}

static void launch_ready(bg_commits *commits, const bg_send *of_name)
{
    /* A launch may free the send that the name belongs to. */
    char name[BARGE_MAX_NAME + 1];
    memcpy(name, bg_send_name(of_name), strlen(bg_send_name(of_name)) + 1);
    for (pending_commit *first; (first = first_in_line(commits, name)) && first->state == READY;) {
        bg_stored_table *table = first->block.table;
        bg_send_launch(destroy(first), table);
    }
}

static uint64_t give_credit(const pending_commit *commit)
{
    const bg_service *service = commit->service;
    if (!bg_send_peer(commit->send) || service->state != BG_SERVING || commit->commits->lines.count)
        return 0;
    commit->commits->credit_until = bg_after(2 * BG_CREDIT_LIFE);
    return bg_min(CREDIT,
                  bg_outbound_spare(bg_store_arena(service->store, bg_host())) / CREDIT_COVER);
}

/* Tells the client that the table is taken. Its place in line counts from that moment. */
static void accept_table(pending_commit *commit, bg_requester from)
{
    bg_reply(from, &(bg_results){.number = give_credit(commit)});
    if (commit->wants_ticket)
        bg_send_issue_ticket(commit->send, from);
}

static void launch_in_order(pending_commit *commit)
{
    commit->state = READY;
    bg_stored_table *table = commit->block.table;
    if (commit->link.list)
        launch_ready(commit->commits, commit->send);
    else if (first_in_line(commit->commits, bg_send_name(commit->send)))
        bg_lists_append(&commit->commits->lines, name_of(commit), &commit->link);
    else
        bg_send_launch(destroy(commit), table);
}

static barge_status commit_early(bg_send *send, const bg_request *request)
{
    bg_send_commit(send);
    if (request->args.send.wants_ticket)
        bg_send_issue_ticket(send, request->from);
    return bg_reply(request->from, &(bg_results){0});
}

static barge_status commit_packed(bg_commits *commits, bg_request *request, barge_error *err)
{
    bg_stored_table *table;
    BG_TRY(bg_holder_take(request->from.session->holder, request->args.send.lease, &table, err));
    bool is_checked = bg_stored_is_sealed(table) && !table->missing;
    if (!is_checked && seal(table, request->args.send.manifest, err) != BARGE_OK) {
        bg_stored_unpin(table);
        return err->status;
    }
    table->missing = 0;
    bg_send *early = bg_send_find_early(request->from.session, request->args.send.lease);
    if (early) {
        bg_stored_unpin(table);
        return commit_early(early, request);
    }
    pending_commit *commit = create(commits, request);
    commit->block.table = table;
    accept_table(commit, request->from);
    launch_in_order(commit);
    return BARGE_OK;
}

static void abandoned(bg_op *op)
{
    bg_send_discard(destroy(BG_CONTAINER(op, pending_commit, op)));
}

static void fail(pending_commit *commit, const barge_error *error)
{
    if (commit->state == ASKED) {
        bg_refuse(commit->op.from, error);
        abandoned(&commit->op);
        return;
    }
    bg_commits *commits = commit->commits;
    bg_send *send = destroy(commit);
    launch_ready(commits, send);
    bg_send_fail(send, error);
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    pending_commit *commit = BG_CONTAINER(reservation, pending_commit, reservation);
    bg_stored_table *table = commit->block.table;
    barge_error unfit;
    if (table && commit->body.size)
        memcpy(bg_stored_data(table), commit->body.data, commit->body.size);
    if (!table ||
        (!bg_stored_is_sealed(table) && seal(table, commit->manifest, &unfit) != BARGE_OK)) {
        bg_stored_unpin(table);
        fail(commit, table ? &unfit : error);
        return;
    }
    if (commit->ending_lease)
        bg_holder_cancel(commit->op.from.session->holder, commit->ending_lease);
    if (commit->state == ASKED)
        accept_table(commit, bg_op_end(&commit->op));
    launch_in_order(commit);
}

/* Its block is described, and is on `device`. */
static void reserve(pending_commit *commit, bg_device *device, bg_time timeout)
{
    commit->reservation = (bg_reservation){.device = device,
                                           .blocks = &commit->block,
                                           .num_blocks = 1,
                                           .deadline = bg_after(timeout),
                                           .done = reserved};
    if (!bg_reservation_start(commit->service->store, &commit->reservation))
        return;
    bg_put_raw(&commit->copy, commit->manifest.data, commit->manifest.size);
    bg_put_raw(&commit->copy, commit->body.data, commit->body.size);
    commit->manifest.data = commit->copy.data;
    commit->body.data = commit->copy.data + commit->manifest.size;
    if (commit->state == ON_CREDIT)
        bg_lists_append(&commit->commits->lines, name_of(commit), &commit->link);
}

/* BARGE_UNSUPPORTED makes the client pack a copy. */
static barge_status check_shareable(const pending_commit *commit, const bg_stored_table *table,
                                    barge_error *err)
{
    const bg_device *device = bg_stored_device(table);
    if (!bg_bytes_equal(commit->manifest, table->manifest.bytes) || device != table->home)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the client sees the table otherwise than it is stored");
    /* A copy within the GPU costs far less than the way through the host that it saves. */
    if (table->block && table->block->slab->mapping.sharing != BG_SHARE_IPC &&
        bg_service_sharing(commit->service, device, commit->block.destination, false) ==
            BG_SHARE_IPC)
        return bg_fail(err, BARGE_UNSUPPORTED, "the peer cannot map the table where it is");
    return BARGE_OK;
}

/* The table was reserved for no peer, so it waits here for its share of outbound memory. A refusal
 * leaves its lease as it was. */
static barge_status commit_held(bg_commits *commits, bg_request *request, bg_stored_table *table,
                                barge_error *err)
{
    const bg_send_request *asked = &request->args.send;
    BG_TRY(bg_service_admit(request->service, err));
    pending_commit *commit = create(commits, request);
    const char *peer = bg_send_peer(commit->send);
    commit->manifest = asked->manifest;
    commit->ending_lease = asked->keeps_lease ? 0 : asked->lease;
    commit->block = (bg_reserved){.size = peer && !table->departures.count ? table->size : 0,
                                  .destination = peer,
                                  .held = bg_stored_pin(table)};
    bg_op_begin(&commit->op, request->from, abandoned);
    barge_error unfit;
    if (bg_stored_is_sealed(table) && check_shareable(commit, table, &unfit) != BARGE_OK)
        fail(commit, &unfit);
    else
        reserve(commit, bg_stored_device(table), asked->memory_timeout);
    return BARGE_OK;
}

barge_status bg_handle_commit(bg_commits *commits, bg_request *request, barge_error *err)
{
    BG_TRY(check_send(request, err));
    const bg_send_request *asked = &request->args.send;
    const bg_holder *holder = request->from.session->holder;
    bg_stored_table *held = bg_holder_find(holder, asked->lease, BG_LEASE_OF_DRAFT);
    if (!held && asked->keeps_lease)
        held = bg_holder_find(holder, asked->lease, BG_LEASE_TO_READ);
    return held ? commit_held(commits, request, held, err) : commit_packed(commits, request, err);
}

/* A table that may yet be cut short must not supersede others, nor take a durable serial number. */
static bool may_leave_early(const bg_commits *commits, const bg_request *request)
{
    const bg_send_request *asked = &request->args.send;
    bg_reader nodes = asked->destinations.texts;
    return asked->destinations.count == 1 && !asked->keep && !asked->terms.is_durable &&
           !bg_service_is_self(request->service, bg_get_text(&nodes)) &&
           request->service->state == BG_SERVING && check_send(request, NULL) == BARGE_OK &&
           !first_in_line(commits, asked->name);
}

barge_status bg_handle_send_early(bg_commits *commits, bg_request *request)
{
    bg_requester lease = request->from;
    bg_stored_table *table = bg_holder_find(lease.session->holder, lease.id, BG_LEASE_TO_COMMIT);
    if (table && !bg_stored_is_sealed(table) && table->size > BG_PEER_MAX_INLINE &&
        may_leave_early(commits, request) &&
        bg_stored_seal(table, request->args.send.manifest, NULL) == BARGE_OK)
        bg_send_launch_early(bg_send_create(&commits->sends, request), bg_stored_pin(table), lease);
    return BARGE_OK;
}

barge_status bg_handle_packed(bg_request *request)
{
    bg_send *early = bg_send_find_early(request->from.session, request->from.id);
    if (early)
        bg_send_advance(early, request->args.size);
    return BARGE_OK;
}

barge_status bg_handle_send_inline(bg_commits *commits, bg_request *request, barge_error *err)
{
    const bg_send_request *asked = &request->args.send;
    /* A table on credit is taken even during a drain, and any failure goes to its ticket. */
    if (!asked->is_on_credit) {
        BG_TRY(bg_service_admit(request->service, err));
        BG_TRY(check_send(request, err));
    }
    pending_commit *commit = create(commits, request);
    commit->state = asked->is_on_credit ? ON_CREDIT : ASKED;
    if (!asked->is_on_credit)
        bg_op_begin(&commit->op, request->from, abandoned);
    else if (asked->wants_ticket)
        bg_send_issue_ticket(commit->send, request->from);
    commit->manifest = asked->manifest;
    commit->body = asked->body;
    commit->block =
        (bg_reserved){.size = asked->body.size, .destination = bg_send_peer(commit->send)};
    reserve(commit, bg_host(), asked->is_on_credit ? asked->timeout : asked->memory_timeout);
    return BARGE_OK;
}
