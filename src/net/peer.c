/* The table of peers, and dialling them. */
#include "base/log.h"
#include "base/text.h"
#include "net/inbox.h"
#include "net/outbox.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_BACKOFF (10 * BG_MILLISECOND)
#define LONGEST_BACKOFF (2 * BG_SECOND)
/* While transfers wait, a peer that returns is found sooner. */
#define LONGEST_BUSY_BACKOFF (200 * BG_MILLISECOND)

/* libuv gives name lookups at most half of its workers, so a dead name server stalls no copy. */
typedef struct bg_lookup {
    uv_getaddrinfo_t request;
    bg_net *net;
    bg_peer *peer; /* NULL once the answer is not wanted */
} bg_lookup;

barge_status bg_peer_check_name(const char *name, barge_error *err)
{
    if (name[0] && strlen(name) <= BG_MAX_PEER_NAME)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "a daemon's name has 1 to %d bytes, unlike %s",
                   BG_MAX_PEER_NAME, bg_quote(name).text);
}

bg_peer *bg_peer_find(const bg_net *net, const char *name)
{
    return bg_map_get(&net->peers_by_name, bg_text_bytes(name));
}

static void set_problem(bg_peer *peer, const char *problem)
{
    snprintf(peer->problem, sizeof peer->problem, "%s", problem);
}

bg_peer *bg_peer_get(bg_net *net, const char *name)
{
    bg_peer *peer = bg_peer_find(net, name);
    if (peer)
        return peer;
    peer = BG_NEW(bg_peer);
    peer->net = net;
    peer->name = bg_duplicate_text(name);
    set_problem(peer, "it has not been seen");
    snprintf(peer->path, sizeof peer->path, net->ucx ? "tcp" : "tls");
    bg_list_append(&net->peers, &peer->link);
    bg_map_put(&net->peers_by_name, bg_text_bytes(name), peer);
    return peer;
}

void bg_peer_list(bg_peer *peer)
{
    bg_net *net = peer->net;
    if (peer->is_listed)
        return;
    BG_ASSERT(bg_reserve(&net->listed, &net->listed_capacity, net->num_listed + 1,
                         sizeof(bg_peer *), NULL) == BARGE_OK);
    net->listed[net->num_listed++] = peer;
    peer->is_listed = true;
}

static void unlist(bg_peer *peer)
{
    bg_net *net = peer->net;
    size_t kept = 0;
    for (size_t i = 0; i < net->num_listed; i++)
        if (net->listed[i] != peer)
            net->listed[kept++] = net->listed[i];
    net->num_listed = kept;
    peer->is_listed = false;
}

void bg_peer_free(bg_peer *peer)
{
    bg_outbox_free(peer);
    bg_inbox_free_all(peer);
    bg_call_cancel(&peer->tidying);
    bg_list_remove(&peer->link);
    bg_map_remove(&peer->net->peers_by_name, bg_text_bytes(peer->name));
    free(peer->name);
    free(peer);
}

static void free_if_unused(bg_call *call)
{
    bg_peer *peer = BG_CONTAINER(call, bg_peer, tidying);
    if (!peer->is_listed && !peer->incarnation && !peer->outbox.transfers.count)
        bg_peer_free(peer);
}

void bg_peer_tidy(bg_peer *peer)
{
    if (!peer->is_listed)
        bg_call_soon(peer->net->loop, &peer->tidying, free_if_unused);
}

static void dial(bg_timer *timer);

static void dial_later(bg_peer *peer)
{
    if (peer->origin == BG_DIALS_IN || peer->session || peer->dialling || peer->lookup)
        return;
    bg_time longest = peer->outbox.num_active ? LONGEST_BUSY_BACKOFF : LONGEST_BACKOFF;
    bg_time pause = bg_min(FIRST_BACKOFF << bg_min(peer->failed_dials, 16), longest);
    /* The clock's low digits are random enough to keep two daemons from dialling in step. */
    pause = pause / 2 + bg_now() * 7919 % (pause / 2);
    bg_timer_start(peer->net->loop, &peer->redial, bg_after(pause), dial);
}

