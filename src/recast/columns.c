/* Recasting some columns of a producer's table. They are packed first, which joins their chunks and
 * checks their offsets. The others stay where they are. */
#include "recast/recast.h"

#include "base/memory.h"
#include "table/splice.h"

/* The schema that `columns` of `given` are to have. */
static barge_status build_target(const bg_schema *given, const uint32_t *columns, size_t count,
                                 const bg_schema *wanted, const uint32_t *targets,
                                 bg_schema_builder *target, barge_error *err)
{
    BG_TRY(bg_schema_open_root(target, (bg_bytes){0}, err));
    BG_EACH (column, columns, count)
        BG_TRY(targets[*column] ? bg_schema_add_subtree(target, wanted, targets[*column], NULL, err)
                                : bg_schema_add_subtree(target, given, *column, NULL, err));
    return bg_schema_close_field(target, err);
}

barge_status bg_recast_columns(const bg_source *given, const bg_schema *wanted,
                               const uint32_t *targets, bg_recast *recast, barge_error *err)
{
    bg_schema schema = bg_source_schema(given);
    BG_SCOPED(bg_free_at) uint32_t *columns = bg_try_alloc(schema.num_fields, sizeof *columns, err);
    if (!columns)
        return BARGE_NO_SPACE;
    bool takes_all = bg_source_has_null_rows(given);
    size_t count = 0;
    BG_EACH_CHILD (column, &schema, 0)
        if (takes_all || targets[column])
            columns[count++] = column;
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder target = {0};
    BG_TRY(build_target(&schema, columns, count, wanted, targets, &target, err));
    BG_SCOPED(bg_source_free) bg_source part = {0};
    BG_TRY(bg_source_take_columns(given, columns, count, &part, err));
    BG_TRY(bg_table_pack(takes_all ? given : &part, given->device, &recast->packed, err));
    bg_schema built = bg_schema_built(&target);
    bg_recast_order order = {
        .table = recast->packed, .count = barge_table_num_rows(recast->packed), .wanted = &built};
    BG_TRY(bg_recast_rows(&order, recast, err));
    if (takes_all)
        return BARGE_OK;
    BG_SCOPED(bg_source_free) bg_source changed = recast->source;
    recast->source = (bg_source){0};
    return bg_source_splice(given, columns, count, &changed, &recast->source, err);
}
