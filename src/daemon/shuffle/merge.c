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

static barge_status parse_schema(bg_bytes bytes, bg_manifest *empty, barge_error *err)
{
    BG_TRY(bg_manifest_parse(bytes, empty, err));
    if (empty->kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT, "the shuffle's schema is not a table's");
    return BARGE_OK;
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
    bg_manifest empty;
    BG_SCOPED(bg_free_at) bg_slice *slices = bg_alloc(order->num_slices + 1, sizeof *slices);
    bg_slicer_order join = {.slices = slices,
                            .num_slices = order->num_slices,
                            .schema = &empty.schema,
                            .max_bytes = order->max_bytes,
                            .destination =
                                bg_service_is_self(service, merge->peer) ? NULL : merge->peer,
                            .deadline = order->deadline,
                            .done = sliced,
                            .owner = merge};
    for (size_t i = 0; i < order->num_slices; i++) {
        const bg_shuffle_slice *slice = &order->slices[i];
        slices[i] = (bg_slice){
            .table = slice->body,
            .selection = {.has_rows = true, .row_start = slice->start, .row_stop = slice->stop}};
        join.estimate += bg_min(slice->bytes, slices[i].table->size);
    }
    /* A manifest is parsed in place, so it needs a copy that is aligned. */
    bg_bytes schema = bg_duplicate_bytes(order->spec->schema);
    if (parse_schema(schema, &empty, &merge->error) == BARGE_OK &&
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
