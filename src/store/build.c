#include "store/build.h"

static void finish(bg_build *build)
{
    bg_item *item = build->item;
    if (build->is_cancelled)
        bg_error_set(&build->error, BARGE_INTERRUPTED, "the request was cancelled");
    if (build->error.status == BARGE_OK && build->manifest.size)
        build->error.status = bg_item_seal(item, bg_written(&build->manifest), &build->error);
    bg_writer_free(&build->manifest);
    build->item = NULL;
    if (build->error.status != BARGE_OK) {
        bg_item_unpin(item);
        item = NULL;
    }
    build->done(build, item);
}

static void finish_call(bg_call *call)
{
    finish(BG_CONTAINER(call, bg_build, call));
}

static void run_fill(bg_job *job)
{
    bg_build *build = BG_CONTAINER(job, bg_build, job);
    build->error.status =
        build->fill(build, bg_item_data(build->item), &build->manifest, &build->error);
}

static void filled(bg_job *job)
{
    finish(BG_CONTAINER(job, bg_build, job));
}

static void got_room(bg_room *room, bg_item *item, const barge_error *error)
{
    bg_build *build = BG_CONTAINER(room, bg_build, room);
    build->item = item;
    if (item) {
        bg_job_start(build->store->loop, &build->job, run_fill, filled);
    } else {
        build->error = *error;
        finish(build);
    }
}

static void ask_for_room(bg_build *build)
{
    build->room = (bg_room){build->need, build->deadline, got_room};
    bg_item *item = bg_room_try(build->store, &build->need);
    if (item)
        got_room(&build->room, item, NULL);
    else
        bg_room_ask(build->store, &build->room);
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
        ask_for_room(build);
}

void bg_build_start(bg_store *store, bg_build *build)
{
    build->store = store;
    if (build->plan)
        bg_job_start(store->loop, &build->job, run_plan, planned);
    else
        ask_for_room(build);
}

void bg_build_cancel(bg_build *build)
{
    build->is_cancelled = true;
    if (!build->room.link.list)
        return;
    bg_room_cancel(&build->room);
    bg_call_soon(build->store->loop, &build->call, finish_call);
}
