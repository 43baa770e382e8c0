/* Leaving. The node tells its peers, each decider moves its duties to others, and the node is free
 * once no roster needs it. */
#include "shuffle/state.h"

#define SHUFFLES_TO_NAME 8

typedef struct peer_leavings {
    uint64_t life, count;
} peer_leavings;

bool bg_is_leaving(const bg_shuffle_node *node, const char *name)
{
    if (strcmp(name, node->name) == 0)
        return node->leavings % 2;
    const peer_leavings *told = bg_map_get(&node->peer_leavings, bg_text_bytes(name));
    return told && told->count % 2 && told->life == bg_peer_incarnation(&node->questions, name);
}

static void plan_again(bg_shuffle_node *node)
{
    BG_LIST_EACH (record, &node->records, bg_record, link)
        if (record->voter)
            record->voter->must_plan = true;
    bg_node_review_by(node, 0);
}

static bg_note leaving_note(const bg_shuffle_node *node)
{
    return (bg_note){.kind = BG_NOTE_LEAVING, .number = node->leavings, .stamp = node->life};
}

void bg_tell_leaving(bg_shuffle_node *node, const char *peer)
{
    bg_note note = leaving_note(node);
    bg_node_tell(node, peer, &note);
}

/* The node does not stop until its peers have the note, or have had `patience` to get it. */
static void tell_all_first(bg_shuffle_node *node, bg_note note, bg_time patience)
{
    note.send_id = node->leavings;
    const char *peer;
    for (size_t i = 0; (peer = bg_node_peer_at(node, i)); i++) {
        if (!bg_peer_takes_rosters(node, peer))
            continue;
        node->leavings_under_way++;
        note.life = bg_peer_incarnation(&node->questions, peer);
        node->host.send(node->host.owner, peer, &note, NULL, bg_node_after(node, patience));
    }
}

void bg_shuffle_set_leaving(bg_shuffle_node *node, bool is_leaving)
{
    if (is_leaving == bg_is_leaving(node, node->name))
        return;
    node->leavings++;
    node->leaves_since = bg_node_now(node);
    tell_all_first(node, leaving_note(node), BG_ANSWER_GRACE);
    plan_again(node);
}

/* A peer that still had the roster before would take this node's end for a loss. */
void bg_take_leave(bg_shuffle_node *node, const bg_record *record)
{
    BG_SCOPED(bg_writer_free) bg_writer news = {0};
    bg_put_news(node, record, &record->roster, (bg_roster_news){0}, &news);
    tell_all_first(
        node,
        (bg_note){.kind = BG_NOTE_ROSTER, .shuffle = record->spec.id, .payload = bg_written(&news)},
        BG_SHUFFLE_PATIENCE);
}

void bg_leaving_settled(const bg_settled_note *settled)
{
    if (!settled->note->send_id)
        return;
    if (settled->error && settled->note->kind == BG_NOTE_LEAVING &&
        bg_peer_takes_rosters(settled->node, settled->peer))
        bg_tell_leaving(settled->node, settled->peer);
    if (--settled->node->leavings_under_way == 0)
        bg_node_wake_by(settled->node, 0);
}

bg_verdict bg_on_leaving(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    const bg_note *note = received->note;
    if (note->stamp != bg_peer_incarnation(&node->questions, received->peer))
        return BG_VERDICT_TAKEN;
    peer_leavings *told = bg_map_get(&node->peer_leavings, bg_text_bytes(received->peer));
    if (!told) {
        told = BG_NEW(peer_leavings);
        bg_map_put(&node->peer_leavings, bg_text_bytes(received->peer), told);
    }
    if (told->life != note->stamp || told->count < note->number)
        *told = (peer_leavings){.life = note->stamp, .count = note->number};
    plan_again(node);
    return BG_VERDICT_TAKEN;
}

