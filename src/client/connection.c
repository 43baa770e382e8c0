#include "client/connection.h"

#include <sys/mman.h>

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static bg_list registry;

void bg_connections_lock(void)
{
    pthread_mutex_lock(&registry_lock);
}

void bg_connections_unlock(void)
{
    pthread_mutex_unlock(&registry_lock);
}

void bg_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static void before_fork(void)
{
    bg_connections_lock();
    BG_LIST_EACH (connection, &registry, bg_connection, link) {
        pthread_mutex_lock(&connection->lock);
        bg_holder_socket_before_fork(&connection->holder);
    }
}

static void in_parent(void)
{
    BG_LIST_EACH (connection, &registry, bg_connection, link) {
        bg_holder_socket_in_parent(&connection->holder);
        pthread_mutex_unlock(&connection->lock);
    }
    bg_connections_unlock();
}

/* The child lets go of the parent's session, so that the daemon sees the parent's death. */
static void in_child(void)
{
    BG_LIST_EACH (connection, &registry, bg_connection, link) {
        bg_holder_socket_in_child(&connection->holder);
        bg_framer_free(&connection->framer);
        bg_ring_free(&connection->ring);
        connection->has_ended = true;
        connection->is_inherited = true;
        connection->has_reader = false;
        connection->replies = (bg_list){0}; /* they lie on the stacks of the parent's threads */
        connection->started_waits = (bg_list){0};
        connection->num_asleep = 0;
        bg_condition_init(&connection->changed);
        pthread_mutex_unlock(&connection->lock);
    }
    bg_connections_unlock();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

bg_connection *bg_connection_create(const char *socket, int fd, int holder_fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    bg_connection *connection = BG_NEW(bg_connection);
    connection->references = 1;
    connection->socket = bg_duplicate_text(socket);
    connection->framer.fd = fd;
    connection->encoded = BG_CHECKED_WRITER;
    connection->holder =
        (bg_holder_socket){.lock = &connection->lock, .framer = bg_holder_socket_framer(holder_fd)};
    pthread_mutex_init(&connection->lock, NULL);
    bg_condition_init(&connection->changed);
    bg_connections_lock();
    bg_list_append(&registry, &connection->link);
    bg_connections_unlock();
    return connection;
}

bg_connection *bg_connection_retain(bg_connection *connection)
{
    atomic_fetch_add_explicit(&connection->references, 1, memory_order_relaxed);
    return connection;
}

void bg_connection_release(bg_connection *connection)
{
    if (!connection ||
        atomic_fetch_sub_explicit(&connection->references, 1, memory_order_acq_rel) != 1)
        return;
    /* Closed under the lock, so that no fork can copy the socket and keep the session alive. */
    bg_connections_lock();
    bg_list_remove(&connection->link);
    bg_framer_free(&connection->framer);
    bg_connections_unlock();
    bg_ring_free(&connection->ring);
    bg_holder_socket_close(&connection->holder);
    bg_writer_free(&connection->encoded);
    if (connection->marks)
        munmap(connection->marks, sizeof *connection->marks);
    bg_map_clear(&connection->replies_by_id, NULL);
    bg_map_clear(&connection->tickets, NULL);
    pthread_cond_destroy(&connection->changed);
    pthread_mutex_destroy(&connection->lock);
    free(connection->daemon_name);
    free(connection->socket);
    free(connection);
}

barge_status bg_connection_fail(const bg_connection *connection, barge_error *err)
{
    if (connection->framer.lacks_memory)
        return bg_fail(err, BARGE_NO_SPACE,
                       "this process has no memory for a reply, so it has given up its connection "
                       "to the daemon");
    if (connection->is_inherited)
        return bg_fail(
            err, BARGE_DAEMON_UNAVAILABLE,
            "this was begun before a fork, and only the parent process can go on with it");
    return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                   "the connection to the daemon on %s has ended: it has stopped or died",
                   connection->socket);
}
