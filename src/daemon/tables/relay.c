#include "daemon/tables/relay.h"

#include "base/checked.h"
#include "daemon/tables/table_transfer.h"

/* Long enough for a later destination to notice that its own relay has stalled, and come here. */
#define LINGER (3 * BG_SECOND)
#define PART_LIFE (120 * BG_SECOND)
/* Far more than every later destination's window. */
#define MAX_PARTS 4096

struct bg_relay {
    bg_relays *relays;
    bg_link link;
    bg_relay_id broadcast;
    bg_stored_table *table;
    uint64_t served;
    bg_list waiting, sending; /* parts */
    bool has_begun, lingers;
    bg_timer idle;
};

typedef struct part {
    bg_service *service;
    bg_relay *relay; /* NULL once that has closed */
    bg_link link;
    bg_part_label asked;
    bg_writer label;
    bg_own_sequence sequence;
    bg_table_transfer sent;
    char peer[];
} part;

bg_relay_id bg_relay_new_id(bg_relays *relays)
{
    return (bg_relay_id){.incarnation = bg_net_incarnation(relays->service->net),
                         .serial = ++relays->last_serial};
}

static void free_part(part *each)
{
    bg_list_remove(&each->link);
    bg_writer_free(&each->label);
    free(each);
}

static void close_idle(bg_timer *timer)
{
    bg_relay_close(BG_CONTAINER(timer, bg_relay, idle));
}

/* A table that a relay still holds is shared, so whoever receives it here has to copy it. */
static void watch_idleness(bg_relay *relay)
{
    bool has_sent_all = relay->served == relay->table->size;
    bg_time at = relay->sending.count ? BG_NEVER : bg_after(has_sent_all ? 0 : LINGER);
    if (relay->lingers)
        bg_timer_start(relay->relays->service->loop, &relay->idle, at, close_idle);
}

static void send_part(part *each, bg_stored_table *table);

static void part_sent(bg_transfer *transfer, const bg_outcome *outcome)
{
    part *each = BG_CONTAINER(transfer, part, sent.transfer);
    bg_relay *relay = each->relay;
    uint64_t size = transfer->header.size;
    bool has_failed = outcome->error.status != BARGE_OK;
    bg_table_transfer_release(&each->sent);
    bg_list_remove(&each->link);
    each->service->totals.bytes_sent += has_failed ? 0 : size;
    if (relay) {
        if (!has_failed && !each->asked.is_probe)
            relay->served = bg_max(relay->served, each->asked.offset + size);
        watch_idleness(relay);
    }
    if (has_failed && size)
        send_part(each, NULL);
    else
        free_part(each);
}

/* With no table, it says that the part will not come. */
static void send_part(part *each, bg_stored_table *table)
{
    bg_list_remove(&each->link);
    if (!each->service->net) {
        free_part(each);
        return;
    }
    if (table)
        bg_list_append(&each->relay->sending, &each->link);
    else
        each->relay = NULL;
    each->sent = (bg_table_transfer){.transfer = {.peer = each->peer,
                                                  .header = {.kind = BG_TRANSFER_PART,
                                                             .sequence = BG_KEY(each->sequence),
                                                             .label = bg_written(&each->label)},
                                                  .deadline = bg_after(table ? PART_LIFE : LINGER),
                                                  .done = part_sent}};
    bg_table_transfer_send_part(each->service->net, &each->sent, table, each->asked.offset,
                                table ? each->asked.size : 0);
}

bg_relay *bg_relay_open(bg_relays *relays, bg_relay_id broadcast, bg_stored_table *table)
{
    /* A table that was refused after it had arrived may be offered again. */
    bg_relay *earlier = bg_map_get(&relays->by_broadcast, BG_KEY(broadcast));
    if (earlier && earlier->lingers)
        bg_relay_close(earlier);
    bg_relay *relay = BG_NEW(bg_relay);
    *relay = (bg_relay){.relays = relays, .broadcast = broadcast, .table = bg_stored_retain(table)};
    bg_map_put(&relays->by_broadcast, BG_KEY(broadcast), relay);
    bg_list_append(&relays->all, &relay->link);
    return relay;
}

