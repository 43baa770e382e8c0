/* Agreeing on rosters, and on who decides.
 *
 * The decider proposes one roster at a time, with all its decisions so far. The roster is agreed
 * once a majority of its voters has taken it, and a majority of those of the roster before. A node
 * becomes the decider by the votes of the same two majorities. A voter gives one vote in a term,
 * gives none to a node with an older proposal than its own, and from then on refuses the deciders
 * of earlier terms. So a new decider has every decision that anybody was ever told of. */
#include "shuffle/state.h"

/* Voters wait a random time of up to this before they stand, so that one is usually first. */
#define MOST_HESITATION (300 * BG_MILLISECOND)
/* A voter leaves the node that it voted for this long to propose. */
#define TIME_TO_PROPOSE BG_SECOND

static bg_voter *voter_of(bg_record *record)
{
    if (!record->voter) {
        record->voter = BG_NEW(bg_voter);
        record->voter->stands_at = record->voter->resends_at = BG_NEVER;
    }
    return record->voter;
}

void bg_voter_free(bg_voter *voter)
{
    if (!voter)
        return;
    bg_pending_clear(voter);
    bg_roster_free(&voter->proposal);
    bg_decisions_free(&voter->decisions);
    bg_writer_free(&voter->untold);
    free(voter->has_agreed);
    free(voter->news);
    free(voter);
}

bool bg_leads(const bg_record *record)
{
    return record->voter && record->voter->role >= BG_PROPOSES;
}

bool bg_may_decide(const bg_record *record)
{
    const bg_voter *voter = record->voter;
    if (!voter || voter->role != BG_DECIDES || voter->proposal.decider != record->self)
        return false;
    for (uint32_t i = 0; voter->proposal.version && i < voter->proposal.num_members; i++) {
        const bg_member *member = &voter->proposal.members[i];
        if (member->votes != member->voted || (member->votes && !voter->has_agreed[i]))
            return false;
    }
    return true;
}

static bool is_majority(const bg_voter *voter, uint32_t self, bool is_of_roster_before)
{
    uint32_t voters = 0, agreed = 0, gone = 0;
    bool has_self = false;
    for (uint32_t i = 0; i < voter->proposal.num_members; i++) {
        const bg_member *member = &voter->proposal.members[i];
        if (!(is_of_roster_before ? member->voted : member->votes))
            continue;
        voters++;
        agreed += voter->has_agreed[i];
        gone += member->is_gone;
        has_self |= i == self;
    }
    return bg_is_majority(agreed, voters, gone && has_self);
}

static bool has_majorities(const bg_shuffle_node *node, const bg_record *record)
{
    uint32_t self = bg_roster_self(node, record, &record->voter->proposal);
    return is_majority(record->voter, self, false) && is_majority(record->voter, self, true);
}

static void put_proposal(const bg_shuffle_node *node, const bg_record *record, bg_writer *out)
{
    const bg_voter *voter = record->voter;
    BG_SCOPED(bg_writer_free) bg_writer sizes = {0};
    bg_roster_news news = {0};
    if (voter->role != BG_STANDS) {
        bg_put_shuffle_sizes(&sizes, voter->decisions.sizes, record->spec.partitions);
        news = (bg_roster_news){
            .winners = bg_bytes_at(voter->decisions.winners, record->spec.maps * sizeof(uint64_t)),
            .groups =
                bg_bytes_at(voter->decisions.groups, record->roster.num_shares * sizeof(uint64_t)),
            .sizes = bg_written(&sizes)};
    }
    bg_put_news(node, record, &voter->proposal, news, out);
}

/* Sends its candidacy or its proposal to the voters that have not agreed to it. */
static void ask_voters(bg_shuffle_node *node, const bg_record *record)
{
    bg_voter *voter = record->voter;
    BG_SCOPED(bg_writer_free) bg_writer payload = {0};
    voter->resends_at = BG_NEVER;
    for (uint32_t i = 0; i < voter->proposal.num_members; i++) {
        const bg_member *member = &voter->proposal.members[i];
        if (!(member->votes || member->voted) || member->is_gone || voter->has_agreed[i])
            continue;
        if (!payload.size)
            put_proposal(node, record, &payload);
        bg_node_tell(node, member->name,
                     &(bg_note){.kind = voter->role == BG_STANDS ? BG_NOTE_VOTE : BG_NOTE_PROPOSE,
                                .shuffle = record->spec.id,
                                .task = node->life,
                                .number = voter->term,
                                .stamp = voter->proposal.version,
                                .life = member->life,
                                .payload = bg_written(&payload)});
    }
}

