/* The groups' packed forms: their totals, where each output lies, and the manifests. */
#include "partition/state.h"

#include "base/memory.h"
#include "table/format.h"

/* Groups may together be no larger, so that callers can add their sizes. */
#define MAX_TOTAL ((uint64_t)1 << 62)

static barge_status too_large(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the partitions would take more than 2^62 bytes");
}

static barge_status add_up_groups(bg_partition_plan *plan, const uint32_t *group_of,
                                  barge_error *err)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    uint64_t counters = job->num_counters, num_totals = job->num_partitions * counters;
    plan->group_of = bg_try_duplicate(group_of, job->num_partitions * sizeof *group_of, err);
    plan->group_totals = bg_try_alloc(job->num_groups * counters, sizeof(uint64_t), err);
    plan->origins = bg_try_alloc(num_totals, sizeof(uint64_t), err);
    if (!plan->group_of || !plan->group_totals || !plan->origins)
        return BARGE_NO_SPACE;
    for (uint64_t at = 0; at < num_totals; at++) {
        uint64_t *sum = &plan->group_totals[group_of[at / counters] * counters + at % counters];
        plan->origins[at] = *sum;
        if (!bg_add(*sum, plan->totals[at], sum))
            return too_large(err);
    }
    job->group_of = bg_part_upload(input, plan->group_of, job->num_partitions * sizeof *group_of);
    job->origins = bg_part_upload(input, plan->origins, num_totals * sizeof *plan->origins);
    return BARGE_OK;
}

/* Sets what depends on the largest total that any group has of each counter, and checks that a
 * group with all of those would not be too large. */
static barge_status fit_largest(bg_partition_plan *plan, barge_error *err)
{
    bg_part_program *program = &plan->program;
    uint64_t groups = plan->input.job.num_groups, counters = program->num_counters;
    BG_SCOPED(bg_free_at) uint64_t *largest = bg_try_alloc(counters, sizeof *largest, err);
    if (!largest)
        return BARGE_NO_SPACE;
    for (uint64_t i = 0, most = 0; i < counters; largest[i++] = most, most = 0)
        for (uint64_t group = 0; group < groups; group++)
            most = bg_max(most, plan->group_totals[group * counters + i]);
    BG_TRY(bg_part_widen(program, largest, err));
    for (uint64_t i = 0, left = MAX_TOTAL; i < program->num_outputs; i++) {
        const bg_part_output *output = &program->outputs[i];
        uint64_t size = bg_part_output_size(output, largest);
        if (size > left)
            return too_large(err);
        left -= bg_aligned(size, BG_ALIGNMENT);
        if (output->form != BG_OUTPUT_PLAIN && output->form != BG_OUTPUT_OFFSETS)
            plan->largest_prepared = bg_max(plan->largest_prepared, size);
    }
    /* A field has at most three extents, and one more for each further window on view data. */
    uint64_t extents = 3 * (uint64_t)program->schema.num_fields + program->num_value_extents;
    for (uint32_t i = 0; i < program->num_tasks; i++)
        if (program->tasks[i].action == BG_COPY_VIEWS)
            extents += largest[program->tasks[i].payload] / BG_PART_VIEW_WINDOW;
    plan->manifest_bound =
        bg_manifest_size(&(bg_manifest){.schema = program->schema}) + extents * sizeof(bg_extent);
    return BARGE_OK;
}

/* Puts an output at the end of every group. The GPU waits for this loop, so it works out the size
 * itself: bg_part_output_size has branches, and overflow checks that fit_largest has made. */
static void append_output(const bg_partition_plan *plan, bg_part_output output,
                          bg_part_target *places)
{
    bool is_bits = output.form == BG_OUTPUT_BITS || output.form == BG_OUTPUT_VALIDITY;
    uint64_t step = is_bits ? output.scale : output.scale * output.width, shift = is_bits ? 3 : 0;
    uint64_t always = is_bits ? 7 : output.form == BG_OUTPUT_DICTIONARY ? output.width : 0;
    uint64_t last_offset = output.form == BG_OUTPUT_OFFSETS ? output.width : 0;
    uint64_t groups = plan->input.job.num_groups, counters = plan->program.num_counters;
    const uint64_t *totals = plan->group_totals + output.counter;
    for (uint64_t group = 0, *ends = plan->group_sizes; group < groups; group++) {
        uint64_t size = (totals[group * counters] * step + always) >> shift, start = ends[group];
        size += size ? last_offset : 0;
        places[group] = (bg_part_target){.data = (uint8_t *)(uintptr_t)start, .size = size};
        ends[group] = start + bg_aligned(size, BG_ALIGNMENT);
    }
}

static barge_status place_outputs(bg_partition_plan *plan, barge_error *err)
{
    const bg_part_output *outputs = plan->program.outputs;
    bg_part_job *job = &plan->input.job;
    uint64_t groups = job->num_groups, count = job->num_outputs = plan->program.num_outputs;
    job->outputs = bg_part_upload(&plan->input, outputs, count * sizeof *outputs);
    plan->places = bg_queue_stage(plan->input.queue, count * groups * sizeof *plan->places,
                                  (const void **)&job->targets);
    if (!plan->places)
        return bg_queue_finish(plan->input.queue, err);
    if (!(plan->group_sizes = bg_try_alloc(groups, sizeof *plan->group_sizes, err)))
        return BARGE_NO_SPACE;
    for (uint64_t i = 0; i < count; i++)
        append_output(plan, outputs[i], plan->places + i * groups);
    for (uint64_t group = 0, total = 0; group < groups; group++)
        if ((total += plan->group_sizes[group]) > MAX_TOTAL)
            return too_large(err);
    return BARGE_OK;
}

