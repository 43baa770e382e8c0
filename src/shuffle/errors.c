/* Saying what is missing, and what must be done about it. */
#include "shuffle/state.h"

#include <inttypes.h>

#define MOST_RANGES 24

/* A set of numbers as text, such as "0, 4-7 and 12 more". */
typedef struct ranges {
    bg_writer text;
    uint32_t count, shown, unshown, first, last;
} ranges;

static void flush_range(ranges *set)
{
    if (set->shown == MOST_RANGES) {
        set->unshown += set->last - set->first + 1;
        return;
    }
    bg_put_format(&set->text, "%s%u", set->shown++ ? ", " : "", set->first);
    if (set->last > set->first)
        bg_put_format(&set->text, "%s%u", set->last == set->first + 1 ? ", " : "-", set->last);
}

static void add_number(ranges *set, uint32_t number)
{
    if (set->count && number != set->last + 1)
        flush_range(set);
    if (!set->count++ || number != set->last + 1)
        set->first = number;
    set->last = number;
}

/* The caller frees `set->text`. */
static const char *finish_ranges(ranges *set)
{
    if (set->count == 0)
        return "none";
    flush_range(set);
    if (set->unshown)
        bg_put_format(&set->text, " and %u more", set->unshown);
    return (const char *)set->text.data;
}

static const char *describe_ending(bg_verdict ending)
{
    return ending == BG_VERDICT_EXPIRED ? "has expired: it was dropped when its time to live ended"
                                        : "was dropped";
}

barge_status bg_fail_ended(const char *name, bg_verdict ending, barge_error *err)
{
    return bg_fail(err, BARGE_DATA_LOST, "shuffle %s %s", bg_quote(name).text,
                   describe_ending(ending));
}

barge_status bg_fail_absent(const bg_shuffle_node *node, uint64_t id, barge_error *err)
{
    bg_verdict absence = bg_record_absence(node, id);
    if (bg_is_ending(absence))
        return bg_fail(err, BARGE_DATA_LOST, "the shuffle %016" PRIx64 " %s", id,
                       describe_ending(absence));
    bg_error_set(err, BARGE_DATA_LOST,
                 "node %s no longer knows the shuffle: it has restarted, or the shuffle ended "
                 "long ago. Drop the shuffle and rerun all its maps",
                 bg_quote(node->name).text);
    return BG_CONCERNS(err, BARGE_DATA_LOST, .node = node->name);
}

static char *describe_duties(const bg_record *record, uint32_t index)
{
    ranges owned = {0};
    for (uint32_t partition = 0; partition < record->spec.partitions; partition++)
        if (bg_replica_of(&record->roster.shares[bg_shuffle_owner(&record->spec, partition)],
                          index))
            add_number(&owned, partition);
    bool votes = record->roster.members[index].votes;
    char *duties = owned.count
                       ? bg_format("%sowned partition%s %s", votes ? "decided commits and " : "",
                                   owned.count == 1 ? "" : "s", finish_ranges(&owned))
                       : bg_duplicate_text("decided commits");
    bg_writer_free(&owned.text);
    return duties;
}

static barge_status fail_member(const bg_record *record, uint32_t index, bool is_gone,
                                barge_error *err)
{
    if (!err)
        return BARGE_DATA_LOST;
    const char *name = record->roster.members[index].name;
    BG_SCOPED(bg_free_at) char *duties = describe_duties(record, index);
    bg_error_set(err, BARGE_DATA_LOST,
                 "node %s %s. It %s of shuffle %s%s. %s the shuffle and rerun all %u of its maps",
                 bg_quote(name).text,
                 is_gone ? "has restarted or lost its data" : "is dead or unreachable", duties,
                 bg_quote(record->spec.name).text,
                 record->spec.replicas > 1 ? ", and too few nodes are left to take its place" : "",
                 is_gone ? "Drop" : "Unless it is only cut off, drop", record->spec.maps);
    return BG_CONCERNS(err, BARGE_DATA_LOST, .node = name);
}

barge_status bg_fail_lost(const bg_record *record, uint32_t member, barge_error *err)
{
    return fail_member(record, member, true, err);
}

bool bg_is_beyond(const bg_shuffle_node *node, const bg_member *member, bg_patience patience)
{
    if (member->is_gone)
        return true;
    bg_time down_since = bg_peer_down_since(&node->questions, member->name);
    bg_time since = bg_max(down_since, patience.since);
    return since != BG_NEVER &&
           (patience.has_ended || bg_node_now(node) >= since + BG_SHUFFLE_PATIENCE);
}

