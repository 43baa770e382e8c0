/* Copying a share to a new holder. The first whole holder sends every group that it has, of any
 * attempt, and then tells the decider. Groups that come meanwhile go to both from their writer. */
#include "shuffle/state.h"

/* A copy sends the groups of one more map whenever fewer than this are on their way. */
#define GROUPS_UNDER_WAY 16

typedef struct share_copy {
    bg_link link;
    uint32_t share, next_map;
    uint64_t stamp, send_id;
    size_t under_way;
    bg_time resumes_at; /* BG_NEVER unless it pauses after a failure */
} share_copy;

static void tell_decider(bg_shuffle_node *node, const bg_record *record, bg_note note)
{
    const bg_roster *roster = &record->roster;
    note.shuffle = record->spec.id;
    note.task = node->life;
    note.stamp = roster->shares[note.share].stamp;
    note.life = bg_life_to_ask(roster, roster->decider);
    bg_node_tell(node, roster->members[roster->decider].name, &note);
}

static void send_group(bg_shuffle_node *node, const bg_record *record, share_copy *copy,
                       const bg_group *group)
{
    BG_SCOPED(bg_writer_free) bg_writer pieces = {0};
    uint64_t start = 0;
    BG_EACH (piece, group->pieces, group->num_pieces) {
        bg_put_shuffle_piece(&pieces, &(bg_shuffle_piece){.partition = piece->partition,
                                                          .rows = piece->stop - start,
                                                          .bytes = piece->bytes});
        start = piece->stop;
    }
    const bg_member *target =
        &record->roster.members[bg_first_holder(&record->roster.shares[copy->share], false)];
    bg_note note = {.kind = BG_NOTE_COPY,
                    .shuffle = record->spec.id,
                    .task = group->attempt,
                    .index = copy->next_map,
                    .number = group->sequence,
                    .payload = bg_written(&pieces),
                    .share = copy->share,
                    .stamp = copy->stamp,
                    .life = target->life,
                    .send_id = copy->send_id};
    copy->under_way++;
    node->host.send(node->host.owner, target->name, &note, group->body,
                    bg_node_after(node, BG_NOTE_LIFE));
}

static void advance(bg_shuffle_node *node, const bg_record *record, share_copy *copy)
{
    if (copy->resumes_at != BG_NEVER)
        return;
    for (; copy->next_map < record->spec.maps && copy->under_way < GROUPS_UNDER_WAY;
         copy->next_map++)
        BG_LIST_EACH (group, &record->groups[copy->next_map], bg_group, link)
            if (group->share == copy->share)
                send_group(node, record, copy, group);
    if (!copy->under_way)
        tell_decider(
            node, record,
            (bg_note){.kind = BG_NOTE_COPIED, .share = copy->share, .send_id = copy->send_id});
}

static void free_copy(share_copy *copy)
{
    bg_list_remove(&copy->link);
    free(copy);
}

void bg_copies_free(bg_record *record)
{
    BG_LIST_EACH (copy, &record->copies, share_copy, link)
        free_copy(copy);
}

static share_copy *find_copy(const bg_record *record, uint32_t share)
{
    BG_LIST_EACH (copy, &record->copies, share_copy, link)
        if (copy->share == share)
            return copy;
    return NULL;
}

void bg_copies_renew(bg_shuffle_node *node, bg_record *record)
{
    BG_LIST_EACH (copy, &record->copies, share_copy, link) {
        if (copy->stamp != record->roster.shares[copy->share].stamp) {
            node->host.recall(node->host.owner, copy->send_id);
            free_copy(copy);
        }
    }
    for (uint32_t i = 0; record->self != BG_NO_NODE && i < record->roster.num_shares; i++) {
        const bg_replica_set *share = &record->roster.shares[i];
        if (bg_first_holder(share, true) != record->self ||
            bg_first_holder(share, false) == BG_NO_NODE)
            continue;
        share_copy *copy = find_copy(record, i);
        if (!copy) {
            copy = BG_NEW(share_copy);
            *copy = (share_copy){.share = i,
                                 .stamp = share->stamp,
                                 .send_id = bg_questions_new_id(&node->questions),
                                 .resumes_at = BG_NEVER};
            bg_list_append(&record->copies, &copy->link);
        }
        /* One that has ended says so again, since the decider may be a new one. */
        advance(node, record, copy);
    }
}

void bg_copies_review(bg_shuffle_node *node, bg_record *record)
{
    BG_LIST_EACH (copy, &record->copies, share_copy, link) {
        if (bg_node_now(node) >= copy->resumes_at) {
            copy->resumes_at = BG_NEVER;
            advance(node, record, copy);
        }
        bg_node_review_by(node, copy->resumes_at);
    }
}

/* For COPY and COPIED. */
void bg_copy_settled(const bg_settled_note *settled)
{
    const bg_note *note = settled->note;
    share_copy *copy = find_copy(settled->record, note->share);
    if (!copy || copy->send_id != note->send_id)
        return;
    bool is_group = note->kind == BG_NOTE_COPY;
    copy->under_way -= is_group;
    if (settled->verdict == BG_VERDICT_TAKEN || settled->verdict == BG_VERDICT_BEATEN) {
        if (is_group)
            advance(settled->node, settled->record, copy);
        return;
    }
    if (is_group)
        copy->next_map = (uint32_t)bg_min(copy->next_map, note->index);
    if (settled->error && is_group && copy->resumes_at == BG_NEVER)
        bg_record_log(settled->node, settled->record, BG_LOG_WARN, "shuffle_copy_failed",
                      "its copy to node %s is tried again: %s", bg_quote(settled->peer).text,
                      settled->error->message);
    copy->resumes_at =
        bg_node_after(settled->node, settled->error ? BG_SHUFFLE_PATIENCE : BG_RESEND_PAUSE);
    bg_node_review_by(settled->node, copy->resumes_at);
}

/* It is not sent again, since the next read that fails will. */
void bg_report_damage(bg_shuffle_node *node, const bg_record *record, uint32_t share)
{
    if (record->spec.replicas > 1 && bg_holds_whole(record, share))
        tell_decider(node, record, (bg_note){.kind = BG_NOTE_DAMAGED, .share = share});
}

/* For COPIED and DAMAGED. */
bg_verdict bg_on_share_news(const bg_received_note *received)
{
    bg_voter *voter = received->record->voter;
    const bg_note *note = received->note;
    if (note->share >= received->record->roster.num_shares)
        return BG_VERDICT_MALFORMED;
    if (!bg_leads(received->record))
        return BG_VERDICT_AGAIN;
    const bg_replica_set *share = &voter->proposal.shares[note->share];
    const bg_replica *sender =
        bg_replica_of(share, bg_roster_find(&voter->proposal, received->peer, note->task));
    if (share->stamp != note->stamp || !sender)
        return BG_VERDICT_TAKEN;
    if (!voter->news)
        voter->news = bg_alloc(voter->proposal.num_shares, sizeof *voter->news);
    bg_share_news *news = &voter->news[note->share];
    if (news->stamp != note->stamp)
        *news = (bg_share_news){.stamp = note->stamp};
    if (note->kind == BG_NOTE_COPIED)
        news->is_copied = true;
    else
        news->damaged |= 1u << (sender - share->replicas);
    voter->must_plan = true;
    bg_node_review_by(received->node, 0);
    return BG_VERDICT_TAKEN;
}
