#include "daemon/shuffle/shuffler.h"

#include "base/lists.h"
#include "daemon/shuffle/dictionaries.h"
#include "daemon/tables/table_transfer.h"

typedef struct sent_note {
    bg_table_transfer sent;
    bg_shuffler *shuffler;
    bg_link link, in_shuffle, in_send;
    bg_note note; /* without its payload */
    bg_writer label;
    bg_stored_table *body;
    bool is_pinned;
    bg_own_sequence sequence;
    char peer[];
} sent_note;

static void free_note(sent_note *out)
{
    bg_list_remove(&out->link);
    if (out->is_pinned)
        bg_stored_unpin(out->body);
    bg_stored_release(out->body);
    bg_writer_free(&out->label);
    free(out);
}

static bg_verdict receive(bg_shuffler *shuffler, const char *peer, bg_bytes label,
                          bg_stored_table *body)
{
    bg_reader in = bg_read(label);
    bg_note note = bg_get_note(&in);
    if (in.failed || (body && body->manifest.kind != BARGE_KIND_TABLE))
        return BG_VERDICT_MALFORMED;
    if (body && note.kind != BG_NOTE_ANSWER) {
        bg_stored_set_records(body, note.payload.size);
        bg_share_dictionaries(&shuffler->comparisons, body, note.shuffle);
    }
    return bg_shuffle_receive(shuffler->node, peer, &note, body);
}

static void deliver_to_self(bg_call *call)
{
    bg_shuffler *shuffler = BG_CONTAINER(call, bg_shuffler, deliver);
    for (size_t left = shuffler->notes_to_self.count; left; left--) {
        sent_note *out = BG_ITEM(shuffler->notes_to_self.first, sent_note, link);
        bg_verdict verdict = receive(shuffler, out->peer, bg_written(&out->label), out->body);
        bg_shuffle_settle(shuffler->node, out->peer, &out->note, verdict, NULL);
        free_note(out);
    }
}

static void transfer_ended(bg_transfer *transfer, const bg_outcome *outcome)
{
    sent_note *out = BG_CONTAINER(transfer, sent_note, sent.transfer);
    bg_lists_remove(&out->shuffler->bodies_by_shuffle, BG_KEY(out->note.shuffle), &out->in_shuffle);
    bg_lists_remove(&out->shuffler->bodies_by_send, BG_KEY(out->note.send_id), &out->in_send);
    bool failed = outcome->error.status != BARGE_OK;
    bg_verdict verdict = outcome->receipt <= BG_VERDICT_ANSWER_FOLLOWS
                             ? (bg_verdict)outcome->receipt
                             : BG_VERDICT_MALFORMED;
    if (out->body && !failed)
        out->shuffler->service->totals.bytes_sent += out->body->size;
    if (out->shuffler->node)
        bg_shuffle_settle(out->shuffler->node, out->peer, &out->note, verdict,
                          failed ? &outcome->error : NULL);
    bg_table_transfer_release(&out->sent);
    free_note(out);
}

/* A transfer that waits for memory holds up the rest of its sequence. So each attempt, and each
 * answer with a body, has a sequence to itself. An attempt's ABORT goes in that one too, so that it
 * cannot overtake the groups that it withdraws. */
static void send_to_peer(sent_note *out, bg_time deadline)
{
    bool has_own_sequence = out->body || out->note.kind == BG_NOTE_ABORT;
    out->sequence = bg_shuffle_sequence(has_own_sequence ? out->note.task : 0);
    const char *needs = out->note.kind >= BG_NOTE_ROSTER ? "a shuffle's rosters" : out->note.needs;
    out->sent.transfer = (bg_transfer){
        .peer = out->peer,
        .header = {.kind = BG_TRANSFER_SHUFFLE,
                   .sequence = BG_KEY(out->sequence),
                   .label = bg_written(&out->label)},
        .deadline = deadline,
        .features = needs ? BG_PEER_KNOWS_ROSTERS : 0,
        .needs = needs,
        .done = transfer_ended,
    };
    if (out->body) {
        bg_lists_append(&out->shuffler->bodies_by_shuffle, BG_KEY(out->note.shuffle),
                        &out->in_shuffle);
        bg_lists_append(&out->shuffler->bodies_by_send, BG_KEY(out->note.send_id), &out->in_send);
    }
    bg_table_transfer_send(out->shuffler->service->net, &out->sent, out->body);
}

static void send_note(void *owner, const char *peer, const bg_note *note, void *body,
                      bg_time deadline)
{
    bg_shuffler *shuffler = owner;
    size_t peer_size = strlen(peer) + 1;
    sent_note *out = bg_alloc(1, sizeof *out + peer_size);
    *out = (sent_note){
        .shuffler = shuffler, .note = *note, .body = body ? bg_stored_retain(body) : NULL};
    out->note.payload = (bg_bytes){0};
    memcpy(out->peer, peer, peer_size);
    bg_put_note(&out->label, note);
    if (!bg_service_is_self(shuffler->service, peer)) {
        send_to_peer(out, deadline);
        return;
    }
    out->is_pinned = body && !bg_stored_is_on_disk(body) && bg_stored_pin(body);
    bg_list_append(&shuffler->notes_to_self, &out->link);
    bg_call_soon(shuffler->service->loop, &shuffler->deliver, deliver_to_self);
}

