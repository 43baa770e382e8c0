/* Parts of a packed table: some columns as a manifest, some rows as a source. */
#include "pack/table.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"

#include <inttypes.h>

barge_status bg_manifest_project(const bg_manifest *manifest, const barge_selection *selection,
                                 bg_writer *out, barge_error *err)
{
    if (!selection || !selection->columns)
        return bg_manifest_write(manifest, out, err);
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder builder = {0};
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    BG_SCOPED(bg_writer_free) bg_writer nodes = BG_CHECKED_WRITER, extents = BG_CHECKED_WRITER;
    BG_TRY(bg_schema_select(&manifest->schema, selection->columns, selection->num_columns, &builder,
                            &origins, err));
    bg_manifest parts = *manifest;
    parts.schema = bg_schema_built(&builder);
    parts.kind = parts.kind == BARGE_KIND_SPARSE ? BARGE_KIND_TENSOR_SET : parts.kind;
    for (uint32_t field = 0; field < parts.schema.num_fields; field++) {
        bg_node node = manifest->nodes[origins[field]];
        const bg_extent *first = manifest->extents + node.first_extent;
        node.first_extent = (uint32_t)(extents.size / sizeof(bg_extent));
        bg_put_raw(&nodes, &node, sizeof node);
        bg_put_raw(&extents, first, node.num_extents * sizeof(bg_extent));
        BG_TRY(bg_manifest_check_size(extents.size, err));
    }
    BG_TRY(bg_writer_check(&nodes, err));
    BG_TRY(bg_writer_check(&extents, err));
    parts.nodes = (const bg_node *)nodes.data;
    parts.extents = (const bg_extent *)extents.data;
    parts.num_extents = (uint32_t)(extents.size / sizeof(bg_extent));
    return bg_manifest_write(&parts, out, err);
}

static bool joins_with(const bg_schema *ours, const bg_schema *theirs, uint32_t field)
{
    const bg_field *a = &ours->fields[field], *b = &theirs->fields[field];
    if (a->layout != b->layout || a->num_children != b->num_children)
        return false;
    const char *format = a->width == b->width ? bg_field_format(ours, field)
                                              : bg_field_format_at_width(ours, field, b->width);
    return format && strcmp(format, bg_field_format(theirs, field)) == 0;
}

barge_status bg_check_same_types(const bg_schema *ours, const bg_schema *theirs, barge_error *err)
{
    if (ours->num_fields == theirs->num_fields && ours->text_size == theirs->text_size &&
        memcmp(ours->fields, theirs->fields, ours->num_fields * sizeof(bg_field)) == 0 &&
        memcmp(ours->text, theirs->text, ours->text_size) == 0)
        return BARGE_OK;
    /* This cannot pass the end of `theirs`: if it has fewer fields, some field before that has a
     * different number of children. */
    for (uint32_t field = 0; field < ours->num_fields; field++)
        if (!joins_with(ours, theirs, field))
            return bg_fail_column(err, ours, field, "it is %s in one chunk and %s in another",
                                  bg_field_type_text(ours, field).text,
                                  bg_field_type_text(theirs, field).text);
    return BARGE_OK;
}

static barge_status agree_on_schema(bg_source *source, const bg_manifest *manifest,
                                    barge_error *err)
{
    bg_schema ours = bg_source_schema(source);
    if (ours.num_fields == 0) {
        BG_TRY(bg_schema_copy(&source->fields, &manifest->schema, err));
        source->kind = manifest->kind;
        memcpy(source->descriptor, manifest->descriptor, BG_DESCRIPTOR_SIZE);
        return BARGE_OK;
    }
    if (source->kind != BARGE_KIND_TABLE || manifest->kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT, "only tables can be joined, not sets of tensors");
    return bg_check_same_types(&ours, &manifest->schema, err);
}

/* Appends the arrays of a field and of its descendants. */
static barge_status add_arrays(bg_source *source, const bg_manifest *manifest, const void *buffer,
                               uint32_t field, barge_error *err)
{
    const bg_node *node = manifest->nodes + field;
    const bg_node *last = manifest->nodes + manifest->schema.fields[field].end - 1;
    uint32_t first = node->first_extent, end = last->first_extent + last->num_extents;
    BG_TRY(bg_source_reserve(source, last - node + 1, end - first, err));
    for (; node <= last; node++)
        source->arrays[source->num_arrays++] = (bg_array){
            .length = node->length,
            .null_count = (int64_t)node->null_count,
            .first_buffer = (uint32_t)source->num_buffers + node->first_extent - first,
            .num_buffers = node->num_extents,
        };
    for (uint32_t i = first; i < end; i++)
        source->buffers[source->num_buffers++] = bg_extent_in(buffer, manifest->extents[i]);
    return BARGE_OK;
}

barge_status bg_source_add_packed(bg_source *source, const bg_manifest *manifest,
                                  const void *buffer, uint64_t start, uint64_t stop,
                                  barge_error *err)
{
    if (start > stop)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the rows start at %" PRIu64 ", after they stop at %" PRIu64, start, stop);
    BG_TRY(agree_on_schema(source, manifest, err));
    BG_TRY(add_arrays(source, manifest, buffer, 0, err));
    const bg_field *ours = bg_source_schema(source).fields, *theirs = manifest->schema.fields;
    bg_array *arrays = source->arrays + source->num_arrays - manifest->schema.num_fields;
    for (uint32_t field = 0; field < manifest->schema.num_fields; field++)
        if (theirs[field].width != ours[field].width)
            arrays[field].own_width = (uint32_t)theirs[field].width;
    stop = bg_min(stop, arrays->length);
    arrays->offset = bg_min(start, stop);
    arrays->length = stop - arrays->offset;
    arrays->null_count = arrays->null_count ? -1 : 0;
    return BARGE_OK;
}

barge_status bg_source_add_selected(bg_source *source, const bg_manifest *manifest,
                                    const void *buffer, const barge_selection *selection,
                                    barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer bytes = BG_CHECKED_WRITER;
    bg_manifest chosen = *manifest;
    if (selection->columns) {
        BG_TRY(bg_manifest_project(manifest, selection, &bytes, err));
        BG_TRY(bg_manifest_parse(bg_written(&bytes), &chosen, err));
    }
    return bg_source_add_packed(source, &chosen, buffer, selection->row_start, selection->row_stop,
                                err);
}

barge_status bg_source_add_table(bg_source *source, const barge_table *table, barge_error *err)
{
    source->device = table->storage.device;
    return bg_source_add_packed(source, &table->manifest, table->storage.data, 0, UINT64_MAX, err);
}

barge_status bg_source_add_column(bg_source *source, const barge_table *table, uint32_t field,
                                  const char *name, barge_error *err)
{
    BG_TRY(bg_schema_add_subtree(&source->fields, &table->manifest.schema, field, name, err));
    return add_arrays(source, &table->manifest, table->storage.data, field, err);
}
