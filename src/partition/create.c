/* Making a plan: the rule and the count pass. */
#include "partition/state.h"

#include "base/memory.h"
#include "kernels/partition_hash.h"
#include "table/format.h"

#include <inttypes.h>

/* A thread of the scan takes about this many stripes. */
#define SCAN_SHARE 8
#define MOST_SCAN_THREADS (1u << 21)
/* Neighbouring threads take at least this many partitions, which fill a sector of memory. */
#define LEAST_SCAN_WIDTH 2

static barge_status check_rule(const bg_partition_rule *rule, barge_error *err)
{
    int given = (rule->keys.count != 0) + (rule->ids != NULL) + (rule->splits != NULL);
    if (!rule->num_partitions || rule->num_partitions > BARGE_MAX_PARTITIONS)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the number of partitions must be from 1 to %u, and is %u",
                       BARGE_MAX_PARTITIONS, rule->num_partitions);
    if (given > 1 || (!given && rule->num_partitions > 1))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "partitioning needs exactly one of keys, partition ids and split points");
    if (rule->group_of && rule->num_groups > BARGE_MAX_PARTITIONS)
        return bg_fail(err, BARGE_INVALID_INPUT, "there may be at most %u groups",
                       BARGE_MAX_PARTITIONS);
    for (uint32_t i = 0; rule->group_of && i < rule->num_partitions; i++)
        if (rule->group_of[i] >= rule->num_groups)
            return bg_fail(err, BARGE_INVALID_INPUT,
                           "partition %u is in group %u, and there are only %u", i,
                           rule->group_of[i], rule->num_groups);
    return BARGE_OK;
}

static barge_status use_splits(bg_partition_plan *plan, const uint64_t *splits, barge_error *err)
{
    bg_part_job *job = &plan->input.job;
    uint32_t count = job->num_partitions;
    uint64_t *bounds = plan->bounds = bg_try_alloc(count + 1, sizeof *bounds, err);
    if (!bounds)
        return BARGE_NO_SPACE;
    for (uint32_t i = 1; i < count; i++) {
        bounds[i] = splits[i - 1];
        if (bounds[i] < bounds[i - 1] || bounds[i] > job->num_rows)
            return bg_fail(err, BARGE_INVALID_INPUT,
                           "split point %u is %" PRIu64 ", and must be from %" PRIu64
                           " to the table's %" PRIu64 " rows",
                           i - 1, bounds[i], bounds[i - 1], job->num_rows);
    }
    bounds[count] = job->num_rows;
    job->rule = BG_BY_SPLITS;
    job->bounds = bg_part_upload(&plan->input, bounds, (count + 1) * sizeof *bounds);
    return BARGE_OK;
}

/* The caller's ids while they are counted. All zeros holds nothing. */
typedef struct given_ids {
    barge_table *packed; /* a copy, if the kernels cannot read them as they are */
    const uint8_t *values; /* by the device's own pointer */
} given_ids;

/* Finds the ids where they lie, if they are plainly sound and contiguous on `device`. */
static bool find_in_place(const bg_source *source, const bg_device *device, const uint8_t **values,
                          uint64_t *count)
{
    if (source->device != device || source->num_arrays != 2)
        return false;
    const bg_array *root = source->arrays, *column = root + 1;
    if (column->rank || column->num_buffers < 2 || root->null_count || column->null_count)
        return false;
    bool is_table = source->kind == BARGE_KIND_TABLE;
    uint64_t skip = is_table ? root->offset : 0, width = bg_source_schema(source).fields[1].width;
    bg_buffer buffer = source->buffers[column->first_buffer + 1];
    *count = is_table ? root->length : column->length;
    if (!buffer.data || !bg_within(skip, *count, column->length) ||
        !bg_within(column->offset, column->length, buffer.size / width))
        return false;
    *values = buffer.data + (column->offset + skip) * width;
    return true;
}

