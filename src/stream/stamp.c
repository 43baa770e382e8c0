#include "stream/stamp.h"

#include "base/units.h"
#include "interop/unpack.h"
#include "table/metadata.h"

#include <barge/arrow_abi.h>
#include <inttypes.h>
#include <stdio.h>

#define PREFIX "barge.stream."
/* In place of an end's count, so that a consumer of the first release takes it for no batch. */
#define OPENING "opening"

/* False if the key is absent. A value that is too long becomes empty. */
static bool find_text(const bg_schema *schema, const char *key, char *text, size_t capacity)
{
    bg_bytes value;
    if (!bg_field_metadata_find(schema, 0, key, &value))
        return false;
    snprintf(text, capacity, "%.*s", value.size < capacity ? (int)value.size : 0, value.data);
    return true;
}

barge_status bg_stamp_read(const barge_table *table, bg_stamp *stamp, barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    char count[24] = "0";
    *stamp = (bg_stamp){.kind = BG_STAMP_NONE};
    if (!find_text(schema, PREFIX "producer", stamp->producer, sizeof stamp->producer))
        return BARGE_OK;
    find_text(schema, PREFIX "node", stamp->node, sizeof stamp->node);
    if (find_text(schema, PREFIX "sent", count, sizeof count)) {
        stamp->kind = strcmp(count, OPENING) == 0 ? BG_STAMP_OPENING : BG_STAMP_END;
        bg_field_metadata_find(schema, 0, PREFIX "failure", &stamp->failure);
    } else {
        stamp->kind = BG_STAMP_BATCH;
        stamp->wants_receipt = !find_text(schema, PREFIX "index", count, sizeof count);
    }
    if (!*stamp->producer ||
        (stamp->kind != BG_STAMP_OPENING && bg_count_parse(count, &stamp->count, NULL)))
        return bg_fail(err, BARGE_INVALID_INPUT, "a table's " PREFIX "* metadata is malformed");
    return BARGE_OK;
}

static void put_unstamped(bg_bytes metadata, bg_writer *out)
{
    for (bg_pairs pairs = bg_metadata_pairs(metadata); bg_pairs_next(&pairs);)
        if (pairs.key.size < strlen(PREFIX) || memcmp(pairs.key.data, PREFIX, strlen(PREFIX)) != 0)
            bg_metadata_add_pair(out, pairs.key, pairs.value);
}

static void put_stamp(const bg_stamp *stamp, bg_writer *out)
{
    char count[24];
    snprintf(count, sizeof count, "%" PRIu64, stamp->count);
    bg_metadata_add(out, PREFIX "producer", bg_text_bytes(stamp->producer));
    if (*stamp->node)
        bg_metadata_add(out, PREFIX "node", bg_text_bytes(stamp->node));
    if (stamp->kind != BG_STAMP_BATCH)
        bg_metadata_add(out, PREFIX "sent",
                        bg_text_bytes(stamp->kind == BG_STAMP_END ? count : OPENING));
    else if (!stamp->wants_receipt)
        bg_metadata_add(out, PREFIX "index", bg_text_bytes(count));
    if (stamp->failure.size)
        bg_metadata_add(out, PREFIX "failure", stamp->failure);
}

barge_status bg_stamp_apply(const bg_stamp *stamp, bg_bytes own, bg_source *source,
                            barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer metadata = BG_CHECKED_WRITER;
    put_unstamped(own, &metadata);
    put_stamp(stamp, &metadata);
    BG_TRY(bg_writer_check(&metadata, err));
    return bg_source_set_metadata(source, bg_written(&metadata), err);
}

barge_status bg_stamp_remove(barge_table *table, barge_table **bare, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer metadata = BG_CHECKED_WRITER, manifest = {0};
    BG_SCOPED(bg_source_free) bg_source described = {0};
    bg_manifest parts = table->manifest;
    put_unstamped(bg_field_metadata(&parts.schema, 0), &metadata);
    BG_TRY(bg_writer_check(&metadata, err));
    BG_TRY(bg_schema_copy(&described.fields, &parts.schema, err));
    BG_TRY(bg_source_set_metadata(&described, bg_written(&metadata), err));
    parts.schema = bg_source_schema(&described);
    BG_TRY(bg_manifest_write(&parts, &manifest, err));
    bg_storage storage = table->storage;
    storage.release = bg_table_release_owner;
    storage.owner = table;
    BG_TRY(bg_table_create(bg_written(&manifest), &storage, bare, err));
    barge_table_retain(table);
    (*bare)->version = table->version;
    return BARGE_OK;
}

bg_short_text bg_receipts_name(const char *producer)
{
    bg_short_text name;
    snprintf(name.text, sizeof name.text, "barge.stream/%s", producer);
    return name;
}

static bool has_same_value(const bg_schema *a, const bg_schema *b, uint32_t field, const char *key)
{
    bg_bytes in_a, in_b;
    bool is_in_a = bg_field_metadata_find(a, field, key, &in_a);
    return is_in_a == bg_field_metadata_find(b, field, key, &in_b) &&
           (!is_in_a || bg_bytes_equal(in_a, in_b));
}

/* A column that could hold nulls at first may later promise that it has none. */
static bool has_same_type(const bg_schema *first, const bg_schema *later, uint32_t field)
{
    const bg_field *was = &first->fields[field], *is = &later->fields[field];
    return was->layout == is->layout && was->num_children == is->num_children &&
           was->flags == (is->flags | (was->flags & ARROW_FLAG_NULLABLE)) &&
           strcmp(bg_field_format(first, field), bg_field_format(later, field)) == 0 &&
           has_same_value(first, later, field, "ARROW:extension:name") &&
           has_same_value(first, later, field, "ARROW:extension:metadata");
}

static barge_status check_field(const bg_schema *first, const bg_schema *later, uint32_t field,
                                barge_error *err)
{
    bool is_column = first->fields[field].parent == 0;
    bool has_name = is_column || first->fields[first->fields[field].parent].layout ==
                                     BG_LAYOUT_STRUCT; /* a list's item goes by many names */
    if (has_name && strcmp(bg_field_name(first, field), bg_field_name(later, field)) != 0)
        return bg_fail_column(err, first, field, "%s has taken its place",
                              bg_field_path(later, field).text);
    if (has_same_type(first, later, field))
        return BARGE_OK;
    bg_short_text was = bg_field_type_text(first, field), is = bg_field_type_text(later, field);
    if (strcmp(was.text, is.text) != 0)
        return bg_fail_column(err, first, field, "it was %s, and is now %s", was.text, is.text);
    return bg_fail_column(err, first, field,
                          "it is still %s, but with other parameters or nullability", was.text);
}

barge_status bg_hold_to_schema(bg_schema_builder *first, const bg_schema *schema, barge_error *err)
{
    bg_schema held = bg_schema_built(first);
    if (!held.num_fields)
        return bg_schema_copy(first, schema, err);
    if (held.fields->num_children != schema->fields->num_children)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the stream's schema changed: it had %u columns, and now has %u",
                       held.fields->num_children, schema->fields->num_children);
    /* If `schema` has fewer fields, one before its last has another number of children. */
    for (uint32_t field = 1; field < held.num_fields; field++)
        if (check_field(&held, schema, field, err) != BARGE_OK)
            return bg_explain(err, BARGE_INVALID_INPUT, "the stream's schema changed");
    return BARGE_OK;
}
