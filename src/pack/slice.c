#include "pack/slice.h"

#include "base/checked.h"
#include "base/memory.h"
#include "kernels/pack_items.h"
#include "pack/apart.h"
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
    bool follows_indices; /* or else dictionaries are read whole */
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

/* Where one of a field's buffers lies in the image. */
static const uint8_t *place_of(const image *buffer, uint32_t field, uint32_t slot)
{
    return buffer->bytes + bg_field_extent(buffer->manifest, field, slot).offset;
}

/* An offset, a size, an index or a run end that has been read. */
static uint64_t integer_at(const image *buffer, uint32_t field, uint32_t slot, uint64_t row)
{
    uint64_t width = buffer->manifest->schema.fields[field].width;
    return bg_read_unsigned(place_of(buffer, field, slot), row, (uint32_t)width);
}

static bool is_valid(const image *buffer, uint32_t field, uint64_t row)
{
    return !buffer->manifest->nodes[field].null_count ||
           place_of(buffer, field, 0)[row / 8] >> row % 8 & 1;
}

/* The least range that holds all that was added to it. All zeros is an empty one. */
typedef struct range {
    uint64_t start, stop;
} range;

static void widen(range *all, uint64_t start, uint64_t size)
{
    uint64_t stop;
    if (!size || !bg_add(start, size, &stop))
        return;
    *all = (range){.start = all->stop ? bg_min(all->start, start) : start,
                   .stop = bg_max(all->stop, stop)};
}

static barge_status fetch_items(const image *buffer, uint32_t field, uint64_t start, uint64_t stop);

/* Values that follow one another are read together. The pack engine copies the data buffers whole
 * if the values add up to more than those. */
static barge_status fetch_view_data(const image *buffer, uint32_t field, range rows)
{
    uint32_t num_slots = buffer->manifest->nodes[field].num_extents, slot = 0;
    uint64_t total = 0, whole = 0;
    range bytes = {0};
    for (uint64_t row = rows.start; row < rows.stop; row++) {
        uint32_t view[4];
        memcpy(view, place_of(buffer, field, 1) + row * sizeof view, sizeof view);
        if (view[0] <= BG_VIEW_INLINE || view[2] >= num_slots - 2 || !is_valid(buffer, field, row))
            continue;
        if (view[2] + 2 != slot || view[3] != bytes.stop) {
            BG_TRY(fetch(buffer, field, slot, bytes.start, bytes.stop));
            slot = view[2] + 2;
            bytes = (range){0};
        }
        widen(&bytes, view[3], view[0]);
        total += view[0];
    }
    BG_TRY(fetch(buffer, field, slot, bytes.start, bytes.stop));
    for (slot = 2; slot < num_slots; slot++)
        whole += bg_field_extent(buffer->manifest, field, slot).size;
    return total > whole ? fetch_whole(buffer, field, field + 1, 2) : BARGE_OK;
}

static barge_status fetch_list_views(const image *buffer, uint32_t field, range rows)
{
    uint64_t width = buffer->manifest->schema.fields[field].width;
    for (uint32_t slot = 1; slot <= 2; slot++)
        BG_TRY(fetch(buffer, field, slot, rows.start * width, rows.stop * width));
    range items = {0};
    for (uint64_t row = rows.start; row < rows.stop; row++)
        if (is_valid(buffer, field, row))
            widen(&items, integer_at(buffer, field, 1, row), integer_at(buffer, field, 2, row));
    return fetch_items(buffer, field + 1, items.start, items.stop);
}

static barge_status fetch_dense_union(const image *buffer, uint32_t field, range rows)
{
    const bg_schema *schema = &buffer->manifest->schema;
    BG_TRY(fetch(buffer, field, 1, rows.start, rows.stop));
    BG_TRY(fetch(buffer, field, 2, rows.start * 4, rows.stop * 4));
    const uint8_t *ids = place_of(buffer, field, 1), *offsets = place_of(buffer, field, 2);
    uint8_t child_of_id[BG_UNION_IDS];
    range members[BG_UNION_IDS] = {{0}}, *member = members;
    bg_format_union_children(bg_field_format(schema, field), child_of_id);
    for (uint64_t row = rows.start; row < rows.stop; row++)
        if (ids[row] < BG_UNION_IDS && child_of_id[ids[row]] != BG_NO_CHILD)
            widen(&members[child_of_id[ids[row]]], bg_read_unsigned(offsets, row, 4), 1);
    BG_EACH_CHILD (child, schema, field) {
        BG_TRY(fetch_items(buffer, child, member->start, member->stop));
        member++;
    }
    return BARGE_OK;
}

/* It takes the steps that bg_run_of takes, which so finds all that it looks at. So does a search
 * for any row between two that were searched for here, once the runs between those are read. */
static barge_status find_run(const image *buffer, uint32_t ends, uint64_t row, uint64_t *run)
{
    uint64_t width = buffer->manifest->schema.fields[ends].width, low = 0;
    for (uint64_t high = buffer->manifest->nodes[ends].length; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        BG_TRY(fetch(buffer, ends, 1, middle * width, (middle + 1) * width));
        if (integer_at(buffer, ends, 1, middle) > row)
            high = middle;
        else
            low = middle + 1;
    }
    *run = low;
    return BARGE_OK;
}

static barge_status fetch_children(const image *buffer, uint32_t field, range items)
{
    BG_EACH_CHILD (child, &buffer->manifest->schema, field)
        BG_TRY(fetch_items(buffer, child, items.start, items.stop));
    return BARGE_OK;
}

