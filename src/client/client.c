/* A client, and the connection that it has at the moment. */
#include "client/caller.h"
#include "ipc/socket.h"

#include <poll.h>
#include <unistd.h>

#define DIAL_PAUSE (5 * BG_MILLISECOND)

struct barge_client {
    atomic_size_t references;
    atomic_bool is_shut_down;
    atomic_int dialler; /* the process in which a started call is connecting anew, or 0 */
    barge_connect_options options;
    char *socket, *daemon_name;
    bg_connection *connection; /* under bg_connections_lock */
};

barge_status bg_deadline_after(double timeout, bg_time *deadline, barge_error *err)
{
    if (!(timeout >= 0))
        return bg_fail(err, BARGE_INVALID_INPUT, "the timeout is %g, and must be 0 or more",
                       timeout);
    *deadline = timeout > BG_MAX_SECONDS ? BG_NEVER : bg_after((bg_time)(timeout * BG_SECOND));
    return BARGE_OK;
}

barge_status bg_delivery_deadline(double timeout, bg_time *deadline, barge_error *err)
{
    return bg_deadline_after(timeout == 0 ? BARGE_DEFAULT_TIMEOUT : timeout, deadline, err);
}

barge_status bg_require_feature(const bg_caller *caller, uint64_t feature, const char *options,
                                barge_error *err)
{
    if (caller->connection->features & feature)
        return BARGE_OK;
    return bg_fail(err, BARGE_UNSUPPORTED, "the daemon %s is too old for %s; upgrade it",
                   bg_quote(caller->connection->daemon_name).text, options);
}

barge_status bg_require_terms(const bg_caller *caller, const char *options, barge_error *err)
{
    return bg_require_feature(caller, BG_LOCAL_KNOWS_TERMS, options, err);
}

static barge_status take_greeting(bg_connection *connection, bg_greeting theirs, barge_error *err)
{
    BG_TRY(bg_check_greetings(BG_OWN_GREETING, theirs, err));
    connection->daemon_name = bg_duplicate_text(theirs.daemon_name);
    connection->packer = theirs.packer;
    connection->features = theirs.features;
    return BARGE_OK;
}

/* Sets `caller->connection`, or leaves it NULL. */
static barge_status dial(bg_caller *caller, barge_error *err)
{
    const char *socket = caller->client->socket;
    int fd, holder[2];
    BG_TRY(bg_socket_dial(socket, caller->deadline, &fd, err));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, holder) != 0) {
        barge_status status = bg_fail_errno(err, "cannot make a socket");
        close(fd);
        return status;
    }
    caller->connection = bg_connection_create(socket, fd, holder[0]);
    BG_SCOPED(bg_query_free)
    bg_query query = {.type = BG_MESSAGE_HELLO,
                      .args.greeting = BG_OWN_GREETING,
                      .fds = &holder[1],
                      .num_fds = 1};
    barge_status status = bg_query_make(caller, &query, err);
    BG_ASSERT(query.id == BG_GREETING_ID);
    if (status == BARGE_OK)
        status = take_greeting(caller->connection, query.results.greeting, err);
    if (status != BARGE_OK)
        bg_caller_end(caller);
    return status;
}

/* Of threads that have all connected anew, the first one's connection is kept. */
static void adopt(bg_caller *caller)
{
    barge_client *client = caller->client;
    bg_connections_lock();
    bg_connection *spare = caller->connection;
    if (!client->connection || client->connection->has_ended) {
        spare = client->connection;
        client->connection = caller->connection;
    }
    caller->connection = bg_connection_retain(client->connection);
    bg_connections_unlock();
    bg_connection_release(spare);
}

/* An idle client has not yet read that its daemon is gone. Its next request would fail although a
 * new daemon is there, and its ring would go on taking tables that nobody reads. */
static bool is_alive(bg_connection *connection)
{
    struct pollfd socket = {.fd = connection->framer.fd, .events = POLLRDHUP};
    if (!connection->has_ended && poll(&socket, 1, 0) > 0) {
        pthread_mutex_lock(&connection->lock);
        bg_connection_read_to_end(connection);
        pthread_mutex_unlock(&connection->lock);
    }
    return !connection->has_ended;
}

static bg_connection *retain_connection(const barge_client *client)
{
    bg_connections_lock();
    bg_connection *connection =
        client->connection ? bg_connection_retain(client->connection) : NULL;
    bg_connections_unlock();
    return connection;
}

