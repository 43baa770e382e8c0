/* The inside of a bg_partition_plan. Private to this folder. */
#ifndef BG_PARTITION_STATE_H
#define BG_PARTITION_STATE_H

#include "partition/plan.h"
#include "partition/program.h"

/* Every array is on the host. `totals`, `places` and `valid_counts` belong to the input's queue,
 * and the plan owns the rest. */
struct bg_partition_plan {
    bg_part_input input;
    bg_part_program program;
    uint64_t *bounds;
    uint32_t *group_of;
    uint64_t *totals, *origins; /* [partition][counter] */
    uint64_t *group_totals; /* [group][counter]; the same array as `totals` without `group_of` */
    uint64_t *group_sizes;
    bg_part_target *places; /* the job's `targets`; until the start, each group is at address 0 */
    uint64_t largest_prepared; /* the size of the largest bitmap or dictionary of any group */
    const bg_group_target *targets; /* the caller's, while the plan runs */
    uint8_t *staging; /* on the source's device, for the groups that go to others */
    uint64_t *valid_counts;
    enum { BG_PLAN_COUNTED, BG_PLAN_RUNNING, BG_PLAN_FINISHED } state;
    uint64_t manifest_bound;
};

/* Split points give each partition's rows, so a split counts only if it has strings or lists. */
static inline bool bg_part_needs_count(const bg_part_job *job)
{
    return job->rule != BG_BY_SPLITS || job->num_counters > 1;
}

/* Sums the counted partitions into groups, each of which gets the outputs in order, padded. */
barge_status bg_part_lay_out_groups(bg_partition_plan *plan, const uint32_t *group_of,
                                    barge_error *err);

/* Chooses the job's stripes and tiles, and takes the scratch that the count needs. */
barge_status bg_part_size_job(bg_partition_plan *plan, barge_error *err);

/* The variant of the count, or of the scatter, that the job needs as it now stands. */
bg_part_variant bg_part_choose_variant(const bg_partition_plan *plan, bool for_count);

/* Enough blocks for `warps` warps, within reason: a kernel that takes any grid loops. */
uint64_t bg_part_blocks_for(const bg_part_input *input, uint64_t warps);

#endif