static bool has_duties(const bg_roster *roster, uint32_t member)
{
    if (member == BG_NO_NODE)
        return false;
    BG_EACH (share, roster->shares, roster->num_shares)
        if (bg_replica_of(share, member))
            return true;
    return roster->members[member].votes || roster->members[member].voted;
}

static bool needs_node(const bg_shuffle_node *node, const bg_record *record)
{
    if (has_duties(&record->roster, record->self))
        return true;
    const bg_roster *proposal = record->voter ? &record->voter->proposal : NULL;
    return proposal && proposal->version > record->roster.version &&
           has_duties(proposal, bg_roster_self(node, record, proposal));
}

/* In a rolling restart, the link of the node before may be about to come up. */
static bool may_have_successor(bg_shuffle_node *node)
{
    const char *peer;
    for (size_t i = 0; (peer = bg_node_peer_at(node, i)); i++) {
        if (bg_peer_takes_rosters(node, peer) && !bg_is_leaving(node, peer))
            return true;
        const bg_member member = {.name = peer};
        bg_time since = bg_peer_down_since(&node->questions, peer);
        since = since == BG_NEVER ? node->leaves_since : bg_max(since, node->leaves_since);
        if (bg_member_health(node, &member) != BG_IS_UP &&
            bg_node_now(node) < since + BG_SHUFFLE_PATIENCE) {
            bg_node_wake_by(node, since + BG_SHUFFLE_PATIENCE);
            return true;
        }
    }
    return false;
}

/* Why nobody will take over from this node, or NULL if somebody may. */
static const char *obstacle_of(bg_shuffle_node *node, const bg_record *record)
{
    const bg_roster *roster = &record->roster;
    BG_EACH (member, roster->members, roster->version ? 0 : roster->num_members)
        if (node->host.is_first_release(node->host.owner, member->name))
            return "one of its owners is too old a daemon";
    if ((!roster->version && bg_check_shares(node, record, BG_ENDLESS_PATIENCE, NULL) != BARGE_OK &&
         record->spec.replicas == 1) ||
        bg_check_voters(node, record, (bg_patience){0}, NULL) != BARGE_OK)
        return "it has lost a node";
    return may_have_successor(node) ? NULL : "no other node can take it";
}

bg_handover bg_shuffle_handover(bg_shuffle_node *node, barge_error *why)
{
    BG_SCOPED(bg_writer_free) bg_writer names = {0};
    size_t count = 0, num_stuck = 0;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (!needs_node(node, record))
            continue;
        const char *obstacle = obstacle_of(node, record);
        num_stuck += obstacle != NULL;
        if (count++ < SHUFFLES_TO_NAME)
            bg_put_format(&names, "%s%s (%s)", names.size ? ", " : "",
                          bg_quote(record->spec.name).text, obstacle ? obstacle : "under way");
    }
    if (!count)
        return node->leavings_under_way ? BG_HANDOVER_TELLING : BG_HANDOVER_DONE;
    bool is_stuck = num_stuck == count;
    bg_error_set(why, is_stuck ? BARGE_PEER_UNAVAILABLE : BARGE_TIMEOUT,
                 "node %s has not handed over its part of %zu shuffle%s: %s%s",
                 bg_quote(node->name).text, count, count == 1 ? "" : "s", names.data,
                 count > SHUFFLES_TO_NAME ? " and more" : "");
    return is_stuck && !node->leavings_under_way ? BG_HANDOVER_STUCK : BG_HANDOVER_UNDER_WAY;
}

void bg_shuffle_log_losses(bg_shuffle_node *node)
{
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        if (record->self == BG_NO_NODE)
            continue;
        record->roster.members[record->self].is_gone = record->has_gone = true;
        barge_error loss;
        if (bg_check_loss(node, record, (bg_patience){.has_ended = true}, &loss) != BARGE_OK)
            bg_record_log(node, record, BG_LOG_ERROR, "shuffle_lost",
                          "this node stops, and has not handed over its part. Drop the shuffle and "
                          "rerun all %u of its maps",
                          record->spec.maps);
    }
}
