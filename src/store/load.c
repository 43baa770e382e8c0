/* The loads of one item run one after another, so that it comes back from a spill only once. */
#include "store/build.h"

static void take_turn(bg_call *call);

bool bg_item_is_at(const bg_item *item, const bg_device *device, bool avoid_ipc)
{
    return !bg_item_is_on_disk(item) && bg_item_device(item) == device &&
           !(avoid_ipc && item->block && item->block->slab->mapping.sharing == BG_SHARE_IPC);
}

static void finish(bg_load *load, bg_item *result)
{
    bg_item *source = load->source;
    bg_list_remove(&load->link);
    bg_load *next = BG_ITEM(source->loads.first, bg_load, link);
    if (next && !next->is_building)
        bg_call_soon(source->store->loop, &next->call, take_turn);
    bg_item_release(source);
    load->done(load, result);
}

static barge_status copy_bytes(bg_build *build, uint8_t *data, bg_writer *manifest,
                               barge_error *err)
{
    bg_load *load = BG_CONTAINER(build, bg_load, build);
    bg_bytes bytes = load->source->manifest.bytes;
    bg_put_raw(manifest, bytes.data, bytes.size);
    return bg_reading_read(load->reading, 0, load->source->size, load->device, data, err);
}

/* Gives the copy's block to the spilled item, if nobody is using it where it is. */
static bg_item *bring_home(bg_item *source, bg_item *copy)
{
    if (!copy || !copy->block || copy->home != source->home || source->pins || source->is_spilling)
        return copy;
    bg_item_end_outbound(source);
    if (source->block)
        bg_block_free(source->block);
    source->block = copy->block;
    copy->block = NULL;
    bg_item_unpin(copy);
    bg_item_settle(bg_item_pin(source));
    return source;
}

static void copied(bg_build *build, bg_item *copy)
{
    bg_load *load = BG_CONTAINER(build, bg_load, build);
    bg_reading_close(load->reading);
    finish(load, bring_home(load->source, copy));
}

static void take_turn(bg_call *call)
{
    bg_load *load = BG_CONTAINER(call, bg_load, call);
    bg_item *source = load->source;
    if (load->is_cancelled) {
        bg_error_set(&load->build.error, BARGE_INTERRUPTED, "the request was cancelled");
        finish(load, NULL);
    } else if (bg_item_is_at(source, load->device, load->avoid_ipc)) {
        finish(load, bg_item_pin(source));
    } else {
        load->is_building = true;
        load->reading = bg_reading_open(source);
        load->build = (bg_build){.need = {.device = load->device,
                                          .size = source->size,
                                          .is_optional = load->is_optional},
                                 .deadline = load->deadline,
                                 .fill = copy_bytes,
                                 .done = copied};
        bg_build_start(source->store, &load->build);
    }
}

void bg_load_start(bg_load *load, bg_item *item)
{
    load->source = bg_item_retain(item);
    bg_list_append(&item->loads, &load->link);
    if (item->loads.count == 1)
        bg_call_soon(item->store->loop, &load->call, take_turn);
}

void bg_load_cancel(bg_load *load)
{
    load->is_cancelled = true;
    if (load->is_building)
        bg_build_cancel(&load->build);
    else
        bg_call_soon(load->source->store->loop, &load->call, take_turn);
}
