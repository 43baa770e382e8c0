/* What the files of the state machine share. docs/shuffle-protocol.md says why it is safe. */
#ifndef BG_SHUFFLE_STATE_H
#define BG_SHUFFLE_STATE_H

#include "base/checked.h"
#include "base/details.h"
#include "base/map.h"
#include "shuffle/node.h"
#include "wire/roster.h"

#define BG_NO_NODE UINT32_MAX
#define BG_REMEMBERED_DROPS 4096
/* For notes that nobody waits for. */
#define BG_NOTE_LIFE (600 * BG_SECOND)
/* Before a note whose transfer failed is sent again. */
#define BG_RESEND_PAUSE (250 * BG_MILLISECOND)

typedef struct bg_held_piece {
    uint64_t stop, bytes; /* its rows start where the last piece's stop */
    uint32_t partition;
} bg_held_piece;

/* What one put gave to one share. */
typedef struct bg_group {
    bg_link link;
    uint64_t attempt, sequence;
    void *body;
    uint32_t share, num_pieces;
    bg_held_piece pieces[];
} bg_group;

/* A question that cannot be answered yet. */
typedef struct bg_held_question {
    bg_link link;
    char *peer;
    bg_note note; /* owns its payload */
    bg_time since, deadline;
} bg_held_question;

/* What the decider has decided. An entry may be undone until every voter has it. */
typedef struct bg_decisions {
    uint64_t *winners; /* for each map */
    uint64_t *groups; /* for each share */
    barge_partition_size *sizes; /* for each partition */
} bg_decisions;

/* What the holders of a share have told the decider. */
typedef struct bg_share_news {
    uint64_t stamp;
    bool is_copied;
    uint16_t damaged; /* a bit for each replica */
} bg_share_news;

typedef enum bg_role {
    BG_FOLLOWS,
    BG_STANDS, /* it has asked for votes */
    BG_PROPOSES, /* it is the decider, and waits for a majority to take its proposal */
    BG_DECIDES,
} bg_role;

/* What a node has only once it has voted, or has taken a proposal. */
typedef struct bg_voter {
    uint64_t term, candidate; /* the latest term that it knows, and the life that has its vote */
    bg_roster proposal; /* the latest that it has taken, or none */
    uint64_t proposer; /* the life that made it */
    bg_decisions decisions; /* as of that proposal, and since */
    bg_role role;
    bg_time stands_at, resends_at; /* or BG_NEVER */
    bool *has_agreed; /* for each member: to its candidacy, or to its proposal */

    /* Of the decider. */
    bool must_plan, must_propose;
    bg_share_news *news;
    bg_list pending; /* decisions that some voter still lacks */
    bg_writer untold; /* winners that the members have yet to be sent */
} bg_voter;

/* One shuffle, as this node knows it. */
typedef struct bg_record {
    bg_link link;
    bg_writer encoded;
    bg_shuffle_spec spec; /* borrows from `encoded` */
    bg_time first_heard, age_then, expires;
    bool was_announced; /* to this life of this node */
    bool is_open; /* every owner has been told of it */
    bool has_logged_loss;
    bg_roster roster; /* the latest that is known to have been agreed */
    uint32_t self; /* among its members, or BG_NO_NODE */
    bool has_gone; /* some member is */
    bg_list questions;
    bg_map questions_by_task;

    /* On a node that is, or has been, a member; else NULL. */
    uint64_t *winners; /* for each map; 0 until this node knows of one that cannot be undone */
    uint32_t num_won;
    bg_list *groups; /* for each map. Those of one attempt and share are in order */
    uint64_t *groups_held, *groups_sent; /* for each share, of the winners */
    bool knows_groups_sent;
    barge_device device;
    bg_list copies;

    bg_voter *voter;

    /* On the node that created it. */
    bool *has_accepted; /* for each node */
    uint32_t num_accepted;
    bool is_fixed; /* an owner is of the first release, so the roster never changes */
} bg_record;

typedef struct bg_ending {
    uint64_t shuffle;
    bg_verdict verdict; /* DROPPED or EXPIRED */
} bg_ending;

