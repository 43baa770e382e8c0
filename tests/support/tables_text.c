/* A table's values as text. It is the tests' oracle, so it shares no code with the pack engine. */
#include "tests/support/tables.h"

#include "base/checked.h"
#include "base/memory.h"
#include "pack/manifest.h"
#include "table/format.h"
#include "tests/support/devices.h"

#include <inttypes.h>

typedef struct printer {
    const bg_source *source;
    bg_schema schema;
    const bg_array *chunk;
    bg_writer out;
} printer;

static const uint8_t *bytes_at(const printer *p, uint32_t field, uint32_t slot, uint64_t offset,
                               uint64_t size)
{
    assert_true(slot < p->chunk[field].num_buffers);
    bg_buffer buffer = p->source->buffers[p->chunk[field].first_buffer + slot];
    assert_true(size == 0 || bg_within(offset, size, buffer.size));
    return size ? buffer.data + offset : NULL;
}

static int64_t to_integer(const uint8_t *bytes, uint64_t width)
{
    int64_t value = bytes[width - 1] & 0x80 ? -1 : 0;
    memcpy(&value, bytes, width);
    return value;
}

static uint64_t width_of(const printer *p, uint32_t field)
{
    return p->chunk[field].own_width ? p->chunk[field].own_width : p->schema.fields[field].width;
}

static int64_t integer_at(const printer *p, uint32_t field, uint32_t slot, uint64_t index)
{
    uint64_t width = width_of(p, field);
    return to_integer(bytes_at(p, field, slot, index * width, width), width);
}

static bool bit_at(const printer *p, uint32_t field, uint32_t slot, uint64_t index)
{
    return *bytes_at(p, field, slot, index / 8, 1) >> index % 8 & 1;
}

static void put_string(printer *p, const uint8_t *bytes, uint64_t size)
{
    bg_put_u8(&p->out, '"');
    for (uint64_t i = 0; i < size; i++)
        if (bytes[i] >= ' ' && bytes[i] < 0x7f && bytes[i] != '"' && bytes[i] != '\\')
            bg_put_u8(&p->out, bytes[i]);
        else
            bg_put_raw(&p->out,
                       (char[]){'\\', "0123456789abcdef"[bytes[i] >> 4],
                                "0123456789abcdef"[bytes[i] & 15]},
                       3);
    bg_put_u8(&p->out, '"');
}

static void put_fixed(printer *p, uint32_t field, uint64_t at)
{
    const bg_array *array = &p->chunk[field];
    uint64_t width = width_of(p, field), offset = array->rank ? array->origin : at * width;
    for (uint32_t i = array->rank; i--;) {
        bg_axis axis = p->source->axes[array->first_axis + i];
        offset += at % axis.extent * (uint64_t)axis.stride;
        at /= axis.extent;
    }
    const uint8_t *bytes = bytes_at(p, field, 1, offset, width);
    if (width == 1 || width == 2 || width == 4 || width == 8)
        bg_put_format(&p->out, "%" PRId64, to_integer(bytes, width));
    else
        put_string(p, bytes, width);
}

static void put_view(printer *p, uint32_t field, uint64_t at)
{
    const uint8_t *view = bytes_at(p, field, 1, at * 16, 16), *bytes = view + 4;
    uint64_t size = to_integer(view, 4);
    if (size > 12)
        bytes = bytes_at(p, field, 2 + to_integer(view + 8, 4), to_integer(view + 12, 4), size);
    put_string(p, bytes, size);
}

static void put_value(printer *p, uint32_t field, uint64_t row);

static void put_list(printer *p, uint32_t field, uint64_t first, uint64_t count)
{
    bg_put_u8(&p->out, '[');
    for (uint64_t i = 0; i < count; i++) {
        bg_put_raw(&p->out, ",", i != 0);
        put_value(p, field + 1, first + i);
    }
    bg_put_u8(&p->out, ']');
}

static void put_struct(printer *p, uint32_t field, uint64_t at)
{
    bg_put_u8(&p->out, '{');
    BG_EACH_CHILD (child, &p->schema, field) {
        bg_put_raw(&p->out, ",", child != field + 1);
        put_value(p, child, at);
    }
    bg_put_u8(&p->out, '}');
}

static void put_member(printer *p, uint32_t field, uint64_t at)
{
    uint8_t child_of_id[BG_UNION_IDS], id = *bytes_at(p, field, 1, at, 1);
    bg_format_union_children(bg_field_format(&p->schema, field), child_of_id);
    assert_true(id < BG_UNION_IDS && child_of_id[id] != BG_NO_CHILD);
    if (p->schema.fields[field].layout == BG_LAYOUT_DENSE_UNION)
        at = to_integer(bytes_at(p, field, 2, at * 4, 4), 4);
    bg_put_format(&p->out, "%u:", id);
    int position = 0;
    BG_EACH_CHILD (child, &p->schema, field)
        if (position++ == child_of_id[id])
            put_value(p, child, at);
}

static void put_run(printer *p, uint32_t field, uint64_t at)
{
    uint64_t run = 0;
    while (integer_at(p, field + 1, 1, p->chunk[field + 1].offset + run) <= (int64_t)at)
        run++;
    put_value(p, field + 2, run);
}

