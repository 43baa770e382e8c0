/* Choosing the next roster. A share is copied to a new holder before an old one is let go, and its
 * last whole replica is never let go. */
#include "shuffle/state.h"

typedef enum standing {
    STAYS,
    IS_SHAKY, /* its link is not up, so it keeps its duties for now but gets no more */
    LEAVES,
    IS_OUT, /* away or gone */
} standing;

typedef struct candidate {
    standing standing;
    bool is_in_spec;
    uint32_t num_shares;
    uint32_t place; /* among the members that remain */
} candidate;

typedef struct planning {
    bg_shuffle_node *node;
    const bg_record *record;
    bg_roster roster; /* its members are followed by every other node that could be one */
    candidate *candidates; /* one for each of those */
    bool is_empty; /* nothing has been written, so there is nothing to copy */
} planning;

static standing standing_of(const planning *plan, const bg_member *member)
{
    if (bg_is_given_up(plan->node, member, plan->record->first_heard))
        return IS_OUT;
    if (bg_is_leaving(plan->node, member->name))
        return LEAVES;
    return bg_member_health(plan->node, member) == BG_IS_UP ? STAYS : IS_SHAKY;
}

/* A node that has restarted becomes a candidate once its earlier life is known to be gone. */
static void add_candidate(planning *plan, const bg_map *by_name, const char *name, uint64_t life)
{
    const bg_member *known = bg_map_get(by_name, bg_text_bytes(name));
    if ((!known || (known->is_gone && known->life != life)) &&
        plan->roster.num_members < BG_MAX_SHUFFLE_NODES)
        plan->roster.members[plan->roster.num_members++] = (bg_member){.name = name, .life = life};
}

static void list_candidates(planning *plan)
{
    const bg_shuffle_node *node = plan->node;
    bg_roster *roster = &plan->roster;
    size_t num_peers = 0;
    while (bg_node_peer_at(node, num_peers))
        num_peers++;
    size_t most = roster->num_members + num_peers + 1;
    roster->members = bg_resize(roster->members, most * sizeof *roster->members);
    plan->candidates = bg_alloc(most, sizeof *plan->candidates);
    bg_map by_name = {0};
    BG_EACH (member, roster->members, roster->num_members)
        if (!member->is_gone || !bg_map_get(&by_name, bg_text_bytes(member->name)))
            bg_map_put(&by_name, bg_text_bytes(member->name), member);
    add_candidate(plan, &by_name, node->name, node->life);
    for (size_t i = 0; i < num_peers; i++) {
        const char *peer = bg_node_peer_at(node, i);
        if (bg_peer_takes_rosters(node, peer))
            add_candidate(plan, &by_name, peer, bg_peer_incarnation(&node->questions, peer));
    }
    bg_map_clear(&by_name, NULL);
}

static void weigh_candidates(planning *plan)
{
    const bg_roster *roster = &plan->roster;
    bg_text_list nodes = plan->record->spec.nodes;
    bg_map in_spec = {0};
    for (uint32_t i = 0; i < nodes.count; i++)
        bg_map_put(&in_spec, bg_text_bytes(bg_get_text(&nodes.texts)), plan);
    for (uint32_t i = 0; i < roster->num_members; i++)
        plan->candidates[i] =
            (candidate){.standing = standing_of(plan, &roster->members[i]),
                        .is_in_spec = bg_map_get(&in_spec, bg_text_bytes(roster->members[i].name))};
    bg_map_clear(&in_spec, NULL);
}

static void count_shares(planning *plan)
{
    const bg_roster *roster = &plan->roster;
    BG_EACH (each, plan->candidates, roster->num_members)
        each->num_shares = 0;
    BG_EACH (share, roster->shares, roster->num_shares)
        BG_EACH (replica, share->replicas, share->count)
            plan->candidates[replica->member].num_shares++;
}

/* The least burdened node that does not hold `share`, or does not vote if that is NULL. The spec's
 * own nodes come first. Ties go to the first after `start`, which spreads a node's replicas. */
