/* The questions that a node holds until it can answer them. */
#include "shuffle/state.h"

void bg_held_question_free(bg_record *record, bg_held_question *question)
{
    bg_map_remove(&record->questions_by_task, BG_KEY(question->note.task));
    bg_list_remove(&question->link);
    free((void *)question->note.payload.data);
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

/* Where winners are told in batches, only the decider can say which maps are missing. */
static void time_out(bg_shuffle_node *node, const bg_record *record,
                     const bg_held_question *question)
{
    if (bg_winners_are_batched(record) && !bg_leads(record) && !record->is_fixed &&
        bg_peer_takes_rosters(node, record->roster.members[record->roster.decider].name)) {
        BG_SCOPED(bg_writer_free) bg_writer asker = {0};
        bg_put_text(&asker, question->peer);
        bg_node_tell(node, record->roster.members[record->roster.decider].name,
                     &(bg_note){.kind = BG_NOTE_WAITED,
                                .shuffle = record->spec.id,
                                .task = question->note.task,
                                .payload = bg_written(&asker)});
        return;
    }
    barge_error error;
    bg_fail_waiting(record, &error);
    bg_reply_to_question(node, question->peer, &question->note, (bg_bytes){0}, &error);
}

bg_verdict bg_on_waited(const bg_received_note *received)
{
    bg_reader in = bg_read(received->note->payload);
    const char *asker = bg_get_text(&in);
    if (in.failed || !received->record->winners)
        return BG_VERDICT_MALFORMED;
    barge_error error;
    bg_fail_waiting(received->record, &error);
    bg_reply_to_question(received->node, asker, received->note, (bg_bytes){0}, &error);
    return BG_VERDICT_TAKEN;
}

/* Whether it has answered, or need not. */
static bool try_to_answer(bg_shuffle_node *node, bg_record *record,
                          const bg_held_question *question)
{
    const bg_note *note = &question->note;
    if (note->kind == BG_NOTE_JOIN || note->kind == BG_NOTE_FIND) {
        /* The announcements have a deadline, so this wait needs none. */
        if (record->has_accepted && !record->is_open)
            return false;
        bg_join_reply(node, record, question->peer, note);
        return true;
    }
    bool can_read = note->kind == BG_NOTE_READ &&
                    bg_holds_whole(record, bg_shuffle_owner(&record->spec, note->index));
    /* The asker gets the new roster too, and asks another holder. */
    if (note->kind == BG_NOTE_READ && !can_read && record->roster.version)
        return true;
    if (can_read && bg_is_complete(record)) {
        bg_read_serve(node, record, question->peer, note, question->deadline);
        return true;
    }
    if (note->kind == BG_NOTE_SIZES && bg_is_complete(record) &&
        bg_sizes_reply(node, record, question->peer, note))
        return true;
    barge_error error;
    bg_patience patience = {.since = question->since,
                            .has_ended = bg_node_now(node) >= question->deadline};
    if (bg_check_nodes(node, record, patience, &error) != BARGE_OK) {
        bg_reply_to_question(node, question->peer, note, (bg_bytes){0}, &error);
        return true;
    }
    if (patience.has_ended)
        time_out(node, record, question);
    else
        bg_node_review_by(node, question->deadline);
    return patience.has_ended;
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
    question->note.payload =
        note->kind == BG_NOTE_READ ? bg_duplicate_bytes(note->payload) : (bg_bytes){0};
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

bg_verdict bg_on_forget(const bg_received_note *received)
{
    bg_held_question *question =
        bg_map_get(&received->record->questions_by_task, BG_KEY(received->note->task));
    if (question)
        bg_held_question_free(received->record, question);
    return BG_VERDICT_TAKEN;
}