static void take_role(const bg_shuffle_node *node, const bg_record *record, bg_role role)
{
    bg_voter *voter = record->voter;
    voter->role = role;
    voter->stands_at = voter->resends_at = BG_NEVER;
    bg_pending_clear(voter);
    free(voter->has_agreed);
    voter->has_agreed = bg_alloc(voter->proposal.num_members + 1, sizeof *voter->has_agreed);
    uint32_t self = bg_roster_self(node, record, &voter->proposal);
    if (self != BG_NO_NODE)
        voter->has_agreed[self] = true;
}

static void propose(bg_shuffle_node *node, bg_record *record, bg_roster next)
{
    bg_voter *voter = record->voter;
    next.term = voter->term;
    bg_roster_free(&voter->proposal);
    voter->proposal = next;
    voter->proposer = node->life;
    voter->must_propose = false;
    take_role(node, record, BG_PROPOSES);
    ask_voters(node, record);
    bg_node_review_by(node, 0);
}

static void log_roster(const bg_shuffle_node *node, const bg_record *record)
{
    uint32_t copying = 0;
    BG_EACH (share, record->roster.shares, record->roster.num_shares)
        BG_EACH (replica, share->replicas, share->count)
            copying += !replica->is_whole;
    bg_record_log(node, record, BG_LOG_INFO, "shuffle_moved",
                  "node %s decides; members: %u; copies under way: %u",
                  bg_quote(record->roster.members[record->roster.decider].name).text,
                  record->roster.num_members, copying);
}

static void agree(bg_shuffle_node *node, bg_record *record)
{
    bg_voter *voter = record->voter;
    bool was_open = record->is_open;
    voter->role = BG_DECIDES;
    voter->must_plan = true;
    bool has_told_all = record->roster.term == voter->term && !voter->untold.size;
    uint32_t num_told = record->num_won;
    BG_SCOPED(bg_roster_free) bg_roster before = bg_roster_copy(&record->roster);
    voter->untold.size = 0;
    bg_roster agreed = bg_roster_copy(&voter->proposal);
    bg_record_adopt(node, record, &agreed);
    bg_learn_winners(
        node, record, bg_bytes_at(voter->decisions.winners, record->spec.maps * sizeof(uint64_t)),
        bg_bytes_at(voter->decisions.groups, record->roster.num_shares * sizeof(uint64_t)));
    bg_publish_roster(node, record,
                      has_told_all && num_told == record->num_won ? &before : &(bg_roster){0});
    if (was_open)
        log_roster(node, record);
}

/* Its first proposal keeps the voters, so that it rests on whichever earlier one was agreed. */
static void take_over(bg_shuffle_node *node, bg_record *record)
{
    bg_roster next = bg_roster_copy(&record->voter->proposal);
    uint32_t self = bg_roster_self(node, record, &next);
    next.version++;
    if (next.members[self].votes)
        next.decider = self;
    propose(node, record, next);
}

static void count_votes(bg_shuffle_node *node, bg_record *record)
{
    bg_role role = record->voter->role;
    if (role == BG_STANDS && has_majorities(node, record))
        take_over(node, record);
    else if (role == BG_PROPOSES && has_majorities(node, record))
        agree(node, record);
}

void bg_decider_begin(bg_shuffle_node *node, bg_record *record)
{
    bg_voter *voter = voter_of(record);
    voter->candidate = node->life;
    voter->proposal = bg_roster_copy(&record->roster);
    bg_decisions_load(&voter->decisions, &(bg_roster_news){.spec = record->spec});
    take_role(node, record, BG_DECIDES);
    voter->must_plan = true;
    voter->must_propose = record->spec.replicas > 1 || record->has_gone;
    record->is_open = record->spec.replicas == 1;
    bg_voter_review(node, record);
}

static bg_time after_hesitation(bg_shuffle_node *node, bg_time least)
{
    return bg_node_after(node, least + bg_questions_new_id(&node->questions) % MOST_HESITATION);
}

