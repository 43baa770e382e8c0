/* The node's inputs: notes, the ends of sends, news of peers, and time. */
#include "shuffle/state.h"

/* How often waits are looked at while some peer is down. */
#define WATCH_INTERVAL (250 * BG_MILLISECOND)
/* A tick may look at every shuffle, task and question. The node then rests this long for each, so
 * that however many of them end one after another, ticks take a small share of its time. */
#define REST_PER_ITEM (BG_MILLISECOND / 500)

typedef struct note_rules {
    bg_note_handler *receive;
    bg_settle_handler *settle; /* may be NULL */
    bool needs_no_record; /* to be received, or to settle */
    bool expects_member; /* so a receiver that does not know the shuffle has lost it */
} note_rules;

#define FREE_OF_RECORD .needs_no_record = true
#define TO_MEMBER .expects_member = true

static const note_rules rules[] = {
    [BG_NOTE_JOIN] = {.receive = bg_on_join, .settle = bg_join_settled, FREE_OF_RECORD},
    [BG_NOTE_FIND] = {.receive = bg_on_join, .settle = bg_join_settled, FREE_OF_RECORD, TO_MEMBER},
    [BG_NOTE_REFER] = {.receive = bg_on_refer, FREE_OF_RECORD},
    [BG_NOTE_ANNOUNCE] = {.receive = bg_on_announce, .settle = bg_announce_settled, FREE_OF_RECORD},
    [BG_NOTE_CHECK] = {.receive = bg_on_check, .settle = bg_check_settled, TO_MEMBER},
    [BG_NOTE_LOST] = {.receive = bg_on_lost},
    [BG_NOTE_DROP] = {.receive = bg_on_drop, .settle = bg_drop_settled, FREE_OF_RECORD},
    [BG_NOTE_GROUP] = {.receive = bg_on_group, .settle = bg_group_settled, TO_MEMBER},
    [BG_NOTE_ABORT] = {.receive = bg_on_abort},
    [BG_NOTE_COMMIT] = {.receive = bg_on_commit, .settle = bg_question_settled, TO_MEMBER},
    [BG_NOTE_WINNER] = {.receive = bg_on_winner, .settle = bg_winner_settled},
    [BG_NOTE_READ] = {.receive = bg_on_read, .settle = bg_question_settled, TO_MEMBER},
    [BG_NOTE_SIZES] = {.receive = bg_on_sizes, .settle = bg_question_settled, TO_MEMBER},
    [BG_NOTE_ANSWER] = {.receive = bg_on_answer, .settle = bg_answer_settled, FREE_OF_RECORD},
    [BG_NOTE_FORGET] = {.receive = bg_on_forget},
    [BG_NOTE_ROSTER] = {.receive = bg_on_roster, .settle = bg_leaving_settled, FREE_OF_RECORD},
    [BG_NOTE_PROPOSE] = {.receive = bg_on_propose, .settle = bg_propose_settled, FREE_OF_RECORD},
    [BG_NOTE_VOTE] = {.receive = bg_on_vote, .settle = bg_vote_settled, FREE_OF_RECORD},
    [BG_NOTE_DECIDED] = {.receive = bg_on_decided, .settle = bg_decided_settled},
    [BG_NOTE_WINNERS] = {.receive = bg_on_winners, .settle = bg_winners_settled, TO_MEMBER},
    [BG_NOTE_COPY] = {.receive = bg_on_group, .settle = bg_copy_settled},
    [BG_NOTE_COPIED] = {.receive = bg_on_share_news, .settle = bg_copy_settled},
    [BG_NOTE_DAMAGED] = {.receive = bg_on_share_news},
    [BG_NOTE_LEAVING] = {.receive = bg_on_leaving, .settle = bg_leaving_settled, FREE_OF_RECORD},
    [BG_NOTE_SEEK] = {.receive = bg_on_seek, .settle = bg_seek_settled, FREE_OF_RECORD},
    [BG_NOTE_WAITED] = {.receive = bg_on_waited},
};

