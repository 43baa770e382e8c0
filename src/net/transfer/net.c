#include "net/transfer/net.h"

#include "base/checksum.h"
#include "base/paths.h"
#include "base/text.h"
#include "net/transfer/session.h"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

/* With fewer, Linux often runs both ends of a transfer within one host on the same core, in turns.
 */
#define FEWEST_LANES 3

#define DEFAULT_PEER_TIMEOUT (10 * BG_SECOND)
#define STOPPING "this daemon is stopping"

/* Containers on one host share its boot id, as they share its GPUs. */
static uint64_t identify_host(void)
{
    char id[64];
    bg_read_small_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", id, sizeof id);
    return id[0] ? bg_checksum(id, strlen(id)) : 0;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static barge_status load_keys(bg_net *net, const bg_net_config *config, bool is_loopback,
                              barge_error *err)
{
    if (!or_empty(config->key_file)[0] || (config->make_key && !is_loopback))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "listen = %s needs a key_file, the same on every node; make one with "
                       "`barge keygen`",
                       config->listen);
    if (config->make_key)
        BG_TRY(bg_key_file_create(config->key_file, BG_KEY_KEEP_EXISTING, err));
    return bg_net_load_keys(net, config->key_file, err);
}

/* A daemon on loopback ignores UCX_NET_DEVICES. The variable was set for some other program, and a
 * name in it that this node lacks must not keep the daemon from starting. */
static const char *wanted_devices(const bg_net_config *config, bool is_loopback)
{
    const char *given = or_empty(config->ucx_devices);
    return given[0] || is_loopback ? given : or_empty(getenv("UCX_NET_DEVICES"));
}

static barge_status open_parts(bg_net *net, const bg_net_config *config, barge_error *err)
{
    BG_TRY(bg_peer_check_name(net->self.name, err));
    if (config->encrypt && config->require_gpu_direct)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "encrypt and require_gpu_direct cannot both be set: encrypted tables pass "
                       "through host memory");
    if (config->ucx_port_low > config->ucx_port_high ||
        (config->ucx_port_high && !config->ucx_port_low))
        return bg_fail(err, BARGE_INVALID_INPUT, "%u-%u is not a range of ports",
                       config->ucx_port_low, config->ucx_port_high);
    while (net->self.incarnation == 0)
        if (getentropy(&net->self.incarnation, sizeof net->self.incarnation) != 0)
            return bg_fail_errno(err, "cannot get random bytes");
    bg_address address;
    struct sockaddr_storage bound;
    BG_TRY(bg_address_parse(config->listen, &address, err));
    BG_TRY(bg_address_resolve(&address, &bound, err));
    BG_TRY(bg_tls_open(&net->peers.tls, err));
    BG_TRY(load_keys(net, config, bg_is_loopback(&bound), err));
    BG_TRY(bg_peer_listener_open(&net->peers, &bound, &net->listener, err));
    address = bg_address_of(&bound);
    bg_address_text(&address, net->self.address);
    bg_ucx_options ucx = {.listen = bound,
                          .transports = or_empty(config->ucx_transports),
                          .devices = wanted_devices(config, bg_is_loopback(&bound)),
                          .port_low = config->ucx_port_low,
                          .port_high = config->ucx_port_high};
    if (!config->encrypt)
        BG_TRY(bg_ucx_open(&ucx, &net->carriers.ucx, err));
    bg_peer_sessions_connect(net);
    if (!net->peers.has_directory)
        return BARGE_OK;
    if (bg_is_wildcard(&bound) && gethostname(address.host, sizeof address.host - 1) != 0)
        return bg_fail_errno(err, "cannot get this host's name");
    return bg_directory_open(&net->peers, config->peer_dir, &address, &net->directory, err);
}

static void free_net(bg_net *net)
{
    bg_peers_close(&net->peers);
    bg_call_cancel(&net->self.stopping);
    bg_timer_stop(&net->carriers.reviewing);
    bg_staging_close(&net->outbound);
    bg_staging_close(&net->inbound);
    bg_ucx_close(net->carriers.ucx);
    free(net->self.name);
    free(net);
}

