/* What the files of the state machine share. */
#ifndef BG_SHUFFLE_STATE_H
#define BG_SHUFFLE_STATE_H

#include "base/checked.h"
#include "base/details.h"
#include "base/map.h"
#include "shuffle/node.h"

#define BG_NO_NODE UINT32_MAX
#define BG_REMEMBERED_DROPS 4096
/* For notes that nobody waits for. */
#define BG_NOTE_LIFE (600 * BG_SECOND)

typedef struct bg_held_piece {
    uint64_t stop, bytes; /* its rows start where the last piece's stop */
    uint32_t partition;
} bg_held_piece;

/* What one put gave to this node. */
typedef struct bg_group {
    bg_link link;
    uint64_t attempt, sequence;
    void *body;
    uint32_t num_pieces;
    bg_held_piece pieces[];
} bg_group;

typedef struct bg_map_state {
    uint64_t winner; /* 0 until this node knows of one */
    bg_list groups; /* those of one attempt are in order */
} bg_map_state;

/* A question that cannot be answered yet. */
typedef struct bg_held_question {
    bg_link link;
    char *peer;
    bg_note note; /* without its payload */
    bg_time since, deadline;
} bg_held_question;

/* One shuffle, as this node knows it. */
typedef struct bg_record {
    bg_link link;
    bg_writer encoded;
    bg_shuffle_spec spec; /* borrows from `encoded` */
    const char **nodes;
    uint32_t self; /* or BG_NO_NODE */
    bg_time expires;
    bool is_open; /* every owner has been told of it */
    bool *is_lost; /* for each node */
    uint32_t first_lost; /* or BG_NO_NODE */
    bg_list questions;
    bg_map questions_by_task;

    /* On an owner that has had its share from the start; else NULL. */
    bg_map_state *maps;
    uint32_t num_won;
    barge_device device;

    /* On the node that created it; else NULL. */
    uint64_t *decisions; /* for each map */
    uint32_t num_decided;
    barge_partition_size *sizes;
    bool *has_accepted; /* for each node */
    uint32_t num_accepted;
} bg_record;

struct bg_shuffle_node {
    char *name;
    bg_shuffle_host host;
    bg_questions questions; /* those of its tasks */
    bg_list records;
    bg_map by_name, by_id;
    bg_time wake_at;
    bg_time records_due; /* ticks before this look at tasks alone */
    bg_time rests_until; /* no tick comes before this */
    uint64_t dropped[BG_REMEMBERED_DROPS];
    size_t num_dropped;
    bg_shuffle_stats stats;
};

/* inputs.c */

bg_time bg_node_now(const bg_shuffle_node *node);
bg_time bg_node_after(const bg_shuffle_node *node, bg_time span);
/* Makes sure of a tick by `deadline`, and of those that a node which is down calls for. */
void bg_node_wake_by(bg_shuffle_node *node, bg_time deadline);
/* The same, for a tick that looks at the records and their questions too. */
void bg_node_review_by(bg_shuffle_node *node, bg_time deadline);
/* Sends a note that no task waits for. */
void bg_node_tell(bg_shuffle_node *node, const char *peer, const bg_note *note);

/* task.c */

void bg_task_begin(bg_shuffle_node *node, bg_shuffle_task *task, bg_note note);
/* The `send` of the node's questions. */
void bg_task_send(bg_questions *all, bg_question *question, bg_time timeout);
/* Sends the task's note and payload to `peer`. */
void bg_task_ask(bg_shuffle_node *node, bg_shuffle_task *task, const char *peer);
void bg_task_finish(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_result *result);
void bg_task_fail(bg_shuffle_node *node, bg_shuffle_task *task, const barge_error *error);
/* Fails a task that has waited too long, or for a node that is gone. */
void bg_task_tick(bg_shuffle_node *node, bg_shuffle_task *task);

/* Keeps a question until bg_held_question_free, unless it is held already. */
void bg_hold_question(bg_shuffle_node *node, bg_record *record, const char *peer,
                      const bg_note *note);