bg_shuffle_node *bg_shuffle_node_create(const char *name, uint64_t life,
                                        const bg_shuffle_host *host)
{
    bg_shuffle_node *node = BG_NEW(bg_shuffle_node);
    node->name = bg_duplicate_text(name);
    node->life = life;
    node->host = *host;
    node->questions = (bg_questions){.seed = life, .send = bg_task_send};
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
    bg_map_clear(&node->sent_groups, NULL);
    bg_map_clear(&node->peer_leavings, free);
    free(node->name);
    free(node);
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

const char *bg_node_peer_at(const bg_shuffle_node *node, size_t index)
{
    return node->host.peer_at(node->host.owner, index);
}

bool bg_peer_takes_rosters(const bg_shuffle_node *node, const char *peer)
{
    return bg_peer_incarnation(&node->questions, peer) &&
           bg_peer_down_since(&node->questions, peer) == BG_NEVER &&
           !node->host.is_first_release(node->host.owner, peer);
}

static void log_any_loss(const bg_shuffle_node *node, bg_record *record)
{
    barge_error loss;
    bool is_lost = record->is_open && record->self != BG_NO_NODE &&
                   bg_check_loss(node, record, (bg_patience){0}, &loss) != BARGE_OK;
    if (is_lost && !record->has_logged_loss)
        bg_record_log(node, record, BG_LOG_ERROR, "shuffle_lost", "%s", loss.message);
    record->has_logged_loss = is_lost;
}

static void review_records(bg_shuffle_node *node)
{
    node->records_due = BG_NEVER;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (bg_node_now(node) >= record->expires) {
            bg_record_remove(node, record, BG_VERDICT_EXPIRED, NULL);
            continue;
        }
        if (!record->is_open && !bg_creation_review(node, record))
            continue;
        node->records_due = bg_min(node->records_due, record->expires);
        bg_voter_review(node, record);
        bg_copies_review(node, record);
        bg_held_questions_review(node, record);
        log_any_loss(node, record);
    }
    /* Nothing more comes of time once the last node to go down has been away for long enough. */
    if (node->records.count && bg_node_now(node) < node->watches_until)
        bg_node_review_by(node, BG_NEVER);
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
    if (node->leavings % 2 && node->host.handover_changed)
        node->host.handover_changed(node->host.owner);
}

void bg_shuffle_peer_changed(bg_shuffle_node *node, const char *peer, uint64_t incarnation,
                             bool is_up)
{
    uint64_t known = bg_peer_incarnation(&node->questions, peer);
    bg_questions_peer_changed(&node->questions, peer, incarnation, is_up, bg_node_now(node));
    if (!is_up)
        node->watches_until = bg_node_after(node, BG_SHUFFLE_PATIENCE);
    bool takes_rosters = bg_peer_takes_rosters(node, peer);
    if (takes_rosters && node->leavings)
        bg_tell_leaving(node, peer);
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (is_up && incarnation != known)
            bg_check_lives(node, record, peer);
        if (!bg_leads(record))
            continue;
        record->voter->must_plan = true;
        bool has_news = record->roster.version ||
                        (record->num_won && bg_roster_find(&record->roster, peer, 0) != BG_NO_NODE);
        if (takes_rosters && has_news && !record->is_fixed)
            bg_tell_roster(node, record, peer);
    }
    bg_node_review_by(node, 0);
}

static bg_verdict receive(const bg_received_note *received)
{
    const bg_note *note = received->note;
    if (note->life && note->life != received->node->life)
        return BG_VERDICT_GONE;
    if (!received->record && !rules[note->kind].needs_no_record)
        return bg_record_absence(received->node, note->shuffle);
    return rules[note->kind].receive(received);
}

bg_verdict bg_shuffle_receive(bg_shuffle_node *node, const char *peer, const bg_note *note,
                              void *body)
{
    bg_verdict verdict = receive(&(bg_received_note){.node = node,
                                                     .record = bg_record_find(node, note->shuffle),
                                                     .peer = peer,
                                                     .note = note,
                                                     .body = body});
    if (!note->is_from_first_release || verdict <= BG_VERDICT_BROKEN)
        return verdict;
    return verdict == BG_VERDICT_EXPIRED ? BG_VERDICT_DROPPED : BG_VERDICT_UNKNOWN;
}

/* What a peer's verdict says of the shuffle as a whole. */
static void learn(bg_settled_note *settled)
{
    const bg_note *note = settled->note;
    if (bg_is_ending(settled->verdict) && note->kind != BG_NOTE_ANNOUNCE) {
        bg_record_remove(settled->node, BG_TAKE(settled->record), settled->verdict, NULL);
        return;
    }
    if (note->life ? settled->verdict == BG_VERDICT_GONE
                   : settled->verdict == BG_VERDICT_UNKNOWN && rules[note->kind].expects_member)
        bg_record_lose(settled->node, settled->record, settled->peer, note->life);
}

void bg_shuffle_settle(bg_shuffle_node *node, const char *peer, const bg_note *note,
                       bg_verdict verdict, const barge_error *error)
{
    bg_settled_note settled = {.node = node,
                               .record = bg_record_find(node, note->shuffle),
                               .peer = peer,
                               .note = note,
                               .verdict = error ? BG_VERDICT_AGAIN : verdict,
                               .error = error};
    if (settled.record)
        learn(&settled);
    const note_rules *rule = &rules[note->kind];
    if (rule->settle && (settled.record || rule->needs_no_record))
        rule->settle(&settled);
}