barge_status bg_part_lay_out_groups(bg_partition_plan *plan, const uint32_t *group_of,
                                    barge_error *err)
{
    plan->group_totals = plan->totals;
    if (group_of)
        BG_TRY(add_up_groups(plan, group_of, err));
    BG_TRY(fit_largest(plan, err));
    return place_outputs(plan, err);
}

/* `first` is the place of a group's first output, and the others follow it `pitch` apart. */
static inline bg_extent extent_of(const bg_part_target *first, uint64_t pitch, uint32_t output)
{
    if (output == BG_NO_OUTPUT || !first[output * pitch].size)
        return (bg_extent){0};
    bg_part_target place = first[output * pitch];
    return (bg_extent){.offset = (uintptr_t)place.data - (uintptr_t)first->data,
                       .size = place.size};
}

/* A value that starts in one window may end up to 2^31 bytes later, so the buffers overlap. */
static uint32_t add_view_data(bg_extent data, bg_extent *extents, uint32_t count)
{
    for (uint64_t start = 0; start < data.size; start += BG_PART_VIEW_WINDOW)
        extents[count++] =
            (bg_extent){.offset = data.offset + start,
                        .size = bg_min(data.size - start, BG_PART_VIEW_WINDOW + INT32_MAX)};
    return count;
}

/* `nodes` starts at the dictionary's own. Its packed `values` lie at `offset` in the group. */
static uint32_t add_dictionary_values(const bg_manifest *values, uint64_t offset, bg_node *nodes,
                                      bg_extent *extents, uint32_t count)
{
    for (uint32_t field = 1; field < values->schema.num_fields; field++) {
        const bg_extent *theirs = values->extents + values->nodes[field].first_extent;
        nodes[field] = values->nodes[field];
        nodes[field].first_extent = count;
        for (uint32_t i = 0; i < nodes[field].num_extents; i++, count++) {
            extents[count] = theirs[i];
            extents[count].offset += theirs[i].size ? offset : 0;
        }
    }
    return count;
}

void bg_partition_describe(const bg_partition_plan *plan, uint32_t group, uint8_t *bytes,
                           bg_manifest *manifest)
{
    uint64_t groups = plan->input.job.num_groups;
    BG_ASSERT(group < groups);
    const uint64_t *totals = plan->group_totals + (uint64_t)group * plan->program.num_counters;
    const bg_part_target *places = plan->places + group;
    const bg_part_recipe *recipes = plan->program.recipes;
    const bg_schema schema = plan->program.schema;
    bg_node *nodes = bg_manifest_nodes_at(bytes, &schema);
    bg_extent *extents = (bg_extent *)(nodes + schema.num_fields);
    uint32_t count = 0;
    for (uint32_t field = 0; field < schema.num_fields; field++) {
        const bg_part_recipe *recipe = &recipes[field];
        bg_layout layout = schema.fields[field].layout;
        uint64_t length = totals[recipe->counter] * recipe->scale;
        uint32_t first = count;
        for (uint32_t slot = 0, slots = bg_layout_buffers(layout); slot < slots; slot++)
            extents[count++] = extent_of(places, groups, recipe->outputs[slot]);
        if (layout == BG_LAYOUT_VIEW)
            count = add_view_data(extent_of(places, groups, recipe->outputs[2]), extents, count);
        nodes[field] = (bg_node){.length = length,
                                 .null_count = layout == BG_LAYOUT_NULL ? length : 0,
                                 .first_extent = first,
                                 .num_extents = count - first};
        if (layout != BG_LAYOUT_DICTIONARY)
            continue;
        uint64_t offset = extent_of(places, groups, recipe->values_output).offset;
        count =
            add_dictionary_values(&recipe->values->manifest, offset, nodes + field, extents, count);
        field = schema.fields[field].end - 1;
    }
    bg_manifest parts = {.kind = BARGE_KIND_TABLE,
                         .schema = schema,
                         .nodes = nodes,
                         .extents = extents,
                         .num_extents = count,
                         .buffer_size = plan->group_sizes[group]};
    bg_manifest_place(&parts, bytes, manifest);
}

/* A field whose rows all turn out to be valid gives up its validity buffer. */
void bg_partition_seal(const bg_partition_plan *plan, uint32_t group, const bg_manifest *manifest)
{
    uint64_t groups = plan->input.job.num_groups, bitmaps = plan->program.num_bitmaps;
    BG_ASSERT(!bitmaps || plan->state == BG_PLAN_FINISHED);
    for (uint64_t i = 0; i < bitmaps; i++) {
        bg_node *node = (bg_node *)&manifest->nodes[plan->program.bitmap_fields[i]];
        node->null_count = node->length - plan->valid_counts[i * groups + group];
        if (!node->null_count)
            *(bg_extent *)&manifest->extents[node->first_extent] = (bg_extent){0};
    }
    bg_manifest_seal((uint8_t *)manifest->bytes.data, manifest->bytes.size);
}

barge_status bg_partition_manifest(const bg_partition_plan *plan, uint32_t group, bg_writer *out,
                                   barge_error *err)
{
    bg_manifest manifest;
    out->size = 0;
    BG_TRY(bg_writer_reserve(out, plan->manifest_bound, err));
    bg_partition_describe(plan, group, bg_put_space(out, plan->manifest_bound), &manifest);
    bg_partition_seal(plan, group, &manifest);
    out->size = manifest.bytes.size;
    return bg_manifest_check_size(out->size, err);
}
