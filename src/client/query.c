/* Requests and their replies. Of the threads that wait on a connection, one at a time reads for
 * all, so a lone caller pays for no hand-over between threads. A started call yields instead, and
 * its poller reads whenever no thread does. */
#include "base/checked.h"
#include "client/ticket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* Replies that only say how a request went are no larger. Losing one would leave that in doubt. */
#define SMALL_REPLY (4 * BG_KIB)
#define INTERRUPT_PERIOD (50 * BG_MILLISECOND)
/* A write that is given up costs the connection, so a signal does not end it this early. */
#define UNINTERRUPTED_WRITE (200 * BG_MILLISECOND)

bg_time bg_with_grace(bg_time deadline)
{
    bg_time from = bg_max(deadline, bg_now());
    return from < BG_NEVER - BG_SECOND ? from + BG_SECOND : BG_NEVER;
}

/* From here on its reply is ignored. */
static void stop_awaiting(bg_connection *connection, bg_query *query)
{
    if (query->link.list)
        bg_map_remove(&connection->replies_by_id, BG_KEY(query->id));
    bg_list_remove(&query->link);
}

static void take_reply(bg_connection *connection, bg_frame *frame)
{
    bg_query *query = bg_map_get(&connection->replies_by_id, BG_KEY(frame->id));
    if (!query)
        return;
    stop_awaiting(connection, query);
    bg_bytes reply = frame->payload;
    query->answer = reply.size <= SMALL_REPLY
                        ? bg_duplicate_bytes(reply)
                        : bg_bytes_at(bg_try_duplicate(reply.data, reply.size, NULL), reply.size);
    query->is_answered = true;
    query->lost_fd = frame->lost_fds;
    if (frame->num_fds) {
        query->reply_fd = frame->fds[0];
        frame->fds[0] = -1;
    }
    if (query->is_asleep)
        pthread_cond_signal(&query->woken);
    if (query->sleeper)
        bg_call_wake(query->sleeper);
}

typedef struct started_wait {
    bg_link link;
    barge_call *call;
    bool (*is_over)(const void *arg);
    const void *arg;
} started_wait;

static void wake_finished_waits(bg_connection *connection)
{
    BG_LIST_EACH (wait, &connection->started_waits, started_wait, link)
        if (wait->is_over(wait->arg))
            bg_call_wake(wait->call);
}

static void wake_started_calls(bg_connection *connection)
{
    BG_LIST_EACH (wait, &connection->started_waits, started_wait, link)
        bg_call_wake(wait->call);
    BG_LIST_EACH (query, &connection->replies, bg_query, link)
        if (query->sleeper)
            bg_call_wake(query->sleeper);
}

static bool take_input(bg_connection *connection)
{
    bg_framer *framer = &connection->framer;
    bool got_bytes = bg_framer_read(framer), has_news = false;
    for (bg_frame frame; bg_framer_take(framer, &frame);) {
        has_news |= frame.type != BG_MESSAGE_REPLY;
        if (frame.type == BG_MESSAGE_REPLY)
            take_reply(connection, &frame);
        else if (frame.type == BG_MESSAGE_TICKET || frame.type == BG_MESSAGE_RESULT)
            bg_ticket_hear(connection, &frame);
    }
    if (has_news)
        wake_finished_waits(connection);
    if (framer->has_ended)
        connection->has_ended = true;
    return got_bytes;
}

/* A thread that awaits a reply sleeps apart, so that it is not woken by everybody else's. */
static void sleep_while_another_reads(bg_connection *connection, bg_query *query, bg_time until)
{
    struct timespec at = bg_timespec(until);
    if (!query) {
        pthread_cond_timedwait(&connection->changed, &connection->lock, &at);
        return;
    }
    bg_condition_init(&query->woken);
    query->is_asleep = true;
    connection->num_asleep++;
    pthread_cond_timedwait(&query->woken, &connection->lock, &at);
    connection->num_asleep--;
    query->is_asleep = false;
    pthread_cond_destroy(&query->woken);
}

/* A thread that stops waiting wakes one of those sleepers, which reads or wakes the next. */
static void pass_reading_on(bg_connection *connection)
{
    if (connection->has_reader || !connection->num_asleep)
        return;
    BG_LIST_EACH (query, &connection->replies, bg_query, link)
        if (query->is_asleep) {
            pthread_cond_signal(&query->woken);
            return;
        }
}

