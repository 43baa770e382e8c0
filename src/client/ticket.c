#include "client/ticket.h"

#include "base/checked.h"
#include "base/details.h"

#include <stdio.h>

/* The connection's lock guards all from `deadline` on. */
struct barge_ticket {
    barge_client *client;
    bg_connection *connection;
    uint64_t id;
    barge_packer packed_by;
    bg_time deadline;
    uint64_t times_heard, times_tried;
    bool is_kept;
    barge_error *error;
    uint64_t version;
    char path[32];
    bg_list results; /* heard_result, for several destinations */
    bg_map results_by_node;
    const char *only_node; /* or NULL for several. It lies behind the name */
    char name[]; /* of the table; it never changes */
};

typedef struct heard_result {
    bg_link link;
    bg_bytes news;
} heard_result;

barge_ticket *bg_ticket_create(const bg_caller *caller, const bg_query *query, bg_time deadline,
                               barge_packer packed_by)
{
    bg_connection *connection = bg_connection_retain(caller->connection);
    const char *name = query->args.send.name;
    bg_text_list nodes = query->args.send.destinations;
    const char *node = nodes.count ? nodes.items[0] : connection->daemon_name;
    size_t name_size = strlen(name) + 1, node_size = strlen(node) + 1;
    barge_ticket *ticket = bg_alloc(1, sizeof *ticket + name_size + node_size);
    *ticket = (barge_ticket){.client = bg_client_retain(caller->client),
                             .connection = connection,
                             .id = query->id,
                             .packed_by = packed_by,
                             .deadline = deadline,
                             .times_tried = 1};
    memcpy(ticket->name, name, name_size);
    if (nodes.count <= 1)
        ticket->only_node = memcpy(ticket->name + name_size, node, node_size);
    pthread_mutex_lock(&connection->lock);
    bg_map_put(&connection->tickets, BG_KEY(ticket->id), ticket);
    pthread_mutex_unlock(&connection->lock);
    return ticket;
}

uint64_t bg_ticket_id(const barge_ticket *ticket)
{
    return ticket->id;
}

static void hear_result(barge_ticket *ticket, bg_bytes news)
{
    bg_reader in = bg_read(news);
    bg_bytes node = bg_text_bytes(bg_get_result_news(&in).node);
    heard_result *result = bg_map_get(&ticket->results_by_node, node);
    if (!result) {
        result = BG_NEW(heard_result);
        bg_map_put(&ticket->results_by_node, node, result);
        bg_list_append(&ticket->results, &result->link);
    }
    free((void *)result->news.data);
    result->news = bg_duplicate_bytes(news);
}

static void free_result(void *result)
{
    free((void *)((heard_result *)result)->news.data);
    free(result);
}

void bg_ticket_hear(bg_connection *connection, const bg_frame *frame)
{
    barge_ticket *ticket = bg_map_get(&connection->tickets, BG_KEY(frame->id));
    if (frame->type == BG_MESSAGE_RESULT) {
        if (ticket)
            hear_result(ticket, frame->payload);
        return;
    }
    bg_reader in = bg_read(frame->payload);
    bg_ticket_news news = bg_get_ticket_news(&in);
    if (!ticket) {
        if (news.is_kept) {
            bg_framer_notify(&connection->framer, BG_MESSAGE_CANCEL, frame->id);
            bg_framer_flush(&connection->framer);
        }
        return;
    }
    barge_error error;
    bool has_failed = bg_get_status(&in, &error) != BARGE_OK;
    free(ticket->error);
    ticket->error = has_failed ? bg_duplicate(&error, sizeof error) : NULL;
    ticket->times_heard++;
    ticket->is_kept = news.is_kept;
    ticket->version = news.version;
    if (!has_failed)
        snprintf(ticket->path, sizeof ticket->path, "%s", news.path);
}

static bool is_done(const void *arg)
{
    const barge_ticket *ticket = arg;
    return ticket->times_heard >= ticket->times_tried;
}

static bg_caller caller_of(const barge_ticket *ticket)
{
    return (bg_caller){.client = ticket->client, .connection = ticket->connection};
}

barge_status barge_ticket_wait(barge_ticket *ticket, double timeout, barge_error *err)
{
    if (!ticket)
        return bg_fail(err, BARGE_INVALID_INPUT, "the ticket is NULL");
    bg_caller caller = caller_of(ticket);
    BG_TRY(bg_deadline_after(timeout, &caller.deadline, err));
    pthread_mutex_lock(&ticket->connection->lock);
    /* A wait that reaches the delivery's own deadline stays for the verdict. */
    bg_time until = caller.deadline;
    if (timeout > 0 && until >= ticket->deadline)
        until = bg_max(until, bg_with_grace(ticket->deadline));
    barge_status status = bg_caller_wait(&caller, until, is_done, ticket, err);
    if (status == BARGE_OK && ticket->error)
        status = bg_error_copy(err, ticket->error);
    else if (status == BARGE_TIMEOUT)
        bg_error_set(err, status, "the table is still under way after a wait of %.3g s", timeout);
    else if (status == BARGE_DAEMON_UNAVAILABLE || status == BARGE_NO_SPACE)
        bg_explain(err, status, "it is unknown whether the table was delivered");
    pthread_mutex_unlock(&ticket->connection->lock);
    return BG_CONCERNS(err, status, .name = ticket->name);
}

