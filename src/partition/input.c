#include "partition/input.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"

#include <inttypes.h>

_Static_assert(BG_PART_MAX_DEPTH >= BG_MAX_DEPTH && BG_PART_PADDING == BG_ALIGNMENT,
               "the kernels' headers repeat these limits");

static barge_status describe_fields(bg_part_input *input, barge_error *err)
{
    static const uint8_t shapes[] = {
        [BG_LAYOUT_LIST] = BG_SHAPE_LIST,
        [BG_LAYOUT_LIST_VIEW] = BG_SHAPE_LIST_VIEW,
        [BG_LAYOUT_FIXED_LIST] = BG_SHAPE_FIXED_LIST,
        [BG_LAYOUT_STRUCT] = BG_SHAPE_STRUCT,
        [BG_LAYOUT_SPARSE_UNION] = BG_SHAPE_SPARSE_UNION,
        [BG_LAYOUT_DENSE_UNION] = BG_SHAPE_DENSE_UNION,
        [BG_LAYOUT_RUN_END] = BG_SHAPE_RUN_END,
        [BG_LAYOUT_DICTIONARY] = BG_SHAPE_DICTIONARY,
    };
    const bg_schema *schema = &input->schema;
    input->fields = bg_try_alloc(schema->num_fields, sizeof *input->fields, err);
    if (!input->fields)
        return BARGE_NO_SPACE;
    for (uint32_t field = 0; field < schema->num_fields; field++) {
        const bg_field *record = &schema->fields[field];
        bg_part_field *described = &input->fields[field];
        described->width = record->width;
        described->end = record->end;
        described->shape = shapes[record->layout];
        described->value = bg_part_value_of(schema, field);
        for (uint32_t above = field, depth = 1; above;
             above = schema->fields[above].parent, depth++)
            if (depth > BG_PART_USUAL_DEPTH)
                input->variant = BG_PART_DEEP;
        if (record->layout != BG_LAYOUT_SPARSE_UNION && record->layout != BG_LAYOUT_DENSE_UNION)
            continue;
        uint8_t child_of_id[BG_UNION_IDS], position = 0;
        bg_format_union_children(bg_field_format(schema, field), child_of_id);
        BG_EACH_CHILD (child, schema, field)
            input->fields[child].type_id = bg_format_union_id(child_of_id, position++);
    }
    return BARGE_OK;
}

/* Gives the address of a buffer that must hold `count` items of `width` bytes. */
static barge_status use_buffer(const bg_part_input *input, uint32_t field, const bg_array *array,
                               uint32_t slot, uint64_t count, uint64_t width,
                               const uint8_t **address, barge_error *err)
{
    bg_buffer buffer = input->source->buffers[array->first_buffer + slot];
    uint64_t needed;
    if (!bg_multiply(count, width, &needed) || needed > INT64_MAX || needed > buffer.size)
        return bg_fail_column(err, &input->schema, field,
                              "buffer %u is missing, or too small for %" PRIu64 " rows", slot,
                              array->offset + array->length);
    *address = bg_kernel_address(input->source->device, buffer.data);
    return BARGE_OK;
}

static barge_status list_view_buffers(bg_part_input *input, const bg_array *array,
                                      bg_part_array *described, barge_error *err)
{
    BG_TRY(bg_writer_reserve(&input->buffers, array->num_buffers * sizeof(bg_part_buffer), err));
    described->first_buffer = input->buffers.size / sizeof(bg_part_buffer);
    described->data_size = array->num_buffers - 2;
    for (uint32_t slot = 2; slot < array->num_buffers; slot++) {
        bg_buffer buffer = input->source->buffers[array->first_buffer + slot];
        bg_part_buffer listed = {.data = bg_kernel_address(input->source->device, buffer.data),
                                 .size = buffer.size};
        bg_put_raw(&input->buffers, &listed, sizeof listed);
    }
    return BARGE_OK;
}

