#include "net/link/peer.h"

#include "base/log.h"
#include "base/paths.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>

#define FIRST_BACKOFF (10 * BG_MILLISECOND)
#define LONGEST_BACKOFF (2 * BG_SECOND)
/* While transfers wait, a peer that returns is found sooner. */
#define LONGEST_BUSY_BACKOFF (200 * BG_MILLISECOND)

/* libuv gives name lookups at most half of its workers, so a dead name server stalls no copy. */
typedef struct bg_host_lookup {
    uv_getaddrinfo_t request;
    bg_self *self;
    bg_peer *peer; /* NULL once the answer is not wanted */
} bg_host_lookup;

barge_status bg_peer_check_name(const char *name, barge_error *err)
{
    if (name[0] && strlen(name) <= BG_PEER_MAX_NAME)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "a daemon's name has 1 to %d bytes, unlike %s",
                   BG_PEER_MAX_NAME, bg_quote(name).text);
}

bg_peer *bg_peer_find(const bg_peers *peers, const char *name)
{
    return bg_map_get(&peers->by_name, bg_text_bytes(name));
}

static void set_problem(bg_peer *peer, const char *problem)
{
    snprintf(peer->problem, sizeof peer->problem, "%s", problem);
}

bg_peer *bg_peer_get(bg_peers *peers, const char *name)
{
    bg_peer *peer = bg_peer_find(peers, name);
    if (peer)
        return peer;
    peer = peers->events->make(peers);
    peer->peers = peers;
    peer->name = bg_duplicate_text(name);
    set_problem(peer, "it has not been seen");
    bg_list_append(&peers->all, &peer->in_peers);
    bg_map_put(&peers->by_name, bg_text_bytes(name), peer);
    return peer;
}

static void list(bg_peer *peer)
{
    bg_peers *peers = peer->peers;
    if (peer->is_listed)
        return;
    BG_ASSERT(bg_reserve(&peers->listed, &peers->listed_capacity, peers->num_listed + 1,
                         sizeof(bg_peer *), NULL) == BARGE_OK);
    peers->listed[peers->num_listed++] = peer;
    peer->is_listed = true;
}

void bg_peer_remove(bg_peer *peer)
{
    bg_peers *peers = peer->peers;
    size_t kept = 0;
    for (size_t i = 0; i < peers->num_listed; i++)
        if (peers->listed[i] != peer)
            peers->listed[kept++] = peers->listed[i];
    peers->num_listed = kept;
    peer->is_listed = false;
    bg_peer_stop_dialling(peer);
    if (peer->link)
        bg_peer_link_break(peer->link, "it was removed");
    bg_peer_tidy(peer);
}

static void free_peer(bg_peer *peer)
{
    bg_call_cancel(&peer->tidying);
    bg_list_remove(&peer->in_peers);
    bg_map_remove(&peer->peers->by_name, bg_text_bytes(peer->name));
    free(peer->name);
    peer->peers->events->free(peer);
}

void bg_peers_close(bg_peers *peers)
{
    BG_LIST_EACH (peer, &peers->all, bg_peer, in_peers)
        free_peer(peer);
    bg_map_clear(&peers->by_name, NULL);
    bg_tls_close(&peers->tls);
    free(peers->listed);
}

static void free_if_unused(bg_call *call)
{
    bg_peer *peer = BG_CONTAINER(call, bg_peer, tidying);
    if (!peer->is_listed && !peer->incarnation && !peer->num_transfers)
        free_peer(peer);
}

void bg_peer_tidy(bg_peer *peer)
{
    if (!peer->is_listed)
        bg_call_soon(peer->peers->self->loop, &peer->tidying, free_if_unused);
}

static void dial(bg_timer *timer);

