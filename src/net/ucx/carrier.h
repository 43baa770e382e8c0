/* What carries a link's chunks: a UCX channel that the two ends open when a body first needs it and
 * close when it idles, or else the link itself. carrier.c follows one channel's life, turns.c
 * shares out max_channels, lanes.c adds connections for large bodies, fallback.c reports slow
 * paths, and exports.c and imports.c keep the slabs that cuda_ipc needs open. Every call and
 * callback is on the loop's thread. */
#ifndef BG_NET_UCX_CARRIER_H
#define BG_NET_UCX_CARRIER_H

#include "net/link/peer.h"
#include "net/ucx/channel.h"

typedef struct bg_carrier bg_carrier;

/* What a carrier asks of its owner, to learn whether its channel is still needed. */
typedef enum bg_carrier_work {
    BG_WORK_OFFERS, /* without a result, in either direction */
    BG_WORK_BODIES, /* chunks are on their way, or have yet to be pulled */
    BG_WORK_CHUNKS, /* on their way in either direction; a slab that is being opened counts too */
    BG_WORK_BEGUN, /* a body is partly received, or its slab is being opened */
    BG_WORK_PREPARING, /* a chunk to send waits for a buffer, a copy or the disk */
} bg_carrier_work;

/* What all the carriers of a daemon share. Its owner fills the first group, and zeroes the rest. */
typedef struct bg_carriers {
    bg_self *self;
    bg_ucx *ucx; /* NULL under `encrypt` */
    bool require_gpu_direct;
    bg_compression compression;
    size_t max_channels, tcp_lanes;
    bg_time stay_warm;
    bool (*has)(const bg_carrier *carrier, bg_carrier_work work);
    void (*wake)(bg_carrier *carrier); /* a body that had to wait may be able to go on */

    size_t num_channels; /* here and below, this counts those that are still closing */
    size_t num_lanes; /* beside the channels. They too count against max_channels */
    uint64_t last_lane;
    bg_list linked, holding, waiting; /* carriers: all; those with a channel; those that want one */
    bg_timer reviewing;
} bg_carriers;

/* The path that a peer's tables miss. The gravest comes first. */
typedef enum bg_fallback_kind {
    BG_FALLBACK_UCX,
    BG_FALLBACK_RDMA,
    BG_FALLBACK_CUDA_IPC,
    BG_FALLBACK_GPU_DIRECT,
    BG_FALLBACK_SHARED_MEMORY,
    BG_NUM_FALLBACKS,
} bg_fallback_kind;

/* How UCX has fared with one peer, over all its links. It starts as zeros. */
typedef struct bg_ucx_history {
    uint64_t incarnation; /* of the peer, to which the next four apply */
    unsigned failed_channels; /* in a row that failed before they moved anything */
    bg_time avoid_until, no_lanes_until;
    char problem[BG_PROBLEM_SIZE]; /* why UCX is avoided */
    size_t num_channels;
    struct bg_fallback {
        char cause[BG_PROBLEM_SIZE];
        bg_time next_warning;
    } fallbacks[BG_NUM_FALLBACKS];
} bg_ucx_history;

/* Its owner fills the first group, zeroes the rest, and keeps it until the link is freed. */
struct bg_carrier {
    bg_carriers *all;
    bg_peer *peer;
    bg_ucx_history *history;
    bg_peer_link *link;

    bg_link in_linked;
    bool is_same_namespace; /* the link begins and ends at one address, or on loopback */
    bool is_encrypted; /* either end has `encrypt` set */
    bool is_peer_busy; /* as its last heartbeat said */
    size_t num_channels;
    bg_list exports, imports; /* this daemon's slabs that the peer knows, and the reverse */
    uint64_t last_export;
    bg_list lanes;

    /* This starts afresh each time that a channel closes. */
    struct bg_carrier_channel {
        enum {
            BG_CHANNEL_NONE, /* one is opened when it is first needed */
            BG_CHANNEL_DECLINED, /* chunks go over the link itself */
            BG_CHANNEL_WAITING, /* for its turn */
            BG_CHANNEL_OPENING,
            BG_CHANNEL_READY,
            BG_CHANNEL_RETIRING, /* this end has asked to close it */
        } state;
        /* A channel that yields takes no new body, and closes after those that have begun. */
        enum { BG_YIELD_NO, BG_YIELD_FOR_SELF, BG_YIELD_FOR_PEER } yield;
        bg_lane *handle;
        bg_ucx_lanes lanes;
        bg_link in_turns;
        bg_time turn_began_at; /* or its wait for one */
        bg_bytes early_address; /* the peer's, if it came before this end's turn; a copy */
        unsigned still_beats;
        bool has_own_address, has_peer_address, has_moved, has_failed;
        bg_time used_at;
        bg_time retry_at; /* of UCX, once it has been declined; 0 for never */
    } channel;
};

