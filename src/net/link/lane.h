/* A connection that carries chunks to or from one peer: a UCX channel, or TLS. It lives on a thread
 * of its own, so that neither the loop nor another peer ever waits for it. Every call and callback
 * here is on the loop's thread, and no callback runs inside a call. */
#ifndef BG_NET_LINK_LANE_H
#define BG_NET_LINK_LANE_H

#include "device/share.h"
#include "loop/loop.h"
#include "wire/peer.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct bg_lane bg_lane;

typedef struct bg_lane_events {
    /* These three come at most once each, and never after bg_lane_close. Only UCX has the first. */
    void (*made)(void *owner, bg_bytes address);
    void (*connected)(void *owner);
    void (*failed)(void *owner, const char *why);
    /* After bg_lane_close, when its chunks and tasks are done and it has been freed. */
    void (*closed)(void *owner);
} bg_lane_events;

/* One chunk on its way. Its owner fills the first group, and keeps it and its memory valid until
 * `done`, after which the lane touches neither. */
typedef struct bg_chunk bg_chunk;
struct bg_chunk {
    bg_peer_chunk_header header; /* the receiver gives only the number, and gets the checksum */
    uint8_t *data;
    uint64_t size;
    const bg_mapping *slab; /* that holds `data`, or NULL for other host memory */
    /* At the receiver, or NULL. A chunk that comes smaller than `size` is compressed and lands
     * here, and `data` and `size` then say so. */
    uint8_t *spare;
    bool is_urgent; /* at the receiver: it goes before those that are not */
    bool is_of_large_table; /* at the receiver: no cache would hold it until it is read */
    void (*done)(bg_chunk *chunk);

    bool has_moved;
    bool uses_slab; /* see bg_ucx_begin_use */
    bg_link link;
    bg_lane *lane; /* once it is being sent, or has begun to arrive */
    void *descriptor;
};

/* Whether an expected chunk may come with `size` bytes. If so, it is made ready for them. */
bool bg_chunk_fit(bg_chunk *chunk, uint64_t size);

/* Chunks that have not moved yet are done without moving. */
void bg_lane_close(bg_lane *lane);
/* Whether it has chunks, and nothing has happened in it since this was last asked. */
bool bg_lane_is_still(bg_lane *lane);
/* The other end must already expect it. */
void bg_lane_send(bg_lane *lane, bg_chunk *chunk);
void bg_lane_expect(bg_lane *lane, bg_chunk *chunk);
/* Takes an expected chunk back, with no `done`. False if it has begun to arrive. */
bool bg_lane_recall(bg_lane *lane, bg_chunk *chunk);

/* The rest is for the kinds of lane, each of which starts its own struct with a bg_lane. */

/* All but `run` are called on the loop's thread, and the three in the middle may be NULL. */
typedef struct bg_lane_kind {
    const char *thread_name;
    void (*run)(bg_lane *lane); /* the thread's whole life; it finishes each chunk that it takes */
    void (*count)(bg_lane *lane, bg_chunk *chunk, bool is_new); /* as a chunk comes, and goes */
    void (*interrupt)(bg_lane *lane); /* wakes a thread that does not watch the bell, to close */
    void (*tell)(bg_lane *lane, bool is_over); /* passes on news of the kind's own */
    void (*release)(bg_lane *lane); /* frees what the kind holds, once the thread has ended */
} bg_lane_kind;

enum { BG_TELL_MADE = 1, BG_TELL_CONNECTED = 2, BG_TELL_FAILED = 4 };

struct bg_lane {
    const bg_lane_kind *kind;
    const bg_lane_events *events;
    void *owner;
    uv_async_t news;
    pthread_t thread;
    int bell; /* wakes the thread */
    atomic_bool has_orders;
    atomic_bool has_stirred;

    /* The loop's own. */
    bool has_thread;
    size_t num_chunks;

    pthread_mutex_t lock;
    struct bg_lane_shared {
        bg_list to_send, expected, finished;
        bg_bytes own_address;
        unsigned untold; /* the events that the loop has yet to pass on */
        bool is_closing, has_ended;
        barge_error failure;
    } shared;

    bool has_failed; /* the thread's own */
};

/* Takes a lane from malloc, whose first three members are set and whose others are zeros. */
void bg_lane_start(uv_loop_t *loop, bg_lane *lane);
void bg_lane_unlock_and_ring(bg_lane *lane);

/* These are on the lane's thread. */
void bg_lane_unlock_and_tell(bg_lane *lane, unsigned events);
/* Keeps the first failure, and tells the loop. */
void bg_lane_fail(bg_lane *lane, const char *what, const char *why);
/* The expected chunk with that number, or NULL if there is none that may come with `size` bytes. */
bg_chunk *bg_lane_claim(bg_lane *lane, bg_peer_chunk_header header, uint64_t size);
/* Gives a chunk that is in no list back to the loop. */
void bg_lane_finish(bg_lane *lane, bg_chunk *chunk);

static inline void bg_move_all(bg_list *to, bg_list *from)
{
    for (bg_link *link; (link = from->first);) {
        bg_list_remove(link);
        bg_list_append(to, link);
    }
}

#endif
