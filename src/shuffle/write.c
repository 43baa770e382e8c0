/* Attempts: the writer's node sends groups, the owners hold them, and the decider picks a winner.
 *
 * A commit leaves only once every group is held. The decider then tells each owner how many groups
 * the winner gave it, so an owner that lacks any knows that it does. */
#include "shuffle/state.h"

barge_status bg_attempt_open(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                             uint32_t map, barge_error *err)
{
    const bg_record *record = bg_record_find(node, shuffle);
    if (!record)
        return bg_fail_absent(node, shuffle, err);
    if (map >= record->spec.maps)
        return bg_fail(err, BARGE_INVALID_INPUT, "map %u is out of range: the shuffle has %u maps",
                       map, record->spec.maps);
    if (record->first_lost != BG_NO_NODE)
        return bg_fail_lost(record, record->first_lost, err);
    if (!record->is_open)
        return bg_fail_absent(node, shuffle, err);
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_COMMIT, .shuffle = shuffle, .index = map});
    task->waiting_since = BG_NEVER;
    task->num_nodes = record->spec.nodes.count;
    task->groups = bg_alloc(task->num_nodes, sizeof *task->groups);
    return BARGE_OK;
}

barge_status bg_attempt_check(bg_shuffle_node *node, const bg_shuffle_task *task, bool *is_beaten,
                              barge_error *err)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (!record)
        return bg_fail_absent(node, task->note.shuffle, err);
    BG_TRY(bg_check_nodes(node, record, 0, false, err));
    *is_beaten = task->is_beaten || (record->maps && record->maps[task->note.index].winner);
    return task->failure && !*is_beaten ? bg_error_copy(err, task->failure) : BARGE_OK;
}

void bg_attempt_fail(bg_shuffle_task *task, const barge_error *why)
{
    if (!task->failure)
        task->failure = bg_duplicate(why, sizeof *why);
}

barge_status bg_attempt_put(bg_shuffle_node *node, bg_shuffle_task *task, uint32_t to,
                            bg_bytes pieces, void *body, bg_time deadline, barge_error *err)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    barge_error error = {0};
    if (!record)
        bg_fail_absent(node, task->note.shuffle, &error);
    else if (to >= task->num_nodes || task->waiting_since != BG_NEVER ||
             task->groups[to] == UINT32_MAX)
        bg_error_set(&error, BARGE_INVALID_INPUT, "the attempt cannot send to node %u", to);
    if (!record || error.status != BARGE_OK) {
        bg_attempt_fail(task, &error);
        return bg_error_copy(err, &error);
    }
    bg_note note = task->note;
    note.kind = BG_NOTE_GROUP;
    note.number = task->groups[to]++;
    note.payload = pieces;
    task->unsettled++;
    node->host.send(node->host.owner, record->nodes[to], &note, body, deadline);
    return BARGE_OK;
}

void bg_attempt_abort(bg_shuffle_node *node, bg_shuffle_task *task)
{
    /* Once its commit has left it may have won. If it has not, the winner's note clears it away. */
    if (task->question.peer)
        return;
    if (task->unsettled)
        node->host.recall(node->host.owner, task->note.task);
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    bg_note note = task->note;
    note.kind = BG_NOTE_ABORT;
    for (uint32_t i = 0; record && i < task->num_nodes; i++)
        if (task->groups[i])
            bg_node_tell(node, record->nodes[i], &note);
}

static void advance_commit(bg_shuffle_node *node, bg_shuffle_task *task)
{
    barge_error error;
    bool is_beaten;
    if (bg_attempt_check(node, task, &is_beaten, &error) != BARGE_OK) {
        bg_task_fail(node, task, &error);
    } else if (is_beaten) {
        bg_attempt_abort(node, task);
        bg_task_finish(node, task, &(bg_shuffle_result){0});
    } else if (task->unsettled == 0) {
        bg_task_ask(node, task, bg_record_find(node, task->note.shuffle)->nodes[0]);
    }
}

void bg_attempt_commit(bg_shuffle_node *node, bg_shuffle_task *task, bg_bytes sizes)
{
    BG_ASSERT(task->waiting_since == BG_NEVER);
    task->waiting_since = bg_node_now(node);
    bg_put_raw(&task->payload, task->groups, task->num_nodes * sizeof *task->groups);
    bg_put_raw(&task->payload, sizes.data, sizes.size);
    bg_node_wake_by(node, task->question.deadline);
    advance_commit(node, task);
}

void bg_group_settled(bg_shuffle_node *node, bg_shuffle_task *task, bool is_beaten,
                      const barge_error *error)
{
    task->unsettled--;
    task->is_beaten |= is_beaten;
    if (error)
        bg_attempt_fail(task, error);
    if (task->waiting_since != BG_NEVER)
        advance_commit(node, task);
}

