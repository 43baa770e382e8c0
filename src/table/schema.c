/* Building a schema, and checking one that came from outside, by the same rules. */
#include "table/schema.h"

#include "base/checked.h"
#include "table/metadata.h"

/* The least that a field costs in a manifest: itself, its node and one extent. */
#define MANIFEST_BYTES_A_FIELD (sizeof(bg_field) + 24 + 16)

static bool is_metadata(bg_bytes metadata)
{
    bg_pairs pairs = bg_metadata_pairs(metadata);
    while (bg_pairs_next(&pairs))
        continue;
    return !pairs.reader.failed && pairs.reader.left == 0;
}

bool bg_field_metadata_find(const bg_schema *schema, uint32_t field, const char *key,
                            bg_bytes *value)
{
    bg_pairs pairs = bg_metadata_pairs(bg_field_metadata(schema, field));
    if (!bg_pairs_find(&pairs, key))
        return false;
    *value = pairs.value;
    return true;
}

bool bg_field_metadata_is(const bg_schema *schema, uint32_t field, const char *key,
                          const char *text)
{
    bg_bytes value;
    return schema->fields[field].metadata.size &&
           bg_field_metadata_find(schema, field, key, &value) &&
           bg_bytes_equal(value, bg_text_bytes(text));
}

const char *bg_field_format_at_width(const bg_schema *schema, uint32_t field, uint64_t width)
{
    static const char *const signed_formats[9] = {[1] = "c", [2] = "s", [4] = "i", [8] = "l"};
    static const char *const unsigned_formats[9] = {[1] = "C", [2] = "S", [4] = "I", [8] = "L"};
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    if (width > 8)
        return NULL;
    if (record->layout == BG_LAYOUT_DICTIONARY)
        return bg_format_is_signed(format) ? signed_formats[width] : unsigned_formats[width];
    if (bg_field_is_run_ends(schema, field))
        return width > 1 ? signed_formats[width] : NULL;
    if (width != 4 && width != 8)
        return NULL;
    bool large = width == 8;
    if (record->layout == BG_LAYOUT_BYTES)
        return strpbrk(format, "uU") ? (large ? "U" : "u") : (large ? "Z" : "z");
    if (record->layout == BG_LAYOUT_LIST && format[1] != 'm')
        return large ? "+L" : "+l";
    if (record->layout == BG_LAYOUT_LIST_VIEW)
        return large ? "+vL" : "+vl";
    return NULL;
}

/* Checks a field apart from its children, and finds the layout and the width that its format
 * implies. */
static inline barge_status check_type(const bg_schema *schema, uint32_t field, bool is_dictionary,
                                      bg_layout *layout, uint64_t *width, barge_error *err)
{
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    if (!bg_format_parse(format, layout, width))
        return bg_fail_column(err, schema, field, "unknown Arrow format %s", bg_quote(format).text);
    if (is_dictionary) {
        if (!bg_format_is_signed(format) && !bg_format_is_unsigned(format))
            return bg_fail_column(err, schema, field, "a dictionary's indices must be integers");
        *layout = BG_LAYOUT_DICTIONARY;
    }
    if (record->flags & BG_FIELD_BYTE_BOOL && (is_dictionary || strcmp(format, "C") != 0))
        return bg_fail_column(err, schema, field, "byte booleans must have the format \"C\"");
    if (record->metadata.size && !is_metadata(bg_field_metadata(schema, field)))
        return bg_fail_column(err, schema, field, "its metadata is malformed");
    if (field == 0 && *layout != BG_LAYOUT_STRUCT)
        return bg_fail_column(err, schema, field, "it must be a struct, but has the format %s",
                              bg_quote(format).text);
    return BARGE_OK;
}

static uint32_t children_wanted(const bg_schema *schema, uint32_t field)
{
    uint8_t child_of_id[BG_UNION_IDS];
    switch (schema->fields[field].layout) {
    case BG_LAYOUT_STRUCT:
        return schema->fields[field].num_children;
    case BG_LAYOUT_SPARSE_UNION:
    case BG_LAYOUT_DENSE_UNION:
        return (uint32_t)bg_format_union_children(bg_field_format(schema, field), child_of_id);
    case BG_LAYOUT_RUN_END:
        return 2;
    default:
        return schema->fields[field].layout >= BG_LAYOUT_LIST;
    }
}