/* Sleeps without the lock until something happens. Returns whether that was a signal. */
static bool serve_once(bg_connection *connection, bg_query *query, bg_time until)
{
    bg_framer *framer = &connection->framer;
    bool is_reader = !connection->has_reader, is_writer = bg_framer_unsent(framer);
    if (!is_reader && !is_writer) {
        sleep_while_another_reads(connection, query, until);
        return false;
    }
    struct pollfd watched = {.fd = framer->fd,
                             .events = (is_reader ? POLLIN : 0) | (is_writer ? POLLOUT : 0)};
    connection->has_reader = true;
    pthread_mutex_unlock(&connection->lock);
    int ready = poll(&watched, 1, (int)bg_milliseconds_until(until, INT32_MAX));
    bool was_signalled = ready < 0 && errno == EINTR;
    pthread_mutex_lock(&connection->lock);
    bg_framer_flush(framer);
    if (is_reader) {
        /* With no time to wait, all that has come so far must be seen. */
        while (watched.revents & ~POLLOUT && take_input(connection) && !bg_until(until))
            continue;
        connection->has_reader = false;
    }
    pthread_cond_broadcast(&connection->changed);
    return was_signalled;
}

static barge_status check_interrupt(bg_caller *caller, barge_error *err)
{
    pass_reading_on(caller->connection);
    pthread_mutex_unlock(&caller->connection->lock);
    barge_status status = bg_caller_check_interrupt(caller, err);
    pthread_mutex_lock(&caller->connection->lock);
    return status;
}

static void retain_for_poller(void *connection)
{
    bg_connection_retain(connection);
}

static void release_for_poller(void *connection)
{
    bg_connection_release(connection);
}

static uint32_t serve_for_poller(void *owner, bool is_ready)
{
    bg_connection *connection = owner;
    pthread_mutex_lock(&connection->lock);
    if (is_ready) {
        bg_framer_flush(&connection->framer);
        /* A thread that is polling would sleep on past a reply that was taken from under it. */
        while (!connection->has_reader && take_input(connection))
            continue;
        pthread_cond_broadcast(&connection->changed);
    }
    uint32_t events = POLLIN | (bg_framer_unsent(&connection->framer) ? POLLOUT : 0);
    if (connection->has_ended) {
        wake_started_calls(connection);
        events = 0;
    }
    pthread_mutex_unlock(&connection->lock);
    return events;
}

static bool has_written_all(const void *framer)
{
    return !bg_framer_unsent(framer);
}

static void write_rest_for_poller(void *owner)
{
    bg_connection *connection = owner;
    bg_framer *framer = &connection->framer;
    pthread_mutex_lock(&connection->lock);
    if (connection->stalled_at != framer->bytes_written &&
        bg_caller_wait(&(bg_caller){.connection = connection}, bg_after(UNINTERRUPTED_WRITE),
                       has_written_all, framer, NULL) != BARGE_OK)
        connection->stalled_at = framer->bytes_written;
    pthread_mutex_unlock(&connection->lock);
}

/* Yields without the lock. A reply wakes its query's sleeper, and other news wakes `wait`. */
static barge_status sleep_in_poller(bg_connection *connection, bg_query *query, started_wait wait,
                                    bg_time until, barge_error *err)
{
    static const bg_socket_service service = {.retain = retain_for_poller,
                                              .release = release_for_poller,
                                              .serve = serve_for_poller,
                                              .write_rest = write_rest_for_poller};
    bg_served_socket socket = {
        .service = &service, .owner = connection, .fd = connection->framer.fd};
    wait.call = bg_current_call();
    if (query)
        query->sleeper = wait.call;
    else
        bg_list_append(&connection->started_waits, &wait.link);
    pthread_mutex_unlock(&connection->lock);
    barge_status status = bg_call_sleep(&socket, until, err);
    pthread_mutex_lock(&connection->lock);
    if (query)
        query->sleeper = NULL;
    bg_list_remove(&wait.link);
    return status;
}

/* `query` is NULL unless the wait is for its reply. */
static barge_status serve_until(bg_caller *caller, bg_query *query, bg_time deadline,
                                bool (*is_over)(const void *arg), const void *arg, barge_error *err)
{
    bg_connection *connection = caller->connection;
    bg_framer_flush(&connection->framer);
    bg_time next_check = 0;
    for (bool was_signalled = false; !is_over(arg);) {
        if (connection->has_ended)
            return bg_connection_fail(connection, err);
        bg_time now = bg_now();
        if (next_check && now >= deadline)
            return BARGE_TIMEOUT;
        bool is_due = next_check && (was_signalled || now >= next_check);
        if (is_due || !next_check)
            next_check = now + INTERRUPT_PERIOD;
        bg_time until = bg_min(deadline, next_check);
        was_signalled = false;
        if (is_due) {
            BG_TRY(check_interrupt(caller, err));
        } else if (now < deadline && !caller->holds_thread && bg_call_yields()) {
            /* It has no hook to ask, and a shutdown wakes it. */
            bool is_shut_down = bg_caller_check_shutdown(caller, NULL) != BARGE_OK;
            BG_TRY(sleep_in_poller(connection, query,
                                   (started_wait){.is_over = is_over, .arg = arg},
                                   is_shut_down ? until : deadline, err));
        } else {
            was_signalled = serve_once(connection, query, until);
        }
    }
    return BARGE_OK;
}

