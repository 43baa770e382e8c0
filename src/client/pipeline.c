#include "client/pipeline.h"

#include <poll.h>
#include <unistd.h>

/* A client that sends fewer does not repay the ring's memory. */
#define POSTS_BEFORE_RING 64

/* The daemon empties the ring before it reads the socket, so a frame in the ring could overtake one
 * on the socket. Hence nothing is posted between the request for a ring and its answer. */
static barge_status ask_for_ring(bg_caller *caller, barge_error *err)
{
    bg_query query = {BG_MESSAGE_RING};
    bg_ring ring = {0};
    barge_status status = bg_query_make(caller, &query, err);
    if (query.reply_fd >= 0) {
        bg_ring_open(&ring, query.reply_fd, NULL);
        close(query.reply_fd);
    }
    bg_query_free(&query);
    bg_connection *connection = caller->connection;
    pthread_mutex_lock(&connection->lock);
    connection->pipeline.ring = ring;
    connection->pipeline.is_asking = false;
    pthread_mutex_unlock(&connection->lock);
    /* If it is refused, the socket goes on serving. */
    return query.was_abandoned ? status : BARGE_OK;
}

static bool never(const void *arg)
{
    (void)arg;
    return false;
}

/* The ring itself would go on taking tables after its reader had died. */
static bool is_connected(const bg_channel *channel)
{
    return !channel->is_broken && poll(&(struct pollfd){channel->fd, POLLRDHUP}, 1, 0) == 0;
}

/* With the lock held. */
static barge_status post_in_ring(bg_caller *caller, bg_query *query, bool *is_posted,
                                 barge_error *err)
{
    bg_ring *ring = &caller->connection->pipeline.ring;
    bg_channel *channel = &caller->connection->channel;
    *is_posted = is_connected(channel) &&
                 bg_ring_put(ring, query->type, query->id, bg_written(&query->body));
    if (!*is_posted || !bg_ring_take_sleeper(ring))
        return BARGE_OK;
    /* If the socket is too full for this, the daemon has a reason to wake as it is. */
    bg_channel_notify(channel, BG_MESSAGE_WAKE, 0);
    bg_channel_flush(channel);
    /* A daemon that closes a connection first seals the ring, and then takes all that is in it. */
    if (!channel->is_broken || bg_ring_is_sealed(ring))
        return BARGE_OK;
    query->was_abandoned = true;
    bg_caller_wait(caller, bg_with_grace(0), never, NULL, NULL);
    caller->connection->has_ended = true;
    return bg_connection_fail(caller->connection, err);
}

/* With the lock held, which it lets go of meanwhile. */
static barge_status post_on_socket(bg_caller *caller, bg_query *query, barge_error *err)
{
    bg_connection *connection = caller->connection;
    connection->pipeline.num_writing++;
    pthread_mutex_unlock(&connection->lock);
    barge_status status = bg_query_post(caller, query, err);
    pthread_mutex_lock(&connection->lock);
    connection->pipeline.num_writing--;
    connection->pipeline.num_posts++;
    return status;
}

barge_status bg_pipeline_post(bg_caller *caller, bg_query *query, bool *is_posted, barge_error *err)
{
    bg_connection *connection = caller->connection;
    bg_pipeline *pipeline = &connection->pipeline;
    barge_status status = BARGE_OK;
    *is_posted = false;
    pthread_mutex_lock(&connection->lock);
    bool wants_ring = !pipeline->has_asked && pipeline->num_posts >= POSTS_BEFORE_RING;
    bool asks_now = wants_ring && !pipeline->num_writing;
    if (asks_now) {
        pipeline->has_asked = pipeline->is_asking = true;
    } else if (bg_ring_exists(&pipeline->ring)) {
        status = post_in_ring(caller, query, is_posted, err);
    } else if (!wants_ring && !pipeline->is_asking) {
        status = post_on_socket(caller, query, err);
        *is_posted = true;
    }
    pthread_mutex_unlock(&connection->lock);
    return asks_now ? ask_for_ring(caller, err) : status;
}
