/* A task: what a client has asked, from its first note to its answer. */
#include "shuffle/state.h"

#define FIRST_PAUSE (10 * BG_MILLISECOND)
#define LONGEST_PAUSE (500 * BG_MILLISECOND)

void bg_task_begin(bg_shuffle_node *node, bg_shuffle_task *task, bg_note note)
{
    bg_question_open(&node->questions, &task->question);
    task->note = note;
    task->note.task = task->question.id;
    task->waiting_since = bg_node_now(node);
    task->retry_at = BG_NEVER;
}

bg_shuffle_task *bg_task_find(const bg_shuffle_node *node, uint64_t id)
{
    bg_question *question = bg_question_find(&node->questions, id);
    return question ? BG_CONTAINER(question, bg_shuffle_task, question) : NULL;
}

void bg_task_send(bg_questions *all, bg_question *question, bg_time timeout)
{
    bg_shuffle_node *node = BG_CONTAINER(all, bg_shuffle_node, questions);
    const bg_shuffle_task *task = BG_CONTAINER(question, bg_shuffle_task, question);
    bg_time last_moment = bg_last_moment(question->deadline);
    bg_note note = task->note;
    note.timeout = timeout;
    note.payload = bg_written(&task->payload);
    node->host.send(node->host.owner, question->peer, &note, NULL,
                    bg_min(last_moment, bg_node_after(node, BG_NOTE_LIFE)));
    bg_node_wake_by(node, last_moment);
}

void bg_task_ask(bg_shuffle_node *node, bg_shuffle_task *task, const char *peer)
{
    bg_question_ask(&node->questions, &task->question, peer, bg_node_now(node));
}

static void withdraw_question(bg_shuffle_node *node, const bg_shuffle_task *task)
{
    if (task->question.peer && task->note.shuffle && !task->groups)
        bg_node_tell(node, task->question.peer,
                     &(bg_note){.kind = BG_NOTE_FORGET,
                                .shuffle = task->note.shuffle,
                                .task = task->note.task});
}

void bg_task_ask_member(bg_shuffle_node *node, bg_shuffle_task *task, const bg_record *record,
                        uint32_t member, uint64_t stamp)
{
    task->note.stamp = stamp;
    task->note.life = bg_life_to_ask(&record->roster, member);
    bg_task_ask(node, task, record->roster.members[member].name);
}

void bg_task_retry(bg_shuffle_node *node, bg_shuffle_task *task)
{
    if (task->retry_at != BG_NEVER)
        return;
    task->pause = bg_min(bg_max(2 * task->pause, FIRST_PAUSE), LONGEST_PAUSE);
    task->retry_at = bg_node_after(node, task->pause);
    bg_node_wake_by(node, task->retry_at);
}

static void end(bg_shuffle_node *node, bg_shuffle_task *task)
{
    BG_ASSERT(task->sent_groups.count == 0);
    bg_question_close(&node->questions, &task->question);
    bg_writer_free(&task->payload);
    bg_writer_free(&task->proposal);
    free(task->groups);
    free(task->failure);
    *task = (bg_shuffle_task){.question = task->question, .done = task->done};
}

void bg_task_finish(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_result *result)
{
    end(node, task);
    task->done(task, result);
}

void bg_shuffle_cancel(bg_shuffle_node *node, bg_shuffle_task *task)
{
    if (!task->question.id)
        return;
    /* Once its commit has left it may have won. If it has not, the winner clears it away. */
    if (task->groups && !task->question.peer)
        bg_attempt_abort(node, task);
    withdraw_question(node, task);
    end(node, task);
}

void bg_task_fail(bg_shuffle_node *node, bg_shuffle_task *task, const barge_error *error)
{
    barge_error copy = *error;
    bg_shuffle_cancel(node, task);
    task->done(task, &(bg_shuffle_result){.error = &copy});
}

static barge_status fail_unanswered(const bg_shuffle_node *node, const bg_shuffle_task *task,
                                    barge_error *err)
{
    const char *peer = task->question.peer;
    if (task->groups)
        return bg_fail(err, BARGE_TIMEOUT,
                       "timed out waiting for node %s to decide; it is safe to run the map again",
                       bg_quote(peer).text);
    if (bg_peer_down_since(&node->questions, peer) != BG_NEVER)
        return bg_fail(err, BARGE_PEER_UNAVAILABLE, "node %s is down", bg_quote(peer).text);
    return bg_fail(err, BARGE_TIMEOUT, "timed out waiting for node %s", bg_quote(peer).text);
}

static barge_status time_out(const bg_shuffle_node *node, const bg_shuffle_task *task,
                             const bg_record *record, barge_error *err)
{
    if (task->groups && !task->question.peer)
        return bg_fail(err, BARGE_TIMEOUT, "timed out with %zu transfers still under way",
                       task->sent_groups.count);
    bool waits_for_maps = task->note.kind == BG_NOTE_READ || task->note.kind == BG_NOTE_SIZES;
    if (waits_for_maps && record && record->is_open && record->self != BG_NO_NODE &&
        record->num_won < record->spec.maps && !bg_winners_are_batched(record))
        return bg_fail_waiting(record, err);
    if (!task->question.peer)
        return bg_fail(err, BARGE_TIMEOUT, "timed out waiting for the other nodes");
    return BG_CONCERNS(err, fail_unanswered(node, task, err), .node = task->question.peer);
}

