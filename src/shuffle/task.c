/* Both ends of a question: the task that asks it, and the node that holds it until it can answer.
 */
#include "shuffle/state.h"

void bg_task_begin(bg_shuffle_node *node, bg_shuffle_task *task, bg_note note)
{
    bg_question_open(&node->questions, &task->question);
    task->note = note;
    task->note.task = task->question.id;
    task->waiting_since = bg_node_now(node);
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

static void end(bg_shuffle_node *node, bg_shuffle_task *task)
{
    bg_question_close(&node->questions, &task->question);
    bg_writer_free(&task->payload);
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
    if (task->groups)
        bg_attempt_abort(node, task);
    else if (task->question.peer && task->note.shuffle)
        bg_node_tell(node, task->question.peer,
                     &(bg_note){.kind = BG_NOTE_FORGET,
                                .shuffle = task->note.shuffle,
                                .task = task->note.task});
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
                       task->unsettled);
    if (!task->groups && record && record->is_open && record->maps &&
        record->num_won < record->spec.maps)
        return bg_fail_waiting(record, err);
    if (!task->question.peer)
        return bg_fail(err, BARGE_TIMEOUT, "timed out waiting for the other nodes");
    return BG_CONCERNS(err, fail_unanswered(node, task, err), .node = task->question.peer);
}

static barge_status check_task(const bg_shuffle_node *node, const bg_shuffle_task *task,
                               barge_error *err)
{
    bool is_late = bg_node_now(node) >= bg_last_moment(task->question.deadline);
    bg_note_kind kind = task->note.kind;
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (kind == BG_NOTE_JOIN || kind == BG_NOTE_DROP || (kind == BG_NOTE_FIND && !record))
        return is_late ? time_out(node, task, NULL, err) : BARGE_OK;
    if (!record)
        return bg_fail_absent(node, task->note.shuffle, err);
    if (task->groups) {
        BG_TRY(bg_check_nodes(node, record, task->waiting_since, is_late, err));
    } else {
        uint32_t index = bg_record_index(record, task->question.peer);
        if (index != BG_NO_NODE)
            BG_TRY(bg_check_reachable(node, record, index, task->waiting_since, is_late, err));
    }
    return is_late ? time_out(node, task, record, err) : BARGE_OK;
}

void bg_task_tick(bg_shuffle_node *node, bg_shuffle_task *task)
{
    barge_error error;
    if (task->waiting_since == BG_NEVER)
        return;
    if (check_task(node, task, &error) == BARGE_OK)
        bg_node_wake_by(node, bg_last_moment(task->question.deadline));
    else
        bg_task_fail(node, task, &error);
}

void bg_held_question_free(bg_record *record, bg_held_question *question)
{
    bg_map_remove(&record->questions_by_task, BG_KEY(question->note.task));
    bg_list_remove(&question->link);
    free(question->peer);
    free(question);
}

void bg_reply_to_question(bg_shuffle_node *node, const char *peer, const bg_note *question,
                          bg_bytes results, const barge_error *error)
{
    BG_SCOPED(bg_writer_free) bg_writer payload = {0};
    bg_put_status(&payload, error);
    bg_put_raw(&payload, results.data, results.size);
    bg_node_tell(node, peer,
                 &(bg_note){.kind = BG_NOTE_ANSWER,
                            .shuffle = question->shuffle,
                            .task = question->task,
                            .payload = bg_written(&payload)});
}

/* Whether it has answered. */
static bool try_to_answer(bg_shuffle_node *node, bg_record *record,
                          const bg_held_question *question)
{
    const bg_note *note = &question->note;
    if (note->kind == BG_NOTE_JOIN || note->kind == BG_NOTE_FIND) {
        /* The announcements have a deadline, so this wait needs none. */
        if (record->decisions && !record->is_open)
            return false;
        bg_join_reply(node, record, question->peer, note);
        return true;
    }
    if (note->kind == BG_NOTE_READ && record->num_won == record->spec.maps) {
        bg_read_serve(node, record, question->peer, note, question->deadline);
        return true;
    }
    if (note->kind == BG_NOTE_SIZES && record->num_decided == record->spec.maps) {
        bg_sizes_reply(node, record, question->peer, note);
        return true;
    }
    barge_error error;
    bool is_late = bg_node_now(node) >= question->deadline;
    if (bg_check_nodes(node, record, question->since, is_late, &error) == BARGE_OK) {
        if (!is_late) {
            bg_node_review_by(node, question->deadline);
            return false;
        }
        bg_fail_waiting(record, &error);
    }
    bg_reply_to_question(node, question->peer, note, (bg_bytes){0}, &error);
    return true;
}

void bg_hold_question(bg_shuffle_node *node, bg_record *record, const char *peer,
                      const bg_note *note)
{
    if (bg_map_get(&record->questions_by_task, BG_KEY(note->task)))
        return;
    bg_held_question *question = BG_NEW(bg_held_question);
    *question = (bg_held_question){.peer = bg_duplicate_text(peer),
                                   .note = *note,
                                   .since = bg_node_now(node),
                                   .deadline = bg_node_after(node, note->timeout)};
    question->note.payload = (bg_bytes){0};
    if (try_to_answer(node, record, question)) {
        bg_held_question_free(record, question);
        return;
    }
    bg_list_append(&record->questions, &question->link);
    bg_map_put(&record->questions_by_task, BG_KEY(note->task), question);
}

void bg_held_questions_review(bg_shuffle_node *node, bg_record *record)
{
    BG_LIST_EACH (question, &record->questions, bg_held_question, link)
        if (try_to_answer(node, record, question))
            bg_held_question_free(record, question);
}
