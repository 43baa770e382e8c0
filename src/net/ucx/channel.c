#include "net/ucx/channel.h"

#include "base/paths.h"
#include "net/ucx/channel_thread.h"

#include <errno.h>
#include <sys/eventfd.h>

static void free_channel(uv_handle_t *news)
{
    bg_ucx_channel *channel = news->data;
    bg_close_at(&channel->bell);
    bg_ucx_return(channel->ucx);
    pthread_mutex_destroy(&channel->lock);
    free((void *)channel->shared.own_address.data);
    free((void *)channel->shared.peer_address.data);
    channel->events->closed(channel->owner);
    free(channel);
}

static void admit(bg_ucx_channel *channel, bg_ucx_chunk *chunk)
{
    channel->num_chunks++;
    chunk->uses_slab = chunk->slab && bg_is_host(chunk->slab->device) &&
                       bg_ucx_begin_use(channel->ucx, chunk->slab);
}

static void dismiss(bg_ucx_channel *channel, const bg_ucx_chunk *chunk)
{
    channel->num_chunks--;
    if (chunk->uses_slab)
        bg_ucx_end_use(channel->ucx, chunk->slab);
}

static void on_news(uv_async_t *news)
{
    bg_ucx_channel *channel = news->data;
    bg_list finished = {0}, tasks = {0};
    pthread_mutex_lock(&channel->lock);
    struct bg_channel_shared seen = channel->shared;
    channel->shared.untold = 0;
    bool is_over = seen.has_ended && seen.is_closing;
    bg_move_all(&finished, &channel->shared.finished);
    bg_move_all(&tasks, &channel->shared.finished_tasks);
    if (is_over) {
        bg_move_all(&tasks, &channel->shared.tasks);
        bg_move_all(&finished, &channel->shared.to_send);
        bg_move_all(&finished, &channel->shared.expected);
    }
    pthread_mutex_unlock(&channel->lock);

    /* Each of these may close the channel, after which the owner must hear no more of them. */
    if (seen.untold & BG_TELL_MADE && !channel->shared.is_closing)
        channel->events->made(channel->owner, seen.own_address);
    if (seen.untold & BG_TELL_CONNECTED && !channel->shared.is_closing)
        channel->events->connected(channel->owner, &seen.lanes);
    if (seen.untold & BG_TELL_FAILED && !channel->shared.is_closing)
        channel->events->failed(channel->owner, seen.failure.message);
    BG_LIST_EACH (chunk, &finished, bg_ucx_chunk, link) {
        bg_list_remove(&chunk->link);
        dismiss(channel, chunk);
        chunk->done(chunk);
    }
    BG_LIST_EACH (task, &tasks, bg_ucx_task, link) {
        bg_list_remove(&task->link);
        task->done(task);
    }
    if (is_over && channel->has_thread)
        pthread_join(channel->thread, NULL);
    if (is_over)
        uv_close((uv_handle_t *)news, free_channel);
}

bg_ucx_channel *bg_ucx_channel_open(uv_loop_t *loop, bg_ucx *ucx, bool is_nearby,
                                    const bg_ucx_channel_events *events, void *owner)
{
    bg_ucx_channel *channel = BG_NEW(bg_ucx_channel);
    *channel =
        (bg_ucx_channel){.ucx = bg_ucx_borrow(ucx, is_nearby), .events = events, .owner = owner};
    pthread_mutex_init(&channel->lock, NULL);
    BG_ASSERT(uv_async_init(loop, &channel->news, on_news) == 0);
    channel->news.data = channel;
    channel->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int code = channel->bell < 0
                   ? errno
                   : pthread_create(&channel->thread, NULL, bg_ucx_channel_run, channel);
    channel->has_thread = code == 0;
    if (code != 0) {
        channel->shared.has_ended = true;
        bg_ucx_channel_fail(channel, "cannot start a thread for UCX", strerror(code));
    }
    return channel;
}

static void unlock_and_ring(bg_ucx_channel *channel)
{
    pthread_mutex_unlock(&channel->lock);
    if (!atomic_exchange(&channel->has_orders, true) && channel->bell >= 0)
        eventfd_write(channel->bell, 1);
}

void bg_ucx_channel_connect(bg_ucx_channel *channel, bg_bytes address)
{
    pthread_mutex_lock(&channel->lock);
    BG_ASSERT(!channel->shared.peer_address.data);
    channel->shared.peer_address = bg_duplicate_bytes(address);
    unlock_and_ring(channel);
}

void bg_ucx_channel_close(bg_ucx_channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    channel->shared.is_closing = true;
    unlock_and_ring(channel);
    uv_async_send(&channel->news);
}

bool bg_ucx_channel_is_still(bg_ucx_channel *channel)
{
    return !atomic_exchange(&channel->has_stirred, false) && channel->num_chunks;
}

bg_ucx *bg_ucx_channel_context(const bg_ucx_channel *channel)
{
    return channel->ucx;
}

void bg_ucx_channel_start(bg_ucx_channel *channel, bg_ucx_task *task)
{
    pthread_mutex_lock(&channel->lock);
    bg_list_append(&channel->shared.tasks, &task->link);
    unlock_and_ring(channel);
}

void bg_ucx_channel_send(bg_ucx_channel *channel, bg_ucx_chunk *chunk)
{
    chunk->channel = channel;
    admit(channel, chunk);
    pthread_mutex_lock(&channel->lock);
    bg_list_append(&channel->shared.to_send, &chunk->link);
    unlock_and_ring(channel);
}

void bg_ucx_channel_expect(bg_ucx_channel *channel, bg_ucx_chunk *chunk)
{
    admit(channel, chunk);
    pthread_mutex_lock(&channel->lock);
    bg_list_append(&channel->shared.expected, &chunk->link);
    pthread_mutex_unlock(&channel->lock);
}

bool bg_ucx_channel_recall(bg_ucx_channel *channel, bg_ucx_chunk *chunk)
{
    pthread_mutex_lock(&channel->lock);
    bool is_unclaimed = !chunk->channel;
    if (is_unclaimed)
        bg_list_remove(&chunk->link);
    pthread_mutex_unlock(&channel->lock);
    if (is_unclaimed)
        dismiss(channel, chunk);
    return is_unclaimed;
}