/* Checks `source` and makes the job read it. The caller releases `ids->packed` in any case. */
static barge_status use_ids(bg_part_input *input, const bg_source *source, given_ids *ids,
                            barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    bg_device *device = input->source->device;
    if (!schema.num_fields || schema.fields->num_children != 1)
        return bg_fail(err, BARGE_INVALID_INPUT, "the partition ids must be exactly one column");
    const char *format = bg_field_format(&schema, 1);
    if (schema.fields[1].layout != BG_LAYOUT_FIXED || schema.fields[1].flags & BG_FIELD_BYTE_BOOL ||
        !(bg_format_is_signed(format) || bg_format_is_unsigned(format)))
        return bg_fail(err, BARGE_INVALID_INPUT, "the partition ids must be integers, and are %s",
                       bg_field_type_text(&schema, 1).text);
    uint64_t count;
    if (!find_in_place(source, device, &ids->values, &count)) {
        barge_status status = bg_table_pack(source, device, &ids->packed, err);
        if (status != BARGE_OK)
            return bg_explain(err, status, "the partition ids");
        const bg_manifest *manifest = &ids->packed->manifest;
        if (manifest->nodes[0].null_count || manifest->nodes[1].null_count)
            return bg_fail(err, BARGE_INVALID_INPUT, "the partition ids have nulls");
        count = manifest->nodes[1].length;
        ids->values = bg_column_buffer(ids->packed, 1, 1);
        input->copied_bytes += manifest->buffer_size;
    }
    if (count != input->job.num_rows)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "there are %" PRIu64 " partition ids for %" PRIu64 " rows", count,
                       input->job.num_rows);
    input->job.rule = BG_BY_IDS;
    input->job.ids = bg_kernel_address(device, ids->values);
    input->job.id_width = (uint32_t)schema.fields[1].width;
    input->job.ids_are_signed = bg_format_is_signed(format);
    return BARGE_OK;
}

/* The error for a BG_PART_FAULT_ID. */
static barge_status fail_id(const bg_part_input *input, const given_ids *ids, barge_error *err)
{
    const bg_part_job *job = &input->job;
    uint64_t row = *job->fault >> 8;
    uint8_t bytes[sizeof(uint64_t)];
    BG_TRY(bg_copy(bg_host(), bytes, input->source->device, ids->values + row * job->id_width,
                   job->id_width, err));
    uint64_t id = bg_part_integer(bytes, 0, job->id_width, job->ids_are_signed);
    bool is_negative = job->ids_are_signed && id > INT64_MAX;
    return bg_fail(err, BARGE_INVALID_INPUT,
                   "row %" PRIu64 " has the partition id %s%" PRIu64
                   ", which is out of range for %u partitions",
                   row, is_negative ? "-" : "", is_negative ? -id : id, job->num_partitions);
}

static barge_status use_rule(bg_partition_plan *plan, const bg_partition_rule *rule, given_ids *ids,
                             barge_error *err)
{
    bg_part_input *input = &plan->input;
    input->job.num_partitions = rule->num_partitions;
    input->job.num_groups = rule->group_of ? rule->num_groups : rule->num_partitions;
    if (rule->ids)
        return use_ids(input, rule->ids, ids, err);
    if (!rule->keys.count)
        return use_splits(plan, rule->splits, err);
    uint32_t *fields;
    BG_TRY(bg_keys_find(&input->schema, &rule->keys, &fields, err));
    bg_part_input_set_keys(input, fields, rule->keys.count, rule->keys.hash);
    input->job.modulus = bg_part_modulus_of(rule->num_partitions, !input->job.is_cudf);
    return BARGE_OK;
}

/* Enough for the partition that has the most stripes, unless the threads would be too many. */
static uint32_t scan_segments(const bg_partition_plan *plan)
{
    const bg_part_job *job = &plan->input.job;
    uint64_t rows = job->rule == BG_BY_SPLITS ? 0 : job->num_rows;
    for (uint32_t i = 0; job->rule == BG_BY_SPLITS && i < job->num_partitions; i++)
        rows = bg_max(rows, plan->bounds[i + 1] - plan->bounds[i]);
    uint64_t wanted = bg_min(rows / job->stripe_rows / SCAN_SHARE,
                             MOST_SCAN_THREADS / job->num_partitions / job->num_counters);
    uint32_t segments = 1;
    while (segments < bg_min(wanted, BG_PART_THREADS / LEAST_SCAN_WIDTH))
        segments *= 2;
    return segments;
}

static barge_status run_count(bg_partition_plan *plan, const given_ids *ids, barge_error *err)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    bg_part_launch(input, &bg_count_kernels[bg_part_choose_variant(plan, true)], job->num_stripes,
                   0);
    job->scan_segments = scan_segments(plan);
    uint64_t threads = (uint64_t)job->num_partitions * job->num_counters * job->scan_segments;
    bg_part_launch(input, &bg_scan_kernel, bg_part_blocks_for(input, threads / BG_WARP_SIZE + 1),
                   0);
    BG_TRY(bg_part_finish(input, err));
    return *job->fault ? fail_id(input, ids, err) : BARGE_OK;
}

