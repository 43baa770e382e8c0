/* Attempts, on the writer's node. It keeps each group until all the holders of its share have taken
 * it under one roster, and the commit leaves only once no group is left. */
#include "shuffle/state.h"

/* A transfer is lost when its receiver restarts, which the next try reveals, and also when its body
 * is damaged, which no try mends. */
#define MOST_LOSSES 2

typedef struct sent_group {
    bg_link link;
    bg_shuffle_task *task;
    bg_note note; /* owns its payload */
    void *body;
    bg_time deadline;
    uint16_t has_it; /* a bit for each replica */
    uint32_t under_way, num_losses;
} sent_group;

barge_status bg_attempt_open(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                             uint32_t map, barge_error *err)
{
    const bg_record *record = bg_record_find(node, shuffle);
    if (!record || !record->is_open)
        return bg_fail_absent(node, shuffle, err);
    if (map >= record->spec.maps)
        return bg_fail(err, BARGE_INVALID_INPUT, "map %u is out of range: the shuffle has %u maps",
                       map, record->spec.maps);
    BG_TRY(bg_check_nodes(node, record, BG_ENDLESS_PATIENCE, err));
    bg_task_begin(node, task,
                  (bg_note){.kind = BG_NOTE_COMMIT,
                            .shuffle = shuffle,
                            .index = map,
                            .stamp = record->roster.version});
    task->waiting_since = BG_NEVER;
    task->groups = bg_alloc(record->roster.num_shares, sizeof *task->groups);
    return BARGE_OK;
}

static uint64_t winner_of(const bg_record *record, const bg_shuffle_task *task)
{
    return record->winners ? record->winners[task->note.index] : 0;
}

barge_status bg_attempt_check(bg_shuffle_node *node, const bg_shuffle_task *task, bool *is_beaten,
                              barge_error *err)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (!record)
        return bg_fail_absent(node, task->note.shuffle, err);
    BG_TRY(bg_check_nodes(node, record, (bg_patience){0}, err));
    *is_beaten = task->is_beaten || winner_of(record, task);
    return task->failure && !*is_beaten ? bg_error_copy(err, task->failure) : BARGE_OK;
}

void bg_attempt_fail(bg_shuffle_task *task, const barge_error *why)
{
    if (!task->failure)
        task->failure = bg_duplicate(why, sizeof *why);
}

static void free_group(bg_shuffle_node *node, sent_group *group)
{
    if (group->under_way)
        node->host.recall(node->host.owner, group->note.send_id);
    bg_map_remove(&node->sent_groups, BG_KEY(group->note.send_id));
    bg_list_remove(&group->link);
    node->host.release(group->body);
    free((void *)group->note.payload.data);
    free(group);
}

static void send_group(bg_shuffle_node *node, const bg_record *record, sent_group *group)
{
    const bg_replica_set *share = &record->roster.shares[group->note.share];
    if (group->note.stamp != share->stamp) {
        if (group->under_way)
            node->host.recall(node->host.owner, group->note.send_id);
        group->note.stamp = share->stamp;
        group->has_it = group->under_way = group->num_losses = 0;
    }
    for (uint32_t i = 0; i < share->count; i++) {
        const bg_member *holder = &record->roster.members[share->replicas[i].member];
        if (group->has_it >> i & 1 || holder->is_gone)
            continue;
        group->note.life = bg_life_to_ask(&record->roster, share->replicas[i].member);
        group->under_way++;
        node->host.send(node->host.owner, holder->name, &group->note, group->body, group->deadline);
    }
    if (!group->under_way)
        bg_task_retry(node, group->task);
}

barge_status bg_attempt_put(bg_shuffle_node *node, bg_shuffle_task *task, uint32_t to,
                            bg_bytes pieces, void *body, bg_time deadline, barge_error *err)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    barge_error error = {0};
    if (!record)
        bg_fail_absent(node, task->note.shuffle, &error);
    else if (to >= record->roster.num_shares || !record->roster.shares[to].count ||
             task->waiting_since != BG_NEVER || task->groups[to] == UINT32_MAX)
        bg_error_set(&error, BARGE_INVALID_INPUT, "the attempt cannot send to node %u", to);
    if (!record || error.status != BARGE_OK) {
        bg_attempt_fail(task, &error);
        return bg_error_copy(err, &error);
    }
    sent_group *group = BG_NEW(sent_group);
    *group = (sent_group){.task = task,
                          .note = {.kind = BG_NOTE_GROUP,
                                   .shuffle = task->note.shuffle,
                                   .task = task->note.task,
                                   .index = task->note.index,
                                   .number = task->groups[to]++,
                                   .payload = bg_duplicate_bytes(pieces),
                                   .share = to,
                                   .send_id = bg_questions_new_id(&node->questions)},
                          .body = body,
                          .deadline = deadline};
    node->host.retain(body);
    bg_list_append(&task->sent_groups, &group->link);
    bg_map_put(&node->sent_groups, BG_KEY(group->note.send_id), group);
    send_group(node, record, group);
    return BARGE_OK;
}

