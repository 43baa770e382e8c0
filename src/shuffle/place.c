/* Choosing the nodes of a new shuffle.
 *
 * The decider is the node whose name hashes lowest together with the shuffle's, so all who open one
 * name ask the same node. The owners are ordered by the number of partitions instead, so that the
 * two sides of a join have each partition on the same node. */
#include "shuffle/state.h"

#include "base/checksum.h"

typedef struct candidate {
    const char *name;
    uint64_t rank;
} candidate;

static int by_rank(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : strcmp(a->name, b->name);
}

static candidate ranked(const char *name, uint64_t salt)
{
    uint64_t both[] = {salt, bg_checksum(name, strlen(name))};
    return (candidate){.name = name, .rank = bg_checksum(both, sizeof both)};
}

static void add_candidate(bg_writer *candidates, const char *name, uint64_t salt)
{
    candidate added = ranked(name, salt);
    bg_put_raw(candidates, &added, sizeof added);
}

static barge_status list_given(const bg_shuffle_node *node, bg_text_list given,
                               bg_writer *candidates, barge_error *err)
{
    for (uint32_t i = 0; i < given.count; i++) {
        const char *name = bg_get_text(&given.texts);
        if (bg_is_leaving(node, name)) {
            bg_error_set(err, BARGE_PEER_UNAVAILABLE,
                         "the owner %s is draining, and takes no new partitions",
                         bg_quote(name).text);
            return BG_CONCERNS(err, BARGE_PEER_UNAVAILABLE, .node = name);
        }
        add_candidate(candidates, name, 0);
    }
    return BARGE_OK;
}

/* A peer that has never been up may be starting. With replicas it is not waited for long. */
static bool is_usable(bg_shuffle_node *node, const char *name, uint32_t replicas, bg_time since)
{
    return bg_peer_down_since(&node->questions, name) == BG_NEVER && !bg_is_leaving(node, name) &&
           !(replicas > 1 && bg_is_given_up(node, &(bg_member){.name = name}, since));
}

static barge_status list_usable(bg_shuffle_node *node, const bg_shuffle_spec *proposal,
                                bg_time since, bg_writer *candidates, barge_error *err)
{
    const char *name = node->name;
    for (size_t i = 0; name; name = bg_node_peer_at(node, i++))
        if (is_usable(node, name, proposal->replicas, since))
            add_candidate(candidates, name, proposal->partitions);
    if (!candidates->size)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "the daemon %s is draining, and no peer can own a new shuffle",
                       bg_quote(node->name).text);
    qsort(candidates->data, candidates->size / sizeof(candidate), sizeof(candidate), by_rank);
    return BARGE_OK;
}

static uint32_t find_decider(const candidate *candidates, size_t count, const char *shuffle)
{
    uint64_t salt = bg_checksum(shuffle, strlen(shuffle));
    uint32_t found = 0;
    candidate lowest = ranked(candidates->name, salt);
    for (uint32_t i = 1; i < count; i++) {
        candidate each = ranked(candidates[i].name, salt);
        if (by_rank(&each, &lowest) < 0) {
            lowest = each;
            found = i;
        }
    }
    return found;
}

/* The decider moves to the front of the spec's nodes. */
static void put_owner(bg_writer *owners, uint32_t owner, uint32_t decider)
{
    bg_put_u32(owners, owner == decider ? 0 : owner + (owner < decider));
}

barge_status bg_put_placed(bg_shuffle_node *node, bg_shuffle_spec proposal, bg_time since,
                           bg_writer *out, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer listed = {0}, names = {0}, owners = {0};
    bool is_given = proposal.nodes.count;
    BG_TRY(is_given ? list_given(node, proposal.nodes, &listed, err)
                    : list_usable(node, &proposal, since, &listed, err));
    const candidate *candidates = (const candidate *)listed.data;
    size_t count = listed.size / sizeof *candidates;
    if (proposal.replicas > count)
        return bg_fail(err, BARGE_INVALID_INPUT, "replicas=%u needs as many nodes, but %s %zu",
                       proposal.replicas,
                       is_given ? "the owners are" : "those that are up and not draining are",
                       count);
    uint32_t decider = find_decider(candidates, count, proposal.name);
    size_t num_owners = bg_min(count, bg_min(proposal.partitions, BG_MAX_SHUFFLE_NODES - 1));
    /* Nodes that own nothing are named too if the replicas and the voters need them. */
    if (!is_given)
        count = bg_min(count, bg_max(num_owners, 2 * proposal.replicas - 1));
    bg_put_text(&names, candidates[decider].name);
    for (uint32_t i = 0; i < count; i++)
        if (i != decider)
            bg_put_text(&names, candidates[i].name);
    for (uint32_t i = 0; !is_given && i < num_owners; i++)
        put_owner(&owners, i, decider);
    for (bg_reader given = bg_read(proposal.owners); is_given && given.left;)
        put_owner(&owners, bg_get_u32(&given), decider);
    proposal.nodes = bg_text_list_of(&names, count + (decider >= count));
    proposal.owners = bg_written(&owners);
    bg_put_spec_with_terms(out, &proposal);
    return BARGE_OK;
}
