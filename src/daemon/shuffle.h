/* Shuffles in the daemon: the state machine's host, and the clients' requests. */
#ifndef BG_DAEMON_SHUFFLE_H
#define BG_DAEMON_SHUFFLE_H

#include "daemon/session.h"
#include "daemon/shipment.h"
#include "shuffle/node.h"

#define BG_TRANSFER_SHUFFLE BG_TRANSFER_FIRST_SHUFFLE

/* Lets work through, in order, while the bytes of what is under way stay within a limit. */
typedef struct bg_gate {
    uv_loop_t *loop;
    uint64_t limit, bytes;
    bg_list waiting, inside;
    bg_call serve;
} bg_gate;

/* All zeros is a pass that is at no gate. */
typedef struct bg_pass bg_pass;
struct bg_pass {
    bg_gate *gate;
    uint64_t bytes;
    void (*done)(bg_pass *pass, bool is_admitted);
    bg_link link;
    bg_timer timer;
};

/* True if it is admitted at once. Otherwise `done` follows, never inside a call on the gate. One
 * that passes the limit is admitted alone. */
bool bg_gate_enter(bg_gate *gate, bg_pass *pass, uint64_t bytes, bg_time deadline,
                   void (*done)(bg_pass *pass, bool is_admitted));
/* Whether it is waiting, inside or neither. */
void bg_gate_leave(bg_pass *pass);

typedef struct bg_shuffler {
    bg_daemon *daemon;
    bg_shuffle_node *node; /* NULL once the daemon is stopping */
    bg_timer timer;
    bg_list letters; /* on their way to peers */
    bg_list own_letters; /* to this node */
    bg_call deliver;
    bg_list merges, calls;
    /* A put holds room for one node while it waits for the next. Were there too many at once, each
     * could wait for the others. One gate for each arena. */
    bg_gate *put_gates;
    bg_gate merge_gate; /* bounds the copies of spilled pieces, which no cap covers */
} bg_shuffler;

/* Once the daemon has its store. */
void bg_shuffler_start(bg_daemon *daemon);
/* After the sessions have ended, and before the net stops. These two accept a daemon with none. */
void bg_shuffler_stop(bg_daemon *daemon);
/* Once the loop has ended. */
void bg_shuffler_destroy(bg_daemon *daemon);
void bg_shuffler_peer_changed(bg_daemon *daemon, const char *peer, bg_incarnation incarnation,
                              bool is_up);
/* Appends values to a row of a report. */
void bg_shuffler_report(const bg_daemon *daemon, bg_writer *out);

extern const bg_receiver bg_shuffle_receiver;

/* Serves each of the shuffle's requests. */
bg_handler bg_handle_shuffle;

/* The rest is for the shuffle's own files. */

bg_handler bg_handle_shuffle_write, bg_handle_shuffle_prepare, bg_handle_shuffle_put,
    bg_handle_shuffle_commit;

/* The device that the read with this task's id asked for, or NULL. */
bg_device *bg_shuffle_wanted_device(const bg_shuffler *shuffler, uint64_t task);

/* Joins the order's slices, which are of items, and answers it. */
void bg_merge_start(bg_shuffler *shuffler, const bg_shuffle_order *order);
void bg_merges_stop(bg_shuffler *shuffler);

/* Packs rows [start, stop) of an item into the pool of `device`, reading only the bytes that they
 * need. The caller releases `*rows`. It blocks; any thread. */
barge_status bg_fetch_rows(bg_reading *reading, const bg_manifest *manifest, uint64_t start,
                           uint64_t stop, bg_device *device, barge_table **rows, barge_error *err);

#endif
