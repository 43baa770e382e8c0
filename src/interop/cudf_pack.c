/* Writing libcudf's metadata over a table's own buffer. */
#include "interop/cudf_format.h"

#include "base/memory.h"
#include "interop/unpack.h"

static int64_t offset_of(const barge_table *table, uint32_t field, uint32_t slot)
{
    bg_extent extent = bg_field_extent(&table->manifest, field, slot);
    bool is_present = extent.size && table->manifest.nodes[field].length;
    return is_present ? (int64_t)extent.offset : BG_CUDF_ABSENT;
}

/* libcudf lists columns in pre-order, as a schema does. The one difference is that it stores the
 * offsets of a string or list as a first child. */
static void put_entries(const barge_table *table, uint32_t field, bg_writer *out)
{
    const bg_field *record = &table->manifest.schema.fields[field];
    const bg_node *node = &table->manifest.nodes[field];
    bool is_string = record->layout == BG_LAYOUT_BYTES;
    bool has_offsets = record->layout == BG_LAYOUT_LIST || (is_string && node->length);
    bg_cudf_entry entry = {
        .size = (int32_t)node->length,
        .null_count = (int32_t)node->null_count,
        .data_offset = is_string || record->layout == BG_LAYOUT_FIXED
                           ? offset_of(table, field, is_string ? 2 : 1)
                           : BG_CUDF_ABSENT,
        .null_mask_offset = offset_of(table, field, 0),
        .num_children = (int32_t)record->num_children + has_offsets,
    };
    bool is_known = bg_cudf_type_of(&table->manifest.schema, field, &entry);
    BG_ASSERT(is_known);
    bg_put_raw(out, &entry, sizeof entry);
    if (!has_offsets)
        return;
    bg_cudf_entry offsets = {.type = record->width == 8 ? BG_CUDF_INT64 : BG_CUDF_INT32,
                             .size = node->length ? entry.size + 1 : 0,
                             .data_offset = offset_of(table, field, 1),
                             .null_mask_offset = BG_CUDF_ABSENT};
    bg_put_raw(out, &offsets, sizeof offsets);
}

static void put_metadata(const barge_table *table, barge_cudf_header header, bg_writer *out)
{
    int32_t columns = (int32_t)barge_table_num_columns(table);
    int32_t rows = (int32_t)barge_table_num_rows(table);
    if (columns == 0 && rows == 0)
        return;
    bg_cudf_header current = {.version = BG_CUDF_VERSION, .num_columns = columns, .num_rows = rows};
    bg_cudf_entry legacy = {.type = BG_CUDF_EMPTY,
                            .size = columns,
                            .data_offset = BG_CUDF_ABSENT,
                            .null_mask_offset = BG_CUDF_ABSENT};
    if (header == BARGE_CUDF_HEADER_LEGACY)
        bg_put_raw(out, &legacy, sizeof legacy);
    else
        bg_put_raw(out, &current, sizeof current);
    for (uint32_t field = 1; field < table->manifest.schema.num_fields; field++)
        put_entries(table, field, out);
}

/* Makes a table whose one column is the whole buffer of `table`, which it keeps alive. */
static barge_status share_buffer(barge_table *table, barge_table **data, barge_error *err)
{
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder fields = {0};
    BG_TRY(bg_schema_open_root(&fields, (bg_bytes){0}, err));
    BG_TRY(bg_schema_open_field(&fields, &(bg_field_spec){.name = "data", .format = "C"}, err));
    BG_TRY(bg_schema_close_all(&fields, err));
    uint64_t size = table->manifest.buffer_size;
    const bg_node nodes[] = {{.num_extents = 1},
                             {.length = size, .first_extent = 1, .num_extents = 2}};
    const bg_extent extents[] = {{0}, {0}, {.size = size}};
    bg_manifest parts = {.kind = BARGE_KIND_TENSOR_SET,
                         .schema = bg_schema_built(&fields),
                         .nodes = nodes,
                         .extents = extents,
                         .num_extents = 3,
                         .buffer_size = size};
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    BG_TRY(bg_manifest_write(&parts, &manifest, err));
    bg_storage storage = table->storage;
    storage.release = bg_table_release_owner;
    storage.owner = barge_table_retain(table);
    return bg_table_adopt(bg_written(&manifest), &storage, BARGE_VALIDATE_BOUNDS, data, err);
}

barge_status barge_cudf_pack(barge_table *table, barge_cudf_header header, void **metadata,
                             size_t *metadata_size, barge_table **data, barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    if (header != BARGE_CUDF_HEADER_VERSIONED && header != BARGE_CUDF_HEADER_LEGACY)
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown libcudf header %d", (int)header);
    if (header == BARGE_CUDF_HEADER_LEGACY && barge_table_num_rows(table) &&
        !barge_table_num_columns(table))
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "libcudf's legacy header cannot hold rows without columns");
    BG_SCOPED(bg_table_release_at) barge_table *converted = NULL;
    BG_TRY(bg_cudf_convert(table, true, &converted, err));
    BG_SCOPED(bg_writer_free) bg_writer out = BG_CHECKED_WRITER;
    bg_put_space(&out, 0); /* so that no metadata is not NULL */
    put_metadata(converted, header, &out);
    BG_TRY(bg_writer_check(&out, err));
    BG_TRY(share_buffer(converted, data, err));
    *metadata = BG_TAKE(out.data);
    *metadata_size = out.size;
    return BARGE_OK;
}
