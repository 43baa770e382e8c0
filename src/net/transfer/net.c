#include "base/checksum.h"
#include "net/inbox.h"
#include "net/outbox.h"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#define DEFAULT_PEER_TIMEOUT (10 * BG_SECOND)

/* Containers on one host share its boot id, as they share its GPUs. */
static uint64_t identify_host(void)
{
    char id[64];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, id, sizeof id);
    if (fd >= 0)
        close(fd);
    return size > 0 ? bg_checksum(id, (size_t)size) : 0;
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

/* On loopback the variable is some other program's, and must not stop the start. */
static const char *wanted_devices(const bg_net_config *config, bool is_loopback)
{
    const char *given = or_empty(config->ucx_devices);
    return given[0] || is_loopback ? given : or_empty(getenv("UCX_NET_DEVICES"));
}

static barge_status open_parts(bg_net *net, const bg_net_config *config, barge_error *err)
{
    BG_TRY(bg_peer_check_name(net->name, err));
    if (config->encrypt && config->require_gpu_direct)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "encrypt and require_gpu_direct cannot both be set: encrypted tables pass "
                       "through host memory");
    if (config->ucx_port_low > config->ucx_port_high ||
        (config->ucx_port_high && !config->ucx_port_low))
        return bg_fail(err, BARGE_INVALID_INPUT, "%u-%u is not a range of ports",
                       config->ucx_port_low, config->ucx_port_high);
    while (net->incarnation == 0)
        if (getentropy(&net->incarnation, sizeof net->incarnation) != 0)
            return bg_fail_errno(err, "cannot get random bytes");
    bg_address address;
    struct sockaddr_storage bound;
    BG_TRY(bg_address_parse(config->listen, &address, err));
    BG_TRY(bg_address_resolve(&address, &bound, err));
    BG_TRY(bg_tls_open(&net->tls, err));
    BG_TRY(load_keys(net, config, bg_is_loopback(&bound), err));
    BG_TRY(bg_listener_open(net, &bound, err));
    address = bg_address_of(&bound);
    bg_address_text(&address, net->address);
    bg_ucx_options ucx = {bound, or_empty(config->ucx_transports),
                          wanted_devices(config, bg_is_loopback(&bound)), config->ucx_port_low,
                          config->ucx_port_high};
    if (!config->encrypt)
        BG_TRY(bg_ucx_open(&ucx, &net->ucx, err));
    if (!or_empty(config->peer_dir)[0])
        return BARGE_OK;
    if (bg_is_wildcard(&bound) && gethostname(address.host, sizeof address.host - 1) != 0)
        return bg_fail_errno(err, "cannot get this host's name");
    return bg_directory_open(net, config->peer_dir, &address, err);
}

static void free_net(bg_net *net)
{
    BG_LIST_EACH (peer, &net->peers, bg_peer, link)
        bg_peer_free(peer);
    bg_map_clear(&net->peers_by_name, NULL);
    bg_call_cancel(&net->stopping);
    bg_timer_stop(&net->channels.reviewing);
    bg_staging_close(&net->outbound);
    bg_staging_close(&net->inbound);
    bg_ucx_close(net->ucx);
    bg_tls_close(&net->tls);
    free(net->listed);
    free(net->name);
    free(net);
}

barge_status bg_net_start(uv_loop_t *loop, const bg_net_config *config, const bg_net_events *events,
                          bg_net **started, barge_error *err)
{
    bg_net *net = BG_NEW(bg_net);
    *net = (bg_net){
        .loop = loop,
        .events = *events,
        .name = bg_duplicate_text(config->name),
        .host = identify_host(),
        .peer_timeout = config->peer_timeout ? config->peer_timeout : DEFAULT_PEER_TIMEOUT,
        .require_gpu_direct = config->require_gpu_direct,
        .channels.cap = config->max_channels ? config->max_channels : SIZE_MAX,
        .outbound.net = net,
        .inbound.net = net,
    };
    barge_status status = open_parts(net, config, err);
    if (status != BARGE_OK) {
        bg_listener_close(net);
        free_net(net);
        return status;
    }
    *started = net;
    return BARGE_OK;
}

static void continue_stopping(bg_call *call)
{
    bg_net *net = BG_CONTAINER(call, bg_net, stopping);
    /* A goodbye vouches that all that has no result is undelivered, so the results go first. */
    if (net->offers_with_owner)
        return;
    BG_LIST_EACH (peer, &net->peers, bg_peer, link)
        if (peer->session)
            bg_peer_session_leave(peer->session, &(bg_peer_message){.type = BG_PEER_GOODBYE},
                                  "this daemon is stopping");
    if (net->holds)
        return;
    void (*stopped)(void *) = net->stopped;
    void *owner = net->events.owner;
    free_net(net);
    if (stopped)
        stopped(owner);
}

void bg_net_nudge(bg_net *net)
{
    if (net->is_stopping)
        bg_call_soon(net->loop, &net->stopping, continue_stopping);
}

void bg_net_hold(bg_net *net)
{
    net->holds++;
}

void bg_net_let_go(bg_net *net)
{
    if (--net->holds == 0)
        bg_net_nudge(net);
}

void bg_net_stop(bg_net *net, void (*stopped)(void *owner))
{
    BG_ASSERT(!net->is_stopping);
    net->is_stopping = true;
    net->stopped = stopped;
    bg_listener_close(net);
    bg_directory_close(net);
    BG_LIST_EACH (stranger, &net->strangers, bg_peer_session, link)
        bg_peer_session_break(stranger, "this daemon is stopping");
    BG_LIST_EACH (peer, &net->peers, bg_peer, link) {
        bg_peer_stop_dialling(peer);
        bg_outbox_fail_all(peer, BARGE_DAEMON_UNAVAILABLE, "this daemon is stopping");
        if (peer->session)
            bg_inbox_withdraw_all(peer->session);
    }
    bg_net_nudge(net);
}

const char *bg_net_address(const bg_net *net)
{
    return net->address;
}

bg_incarnation bg_net_incarnation(const bg_net *net)
{
    return net->incarnation;
}

bg_net_usage bg_net_usage_of(const bg_net *net)
{
    size_t num_buffers = net->outbound.num_buffers + net->inbound.num_buffers;
    return (bg_net_usage){net->channels.count, net->channels.cap, num_buffers * BG_PEER_MAX_STAGED,
                          BG_PEER_MAX_STAGED * BG_STAGING_MAX_BUFFERS * 2};
}

barge_status bg_net_load_keys(bg_net *net, const char *key_file, barge_error *err)
{
    return bg_cluster_keys_load(key_file, &net->tls.keys, err);
}