struct bg_shuffle_node {
    char *name;
    uint64_t life;
    bg_shuffle_host host;
    bg_questions questions; /* those of its tasks */
    bg_list records;
    bg_map by_name, by_id;
    bg_map sent_groups; /* by `send_id` */
    bg_time wake_at;
    bg_time records_due; /* ticks before this look at tasks alone */
    bg_time watches_until; /* by then every peer that is down is away */
    bg_time rests_until; /* no tick comes before this */
    bg_ending endings[BG_REMEMBERED_DROPS];
    size_t num_endings;
    uint64_t leavings; /* how often it has begun or ceased to leave */
    bg_time leaves_since;
    size_t leavings_under_way; /* notes that its peers should have before it stops */
    bg_map peer_leavings; /* the same of each peer, by name */
    bg_shuffle_stats stats;
};

/* A note as its handler gets it. `record` is NULL only for the kinds that need none. */
typedef struct bg_received_note {
    bg_shuffle_node *node;
    bg_record *record;
    const char *peer;
    const bg_note *note;
    void *body;
} bg_received_note;

typedef bg_verdict bg_note_handler(const bg_received_note *received);

/* The end of a send, likewise. */
typedef struct bg_settled_note {
    bg_shuffle_node *node;
    bg_record *record;
    const char *peer;
    const bg_note *note;
    bg_verdict verdict; /* AGAIN if there is an error */
    const barge_error *error;
} bg_settled_note;

typedef void bg_settle_handler(const bg_settled_note *settled);

/* inputs.c */

bg_time bg_node_now(const bg_shuffle_node *node);
bg_time bg_node_after(const bg_shuffle_node *node, bg_time span);
/* Makes sure of a tick by `deadline`, and of those that a node which is down calls for. */
void bg_node_wake_by(bg_shuffle_node *node, bg_time deadline);
/* The same, for a tick that looks at the records and their questions too. */
void bg_node_review_by(bg_shuffle_node *node, bg_time deadline);
/* Sends a note that no task waits for. */
void bg_node_tell(bg_shuffle_node *node, const char *peer, const bg_note *note);
const char *bg_node_peer_at(const bg_shuffle_node *node, size_t index);
/* Whether the peer's link is up, and it knows the notes that the first release lacks. */
bool bg_peer_takes_rosters(const bg_shuffle_node *node, const char *peer);

/* task.c */

void bg_task_begin(bg_shuffle_node *node, bg_shuffle_task *task, bg_note note);
/* The `send` of the node's questions. */
void bg_task_send(bg_questions *all, bg_question *question, bg_time timeout);
/* Sends the task's note and payload to `peer`. */
void bg_task_ask(bg_shuffle_node *node, bg_shuffle_task *task, const char *peer);
void bg_task_ask_member(bg_shuffle_node *node, bg_shuffle_task *task, const bg_record *record,
                        uint32_t member, uint64_t stamp);
/* Makes the task due after a pause, which grows each time. */
void bg_task_retry(bg_shuffle_node *node, bg_shuffle_task *task);
/* Whether a send has failed in a way that a new roster, or a new try, may mend. */
bool bg_may_pass(const bg_settled_note *settled);
void bg_task_finish(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_result *result);
void bg_task_fail(bg_shuffle_node *node, bg_shuffle_task *task, const barge_error *error);
/* Takes a task on from wherever it stands, or fails it if it has waited too long. Each kind has a
 * function to advance it, which may end it. With `is_due` that asks again, whatever has changed. */
void bg_task_tick(bg_shuffle_node *node, bg_shuffle_task *task);
bg_note_handler bg_on_answer;
/* For COMMIT, READ and SIZES. */
bg_settle_handler bg_question_settled;

/* held.c */

/* Keeps a question until bg_held_question_free, unless it is held already. */
void bg_hold_question(bg_shuffle_node *node, bg_record *record, const char *peer,
                      const bg_note *note);
void bg_held_question_free(bg_record *record, bg_held_question *question);
/* Answers with success and `results`, or with `error`. */
void bg_reply_to_question(bg_shuffle_node *node, const char *peer, const bg_note *question,
                          bg_bytes results, const barge_error *error);
/* Answers those that can be answered now, well or badly. */
void bg_held_questions_review(bg_shuffle_node *node, bg_record *record);
bg_note_handler bg_on_forget, bg_on_waited;

/* record.c */

