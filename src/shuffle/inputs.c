/* The node's inputs: notes, the ends of sends, news of peers, and time. */
#include "shuffle/state.h"

/* How often waits are looked at while some peer is down. */
#define WATCH_INTERVAL (250 * BG_MILLISECOND)
/* A tick may look at every shuffle, task and question. The node then rests this long for each, so
 * that however many of them end one after another, ticks take a small share of its time. */
#define REST_PER_ITEM (BG_MILLISECOND / 500)

bg_shuffle_node *bg_shuffle_node_create(const char *name, uint64_t seed,
                                        const bg_shuffle_host *host)
{
    bg_shuffle_node *node = BG_NEW(bg_shuffle_node);
    node->name = bg_duplicate_text(name);
    node->host = *host;
    node->questions = (bg_questions){.seed = seed, .send = bg_task_send};
    node->wake_at = node->records_due = BG_NEVER;
    return node;
}

void bg_shuffle_node_destroy(bg_shuffle_node *node)
{
    bg_questions_free(&node->questions);
    BG_LIST_EACH (record, &node->records, bg_record, link)
        bg_record_free(node, record);
    bg_map_clear(&node->by_name, NULL);
    bg_map_clear(&node->by_id, NULL);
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

void bg_shuffle_visit_bodies(const bg_shuffle_node *node,
                             void (*visit)(void *arg, const char *shuffle, const void *body),
                             void *arg)
{
    BG_LIST_EACH (record, &node->records, bg_record, link)
        for (uint32_t map = 0; record->maps && map < record->spec.maps; map++)
            BG_LIST_EACH (group, &record->maps[map].groups, bg_group, link)
                visit(arg, record->spec.name, group->body);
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

static void wake_at(bg_shuffle_node *node, bg_time at)
{
    at = bg_max(at, node->rests_until);
    if (at >= node->wake_at)
        return;
    node->wake_at = at;
    node->host.wake(node->host.owner, at);
}

static bg_time or_next_watch(const bg_shuffle_node *node, bg_time deadline)
{
    return node->questions.num_down ? bg_min(deadline, bg_node_after(node, WATCH_INTERVAL))
                                    : deadline;
}

void bg_node_wake_by(bg_shuffle_node *node, bg_time deadline)
{
    wake_at(node, or_next_watch(node, deadline));
}

void bg_node_review_by(bg_shuffle_node *node, bg_time deadline)
{
    node->records_due = bg_min(node->records_due, or_next_watch(node, deadline));
    wake_at(node, node->records_due);
}

void bg_node_tell(bg_shuffle_node *node, const char *peer, const bg_note *note)
{
    node->host.send(node->host.owner, peer, note, NULL, bg_node_after(node, BG_NOTE_LIFE));
}

static void review_records(bg_shuffle_node *node)
{
    node->records_due = BG_NEVER;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (bg_node_now(node) >= record->expires) {
            bg_record_remove(node, record, NULL);
            continue;
        }
        node->records_due = bg_min(node->records_due, record->expires);
        bg_held_questions_review(node, record);
    }
}

void bg_shuffle_tick(bg_shuffle_node *node)
{
    bool has_records_due = bg_node_now(node) >= node->records_due;
    size_t num_items = node->questions.open.count;
    if (has_records_due)
        BG_LIST_EACH (record, &node->records, bg_record, link)
            num_items += 1 + record->questions.count;
    node->rests_until = bg_node_after(node, num_items * REST_PER_ITEM);
    node->wake_at = BG_NEVER;
    if (has_records_due)
        review_records(node);
    wake_at(node, node->records_due);
    BG_LIST_EACH (task, &node->questions.open, bg_shuffle_task, question.link)
        bg_task_tick(node, task);
}

/* A restart alone proves nothing: a shuffle may have begun with the peer's new life before this
 * node heard of it. So the peer is asked. The decider watches the owners, and all others watch the
 * decider. */
static void check_restarted(bg_shuffle_node *node, const char *peer)
{
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        uint32_t index = bg_record_index(record, peer);
        if (index == 0 || (index != BG_NO_NODE && record->decisions && record->has_accepted[index]))
            bg_node_tell(node, peer, &(bg_note){.kind = BG_NOTE_CHECK, .shuffle = record->spec.id});
    }
}

