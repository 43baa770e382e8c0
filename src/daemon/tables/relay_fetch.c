/* A part lands in a block of its own, and is copied into the table only once the net has vouched
 * for it. A relay that was given up on can therefore never write to the table. */
#include "daemon/tables/relay_fetch.h"

#include "base/checked.h"
#include "base/log.h"
#include "daemon/tables/table_transfer.h"

#include <stdio.h>

/* Each relay on the route delays the table by one part, so parts are small beside the table. */
#define PARTS_IN_TABLE 128
#define SMALLEST_PART (256 * BG_KIB)
#define LARGEST_PART (32 * BG_MIB)
#define WINDOW 8 /* parts that are asked for, and not yet in the table */

/* A relay may get its own offer, or its memory, a little later than this node. */
#define START_PATIENCE BG_SECOND
#define RETRY_PAUSE (5 * BG_MILLISECOND)
#define REQUEST_LIFE (30 * BG_SECOND)

/* From here, a relay that is slow looks like one that is fed slowly. So once in each period the
 * node above the relay is asked for a part far ahead. On a sound route it lacks that, or is no
 * quicker. */
#define PROBE_PERIOD BG_SECOND
#define PROBE_LEAD (2 * WINDOW)
#define SLOWER 3

typedef struct landed_part {
    bg_link link;
    bg_stored_table *bytes; /* pinned */
} landed_part;

struct bg_relay_fetch {
    bg_relays *relays;
    bg_link link;
    bg_relay_id id;
    bg_relay_id broadcast;
    bg_stored_table *table;
    bg_relay *relay; /* NULL if this is the last destination */
    bg_relay_fetch_done *done; /* NULL once it has ended */
    void *owner;
    char path[BG_PATH_SIZE];

    const char **sources; /* the relays, and then the sender */
    size_t num_sources, source;
    uint64_t round; /* rises whenever the requests so far are given up */
    bg_time source_since;
    bg_timer retry;
    bg_list requests;

    uint64_t part_size;
    uint64_t asked, received, filled; /* bytes from the start of the table */
    bg_list landed;
    bg_job copy;
    bg_stored_table *copying; /* pinned, while that job runs */
    barge_error error;

    bg_timer probe_timer;
    size_t probed; /* the source that is asked next, or was asked last */
    bool awaits_probe;
    bg_time probed_at, measured_since;
    uint64_t measured_from; /* `received` at that moment */
};

typedef struct part_request {
    bg_relay_fetch *fetch; /* NULL once that has ended */
    bg_link link;
    uint64_t round;
    bool is_probe;
    bg_writer label;
    bg_own_sequence sequence;
    bg_table_transfer sent;
    char peer[];
} part_request;

static void free_fetch(bg_relay_fetch *fetch)
{
    BG_LIST_EACH (part, &fetch->landed, landed_part, link) {
        bg_stored_unpin(part->bytes);
        free(part);
    }
    bg_stored_unpin(fetch->table);
    free((void *)fetch->sources);
    free(fetch);
}

uint64_t bg_relay_fetch_bytes_filled(const bg_relay_fetch *fetch)
{
    return fetch->filled;
}

void bg_relay_fetch_cancel(bg_relay_fetch *fetch)
{
    if (!fetch)
        return;
    BG_LIST_EACH (request, &fetch->requests, part_request, link) {
        bg_list_remove(&request->link);
        request->fetch = NULL;
        bg_transfer_cancel(&request->sent.transfer);
    }
    bg_relay_close(BG_TAKE(fetch->relay));
    bg_map_remove(&fetch->relays->fetches, BG_KEY(fetch->id));
    bg_list_remove(&fetch->link);
    bg_timer_stop(&fetch->retry);
    bg_timer_stop(&fetch->probe_timer);
    fetch->done = NULL;
    if (!fetch->copying)
        free_fetch(fetch);
}

static void finish(bg_relay_fetch *fetch, bool is_whole)
{
    bg_relay_fetch_done *done = fetch->done;
    void *owner = fetch->owner;
    char path[BG_PATH_SIZE];
    memcpy(path, fetch->path, sizeof path);
    if (is_whole && fetch->relay && fetch->relays->service->net)
        bg_relay_linger(BG_TAKE(fetch->relay));
    bg_relay_fetch_cancel(fetch);
    done(owner, is_whole ? path : NULL);
}