void bg_carrier_link_up(bg_carrier *carrier, const bg_peer_hello *hello);
void bg_carrier_link_down(bg_carrier *carrier);
void bg_carrier_heard(bg_carrier *carrier, const bg_peer_message *message);
/* At each heartbeat: gives up a channel that is idle, does not open or moves nothing. Returns
 * whether to tell the peer that this end is busy. */
bool bg_carrier_review(bg_carrier *carrier);

/* Whether chunks can be pulled now. If not, `wake` is called when they can. */
bool bg_carrier_prepare(bg_carrier *carrier);
/* Notes how a chunk fared, and breaks the link if it did not move. */
void bg_carrier_account(bg_carrier *carrier, const bg_chunk *chunk);
/* What UCX could do with `slab`. */
bg_peer_end bg_carrier_end(const bg_carrier *carrier, const bg_mapping *slab);

/* As the receiver of a large body on TCP or TLS: opens what lanes it may, which takes a while. */
void bg_lanes_open(bg_carrier *carrier, bool by_ucx);
size_t bg_lanes_count_ready(const bg_carrier *carrier, bool by_ucx);
/* The number of the lane on which to pull the next chunk, or 0 if none is ready. */
uint64_t bg_lanes_choose(bg_carrier *carrier, bool by_ucx);
/* The lane with that number and direction, or NULL. It lasts while it has chunks. */
bg_lane *bg_lanes_find(const bg_carrier *carrier, uint64_t id, bool receives);
void bg_lanes_heard(bg_carrier *carrier, const bg_peer_message *message);
/* See bg_peers_events. */
void bg_lanes_joined(bg_carriers *all, bg_peer_link *connection, uint64_t id);

/* Copies `why`; "" says that the path is taken again. */
void bg_fallback_note(bg_carrier *carrier, bg_fallback_kind kind, const char *why);
/* The gravest, or "". It lasts until the loop next runs. */
const char *bg_fallback_cause(const bg_ucx_history *history);

/* The number by which the peer knows `slab` until it is forgotten. */
uint64_t bg_export_id(bg_carrier *carrier, const bg_mapping *slab);
void bg_exports_heard(bg_carrier *carrier, const bg_peer_message *message);
void bg_exports_link_down(bg_carrier *carrier);
/* See bg_net_forget_slab. */
bool bg_exports_forget(bg_carriers *all, const bg_mapping *slab, void (*done)(void *arg),
                       void *arg);

/* How opening the peer's slab on `device` went, which lasts until the loop next runs. NULL while
 * that is under way, at whose end the carrier's `wake` is called. The channel must be ready. */
const barge_error *bg_import_open(bg_carrier *carrier, uint64_t id, bg_device *device);
bool bg_imports_are_opening(const bg_carrier *carrier);
void bg_imports_heard(bg_carrier *carrier, const bg_peer_message *message);
/* Closes the peer's slabs, if the link has ended and so have its channels. */
void bg_imports_close_if_over(bg_carrier *carrier);

/* For turns.c. The first two end a wait. The third takes a yielding channel a step further. */
void bg_carrier_open(bg_carrier *carrier);
void bg_carrier_decline(bg_carrier *carrier, const char *why);
void bg_carrier_yield(bg_carrier *carrier);
/* How long its channel and its lanes may stay unused. */
bg_time bg_carrier_idle_time(const bg_carrier *carrier);
/* For lanes.c, at each heartbeat: whether a lane with chunks has moved nothing for too long. */
bool bg_carrier_has_stalled(bg_carrier *carrier, bg_lane *lane, unsigned *still_beats,
                            bool is_busy);
/* For carrier.c. At each heartbeat, and when the link has ended. */
void bg_lanes_review(bg_carrier *carrier, bool is_busy);
void bg_lanes_link_down(bg_carrier *carrier);
/* Opens the channel, at once or in its turn, or else declines. */
void bg_turns_wait(bg_carrier *carrier);
/* Looks again at who waits and who yields, for as long as any does. */
void bg_turns_review_soon(bg_carriers *all);

#endif
