/* The connection to the local daemon. */
#ifndef BARGE_CLIENT_H
#define BARGE_CLIENT_H

#include <barge/report.h>
#include <barge/table.h>

/* Any thread may use a client, and several may at once. After a fork, the child's first call
 * connects anew, and the host tables that it inherited stay valid. Tickets keep their client
 * alive, and tables stay valid after it is closed.
 *
 * Timeouts are in seconds. Zero does not wait, and INFINITY waits without end. */
typedef struct barge_client barge_client;
typedef struct barge_ticket barge_ticket;

#define BARGE_DEFAULT_TIMEOUT 60.0
#define BARGE_MAX_NAME 1024 /* bytes in a table's name, which is UTF-8 and not empty */
#define BARGE_MAX_VERSION INT64_MAX

typedef struct barge_connect_options {
    size_t struct_size;
    double timeout; /* for the greeting, and for later calls that take no timeout */
    /* Called on a waiting thread after a signal, and at least every 100 ms. If it returns true, the
     * call ends with BARGE_INTERRUPTED, and no table is lost by that. */
    bool (*interrupted)(void *arg);
    void *interrupted_arg;
} barge_connect_options;
#define BARGE_CONNECT_OPTIONS \
    { \
        sizeof(barge_connect_options), BARGE_DEFAULT_TIMEOUT, NULL, NULL \
    }
BARGE_API void barge_connect_options_init(barge_connect_options *options, size_t size);

/* A NULL `socket` means $BARGE_SOCKET, or else the daemon's default. The caller closes it. */
BARGE_API barge_status barge_connect(const char *socket, const barge_connect_options *options,
                                     barge_client **client, barge_error *err);
/* Ends the calls that are waiting on the client or its shuffles with BARGE_INTERRUPTED, within
 * 100 ms, and makes later calls on the client fail. No table that is sent from now on is taken.
 * Tickets, tables and later calls on shuffles are not affected. It does not wait, so the caller
 * joins its threads before barge_close. Any thread, and the `interrupted` hook. Accepts NULL. */
BARGE_API void barge_shutdown(barge_client *client);
/* Gives up the caller's reference. No other thread may be in a call on it. Accepts NULL. */
BARGE_API void barge_close(barge_client *client);
/* These last as long as the client. */
BARGE_API const char *barge_client_socket(const barge_client *client);
BARGE_API const char *barge_client_daemon_name(const barge_client *client);

typedef enum barge_packer {
    BARGE_PACKER_AUTO = 0, /* as the daemon's `pack` setting says */
    BARGE_PACKER_DAEMON = 1,
    BARGE_PACKER_CLIENT = 2,
    BARGE_PACKER_NONE = 3, /* only from a ticket: the table was sent from where it lay */
} barge_packer;

typedef struct barge_send_options {
    size_t struct_size;
    double timeout; /* for this call */
    const char *to; /* a peer's name; NULL keeps the table on this node */
    const char *const *to_many; /* or several names: the table is packed once */
    size_t num_to_many;
    uint64_t keep; /* keep only the newest N versions; 0 keeps all */
    barge_device device; /* where the packed table goes; default: where the data is */
    barge_packer packer;
    barge_validation validate;
    /* 0 leaves each of the rest out. */
    uint64_t version; /* the same at every destination, where it must exceed the name's newest */
    uint64_t max_depth; /* each destination takes the table once the name holds fewer there */
    bool durable; /* the ticket succeeds once each destination's disk has the table */
    double ttl; /* it is dropped this long after it arrives; whoever holds it keeps it */
    double deadline; /* for delivery. By default `timeout`, or BARGE_DEFAULT_TIMEOUT if that is 0 */
} barge_send_options;
#define BARGE_SEND_OPTIONS \
    { \
        sizeof(barge_send_options), BARGE_DEFAULT_TIMEOUT, NULL, NULL, 0, 0, BARGE_DEFAULT_DEVICE, \
            BARGE_PACKER_AUTO, BARGE_VALIDATE_BOUNDS, 0, 0, false, 0, 0 \
    }
