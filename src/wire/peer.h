/* The messages between daemons, as docs/peer-protocol.md lays them out. No I/O; any thread. */
#ifndef BG_WIRE_PEER_H
#define BG_WIRE_PEER_H

#include "base/bytes.h"
#include "base/checked.h"
#include "base/clock.h"

#include <barge/device.h>

#define BG_PEER_MAJOR 1
#define BG_PEER_MINOR 0

/* The protocol grows by these bits, which each daemon gives in its hello. A daemon uses an addition
 * only with a peer that has its bit. A hello that ends before the bits has none. */
enum {
    BG_PEER_OPENS_SLABS = 1 << 0, /* READY names a slab, for OPEN, SHARE, RETIRE and RETIRED */
    BG_PEER_YIELDS_CHANNELS = 1 << 1, /* CHANNEL_IDLE can ask for a channel that is in use */
    BG_PEER_HEEDS_BUSY = 1 << 2, /* HEARTBEAT can say that its sender is busy */
    BG_PEER_TAKES_TRIALS = 1 << 3, /* it knows the kind of transfer that `barge doctor` sends */
    BG_PEER_KNOWS_TERMS = 1 << 4, /* a label's terms, and questions with `after`, to list or drop */
    BG_PEER_RECALLS = 1 << 5, /* it knows WAITS and RECALL */
    BG_PEER_RELAYS = 1 << 6, /* routes in labels, the parts of broadcast tables, and HAS_BODY */
    BG_PEER_KNOWS_ROSTERS = 1 << 7, /* a shuffle's terms and rosters, and a read's selection */
    BG_PEER_OPENS_LANES = 1 << 8, /* the four messages about lanes, and a lane in PULL */
    BG_PEER_OWN_FEATURES = (1 << 9) - 1,
};

#define BG_PEER_MAX_NAME 255
#define BG_PEER_MAX_SEQUENCE (2 * BG_KIB)
#define BG_PEER_MAX_PART (64 * BG_MIB) /* of a label or a manifest */
#define BG_PEER_MAX_INLINE (64 * BG_KIB)
#define BG_PEER_MAX_STAGED BG_MIB /* of a chunk that is staged, compressed, or on the link */
#define BG_PATH_SIZE 32 /* of a path's name, with its NUL */
#define BG_PEER_IPC_HANDLE_SIZE 64
#define BG_PEER_MAX_UCX_BYTES (64 * BG_KIB) /* of a worker's address, or a key */
#define BG_PEER_MAX_GREETING (4 * BG_KIB)
#define BG_PEER_MAX_FRAME (2 * BG_PEER_MAX_PART + BG_MIB)

/* Offers without a result may cost this much together; each costs its bytes and the overhead. */
#define BG_PEER_MAX_CREDIT (160 * BG_MIB)
#define BG_PEER_OFFER_OVERHEAD 512
/* A body this small weighs about as much as the rest of its offer, so it always stays inside. */
#define BG_PEER_TINY_BODY BG_KIB
#define BG_PEER_LEAST_CHUNK (64 * BG_KIB) /* but for the last of a body */

typedef enum bg_peer_type {
    BG_PEER_HELLO = 1,
    BG_PEER_REJECT = 2,
    BG_PEER_HEARTBEAT = 3,
    BG_PEER_GOODBYE = 4,
    BG_PEER_CHANNEL = 5,
    BG_PEER_CHANNEL_IDLE = 6,
    BG_PEER_CHANNEL_CLOSED = 7,
    BG_PEER_LANE_OPEN = 8,
    BG_PEER_LANE_ANSWER = 9,
    BG_PEER_LANE_JOIN = 10,
    BG_PEER_LANE_CLOSE = 11,
    /* From a transfer's sender. */
    BG_PEER_RESUME = 16,
    BG_PEER_OFFER = 17,
    BG_PEER_READY = 18,
    BG_PEER_DATA = 19,
    BG_PEER_SKIP = 20,
    BG_PEER_SENT = 21,
    BG_PEER_CANCEL = 22,
    BG_PEER_FORGET = 23,
    BG_PEER_SHARE = 24,
    BG_PEER_RETIRE = 25,
    BG_PEER_RECALL = 26,
    /* From its receiver. */
    BG_PEER_ACCEPT = 32,
    BG_PEER_PULL = 33,
    BG_PEER_RESULT = 34,
    BG_PEER_WITHDRAWN = 35,
    BG_PEER_OPEN = 36,
    BG_PEER_RETIRED = 37,
    BG_PEER_WAITS = 38,
    BG_PEER_HAS_BODY = 40,
} bg_peer_type;

/* Where one end of a body lies. */
typedef enum bg_peer_memory {
    BG_MEMORY_HOST = 0,
    BG_MEMORY_FILE = 1,
    BG_MEMORY_DEVICE = 2,
} bg_peer_memory;

/* The setting. A pull names one of the last three. */
typedef enum bg_compression {
    BG_COMPRESSION_AUTO = 0,
    BG_COMPRESSION_OFF = 1,
    BG_COMPRESSION_LZ4 = 2,
    BG_COMPRESSION_ZSTD = 3,
} bg_compression;

