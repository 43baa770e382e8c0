/* The loads of one table run one after another, so that it comes back from a spill only once. */
#include "store/load.h"

#include "store/build.h"

struct bg_load {
    bg_load_order order;
    bg_build build;
    bg_stored_table *source;
    bg_reading *reading; /* while it copies */
    bg_link link;
    bg_call call;
    bool is_cancelled;
};

static void take_turn(bg_call *call);

bool bg_stored_is_at(const bg_stored_table *table, const bg_device *device, bool avoid_ipc)
{
    return !bg_stored_is_on_disk(table) && bg_stored_device(table) == device &&
           !(avoid_ipc && table->block && table->block->slab->mapping.sharing == BG_SHARE_IPC);
}

static void finish(bg_load *load, bg_stored_table *result)
{
    bg_stored_table *source = load->source;
    bg_list_remove(&load->link);
    bg_load *next = BG_ITEM(source->loads.first, bg_load, link);
    if (next && !next->reading)
        bg_call_soon(source->store->loop, &next->call, take_turn);
    bg_stored_release(source);
    load->order.done(load->order.owner, result, &load->build.error);
    free(load);
}

static barge_status copy_bytes(bg_build *build, uint8_t *data, bg_writer *manifest,
                               barge_error *err)
{
    bg_load *load = BG_CONTAINER(build, bg_load, build);
    bg_bytes bytes = load->source->manifest.bytes;
    bg_put_raw(manifest, bytes.data, bytes.size);
    return bg_reading_read(load->reading, 0, load->source->size, load->order.device, data, err);
}

/* Gives the copy's block to the spilled table, if nobody is using it where it is. */
static bg_stored_table *bring_home(bg_stored_table *source, bg_stored_table *copy)
{
    if (!copy || !copy->block || copy->home != source->home || source->pins || source->is_spilling)
        return copy;
    bg_stored_end_outbound(source);
    if (source->block)
        bg_block_free(source->block);
    source->block = copy->block;
    copy->block = NULL;
    bg_stored_unpin(copy);
    bg_stored_settle(bg_stored_pin(source));
    return source;
}

static void copied(bg_build *build, bg_stored_table *copy)
{
    bg_load *load = BG_CONTAINER(build, bg_load, build);
    bg_reading_close(load->reading);
    finish(load, bring_home(load->source, copy));
}

static void take_turn(bg_call *call)
{
    bg_load *load = BG_CONTAINER(call, bg_load, call);
    bg_stored_table *source = load->source;
    if (load->is_cancelled) {
        bg_error_set(&load->build.error, BARGE_INTERRUPTED, "the request was cancelled");
        finish(load, NULL);
    } else if (bg_stored_is_at(source, load->order.device, load->order.avoid_ipc)) {
        finish(load, bg_stored_pin(source));
    } else {
        load->reading = bg_reading_open(source);
        load->build = (bg_build){.reservation = {.device = load->order.device,
                                                 .deadline = load->order.deadline,
                                                 .is_optional = load->order.is_optional},
                                 .block.size = source->size,
                                 .fill = copy_bytes,
                                 .done = copied};
        bg_build_start(source->store, &load->build);
    }
}

bg_load *bg_load_start(bg_stored_table *table, const bg_load_order *order)
{
    bg_load *load = BG_NEW(bg_load);
    load->order = *order;
    load->source = bg_stored_retain(table);
    bg_list_append(&table->loads, &load->link);
    if (table->loads.count == 1)
        bg_call_soon(table->store->loop, &load->call, take_turn);
    return load;
}

void bg_load_cancel(bg_load *load)
{
    load->is_cancelled = true;
    if (load->reading)
        bg_build_cancel(&load->build);
    else
        bg_call_soon(load->source->store->loop, &load->call, take_turn);
}