static void dial_failed(bg_peer *peer, const char *why)
{
    char problem[BG_PROBLEM_SIZE];
    snprintf(problem, sizeof problem, "%.200s: %.300s", peer->address, why);
    bool is_news = strcmp(problem, peer->problem) != 0;
    bg_log(is_news ? BG_LOG_INFO : BG_LOG_DEBUG, "peer_unreachable", "cannot reach %s at %s",
           bg_quote(peer->name).text, problem);
    set_problem(peer, problem);
    peer->failed_dials++;
    dial_later(peer);
}

static void connect_to(bg_peer *peer, const struct addrinfo *to)
{
    int fd = socket(to->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (connect(fd, to->ai_addr, to->ai_addrlen) == 0 || errno == EINPROGRESS)) {
        peer->dialling = bg_peer_session_open(peer->net, fd, peer);
        return;
    }
    dial_failed(peer, strerror(errno));
    if (fd >= 0)
        close(fd);
}

/* A host's addresses take turns, IPv4 first. Each gets two, as there may be two keys to try. */
static const struct addrinfo *choose_address(const struct addrinfo *all, unsigned failed_dials)
{
    unsigned count = 1, first = 0;
    for (const struct addrinfo *other = all->ai_next; other; other = other->ai_next, count++)
        if (!first && all->ai_family != AF_INET && other->ai_family == AF_INET)
            first = count;
    for (unsigned skip = (first + failed_dials / BG_MAX_KEYS) % count; skip; skip--)
        all = all->ai_next;
    return all;
}

static void on_looked_up(uv_getaddrinfo_t *request, int status, struct addrinfo *all)
{
    bg_lookup *lookup = BG_CONTAINER(request, bg_lookup, request);
    bg_peer *peer = lookup->peer;
    if (peer) {
        peer->lookup = NULL;
        if (status == 0)
            connect_to(peer, choose_address(all, peer->failed_dials));
        else
            dial_failed(peer, "its host name cannot be looked up");
    }
    uv_freeaddrinfo(all);
    bg_net_let_go(lookup->net);
    free(lookup);
}

static void dial(bg_timer *timer)
{
    bg_peer *peer = BG_CONTAINER(timer, bg_peer, redial);
    bg_address address;
    BG_ASSERT(bg_address_parse(peer->address, &address, NULL) == BARGE_OK);
    char port[8];
    snprintf(port, sizeof port, "%u", address.port);
    /* A number needs no lookup, and so does not wait behind those of other peers. */
    struct addrinfo *number, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (getaddrinfo(address.host, port, &hints, &number) == 0) {
        connect_to(peer, number);
        freeaddrinfo(number);
        return;
    }
    bg_lookup *lookup = peer->lookup = BG_NEW(bg_lookup);
    *lookup = (bg_lookup){.net = peer->net, .peer = peer};
    bg_net_hold(peer->net);
    hints.ai_flags = 0;
    int status =
        uv_getaddrinfo(peer->net->loop, &lookup->request, on_looked_up, address.host, port, &hints);
    if (status != 0)
        on_looked_up(&lookup->request, status, NULL);
}

static void hang_up(bg_peer *peer)
{
    bg_timer_stop(&peer->redial);
    if (peer->lookup) {
        peer->lookup->peer = NULL;
        uv_cancel((uv_req_t *)&peer->lookup->request);
    }
    if (peer->dialling) {
        peer->dialling->peer = NULL;
        bg_peer_session_break(peer->dialling, "it is no longer needed");
    }
    peer->lookup = NULL;
    peer->dialling = NULL;
}

void bg_peer_stop_dialling(bg_peer *peer)
{
    peer->origin = BG_DIALS_IN;
    hang_up(peer);
}

void bg_peer_keep_linked(bg_peer *peer, const bg_address *address)
{
    char text[BG_ADDRESS_TEXT_SIZE];
    bg_peer_list(peer);
    if (strcmp(bg_address_text(address, text), peer->address) != 0) {
        memcpy(peer->address, text, sizeof text);
        hang_up(peer);
        peer->failed_dials = 0;
    }
    if (!peer->session && !peer->dialling && !peer->lookup && !peer->redial.schedule)
        bg_timer_start(peer->net->loop, &peer->redial, 0, dial);
}

void bg_peer_hurry(bg_peer *peer)
{
    if (peer->redial.schedule && peer->redial.at > bg_after(LONGEST_BUSY_BACKOFF))
        bg_timer_start(peer->net->loop, &peer->redial, 0, dial);
}

