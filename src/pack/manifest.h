/* The manifest: what a packed buffer holds, and where. docs/packed-format.md is its specification.
 * Any thread may make these calls. */
#ifndef BG_PACK_MANIFEST_H
#define BG_PACK_MANIFEST_H

#include "table/source.h"

#define BG_MANIFEST_MAJOR 1
#define BG_MANIFEST_MINOR 0

/* A range of the packed buffer. An absent buffer is all zeros. */
typedef struct bg_extent {
    uint64_t offset, size;
} bg_extent;

static inline bg_buffer bg_extent_in(const void *packed, bg_extent extent)
{
    const uint8_t *data = extent.size ? (const uint8_t *)packed + extent.offset : NULL;
    return (bg_buffer){.data = data, .size = extent.size};
}

/* One field's array. Its offset is always 0, and it has validity only if it has nulls. */
typedef struct bg_node {
    uint64_t length, null_count;
    uint32_t first_extent, num_extents; /* in bg_layout's order */
} bg_node;

/* A checked view that borrows the manifest's bytes. */
typedef struct bg_manifest {
    bg_bytes bytes;
    barge_kind kind;
    const uint8_t *descriptor; /* BG_DESCRIPTOR_SIZE bytes, as in bg_source */
    bg_schema schema;
    const bg_node *nodes; /* one for each field; the root's length is the number of rows */
    const bg_extent *extents;
    uint32_t num_extents;
    uint64_t buffer_size;
} bg_manifest;

static inline bg_extent bg_field_extent(const bg_manifest *manifest, uint32_t field, uint32_t slot)
{
    return manifest->extents[manifest->nodes[field].first_extent + slot];
}

/* What a buffer must hold at least. */
typedef struct bg_buffer_items {
    uint64_t count, width;
} bg_buffer_items;

/* That of buffer `slot`, which is not validity, in an array of `rows` rows. */
static inline bg_buffer_items bg_buffer_items_of(const bg_field *field, uint32_t slot,
                                                 uint64_t rows)
{
    bg_layout layout = field->layout;
    if (layout == BG_LAYOUT_BITS)
        return (bg_buffer_items){.count = (rows + 7) / 8, .width = 1};
    if (layout == BG_LAYOUT_SPARSE_UNION || layout == BG_LAYOUT_DENSE_UNION)
        return (bg_buffer_items){.count = rows, .width = slot == 1 ? 1 : 4};
    if (slot > 1 && layout != BG_LAYOUT_LIST_VIEW)
        return (bg_buffer_items){.count = 0, .width = 1};
    bool has_last_offset = rows && (layout == BG_LAYOUT_BYTES || layout == BG_LAYOUT_LIST);
    return (bg_buffer_items){.count = rows + has_last_offset, .width = field->width};
}

/* Checks the version, the checksum, the schema, and that every buffer is large enough for its
 * array, aligned for its items, and within `buffer_size`. Children of structs, fixed lists and
 * sparse unions have exactly the lengths that follow from their parents'. An array of no rows may
 * lack its one offset. Allocates nothing. `bytes` is 8-byte aligned. */
barge_status bg_manifest_parse(bg_bytes bytes, bg_manifest *manifest, barge_error *err);

/* Fewer bytes are not worth the copy that unties them. */
#define BG_LEAST_TIED ((uint64_t)64 << 10)

/* Whether some columns are tied, so that a write to one would change another. Without the memory
 * to find out, it says that they are. */
bool bg_manifest_has_ties(const bg_manifest *manifest);

/* The checks that BARGE_VALIDATE_FULL adds: offsets, views, dictionary indices, union ids, run
 * ends, null counts and UTF-8. Blocks until the device has finished. */
barge_status bg_validate_content(const bg_manifest *manifest, bg_device *device, const void *buffer,
                                 barge_error *err);

/* Appends the manifest that `parts` describes; its `bytes` are ignored. */
barge_status bg_manifest_write(const bg_manifest *parts, bg_writer *out, barge_error *err);

/* Writes that manifest at `bytes`, and gives a view that borrows them. The caller checks its size,
 * and calls bg_manifest_seal before anyone reads its bytes. It may save a copy by building the
 * nodes at bg_manifest_nodes_at, with the extents straight after them. */
void bg_manifest_place(const bg_manifest *parts, uint8_t *bytes, bg_manifest *placed);
bg_node *bg_manifest_nodes_at(uint8_t *bytes, const bg_schema *schema);

/* The bytes that bg_manifest_write would append. */
uint64_t bg_manifest_size(const bg_manifest *parts);

/* Refuses a size beyond BG_MAX_MANIFEST. */
barge_status bg_manifest_check_size(uint64_t size, barge_error *err);

/* Sets the checksum of the manifest at `bytes`, unless it is too short to have one. */
void bg_manifest_seal(uint8_t *bytes, size_t size);

/* Appends a manifest of some columns over the same buffer. `selection` has no rows. */
barge_status bg_manifest_project(const bg_manifest *manifest, const barge_selection *selection,
                                 bg_writer *out, barge_error *err);

/* Refuses types that differ, but for the width of offsets, dictionary indices and run ends. */
barge_status bg_check_same_types(const bg_schema *ours, const bg_schema *theirs, barge_error *err);

/* Appends rows [start, stop) of a packed table to `source` as one chunk, with exact buffer sizes;
 * `stop` is cut at the table's end. An empty source takes its schema and kind from the manifest,
 * and any other must have the same types. `buffer` is on the source's device, and is borrowed. */
barge_status bg_source_add_packed(bg_source *source, const bg_manifest *manifest,
                                  const void *buffer, uint64_t start, uint64_t stop,
                                  barge_error *err);
/* The same for the columns and rows of `selection`, which has rows. */
barge_status bg_source_add_selected(bg_source *source, const bg_manifest *manifest,
                                    const void *buffer, const barge_selection *selection,
                                    barge_error *err);

#endif
