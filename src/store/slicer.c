/* Slices that are not on the device that packs are first read into working memory. The others are
 * pinned while the result is planned and packed, but never while it waits for its reservation,
 * which may need them to spill. After such a wait the slicer starts over. */
#include "store/slicer.h"

#include "base/checked.h"
#include "pack/apart.h"
#include "pack/plan.h"
#include "pack/slice.h"
#include "store/join.h"

/* Each spilled table holds a descriptor while it is read. */
#define READS_AT_ONCE 32
/* A merge that weighs less needs no place at the gate. */
#define LIGHT_MERGE BG_MIB
/* About what pruning takes for each row of the slice that it reads, in lists of row numbers. */
#define ROW_WEIGHT 32

struct bg_slicer {
    bg_store *store;
    bg_slicer_order order;
    bg_join join; /* a single selection uses only its one part */
    bg_source source;
    bg_plan *plan;
    bg_pass pass;
    bg_reservation reservation;
    bg_reserved result;
    bg_writer manifest;
    bg_job job;
    bg_call call;
    bool is_working, is_cancelled;
    barge_error error;
};

static void drop_plan(bg_slicer *slicer)
{
    bg_plan_free(slicer->plan);
    slicer->plan = NULL;
    bg_source_free(&slicer->source);
}

static void unpin_parts(bg_slicer *slicer)
{
    drop_plan(slicer);
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts) {
        bg_reading_close(each->reading);
        each->reading = NULL;
    }
}

static void finish(bg_slicer *slicer)
{
    unpin_parts(slicer);
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts)
        bg_stored_release(each->whole);
    bg_join_free(&slicer->join);
    bg_gate_leave(&slicer->pass);
    if (slicer->is_cancelled)
        bg_error_set(&slicer->error, BARGE_INTERRUPTED, "the request was cancelled");
    bool has_failed = slicer->error.status != BARGE_OK;
    if (has_failed)
        bg_stored_unpin(slicer->result.table);
    slicer->order.done(slicer->order.owner, has_failed ? NULL : slicer->result.table,
                       &slicer->error);
    bg_writer_free(&slicer->manifest);
    free(slicer);
}

static void work(bg_slicer *slicer, void (*run)(bg_job *job), void (*done)(bg_job *job))
{
    slicer->is_working = true;
    bg_job_start(slicer->store->loop, &slicer->job, run, done);
}

/* The slicer whose job has ended, or NULL if that was its end too. */
static bg_slicer *resume(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    slicer->is_working = false;
    if (slicer->error.status == BARGE_OK && !slicer->is_cancelled)
        return slicer;
    finish(slicer);
    return NULL;
}

static void advance(bg_slicer *slicer);

static barge_status read_part(bg_slicer *slicer, bg_part *each, barge_error *err)
{
    if (slicer->order.schema)
        return bg_join_read(&slicer->join, each, err);
    return bg_table_read_selection(each->table->manifest.bytes, &each->selection,
                                   bg_reading_read_to_host, each->reading, &each->copy, err);
}

static void run_reads(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts)
        if (each->reading && slicer->error.status == BARGE_OK)
            slicer->error.status = read_part(slicer, each, &slicer->error);
}

static void parts_read(bg_job *job)
{
    bg_slicer *slicer = resume(job);
    if (!slicer)
        return;
    unpin_parts(slicer);
    advance(slicer);
}

static bool is_left_out(const bg_slicer *slicer, const bg_part *each)
{
    return slicer->order.schema && bg_part_is_empty(each);
}

static barge_status describe_selection(bg_slicer *slicer, barge_error *err)
{
    const bg_part *only = slicer->join.parts;
    BG_SCOPED(bg_source_free) bg_source whole = {.device = slicer->source.device};
    BG_TRY(bg_source_add_packed(&whole, &only->table->manifest,
                                only->copy ? only->copy->storage.data : only->data, 0, UINT64_MAX,
                                err));
    return bg_source_select(&whole, &only->selection, &slicer->source, err);
}

static barge_status make_plan(bg_slicer *slicer, barge_error *err)
{
    drop_plan(slicer);
    BG_TRY(slicer->order.schema ? bg_join_describe(&slicer->join, &slicer->source, err)
                                : describe_selection(slicer, err));
    return bg_plan_create_tied(&slicer->source, &slicer->plan, err);
}

