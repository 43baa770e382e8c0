/* The node's inputs: notes, the ends of sends, news of peers, and time. */
#include "shuffle/state.h"

/* How often waits are looked at while some peer is down. */
#define WATCH_INTERVAL (250 * BG_MILLISECOND)

typedef struct peer_state {
    uint64_t incarnation;
    bg_time down_since;
} peer_state;

bg_shuffle_node *bg_shuffle_node_create(const char *name, uint64_t seed,
                                        const bg_shuffle_host *host)
{
    bg_shuffle_node *node = BG_NEW(bg_shuffle_node);
    node->name = bg_duplicate_text(name);
    node->host = *host;
    node->seed = seed;
    node->wake_at = BG_NEVER;
    return node;
}

void bg_shuffle_node_destroy(bg_shuffle_node *node)
{
    BG_ASSERT(node->tasks.count == 0);
    BG_LIST_EACH (record, &node->records, bg_record, link)
        bg_record_free(node, record);
    bg_map_clear(&node->by_name, NULL);
    bg_map_clear(&node->by_id, NULL);
    bg_map_clear(&node->tasks_by_id, NULL);
    bg_map_clear(&node->peers, free);
    free(node->name);
    free(node);
}

bg_shuffle_stats bg_shuffle_node_stats(const bg_shuffle_node *node)
{
    bg_shuffle_stats stats = node->stats;
    stats.shuffles = node->records.count;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        const bg_shuffle_spec *spec = &record->spec;
        stats.bookkeeping += sizeof *record + record->encoded.capacity;
        if (record->maps)
            stats.bookkeeping += spec->maps * sizeof *record->maps;
        if (record->decisions)
            stats.bookkeeping +=
                spec->maps * sizeof *record->decisions + spec->partitions * sizeof *record->sizes;
    }
    return stats;
}

bg_time bg_node_now(const bg_shuffle_node *node)
{
    return node->host.now(node->host.owner);
}

bg_time bg_node_after(const bg_shuffle_node *node, bg_time span)
{
    bg_time moment;
    return bg_add(bg_node_now(node), span, &moment) ? moment : BG_NEVER;
}

/* SplitMix64, which repeats no value within one life. */
uint64_t bg_node_new_id(bg_shuffle_node *node)
{
    uint64_t id = 0;
    while (id == 0) {
        id = node->seed += 0x9e3779b97f4a7c15u;
        id = (id ^ id >> 30) * 0xbf58476d1ce4e5b9u;
        id = (id ^ id >> 27) * 0x94d049bb133111ebu;
        id ^= id >> 31;
    }
    return id;
}

static void wake_at(bg_shuffle_node *node, bg_time at)
{
    if (at >= node->wake_at)
        return;
    node->wake_at = at;
    node->host.wake(node->host.owner, at);
}

void bg_node_wake_by(bg_shuffle_node *node, bg_time deadline)
{
    wake_at(node,
            bg_min(deadline, node->num_down ? bg_node_after(node, WATCH_INTERVAL) : BG_NEVER));
}

void bg_node_tell(bg_shuffle_node *node, const char *peer, const bg_note *note)
{
    node->host.send(node->host.owner, peer, note, NULL, bg_node_after(node, BG_NOTE_LIFE));
}

void bg_shuffle_tick(bg_shuffle_node *node)
{
    node->wake_at = BG_NEVER;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (bg_node_now(node) >= record->expires) {
            bg_record_remove(node, record, NULL);
            continue;
        }
        wake_at(node, record->expires);
        bg_questions_review(node, record);
    }
    BG_LIST_EACH (task, &node->tasks, bg_shuffle_task, link)
        bg_task_tick(node, task);
}

bg_time bg_node_down_since(const bg_shuffle_node *node, const char *peer)
{
    const peer_state *state = node->num_down ? bg_map_get(&node->peers, bg_text_bytes(peer)) : NULL;
    return state ? state->down_since : BG_NEVER;
}

/* A restart alone proves nothing: a shuffle may have begun with the peer's new life before this
 * node heard of it. So the peer is asked. The decider watches the owners, and all others watch the
 * decider. */
