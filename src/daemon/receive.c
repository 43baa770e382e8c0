#include "daemon/receive.h"

#include "daemon/consignment.h"
#include "daemon/drain.h"
#include "daemon/pull.h"
#include "daemon/shuffle.h"
#include "interop/data.h"

typedef struct arrival {
    bg_daemon *daemon;
    bg_offer *offer;
    const bg_receiver *receiver;
    bg_link held;
    bg_timer patience;
    bg_room room;
    bg_item *item; /* pinned */
    bool is_counted;
    bg_job check;
    barge_error *verdict;
} arrival;

static barge_status admit_table(bg_daemon *daemon, const bg_offer *offer, bg_device **device,
                                barge_error *err)
{
    (void)device;
    const char *name;
    uint64_t keep;
    BG_TRY(bg_get_table_label(offer->header.label, &name, &keep, err));
    if (!offer->header.manifest.size)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table has no manifest");
    return bg_store_admit(daemon->store, err);
}

static void deliver_table(bg_daemon *daemon, bg_offer *offer, bg_item *item)
{
    const char *name;
    uint64_t keep;
    bg_get_table_label(offer->header.label, &name, &keep, NULL);
    daemon->totals.tables_received++;
    daemon->totals.bytes_received += item->size;
    bg_offer_finish(offer, bg_names_append(&daemon->names, name, item, offer->peer, 0, keep));
}

static void drop_trial(bg_daemon *daemon, bg_offer *offer, bg_item *item)
{
    (void)daemon, (void)item;
    bg_offer_finish(offer, 0);
}

static const bg_receiver *receiver_of(uint8_t kind)
{
    static const bg_receiver tables = {admit_table, deliver_table};
    static const bg_receiver trials = {admit_table, drop_trial};
    switch (kind) {
    case BG_TRANSFER_TABLE:
        return &tables;
    case BG_TRANSFER_TRIAL:
        return &trials;
    case BG_TRANSFER_PULL:
        return &bg_pull_receiver;
    case BG_TRANSFER_PULLED:
        return &bg_pulled_receiver;
    case BG_TRANSFER_SHUFFLE:
        return &bg_shuffle_receiver;
    default:
        return NULL;
    }
}

static void end(arrival *of)
{
    bg_list_remove(&of->held);
    bg_timer_stop(&of->patience);
    bg_room_cancel(&of->room);
    bg_item_unpin(of->item);
    if (of->is_counted) {
        of->daemon->num_arriving--;
        bg_drain_recheck(of->daemon);
    }
    free(of->verdict);
    free(of);
}

static void refuse(arrival *of, const barge_error *why)
{
    bg_offer_refuse(of->offer, why);
    end(of);
}

static void withdrawn(bg_offer *offer)
{
    end(offer->user);
}

static void hand_on(arrival *of, const barge_error *verdict)
{
    if (verdict->status != BARGE_OK) {
        refuse(of, verdict);
        return;
    }
    of->receiver->deliver(of->daemon, of->offer, of->item);
    end(of);
}

static barge_status validate(const bg_item *item, barge_validation level, barge_error *err)
{
    return bg_validate(&item->manifest, bg_item_device(item), bg_item_data(item), level, err);
}

static void check_content(bg_job *job)
{
    arrival *of = BG_CONTAINER(job, arrival, check);
    of->verdict->status = validate(of->item, BARGE_VALIDATE_FULL, of->verdict);
}

static void content_checked(bg_job *job)
{
    arrival *of = BG_CONTAINER(job, arrival, check);
    hand_on(of, of->verdict);
}

static void arrived(bg_offer *offer)
{
    arrival *of = offer->user;
    if (of->item && of->daemon->settings.validate == BARGE_VALIDATE_FULL) {
        of->verdict = BG_NEW(barge_error);
        bg_job_start(of->daemon->loop, &of->check, check_content, content_checked);
        return;
    }
    barge_error verdict;
    verdict.status = of->item ? validate(of->item, BARGE_VALIDATE_BOUNDS, &verdict) : BARGE_OK;
    hand_on(of, &verdict);
}

static void got_room(bg_room *room, bg_item *item, const barge_error *error)
{
    arrival *of = BG_CONTAINER(room, arrival, room);
    barge_error unfit;
    of->item = item;
    if (!item && !of->daemon->net)
        return; /* the sender tries again when this daemon is back */
    if (!item || bg_item_seal(item, of->offer->header.manifest, &unfit) != BARGE_OK) {
        refuse(of, item ? &unfit : error);
        return;
    }
    of->is_counted = true;
    of->daemon->num_arriving++;
    bg_offer_accept(of->offer, bg_item_span(item));
}

static barge_status find_room(arrival *of, barge_error *err)
{
    bg_daemon *daemon = of->daemon;
    const bg_transfer_header *header = &of->offer->header;
    if (!of->receiver)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the peer is Barge %s, which does not know parcels of kind %u; upgrade it",
                       BARGE_VERSION, header->kind);
    bg_need need = {.size = header->size};
    if (of->receiver->admit)
        BG_TRY(of->receiver->admit(daemon, of->offer, &need.device, err));
    if (!header->manifest.size && !header->size) {
        bg_offer_accept(of->offer, (bg_place){0});
        return BARGE_OK;
    }
    if (!need.device)
        BG_TRY(bg_store_match_device(daemon->store, header->device, &need.device, err));
    need.sharing = bg_daemon_sharing(daemon, need.device, of->offer->peer, false);
    bg_item *item = bg_room_try(daemon->store, &need);
    of->room = (bg_room){need, of->offer->deadline, got_room};
    if (item)
        got_room(&of->room, item, NULL);
    else
        bg_room_ask(daemon->store, &of->room);
    return BARGE_OK;
}

static void take_up(arrival *of)
{
    barge_error error;
    bg_list_remove(&of->held);
    bg_timer_stop(&of->patience);
    if (find_room(of, &error) != BARGE_OK)
        refuse(of, &error);
}

static const barge_error draining = {BARGE_PEER_UNAVAILABLE,
                                     "the peer is draining, and takes no tables"};

static void held_too_long(bg_timer *timer)
{
    refuse(BG_CONTAINER(timer, arrival, patience), &draining);
}

static barge_status hindrance(bg_offer *offer, barge_error *err)
{
    const arrival *of = offer->user;
    return of->held.list ? bg_error_copy(err, &draining) : bg_room_hindrance(&of->room, err);
}

void bg_receive_offer(void *daemon, bg_offer *offer)
{
    arrival *made = BG_NEW(arrival);
    *made = (arrival){daemon, offer, receiver_of(offer->header.kind)};
    offer->user = made;
    offer->arrived = arrived;
    offer->withdrawn = withdrawn;
    offer->hindrance = hindrance;
    /* A draining daemon leaves a table with its sender, who can deliver it after the restart. But
     * not while it has tables to send itself, or two of them would wait for each other. */
    bg_daemon *self = daemon;
    if (self->state == BG_SERVING || self->num_sends || offer->header.kind != BG_TRANSFER_TABLE) {
        take_up(made);
        return;
    }
    bg_list_append(&self->held_offers, &made->held);
    bg_timer_start(self->loop, &made->patience, offer->deadline, held_too_long);
}

void bg_receive_resume(bg_daemon *daemon)
{
    while (daemon->held_offers.first)
        take_up(BG_ITEM(daemon->held_offers.first, arrival, held));
}
