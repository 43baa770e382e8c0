/* The side that has the table. */
#include "daemon/extract.h"
#include "daemon/lookup.h"
#include "daemon/pull.h"

typedef struct answer {
    bg_daemon *daemon;
    bg_link link; /* while it waits for the table */
    char *peer;
    bg_incarnation incarnation;
    uint8_t *question;
    bg_pull_lane lane;
    bg_fetch_request request; /* over `question` */
    bg_time deadline;
    bg_lookup lookup;
    uint64_t version;
    bg_writer label;
    bg_shipment shipment;
} answer;

static void free_answer(answer *of)
{
    bg_lookup_cancel(&of->lookup);
    bg_list_remove(&of->link);
    bg_writer_free(&of->label);
    free((void *)of->request.selection.columns);
    free(of->question);
    free(of->peer);
    free(of);
}

static void send_answer(answer *of, bg_item *item, const barge_error *error);

static void answered(bg_transfer *transfer, const bg_outcome *outcome)
{
    answer *of = BG_CONTAINER(transfer, answer, shipment.transfer);
    bool had_table = of->shipment.item != NULL;
    barge_status status = outcome->error.status;
    if (had_table && status == BARGE_OK) {
        of->daemon->totals.tables_sent++;
        of->daemon->totals.bytes_sent += of->shipment.item->size;
    }
    barge_error error = outcome->error;
    bg_shipment_release(&of->shipment);
    /* The asker's client learns why the table could not come, such as a lack of room there. */
    if (had_table && status != BARGE_OK && status != BARGE_INTERRUPTED)
        send_answer(of, NULL, &error);
    else
        free_answer(of);
}

static void send_answer(answer *of, bg_item *item, const barge_error *error)
{
    if (!of->daemon->net) {
        free_answer(of);
        return;
    }
    of->label.size = 0;
    bg_put_u64(&of->label, of->lane.id);
    bg_put_u64(&of->label, of->version);
    bg_put_status(&of->label, item ? NULL : error);
    of->shipment = (bg_shipment){
        .transfer = {.peer = of->peer,
                     .header = {BG_TRANSFER_PULLED, BG_KEY(of->lane), bg_written(&of->label)},
                     .deadline = item ? of->deadline : bg_after(BG_PULL_GRACE),
                     .done = answered}};
    bg_shipment_send(of->daemon, &of->shipment, item);
}

static void extracted(void *owner, bg_item *item, const barge_error *error)
{
    send_answer(owner, item, error);
    bg_item_unpin(item);
}

static void found(bg_lookup *lookup, bg_entry *entry, const barge_error *error)
{
    answer *of = BG_CONTAINER(lookup, answer, lookup);
    const barge_selection *selection = &of->request.selection;
    bool is_part = selection->columns || selection->has_rows;
    bg_list_remove(&of->link);
    of->version = entry ? entry->version : 0;
    if (!entry || (!is_part && bg_item_is_sealed(entry->item)))
        send_answer(of, entry ? entry->item : NULL, error);
    else
        bg_extract_start(entry->item, &(bg_extract_order){entry->item->home, false, selection,
                                                          of->deadline, extracted, of});
}

static void deliver_question(bg_daemon *daemon, bg_offer *offer, bg_item *item)
{
    (void)item;
    bg_bytes label = offer->header.label;
    answer *made = BG_NEW(answer);
    made->daemon = daemon;
    made->peer = bg_duplicate_text(offer->peer);
    made->incarnation = offer->incarnation;
    made->question = bg_duplicate(label.data, label.size);
    bg_reader in = bg_read((bg_bytes){made->question, label.size});
    made->lane.id = bg_get_u64(&in);
    made->request = bg_get_fetch_request(&in);
    if (in.failed || made->request.mode != BG_FETCH_GET ||
        bg_check_name(made->request.name, NULL) != BARGE_OK || !daemon->net) {
        bg_offer_refuse(offer, &(barge_error){BARGE_INVALID_INPUT, "the pull cannot be served"});
        free_answer(made);
        return;
    }
    bg_offer_finish(offer, 0);
    made->deadline = bg_pull_deadline(&made->request);
    made->lookup.done = found;
    bg_list_append(&daemon->served_pulls, &made->link);
    bg_lookup_start(daemon, &made->lookup, &made->request);
}

const bg_receiver bg_pull_receiver = {NULL, deliver_question};

void bg_pulls_forget_earlier_lives(bg_daemon *daemon, const char *peer, bg_incarnation current)
{
    BG_LIST_EACH (of, &daemon->served_pulls, answer, link)
        if (of->incarnation != current && strcmp(of->peer, peer) == 0)
            free_answer(of);
}

void bg_pulls_stop_serving(bg_daemon *daemon)
{
    BG_LIST_EACH (of, &daemon->served_pulls, answer, link)
        free_answer(of);
}
