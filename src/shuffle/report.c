/* What a node says of its shuffles, for operators. */
#include "shuffle/state.h"

typedef struct task_counts {
    uint32_t writers, readers;
} task_counts;

bg_shuffle_stats bg_shuffle_node_stats(const bg_shuffle_node *node)
{
    bg_shuffle_stats stats = node->stats;
    stats.shuffles = node->records.count;
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        const bg_shuffle_spec *spec = &record->spec;
        const bg_roster *roster = &record->roster;
        size_t roster_size = roster->num_members * sizeof *roster->members +
                             roster->num_shares * sizeof *roster->shares;
        stats.bookkeeping += sizeof *record + record->encoded.capacity + roster_size;
        if (record->winners)
            stats.bookkeeping += spec->maps * (sizeof *record->winners + sizeof *record->groups);
        if (record->voter)
            stats.bookkeeping += roster_size + spec->maps * sizeof(uint64_t) +
                                 spec->partitions * sizeof(barge_partition_size);
    }
    return stats;
}

void bg_shuffle_visit_bodies(const bg_shuffle_node *node,
                             void (*visit)(void *arg, const bg_shuffle_spec *shuffle,
                                           const void *body),
                             void *arg)
{
    BG_LIST_EACH (record, &node->records, bg_record, link)
        for (uint32_t map = 0; record->groups && map < record->spec.maps; map++)
            BG_LIST_EACH (group, &record->groups[map], bg_group, link)
                visit(arg, &record->spec, group->body);
}

static void count_tasks(const bg_shuffle_node *node, bg_map *by_shuffle)
{
    BG_LIST_EACH (task, &node->questions.open, bg_shuffle_task, question.link) {
        task_counts *counts = bg_map_get(by_shuffle, BG_KEY(task->note.shuffle));
        if (!counts) {
            counts = BG_NEW(task_counts);
            bg_map_put(by_shuffle, BG_KEY(task->note.shuffle), counts);
        }
        counts->writers += task->note.kind == BG_NOTE_COMMIT;
        counts->readers += task->note.kind == BG_NOTE_READ || task->note.kind == BG_NOTE_SIZES;
    }
}

static uint32_t fewest_replicas(const bg_shuffle_node *node, const bg_roster *roster)
{
    uint32_t fewest = BG_MAX_HOLDERS;
    BG_EACH (share, roster->shares, roster->num_shares) {
        uint32_t whole = 0;
        BG_EACH (replica, share->replicas, share->count)
            whole += replica->is_whole &&
                     bg_member_health(node, &roster->members[replica->member]) < BG_IS_DOWN;
        if (share->count)
            fewest = (uint32_t)bg_min(fewest, whole);
    }
    return fewest;
}

/* Another voter may have a commit that is not yet agreed, unless every map has its winner. */
static const barge_partition_size *known_sizes(const bg_record *record)
{
    return record->voter && (bg_leads(record) || bg_is_complete(record))
               ? record->voter->decisions.sizes
               : NULL;
}

void bg_shuffle_describe(const bg_shuffle_node *node,
                         void (*visit)(void *arg, const bg_shuffle_report *report), void *arg)
{
    bg_map tasks = {0};
    count_tasks(node, &tasks);
    BG_LIST_EACH (record, &node->records, bg_record, link) {
        const task_counts *counts = bg_map_get(&tasks, BG_KEY(record->spec.id));
        barge_error loss;
        bool is_lost = bg_check_loss(node, record, (bg_patience){0}, &loss) != BARGE_OK;
        visit(arg,
              &(bg_shuffle_report){.spec = &record->spec,
                                   .age = bg_record_age(node, record),
                                   .time_left = bg_record_spec_now(node, record).ttl,
                                   .roster_version = record->roster.version,
                                   .decider = record->roster.members[record->roster.decider].name,
                                   .fewest_replicas = fewest_replicas(node, &record->roster),
                                   .lost_node = is_lost ? barge_error_node(&loss) : NULL,
                                   .winners = record->winners,
                                   .num_won = record->num_won,
                                   .sizes = known_sizes(record),
                                   .open_writers = counts ? counts->writers : 0,
                                   .waiting_readers = counts ? counts->readers : 0});
    }
    bg_map_clear(&tasks, free);
}
