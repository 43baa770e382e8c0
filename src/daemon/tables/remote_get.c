#include "daemon/tables/remote_get.h"

#include "base/checked.h"
#include "base/details.h"
#include "daemon/tables/table_transfer.h"

/* One transfer that asks for several gets. It lasts until that has ended. */
typedef struct joint_question {
    bg_link link; /* while it is being gathered */
    bg_list members;
    bg_table_transfer sent;
    bg_own_sequence sequence;
    bg_writer label;
    char peer[];
} joint_question;

struct bg_remote_get {
    bg_remote_gets *gets;
    bg_question question; /* closed once the get has ended */
    bg_remote_get_label asked;
    bg_timer timer;
    bg_remote_get_done *done;
    void *owner;
    /* The transfer that asks. The get lasts until that has ended too. */
    bool is_sending;
    bg_table_transfer sent;
    bg_own_sequence sequence;
    bg_writer label;
    joint_question *joint; /* or the one that asks in its place */
    bg_link joint_link;
    char peer[];
};

static void free_if_over(bg_remote_get *get)
{
    if (get->is_sending || get->question.id)
        return;
    bg_writer_free(&get->label);
    free(get);
}

void bg_remote_get_cancel(bg_remote_get *get)
{
    bg_timer_stop(&get->timer);
    bg_question_close(&get->gets->questions, &get->question);
    if (get->is_sending)
        bg_transfer_cancel(&get->sent.transfer);
    bg_list_remove(&get->joint_link);
    if (get->joint && !get->joint->members.count)
        bg_transfer_cancel(&get->joint->sent.transfer);
    free_if_over(get);
}

static void finish(bg_remote_get *get, const bg_remote_result *result)
{
    bg_remote_get_done *done = get->done;
    void *owner = get->owner;
    bg_remote_get_cancel(get);
    done(owner, result);
}

static void fail(bg_remote_get *get, barge_error *error)
{
    static const char *const doings[] = {[BG_REMOTE_GET] = "pulling from",
                                         [BG_REMOTE_LIST] = "listing on",
                                         [BG_REMOTE_DROP] = "dropping on",
                                         [BG_REMOTE_FIND_PRESENT] = "asking",
                                         [BG_REMOTE_LIST_SHUFFLES] = "listing shuffles on"};
    bg_explain(error, error->status, "%s %s", doings[get->asked.action], bg_quote(get->peer).text);
    BG_CONCERNS(error, error->status, .node = get->peer);
    finish(get, &(bg_remote_result){.error = error});
}

static void question_sent(bg_transfer *transfer, const bg_outcome *outcome)
{
    bg_remote_get *get = BG_CONTAINER(transfer, bg_remote_get, sent.transfer);
    barge_error error = outcome->error;
    get->is_sending = false;
    bg_table_transfer_release(&get->sent);
    if (!get->question.id)
        free_if_over(get);
    else if (error.status == BARGE_DATA_LOST)
        bg_question_ask(&get->gets->questions, &get->question, get->peer, bg_now());
    else if (error.status != BARGE_OK)
        fail(get, &error);
}

static void joint_question_sent(bg_transfer *transfer, const bg_outcome *outcome)
{
    joint_question *joint = BG_CONTAINER(transfer, joint_question, sent.transfer);
    BG_LIST_EACH (get, &joint->members, bg_remote_get, joint_link) {
        barge_error error = outcome->error;
        bg_list_remove(&get->joint_link);
        get->joint = NULL;
        /* A peer that has restarted, or is too old for joint questions, is asked one by one. */
        if (error.status == BARGE_DATA_LOST || error.status == BARGE_UNSUPPORTED)
            bg_question_ask(&get->gets->questions, &get->question, get->peer, bg_now());
        else if (error.status != BARGE_OK)
            fail(get, &error);
    }
    bg_table_transfer_release(&joint->sent);
    bg_writer_free(&joint->label);
    free(joint);
}

static joint_question *joint_question_for(bg_remote_gets *gets, const char *peer)
{
    BG_LIST_EACH (joint, &gets->gathered, joint_question, link)
        if (strcmp(joint->peer, peer) == 0)
            return joint;
    size_t peer_size = strlen(peer) + 1;
    joint_question *made = bg_alloc(1, sizeof *made + peer_size);
    memcpy(made->peer, peer, peer_size);
    made->sequence = bg_remote_get_sequence(bg_questions_new_id(&gets->questions));
    bg_list_append(&gets->gathered, &made->link);
    return made;
}

static void join(bg_remote_get *get)
{
    get->joint = joint_question_for(get->gets, get->peer);
    bg_list_append(&get->joint->members, &get->joint_link);
    bg_put_bytes(&get->joint->label, bg_written(&get->label));
}

void bg_remote_gets_gather(bg_remote_gets *gets)
{
    gets->is_gathering = true;
}

void bg_remote_gets_send_gathered(bg_remote_gets *gets)
{
    gets->is_gathering = false;
    BG_LIST_EACH (joint, &gets->gathered, joint_question, link) {
        bg_list_remove(&joint->link);
        bg_time deadline = 0;
        BG_LIST_EACH (get, &joint->members, bg_remote_get, joint_link)
            deadline = bg_max(deadline, get->question.deadline);
        joint->sent.transfer = (bg_transfer){.peer = joint->peer,
                                             .header = {.kind = BG_TRANSFER_GET_MANY,
                                                        .sequence = BG_KEY(joint->sequence),
                                                        .label = bg_written(&joint->label)},
                                             .deadline = bg_last_moment(deadline),
                                             .done = joint_question_sent};
        bg_table_transfer_send(gets->service->net, &joint->sent, NULL);
    }
}

