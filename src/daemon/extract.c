#include "daemon/extract.h"

#include "pack/plan.h"

struct bg_extract {
    bg_extract_order order;
    bg_load load;
    bg_item *whole; /* pinned, while a part is packed from it */
    bg_build build;
    bg_source source, part;
    bg_plan *plan;
};

static void finish(bg_extract *extract, bg_item *item, const barge_error *error)
{
    bg_plan_free(extract->plan);
    bg_source_free(&extract->part);
    bg_source_free(&extract->source);
    bg_item_unpin(extract->whole);
    extract->order.done(extract->order.owner, item, error);
    free(extract);
}

static barge_status plan_part(bg_build *build, barge_error *err)
{
    bg_extract *extract = BG_CONTAINER(build, bg_extract, build);
    const bg_item *whole = extract->whole;
    extract->source.device = bg_item_device(whole);
    BG_TRY(bg_source_add_packed(&extract->source, &whole->manifest, bg_item_data(whole), 0,
                                UINT64_MAX, err));
    BG_TRY(bg_source_select(&extract->source, extract->order.selection, &extract->part, err));
    BG_TRY(bg_plan_create(&extract->part, &extract->plan, err));
    build->need.size = bg_plan_size(extract->plan);
    return BARGE_OK;
}

static barge_status pack_part(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err)
{
    bg_extract *extract = BG_CONTAINER(build, bg_extract, build);
    barge_status status = bg_plan_run(extract->plan, build->need.device, data, manifest, err);
    bg_plan_free(extract->plan);
    extract->plan = NULL;
    return status;
}

static void part_packed(bg_build *build, bg_item *item)
{
    finish(BG_CONTAINER(build, bg_extract, build), item, &build->error);
}

static void loaded(bg_load *load, bg_item *item)
{
    bg_extract *extract = BG_CONTAINER(load, bg_extract, load);
    if (!item || !extract->order.selection) {
        finish(extract, item, &load->build.error);
        return;
    }
    extract->whole = item;
    extract->build = (bg_build){
        .need = {.device = extract->order.device, .is_optional = extract->order.is_optional},
        .deadline = extract->order.deadline,
        .plan = plan_part,
        .fill = pack_part,
        .done = part_packed};
    bg_build_start(item->store, &extract->build);
}

bg_extract *bg_extract_start(bg_item *item, const bg_extract_order *order)
{
    bg_extract *extract = BG_NEW(bg_extract);
    extract->order = *order;
    extract->load =
        (bg_load){order->device, order->avoid_ipc, order->deadline, loaded, order->is_optional};
    /* A part is packed from wherever the whole is, so that only the part takes the device's room.
     */
    if (order->selection) {
        extract->load.device = bg_item_is_on_disk(item) ? bg_host() : bg_item_device(item);
        extract->load.avoid_ipc = false;
    }
    bg_load_start(&extract->load, item);
    return extract;
}

void bg_extract_cancel(bg_extract *extract)
{
    if (extract->whole)
        bg_build_cancel(&extract->build);
    else
        bg_load_cancel(&extract->load);
}
