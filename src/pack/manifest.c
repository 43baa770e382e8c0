/* Reading and writing the manifest. */
#include "pack/manifest.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "base/map.h"
#include "table/format.h"

#include <inttypes.h>

static const char MAGIC[8] = {'B', 'A', 'R', 'G', 'E', 'M', 'A', 'N'};

enum { FIELDS, NODES, EXTENTS, TEXT, DESCRIPTOR, KNOWN_SECTIONS };

typedef struct section {
    uint32_t offset, size;
} section;

/* A later minor may list more sections after these. */
typedef struct header {
    char magic[8];
    uint64_t checksum; /* of all that follows it */
    uint16_t major, minor;
    uint32_t kind;
    uint32_t size, num_sections;
    uint64_t buffer_size;
    section sections[KNOWN_SECTIONS];
} header;

#define CHECKSUM_END offsetof(header, major)

_Static_assert(sizeof(header) == 80 && sizeof(bg_field) == 48 && sizeof(bg_node) == 24 &&
                   sizeof(bg_extent) == 16,
               "these records are stored");

static barge_status damaged(barge_error *err, const char *cause)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the manifest is damaged: %s", cause);
}

barge_status bg_manifest_check_size(uint64_t size, barge_error *err)
{
    if (size <= BG_MAX_MANIFEST)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "a manifest of %s passes the limit of %s",
                   bg_size_text(size).text, bg_size_text(BG_MAX_MANIFEST).text);
}

static barge_status check_header(bg_bytes bytes, barge_error *err)
{
    static const uint8_t record_sizes[KNOWN_SECTIONS] = {sizeof(bg_field), sizeof(bg_node),
                                                         sizeof(bg_extent), 1, BG_DESCRIPTOR_SIZE};
    const header *head = (const header *)bytes.data;
    BG_TRY(bg_manifest_check_size(bytes.size, err));
    if (bytes.size < offsetof(header, kind) || memcmp(bytes.data, MAGIC, sizeof MAGIC) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "these bytes are not a Barge manifest");
    if (head->major != BG_MANIFEST_MAJOR)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the manifest has version %u.%u, and this Barge reads only version %d.x",
                       head->major, head->minor, BG_MANIFEST_MAJOR);
    if (bytes.size < sizeof *head || head->size != bytes.size)
        return damaged(err, "it is cut short, or other bytes follow it");
    if (head->checksum != bg_checksum(bytes.data + CHECKSUM_END, bytes.size - CHECKSUM_END))
        return damaged(err, "its checksum is wrong");
    if (head->kind > BARGE_KIND_SPARSE)
        return bg_fail(err, BARGE_INVALID_INPUT, "the manifest holds the unknown kind %u",
                       head->kind);
    uint64_t end = offsetof(header, sections) + (uint64_t)head->num_sections * sizeof(section);
    if (head->num_sections < KNOWN_SECTIONS)
        return damaged(err, "sections are missing");
    for (int i = 0; i < KNOWN_SECTIONS; i++) {
        section part = head->sections[i];
        if (part.offset < end || part.offset % 8 || part.size % record_sizes[i] ||
            !bg_within(part.offset, part.size, bytes.size))
            return damaged(err, "a section is out of place");
        end = (uint64_t)part.offset + part.size;
    }
    if (head->sections[NODES].size / sizeof(bg_node) !=
            head->sections[FIELDS].size / sizeof(bg_field) ||
        head->sections[DESCRIPTOR].size != (head->kind == BARGE_KIND_SPARSE) * BG_DESCRIPTOR_SIZE)
        return damaged(err, "its sections do not agree");
    return head->buffer_size > INT64_MAX ? damaged(err, "its buffer is too large") : BARGE_OK;
}

/* Checks that buffer `slot` can hold `count` items of `width` bytes. */
static inline barge_status check_extent(const bg_manifest *manifest, uint32_t field, uint32_t slot,
                                        uint64_t count, uint64_t width, barge_error *err)
{
    bg_extent extent = bg_field_extent(manifest, field, slot);
    uint64_t needed, misalignment = (width - 1) & ~width & 15;
    if (!bg_within(extent.offset, extent.size, manifest->buffer_size))
        return bg_fail_column(err, &manifest->schema, field,
                              "buffer %u lies outside the %" PRIu64 " packed bytes", slot,
                              manifest->buffer_size);
    if (!bg_multiply(count, width, &needed) || needed > extent.size)
        return bg_fail_column(err, &manifest->schema, field,
                              "buffer %u has %" PRIu64 " bytes, too few for %" PRIu64 " rows", slot,
                              extent.size, manifest->nodes[field].length);
    if (extent.offset & misalignment)
        return bg_fail_column(err, &manifest->schema, field, "buffer %u is misaligned", slot);
    return BARGE_OK;
}

