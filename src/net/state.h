/* What the files of this room share: the net, its peers and their sessions. All of it belongs to
 * the loop's thread. No function here calls the net's owner unless it says so. */
#ifndef BG_NET_STATE_H
#define BG_NET_STATE_H

#include "base/map.h"
#include "net/link/address.h"
#include "net/link/conn.h"
#include "net/staging.h"
#include "net/transfer/net.h"
#include "net/ucx/channel.h"
#include "wire/peer.h"

#define BG_PROBLEM_SIZE 512

typedef struct bg_peer bg_peer;
typedef struct bg_peer_session bg_peer_session;

struct bg_net {
    uv_loop_t *loop;
    bg_net_events events;
    char *name;
    char address[BG_ADDRESS_TEXT_SIZE];
    bg_incarnation incarnation;
    uint64_t host, last_serial;
    bg_time peer_timeout;
    bool require_gpu_direct;

    bg_tls tls;
    bg_ucx *ucx; /* NULL under `encrypt` */
    /* Two pools, or two daemons could each fill theirs with buffers that wait for the other. */
    bg_staging outbound, inbound;
    struct {
        size_t count, cap; /* the count includes those that are still closing */
        bg_list holding, waiting; /* sessions */
        bg_timer reviewing;
    } channels;
    struct bg_listener *listener;
    struct bg_directory *directory;

    bg_list strangers; /* sessions that were accepted and have not said hello; the oldest first */
    bg_time next_stranger_warning;
    bg_list peers;
    bg_map peers_by_name;
    bg_peer **listed; /* those that the owner sees */
    size_t num_listed, listed_capacity;

    size_t holds; /* what must end before the net is freed */
    size_t offers_with_owner; /* arrived, and not yet finished or refused */
    bool is_stopping;
    bg_call stopping;
    void (*stopped)(void *owner);
};

/* The path that a peer's tables miss. The gravest comes first. */
typedef enum bg_fallback_kind {
    BG_FALLBACK_UCX,
    BG_FALLBACK_RDMA,
    BG_FALLBACK_CUDA_IPC,
    BG_FALLBACK_GPU_DIRECT,
    BG_FALLBACK_SHARED_MEMORY,
    BG_NUM_FALLBACKS,
} bg_fallback_kind;

/* One that is removed is only unlisted: it may dial in again, and what it has delivered must still
 * be known then. */
struct bg_peer {
    bg_link link;
    bg_net *net;
    char *name;
    char address[BG_ADDRESS_TEXT_SIZE];
    bool is_listed;
    enum { BG_DIALS_IN, BG_ANNOUNCED, BG_ADDED } origin;
    uint64_t announced_in; /* the last scan of the directory that had it */

    bg_peer_session *session; /* that is up */
    bg_peer_session *dialling;
    struct bg_lookup *lookup;
    bg_timer redial;
    bg_call tidying;
    unsigned failed_dials, key_attempt;
    unsigned barren_channels; /* in a row that failed before they moved anything */
    bg_time avoid_ucx_until;
    char ucx_problem[BG_PROBLEM_SIZE]; /* why it is avoided */
    size_t num_channels; /* counting those that are still closing */
    struct bg_fallback {
        char cause[BG_PROBLEM_SIZE];
        bg_time next_warning;
    } fallbacks[BG_NUM_FALLBACKS];

    bg_incarnation incarnation;
    uint64_t features;
    bool is_same_host;
    char version[32], path[BG_PATH_SIZE], problem[BG_PROBLEM_SIZE];
    uint64_t bytes_sent, bytes_received;

    struct bg_outbox {
        bg_list transfers; /* all that are not released */
        uint64_t last_id, num_active;
        bg_map lanes;
        bg_list ready_lanes;
        bg_call offering;
    } outbox;
    bg_list inboxes; /* one for each recent incarnation; the newest last */
};

typedef enum bg_carrier_state {
    BG_CARRIER_LINK, /* chunks go over the link itself */
    BG_CARRIER_NONE, /* UCX, when it is first needed */
    BG_CARRIER_WAITING, /* for its turn to have a channel */
    BG_CARRIER_OPENING,
    BG_CARRIER_READY,
    BG_CARRIER_RETIRING,
} bg_carrier_state;