static barge_status check_children(const bg_schema *schema, uint32_t field, barge_error *err)
{
    const bg_field *record = &schema->fields[field], *first = record + 1;
    uint32_t wanted = children_wanted(schema, field);
    if (record->num_children != wanted)
        return bg_fail_column(err, schema, field, "it has %u children, but its type takes %u",
                              record->num_children, wanted);
    if (record->layout == BG_LAYOUT_LIST && bg_field_format(schema, field)[1] == 'm' &&
        (first->layout != BG_LAYOUT_STRUCT || first->num_children != 2))
        return bg_fail_column(err, schema, field, "a map's child must be a struct of two fields");
    if (record->layout == BG_LAYOUT_RUN_END &&
        (first->layout != BG_LAYOUT_FIXED || first->width < 2 ||
         !bg_format_is_signed(bg_field_format(schema, field + 1))))
        return bg_fail_column(err, schema, field, "run ends must be int16, int32 or int64");
    return BARGE_OK;
}

static barge_status too_deep(const bg_schema *schema, uint32_t field, barge_error *err)
{
    while (schema->fields[field].parent)
        field = schema->fields[field].parent;
    return bg_fail_column(err, schema, field, "its nesting passes the limit of %d levels",
                          BG_MAX_DEPTH);
}

static barge_status too_wide(const bg_schema *schema, uint32_t field, barge_error *err)
{
    return bg_fail_column(err, schema, field, "it passes the limit of %d columns", BG_MAX_COLUMNS);
}

static barge_status too_large(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the schema passes the limit of %s for a manifest",
                   bg_size_text(BG_MAX_MANIFEST).text);
}

static inline bool is_text(const bg_schema *schema, bg_text_range range)
{
    uint64_t end = (uint64_t)range.offset + range.size;
    return end < schema->text_size && schema->text[end] == '\0';
}

static barge_status malformed(uint32_t field, const char *what, barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "field %u of the schema has %s", field, what);
}

/* `text_used` sums the sizes of all ranges, which may not exceed the text. If ranges could overlap
 * freely, a small hostile schema could make us read the same long text for every field. */
static inline barge_status check_field(const bg_schema *schema, uint32_t field, uint64_t *text_used,
                                       barge_error *err)
{
    const bg_field *record = &schema->fields[field];
    *text_used += (uint64_t)record->name.size + record->format.size + record->metadata.size;
    if (!is_text(schema, record->name) || !is_text(schema, record->format) ||
        !is_text(schema, record->metadata) || *text_used > schema->text_size)
        return malformed(field, "text that is out of range", err);
    bg_layout layout;
    uint64_t width;
    BG_TRY(check_type(schema, field, record->layout == BG_LAYOUT_DICTIONARY, &layout, &width, err));
    if (layout != record->layout || width != record->width)
        return malformed(field, "a layout that differs from its format's", err);
    return BARGE_OK;
}

/* A fast path for wide tables: accepts a valid field with a one-letter format and no metadata. Any
 * other field, valid or not, goes to check_field. */
static inline bool is_plain_leaf(const bg_schema *schema, const bg_field *record,
                                 uint64_t *text_used)
{
    uint64_t used = *text_used + record->name.size + 1;
    if (record->format.size != 1 || record->metadata.size || record->flags & BG_FIELD_BYTE_BOOL ||
        !is_text(schema, record->name) || !is_text(schema, record->format) ||
        !is_text(schema, record->metadata) || used > schema->text_size)
        return false;
    bg_type letter = bg_format_letters[(uint8_t)schema->text[record->format.offset]];
    if (letter.layout == BG_LAYOUT_NULL || letter.layout != record->layout ||
        letter.width != record->width)
        return false;
    *text_used = used;
    return true;
}

