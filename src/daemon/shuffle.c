/* What the shuffle's state machine needs of the daemon: time, peers, and notes as transfers. */
#include "daemon/shuffle.h"

#include "wire/report.h"

/* A note on its way. */
typedef struct letter {
    bg_shipment shipment;
    bg_shuffler *shuffler;
    bg_link link;
    bg_note note; /* without its payload */
    bg_writer label;
    bg_item *body;
    bool is_pinned;
    uint64_t lane[2];
    char peer[];
} letter;

static void free_letter(letter *sent)
{
    bg_list_remove(&sent->link);
    if (sent->is_pinned)
        bg_item_unpin(sent->body);
    bg_item_release(sent->body);
    bg_writer_free(&sent->label);
    free(sent);
}

static bg_verdict receive(bg_shuffler *shuffler, const char *peer, bg_bytes label, bg_item *body)
{
    bg_reader in = bg_read(label);
    bg_note note = bg_get_note(&in);
    if (in.failed || (body && body->manifest.kind != BARGE_KIND_TABLE))
        return BG_VERDICT_MALFORMED;
    return bg_shuffle_receive(shuffler->node, peer, &note, body);
}

static void deliver_own(bg_call *call)
{
    bg_shuffler *shuffler = BG_CONTAINER(call, bg_shuffler, deliver);
    for (size_t left = shuffler->own_letters.count; left; left--) {
        letter *sent = BG_ITEM(shuffler->own_letters.first, letter, link);
        bg_verdict verdict = receive(shuffler, sent->peer, bg_written(&sent->label), sent->body);
        bg_shuffle_settle(shuffler->node, sent->peer, &sent->note, verdict, NULL);
        free_letter(sent);
    }
}

static void delivered(bg_transfer *transfer, const bg_outcome *outcome)
{
    letter *sent = BG_CONTAINER(transfer, letter, shipment.transfer);
    bg_list_remove(&sent->link);
    bool failed = outcome->error.status != BARGE_OK;
    bg_verdict verdict =
        outcome->receipt <= BG_VERDICT_BROKEN ? (bg_verdict)outcome->receipt : BG_VERDICT_MALFORMED;
    if (sent->body && !failed)
        sent->shuffler->daemon->totals.bytes_sent += sent->body->size;
    if (sent->shuffler->node)
        bg_shuffle_settle(sent->shuffler->node, sent->peer, &sent->note, verdict,
                          failed ? &outcome->error : NULL);
    bg_shipment_release(&sent->shipment);
    free_letter(sent);
}

/* Whatever waits for room holds up its lane. So each attempt and each answer with a body has a lane
 * of its own, and in an attempt's lane its ABORT comes last. */
static void post(bg_daemon *daemon, letter *sent, bg_time deadline)
{
    bool has_own_lane = sent->body || sent->note.kind == BG_NOTE_ABORT;
    /* No table's name starts with a NUL. */
    sent->lane[0] = (uint64_t)BG_TRANSFER_SHUFFLE << 8;
    sent->lane[1] = has_own_lane ? sent->note.task : 0;
    sent->shipment.transfer = (bg_transfer){
        .peer = sent->peer,
        .header = {BG_TRANSFER_SHUFFLE, BG_KEY(sent->lane), bg_written(&sent->label)},
        .deadline = deadline,
        .done = delivered,
    };
    bg_shipment_send(daemon, &sent->shipment, sent->body);
}

static void send_note(void *owner, const char *peer, const bg_note *note, void *body,
                      bg_time deadline)
{
    bg_shuffler *shuffler = owner;
    size_t peer_size = strlen(peer) + 1;
    letter *sent = bg_alloc(1, sizeof *sent + peer_size);
    *sent =
        (letter){.shuffler = shuffler, .note = *note, .body = body ? bg_item_retain(body) : NULL};
    sent->note.payload = (bg_bytes){0};
    memcpy(sent->peer, peer, peer_size);
    bg_put_note(&sent->label, note);
    if (!bg_daemon_is_self(shuffler->daemon, peer)) {
        bg_list_append(&shuffler->letters, &sent->link);
        post(shuffler->daemon, sent, deadline);
        return;
    }
    sent->is_pinned = body && !bg_item_is_on_disk(body) && bg_item_pin(body);
    bg_list_append(&shuffler->own_letters, &sent->link);
    bg_call_soon(shuffler->daemon->loop, &shuffler->deliver, deliver_own);
}

static void recall(void *owner, uint64_t id)
{
    bg_shuffler *shuffler = owner;
    BG_LIST_EACH (sent, &shuffler->letters, letter, link)
        if (sent->body && (sent->note.shuffle == id || sent->note.task == id))
            bg_transfer_cancel(&sent->shipment.transfer);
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
    bg_timer_start(shuffler->daemon->loop, &shuffler->timer, at, tick);
}

