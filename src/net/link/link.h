/* One connection to another daemon: its messages, its heartbeat and its end. Every call and
 * callback is on the loop's thread. */
#ifndef BG_NET_LINK_LINK_H
#define BG_NET_LINK_LINK_H

#include "net/link/conn.h"
#include "net/link/self.h"
#include "wire/peer.h"

#define BG_PROBLEM_SIZE 512

typedef struct bg_peer_link bg_peer_link;

/* Each may be NULL, but for `beat` once the link is up. */
typedef struct bg_peer_link_events {
    void (*secured)(bg_peer_link *link);
    void (*heard)(bg_peer_link *link, const bg_peer_message *message); /* borrowed for the call */
    /* Before each heartbeat. Returns whether the heartbeat says that this end is busy. */
    bool (*beat)(bg_peer_link *link);
    void (*ended)(bg_peer_link *link);
    void (*freed)(void *owner); /* after `ended`, when the last reference has gone */
} bg_peer_link_events;

struct bg_peer_link {
    bg_self *self;
    /* Whoever takes the link over replaces both. */
    const bg_peer_link_events *events;
    void *owner;
    enum { BG_LINK_SECURING, BG_LINK_GREETING, BG_LINK_UP, BG_LINK_BROKEN, BG_LINK_ENDED } state;
    /* Once it is broken: why, in kind and in words. */
    enum {
        BG_ENDED_IN_HANDSHAKE,
        BG_ENDED_BY_WRONG_KEY,
        BG_ENDED_AS_SPARE, /* another connection between the same two daemons won */
        BG_ENDED_BY_GOODBYE,
        BG_ENDED_OTHERWISE,
    } cause;
    char problem[BG_PROBLEM_SIZE];
    size_t num_references; /* whoever adds one calls bg_peer_link_release */
    bg_conn *conn; /* until it has ended */
    bg_link in_strangers;
    bg_address origin; /* of one that was accepted */
    bg_call ending;
    bg_timer timer;
    bg_time beat_interval;
    uint64_t times_heard; /* grows whenever bytes come, even less than a frame */
    unsigned quiet_beats;
};

/* Takes `fd` and `ssl`. The link frees itself once it has ended and has no references. */
bg_peer_link *bg_peer_link_open(bg_self *self, int fd, SSL *ssl, const bg_peer_link_events *events,
                                void *owner);
/* After the hellos: allows big frames, and starts the heartbeat. */
void bg_peer_link_establish(bg_peer_link *link, bg_time their_timeout);
void bg_peer_link_release(bg_peer_link *link);

static inline bool bg_peer_link_is_broken(const bg_peer_link *link)
{
    return link->state >= BG_LINK_BROKEN;
}

/* Whether it is broken, or the peer's heartbeats are overdue. */
bool bg_peer_link_is_silent(const bg_peer_link *link);

/* These do nothing once the link is broken. A signal is a message with no fields. */
void bg_peer_link_send(bg_peer_link *link, const bg_peer_message *message);
void bg_peer_link_signal(bg_peer_link *link, bg_peer_type type, uint64_t subject);
/* Sends a message of `type`, whose other members are given as designated initialisers. */
#define BG_LINK_SEND(link, type_, ...) \
    bg_peer_link_send(link, &(bg_peer_message){.type = (type_), __VA_ARGS__})

/* Nothing more is sent or read, and it ends soon. The first reason is the one kept. */
void bg_peer_link_break(bg_peer_link *link, const char *format, ...) BG_PRINTF(2);
/* Breaks it, and calls `ended` inside this call. */
void bg_peer_link_end(bg_peer_link *link, const char *why);
/* Breaks it, and calls none of its events any more. */
void bg_peer_link_abandon(bg_peer_link *link);
/* Of one that is greeting, with nothing unsent: ends it unheeded, but keeps its socket open. */
bg_tls_socket bg_peer_link_hand_over(bg_peer_link *link);
/* Sends `last`, and ends once the peer has read it, or soon in any case. */
void bg_peer_link_leave(bg_peer_link *link, const bg_peer_message *last, const char *why);

#endif