static barge_status fetch_runs(const image *buffer, uint32_t field, range rows)
{
    uint64_t first, last;
    BG_TRY(find_run(buffer, field + 1, rows.start, &first));
    BG_TRY(find_run(buffer, field + 1, rows.stop - 1, &last));
    return fetch_children(buffer, field, (range){.start = first, .stop = last + 1});
}

/* With a row for each block, most blocks would be read anyway. */
static barge_status fetch_dictionary(const image *buffer, uint32_t field, range rows)
{
    const bg_manifest *manifest = buffer->manifest;
    if (!buffer->follows_indices ||
        rows.stop - rows.start >= bg_dictionary_extent(manifest, field).size / BLOCK)
        return fetch_whole(buffer, field + 1, manifest->schema.fields[field].end, 0);
    for (uint64_t row = rows.start; row < rows.stop; row++) {
        uint64_t index = integer_at(buffer, field, 1, row);
        if (is_valid(buffer, field, row))
            BG_TRY(fetch_items(buffer, field + 1, index, index + 1));
    }
    return BARGE_OK;
}

/* The manifest's checks keep these products from overflowing. */
static barge_status fetch_items(const image *buffer, uint32_t field, uint64_t start, uint64_t stop)
{
    const bg_schema *schema = &buffer->manifest->schema;
    const bg_field *type = &schema->fields[field];
    stop = bg_min(stop, buffer->manifest->nodes[field].length);
    if (start >= stop) {
        /* Even a slice with no items carries its dictionaries. */
        for (uint32_t below = field; !buffer->follows_indices && below < type->end; below++)
            if (schema->fields[below].layout == BG_LAYOUT_DICTIONARY)
                BG_TRY(fetch_whole(buffer, below + 1, schema->fields[below].end, 0));
        return BARGE_OK;
    }
    BG_TRY(fetch(buffer, field, 0, start / 8, (stop + 7) / 8));
    range rows = {.start = start, .stop = stop};
    switch (type->layout) {
    case BG_LAYOUT_BITS:
        return fetch(buffer, field, 1, start / 8, (stop + 7) / 8);
    case BG_LAYOUT_FIXED:
        return fetch(buffer, field, 1, start * type->width, stop * type->width);
    case BG_LAYOUT_DICTIONARY:
        BG_TRY(fetch(buffer, field, 1, start * type->width, stop * type->width));
        return fetch_dictionary(buffer, field, rows);
    case BG_LAYOUT_VIEW:
        BG_TRY(fetch(buffer, field, 1, start * type->width, stop * type->width));
        return fetch_view_data(buffer, field, rows);
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_LIST:
        BG_TRY(fetch(buffer, field, 1, start * type->width, (stop + 1) * type->width));
        start = integer_at(buffer, field, 1, start);
        stop = integer_at(buffer, field, 1, stop);
        return type->num_children ? fetch_items(buffer, field + 1, start, stop)
                                  : fetch(buffer, field, 2, start, stop);
    case BG_LAYOUT_LIST_VIEW:
        return fetch_list_views(buffer, field, rows);
    case BG_LAYOUT_FIXED_LIST:
        return fetch_items(buffer, field + 1, start * type->width, stop * type->width);
    case BG_LAYOUT_SPARSE_UNION:
        BG_TRY(fetch(buffer, field, 1, start, stop));
        return fetch_children(buffer, field, rows);
    case BG_LAYOUT_DENSE_UNION:
        return fetch_dense_union(buffer, field, rows);
    case BG_LAYOUT_RUN_END:
        return fetch_runs(buffer, field, rows);
    default:
        return fetch_children(buffer, field, rows);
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

/* `buffer` has what the caller gave. */
static barge_status read_image(image buffer, bg_bytes manifest, const barge_selection *selection,
                               barge_table **table)
{
    barge_error *err = buffer.err;
    BG_SCOPED(bg_free_at) void *aligned = bg_try_duplicate(manifest.data, manifest.size, err);
    if (!aligned)
        return BARGE_NO_SPACE;
    bg_manifest parsed;
    BG_TRY(bg_manifest_parse(bg_bytes_at(aligned, manifest.size), &parsed, err));
    bg_storage storage = {.device = bg_host(), .size = parsed.buffer_size};
    BG_TRY(bg_storage_alloc(&storage, err));
    buffer.manifest = &parsed;
    buffer.bytes = storage.data;
    buffer.has_block = bg_try_alloc(storage.size / BLOCK + 1, sizeof(bool), err);
    barge_status status = buffer.has_block ? fetch_selection(&buffer, selection) : BARGE_NO_SPACE;
    free(buffer.has_block);
    if (status == BARGE_OK)
        status = bg_table_create(manifest, &storage, table, err);
    if (status != BARGE_OK)
        bg_storage_release(&storage);
    return status;
}

barge_status bg_table_read_selection(bg_bytes manifest, const barge_selection *selection,
                                     bg_read_bytes *read, void *arg, barge_table **table,
                                     barge_error *err)
{
    return read_image((image){.read = read, .arg = arg, .err = err}, manifest, selection, table);
}

barge_status bg_table_read_used(bg_bytes manifest, uint64_t start, uint64_t stop,
                                bg_read_bytes *read, void *arg, barge_table **table,
                                barge_error *err)
{
    return read_image(
        (image){.read = read, .arg = arg, .follows_indices = true, .err = err}, manifest,
        &(barge_selection){.has_rows = true, .row_start = start, .row_stop = stop}, table);
}