void bg_held_question_free(bg_record *record, bg_held_question *question);
/* Answers with success and `results`, or with `error`. */
void bg_reply_to_question(bg_shuffle_node *node, const char *peer, const bg_note *question,
                          bg_bytes results, const barge_error *error);
/* Answers those that can be answered now, well or badly. */
void bg_held_questions_review(bg_shuffle_node *node, bg_record *record);

/* record.c */

bg_record *bg_record_find(const bg_shuffle_node *node, uint64_t id);
/* No record has the spec's name or id. */
bg_record *bg_record_add(bg_shuffle_node *node, const bg_shuffle_spec *spec);
/* Frees it for good. Its questions get `why`, or are told that it was dropped if that is NULL. */
void bg_record_remove(bg_shuffle_node *node, bg_record *record, const barge_error *why);
void bg_record_free(bg_shuffle_node *node, bg_record *record);
/* For an id that has no record here. */
bg_verdict bg_record_absence(const bg_shuffle_node *node, uint64_t id);
void bg_record_note_drop(bg_shuffle_node *node, uint64_t id);
uint32_t bg_record_index(const bg_record *record, const char *peer);
void bg_record_lose(bg_shuffle_node *node, bg_record *record, uint32_t index);
void bg_group_free(bg_shuffle_node *node, bg_group *group);

/* errors.c. Each fills `err` and returns its status. */

barge_status bg_fail_absent(const bg_shuffle_node *node, uint64_t id, barge_error *err);
barge_status bg_fail_dropped(const char *name, barge_error *err);
barge_status bg_fail_lost(const bg_record *record, uint32_t index, barge_error *err);
/* Fails if the node has been down for too long for one who has waited `since` then. */
barge_status bg_check_reachable(const bg_shuffle_node *node, const bg_record *record,
                                uint32_t index, bg_time since, bool is_last_chance,
                                barge_error *err);
/* The same for every node, and also if any has lost its share. */
barge_status bg_check_nodes(const bg_shuffle_node *node, const bg_record *record, bg_time since,
                            bool is_last_chance, barge_error *err);
/* Names the maps that have not committed. The record has `maps`. */
barge_status bg_fail_waiting(const bg_record *record, barge_error *err);
/* For a verdict other than TAKEN and BEATEN, once the record has taken it in. */
barge_status bg_fail_verdict(const bg_shuffle_node *node, uint64_t id, const char *peer,
                             bg_verdict verdict, barge_error *err);

/* A note as its handler gets it. `record` is NULL only for the kinds that need none. */
typedef struct bg_received_note {
    bg_shuffle_node *node;
    bg_record *record;
    const char *peer;
    const bg_note *note;
    void *body;
} bg_received_note;

typedef bg_verdict bg_note_handler(const bg_received_note *received);

/* join.c */

bg_note_handler bg_on_join, bg_on_refer, bg_on_announce, bg_on_drop;
/* Takes a join from wherever it stands to its next question, or to its end. */
void bg_join_advance(bg_shuffle_node *node, bg_shuffle_task *task);
void bg_join_answered(bg_shuffle_node *node, bg_shuffle_task *task, bg_reader *results);
void bg_join_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question);
void bg_announce_settled(bg_shuffle_node *node, bg_record *record, const char *peer,
                         bg_verdict verdict, const barge_error *error);
void bg_drop_settled(bg_shuffle_node *node, const char *peer, const bg_note *note, bool failed);

/* write.c */

bg_note_handler bg_on_group, bg_on_abort, bg_on_commit, bg_on_winner;
void bg_attempt_abort(bg_shuffle_node *node, bg_shuffle_task *task);
/* `error` is NULL if the group is held, or beaten. */
void bg_group_settled(bg_shuffle_node *node, bg_shuffle_task *task, bool is_beaten,
                      const barge_error *error);

/* read.c */

bg_note_handler bg_on_read, bg_on_sizes;
/* Both are for a shuffle whose maps have all committed. */
void bg_read_serve(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question, bg_time deadline);
void bg_sizes_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                    const bg_note *question);

#endif