BARGE_API void barge_send_options_init(barge_send_options *options, size_t size);

/* Appends a table to `name`, and returns once `data` may be reused or freed. The caller frees
 * `*ticket`; with a NULL or freed ticket the table is still delivered. Large members of a tensor
 * set that are the same memory are tied: they travel once, and share their bytes while the table is
 * read-only. */
BARGE_API barge_status barge_send(barge_client *client, barge_data *data, const char *name,
                                  const barge_send_options *options, barge_ticket **ticket,
                                  barge_error *err);

/* Returns once every destination holds the table, or with the reason why one does not. If only
 * this wait times out, delivery goes on. Any thread. */
BARGE_API barge_status barge_ticket_wait(barge_ticket *ticket, double timeout, barge_error *err);
/* Whether the delivery has ended, well or badly, as far as this client has heard. */
BARGE_API bool barge_ticket_is_done(barge_ticket *ticket);
/* Sends a failed table again to the destinations that lack it. The daemon keeps such a table for
 * its `retry_window`, or until the ticket is freed. */
BARGE_API barge_status barge_ticket_retry(barge_ticket *ticket, double timeout, barge_error *err);
/* Stops a delivery and frees the table. barge_ticket_wait then tells whether it was in time. */
BARGE_API barge_status barge_ticket_cancel(barge_ticket *ticket, barge_error *err);
/* "local", "tcp", "cuda_ipc", "tcp+staged" and so on, or "" until the table is delivered. It is
 * "superseded" if newer versions took its place while it waited for a slow peer. It lasts as long
 * as the ticket. */
BARGE_API const char *barge_ticket_path(barge_ticket *ticket);
BARGE_API barge_packer barge_ticket_packed_by(const barge_ticket *ticket);
/* The table's version at its first destination, or 0 until it is delivered. */
BARGE_API uint64_t barge_ticket_version(barge_ticket *ticket);

/* How a send has ended at one destination. */
typedef struct barge_result {
    char node[256];
    uint64_t version; /* 0, and the path "", unless it was delivered */
    char path[32];
    barge_error error; /* its status is BARGE_OK if it was */
} barge_result;

/* Returns how many destinations have a result so far, and writes the first `capacity` of those, in
 * the order in which they ended. After a retry, a failure stands until that try has ended there. A
 * daemon of the first release gives none for a send to several nodes. Any thread. */
BARGE_API size_t barge_ticket_results(barge_ticket *ticket, barge_result *results, size_t capacity);

/* Accepts NULL. */
BARGE_API void barge_ticket_free(barge_ticket *ticket);

typedef struct barge_fetch_options {
    size_t struct_size;
    double timeout;
    barge_device device; /* default: where the table was sent to */
    barge_validation validate;
    barge_selection selection;
    uint64_t version; /* get: this version; 0 is the newest */
    const char *source; /* get: fetch it from this peer */
    bool copy; /* get: a private copy that may be written */
    bool ack; /* recv: read-only, and offered again unless barge_ack is called */
    uint64_t after; /* get: waits for a version above this one, and gives the newest */
    /* Also fills these tensors, as barge_table_copy_into does. If that fails, the table stays in
     * its name. A started call fills them only when it is finished. Not for barge_get_many. */
    barge_data *into;
} barge_fetch_options;
#define BARGE_FETCH_OPTIONS \
    { \
        sizeof(barge_fetch_options), BARGE_DEFAULT_TIMEOUT, BARGE_DEFAULT_DEVICE, \
            BARGE_VALIDATE_BOUNDS, {NULL, 0, false, 0, 0}, 0, NULL, false, false, 0, NULL \
    }
BARGE_API void barge_fetch_options_init(barge_fetch_options *options, size_t size);

