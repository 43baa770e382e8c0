/* Deciding commits. The first attempt of a map to ask wins, and nobody hears of that until every
 * voter has the decision. */
#include "shuffle/state.h"

/* The members are told of winners so many at a time that each map costs about this many notes. */
#define NOTES_PER_MAP 4

/* A decision that some voter still lacks. */
typedef struct pending_decision {
    bg_link link;
    uint32_t map, num_lacking;
    char peer[]; /* who waits for the answer */
} pending_decision;

typedef struct commit {
    bg_reader groups, sizes;
} commit;

static uint64_t add_or_most(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return bg_add(a, b, &sum) ? sum : UINT64_MAX;
}

static void add_sizes(bg_decisions *decisions, bg_reader sizes)
{
    while (sizes.left) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&sizes);
        barge_partition_size *size = &decisions->sizes[piece.partition];
        size->rows = add_or_most(size->rows, piece.rows);
        size->bytes = add_or_most(size->bytes, piece.bytes);
    }
}

static uint64_t *numbers_from(bg_bytes given, uint32_t count)
{
    return given.size ? bg_duplicate(given.data, given.size) : bg_alloc(count, sizeof(uint64_t));
}

void bg_decisions_load(bg_decisions *decisions, const bg_roster_news *news)
{
    bg_decisions_free(decisions);
    *decisions = (bg_decisions){.winners = numbers_from(news->winners, news->spec.maps),
                                .groups = numbers_from(news->groups, news->spec.nodes.count),
                                .sizes = bg_alloc(news->spec.partitions, sizeof *decisions->sizes)};
    add_sizes(decisions, bg_read(news->sizes));
}

void bg_decisions_free(bg_decisions *decisions)
{
    free(decisions->winners);
    free(decisions->groups);
    free(decisions->sizes);
}

void bg_pending_clear(bg_voter *voter)
{
    BG_LIST_EACH (decision, &voter->pending, pending_decision, link) {
        bg_list_remove(&decision->link);
        free(decision);
    }
}

static bool read_commit(const bg_record *record, const bg_note *note, commit *read)
{
    read->sizes = bg_read(note->payload);
    read->groups = bg_read(bg_get_raw(&read->sizes, record->roster.num_shares * sizeof(uint32_t)));
    uint64_t rows;
    return !read->sizes.failed && note->index < record->spec.maps && note->task &&
           bg_shuffle_pieces_check(bg_bytes_at(read->sizes.at, read->sizes.left),
                                   record->spec.partitions, &rows);
}

static void keep_decision(const bg_record *record, const bg_note *note, commit read)
{
    bg_decisions *decisions = &record->voter->decisions;
    decisions->winners[note->index] = note->task;
    BG_EACH (groups, decisions->groups, record->roster.num_shares)
        *groups += bg_get_u32(&read.groups);
    add_sizes(decisions, read.sizes);
}

/* For a decision that every voter has. */
static void learn_decision(bg_shuffle_node *node, bg_record *record, uint32_t map)
{
    const bg_decisions *decisions = &record->voter->decisions;
    bg_learn_winner(node, record, map, decisions->winners[map]);
    if (record->num_won == record->spec.maps)
        bg_learn_winners(
            node, record, (bg_bytes){0},
            bg_bytes_at(decisions->groups, record->roster.num_shares * sizeof(uint64_t)));
}

static uint32_t batch_size(const bg_record *record)
{
    return record->roster.num_members / NOTES_PER_MAP;
}

bool bg_winners_are_batched(const bg_record *record)
{
    return batch_size(record) > 1;
}

/* A member that is down is sent the roster, with every winner, when it is up again. */
static void tell_winner(bg_shuffle_node *node, bg_record *record, uint32_t map)
{
    bg_writer *untold = &record->voter->untold;
    bg_put_u32(untold, map);
    bg_put_u64(untold, record->winners[map]);
    bg_winners winners = {.winners = bg_written(untold)};
    if (bg_is_complete(record))
        winners.groups =
            bg_bytes_at(record->groups_sent, record->roster.num_shares * sizeof(uint64_t));
    else if (untold->size / BG_WINNER_SIZE < batch_size(record))
        return;
    BG_SCOPED(bg_writer_free) bg_writer payload = {0};
    bg_put_winners(&payload, &winners);
    untold->size = 0;
    for (uint32_t i = 0; i < record->roster.num_members; i++) {
        const bg_member *member = &record->roster.members[i];
        if (i != record->self && bg_member_health(node, member) < BG_IS_DOWN)
            bg_node_tell(node, member->name,
                         &(bg_note){.kind = BG_NOTE_WINNERS,
                                    .shuffle = record->spec.id,
                                    .life = bg_life_to_ask(&record->roster, i),
                                    .payload = bg_written(&payload)});
    }
}

void bg_winners_settled(const bg_settled_note *settled)
{
    if (settled->verdict == BG_VERDICT_UNKNOWN && settled->note->life && bg_leads(settled->record))
        bg_tell_roster(settled->node, settled->record, settled->peer);
}

