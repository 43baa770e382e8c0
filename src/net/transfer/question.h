/* Asking a peer something and waiting for its answer: the one set of rules for remote gets and for
 * the shuffle. It does no I/O and reads no clock. One thread uses a set and its questions.
 *
 * - The peer is told how long it may hold the question, and says why if it cannot answer by then.
 *   The asker waits BG_ANSWER_GRACE longer, in order to hear that reason.
 * - A peer that restarts has forgotten its questions, so its new life is asked again. A question
 *   must therefore be safe to repeat, and may be answered twice.
 * - An answer to a question that is no longer open is ignored. Ids differ between the asker's
 *   lives, so that holds for an answer to an earlier life too. */
#ifndef BG_NET_TRANSFER_QUESTION_H
#define BG_NET_TRANSFER_QUESTION_H

#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "device/device.h"

/* Less than the second that a client waits for its own daemon. */
#define BG_ANSWER_GRACE (750 * BG_MILLISECOND)

/* The owner zeroes it, fills the first two, and keeps it valid while it is open. */
typedef struct bg_question {
    bg_time deadline;
    bg_device *device; /* where a table in the answer is wanted, or NULL */
    uint64_t id; /* 0 unless it is open */
    char *peer; /* who was asked last, or NULL */
    bg_link link;
} bg_question;

/* The owner zeroes it, fills the first two, and frees it when no question is open. */
typedef struct bg_questions bg_questions;
struct bg_questions {
    uint64_t seed; /* differs for each life of each node */
    /* Sends it to its peer, who may hold it for `timeout`. It opens and closes no question. */
    void (*send)(bg_questions *all, bg_question *question, bg_time timeout);
    bg_list open;
    bg_map by_id, peers;
    size_t num_down; /* peers */
};

void bg_questions_free(bg_questions *all);
/* Never 0, and never the same twice. */
uint64_t bg_questions_new_id(bg_questions *all);

void bg_question_open(bg_questions *all, bg_question *question);
/* Also due again when its transfer ends with BARGE_DATA_LOST, as the peer has then restarted. */
void bg_question_ask(bg_questions *all, bg_question *question, const char *peer, bg_time now);
void bg_question_close(bg_questions *all, bg_question *question);
/* NULL unless it is open. */
bg_question *bg_question_find(const bg_questions *all, uint64_t id);

/* The last moment at which the answer to a question with this deadline still counts. */
bg_time bg_last_moment(bg_time deadline);

/* A link came up or broke. Returns whether the peer has restarted. */
bool bg_questions_peer_changed(bg_questions *all, const char *peer, uint64_t incarnation,
                               bool is_up, bg_time now);
/* When the peer's link broke, or BG_NEVER if it is up or has never been. */
bg_time bg_peer_down_since(const bg_questions *all, const char *peer);
/* The last incarnation whose link came up, or 0 if none has. */
uint64_t bg_peer_incarnation(const bg_questions *all, const char *peer);

#endif