static void continue_stopping(bg_call *call)
{
    bg_net *net = BG_CONTAINER(call, bg_net, self.stopping);
    /* A GOODBYE tells the peer that no offer without a result was delivered. So it has to wait
     * until the daemon has given a result for each one that has arrived. */
    if (net->receiver.num_arrived)
        return;
    BG_LIST_EACH (peer, &net->peers.all, bg_peer, in_peers)
        if (peer->link)
            bg_peer_link_leave(peer->link, &(bg_peer_message){.type = BG_PEER_GOODBYE}, STOPPING);
    if (net->self.num_references)
        return;
    void (*stopped)(void *) = net->stopped;
    void *owner = net->receiver.owner;
    free_net(net);
    if (stopped)
        stopped(owner);
}

barge_status bg_net_start(uv_loop_t *loop, const bg_net_config *config, const bg_net_events *events,
                          bg_net **started, barge_error *err)
{
    bg_net *net = BG_NEW(bg_net);
    *net = (bg_net){
        .self = {.loop = loop,
                 .name = bg_duplicate_text(config->name),
                 .host = identify_host(),
                 .peer_timeout = config->peer_timeout ? config->peer_timeout : DEFAULT_PEER_TIMEOUT,
                 .continue_stopping = continue_stopping},
        .peers = {.self = &net->self, .has_directory = or_empty(config->peer_dir)[0]},
        .carriers = {.self = &net->self,
                     .require_gpu_direct = config->require_gpu_direct,
                     .compression = config->compression,
                     .tcp_lanes = config->tcp_lanes ? config->tcp_lanes
                                                    : bg_max(bg_gauge_workers(), FEWEST_LANES),
                     .max_channels = config->max_channels ? config->max_channels : SIZE_MAX,
                     .stay_warm = config->stay_warm},
        .receiver = {.self = &net->self, .owner = events->owner, .offered = events->offered},
        .peer_changed = events->peer_changed,
    };
    barge_status status = open_parts(net, config, err);
    if (status != BARGE_OK) {
        bg_peer_listener_close(net->listener);
        free_net(net);
        return status;
    }
    *started = net;
    return BARGE_OK;
}

void bg_net_stop(bg_net *net, void (*stopped)(void *owner))
{
    BG_ASSERT(!net->self.is_stopping);
    net->self.is_stopping = true;
    net->stopped = stopped;
    bg_peer_listener_close(net->listener);
    bg_directory_close(net->directory);
    BG_LIST_EACH (stranger, &net->peers.strangers, bg_peer_link, in_strangers)
        bg_peer_link_break(stranger, STOPPING);
    BG_LIST_EACH (peer, &net->peers.all, bg_peer, in_peers) {
        bg_peer_stop_dialling(peer);
        bg_outbox_fail_all(&bg_peer_state_of(peer)->outbox, BARGE_DAEMON_UNAVAILABLE, STOPPING);
        if (peer->link)
            bg_inbox_withdraw_all(&bg_peer_session_of(peer)->receiving);
    }
    bg_self_nudge(&net->self);
}

const char *bg_net_address(const bg_net *net)
{
    return net->self.address;
}

bg_incarnation bg_net_incarnation(const bg_net *net)
{
    return net->self.incarnation;
}

static void add_bytes(bg_compressed_bytes *sum, bg_compressed_bytes more)
{
    sum->before += more.before;
    sum->after += more.after;
}

bg_net_usage bg_net_usage_of(const bg_net *net)
{
    size_t num_buffers = net->outbound.num_buffers + net->inbound.num_buffers;
    bg_net_usage usage = {.channels = net->carriers.num_channels,
                          .lanes = net->carriers.num_lanes,
                          .channels_cap = net->carriers.max_channels,
                          .staging_bytes = num_buffers * BG_PEER_MAX_STAGED,
                          .staging_bytes_cap = BG_PEER_MAX_STAGED * BG_STAGING_MAX_BUFFERS * 2};
    BG_LIST_EACH (peer, &net->peers.all, bg_peer, in_peers) {
        add_bytes(&usage.compressed_sent, bg_peer_state_of(peer)->outbox.compressed);
        add_bytes(&usage.compressed_received, bg_peer_state_of(peer)->intake.compressed);
    }
    return usage;
}