static void check_restarted(bg_shuffle_node *node, const char *peer)
{
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        uint32_t index = bg_record_index(record, peer);
        if (index == 0 || (index != BG_NO_NODE && record->decisions && record->has_accepted[index]))
            bg_node_tell(node, peer, &(bg_note){BG_NOTE_CHECK, record->spec.id});
    }
    BG_LIST_EACH (task, &node->tasks, bg_shuffle_task, link)
        if (task->peer && strcmp(task->peer, peer) == 0)
            bg_task_ask(node, task, peer);
}

void bg_shuffle_peer_changed(bg_shuffle_node *node, const char *peer, uint64_t incarnation,
                             bool is_up)
{
    peer_state *state = bg_map_get(&node->peers, bg_text_bytes(peer));
    if (!state) {
        state = BG_NEW(peer_state);
        *state = (peer_state){incarnation, BG_NEVER};
        bg_map_put(&node->peers, bg_text_bytes(peer), state);
    }
    bool was_up = state->down_since == BG_NEVER;
    if (is_up != was_up) {
        state->down_since = is_up ? BG_NEVER : bg_node_now(node);
        node->num_down = is_up ? node->num_down - 1 : node->num_down + 1;
        bg_node_wake_by(node, BG_NEVER);
    }
    if (is_up && incarnation != state->incarnation) {
        state->incarnation = incarnation;
        check_restarted(node, peer);
    }
}

static bg_verdict on_check(const bg_arrival *arrival)
{
    return arrival->record->maps ? BG_VERDICT_TAKEN : BG_VERDICT_UNKNOWN;
}

static bg_verdict on_lost(const bg_arrival *arrival)
{
    if (arrival->note->index >= arrival->record->spec.nodes.count)
        return BG_VERDICT_MALFORMED;
    bg_record_lose(arrival->node, arrival->record, arrival->note->index);
    return BG_VERDICT_TAKEN;
}

static bg_verdict on_forget(const bg_arrival *arrival)
{
    BG_LIST_EACH (question, &arrival->record->questions, bg_question, link)
        if (question->note.task == arrival->note->task)
            bg_question_free(question);
    return BG_VERDICT_TAKEN;
}

