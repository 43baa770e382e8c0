#include "pack/apart.h"

#include "base/checked.h"
#include "base/memory.h"

uint32_t bg_next_dictionary(const bg_schema *schema, uint32_t field)
{
    while (field < schema->num_fields && schema->fields[field].layout != BG_LAYOUT_DICTIONARY)
        field++;
    return field;
}

/* The number of the extent at which a field's begin. `field` may be one past the last. */
static uint32_t first_extent_of(const bg_manifest *manifest, uint32_t field)
{
    return field < manifest->schema.num_fields ? manifest->nodes[field].first_extent
                                               : manifest->num_extents;
}

bg_extent bg_dictionary_extent(const bg_manifest *manifest, uint32_t field)
{
    uint32_t end = first_extent_of(manifest, manifest->schema.fields[field].end);
    uint64_t start = UINT64_MAX, stop = 0;
    for (uint32_t i = first_extent_of(manifest, field + 1); i < end; i++) {
        bg_extent extent = manifest->extents[i];
        if (!extent.size)
            continue;
        start = bg_min(start, extent.offset - extent.offset % BG_ALIGNMENT);
        stop = bg_max(stop, extent.offset + extent.size);
    }
    stop = bg_min(bg_aligned(stop, BG_ALIGNMENT), manifest->buffer_size);
    return stop ? (bg_extent){.offset = start, .size = stop - start} : (bg_extent){0};
}

/* Moves extents [first, end), which must lie within `room`, down by `shift` bytes. */
static bool move_down(bg_extent *extents, uint32_t first, uint32_t end, bg_extent room,
                      uint64_t shift)
{
    BG_EACH (extent, extents + first, end - first) {
        if (!extent->size)
            continue;
        if (extent->offset < room.offset ||
            !bg_within(extent->offset - room.offset, extent->size, room.size))
            return false;
        extent->offset -= shift;
    }
    return true;
}

/* Takes the ranges of the dictionaries that are not kept out of the buffer that `parts` describes.
 */
static bool close_gaps(const bg_manifest *manifest, const bool *keeps, bg_extent *extents,
                       bg_manifest *parts)
{
    uint32_t next = 0;
    uint64_t start = 0, shift = 0;
    BG_EACH_DICTIONARY (field, &manifest->schema) {
        bg_extent gap = bg_dictionary_extent(manifest, field);
        if ((keeps && keeps[field]) || !gap.size)
            continue;
        uint32_t end = first_extent_of(manifest, field + 1);
        if (gap.offset < start ||
            !move_down(extents, next, end, (bg_extent){.offset = start, .size = gap.offset - start},
                       shift))
            return false;
        next = end;
        start = gap.offset + gap.size;
        shift += gap.size;
    }
    parts->buffer_size -= shift;
    return move_down(extents, next, manifest->num_extents,
                     (bg_extent){.offset = start, .size = manifest->buffer_size - start}, shift);
}

static barge_status write_without(const bg_manifest *manifest, const bool *keeps, bool is_cut,
                                  bg_writer *out, barge_error *err)
{
    const bg_schema *schema = &manifest->schema;
    BG_SCOPED(bg_free_at)
    bg_node *nodes = bg_try_duplicate(manifest->nodes, schema->num_fields * sizeof *nodes, err);
    BG_SCOPED(bg_free_at)
    bg_extent *extents =
        bg_try_duplicate(manifest->extents, manifest->num_extents * sizeof *extents, err);
    if (!nodes || !extents)
        return BARGE_NO_SPACE;
    BG_EACH_DICTIONARY (field, schema) {
        if (keeps && keeps[field])
            continue;
        BG_EACH (node, nodes + field + 1, schema->fields[field].end - field - 1) {
            node->length = node->null_count = 0;
            memset(extents + node->first_extent, 0, node->num_extents * sizeof *extents);
        }
    }
    bg_manifest parts = *manifest;
    parts.nodes = nodes;
    parts.extents = extents;
    if (is_cut && !close_gaps(manifest, keeps, extents, &parts))
        return bg_fail(err, BARGE_UNSUPPORTED, "the table's buffers are out of order");
    return bg_manifest_write(&parts, out, err);
}

barge_status bg_manifest_omit_dictionaries(const bg_manifest *manifest, const bool *keeps,
                                           bg_writer *out, barge_error *err)
{
    return write_without(manifest, keeps, false, out, err);
}

barge_status bg_manifest_cut_dictionaries(const bg_manifest *manifest, const bool *keeps,
                                          bg_writer *out, barge_error *err)
{
    return write_without(manifest, keeps, true, out, err);
}

barge_status bg_source_set_dictionary(bg_source *source, uint32_t field,
                                      const bg_manifest *manifest, uint32_t from_field,
                                      const uint8_t *bytes, barge_error *err)
{
    uint64_t base = bg_dictionary_extent(manifest, from_field).offset;
    size_t at = source->num_arrays - bg_source_schema(source).num_fields + field;
    BG_EACH (node, manifest->nodes + from_field + 1,
             manifest->schema.fields[from_field].end - from_field - 1) {
        BG_TRY(bg_source_reserve(source, 0, node->num_extents, err));
        bg_array *array = &source->arrays[++at];
        *array = (bg_array){.length = node->length,
                            .null_count = (int64_t)node->null_count,
                            .first_buffer = (uint32_t)source->num_buffers,
                            .num_buffers = node->num_extents,
                            .own_width = array->own_width};
        BG_EACH (extent, manifest->extents + node->first_extent, node->num_extents)
            source->buffers[source->num_buffers++] = bg_extent_in(
                bytes, (bg_extent){.offset = extent->offset - base, .size = extent->size});
    }
    return BARGE_OK;
}
