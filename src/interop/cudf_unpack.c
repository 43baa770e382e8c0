/* Reading libcudf's metadata into a manifest over the same buffer. */
#include "interop/cudf_format.h"

#include "base/checked.h"
#include "base/memory.h"
#include "device/queue.h"
#include "interop/tensor_type.h"
#include "interop/unpack.h"
#include "table/format.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct cudf_reader {
    bg_reader metadata;
    const bg_storage *storage;
    bg_schema_builder fields;
    bg_writer nodes, extents;
    barge_error *err;
} cudf_reader;

/* Refuses the column that is being read. */
#define bad_column(r, ...) \
    ({ \
        bg_schema built_ = bg_schema_built(&(r)->fields); \
        bg_fail_column((r)->err, &built_, (r)->fields.open_field, __VA_ARGS__); \
    })

static barge_status bad_metadata(barge_error *err, const char *cause)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "libcudf's metadata %s", cause);
}

static barge_status read_entry(cudf_reader *r, bg_cudf_entry *entry)
{
    bg_get_into(&r->metadata, entry, sizeof *entry);
    if (r->metadata.failed)
        return bad_metadata(r->err, "is cut short");
    if (entry->size < 0 || entry->null_count < 0 || entry->num_children < 0)
        return bad_metadata(r->err, "has a negative size or count");
    return BARGE_OK;
}

static barge_status add_extent(cudf_reader *r, int64_t offset, uint64_t size)
{
    bg_extent extent = {.offset = size ? (uint64_t)offset : 0, .size = size};
    bool is_absent = offset == BG_CUDF_ABSENT;
    if (is_absent && size)
        return bad_column(r, "a buffer that it needs is absent");
    if (!is_absent && !bg_within((uint64_t)offset, size, r->storage->size))
        return bad_column(
            r, "%" PRIu64 " bytes at offset %" PRId64 " pass the end of the buffer of %" PRIu64,
            size, offset, r->storage->size);
    bg_put_raw(&r->extents, &extent, sizeof extent);
    return BARGE_OK;
}

static void add_node(cudf_reader *r, uint64_t length, uint64_t null_count, bg_layout layout)
{
    bg_node node = {.length = length,
                    .null_count = null_count,
                    .first_extent = (uint32_t)(r->extents.size / sizeof(bg_extent)),
                    .num_extents = bg_layout_buffers(layout)};
    bg_put_raw(&r->nodes, &node, sizeof node);
}

static barge_status open_field(cudf_reader *r, const bg_cudf_entry *entry, const char *name,
                               bool is_large)
{
    char format[32];
    if (!bg_cudf_format(entry, format))
        return bg_fail(r->err, BARGE_INVALID_INPUT, "column %s: libcudf packs no column of type %d",
                       bg_quote(name).text, entry->type);
    if (is_large)
        memcpy(format, entry->type == BG_CUDF_STRING ? "U\0" : "+L", 3);
    BG_SCOPED(bg_writer_free) bg_writer metadata = {0};
    if (entry->type == BG_CUDF_DURATION_DAYS)
        bg_metadata_add(&metadata, BG_CUDF_TYPE_KEY, bg_text_bytes(BG_CUDF_DAYS));
    bg_field_spec spec = {.name = name,
                          .format = format,
                          .metadata = bg_written(&metadata),
                          .flags = ARROW_FLAG_NULLABLE};
    if (entry->type == BG_CUDF_BOOL)
        spec.flags |= BG_FIELD_BYTE_BOOL;
    return bg_schema_open_field(&r->fields, &spec, r->err);
}

static barge_status add_offsets(cudf_reader *r, const bg_cudf_entry *entry,
                                const bg_cudf_entry *offsets)
{
    bool is_right = (offsets->type == BG_CUDF_INT32 || offsets->type == BG_CUDF_INT64) &&
                    !offsets->num_children && !offsets->null_count;
    if (!is_right || (entry->size ? offsets->size - 1 != entry->size : offsets->size > 1))
        return bad_column(r, "its first child is not its offsets");
    uint64_t width = offsets->type == BG_CUDF_INT64 ? 8 : 4;
    return add_extent(r, offsets->data_offset, entry->size ? offsets->size * width : 0);
}

/* The metadata does not give the number of characters. They are taken to reach the buffer's end
 * until trim_characters has read the last offset. */
