/* A table that is received stays in its name, claimed, until the client confirms that it has it. So
 * a client that times out, is interrupted or dies on the way loses nothing. */
#include "daemon/fetch.h"

#include "daemon/extract.h"
#include "daemon/holder.h"
#include "daemon/lookup.h"
#include "daemon/pull.h"
#include "daemon/requests.h"

#include <inttypes.h>

typedef struct fetch {
    bg_daemon *daemon;
    bg_op op;
    bg_fetch_request request; /* over `bytes` */
    bg_time deadline;
    bg_device *device; /* NULL: the table's home */
    bg_lookup lookup;
    bg_call resume;
    bg_pull *pull;
    bg_extract *extract;
    bg_entry *claimed;
    bg_item *item;
    uint64_t version;
    bool is_pulled, is_delivered;
    uint8_t bytes[];
} fetch;

static void free_fetch(fetch *of)
{
    bg_op_end(&of->op);
    bg_lookup_cancel(&of->lookup);
    bg_call_cancel(&of->resume);
    if (of->pull)
        bg_pull_cancel(of->pull);
    bg_item_release(of->item);
    if (of->claimed)
        bg_entry_unclaim(of->claimed);
    free((void *)of->request.selection.columns);
    free(of);
}

static void abandoned(bg_op *op)
{
    fetch *of = BG_CONTAINER(op, fetch, op);
    if (!of->extract) {
        free_fetch(of);
        return;
    }
    bg_extract_cancel(of->extract);
    /* The table goes back now, or the next recv would pass it by while the copy ends. */
    bg_entry *claimed = of->claimed;
    of->claimed = NULL;
    if (claimed)
        bg_entry_unclaim(claimed);
}

static void consume(fetch *of)
{
    bg_entry *entry = of->claimed;
    of->claimed = NULL;
    free_fetch(of);
    bg_entry_consume(entry);
}

static void fail(fetch *of, const barge_error *error)
{
    bg_reply(of->op.session, of->op.id, error);
    free_fetch(of);
}

/* Columns alone are selected by a manifest that leaves the others out. On failure the fetch has
 * ended. */
static bool project(fetch *of, const bg_item *item, bg_writer *projected)
{
    const barge_selection *selection = &of->request.selection;
    barge_error error;
    if (!selection->columns || selection->has_rows ||
        bg_manifest_project(&item->manifest, selection, projected, &error) == BARGE_OK)
        return true;
    bg_writer_free(projected);
    fail(of, &error);
    return false;
}

static bg_device *destination(const fetch *of)
{
    return of->device ? of->device : of->item->home;
}

/* The fetch keeps the item until the client confirms, acknowledges or cancels. */
static void offer_readout(fetch *of)
{
    bg_writer projected = {0};
    if (!project(of, of->item, &projected))
        return;
    bg_delivery delivery = {.version = of->version,
                            .grant.size = of->item->size,
                            .manifest =
                                projected.size ? bg_written(&projected) : of->item->manifest.bytes,
                            .must_be_read = true};
    memcpy(delivery.grant.uuid, destination(of)->uuid, BG_UUID_SIZE);
    bg_put_delivery(bg_reply_begin(of->op.session, of->op.id), &delivery);
    bg_reply_end(of->op.session);
    bg_writer_free(&projected);
    of->is_delivered = true;
}

/* Takes over the pin on `item`, which is the table or a copy of it. */
static void deliver(fetch *of, bg_item *item)
{
    bg_writer projected = {0};
    if (!project(of, item, &projected)) {
        bg_item_unpin(item);
        return;
    }
    bool is_taken = of->request.mode == BG_FETCH_RECV;
    size_t own_references = is_taken && item == of->item ? 2 : 1;
    bg_item_release(of->item);
    of->item = NULL;
    bg_reply_table(of->op.session, of->op.id, item,
                   (bg_delivery){.version = of->version,
                                 .is_private = item->references == own_references,
                                 .is_inline = is_taken,
                                 .manifest = bg_written(&projected)});
    bg_writer_free(&projected);
    of->is_delivered = true;
    if (!of->claimed)
        free_fetch(of);
}

static void extracted(void *owner, bg_item *item, const barge_error *error)
{
    fetch *of = owner;
    of->extract = NULL;
    if (!of->op.session) {
        bg_item_unpin(item);
        free_fetch(of);
    } else if (item) {
        deliver(of, item);
    } else if (error->status == BARGE_NO_SPACE && !of->is_pulled) {
        offer_readout(of);
    } else if (error->status == BARGE_DATA_LOST) {
        barge_error loss = *error;
        bg_explain(&loss, loss.status, "version %" PRIu64 " of %s is lost", of->version,
                   bg_quote(of->request.name).text);
        bg_reply(of->op.session, of->op.id, &loss);
        /* The receiver has been told, and the tables behind this one must not wait on it. */
        (of->claimed ? consume : free_fetch)(of);
    } else {
        fail(of, error);
    }
}

