/* Partition ids that the caller gives. */
#include "partition/state.h"

#include "base/checked.h"
#include "kernels/partition_read.h"
#include "table/format.h"

#include <inttypes.h>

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

barge_status bg_part_use_ids(bg_part_input *input, const bg_source *source, bg_part_ids *ids,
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
        uint64_t offset = manifest->extents[manifest->nodes[1].first_extent + 1].offset;
        ids->values = count ? ids->packed->storage.data + offset : NULL;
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

barge_status bg_part_fail_id(const bg_part_input *input, const bg_part_ids *ids, barge_error *err)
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