static inline barge_status check_nulls(const bg_manifest *manifest, uint32_t field,
                                       barge_error *err)
{
    const bg_node *node = &manifest->nodes[field];
    bg_extent validity = manifest->extents[node->first_extent];
    bg_layout layout = manifest->schema.fields[field].layout;
    bool has_validity = bg_layout_has_validity(layout);
    if (has_validity ? node->null_count > node->length
                     : node->null_count != (layout == BG_LAYOUT_NULL ? node->length : 0))
        return bg_fail_column(err, &manifest->schema, field,
                              "it cannot have %" PRIu64 " nulls in %" PRIu64 " rows",
                              node->null_count, node->length);
    if (!validity.offset && !validity.size && (!has_validity || !node->null_count))
        return BARGE_OK;
    if (!has_validity)
        return bg_fail_column(err, &manifest->schema, field, "its type has no validity buffer");
    return check_extent(manifest, field, 0, (node->length + 7) / 8, 1, err);
}

/* Whether the length of a field is one that its parent, which comes earlier, allows. */
static inline bool fits_parent(const bg_manifest *manifest, uint32_t field)
{
    uint32_t parent = manifest->schema.fields[field].parent;
    const bg_field *above = &manifest->schema.fields[parent];
    uint64_t length = manifest->nodes[field].length, rows = manifest->nodes[parent].length;
    if (manifest->schema.fields[field].flags & BG_FIELD_SCALAR && length != 1)
        return false;
    if (parent == 0 && manifest->kind != BARGE_KIND_TABLE)
        return rows == 0;
    switch (above->layout) {
    case BG_LAYOUT_STRUCT:
    case BG_LAYOUT_SPARSE_UNION:
        return length == rows;
    case BG_LAYOUT_FIXED_LIST:
        return bg_multiply(rows, above->width, &rows) && length == rows;
    case BG_LAYOUT_RUN_END:
        return length == manifest->nodes[parent + 1].length && (length || !rows) &&
               !manifest->nodes[parent + 1].null_count;
    default:
        return true;
    }
}

/* Inlining all of it halves the time that a wide table takes to unpack. */
__attribute__((flatten)) static barge_status check_nodes(const bg_manifest *manifest,
                                                         barge_error *err)
{
    const bg_schema *schema = &manifest->schema;
    uint32_t next_extent = 0;
    for (uint32_t field = 0; field < schema->num_fields; field++) {
        const bg_node *node = &manifest->nodes[field];
        bg_layout layout = schema->fields[field].layout;
        uint32_t wanted = bg_layout_buffers(layout);
        if (node->first_extent != next_extent ||
            node->num_extents > manifest->num_extents - next_extent ||
            (layout == BG_LAYOUT_VIEW ? node->num_extents < wanted : node->num_extents != wanted))
            return bg_fail_column(err, schema, field, "its buffers are not those of its type");
        next_extent += node->num_extents;
        if (node->length > INT64_MAX || !fits_parent(manifest, field))
            return bg_fail_column(err, schema, field, "it cannot have the length %" PRIu64,
                                  node->length);
        BG_TRY(check_nulls(manifest, field, err));
        for (uint32_t slot = 1; slot < node->num_extents; slot++) {
            bg_buffer_items items = bg_buffer_items_of(&schema->fields[field], slot, node->length);
            BG_TRY(check_extent(manifest, field, slot, items.count, items.width, err));
        }
    }
    return next_extent == manifest->num_extents ? BARGE_OK : damaged(err, "it has spare extents");
}

static inline bg_manifest view_of(const uint8_t *bytes, const header *head)
{
    static const uint8_t no_descriptor[BG_DESCRIPTOR_SIZE];
    const section *sections = head->sections;
    return (bg_manifest){
        .bytes = {.data = bytes, .size = head->size},
        .kind = head->kind,
        .descriptor =
            sections[DESCRIPTOR].size ? bytes + sections[DESCRIPTOR].offset : no_descriptor,
        .schema = {.fields = (const bg_field *)(bytes + sections[FIELDS].offset),
                   .text = (const char *)bytes + sections[TEXT].offset,
                   .num_fields = sections[FIELDS].size / sizeof(bg_field),
                   .text_size = sections[TEXT].size},
        .nodes = (const bg_node *)(bytes + sections[NODES].offset),
        .extents = (const bg_extent *)(bytes + sections[EXTENTS].offset),
        .num_extents = sections[EXTENTS].size / sizeof(bg_extent),
        .buffer_size = head->buffer_size,
    };
}

