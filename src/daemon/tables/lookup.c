#include "daemon/tables/lookup.h"

#include <inttypes.h>

void bg_lookup_cancel(bg_lookup *lookup)
{
    bg_watch_stop(&lookup->watch);
    bg_timer_stop(&lookup->timer);
}

static void finish(bg_lookup *lookup, bg_entry *entry, const barge_error *error)
{
    bg_lookup_cancel(lookup);
    lookup->done(lookup, entry, error);
}

/* Returns whether the lookup has ended. */
static bool look(bg_lookup *lookup, const bg_name *name)
{
    const bg_fetch_request *request = lookup->request;
    bool is_get = request->mode == BG_FETCH_GET;
    bg_entry *entry =
        is_get ? bg_name_entry(name, request->version) : bg_name_oldest_unclaimed(name);
    if (entry && entry->claim != BG_CLAIM_EXCLUSIVE && entry->version > request->after) {
        finish(lookup, entry, NULL);
        return true;
    }
    if (entry || !is_get || !name || !request->version || request->version > name->last_version)
        return false;
    barge_error error;
    bg_error_set(&error, BARGE_DATA_LOST,
                 "version %" PRIu64 " of %s is gone: it was received, dropped or not kept",
                 request->version, bg_quote(request->name).text);
    finish(lookup, NULL, &error);
    return true;
}

static void changed(bg_watch *watch)
{
    look(BG_CONTAINER(watch, bg_lookup, watch), watch->name);
}

static void timed_out(bg_timer *timer)
{
    bg_lookup *lookup = BG_CONTAINER(timer, bg_lookup, timer);
    const bg_fetch_request *request = lookup->request;
    BG_SCOPED(bg_writer_free) bg_writer wanted = {0};
    if (request->mode == BG_FETCH_GET && request->version)
        bg_put_format(&wanted, "version %" PRIu64 " of", request->version);
    else if (request->after)
        bg_put_format(&wanted, "version after %" PRIu64 " of", request->after);
    else
        bg_put_format(&wanted, "table named");
    barge_error error;
    bg_error_set(&error, BARGE_TIMEOUT, "no %s %s came to %s within %.3g s", wanted.data,
                 bg_quote(request->name).text, bg_quote(lookup->service->settings.name).text,
                 (double)request->timeout / BG_SECOND);
    finish(lookup, NULL, &error);
}

void bg_lookup_start(bg_service *service, bg_lookup *lookup, const bg_fetch_request *request)
{
    lookup->service = service;
    lookup->request = request;
    if (look(lookup, bg_names_find(&service->names, request->name)))
        return;
    if (!request->timeout) {
        timed_out(&lookup->timer);
        return;
    }
    lookup->watch.changed = changed;
    bg_watch_start(&service->names, request->name, request->mode != BG_FETCH_GET, &lookup->watch);
    bg_timer_start(service->loop, &lookup->timer, bg_after(request->timeout), timed_out);
}
