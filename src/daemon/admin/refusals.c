#include "daemon/admin/refusals.h"

#include "base/log.h"
#include "wire/report.h"

#include <inttypes.h>
#include <stdio.h>

#define LOG_INTERVAL (10 * BG_SECOND)
/* For so long the stats carry the last refusal, and so `barge doctor` and `barge top` warn. */
#define WARNING_TIME (300 * BG_SECOND)

static const char *const limit_names[BG_NUM_LIMITS] = {
    [BG_LIMIT_HOST_MEMORY] = "host_memory", [BG_LIMIT_GPU_MEMORY] = "gpu_memory",
    [BG_LIMIT_SPILL] = "spill_limit",       [BG_LIMIT_DISK] = "disk",
    [BG_LIMIT_PEERS] = "peer_share",        [BG_LIMIT_LEASES] = "leases",
    [BG_LIMIT_RECORDS] = "records",         [BG_LIMIT_SYSTEM] = "system",
};

static const char *find_largest(void *owner, const bg_arena *arena, bg_limit limit)
{
    return bg_largest_text(&((bg_refusals *)owner)->largest, arena, limit);
}

static void refused(void *owner, bg_limit limit, const barge_error *error)
{
    bg_refusals *refusals = owner;
    struct bg_limit_refusals *own = &refusals->by_limit[limit];
    own->total++;
    refusals->last_limit = limit;
    refusals->last_at = bg_now();
    refusals->last = *error;
    if (refusals->last_at < own->next_log)
        return;
    bg_log(BG_LOG_WARN, "no_space", "%s, %" PRIu64 " refused since the last such line: %s",
           limit_names[limit], own->total - own->logged, error->message);
    own->logged = own->total;
    own->next_log = refusals->last_at + LOG_INTERVAL;
}

bg_refusal_events bg_refusals_events(bg_refusals *refusals)
{
    return (bg_refusal_events){.owner = refusals, .largest = find_largest, .refused = refused};
}

void bg_refusals_report(const bg_refusals *refusals, bg_writer *out)
{
    uint64_t total = 0;
    for (int limit = 0; limit < BG_NUM_LIMITS; limit++) {
        char key[48];
        snprintf(key, sizeof key, "no_space_%s_total", limit_names[limit]);
        bg_report_integer(out, key, refusals->by_limit[limit].total);
        total += refusals->by_limit[limit].total;
    }
    bool is_recent = total && bg_now() - refusals->last_at < WARNING_TIME;
    bg_report_integer(out, "no_space_total", total);
    bg_report_text(out, "no_space_limit", is_recent ? limit_names[refusals->last_limit] : "");
    bg_report_text(out, "no_space_message", is_recent ? refusals->last.message : "");
}
