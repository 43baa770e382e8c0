/* From a schema to tasks. */
#include "partition/program.h"

#include "base/memory.h"
#include "kernels/partition_copy.h"
#include "table/format.h"

static bool keeps_scale(bg_layout layout)
{
    return layout == BG_LAYOUT_STRUCT || layout == BG_LAYOUT_SPARSE_UNION ||
           layout == BG_LAYOUT_FIXED_LIST;
}

static uint32_t add_output(bg_part_program *program, bg_part_form form, uint32_t counter,
                           uint64_t scale, uint64_t width)
{
    program->outputs[program->num_outputs] = (bg_part_output){
        .scale = scale,
        .width = width,
        .counter = counter,
        .form = form,
        .bitmap = form == BG_OUTPUT_VALIDITY ? program->num_bitmaps++ : 0,
    };
    return program->num_outputs++;
}

/* Adds an output with an item for each of the field's. */
static void add_buffer(bg_part_program *program, uint32_t field, uint32_t slot, bg_part_form form,
                       uint64_t width)
{
    bg_part_recipe *recipe = &program->recipes[field];
    recipe->outputs[slot] = add_output(program, form, recipe->counter, recipe->scale, width);
}

static bool has_aligned_offsets(const bg_part_input *input, uint32_t field)
{
    for (size_t at = field; at < input->source->num_arrays; at += input->schema.num_fields)
        if ((uintptr_t)input->arrays[at].values % input->fields[field].width)
            return false;
    return true;
}

static bool is_flat(const bg_part_input *input, const bg_part_task *task)
{
    if (task->action == BG_COPY_FIXED)
        return !task->depth;
    return bg_part_is_one_a_row(task) &&
           (task->action <= BG_COPY_BITS ||
            (task->action == BG_COPY_BYTES && has_aligned_offsets(input, task->field)));
}

/* Adds a task that fills `output`, and returns its payload's counter. */
static uint32_t add_task(bg_part_program *program, uint32_t field, bg_part_action action,
                         uint32_t output, uint32_t child)
{
    uint32_t path[BG_MAX_DEPTH + 1], first = BG_MAX_DEPTH;
    for (path[first] = field; program->recipes[path[first]].counter; first--)
        path[first - 1] = program->input->schema.fields[path[first]].parent;
    bg_part_task task = {
        .scale = program->recipes[path[first]].scale,
        .width = program->outputs[output].width,
        .field = field,
        .child = child,
        .path = (uint32_t)(program->paths.size / sizeof *path),
        .depth = BG_MAX_DEPTH - first,
        .output = output,
        .action = action,
    };
    task.is_flat = is_flat(program->input, &task);
    task.items = task.depth ? program->num_counters++ : 0;
    task.payload = action >= BG_COPY_BYTES ? program->num_counters++ : 0;
    bg_put_raw(&program->paths, path + first, (task.depth + 1) * sizeof *path);
    if (task.payload || (task.scale && (task.width || action != BG_COPY_FIXED)))
        program->tasks[program->num_tasks++] = task;
    return task.payload;
}

/* Adds the output for a buffer of the field, and the task that fills it. */
static uint32_t add_copy(bg_part_program *program, uint32_t field, uint32_t slot,
                         bg_part_action action, bg_part_form form, uint64_t width)
{
    add_buffer(program, field, slot, form, width);
    return add_task(program, field, action, program->recipes[field].outputs[slot], field + 1);
}

static bool may_have_nulls(const bg_part_input *input, uint32_t field)
{
    for (size_t at = field; at < input->source->num_arrays; at += input->schema.num_fields)
        if (input->arrays[at].validity)
            return true;
    return false;
}

static void add_leaf(bg_part_program *program, uint32_t field)
{
    const bg_field *record = &program->input->schema.fields[field];
    if (record->layout == BG_LAYOUT_BITS) {
        add_copy(program, field, 1, BG_COPY_BITS, BG_OUTPUT_BITS, 0);
    } else if (record->layout == BG_LAYOUT_FIXED || record->layout == BG_LAYOUT_DICTIONARY) {
        add_copy(program, field, 1, BG_COPY_FIXED, BG_OUTPUT_PLAIN, record->width);
    } else if (record->layout != BG_LAYOUT_NULL) {
        uint32_t bytes =
            record->layout == BG_LAYOUT_VIEW
                ? add_copy(program, field, 1, BG_COPY_VIEWS, BG_OUTPUT_PLAIN, 16)
                : add_copy(program, field, 1, BG_COPY_BYTES, BG_OUTPUT_OFFSETS, record->width);
        program->recipes[field].outputs[2] = add_output(program, BG_OUTPUT_PLAIN, bytes, 1, 1);
    }
}

