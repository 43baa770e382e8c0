#include "daemon/shuffle/merge.h"

#include "base/checked.h"
#include "store/slicer.h"

typedef struct merging {
    bg_shuffle_node *node; /* NULL once it is stopped */
    bg_link link;
    char *peer;
    bg_note answer;
    uint32_t partition;
    bool is_batch;
    char **columns; /* NULL for all, or else ending with NULL */
    bg_slicer *slicer; /* NULL if it has failed before that */
    bg_call fail;
    barge_error error;
} merging;

static void finish(merging *merge, bg_stored_table *table)
{
    if (!table)
        bg_explain(&merge->error, merge->error.status, "partition %u", merge->partition);
    if (merge->node)
        bg_shuffle_answer(merge->node, merge->peer, &merge->answer, table,
                          table ? NULL : &merge->error);
    bg_stored_unpin(table);
    bg_list_remove(&merge->link);
    for (char **column = merge->columns; column && *column; column++)
        free(*column);
    free((void *)merge->columns);
    free(merge->peer);
    free(merge);
}

static void sliced(void *owner, bg_stored_table *table, const barge_error *error)
{
    merging *merge = owner;
    if (!table)
        bg_error_set(&merge->error, error->status, "%s%s", error->message,
                     error->status == BARGE_NO_SPACE && !merge->is_batch ? ", or read it in batches"
                                                                         : "");
    finish(merge, table);
}

static void fail(bg_call *call)
{
    finish(BG_CONTAINER(call, merging, fail), NULL);
}

/* Fills what the slicer's order says of the result. */
static barge_status place_result(const bg_service *service, barge_device device,
                                 bg_slicer_order *order, barge_error *err)
{
    BG_TRY(bg_store_match_device(service->store, device, &order->device, err));
    const bg_arena *arena = bg_store_arena(service->store, order->device);
    if (order->estimate > bg_arena_limit(arena)) {
        barge_error why;
        bg_store_refuse_size(service->store, arena, "a table", order->estimate, &why);
        return bg_fail(err, why.status, "%s on node %s, or read it in batches", why.message,
                       bg_quote(service->settings.name).text);
    }
    order->sharing = bg_service_sharing(service, order->device, order->destination, false);
    return BARGE_OK;
}

static barge_status select_schema(bg_bytes bytes, const barge_selection *columns,
                                  bg_schema_builder *chosen, barge_error *err)
{
    bg_manifest empty;
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    BG_TRY(bg_manifest_parse(bytes, &empty, err));
    if (empty.kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT, "the shuffle's schema is not a table's");
    return bg_schema_select(&empty.schema, columns->columns, columns->num_columns, chosen, &origins,
                            err);
}

/* The result borrows from `merge`. */
static barge_selection keep_columns(merging *merge, const bg_read_selection *wanted)
{
    if (!wanted->has_columns)
        return (barge_selection){0};
    BG_SCOPED(bg_free_at) const char **names = bg_text_list_items(wanted->columns);
    merge->columns = (char **)bg_alloc((size_t)wanted->columns.count + 1, sizeof(char *));
    for (uint32_t i = 0; i < wanted->columns.count; i++)
        merge->columns[i] = bg_duplicate_text(names[i]);
    return (barge_selection){.columns = (const char *const *)merge->columns,
                             .num_columns = wanted->columns.count};
}

/* The part of a slice's bytes that its columns are likely to have. */
static uint64_t estimate_slice(const bg_slice *slice, uint64_t bytes)
{
    uint64_t size = slice->table->size;
    double share =
        (double)bg_slicer_column_bytes(slice->table, &slice->selection) / (double)bg_max(size, 1);
    return (uint64_t)((double)bg_min(bytes, size) * share);
}

void bg_merge_start(bg_list *merges, bg_service *service, bg_shuffle_node *node,
                    const bg_shuffle_order *order)
{
    merging *merge = BG_NEW(merging);
    *merge = (merging){.node = node,
                       .peer = bg_duplicate_text(order->peer),
                       .answer = order->answer,
                       .partition = order->partition,
                       .is_batch = order->max_bytes};
    bg_list_append(merges, &merge->link);
    barge_selection columns = keep_columns(merge, &order->selection);
    bg_schema chosen;
    BG_SCOPED(bg_free_at) bg_slice *slices = bg_alloc(order->num_slices + 1, sizeof *slices);
    bg_slicer_order join = {.slices = slices,
                            .num_slices = order->num_slices,
                            .schema = &chosen,
                            .max_bytes = order->max_bytes,
                            .destination =
                                bg_service_is_self(service, merge->peer) ? NULL : merge->peer,
                            .deadline = order->deadline,
                            .done = sliced,
                            .owner = merge};
    for (size_t i = 0; i < order->num_slices; i++) {
        const bg_shuffle_slice *slice = &order->slices[i];
        slices[i] = (bg_slice){.table = slice->body,
                               .selection = {.columns = columns.columns,
                                             .num_columns = columns.num_columns,
                                             .has_rows = true,
                                             .row_start = slice->start,
                                             .row_stop = slice->stop}};
        join.estimate += estimate_slice(&slices[i], slice->bytes);
    }
    /* A manifest is parsed in place, so it needs a copy that is aligned. */
    bg_bytes schema = bg_duplicate_bytes(order->spec->schema);
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder builder = {0};
    barge_status status = select_schema(schema, &columns, &builder, &merge->error);
    chosen = bg_schema_built(&builder);
    if (status == BARGE_OK &&
        place_result(service, order->device, &join, &merge->error) == BARGE_OK)
        merge->slicer = bg_slicer_start(service->store, &join);
    else
        bg_call_soon(service->loop, &merge->fail, fail);
    free((void *)schema.data);
}

void bg_merges_stop(bg_list *merges)
{
    BG_LIST_EACH (merge, merges, merging, link) {
        merge->node = NULL;
        if (merge->slicer)
            bg_slicer_cancel(merge->slicer);
    }
}