static barge_status check_descendants(const bg_schema *schema, uint32_t field, uint32_t depth,
                                      uint64_t *text_used, barge_error *err)
{
    const bg_field *parent = &schema->fields[field];
    if (parent->num_children > BG_MAX_COLUMNS)
        return too_wide(schema, field, err);
    if (depth == BG_MAX_DEPTH && parent->end > field + 1)
        return too_deep(schema, field, err);
    uint32_t children = 0;
    BG_EACH_CHILD (child, schema, field) {
        const bg_field *record = &schema->fields[child];
        if (record->parent != field || record->end <= child || record->end > parent->end)
            return malformed(child, "a wrong place in the tree", err);
        if (!is_plain_leaf(schema, record, text_used))
            BG_TRY(check_field(schema, child, text_used, err));
        if (record->layout >= BG_LAYOUT_LIST || record->num_children || record->end != child + 1)
            BG_TRY(check_descendants(schema, child, depth + 1, text_used, err));
        children++;
    }
    if (children != parent->num_children)
        return malformed(field, "a wrong number of children", err);
    return check_children(schema, field, err);
}

barge_status bg_schema_check(const bg_schema *schema, barge_error *err)
{
    if (schema->num_fields * MANIFEST_BYTES_A_FIELD + schema->text_size > BG_MAX_MANIFEST)
        return too_large(err);
    if (schema->num_fields == 0 || schema->fields[0].parent != 0 ||
        schema->fields[0].end != schema->num_fields)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the schema has no root that holds all its fields");
    uint64_t text_used = 0;
    BG_TRY(check_field(schema, 0, &text_used, err));
    return check_descendants(schema, 0, 0, &text_used, err);
}

bg_schema bg_schema_built(const bg_schema_builder *builder)
{
    return (bg_schema){.fields = (const bg_field *)builder->fields.data,
                       .text = (const char *)builder->text.data,
                       .num_fields = (uint32_t)(builder->fields.size / sizeof(bg_field)),
                       .text_size = (uint32_t)builder->text.size};
}

static bg_field *field_of(bg_schema_builder *builder, uint32_t field)
{
    return (bg_field *)builder->fields.data + field;
}

/* The text starts with a NUL, which serves as every empty name, format and metadata. */
static bg_text_range put_text(bg_writer *text, bg_bytes bytes)
{
    if (text->size == 0)
        bg_put_u8(text, 0);
    if (bytes.size == 0)
        return (bg_text_range){0};
    bg_text_range range = {.offset = (uint32_t)text->size, .size = (uint32_t)bytes.size};
    uint8_t *space = bg_put_space(text, bytes.size + 1);
    memcpy(space, bytes.data, bytes.size);
    space[bytes.size] = 0;
    return range;
}

barge_status bg_schema_open_field(bg_schema_builder *builder, const bg_field_spec *spec,
                                  barge_error *err)
{
    bg_schema schema = bg_schema_built(builder);
    uint32_t field = schema.num_fields, parent = builder->open_field;
    BG_ASSERT(field == 0 || builder->depth > 0);
    if (builder->depth > BG_MAX_DEPTH)
        return too_deep(&schema, parent, err);
    if (field && schema.fields[parent].num_children == BG_MAX_COLUMNS)
        return too_wide(&schema, parent, err);
    bg_bytes name = bg_text_bytes(spec->name ? spec->name : "");
    bg_bytes format = bg_text_bytes(spec->format ? spec->format : "");
    size_t text_size = schema.text_size + name.size + format.size + spec->metadata.size + 4;
    if (spec->metadata.size > BG_MAX_MANIFEST ||
        (field + 1) * MANIFEST_BYTES_A_FIELD + text_size > BG_MAX_MANIFEST)
        return too_large(err);
    BG_TRY(bg_writer_reserve(&builder->text, text_size - schema.text_size, err));
    BG_TRY(bg_writer_reserve(&builder->fields, sizeof(bg_field), err));

    bg_field added = {.end = field + 1, .flags = spec->flags, .parent = parent};
    added.name = put_text(&builder->text, name);
    added.format = put_text(&builder->text, format);
    added.metadata = put_text(&builder->text, spec->metadata);
    bg_put_raw(&builder->fields, &added, sizeof added);
    bg_schema grown = bg_schema_built(builder);
    bg_layout layout;
    barge_status status = check_type(&grown, field, spec->is_dictionary, &layout,
                                     &field_of(builder, field)->width, err);
    if (status != BARGE_OK) {
        builder->fields.size -= sizeof added;
        builder->text.size = schema.text_size;
        return status;
    }
    field_of(builder, field)->layout = (uint16_t)layout;
    if (field)
        field_of(builder, parent)->num_children++;
    builder->open_field = field;
    builder->depth++;
    return BARGE_OK;
}