static barge_status describe_buffers(bg_part_input *input, uint32_t field, const bg_array *array,
                                     bg_part_array *to, barge_error *err)
{
    const bg_field *record = &input->schema.fields[field];
    uint64_t end = array->offset + array->length;
    if (array->num_buffers < bg_layout_buffers(record->layout))
        return bg_fail_column(err, &input->schema, field, "its buffers are not those of its type");
    const bg_buffer *buffers = input->source->buffers + array->first_buffer;
    if (bg_layout_has_validity(record->layout) &&
        (array->null_count > 0 || (array->null_count && buffers->data)))
        BG_TRY(use_buffer(input, field, array, 0, (end + 7) / 8, 1, &to->validity, err));
    if (record->layout == BG_LAYOUT_VIEW)
        BG_TRY(list_view_buffers(input, array, to, err));
    if (record->layout == BG_LAYOUT_BYTES)
        to->data_size = bg_min(buffers[2].size, INT64_MAX);
    for (uint32_t slot = bg_layout_buffers(record->layout) - 1; slot; slot--) {
        bg_buffer_items items = bg_buffer_items_of(record, slot, end);
        BG_TRY(use_buffer(input, field, array, slot, items.count, items.width,
                          slot == 1 ? &to->values : &to->data, err));
    }
    return BARGE_OK;
}

/* Checks that a field has the items that its parent's positions imply, and finds its first. */
static barge_status place_under_parent(const bg_part_input *input, uint32_t field,
                                       bg_part_array *arrays, barge_error *err)
{
    uint32_t parent = input->schema.fields[field].parent;
    const bg_part_field *outer = &input->fields[parent];
    const bg_part_array *above = &arrays[parent];
    arrays[field].first = arrays[field].offset;
    if (!field || !above->length ||
        (outer->shape != BG_SHAPE_STRUCT && outer->shape != BG_SHAPE_SPARSE_UNION &&
         outer->shape != BG_SHAPE_FIXED_LIST))
        return BARGE_OK;
    uint64_t scale = outer->shape == BG_SHAPE_FIXED_LIST ? outer->width : 1, needed;
    if (!bg_multiply(above->offset + above->length, scale, &needed) ||
        needed > arrays[field].length)
        return bg_fail_column(err, &input->schema, field,
                              "its %" PRIu64 " rows are fewer than its parent needs",
                              arrays[field].length);
    arrays[field].first += above->first * scale;
    return BARGE_OK;
}

static barge_status describe_chunk(bg_part_input *input, const bg_array *chunk,
                                   bg_part_array *arrays, barge_error *err)
{
    for (uint32_t field = 0; field < input->schema.num_fields; field++) {
        const bg_array *array = &chunk[field];
        if (!bg_within(array->offset, array->length, INT64_MAX))
            return bg_fail_column(err, &input->schema, field,
                                  "its offset or length is out of range");
        arrays[field].offset = array->offset;
        arrays[field].length = array->length;
        BG_TRY(place_under_parent(input, field, arrays, err));
        if (array->length)
            BG_TRY(describe_buffers(input, field, array, &arrays[field], err));
    }
    return BARGE_OK;
}

static barge_status describe_chunks(bg_part_input *input, barge_error *err)
{
    const bg_source *source = input->source;
    size_t chunks = bg_source_num_chunks(source), fields = input->schema.num_fields;
    input->arrays = bg_try_alloc(source->num_arrays + 1, sizeof *input->arrays, err);
    input->chunk_starts = bg_try_alloc(chunks + 1, sizeof *input->chunk_starts, err);
    if (!input->arrays || !input->chunk_starts)
        return BARGE_NO_SPACE;
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        const bg_array *root = source->arrays + chunk * fields;
        BG_TRY(describe_chunk(input, root, input->arrays + chunk * fields, err));
        input->chunk_starts[chunk + 1] = input->chunk_starts[chunk] + root->length;
        if (input->chunk_starts[chunk + 1] > BG_PART_MAX_COUNT)
            return bg_fail(err, BARGE_INVALID_INPUT, "the table has more than 2^48 rows");
    }
    bg_part_job *job = &input->job;
    job->num_fields = (uint32_t)fields;
    job->num_chunks = (uint32_t)chunks;
    job->num_rows = input->chunk_starts[chunks];
    job->fields = bg_part_upload(input, input->fields, fields * sizeof *input->fields);
    job->arrays = bg_part_upload(input, input->arrays, source->num_arrays * sizeof *input->arrays);
    job->buffers = bg_part_upload(input, input->buffers.data, input->buffers.size);
    job->chunk_starts = bg_part_upload(input, input->chunk_starts, (chunks + 1) * sizeof(uint64_t));
    return BARGE_OK;
}