static void request_sent(bg_transfer *transfer, const bg_outcome *outcome);

static void request_part(bg_relay_fetch *fetch, size_t source, uint64_t offset, bool is_probe)
{
    size_t peer_size = strlen(fetch->sources[source]) + 1;
    part_request *request = bg_alloc(1, sizeof *request + peer_size);
    *request = (part_request){.fetch = fetch,
                              .round = fetch->round,
                              .is_probe = is_probe,
                              .sequence = bg_part_sequence(BG_TRANSFER_PART_REQUEST, fetch->id)};
    memcpy(request->peer, fetch->sources[source], peer_size);
    bg_put_part_label(&request->label, &(bg_part_label){.broadcast = fetch->broadcast,
                                                        .fetch = fetch->id,
                                                        .offset = offset,
                                                        .size = bg_min(fetch->part_size,
                                                                       fetch->table->size - offset),
                                                        .is_probe = is_probe});
    request->sent.transfer = (bg_transfer){.peer = request->peer,
                                           .header = {.kind = BG_TRANSFER_PART_REQUEST,
                                                      .sequence = BG_KEY(request->sequence),
                                                      .label = bg_written(&request->label)},
                                           .deadline = bg_after(REQUEST_LIFE),
                                           .done = request_sent};
    bg_list_append(&fetch->requests, &request->link);
    bg_table_transfer_send(fetch->relays->service->net, &request->sent, NULL);
}

static void fill_window(bg_relay_fetch *fetch)
{
    uint64_t end = bg_min(fetch->table->size, fetch->filled + WINDOW * fetch->part_size);
    if (fetch->retry.schedule || !fetch->relays->service->net)
        return;
    for (fetch->asked = bg_max(fetch->asked, fetch->received); fetch->asked < end;
         fetch->asked += fetch->part_size)
        request_part(fetch, fetch->source, fetch->asked, false);
}

/* The first source from `from` on whose link is up, or `num_sources`. */
static size_t next_reachable(const bg_relay_fetch *fetch, size_t from)
{
    const bg_net *net = fetch->relays->service->net;
    bg_peer_info peer;
    while (from < fetch->num_sources &&
           !(net && bg_net_find_peer(net, fetch->sources[from], &peer) && peer.is_up))
        from++;
    return from;
}

static void give_up_requests(bg_relay_fetch *fetch)
{
    fetch->round++;
    fetch->asked = 0;
    fetch->awaits_probe = false;
}

static void probe(bg_timer *timer)
{
    bg_relay_fetch *fetch = BG_CONTAINER(timer, bg_relay_fetch, probe_timer);
    /* A node that has not answered the last probe may have stalled too. */
    fetch->probed = next_reachable(fetch, fetch->probed + fetch->awaits_probe);
    if (fetch->probed == fetch->num_sources)
        fetch->probed = next_reachable(fetch, fetch->source + 1);
    fetch->awaits_probe = fetch->probed < fetch->num_sources;
    if (!fetch->awaits_probe)
        return;
    uint64_t last_part = (fetch->table->size - 1) / fetch->part_size * fetch->part_size;
    request_part(fetch, fetch->probed,
                 bg_min(fetch->received + PROBE_LEAD * fetch->part_size, last_part), true);
    fetch->probed_at = bg_now();
    bg_timer_start(fetch->relays->service->loop, timer, bg_after(PROBE_PERIOD), probe);
}

static void start_measuring(bg_relay_fetch *fetch)
{
    fetch->awaits_probe = false;
    fetch->measured_since = bg_now();
    fetch->measured_from = fetch->received;
}

static void use_source(bg_relay_fetch *fetch, size_t source)
{
    fetch->source = source;
    fetch->probed = source + 1;
    fetch->source_since = bg_now();
    give_up_requests(fetch);
    start_measuring(fetch);
    bg_timer_stop(&fetch->retry);
    bg_timer_start(fetch->relays->service->loop, &fetch->probe_timer, bg_after(PROBE_PERIOD),
                   probe);
    fill_window(fetch);
}

