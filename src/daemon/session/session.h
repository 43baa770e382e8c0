/* One client's connection: its requests, and the replies to them. */
#ifndef BG_DAEMON_SESSION_SESSION_H
#define BG_DAEMON_SESSION_SESSION_H

#include "daemon/session/holder.h"
#include "daemon/session/loop_socket.h"
#include "daemon/session/service.h"
#include "wire/request.h"

#define BG_OUT_OF_DESCRIPTORS "the daemon has run out of file descriptors; raise its RLIMIT_NOFILE"

typedef struct bg_request bg_request;

/* Zeros and the first three fields make the set of all sessions. */
typedef struct bg_sessions {
    bg_service *service;
    bg_holders holders;
    /* Serves a request that concerns more than the session. A failure that it returns is the reply.
     * Otherwise it replies itself, at once or through an op. The same holds for each bg_handle_*.
     */
    barge_status (*dispatch)(struct bg_sessions *sessions, bg_request *request, barge_error *err);
    bg_list all;
    size_t num_rings;
} bg_sessions;

/* It frees itself when the connection ends, so keep a pointer to it only through a bg_op. */
typedef struct bg_session {
    bg_sessions *sessions;
    bg_link link;
    bg_loop_socket socket;
    bg_timer greeting_timer;
    bg_holder *holder; /* NULL before the greeting */
    uint64_t features; /* the client's */
    bool sends_trials; /* peers drop its tables, which only try the path */
    size_t num_attempts; /* at the maps of shuffles */
    bg_map ops; /* by id */
    bg_list op_list;
} bg_session;

/* Takes over `fd`. */
void bg_session_accept(bg_sessions *sessions, int fd);
/* Acts on the releases that the client has sent so far, which may trail its requests. */
void bg_session_catch_up(bg_session *session);
/* Whether a lease or an op has this id. */
bool bg_session_uses_id(const bg_session *session, uint64_t id);
/* Ends every session, having first acted on all that its client has sent. */
void bg_sessions_close(bg_sessions *sessions);

/* Whom a reply goes to. */
typedef struct bg_requester {
    bg_session *session;
    uint64_t id;
    uint16_t type;
} bg_requester;

/* Borrowed for the handler's call. */
struct bg_request {
    bg_service *service;
    bg_requester from;
    bg_arguments args;
    bg_frame *frame;
    bool is_malformed; /* the connection then ends */
};

barge_status bg_fail_malformed(bg_request *request, barge_error *err);

/* `results` may be NULL if the request has none. The first returns BARGE_OK, for a handler to pass
 * on. Neither does anything if the session is NULL. */
barge_status bg_reply(bg_requester to, bg_results *results);
void bg_refuse(bg_requester to, const barge_error *error);
/* Tells the client how the send that request `to` began has ended, in all or at one destination.
 * `error` may be NULL. */
void bg_tell_ticket(bg_requester to, const bg_ticket_news *news, const barge_error *error);
void bg_tell_result(bg_requester to, const bg_result_news *news, const barge_error *error);

/* Where a pinned table is. */
bg_grant bg_grant_for(const bg_stored_table *table);
/* Leases a pinned, sealed table, takes over the pin, and replies with it. Of `delivery` the caller
 * sets `version` and `is_private`. It may set `manifest`, and `is_inline` to allow a small table to
 * be copied instead. */
void bg_reply_table(bg_requester to, bg_stored_table *table, bg_delivery delivery);

/* Something that lives on from a request: a wait, a claim, a ticket. Its owner holds it. */
typedef struct bg_op bg_op;
struct bg_op {
    bg_requester from; /* whose session is NULL once the op has ended */
    /* The client cancelled the request or has gone. The op has ended by then. */
    void (*abandoned)(bg_op *op);
    /* May be set later: the client has let go of the table that came of the request. */
    void (*released)(bg_op *op);
    bg_link link;
};

void bg_op_begin(bg_op *op, bg_requester from, void (*abandoned)(bg_op *op));
/* The `abandoned` of an op that cannot be stopped, and frees itself when it ends. */
void bg_op_carry_on(bg_op *op);
/* Returns the requester as it was. Does nothing to an op that has ended. */
bg_requester bg_op_end(bg_op *op);
/* The op with this id, if `abandoned` shows it to be of the kind that is wanted; else NULL. */
bg_op *bg_op_find(const bg_session *session, uint64_t id, void (*abandoned)(bg_op *op));

#endif
