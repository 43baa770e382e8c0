/* The names and types of a table, as a flat tree. A schema is immutable; any thread may read it. */
#ifndef BG_TABLE_SCHEMA_H
#define BG_TABLE_SCHEMA_H

#include "base/bytes.h"
#include "base/map.h"
#include "table/format.h"

#define BG_MAX_DEPTH 64
#define BG_MAX_COLUMNS 100000
#define BG_MAX_MANIFEST ((size_t)64 << 20)

/* The low three flags are Arrow's own. */
enum {
    BG_FIELD_ARROW_FLAGS = 7,
    BG_FIELD_SCALAR = 8, /* a tensor of rank 0, stored as one row */
    BG_FIELD_BYTE_BOOL = 16, /* booleans, stored a byte each under format "C" */
};

/* A range of the schema's text. A NUL follows it there, and is not counted. */
typedef struct bg_text_range {
    uint32_t offset, size;
} bg_text_range;

/* Fields are in pre-order, and field 0 is the root struct. This is also the manifest's record. */
typedef struct bg_field {
    uint64_t width; /* see bg_layout */
    uint32_t num_children;
    uint32_t end; /* the index after this field's last descendant */
    bg_text_range name;
    bg_text_range format; /* Arrow's; it decides `layout` and `width`. A dictionary's index type */
    bg_text_range metadata; /* in Arrow's encoding; empty if there is none */
    uint16_t layout;
    uint16_t flags;
    uint32_t parent; /* the root's is 0 */
} bg_field;

/* Borrows both arrays. */
typedef struct bg_schema {
    const bg_field *fields;
    const char *text;
    uint32_t num_fields, text_size;
} bg_schema;

/* NOLINTBEGIN(bugprone-macro-parentheses): `child` is a name */
#define BG_EACH_CHILD(child, schema, parent) \
    for (uint32_t child = (parent) + 1; child < (schema)->fields[parent].end; \
         child = (schema)->fields[child].end)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const char *bg_field_name(const bg_schema *schema, uint32_t field)
{
    return schema->text + schema->fields[field].name.offset;
}

static inline const char *bg_field_format(const bg_schema *schema, uint32_t field)
{
    return schema->text + schema->fields[field].format.offset;
}

static inline bg_bytes bg_field_metadata(const bg_schema *schema, uint32_t field)
{
    bg_text_range range = schema->fields[field].metadata;
    return bg_bytes_at(schema->text + range.offset, range.size);
}

/* Whether the field is the first child of a run-end encoded one. */
static inline bool bg_field_is_run_ends(const bg_schema *schema, uint32_t field)
{
    return field && schema->fields[field - 1].layout == BG_LAYOUT_RUN_END;
}

/* The static format that `field` has with offsets, indices or run ends of `width` bytes. NULL if it
 * has no such form. */
const char *bg_field_format_at_width(const bg_schema *schema, uint32_t field, uint64_t width);

/* Looks up one metadata key; `value` borrows from the schema. */
bool bg_field_metadata_find(const bg_schema *schema, uint32_t field, const char *key,
                            bg_bytes *value);
/* Whether the field has that key, with exactly this value. */
bool bg_field_metadata_is(const bg_schema *schema, uint32_t field, const char *key,
                          const char *text);

/* For messages: the quoted path, as in "trip.stops.item", and the type, as in list<int32>. */
bg_short_text bg_field_path(const bg_schema *schema, uint32_t field);
bg_short_text bg_field_type_text(const bg_schema *schema, uint32_t field);

/* Fails with BARGE_INVALID_INPUT and "column PATH: CAUSE". */
barge_status bg_fail_column(barge_error *err, const bg_schema *schema, uint32_t field,
                            const char *format, ...) BG_PRINTF(4);

/* Finds a top-level column. A name that is unknown, or shared by two columns, is refused. */
barge_status bg_schema_find(const bg_schema *schema, const char *name, uint32_t *field,
                            barge_error *err);

/* The same in constant time, with an empty map that bg_schema_index_names has filled. The caller
 * clears the map. Without the memory it stays empty, and lookups scan the columns. */
void bg_schema_index_names(const bg_schema *schema, bg_map *by_name);
barge_status bg_schema_find_indexed(const bg_schema *schema, const bg_map *by_name,
                                    const char *name, uint32_t *field, barge_error *err);

/* Checks a schema that came from outside: the tree, the text, the formats and the limits. */
barge_status bg_schema_check(const bg_schema *schema, barge_error *err);

/* Builds a schema in pre-order: open a field, add its children, close it. All zeros is empty. */
typedef struct bg_schema_builder {
    bg_writer fields, text;
    uint32_t open_field, depth;
} bg_schema_builder;

typedef struct bg_field_spec {
    const char *name, *format;
    bg_bytes metadata;
    uint16_t flags;
    bool is_dictionary;
} bg_field_spec;

/* Borrows from `schema`. */
bg_field_spec bg_field_spec_of(const bg_schema *schema, uint32_t field);

/* Copies from `spec`. Refuses an unknown format, and whatever passes a limit. */
barge_status bg_schema_open_field(bg_schema_builder *builder, const bg_field_spec *spec,
                                  barge_error *err);
/* Opens the root struct in an empty builder. */
barge_status bg_schema_open_root(bg_schema_builder *builder, bg_bytes metadata, barge_error *err);
/* Refuses children that do not suit the field's format. */
barge_status bg_schema_close_field(bg_schema_builder *builder, barge_error *err);
/* Closes every field that is open, the root last. */
barge_status bg_schema_close_all(bg_schema_builder *builder, barge_error *err);
/* Adds a field of another schema with its descendants, under `name` unless that is NULL. */
barge_status bg_schema_add_subtree(bg_schema_builder *builder, const bg_schema *from,
                                   uint32_t field, const char *name, barge_error *err);
/* Fills an empty builder with a schema that has been checked. */
barge_status bg_schema_copy(bg_schema_builder *builder, const bg_schema *from, barge_error *err)
    __attribute__((warn_unused_result));
/* The same, giving each field the width and the flags that it has in `changed`. */
barge_status bg_schema_copy_changed(bg_schema_builder *builder, const bg_schema *from,
                                    const bg_field *changed, barge_error *err);
/* Fills an empty builder with the root of `from` and the named columns; with NULL `names`, all.
 * `*origins` tells which field of `from` each new one was. The caller frees it. */
barge_status bg_schema_select(const bg_schema *from, const char *const *names, size_t count,
                              bg_schema_builder *builder, uint32_t **origins, barge_error *err);
/* Borrows from the builder until it next changes. */
bg_schema bg_schema_built(const bg_schema_builder *builder);
void bg_schema_builder_free(bg_schema_builder *builder);

#endif
