/* How the work is cut, within the scratch that a plan may take. */
#include "partition/state.h"

#include "kernels/partition_copy.h"
#include "kernels/partition_hash.h"

/* Shares of the input's size, which together stay under 15%. */
#define KEPT_IDS_SHARE 14
#define CELLS_SHARE 24
#define WORK_SHARE 40
/* Below this, scratch costs too little to be worth a slower job. */
#define FREE_SCRATCH (64 * BG_KIB)

/* The host wants long runs of writes, but also two columns of a tile in its second cache. */
#define HOST_RUN 128
#define LEAST_HOST_TILE 16384

#define BLOCKS_PER_MULTIPROCESSOR 8
#define MAX_STRIPES 65536

/* The input's size, leaving out what only the data can tell. */
static uint64_t known_size(const bg_part_program *program)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < program->num_outputs; i++) {
        const bg_part_output *output = &program->outputs[i];
        if (!output->counter && output->form <= BG_OUTPUT_OFFSETS)
            size += bg_min(bg_part_output_size(output, &program->input->job.num_rows),
                           INT64_MAX - size);
    }
    return size;
}

static barge_status choose_gpu_tile(bg_part_input *input, barge_error *err)
{
    bg_part_job *job = &input->job;
    /* With more partitions than buckets, those of a tile are found in a half-empty hash table. */
    bool is_sparse = job->rule != BG_BY_SPLITS && job->num_partitions > BG_PART_BUCKETS;
    uint32_t limit = bg_queue_max_shared_bytes(input->queue);
    job->tile_rows = is_sparse ? BG_PART_BUCKETS / 2 : BG_PART_TILE;
    while (job->tile_rows && bg_part_shared_bytes(job->tile_rows) > limit)
        job->tile_rows -= BG_PART_THREADS;
    if (!job->tile_rows)
        return bg_fail(err, BARGE_DEVICE_ERROR,
                       "the GPU has too little shared memory to partition");
    return BARGE_OK;
}

/* A GPU is fastest with one tile to a stripe. Tiles that write next to each other then run at the
 * same time, and their writes to one sector of memory meet in the cache. Where that takes too
 * many cells, the stripes are just enough to keep it busy. */
static void choose_stripes(bg_part_input *input, uint64_t size)
{
    bg_part_job *job = &input->job;
    uint64_t rows = bg_max(job->num_rows, 1);
    uint64_t stripes = bg_is_host(input->source->device) ? 1 : (rows - 1) / job->tile_rows + 1;
    uint64_t affordable =
        bg_max(size / CELLS_SHARE, FREE_SCRATCH) / (job->num_counters * sizeof(bg_part_cell));
    if (job->rule != BG_BY_SPLITS)
        affordable /= job->num_partitions;
    if (stripes > bg_min(affordable, MAX_STRIPES))
        stripes = bg_min(stripes, bg_part_blocks_for(input, UINT32_MAX));
    stripes = bg_max(bg_min(stripes, affordable), 1);
    job->stripe_rows = bg_aligned((rows + stripes - 1) / stripes, job->tile_rows);
    job->num_stripes = (uint32_t)((rows + job->stripe_rows - 1) / job->stripe_rows);
    job->cell_pitch = job->rule == BG_BY_SPLITS ? 1 : job->num_partitions;
    job->cells_per_counter = (job->num_stripes - 1) * job->cell_pitch + job->num_partitions;
}

barge_status bg_part_size_job(bg_partition_plan *plan, barge_error *err)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    const bg_device *device = input->source->device;
    uint64_t size = known_size(&plan->program);
    if (bg_part_is_on_gpu(input)) {
        BG_TRY(choose_gpu_tile(input, err));
    } else {
        uint64_t affordable = bg_max(size / WORK_SHARE, FREE_SCRATCH) / sizeof(uint64_t);
        uint64_t wanted = bg_max((uint64_t)job->num_partitions * HOST_RUN, LEAST_HOST_TILE);
        job->tile_rows =
            (uint32_t)bg_min(bg_min(affordable, job->num_rows + 1), bg_min(wanted, BG_HOST_TILE));
        job->work =
            bg_kernel_address(device, bg_queue_scratch(input->queue, bg_host_work_size(job)));
    }
    choose_stripes(input, size);
    /* Keeping each row's partition id saves hashing twice. Ids that the caller gave are always
     * kept, because the caller may free them once the plan is made. */
    job->kept_width = job->num_partitions <= 1u << 8 ? 1 : job->num_partitions <= 1u << 16 ? 2 : 4;
    uint64_t kept = job->num_rows * job->kept_width;
    if (job->rule == BG_BY_IDS || (job->rule == BG_BY_HASH && kept <= size / KEPT_IDS_SHARE))
        job->kept_ids = bg_kernel_address(device, bg_queue_scratch(input->queue, kept));
    if (!bg_part_needs_count(job))
        return BARGE_OK;
    uint64_t cells_size = job->num_counters * job->cells_per_counter * sizeof(bg_part_cell);
    void *cells = bg_queue_scratch(input->queue, cells_size);
    bg_queue_fill(input->queue, cells, 0, cells_size);
    job->cells = bg_kernel_address(device, cells);
    return BARGE_OK;
}

static bool has_flat_rule(const bg_part_input *input)
{
    const bg_part_job *job = &input->job;
    if (job->rule != BG_BY_HASH)
        return job->rule == BG_BY_SPLITS || (uintptr_t)job->ids % job->id_width == 0;
    const bg_part_array *key = input->arrays + *input->keys;
    for (uint64_t chunk = 0; chunk < job->num_chunks; chunk++)
        if (!bg_is_bare_integer(input->fields + *input->keys, key + chunk * job->num_fields))
            return false;
    return job->num_keys == 1;
}

static bool has_nested_key(const bg_part_input *input)
{
    for (uint32_t i = 0; input->job.rule == BG_BY_HASH && i < input->job.num_keys; i++) {
        uint32_t key = input->keys[i];
        for (uint32_t field = key; field < input->fields[key].end; field++)
            if (input->fields[field].shape != BG_SHAPE_LEAF &&
                input->fields[field].shape < BG_SHAPE_SPARSE_UNION)
                return true;
    }
    return false;
}

bg_part_variant bg_part_choose_variant(const bg_partition_plan *plan, bool for_count)
{
    bool is_flat = has_flat_rule(&plan->input);
    for (uint32_t i = 0; i < plan->program.num_tasks; i++) {
        const bg_part_task *task = &plan->program.tasks[i];
        if (task->is_flat || (for_count && !task->items && !task->payload))
            continue;
        if (!bg_part_copies_strings(task) || !bg_part_is_one_a_row(task))
            return plan->input.variant;
        is_flat = false;
    }
    if (has_nested_key(&plan->input))
        return plan->input.variant;
    return is_flat ? BG_PART_FLAT : BG_PART_LEAVES;
}

uint64_t bg_part_blocks_for(const bg_part_input *input, uint64_t warps)
{
    return bg_min((warps + BG_PART_WARPS - 1) / BG_PART_WARPS,
                  bg_queue_multiprocessors(input->queue) * BLOCKS_PER_MULTIPROCESSOR);
}