/* This may end the fetch. */
static void leave_source(bg_relay_fetch *fetch, size_t first_choice, const char *why)
{
    size_t next = next_reachable(fetch, first_choice);
    if (fetch->received == fetch->table->size)
        return;
    bg_log(BG_LOG_INFO, "relay_left", "%s %s", bg_quote(fetch->sources[fetch->source]).text, why);
    if (next < fetch->num_sources)
        use_source(fetch, next);
    else
        finish(fetch, false);
}

static void retry(bg_timer *timer)
{
    fill_window(BG_CONTAINER(timer, bg_relay_fetch, retry));
}

static void request_failed(bg_relay_fetch *fetch, bool is_probe, barge_status status)
{
    bool may_begin_soon = status == BARGE_PEER_UNAVAILABLE && fetch->received == 0 &&
                          bg_now() < fetch->source_since + START_PATIENCE;
    if (is_probe && status == BARGE_NO_SPACE) {
        start_measuring(fetch);
    } else if (!is_probe && may_begin_soon) {
        give_up_requests(fetch);
        bg_timer_start(fetch->relays->service->loop, &fetch->retry, bg_after(RETRY_PAUSE), retry);
    } else if (!is_probe) {
        leave_source(fetch, fetch->source + 1, "does not relay the table");
    }
}

static void request_sent(bg_transfer *transfer, const bg_outcome *outcome)
{
    part_request *request = BG_CONTAINER(transfer, part_request, sent.transfer);
    bg_relay_fetch *fetch = request->fetch;
    bg_list_remove(&request->link);
    bg_table_transfer_release(&request->sent);
    if (fetch && request->round == fetch->round && outcome->error.status != BARGE_OK)
        request_failed(fetch, request->is_probe, outcome->error.status);
    bg_writer_free(&request->label);
    free(request);
}

static void copy_part(bg_job *job)
{
    bg_relay_fetch *fetch = BG_CONTAINER(job, bg_relay_fetch, copy);
    const bg_stored_table *bytes = fetch->copying;
    fetch->error.status =
        bg_copy(bg_stored_device(fetch->table), bg_stored_data(fetch->table) + fetch->filled,
                bg_stored_device(bytes), bg_stored_data(bytes), bytes->size, &fetch->error);
}

static void part_copied(bg_job *job);

static void copy_next(bg_relay_fetch *fetch)
{
    landed_part *next = BG_ITEM(fetch->landed.first, landed_part, link);
    if (!next || fetch->copying)
        return;
    fetch->copying = next->bytes;
    bg_list_remove(&next->link);
    free(next);
    bg_job_start(fetch->relays->service->loop, &fetch->copy, copy_part, part_copied);
}

static void part_copied(bg_job *job)
{
    bg_relay_fetch *fetch = BG_CONTAINER(job, bg_relay_fetch, copy);
    fetch->filled += fetch->copying->size;
    bg_stored_unpin(BG_TAKE(fetch->copying));
    if (!fetch->done) {
        free_fetch(fetch);
        return;
    }
    bool has_failed = fetch->error.status != BARGE_OK;
    if (!has_failed)
        fetch->table->missing = fetch->table->size - fetch->filled;
    if (fetch->relay)
        bg_relay_advance(fetch->relay);
    if (has_failed || fetch->filled == fetch->table->size) {
        finish(fetch, !has_failed);
        return;
    }
    fill_window(fetch);
    copy_next(fetch);
}

