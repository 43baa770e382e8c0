#include "net/ucx/channel.h"

static void count(bg_lane *lane, bg_chunk *chunk, bool is_new)
{
    bg_ucx *ucx = bg_ucx_channel_of(lane)->ucx;
    if (is_new)
        chunk->uses_slab =
            chunk->slab && bg_is_host(chunk->slab->device) && bg_ucx_begin_use(ucx, chunk->slab);
    else if (chunk->uses_slab)
        bg_ucx_end_use(ucx, chunk->slab);
}

static void end_tasks(bg_lane *lane, bool is_over)
{
    bg_ucx_channel *channel = bg_ucx_channel_of(lane);
    bg_list tasks = {0};
    pthread_mutex_lock(&lane->lock);
    bg_move_all(&tasks, &channel->shared.finished_tasks);
    if (is_over)
        bg_move_all(&tasks, &channel->shared.tasks);
    pthread_mutex_unlock(&lane->lock);
    BG_LIST_EACH (task, &tasks, bg_ucx_task, link) {
        bg_list_remove(&task->link);
        task->done(task);
    }
}

static void release(bg_lane *lane)
{
    bg_ucx_channel *channel = bg_ucx_channel_of(lane);
    bg_ucx_return(channel->ucx);
    free((void *)channel->shared.peer_address.data);
}

bg_lane *bg_ucx_channel_open(uv_loop_t *loop, bg_ucx *ucx, bool is_nearby,
                             const bg_lane_events *events, void *owner)
{
    static const bg_lane_kind kind = {.thread_name = "barge-ucx",
                                      .run = bg_ucx_channel_run,
                                      .count = count,
                                      .tell = end_tasks,
                                      .release = release};
    bg_ucx_channel *channel = BG_NEW(bg_ucx_channel);
    *channel = (bg_ucx_channel){.lane = {.kind = &kind, .events = events, .owner = owner},
                                .ucx = bg_ucx_borrow(ucx, is_nearby)};
    bg_lane_start(loop, &channel->lane);
    return &channel->lane;
}

void bg_ucx_channel_connect(bg_lane *channel, bg_bytes address)
{
    pthread_mutex_lock(&channel->lock);
    BG_ASSERT(!bg_ucx_channel_of(channel)->shared.peer_address.data);
    bg_ucx_channel_of(channel)->shared.peer_address = bg_duplicate_bytes(address);
    bg_lane_unlock_and_ring(channel);
}

bg_ucx *bg_ucx_channel_context(const bg_lane *channel)
{
    return bg_ucx_channel_of(channel)->ucx;
}

bg_ucx_lanes bg_ucx_channel_lanes(const bg_lane *channel)
{
    return bg_ucx_channel_of(channel)->shared.lanes;
}

void bg_ucx_channel_start(bg_lane *channel, bg_ucx_task *task)
{
    pthread_mutex_lock(&channel->lock);
    bg_list_append(&bg_ucx_channel_of(channel)->shared.tasks, &task->link);
    bg_lane_unlock_and_ring(channel);
}
