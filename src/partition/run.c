/* Running a plan. */
#include "partition/state.h"

#include "base/checked.h"
#include "base/memory.h"
#include "partition/kernels.h"

/* An output this large will have left the host's caches before anyone reads it. */
#define UNCACHED_SIZE (16 * BG_MIB)
/* What one warp zeroes, copies or counts of a target, if there are warps to spare. */
#define SLICE_SIZE (16 * BG_KIB)

static bool is_staged(const bg_partition_plan *plan, const bg_group_target *targets, uint32_t group)
{
    return plan->group_sizes[group] && targets[group].device != plan->input.source->device;
}

/* Fills the table of targets. Groups for other devices lie one after another in `staging`. */
static void place_outputs(bg_partition_plan *plan, const bg_group_target *targets, uint8_t *staging)
{
    bg_part_job *job = &plan->input.job;
    uint64_t total = 0, largest = 0;
    for (uint64_t group = 0; group < job->num_groups; group++) {
        uint8_t *buffer = targets[group].buffer;
        if (!plan->group_sizes[group])
            continue;
        BG_ASSERT(buffer && (uintptr_t)buffer % 16 == 0);
        if (is_staged(plan, targets, (uint32_t)group)) {
            buffer = staging;
            staging += plan->group_sizes[group];
        }
        uint8_t *at = bg_kernel_address(plan->input.source->device, buffer);
        for (uint64_t i = 0; i < job->num_outputs; i++) {
            const bg_part_output *output = &plan->program.outputs[i];
            uint64_t size =
                bg_part_output_size(output, plan->group_totals + group * job->num_counters);
            plan->targets[i * job->num_groups + group] = (bg_part_target){at, size};
            at += bg_aligned(size, BG_ALIGNMENT);
            if (output->form != BG_OUTPUT_PLAIN && output->form != BG_OUTPUT_OFFSETS)
                largest = bg_max(largest, size);
        }
        total += plan->group_sizes[group];
    }
    uint64_t warps = bg_part_blocks_for(&plan->input, UINT32_MAX) * BG_PART_WARPS;
    job->slices = (uint32_t)bg_min(largest / SLICE_SIZE, warps / job->num_groups) + 1;
    job->bypass_cache = total >= UNCACHED_SIZE;
}

static void queue_scatter(bg_partition_plan *plan)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    uint64_t num_targets = (uint64_t)job->num_outputs * job->num_groups;
    uint64_t counts_size = (uint64_t)plan->program.num_bitmaps * job->num_groups * sizeof(uint64_t);
    job->outputs =
        bg_part_upload(input, plan->program.outputs, job->num_outputs * sizeof *job->outputs);
    job->targets = bg_part_upload(input, plan->targets, num_targets * sizeof *job->targets);
    void *counts = counts_size ? bg_part_scratch(input, counts_size) : NULL;
    if (counts)
        bg_queue_fill(input->queue, counts, 0, counts_size);
    job->valid_counts = bg_kernel_address(input->source->device, counts);
    uint64_t warps = num_targets * job->slices;
    bg_part_launch(input, &bg_prepare_kernel, bg_part_blocks_for(input, warps), 0);
    bg_part_launch(
        input, bg_part_is_flat(plan, false) ? &bg_flat_scatter_kernel : &bg_scatter_kernel,
        job->num_stripes, bg_part_is_on_gpu(input) ? bg_part_shared_bytes(job->tile_rows) : 0);
    warps = bg_max(warps, job->num_counters * job->cells_per_counter / BG_WARP_SIZE + 1);
    bg_part_launch(input, &bg_review_kernel, bg_part_blocks_for(input, warps), 0);
    if (counts)
        bg_queue_download(input->queue, plan->valid_counts, counts, counts_size);
}

/* Copies the staged groups out, neighbours together. */
static barge_status deliver(const bg_partition_plan *plan, const bg_group_target *targets,
                            const uint8_t *staging, barge_error *err)
{
    uint32_t groups = plan->input.job.num_groups;
    for (uint32_t group = 0; group < groups;) {
        bg_group_target first = targets[group];
        if (!is_staged(plan, targets, group)) {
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

barge_status bg_partition_plan_run(bg_partition_plan *plan, const bg_group_target *targets,
                                   barge_error *err)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    BG_ASSERT(!plan->has_started);
    plan->has_started = true;
    job->num_outputs = plan->program.num_outputs;
    uint64_t groups = job->num_groups, staged = 0;
    plan->targets = bg_try_alloc(job->num_outputs * groups + 1, sizeof *plan->targets, err);
    plan->valid_counts =
        bg_try_alloc((plan->program.num_bitmaps + 1) * groups, sizeof *plan->valid_counts, err);
    if (!plan->targets || !plan->valid_counts)
        return BARGE_NO_SPACE;
    for (uint32_t group = 0; group < groups; group++)
        staged += is_staged(plan, targets, group) ? plan->group_sizes[group] : 0;
    void *staging = NULL;
    if (staged)
        BG_TRY(bg_pool_alloc(input->source->device, staged, &staging, err));
    input->scratch_bytes += staged;
    place_outputs(plan, targets, staging);
    queue_scatter(plan);
    barge_status status = bg_part_finish(input, err);
    if (status == BARGE_OK && staged)
        status = deliver(plan, targets, staging, err);
    bg_pool_free(input->source->device, staging);
    plan->has_succeeded = status == BARGE_OK;
    return status;
}

barge_status bg_partition_manifest(bg_partition_plan *plan, uint32_t group, bg_writer *manifest,
                                   barge_error *err)
{
    const bg_part_job *job = &plan->input.job;
    BG_ASSERT(plan->has_succeeded && group < job->num_groups);
    return bg_part_write_manifest(&plan->program,
                                  plan->group_totals + (uint64_t)group * job->num_counters,
                                  plan->valid_counts + group, job->num_groups, manifest, err);
}