static bool has_dictionary(const bg_slicer *slicer)
{
    bg_schema schema = bg_schema_built(&slicer->join.schema);
    return bg_next_dictionary(&schema, 0) < schema.num_fields;
}

/* Rows differ in size, so a batch may turn out too large. It sheds rows until it fits, or until
 * that stops helping because its dictionaries are what is large. */
static barge_status plan_within_limit(bg_slicer *slicer, barge_error *err)
{
    BG_TRY(make_plan(slicer, err));
    uint64_t *max_bytes = &slicer->order.max_bytes, size = bg_plan_size(slicer->plan);
    uint64_t rows = *max_bytes ? bg_join_keep_rows(&slicer->join, UINT64_MAX) : 0;
    while (*max_bytes && size > *max_bytes && rows > 1) {
        double share = 0.9 * (double)*max_bytes / (double)size;
        rows = bg_join_keep_rows(&slicer->join,
                                 bg_max((uint64_t)((double)rows * (share < 0.5 ? 0.5 : share)), 1));
        BG_TRY(make_plan(slicer, err));
        uint64_t earlier = size;
        size = bg_plan_size(slicer->plan);
        if (size > earlier - earlier / 32 && has_dictionary(slicer))
            *max_bytes = 0;
    }
    return BARGE_OK;
}

static void run_plan(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    slicer->error.status = plan_within_limit(slicer, &slicer->error);
}

static void run_fill(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    slicer->error.status =
        bg_plan_run(slicer->plan, slicer->order.device, bg_stored_data(slicer->result.table),
                    &slicer->manifest, &slicer->error);
    drop_plan(slicer);
}

static void filled(bg_job *job)
{
    bg_slicer *slicer = resume(job);
    if (!slicer)
        return;
    slicer->error.status =
        bg_stored_seal(slicer->result.table, bg_written(&slicer->manifest), &slicer->error);
    finish(slicer);
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    bg_slicer *slicer = BG_CONTAINER(reservation, bg_slicer, reservation);
    if (error) {
        slicer->error = *error;
        finish(slicer);
    } else if (slicer->plan) {
        work(slicer, run_fill, filled);
    } else {
        advance(slicer);
    }
}

static void planned(bg_job *job)
{
    bg_slicer *slicer = resume(job);
    if (!slicer)
        return;
    if (slicer->result.table && slicer->result.size == bg_plan_size(slicer->plan)) {
        work(slicer, run_fill, filled);
        return;
    }
    bg_stored_unpin(slicer->result.table);
    slicer->result.size = bg_plan_size(slicer->plan);
    if (bg_reservation_start(slicer->store, &slicer->reservation))
        unpin_parts(slicer);
}

static void passed_gate(bg_pass *pass, bool is_admitted)
{
    bg_slicer *slicer = BG_CONTAINER(pass, bg_slicer, pass);
    if (is_admitted) {
        advance(slicer);
        return;
    }
    /* Whoever can do without the slicer does so, as when memory is short. */
    bg_error_set(&slicer->error, slicer->order.is_optional ? BARGE_NO_SPACE : BARGE_TIMEOUT,
                 "timed out behind other reads of spilled pieces");
    finish(slicer);
}

/* A selection is packed from wherever its table is, so that only the result crosses to the device.
 * A join needs all of its slices in one place. */
static bg_device *packing_device(const bg_slicer *slicer)
{
    if (slicer->order.schema)
        return slicer->order.device;
    const bg_stored_table *table = slicer->join.parts->table;
    return slicer->join.parts->copy || bg_stored_is_on_disk(table) ? bg_host()
                                                                   : bg_stored_device(table);
}

static bool is_settled(const bg_slicer *slicer, const bg_part *each)
{
    return each->copy || each->dictionary_copy || is_left_out(slicer, each);
}

static bool must_be_read(const bg_slicer *slicer, const bg_part *each)
{
    return !is_settled(slicer, each) &&
           (slicer->join.is_pruned || bg_stored_is_on_disk(each->table) ||
            bg_stored_device(each->table) != slicer->source.device);
}