/* Takes in what has come, and returns with the lock held. */
static bool catch_up(barge_ticket *ticket)
{
    bg_caller deaf = {.connection = ticket->connection};
    pthread_mutex_lock(&ticket->connection->lock);
    return bg_caller_wait(&deaf, 0, is_done, ticket, NULL) != BARGE_TIMEOUT;
}

bool barge_ticket_is_done(barge_ticket *ticket)
{
    bool has_ended = catch_up(ticket);
    pthread_mutex_unlock(&ticket->connection->lock);
    return has_ended;
}

const char *barge_ticket_path(barge_ticket *ticket)
{
    catch_up(ticket);
    const char *path = *ticket->path ? ticket->path : "";
    pthread_mutex_unlock(&ticket->connection->lock);
    return path;
}

uint64_t barge_ticket_version(barge_ticket *ticket)
{
    catch_up(ticket);
    uint64_t version = ticket->version;
    pthread_mutex_unlock(&ticket->connection->lock);
    return version;
}

static void fill_result(const barge_ticket *ticket, bg_result_news news, const barge_error *error,
                        barge_result *result)
{
    *result = (barge_result){.version = news.version};
    snprintf(result->node, sizeof result->node, "%s", news.node);
    snprintf(result->path, sizeof result->path, "%s", news.path);
    if (error)
        BG_CONCERNS(&result->error, bg_error_copy(&result->error, error), .name = ticket->name);
}

size_t barge_ticket_results(barge_ticket *ticket, barge_result *results, size_t capacity)
{
    catch_up(ticket);
    size_t count = ticket->only_node && ticket->times_heard;
    if (count && capacity) {
        bg_result_news news = {
            .node = ticket->only_node, .version = ticket->version, .path = ticket->path};
        fill_result(ticket, news, ticket->error, results);
    }
    BG_LIST_EACH (result, &ticket->results, heard_result, link) {
        bg_reader in = bg_read(result->news);
        bg_result_news news = bg_get_result_news(&in);
        barge_error error;
        if (count++ < capacity)
            fill_result(ticket, news, bg_get_status(&in, &error) ? &error : NULL,
                        &results[count - 1]);
    }
    pthread_mutex_unlock(&ticket->connection->lock);
    return count;
}

barge_packer barge_ticket_packed_by(const barge_ticket *ticket)
{
    return ticket->packed_by;
}

/* With the lock held: counts a new try, unless there is nothing to try again. */
static barge_status begin_try(barge_ticket *ticket, bg_time deadline, barge_error *err)
{
    if (!is_done(ticket) && ticket->connection->has_ended)
        return bg_connection_fail(ticket->connection, err);
    if (!is_done(ticket) || !ticket->error)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "only a failed ticket can be retried; this one is %s",
                       is_done(ticket) ? "delivered" : "still under way");
    ticket->times_tried++;
    ticket->deadline = deadline;
    return BARGE_OK;
}

barge_status barge_ticket_retry(barge_ticket *ticket, double timeout, barge_error *err)
{
    if (!ticket)
        return bg_fail(err, BARGE_INVALID_INPUT, "the ticket is NULL");
    bg_caller caller = caller_of(ticket);
    BG_TRY(bg_deadline_after(timeout, &caller.deadline, err));
    bg_time deadline;
    BG_TRY(bg_delivery_deadline(timeout, &deadline, err));
    catch_up(ticket);
    barge_status status = begin_try(ticket, deadline, err);
    pthread_mutex_unlock(&ticket->connection->lock);
    BG_TRY(BG_CONCERNS(err, status, .name = ticket->name));
    bg_query query = {.type = BG_MESSAGE_TICKET_RETRY,
                      .args = {.target = ticket->id, .timeout = bg_until(deadline)}};
    status = bg_query_run(&caller, &query, err);
    if (status != BARGE_OK && !query.was_abandoned) {
        pthread_mutex_lock(&ticket->connection->lock);
        ticket->times_tried--;
        pthread_mutex_unlock(&ticket->connection->lock);
    }
    return BG_CONCERNS(err, status, .name = ticket->name);
}

barge_status barge_ticket_cancel(barge_ticket *ticket, barge_error *err)
{
    if (!ticket)
        return bg_fail(err, BARGE_INVALID_INPUT, "the ticket is NULL");
    bg_caller caller = caller_of(ticket);
    BG_TRY(bg_deadline_after(bg_client_timeout(ticket->client), &caller.deadline, err));
    bg_query query = {.type = BG_MESSAGE_TICKET_CANCEL, .args.target = ticket->id};
    return BG_CONCERNS(err, bg_query_run(&caller, &query, err), .name = ticket->name);
}

void barge_ticket_free(barge_ticket *ticket)
{
    if (!ticket)
        return;
    bg_connection *connection = ticket->connection;
    pthread_mutex_lock(&connection->lock);
    bg_map_remove(&connection->tickets, BG_KEY(ticket->id));
    bool is_kept = ticket->is_kept;
    /* This wakes nobody. If the daemon sees it in time, it spares this process the news. */
    if (!is_done(ticket))
        bg_ring_put(&connection->ring, BG_MESSAGE_CANCEL, ticket->id, (bg_bytes){0});
    pthread_mutex_unlock(&connection->lock);
    if (is_kept)
        bg_query_cancel(connection, ticket->id);
    bg_connection_release(connection);
    barge_close(ticket->client);
    bg_map_clear(&ticket->results_by_node, free_result);
    free(ticket->error);
    free(ticket);
}
