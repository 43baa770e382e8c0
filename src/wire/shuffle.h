/* The shuffle's records and messages, between daemons and from clients. docs/shuffle-protocol.md
 * is their specification. Any thread. */
#ifndef BG_WIRE_SHUFFLE_H
#define BG_WIRE_SHUFFLE_H

#include "wire/local.h"

#include <barge/shuffle.h>

#define BG_SHUFFLE_VERSION 1
#define BG_MAX_SHUFFLE_NODES 65536

/* What a shuffle is. It never changes. The decoder checks the limits, and that the nodes differ and
 * the owners are among them. */
typedef struct bg_shuffle_spec {
    uint64_t id; /* random; tells it from earlier shuffles of the same name. 0 in a proposal */
    const char *name;
    uint32_t partitions, maps;
    bg_time ttl;
    barge_hash hash;
    bg_text_list keys;
    bg_bytes schema; /* the manifest of a table with no rows */
    bg_text_list nodes; /* the first decides. A client's proposal may have none */
    bg_bytes owners; /* 32-bit indices of nodes, which repeat over the partitions */
    /* Its terms, which the first release lacks. */
    uint32_t replicas; /* 0 counts as 1 */
    uint64_t creator; /* tells apart the calls that must create it; 0 for one that may also join */
} bg_shuffle_spec;
BG_RECORD(shuffle_spec)
/* The terms follow all that the first release has in a message, and so are coded apart. */
void bg_code_shuffle_terms(bg_codec codec, bg_shuffle_spec *spec);
/* Both, for a message in which the first release has nothing after the spec. */
typedef bg_shuffle_spec bg_spec_with_terms;
BG_RECORD(spec_with_terms)

/* A client's reply to JOIN and FIND. A daemon of the first release gives the spec alone. */
typedef struct bg_joined_shuffle {
    bg_shuffle_spec spec;
    const char *decider; /* now */
    bg_text_list holders; /* for each of the spec's nodes, one that has its partitions now */
} bg_joined_shuffle;
BG_RECORD(joined_shuffle)

/* What a read wants of its partition. All zeros is everything. */
typedef struct bg_read_selection {
    bool has_maps, has_columns;
    uint32_t map_start, map_stop;
    bg_text_list columns;
} bg_read_selection;
BG_RECORD(read_selection)

/* The index of a partition's node in the spec, which is also that of its share. It has nodes. */
uint32_t bg_shuffle_owner(const bg_shuffle_spec *spec, uint32_t partition);
/* The refusal of a call with `create`, which the client and the daemon both make. */
barge_status bg_fail_name_in_use(const char *name, uint64_t id, barge_error *err);

/* Rows of one partition. A run of pieces has no count, and is in ascending order of partitions. */
typedef struct bg_shuffle_piece {
    uint32_t partition;
    uint64_t rows, bytes;
} bg_shuffle_piece;
BG_RECORD(shuffle_piece)

#define BG_SHUFFLE_PIECE_SIZE 20

/* Appends a piece for each partition that has rows. */
void bg_put_shuffle_sizes(bg_writer *out, const barge_partition_size *sizes, uint32_t partitions);
/* Whether a run is in order and in range, and no piece is empty. Gives the sum of its rows. */
bool bg_shuffle_pieces_check(bg_bytes pieces, uint32_t partitions, uint64_t *rows);

/* Between daemons. The numbers never change. */
typedef enum bg_note_kind {
    BG_NOTE_JOIN = 1, /* to the node that would decide; payload: a proposal */
    BG_NOTE_FIND = 2, /* by `shuffle`, or by name if that is 0; payload: a proposal */
    BG_NOTE_REFER = 3, /* in place of an answer to JOIN; payload: the node to ask */
    BG_NOTE_ANNOUNCE = 4, /* from the decider to each owner; payload: the spec */
    BG_NOTE_CHECK = 5, /* does the receiver still have its share? */
    BG_NOTE_LOST = 6, /* node `index` has lost its share */
    BG_NOTE_DROP = 7,
    BG_NOTE_GROUP = 8, /* group `number` of an attempt at map `index`; payload: pieces; a body */
    BG_NOTE_ABORT = 9,
    BG_NOTE_COMMIT = 10, /* payload: how many groups each node got, then the attempt's sizes */
    BG_NOTE_WINNER = 11, /* `task` won map `index`, and gave the receiver `number` groups */
    BG_NOTE_READ = 12, /* partition `index` from row `number`; payload: any selection */
    BG_NOTE_SIZES = 13,
    BG_NOTE_ANSWER = 14, /* payload: a status and results. To READ: a body, of `number` in all */
    BG_NOTE_FORGET = 15, /* nobody waits for the answer any more */
    /* The rest need BG_PEER_KNOWS_ROSTERS. The payload of the first three is a bg_roster_news. */
    BG_NOTE_ROSTER = 16, /* one that has been agreed */
    BG_NOTE_PROPOSE = 17, /* from the decider to each voter */
    BG_NOTE_VOTE = 18, /* let the sender decide in term `number` */
    BG_NOTE_DECIDED = 19, /* a COMMIT that won in term `number`, for each voter to keep */
    BG_NOTE_WINNERS = 20, /* payload: a bg_winners */
    BG_NOTE_COPY = 21, /* a GROUP, from a share's holder to a new one */
    BG_NOTE_COPIED = 22, /* to the decider: the first new holder of `share` has all of it */
    BG_NOTE_DAMAGED = 23, /* to the decider: the sender cannot read its `share` */
    BG_NOTE_LEAVING = 24, /* the sender's life `stamp` drains if `number`, which rises, is odd */
    BG_NOTE_SEEK = 25, /* send ROSTER for `shuffle`, or for the name in the payload if that is 0 */
    BG_NOTE_WAITED = 26, /* tell the node in the payload which maps its question has waited for */
} bg_note_kind;