/* Fails if the nodes that the task needs are beyond its patience. */
static barge_status check_nodes(const bg_shuffle_node *node, const bg_shuffle_task *task,
                                const bg_record *record, bg_patience patience, barge_error *err)
{
    switch (task->note.kind) {
    case BG_NOTE_COMMIT:
        return bg_check_nodes(node, record, patience, err);
    case BG_NOTE_READ:
    case BG_NOTE_SIZES:
        return record->is_open ? bg_read_check(node, task, record, patience, err) : BARGE_OK;
    case BG_NOTE_FIND:
        return record->spec.replicas == 1 && !record->voter && !record->has_gone
                   ? bg_check_voters(node, record, patience, err)
                   : BARGE_OK;
    default:
        return BARGE_OK;
    }
}

static barge_status check_wait(bg_shuffle_node *node, const bg_shuffle_task *task, barge_error *err)
{
    bg_time last_moment = bg_last_moment(task->question.deadline);
    bg_patience patience = {.since = task->waiting_since,
                            .has_ended = bg_node_now(node) >= last_moment};
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (record)
        BG_TRY(check_nodes(node, task, record, patience, err));
    if (patience.has_ended)
        return time_out(node, task, record, err);
    bg_node_wake_by(node, last_moment);
    return BARGE_OK;
}

void bg_task_tick(bg_shuffle_node *node, bg_shuffle_task *task)
{
    barge_error error;
    if (task->waiting_since != BG_NEVER && check_wait(node, task, &error) != BARGE_OK) {
        bg_task_fail(node, task, &error);
        return;
    }
    bool is_due = bg_node_now(node) >= task->retry_at;
    if (is_due)
        task->retry_at = BG_NEVER;
    else if (task->retry_at != BG_NEVER)
        bg_node_wake_by(node, task->retry_at);
    bg_note_kind kind = task->note.kind;
    if (kind == BG_NOTE_JOIN || kind == BG_NOTE_FIND)
        bg_join_advance(node, task, is_due);
    else if (kind == BG_NOTE_SEEK)
        bg_find_advance(node, task, is_due);
    else if (kind == BG_NOTE_COMMIT)
        bg_attempt_advance(node, task, is_due);
    else if (kind != BG_NOTE_DROP)
        bg_read_advance(node, task, is_due);
}

bg_verdict bg_on_answer(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    bg_shuffle_task *task = bg_task_find(node, received->note->task);
    if (!task || !task->question.peer)
        return BG_VERDICT_TAKEN;
    bg_reader in = bg_read(received->note->payload);
    barge_error error;
    bg_note_kind kind = task->note.kind;
    if (bg_get_status(&in, &error) != BARGE_OK) {
        bool is_join = kind == BG_NOTE_JOIN || kind == BG_NOTE_FIND;
        if (is_join || task->groups || !bg_read_elsewhere(node, task, received->peer, &error))
            bg_task_fail(node, task, &error);
    } else if (kind == BG_NOTE_JOIN || kind == BG_NOTE_FIND) {
        bg_join_answered(node, task, &in);
    } else if ((kind == BG_NOTE_READ) != (received->body != NULL)) {
        return BG_VERDICT_MALFORMED;
    } else if (kind == BG_NOTE_COMMIT) {
        bg_attempt_judged(node, task, true);
    } else {
        bg_task_finish(node, task,
                       &(bg_shuffle_result){.payload = bg_get_raw(&in, in.left),
                                            .body = received->body,
                                            .number = received->note->number});
    }
    return BG_VERDICT_TAKEN;
}

bool bg_may_pass(const bg_settled_note *settled)
{
    bool has_replicas = settled->record && settled->record->spec.replicas > 1;
    if (settled->error)
        return settled->error->status == BARGE_DATA_LOST ||
               (settled->error->status == BARGE_PEER_UNAVAILABLE && has_replicas);
    return settled->verdict == BG_VERDICT_AGAIN || settled->verdict == BG_VERDICT_GONE ||
           settled->verdict == BG_VERDICT_UNKNOWN;
}

void bg_question_settled(const bg_settled_note *settled)
{
    bg_shuffle_node *node = settled->node;
    bg_shuffle_task *task = bg_task_find(node, settled->note->task);
    if (!task || !task->question.peer || strcmp(task->question.peer, settled->peer) != 0 ||
        task->note.stamp != settled->note->stamp)
        return;
    bg_verdict verdict = settled->verdict;
    barge_error error;
    if (bg_may_pass(settled)) {
        bg_task_retry(node, task);
    } else if (verdict == BG_VERDICT_TAKEN || verdict == BG_VERDICT_BEATEN) {
        if (task->groups)
            bg_attempt_judged(node, task, verdict == BG_VERDICT_TAKEN);
    } else if (verdict != BG_VERDICT_ANSWER_FOLLOWS) {
        bg_fail_settled(settled, &error);
        check_nodes(node, task, settled->record, (bg_patience){.has_ended = true}, &error);
        bg_task_fail(node, task, &error);
    }
}