static uint32_t choose(const planning *plan, const bg_replica_set *share, uint32_t start)
{
    uint32_t count = plan->roster.num_members, best = BG_NO_NODE;
    for (uint32_t step = 1; step <= count; step++) {
        uint32_t i = (start + step) % count;
        const candidate *each = &plan->candidates[i];
        if (each->standing != STAYS ||
            (share ? bg_replica_of(share, i) != NULL : plan->roster.members[i].votes))
            continue;
        const candidate *rival = best == BG_NO_NODE ? NULL : &plan->candidates[best];
        if (!rival ||
            (each->is_in_spec != rival->is_in_spec ? each->is_in_spec
                                                   : each->num_shares < rival->num_shares))
            best = i;
    }
    return best;
}

static standing standing_at(const planning *plan, const bg_replica *replica)
{
    return plan->candidates[replica->member].standing;
}

static uint32_t count_replicas(const planning *plan, const bg_replica_set *share, standing worst,
                               bool must_be_whole)
{
    uint32_t count = 0;
    BG_EACH (replica, share->replicas, share->count)
        count += standing_at(plan, replica) <= worst && (replica->is_whole || !must_be_whole);
    return count;
}

static void remove_replicas(const planning *plan, bg_replica_set *share, standing which,
                            bool keeps_whole)
{
    uint8_t kept = 0;
    BG_EACH (replica, share->replicas, share->count)
        if (standing_at(plan, replica) != which || (keeps_whole && replica->is_whole))
            share->replicas[kept++] = *replica;
    share->count = kept;
}

static void take_news(const planning *plan, bg_replica_set *share, bg_share_news news)
{
    if (news.stamp != share->stamp)
        return;
    for (uint32_t i = 0; news.is_copied && i < share->count; i++) {
        news.is_copied = share->replicas[i].is_whole;
        share->replicas[i].is_whole = true;
    }
    for (uint32_t i = 0; i < share->count; i++)
        if (news.damaged >> i & 1 && count_replicas(plan, share, LEAVES, true) > 1)
            share->replicas[i].is_whole = false;
}

static void add_replicas(planning *plan, bg_replica_set *share)
{
    while (count_replicas(plan, share, IS_SHAKY, false) < plan->record->spec.replicas &&
           share->count < BG_MAX_HOLDERS) {
        uint32_t chosen = choose(plan, share, share->replicas[0].member);
        if (chosen == BG_NO_NODE)
            return;
        share->replicas[share->count++] =
            (bg_replica){.member = (uint16_t)chosen, .is_whole = plan->is_empty};
        plan->candidates[chosen].num_shares++;
    }
}

/* A drain that is called off leaves more replicas than are wanted. */
static void remove_surplus(const planning *plan, bg_replica_set *share)
{
    uint32_t wanted = plan->record->spec.replicas;
    if (count_replicas(plan, share, STAYS, true) < wanted)
        return;
    uint8_t kept = 0;
    BG_EACH (replica, share->replicas, share->count)
        if (kept < wanted && replica->is_whole && standing_at(plan, replica) == STAYS)
            share->replicas[kept++] = *replica;
    share->count = kept;
}

static void plan_share(planning *plan, bg_replica_set *share)
{
    remove_replicas(plan, share, IS_OUT, true);
    remove_replicas(plan, share, LEAVES, true);
    if (plan->is_empty || count_replicas(plan, share, LEAVES, true))
        add_replicas(plan, share);
    if (count_replicas(plan, share, LEAVES, true))
        remove_replicas(plan, share, IS_OUT, false);
    uint32_t staying = count_replicas(plan, share, IS_SHAKY, false);
    if (count_replicas(plan, share, STAYS, true) &&
        count_replicas(plan, share, IS_SHAKY, true) == staying)
        remove_replicas(plan, share, LEAVES, false);
    remove_surplus(plan, share);
}

