#include "client/credit.h"

#include <stdio.h>
#include <unistd.h>

/* A client that sends fewer in quick succession does not repay the ring's memory. */
#define SENDS_BEFORE_RING 16

/* With the lock held. */
static bool spend_credit(bg_credit *credit, const bg_send_request *send, const char *peer)
{
    uint64_t cost = send->body.size + send->manifest.size + BG_CREDIT_OVERHEAD;
    if (cost > credit->bytes || !bg_until(credit->until) || strcmp(credit->peer, peer) != 0)
        return false;
    credit->bytes -= cost;
    return true;
}

/* If the daemon refuses, every send goes on waiting for its reply. */
static barge_status ask_for_ring(bg_caller *caller, barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_RING};
    barge_status status = bg_query_run(caller, &query, err);
    if (query.reply_fd >= 0) {
        pthread_mutex_lock(&caller->connection->lock);
        bg_ring_open(&caller->connection->ring, query.reply_fd, NULL);
        pthread_mutex_unlock(&caller->connection->lock);
        close(query.reply_fd);
    }
    return query.was_abandoned ? status : BARGE_OK;
}

/* With the lock held. False, with nothing sent, if the ring is full or closed. */
static bool put_in_ring(bg_connection *connection, const bg_query *query)
{
    bg_send_request send = query->args.send;
    send.is_on_credit = true;
    connection->encoded.size = 0;
    connection->encoded.has_failed = false;
    bg_code_send_request((bg_codec){.out = &connection->encoded}, &send, true);
    return !connection->framer.is_broken && !connection->encoded.has_failed &&
           bg_ring_put(&connection->ring, query->type, query->id, bg_written(&connection->encoded));
}

/* With the lock held, after a put. */
static barge_status wake_daemon(bg_caller *caller, bg_query *query, barge_error *err)
{
    bg_connection *connection = caller->connection;
    if (!bg_ring_take_sleeper(&connection->ring))
        return BARGE_OK;
    /* If the socket is too full for this notice, what fills it will wake the daemon instead. */
    bg_framer_notify(&connection->framer, BG_MESSAGE_WAKE, 0);
    bg_framer_flush(&connection->framer);
    /* A daemon that closes a connection first seals the ring, and then takes all that is in it. */
    if (!connection->framer.is_broken || bg_ring_is_sealed(&connection->ring))
        return BARGE_OK;
    query->was_abandoned = true;
    bg_connection_read_to_end(connection);
    return bg_connection_fail(connection, err);
}

static barge_status try_on_credit(bg_caller *caller, bg_query *query, const char *peer,
                                  bool *is_posted, barge_error *err)
{
    bg_connection *connection = caller->connection;
    pthread_mutex_lock(&connection->lock);
    bool is_covered = spend_credit(&connection->credit, &query->args.send, peer);
    bool wants_ring = is_covered && ++connection->num_covered == SENDS_BEFORE_RING;
    *is_posted = is_covered && bg_ring_exists(&connection->ring) && put_in_ring(connection, query);
    barge_status status = *is_posted ? wake_daemon(caller, query, err) : BARGE_OK;
    pthread_mutex_unlock(&connection->lock);
    return wants_ring ? ask_for_ring(caller, err) : status;
}

static barge_status ask(bg_caller *caller, bg_query *query, const char *peer, barge_error *err)
{
    bg_time asked_at = bg_now();
    barge_status status = bg_query_run(caller, query, err);
    bg_credit *credit = &caller->connection->credit;
    pthread_mutex_lock(&caller->connection->lock);
    if (query->was_abandoned) {
        /* The request may lie unread on the socket, where a table in the ring would overtake it.
         * Only the reply to a later request shows that it has been read, and gives credit again. */
        *credit = (bg_credit){.abandoned_at = bg_now()};
    } else if (status == BARGE_OK && peer) {
        credit->bytes = asked_at > credit->abandoned_at ? query->results.number : 0;
        credit->until = asked_at + BG_CREDIT_LIFE;
        snprintf(credit->peer, sizeof credit->peer, "%s", peer);
    }
    pthread_mutex_unlock(&caller->connection->lock);
    return status;
}

barge_status bg_send_or_post(bg_caller *caller, bg_query *query, const char *peer, barge_error *err)
{
    bool is_posted = false;
    if (query->type == BG_MESSAGE_SEND_INLINE && peer && query->args.send.destinations.count == 1)
        BG_TRY(try_on_credit(caller, query, peer, &is_posted, err));
    return is_posted ? BARGE_OK : ask(caller, query, peer, err);
}