barge_status bg_caller_wait(bg_caller *caller, bg_time deadline, bool (*is_over)(const void *arg),
                            const void *arg, barge_error *err)
{
    barge_status status = serve_until(caller, NULL, deadline, is_over, arg, err);
    pass_reading_on(caller->connection);
    return status;
}

static bool never(const void *arg)
{
    (void)arg;
    return false;
}

void bg_connection_read_to_end(bg_connection *connection)
{
    bg_caller_wait(&(bg_caller){.connection = connection}, bg_with_grace(0), never, NULL, NULL);
    connection->has_ended = true;
}

uint64_t bg_new_ids(const bg_caller *caller, size_t count)
{
    return atomic_fetch_add(&caller->connection->last_id, count) + 1;
}

/* On success, returns with the lock held. */
static barge_status lock_with_space(bg_connection *connection, const bg_writer *body,
                                    barge_error *err)
{
    BG_TRY(bg_writer_check(body, err));
    if (body->size > BG_MAX_FRAME)
        return bg_fail(err, BARGE_INVALID_INPUT, "the request takes %s, and the limit is %s",
                       bg_size_text(body->size).text, bg_size_text(BG_MAX_FRAME).text);
    pthread_mutex_lock(&connection->lock);
    barge_status status = bg_framer_reserve(&connection->framer, body->size, err);
    if (status != BARGE_OK)
        pthread_mutex_unlock(&connection->lock);
    return status;
}

/* Likewise. */
static barge_status enqueue(bg_caller *caller, bg_query *query, barge_error *err)
{
    if (!query->id)
        query->id = bg_new_ids(caller, 1);
    query->reply_fd = -1;
    BG_SCOPED(bg_writer_free) bg_writer body = BG_CHECKED_WRITER;
    bg_code_arguments((bg_codec){.out = &body}, query->type, &query->args);
    barge_status status = lock_with_space(caller->connection, &body, err);
    if (status != BARGE_OK) {
        BG_EACH (fd, query->fds, query->num_fds)
            close(*fd);
        return status;
    }
    bg_framer *framer = &caller->connection->framer;
    bg_put_raw(bg_framer_begin(framer, query->type, query->id), body.data, body.size);
    bg_framer_end(framer, query->fds, query->num_fds);
    return BARGE_OK;
}

static barge_status fail_unresponsive(const bg_connection *connection, barge_error *err)
{
    return bg_fail(err, BARGE_TIMEOUT, "the daemon on %s did not answer in time",
                   connection->socket);
}

static bool is_answered(const void *query)
{
    return ((const bg_query *)query)->is_answered;
}

barge_status bg_fail_malformed_reply(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the daemon's reply is malformed");
}

static barge_status read_answer(bg_connection *connection, bg_query *query, barge_error *err)
{
    if (query->lost_fd)
        return bg_fail(err, BARGE_SYSTEM_ERROR,
                       "this process has run out of file descriptors; raise its RLIMIT_NOFILE");
    if (!query->answer.data) {
        bg_query_cancel(connection, query->id);
        return bg_fail(err, BARGE_NO_SPACE, "this process has no memory for a reply of %s",
                       bg_size_text(query->answer.size).text);
    }
    bg_reader in = bg_read(query->answer);
    BG_TRY(bg_get_status(&in, err));
    bg_code_results((bg_codec){.in = &in}, query->type, &query->results);
    if (!in.failed)
        return BARGE_OK;
    bg_query_cancel(connection, query->id);
    return bg_fail_malformed_reply(err);
}

/* With the lock held. */
static void start_awaiting(bg_connection *connection, bg_query *query)
{
    bg_list_append(&connection->replies, &query->link);
    bg_map_put(&connection->replies_by_id, BG_KEY(query->id), query);
}

static void discard_answer(bg_query *query)
{
    if (query->reply_fd >= 0)
        close(query->reply_fd);
    query->reply_fd = -1;
    bg_query_free(query);
}

/* It is called with the lock held, and returns without. */
static barge_status await_answer(bg_caller *caller, bg_query *query, barge_error *err)
{
    bg_connection *connection = caller->connection;
    barge_status status =
        serve_until(caller, query, bg_with_grace(caller->deadline), is_answered, query, err);
    stop_awaiting(connection, query);
    pass_reading_on(connection);
    pthread_mutex_unlock(&connection->lock);
    if (status != BARGE_OK) {
        query->was_abandoned = true;
        bg_query_cancel(connection, query->id);
        status = status == BARGE_TIMEOUT ? fail_unresponsive(connection, err) : status;
    } else {
        status = read_answer(connection, query, err);
    }
    if (status != BARGE_OK)
        discard_answer(query);
    return status;
}

