/* What a daemon says about a table beside its manifest: to a peer, in the label of a transfer, and
 * to its own next life, in the index of saved tables. Any thread. */
#ifndef BG_WIRE_LABEL_H
#define BG_WIRE_LABEL_H

#include "wire/local.h"

/* The numbers never change. */
typedef enum bg_transfer_kind {
    BG_TRANSFER_TABLE = 1,
    BG_TRANSFER_GET = 2,
    BG_TRANSFER_GET_ANSWER = 3,
    BG_TRANSFER_TRIAL = 4, /* a table that only tries the path, and that its receiver drops */
    BG_TRANSFER_GET_MANY = 5, /* its label is a run of bytes, each the label of a GET */
    BG_TRANSFER_PART_REQUEST = 6, /* asks a relay for some bytes of a broadcast table */
    BG_TRANSFER_PART = 7, /* those bytes, with no manifest; or none, if they cannot be sent */
    BG_TRANSFER_SHUFFLE = 16, /* its label is a bg_note */
} bg_transfer_kind;

/* The sequence of a transfer that is not a named table. It opens with a NUL, as no name does. */
typedef struct bg_own_sequence {
    uint64_t prefix, id;
} bg_own_sequence;

/* Both transfers of a remote get. */
static inline bg_own_sequence bg_remote_get_sequence(uint64_t id)
{
    return (bg_own_sequence){.id = id};
}

static inline bg_own_sequence bg_shuffle_sequence(uint64_t task)
{
    return (bg_own_sequence){.prefix = BG_TRANSFER_SHUFFLE << 8, .id = task};
}

/* Tells a durable send from every other of its sender's, across restarts of the receiver. */
typedef struct bg_send_identity {
    uint64_t incarnation; /* the sender's */
    uint64_t serial; /* never 0. It rises across the sender's lives too, as its clock does */
    uint64_t oldest_serial; /* no send with a lower one will be offered again */
} bg_send_identity;

/* Names one broadcast, or one node's fetching of it. Zeros name none. */
typedef struct bg_relay_id {
    uint64_t incarnation, serial;
} bg_relay_id;

static inline bg_own_sequence bg_part_sequence(bg_transfer_kind kind, bg_relay_id fetch)
{
    return (bg_own_sequence){.prefix = (uint64_t)kind << 8, .id = fetch.incarnation + fetch.serial};
}

/* Where one destination of a broadcast gets the table's bytes. */
typedef struct bg_route {
    bg_relay_id broadcast;
    bg_text_list
        relays; /* the destinations before it, nearest first. The sender is the last resort */
    bool is_last; /* no destination comes after it */
} bg_route;

/* The label of a request for a part, and of the part. */
typedef struct bg_part_label {
    bg_relay_id broadcast, fetch;
    uint64_t offset, size;
    bool is_probe; /* it is refused unless the relay has those bytes already */
} bg_part_label;
BG_RECORD(part_label)

/* How a table is to be published at each of its destinations. */
typedef struct bg_table_label {
    const char *name;
    uint64_t keep; /* only so many of the name's newest versions stay; 0 for all */
    bg_terms terms;
    bg_send_identity identity; /* of a durable table */
    bg_route route;
} bg_table_label;
BG_RECORD(table_label)

/* What is to be done with the tables that a question names. The numbers never change. */
typedef enum bg_remote_action {
    BG_REMOTE_GET,
    BG_REMOTE_LIST,
    BG_REMOTE_DROP,
    BG_REMOTE_FIND_PRESENT,
    BG_REMOTE_LIST_SHUFFLES,
} bg_remote_action;

typedef struct bg_remote_get_label {
    uint64_t id;
    bg_fetch_request request; /* of a list or a drop, only the timeout, name and version count */
    bg_remote_action action;
    bool is_prefix;
} bg_remote_get_label;
BG_RECORD(remote_get_label)

/* A status follows it, and then the report of a list. For a drop, `version` is how many went.
 * For a presence it is 1 or 0. */
typedef struct bg_answer_label {
    uint64_t id, version;
} bg_answer_label;
BG_RECORD(answer_label)

typedef struct bg_saved_table {
    const char *name, *sender;
    uint64_t version, file;
    barge_device home;
} bg_saved_table;
BG_RECORD(saved_table)

/* Times are nanoseconds since 1970. */
typedef struct bg_saved_entry {
    bg_saved_table table;
    uint64_t arrived_at, expires_at; /* the second is 0 for never */
    uint64_t keep;
    bool is_durable;
} bg_saved_entry;
BG_RECORD(saved_entry)

#endif
