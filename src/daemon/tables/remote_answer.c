#include "daemon/tables/remote_answer.h"

#include "daemon/tables/catalog.h"
#include "daemon/tables/lookup.h"
#include "daemon/tables/table_transfer.h"
#include "net/transfer/question.h"
#include "store/slicer.h"

typedef struct remote_answer {
    bg_service *service;
    bg_link link; /* while it waits for the table */
    char *peer;
    bg_incarnation incarnation;
    bg_fetch_request *request;
    bg_time deadline;
    bg_lookup lookup;
    bg_forgetting forgetting;
    bg_answer_label found;
    bg_writer report;
    bg_own_sequence sequence;
    bg_writer label;
    bg_table_transfer sent;
} remote_answer;

static void free_answer(remote_answer *answer)
{
    bg_lookup_cancel(&answer->lookup);
    bg_list_remove(&answer->link);
    bg_writer_free(&answer->label);
    bg_writer_free(&answer->report);
    bg_fetch_request_free(answer->request);
    free(answer->peer);
    free(answer);
}

static void send_answer(remote_answer *answer, bg_stored_table *table, const barge_error *error);

static void answer_sent(bg_transfer *transfer, const bg_outcome *outcome)
{
    remote_answer *answer = BG_CONTAINER(transfer, remote_answer, sent.transfer);
    bool had_table = answer->sent.table != NULL, had_result = had_table || answer->report.size;
    barge_error error = outcome->error;
    if (had_table && error.status == BARGE_OK) {
        answer->service->totals.tables_sent++;
        answer->service->totals.bytes_sent += answer->sent.table->size;
    }
    bg_table_transfer_release(&answer->sent);
    /* The asker's client learns why the table could not come, such as a lack of memory there. */
    answer->report.size = 0;
    if (had_result && error.status != BARGE_OK && error.status != BARGE_INTERRUPTED)
        send_answer(answer, NULL, &error);
    else
        free_answer(answer);
}

static void send_answer(remote_answer *answer, bg_stored_table *table, const barge_error *error)
{
    if (!answer->service->net) {
        free_answer(answer);
        return;
    }
    answer->label.size = 0;
    bg_put_answer_label(&answer->label, &answer->found);
    bg_put_status(&answer->label, table ? NULL : error);
    if (!error && answer->report.size)
        bg_put_raw(&answer->label, answer->report.data, answer->report.size);
    answer->sent = (bg_table_transfer){
        .transfer = {.peer = answer->peer,
                     .header = {.kind = BG_TRANSFER_GET_ANSWER,
                                .sequence = BG_KEY(answer->sequence),
                                .label = bg_written(&answer->label)},
                     .deadline = table || !error ? answer->deadline : bg_after(BG_ANSWER_GRACE),
                     .done = answer_sent}};
    bg_table_transfer_send(answer->service->net, &answer->sent, table);
}

static void sliced(void *owner, bg_stored_table *table, const barge_error *error)
{
    send_answer(owner, table, error);
    bg_stored_unpin(table);
}

static void found(bg_lookup *lookup, bg_entry *entry, const barge_error *error)
{
    remote_answer *answer = BG_CONTAINER(lookup, remote_answer, lookup);
    const barge_selection *selection = &answer->request->selection;
    bg_list_remove(&answer->link);
    answer->found.version = entry ? entry->version : 0;
    /* A damaged table is not sealed. The slicer says what is wrong with it. */
    if (!entry ||
        (!selection->columns && !selection->has_rows && bg_stored_is_sealed(entry->table)))
        send_answer(answer, entry ? entry->table : NULL, error);
    else
        bg_slicer_select(entry->table, selection,
                         (bg_slicer_order){.device = entry->table->home,
                                           .deadline = answer->deadline,
                                           .done = sliced,
                                           .owner = answer});
}

static void forgotten(bg_forgetting *forgetting, const barge_error *error)
{
    send_answer(BG_CONTAINER(forgetting, remote_answer, forgetting), NULL, error);
}

static void serve(bg_remote_answers *answers, remote_answer *answer,
                  const bg_remote_get_label *asked)
{
    barge_error error;
    if (asked->action == BG_REMOTE_GET) {
        bg_list_append(&answers->waiting, &answer->link);
        bg_lookup_start(answers->service, &answer->lookup, answer->request);
    } else if (asked->action == BG_REMOTE_DROP) {
        answer->found.version = bg_catalog_drop(answers->service, asked);
        answer->forgetting.done = forgotten;
        bg_await_forgetting(answers->service, &answer->forgetting);
    } else if (asked->action == BG_REMOTE_FIND_PRESENT) {
        answer->found.version = bg_service_is_present(answers->service, asked->request.name);
        send_answer(answer, NULL, NULL);
    } else if (asked->action == BG_REMOTE_LIST_SHUFFLES) {
        answers->list_shuffles(answers, asked, &answer->report);
        send_answer(answer, NULL, NULL);
    } else {
        bool has_failed = bg_catalog_list(answers->service, asked, true, &answer->report, &error);
        send_answer(answer, NULL, has_failed ? &error : NULL);
    }
}

/* Returns false if the label is malformed. */
static bool start_answer(bg_remote_answers *answers, const bg_offer *offer, bg_bytes label)
{
    bg_reader in = bg_read(label);
    bg_remote_get_label asked = bg_get_remote_get_label(&in);
    if (!in.failed) {
        remote_answer *answer = BG_NEW(remote_answer);
        *answer = (remote_answer){.service = answers->service,
                                  .peer = bg_duplicate_text(offer->peer),
                                  .incarnation = offer->incarnation,
                                  .request = bg_fetch_request_copy(&asked.request),
                                  .deadline = bg_last_moment(bg_after(asked.request.timeout)),
                                  .lookup.done = found,
                                  .found.id = asked.id,
                                  .sequence = bg_remote_get_sequence(asked.id)};
        serve(answers, answer, &asked);
    }
    free((void *)asked.request.selection.columns);
    return !in.failed;
}

static bool start_answers(bg_remote_answers *answers, const bg_offer *offer)
{
    if (offer->header.kind == BG_TRANSFER_GET)
        return start_answer(answers, offer, offer->header.label);
    for (bg_reader in = bg_read(offer->header.label); in.left;)
        if (!start_answer(answers, offer, bg_get_bytes(&in)))
            return false;
    return true;
}

static void deliver_question(void *owner, bg_offer *offer, bg_stored_table *table)
{
    (void)table;
    bg_remote_answers *answers = owner;
    answers->service->totals.peer_requests++;
    if (answers->service->net && start_answers(answers, offer))
        bg_offer_finish(offer, 0);
    else
        bg_offer_refuse(offer, &(barge_error){.status = BARGE_INVALID_INPUT,
                                              .message = "the pull cannot be served"});
}

const bg_offer_handler bg_get_handler = {.deliver = deliver_question};

void bg_remote_answers_forget(bg_remote_answers *answers, const char *peer, bg_incarnation current)
{
    BG_LIST_EACH (answer, &answers->waiting, remote_answer, link)
        if (!peer || (answer->incarnation != current && strcmp(answer->peer, peer) == 0))
            free_answer(answer);
}