static inline bool bg_is_codec(bg_compression compression)
{
    return compression >= BG_COMPRESSION_LZ4;
}

typedef struct bg_peer_hello {
    uint16_t major, minor;
    const char *name, *version;
    const char *address; /* that it listens on */
    const char *wanted; /* the name that a dialler expects to reach */
    uint64_t incarnation;
    uint64_t serial; /* grows with each hello of one incarnation */
    uint64_t host; /* equal on one host, and 0 if unknown */
    bg_time timeout;
    const char *ucx_terms; /* UCX is used only if both ends give the same, other than "" */
    uint64_t features;
} bg_peer_hello;

typedef struct bg_peer_channel {
    bg_bytes address; /* a UCX worker's, or nothing: to decline a channel, or for a TLS lane */
    const char *problem; /* why it declines, or "" */
} bg_peer_channel;

/* All of a transfer but its body. The net gives no meaning to `kind`, `label` or `manifest`. */
typedef struct bg_transfer_header {
    uint8_t kind;
    /* Transfers from one sender in one sequence are finished in the order in which they were sent.
     * A transfer that waits for memory holds up its own sequence alone. At most 2 KiB. */
    bg_bytes sequence;
    bg_bytes label, manifest; /* at most BG_PEER_MAX_PART bytes each */
    uint64_t size; /* of the body; may be 0 */
    barge_device device; /* the body's home at the sender */
} bg_transfer_header;

typedef struct bg_peer_offer {
    uint64_t id; /* the same in each try, unlike the try's number */
    uint32_t round; /* how often its owner has sent it again */
    bg_time time_left;
    bg_transfer_header header;
    bg_bytes body; /* all of it, or nothing */
} bg_peer_offer;

typedef struct bg_peer_end {
    bg_peer_memory memory;
    bool can_cuda_ipc, can_rdma, requires_direct; /* of a device */
    uint64_t slab; /* names it on this link, for OPEN; 0 if the receiver is not to open it */
    bg_compression compression; /* the sender's setting; off if it is too old to have one */
} bg_peer_end;

/* What a peer's UCX endpoint needs in order to reach a slab. */
typedef struct bg_peer_key {
    uint64_t address;
    bg_bytes packed;
} bg_peer_key;

/* What the receiver needs in order to open a slab. */
typedef struct bg_peer_share {
    const char *problem; /* "", or else why the rest is empty */
    uint64_t size;
    bg_bytes handle; /* CUDA's */
    bg_peer_key probe; /* for the probe slab of the same GPU */
} bg_peer_share;

typedef struct bg_peer_pull {
    uint64_t chunk, offset, size;
    bool by_ucx, is_staged;
    bg_compression codec; /* that the chunk may come in. One that does is smaller than `size` */
    uint64_t link_rate; /* in bytes a second, if the sender is to weigh the gain; else 0 */
    uint64_t lane; /* that is to carry it; 0 for the channel or the link */
} bg_peer_pull;

typedef struct bg_peer_data {
    uint64_t checksum;
    bg_bytes bytes;
} bg_peer_data;

typedef struct bg_peer_result {
    barge_status status;
    uint64_t receipt;
    const char *text; /* the path of a delivery, or the reason for a refusal */
} bg_peer_result;

/* Borrows all that it points to. */
typedef struct bg_peer_message {
    uint8_t type;
    /* A try; a chunk in DATA and SKIP; an id in FORGET; a slab in OPEN, SHARE, RETIRE and
     * RETIRED; a lane in those about lanes; yes or no in HEARTBEAT, CHANNEL_IDLE and
     * CHANNEL_CLOSED; else 0. */
    uint64_t subject;
    union {
        bg_peer_hello hello;
        const char *reason; /* REJECT */
        bg_peer_channel channel; /* also LANE_OPEN and LANE_ANSWER */
        bg_bytes ids; /* RESUME: an array of uint64_t */
        bg_peer_offer offer;
        bg_peer_end ready;
        bg_peer_share share;
        bg_peer_data data;
        bg_peer_pull pull;
        bg_peer_result result;
    };
} bg_peer_message;

/* Appends a frame: a 32-bit size, and that many bytes. */
void bg_peer_encode(bg_writer *writer, const bg_peer_message *message);

/* Reads the bytes that follow a frame's size. An unknown type, or unknown fields at the end, are
 * not an error. Of a hello with another major, only the version is read. */
barge_status bg_peer_decode(bg_bytes frame, bg_peer_message *message, barge_error *err);

/* What an offer takes of the credit. */
uint64_t bg_peer_offer_cost(const bg_peer_offer *offer);

/* Goes ahead of each chunk on a UCX channel, exactly as it lies in memory. */
typedef struct bg_peer_chunk_header {
    uint64_t number, checksum;
} bg_peer_chunk_header;

/* The same on a TLS lane. */
typedef struct bg_peer_lane_header {
    bg_peer_chunk_header chunk;
    uint64_t size;
} bg_peer_lane_header;

/* A card is a daemon's file in peer_dir. The caller frees one that it encodes. Splitting cuts
 * `card` down to the address, and returns the name, in the same buffer, or NULL if it is not a
 * card. */
char *bg_peer_card_encode(const char *address, const char *name);
const char *bg_peer_card_split(char *card);

#endif
