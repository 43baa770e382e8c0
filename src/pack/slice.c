#include "pack/slice.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"

/* A .barge file has a checksum for each block of this size, so it reads no less than that. */
#define BLOCK 4096

/* The table's buffer, of which only some blocks have been read. */
typedef struct image {
    bg_read_bytes *read;
    void *arg;
    const bg_manifest *manifest;
    uint8_t *bytes;
    bool *has_block;
    barge_error *err;
} image;

/* Reads bytes [start, stop) of one of a field's buffers, as far as it has them. */
static barge_status fetch(const image *buffer, uint32_t field, uint32_t slot, uint64_t start,
                          uint64_t stop)
{
    bg_extent extent = bg_field_extent(buffer->manifest, field, slot);
    stop = bg_min(stop, extent.size);
    if (start >= stop)
        return BARGE_OK;
    uint64_t last = (extent.offset + stop - 1) / BLOCK;
    for (uint64_t block = (extent.offset + start) / BLOCK; block <= last; block++) {
        uint64_t from = block * BLOCK, to = from;
        for (; block <= last && !buffer->has_block[block]; block++, to += BLOCK)
            buffer->has_block[block] = true;
        if (to > from)
            BG_TRY(buffer->read(buffer->arg, from, buffer->bytes + from,
                                bg_min(to, buffer->manifest->buffer_size) - from, buffer->err));
    }
    return BARGE_OK;
}

/* Reads fields [first, end) whole. */
static barge_status fetch_whole(const image *buffer, uint32_t first, uint32_t end,
                                uint32_t first_slot)
{
    for (uint32_t field = first; field < end; field++)
        for (uint32_t slot = first_slot; slot < buffer->manifest->nodes[field].num_extents; slot++)
            BG_TRY(fetch(buffer, field, slot, 0, UINT64_MAX));
    return BARGE_OK;
}

static uint64_t offset_at(const image *buffer, uint32_t field, uint64_t row)
{
    uint64_t width = buffer->manifest->schema.fields[field].width, offset = 0;
    bg_extent offsets = bg_field_extent(buffer->manifest, field, 1);
    memcpy(&offset, buffer->bytes + offsets.offset + row * width, width);
    return offset;
}

/* The manifest's checks keep these products from overflowing. */
static barge_status fetch_items(const image *buffer, uint32_t field, uint64_t start, uint64_t stop)
{
    const bg_schema *schema = &buffer->manifest->schema;
    const bg_field *type = &schema->fields[field];
    stop = bg_min(stop, buffer->manifest->nodes[field].length);
    if (start >= stop) {
        /* Even a slice with no items carries its dictionaries. */
        for (uint32_t below = field; below < type->end; below++)
            if (schema->fields[below].layout == BG_LAYOUT_DICTIONARY)
                BG_TRY(fetch_whole(buffer, below + 1, schema->fields[below].end, 0));
        return BARGE_OK;
    }
    BG_TRY(fetch(buffer, field, 0, start / 8, (stop + 7) / 8));
    switch (type->layout) {
    case BG_LAYOUT_BITS:
        return fetch(buffer, field, 1, start / 8, (stop + 7) / 8);
    case BG_LAYOUT_FIXED:
    case BG_LAYOUT_VIEW:
    case BG_LAYOUT_DICTIONARY:
        BG_TRY(fetch(buffer, field, 1, start * type->width, stop * type->width));
        BG_TRY(fetch_whole(buffer, field, field + 1, 2));
        return fetch_whole(buffer, field + 1, type->end, 0);
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_LIST:
        BG_TRY(fetch(buffer, field, 1, start * type->width, (stop + 1) * type->width));
        start = offset_at(buffer, field, start);
        stop = offset_at(buffer, field, stop);
        return type->num_children ? fetch_items(buffer, field + 1, start, stop)
                                  : fetch(buffer, field, 2, start, stop);
    case BG_LAYOUT_FIXED_LIST:
        return fetch_items(buffer, field + 1, start * type->width, stop * type->width);
    case BG_LAYOUT_STRUCT:
        BG_EACH_CHILD (child, schema, field)
            BG_TRY(fetch_items(buffer, child, start, stop));
        return BARGE_OK;
    default:
        return fetch_whole(buffer, field, type->end, 0);
    }
}

/* A selection that is wrong reads what it can here, and is refused when it is packed. */
static barge_status fetch_selection(const image *buffer, const barge_selection *selection)
{
    const bg_schema *schema = &buffer->manifest->schema;
    bool has_rows = selection->has_rows && buffer->manifest->kind == BARGE_KIND_TABLE;
    uint64_t start = selection->row_start, stop = selection->row_stop;
    if (!selection->columns)
        return has_rows ? fetch_items(buffer, 0, start, stop)
                        : fetch_whole(buffer, 0, schema->num_fields, 0);
    bg_map by_name = {0};
    bg_schema_index_names(schema, &by_name);
    barge_status status = fetch_whole(buffer, 0, 1, 0);
    for (size_t i = 0; status == BARGE_OK && i < selection->num_columns; i++) {
        uint32_t column;
        if (bg_schema_find_indexed(schema, &by_name, selection->columns[i], &column, NULL))
            break;
        status = has_rows ? fetch_items(buffer, column, start, stop)
                          : fetch_whole(buffer, column, schema->fields[column].end, 0);
    }
    bg_map_clear(&by_name, NULL);
    return status;
}

barge_status bg_table_read_selection(bg_bytes manifest, const barge_selection *selection,
                                     bg_read_bytes *read, void *arg, barge_table **table,
                                     barge_error *err)
{
    BG_SCOPED(bg_free_at) void *aligned = bg_try_duplicate(manifest.data, manifest.size, err);
    if (!aligned)
        return BARGE_NO_SPACE;
    bg_manifest parsed;
    BG_TRY(bg_manifest_parse(bg_bytes_at(aligned, manifest.size), &parsed, err));
    bg_storage storage = {.device = bg_host(), .size = parsed.buffer_size};
    BG_TRY(bg_storage_alloc(&storage, err));
    image buffer = {
        .read = read, .arg = arg, .manifest = &parsed, .bytes = storage.data, .err = err};
    buffer.has_block = bg_try_alloc(storage.size / BLOCK + 1, sizeof(bool), err);
    barge_status status = buffer.has_block ? fetch_selection(&buffer, selection) : BARGE_NO_SPACE;
    free(buffer.has_block);
    if (status == BARGE_OK)
        status = bg_table_create(manifest, &storage, table, err);
    if (status != BARGE_OK)
        bg_storage_release(&storage);
    return status;
}