static bg_verdict on_answer(const bg_arrival *arrival)
{
    bg_shuffle_node *node = arrival->node;
    bg_shuffle_task *task = bg_task_find(node, arrival->note->task);
    if (!task || !task->peer || task->groups)
        return BG_VERDICT_TAKEN;
    bg_reader in = bg_read(arrival->note->payload);
    barge_error error;
    if (bg_get_status(&in, &error) != BARGE_OK)
        bg_task_fail(node, task, &error);
    else if (task->note.kind == BG_NOTE_JOIN || task->note.kind == BG_NOTE_FIND)
        bg_join_answered(node, task, &in);
    else if ((task->note.kind == BG_NOTE_READ) != (arrival->body != NULL))
        return BG_VERDICT_MALFORMED;
    else
        bg_task_finish(
            node, task,
            &(bg_shuffle_result){NULL, {in.at, in.left}, arrival->body, arrival->note->number});
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_shuffle_receive(bg_shuffle_node *node, const char *peer, const bg_note *note,
                              void *body)
{
    static const struct {
        bg_note_handler *handle;
        bool needs_record;
    } handlers[] = {
        [BG_NOTE_JOIN] = {bg_on_join},           [BG_NOTE_FIND] = {bg_on_join},
        [BG_NOTE_REFER] = {bg_on_refer},         [BG_NOTE_ANNOUNCE] = {bg_on_announce},
        [BG_NOTE_CHECK] = {on_check, true},      [BG_NOTE_LOST] = {on_lost, true},
        [BG_NOTE_DROP] = {bg_on_drop},           [BG_NOTE_GROUP] = {bg_on_group, true},
        [BG_NOTE_ABORT] = {bg_on_abort, true},   [BG_NOTE_COMMIT] = {bg_on_commit, true},
        [BG_NOTE_WINNER] = {bg_on_winner, true}, [BG_NOTE_READ] = {bg_on_read, true},
        [BG_NOTE_SIZES] = {bg_on_sizes, true},   [BG_NOTE_ANSWER] = {on_answer},
        [BG_NOTE_FORGET] = {on_forget, true},
    };
    bg_arrival arrival = {node, bg_record_find(node, note->shuffle), peer, note, body};
    if (!arrival.record && handlers[note->kind].needs_record)
        return bg_record_absence(node, note->shuffle);
    return handlers[note->kind].handle(&arrival);
}

/* What a peer's verdict, or its silence, says of the shuffle as a whole. */
static void learn(bg_shuffle_node *node, bg_record *record, const char *peer, const bg_note *note,
                  bg_verdict verdict, const barge_error *error)
{
    if (!error && verdict == BG_VERDICT_DROPPED) {
        bg_record_remove(node, record, NULL);
        return;
    }
    /* An owner that has missed a decision can never be complete. */
    bool is_lost = note->kind == BG_NOTE_WINNER ? error || verdict != BG_VERDICT_TAKEN
                                                : !error && verdict == BG_VERDICT_UNKNOWN;
    uint32_t index = is_lost ? bg_record_index(record, peer) : BG_NO_NODE;
    if (index != BG_NO_NODE)
        bg_record_lose(node, record, index);
}

static void settle_task(bg_shuffle_node *node, bg_shuffle_task *task, const char *peer,
                        const bg_note *note, bg_verdict verdict, const barge_error *error)
{
    bool is_join = note->kind == BG_NOTE_JOIN || note->kind == BG_NOTE_FIND;
    if (is_join && (error ? error->status == BARGE_DATA_LOST
                          : verdict == BG_VERDICT_UNKNOWN || verdict == BG_VERDICT_DROPPED)) {
        bg_join_advance(node, task);
        return;
    }
    /* The peer has restarted. Its new life says whether anything is lost. */
    if (error && error->status == BARGE_DATA_LOST && note->kind != BG_NOTE_GROUP) {
        bg_task_ask(node, task, peer);
        return;
    }
    barge_error failure;
    const bg_record *record = bg_record_find(node, note->shuffle);
    if (error) {
        uint32_t index = record ? bg_record_index(record, peer) : BG_NO_NODE;
        bool is_down =
            index != BG_NO_NODE && bg_check_reachable(node, record, index, 0, true, &failure);
        if (!is_down && note->kind == BG_NOTE_GROUP)
            bg_error_set(&failure, error->status,
                         "its pieces for node %s did not arrive, so rerun the map: %s",
                         bg_quote(peer).text, error->message);
        else if (!is_down)
            failure = *error;
    } else if (verdict != BG_VERDICT_TAKEN && verdict != BG_VERDICT_BEATEN) {
        bg_fail_verdict(node, note->shuffle, peer, verdict, &failure);
    } else {
        failure.status = BARGE_OK;
    }
    if (note->kind == BG_NOTE_GROUP)
        bg_group_settled(node, task, !error && verdict == BG_VERDICT_BEATEN,
                         failure.status ? &failure : NULL);
    else if (failure.status)
        bg_task_fail(node, task, &failure);
    else if (note->kind == BG_NOTE_COMMIT)
        bg_task_finish(node, task, &(bg_shuffle_result){.number = verdict == BG_VERDICT_TAKEN});
}

void bg_shuffle_settle(bg_shuffle_node *node, const char *peer, const bg_note *note,
                       bg_verdict verdict, const barge_error *error)
{
    bg_record *record = bg_record_find(node, note->shuffle);
    switch (note->kind) {
    case BG_NOTE_ANNOUNCE:
        if (record)
            bg_announce_settled(node, record, peer, verdict, error);
        return;
    case BG_NOTE_DROP:
        bg_drop_settled(node, peer, note, error != NULL);
        return;
    case BG_NOTE_ANSWER:
        /* `index` marks an answer with a body, which the asker may have had no room for. */
        if (error && note->index)
            bg_shuffle_answer(node, peer, note, NULL, error);
        return;
    case BG_NOTE_CHECK:
        if (record && error && error->status == BARGE_DATA_LOST)
            bg_node_tell(node, peer, note);
        /* fall through */
    case BG_NOTE_WINNER:
        if (record)
            learn(node, record, peer, note, verdict, error);
        return;
    case BG_NOTE_REFER:
    case BG_NOTE_LOST:
    case BG_NOTE_ABORT:
    case BG_NOTE_FORGET:
        return;
    default:
        if (record)
            learn(node, record, peer, note, verdict, error);
        bg_shuffle_task *task = bg_task_find(node, note->task);
        if (task)
            settle_task(node, task, peer, note, verdict, error);
    }
}
