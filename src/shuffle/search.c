/* Finding a shuffle that this node has no record of, by asking every peer. Whoever has one sends
 * its roster. */
#include "shuffle/state.h"

#include <inttypes.h>

/* In the `index` of a find, whose client has had the shuffle open before. */
#define WAS_JOINED 1

static bool is_find(const bg_shuffle_task *task)
{
    return task->note.kind == BG_NOTE_SEEK;
}

static const char *name_in(bg_bytes payload)
{
    bg_reader in = bg_read(payload);
    return bg_get_text(&in);
}

static bg_record *look_up(const bg_shuffle_node *node, uint64_t id, bg_bytes payload)
{
    return id ? bg_record_find(node, id) : bg_record_find_named(node, name_in(payload));
}

static void fail_unknown(bg_shuffle_node *node, bg_shuffle_task *task)
{
    barge_error error;
    uint64_t id = task->note.shuffle;
    if (!id)
        bg_error_set(&error, BARGE_INVALID_INPUT, "no node within reach has a shuffle named %s",
                     bg_quote(name_in(bg_written(&task->payload))).text);
    else if (is_find(task) && task->note.index != WAS_JOINED &&
             !bg_is_ending(bg_record_absence(node, id)))
        bg_error_set(&error, BARGE_INVALID_INPUT,
                     "the shuffle id %016" PRIx64 " is unknown to every node within reach", id);
    else
        bg_fail_absent(node, id, &error);
    bg_task_fail(node, task, &error);
}

/* Somebody has it, but its roster has not come, or has yet to be agreed. */
static void conclude(bg_shuffle_node *node, bg_shuffle_task *task)
{
    if (task->is_found || look_up(node, task->note.shuffle, bg_written(&task->payload)))
        bg_task_retry(node, task);
    else
        fail_unknown(node, task);
}

static void ask_peers(bg_shuffle_node *node, bg_shuffle_task *task)
{
    task->search = bg_questions_new_id(&node->questions);
    task->unsettled = 0;
    task->is_found = false;
    bg_note note = {.kind = BG_NOTE_SEEK,
                    .shuffle = task->note.shuffle,
                    .task = task->note.task,
                    .payload = is_find(task) ? bg_written(&task->payload) : (bg_bytes){0},
                    .send_id = task->search};
    bg_time deadline = bg_node_after(node, BG_SHUFFLE_PATIENCE);
    const char *peer;
    for (size_t i = 0; (peer = bg_node_peer_at(node, i)); i++) {
        if (bg_peer_down_since(&node->questions, peer) != BG_NEVER ||
            node->host.is_first_release(node->host.owner, peer))
            continue;
        task->unsettled++;
        node->host.send(node->host.owner, peer, &note, NULL, deadline);
    }
    if (!task->unsettled)
        conclude(node, task);
}

bg_record *bg_search(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due)
{
    uint64_t id = task->note.shuffle;
    bg_record *record = look_up(node, id, bg_written(&task->payload));
    /* No client learns an id before the shuffle opens, though an owner is not told when it does. */
    if (id && record && !record->is_open && record->spec.replicas == 1 && !record->voter &&
        !record->has_accepted) {
        record->is_open = true;
        bg_record_find_self(node, record);
    }
    if (record && (record->is_open || !id)) {
        task->search = 0;
        return record;
    }
    if (id && !record && bg_is_ending(bg_record_absence(node, id)))
        fail_unknown(node, task);
    else if (!task->search || is_due)
        ask_peers(node, task);
    return NULL;
}

bg_verdict bg_on_seek(const bg_received_note *received)
{
    const bg_note *note = received->note;
    const bg_record *record = look_up(received->node, note->shuffle, note->payload);
    if (!record)
        return note->shuffle ? bg_record_absence(received->node, note->shuffle)
                             : BG_VERDICT_UNKNOWN;
    /* A node that has only been asked to vote has no roster worth passing on. */
    if (record->is_open || record->was_announced)
        bg_tell_roster(received->node, record, received->peer);
    return BG_VERDICT_TAKEN;
}

void bg_seek_settled(const bg_settled_note *settled)
{
    bg_shuffle_node *node = settled->node;
    bg_shuffle_task *task = bg_task_find(node, settled->note->task);
    if (!task || task->search != settled->note->send_id)
        return;
    uint64_t id = task->note.shuffle;
    if (bg_is_ending(settled->verdict) && id) {
        if (!bg_is_ending(bg_record_absence(node, id)))
            bg_record_note_ending(node, id, settled->verdict);
        fail_unknown(node, task);
        return;
    }
    task->is_found |= settled->verdict == BG_VERDICT_TAKEN;
    if (--task->unsettled == 0)
        conclude(node, task);
}

void bg_find_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due)
{
    const bg_record *record = bg_search(node, task, is_due);
    if (record)
        bg_join_finish(node, task, record);
}

void bg_shuffle_find(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                     const char *name)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_SEEK, .shuffle = shuffle});
    bg_put_text(&task->payload, name);
    bg_task_tick(node, task);
}

void bg_shuffle_rejoin(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle)
{
    bg_task_begin(node, task,
                  (bg_note){.kind = BG_NOTE_SEEK, .shuffle = shuffle, .index = WAS_JOINED});
    bg_task_tick(node, task);
}
