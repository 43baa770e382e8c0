/* The side that asks. */
#include "daemon/pull.h"

#include "base/checked.h"

struct bg_pull {
    bg_daemon *daemon;
    bg_pull_lane lane;
    char *peer;
    bg_device *device;
    bg_writer label;
    bg_shipment question;
    bool is_asking;
    bg_timer timer;
    bg_pull_done *done; /* NULL once the pull has ended */
    void *owner;
};

bg_time bg_pull_deadline(const bg_fetch_request *request)
{
    bg_time span;
    return bg_add(request->timeout, BG_PULL_GRACE, &span) ? bg_after(span) : BG_NEVER;
}

static void free_pull(bg_pull *pull)
{
    bg_shipment_release(&pull->question);
    bg_writer_free(&pull->label);
    free(pull->peer);
    free(pull);
}

void bg_pull_cancel(bg_pull *pull)
{
    pull->done = NULL;
    bg_timer_stop(&pull->timer);
    bg_map_remove(&pull->daemon->pulls, BG_KEY(pull->lane.id));
    if (pull->is_asking)
        bg_transfer_cancel(&pull->question.transfer);
    else
        free_pull(pull);
}

static void finish(bg_pull *pull, bg_item *item, uint64_t version, barge_error *error)
{
    bg_pull_done *done = pull->done;
    void *owner = pull->owner;
    if (!item)
        bg_explain(error, error->status, "pulling from %s", bg_quote(pull->peer).text);
    bg_pull_cancel(pull);
    done(owner, item, version, error);
}

static void asked(bg_transfer *transfer, const bg_outcome *outcome)
{
    bg_pull *pull = BG_CONTAINER(transfer, bg_pull, question.transfer);
    barge_error error = outcome->error;
    pull->is_asking = false;
    /* A question whose fate is unknown has lost no data. */
    if (error.status == BARGE_DATA_LOST)
        bg_error_set(&error, BARGE_PEER_UNAVAILABLE, "the peer has restarted");
    if (!pull->done)
        free_pull(pull);
    else if (error.status != BARGE_OK)
        finish(pull, NULL, 0, &error);
}

static void timed_out(bg_timer *timer)
{
    bg_pull *pull = BG_CONTAINER(timer, bg_pull, timer);
    bg_peer_info peer = {.problem = "it was removed"};
    barge_error error;
    if (bg_net_find_peer(pull->daemon->net, pull->peer, &peer) && peer.is_up)
        bg_error_set(&error, BARGE_TIMEOUT, "the table did not arrive in time");
    else
        bg_error_set(&error, BARGE_PEER_UNAVAILABLE, "the peer is down: %s", peer.problem);
    finish(pull, NULL, 0, &error);
}

bg_pull *bg_pull_ask(bg_daemon *daemon, const bg_fetch_request *request, bg_device *device,
                     bg_pull_done *done, void *owner)
{
    bg_pull *pull = BG_NEW(bg_pull);
    *pull = (bg_pull){daemon,        {0, ++daemon->last_pull}, bg_duplicate_text(request->source),
                      device,        .is_asking = true,        .done = done,
                      .owner = owner};
    bg_put_u64(&pull->label, pull->lane.id);
    bg_put_fetch_request(&pull->label, request);
    bg_map_put(&daemon->pulls, BG_KEY(pull->lane.id), pull);
    bg_time deadline = bg_pull_deadline(request);
    pull->question.transfer =
        (bg_transfer){.peer = pull->peer,
                      .header = {BG_TRANSFER_PULL, BG_KEY(pull->lane), bg_written(&pull->label)},
                      .deadline = deadline,
                      .done = asked};
    bg_shipment_send(daemon, &pull->question, NULL);
    bg_timer_start(daemon->loop, &pull->timer, deadline, timed_out);
    return pull;
}

/* Leaves `label` after the id. */
static barge_status find_pull(const bg_daemon *daemon, const bg_offer *offer, bg_reader *label,
                              bg_pull **pull, barge_error *err)
{
    *label = bg_read(offer->header.label);
    uint64_t id = bg_get_u64(label);
    *pull = bg_map_get(&daemon->pulls, BG_KEY(id));
    if (!*pull || strcmp((*pull)->peer, offer->peer) != 0)
        return bg_fail(err, BARGE_INTERRUPTED, "the table is no longer wanted");
    return BARGE_OK;
}

static barge_status admit_answer(bg_daemon *daemon, const bg_offer *offer, bg_device **device,
                                 barge_error *err)
{
    bg_reader label;
    bg_pull *pull;
    BG_TRY(find_pull(daemon, offer, &label, &pull, err));
    *device = pull->device;
    return BARGE_OK;
}

static void deliver_answer(bg_daemon *daemon, bg_offer *offer, bg_item *item)
{
    bg_reader label;
    bg_pull *pull;
    barge_error error;
    if (find_pull(daemon, offer, &label, &pull, &error) != BARGE_OK) {
        bg_offer_refuse(offer, &error);
        return;
    }
    uint64_t version = bg_get_u64(&label);
    barge_status status = bg_get_status(&label, &error);
    if (status == BARGE_OK && !item)
        status = bg_fail(&error, BARGE_INVALID_INPUT, "the answer has no table");
    if (status == BARGE_OK) {
        daemon->totals.tables_received++;
        daemon->totals.bytes_received += item->size;
    }
    bg_offer_finish(offer, 0);
    finish(pull, status == BARGE_OK ? item : NULL, version, &error);
}

const bg_receiver bg_pulled_receiver = {admit_answer, deliver_answer};