static void bring(fetch *of)
{
    const bg_fetch_request *request = &of->request;
    bg_extract_order order = {.device = destination(of),
                              .avoid_ipc = request->placement.avoid_ipc,
                              .selection = request->selection.has_rows ? &request->selection : NULL,
                              .deadline = of->deadline,
                              .done = extracted,
                              .owner = of,
                              .is_optional = !of->is_pulled};
    if (!order.selection && bg_item_is_at(of->item, order.device, order.avoid_ipc))
        deliver(of, bg_item_pin(of->item));
    else
        of->extract = bg_extract_start(of->item, &order);
}

static void resume(bg_call *call)
{
    bring(BG_CONTAINER(call, fetch, resume));
}

static void found(bg_lookup *lookup, bg_entry *entry, const barge_error *error)
{
    fetch *of = BG_CONTAINER(lookup, fetch, lookup);
    if (!entry) {
        fail(of, error);
        return;
    }
    of->item = bg_item_retain(entry->item);
    of->version = entry->version;
    if (of->request.mode != BG_FETCH_GET) {
        bg_entry_claim(entry,
                       of->request.mode == BG_FETCH_ACK ? BG_CLAIM_SHARED : BG_CLAIM_EXCLUSIVE);
        of->claimed = entry;
    }
    /* Whoever has just put the table there lets go of it first, so that it counts as unshared. */
    bg_call_soon(of->daemon->loop, &of->resume, resume);
}

static void pulled(void *owner, bg_item *item, uint64_t version, const barge_error *error)
{
    fetch *of = owner;
    of->pull = NULL;
    if (!item) {
        fail(of, error);
        return;
    }
    /* The peer has made the selection. */
    free((void *)of->request.selection.columns);
    of->request.selection = (barge_selection){0};
    of->item = bg_item_retain(item);
    of->version = version;
    of->is_pulled = true;
    bg_call_soon(of->daemon->loop, &of->resume, resume);
}

static barge_status check(bg_request *request, fetch *of, barge_error *err)
{
    const bg_fetch_request *asked = &of->request;
    BG_TRY(bg_request_check(request, err));
    BG_TRY(bg_check_name(asked->name, err));
    if (asked->placement.has_device)
        BG_TRY(bg_store_find_device(of->daemon->store, asked->placement.uuid, &of->device, err));
    bool is_remote = !bg_daemon_is_self(of->daemon, asked->source);
    if (asked->mode != BG_FETCH_GET && (is_remote || asked->version))
        return bg_fail(
            err, BARGE_INVALID_INPUT,
            "recv takes the oldest table on this node; use get for a version or a source");
    return is_remote ? bg_daemon_check_peer(of->daemon, asked->source, err) : BARGE_OK;
}

barge_status bg_handle_fetch(bg_request *request, barge_error *err)
{
    size_t size = request->in.left;
    fetch *made = bg_alloc(1, sizeof *made + size);
    bg_get_into(&request->in, made->bytes, size);
    request->in = bg_read((bg_bytes){made->bytes, size});
    made->daemon = request->daemon;
    made->request = bg_get_fetch_request(&request->in);
    made->deadline = bg_after(made->request.timeout);
    barge_status status = check(request, made, err);
    if (status != BARGE_OK) {
        free_fetch(made);
        return status;
    }
    /* A table that this client has just let go of must be back in its place, and not be shared. */
    if (made->request.mode != BG_FETCH_GET)
        bg_holder_catch_up(request->session->holder);
    bg_op_begin(&made->op, request->session, request->id, abandoned);
    made->lookup.done = found;
    if (bg_daemon_is_self(made->daemon, made->request.source))
        bg_lookup_start(made->daemon, &made->lookup, &made->request);
    else
        made->pull = bg_pull_ask(made->daemon, &made->request, made->device, pulled, made);
    return BARGE_OK;
}

static fetch *find_delivered(const bg_session *session, uint64_t id)
{
    bg_op *op = bg_op_find(session, id, abandoned);
    fetch *of = op ? BG_CONTAINER(op, fetch, op) : NULL;
    return of && of->is_delivered ? of : NULL;
}

static fetch *find_claim(const bg_session *session, uint64_t id, bg_fetch_mode mode)
{
    fetch *of = find_delivered(session, id);
    return of && of->request.mode == mode ? of : NULL;
}

bg_item *bg_fetch_readable(const bg_session *session, uint64_t id)
{
    fetch *of = find_delivered(session, id);
    return of ? of->item : NULL;
}

barge_status bg_handle_confirm(bg_request *request, barge_error *err)
{
    (void)err;
    fetch *of = find_claim(request->session, request->id, BG_FETCH_RECV);
    if (of)
        consume(of);
    return BARGE_OK;
}

barge_status bg_handle_ack(bg_request *request, barge_error *err)
{
    fetch *of = find_claim(request->session, bg_get_u64(&request->in), BG_FETCH_ACK);
    BG_TRY(bg_request_check(request, err));
    if (!of)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table was not received with ack");
    consume(of);
    bg_reply(request->session, request->id, NULL);
    return BARGE_OK;
}

void bg_fetch_released(bg_session *session, uint64_t lease)
{
    fetch *of = find_claim(session, lease, BG_FETCH_ACK);
    if (of)
        free_fetch(of);
}
