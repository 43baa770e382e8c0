/* A plan's life: measure, lay out, run, describe. */
#include "pack/planner.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/workspace.h"

barge_status bg_plan_allow_changes(bg_plan *plan, barge_error *err)
{
    if (!plan->changed)
        plan->changed =
            bg_try_duplicate(plan->schema.fields, plan->schema.num_fields * sizeof(bg_field), err);
    return plan->changed ? BARGE_OK : BARGE_NO_SPACE;
}

static bg_manifest parts_of(const bg_plan *plan)
{
    return (bg_manifest){
        .kind = plan->source->kind,
        .descriptor = plan->source->descriptor,
        .schema = plan->changed ? bg_schema_built(&plan->changed_schema) : plan->schema,
        .nodes = plan->nodes,
        .extents = plan->extents,
        .num_extents = (uint32_t)plan->num_extents,
        .buffer_size = plan->size,
    };
}

static barge_status fill_plan(bg_plan *plan, barge_error *err)
{
    BG_TRY(bg_plan_measure(plan, err));
    BG_TRY(bg_plan_lay_out(plan, err));
    if (plan->changed)
        BG_TRY(bg_schema_copy_changed(&plan->changed_schema, &plan->schema, plan->changed, err));
    bg_manifest parts = parts_of(plan);
    return bg_manifest_check_size(bg_manifest_size(&parts), err);
}

static barge_status create(const bg_source *source, bool ties, bg_plan **plan, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    if (schema.num_fields == 0 || source->num_arrays % schema.num_fields ||
        source->num_arrays > UINT32_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table's arrays do not match its schema");
    size_t num_chunks = bg_source_num_chunks(source);
    if (source->kind != BARGE_KIND_TABLE && (num_chunks != 1 || source->arrays->length))
        return bg_fail(err, BARGE_INVALID_INPUT, "a set of tensors has one chunk and no rows");
    size_t size = sizeof(bg_plan) + source->num_arrays * sizeof(bg_span) +
                  schema.num_fields * sizeof(bg_node);
    bg_plan *made = NULL;
    size_t capacity = 0;
    BG_TRY(bg_workspace_reserve(&made, &capacity, size, 1, err));
    memset(made, 0, size);
    made->own_size = capacity;
    made->window_size = BG_STAGING_WINDOW;
    made->source = source;
    made->ties = ties;
    made->schema = made->program.schema = schema;
    made->program.device = source->device;
    made->num_chunks = num_chunks;
    made->spans = (bg_span *)(made + 1);
    made->nodes = (bg_node *)(made->spans + source->num_arrays);
    barge_status status = fill_plan(made, err);
    if (status == BARGE_OK)
        *plan = made;
    else
        bg_plan_free(made);
    return status;
}

barge_status bg_plan_create(const bg_source *source, bg_plan **plan, barge_error *err)
{
    return create(source, false, plan, err);
}

barge_status bg_plan_create_tied(const bg_source *source, bg_plan **plan, barge_error *err)
{
    return create(source, source->kind == BARGE_KIND_TENSOR_SET, plan, err);
}

uint64_t bg_plan_size(const bg_plan *plan)
{
    return plan->size;
}

/* A field whose rows all turn out to be valid gives up its validity buffer. */
static void count_nulls(bg_plan *plan)
{
    const bg_program *program = &plan->program;
    uint64_t valid = 0;
    for (size_t i = 0; program->num_tallies && i < program->num_pieces; i++) {
        const bg_piece *piece = &program->pieces[i];
        if (!(piece->flags & BG_PIECE_VALIDITY))
            continue;
        valid += bg_program_tally(program, piece).sum;
        if (piece->flags & BG_PIECE_CONTINUES)
            continue;
        bg_node *node = &plan->nodes[piece->field];
        bg_extent bits = {.offset = (piece->to + piece->count - node->length) / 8,
                          .size = (node->length + 7) / 8};
        node->null_count = node->length - valid;
        plan->extents[node->first_extent] = node->null_count ? bits : (bg_extent){0};
        valid = 0;
    }
}

barge_status bg_plan_run(bg_plan *plan, bg_device *device, void *buffer, bg_writer *manifest,
                         barge_error *err)
{
    BG_ASSERT((uintptr_t)buffer % 16 == 0 && (buffer || plan->size == 0));
    if (device == plan->source->device)
        BG_TRY(bg_program_run(&plan->program, buffer, plan->size, err));
    else if (plan->size)
        BG_TRY(bg_program_run_staged(&plan->program, device, buffer, plan->size, plan->window_size,
                                     err));
    count_nulls(plan);
    return bg_plan_describe(plan, manifest, err);
}

barge_status bg_plan_begin(bg_plan *plan, void *buffer, bg_writer *manifest, barge_error *err)
{
    BG_ASSERT(bg_is_host(plan->source->device) && (uintptr_t)buffer % 16 == 0);
    BG_TRY(bg_program_begin(&plan->program, buffer, plan->size, err));
    count_nulls(plan);
    return bg_plan_describe(plan, manifest, err);
}

uint64_t bg_plan_step(bg_plan *plan, void *buffer, uint64_t step)
{
    return bg_program_step(&plan->program, buffer, plan->size, step);
}

barge_status bg_plan_describe(const bg_plan *plan, bg_writer *manifest, barge_error *err)
{
    bg_manifest parts = parts_of(plan);
    return bg_manifest_write(&parts, manifest, err);
}

void bg_plan_free(bg_plan *plan)
{
    if (!plan)
        return;
    while (plan->repacked) {
        bg_repacked *kept = plan->repacked;
        plan->repacked = kept->next;
        bg_source_free(&kept->source);
        barge_table_release(kept->table);
        free(kept);
    }
    bg_program_free(&plan->program);
    if (plan->ties)
        bg_map_clear(&plan->first_by_values, NULL);
    bg_schema_builder_free(&plan->changed_schema);
    free(plan->changed);
    bg_workspace_free(plan->extents, plan->extent_capacity, sizeof(bg_extent));
    bg_workspace_free(plan, plan->own_size, 1);
}