/* NULL unless the pieces are this node's, and make up the body. */
static bg_group *make_group(const bg_received_note *received)
{
    const bg_shuffle_spec *spec = &received->record->spec;
    bg_bytes pieces = received->note->payload;
    uint64_t rows, stop = 0;
    if (!received->body || !bg_shuffle_pieces_check(pieces, spec->partitions, &rows) ||
        rows != received->node->host.rows(received->body))
        return NULL;
    size_t count = pieces.size / BG_SHUFFLE_PIECE_SIZE;
    bg_group *group = bg_alloc(1, sizeof *group + count * sizeof *group->pieces);
    *group = (bg_group){.attempt = received->note->task,
                        .sequence = received->note->number,
                        .body = received->body,
                        .num_pieces = (uint32_t)count};
    bg_reader in = bg_read(pieces);
    for (size_t i = 0; i < count; i++) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&in);
        stop += piece.rows;
        group->pieces[i] =
            (bg_held_piece){.stop = stop, .bytes = piece.bytes, .partition = piece.partition};
        if (bg_shuffle_owner(spec, piece.partition) != received->record->self) {
            free(group);
            return NULL;
        }
    }
    return group;
}

/* Finds the state of the map that a note to an owner concerns. */
static bg_verdict find_map(const bg_received_note *received, bg_map_state **map)
{
    if (received->note->index >= received->record->spec.maps || received->note->task == 0)
        return BG_VERDICT_MALFORMED;
    if (!received->record->maps)
        return BG_VERDICT_UNKNOWN;
    received->record->is_open = true;
    *map = &received->record->maps[received->note->index];
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_group(const bg_received_note *received)
{
    const bg_note *note = received->note;
    bg_map_state *map;
    bg_verdict verdict = find_map(received, &map);
    if (verdict != BG_VERDICT_TAKEN)
        return verdict;
    if (map->winner)
        return map->winner == note->task ? BG_VERDICT_TAKEN : BG_VERDICT_BEATEN;
    bg_link *next = NULL;
    for (bg_link *link = map->groups.last; link; link = link->previous) {
        const bg_group *held = BG_ITEM(link, bg_group, link);
        if (held->attempt != note->task)
            continue;
        if (held->sequence == note->number)
            return BG_VERDICT_TAKEN;
        if (held->sequence < note->number)
            break;
        next = link;
    }
    bg_group *group = make_group(received);
    if (!group)
        return BG_VERDICT_MALFORMED;
    bg_shuffle_node *node = received->node;
    bg_list_insert(&map->groups, &group->link, next);
    node->host.retain(group->body);
    received->record->device = node->host.device(group->body);
    node->stats.pieces += group->num_pieces;
    node->stats.bookkeeping += sizeof *group + group->num_pieces * sizeof *group->pieces;
    for (uint32_t i = 0; i < group->num_pieces; i++)
        node->stats.bytes += group->pieces[i].bytes;
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_abort(const bg_received_note *received)
{
    bg_map_state *map;
    bg_verdict verdict = find_map(received, &map);
    if (verdict != BG_VERDICT_TAKEN || map->winner)
        return verdict;
    BG_LIST_EACH (group, &map->groups, bg_group, link)
        if (group->attempt == received->note->task)
            bg_group_free(received->node, group);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_winner(const bg_received_note *received)
{
    bg_record *record = received->record;
    bg_map_state *map;
    bg_verdict verdict = find_map(received, &map);
    if (verdict != BG_VERDICT_TAKEN || map->winner)
        return verdict;
    BG_LIST_EACH (group, &map->groups, bg_group, link)
        if (group->attempt != received->note->task)
            bg_group_free(received->node, group);
    if (map->groups.count != received->note->number) {
        bg_record_lose(received->node, record, record->self);
        return BG_VERDICT_UNKNOWN;
    }
    map->winner = received->note->task;
    if (++record->num_won == record->spec.maps)
        bg_held_questions_review(received->node, record);
    return BG_VERDICT_TAKEN;
}

static uint64_t add_or_most(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return bg_add(a, b, &sum) ? sum : UINT64_MAX;
}

static void decide(bg_shuffle_node *node, bg_record *record, const bg_note *commit,
                   bg_reader groups, bg_reader sizes)
{
    record->decisions[commit->index] = commit->task;
    while (sizes.left) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&sizes);
        barge_partition_size *size = &record->sizes[piece.partition];
        size->rows = add_or_most(size->rows, piece.rows);
        size->bytes = add_or_most(size->bytes, piece.bytes);
    }
    bg_note note = {.kind = BG_NOTE_WINNER,
                    .shuffle = commit->shuffle,
                    .task = commit->task,
                    .index = commit->index};
    for (uint32_t i = 0; i < record->spec.nodes.count; i++) {
        note.number = bg_get_u32(&groups);
        bg_node_tell(node, record->nodes[i], &note);
    }
    if (++record->num_decided == record->spec.maps)
        bg_held_questions_review(node, record);
}

bg_verdict bg_on_commit(const bg_received_note *received)
{
    bg_record *record = received->record;
    const bg_note *note = received->note;
    if (!record->decisions)
        return BG_VERDICT_UNKNOWN;
    bg_reader in = bg_read(note->payload);
    bg_bytes groups = bg_get_raw(&in, record->spec.nodes.count * sizeof(uint32_t));
    uint64_t rows;
    if (in.failed || note->index >= record->spec.maps || note->task == 0 || !record->is_open ||
        !bg_shuffle_pieces_check((bg_bytes){.data = in.at, .size = in.left},
                                 record->spec.partitions, &rows))
        return BG_VERDICT_MALFORMED;
    if (record->first_lost != BG_NO_NODE)
        return BG_VERDICT_BROKEN;
    if (!record->decisions[note->index])
        decide(received->node, record, note, bg_read(groups), in);
    return record->decisions[note->index] == note->task ? BG_VERDICT_TAKEN : BG_VERDICT_BEATEN;
}
