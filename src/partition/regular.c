/* Sources made from the columns of others, for what only the pack engine can read. */
#include "partition/input.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/splice.h"

barge_status bg_part_pack_dictionary(const bg_source *source, uint32_t field, barge_table **table,
                                     barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source column = {.device = source->device};
    bg_schema schema = bg_source_schema(source);
    BG_TRY(bg_source_open_columns(&column, &schema, &(uint32_t){field + 1}, 1, err));
    if (source->num_arrays) {
        const bg_array *values = &source->arrays[field + 1];
        BG_TRY(bg_source_add_column_rows(&column, source, values, 0, values->length, err));
    }
    return bg_table_pack(&column, source->device, table, err);
}

static bool is_regular(const bg_source *source, uint32_t column)
{
    const bg_field *fields = bg_source_schema(source).fields;
    for (size_t chunk = 0; chunk < bg_source_num_chunks(source); chunk++) {
        const bg_array *arrays = source->arrays + chunk * bg_source_schema(source).num_fields;
        uint32_t dictionary_end = 0;
        for (uint32_t field = column; field < fields[column].end; field++) {
            if (arrays[field].rank || arrays[field].own_width ||
                (field < dictionary_end &&
                 !bg_is_same_array(source, &arrays[field], source, &source->arrays[field])))
                return false;
            if (fields[field].layout == BG_LAYOUT_DICTIONARY)
                dictionary_end = (uint32_t)bg_max(dictionary_end, fields[field].end);
        }
    }
    return true;
}

barge_status bg_part_make_regular(const bg_source *source, bg_source *regular,
                                  barge_table **repacked, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_free_at)
    uint32_t *irregular = bg_try_alloc(schema.num_fields, sizeof *irregular, err);
    if (!irregular)
        return BARGE_NO_SPACE;
    uint32_t count = 0;
    BG_EACH_CHILD (column, &schema, 0)
        if (!is_regular(source, column))
            irregular[count++] = column;
    regular->device = source->device;
    if (!count)
        return BARGE_OK;
    if (bg_source_has_null_rows(source)) {
        BG_TRY(bg_table_pack(source, source->device, repacked, err));
        return bg_source_add_table(regular, *repacked, err);
    }
    BG_SCOPED(bg_source_free) bg_source part = {0}, packed = {0};
    BG_TRY(bg_source_take_columns(source, irregular, count, &part, err));
    BG_TRY(bg_table_pack(&part, source->device, repacked, err));
    BG_TRY(bg_source_add_table(&packed, *repacked, err));
    return bg_source_splice(source, irregular, count, &packed, regular, err);
}