static barge_status add_characters(cudf_reader *r, const bg_cudf_entry *entry)
{
    int64_t offset = entry->data_offset;
    uint64_t size = offset < 0 ? 0 : r->storage->size - bg_min(offset, r->storage->size);
    if (entry->num_children == 2) { /* before libcudf 24.02 */
        bg_cudf_entry characters;
        BG_TRY(read_entry(r, &characters));
        if (characters.type != BG_CUDF_INT8 || characters.num_children)
            return bad_column(r, "its second child is not its characters");
        offset = characters.data_offset;
        size = (uint64_t)characters.size;
    }
    return add_extent(r, offset, entry->size ? size : 0);
}

static barge_status read_column(cudf_reader *r, const char *name);

static barge_status read_contents(cudf_reader *r, const bg_cudf_entry *entry,
                                  const bg_cudf_entry *offsets, uint64_t width)
{
    switch (entry->type) {
    case BG_CUDF_STRING:
        if (entry->num_children > 2)
            return bad_column(r, "it has too many children for a string");
        BG_TRY(add_offsets(r, entry, offsets));
        return add_characters(r, entry);
    case BG_CUDF_LIST:
        if (entry->num_children != 2)
            return bad_column(r, "a list must have two children");
        BG_TRY(add_offsets(r, entry, offsets));
        return read_column(r, "item");
    case BG_CUDF_STRUCT:
        for (int32_t i = 0; i < entry->num_children; i++) {
            char name[16];
            snprintf(name, sizeof name, "f%d", i);
            BG_TRY(read_column(r, name));
        }
        return BARGE_OK;
    default:
        if (entry->num_children)
            return bad_column(r, "its type has no children");
        return width ? add_extent(r, entry->data_offset, entry->size * width) : BARGE_OK;
    }
}

static barge_status read_column(cudf_reader *r, const char *name)
{
    bg_cudf_entry entry, offsets = {.type = BG_CUDF_INT32, .data_offset = BG_CUDF_ABSENT};
    BG_TRY(read_entry(r, &entry));
    if ((entry.type == BG_CUDF_STRING || entry.type == BG_CUDF_LIST) && entry.num_children)
        BG_TRY(read_entry(r, &offsets));
    BG_TRY(open_field(r, &entry, name, offsets.type == BG_CUDF_INT64));
    bg_field field = bg_schema_built(&r->fields).fields[r->fields.open_field];
    bool is_null = entry.type == BG_CUDF_EMPTY;
    bool has_mask = !is_null && (entry.null_count || entry.null_mask_offset != BG_CUDF_ABSENT);
    add_node(r, entry.size, is_null ? entry.size : entry.null_count, field.layout);
    BG_TRY(add_extent(r, entry.null_mask_offset, has_mask ? bg_cudf_mask_size(entry.size) : 0));
    BG_TRY(read_contents(r, &entry, &offsets, field.width));
    return bg_schema_close_field(&r->fields, r->err);
}

static barge_status read_header(cudf_reader *r, bg_cudf_header *header)
{
    *header = (bg_cudf_header){0};
    if (r->metadata.left == 0)
        return BARGE_OK;
    bg_reader ahead = r->metadata;
    int32_t version = (int32_t)bg_get_u32(&ahead);
    if (version == BG_CUDF_VERSION) {
        bg_get_into(&r->metadata, header, sizeof *header);
        if (r->metadata.failed || header->num_columns < 0 || header->num_rows < 0)
            return bad_metadata(r->err, "has a malformed header");
        return BARGE_OK;
    }
    if (version != BG_CUDF_EMPTY)
        return bg_fail(r->err, BARGE_INVALID_INPUT, "libcudf's metadata has the unknown version %d",
                       version);
    /* The legacy header has no number of rows, so it is taken from the first column. */
    bg_cudf_entry stub, first;
    BG_TRY(read_entry(r, &stub));
    ahead = r->metadata;
    bg_get_into(&ahead, &first, sizeof first);
    *header = (bg_cudf_header){.num_columns = stub.size, .num_rows = first.size};
    return BARGE_OK;
}

static barge_status read_table(cudf_reader *r, const char *const *names, size_t num_names)
{
    if (r->metadata.left && !r->metadata.at)
        return bad_metadata(r->err, "is NULL");
    bg_cudf_header header;
    BG_TRY(read_header(r, &header));
    if (names && num_names != (size_t)header.num_columns)
        return bg_fail(r->err, BARGE_INVALID_INPUT, "there are %zu names for %d columns", num_names,
                       header.num_columns);
    BG_TRY(bg_schema_open_root(&r->fields, (bg_bytes){0}, r->err));
    add_node(r, header.num_rows, 0, BG_LAYOUT_STRUCT);
    BG_TRY(add_extent(r, BG_CUDF_ABSENT, 0));
    for (int32_t i = 0; i < header.num_columns; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        if (names && !names[i])
            return bg_fail(r->err, BARGE_INVALID_INPUT, "a column's name is NULL");
        BG_TRY(read_column(r, names ? names[i] : number));
    }
    if (r->metadata.left)
        return bad_metadata(r->err, "has bytes after its last column");
    return bg_schema_close_field(&r->fields, r->err);
}

