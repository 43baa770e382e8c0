#include "daemon/tables/receive.h"

#include "daemon/tables/table_transfer.h"
#include "interop/data.h"
#include "store/publish.h"
#include "store/reservation.h"

typedef struct receiving {
    bg_service *service;
    bg_relays *relays;
    bg_offer *offer;
    const bg_offer_handler *handler;
    void *owner;
    bg_link held, in_tables;
    bg_timer patience; /* while it is held, or waits for a place in its name */
    bg_device *device;
    bg_publication publication;
    bg_reservation reservation;
    bg_reserved block;
    bg_stored_table *table; /* pinned, once it has memory */
    bg_relay_fetch *fetch;
    bg_job check;
    barge_error *verdict;
} receiving;

static barge_status admit_table(void *owner, const bg_offer *offer, bg_device **device,
                                barge_error *err)
{
    (void)device;
    bg_reader in = bg_read(offer->header.label);
    bg_table_label label = bg_get_table_label(&in);
    if (in.failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table's label is malformed");
    BG_TRY(bg_check_name(label.name, err));
    if (!offer->header.manifest.size)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table has no manifest");
    const bg_store *store = ((bg_service *)owner)->store;
    BG_TRY(bg_publication_check(store, &label, err));
    return bg_store_admit(store, err);
}

static void deliver_trial(void *owner, bg_offer *offer, bg_stored_table *table)
{
    (void)owner, (void)table;
    bg_offer_finish(offer, 0);
}

static void deliver_part_request(void *relays, bg_offer *offer, bg_stored_table *table)
{
    (void)table;
    bg_relay_serve(relays, offer);
}

const bg_offer_handler bg_part_handler = {
    .admit = bg_admit_part, .deliver = bg_deliver_part, .is_part = true};
const bg_offer_handler bg_part_request_handler = {.deliver = deliver_part_request};
const bg_offer_handler bg_table_handler = {.admit = admit_table};
const bg_offer_handler bg_trial_handler = {.admit = admit_table, .deliver = deliver_trial};

static void let_go_of_table(receiving *incoming)
{
    if (!incoming->table)
        return;
    bg_stored_unpin(BG_TAKE(incoming->table));
    bg_service_count_down(incoming->service, &incoming->service->num_arriving);
}

static void end(receiving *incoming)
{
    bg_list_remove(&incoming->held);
    bg_list_remove(&incoming->in_tables);
    bg_timer_stop(&incoming->patience);
    bg_reservation_cancel(&incoming->reservation);
    bg_publication_cancel(&incoming->publication);
    bg_relay_fetch_cancel(incoming->fetch);
    let_go_of_table(incoming);
    free(incoming->verdict);
    free(incoming);
}

static void refuse(receiving *incoming, const barge_error *why)
{
    bg_offer_refuse(incoming->offer, why);
    end(incoming);
}

static void withdrawn(bg_offer *offer)
{
    end(offer->user);
}

static void published(bg_publication *publication, uint64_t version, const barge_error *error)
{
    receiving *incoming = BG_CONTAINER(publication, receiving, publication);
    if (error) {
        refuse(incoming, error);
        return;
    }
    incoming->service->totals.tables_received++;
    incoming->service->totals.bytes_received += incoming->table->size;
    bg_offer_finish(incoming->offer, version);
    end(incoming);
}

static void hand_on(receiving *incoming, const barge_error *verdict)
{
    if (verdict->status != BARGE_OK) {
        refuse(incoming, verdict);
    } else if (incoming->handler->deliver) {
        incoming->handler->deliver(incoming->owner, incoming->offer, incoming->table);
        end(incoming);
    } else if (bg_publish(&incoming->publication, incoming->table)) {
        /* The tables behind it can then share its sync. */
        bg_offer_step_aside(incoming->offer);
    }
}

static barge_status validate(const bg_stored_table *table, barge_validation level, barge_error *err)
{
    return bg_validate(&table->manifest, bg_stored_device(table), bg_stored_data(table), level,
                       err);
}

static void check_content(bg_job *job)
{
    receiving *incoming = BG_CONTAINER(job, receiving, check);
    incoming->verdict->status = validate(incoming->table, BARGE_VALIDATE_FULL, incoming->verdict);
}

static void content_checked(bg_job *job)
{
    receiving *incoming = BG_CONTAINER(job, receiving, check);
    hand_on(incoming, incoming->verdict);
}

static void arrived(bg_offer *offer)
{
    receiving *incoming = offer->user;
    const bg_stored_table *table = incoming->handler->is_part ? NULL : incoming->table;
    if (table && incoming->service->settings.validate == BARGE_VALIDATE_FULL) {
        incoming->verdict = BG_NEW(barge_error);
        bg_job_start(incoming->service->loop, &incoming->check, check_content, content_checked);
        return;
    }
    barge_error verdict;
    verdict.status = table ? validate(table, BARGE_VALIDATE_BOUNDS, &verdict) : BARGE_OK;
    hand_on(incoming, &verdict);
}

static void reserve(receiving *incoming);

static void fetched(void *owner, const char *path)
{
    receiving *incoming = owner;
    incoming->fetch = NULL;
    if (path) {
        bg_offer_accept_filled(incoming->offer, bg_stored_place(incoming->table), path);
        return;
    }
    /* Parts of that block may still be on their way to later destinations. */
    incoming->publication.label.route = (bg_route){0};
    let_go_of_table(incoming);
    reserve(incoming);
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    receiving *incoming = BG_CONTAINER(reservation, receiving, reservation);
    bg_stored_table *table = incoming->block.table;
    barge_error unfit;
    /* A daemon that is stopping does not refuse, so that the sender tries again when it is back. */
    if (!table && !incoming->service->net)
        return;
    if (!table || (!incoming->handler->is_part &&
                   bg_stored_seal(table, incoming->offer->header.manifest, &unfit) != BARGE_OK)) {
        bg_stored_unpin(table);
        refuse(incoming, table ? &unfit : error);
        return;
    }
    incoming->table = table;
    incoming->service->num_arriving++;
    const bg_route *route = &incoming->publication.label.route;
    if (route->broadcast.serial && incoming->service->net)
        incoming->fetch = bg_relay_fetch_start(incoming->relays, route, incoming->offer->peer,
                                               table, fetched, incoming);
    if (!incoming->fetch)
        bg_offer_accept(incoming->offer, bg_stored_place(table));
}

static void reserve(receiving *incoming)
{
    const bg_service *service = incoming->service;
    bg_offer *offer = incoming->offer;
    bg_device *device = incoming->device;
    barge_error error;
    bg_timer_stop(&incoming->patience);
    if (!offer->header.manifest.size && !offer->header.size) {
        bg_offer_accept(offer, (bg_place){0});
        return;
    }
    if (!device && bg_store_match_device(service->store, offer->header.device, &device, &error)) {
        refuse(incoming, &error);
        return;
    }
    incoming->block =
        (bg_reserved){.size = offer->header.size,
                      .sharing = bg_service_sharing(service, device, offer->peer, false)};
    incoming->reservation = (bg_reservation){.device = device,
                                             .blocks = &incoming->block,
                                             .num_blocks = 1,
                                             .deadline = offer->deadline,
                                             .is_optional = incoming->handler->is_part,
                                             .done = reserved};
    bg_reservation_start(service->store, &incoming->reservation);
}

static void admitted(bg_publication *publication)
{
    reserve(BG_CONTAINER(publication, receiving, publication));
}

static const barge_error draining = {.status = BARGE_PEER_UNAVAILABLE,
                                     .message = "the peer is draining, and takes no tables"};

static barge_status hindrance(bg_offer *offer, barge_error *err)
{
    const receiving *incoming = offer->user;
    if (incoming->held.list)
        return bg_error_copy(err, &draining);
    BG_TRY(bg_publication_hindrance(&incoming->publication, err));
    return bg_reservation_hindrance(&incoming->reservation, err);
}

static void waited_too_long(bg_timer *timer)
{
    receiving *incoming = BG_CONTAINER(timer, receiving, patience);
    barge_error why;
    hindrance(incoming->offer, &why);
    refuse(incoming, &why);
}

/* A table stays with its sender until its name has a place for it, and takes no memory here. */
static bool find_place(receiving *incoming)
{
    bg_service *service = incoming->service;
    bg_reader in = bg_read(incoming->offer->header.label);
    incoming->publication = (bg_publication){.label = bg_get_table_label(&in),
                                             .sender = incoming->offer->peer,
                                             .admitted = admitted,
                                             .done = published};
    return bg_publication_start(service->store, &service->names, &incoming->publication);
}

static void take_up(receiving *incoming)
{
    const bg_offer_handler *handler = incoming->handler;
    barge_error error;
    bg_list_remove(&incoming->held);
    if (handler->admit &&
        handler->admit(incoming->owner, incoming->offer, &incoming->device, &error))
        refuse(incoming, &error);
    else if (handler->deliver || find_place(incoming))
        reserve(incoming);
    else
        bg_timer_start(incoming->service->loop, &incoming->patience, incoming->offer->deadline,
                       waited_too_long);
}

void bg_receive(bg_receiver *receiver, bg_offer *offer, const bg_offer_handler *handler,
                void *owner)
{
    bg_service *service = receiver->service;
    receiving *incoming = BG_NEW(receiving);
    *incoming = (receiving){.service = service,
                            .relays = receiver->relays,
                            .offer = offer,
                            .handler = handler,
                            .owner = owner};
    offer->user = incoming;
    offer->arrived = arrived;
    offer->withdrawn = withdrawn;
    offer->hindrance = hindrance;
    if (!handler->deliver)
        bg_list_append(&receiver->tables, &incoming->in_tables);
    /* A draining daemon leaves a table with its sender, who can deliver it after the restart. But
     * not while it has tables to send itself, or two of them would wait for each other. */
    if (service->state == BG_SERVING || service->num_sends ||
        offer->header.kind != BG_TRANSFER_TABLE) {
        take_up(incoming);
        return;
    }
    bg_list_append(&receiver->held, &incoming->held);
    bg_timer_start(service->loop, &incoming->patience, offer->deadline, waited_too_long);
}

bg_progress bg_arrival_progress(const bg_receiver *receiver, const char *name)
{
    BG_LIST_EACH (incoming, &receiver->tables, receiving, in_tables)
        if (incoming->table && strcmp(incoming->publication.label.name, name) == 0)
            return (bg_progress){.done = incoming->fetch
                                             ? bg_relay_fetch_bytes_filled(incoming->fetch)
                                             : bg_offer_bytes_moved(incoming->offer),
                                 .total = incoming->table->size};
    return (bg_progress){0};
}

void bg_receiver_resume(bg_receiver *receiver)
{
    while (receiver->held.first)
        take_up(BG_ITEM(receiver->held.first, receiving, held));
}