/* Adds what a field has besides validity, and tells its children where their lengths come from. */
static void add_nested(bg_part_program *program, uint32_t field)
{
    const bg_schema *schema = &program->input->schema;
    const bg_field *record = &schema->fields[field];
    bg_part_recipe *recipes = program->recipes;
    uint32_t counter = recipes[field].counter;
    uint64_t scale = keeps_scale(record->layout) ? recipes[field].scale : 1;
    if (record->layout == BG_LAYOUT_FIXED_LIST && !bg_multiply(scale, record->width, &scale))
        scale = UINT64_MAX; /* input.c refuses any row that has so many items */
    if (record->layout == BG_LAYOUT_SPARSE_UNION || record->layout == BG_LAYOUT_DENSE_UNION)
        add_copy(program, field, 1, BG_COPY_FIXED, BG_OUTPUT_PLAIN, 1);
    if (record->layout == BG_LAYOUT_LIST)
        counter = add_copy(program, field, 1, BG_COPY_LIST, BG_OUTPUT_OFFSETS, record->width);
    if (record->layout == BG_LAYOUT_LIST_VIEW)
        counter = add_copy(program, field, 1, BG_COPY_LIST_VIEW, BG_OUTPUT_PLAIN, record->width);
    if (record->layout == BG_LAYOUT_LIST_VIEW || record->layout == BG_LAYOUT_DENSE_UNION)
        add_buffer(program, field, 2, BG_OUTPUT_PLAIN, record->width ? record->width : 4);
    if (record->layout == BG_LAYOUT_RUN_END) {
        uint32_t ends = add_output(program, BG_OUTPUT_PLAIN, 0, 1, record[1].width);
        counter = add_task(program, field, BG_COPY_RUN_ENDS, ends, field + 1);
        program->outputs[ends].counter = counter;
        recipes[field + 1].outputs[1] = ends;
    }
    BG_EACH_CHILD (child, schema, field) {
        if (record->layout == BG_LAYOUT_DENSE_UNION)
            counter =
                add_task(program, field, BG_COPY_UNION_OFFSETS, recipes[field].outputs[2], child);
        recipes[child].counter = counter;
        recipes[child].scale = scale;
    }
}

static barge_status add_dictionary(bg_part_program *program, uint32_t field, barge_error *err)
{
    bg_part_input *input = program->input;
    bg_part_recipe *recipe = &program->recipes[field];
    BG_TRY(bg_part_pack_dictionary(input->source, field, &recipe->values, err));
    const bg_storage *storage = &recipe->values->storage;
    uint64_t size = recipe->values->manifest.buffer_size;
    recipe->values_output = add_output(program, BG_OUTPUT_DICTIONARY, 0, 0, size);
    program->outputs[recipe->values_output].dictionary =
        bg_kernel_address(storage->device, storage->data);
    program->num_value_extents += recipe->values->manifest.num_extents;
    input->copied_bytes += size;
    return BARGE_OK;
}

static void upload_tasks(const bg_part_program *program)
{
    program->input->job.tasks =
        bg_part_upload(program->input, program->tasks, program->num_tasks * sizeof *program->tasks);
}

barge_status bg_part_program_make(bg_part_program *program, bg_part_input *input, barge_error *err)
{
    const bg_schema *schema = &input->schema;
    *program = (bg_part_program){
        .input = input, .num_counters = 1, .schema = *schema, .paths = BG_CHECKED_WRITER};
    program->recipes = bg_try_alloc(schema->num_fields, sizeof *program->recipes, err);
    program->tasks = bg_try_alloc(schema->num_fields, 3 * sizeof *program->tasks, err);
    program->outputs = bg_try_alloc(schema->num_fields, 3 * sizeof *program->outputs, err);
    program->bitmap_fields = bg_try_alloc(schema->num_fields, sizeof *program->bitmap_fields, err);
    if (!program->recipes || !program->tasks || !program->outputs || !program->bitmap_fields)
        return BARGE_NO_SPACE;
    for (uint32_t field = 0; field < schema->num_fields; field++)
        for (int slot = 0; slot < 3; slot++)
            program->recipes[field].outputs[slot] = BG_NO_OUTPUT;
    program->recipes->scale = 1;
    for (uint32_t field = 0, next; field < schema->num_fields; field = next) {
        const bg_field *record = &schema->fields[field];
        next = record->layout == BG_LAYOUT_DICTIONARY ? record->end : field + 1;
        if (bg_field_is_run_ends(schema, field))
            continue;
        if (may_have_nulls(input, field)) {
            program->bitmap_fields[program->num_bitmaps] = field;
            add_copy(program, field, 0, BG_COPY_VALIDITY, BG_OUTPUT_VALIDITY, 0);
        }
        if (record->layout < BG_LAYOUT_LIST || record->layout == BG_LAYOUT_DICTIONARY)
            add_leaf(program, field);
        else
            add_nested(program, field);
        if (record->layout == BG_LAYOUT_DICTIONARY)
            BG_TRY(add_dictionary(program, field, err));
    }
    BG_TRY(bg_writer_check(&program->paths, err));
    input->job.paths = bg_part_upload(input, program->paths.data, program->paths.size);
    input->job.num_tasks = program->num_tasks;
    input->job.num_counters = program->num_counters;
    upload_tasks(program);
    return BARGE_OK;
}

