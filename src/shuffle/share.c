/* Holding shares: the groups that a node is sent, and the winners among them.
 *
 * A holder takes a group only from a sender that has the same holders in its roster. So a group
 * reaches each new holder, either from its writer or in the copy that follows the change. The
 * decider says how many groups the winners sent, so a holder that lacks any knows that it does. */
#include "shuffle/state.h"

void bg_shares_open(bg_record *record)
{
    if (record->winners)
        return;
    record->winners = bg_alloc(record->spec.maps, sizeof *record->winners);
    record->groups = bg_alloc(record->spec.maps, sizeof *record->groups);
    record->groups_held = bg_alloc(record->spec.nodes.count, sizeof *record->groups_held);
    record->groups_sent = bg_alloc(record->spec.nodes.count, sizeof *record->groups_sent);
    record->device = (barge_device){.type = BARGE_DEVICE_HOST};
}

static bg_shuffle_stats weigh(const bg_group *group)
{
    bg_shuffle_stats weight = {.pieces = group->num_pieces,
                               .bookkeeping =
                                   sizeof *group + group->num_pieces * sizeof *group->pieces};
    BG_EACH (piece, group->pieces, group->num_pieces)
        weight.bytes += piece->bytes;
    return weight;
}

static void free_group(bg_shuffle_node *node, bg_group *group)
{
    bg_shuffle_stats weight = weigh(group);
    node->stats.pieces -= weight.pieces;
    node->stats.bookkeeping -= weight.bookkeeping;
    node->stats.bytes -= weight.bytes;
    bg_list_remove(&group->link);
    node->host.release(group->body);
    free(group);
}

void bg_shares_free(bg_shuffle_node *node, bg_record *record)
{
    for (uint32_t map = 0; record->groups && map < record->spec.maps; map++)
        BG_LIST_EACH (group, &record->groups[map], bg_group, link)
            free_group(node, group);
    free(record->winners);
    free(record->groups);
    free(record->groups_held);
    free(record->groups_sent);
}

bool bg_holds_whole(const bg_record *record, uint32_t share)
{
    const bg_replica *own = bg_replica_of(&record->roster.shares[share], record->self);
    return own && own->is_whole;
}

void bg_shares_trim(bg_shuffle_node *node, bg_record *record, const bg_roster *before)
{
    for (uint32_t map = 0; record->groups && map < record->spec.maps; map++) {
        BG_LIST_EACH (group, &record->groups[map], bg_group, link) {
            uint32_t share = group->share;
            if (record->roster.shares[share].stamp == before->shares[share].stamp ||
                bg_holds_whole(record, share))
                continue;
            record->groups_held[share] = 0;
            free_group(node, group);
        }
    }
}

bool bg_is_complete(const bg_record *record)
{
    return record->num_won == record->spec.maps && record->knows_groups_sent;
}

bg_verdict bg_misdirected(const bg_record *record)
{
    return record->roster.version || record->self != BG_NO_NODE ? BG_VERDICT_AGAIN
                                                                : BG_VERDICT_UNKNOWN;
}

/* NULL unless the pieces are of one share, and make up the body. */
static bg_group *make_group(const bg_received_note *received)
{
    const bg_shuffle_spec *spec = &received->record->spec;
    bg_bytes pieces = received->note->payload;
    uint64_t rows, stop = 0;
    if (!received->body || !pieces.size ||
        !bg_shuffle_pieces_check(pieces, spec->partitions, &rows) ||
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
        uint32_t share = bg_shuffle_owner(spec, piece.partition);
        if (i && share != group->share) {
            free(group);
            return NULL;
        }
        stop += piece.rows;
        group->share = share;
        group->pieces[i] =
            (bg_held_piece){.stop = stop, .bytes = piece.bytes, .partition = piece.partition};
    }
    return group;
}

/* Returns false, and leaves it out, if it is there already. */
static bool insert_in_order(bg_list *groups, bg_group *group)
{
    bg_link *next = NULL;
    for (bg_link *link = groups->last; link; link = link->previous) {
        const bg_group *held = BG_ITEM(link, bg_group, link);
        if (held->attempt != group->attempt || held->share != group->share)
            continue;
        if (held->sequence == group->sequence)
            return false;
        if (held->sequence < group->sequence)
            break;
        next = link;
    }
    bg_list_insert(groups, &group->link, next);
    return true;
}

static bool names_attempt(const bg_received_note *received)
{
    return received->note->index < received->record->spec.maps && received->note->task;
}

