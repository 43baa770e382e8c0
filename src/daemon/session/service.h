/* What every part of the daemon works with. Every call and callback below src/daemon is on the
 * loop's thread unless it says not. */
#ifndef BG_DAEMON_SESSION_SERVICE_H
#define BG_DAEMON_SESSION_SERVICE_H

#include "net/transfer/net.h"
#include "settings/settings.h"
#include "store/saved.h"

/* Each comes later in a daemon's life than the one before. */
typedef enum bg_service_state {
    BG_SERVING,
    BG_DRAINING, /* until it is told to resume */
    BG_EXITING, /* it drains, and then stops */
    BG_STOPPING,
} bg_service_state;

typedef struct bg_totals {
    uint64_t tables_sent, tables_received, tables_failed, bytes_sent, bytes_received;
    uint64_t tables_superseded;
    uint64_t peer_requests; /* to get, list or drop */
} bg_totals;

/* The daemon owns it, and it outlives every part. */
typedef struct bg_service {
    uv_loop_t *loop;
    bg_settings settings;
    bg_service_state state;
    bg_store *store;
    bg_names names;
    bg_net *net; /* NULL once the daemon is stopping */
    bg_map present; /* the names that clients have made present */
    bg_totals totals;
    bg_restored restored;
    size_t num_sends, num_arriving, num_shuffle_reads; /* under way */
    void (*went_quiet)(struct bg_service *service);
} bg_service;

static inline bool bg_service_is_quiet(const bg_service *service)
{
    return !service->num_sends && !service->num_arriving;
}

static inline bool bg_service_is_present(const bg_service *service, const char *name)
{
    return bg_map_get(&service->present, bg_text_bytes(name)) != NULL;
}

/* Takes one from `num_sends` or `num_arriving`, and calls `went_quiet` if that was the last. */
void bg_service_count_down(bg_service *service, size_t *under_way);

/* Refuses a new table from a client while the daemon drains, or holds too many. */
barge_status bg_service_admit(const bg_service *service, barge_error *err);

/* Whether `node` is this daemon: its name, or "". */
bool bg_service_is_self(const bg_service *service, const char *node);
/* Each refuses a node that is neither this daemon nor a peer, and names those that are known. */
barge_status bg_service_check_node(const bg_service *service, const char *node, barge_error *err);
barge_status bg_service_check_nodes(const bg_service *service, bg_text_list nodes,
                                    barge_error *err);

/* The kind of slab for a table on `device` that goes to or comes from `peer`, which may be NULL. */
bg_sharing bg_service_sharing(const bg_service *service, const bg_device *device, const char *peer,
                              bool avoid_ipc);

#endif