/* The gate lets a large read through alone, so this bounds the working memory that it may take. An
 * owner that has another way to serve the rows gives up sooner. */
static barge_status check_read_size(const bg_slicer *slicer, barge_error *err)
{
    const bg_arena *arena = bg_store_arena(slicer->store, slicer->source.device);
    uint64_t limit = bg_arena_limit(arena);
    if (slicer->order.estimate <= (slicer->order.is_optional ? limit / 2 : limit) ||
        slicer->order.schema || !must_be_read(slicer, slicer->join.parts))
        return BARGE_OK;
    if (slicer->order.is_optional)
        return bg_fail(err, BARGE_NO_SPACE, "no room to read so much of a spilled table");
    return bg_store_refuse_size(slicer->store, arena, "a read from disk", slicer->order.estimate,
                                err);
}

/* About what the slicer takes beside its result. What pruning takes is not known before, so it has
 * the gate to itself. */
static uint64_t working_bytes(const bg_slicer *slicer)
{
    uint64_t bytes = slicer->order.estimate + slicer->join.merge_weight;
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts)
        bytes += must_be_read(slicer, each) ? each->dictionary.size : 0;
    return slicer->join.is_pruned ? bg_max(bytes, slicer->store->reads.limit) : bytes;
}

/* False if it has to wait. A slicer that has its memory skips the gate. Those inside may be waiting
 * for that very memory, so if it queued behind them, none could go on. */
static bool pass_gate(bg_slicer *slicer)
{
    return slicer->pass.gate || slicer->result.table ||
           bg_gate_enter(&slicer->store->reads, &slicer->pass, working_bytes(slicer),
                         slicer->order.deadline, passed_gate);
}

static void advance(bg_slicer *slicer)
{
    size_t reads = 0;
    slicer->source.device = packing_device(slicer);
    if (check_read_size(slicer, &slicer->error) != BARGE_OK) {
        finish(slicer);
        return;
    }
    if (slicer->join.merge_weight > LIGHT_MERGE && !pass_gate(slicer))
        return;
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts) {
        if (reads == READS_AT_ONCE || !must_be_read(slicer, each))
            continue;
        if (!pass_gate(slicer))
            return;
        each->reading = bg_reading_open(each->table);
        reads++;
    }
    if (reads) {
        work(slicer, run_reads, parts_read);
        return;
    }
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts) {
        if (is_settled(slicer, each))
            continue;
        each->reading = bg_reading_open(each->table);
        each->data = bg_stored_data(each->table);
    }
    work(slicer, run_plan, planned);
}

static void run_survey(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    slicer->error.status = bg_join_survey(&slicer->join, &slicer->error);
}

/* Which dictionaries are equal decides what the result has, so that must be known first. */
static void survey(bg_slicer *slicer)
{
    BG_EACH (each, slicer->join.parts, slicer->join.num_parts) {
        if (each->whole->is_comparing) {
            bg_list_append(&each->whole->after_writing, &slicer->call.link);
            return;
        }
    }
    work(slicer, run_survey, parts_read);
}

static void begin(bg_call *call)
{
    bg_slicer *slicer = BG_CONTAINER(call, bg_slicer, call);
    if (slicer->error.status != BARGE_OK || slicer->is_cancelled)
        finish(slicer);
    else if (has_dictionary(slicer))
        survey(slicer);
    else
        advance(slicer);
}

/* A long slice that may be pruned becomes several parts, each within the budget. */
static uint64_t most_rows_of_a_part(const bg_slicer *slicer)
{
    bool may_be_pruned = slicer->error.status == BARGE_OK && has_dictionary(slicer);
    return may_be_pruned ? bg_max(slicer->join.budget, LIGHT_MERGE) / ROW_WEIGHT : UINT64_MAX;
}

/* Rows that take no bytes, as in runs, add none. */
static uint64_t count_parts(const bg_slice *slice, uint64_t most_rows)
{
    uint64_t rows = slice->selection.row_stop - slice->selection.row_start;
    return bg_min(rows, slice->table->size) / most_rows + 1;
}

