/* What a channel's two threads share. channel.c runs on the loop's, channel_thread.c on its own. */
#ifndef BG_NET_UCX_CHANNEL_THREAD_H
#define BG_NET_UCX_CHANNEL_THREAD_H

#include "net/link/lane.h"
#include "net/ucx/ucx.h"
#include "net/ucx/ucx_info.h"

/* Work that needs the endpoint. Its owner fills the first two, and keeps it valid until `done`. */
typedef struct bg_ucx_task bg_ucx_task;
struct bg_ucx_task {
    /* On the channel's thread. It is left out if the channel ends first. */
    void (*work)(bg_ucx_task *task, ucp_ep_h endpoint);
    void (*done)(bg_ucx_task *task);
    bg_link link;
};

typedef struct bg_ucx_channel {
    bg_lane lane;
    bg_ucx *ucx;

    /* Under the lane's lock. */
    struct {
        bg_list tasks, finished_tasks;
        bg_bytes peer_address;
        bg_ucx_lanes lanes; /* set once, before the loop hears that it is connected */
    } shared;

    /* The thread's own. */
    ucp_worker_h worker;
    ucp_datatype_t landing;
    ucp_ep_h endpoint;
    bg_list announced, moving;
    bg_list lost; /* chunks that failed, and wait for the worker's end */
    bool is_ready;
} bg_ucx_channel;

static inline bg_ucx_channel *bg_ucx_channel_of(const bg_lane *lane)
{
    return BG_CONTAINER(lane, bg_ucx_channel, lane);
}

/* The thread's whole life. */
void bg_ucx_channel_run(bg_lane *lane);

#endif