barge_status bg_part_input_open(bg_part_input *input, const bg_source *source, barge_error *err)
{
    if (source->kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "only a table has rows to hash or partition, and this is a set of tensors");
    BG_TRY(bg_part_make_regular(source, &input->regular, &input->repacked, err));
    input->source = input->repacked ? &input->regular : source;
    input->copied_bytes = input->repacked ? input->repacked->storage.size : 0;
    input->schema = bg_source_schema(input->source);
    BG_TRY(bg_queue_acquire(source->device, &input->queue, err));
    input->job.fault = bg_queue_mailbox(input->queue, sizeof *input->job.fault);
    if (!input->job.fault)
        return bg_queue_finish(input->queue, err);
    *input->job.fault = BG_PART_FAULT_NONE;
    BG_TRY(describe_fields(input, err));
    return describe_chunks(input, err);
}

void bg_part_input_free(bg_part_input *input)
{
    bg_queue_release(input->queue);
    bg_source_free(&input->regular);
    barge_table_release(input->repacked);
    free(input->fields);
    free(input->arrays);
    bg_writer_free(&input->buffers);
    free(input->chunk_starts);
    free(input->keys);
}

void bg_part_input_set_keys(bg_part_input *input, uint32_t *fields, size_t count, barge_hash hash)
{
    input->keys = fields;
    input->job.rule = BG_BY_HASH;
    input->job.keys = bg_part_upload(input, fields, count * sizeof *fields);
    input->job.num_keys = (uint32_t)count;
    input->job.is_cudf = hash == BARGE_HASH_CUDF;
}

const void *bg_part_upload(bg_part_input *input, const void *bytes, uint64_t size)
{
    if (!size || bg_is_host(input->source->device))
        return size ? bytes : NULL;
    const void *address = NULL;
    void *space = bg_queue_stage(input->queue, size, &address);
    if (space)
        memcpy(space, bytes, size);
    return address;
}

void bg_part_launch(bg_part_input *input, const bg_kernel *kernel, uint64_t blocks,
                    uint32_t shared_bytes)
{
    bg_grid grid = {
        .blocks = (uint32_t)blocks, .threads = BG_PART_THREADS, .shared_bytes = shared_bytes};
    bg_queue_launch(input->queue, kernel, grid, &input->job, sizeof input->job);
}

barge_status bg_part_fail_changed(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the table changed while it was being partitioned");
}

barge_status bg_part_finish(bg_part_input *input, barge_error *err)
{
    static const char *const causes[] = {
        [BG_PART_FAULT_OFFSETS] = "its offsets decrease, or point outside its values",
        [BG_PART_FAULT_VIEW] = "a view points outside its data buffers",
        [BG_PART_FAULT_INDEX] = "an index points outside its dictionary",
        [BG_PART_FAULT_TYPE_ID] = "a type id is not one of its union's",
        [BG_PART_FAULT_RUN_ENDS] =
            "its run ends do not ascend, or do not cover its rows and values",
    };
    BG_TRY(bg_queue_finish(input->queue, err));
    bg_part_fault fault = (bg_part_fault)(*input->job.fault & 0xff);
    if (fault == BG_PART_FAULT_NONE || fault == BG_PART_FAULT_ID)
        return BARGE_OK;
    if (fault == BG_PART_FAULT_CHANGED)
        return bg_part_fail_changed(err);
    if (fault == BG_PART_FAULT_TOO_LARGE)
        return bg_fail(err, BARGE_INVALID_INPUT, "a column has more than 2^48 items or bytes");
    return bg_fail_column(err, &input->schema, (uint32_t)(*input->job.fault >> 8), "%s",
                          causes[fault]);
}