bg_relay_fetch *bg_relay_fetch_start(bg_relays *relays, const bg_route *route, const char *sender,
                                     bg_stored_table *table, bg_relay_fetch_done *done, void *owner)
{
    bg_relay_fetch *fetch = BG_NEW(bg_relay_fetch);
    uint64_t part_size = bg_aligned(table->size / PARTS_IN_TABLE, SMALLEST_PART);
    *fetch = (bg_relay_fetch){.relays = relays,
                              .id = bg_relay_new_id(relays),
                              .broadcast = route->broadcast,
                              .table = bg_stored_pin(table),
                              .done = done,
                              .owner = owner,
                              .sources = bg_text_list_items(route->relays),
                              .num_sources = (size_t)route->relays.count + 1,
                              .part_size = bg_min(bg_max(part_size, SMALLEST_PART), LARGEST_PART)};
    fetch->sources[route->relays.count] = sender;
    size_t first = next_reachable(fetch, 0);
    if (!table->size || first >= bg_max(route->relays.count, 1)) {
        free_fetch(fetch);
        return NULL;
    }
    bg_map_put(&relays->fetches, BG_KEY(fetch->id), fetch);
    bg_list_append(&relays->fetch_list, &fetch->link);
    table->missing = table->size;
    fetch->relay = route->is_last ? NULL : bg_relay_open(relays, route->broadcast, table);
    use_source(fetch, first);
    return fetch;
}

static barge_status find_fetch(const bg_relays *relays, const bg_offer *offer, bg_part_label *label,
                               bg_relay_fetch **found, barge_error *err)
{
    bg_reader in = bg_read(offer->header.label);
    *label = bg_get_part_label(&in);
    bg_relay_fetch *fetch = *found = bg_map_get(&relays->fetches, BG_KEY(label->fetch));
    if (!fetch)
        return bg_fail(err, BARGE_INTERRUPTED, "the part is no longer wanted");
    uint64_t size = offer->header.size;
    if (in.failed || label->offset >= fetch->table->size ||
        (size && size != bg_min(fetch->part_size, fetch->table->size - label->offset)))
        return bg_fail(err, BARGE_INVALID_INPUT, "that part was not asked for");
    return BARGE_OK;
}

barge_status bg_admit_part(void *relays, const bg_offer *offer, bg_device **device,
                           barge_error *err)
{
    bg_part_label label;
    bg_relay_fetch *fetch;
    BG_TRY(find_fetch(relays, offer, &label, &fetch, err));
    *device = fetch->table->home;
    return BARGE_OK;
}

static void probe_came(bg_relay_fetch *fetch)
{
    bg_time now = bg_now();
    uint64_t parts = (fetch->received - fetch->measured_from) / fetch->part_size;
    if ((now - fetch->probed_at) * SLOWER * parts < now - fetch->measured_since)
        leave_source(fetch, fetch->probed, "is slow, or has stalled");
    else
        start_measuring(fetch);
}

void bg_deliver_part(void *relays, bg_offer *offer, bg_stored_table *bytes)
{
    bg_part_label label;
    bg_relay_fetch *fetch;
    barge_error error;
    if (find_fetch(relays, offer, &label, &fetch, &error) != BARGE_OK) {
        bg_offer_refuse(offer, &error);
        return;
    }
    bool is_from_source = strcmp(offer->peer, fetch->sources[fetch->source]) == 0;
    bool is_awaited_probe = label.is_probe && fetch->awaits_probe &&
                            strcmp(offer->peer, fetch->sources[fetch->probed]) == 0;
    /* A probe may bring the very part that is next, and then the table may end without its relay.
     */
    if (bytes && label.offset == fetch->received) {
        landed_part *part = BG_NEW(landed_part);
        part->bytes = bg_stored_pin(bytes);
        bg_list_append(&fetch->landed, &part->link);
        fetch->received += bytes->size;
        snprintf(fetch->path, sizeof fetch->path, "%s", bg_offer_path(offer));
        copy_next(fetch);
    }
    bg_offer_finish(offer, 0);
    if (bytes && is_awaited_probe)
        probe_came(fetch);
    else if (!bytes && !label.is_probe && is_from_source)
        leave_source(fetch, fetch->source + 1, "could not send a part");
}

void bg_relay_fetches_peer_down(bg_relays *relays, const char *peer)
{
    /* The sender's own link is not judged here: its offer is withdrawn with it. */
    BG_LIST_EACH (fetch, &relays->fetch_list, bg_relay_fetch, link)
        if (fetch->source + 1 < fetch->num_sources &&
            strcmp(fetch->sources[fetch->source], peer) == 0)
            leave_source(fetch, fetch->source + 1, "is down");
}