bg_verdict bg_on_group(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    bg_record *record = received->record;
    const bg_note *note = received->note;
    BG_SCOPED(bg_free_at) bg_group *group = names_attempt(received) ? make_group(received) : NULL;
    if (!group)
        return BG_VERDICT_MALFORMED;
    const bg_replica_set *share = &record->roster.shares[group->share];
    if (share->stamp != note->stamp || !bg_replica_of(share, record->self))
        return bg_misdirected(record);
    record->is_open |= record->spec.replicas == 1;
    uint64_t winner = record->winners[note->index];
    if (winner && winner != note->task)
        return BG_VERDICT_BEATEN;
    if (!insert_in_order(&record->groups[note->index], group))
        return BG_VERDICT_TAKEN;
    record->groups_held[group->share] += winner != 0;
    record->device = node->host.device(group->body);
    node->host.retain(group->body);
    bg_shuffle_stats weight = weigh(BG_TAKE(group));
    node->stats.pieces += weight.pieces;
    node->stats.bookkeeping += weight.bookkeeping;
    node->stats.bytes += weight.bytes;
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_abort(const bg_received_note *received)
{
    const bg_record *record = received->record;
    uint32_t map = received->note->index;
    if (!names_attempt(received))
        return BG_VERDICT_MALFORMED;
    if (record->winners && !record->winners[map])
        BG_LIST_EACH (group, &record->groups[map], bg_group, link)
            if (group->attempt == received->note->task)
                free_group(received->node, group);
    return BG_VERDICT_TAKEN;
}

void bg_learn_winner(bg_shuffle_node *node, bg_record *record, uint32_t map, uint64_t attempt)
{
    if (!attempt || record->winners[map])
        return;
    record->winners[map] = attempt;
    record->num_won++;
    BG_LIST_EACH (group, &record->groups[map], bg_group, link) {
        if (group->attempt == attempt)
            record->groups_held[group->share]++;
        else
            free_group(node, group);
    }
}

static void take_groups_sent(bg_record *record, bg_bytes groups)
{
    memcpy(record->groups_sent, groups.data, groups.size);
    record->knows_groups_sent = true;
}

void bg_learn_winners(bg_shuffle_node *node, bg_record *record, bg_bytes winners, bg_bytes groups)
{
    if (!winners.size && !groups.size)
        return;
    bg_shares_open(record);
    bg_reader in = bg_read(winners);
    for (uint32_t map = 0; in.left; map++)
        bg_learn_winner(node, record, map, bg_get_u64(&in));
    /* Until every map has a winner, the counts are not the last word. */
    if (groups.size && record->num_won == record->spec.maps)
        take_groups_sent(record, groups);
    if (bg_is_complete(record))
        bg_held_questions_review(node, record);
}

bg_verdict bg_on_winners(const bg_received_note *received)
{
    bg_record *record = received->record;
    bg_reader in = bg_read(received->note->payload);
    bg_winners news = bg_get_winners(&in);
    if (in.failed ||
        (news.groups.size && news.groups.size != record->roster.num_shares * sizeof(uint64_t)))
        return BG_VERDICT_MALFORMED;
    if (!received->note->life && record->self == BG_NO_NODE)
        return bg_misdirected(record);
    bg_shares_open(record);
    record->is_open |= record->spec.replicas == 1;
    for (in = bg_read(news.winners); in.left;) {
        uint32_t map = bg_get_u32(&in);
        if (map >= record->spec.maps)
            return BG_VERDICT_MALFORMED;
        bg_learn_winner(received->node, record, map, bg_get_u64(&in));
    }
    if (news.groups.size)
        take_groups_sent(record, news.groups);
    if (bg_is_complete(record))
        bg_held_questions_review(received->node, record);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_winner(const bg_received_note *received)
{
    bg_record *record = received->record;
    const bg_note *note = received->note;
    if (!names_attempt(received) || record->roster.version)
        return BG_VERDICT_MALFORMED;
    if (record->self == BG_NO_NODE)
        return BG_VERDICT_UNKNOWN;
    record->is_open = record->knows_groups_sent = true;
    if (!record->winners[note->index])
        record->groups_sent[record->self] += note->number;
    bg_learn_winner(received->node, record, note->index, note->task);
    if (bg_is_complete(record))
        bg_held_questions_review(received->node, record);
    return BG_VERDICT_TAKEN;
}
