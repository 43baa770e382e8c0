/* The daemon's state, and its life from start to stop. Every call in this room is on the loop's
 * thread unless it says not. */
#ifndef BG_DAEMON_DAEMON_H
#define BG_DAEMON_DAEMON_H

#include "daemon/metrics.h"
#include "net/transfer/net.h"
#include "settings/settings.h"
#include "store/names.h"
#include "store/room.h"
#include "wire/local.h"

typedef enum bg_daemon_state { BG_SERVING, BG_DRAINING, BG_STOPPING } bg_daemon_state;

typedef struct bg_totals {
    uint64_t tables_sent, tables_received, tables_failed, bytes_sent, bytes_received;
} bg_totals;

typedef struct bg_daemon {
    uv_loop_t *loop;
    bg_settings settings;
    bg_daemon_state state;
    bg_time started_at;
    bg_totals totals;

    bg_store *store;
    bg_names names;
    bg_net *net; /* NULL once the daemon is stopping */
    bg_metrics *metrics;
    struct bg_shuffler *shuffler;
    struct bg_listener *listener;

    bg_list sessions, holders;
    size_t num_leases;
    bg_list late_sends; /* waiting for room, or behind one that is */
    size_t num_sends; /* under way */
    bg_list held_offers; /* not answered while draining */
    size_t num_arriving;
    bg_list drains; /* who waits for the daemon to be quiet */
    bg_timer check_quiet;
    bg_time credit_until; /* clients may send without asking until then */
    bool is_exiting; /* it drains for good */
    bg_map pulls; /* by id: those that this daemon asked for */
    uint64_t last_pull;
    bg_list served_pulls;

    bool has_restored; /* the spill folder is this life's to clear */
    void (*device_failed)(struct bg_daemon *daemon, const barge_error *why);
} bg_daemon;

/* Takes over `settings`, restores saved tables, and starts to serve. Whether or not that works, the
 * caller stops `daemon`, runs the loop to its end, and destroys it. */
barge_status bg_daemon_start(bg_daemon *daemon, uv_loop_t *loop, bg_settings *settings,
                             barge_error *err);
/* Ends every connection and transfer. */
void bg_daemon_stop(bg_daemon *daemon);
/* With `save`, first writes the named tables for the next start. Blocks. */
barge_status bg_daemon_destroy(bg_daemon *daemon, bool save, barge_error *err);

/* Applies the peers, keys and logging of `fresh`, which it takes over. */
void bg_daemon_reload(bg_daemon *daemon, bg_settings *fresh);

/* Refuses a new table from a client while the daemon drains, or holds too many. */
barge_status bg_daemon_admit(const bg_daemon *daemon, barge_error *err);

/* A dead context is the daemon's end. Each turn of the loop makes this call. */
void bg_daemon_check_devices(bg_daemon *daemon);

/* Whether `peer` is this daemon: its name, or "". */
bool bg_daemon_is_self(const bg_daemon *daemon, const char *peer);
/* Refuses a peer that is unknown, and names those that are known. */
barge_status bg_daemon_check_peer(const bg_daemon *daemon, const char *peer, barge_error *err);

/* The kind of slab for a table on `device` that goes to or comes from `peer`, which may be NULL. */
bg_sharing bg_daemon_sharing(const bg_daemon *daemon, const bg_device *device, const char *peer,
                             bool avoid_ipc);

#endif
