/* Saying what is missing, and what must be done about it. */
#include "shuffle/state.h"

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

barge_status bg_fail_dropped(const char *name, barge_error *err)
{
    return bg_fail(err, BARGE_DATA_LOST, "%s%s was dropped, or its time to live has ended",
                   name ? "shuffle " : "the shuffle", name ? bg_quote(name).text : "");
}

barge_status bg_fail_absent(const bg_shuffle_node *node, uint64_t id, barge_error *err)
{
    if (bg_record_absence(node, id) == BG_VERDICT_DROPPED)
        return bg_fail_dropped(NULL, err);
    bg_error_set(err, BARGE_DATA_LOST,
                 "node %s no longer knows the shuffle: it has restarted, or the shuffle ended "
                 "long ago. Drop the shuffle and rerun all its maps",
                 bg_quote(node->name).text);
    return BG_CONCERNS(err, BARGE_DATA_LOST, .node = node->name);
}

static barge_status fail_node(const bg_record *record, uint32_t index, const char *fate,
                              const char *condition, barge_error *err)
{
    ranges owned = {0};
    for (uint32_t partition = 0; partition < record->spec.partitions; partition++)
        if (bg_shuffle_owner(&record->spec, partition) == index)
            add_number(&owned, partition);
    bg_error_set(err, BARGE_DATA_LOST,
                 "node %s %s. It %sowned partition%s %s of shuffle %s. %s the shuffle and rerun "
                 "all %u of its maps",
                 bg_quote(record->nodes[index]).text, fate, index ? "" : "decided commits and ",
                 owned.count == 1 ? "" : "s", finish_ranges(&owned),
                 bg_quote(record->spec.name).text, condition, record->spec.maps);
    bg_writer_free(&owned.text);
    return BG_CONCERNS(err, BARGE_DATA_LOST, .node = record->nodes[index]);
}

barge_status bg_fail_lost(const bg_record *record, uint32_t index, barge_error *err)
{
    return fail_node(record, index, "has restarted or lost its data", "Drop", err);
}

barge_status bg_check_reachable(const bg_shuffle_node *node, const bg_record *record,
                                uint32_t index, bg_time since, bool is_last_chance,
                                barge_error *err)
{
    bg_time down_since = bg_peer_down_since(&node->questions, record->nodes[index]);
    if (down_since == BG_NEVER ||
        (!is_last_chance && bg_node_now(node) < bg_max(down_since, since) + BG_SHUFFLE_PATIENCE))
        return BARGE_OK;
    return fail_node(record, index, "is dead or unreachable", "Unless it is only cut off, drop",
                     err);
}

barge_status bg_check_nodes(const bg_shuffle_node *node, const bg_record *record, bg_time since,
                            bool is_last_chance, barge_error *err)
{
    if (record->first_lost != BG_NO_NODE)
        return bg_fail_lost(record, record->first_lost, err);
    for (uint32_t i = 0; node->questions.num_down && i < record->spec.nodes.count; i++)
        BG_TRY(bg_check_reachable(node, record, i, since, is_last_chance, err));
    return BARGE_OK;
}

barge_status bg_fail_waiting(const bg_record *record, barge_error *err)
{
    ranges missing = {0};
    for (uint32_t map = 0; map < record->spec.maps; map++)
        if (!record->maps[map].winner)
            add_number(&missing, map);
    bg_error_set(err, BARGE_TIMEOUT, "timed out: shuffle %s still waits for map%s %s",
                 bg_quote(record->spec.name).text, missing.count == 1 ? "" : "s",
                 finish_ranges(&missing));
    bg_writer_free(&missing.text);
    return BARGE_TIMEOUT;
}

barge_status bg_fail_verdict(const bg_shuffle_node *node, uint64_t id, const char *peer,
                             bg_verdict verdict, barge_error *err)
{
    const bg_record *record = bg_record_find(node, id);
    if (verdict != BG_VERDICT_UNKNOWN && verdict != BG_VERDICT_DROPPED &&
        verdict != BG_VERDICT_BROKEN)
        return bg_fail(err, BARGE_INVALID_INPUT, "node %s refused a shuffle message as malformed",
                       bg_quote(peer).text);
    if (!record)
        return bg_fail_absent(node, id, err);
    uint32_t index =
        verdict == BG_VERDICT_BROKEN ? record->first_lost : bg_record_index(record, peer);
    if (index != BG_NO_NODE)
        return bg_fail_lost(record, index, err);
    return bg_fail(err, BARGE_DATA_LOST,
                   "an owner of shuffle %s has lost its data. Drop the shuffle and rerun all %u of "
                   "its maps",
                   bg_quote(record->spec.name).text, record->spec.maps);
}
