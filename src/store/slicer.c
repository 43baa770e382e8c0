/* Slices that are not on the device that packs are first read into working memory. The others are
 * pinned while the result is planned and packed, but never while it waits for its reservation,
 * which may need them to spill. After such a wait the slicer starts over. */
#include "store/slicer.h"

#include "base/checked.h"
#include "pack/plan.h"
#include "pack/slice.h"

/* Each spilled table holds a descriptor while it is read. */
#define READS_AT_ONCE 32

typedef struct part {
    bg_slice slice; /* selects from `copy` if there is one */
    barge_table *copy;
    bg_reading *reading;
    const uint8_t *data; /* while it is pinned */
} part;

struct bg_slicer {
    bg_store *store;
    bg_slicer_order order;
    bg_schema_builder schema;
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
    part parts[];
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
    BG_EACH (each, slicer->parts, slicer->order.num_slices) {
        bg_reading_close(each->reading);
        each->reading = NULL;
    }
}

static void finish(bg_slicer *slicer)
{
    unpin_parts(slicer);
    BG_EACH (each, slicer->parts, slicer->order.num_slices) {
        bg_stored_release(each->slice.table);
        barge_table_release(each->copy);
    }
    bg_gate_leave(&slicer->pass);
    if (slicer->is_cancelled)
        bg_error_set(&slicer->error, BARGE_INTERRUPTED, "the request was cancelled");
    bool has_failed = slicer->error.status != BARGE_OK;
    if (has_failed)
        bg_stored_unpin(slicer->result.table);
    slicer->order.done(slicer->order.owner, has_failed ? NULL : slicer->result.table,
                       &slicer->error);
    bg_writer_free(&slicer->manifest);
    bg_schema_builder_free(&slicer->schema);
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

/* What is read has the size of the whole table, so a join cuts each slice out before the next. */
static barge_status read_part(const bg_slicer *slicer, part *each, barge_error *err)
{
    barge_selection *selection = &each->slice.selection;
    BG_TRY(bg_table_read_selection(each->slice.table->manifest.bytes, selection,
                                   bg_reading_read_to_host, each->reading, &each->copy, err));
    if (!slicer->order.schema)
        return BARGE_OK;
    barge_table *whole = each->copy;
    bg_source rows = {.device = bg_host()};
    each->copy = NULL;
    barge_status status =
        bg_source_add_selected(&rows, &whole->manifest, whole->storage.data, selection, err);
    if (status == BARGE_OK)
        status = bg_table_pack(&rows, slicer->source.device, &each->copy, err);
    bg_source_free(&rows);
    barge_table_release(whole);
    *selection =
        (barge_selection){.has_rows = true, .row_stop = selection->row_stop - selection->row_start};
    return status;
}

static void run_reads(bg_job *job)
{
    bg_slicer *slicer = BG_CONTAINER(job, bg_slicer, job);
    BG_EACH (each, slicer->parts, slicer->order.num_slices)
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

static bool is_left_out(const bg_slicer *slicer, const part *each)
{
    return slicer->order.schema &&
           each->slice.selection.row_stop == each->slice.selection.row_start;
}

static barge_status add_part(bg_source *source, const part *each, const barge_selection *selection,
                             barge_error *err)
{
    return bg_source_add_selected(
        source, each->copy ? &each->copy->manifest : &each->slice.table->manifest,
        each->copy ? each->copy->storage.data : each->data, selection, err);
}

static barge_status describe_selection(bg_slicer *slicer, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source whole = {.device = slicer->source.device};
    BG_TRY(add_part(&whole, slicer->parts, &(barge_selection){.row_stop = UINT64_MAX}, err));
    return bg_source_select(&whole, &slicer->parts->slice.selection, &slicer->source, err);
}

static barge_status describe_join(bg_slicer *slicer, barge_error *err)
{
    bg_schema schema = bg_schema_built(&slicer->schema);
    BG_TRY(bg_schema_copy(&slicer->source.fields, &schema, err));
    BG_EACH (each, slicer->parts, slicer->order.num_slices)
        if (!is_left_out(slicer, each))
            BG_TRY(add_part(&slicer->source, each, &each->slice.selection, err));
    return slicer->source.num_arrays ? BARGE_OK : bg_import_nothing(&slicer->source, err);
}

static barge_status make_plan(bg_slicer *slicer, barge_error *err)
{
    drop_plan(slicer);
    BG_TRY((slicer->order.schema ? describe_join : describe_selection)(slicer, err));
    return bg_plan_create_tied(&slicer->source, &slicer->plan, err);
}

/* Leaves the first `most` rows of a join, and returns how many there are. */
static uint64_t keep_rows(bg_slicer *slicer, uint64_t most)
{
    uint64_t kept = 0;
    BG_EACH (each, slicer->parts, slicer->order.num_slices) {
        barge_selection *rows = &each->slice.selection;
        rows->row_stop = rows->row_start + bg_min(rows->row_stop - rows->row_start, most - kept);
        kept += rows->row_stop - rows->row_start;
    }
    return kept;
}

static bool has_dictionary(bg_schema schema)
{
    for (uint32_t field = 0; field < schema.num_fields; field++)
        if (schema.fields[field].layout == BG_LAYOUT_DICTIONARY)
            return true;
    return false;
}

/* Rows differ in size, so a batch may turn out too large. It sheds rows until it fits, or until
 * that stops helping because its dictionaries are what is large. */
static barge_status plan_within_limit(bg_slicer *slicer, barge_error *err)
{
    BG_TRY(make_plan(slicer, err));
    uint64_t *max_bytes = &slicer->order.max_bytes, size = bg_plan_size(slicer->plan);
    uint64_t rows = *max_bytes ? keep_rows(slicer, UINT64_MAX) : 0;
    while (*max_bytes && size > *max_bytes && rows > 1) {
        double share = 0.9 * (double)*max_bytes / (double)size;
        rows = keep_rows(slicer, bg_max((uint64_t)((double)rows * (share < 0.5 ? 0.5 : share)), 1));
        BG_TRY(make_plan(slicer, err));
        uint64_t earlier = size;
        size = bg_plan_size(slicer->plan);
        if (size > earlier - earlier / 32 && has_dictionary(bg_schema_built(&slicer->schema)))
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
    const bg_stored_table *table = slicer->parts->slice.table;
    return slicer->parts->copy || bg_stored_is_on_disk(table) ? bg_host() : bg_stored_device(table);
}

static bool must_be_read(const bg_slicer *slicer, const part *each)
{
    const bg_stored_table *table = each->slice.table;
    return !each->copy && !is_left_out(slicer, each) &&
           (bg_stored_is_on_disk(table) || bg_stored_device(table) != slicer->source.device);
}

/* The gate lets a large read through alone, so this bounds the working memory that it may take. An
 * owner that has another way to serve the rows gives up sooner. */
static barge_status check_read_size(const bg_slicer *slicer, barge_error *err)
{
    const bg_arena *arena = bg_store_arena(slicer->store, slicer->source.device);
    uint64_t limit = bg_arena_limit(arena);
    if (slicer->order.estimate <= (slicer->order.is_optional ? limit / 2 : limit) ||
        slicer->order.schema || !must_be_read(slicer, slicer->parts))
        return BARGE_OK;
    if (slicer->order.is_optional)
        return bg_fail(err, BARGE_NO_SPACE, "no room to read so much of a spilled table");
    return bg_store_refuse_size(slicer->store, arena, "a read from disk", slicer->order.estimate,
                                err);
}

static void advance(bg_slicer *slicer)
{
    size_t reads = 0;
    slicer->source.device = packing_device(slicer);
    if (check_read_size(slicer, &slicer->error) != BARGE_OK) {
        finish(slicer);
        return;
    }
    BG_EACH (each, slicer->parts, slicer->order.num_slices) {
        if (reads == READS_AT_ONCE || !must_be_read(slicer, each))
            continue;
        /* A slicer that has its memory skips the gate. Those inside may be waiting for that very
         * memory, so if it queued behind them, none could go on. */
        if (!slicer->pass.gate && !slicer->result.table &&
            !bg_gate_enter(&slicer->store->reads, &slicer->pass, slicer->order.estimate,
                           slicer->order.deadline, passed_gate))
            return;
        each->reading = bg_reading_open(each->slice.table);
        reads++;
    }
    if (reads) {
        work(slicer, run_reads, parts_read);
        return;
    }
    BG_EACH (each, slicer->parts, slicer->order.num_slices) {
        if (each->copy || is_left_out(slicer, each))
            continue;
        each->reading = bg_reading_open(each->slice.table);
        each->data = bg_stored_data(each->slice.table);
    }
    work(slicer, run_plan, planned);
}

static void begin(bg_call *call)
{
    bg_slicer *slicer = BG_CONTAINER(call, bg_slicer, call);
    if (slicer->error.status != BARGE_OK || slicer->is_cancelled)
        finish(slicer);
    else
        advance(slicer);
}

bg_slicer *bg_slicer_start(bg_store *store, const bg_slicer_order *order)
{
    bg_slicer *slicer = bg_alloc(1, sizeof *slicer + order->num_slices * sizeof(part));
    slicer->store = store;
    slicer->order = *order;
    if (order->schema)
        slicer->error.status = bg_schema_copy(&slicer->schema, order->schema, &slicer->error);
    for (size_t i = 0; i < order->num_slices; i++) {
        slicer->parts[i].slice = order->slices[i];
        const bg_stored_table *table = bg_stored_retain(order->slices[i].table);
        if (table->damage)
            bg_error_set(&slicer->error, BARGE_DATA_LOST, "%s", table->damage);
    }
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
    bg_call_soon(slicer->store->loop, &slicer->call, begin);
}