typedef struct bg_note {
    bg_note_kind kind;
    uint64_t shuffle;
    uint64_t task; /* the question or the attempt that it concerns */
    uint32_t index;
    uint64_t number;
    uint64_t max_bytes; /* READ: 0 for all the rows */
    bg_time timeout; /* how long the receiver may hold a question */
    bg_bytes payload;
    /* The first release sends none of the next three, and ignores them. */
    uint32_t share;
    uint64_t stamp; /* of the share that it concerns, or else the roster's version */
    uint64_t life; /* of the receiver that it is meant for; 0 for any */
    bool is_from_first_release; /* set by the decoder */
    /* These stay with the sender. */
    uint64_t send_id; /* 0, or what it recalls and recognises the send by */
    const char *needs; /* static: an option in it that the first release would ignore, or NULL */
} bg_note;
BG_RECORD(note)

/* A roster, with all that a node needs which has never heard of the shuffle. */
typedef struct bg_roster_news {
    bg_shuffle_spec spec; /* its `ttl` is what is left */
    bg_time age;
    bool is_open;
    bg_bytes roster;
    /* Each of these may be empty. The decoder checks their sizes. */
    bg_bytes winners; /* a u64 for each map, 0 for none */
    bg_bytes groups; /* a u64 for each share: how many the winners have given it */
    bg_bytes sizes; /* the winners' totals, as pieces */
} bg_roster_news;
BG_RECORD(roster_news)

typedef struct bg_winners {
    bg_bytes winners; /* a run of u32 map and u64 attempt */
    bg_bytes groups; /* as above, once every map has a winner; until then empty */
} bg_winners;
BG_RECORD(winners)

#define BG_WINNER_SIZE 12

/* The results in an answer to JOIN or FIND. */
typedef struct bg_join_answer {
    bg_shuffle_spec spec;
    bool is_open; /* every owner has taken its share */
    uint32_t lost_node; /* one that has lost its share, or all ones */
    bg_time age; /* the first release gives neither this nor the roster */
    bg_bytes roster;
} bg_join_answer;
BG_RECORD(join_answer)

/* What the receiver made of a note. The numbers never change. */
typedef enum bg_verdict {
    BG_VERDICT_TAKEN = 0,
    BG_VERDICT_MALFORMED = 1,
    BG_VERDICT_UNKNOWN = 2, /* it lacks the shuffle, or its share of it */
    BG_VERDICT_DROPPED = 3,
    BG_VERDICT_CONFLICT = 4, /* ANNOUNCE: it has another shuffle of that name */
    BG_VERDICT_BEATEN = 5, /* another attempt has won */
    BG_VERDICT_BROKEN = 6, /* COMMIT: some node has lost its share */
    /* The first release is never given the rest. */
    BG_VERDICT_EXPIRED = 7,
    BG_VERDICT_AGAIN = 8, /* the two have different rosters, or one is being agreed */
    BG_VERDICT_GONE = 9, /* it is not the life that the note was meant for */
    BG_VERDICT_OUTVOTED = 10, /* it has voted for another in that term or a later one */
    BG_VERDICT_ANSWER_FOLLOWS = 11, /* COMMIT: once the other voters have the decision */
} bg_verdict;

/* Opens each request of a client. JOIN has the timeout alone. */
typedef struct bg_shuffle_request {
    bg_time timeout;
    uint64_t target; /* the shuffle's id; for PREPARE, PUT and COMMIT that of the WRITE request */
    uint32_t index; /* a map or a partition */
    uint64_t first_row, bytes;
    bg_placement placement;
} bg_shuffle_request;
BG_RECORD(shuffle_request)

/* Opens the reply to PREPARE. The numbers never change. */
typedef enum bg_clearance {
    BG_CLEARANCE_GO = 0,
    BG_CLEARANCE_SPLIT = 1, /* the put is too large to go at once */
    BG_CLEARANCE_BEATEN = 2, /* another attempt has won, so the put can be skipped */
} bg_clearance;

/* One node's part of a PUT. */
typedef struct bg_shuffle_group {
    uint32_t node;
    uint64_t lease;
    bg_bytes manifest, pieces;
} bg_shuffle_group;
BG_RECORD(shuffle_group)

#endif