/* Shares a table, read-only. The caller releases `*table`. */
BARGE_API barge_status barge_get(barge_client *client, const char *name,
                                 const barge_fetch_options *options, barge_table **table,
                                 barge_error *err);

typedef struct barge_wanted {
    const char *name;
    const barge_fetch_options *options; /* may be NULL. Their timeout is not used */
} barge_wanted;
#define BARGE_MAX_WANTED 65536

/* Gets `count` tables at once, with one request to each peer that is a source. It gives all of them
 * or none. The caller releases each of `tables`. */
BARGE_API barge_status barge_get_many(barge_client *client, const barge_wanted *wanted,
                                      size_t count, double timeout, barge_table **tables,
                                      barge_error *err);

/* Takes the oldest table, which the caller may then write. The caller releases `*table`. */
BARGE_API barge_status barge_recv(barge_client *client, const char *name,
                                  const barge_fetch_options *options, barge_table **table,
                                  barge_error *err);
/* Removes from its name a table that was received with `ack`. A table that is released first, or
 * whose process dies, goes back to its place. The table stays readable. */
BARGE_API barge_status barge_ack(barge_table *table, barge_error *err);

/* Removes one version, or all if `version` is 0; leases stay valid. `dropped` may be NULL. */
BARGE_API barge_status barge_drop(barge_client *client, const char *name, uint64_t version,
                                  uint64_t *dropped, barge_error *err);

/* Which tables to list or to drop. The strings are borrowed for the call. */
typedef struct barge_match {
    size_t struct_size;
    const char *name; /* one name, */
    const char *prefix; /* or every name that starts with this. A list with neither gives all */
    uint64_t version; /* drop: only this version of each name */
    bool everywhere; /* on every peer too. The call fails if one does, after doing the rest */
} barge_match;
#define BARGE_MATCH \
    { \
        sizeof(barge_match), NULL, NULL, 0, false \
    }
BARGE_API void barge_match_init(barge_match *match, size_t size);

/* As barge_drop and barge_list. A drop refuses an empty prefix. A list from everywhere has the key
 * `node` too. */
BARGE_API barge_status barge_drop_matching(barge_client *client, const barge_match *match,
                                           uint64_t *dropped, barge_error *err);
BARGE_API barge_status barge_list_matching(barge_client *client, const barge_match *match,
                                           barge_report **report, barge_error *err);

/* The caller frees each report.
 * list: a row a table, oldest first within a name, of `name` or of all if that is NULL. Keys: name,
 *   version, kind, rows, columns, bytes, device, place (memory or disk), leases, sender, durable,
 *   arrived_unix_ms, expires_unix_ms (0 for never).
 * describe: a row a column, at any depth, of one version (0: the newest). Keys: name, depth,
 *   format, dictionary, length, nulls, bytes.
 * stats: one row. docs/operating.md lists its keys.
 * peers: a row a peer. docs/operating.md lists its keys. */
BARGE_API barge_status barge_list(barge_client *client, const char *name, barge_report **report,
                                  barge_error *err);
BARGE_API barge_status barge_describe(barge_client *client, const char *name, uint64_t version,
                                      barge_report **report, barge_error *err);
BARGE_API barge_status barge_stats(barge_client *client, barge_report **report, barge_error *err);
BARGE_API barge_status barge_peers(barge_client *client, barge_report **report, barge_error *err);

/* `address` is HOST:PORT. Adding a known name changes its address. */
BARGE_API barge_status barge_add_peer(barge_client *client, const char *name, const char *address,
                                      barge_error *err);
BARGE_API barge_status barge_remove_peer(barge_client *client, const char *name, barge_error *err);

/* Makes the daemon refuse new tables, and returns once those under way have been delivered and
 * other nodes have its part of each shuffle. barge_resume lets it accept tables again. */
BARGE_API barge_status barge_drain(barge_client *client, double timeout, barge_error *err);
BARGE_API barge_status barge_resume(barge_client *client, barge_error *err);

#endif