static void put_entry(printer *p, uint32_t field, uint64_t at)
{
    uint64_t index = integer_at(p, field, 1, at), spare = 64 - 8 * width_of(p, field);
    if (bg_format_is_unsigned(bg_field_format(&p->schema, field)))
        index = index << spare >> spare;
    put_value(p, field + 1, index);
}

static void put_value(printer *p, uint32_t field, uint64_t row)
{
    const bg_field *of = &p->schema.fields[field];
    const bg_array *array = &p->chunk[field];
    assert_true(row < array->length);
    uint64_t at = array->offset + row;
    if (of->layout == BG_LAYOUT_NULL ||
        (array->null_count && array->num_buffers && p->source->buffers[array->first_buffer].data &&
         !bit_at(p, field, 0, at))) {
        bg_put_raw(&p->out, "null", 4);
        return;
    }
    bool has_offsets = of->layout == BG_LAYOUT_BYTES || of->layout == BG_LAYOUT_LIST;
    uint64_t first = has_offsets ? integer_at(p, field, 1, at) : 0;
    uint64_t count = has_offsets ? integer_at(p, field, 1, at + 1) - first : 0;
    static void (*const putters[])(printer *, uint32_t, uint64_t) = {
        [BG_LAYOUT_FIXED] = put_fixed,        [BG_LAYOUT_VIEW] = put_view,
        [BG_LAYOUT_STRUCT] = put_struct,      [BG_LAYOUT_SPARSE_UNION] = put_member,
        [BG_LAYOUT_DENSE_UNION] = put_member, [BG_LAYOUT_RUN_END] = put_run,
        [BG_LAYOUT_DICTIONARY] = put_entry,
    };
    if (of->layout == BG_LAYOUT_BITS)
        bg_put_format(&p->out, "%s", bit_at(p, field, 1, at) ? "true" : "false");
    else if (of->layout == BG_LAYOUT_BYTES)
        put_string(p, bytes_at(p, field, 2, first, count), count);
    else if (of->layout == BG_LAYOUT_LIST)
        put_list(p, field, first, count);
    else if (of->layout == BG_LAYOUT_LIST_VIEW)
        put_list(p, field, integer_at(p, field, 1, at), integer_at(p, field, 2, at));
    else if (of->layout == BG_LAYOUT_FIXED_LIST)
        put_list(p, field, at * of->width, of->width);
    else
        putters[of->layout](p, field, at);
}

/* A set of tensors has a line for each. */
char *test_rows_of_source(const bg_source *source)
{
    printer p = {source, bg_source_schema(source)};
    for (size_t at = 0; at < source->num_arrays; at += p.schema.num_fields) {
        p.chunk = source->arrays + at;
        for (uint64_t row = 0; row < p.chunk->length; row++) {
            put_value(&p, 0, row);
            bg_put_u8(&p.out, '\n');
        }
        if (source->kind == BARGE_KIND_TABLE)
            continue;
        BG_EACH_CHILD (tensor, &p.schema, 0) {
            put_list(&p, tensor - 1, 0, p.chunk[tensor].length);
            bg_put_u8(&p.out, '\n');
        }
    }
    bg_put_u8(&p.out, 0);
    return (char *)p.out.data;
}

char *test_rows_of_packed(const bg_manifest *manifest, bg_device *device, const void *buffer)
{
    void *bytes = test_download(device, buffer, manifest->buffer_size);
    bg_source source = {bg_host()};
    assert_ok(bg_source_add_packed(&source, manifest, bytes, 0, UINT64_MAX, &err));
    char *rows = test_rows_of_source(&source);
    bg_source_free(&source);
    free(bytes);
    return rows;
}

char *test_rows_of_table(const barge_table *table)
{
    return test_rows_of_packed(&table->manifest, table->storage.device, table->storage.data);
}

void assert_same_rows(char *expected, char *actual)
{
    size_t row = 0, line = 0;
    for (size_t at = 0; expected[at] || actual[at]; at++) {
        if (expected[at] != actual[at])
            fail_msg("row %zu should be\n%.*s\nbut is\n%.*s", row,
                     (int)strcspn(expected + line, "\n"), expected + line,
                     (int)strcspn(actual + line, "\n"), actual + line);
        if (expected[at] == '\n') {
            row++;
            line = at + 1;
        }
    }
    free(expected);
    free(actual);
}

void assert_well_packed(const bg_manifest *manifest, bg_device *device, const void *buffer)
{
    assert_ok(bg_validate_content(manifest, device, buffer, &err));
    assert_int_equal(manifest->buffer_size % BG_ALIGNMENT, 0);
    uint8_t *bytes = test_download(device, buffer, manifest->buffer_size);
    for (uint32_t i = 0; i < manifest->num_extents; i++) {
        assert_int_equal(manifest->extents[i].offset % BG_ALIGNMENT, 0);
        memset(bytes + manifest->extents[i].offset, 0, manifest->extents[i].size);
    }
    for (uint64_t at = 0; at < manifest->buffer_size; at++) {
        bool follows_ones = at % BG_ALIGNMENT == 0 || bytes[at - 1] == 0xff;
        if (bytes[at] && !(follows_ones && (bytes[at] & (bytes[at] + 1)) == 0))
            fail_msg("padding byte %" PRIu64 " is 0x%02x", at, bytes[at]);
    }
    free(bytes);
}