/* Of the members that are missed, one that may yet come back is the one to name. */
static uint32_t or_missed(const bg_roster *roster, uint32_t missed, uint32_t other)
{
    return missed == BG_NO_NODE || roster->members[missed].is_gone ? other : missed;
}

barge_status bg_check_share(const bg_shuffle_node *node, const bg_record *record, uint32_t share,
                            bg_patience patience, barge_error *err)
{
    const bg_roster *roster = &record->roster;
    uint32_t missed = BG_NO_NODE;
    BG_EACH (replica, roster->shares[share].replicas, roster->shares[share].count) {
        if (!replica->is_whole)
            continue;
        if (!bg_is_beyond(node, &roster->members[replica->member], patience))
            return BARGE_OK;
        missed = or_missed(roster, missed, replica->member);
    }
    return missed == BG_NO_NODE ? BARGE_OK
                                : fail_member(record, missed, roster->members[missed].is_gone, err);
}

barge_status bg_check_shares(const bg_shuffle_node *node, const bg_record *record,
                             bg_patience patience, barge_error *err)
{
    for (uint32_t i = 0; record->has_gone && i < record->roster.num_shares; i++)
        BG_TRY(bg_check_share(node, record, i, BG_ENDLESS_PATIENCE, err));
    bool may_miss_any = node->questions.num_down && patience.since != BG_NEVER;
    for (uint32_t i = 0; may_miss_any && i < record->roster.num_shares; i++)
        BG_TRY(bg_check_share(node, record, i, patience, err));
    return BARGE_OK;
}

barge_status bg_check_voters(const bg_shuffle_node *node, const bg_record *record,
                             bg_patience patience, barge_error *err)
{
    if (!record->has_gone && !node->questions.num_down)
        return BARGE_OK;
    const bg_roster *roster = &record->roster;
    uint32_t voters = 0, present = 0, missed = BG_NO_NODE;
    for (uint32_t i = 0; i < roster->num_members; i++) {
        if (!roster->members[i].votes)
            continue;
        voters++;
        if (bg_is_beyond(node, &roster->members[i], patience))
            missed = or_missed(roster, missed, i);
        else
            present++;
    }
    if (missed == BG_NO_NODE)
        return BARGE_OK;
    bool is_gone = roster->members[missed].is_gone;
    return bg_is_majority(present, voters, is_gone) ? BARGE_OK
                                                    : fail_member(record, missed, is_gone, err);
}

barge_status bg_check_nodes(const bg_shuffle_node *node, const bg_record *record,
                            bg_patience patience, barge_error *err)
{
    BG_TRY(bg_check_voters(node, record, BG_ENDLESS_PATIENCE, err));
    BG_TRY(bg_check_shares(node, record, patience, err));
    return bg_check_voters(node, record, patience, err);
}

barge_status bg_check_loss(const bg_shuffle_node *node, const bg_record *record,
                           bg_patience patience, barge_error *err)
{
    return bg_is_complete(record) ? bg_check_shares(node, record, patience, err)
                                  : bg_check_nodes(node, record, patience, err);
}

barge_status bg_fail_waiting(const bg_record *record, barge_error *err)
{
    if (record->num_won == record->spec.maps)
        return bg_fail(err, BARGE_TIMEOUT, "timed out just as the last map of shuffle %s committed",
                       bg_quote(record->spec.name).text);
    ranges missing = {0};
    for (uint32_t map = 0; map < record->spec.maps; map++)
        if (!record->winners[map])
            add_number(&missing, map);
    bg_error_set(err, BARGE_TIMEOUT, "timed out: shuffle %s still waits for map%s %s",
                 bg_quote(record->spec.name).text, missing.count == 1 ? "" : "s",
                 finish_ranges(&missing));
    bg_writer_free(&missing.text);
    return BARGE_TIMEOUT;
}

barge_status bg_fail_settled(const bg_settled_note *settled, barge_error *err)
{
    const barge_error *error = settled->error;
    if (error && settled->note->kind == BG_NOTE_GROUP)
        bg_error_set(err, error->status,
                     "its pieces for node %s did not arrive, so rerun the map: %s",
                     bg_quote(settled->peer).text, error->message);
    else if (error)
        bg_error_copy(err, error);
    else if (settled->verdict == BG_VERDICT_BROKEN && settled->record)
        return bg_fail(err, BARGE_DATA_LOST,
                       "an owner of shuffle %s has lost its data. Drop the shuffle and rerun all "
                       "%u of its maps",
                       bg_quote(settled->record->spec.name).text, settled->record->spec.maps);
    else
        return bg_fail(err, BARGE_INVALID_INPUT, "node %s refused a shuffle message as malformed",
                       bg_quote(settled->peer).text);
    return BG_CONCERNS(err, err->status, .node = settled->peer);
}