bg_record *bg_record_find(const bg_shuffle_node *node, uint64_t id);
bg_record *bg_record_find_named(const bg_shuffle_node *node, const char *name);
/* No record has the spec's id. It takes over `roster`, which is NULL for the spec's own. */
bg_record *bg_record_add(bg_shuffle_node *node, const bg_shuffle_spec *spec, bg_time age,
                         bg_roster *roster);
/* Its spec with the time that it has left to live. */
bg_shuffle_spec bg_record_spec_now(const bg_shuffle_node *node, const bg_record *record);
bg_time bg_record_age(const bg_shuffle_node *node, const bg_record *record);
/* Frees it for good, as DROPPED or EXPIRED. Its questions get `why` if that is not NULL. */
void bg_record_remove(bg_shuffle_node *node, bg_record *record, bg_verdict ending,
                      const barge_error *why);
void bg_record_free(bg_shuffle_node *node, bg_record *record);
/* For an id that has no record here: DROPPED, EXPIRED or UNKNOWN. */
bg_verdict bg_record_absence(const bg_shuffle_node *node, uint64_t id);
void bg_record_note_ending(bg_shuffle_node *node, uint64_t id, bg_verdict ending);
void bg_record_log(const bg_shuffle_node *node, const bg_record *record, bg_log_level level,
                   const char *event, const char *format, ...) BG_PRINTF(5);
bg_note_handler bg_on_drop;
bg_settle_handler bg_drop_settled;

static inline bool bg_is_ending(bg_verdict verdict)
{
    return verdict == BG_VERDICT_DROPPED || verdict == BG_VERDICT_EXPIRED;
}

/* roster.c */

/* From best to worst. */
typedef enum bg_health {
    BG_IS_UP,
    BG_IS_UNSEEN, /* its link has never been up */
    BG_IS_DOWN,
    BG_IS_AWAY, /* down for longer than BG_SHUFFLE_PATIENCE */
    BG_IS_GONE,
} bg_health;

bg_health bg_member_health(const bg_shuffle_node *node, const bg_member *member);
/* Whether it is away or gone, or has stayed unseen for as long `since` then. If it may yet do so,
 * a review is due at that time. */
bool bg_is_given_up(bg_shuffle_node *node, const bg_member *member, bg_time since);
/* The member that is this life of that node, or any life of it if `life` is 0; or BG_NO_NODE. */
uint32_t bg_roster_find(const bg_roster *roster, const char *name, uint64_t life);
/* This node among the members of the record's roster or proposal, or BG_NO_NODE. */
uint32_t bg_roster_self(const bg_shuffle_node *node, const bg_record *record,
                        const bg_roster *roster);
/* NULL unless the member holds the share. */
const bg_replica *bg_replica_of(const bg_replica_set *share, uint32_t member);
/* The member with the first replica that is whole, or the first that is not; or BG_NO_NODE. */
uint32_t bg_first_holder(const bg_replica_set *share, bool is_whole);
/* What a note to a member has in `life`. */
uint64_t bg_life_to_ask(const bg_roster *roster, uint32_t member);
/* Finds this node in the roster again, after what it knows of the shuffle has changed. */
void bg_record_find_self(bg_shuffle_node *node, bg_record *record);
/* That life of that node has ended, with all that it held. `life` is 0 only in version 0. */
void bg_record_lose(bg_shuffle_node *node, bg_record *record, const char *name, uint64_t life);
/* Asks the members that may have restarted whether they have. `peer` is one, or NULL for all. */
void bg_check_lives(bg_shuffle_node *node, const bg_record *record, const char *peer);
/* Takes over an agreed roster, or none, and acts on it if it is newer than the record's. */
void bg_record_adopt(bg_shuffle_node *node, bg_record *record, bg_roster *roster);
/* Appends a bg_roster_news, for which the caller has filled what may be empty. */
void bg_put_news(const bg_shuffle_node *node, const bg_record *record, const bg_roster *roster,
                 bg_roster_news news, bg_writer *out);
/* Reads such a payload, and finds or adds its record. After TAKEN the caller frees `*roster`. */
bg_verdict bg_take_news(const bg_received_note *received, bg_roster_news *news, bg_roster *roster,
                        bg_record **record);
void bg_tell_roster(bg_shuffle_node *node, const bg_record *record, const char *peer);
/* The decider sends its roster to every peer, since any of them may have joined. The members of
 * `informed`, which may be none, have been sent every winner. A peer whose link is down is sent the
 * roster when it is up again. */