barge_status bg_query_make(bg_caller *caller, bg_query *query, barge_error *err)
{
    BG_TRY(enqueue(caller, query, err));
    start_awaiting(caller->connection, query);
    return await_answer(caller, query, err);
}

void bg_query_expect(bg_caller *caller, bg_query *query)
{
    query->reply_fd = -1;
    pthread_mutex_lock(&caller->connection->lock);
    start_awaiting(caller->connection, query);
    pthread_mutex_unlock(&caller->connection->lock);
}

barge_status bg_query_send(bg_caller *caller, bg_query *query, barge_error *err)
{
    BG_TRY(enqueue(caller, query, err));
    pthread_mutex_unlock(&caller->connection->lock);
    return BARGE_OK;
}

void bg_query_hint(bg_caller *caller, bg_query *query)
{
    if (enqueue(caller, query, NULL) != BARGE_OK)
        return;
    bg_framer_flush(&caller->connection->framer);
    pthread_mutex_unlock(&caller->connection->lock);
}

barge_status bg_query_await(bg_caller *caller, bg_query *query, barge_error *err)
{
    pthread_mutex_lock(&caller->connection->lock);
    return await_answer(caller, query, err);
}

void bg_query_give_up(bg_caller *caller, bg_query *query)
{
    pthread_mutex_lock(&caller->connection->lock);
    stop_awaiting(caller->connection, query);
    pthread_mutex_unlock(&caller->connection->lock);
    bg_query_cancel(caller->connection, query->id);
    discard_answer(query);
}

void bg_query_free(bg_query *query)
{
    free((void *)query->answer.data);
    query->answer = (bg_bytes){0};
}

barge_status bg_query_run(bg_caller *caller, bg_query *query, barge_error *err)
{
    BG_TRY(bg_query_make(caller, query, err));
    bg_query_free(query);
    return BARGE_OK;
}

typedef struct write_mark {
    const bg_framer *framer;
    uint64_t position;
} write_mark;

static bool is_written(const void *arg)
{
    const write_mark *mark = arg;
    return mark->framer->bytes_written >= mark->position;
}

static barge_status await_write(bg_caller *caller, barge_error *err)
{
    bg_connection *connection = caller->connection;
    bg_framer *framer = &connection->framer;
    write_mark mark = {.framer = framer,
                       .position = framer->is_broken
                                       ? UINT64_MAX
                                       : framer->bytes_written + bg_framer_unsent(framer)};
    bg_caller deaf = {.connection = connection, .holds_thread = true}, hearing = *caller;
    hearing.holds_thread = true;
    barge_status status =
        bg_caller_wait(&deaf, bg_after(UNINTERRUPTED_WRITE), is_written, &mark, err);
    if (status == BARGE_TIMEOUT)
        status = bg_caller_wait(&hearing, bg_with_grace(caller->deadline), is_written, &mark, err);
    if (status == BARGE_OK || is_written(&mark))
        return BARGE_OK;
    /* A frame cannot be taken back, but one that is never finished is never acted on. */
    shutdown(framer->fd, SHUT_RDWR);
    connection->has_ended = true;
    return status == BARGE_TIMEOUT ? fail_unresponsive(connection, err) : status;
}

barge_status bg_query_post(bg_caller *caller, uint16_t type, uint64_t id, barge_error *err)
{
    pthread_mutex_lock(&caller->connection->lock);
    bg_framer_notify(&caller->connection->framer, type, id);
    barge_status status = await_write(caller, err);
    pthread_mutex_unlock(&caller->connection->lock);
    return status;
}

void bg_query_cancel(bg_connection *connection, uint64_t id)
{
    pthread_mutex_lock(&connection->lock);
    bg_framer_notify(&connection->framer, BG_MESSAGE_CANCEL, id);
    bg_framer_flush(&connection->framer);
    pthread_mutex_unlock(&connection->lock);
}

void bg_connection_cancel_fetches(bg_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    wake_started_calls(connection);
    BG_LIST_EACH (query, &connection->replies, bg_query, link)
        if (query->type == BG_MESSAGE_FETCH) {
            stop_awaiting(connection, query);
            bg_framer_notify(&connection->framer, BG_MESSAGE_CANCEL, query->id);
        }
    bg_framer_flush(&connection->framer);
    pthread_mutex_unlock(&connection->lock);
}