void bg_attempt_abort(bg_shuffle_node *node, bg_shuffle_task *task)
{
    BG_LIST_EACH (group, &task->sent_groups, sent_group, link)
        free_group(node, group);
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    bg_note note = {.kind = BG_NOTE_ABORT,
                    .shuffle = task->note.shuffle,
                    .task = task->note.task,
                    .index = task->note.index};
    for (uint32_t i = 0; record && i < record->roster.num_shares; i++) {
        const bg_replica_set *share = &record->roster.shares[i];
        BG_EACH (replica, share->replicas, task->groups[i] ? share->count : 0u)
            bg_node_tell(node, record->roster.members[replica->member].name, &note);
    }
}

void bg_attempt_judged(bg_shuffle_node *node, bg_shuffle_task *task, bool has_won)
{
    if (!has_won)
        bg_attempt_abort(node, task);
    bg_task_finish(node, task, &(bg_shuffle_result){.number = has_won});
}

/* `why` says what befell the group, unless its share has nobody left to take it. */
static void give_up(bg_shuffle_node *node, const bg_record *record, sent_group *group,
                    barge_error *why)
{
    bg_check_share(node, record, group->note.share, (bg_patience){.has_ended = true}, why);
    bg_attempt_fail(group->task, why);
    free_group(node, group);
}

static void resend_groups(bg_shuffle_node *node, const bg_record *record, bg_shuffle_task *task)
{
    BG_LIST_EACH (group, &task->sent_groups, sent_group, link) {
        if (group->under_way && group->note.stamp == record->roster.shares[group->note.share].stamp)
            continue;
        barge_error why = {.status = BARGE_TIMEOUT,
                           .message =
                               "its pieces did not reach every replica in time, so rerun the map"};
        if (bg_node_now(node) < group->deadline &&
            bg_check_share(node, record, group->note.share, BG_ENDLESS_PATIENCE, NULL) == BARGE_OK)
            send_group(node, record, group);
        else
            give_up(node, record, group, &why);
    }
}

static void advance_commit(bg_shuffle_node *node, bg_shuffle_task *task, bool must_ask)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    barge_error error;
    bool is_beaten;
    if (record && task->question.peer && winner_of(record, task))
        bg_attempt_judged(node, task, winner_of(record, task) == task->note.task);
    else if (bg_attempt_check(node, task, &is_beaten, &error) != BARGE_OK)
        bg_task_fail(node, task, &error);
    else if (is_beaten)
        bg_attempt_judged(node, task, false);
    else if (!task->sent_groups.count && (must_ask || !task->question.peer))
        bg_task_ask_member(node, task, record, record->roster.decider, record->roster.version);
}

void bg_attempt_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (!record) {
        bg_attempt_abort(node, task);
    } else if (is_due || task->note.stamp != record->roster.version) {
        is_due = true;
        task->note.stamp = record->roster.version;
        resend_groups(node, record, task);
    }
    if (task->waiting_since != BG_NEVER)
        advance_commit(node, task, is_due);
}

void bg_attempt_commit(bg_shuffle_node *node, bg_shuffle_task *task, bg_bytes sizes)
{
    BG_ASSERT(task->waiting_since == BG_NEVER);
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    task->waiting_since = bg_node_now(node);
    if (record)
        bg_put_raw(&task->payload, task->groups, record->roster.num_shares * sizeof *task->groups);
    bg_put_raw(&task->payload, sizes.data, sizes.size);
    bg_node_wake_by(node, task->question.deadline);
    bg_attempt_advance(node, task, false);
}

/* Returns whether every holder now has it. */
static bool note_holder(const bg_roster *roster, sent_group *group, const char *holder)
{
    const bg_replica_set *share = &roster->shares[group->note.share];
    for (uint32_t i = 0; i < share->count; i++) {
        const bg_member *member = &roster->members[share->replicas[i].member];
        if (!member->is_gone && strcmp(member->name, holder) == 0)
            group->has_it |= 1u << i;
    }
    return group->has_it == (1u << share->count) - 1;
}

void bg_group_settled(const bg_settled_note *settled)
{
    bg_shuffle_node *node = settled->node;
    const bg_roster *roster = &settled->record->roster;
    const bg_note *note = settled->note;
    sent_group *group = bg_map_get(&node->sent_groups, BG_KEY(note->send_id));
    /* After a change of holders the next tick sends it afresh. */
    if (!group || note->stamp != group->note.stamp ||
        note->stamp != roster->shares[note->share].stamp)
        return;
    bg_shuffle_task *task = group->task;
    group->under_way--;
    group->num_losses += settled->error && settled->error->status == BARGE_DATA_LOST;
    task->is_beaten |= settled->verdict == BG_VERDICT_BEATEN;
    bool is_taken = settled->verdict == BG_VERDICT_TAKEN;
    if (task->is_beaten || (is_taken && note_holder(roster, group, settled->peer))) {
        free_group(node, group);
    } else if (!is_taken && (!bg_may_pass(settled) || group->num_losses > MOST_LOSSES)) {
        barge_error why;
        bg_fail_settled(settled, &why);
        give_up(node, settled->record, group, &why);
    } else if (!group->under_way) {
        bg_task_retry(node, task);
    }
    if (!task->sent_groups.count || task->is_beaten || task->failure)
        bg_attempt_advance(node, task, false);
}
