#include "store/build.h"

static void finish(bg_build *build)
{
    bg_stored_table *table = build->block.table;
    if (build->is_cancelled)
        bg_error_set(&build->error, BARGE_INTERRUPTED, "the request was cancelled");
    if (build->error.status == BARGE_OK && build->manifest.size)
        build->error.status = bg_stored_seal(table, bg_written(&build->manifest), &build->error);
    bg_writer_free(&build->manifest);
    if (build->error.status != BARGE_OK) {
        bg_stored_unpin(table);
        table = NULL;
    }
    build->done(build, table);
}

static void finish_call(bg_call *call)
{
    finish(BG_CONTAINER(call, bg_build, call));
}

static void run_fill(bg_job *job)
{
    bg_build *build = BG_CONTAINER(job, bg_build, job);
    build->error.status =
        build->fill(build, bg_stored_data(build->block.table), &build->manifest, &build->error);
}

static void filled(bg_job *job)
{
    finish(BG_CONTAINER(job, bg_build, job));
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    bg_build *build = BG_CONTAINER(reservation, bg_build, reservation);
    if (error) {
        build->error = *error;
        finish(build);
    } else {
        bg_job_start(build->store->loop, &build->job, run_fill, filled);
    }
}

static void run_plan(bg_job *job)
{
    bg_build *build = BG_CONTAINER(job, bg_build, job);
    build->error.status = build->plan(build, &build->error);
}

static void planned(bg_job *job)
{
    bg_build *build = BG_CONTAINER(job, bg_build, job);
    if (build->error.status != BARGE_OK || build->is_cancelled)
        finish(build);
    else
        bg_reservation_start(build->store, &build->reservation);
}

void bg_build_start(bg_store *store, bg_build *build)
{
    build->store = store;
    build->reservation.blocks = &build->block;
    build->reservation.num_blocks = 1;
    build->reservation.done = reserved;
    if (build->plan)
        bg_job_start(store->loop, &build->job, run_plan, planned);
    else
        bg_reservation_start(store, &build->reservation);
}

void bg_build_cancel(bg_build *build)
{
    build->is_cancelled = true;
    if (bg_reservation_cancel(&build->reservation))
        bg_call_soon(build->store->loop, &build->call, finish_call);
}
