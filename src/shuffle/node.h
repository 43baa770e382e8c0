/* One node's part in every shuffle, as a state machine without I/O. One thread uses a node.
 *
 * Notes may be late, doubled or out of order, the network may split, and any node may die or lose
 * its memory at any moment: a read is still exact or an error. Bodies are tables that only the host
 * understands. */
#ifndef BG_SHUFFLE_NODE_H
#define BG_SHUFFLE_NODE_H

#include "base/log.h"
#include "net/transfer/question.h"
#include "wire/shuffle.h"

typedef struct bg_shuffle_node bg_shuffle_node;

/* How long a node may be unreachable before others take its place, or else those who wait for
 * it are told of a loss. */
#define BG_SHUFFLE_PATIENCE (3 * BG_SECOND)

/* Rows [start, stop) of a body, which take about `bytes`. */
typedef struct bg_shuffle_slice {
    void *body;
    uint64_t start, stop, bytes;
} bg_shuffle_slice;

/* A read that is ready to be answered. All of it is borrowed for the call. */
typedef struct bg_shuffle_order {
    const char *peer;
    bg_note answer; /* for bg_shuffle_answer */
    const bg_shuffle_spec *spec;
    uint32_t partition;
    bg_read_selection selection; /* the slices are of its maps, and the host picks its columns */
    uint64_t max_bytes; /* 0 unless it is a batch, of which the host may leave out the last rows */
    bg_time deadline;
    barge_device device; /* where this node's pieces were put */
    const bg_shuffle_slice *slices;
    size_t num_slices;
} bg_shuffle_order;

/* None of these calls back into the node before it returns. */
typedef struct bg_shuffle_host {
    void *owner;
    bg_time (*now)(void *owner);
    /* Asks for bg_shuffle_tick at this moment, in place of the last such request. */
    void (*wake)(void *owner, bg_time at);
    /* The name of each other node that is known, and then NULL. */
    const char *(*peer_at)(void *owner, size_t index);
    /* Whether a peer is known to lack BG_PEER_KNOWS_ROSTERS. */
    bool (*is_first_release)(void *owner, const char *peer);
    /* Sends to a peer or to this node. `body` may be NULL. One bg_shuffle_settle follows. */
    void (*send)(void *owner, const char *peer, const bg_note *note, void *body, bg_time deadline);
    /* The bodies that are being sent for this shuffle, or with this `send_id`, are no longer
     * wanted. */
    void (*recall)(void *owner, uint64_t id);
    /* Joins the slices into a body. One bg_shuffle_answer follows. */
    void (*serve)(void *owner, const bg_shuffle_order *order);
    /* May be NULL: the node now knows so many shuffles. */
    void (*counted)(void *owner, size_t shuffles);
    /* May be NULL: bg_shuffle_handover may have something new to say. */
    void (*handover_changed)(void *owner);
    /* May be NULL. As bg_log. */
    void (*log)(bg_log_level level, const char *event, const char *message);
    void (*retain)(void *body);
    void (*release)(void *body);
    uint64_t (*rows)(const void *body);
    barge_device (*device)(const void *body);
    /* The most that a batch from this node should take. */
    uint64_t (*batch_limit)(void *owner, barge_device device);
} bg_shuffle_host;

/* `life` is the incarnation that its peers are told. The caller destroys the node, with no task
 * left. */
bg_shuffle_node *bg_shuffle_node_create(const char *name, uint64_t life,
                                        const bg_shuffle_host *host);
void bg_shuffle_node_destroy(bg_shuffle_node *node);

bg_verdict bg_shuffle_receive(bg_shuffle_node *node, const char *peer, const bg_note *note,
                              void *body);
/* The end of a send: the receiver's verdict, or `error` if there is none. `note` has no payload.
 * BARGE_DATA_LOST means that the receiver has restarted, or that the body is damaged. */
void bg_shuffle_settle(bg_shuffle_node *node, const char *peer, const bg_note *note,
                       bg_verdict verdict, const barge_error *error);
/* Sends the body that was ordered, or `error`. */
void bg_shuffle_answer(bg_shuffle_node *node, const char *peer, const bg_note *answer, void *body,
                       const barge_error *error);
void bg_shuffle_peer_changed(bg_shuffle_node *node, const char *peer, uint64_t incarnation,
                             bool is_up);
void bg_shuffle_tick(bg_shuffle_node *node);

/* A node that is leaving gets no new shares, and others take over those that it has. */
void bg_shuffle_set_leaving(bg_shuffle_node *node, bool is_leaving);

typedef enum bg_handover {
    BG_HANDOVER_DONE,
    BG_HANDOVER_TELLING, /* it holds nothing, but some peer has yet to hear that it leaves */
    BG_HANDOVER_UNDER_WAY,
    BG_HANDOVER_STUCK, /* no node can take what is left */
} bg_handover;

/* For a node that is leaving. In the last two cases `why` names the shuffles that still need it. */
bg_handover bg_shuffle_handover(bg_shuffle_node *node, barge_error *why);
/* Logs each shuffle that cannot do without this node, which is then only fit to be destroyed. */
void bg_shuffle_log_losses(bg_shuffle_node *node);

typedef struct bg_shuffle_stats {
    uint64_t shuffles, pieces, bytes, bookkeeping;
} bg_shuffle_stats;