static const char *peer_at(void *owner, size_t index)
{
    const bg_net *net = ((bg_shuffler *)owner)->daemon->net;
    return net && index < bg_net_num_peers(net) ? bg_net_peer_at(net, index).name : NULL;
}

static void serve(void *owner, const bg_shuffle_order *order)
{
    bg_merge_start(owner, order);
}

static void retain(void *body)
{
    bg_item_retain(body);
}

static void release(void *body)
{
    bg_item_release(body);
}

static uint64_t rows(const void *body)
{
    return ((const bg_item *)body)->manifest.nodes[0].length;
}

static barge_device device_of(const void *body)
{
    return ((const bg_item *)body)->home->id;
}

/* A reader usually holds one batch while it asks for the next, and others read too. */
static uint64_t batch_limit(void *owner, barge_device id)
{
    const bg_store *store = ((bg_shuffler *)owner)->daemon->store;
    bg_device *device;
    if (bg_store_match_device(store, id, &device, NULL) != BARGE_OK)
        device = bg_host();
    return bg_arena_limit(bg_store_arena(store, device)) / 8 + 1;
}

void bg_shuffler_start(bg_daemon *daemon)
{
    bg_shuffler *shuffler = daemon->shuffler = BG_NEW(bg_shuffler);
    const bg_store *store = daemon->store;
    shuffler->daemon = daemon;
    shuffler->put_gates = bg_alloc(store->num_arenas, sizeof *shuffler->put_gates);
    for (size_t i = 0; i < store->num_arenas; i++)
        shuffler->put_gates[i] = (bg_gate){daemon->loop, bg_arena_limit(&store->arenas[i]) / 4};
    shuffler->merge_gate = (bg_gate){daemon->loop, bg_arena_limit(&store->arenas[0]) / 4};
    bg_shuffle_host host = {shuffler, now,    wake,    peer_at, send_note, recall,
                            serve,    retain, release, rows,    device_of, batch_limit};
    shuffler->node =
        bg_shuffle_node_create(daemon->settings.name, bg_net_incarnation(daemon->net), &host);
}

void bg_shuffler_stop(bg_daemon *daemon)
{
    bg_shuffler *shuffler = daemon->shuffler;
    if (!shuffler || !shuffler->node)
        return;
    bg_shuffle_node_destroy(shuffler->node);
    shuffler->node = NULL;
    bg_timer_stop(&shuffler->timer);
    bg_call_cancel(&shuffler->deliver);
    BG_LIST_EACH (sent, &shuffler->own_letters, letter, link)
        free_letter(sent);
    bg_merges_stop(shuffler);
}

void bg_shuffler_destroy(bg_daemon *daemon)
{
    if (daemon->shuffler)
        free(daemon->shuffler->put_gates);
    free(daemon->shuffler);
    daemon->shuffler = NULL;
}

void bg_shuffler_peer_changed(bg_daemon *daemon, const char *peer, bg_incarnation incarnation,
                              bool is_up)
{
    if (daemon->shuffler && daemon->shuffler->node)
        bg_shuffle_peer_changed(daemon->shuffler->node, peer, incarnation, is_up);
}

void bg_shuffler_report(const bg_daemon *daemon, bg_writer *out)
{
    bg_shuffle_stats stats = {0};
    if (daemon->shuffler && daemon->shuffler->node)
        stats = bg_shuffle_node_stats(daemon->shuffler->node);
    bg_report_integer(out, "shuffles", stats.shuffles);
    bg_report_integer(out, "shuffle_pieces", stats.pieces);
    bg_report_integer(out, "shuffle_bytes", stats.bytes);
    bg_report_integer(out, "shuffle_bookkeeping_bytes", stats.bookkeeping);
}

static barge_status admit(bg_daemon *daemon, const bg_offer *offer, bg_device **device,
                          barge_error *err)
{
    bg_reader in = bg_read(offer->header.label);
    bg_note note = bg_get_note(&in);
    if (in.failed)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a shuffle message is malformed, or not of version %d", BG_SHUFFLE_VERSION);
    if (note.kind == BG_NOTE_ANSWER && offer->header.manifest.size)
        *device = bg_shuffle_wanted_device(daemon->shuffler, note.task);
    return BARGE_OK;
}

static void deliver(bg_daemon *daemon, bg_offer *offer, bg_item *item)
{
    bg_shuffler *shuffler = daemon->shuffler;
    if (shuffler->node) {
        daemon->totals.bytes_received += item ? item->size : 0;
        bg_offer_finish(offer, receive(shuffler, offer->peer, offer->header.label, item));
        return;
    }
    barge_error why;
    bg_error_set(&why, BARGE_DATA_LOST, "node %s is stopping, and its shuffles end with it",
                 bg_quote(daemon->settings.name).text);
    bg_offer_refuse(offer, &why);
}

const bg_receiver bg_shuffle_receiver = {admit, deliver};
