/* Joining a partition's pieces into one item, off the loop.
 *
 * Pieces that have left the device are first fetched as small copies. The others are pinned while
 * the join is planned and run, but never while it waits for room, which they may have to make. */
#include "daemon/shuffle.h"

#include "base/checked.h"
#include "pack/plan.h"
#include "pack/table.h"

/* Each spilled piece holds a descriptor while it is fetched. */
#define FETCHES_AT_ONCE 32

typedef struct part {
    bg_item *item;
    uint64_t start, stop; /* in `copy` if there is one */
    barge_table *copy;
    bg_reading *reading;
    const uint8_t *data; /* while it is pinned on the device */
} part;

typedef struct merge {
    bg_shuffler *shuffler;
    bg_link link;
    char *peer;
    bg_note answer;
    uint32_t partition;
    uint64_t max_bytes, estimate;
    bg_manifest empty; /* over its own copy of the bytes */
    part *parts;
    size_t num_parts;
    bg_source source;
    bg_plan *plan;
    bg_room room;
    bg_item *result;
    bg_writer manifest;
    bg_pass pass;
    bg_job job;
    bg_call start;
    bool is_working;
    barge_error error;
} merge;

static void close_parts(merge *join)
{
    bg_plan_free(join->plan);
    join->plan = NULL;
    bg_source_free(&join->source);
    for (part *each = join->parts; each < join->parts + join->num_parts; each++) {
        bg_reading_close(each->reading);
        each->reading = NULL;
    }
}

static void finish(merge *join)
{
    close_parts(join);
    for (part *each = join->parts; each < join->parts + join->num_parts; each++) {
        bg_item_release(each->item);
        barge_table_release(each->copy);
    }
    bool failed = join->error.status != BARGE_OK;
    if (failed)
        bg_explain(&join->error, join->error.status, "partition %u", join->partition);
    if (join->shuffler->node) {
        bg_shuffle_answer(join->shuffler->node, join->peer, &join->answer, join->result,
                          failed ? &join->error : NULL);
        if (failed)
            bg_daemon_check_devices(join->shuffler->daemon);
    }
    bg_list_remove(&join->link);
    bg_call_cancel(&join->start);
    bg_gate_leave(&join->pass);
    bg_room_cancel(&join->room);
    bg_item_unpin(join->result);
    bg_writer_free(&join->manifest);
    free((void *)join->empty.bytes.data);
    free(join->parts);
    free(join->peer);
    free(join);
}

static void work(merge *join, void (*run)(bg_job *job), void (*done)(bg_job *job))
{
    join->is_working = true;
    bg_job_start(join->shuffler->daemon->loop, &join->job, run, done);
}

/* The merge whose job has ended, or NULL if that was its end too. */
static merge *resume(bg_job *job)
{
    merge *join = BG_CONTAINER(job, merge, job);
    join->is_working = false;
    if (join->error.status == BARGE_OK && join->shuffler->node)
        return join;
    finish(join);
    return NULL;
}

static void advance(merge *join);

static void run_fetch(bg_job *job)
{
    merge *join = BG_CONTAINER(job, merge, job);
    for (part *each = join->parts; each < join->parts + join->num_parts; each++) {
        if (!each->reading)
            continue;
        join->error.status =
            bg_fetch_rows(each->reading, &each->item->manifest, each->start, each->stop,
                          join->source.device, &each->copy, &join->error);
        if (join->error.status != BARGE_OK)
            return;
        each->stop -= each->start;
        each->start = 0;
    }
}

static void fetched(bg_job *job)
{
    merge *join = resume(job);
    if (!join)
        return;
    close_parts(join);
    advance(join);
}

static barge_status make_plan(merge *join, barge_error *err)
{
    bg_plan_free(join->plan);
    join->plan = NULL;
    bg_source_free(&join->source);
    bg_schema_copy(&join->source.fields, &join->empty.schema);
    for (const part *each = join->parts; each < join->parts + join->num_parts; each++)
        if (each->stop > each->start)
            BG_TRY(bg_source_add_packed(
                &join->source, each->copy ? &each->copy->manifest : &each->item->manifest,
                each->copy ? each->copy->storage.data : each->data, each->start, each->stop, err));
    if (join->source.num_arrays == 0)
        BG_TRY(bg_import_nothing(&join->source, err));
    return bg_plan_create(&join->source, &join->plan, err);
}

/* Leaves the first `most` rows, and returns how many there are. */
static uint64_t keep_rows(merge *join, uint64_t most)
{
    uint64_t rows = 0;
    for (part *each = join->parts; each < join->parts + join->num_parts; each++) {
        each->stop = each->start + bg_min(each->stop - each->start, most - rows);
        rows += each->stop - each->start;
    }
    return rows;
}

static bool has_dictionary(const bg_schema *schema)
{
    for (uint32_t field = 0; field < schema->num_fields; field++)
        if (schema->fields[field].layout == BG_LAYOUT_DICTIONARY)
            return true;
    return false;
}

/* Rows differ in size, so a batch may turn out too large. It sheds rows until it fits, or until
 * that stops helping because its dictionaries are what is large. */
static barge_status plan_within_limit(merge *join, barge_error *err)
{
    BG_TRY(make_plan(join, err));
    uint64_t rows = keep_rows(join, UINT64_MAX), size = bg_plan_size(join->plan);
    while (join->max_bytes && size > join->max_bytes && rows > 1) {
        double share = 0.9 * (double)join->max_bytes / (double)size;
        rows = keep_rows(join, bg_max((uint64_t)((double)rows * (share < 0.5 ? 0.5 : share)), 1));
        BG_TRY(make_plan(join, err));
        uint64_t earlier = size;
        size = bg_plan_size(join->plan);
        if (size > earlier - earlier / 32 && has_dictionary(&join->empty.schema))
            join->max_bytes = 0;
    }
    return BARGE_OK;
}

