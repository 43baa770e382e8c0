/* The records that a client and its daemon exchange. docs/local-protocol.md is their specification.
 * Any thread. */
#ifndef BG_WIRE_LOCAL_H
#define BG_WIRE_LOCAL_H

#include "base/clock.h"
#include "device/share.h"
#include "table/schema.h"
#include "wire/codec.h"

#include <barge/client.h>

#define BG_LOCAL_MAJOR 1
#define BG_LOCAL_MINOR 0

/* What an end can do beyond the first release. A bit never changes its meaning. */
enum {
    BG_LOCAL_RESERVES_MANY = 1 << 0, /* one RESERVE may ask for several blocks */
    BG_LOCAL_KNOWS_TERMS = 1 << 1, /* a send's terms, `after`, prefixes and `everywhere` */
    BG_LOCAL_MARKS_TAKEN = 1 << 2, /* a recv sets the mark in its delivery */
    BG_LOCAL_FETCHES_MANY = 1 << 3, /* the daemon knows FETCH_MANY */
    BG_LOCAL_SENDS_LEASES = 1 << 4, /* the daemon knows RESERVE_DRAFT, and `keeps_lease` */
    BG_LOCAL_KNOWS_SHUFFLE_TERMS = 1 << 5, /* a spec's terms, FIND, and a read's selection */
    BG_LOCAL_SENDS_EARLY = 1 << 6, /* the daemon knows SEND_EARLY and PACKED */
    BG_LOCAL_FEATURES = (1 << 7) - 1,
};

#define BG_MAX_FRAME ((size_t)256 << 20)
#define BG_MAX_FRAME_FDS 250
#define BG_MAX_DESTINATIONS 65536
/* A host table up to this size travels in the message itself. */
#define BG_MAX_INLINE ((size_t)32 << 10)
/* The most bytes that one READ asks for. */
#define BG_MAX_READ ((size_t)1 << 20)

typedef struct bg_frame_header {
    uint32_t size; /* of the payload that follows */
    uint16_t type, num_fds;
    uint64_t id; /* of a request; it also names the lease, claim or ticket that comes of it */
} bg_frame_header;

typedef struct bg_greeting {
    uint16_t major, minor;
    const char *version;
    const char *daemon_name; /* this and `packer` are in the reply alone */
    barge_packer packer;
    uint64_t features;
} bg_greeting;

#define BG_OWN_GREETING \
    ((bg_greeting){.major = BG_LOCAL_MAJOR, \
                   .minor = BG_LOCAL_MINOR, \
                   .version = BARGE_VERSION, \
                   .features = BG_LOCAL_FEATURES})

void bg_code_greeting(bg_codec codec, bg_greeting *greeting, bool is_reply);
/* Refuses a pair that cannot work together, and names both versions. */
barge_status bg_check_greetings(bg_greeting client, bg_greeting daemon, barge_error *err);

/* Refuses a table's name that is NULL, empty, too long or not UTF-8. */
barge_status bg_check_name(const char *name, barge_error *err);

/* Where a client wants bytes to be. */
typedef struct bg_placement {
    bool has_device;
    uint8_t uuid[BG_UUID_SIZE];
    bool avoid_ipc; /* the client cannot open CUDA IPC handles */
} bg_placement;
BG_RECORD(placement)

typedef struct bg_block_request {
    const char *peer; /* the first other node that the table is for, or "" */
    uint64_t size;
} bg_block_request;
BG_RECORD(block_request)

/* The blocks get the request's id and those that follow it as their leases. */
typedef struct bg_reserve_request {
    bg_time timeout;
    bg_placement placement;
    bg_bytes blocks; /* a run of bg_block_request */
    size_t num_blocks; /* counted by the decoder */
} bg_reserve_request;
BG_RECORD(reserve_request)

/* All of a share but its descriptor: `fd` is decoded as 0 if there is one, and else as -1. */
BG_RECORD(share)

typedef struct bg_pack_request {
    bg_time timeout;
    bg_placement placement;
    const char *peer; /* as in bg_block_request */
    uint8_t source_uuid[BG_UUID_SIZE];
    bool validates_fully;
    uint32_t num_shares;
    bg_bytes shares; /* a run of bg_share, one for each of the client's allocations */
    bg_bytes source; /* see wire/source.h */
} bg_pack_request;
BG_RECORD(pack_request)

