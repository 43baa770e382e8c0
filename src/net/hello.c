/* Decides whether a connection that has shown the key becomes the link to a peer. */
#include "base/text.h"
#include "net/state.h"

#include <stdio.h>

void bg_hello_send(bg_peer_session *session)
{
    bg_net *net = session->net;
    bg_peer_hello hello = {
        .major = BG_PEER_MAJOR,
        .minor = BG_PEER_MINOR,
        .name = net->name,
        .version = BARGE_VERSION,
        .address = net->address,
        .wanted = session->peer->name,
        .incarnation = net->incarnation,
        .serial = ++net->last_serial,
        .host = net->host,
        .timeout = net->peer_timeout,
        .ucx_terms = bg_ucx_terms(net->ucx),
        .features = BG_PEER_OWN_FEATURES,
    };
    bg_peer_session_send(session, &(bg_peer_message){.type = BG_PEER_HELLO, .hello = hello});
}

/* These reasons are read at both ends, so they name both. */
static barge_status check_hello(const bg_peer_session *session, const bg_peer_hello *hello,
                                barge_error *err)
{
    const char *own = session->net->name;
    if (hello->major != BG_PEER_MAJOR)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "%s speaks version %d.%d of the peer protocol, and the other daemon %u.%u",
                       bg_quote(own).text, BG_PEER_MAJOR, BG_PEER_MINOR, hello->major,
                       hello->minor);
    if (strcmp(hello->wanted, own) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon at that address is called %s, not %s",
                       bg_quote(own).text, bg_quote(hello->wanted).text);
    if (strcmp(hello->name, own) == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "both daemons are called %s", bg_quote(own).text);
    if (session->peer && strcmp(hello->name, session->peer->name) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon at that address is called %s, not %s",
                       bg_quote(hello->name).text, bg_quote(session->peer->name).text);
    return BARGE_OK;
}

/* Two daemons keep one link. When their calls cross, that of the lesser name wins. */
static barge_status check_rivals(bg_peer_session *session, const bg_peer *peer,
                                 const bg_peer_hello *hello, barge_error *err)
{
    bg_peer_session *old = peer->session;
    if (old && !old->is_broken && hello->incarnation != peer->incarnation) {
        /* If the old one has died unnoticed, this brings that to light. */
        bg_peer_session_signal(old, BG_PEER_HEARTBEAT, 0);
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is still linked to another daemon called %s",
                       bg_quote(session->net->name).text, bg_quote(peer->name).text);
    }
    const bg_peer_session *own = peer->dialling;
    bool is_stale = old && hello->incarnation == peer->incarnation && hello->serial < old->serial;
    bool is_beaten =
        own && own->is_secured && !own->is_broken && strcmp(session->net->name, peer->name) < 0;
    session->is_spare = is_stale || is_beaten;
    if (session->is_spare)
        return bg_fail(err, BARGE_INTERRUPTED, "both daemons dialled at once");
    return BARGE_OK;
}

static bool can_use_ucx(const bg_peer_session *session, const bg_peer_hello *hello)
{
    const char *own = bg_ucx_terms(session->net->ucx);
    bool is_agreed = strcmp(own, hello->ucx_terms) == 0;
    if (own[0] && hello->ucx_terms[0] && !is_agreed) {
        char why[BG_PROBLEM_SIZE];
        snprintf(why, sizeof why, "it sets UCX up differently (%.400s)", hello->ucx_terms);
        bg_fallback_note(session->peer, BG_FALLBACK_UCX, why);
    }
    return own[0] && is_agreed;
}

static barge_status take_call(bg_peer_session *session, const bg_peer_hello *hello,
                              barge_error *err)
{
    bg_peer *peer = bg_peer_get(session->net, hello->name);
    BG_TRY(check_rivals(session, peer, hello, err));
    if (peer->session) {
        bg_peer_session_break(peer->session, "it has connected again");
        bg_peer_session_end(peer->session);
    }
    /* The net's owner has just heard of that, and may have stopped the net. */
    if (session->is_broken)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "the daemon is stopping");
    bg_list_remove(&session->link);
    session->peer = peer;
    bg_hello_send(session);
    return BARGE_OK;
}

void bg_hello_heard(bg_peer_session *session, const bg_peer_message *message)
{
    if (message->type != BG_PEER_HELLO) {
        bool is_rejection = message->type == BG_PEER_REJECT;
        bg_peer_session_break(session, "%s",
                              is_rejection ? message->reason : "it did not say hello");
        return;
    }
    const bg_peer_hello *hello = &message->hello;
    barge_error err;
    if (check_hello(session, hello, &err) != BARGE_OK ||
        (!session->is_dialled && take_call(session, hello, &err) != BARGE_OK)) {
        bg_peer_session_leave(session,
                              &(bg_peer_message){.type = BG_PEER_REJECT, .reason = err.message},
                              err.message);
        return;
    }
    session->is_up = true;
    session->serial = hello->serial;
    session->is_same_namespace = bg_conn_is_local(session->conn);
    bg_fallback_clear(session->peer);
    session->carrier.state = can_use_ucx(session, hello) ? BG_CARRIER_NONE : BG_CARRIER_LINK;
    session->is_encrypted = !session->net->ucx || !hello->ucx_terms[0];
    bg_conn_set_frame_limit(session->conn, BG_PEER_MAX_FRAME);
    bg_peer_session_start_beating(session, hello->timeout);
    bg_peer_link_up(session->peer, session, hello);
}
