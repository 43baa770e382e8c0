/* Packing one field by itself first, where its items cannot be taken as one range of each chunk. */
#include "pack/planner.h"

#include "base/memory.h"
#include "pack/table.h"

/* Planning a row by itself costs about as much as packing and sending this many items. */
#define ITEMS_WORTH_A_ROW 64
/* Bounds the memory that such a plan takes. */
#define MOST_GATHERED_BUFFERS ((uint64_t)1 << 22)

barge_status bg_repack(bg_plan *plan, uint32_t field, const bg_source *column, bg_span *span,
                       barge_error *err)
{
    bg_repacked *kept = BG_NEW(bg_repacked);
    kept->next = plan->repacked;
    plan->repacked = kept;
    BG_TRY(bg_table_pack(column, plan->source->device, &kept->table, err));
    const bg_manifest *manifest = &kept->table->manifest;
    BG_TRY(bg_source_add_table(&kept->source, kept->table, err));
    for (uint32_t i = 1; i < manifest->schema.num_fields; i++) {
        const bg_field *made = &manifest->schema.fields[i];
        const bg_field *given = &plan->schema.fields[field + i - 1];
        if (made->width != given->width)
            kept->source.arrays[i].own_width = (uint32_t)made->width;
        if (made->flags != given->flags) {
            BG_TRY(bg_plan_allow_changes(plan, err));
            plan->changed[field + i - 1].flags = made->flags;
        }
    }
    *span = bg_span_over(&kept->source, kept->source.arrays + 1, 0, manifest->nodes[0].length);
    return BARGE_OK;
}

bool bg_lists_are_scattered(const bg_plan *plan, uint32_t field, const bg_span *span, uint64_t used,
                            uint64_t spanned)
{
    if (used >= spanned / 2 || span->length < 2 ||
        span->length >= (spanned - used) / ITEMS_WORTH_A_ROW)
        return false;
    uint64_t buffers = 1;
    for (uint32_t i = 0; i < plan->schema.fields[field].end - field; i++)
        buffers += span->array[i].num_buffers + 1;
    return span->length < MOST_GATHERED_BUFFERS / buffers;
}

/* The planner takes one range of items from each chunk, so every row is made a chunk of its own. */
barge_status bg_gather_lists(bg_plan *plan, uint32_t field, bg_span *span, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source rows = {.device = plan->source->device};
    uint64_t first = span->start - span->array->offset;
    barge_status status = bg_source_open_columns(&rows, &plan->schema, &field, 1, err);
    for (uint64_t row = 0; row < span->length && status == BARGE_OK; row++)
        status = bg_source_add_column_rows(&rows, span->source, span->array, first + row, 1, err);
    if (status == BARGE_OK)
        status = bg_repack(plan, field, &rows, span, err);
    span->skipped = first;
    if (status != BARGE_OK)
        return bg_explain(err, status, "column %s: gathering its lists",
                          bg_field_path(&plan->schema, field).text);
    return BARGE_OK;
}