bg_shuffle_stats bg_shuffle_node_stats(const bg_shuffle_node *node);

/* Calls `visit`, which changes nothing, with each body that this node holds for a shuffle. The spec
 * lasts as long as the shuffle. */
void bg_shuffle_visit_bodies(const bg_shuffle_node *node,
                             void (*visit)(void *arg, const bg_shuffle_spec *shuffle,
                                           const void *body),
                             void *arg);

/* What one node knows of one shuffle. All borrowed for the call. */
typedef struct bg_shuffle_report {
    const bg_shuffle_spec *spec;
    bg_time age, time_left; /* the second is BG_NEVER for no end */
    /* Of the reports of several nodes, that with the highest version has the next three right. */
    uint64_t roster_version;
    const char *decider;
    uint32_t fewest_replicas; /* the whole copies that the worst-off partition has on live nodes */
    const char *lost_node; /* one whose loss makes calls fail, or NULL */
    const uint64_t *winners; /* for each map; 0 until this node knows. NULL if it is never told */
    uint32_t num_won;
    const barge_partition_size *sizes; /* of the maps so far, for each partition; NULL on most */
    uint32_t open_writers, waiting_readers; /* among this node's own clients */
} bg_shuffle_report;

/* Calls `visit`, which changes nothing, for each shuffle that this node knows. */
void bg_shuffle_describe(const bg_shuffle_node *node,
                         void (*visit)(void *arg, const bg_shuffle_report *report), void *arg);

/* All borrowed for the call. */
typedef struct bg_shuffle_result {
    const barge_error *error; /* NULL after success */
    bg_bytes payload; /* join and find: a bg_joined_shuffle; sizes: a run of pieces */
    void *body; /* read */
    uint64_t number; /* read: the rows of the whole partition; commit: 1 if the attempt won */
} bg_shuffle_result;

/* Something that a client asks of its node. The owner zeroes it, fills `done` and the question's
 * deadline, and keeps it valid until `done` or bg_shuffle_cancel. */
typedef struct bg_shuffle_task bg_shuffle_task;
struct bg_shuffle_task {
    bg_question question; /* open while the task is under way */
    /* Perhaps inside the call that started the task. It may free the task, but calls nothing. */
    void (*done)(bg_shuffle_task *task, const bg_shuffle_result *result);
    /* The rest is private. */
    bg_note note; /* what it asks */
    bg_writer payload, proposal;
    bg_time waiting_since; /* BG_NEVER for an attempt that is still being written */
    bg_time retry_at, pause; /* the first is BG_NEVER unless it was told to try again */
    size_t unsettled; /* of the notes that it has sent to every peer */
    uint64_t search; /* the `send_id` of its SEEK notes, while it has no record */
    bool is_found;
    uint32_t num_refusals; /* of a read: the holders that could not give its rows */
    uint32_t *groups; /* of an attempt: how many each share was sent */
    bg_list sent_groups; /* those that some holder still lacks */
    bool is_beaten;
    barge_error *failure;
};

/* The task that notes call by this id, or NULL unless it is under way. */
bg_shuffle_task *bg_task_find(const bg_shuffle_node *node, uint64_t id);

/* A proposal without nodes is spread over the nodes that are neither down nor leaving. */
void bg_shuffle_join(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_spec *proposal);
/* Joins the shuffle with this id, or with this name if the id is 0, and never creates one. */
void bg_shuffle_find(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                     const char *name);
/* The same for a client that has joined before, for which an unknown id means lost data. */
void bg_shuffle_rejoin(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle);
void bg_shuffle_drop(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle);
bool bg_shuffle_was_dropped(const bg_shuffle_node *node, uint64_t shuffle);
/* For a peer that was out of reach for as long as the drop's own note lasted. */
void bg_shuffle_repeat_drop(bg_shuffle_node *node, const char *peer, uint64_t shuffle);
/* `selection` may be NULL. `first_row` counts the rows of its maps alone. */
void bg_shuffle_read(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                     uint32_t partition, const bg_read_selection *selection, uint64_t first_row,
                     uint64_t max_bytes);
void bg_shuffle_sizes(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle);
/* `done` will not be called. Aborts an attempt, unless its commit has left already. Does nothing to
 * a task that is not under way. */
void bg_shuffle_cancel(bg_shuffle_node *node, bg_shuffle_task *task);

/* Starts an attempt at a shuffle that this node has joined. Its deadline and `done` count only from
 * bg_attempt_commit. */
barge_status bg_attempt_open(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                             uint32_t map, barge_error *err);
/* Fails if the attempt can never commit. `*is_beaten`: another has won, so puts are in vain. */
barge_status bg_attempt_check(bg_shuffle_node *node, const bg_shuffle_task *task, bool *is_beaten,
                              barge_error *err);
/* Sends a body to the holders of the share `to`. A failure also fails the attempt. */
barge_status bg_attempt_put(bg_shuffle_node *node, bg_shuffle_task *task, uint32_t to,
                            bg_bytes pieces, void *body, bg_time deadline, barge_error *err);
/* Rows of the attempt have gone astray, so it must never commit. */
void bg_attempt_fail(bg_shuffle_task *task, const barge_error *why);
/* `sizes` is a run of pieces that sums up the attempt. Called at most once. */
void bg_attempt_commit(bg_shuffle_node *node, bg_shuffle_task *task, bg_bytes sizes);

#endif