void bg_shuffle_peer_changed(bg_shuffle_node *node, const char *peer, uint64_t incarnation,
                             bool is_up)
{
    if (bg_questions_peer_changed(&node->questions, peer, incarnation, is_up, bg_node_now(node)))
        check_restarted(node, peer);
    bg_node_review_by(node, BG_NEVER);
}

static bg_verdict on_check(const bg_received_note *received)
{
    return received->record->maps ? BG_VERDICT_TAKEN : BG_VERDICT_UNKNOWN;
}

static bg_verdict on_lost(const bg_received_note *received)
{
    if (received->note->index >= received->record->spec.nodes.count)
        return BG_VERDICT_MALFORMED;
    bg_record_lose(received->node, received->record, received->note->index);
    return BG_VERDICT_TAKEN;
}

static bg_verdict on_forget(const bg_received_note *received)
{
    bg_held_question *question =
        bg_map_get(&received->record->questions_by_task, BG_KEY(received->note->task));
    if (question)
        bg_held_question_free(received->record, question);
    return BG_VERDICT_TAKEN;
}

static bg_verdict on_answer(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    bg_shuffle_task *task = bg_task_find(node, received->note->task);
    if (!task || !task->question.peer || task->groups)
        return BG_VERDICT_TAKEN;
    bg_reader in = bg_read(received->note->payload);
    barge_error error;
    if (bg_get_status(&in, &error) != BARGE_OK)
        bg_task_fail(node, task, &error);
    else if (task->note.kind == BG_NOTE_JOIN || task->note.kind == BG_NOTE_FIND)
        bg_join_answered(node, task, &in);
    else if ((task->note.kind == BG_NOTE_READ) != (received->body != NULL))
        return BG_VERDICT_MALFORMED;
    else
        bg_task_finish(node, task,
                       &(bg_shuffle_result){.payload = bg_get_raw(&in, in.left),
                                            .body = received->body,
                                            .number = received->note->number});
    return BG_VERDICT_TAKEN;
}

static bool needs_record(bg_note_kind kind)
{
    return kind > BG_NOTE_ANNOUNCE && kind != BG_NOTE_DROP && kind != BG_NOTE_ANSWER;
}

bg_verdict bg_shuffle_receive(bg_shuffle_node *node, const char *peer, const bg_note *note,
                              void *body)
{
    static bg_note_handler *const handlers[] = {
        [BG_NOTE_JOIN] = bg_on_join,     [BG_NOTE_FIND] = bg_on_join,
        [BG_NOTE_REFER] = bg_on_refer,   [BG_NOTE_ANNOUNCE] = bg_on_announce,
        [BG_NOTE_CHECK] = on_check,      [BG_NOTE_LOST] = on_lost,
        [BG_NOTE_DROP] = bg_on_drop,     [BG_NOTE_GROUP] = bg_on_group,
        [BG_NOTE_ABORT] = bg_on_abort,   [BG_NOTE_COMMIT] = bg_on_commit,
        [BG_NOTE_WINNER] = bg_on_winner, [BG_NOTE_READ] = bg_on_read,
        [BG_NOTE_SIZES] = bg_on_sizes,   [BG_NOTE_ANSWER] = on_answer,
        [BG_NOTE_FORGET] = on_forget,
    };
    bg_received_note received = {.node = node,
                                 .record = bg_record_find(node, note->shuffle),
                                 .peer = peer,
                                 .note = note,
                                 .body = body};
    if (!received.record && needs_record(note->kind))
        return bg_record_absence(node, note->shuffle);
    return handlers[note->kind](&received);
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
        BG_CONCERNS(&failure, failure.status, .node = peer);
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
        /* `index` marks an answer with a body, which the asker may have had no memory for. */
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