barge_status bg_net_load_keys(bg_net *net, const char *key_file, barge_error *err)
{
    return bg_cluster_keys_load(key_file, &net->peers.tls.keys, err);
}

barge_status bg_net_add_peer(bg_net *net, const char *name, const char *address, barge_error *err)
{
    bg_address parsed;
    BG_TRY(bg_peer_check_name(name, err));
    BG_TRY(bg_address_parse(address, &parsed, err));
    if (strcmp(name, net->self.name) == 0)
        return BARGE_OK;
    if (parsed.port == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the peer %s cannot be at port 0",
                       bg_quote(name).text);
    if (net->self.is_stopping)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, STOPPING);
    bg_peer *peer = bg_peer_get(&net->peers, name);
    peer->origin = BG_ADDED;
    bg_peer_keep_linked(peer, &parsed);
    return BARGE_OK;
}

barge_status bg_net_remove_peer(bg_net *net, const char *name, barge_error *err)
{
    bg_peer *peer = bg_peer_find(&net->peers, name);
    if (!peer || !peer->is_listed)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no peer called %s", bg_quote(name).text);
    bg_peer_remove(peer);
    bg_outbox_fail_all(&bg_peer_state_of(peer)->outbox, BARGE_PEER_UNAVAILABLE,
                       "the peer was removed");
    return BARGE_OK;
}

size_t bg_net_num_peers(const bg_net *net)
{
    return net->peers.num_listed;
}

static bg_peer_info describe(const bg_peer *peer)
{
    return (bg_peer_info){
        .name = peer->name,
        .address = peer->address,
        .is_up = peer->link != NULL,
        .is_same_host = peer->is_same_host,
        .incarnation = peer->incarnation,
        .features = peer->features,
        .version = peer->version,
        .path = peer->path,
        .problem = peer->problem,
        .fallback = bg_fallback_cause(&bg_peer_state_of(peer)->history),
        .bytes_sent = peer->bytes_sent,
        .bytes_received = peer->bytes_received,
        .transfers_waiting = peer->num_waiting,
        .compressed_sent = bg_peer_state_of(peer)->outbox.compressed,
        .compressed_received = bg_peer_state_of(peer)->intake.compressed,
        .link_rate = bg_peer_state_of(peer)->intake.gauge.rate,
    };
}

bg_peer_info bg_net_peer_at(const bg_net *net, size_t index)
{
    BG_ASSERT(index < net->peers.num_listed);
    return describe(net->peers.listed[index]);
}

uint64_t bg_net_bytes_waiting(const bg_net *net, size_t index)
{
    BG_ASSERT(index < net->peers.num_listed);
    const bg_outbox *outbox = &bg_peer_state_of(net->peers.listed[index])->outbox;
    uint64_t bytes = 0;
    BG_LIST_EACH (outgoing, &outbox->transfers, bg_outgoing, in_outbox)
        bytes += outgoing->transfer->header.size;
    return bytes;
}

bool bg_net_find_peer(const bg_net *net, const char *name, bg_peer_info *info)
{
    const bg_peer *peer = bg_peer_find(&net->peers, name);
    if (peer && peer->is_listed && info)
        *info = describe(peer);
    return peer && peer->is_listed;
}

bool bg_net_forget_slab(bg_net *net, const bg_mapping *slab, void (*done)(void *arg), void *arg)
{
    bg_ucx_allow_use(net->carriers.ucx, slab);
    return bg_exports_forget(&net->carriers, slab, done, arg);
}

bool bg_net_unpin_slab(bg_net *net, const bg_mapping *slab, void (*done)(void *arg), void *arg)
{
    if (!bg_ucx_forbid_use(net->carriers.ucx, slab))
        return false;
    if (!bg_exports_forget(&net->carriers, slab, done, arg))
        done(arg);
    return true;
}

void bg_transfer_send(bg_net *net, bg_transfer *transfer)
{
    bg_outbox_send(&bg_peer_state_of(bg_peer_get(&net->peers, transfer->peer))->outbox, transfer);
}
