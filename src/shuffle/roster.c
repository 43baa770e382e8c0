/* The roster in use: who is alive in it, how a new one takes effect, and how it spreads. */
#include "shuffle/state.h"

bg_health bg_member_health(const bg_shuffle_node *node, const bg_member *member)
{
    if (member->is_gone)
        return BG_IS_GONE;
    if (strcmp(member->name, node->name) == 0)
        return BG_IS_UP;
    bg_time down_since = bg_peer_down_since(&node->questions, member->name);
    if (down_since != BG_NEVER)
        return bg_node_now(node) < down_since + BG_SHUFFLE_PATIENCE ? BG_IS_DOWN : BG_IS_AWAY;
    return bg_peer_incarnation(&node->questions, member->name) ? BG_IS_UP : BG_IS_UNSEEN;
}

bool bg_is_given_up(bg_shuffle_node *node, const bg_member *member, bg_time since)
{
    bg_health health = bg_member_health(node, member);
    if (health != BG_IS_UNSEEN)
        return health >= BG_IS_AWAY;
    if (bg_node_now(node) >= since + BG_SHUFFLE_PATIENCE)
        return true;
    bg_node_review_by(node, since + BG_SHUFFLE_PATIENCE);
    return false;
}

uint32_t bg_roster_find(const bg_roster *roster, const char *name, uint64_t life)
{
    for (uint32_t i = 0; i < roster->num_members; i++) {
        const bg_member *member = &roster->members[i];
        if ((!life || member->life == life) && strcmp(member->name, name) == 0)
            return i;
    }
    return BG_NO_NODE;
}

static bool is_self(const bg_shuffle_node *node, const bg_record *record, const bg_member *member)
{
    return (member->life ? member->life == node->life : record->was_announced) &&
           !member->is_gone && strcmp(member->name, node->name) == 0;
}

uint32_t bg_roster_self(const bg_shuffle_node *node, const bg_record *record,
                        const bg_roster *roster)
{
    for (uint32_t i = 0; i < roster->num_members; i++)
        if (is_self(node, record, &roster->members[i]))
            return i;
    return BG_NO_NODE;
}

const bg_replica *bg_replica_of(const bg_replica_set *share, uint32_t member)
{
    BG_EACH (replica, share->replicas, share->count)
        if (replica->member == member)
            return replica;
    return NULL;
}

uint32_t bg_first_holder(const bg_replica_set *share, bool is_whole)
{
    BG_EACH (replica, share->replicas, share->count)
        if (replica->is_whole == is_whole)
            return replica->member;
    return BG_NO_NODE;
}

/* In version 0 only the decider knows the lives, so there a node that lacks its share says so. */
uint64_t bg_life_to_ask(const bg_roster *roster, uint32_t member)
{
    return roster->version ? roster->members[member].life : 0;
}

void bg_record_find_self(bg_shuffle_node *node, bg_record *record)
{
    record->self = bg_roster_self(node, record, &record->roster);
    if (record->self != BG_NO_NODE)
        bg_shares_open(record);
    record->has_gone = false;
    BG_EACH (member, record->roster.members, record->roster.num_members) {
        /* Until the shuffle opens, the announcement may yet come, except to its own sender. */
        bool is_settled = member->life || record->is_open || member->votes;
        if (is_settled && strcmp(member->name, node->name) == 0 && !is_self(node, record, member))
            member->is_gone = true;
        record->has_gone |= member->is_gone;
    }
}

static bool mark_gone(bg_roster *roster, const char *name, uint64_t life)
{
    uint32_t index = life || !roster->version ? bg_roster_find(roster, name, life) : BG_NO_NODE;
    if (index == BG_NO_NODE || roster->members[index].is_gone)
        return false;
    roster->members[index].is_gone = true;
    return true;
}

