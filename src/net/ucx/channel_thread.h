/* What a channel's two threads share. channel.c runs on the loop's, channel_thread.c on its own. */
#ifndef BG_NET_UCX_CHANNEL_THREAD_H
#define BG_NET_UCX_CHANNEL_THREAD_H

#include "net/ucx/channel_types.h"

#include <pthread.h>
#include <stdatomic.h>

enum { BG_TELL_MADE = 1, BG_TELL_CONNECTED = 2, BG_TELL_FAILED = 4 };

struct bg_ucx_channel {
    bg_ucx *ucx;
    const bg_ucx_channel_events *events;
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
    struct bg_channel_shared {
        bg_list to_send, expected, finished;
        bg_list tasks, finished_tasks;
        bg_bytes own_address, peer_address;
        bg_ucx_lanes lanes;
        unsigned untold; /* the events that the loop has yet to pass on */
        bool is_closing, has_ended;
        barge_error failure;
    } shared;

    /* The thread's own. */
    ucp_worker_h worker;
    ucp_datatype_t landing;
    ucp_ep_h endpoint;
    bg_list announced, moving;
    bg_list lost; /* chunks that failed, and wait for the worker's end */
    bool has_failed, is_ready;
};

/* The thread's whole life. */
void *bg_ucx_channel_run(void *arg);
/* Keeps the first failure, and tells the loop. On the channel's thread, if it has one. */
void bg_ucx_channel_fail(bg_ucx_channel *channel, const char *what, const char *why);

static inline void bg_move_all(bg_list *to, bg_list *from)
{
    for (bg_link *link; (link = from->first);) {
        bg_list_remove(link);
        bg_list_append(to, link);
    }
}

#endif
