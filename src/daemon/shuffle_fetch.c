/* Some rows of a table that has spilled. The blocks that they touch are read into an image of the
 * buffer, and the pack engine cuts the rows out of that. */
#include "daemon/shuffle.h"

#include "base/checked.h"
#include "file/format.h"
#include "pack/table.h"
#include "table/format.h"

typedef struct image {
    bg_reading *reading;
    const bg_manifest *manifest;
    uint8_t *bytes;
    bool *has_block;
    barge_error *err;
} image;

/* Reads bytes [start, stop) of one of a field's buffers, as far as it has them. */
static barge_status fetch(const image *of, uint32_t field, uint32_t slot, uint64_t start,
                          uint64_t stop)
{
    bg_extent extent = of->manifest->extents[of->manifest->nodes[field].first_extent + slot];
    stop = bg_min(stop, extent.size);
    if (start >= stop)
        return BARGE_OK;
    uint64_t last = (extent.offset + stop - 1) / BG_FILE_BLOCK;
    for (uint64_t block = (extent.offset + start) / BG_FILE_BLOCK; block <= last; block++) {
        uint64_t from = block * BG_FILE_BLOCK, to = from;
        for (; block <= last && !of->has_block[block]; block++, to += BG_FILE_BLOCK)
            of->has_block[block] = true;
        if (to > from)
            BG_TRY(bg_reading_read(of->reading, from, bg_min(to, of->manifest->buffer_size) - from,
                                   bg_host(), of->bytes + from, of->err));
    }
    return BARGE_OK;
}

/* Reads fields [first, end) whole. */
static barge_status fetch_whole(const image *of, uint32_t first, uint32_t end, uint32_t first_slot)
{
    for (uint32_t field = first; field < end; field++)
        for (uint32_t slot = first_slot; slot < of->manifest->nodes[field].num_extents; slot++)
            BG_TRY(fetch(of, field, slot, 0, UINT64_MAX));
    return BARGE_OK;
}

static uint64_t offset_at(const image *of, uint32_t field, uint64_t row)
{
    const bg_manifest *manifest = of->manifest;
    uint64_t width = manifest->schema.fields[field].width, offset = 0;
    bg_extent offsets = manifest->extents[manifest->nodes[field].first_extent + 1];
    memcpy(&offset, of->bytes + offsets.offset + row * width, width);
    return offset;
}

/* The manifest's checks keep these products from overflowing. */
static barge_status fetch_items(const image *of, uint32_t field, uint64_t start, uint64_t stop)
{
    const bg_schema *schema = &of->manifest->schema;
    const bg_field *type = &schema->fields[field];
    stop = bg_min(stop, of->manifest->nodes[field].length);
    if (start >= stop) {
        /* Even a slice with no items carries its dictionaries. */
        for (uint32_t below = field; below < type->end; below++)
            if (schema->fields[below].layout == BG_LAYOUT_DICTIONARY)
                BG_TRY(fetch_whole(of, below + 1, schema->fields[below].end, 0));
        return BARGE_OK;
    }
    BG_TRY(fetch(of, field, 0, start / 8, (stop + 7) / 8));
    switch (type->layout) {
    case BG_LAYOUT_BITS:
        return fetch(of, field, 1, start / 8, (stop + 7) / 8);
    case BG_LAYOUT_FIXED:
    case BG_LAYOUT_VIEW:
    case BG_LAYOUT_DICTIONARY:
        BG_TRY(fetch(of, field, 1, start * type->width, stop * type->width));
        BG_TRY(fetch_whole(of, field, field + 1, 2));
        return fetch_whole(of, field + 1, type->end, 0);
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_LIST:
        BG_TRY(fetch(of, field, 1, start * type->width, (stop + 1) * type->width));
        start = offset_at(of, field, start);
        stop = offset_at(of, field, stop);
        return type->num_children ? fetch_items(of, field + 1, start, stop)
                                  : fetch(of, field, 2, start, stop);
    case BG_LAYOUT_FIXED_LIST:
        return fetch_items(of, field + 1, start * type->width, stop * type->width);
    case BG_LAYOUT_STRUCT:
        BG_EACH_CHILD (child, schema, field)
            BG_TRY(fetch_items(of, child, start, stop));
        return BARGE_OK;
    default:
        return fetch_whole(of, field, type->end, 0);
    }
}

barge_status bg_fetch_rows(bg_reading *reading, const bg_manifest *manifest, uint64_t start,
                           uint64_t stop, bg_device *device, barge_table **rows, barge_error *err)
{
    void *bytes;
    BG_TRY(bg_pool_alloc(bg_host(), bg_max(manifest->buffer_size, 1), &bytes, err));
    image made = {reading, manifest, bytes,
                  bg_alloc(manifest->buffer_size / BG_FILE_BLOCK + 1, sizeof(bool)), err};
    bg_source source = {bg_host()};
    barge_status status = fetch_items(&made, 0, start, stop);
    if (status == BARGE_OK)
        status = bg_source_add_packed(&source, manifest, bytes, start, stop, err);
    if (status == BARGE_OK)
        status = bg_table_pack(&source, device, rows, err);
    bg_source_free(&source);
    free(made.has_block);
    bg_pool_free(bg_host(), bytes);
    return status;
}