static bool are_same(const bg_replica_set *a, const bg_replica_set *b)
{
    bool is_same = a->count == b->count;
    for (uint32_t i = 0; is_same && i < a->count; i++)
        is_same = a->replicas[i].member == b->replicas[i].member &&
                  a->replicas[i].is_whole == b->replicas[i].is_whole;
    return is_same;
}

static bool plan_shares(planning *plan)
{
    const bg_share_news *news = plan->record->voter->news;
    bool has_changed = false;
    for (uint32_t i = 0; i < plan->roster.num_shares; i++) {
        bg_replica_set *share = &plan->roster.shares[i], before = *share;
        if (news)
            take_news(plan, share, news[i]);
        if (share->count)
            plan_share(plan, share);
        if (!are_same(share, &before)) {
            share->stamp = plan->roster.version;
            has_changed = true;
        }
    }
    return has_changed;
}

/* With 2r - 1 voters, a majority outlives as many deaths as the r replicas do. */
static void choose_voters(planning *plan)
{
    bg_roster *roster = &plan->roster;
    uint32_t staying = 0, successor = BG_NO_NODE;
    for (uint32_t i = 0; i < roster->num_members; i++)
        staying += roster->members[i].votes && plan->candidates[i].standing <= IS_SHAKY;
    for (; staying < 2 * plan->record->spec.replicas - 1; staying++) {
        uint32_t chosen = choose(plan, NULL, roster->decider);
        if (chosen == BG_NO_NODE)
            break;
        roster->members[chosen].votes = true;
    }
    for (uint32_t i = 0; i < roster->num_members && successor == BG_NO_NODE; i++)
        if (roster->members[i].votes && plan->candidates[i].standing == STAYS)
            successor = i;
    standing worst = successor == BG_NO_NODE ? LEAVES : IS_SHAKY;
    for (uint32_t i = 0; i < roster->num_members; i++)
        roster->members[i].votes &= plan->candidates[i].standing <= worst;
    if (!roster->members[roster->decider].votes)
        roster->decider = successor;
}

static bool plan_voters(planning *plan)
{
    bool has_changed = false;
    BG_EACH (member, plan->roster.members, plan->roster.num_members) {
        has_changed |= member->voted != member->votes;
        member->voted = member->votes;
    }
    /* The only voter goes last, so that its rows are safe should the change of decider fail. */
    if (plan->record->spec.replicas > 1 || !plan->candidates[plan->roster.decider].num_shares)
        choose_voters(plan);
    BG_EACH (member, plan->roster.members, plan->roster.num_members) {
        has_changed |= member->voted != member->votes;
        /* The first voters need no consent of the creator's but this proposal, should it die. */
        if (plan->is_empty)
            member->voted = member->votes;
    }
    return has_changed;
}

static void leave_out_the_idle(planning *plan)
{
    bg_roster *roster = &plan->roster;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < roster->num_members; i++) {
        const bg_member *member = &roster->members[i];
        plan->candidates[i].place = kept;
        if (plan->candidates[i].num_shares || member->votes || member->voted)
            roster->members[kept++] = *member;
    }
    roster->num_members = kept;
    roster->decider = plan->candidates[roster->decider].place;
    BG_EACH (share, roster->shares, roster->num_shares)
        BG_EACH (replica, share->replicas, share->count)
            replica->member = (uint16_t)plan->candidates[replica->member].place;
}

bool bg_plan_roster(bg_shuffle_node *node, const bg_record *record, bool is_needed, bg_roster *next)
{
    planning plan = {.node = node,
                     .record = record,
                     .roster = bg_roster_copy(&record->roster),
                     .is_empty = !record->is_open};
    plan.roster.version = record->voter->proposal.version + 1;
    list_candidates(&plan);
    weigh_candidates(&plan);
    count_shares(&plan);
    is_needed |= plan_shares(&plan);
    count_shares(&plan);
    is_needed |= plan_voters(&plan);
    if (is_needed) {
        leave_out_the_idle(&plan);
        *next = bg_roster_copy(&plan.roster);
    }
    bg_roster_free(&plan.roster);
    free(plan.candidates);
    return is_needed;
}
