/* Packing and copying without a daemon. */
#include "interop/column.h"
#include "interop/data.h"
#include "interop/unpack.h"

static barge_status pack_source(const bg_source *source, const barge_pack_options *given,
                                barge_table **table, barge_error *err)
{
    barge_pack_options options = BARGE_PACK_OPTIONS;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    bg_device *device;
    BG_TRY(bg_device_or(options.device, source->device, &device, err));
    BG_SCOPED(bg_table_release_at) barge_table *made = NULL;
    BG_TRY(bg_table_pack(source, device, &made, err));
    BG_TRY(bg_validate(&made->manifest, device, made->storage.data, options.validate, err));
    *table = BG_TAKE(made);
    return BARGE_OK;
}

barge_status barge_pack(barge_data *data, const barge_pack_options *options, barge_table **table,
                        barge_error *err)
{
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    return pack_source(source, options, table, err);
}

barge_status barge_table_copy(barge_table *table, const barge_selection *selection,
                              const barge_pack_options *options, barge_table **copy,
                              barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    BG_SCOPED(bg_source_free) bg_source whole = {0}, part = {0};
    BG_TRY(bg_source_add_table(&whole, table, err));
    if (selection)
        BG_TRY(bg_source_select(&whole, selection, &part, err));
    return pack_source(selection ? &part : &whole, options, copy, err);
}

/* Touches only this column. Describing the whole table and then selecting from it would make a loop
 * that copies every column take quadratic time. */
barge_status barge_column_copy(barge_table *table, barge_column column,
                               const barge_pack_options *options, barge_table **copy,
                               barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    if (column == BARGE_ROOT)
        return barge_table_copy(table, NULL, options, copy, err);
    const bg_manifest *manifest = &table->manifest;
    bool has_rows = !(manifest->schema.fields[column].flags & BG_FIELD_SCALAR);
    BG_SCOPED(bg_source_free) bg_source source = {.device = table->storage.device};
    source.kind = has_rows ? BARGE_KIND_TABLE : BARGE_KIND_TENSOR_SET;
    BG_TRY(bg_schema_open_root(&source.fields, (bg_bytes){0}, err));
    BG_TRY(bg_source_add_root(&source, has_rows ? manifest->nodes[column].length : 0, err));
    BG_TRY(bg_source_add_column(&source, table, column, NULL, err));
    BG_TRY(bg_schema_close_field(&source.fields, err));
    return pack_source(&source, options, copy, err);
}
