#include "net/link/lane.h"

#include "base/paths.h"

#include <errno.h>
#include <sys/eventfd.h>

static void free_lane(uv_handle_t *news)
{
    bg_lane *lane = news->data;
    bg_close_at(&lane->bell);
    lane->kind->release(lane);
    pthread_mutex_destroy(&lane->lock);
    free((void *)lane->shared.own_address.data);
    lane->events->closed(lane->owner);
    free(lane);
}

static void count(bg_lane *lane, bg_chunk *chunk, bool is_new)
{
    if (is_new)
        lane->num_chunks++;
    else
        lane->num_chunks--;
    if (lane->kind->count)
        lane->kind->count(lane, chunk, is_new);
}

static void on_news(uv_async_t *news)
{
    bg_lane *lane = news->data;
    bg_list finished = {0};
    pthread_mutex_lock(&lane->lock);
    struct bg_lane_shared seen = lane->shared;
    lane->shared.untold = 0;
    bool is_over = seen.has_ended && seen.is_closing;
    bg_move_all(&finished, &lane->shared.finished);
    if (is_over) {
        bg_move_all(&finished, &lane->shared.to_send);
        bg_move_all(&finished, &lane->shared.expected);
    }
    pthread_mutex_unlock(&lane->lock);

    /* Each of these may close the lane, after which the owner must hear no more of them. */
    if (seen.untold & BG_TELL_MADE && !lane->shared.is_closing)
        lane->events->made(lane->owner, seen.own_address);
    if (seen.untold & BG_TELL_CONNECTED && !lane->shared.is_closing)
        lane->events->connected(lane->owner);
    if (seen.untold & BG_TELL_FAILED && !lane->shared.is_closing)
        lane->events->failed(lane->owner, seen.failure.message);
    BG_LIST_EACH (chunk, &finished, bg_chunk, link) {
        bg_list_remove(&chunk->link);
        count(lane, chunk, false);
        chunk->done(chunk);
    }
    if (lane->kind->tell)
        lane->kind->tell(lane, is_over);
    if (is_over && lane->has_thread)
        pthread_join(lane->thread, NULL);
    if (is_over)
        uv_close((uv_handle_t *)news, free_lane);
}

static void *run(void *arg)
{
    bg_lane *lane = arg;
    pthread_setname_np(pthread_self(), lane->kind->thread_name);
    lane->kind->run(lane);
    pthread_mutex_lock(&lane->lock);
    lane->shared.has_ended = true;
    bg_lane_unlock_and_tell(lane, 0);
    return NULL;
}

void bg_lane_start(uv_loop_t *loop, bg_lane *lane)
{
    pthread_mutex_init(&lane->lock, NULL);
    BG_ASSERT(uv_async_init(loop, &lane->news, on_news) == 0);
    lane->news.data = lane;
    lane->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int code = lane->bell < 0 ? errno : pthread_create(&lane->thread, NULL, run, lane);
    lane->has_thread = code == 0;
    if (code != 0) {
        lane->shared.has_ended = true;
        bg_lane_fail(lane, "cannot start a thread for chunks", strerror(code));
    }
}

void bg_lane_unlock_and_ring(bg_lane *lane)
{
    pthread_mutex_unlock(&lane->lock);
    if (!atomic_exchange(&lane->has_orders, true) && lane->bell >= 0)
        eventfd_write(lane->bell, 1);
}

void bg_lane_close(bg_lane *lane)
{
    pthread_mutex_lock(&lane->lock);
    lane->shared.is_closing = true;
    bg_lane_unlock_and_ring(lane);
    if (lane->kind->interrupt)
        lane->kind->interrupt(lane);
    uv_async_send(&lane->news);
}

bool bg_lane_is_still(bg_lane *lane)
{
    return !atomic_exchange(&lane->has_stirred, false) && lane->num_chunks;
}

void bg_lane_send(bg_lane *lane, bg_chunk *chunk)
{
    chunk->lane = lane;
    count(lane, chunk, true);
    pthread_mutex_lock(&lane->lock);
    bg_list_append(&lane->shared.to_send, &chunk->link);
    bg_lane_unlock_and_ring(lane);
}

void bg_lane_expect(bg_lane *lane, bg_chunk *chunk)
{
    count(lane, chunk, true);
    pthread_mutex_lock(&lane->lock);
    bg_list_append(&lane->shared.expected, &chunk->link);
    pthread_mutex_unlock(&lane->lock);
}

bool bg_lane_recall(bg_lane *lane, bg_chunk *chunk)
{
    pthread_mutex_lock(&lane->lock);
    bool is_unclaimed = !chunk->lane;
    if (is_unclaimed)
        bg_list_remove(&chunk->link);
    pthread_mutex_unlock(&lane->lock);
    if (is_unclaimed)
        count(lane, chunk, false);
    return is_unclaimed;
}

void bg_lane_unlock_and_tell(bg_lane *lane, unsigned events)
{
    lane->shared.untold |= events;
    pthread_mutex_unlock(&lane->lock);
    uv_async_send(&lane->news);
}

void bg_lane_fail(bg_lane *lane, const char *what, const char *why)
{
    if (lane->has_failed)
        return;
    lane->has_failed = true;
    pthread_mutex_lock(&lane->lock);
    bg_error_set(&lane->shared.failure, BARGE_PEER_UNAVAILABLE, "%s: %s", what, why);
    bg_lane_unlock_and_tell(lane, BG_TELL_FAILED);
}

bool bg_chunk_fit(bg_chunk *chunk, uint64_t size)
{
    if (size && size < chunk->size && chunk->spare) {
        chunk->data = chunk->spare;
        chunk->size = size;
    }
    return size == chunk->size;
}

bg_chunk *bg_lane_claim(bg_lane *lane, bg_peer_chunk_header header, uint64_t size)
{
    bg_chunk *found = NULL;
    pthread_mutex_lock(&lane->lock);
    BG_LIST_EACH (chunk, &lane->shared.expected, bg_chunk, link)
        if (chunk->header.number == header.number && bg_chunk_fit(chunk, size)) {
            bg_list_remove(&chunk->link);
            chunk->header.checksum = header.checksum;
            chunk->lane = lane;
            found = chunk;
            break;
        }
    pthread_mutex_unlock(&lane->lock);
    return found;
}

void bg_lane_finish(bg_lane *lane, bg_chunk *chunk)
{
    pthread_mutex_lock(&lane->lock);
    bg_list_append(&lane->shared.finished, &chunk->link);
    bg_lane_unlock_and_tell(lane, 0);
}