static void dial_later(bg_peer *peer)
{
    if (peer->origin == BG_DIALS_IN || peer->link || peer->dialling || peer->lookup)
        return;
    bg_time longest = peer->num_waiting ? LONGEST_BUSY_BACKOFF : LONGEST_BACKOFF;
    bg_time pause = bg_min(FIRST_BACKOFF << bg_min(peer->failed_dials, 16), longest);
    /* The clock's low digits are random enough to keep two daemons from dialling in step. */
    pause = pause / 2 + bg_now() * 7919 % (pause / 2);
    bg_timer_start(peer->peers->self->loop, &peer->redial, bg_after(pause), dial);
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

bg_peer_link *bg_peer_dial(bg_peer *peer, const struct sockaddr_storage *to,
                           const bg_peer_link_events *events, void *owner)
{
    bg_peers *peers = peer->peers;
    int fd = socket(to->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (connect(fd, (const struct sockaddr *)to, bg_socket_address_size(to)) == 0 ||
                    errno == EINPROGRESS))
        return bg_peer_link_open(peers->self, fd, bg_tls_dial(&peers->tls, peer->key_attempt),
                                 events, owner);
    int code = errno;
    bg_close_at(&fd);
    errno = code;
    return NULL;
}

/* A host's addresses take turns. Each gets two, as there may be two keys to try. */
static void connect_to(bg_peer *peer, const struct addrinfo *all)
{
    const struct addrinfo *chosen = bg_address_choose(all, peer->failed_dials / BG_MAX_KEYS);
    struct sockaddr_storage to = {0};
    memcpy(&to, chosen->ai_addr, chosen->ai_addrlen);
    peer->dialling = bg_peer_dial(peer, &to, &bg_hello_as_dialler, peer);
    if (!peer->dialling)
        dial_failed(peer, strerror(errno));
}

static void on_looked_up(uv_getaddrinfo_t *request, int status, struct addrinfo *all)
{
    bg_host_lookup *lookup = BG_CONTAINER(request, bg_host_lookup, request);
    bg_peer *peer = lookup->peer;
    if (peer) {
        peer->lookup = NULL;
        if (status == 0)
            connect_to(peer, all);
        else
            dial_failed(peer, "its host name cannot be looked up");
    }
    uv_freeaddrinfo(all);
    bg_self_release(lookup->self);
    free(lookup);
}

static void dial(bg_timer *timer)
{
    bg_peer *peer = BG_CONTAINER(timer, bg_peer, redial);
    bg_address address;
    BG_ASSERT(bg_address_parse(peer->address, &address, NULL) == BARGE_OK);
    char port[8];
    snprintf(port, sizeof port, "%u", address.port);
    /* A numeric host is converted here, so that it never queues behind slow lookups of names. */
    struct addrinfo *number, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (getaddrinfo(address.host, port, &hints, &number) == 0) {
        connect_to(peer, number);
        freeaddrinfo(number);
        return;
    }
    bg_host_lookup *lookup = peer->lookup = BG_NEW(bg_host_lookup);
    *lookup = (bg_host_lookup){.self = peer->peers->self, .peer = peer};
    lookup->self->num_references++;
    hints.ai_flags = 0;
    int status = uv_getaddrinfo(lookup->self->loop, &lookup->request, on_looked_up, address.host,
                                port, &hints);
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
    if (peer->dialling)
        bg_peer_link_abandon(peer->dialling);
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
    list(peer);
    if (strcmp(bg_address_text(address, text), peer->address) != 0) {
        memcpy(peer->address, text, sizeof text);
        hang_up(peer);
        peer->failed_dials = 0;
    }
    if (!peer->link && !peer->dialling && !peer->lookup && !peer->redial.schedule)
        bg_timer_start(peer->peers->self->loop, &peer->redial, 0, dial);
}

void bg_peer_hurry(bg_peer *peer)
{
    if (peer->redial.schedule && peer->redial.at > bg_after(LONGEST_BUSY_BACKOFF))
        bg_timer_start(peer->peers->self->loop, &peer->redial, 0, dial);
}

void bg_peer_linked(bg_peer *peer, bg_peer_link *link, const bg_peer_hello *hello)
{
    if (peer->dialling == link)
        peer->dialling = NULL;
    hang_up(peer);
    list(peer);
    if (peer->origin == BG_DIALS_IN)
        snprintf(peer->address, sizeof peer->address, "%s", hello->address);
    snprintf(peer->version, sizeof peer->version, "%s", hello->version);
    peer->link = link;
    peer->incarnation = hello->incarnation;
    peer->serial = hello->serial;
    peer->features = hello->features;
    peer->is_same_host = hello->host && hello->host == link->self->host;
    peer->failed_dials = 0;
    peer->problem[0] = 0;
    bg_log(BG_LOG_INFO, "peer_up", "linked to %s at %s", bg_quote(peer->name).text, peer->address);
    bg_peer_link_establish(link, hello->timeout);
    peer->peers->events->linked(peer, hello);
}

void bg_peer_dial_ended(bg_peer_link *link)
{
    bg_peer *peer = link->owner;
    peer->dialling = NULL;
    peer->key_attempt += link->cause == BG_ENDED_BY_WRONG_KEY;
    dial_failed(peer, link->problem);
}

void bg_peer_unlinked(bg_peer *peer)
{
    const bg_peer_link *link = peer->link;
    peer->link = NULL;
    set_problem(peer, link->problem);
    bool is_expected =
        link->self->is_stopping || link->cause == BG_ENDED_BY_GOODBYE || !peer->is_listed;
    bg_log(is_expected ? BG_LOG_INFO : BG_LOG_WARN, "peer_down", "lost %s: %s",
           bg_quote(peer->name).text, peer->problem);
    dial_later(peer);
}