void bg_record_lose(bg_shuffle_node *node, bg_record *record, const char *name, uint64_t life)
{
    bool is_news = mark_gone(&record->roster, name, life);
    if (record->voter && mark_gone(&record->voter->proposal, name, life))
        is_news = record->voter->must_propose = true;
    if (!is_news)
        return;
    bg_record_find_self(node, record);
    bg_note note = {.kind = BG_NOTE_LOST,
                    .shuffle = record->spec.id,
                    .index = bg_roster_find(&record->roster, name, 0)};
    for (uint32_t i = 1; record->is_fixed && i < record->roster.num_members; i++)
        bg_node_tell(node, record->roster.members[i].name, &note);
    bg_node_review_by(node, 0);
}

bg_verdict bg_on_lost(const bg_received_note *received)
{
    const bg_roster *roster = &received->record->roster;
    if (roster->version || received->note->index >= roster->num_members)
        return BG_VERDICT_MALFORMED;
    bg_record_lose(received->node, received->record, roster->members[received->note->index].name,
                   0);
    return BG_VERDICT_TAKEN;
}

/* A restart alone proves nothing: a shuffle may have begun with the peer's new life before this
 * node heard of it. So the peer is asked. Where only the decider knows the lives, it watches the
 * owners, and all others watch the decider. */
static void check_members(bg_shuffle_node *node, const bg_record *record, const bg_roster *roster,
                          const char *peer)
{
    for (uint32_t i = 0; i < roster->num_members; i++) {
        const bg_member *member = &roster->members[i];
        if (member->is_gone || (peer && strcmp(member->name, peer) != 0))
            continue;
        uint64_t known = bg_peer_incarnation(&node->questions, member->name);
        if (member->life ? known && known != member->life : peer && member->votes)
            bg_node_tell(node, member->name,
                         &(bg_note){.kind = BG_NOTE_CHECK,
                                    .shuffle = record->spec.id,
                                    .life = bg_life_to_ask(roster, i)});
    }
}

void bg_check_lives(bg_shuffle_node *node, const bg_record *record, const char *peer)
{
    check_members(node, record, &record->roster, peer);
    if (record->voter && record->voter->proposal.version)
        check_members(node, record, &record->voter->proposal, peer);
}

bg_verdict bg_on_check(const bg_received_note *received)
{
    return received->record->self == BG_NO_NODE ? bg_misdirected(received->record)
                                                : BG_VERDICT_TAKEN;
}

void bg_check_settled(const bg_settled_note *settled)
{
    if (settled->error && settled->error->status == BARGE_DATA_LOST)
        bg_node_tell(settled->node, settled->peer, settled->note);
}

void bg_record_adopt(bg_shuffle_node *node, bg_record *record, bg_roster *roster)
{
    if (roster->version <= record->roster.version) {
        bg_roster_free(roster);
        return;
    }
    BG_SCOPED(bg_roster_free) bg_roster before = record->roster;
    record->roster = *roster;
    *roster = (bg_roster){0};
    record->is_open = true;
    bool was_member = record->self != BG_NO_NODE;
    bg_record_find_self(node, record);
    if (was_member && record->self == BG_NO_NODE && bg_is_leaving(node, node->name))
        bg_take_leave(node, record);
    bg_shares_trim(node, record, &before);
    bg_copies_renew(node, record);
    bg_check_lives(node, record, NULL);
    bg_node_review_by(node, 0);
}

void bg_put_news(const bg_shuffle_node *node, const bg_record *record, const bg_roster *roster,
                 bg_roster_news news, bg_writer *out)
{
    BG_SCOPED(bg_writer_free) bg_writer encoded = {0};
    bg_put_roster(&encoded, roster);
    news.spec = bg_record_spec_now(node, record);
    news.age = bg_record_age(node, record);
    news.is_open = record->is_open;
    news.roster = bg_written(&encoded);
    bg_put_roster_news(out, &news);
}