/* The first release needs a note for each map, with the number of its own groups. */
static void tell_fixed_owners(bg_shuffle_node *node, const bg_record *record, const bg_note *won,
                              bg_reader groups)
{
    bg_note note = {
        .kind = BG_NOTE_WINNER, .shuffle = won->shuffle, .task = won->task, .index = won->index};
    for (uint32_t i = 0; i < record->roster.num_members; i++) {
        note.number = bg_get_u32(&groups);
        if (i != record->self)
            bg_node_tell(node, record->roster.members[i].name, &note);
    }
}

/* Such an owner can never be complete once it has missed a decision. */
void bg_winner_settled(const bg_settled_note *settled)
{
    if (settled->verdict != BG_VERDICT_TAKEN)
        bg_record_lose(settled->node, settled->record, settled->peer, 0);
}

/* Returns how many it has told. */
static uint32_t tell_voters(bg_shuffle_node *node, const bg_record *record, bg_note note)
{
    const bg_roster *roster = &record->voter->proposal;
    uint32_t count = 0;
    note = (bg_note){.kind = BG_NOTE_DECIDED,
                     .shuffle = note.shuffle,
                     .task = note.task,
                     .index = note.index,
                     .number = roster->term,
                     .stamp = roster->version,
                     .payload = note.payload};
    for (uint32_t i = 0; roster->version && i < roster->num_members; i++) {
        if (!roster->members[i].votes || i == roster->decider)
            continue;
        note.life = roster->members[i].life;
        bg_node_tell(node, roster->members[i].name, &note);
        count++;
    }
    return count;
}

static bg_verdict decide(const bg_received_note *received, commit read)
{
    bg_record *record = received->record;
    const bg_note *note = received->note;
    keep_decision(record, note, read);
    uint32_t num_lacking = tell_voters(received->node, record, *note);
    if (num_lacking) {
        size_t peer_size = strlen(received->peer) + 1;
        pending_decision *decision = bg_alloc(1, sizeof *decision + peer_size);
        *decision = (pending_decision){.map = note->index, .num_lacking = num_lacking};
        memcpy(decision->peer, received->peer, peer_size);
        bg_list_append(&record->voter->pending, &decision->link);
        return BG_VERDICT_ANSWER_FOLLOWS;
    }
    learn_decision(received->node, record, note->index);
    if (record->is_fixed)
        tell_fixed_owners(received->node, record, note, read.groups);
    else
        tell_winner(received->node, record, note->index);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_commit(const bg_received_note *received)
{
    bg_record *record = received->record;
    const bg_note *note = received->note;
    commit read;
    if (!read_commit(record, note, &read))
        return BG_VERDICT_MALFORMED;
    if (!bg_leads(record))
        return bg_misdirected(record);
    if (bg_check_shares(received->node, record, BG_ENDLESS_PATIENCE, NULL) != BARGE_OK)
        return BG_VERDICT_BROKEN;
    if (record->winners[note->index])
        return record->winners[note->index] == note->task ? BG_VERDICT_TAKEN : BG_VERDICT_BEATEN;
    if (!bg_may_decide(record) || record->voter->decisions.winners[note->index])
        return BG_VERDICT_AGAIN;
    return decide(received, read);
}

static uint32_t count_voters(const bg_roster *roster)
{
    uint32_t count = 0;
    BG_EACH (member, roster->members, roster->num_members)
        count += member->votes;
    return count;
}

bg_verdict bg_on_decided(const bg_received_note *received)
{
    bg_record *record = received->record;
    const bg_voter *voter = record->voter;
    const bg_note *note = received->note;
    commit read;
    if (!read_commit(record, note, &read))
        return BG_VERDICT_MALFORMED;
    if (voter && voter->term > note->number)
        return BG_VERDICT_OUTVOTED;
    if (!voter || !voter->proposal.num_members || voter->proposal.term != note->number ||
        voter->proposal.version != note->stamp)
        return BG_VERDICT_AGAIN;
    if (!voter->decisions.winners[note->index])
        keep_decision(record, note, read);
    /* Of two voters both have it now. This one could not take over, so it must not wait to hear. */
    if (count_voters(&voter->proposal) == 2)
        learn_decision(received->node, record, note->index);
    return BG_VERDICT_TAKEN;
}

void bg_decided_settled(const bg_settled_note *settled)
{
    bg_record *record = settled->record;
    if (!bg_voter_took(settled, BG_DECIDES)) {
        /* The next proposal carries the decision. */
        if (bg_leads(record) && settled->note->stamp == record->voter->proposal.version)
            record->voter->must_propose = true;
        return;
    }
    BG_LIST_EACH (decision, &record->voter->pending, pending_decision, link) {
        if (decision->map != settled->note->index)
            continue;
        if (--decision->num_lacking == 0) {
            learn_decision(settled->node, record, decision->map);
            tell_winner(settled->node, record, decision->map);
            bg_reply_to_question(settled->node, decision->peer, settled->note, (bg_bytes){0}, NULL);
            bg_list_remove(&decision->link);
            free(decision);
        }
        return;
    }
}