static barge_status begin(bg_caller *caller, double timeout, barge_error *err)
{
    BG_TRY(bg_deadline_after(timeout, &caller->deadline, err));
    BG_TRY(bg_check_memory(err));
    barge_client *client = caller->client;
    for (bg_time give_up_at = 0;;) {
        caller->connection = retain_connection(client);
        if (caller->connection && is_alive(caller->connection))
            return BARGE_OK;
        bg_caller_end(caller);
        /* Thousands of started calls that all dialled would use up the process's descriptors. */
        if (!bg_call_yields() || atomic_exchange(&client->dialler, getpid()) != getpid())
            break;
        give_up_at = give_up_at ? give_up_at : bg_with_grace(caller->deadline);
        if (!bg_until(give_up_at))
            return bg_fail(err, BARGE_TIMEOUT, "the daemon on %s did not answer in time",
                           client->socket);
        BG_TRY(bg_call_sleep(NULL, bg_after(DIAL_PAUSE), err));
        BG_TRY(bg_caller_check_shutdown(caller, err));
    }
    barge_status status = dial(caller, err);
    if (status == BARGE_OK)
        adopt(caller);
    client->dialler = 0;
    return status;
}

barge_status bg_caller_begin(barge_client *client, double timeout, bg_caller *caller,
                             barge_error *err)
{
    if (!client)
        return bg_fail(err, BARGE_INVALID_INPUT, "the client is NULL");
    if (client->is_shut_down)
        return bg_fail(err, BARGE_INVALID_INPUT, "the client has been closed");
    *caller = (bg_caller){.client = client, .ends_at_shutdown = true};
    return begin(caller, timeout, err);
}

barge_status bg_caller_begin_for_shuffle(barge_client *client, double timeout, bg_caller *caller,
                                         barge_error *err)
{
    *caller = (bg_caller){.client = client, .ends_at_shutdown = !client->is_shut_down};
    return begin(caller, timeout, err);
}

void bg_caller_end(bg_caller *caller)
{
    bg_connection_release(caller->connection);
    caller->connection = NULL;
}

barge_status barge_connect(const char *socket, const barge_connect_options *options,
                           barge_client **client, barge_error *err)
{
    barge_connect_options chosen = BARGE_CONNECT_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    if (!client)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the client is NULL");
    barge_client *made = BG_NEW(barge_client);
    *made = (barge_client){.references = 1, .options = chosen, .socket = bg_socket_choose(socket)};
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    barge_status status = bg_caller_begin(made, chosen.timeout, &caller, err);
    if (status != BARGE_OK) {
        barge_close(made);
        return status;
    }
    made->daemon_name = bg_duplicate_text(caller.connection->daemon_name);
    *client = made;
    return BARGE_OK;
}

barge_client *bg_client_retain(barge_client *client)
{
    atomic_fetch_add_explicit(&client->references, 1, memory_order_relaxed);
    return client;
}

/* Waits notice it as they notice the hook, so a request that is about to be answered still ends
 * well, and leaves nothing in doubt. */
void barge_shutdown(barge_client *client)
{
    if (!client || atomic_exchange(&client->is_shut_down, true))
        return;
    bg_connection *connection = retain_connection(client);
    bg_connection_cancel_fetches(connection);
    bg_connection_release(connection);
}

void barge_close(barge_client *client)
{
    if (!client || atomic_fetch_sub_explicit(&client->references, 1, memory_order_acq_rel) != 1)
        return;
    bg_connection_release(client->connection);
    free(client->daemon_name);
    free(client->socket);
    free(client);
}

const char *barge_client_socket(const barge_client *client)
{
    return client->socket;
}

const char *barge_client_daemon_name(const barge_client *client)
{
    return client->daemon_name;
}

double bg_client_timeout(const barge_client *client)
{
    return client ? client->options.timeout : 0;
}

barge_status bg_caller_check_shutdown(const bg_caller *caller, barge_error *err)
{
    if (caller->ends_at_shutdown && caller->client->is_shut_down)
        return bg_fail(err, BARGE_INTERRUPTED, "the client was closed during the call");
    return BARGE_OK;
}

barge_status bg_caller_check_interrupt(const bg_caller *caller, barge_error *err)
{
    const barge_client *client = caller->client;
    if (client && client->options.interrupted && !bg_current_call() &&
        client->options.interrupted(client->options.interrupted_arg))
        return bg_fail(err, BARGE_INTERRUPTED, "the call was interrupted");
    return bg_caller_check_shutdown(caller, err);
}
