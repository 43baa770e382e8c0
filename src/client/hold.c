#include "client/hold.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

static void unmap(void *value)
{
    bg_mapped_slab *slab = value;
    bg_share_close(&slab->read_only);
    bg_share_close(&slab->writable);
    free(slab);
}

void bg_hold_unmap_retired(bg_connection *connection)
{
    bg_hold *hold = &connection->hold;
    bg_list retired = {0};
    pthread_mutex_lock(&connection->lock);
    while (bg_channel_read(&hold->channel))
        for (bg_frame frame; bg_channel_take(&hold->channel, &frame);) {
            if (frame.type != BG_MESSAGE_RETIRE)
                continue;
            bg_mapped_slab *slab = bg_map_remove(&hold->slabs, BG_KEY(frame.id));
            slab = slab ? slab : BG_NEW(bg_mapped_slab);
            slab->id = frame.id;
            bg_list_append(&retired, &slab->link);
        }
    pthread_mutex_unlock(&connection->lock);
    BG_LIST_EACH (slab, &retired, bg_mapped_slab, link) {
        uint64_t id = slab->id;
        unmap(slab);
        pthread_mutex_lock(&connection->lock);
        bg_channel_notify(&hold->channel, BG_MESSAGE_RETIRED, id);
        bg_hold_flush(connection);
        pthread_mutex_unlock(&connection->lock);
    }
}

static void *serve(void *arg)
{
    bg_connection *connection = arg;
    bg_hold *hold = &connection->hold;
    for (;;) {
        pthread_mutex_lock(&connection->lock);
        bg_channel_flush(&hold->channel);
        bool is_over = hold->is_closing || hold->channel.has_ended;
        struct pollfd watched[] = {
            {hold->channel.fd, POLLIN | (bg_channel_unsent(&hold->channel) ? POLLOUT : 0)},
            {hold->wake_fd, POLLIN}};
        pthread_mutex_unlock(&connection->lock);
        if (is_over)
            return NULL;
        poll(watched, 2, -1);
        eventfd_t wakes;
        eventfd_read(watched[1].fd, &wakes);
        bg_hold_unmap_retired(connection);
    }
}

barge_status bg_hold_start_thread(bg_connection *connection, barge_error *err)
{
    bg_hold *hold = &connection->hold;
    if (hold->has_thread)
        return BARGE_OK;
    hold->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (hold->wake_fd < 0)
        return bg_fail_errno(err, "cannot start the client's thread");
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&hold->thread, NULL, serve, connection);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    hold->has_thread = !failure;
    if (!failure)
        return BARGE_OK;
    close(hold->wake_fd);
    errno = failure;
    return bg_fail_errno(err, "cannot start the client's thread");
}

void bg_hold_flush(bg_connection *connection)
{
    bg_hold *hold = &connection->hold;
    bg_channel_flush(&hold->channel);
    if (bg_channel_unsent(&hold->channel) && bg_hold_start_thread(connection, NULL) == BARGE_OK)
        eventfd_write(hold->wake_fd, 1);
}

/* The child gets a holder of its own, on which the daemon repeats every lease. If that cannot be
 * arranged, the bare notice makes the daemon keep them until both processes have gone. */
void bg_hold_before_fork(bg_connection *connection)
{
    bg_hold *hold = &connection->hold;
    int pair[2] = {-1, -1};
    if (hold->num_tables) {
        bool has_pair = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0;
        bg_channel_begin(&hold->channel, BG_MESSAGE_FORK, 0);
        bg_channel_end(&hold->channel, pair, has_pair);
        bg_hold_flush(connection);
    }
    hold->child_fd = pair[1];
}

void bg_hold_in_parent(bg_connection *connection)
{
    if (connection->hold.child_fd >= 0)
        close(connection->hold.child_fd);
}

void bg_hold_in_child(bg_connection *connection)
{
    bg_hold *hold = &connection->hold;
    if (hold->has_thread)
        close(hold->wake_fd);
    hold->has_thread = false;
    /* Should the parent die before its notice gets through, this keeps its leases in force. */
    if (hold->num_tables && hold->channel.fd >= 0) {
        bg_put_raw(&hold->ancestors, &hold->channel.fd, sizeof(int));
        hold->channel.fd = -1;
    }
    bg_channel_free(&hold->channel);
    if (hold->child_fd >= 0)
        hold->channel = bg_hold_channel(hold->child_fd);
}

void bg_hold_close(bg_connection *connection)
{
    bg_hold *hold = &connection->hold;
    pthread_mutex_lock(&connection->lock);
    hold->is_closing = true;
    bool has_thread = hold->has_thread;
    pthread_mutex_unlock(&connection->lock);
    if (has_thread) {
        eventfd_write(hold->wake_fd, 1);
        pthread_join(hold->thread, NULL);
        close(hold->wake_fd);
    }
    bg_map_clear(&hold->slabs, unmap);
    bg_channel_free(&hold->channel);
    for (bg_reader fds = bg_read(bg_written(&hold->ancestors)); fds.left;)
        close((int)bg_get_u32(&fds));
    bg_writer_free(&hold->ancestors);
}
