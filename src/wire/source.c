#include "wire/source.h"

#include "base/checked.h"

#define ABSENT UINT32_MAX
#define ARRAY_RECORD 40
#define BUFFER_RECORD 20

size_t bg_find_allocation(const bg_mapping *allocations, size_t count, const uint8_t *pointer)
{
    size_t at = 0;
    while (at < count &&
           (uintptr_t)pointer - (uintptr_t)allocations[at].base >= allocations[at].size)
        at++;
    return at;
}

static void put_buffer(bg_writer *out, bg_buffer buffer, const bg_mapping *allocations,
                       size_t count)
{
    size_t at = buffer.size ? bg_find_allocation(allocations, count, buffer.data) : count;
    BG_ASSERT(at < count || !buffer.size);
    bg_put_u32(out, at < count ? (uint32_t)at : ABSENT);
    bg_put_u64(out, at < count ? (uint64_t)(buffer.data - allocations[at].base) : 0);
    bg_put_u64(out, buffer.size);
}

void bg_put_source(bg_writer *out, const bg_source *source, const bg_mapping *allocations,
                   size_t count)
{
    bg_put_u8(out, source->kind);
    bg_put_raw(out, source->descriptor, BG_DESCRIPTOR_SIZE);
    bg_put_bytes(out, bg_written(&source->fields.fields));
    bg_put_bytes(out, bg_written(&source->fields.text));
    bg_put_u32(out, (uint32_t)source->num_arrays);
    for (size_t i = 0; i < source->num_arrays; i++) {
        const bg_array *array = &source->arrays[i];
        bg_put_u64(out, array->length);
        bg_put_u64(out, array->offset);
        bg_put_u64(out, (uint64_t)array->null_count);
        bg_put_u64(out, array->origin);
        bg_put_u32(out, array->rank);
        if (array->rank)
            bg_put_raw(out, source->axes + array->first_axis, array->rank * sizeof(bg_axis));
        bg_put_u32(out, array->num_buffers);
        for (uint32_t at = 0; at < array->num_buffers; at++)
            put_buffer(out, source->buffers[array->first_buffer + at], allocations, count);
    }
}

static barge_status malformed(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the description of the table is malformed");
}

static bg_buffer get_buffer(bg_reader *in, const bg_mapping *allocations, size_t count)
{
    uint32_t at = bg_get_u32(in);
    uint64_t offset = bg_get_u64(in), size = bg_get_u64(in);
    if (at == ABSENT)
        return (bg_buffer){0};
    in->failed |= at >= count || offset > allocations[at].size;
    if (in->failed)
        return (bg_buffer){0};
    return (bg_buffer){allocations[at].base + offset, bg_min(size, allocations[at].size - offset)};
}

static barge_status get_array(bg_reader *in, const bg_mapping *allocations, size_t count,
                              bg_writer *buffers, bg_source *source, barge_error *err)
{
    bg_array array = {bg_get_u64(in)};
    array.offset = bg_get_u64(in);
    array.null_count = (int64_t)bg_get_u64(in);
    array.origin = bg_get_u64(in);
    array.rank = bg_get_u32(in);
    if (array.rank > BG_MAX_RANK)
        return malformed(err);
    bg_axis axes[BG_MAX_RANK];
    bg_get_into(in, axes, array.rank * sizeof *axes);
    array.num_buffers = bg_get_count(in, BUFFER_RECORD);
    buffers->size = 0;
    for (uint32_t i = 0; i < array.num_buffers; i++) {
        bg_buffer buffer = get_buffer(in, allocations, count);
        bg_put_raw(buffers, &buffer, sizeof buffer);
    }
    if (in->failed)
        return malformed(err);
    return bg_source_add_array(source, &array, (const bg_buffer *)buffers->data, axes, err);
}

static barge_status get_schema(bg_reader *in, bg_source *source, barge_error *err)
{
    bg_bytes fields = bg_get_bytes(in), text = bg_get_bytes(in);
    if (in->failed || !fields.size || fields.size % sizeof(bg_field) ||
        fields.size + text.size > BG_MAX_MANIFEST)
        return malformed(err);
    bg_put_raw(&source->fields.fields, fields.data, fields.size);
    bg_put_raw(&source->fields.text, text.data, text.size);
    bg_schema schema = bg_source_schema(source);
    return bg_schema_check(&schema, err);
}

barge_status bg_get_source(bg_reader *in, const bg_mapping *allocations, size_t count,
                           bg_source *source, barge_error *err)
{
    uint8_t kind = bg_get_u8(in);
    bg_get_into(in, source->descriptor, BG_DESCRIPTOR_SIZE);
    BG_TRY(get_schema(in, source, err));
    uint32_t num_fields = bg_source_schema(source).num_fields;
    uint32_t num_arrays = bg_get_count(in, ARRAY_RECORD);
    if (in->failed || kind > BARGE_KIND_SPARSE || num_arrays % num_fields ||
        (kind != BARGE_KIND_TABLE && num_arrays != num_fields))
        return malformed(err);
    source->kind = kind;
    bg_writer buffers = {0};
    barge_status status = BARGE_OK;
    for (uint32_t i = 0; i < num_arrays && status == BARGE_OK; i++)
        status = get_array(in, allocations, count, &buffers, source, err);
    bg_writer_free(&buffers);
    return status;
}