static uint64_t features_for(const bg_remote_get_label *label)
{
    if (label->action == BG_REMOTE_LIST_SHUFFLES)
        return BG_PEER_KNOWS_ROSTERS;
    return label->action || label->request.after ? BG_PEER_KNOWS_TERMS : 0;
}

static void send_question(bg_questions *all, bg_question *question, bg_time timeout)
{
    bg_remote_get *get = BG_CONTAINER(question, bg_remote_get, question);
    /* A transfer that is under way reaches the peer's new life, or ends and is then repeated. */
    if (get->is_sending || get->joint)
        return;
    bg_remote_get_label label = get->asked;
    label.id = question->id;
    label.request.timeout = timeout;
    get->label.size = 0;
    bg_put_remote_get_label(&get->label, &label);
    if (get->gets->is_gathering) {
        join(get);
        return;
    }
    get->sequence = bg_remote_get_sequence(question->id);
    get->is_sending = true;
    get->sent = (bg_table_transfer){.transfer = {.peer = get->peer,
                                                 .header = {.kind = BG_TRANSFER_GET,
                                                            .sequence = BG_KEY(get->sequence),
                                                            .label = bg_written(&get->label)},
                                                 .deadline = bg_last_moment(question->deadline),
                                                 .features = features_for(&label),
                                                 .needs = "after and everywhere",
                                                 .done = question_sent}};
    bg_table_transfer_send(BG_CONTAINER(all, bg_remote_gets, questions)->service->net, &get->sent,
                           NULL);
}

static void timed_out(bg_timer *timer)
{
    bg_remote_get *get = BG_CONTAINER(timer, bg_remote_get, timer);
    bg_peer_info peer = {.problem = "it was removed"};
    barge_error error;
    if (bg_net_find_peer(get->gets->service->net, get->peer, &peer) && peer.is_up)
        bg_error_set(&error, BARGE_TIMEOUT, "its answer did not arrive in time");
    else
        bg_error_set(&error, BARGE_PEER_UNAVAILABLE, "the peer is down: %s", peer.problem);
    fail(get, &error);
}

void bg_remote_gets_start(bg_remote_gets *gets, bg_service *service)
{
    *gets = (bg_remote_gets){
        .service = service,
        .questions = {.seed = bg_net_incarnation(service->net), .send = send_question}};
}

bg_remote_get *bg_remote_get_start(bg_remote_gets *gets, const bg_remote_get_label *asked,
                                   bg_device *device, bg_remote_get_done *done, void *owner)
{
    const bg_fetch_request *request = &asked->request;
    size_t peer_size = strlen(request->source) + 1;
    bg_remote_get *get = bg_alloc(1, sizeof *get + peer_size);
    *get = (bg_remote_get){.gets = gets,
                           .question = {.deadline = bg_after(request->timeout), .device = device},
                           .asked = *asked,
                           .done = done,
                           .owner = owner};
    memcpy(get->peer, request->source, peer_size);
    get->asked.request.source = get->peer;
    bg_question_open(&gets->questions, &get->question);
    bg_question_ask(&gets->questions, &get->question, get->peer, bg_now());
    bg_timer_start(gets->service->loop, &get->timer, bg_last_moment(get->question.deadline),
                   timed_out);
    return get;
}

static barge_status find_question(const bg_remote_gets *gets, const bg_offer *offer,
                                  bg_question **question, barge_error *err)
{
    bg_reader in = bg_read(offer->header.label);
    *question = bg_question_find(&gets->questions, bg_get_answer_label(&in).id);
    if (!*question || strcmp((*question)->peer, offer->peer) != 0)
        return bg_fail(err, BARGE_INTERRUPTED, "the table is no longer wanted");
    return BARGE_OK;
}

static barge_status admit_answer(void *gets, const bg_offer *offer, bg_device **device,
                                 barge_error *err)
{
    bg_question *question;
    BG_TRY(find_question(gets, offer, &question, err));
    *device = question->device;
    return BARGE_OK;
}

static void deliver_answer(void *owner, bg_offer *offer, bg_stored_table *table)
{
    bg_remote_gets *gets = owner;
    bg_question *question;
    barge_error error;
    if (find_question(gets, offer, &question, &error) != BARGE_OK) {
        bg_offer_refuse(offer, &error);
        return;
    }
    bg_remote_get *get = BG_CONTAINER(question, bg_remote_get, question);
    bg_reader in = bg_read(offer->header.label);
    bg_remote_result result = {.table = table, .version = bg_get_answer_label(&in).version};
    barge_status status = bg_get_status(&in, &error);
    result.report = bg_get_raw(&in, in.left);
    if (status == BARGE_OK && !table && get->asked.action == BG_REMOTE_GET)
        status = bg_fail(&error, BARGE_INVALID_INPUT, "the answer has no table");
    if (status == BARGE_OK && table) {
        gets->service->totals.tables_received++;
        gets->service->totals.bytes_received += table->size;
    }
    if (status == BARGE_OK)
        finish(get, &result);
    else
        fail(get, &error);
    bg_offer_finish(offer, 0);
}

const bg_offer_handler bg_get_answer_handler = {.admit = admit_answer, .deliver = deliver_answer};