/* One connection to a peer. Once it has ended it stays allocated while chunks refer to it. */
struct bg_peer_session {
    bg_link link;
    bg_net *net;
    bg_peer *peer; /* NULL for a stranger */
    bg_conn *conn; /* NULL once it has ended */
    size_t references;
    bool is_dialled, is_secured, is_up, is_broken, was_refused, has_said_goodbye;
    bool is_spare; /* it lost to another connection between the same two daemons */
    bool is_same_namespace; /* the link begins and ends at one address, or on loopback */
    bool is_encrypted; /* either end has `encrypt` set */
    char problem[BG_PROBLEM_SIZE];
    bg_address origin; /* of one that was accepted */
    uint64_t serial; /* of the peer's hello */
    bg_call ending;
    bg_timer timer;
    bg_time beat;
    uint64_t times_heard;
    unsigned quiet_beats;
    bool is_peer_busy; /* as its last heartbeat said */

    struct bg_carrier {
        bg_carrier_state state;
        bg_ucx_channel *channel;
        bg_ucx_lanes lanes;
        bg_link in_turns;
        bg_time turn_began_at; /* or its wait for one */
        bg_bytes early_address; /* the peer's, if it came before the channel; a copy */
        bool is_yielding; /* it takes no new body, and closes after those that have begun */
        bool owes_answer; /* to the peer's request that it yield */
        unsigned still_beats;
        bool has_own_address, has_peer_address, has_moved, has_failed;
        bg_time used_at;
        bg_time retry_at; /* of UCX, after a fall back to the link; else 0 */
    } carrier;

    struct bg_sending {
        uint64_t last_ticket, credit_used;
        bg_map by_ticket;
        bg_list tries; /* in the order of their tickets */
        size_t num_chunks;
        size_t num_preparing; /* of those, the ones that wait for a buffer, a copy or the disk */
    } sending;

    struct bg_receiving {
        struct bg_inbox *inbox;
        uint64_t last_chunk, credit_used;
        bg_map by_ticket;
        bg_list offers, pulling, asked;
        size_t num_chunks, num_staged;
        bg_call asking;
    } receiving;

    bg_list exports, imports; /* slabs for cuda_ipc: this daemon's, and the peer's */
    uint64_t last_export;
    size_t num_channels; /* with those that are still closing */
};

/* net.c */
void bg_net_hold(bg_net *net);
void bg_net_let_go(bg_net *net);
/* Takes the next step of a stop, if one has begun. */
void bg_net_nudge(bg_net *net);

/* listener.c. Binds `address`, and writes into it the port that it got. */
barge_status bg_listener_open(bg_net *net, struct sockaddr_storage *address, barge_error *err);
void bg_listener_close(bg_net *net);

/* directory.c. Opening blocks on the disk. */
barge_status bg_directory_open(bg_net *net, const char *folder, const bg_address *own,
                               barge_error *err);
void bg_directory_close(bg_net *net);

/* peer.c */
barge_status bg_peer_check_name(const char *name, barge_error *err);
bg_peer *bg_peer_find(const bg_net *net, const char *name);
/* Makes an unlisted one if there is none. */
bg_peer *bg_peer_get(bg_net *net, const char *name);
void bg_peer_list(bg_peer *peer);
/* Lists it, and keeps a link to `address` from now on. */
void bg_peer_keep_linked(bg_peer *peer, const bg_address *address);
void bg_peer_stop_dialling(bg_peer *peer);
/* Cuts a long backoff short, because a transfer waits. */
void bg_peer_hurry(bg_peer *peer);
/* These two may call the net's owner. */
void bg_peer_link_up(bg_peer *peer, bg_peer_session *session, const bg_peer_hello *hello);
void bg_peer_session_ended(bg_peer *peer, const bg_peer_session *session);
/* Frees it later, if it was only ever a name that transfers waited for. */
void bg_peer_tidy(bg_peer *peer);
void bg_peer_free(bg_peer *peer);

