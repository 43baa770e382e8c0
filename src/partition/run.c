/* Running a plan. */
#include "partition/state.h"

/* An output this large will have left the host's caches before anyone reads it. */
#define UNCACHED_SIZE (16 * BG_MIB)
/* What one warp zeroes, copies or counts of a target, if there are warps to spare. */
#define SLICE_SIZE (16 * BG_KIB)

static bool is_staged(const bg_partition_plan *plan, uint32_t group)
{
    return plan->group_sizes[group] && plan->targets[group].device != plan->input.source->device;
}

/* Moves each group's places from address 0 to its buffer. Groups for other devices lie one after
 * another in the staging memory. */
static void place_groups(bg_partition_plan *plan)
{
    bg_part_job *job = &plan->input.job;
    uint64_t groups = job->num_groups, num_outputs = job->num_outputs, total = 0;
    bg_part_target *firsts = plan->places;
    uint8_t *staging = plan->staging;
    for (uint32_t group = 0; num_outputs && group < groups; group++) {
        uint8_t *buffer = plan->group_sizes[group] ? plan->targets[group].buffer : NULL;
        BG_ASSERT((buffer || !plan->group_sizes[group]) && (uintptr_t)buffer % 16 == 0);
        if (is_staged(plan, group)) {
            buffer = staging;
            staging += plan->group_sizes[group];
        }
        firsts[group].data = bg_kernel_address(plan->input.source->device, buffer);
        total += plan->group_sizes[group];
    }
    for (uint64_t output = 1; output < num_outputs; output++) {
        bg_part_target *places = firsts + output * groups;
        for (uint64_t group = 0; group < groups; group++)
            places[group].data =
                (uint8_t *)((uintptr_t)firsts[group].data + (uintptr_t)places[group].data);
    }
    uint64_t warps = bg_part_blocks_for(&plan->input, UINT32_MAX) * BG_PART_WARPS;
    job->slices = (uint32_t)bg_min(plan->largest_prepared / SLICE_SIZE, warps / groups) + 1;
    job->bypass_cache = total >= UNCACHED_SIZE;
}

/* The cells need checking only if the scatter has read keys or offsets from the source again, since
 * those may have changed after the count. */
static void queue_review(bg_partition_plan *plan, uint64_t warps)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    uint64_t counts_size = (uint64_t)plan->program.num_bitmaps * job->num_groups * sizeof(uint64_t);
    job->reviews_cells = job->rule == BG_BY_HASH || job->num_counters > 1;
    if (!counts_size && !job->reviews_cells)
        return;
    void *counts = counts_size ? bg_queue_scratch(input->queue, counts_size) : NULL;
    plan->valid_counts = counts_size ? bg_queue_mailbox(input->queue, counts_size) : NULL;
    bg_queue_fill(input->queue, counts, 0, counts_size);
    job->valid_counts = bg_kernel_address(input->source->device, counts);
    if (job->reviews_cells)
        warps = bg_max(warps, job->num_counters * job->cells_per_counter / BG_WARP_SIZE + 1);
    bg_part_launch(input, &bg_review_kernel, bg_part_blocks_for(input, warps), 0);
    bg_queue_download(input->queue, plan->valid_counts, counts, counts_size);
}

static void queue_scatter(bg_partition_plan *plan)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    uint64_t warps = (uint64_t)job->num_outputs * job->num_groups * job->slices;
    bg_part_launch(input, &bg_prepare_kernel, bg_part_blocks_for(input, warps), 0);
    bg_part_launch(input, &bg_scatter_kernels[bg_part_choose_variant(plan, false)],
                   job->num_stripes,
                   bg_part_is_on_gpu(input) ? bg_part_shared_bytes(job->tile_rows) : 0);
    queue_review(plan, warps);
}

/* Copies the staged groups out, neighbours together. */
static barge_status deliver(const bg_partition_plan *plan, barge_error *err)
{
    const bg_group_target *targets = plan->targets;
    const uint8_t *staging = plan->staging;
    uint32_t groups = plan->input.job.num_groups;
    for (uint32_t group = 0; group < groups;) {
        bg_group_target first = targets[group];
        if (!is_staged(plan, group)) {
            group++;
            continue;
        }
        uint64_t size = 0;
        while (group < groups && (!plan->group_sizes[group] ||
                                  (targets[group].device == first.device &&
                                   targets[group].buffer == (uint8_t *)first.buffer + size)))
            size += plan->group_sizes[group++];
        BG_TRY(bg_copy(first.device, first.buffer, plan->input.source->device, staging, size, err));
        staging += size;
    }
    return BARGE_OK;
}

barge_status bg_partition_plan_start(bg_partition_plan *plan, const bg_group_target *targets,
                                     barge_error *err)
{
    BG_ASSERT(plan->state == BG_PLAN_COUNTED);
    plan->targets = targets;
    uint64_t staged = 0;
    for (uint32_t group = 0; group < plan->input.job.num_groups; group++)
        staged += is_staged(plan, group) ? plan->group_sizes[group] : 0;
    plan->input.copied_bytes += staged;
    if (staged)
        BG_TRY(bg_pool_alloc(plan->input.source->device, staged, (void **)&plan->staging, err));
    plan->state = BG_PLAN_RUNNING;
    place_groups(plan);
    queue_scatter(plan);
    return BARGE_OK;
}

barge_status bg_partition_plan_finish(bg_partition_plan *plan, barge_error *err)
{
    BG_ASSERT(plan->state == BG_PLAN_RUNNING);
    plan->state = BG_PLAN_FINISHED;
    barge_status status = bg_part_finish(&plan->input, err);
    if (status == BARGE_OK && plan->staging)
        status = deliver(plan, err);
    bg_pool_free(plan->input.source->device, plan->staging);
    return status;
}

barge_status bg_partition_plan_run(bg_partition_plan *plan, const bg_group_target *targets,
                                   barge_error *err)
{
    BG_TRY(bg_partition_plan_start(plan, targets, err));
    return bg_partition_plan_finish(plan, err);
}