static void step_back(bg_shuffle_node *node, bg_record *record, bg_time pause)
{
    take_role(node, record, BG_FOLLOWS);
    record->voter->stands_at = after_hesitation(node, pause);
    bg_node_review_by(node, record->voter->stands_at);
}

static bool is_overtaken(const bg_record *record)
{
    const bg_roster *proposal = &record->voter->proposal;
    return record->roster.term > proposal->term || record->roster.version > proposal->version;
}

/* A proposer that dies may not have reached the successor that it has named. */
static bool has_lost_decider(bg_shuffle_node *node, const bg_record *record)
{
    const bg_roster *proposal = &record->voter->proposal;
    for (uint32_t i = 0; i < proposal->num_members; i++) {
        const bg_member *member = &proposal->members[i];
        if ((i == proposal->decider || member->life == record->voter->proposer) &&
            bg_is_given_up(node, member, record->first_heard))
            return true;
    }
    return false;
}

static bool should_stand(bg_shuffle_node *node, const bg_record *record)
{
    const bg_roster *proposal = &record->voter->proposal;
    uint32_t self = bg_roster_self(node, record, proposal);
    if (self == BG_NO_NODE || is_overtaken(record))
        return false;
    const bg_member *own = &proposal->members[self];
    return self == proposal->decider ||
           ((own->votes || own->voted) && has_lost_decider(node, record));
}

static void consider_standing(bg_shuffle_node *node, bg_record *record)
{
    bg_voter *voter = record->voter;
    if (!should_stand(node, record)) {
        voter->stands_at = BG_NEVER;
        return;
    }
    if (voter->stands_at == BG_NEVER) {
        bool is_named = bg_roster_self(node, record, &voter->proposal) == voter->proposal.decider;
        voter->stands_at = is_named ? 0 : after_hesitation(node, 0);
    }
    if (bg_node_now(node) < voter->stands_at) {
        bg_node_review_by(node, voter->stands_at);
        return;
    }
    voter->term++;
    voter->candidate = node->life;
    take_role(node, record, BG_STANDS);
    ask_voters(node, record);
}

/* What it plans while it is cut off would be carried out once the others are back, and wrong. */
static bool reaches_majority(const bg_shuffle_node *node, const bg_roster *roster)
{
    uint32_t voters = 0, up = 0, gone = 0;
    BG_EACH (member, roster->members, roster->num_members) {
        voters += member->votes;
        up += member->votes && bg_member_health(node, member) == BG_IS_UP;
        gone += member->votes && member->is_gone;
    }
    return bg_is_majority(up, voters, gone);
}

/* Time alone turns a member that is down into one that is away. */
static bool misses_member(const bg_shuffle_node *node, const bg_roster *roster)
{
    BG_EACH (member, roster->members, roster->num_members)
        if (bg_member_health(node, member) != BG_IS_UP)
            return true;
    return false;
}

static void plan(bg_shuffle_node *node, bg_record *record)
{
    bg_voter *voter = record->voter;
    if (record->is_fixed || !reaches_majority(node, &record->roster) ||
        !(voter->must_plan || voter->must_propose || misses_member(node, &record->roster)))
        return;
    voter->must_plan = false;
    bg_roster next;
    if (bg_plan_roster(node, record, voter->must_propose, &next))
        propose(node, record, next);
}

/* A sole voter's proposal cannot be agreed without it. So it may put another in its place, where a
 * new voter has died before taking it. */
static bool should_withdraw(bg_shuffle_node *node, const bg_record *record)
{
    const bg_voter *voter = record->voter;
    if (record->roster.term != voter->term || !record->is_open)
        return false;
    bool misses_voter = false;
    for (uint32_t i = 0; i < voter->proposal.num_members; i++) {
        const bg_member *member = &voter->proposal.members[i];
        if (member->voted && member->life != node->life)
            return false;
        misses_voter |= member->votes && bg_is_given_up(node, member, record->first_heard);
    }
    return misses_voter;
}