/* Leased bytes. An empty table is in no slab, and has slab 0. */
typedef struct bg_grant {
    uint8_t uuid[BG_UUID_SIZE];
    bg_sharing sharing;
    uint64_t slab, offset, size;
} bg_grant;
BG_RECORD(grant)

/* What a sender asks of each destination, beyond the first release. Zeros ask nothing. */
typedef struct bg_terms {
    uint64_t version, max_depth;
    bg_time ttl;
    bool is_durable;
} bg_terms;
BG_RECORD(terms)

static inline bool bg_has_terms(const bg_terms *terms)
{
    return terms->version || terms->max_depth || terms->ttl || terms->is_durable;
}

/* How long a table that is sent with a timeout of 0 has for its delivery. */
#define BG_DEFAULT_DELIVERY ((bg_time)BARGE_DEFAULT_TIMEOUT * BG_SECOND)

typedef struct bg_send_request {
    bg_time timeout; /* for delivery */
    const char *name;
    uint64_t keep;
    bool wants_ticket;
    bool is_on_credit; /* it gets no reply */
    bg_text_list destinations;
    uint64_t lease; /* of the block that holds the table, unless it is inline */
    bg_bytes manifest; /* empty if the daemon packed the table */
    bg_bytes body; /* of an inline table */
    bg_time memory_timeout; /* how long the client waits for an inline table to be taken */
    bg_terms terms;
    bool keeps_lease; /* the client goes on reading the table. Only a commit has this */
} bg_send_request;

void bg_code_send_request(bg_codec codec, bg_send_request *request, bool is_inline);

/* How a send ended. The status follows it. */
typedef struct bg_ticket_news {
    uint64_t version;
    const char *path;
    bool is_kept; /* the daemon keeps the table for a retry, until the ticket is cancelled */
} bg_ticket_news;
BG_RECORD(ticket_news)

/* How a send with several destinations has ended at one of them. The status follows it. */
typedef struct bg_result_news {
    const char *node;
    uint64_t version;
    const char *path;
} bg_result_news;
BG_RECORD(result_news)

/* What a table on credit costs beyond its bytes, and how long credit lasts. */
#define BG_CREDIT_OVERHEAD 1024
#define BG_CREDIT_LIFE (50 * BG_MILLISECOND)

typedef enum bg_fetch_mode { BG_FETCH_GET = 0, BG_FETCH_RECV = 1, BG_FETCH_ACK = 2 } bg_fetch_mode;

/* Whoever decodes one frees the array `selection.columns`, whether or not that failed. */
typedef struct bg_fetch_request {
    bg_time timeout;
    bg_fetch_mode mode;
    const char *name;
    const char *source; /* or "" */
    uint64_t version;
    bg_placement placement;
    barge_selection selection;
    uint64_t after; /* only a higher version will do */
} bg_fetch_request;
BG_RECORD(fetch_request)

/* A copy that owns its texts, until the second call. */
bg_fetch_request *bg_fetch_request_copy(const bg_fetch_request *request);
void bg_fetch_request_free(bg_fetch_request *copy);

/* Where a client marks a table as taken; see ipc/marks.h. */
typedef struct bg_offered_mark {
    uint64_t entry; /* 0 if the table needs no mark */
    uint32_t slot;
} bg_offered_mark;

/* A table for a client. */
typedef struct bg_delivery {
    union {
        uint64_t version; /* of a named table */
        uint64_t partition_rows; /* of the whole partition that a shuffle's read takes rows from */
    };
    bool is_private; /* nobody else holds the bytes */
    bool is_inline; /* the bytes are `body`, and there is no lease */
    bg_grant grant;
    bg_bytes manifest, body;
    /* The daemon has no memory to share the table in, so there is no lease. The client READs what
     * it needs of the `grant.size` bytes, and puts the result on the device of `grant.uuid`. */
    bool must_be_read;
    bg_offered_mark mark;
} bg_delivery;
BG_RECORD(delivery)

#endif
