#include "partition/labels.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/pandas.h"

#include <barge/arrow_abi.h>

static bool is_label_column(const bg_schema *schema, uint32_t column)
{
    return strcmp(bg_field_name(schema, column), BG_LABEL_COLUMN) == 0;
}

bool bg_has_label_column(const bg_schema *schema)
{
    uint32_t last = schema->num_fields - 1;
    return last && !schema->fields[last].parent && is_label_column(schema, last) &&
           strcmp(bg_field_format(schema, last), "l") == 0;
}

static bool is_name_free(const bg_schema *schema)
{
    BG_EACH_CHILD (column, schema, 0)
        if (is_label_column(schema, column))
            return false;
    return true;
}

/* pandas ignores a range of the wrong length, such as pyarrow leaves on a slice. */
static bool fits(const bg_label_range *range, const bg_source *source)
{
    return !source->num_arrays || range->count == bg_source_rows(source);
}

bool bg_has_own_labels(const bg_source *source)
{
    bg_schema schema = bg_source_schema(source);
    bg_label_range range;
    return source->kind == BARGE_KIND_TABLE && bg_label_range_find(&schema, &range) &&
           bg_label_range_has_meaning(&range) && fits(&range, source);
}

static barge_status add_fields(const bg_schema *schema, bool as_column, bg_schema_builder *builder,
                               barge_error *err)
{
    bg_field_spec root = bg_field_spec_of(schema, 0);
    bg_field_spec labels = {.name = BG_LABEL_COLUMN, .format = "l", .flags = ARROW_FLAG_NULLABLE};
    BG_TRY(bg_schema_open_field(builder, &root, err));
    BG_EACH_CHILD (column, schema, 0)
        BG_TRY(bg_schema_add_subtree(builder, schema, column, NULL, err));
    if (as_column)
        BG_TRY(bg_schema_open_field(builder, &labels, err));
    return bg_schema_close_all(builder, err);
}

/* A root's offset applies to its columns, so each chunk's labels come after that many unused ones.
 * UINT64_MAX if the sum overflows. */
static uint64_t count_slots(const bg_source *source)
{
    uint64_t slots = 0, num_fields = bg_source_schema(source).num_fields;
    for (size_t at = 0; at < source->num_arrays; at += num_fields)
        if (!bg_add(slots, source->arrays[at].offset, &slots) ||
            !bg_add(slots, source->arrays[at].length, &slots))
            return UINT64_MAX;
    return slots;
}

static barge_status make_labels(const bg_source *source, const bg_label_range *range,
                                bg_pooled **labels, barge_error *err)
{
    uint64_t slots = count_slots(source), num_fields = bg_source_schema(source).num_fields;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *on_host = NULL;
    BG_TRY(bg_pooled_create(bg_host(), slots, sizeof(int64_t), &on_host, err));
    int64_t *next = (int64_t *)on_host->data;
    for (uint64_t at = 0, row = 0; slots && at < source->num_arrays; at += num_fields) {
        next += source->arrays[at].offset;
        for (uint64_t left = source->arrays[at].length; left; left--)
            *next++ = bg_label_at(range, row++);
    }
    if (bg_is_host(source->device)) {
        *labels = BG_TAKE(on_host);
        return BARGE_OK;
    }
    BG_TRY(bg_pooled_create(source->device, slots, sizeof(int64_t), labels, err));
    return bg_copy(source->device, (*labels)->data, bg_host(), on_host->data,
                   slots * sizeof(int64_t), err);
}

static barge_status add_chunks(const bg_source *source, bg_labelled *made, barge_error *err)
{
    uint64_t used = 0, num_fields = bg_source_schema(source).num_fields;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        BG_TRY(bg_source_add_subtree(&made->source, source, chunk, 0, err));
        if (!made->labels)
            continue;
        const bg_array *root = &source->arrays[chunk * num_fields];
        bg_array labels = {.length = root->offset + root->length, .num_buffers = 2};
        uint64_t size = labels.length * sizeof(int64_t);
        bg_buffer buffers[2] = {
            [1] = {.data = size ? made->labels->data + used : NULL, .size = size}};
        BG_TRY(bg_source_add_array(&made->source, &labels, buffers, NULL, err));
        used += size;
    }
    return BARGE_OK;
}

barge_status bg_label_rows(const bg_source **source, bool as_column, bg_labelled *made,
                           barge_error *err)
{
    static const bg_label_range positions = {.step = 1};
    const bg_source *given = *source;
    bg_schema schema = bg_source_schema(given);
    bg_label_range range;
    bool has_range = bg_label_range_find(&schema, &range);
    as_column = as_column && is_name_free(&schema);
    if (given->kind != BARGE_KIND_TABLE || (!has_range && !as_column))
        return BARGE_OK;
    made->source.device = given->device;
    BG_TRY(add_fields(&schema, as_column, &made->source.fields, err));
    if (as_column)
        BG_TRY(make_labels(given, has_range && fits(&range, given) ? &range : &positions,
                           &made->labels, err));
    BG_TRY(add_chunks(given, made, err));
    *source = &made->source;
    if (!has_range)
        return BARGE_OK;
    BG_SCOPED(bg_writer_free) bg_writer metadata = BG_CHECKED_WRITER;
    (as_column ? bg_pandas_put_column : bg_pandas_put_unlabelled)(&range, &metadata);
    BG_TRY(bg_writer_check(&metadata, err));
    return bg_source_merge_metadata(&made->source, bg_written(&metadata), err);
}

void bg_labelled_free(bg_labelled *made)
{
    bg_source_free(&made->source);
    bg_pooled_free(made->labels);
}