static bool has_part(const bg_relay *relay, const bg_part_label *asked)
{
    return bg_within(asked->offset, asked->size, relay->table->size - relay->table->missing);
}

void bg_relay_advance(bg_relay *relay)
{
    BG_LIST_EACH (each, &relay->waiting, part, link)
        if (has_part(relay, &each->asked))
            send_part(each, relay->table);
}

bool bg_relay_has_begun(const bg_relay *relay)
{
    return relay->has_begun;
}

uint64_t bg_relay_bytes_served(const bg_relay *relay)
{
    return relay->served;
}

void bg_relay_close(bg_relay *relay)
{
    if (!relay)
        return;
    BG_LIST_EACH (each, &relay->waiting, part, link)
        send_part(each, NULL);
    BG_LIST_EACH (each, &relay->sending, part, link) {
        bg_list_remove(&each->link);
        each->relay = NULL;
        /* To cancel a part that is moving could cost the link. */
        if (!bg_transfer_is_moving(&each->sent.transfer))
            bg_table_transfer_withdraw(&each->sent);
    }
    if (bg_map_get(&relay->relays->by_broadcast, BG_KEY(relay->broadcast)) == relay)
        bg_map_remove(&relay->relays->by_broadcast, BG_KEY(relay->broadcast));
    bg_list_remove(&relay->link);
    bg_timer_stop(&relay->idle);
    bg_stored_release(relay->table);
    free(relay);
}

void bg_relay_linger(bg_relay *relay)
{
    relay->lingers = true;
    watch_idleness(relay);
}

static barge_status find_relay(bg_relays *relays, const bg_offer *offer, bg_part_label *asked,
                               bg_relay **found, barge_error *err)
{
    bg_reader in = bg_read(offer->header.label);
    *asked = bg_get_part_label(&in);
    bg_relay *relay = *found = bg_map_get(&relays->by_broadcast, BG_KEY(asked->broadcast));
    if (!relay)
        return bg_fail(err, BARGE_PEER_UNAVAILABLE, "that table is not relayed here");
    if (in.failed || !asked->size || !bg_within(asked->offset, asked->size, relay->table->size) ||
        relay->waiting.count + relay->sending.count >= MAX_PARTS)
        return bg_fail(err, BARGE_INVALID_INPUT, "that part is not on offer");
    if (asked->is_probe && !has_part(relay, asked))
        return bg_fail(err, BARGE_NO_SPACE, "that part has not arrived here either");
    return BARGE_OK;
}

void bg_relay_serve(bg_relays *relays, bg_offer *offer)
{
    bg_part_label asked;
    bg_relay *relay;
    barge_error error;
    if (find_relay(relays, offer, &asked, &relay, &error) != BARGE_OK) {
        bg_offer_refuse(offer, &error);
        return;
    }
    size_t peer_size = strlen(offer->peer) + 1;
    part *each = bg_alloc(1, sizeof *each + peer_size);
    *each = (part){.service = relays->service,
                   .relay = relay,
                   .asked = asked,
                   .sequence = bg_part_sequence(BG_TRANSFER_PART, asked.fetch)};
    memcpy(each->peer, offer->peer, peer_size);
    bg_put_part_label(&each->label, &asked);
    bg_offer_finish(offer, 0);
    relay->has_begun = true;
    bg_list_append(&relay->waiting, &each->link);
    bg_relay_advance(relay);
    watch_idleness(relay);
}

void bg_relays_peer_down(bg_relays *relays, const char *peer)
{
    BG_LIST_EACH (relay, &relays->all, bg_relay, link) {
        BG_LIST_EACH (each, &relay->waiting, part, link)
            if (strcmp(each->peer, peer) == 0)
                free_part(each);
        BG_LIST_EACH (each, &relay->sending, part, link)
            if (strcmp(each->peer, peer) == 0)
                bg_transfer_cancel(&each->sent.transfer);
    }
}

void bg_relays_stop(bg_relays *relays)
{
    BG_LIST_EACH (relay, &relays->all, bg_relay, link)
        if (relay->lingers)
            bg_relay_close(relay);
}