void bg_publish_roster(bg_shuffle_node *node, const bg_record *record, const bg_roster *informed);
bg_note_handler bg_on_roster, bg_on_check, bg_on_lost;
bg_settle_handler bg_check_settled;

/* election.c */

/* Of two voters, neither can act without the other while both live. So one is enough once it knows
 * that the other is gone. */
static inline bool bg_is_majority(uint32_t count, uint32_t voters, bool knows_other_is_gone)
{
    return 2 * count > voters || (voters == 2 && count == 1 && knows_other_is_gone);
}

/* Makes the creator the decider of term 0, once every owner has taken the announcement. */
void bg_decider_begin(bg_shuffle_node *node, bg_record *record);
void bg_voter_free(bg_voter *voter);
/* Whether this node decides the shuffle, as far as it knows. */
bool bg_leads(const bg_record *record);
/* Whether it may also take commits now: every voter has its proposal, which changes no voter. */
bool bg_may_decide(const bg_record *record);
/* Stands, proposes or sends again, as time and news call for. */
void bg_voter_review(bg_shuffle_node *node, bg_record *record);
/* Takes in a voter's refusal or silence. Returns whether the note was taken, and is not stale. */
bool bg_voter_took(const bg_settled_note *settled, bg_role least_role);
bg_note_handler bg_on_vote, bg_on_propose;
bg_settle_handler bg_vote_settled, bg_propose_settled;

/* plan.c */

/* The decider's next proposal, which follows the roster last agreed. Returns false, and gives none,
 * if it would be the same and `is_needed` is not set. */
bool bg_plan_roster(bg_shuffle_node *node, const bg_record *record, bool is_needed,
                    bg_roster *next);

/* decide.c */

void bg_decisions_load(bg_decisions *decisions, const bg_roster_news *news);
void bg_decisions_free(bg_decisions *decisions);
/* Forgets the decisions that wait for voters. A proposal carries them instead, or nothing does. */
void bg_pending_clear(bg_voter *voter);
/* Whether the members hear of winners in batches, and so may not know of the latest. */
bool bg_winners_are_batched(const bg_record *record);
bg_note_handler bg_on_commit, bg_on_decided;
bg_settle_handler bg_decided_settled, bg_winner_settled, bg_winners_settled;

/* share.c */

/* Makes room for winners and groups, unless there is some. */
void bg_shares_open(bg_record *record);
void bg_shares_free(bg_shuffle_node *node, bg_record *record);
/* Frees the groups of the shares that a new roster takes away, or has copied afresh. */
void bg_shares_trim(bg_shuffle_node *node, bg_record *record, const bg_roster *before);
/* Whether this node has been given all of a share's groups so far. */
bool bg_holds_whole(const bg_record *record, uint32_t share);
/* Whether it knows every winner, and how many groups they sent. */
bool bg_is_complete(const bg_record *record);
void bg_learn_winner(bg_shuffle_node *node, bg_record *record, uint32_t map, uint64_t attempt);
/* Takes the `winners` and `groups` of a bg_roster_news, and answers those who waited for them. */
void bg_learn_winners(bg_shuffle_node *node, bg_record *record, bg_bytes winners, bg_bytes groups);
/* The verdict on a note for a share or a role that this node does not have. */
bg_verdict bg_misdirected(const bg_record *record);
bg_note_handler bg_on_group, bg_on_abort, bg_on_winner, bg_on_winners;

/* copy.c */

/* Starts and stops copies as a new roster says. */
void bg_copies_renew(bg_shuffle_node *node, bg_record *record);
void bg_copies_review(bg_shuffle_node *node, bg_record *record);
void bg_copies_free(bg_record *record);
void bg_report_damage(bg_shuffle_node *node, const bg_record *record, uint32_t share);
bg_note_handler bg_on_share_news;
bg_settle_handler bg_copy_settled;

/* errors.c. Each fills `err` and returns its status. */

/* How long somebody has waited for nodes that are down. */
typedef struct bg_patience {
    bg_time since;
    bool has_ended;
} bg_patience;
/* With this, only the nodes that are gone for certain count as lost. */
#define BG_ENDLESS_PATIENCE ((bg_patience){.since = BG_NEVER})