barge_status bg_schema_open_root(bg_schema_builder *builder, bg_bytes metadata, barge_error *err)
{
    bg_field_spec root = {.format = "+s", .metadata = metadata};
    return bg_schema_open_field(builder, &root, err);
}

barge_status bg_schema_close_field(bg_schema_builder *builder, barge_error *err)
{
    BG_ASSERT(builder->depth > 0);
    bg_schema schema = bg_schema_built(builder);
    uint32_t field = builder->open_field;
    field_of(builder, field)->end = schema.num_fields;
    builder->open_field = schema.fields[field].parent;
    builder->depth--;
    return check_children(&schema, field, err);
}

barge_status bg_schema_close_all(bg_schema_builder *builder, barge_error *err)
{
    while (builder->depth)
        BG_TRY(bg_schema_close_field(builder, err));
    return BARGE_OK;
}

bg_field_spec bg_field_spec_of(const bg_schema *schema, uint32_t field)
{
    const bg_field *record = &schema->fields[field];
    return (bg_field_spec){.name = bg_field_name(schema, field),
                           .format = bg_field_format(schema, field),
                           .metadata = bg_field_metadata(schema, field),
                           .flags = record->flags,
                           .is_dictionary = record->layout == BG_LAYOUT_DICTIONARY};
}

static barge_status copy_fields(bg_schema_builder *builder, const bg_schema *from,
                                const bg_field *changed, uint32_t field, const char *name,
                                barge_error *err)
{
    bg_field_spec spec = bg_field_spec_of(from, field);
    spec.name = name ? name : spec.name;
    spec.flags = changed[field].flags;
    if (changed[field].width != from->fields[field].width)
        spec.format = bg_field_format_at_width(from, field, changed[field].width);
    BG_TRY(bg_schema_open_field(builder, &spec, err));
    BG_EACH_CHILD (child, from, field)
        BG_TRY(copy_fields(builder, from, changed, child, NULL, err));
    return bg_schema_close_field(builder, err);
}

barge_status bg_schema_add_subtree(bg_schema_builder *builder, const bg_schema *from,
                                   uint32_t field, const char *name, barge_error *err)
{
    return copy_fields(builder, from, from->fields, field, name, err);
}

barge_status bg_schema_copy_changed(bg_schema_builder *builder, const bg_schema *from,
                                    const bg_field *changed, barge_error *err)
{
    return copy_fields(builder, from, changed, 0, NULL, err);
}

barge_status bg_schema_copy(bg_schema_builder *builder, const bg_schema *from, barge_error *err)
{
    BG_ASSERT(builder->fields.size == 0 && builder->text.size == 0);
    BG_TRY(bg_writer_reserve(&builder->fields, from->num_fields * sizeof(bg_field), err));
    BG_TRY(bg_writer_reserve(&builder->text, from->text_size, err));
    bg_put_raw(&builder->fields, from->fields, from->num_fields * sizeof(bg_field));
    bg_put_raw(&builder->text, from->text, from->text_size);
    return BARGE_OK;
}

void bg_schema_builder_free(bg_schema_builder *builder)
{
    bg_writer_free(&builder->fields);
    bg_writer_free(&builder->text);
    *builder = (bg_schema_builder){0};
}