static void recall(void *owner, uint64_t id)
{
    bg_shuffler *shuffler = owner;
    const bg_list *of_shuffle = bg_lists_get(&shuffler->bodies_by_shuffle, BG_KEY(id));
    const bg_list *of_send = bg_lists_get(&shuffler->bodies_by_send, BG_KEY(id));
    BG_LIST_EACH (out, of_shuffle, sent_note, in_shuffle)
        bg_transfer_cancel(&out->sent.transfer);
    BG_LIST_EACH (out, of_send, sent_note, in_send)
        bg_transfer_cancel(&out->sent.transfer);
}

static bg_time now(void *owner)
{
    (void)owner;
    return bg_now();
}

static void tick(bg_timer *timer)
{
    bg_shuffle_tick(BG_CONTAINER(timer, bg_shuffler, timer)->node);
}

static void wake(void *owner, bg_time at)
{
    bg_shuffler *shuffler = owner;
    bg_timer_start(shuffler->service->loop, &shuffler->timer, at, tick);
}

static const char *peer_at(void *owner, size_t index)
{
    const bg_net *net = ((bg_shuffler *)owner)->service->net;
    return net && index < bg_net_num_peers(net) ? bg_net_peer_at(net, index).name : NULL;
}

static bool is_first_release(void *owner, const char *peer)
{
    const bg_net *net = ((bg_shuffler *)owner)->service->net;
    bg_peer_info info;
    return net && bg_net_find_peer(net, peer, &info) && info.incarnation &&
           !(info.features & BG_PEER_KNOWS_ROSTERS);
}

static void handover_changed(void *owner)
{
    bg_service *service = ((bg_shuffler *)owner)->service;
    service->went_quiet(service);
}

static void write_log(bg_log_level level, const char *event, const char *message)
{
    bg_log(level, event, "%s", message);
}

static void serve(void *owner, const bg_shuffle_order *order)
{
    bg_shuffler *shuffler = owner;
    bg_merge_start(&shuffler->merges, shuffler->service, shuffler->node, order);
}

static void counted(void *owner, size_t shuffles)
{
    ((bg_shuffler *)owner)->service->store->disk.marks->shuffles = shuffles;
}

static void retain(void *body)
{
    bg_stored_retain(body);
}

static void release(void *body)
{
    bg_stored_release(body);
}

static uint64_t rows(const void *body)
{
    return ((const bg_stored_table *)body)->manifest.nodes[0].length;
}

static barge_device device_of(const void *body)
{
    return ((const bg_stored_table *)body)->home->id;
}

static uint64_t batch_limit(void *owner, barge_device id)
{
    const bg_store *store = ((bg_shuffler *)owner)->service->store;
    bg_device *device;
    if (bg_store_match_device(store, id, &device, NULL) != BARGE_OK)
        device = bg_host();
    return bg_store_batch_limit(store, device);
}

void bg_shuffler_start(bg_shuffler *shuffler, bg_service *service)
{
    const bg_store *store = service->store;
    shuffler->service = service;
    shuffler->put_gates = bg_alloc(store->num_arenas, sizeof *shuffler->put_gates);
    for (size_t i = 0; i < store->num_arenas; i++)
        shuffler->put_gates[i].loop = service->loop;
    bg_shuffle_host host = {.owner = shuffler,
                            .now = now,
                            .wake = wake,
                            .peer_at = peer_at,
                            .is_first_release = is_first_release,
                            .send = send_note,
                            .recall = recall,
                            .serve = serve,
                            .counted = counted,
                            .handover_changed = handover_changed,
                            .log = write_log,
                            .retain = retain,
                            .release = release,
                            .rows = rows,
                            .device = device_of,
                            .batch_limit = batch_limit};
    shuffler->node =
        bg_shuffle_node_create(service->settings.name, bg_net_incarnation(service->net), &host);
}

void bg_shuffler_stop(bg_shuffler *shuffler)
{
    if (!shuffler->node)
        return;
    bg_merges_stop(&shuffler->merges);
    bg_shuffle_log_losses(shuffler->node);
    bg_shuffle_node_destroy(shuffler->node);
    shuffler->node = NULL;
    free(shuffler->put_gates);
    bg_timer_stop(&shuffler->timer);
    bg_call_cancel(&shuffler->deliver);
    BG_LIST_EACH (out, &shuffler->notes_to_self, sent_note, link)
        free_note(out);
}

static barge_status admit(void *owner, const bg_offer *offer, bg_device **device, barge_error *err)
{
    const bg_shuffler *shuffler = owner;
    bg_reader in = bg_read(offer->header.label);
    bg_note note = bg_get_note(&in);
    if (in.failed)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a shuffle message is malformed, or not of version %d", BG_SHUFFLE_VERSION);
    const bg_shuffle_task *task = shuffler->node && note.kind == BG_NOTE_ANSWER
                                      ? bg_task_find(shuffler->node, note.task)
                                      : NULL;
    *device = task ? task->question.device : NULL;
    bool is_kept = offer->header.manifest.size && note.kind != BG_NOTE_ANSWER;
    return is_kept ? bg_store_admit(shuffler->service->store, err) : BARGE_OK;
}

static void deliver(void *owner, bg_offer *offer, bg_stored_table *table)
{
    bg_shuffler *shuffler = owner;
    if (shuffler->node) {
        shuffler->service->totals.bytes_received += table ? table->size : 0;
        bg_offer_finish(offer, receive(shuffler, offer->peer, offer->header.label, table));
        return;
    }
    barge_error why;
    bg_error_set(&why, BARGE_DATA_LOST, "node %s is stopping, and its shuffles end with it",
                 bg_quote(shuffler->service->settings.name).text);
    bg_offer_refuse(offer, &why);
}

const bg_offer_handler bg_shuffle_handler = {.admit = admit, .deliver = deliver};