static bool has_offsets(const bg_manifest *parts, uint32_t field)
{
    bg_layout layout = parts->schema.fields[field].layout;
    return parts->nodes[field].length && (layout == BG_LAYOUT_BYTES || layout == BG_LAYOUT_LIST);
}

/* Reads the first and last offsets of every string and list in one batch. */
static barge_status read_ends(const bg_manifest *parts, const bg_storage *storage,
                              uint64_t (*ends)[2], barge_error *err)
{
    BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
    BG_TRY(bg_queue_acquire(storage->device, &queue, err));
    for (uint32_t field = 0; field < parts->schema.num_fields; field++) {
        if (!has_offsets(parts, field))
            continue;
        const bg_node *node = &parts->nodes[field];
        const uint8_t *offsets = storage->data + parts->extents[node->first_extent + 1].offset;
        uint64_t width = parts->schema.fields[field].width;
        bg_queue_download(queue, &ends[field][0], offsets, width);
        bg_queue_download(queue, &ends[field][1], offsets + node->length * width, width);
    }
    return bg_queue_finish(queue, err);
}

/* The metadata does not say how many characters a string column has; its last offset does. */
static barge_status trim_characters(cudf_reader *r, const bg_manifest *parts)
{
    BG_SCOPED(bg_free_at)
    uint64_t(*ends)[2] = bg_try_alloc(parts->schema.num_fields, sizeof *ends, r->err);
    if (!ends)
        return BARGE_NO_SPACE;
    BG_TRY(read_ends(parts, r->storage, ends, r->err));
    for (uint32_t field = 0; field < parts->schema.num_fields; field++) {
        if (!has_offsets(parts, field))
            continue;
        const bg_field *record = &parts->schema.fields[field];
        bg_extent *extents = (bg_extent *)r->extents.data + parts->nodes[field].first_extent;
        bool is_string = record->layout == BG_LAYOUT_BYTES;
        uint64_t limit = is_string ? extents[2].size : parts->nodes[field + 1].length;
        uint64_t last = ends[field][1];
        if (ends[field][0] || last > limit || (record->width == 4 && last > INT32_MAX))
            return bg_fail_column(r->err, &parts->schema, field,
                                  "its offsets run from %" PRIu64 " to %" PRIu64
                                  ", and must run from 0 to at most %" PRIu64,
                                  ends[field][0], last, limit);
        if (is_string)
            extents[2] =
                last ? (bg_extent){.offset = extents[2].offset, .size = last} : (bg_extent){0};
    }
    return BARGE_OK;
}

static barge_status write_manifest(cudf_reader *r, const char *const *names, size_t num_names,
                                   bg_writer *manifest)
{
    r->nodes = r->extents = BG_CHECKED_WRITER;
    BG_TRY(read_table(r, names, num_names));
    BG_TRY(bg_writer_check(&r->nodes, r->err));
    BG_TRY(bg_writer_check(&r->extents, r->err));
    bg_manifest parts = {
        .kind = BARGE_KIND_TABLE,
        .schema = bg_schema_built(&r->fields),
        .nodes = (const bg_node *)r->nodes.data,
        .extents = (const bg_extent *)r->extents.data,
        .num_extents = (uint32_t)(r->extents.size / sizeof(bg_extent)),
        .buffer_size = r->storage->size,
    };
    BG_TRY(trim_characters(r, &parts));
    return bg_manifest_write(&parts, manifest, r->err);
}

barge_status barge_cudf_unpack(const void *metadata, size_t metadata_size, const void *buffer,
                               uint64_t buffer_size, const char *const *names, size_t num_names,
                               const barge_unpack_options *options, barge_table **table,
                               barge_error *err)
{
    bg_storage storage;
    barge_validation level;
    BG_TRY(bg_storage_open(buffer, buffer_size, options, &storage, &level, err));
    cudf_reader r = {
        .metadata = bg_read(bg_bytes_at(metadata, metadata_size)), .storage = &storage, .err = err};
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    barge_status status = write_manifest(&r, names, num_names, &manifest);
    bg_writer_free(&r.extents);
    bg_writer_free(&r.nodes);
    bg_schema_builder_free(&r.fields);
    if (status == BARGE_OK)
        return bg_table_adopt(bg_written(&manifest), &storage, level, table, err);
    bg_storage_release(&storage);
    return status;
}