void bg_voter_review(bg_shuffle_node *node, bg_record *record)
{
    bg_voter *voter = record->voter;
    if (!voter || !voter->proposal.num_members)
        return;
    bool has_named_successor = voter->role == BG_DECIDES && voter->proposal.decider != record->self;
    if (voter->role != BG_FOLLOWS && (is_overtaken(record) || has_named_successor))
        take_role(node, record, BG_FOLLOWS);
    if (voter->role == BG_STANDS && !should_stand(node, record))
        take_role(node, record, BG_FOLLOWS);
    if (voter->role == BG_FOLLOWS)
        consider_standing(node, record);
    bool withdraws = voter->role == BG_PROPOSES && should_withdraw(node, record);
    voter->must_propose |= withdraws;
    if (voter->role == BG_DECIDES || withdraws)
        plan(node, record);
    if (bg_node_now(node) >= voter->resends_at)
        ask_voters(node, record);
    if (voter->resends_at != BG_NEVER)
        bg_node_review_by(node, voter->resends_at);
    count_votes(node, record);
}

static bool is_older(const bg_roster *a, const bg_roster *b)
{
    return a->term != b->term ? a->term < b->term : a->version < b->version;
}

bg_verdict bg_on_vote(const bg_received_note *received)
{
    const bg_note *note = received->note;
    bg_roster_news news;
    BG_SCOPED(bg_roster_free) bg_roster theirs = {0};
    bg_record *record;
    bg_verdict verdict = bg_take_news(received, &news, &theirs, &record);
    if (verdict != BG_VERDICT_TAKEN)
        return verdict;
    bg_voter *voter = voter_of(record);
    if (is_older(&theirs, &voter->proposal)) {
        /* The decider, whose task this is, may not reach it. */
        if (is_older(&theirs, &record->roster))
            bg_tell_roster(received->node, record, received->peer);
        return BG_VERDICT_AGAIN;
    }
    if (note->number <= voter->term)
        return note->number == voter->term && note->task == voter->candidate ? BG_VERDICT_TAKEN
                                                                             : BG_VERDICT_OUTVOTED;
    voter->term = note->number;
    voter->candidate = note->task;
    step_back(received->node, record, TIME_TO_PROPOSE);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_propose(const bg_received_note *received)
{
    bg_roster_news news;
    BG_SCOPED(bg_roster_free) bg_roster proposal = {0};
    bg_record *record;
    bg_verdict verdict = bg_take_news(received, &news, &proposal, &record);
    if (verdict != BG_VERDICT_TAKEN)
        return verdict;
    bg_voter *voter = voter_of(record);
    if (proposal.term < voter->term)
        return BG_VERDICT_OUTVOTED;
    if (!is_older(&voter->proposal, &proposal))
        return BG_VERDICT_TAKEN;
    voter->term = proposal.term;
    voter->candidate = voter->proposer = received->note->task;
    bg_roster_free(&voter->proposal);
    voter->proposal = proposal;
    proposal = (bg_roster){0};
    bg_decisions_load(&voter->decisions, &news);
    bg_shares_open(record);
    take_role(received->node, record, BG_FOLLOWS);
    bg_check_lives(received->node, record, NULL);
    bg_node_review_by(received->node, 0);
    return BG_VERDICT_TAKEN;
}

bool bg_voter_took(const bg_settled_note *settled, bg_role least_role)
{
    bg_voter *voter = settled->record->voter;
    const bg_note *note = settled->note;
    if (!voter || voter->role < least_role || note->number != voter->term ||
        note->stamp != voter->proposal.version)
        return false;
    if (settled->verdict == BG_VERDICT_OUTVOTED) {
        step_back(settled->node, settled->record, 0);
    } else if (settled->verdict != BG_VERDICT_TAKEN && voter->resends_at == BG_NEVER) {
        voter->resends_at = bg_node_after(settled->node, BG_RESEND_PAUSE);
        bg_node_review_by(settled->node, voter->resends_at);
    }
    return settled->verdict == BG_VERDICT_TAKEN;
}

static void count_agreement(const bg_settled_note *settled, bg_role least_role)
{
    if (!bg_voter_took(settled, least_role))
        return;
    bg_voter *voter = settled->record->voter;
    uint32_t member = bg_roster_find(&voter->proposal, settled->peer, settled->note->life);
    voter->has_agreed[member] = true;
    count_votes(settled->node, settled->record);
}

void bg_vote_settled(const bg_settled_note *settled)
{
    if (settled->record && !bg_leads(settled->record))
        count_agreement(settled, BG_STANDS);
}

void bg_propose_settled(const bg_settled_note *settled)
{
    if (settled->record)
        count_agreement(settled, BG_PROPOSES);
}