/* Whether the member is gone, or has been down for longer than that. */
bool bg_is_beyond(const bg_shuffle_node *node, const bg_member *member, bg_patience patience);

barge_status bg_fail_absent(const bg_shuffle_node *node, uint64_t id, barge_error *err);
barge_status bg_fail_ended(const char *name, bg_verdict ending, barge_error *err);
barge_status bg_fail_lost(const bg_record *record, uint32_t member, barge_error *err);
/* Fails if no whole replica of the share is within reach. */
barge_status bg_check_share(const bg_shuffle_node *node, const bg_record *record, uint32_t share,
                            bg_patience patience, barge_error *err);
barge_status bg_check_shares(const bg_shuffle_node *node, const bg_record *record,
                             bg_patience patience, barge_error *err);
/* Fails if too few voters are within reach for any of them to decide. */
barge_status bg_check_voters(const bg_shuffle_node *node, const bg_record *record,
                             bg_patience patience, barge_error *err);
/* Both: whether maps can still commit. */
barge_status bg_check_nodes(const bg_shuffle_node *node, const bg_record *record,
                            bg_patience patience, barge_error *err);
/* Whether the job is lost: the voters count only until the last map has committed. */
barge_status bg_check_loss(const bg_shuffle_node *node, const bg_record *record,
                           bg_patience patience, barge_error *err);
/* Names the maps that have not committed. The record has `winners`. */
barge_status bg_fail_waiting(const bg_record *record, barge_error *err);
/* For a send that ended with an error, or with a verdict that leaves no hope. */
barge_status bg_fail_settled(const bg_settled_note *settled, barge_error *err);

/* place.c */

/* Appends the proposal with its terms, and with its nodes chosen and in order. Its caller has
 * waited `since` then. */
barge_status bg_put_placed(bg_shuffle_node *node, bg_shuffle_spec proposal, bg_time since,
                           bg_writer *out, barge_error *err);

/* join.c */

bg_note_handler bg_on_join, bg_on_refer, bg_on_announce;
bg_settle_handler bg_join_settled, bg_announce_settled;
void bg_join_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due);
void bg_join_answered(bg_shuffle_node *node, bg_shuffle_task *task, bg_reader *results);
void bg_join_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question);
void bg_join_finish(bg_shuffle_node *node, bg_shuffle_task *task, const bg_record *record);
/* For a shuffle that has not opened. It may free the record, and then returns false. */
bool bg_creation_review(bg_shuffle_node *node, bg_record *record);

/* search.c */

/* The task's record. Without one it asks the peers, or fails the task, and returns NULL. */
bg_record *bg_search(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due);
void bg_find_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due);
bg_note_handler bg_on_seek;
bg_settle_handler bg_seek_settled;

/* write.c */

void bg_attempt_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due);
/* Ends an attempt that the decider has judged. */
void bg_attempt_judged(bg_shuffle_node *node, bg_shuffle_task *task, bool has_won);
void bg_attempt_abort(bg_shuffle_node *node, bg_shuffle_task *task);
bg_settle_handler bg_group_settled;

/* read.c */

/* These three are for reads, and for calls for sizes. */
void bg_read_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due);
/* Fails if it asks for what the shuffle lacks, or if nobody within reach could answer. */
barge_status bg_read_check(const bg_shuffle_node *node, const bg_shuffle_task *task,
                           const bg_record *record, bg_patience patience, barge_error *err);
/* After an answer with an error. Returns whether another node is being asked. */
bool bg_read_elsewhere(bg_shuffle_node *node, bg_shuffle_task *task, const char *refuser,
                       const barge_error *why);
bg_note_handler bg_on_read, bg_on_sizes;
bg_settle_handler bg_answer_settled;
/* Both are for a record that is complete. The second returns false if it lacks the sizes. */
void bg_read_serve(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question, bg_time deadline);
bool bg_sizes_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                    const bg_note *question);

/* leave.c */

/* For this node, or for the life of a peer that it knows. */
bool bg_is_leaving(const bg_shuffle_node *node, const char *name);
void bg_tell_leaving(bg_shuffle_node *node, const char *peer);
/* For a roster that has just let this node go. */
void bg_take_leave(bg_shuffle_node *node, const bg_record *record);
bg_note_handler bg_on_leaving;
bg_settle_handler bg_leaving_settled;

#endif
