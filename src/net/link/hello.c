/* Decides whether a connection that has shown the key becomes the link to a peer. */
#include "base/log.h"
#include "base/text.h"
#include "net/link/peer.h"

#define STRANGER_WARNING_INTERVAL (10 * BG_SECOND)

static void say_hello(bg_peer_link *link, const bg_peer *peer)
{
    bg_self *self = link->self;
    bg_peer_hello hello = {
        .major = BG_PEER_MAJOR,
        .minor = BG_PEER_MINOR,
        .name = self->name,
        .version = BARGE_VERSION,
        .address = self->address,
        .wanted = peer->name,
        .incarnation = self->incarnation,
        .serial = ++self->last_serial,
        .host = self->host,
        .timeout = self->peer_timeout,
        .ucx_terms = peer->peers->ucx_terms,
        .features = BG_PEER_OWN_FEATURES,
    };
    BG_LINK_SEND(link, BG_PEER_HELLO, .hello = hello);
}

/* The reason is read at both ends, so it must make sense at either. */
static void reject(bg_peer_link *link, const char *why)
{
    bg_peer_link_leave(link, &(bg_peer_message){.type = BG_PEER_REJECT, .reason = why}, why);
}

static barge_status check_name(const char *name, const char *wanted, barge_error *err)
{
    if (strcmp(name, wanted) == 0)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "the daemon at that address is called %s, not %s",
                   bg_quote(name).text, bg_quote(wanted).text);
}

static barge_status check_hello(const char *own, const bg_peer *dialled, const bg_peer_hello *hello,
                                barge_error *err)
{
    if (hello->major != BG_PEER_MAJOR)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "%s speaks version %d.%d of the peer protocol, and the other daemon %u.%u",
                       bg_quote(own).text, BG_PEER_MAJOR, BG_PEER_MINOR, hello->major,
                       hello->minor);
    BG_TRY(check_name(own, hello->wanted, err));
    if (strcmp(hello->name, own) == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "both daemons are called %s", bg_quote(own).text);
    return dialled ? check_name(hello->name, dialled->name, err) : BARGE_OK;
}

/* Breaks the link unless its first message is a proper hello. */
static bool is_hello(bg_peer_link *link, const bg_peer *dialled, const bg_peer_message *message)
{
    barge_error err;
    if (message->type == BG_PEER_REJECT)
        bg_peer_link_break(link, "%s", message->reason);
    else if (message->type != BG_PEER_HELLO)
        bg_peer_link_break(link, "it did not say hello");
    else if (check_hello(link->self->name, dialled, &message->hello, &err) != BARGE_OK)
        reject(link, err.message);
    return !bg_peer_link_is_broken(link);
}

static void on_dial_secured(bg_peer_link *link)
{
    say_hello(link, link->owner);
}

static void on_answer(bg_peer_link *link, const bg_peer_message *message)
{
    if (is_hello(link, link->owner, message))
        bg_peer_linked(link->owner, link, &message->hello);
}

const bg_peer_link_events bg_hello_as_dialler = {
    .secured = on_dial_secured, .heard = on_answer, .ended = bg_peer_dial_ended};

/* Two daemons keep one link. When their calls cross, that of the lesser name wins. */
static bool is_spare(const bg_peer *peer, const bg_peer_hello *hello)
{
    bool is_stale =
        peer->link && hello->incarnation == peer->incarnation && hello->serial < peer->serial;
    return is_stale || (peer->dialling && peer->dialling->state == BG_LINK_GREETING &&
                        strcmp(peer->peers->self->name, peer->name) < 0);
}

static void on_call(bg_peer_link *link, const bg_peer_message *message)
{
    const bg_peer_hello *hello = &message->hello;
    if (!is_hello(link, NULL, message))
        return;
    bg_peer *peer = bg_peer_get(link->owner, hello->name);
    if (peer->link && peer->link->state == BG_LINK_UP && hello->incarnation != peer->incarnation) {
        /* If the older daemon has died unnoticed, writing to it makes its link fail. */
        bg_peer_link_signal(peer->link, BG_PEER_HEARTBEAT, 0);
        barge_error err;
        bg_error_set(&err, BARGE_INVALID_INPUT, "%s is still linked to another daemon called %s",
                     bg_quote(link->self->name).text, bg_quote(peer->name).text);
        reject(link, err.message);
    } else if (is_spare(peer, hello)) {
        reject(link, "both daemons dialled at once");
        link->cause = BG_ENDED_AS_SPARE;
    } else if (peer->link) {
        bg_peer_link_end(peer->link, "it has connected again");
    }
    /* Ending the old link calls the daemon, which may stop and so break this link too. */
    if (bg_peer_link_is_broken(link))
        return;
    bg_list_remove(&link->in_strangers);
    say_hello(link, peer);
    bg_peer_linked(peer, link, hello);
}

/* Anyone can cause this line, so it is seldom written above the debug level. */
static void log_stranger(bg_peer_link *link)
{
    bg_peers *peers = link->owner;
    bool is_due = bg_now() >= peers->next_stranger_warning && !link->self->is_stopping &&
                  link->cause != BG_ENDED_IN_HANDSHAKE && link->cause != BG_ENDED_AS_SPARE;
    if (is_due)
        peers->next_stranger_warning = bg_after(STRANGER_WARNING_INTERVAL);
    bg_log(is_due ? BG_LOG_WARN : BG_LOG_DEBUG, "peer_refused", "refused a connection from %s: %s",
           link->origin.host, link->problem);
}

static void on_first_message(bg_peer_link *link, const bg_peer_message *message)
{
    bg_peers *peers = link->owner;
    if (message->type == BG_PEER_LANE_JOIN)
        peers->events->joined(peers, link, message->subject);
    else
        on_call(link, message);
}

const bg_peer_link_events bg_hello_as_listener = {.heard = on_first_message, .ended = log_stranger};