/* session.c. It takes `fd`. `peer` is the one being dialled, or NULL. */
bg_peer_session *bg_peer_session_open(bg_net *net, int fd, bg_peer *peer);
/* Does nothing once the session is broken. */
void bg_peer_session_send(bg_peer_session *session, const bg_peer_message *message);
void bg_peer_session_signal(bg_peer_session *session, bg_peer_type type, uint64_t subject);
/* Nothing more is sent or read, and it ends soon. The first reason is the one kept. */
void bg_peer_session_break(bg_peer_session *session, const char *format, ...) BG_PRINTF(2);
/* Ends a broken session now, which may call the net's owner. */
void bg_peer_session_end(bg_peer_session *session);
/* Sends `last`, and ends once the peer has read it, or soon in any case. */
void bg_peer_session_leave(bg_peer_session *session, const bg_peer_message *last, const char *why);
void bg_peer_session_start_beating(bg_peer_session *session, bg_time peer_timeout);
bool bg_peer_session_is_silent(const bg_peer_session *session);
void bg_peer_session_retain(bg_peer_session *session);
void bg_peer_session_release(bg_peer_session *session);

/* hello.c. Hearing one may call the net's owner. */
void bg_hello_send(bg_peer_session *session);
void bg_hello_heard(bg_peer_session *session, const bg_peer_message *message);

/* carrier.c. Whether chunks can be asked for now; if not, bg_pull_soon is called when they can. */
bool bg_carrier_prepare(bg_peer_session *session);
void bg_carrier_heard(bg_peer_session *session, const bg_peer_message *message);
bool bg_carrier_is_unused(const bg_peer_session *session);
/* For turns.c. The first two end a wait. The third takes a yielding channel a step further. */
void bg_carrier_open(bg_peer_session *session);
void bg_carrier_decline(bg_peer_session *session, const char *why);
void bg_carrier_yield(bg_peer_session *session);
/* Notes how a cargo fared, and breaks the session if it did not move. */
void bg_carrier_account(bg_peer_session *session, const bg_cargo *cargo);
/* Whether this end has work of its own that may keep the channel still. */
bool bg_carrier_is_busy(const bg_peer_session *session);
/* At each heartbeat: gives up a channel that is idle, does not open or moves nothing. */
void bg_carrier_review(bg_peer_session *session);
void bg_carrier_close(bg_peer_session *session);
/* What UCX could do with `slab`. */
bg_peer_end bg_carrier_end(const bg_net *net, const bg_mapping *slab);

/* turns.c. Opens the session's channel, at once or in its turn, or else declines. */
void bg_turns_wait(bg_peer_session *session);
/* Looks again at who waits and who yields, for as long as any does. */
void bg_turns_review_soon(bg_net *net);

/* fallback.c. Copies `why`; "" says that the path is taken again. */
void bg_fallback_note(bg_peer *peer, bg_fallback_kind kind, const char *why);
void bg_fallback_clear(bg_peer *peer);
/* The gravest, or "". It lasts until the loop next runs. */
const char *bg_fallback_cause(const bg_peer *peer);

/* exports.c. The number by which the peer knows `slab` until bg_net_forget_slab. */
uint64_t bg_export_id(bg_peer_session *session, const bg_mapping *slab);
void bg_exports_heard(bg_peer_session *session, const bg_peer_message *message);
void bg_exports_link_down(bg_peer_session *session);

/* imports.c. How opening the peer's slab on `device` went, which lasts until the loop next runs.
 * NULL while that is under way, at whose end bg_pull_soon is called. The channel is ready. */
const barge_error *bg_import_open(bg_peer_session *session, uint64_t id, bg_device *device);
bool bg_imports_are_opening(const bg_peer_session *session);
void bg_imports_heard(bg_peer_session *session, const bg_peer_message *message);
/* Closes the peer's slabs, if the link has ended and so have its channels. */
void bg_imports_close_if_over(bg_peer_session *session);

#endif