static void tell_owner(bg_peer *peer, bool is_up)
{
    const bg_net_events *events = &peer->net->events;
    if (events->peer_changed)
        events->peer_changed(events->owner, peer->name, peer->incarnation, is_up);
}

void bg_peer_link_up(bg_peer *peer, bg_peer_session *session, const bg_peer_hello *hello)
{
    if (peer->dialling == session)
        peer->dialling = NULL;
    hang_up(peer);
    bg_peer_list(peer);
    if (peer->incarnation != hello->incarnation)
        peer->avoid_ucx_until = peer->barren_channels = 0;
    if (peer->origin == BG_DIALS_IN)
        snprintf(peer->address, sizeof peer->address, "%s", hello->address);
    snprintf(peer->version, sizeof peer->version, "%s", hello->version);
    if (session->carrier.state == BG_CARRIER_LINK)
        snprintf(peer->path, sizeof peer->path, "tls");
    peer->session = session;
    peer->incarnation = hello->incarnation;
    peer->features = hello->features;
    peer->is_same_host = hello->host && hello->host == peer->net->host;
    peer->failed_dials = 0;
    peer->problem[0] = 0;
    bg_log(BG_LOG_INFO, "peer_up", "linked to %s at %s", bg_quote(peer->name).text, peer->address);
    bg_inbox_link_up(session);
    bg_outbox_link_up(session);
    tell_owner(peer, true);
}

void bg_peer_session_ended(bg_peer *peer, const bg_peer_session *session)
{
    if (peer->dialling == session) {
        peer->dialling = NULL;
        peer->key_attempt += session->was_refused;
        dial_failed(peer, session->problem);
        return;
    }
    peer->session = NULL;
    set_problem(peer, session->problem);
    bool is_expected = peer->net->is_stopping || session->has_said_goodbye || !peer->is_listed;
    bg_log(is_expected ? BG_LOG_INFO : BG_LOG_WARN, "peer_down", "lost %s: %s",
           bg_quote(peer->name).text, peer->problem);
    dial_later(peer);
    tell_owner(peer, false);
}

barge_status bg_net_add_peer(bg_net *net, const char *name, const char *address, barge_error *err)
{
    bg_address parsed;
    BG_TRY(bg_peer_check_name(name, err));
    BG_TRY(bg_address_parse(address, &parsed, err));
    if (strcmp(name, net->name) == 0)
        return BARGE_OK;
    if (parsed.port == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the peer %s cannot be at port 0",
                       bg_quote(name).text);
    if (net->is_stopping)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "this daemon is stopping");
    bg_peer *peer = bg_peer_get(net, name);
    peer->origin = BG_ADDED;
    bg_peer_keep_linked(peer, &parsed);
    return BARGE_OK;
}

barge_status bg_net_remove_peer(bg_net *net, const char *name, barge_error *err)
{
    bg_peer *peer = bg_peer_find(net, name);
    if (!peer || !peer->is_listed)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no peer called %s", bg_quote(name).text);
    unlist(peer);
    bg_peer_stop_dialling(peer);
    if (peer->session)
        bg_peer_session_break(peer->session, "it was removed");
    bg_outbox_fail_all(peer, BARGE_PEER_UNAVAILABLE, "the peer was removed");
    bg_peer_tidy(peer);
    return BARGE_OK;
}

size_t bg_net_num_peers(const bg_net *net)
{
    return net->num_listed;
}

static bg_peer_info describe(const bg_peer *peer)
{
    return (bg_peer_info){
        .name = peer->name,
        .address = peer->address,
        .is_up = peer->session != NULL,
        .is_same_host = peer->is_same_host,
        .incarnation = peer->incarnation,
        .features = peer->features,
        .version = peer->version,
        .path = peer->path,
        .problem = peer->problem,
        .fallback = bg_fallback_cause(peer),
        .bytes_sent = peer->bytes_sent,
        .bytes_received = peer->bytes_received,
        .transfers_waiting = peer->outbox.num_active,
    };
}

bg_peer_info bg_net_peer_at(const bg_net *net, size_t index)
{
    BG_ASSERT(index < net->num_listed);
    return describe(net->listed[index]);
}

bool bg_net_find_peer(const bg_net *net, const char *name, bg_peer_info *info)
{
    const bg_peer *peer = bg_peer_find(net, name);
    if (peer && peer->is_listed && info)
        *info = describe(peer);
    return peer && peer->is_listed;
}