static barge_status count(bg_partition_plan *plan, const given_ids *ids, barge_error *err)
{
    bg_part_input *input = &plan->input;
    bg_part_job *job = &input->job;
    uint64_t num_totals = (uint64_t)job->num_partitions * job->num_counters;
    plan->totals = job->totals = bg_queue_mailbox(input->queue, num_totals * sizeof *plan->totals);
    if (!plan->totals)
        return bg_queue_finish(input->queue, err);
    BG_TRY(bg_part_size_job(plan, err));
    if (bg_part_needs_count(job))
        BG_TRY(run_count(plan, ids, err));
    for (uint64_t i = 0; job->rule == BG_BY_SPLITS && i < job->num_partitions; i++)
        plan->totals[i * job->num_counters] = plan->bounds[i + 1] - plan->bounds[i];
    bg_part_limit_flat_strings(&plan->program, plan->totals);
    if (job->kept_ids) {
        job->rule = BG_BY_IDS;
        job->ids = job->kept_ids;
        job->id_width = job->kept_width;
        job->ids_are_signed = false;
    }
    return bg_part_check_totals(&plan->program, plan->totals, err);
}

static barge_status make(bg_partition_plan *plan, const bg_source *source,
                         const bg_partition_rule *rule, given_ids *ids, barge_error *err)
{
    BG_TRY(check_rule(rule, err));
    BG_TRY(bg_part_input_open(&plan->input, source, err));
    BG_TRY(use_rule(plan, rule, ids, err));
    BG_TRY(bg_part_program_make(&plan->program, &plan->input, err));
    BG_TRY(count(plan, ids, err));
    return bg_part_lay_out_groups(plan, rule->group_of, err);
}

barge_status bg_partition_plan_create(const bg_source *source, const bg_partition_rule *rule,
                                      bg_partition_plan **plan, barge_error *err)
{
    bg_partition_plan *made = BG_NEW(bg_partition_plan);
    given_ids ids = {0};
    barge_status status = make(made, source, rule, &ids, err);
    if (status == BARGE_OK)
        *plan = made;
    else
        bg_partition_plan_free(made);
    barge_table_release(ids.packed);
    return status;
}

uint64_t bg_partition_group_size(const bg_partition_plan *plan, uint32_t group)
{
    return plan->group_sizes[group];
}

uint64_t bg_partition_group_rows(const bg_partition_plan *plan, uint32_t group)
{
    return plan->group_totals[(uint64_t)group * plan->program.num_counters];
}

uint64_t bg_partition_rows(const bg_partition_plan *plan, uint32_t partition)
{
    return plan->totals[(uint64_t)partition * plan->program.num_counters];
}

uint64_t bg_partition_bytes(const bg_partition_plan *plan, uint32_t partition)
{
    const bg_part_program *program = &plan->program;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < program->num_outputs; i++) {
        bg_part_output output = program->outputs[i];
        /* The first offset belongs to the group. */
        output.form = output.form == BG_OUTPUT_OFFSETS ? BG_OUTPUT_PLAIN : output.form;
        if (output.form != BG_OUTPUT_DICTIONARY)
            bytes += bg_part_output_size(&output, plan->totals +
                                                      (uint64_t)partition * program->num_counters);
    }
    return bytes;
}

bool bg_partition_counts_nulls(const bg_partition_plan *plan)
{
    return plan->program.num_bitmaps != 0;
}

uint64_t bg_partition_manifest_bound(const bg_partition_plan *plan)
{
    return plan->manifest_bound;
}

uint64_t bg_partition_scratch_bytes(const bg_partition_plan *plan)
{
    return plan->input.copied_bytes + bg_queue_scratch_bytes(plan->input.queue);
}

void bg_partition_plan_free(bg_partition_plan *plan)
{
    if (!plan)
        return;
    BG_ASSERT(plan->state != BG_PLAN_RUNNING);
    /* Queued work may still read any of the rest. */
    bg_queue_release(plan->input.queue);
    plan->input.queue = NULL;
    bg_part_program_free(&plan->program);
    bg_part_input_free(&plan->input);
    if (plan->group_totals != plan->totals)
        free(plan->group_totals);
    free(plan->bounds);
    free(plan->group_of);
    free(plan->origins);
    free(plan->group_sizes);
    free(plan);
}