static void add_parts(bg_slicer *slicer, const bg_slice *slice, uint64_t count)
{
    barge_selection rest = slice->selection;
    for (uint64_t left = count; left; left--) {
        bg_stored_table *table = bg_stored_retain(slice->table);
        bg_part *part = &slicer->join.parts[slicer->join.num_parts++];
        *part = (bg_part){.table = table, .whole = table, .selection = rest};
        rest.row_start += (rest.row_stop - rest.row_start) / left;
        part->selection.row_stop = rest.row_start;
    }
}

static void take_slices(bg_slicer *slicer, const bg_slice *slices, size_t num_slices)
{
    uint64_t most_rows = most_rows_of_a_part(slicer);
    size_t num_parts = 0;
    BG_EACH (slice, slices, num_slices)
        num_parts += count_parts(slice, most_rows);
    slicer->join.parts = bg_alloc(num_parts + 1, sizeof(bg_part));
    BG_EACH (slice, slices, num_slices) {
        add_parts(slicer, slice, count_parts(slice, most_rows));
        if (slice->table->damage)
            bg_error_set(&slicer->error, BARGE_DATA_LOST, "%s", slice->table->damage);
    }
}

bg_slicer *bg_slicer_start(bg_store *store, const bg_slicer_order *order)
{
    bg_slicer *slicer = BG_NEW(bg_slicer);
    slicer->store = store;
    slicer->order = *order;
    slicer->join = (bg_join){.device = order->device,
                             .budget = bg_min(bg_store_batch_limit(store, bg_host()),
                                              bg_store_batch_limit(store, order->device)),
                             .max_bytes = order->max_bytes,
                             .limit = bg_arena_limit(bg_store_arena(store, order->device))};
    if (order->schema)
        slicer->error.status = bg_schema_copy(&slicer->join.schema, order->schema, &slicer->error);
    take_slices(slicer, order->slices, order->num_slices);
    slicer->result = (bg_reserved){.sharing = order->sharing, .destination = order->destination};
    slicer->reservation = (bg_reservation){.device = order->device,
                                           .blocks = &slicer->result,
                                           .num_blocks = 1,
                                           .deadline = order->deadline,
                                           .is_optional = order->is_optional,
                                           .done = reserved};
    bg_call_soon(store->loop, &slicer->call, begin);
    return slicer;
}

bg_slicer *bg_slicer_select(bg_stored_table *table, const barge_selection *selection,
                            bg_slicer_order order)
{
    uint64_t rows = bg_stored_is_sealed(table) ? table->manifest.nodes[0].length : 0;
    uint64_t wanted = selection->row_stop - selection->row_start;
    order.slices = &(bg_slice){.table = table, .selection = *selection};
    order.num_slices = 1;
    order.estimate = table->size;
    if (selection->has_rows && wanted < rows)
        order.estimate = (uint64_t)((double)table->size * (double)wanted / (double)rows);
    return bg_slicer_start(table->store, &order);
}

uint64_t bg_slicer_column_bytes(const bg_stored_table *table, const barge_selection *selection)
{
    const bg_manifest *manifest = &table->manifest;
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder chosen = {0};
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    barge_error error;
    if (!selection->columns || !bg_stored_is_sealed(table) ||
        bg_schema_select(&manifest->schema, selection->columns, selection->num_columns, &chosen,
                         &origins, &error) != BARGE_OK)
        return table->size;
    uint64_t kept = 0;
    BG_EACH (field, origins, bg_schema_built(&chosen).num_fields)
        for (uint32_t slot = 0; slot < manifest->nodes[*field].num_extents; slot++)
            kept += bg_aligned(bg_field_extent(manifest, *field, slot).size, BG_ALIGNMENT);
    return bg_min(kept, table->size);
}

bool bg_slicer_sheds_most(const bg_stored_table *table, const barge_selection *selection)
{
    return table->size && bg_slicer_column_bytes(table, selection) <= table->size / 2;
}

void bg_slicer_cancel(bg_slicer *slicer)
{
    slicer->is_cancelled = true;
    if (slicer->is_working)
        return;
    bg_gate_leave(&slicer->pass);
    bg_reservation_cancel(&slicer->reservation);
    bg_call_cancel(&slicer->call);
    bg_call_soon(slicer->store->loop, &slicer->call, begin);
}