bg_verdict bg_take_news(const bg_received_note *received, bg_roster_news *news, bg_roster *roster,
                        bg_record **record)
{
    bg_reader in = bg_read(received->note->payload);
    *news = bg_get_roster_news(&in);
    *record = received->record;
    if (in.failed || news->spec.id != received->note->shuffle)
        return BG_VERDICT_MALFORMED;
    const bg_shuffle_spec *spec = *record ? &(*record)->spec : &news->spec;
    if (spec->maps != news->spec.maps || spec->partitions != news->spec.partitions ||
        spec->nodes.count != news->spec.nodes.count)
        return BG_VERDICT_MALFORMED;
    if (!*record && bg_is_ending(bg_record_absence(received->node, spec->id)))
        return bg_record_absence(received->node, spec->id);
    if (!bg_roster_decode(news->roster, spec, roster))
        return BG_VERDICT_MALFORMED;
    if (!*record) {
        /* Version 0 never changes, but its decider has added what it knows of the members. */
        BG_SCOPED(bg_roster_free)
        bg_roster first = roster->version ? bg_roster_of_spec(spec) : bg_roster_copy(roster);
        *record = bg_record_add(received->node, spec, news->age, &first);
    }
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_roster(const bg_received_note *received)
{
    bg_roster_news news;
    bg_roster roster;
    bg_record *record;
    bg_verdict verdict = bg_take_news(received, &news, &roster, &record);
    if (verdict != BG_VERDICT_TAKEN)
        return verdict;
    if (news.is_open && !roster.version && record->spec.replicas == 1) {
        record->is_open = true;
        bg_record_find_self(received->node, record);
    }
    bg_record_adopt(received->node, record, &roster);
    bg_learn_winners(received->node, record, news.winners, news.groups);
    bg_node_wake_by(received->node, 0);
    return BG_VERDICT_TAKEN;
}

/* Only members are told the winners. */
static void put_roster(const bg_shuffle_node *node, const bg_record *record, bool is_for_member,
                       bg_writer *out)
{
    bg_roster_news news = {0};
    if (is_for_member && record->num_won && bg_leads(record)) {
        news.winners = bg_bytes_at(record->winners, record->spec.maps * sizeof(uint64_t));
        if (bg_is_complete(record))
            news.groups =
                bg_bytes_at(record->groups_sent, record->roster.num_shares * sizeof(uint64_t));
    }
    bg_put_news(node, record, &record->roster, news, out);
}

/* A later life of the peer must not begin with a roster that is out of date by then. */
static bg_note roster_note(const bg_shuffle_node *node, const bg_record *record, const char *peer,
                           const bg_writer *payload)
{
    return (bg_note){.kind = BG_NOTE_ROSTER,
                     .shuffle = record->spec.id,
                     .life = bg_peer_incarnation(&node->questions, peer),
                     .payload = bg_written(payload)};
}

void bg_tell_roster(bg_shuffle_node *node, const bg_record *record, const char *peer)
{
    BG_SCOPED(bg_writer_free) bg_writer payload = {0};
    put_roster(node, record, bg_roster_find(&record->roster, peer, 0) != BG_NO_NODE, &payload);
    bg_note note = roster_note(node, record, peer, &payload);
    bg_node_tell(node, peer, &note);
}

void bg_publish_roster(bg_shuffle_node *node, const bg_record *record, const bg_roster *informed)
{
    BG_SCOPED(bg_writer_free) bg_writer with_winners = {0}, without = {0};
    put_roster(node, record, true, &with_winners);
    put_roster(node, record, false, &without);
    const char *peer;
    for (size_t i = 0; (peer = bg_node_peer_at(node, i)); i++) {
        if (!bg_peer_takes_rosters(node, peer))
            continue;
        uint64_t life = bg_peer_incarnation(&node->questions, peer);
        bool lacks_winners = bg_roster_find(&record->roster, peer, 0) != BG_NO_NODE &&
                             bg_roster_find(informed, peer, life) == BG_NO_NODE;
        bg_note note = roster_note(node, record, peer, lacks_winners ? &with_winners : &without);
        bg_node_tell(node, peer, &note);
    }
}
