/* Every message between a client and its daemon, with the fields of each request and of its reply.
 * Any thread. */
#ifndef BG_WIRE_REQUEST_H
#define BG_WIRE_REQUEST_H

#include "wire/shuffle.h"

/* The numbers never change. */
typedef enum bg_message {
    /* From the daemon. */
    BG_MESSAGE_REPLY = 1,
    BG_MESSAGE_TICKET = 2,
    BG_MESSAGE_RESULT = 40,
    /* Requests. */
    BG_MESSAGE_HELLO = 3,
    BG_MESSAGE_RESERVE = 4,
    BG_MESSAGE_PACK = 5,
    BG_MESSAGE_COMMIT = 6,
    BG_MESSAGE_SEND_INLINE = 7,
    BG_MESSAGE_FETCH = 8,
    BG_MESSAGE_ACK = 9,
    BG_MESSAGE_MAP_SLAB = 10,
    BG_MESSAGE_TICKET_RETRY = 11,
    BG_MESSAGE_TICKET_CANCEL = 12,
    BG_MESSAGE_DROP = 13,
    BG_MESSAGE_LIST = 14,
    BG_MESSAGE_DESCRIBE = 15,
    BG_MESSAGE_STATS = 16,
    BG_MESSAGE_PEERS = 17,
    BG_MESSAGE_ADD_PEER = 18,
    BG_MESSAGE_REMOVE_PEER = 19,
    BG_MESSAGE_DRAIN = 20,
    BG_MESSAGE_RESUME = 21,
    BG_MESSAGE_READ = 22,
    BG_MESSAGE_RING = 23,
    BG_MESSAGE_BEGIN_TRIALS = 24,
    BG_MESSAGE_MAP_MARKS = 25,
    BG_MESSAGE_FETCH_MANY = 26,
    BG_MESSAGE_BE_PRESENT = 27,
    BG_MESSAGE_FIND_PRESENT = 28,
    BG_MESSAGE_RESERVE_DRAFT = 29,
    BG_MESSAGE_PROGRESS = 30,
    BG_MESSAGE_LIST_SHUFFLES = 31,
    /* Notices, which get no reply. Their id is that of the request that they concern. */
    BG_MESSAGE_CANCEL = 32,
    BG_MESSAGE_CONFIRM = 33,
    BG_MESSAGE_WAKE = 34,
    BG_MESSAGE_SEND_EARLY = 35,
    BG_MESSAGE_PACKED = 36,
    /* On the holder's socket. The id is a lease's or a slab's. */
    BG_MESSAGE_RELEASE = 48,
    BG_MESSAGE_FORK = 49,
    BG_MESSAGE_RETIRE = 50,
    BG_MESSAGE_RETIRED = 51,
    /* The shuffle's requests. */
    BG_MESSAGE_SHUFFLE_JOIN = 64,
    BG_MESSAGE_SHUFFLE_DROP = 65,
    BG_MESSAGE_SHUFFLE_WRITE = 66,
    BG_MESSAGE_SHUFFLE_PREPARE = 67,
    BG_MESSAGE_SHUFFLE_PUT = 68,
    BG_MESSAGE_SHUFFLE_COMMIT = 69,
    BG_MESSAGE_SHUFFLE_READ = 70,
    BG_MESSAGE_SHUFFLE_SIZES = 71,
    BG_MESSAGE_SHUFFLE_FIND = 72, /* by the id in `target`, or by `name` if that is 0 */
} bg_message;

static inline bool bg_is_notice(uint16_t type)
{
    return type >= BG_MESSAGE_CANCEL && type <= BG_MESSAGE_PACKED;
}

/* A request uses only the members that bg_code_arguments names for its type. */
typedef struct bg_arguments {
    bg_greeting greeting;
    bg_reserve_request reserve;
    bg_pack_request pack;
    bg_send_request send;
    bg_fetch_request fetch;
    bg_shuffle_spec proposal;
    bg_shuffle_request shuffle;
    bg_read_selection selection;
    const char *name, *address;
    uint64_t target; /* the id of a slab, or of an earlier request */
    uint64_t version, offset, size;
    bg_time timeout;
    bool may_split, is_prefix, is_everywhere;
    bg_bytes fetches; /* a run of bytes, each a bg_fetch_request */
    bg_bytes groups; /* a run of bg_shuffle_group */
    bg_bytes pieces; /* a run of bg_shuffle_piece */
} bg_arguments;

/* Bytes of the transfers that were asked about. The total is 0 if there is none. */
typedef struct bg_progress {
    uint64_t done, total;
} bg_progress;

/* What follows the status in a reply of success, likewise. */
typedef struct bg_results {
    bg_greeting greeting;
    bg_delivery delivery;
    bg_share share;
    bg_bytes bytes; /* a run of grants or of pieces, a report, a spec, or a table's own */
    uint64_t number; /* the credit, the tables dropped, or the size to split a put to */
    bg_progress progress;
    bg_clearance clearance;
    bool has_won;
} bg_results;

/* A type that is unknown has no fields. */
void bg_code_arguments(bg_codec codec, uint16_t type, bg_arguments *args);
void bg_code_results(bg_codec codec, uint16_t type, bg_results *results);

#endif