barge_status bg_manifest_parse(bg_bytes bytes, bg_manifest *manifest, barge_error *err)
{
    BG_ASSERT((uintptr_t)bytes.data % 8 == 0);
    BG_TRY(check_header(bytes, err));
    bg_manifest parsed = view_of(bytes.data, (const header *)bytes.data);
    BG_TRY(bg_schema_check(&parsed.schema, err));
    BG_TRY(check_nodes(&parsed, err));
    *manifest = parsed;
    return BARGE_OK;
}

bool bg_manifest_has_ties(const bg_manifest *manifest)
{
    if (manifest->kind != BARGE_KIND_TENSOR_SET || manifest->buffer_size < BG_LEAST_TIED)
        return false;
    bg_map seen = {0};
    bool has_ties = false;
    for (uint32_t i = 0; i < manifest->num_extents && !has_ties; i++) {
        bg_extent extent = manifest->extents[i];
        has_ties = extent.size >= BG_LEAST_TIED &&
                   (bg_map_get(&seen, BG_KEY(extent)) ||
                    bg_map_try_put(&seen, BG_KEY(extent), &seen, NULL) != BARGE_OK);
    }
    bg_map_clear(&seen, NULL);
    return has_ties;
}

void bg_manifest_seal(uint8_t *bytes, size_t size)
{
    if (size < CHECKSUM_END)
        return;
    uint64_t checksum = bg_checksum(bytes + CHECKSUM_END, size - CHECKSUM_END);
    memcpy(bytes + offsetof(header, checksum), &checksum, sizeof checksum);
}

uint64_t bg_manifest_size(const bg_manifest *parts)
{
    return sizeof(header) + parts->schema.num_fields * (sizeof(bg_field) + sizeof(bg_node)) +
           parts->num_extents * sizeof(bg_extent) + bg_aligned(parts->schema.text_size, 8) +
           (parts->kind == BARGE_KIND_SPARSE ? BG_DESCRIPTOR_SIZE : 0);
}

/* Adds a section, with its padding, to a manifest that so far has `head->size` bytes. */
static inline void put_section(uint8_t *bytes, header *head, int index, const void *data,
                               size_t size)
{
    uint8_t *to = bytes + head->size;
    head->sections[index] = (section){.offset = head->size, .size = (uint32_t)size};
    head->size += (uint32_t)bg_aligned(size, 8);
    if (size % 8)
        memset(bytes + head->size - 8, 0, 8);
    if (size && to != data)
        memcpy(to, data, size);
}

bg_node *bg_manifest_nodes_at(uint8_t *bytes, const bg_schema *schema)
{
    return (bg_node *)(bytes + sizeof(header) + schema->num_fields * sizeof(bg_field));
}

void bg_manifest_place(const bg_manifest *parts, uint8_t *bytes, bg_manifest *placed)
{
    const bg_schema *schema = &parts->schema;
    header head = {.major = BG_MANIFEST_MAJOR,
                   .minor = BG_MANIFEST_MINOR,
                   .kind = parts->kind,
                   .size = sizeof head,
                   .num_sections = KNOWN_SECTIONS,
                   .buffer_size = parts->buffer_size};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    put_section(bytes, &head, FIELDS, schema->fields, schema->num_fields * sizeof(bg_field));
    put_section(bytes, &head, NODES, parts->nodes, schema->num_fields * sizeof(bg_node));
    put_section(bytes, &head, EXTENTS, parts->extents, parts->num_extents * sizeof(bg_extent));
    put_section(bytes, &head, TEXT, schema->text, schema->text_size);
    put_section(bytes, &head, DESCRIPTOR, parts->descriptor,
                parts->kind == BARGE_KIND_SPARSE ? BG_DESCRIPTOR_SIZE : 0);
    memcpy(bytes, &head, sizeof head);
    *placed = view_of(bytes, &head);
}

barge_status bg_manifest_write(const bg_manifest *parts, bg_writer *out, barge_error *err)
{
    uint64_t size = bg_manifest_size(parts);
    BG_TRY(bg_manifest_check_size(size, err));
    BG_TRY(bg_writer_reserve(out, size, err));
    uint8_t *bytes = bg_put_space(out, size);
    bg_manifest_place(parts, bytes, &(bg_manifest){0});
    bg_manifest_seal(bytes, size);
    return BARGE_OK;
}
