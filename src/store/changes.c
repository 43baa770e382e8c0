#include "store/changes.h"

#include "base/log.h"

#define RETRY_PERIOD (200 * BG_MILLISECOND)

static void start(bg_call *call);

static void move_all(bg_list *from, bg_list *to)
{
    BG_LIST_EACH (change, from, bg_change, link) {
        bg_list_remove(&change->link);
        bg_list_append(to, &change->link);
    }
}

static void run_commit(bg_job *job)
{
    bg_changes *changes = BG_CONTAINER(job, bg_changes, job);
    bool was_failing = changes->error.status != BARGE_OK;
    changes->error.status = bg_index_apply(changes->index, &changes->committing, &changes->error);
    if (changes->error.status != BARGE_OK && !was_failing)
        bg_log(BG_LOG_WARN, "index_failed", "%s", changes->error.message);
}

static void retry(bg_timer *timer)
{
    start(&BG_CONTAINER(timer, bg_changes, retry)->start);
}

static void report(bg_changes *changes, const barge_error *error)
{
    bool has_synced = false;
    BG_LIST_EACH (change, &changes->committing, bg_change, link) {
        bool is_removal =
            change->kind == BG_CHANGE_REMOVE_BODY || change->kind == BG_CHANGE_REMOVE_ENTRY;
        has_synced |= !error && bg_changes_entry(change);
        changes->num_removals -= !error && change->kind == BG_CHANGE_REMOVE_ENTRY;
        bg_list_remove(&change->link);
        if (error && is_removal)
            bg_list_append(&changes->overdue, &change->link);
        else
            change->done(change, error);
    }
    changes->num_syncs += has_synced;
    if (changes->waiting.count)
        bg_call_soon(changes->loop, &changes->start, start);
    else if (changes->overdue.count && !changes->is_stopping)
        bg_timer_start(changes->loop, &changes->retry, bg_after(RETRY_PERIOD), retry);
}

static void committed(bg_job *job)
{
    bg_changes *changes = BG_CONTAINER(job, bg_changes, job);
    report(changes, changes->error.status != BARGE_OK ? &changes->error : NULL);
}

static void start(bg_call *call)
{
    bg_changes *changes = BG_CONTAINER(call, bg_changes, start);
    if (changes->committing.count)
        return;
    bg_timer_stop(&changes->retry);
    move_all(&changes->overdue, &changes->committing);
    move_all(&changes->waiting, &changes->committing);
    BG_LIST_EACH (change, &changes->committing, bg_change, link)
        if (change->kind != BG_CHANGE_NOTHING) {
            bg_job_start(changes->loop, &changes->job, run_commit, committed);
            return;
        }
    report(changes, NULL);
}

void bg_changes_add(bg_changes *changes, bg_change *change)
{
    changes->num_removals += change->kind == BG_CHANGE_REMOVE_ENTRY;
    bg_list_append(&changes->waiting, &change->link);
    bg_call_soon(changes->loop, &changes->start, start);
}

static void release(bg_call *call)
{
    BG_LIST_EACH (change, &BG_CONTAINER(call, bg_changes, release)->unhindered, bg_change, link) {
        bg_list_remove(&change->link);
        change->done(change, NULL);
    }
}

void bg_changes_await_removals(bg_changes *changes, bg_change *change)
{
    if (changes->num_removals) {
        bg_changes_add(changes, change);
        return;
    }
    bg_list_append(&changes->unhindered, &change->link);
    bg_call_soon(changes->loop, &changes->release, release);
}

barge_status bg_changes_finish(bg_changes *changes, bg_list *more, barge_error *err)
{
    size_t num_overdue = changes->overdue.count, position = 0;
    if (!num_overdue && !more->count)
        return BARGE_OK;
    move_all(&changes->overdue, &changes->committing);
    move_all(more, &changes->committing);
    barge_status status = bg_index_apply(changes->index, &changes->committing, err);
    BG_LIST_EACH (change, &changes->committing, bg_change, link) {
        bg_list_remove(&change->link);
        if (position++ >= num_overdue)
            bg_list_append(more, &change->link);
        else if (status != BARGE_OK)
            bg_list_append(&changes->overdue, &change->link);
        else
            change->done(change, NULL);
    }
    return status;
}