void bg_part_program_free(bg_part_program *program)
{
    for (uint32_t field = 0; program->recipes && field < program->input->schema.num_fields; field++)
        barge_table_release(program->recipes[field].values);
    free(program->recipes);
    free(program->tasks);
    free(program->outputs);
    free(program->bitmap_fields);
    bg_writer_free(&program->paths);
    bg_schema_builder_free(&program->widened);
}

static uint64_t length_of(const bg_part_program *program, uint32_t field, const uint64_t *totals)
{
    uint64_t length;
    const bg_part_recipe *recipe = &program->recipes[field];
    return bg_multiply(totals[recipe->counter], recipe->scale, &length) ? length : UINT64_MAX;
}

static bool has_known_type_ids(const bg_part_program *program, uint32_t field,
                               const uint64_t *totals)
{
    uint64_t known = 0;
    BG_EACH_CHILD (child, &program->input->schema, field)
        known += length_of(program, child, totals);
    return known == length_of(program, field, totals);
}

barge_status bg_part_check_totals(const bg_part_program *program, const uint64_t *totals,
                                  barge_error *err)
{
    const bg_schema *schema = &program->input->schema;
    const uint64_t *end =
        totals + (uint64_t)program->input->job.num_partitions * program->num_counters;
    for (const bg_part_task *task = program->tasks; task < program->tasks + program->num_tasks;
         task++) {
        bool has_type_ids = task->action == BG_COPY_FIXED &&
                            schema->fields[task->field].layout == BG_LAYOUT_DENSE_UNION;
        if (!task->items && !has_type_ids)
            continue;
        for (const uint64_t *own = totals; own < end; own += program->num_counters) {
            if (task->items && own[task->items] != length_of(program, task->field, own))
                return bg_part_fail_changed(err);
            if (has_type_ids && !has_known_type_ids(program, task->field, own))
                return bg_fail_column(err, schema, task->field,
                                      "a type id is not one of its union's");
        }
    }
    return BARGE_OK;
}

void bg_part_limit_flat_strings(bg_part_program *program, const uint64_t *totals)
{
    bool has_changed = false;
    for (bg_part_task *task = program->tasks; task < program->tasks + program->num_tasks; task++) {
        if (!task->is_flat || !task->payload)
            continue;
        uint64_t bytes = 0;
        for (uint64_t i = 0; task->is_flat && i < program->input->job.num_partitions; i++) {
            bytes += totals[i * program->num_counters + task->payload];
            task->is_flat = bytes <= BG_PART_MAX_FLAT_BYTES;
        }
        has_changed |= !task->is_flat;
    }
    if (has_changed)
        upload_tasks(program);
}

static barge_status widen_task(bg_part_program *program, bg_part_task *task,
                               const uint64_t *largest, bg_field *changed, barge_error *err)
{
    const bg_schema *schema = &program->input->schema;
    bool is_run_ends = task->action == BG_COPY_RUN_ENDS;
    uint64_t most = is_run_ends ? length_of(program, task->field, largest) : largest[task->payload];
    uint64_t width = most > INT32_MAX ? 8 : most > INT16_MAX ? 4 : 2;
    if (!task->payload || width <= task->width)
        return BARGE_OK;
    uint32_t field = is_run_ends ? task->child : task->field;
    if (!bg_field_format_at_width(schema, field, width))
        return bg_fail_column(err, schema, field,
                              "one part would have more than 2^31 - 1 items, and its type has no "
                              "form with larger offsets");
    changed[field].width = task->width = program->outputs[task->output].width = width;
    if (task->action == BG_COPY_LIST_VIEW)
        program->outputs[task->output + 1].width = width;
    return BARGE_OK;
}

barge_status bg_part_widen(bg_part_program *program, const uint64_t *largest, barge_error *err)
{
    const bg_schema *schema = &program->input->schema;
    size_t size = schema->num_fields * sizeof(bg_field);
    BG_SCOPED(bg_free_at) bg_field *changed = bg_try_duplicate(schema->fields, size, err);
    if (!changed)
        return BARGE_NO_SPACE;
    for (uint32_t i = 0; i < program->num_tasks; i++)
        BG_TRY(widen_task(program, &program->tasks[i], largest, changed, err));
    if (memcmp(changed, schema->fields, size) == 0)
        return BARGE_OK;
    BG_TRY(bg_schema_copy_changed(&program->widened, schema, changed, err));
    program->schema = bg_schema_built(&program->widened);
    upload_tasks(program);
    return BARGE_OK;
}