static void run_plan(bg_job *job)
{
    merge *join = BG_CONTAINER(job, merge, job);
    join->error.status = plan_within_limit(join, &join->error);
}

static void run_fill(bg_job *job)
{
    merge *join = BG_CONTAINER(job, merge, job);
    join->error.status = bg_plan_run(join->plan, join->source.device, bg_item_data(join->result),
                                     &join->manifest, &join->error);
}

static void filled(bg_job *job)
{
    merge *join = resume(job);
    if (!join)
        return;
    join->error.status = bg_item_seal(join->result, bg_written(&join->manifest), &join->error);
    finish(join);
}

static void got_room(bg_room *room, bg_item *item, const barge_error *error)
{
    merge *join = BG_CONTAINER(room, merge, room);
    join->result = item;
    if (item) {
        advance(join);
        return;
    }
    bg_error_set(&join->error, error->status, "%s%s", error->message,
                 join->max_bytes ? "" : ", or read it in batches");
    finish(join);
}

static void planned(bg_job *job)
{
    merge *join = resume(job);
    if (!join)
        return;
    bg_store *store = join->shuffler->daemon->store;
    join->room.need.size = bg_plan_size(join->plan);
    if (!join->result || join->result->size != join->room.need.size) {
        bg_item_unpin(join->result);
        join->result = bg_room_try(store, &join->room.need);
    }
    if (join->result) {
        work(join, run_fill, filled);
        return;
    }
    close_parts(join);
    bg_room_ask(store, &join->room);
}

static void passed_gate(bg_pass *pass, bool is_admitted)
{
    merge *join = BG_CONTAINER(pass, merge, pass);
    if (is_admitted) {
        advance(join);
        return;
    }
    bg_error_set(&join->error, BARGE_TIMEOUT, "timed out behind other reads of spilled pieces");
    finish(join);
}

static bool needs_fetch(const merge *join, const part *each)
{
    return !each->copy && each->stop > each->start &&
           (bg_item_is_on_disk(each->item) || bg_item_device(each->item) != join->source.device);
}

static void advance(merge *join)
{
    size_t fetches = 0;
    part *end = join->parts + join->num_parts;
    for (part *each = join->parts; each < end && fetches < FETCHES_AT_ONCE; each++) {
        if (!needs_fetch(join, each))
            continue;
        /* Whoever has room must not wait for those who wait for room. */
        if (!join->pass.gate && !join->result &&
            !bg_gate_enter(&join->shuffler->merge_gate, &join->pass, join->estimate,
                           join->room.deadline, passed_gate))
            return;
        each->reading = bg_reading_open(each->item);
        fetches++;
    }
    if (fetches) {
        work(join, run_fetch, fetched);
        return;
    }
    for (part *each = join->parts; each < end; each++) {
        if (each->copy || each->stop == each->start)
            continue;
        each->reading = bg_reading_open(each->item);
        each->data = bg_item_data(each->item);
    }
    work(join, run_plan, planned);
}

static void start(bg_call *call)
{
    merge *join = BG_CONTAINER(call, merge, start);
    if (join->error.status == BARGE_OK)
        advance(join);
    else
        finish(join);
}

static barge_status prepare(merge *join, const bg_shuffle_order *order, barge_error *err)
{
    const bg_daemon *daemon = join->shuffler->daemon;
    bg_bytes schema = {bg_duplicate(order->spec->schema.data, order->spec->schema.size),
                       order->spec->schema.size};
    join->empty.bytes = schema;
    BG_TRY(bg_manifest_parse(schema, &join->empty, err));
    if (join->empty.kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT, "the shuffle's schema is not a table's");
    BG_TRY(bg_store_match_device(daemon->store, order->device, &join->source.device, err));
    bg_device *device = join->source.device;
    uint64_t limit = bg_arena_limit(bg_store_arena(daemon->store, device));
    if (join->estimate > limit)
        return bg_fail(err, BARGE_NO_SPACE,
                       "its %s can never fit in the %s of node %s; read it in batches",
                       bg_size_text(join->estimate).text, bg_size_text(limit).text,
                       bg_quote(daemon->settings.name).text);
    const char *peer = bg_daemon_is_self(daemon, join->peer) ? NULL : join->peer;
    join->room = (bg_room){{device, bg_daemon_sharing(daemon, device, peer, false), 0, peer},
                           order->deadline,
                           got_room};
    return BARGE_OK;
}

void bg_merge_start(bg_shuffler *shuffler, const bg_shuffle_order *order)
{
    merge *join = BG_NEW(merge);
    join->shuffler = shuffler;
    join->peer = bg_duplicate_text(order->peer);
    join->answer = order->answer;
    join->partition = order->partition;
    join->max_bytes = order->max_bytes;
    join->parts = bg_alloc(order->num_slices + 1, sizeof *join->parts);
    for (; join->num_parts < order->num_slices; join->num_parts++) {
        const bg_shuffle_slice *slice = &order->slices[join->num_parts];
        bg_item *item = bg_item_retain(slice->body);
        join->parts[join->num_parts] = (part){item, slice->start, slice->stop};
        join->estimate += bg_min(slice->bytes, item->size);
    }
    join->error.status = prepare(join, order, &join->error);
    bg_list_append(&shuffler->merges, &join->link);
    bg_call_soon(shuffler->daemon->loop, &join->start, start);
}

void bg_merges_stop(bg_shuffler *shuffler)
{
    BG_LIST_EACH (join, &shuffler->merges, merge, link)
        if (!join->is_working)
            finish(join);
}
