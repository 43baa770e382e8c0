/* The daemon's peers, and the links to them. Every call and callback is on the loop's thread. */
#ifndef BG_NET_TRANSFER_NET_H
#define BG_NET_TRANSFER_NET_H

#include "net/transfer/transfer.h"

#include <uv.h>

/* Strings are copied. */
typedef struct bg_net_config {
    const char *name;
    const char *listen; /* HOST:PORT; port 0 takes a free one */
    const char *key_file;
    bool make_key; /* create the key file if it is absent; allowed on loopback only */
    bool encrypt;
    bool require_gpu_direct;
    bg_compression compression;
    const char *ucx_transports; /* as UCX_TLS; "" lets UCX choose */
    const char *ucx_devices; /* as UCX_NET_DEVICES; "" for that variable, or the active ones */
    size_t max_channels; /* at least 2, or 0 for no bound */
    size_t tcp_lanes; /* from each peer; 0 follows the number of cores */
    bg_time stay_warm; /* an idle channel that costs little is kept at least this long */
    uint16_t ucx_port_low, ucx_port_high; /* zeros: any port */
    const char *peer_dir; /* where daemons announce themselves; "" for none */
    bg_time peer_timeout; /* silence after which a link counts as broken */
} bg_net_config;

/* A random number, never 0, that names one life of a daemon. */
typedef uint64_t bg_incarnation;

/* No callback, these or a transfer's, runs inside a call into the net, and each may make any. */
typedef struct bg_net_events {
    void *owner;
    /* See bg_offer. */
    void (*offered)(void *owner, bg_offer *offer);
    /* A link came up, or broke. A new incarnation means that the peer has restarted. */
    void (*peer_changed)(void *owner, const char *peer, bg_incarnation incarnation, bool is_up);
} bg_net_events;

barge_status bg_net_start(uv_loop_t *loop, const bg_net_config *config, const bg_net_events *events,
                          bg_net **started, barge_error *err);

/* Ends every transfer and offer, sends the acknowledgements that are due, closes every handle,
 * frees `net`, and then calls `stopped`. It waits for the owner to end the offers that have
 * arrived. */
void bg_net_stop(bg_net *net, void (*stopped)(void *owner));

/* The bound HOST:PORT; lasts as long as `net`. */
const char *bg_net_address(const bg_net *net);
bg_incarnation bg_net_incarnation(const bg_net *net);

/* Takes the keys of this file; on failure the old keys stay. Links that are up stay up. */
barge_status bg_net_load_keys(bg_net *net, const char *key_file, barge_error *err);

/* Adds a peer or changes its address, and keeps a link to it from then on. Our own name is
 * ignored, so every node can share one list. A daemon that dials in with the key becomes a peer
 * too. Removing a peer fails its transfers. */
barge_status bg_net_add_peer(bg_net *net, const char *name, const char *address, barge_error *err);
barge_status bg_net_remove_peer(bg_net *net, const char *name, barge_error *err);

/* Its strings last until the loop next runs. */
typedef struct bg_peer_info {
    const char *name, *address;
    bool is_up, is_same_host;
    bg_incarnation incarnation; /* the last one seen, or 0 */
    uint64_t features; /* of that incarnation: the bits of wire/peer.h */
    const char *version; /* of its daemon, or "" */
    const char *path; /* that the last table took, or else that a host table would */
    const char *problem; /* why the link is down, or "" */
    const char *fallback; /* why tables from it take a slower path than they might, or "" */
    uint64_t bytes_sent, bytes_received, transfers_waiting;
    bg_compressed_bytes compressed_sent, compressed_received;
    uint64_t link_rate; /* from it, in bytes a second, as last measured; or 0 */
} bg_peer_info;

size_t bg_net_num_peers(const bg_net *net);
bg_peer_info bg_net_peer_at(const bg_net *net, size_t index);
bool bg_net_find_peer(const bg_net *net, const char *name, bg_peer_info *info);

/* What it holds now of what is bounded, the bounds, and what it has compressed. */
typedef struct bg_net_usage {
    uint64_t channels, channels_cap, lanes;
    uint64_t staging_bytes, staging_bytes_cap;
    bg_compressed_bytes compressed_sent, compressed_received;
} bg_net_usage;

bg_net_usage bg_net_usage_of(const bg_net *net);

/* The bodies of the transfers to the peer with this index that are not yet delivered, wherever they
 * lie. It visits each. */
uint64_t bg_net_bytes_waiting(const bg_net *net, size_t index);

/* Has peers close a slab, and drops what UCX has registered of it. Call it before the slab is
 * destroyed, when no body or offer is in it. If it returns true, the slab and `*slab` must last
 * until it calls `done`, which it does once, even if the net stops. If false, all is done. */
bool bg_net_forget_slab(bg_net *net, const bg_mapping *slab, void (*done)(void *arg), void *arg);
/* For a host slab that stays in use, but is about to get holes: from now on only the chunks that
 * move are pinned for RDMA. Calls `done` once the slab is not pinned whole, perhaps at once, and
 * even if the net stops. Returns false instead while chunks that began earlier are on their way. */
bool bg_net_unpin_slab(bg_net *net, const bg_mapping *slab, void (*done)(void *arg), void *arg);

#endif
