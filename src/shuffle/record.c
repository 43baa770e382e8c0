/* The life of a node's record of one shuffle, and its end by a drop. */
#include "shuffle/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

bg_record *bg_record_find(const bg_shuffle_node *node, uint64_t id)
{
    return bg_map_get(&node->by_id, BG_KEY(id));
}

bg_record *bg_record_find_named(const bg_shuffle_node *node, const char *name)
{
    return bg_map_get(&node->by_name, bg_text_bytes(name));
}

void bg_record_log(const bg_shuffle_node *node, const bg_record *record, bg_log_level level,
                   const char *event, const char *format, ...)
{
    if (!node->host.log)
        return;
    char what[sizeof(barge_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    BG_SCOPED(bg_free_at)
    char *message = bg_format("shuffle %s (%016" PRIx64 "): %s", bg_quote(record->spec.name).text,
                              record->spec.id, what);
    node->host.log(level, event, message);
}

static void tell_count(const bg_shuffle_node *node)
{
    if (node->host.counted)
        node->host.counted(node->host.owner, node->records.count);
}

/* A drop may be late, or two sides of a split network may each have made a shuffle of one name. The
 * first has the name for as long as it lasts. */
static void claim_name(bg_shuffle_node *node, bg_record *record)
{
    if (!bg_record_find_named(node, record->spec.name))
        bg_map_put(&node->by_name, bg_text_bytes(record->spec.name), record);
}

static void release_name(bg_shuffle_node *node, const bg_record *record)
{
    if (bg_record_find_named(node, record->spec.name) != record)
        return;
    bg_map_remove(&node->by_name, bg_text_bytes(record->spec.name));
    if (node->by_name.count < node->records.count)
        BG_LIST_EACH (other, &node->records, bg_record, link)
            claim_name(node, other);
}

bg_record *bg_record_add(bg_shuffle_node *node, const bg_shuffle_spec *spec, bg_time age,
                         bg_roster *roster)
{
    bg_record *record = BG_NEW(bg_record);
    bg_put_spec_with_terms(&record->encoded, spec);
    bg_reader in = bg_read(bg_written(&record->encoded));
    record->spec = bg_get_spec_with_terms(&in);
    BG_ASSERT(!in.failed && spec->nodes.count);
    record->first_heard = bg_node_now(node);
    record->age_then = bg_min(age, BG_NEVER / 2);
    record->expires = bg_node_after(node, spec->ttl);
    record->roster = roster ? *roster : bg_roster_of_spec(&record->spec);
    if (roster)
        *roster = (bg_roster){0};
    bg_list_append(&node->records, &record->link);
    tell_count(node);
    claim_name(node, record);
    bg_map_put(&node->by_id, BG_KEY(spec->id), record);
    bg_record_find_self(node, record);
    bg_node_review_by(node, record->expires);
    return record;
}

bg_shuffle_spec bg_record_spec_now(const bg_shuffle_node *node, const bg_record *record)
{
    bg_shuffle_spec spec = record->spec;
    bg_time now = bg_node_now(node);
    spec.ttl = record->expires == BG_NEVER ? BG_NEVER : bg_max(record->expires, now) - now;
    return spec;
}

bg_time bg_record_age(const bg_shuffle_node *node, const bg_record *record)
{
    return record->age_then + (bg_node_now(node) - record->first_heard);
}

void bg_record_free(bg_shuffle_node *node, bg_record *record)
{
    bg_list_remove(&record->link);
    tell_count(node);
    release_name(node, record);
    bg_map_remove(&node->by_id, BG_KEY(record->spec.id));
    BG_LIST_EACH (question, &record->questions, bg_held_question, link)
        bg_held_question_free(record, question);
    bg_map_clear(&record->questions_by_task, NULL);
    bg_copies_free(record);
    bg_shares_free(node, record);
    bg_voter_free(record->voter);
    bg_roster_free(&record->roster);
    bg_writer_free(&record->encoded);
    free(record->has_accepted);
    free(record);
}

void bg_record_note_ending(bg_shuffle_node *node, uint64_t id, bg_verdict ending)
{
    node->endings[node->num_endings++ % BG_REMEMBERED_DROPS] =
        (bg_ending){.shuffle = id, .verdict = ending};
}

bg_verdict bg_record_absence(const bg_shuffle_node *node, uint64_t id)
{
    BG_EACH (ending, node->endings, bg_min(node->num_endings, BG_REMEMBERED_DROPS))
        if (ending->shuffle == id)
            return ending->verdict;
    return BG_VERDICT_UNKNOWN;
}

void bg_record_remove(bg_shuffle_node *node, bg_record *record, bg_verdict ending,
                      const barge_error *why)
{
    barge_error ended;
    bg_fail_ended(record->spec.name, ending, &ended);
    BG_LIST_EACH (question, &record->questions, bg_held_question, link)
        bg_reply_to_question(node, question->peer, &question->note, (bg_bytes){0},
                             why ? why : &ended);
    if (ending == BG_VERDICT_EXPIRED)
        bg_record_log(node, record, BG_LOG_WARN, "shuffle_expired", "its time to live has ended");
    else
        bg_record_log(node, record, BG_LOG_INFO, "shuffle_dropped", "%s",
                      why ? why->message : "it was dropped");
    bg_record_note_ending(node, record->spec.id, ending);
    node->host.recall(node->host.owner, record->spec.id);
    bg_record_free(node, record);
    /* The tick fails the tasks that wait for it. */
    bg_node_wake_by(node, 0);
}

bg_verdict bg_on_drop(const bg_received_note *received)
{
    if (received->record)
        bg_record_remove(received->node, received->record, BG_VERDICT_DROPPED, NULL);
    else if (!bg_is_ending(bg_record_absence(received->node, received->note->shuffle)))
        bg_record_note_ending(received->node, received->note->shuffle, BG_VERDICT_DROPPED);
    return BG_VERDICT_TAKEN;
}

/* Any peer may have joined, so all are told. Those that are down hear of it when they return. */
void bg_shuffle_drop(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_DROP, .shuffle = shuffle});
    bg_time deadline = bg_min(task->question.deadline, bg_node_after(node, BG_SHUFFLE_PATIENCE));
    const char *peer = node->name;
    for (size_t i = 0; peer; peer = bg_node_peer_at(node, i++)) {
        if (bg_peer_down_since(&node->questions, peer) != BG_NEVER) {
            bg_node_tell(node, peer, &(bg_note){.kind = BG_NOTE_DROP, .shuffle = shuffle});
            continue;
        }
        task->unsettled++;
        node->host.send(node->host.owner, peer, &task->note, NULL, deadline);
    }
    bg_node_wake_by(node, task->question.deadline);
}

bool bg_shuffle_was_dropped(const bg_shuffle_node *node, uint64_t shuffle)
{
    return !bg_record_find(node, shuffle) && bg_record_absence(node, shuffle) == BG_VERDICT_DROPPED;
}

void bg_shuffle_repeat_drop(bg_shuffle_node *node, const char *peer, uint64_t shuffle)
{
    bg_node_tell(node, peer, &(bg_note){.kind = BG_NOTE_DROP, .shuffle = shuffle});
}

void bg_drop_settled(const bg_settled_note *settled)
{
    const bg_note *note = settled->note;
    if (settled->error && note->task)
        bg_node_tell(settled->node, settled->peer,
                     &(bg_note){.kind = BG_NOTE_DROP, .shuffle = note->shuffle});
    bg_shuffle_task *task = bg_task_find(settled->node, note->task);
    if (task && --task->unsettled == 0)
        bg_task_finish(settled->node, task, &(bg_shuffle_result){0});
}
