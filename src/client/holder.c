#include "client/holder.h"

#include "wire/request.h"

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

void bg_holder_socket_unmap_retired(bg_holder_socket *holder)
{
    bg_list retired = {0};
    pthread_mutex_lock(holder->lock);
    while (bg_framer_read(&holder->framer))
        for (bg_frame frame; bg_framer_take(&holder->framer, &frame);) {
            if (frame.type != BG_MESSAGE_RETIRE)
                continue;
            bg_mapped_slab *slab = bg_map_remove(&holder->slabs, BG_KEY(frame.id));
            slab = slab ? slab : BG_NEW(bg_mapped_slab);
            slab->id = frame.id;
            bg_list_append(&retired, &slab->link);
        }
    pthread_mutex_unlock(holder->lock);
    BG_LIST_EACH (slab, &retired, bg_mapped_slab, link) {
        uint64_t id = slab->id;
        unmap(slab);
        pthread_mutex_lock(holder->lock);
        bg_framer_notify(&holder->framer, BG_MESSAGE_RETIRED, id);
        bg_holder_socket_flush(holder);
        pthread_mutex_unlock(holder->lock);
    }
}

static void *serve(void *arg)
{
    bg_holder_socket *holder = arg;
    for (;;) {
        pthread_mutex_lock(holder->lock);
        bg_framer_flush(&holder->framer);
        bool is_over = holder->is_closing || holder->framer.has_ended;
        struct pollfd watched[] = {
            {.fd = holder->framer.fd,
             .events = POLLIN | (bg_framer_unsent(&holder->framer) ? POLLOUT : 0)},
            {.fd = holder->wake_fd, .events = POLLIN}};
        pthread_mutex_unlock(holder->lock);
        if (is_over)
            return NULL;
        poll(watched, 2, -1);
        eventfd_t wakes;
        eventfd_read(watched[1].fd, &wakes);
        bg_holder_socket_unmap_retired(holder);
    }
}

barge_status bg_holder_socket_start_thread(bg_holder_socket *holder, barge_error *err)
{
    if (holder->has_thread)
        return BARGE_OK;
    holder->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (holder->wake_fd < 0)
        return bg_fail_errno(err, "cannot start the client's thread");
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&holder->thread, NULL, serve, holder);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    holder->has_thread = !failure;
    if (!failure)
        return BARGE_OK;
    close(holder->wake_fd);
    errno = failure;
    return bg_fail_errno(err, "cannot start the client's thread");
}

void bg_holder_socket_flush(bg_holder_socket *holder)
{
    bg_framer_flush(&holder->framer);
    if (bg_framer_unsent(&holder->framer) &&
        bg_holder_socket_start_thread(holder, NULL) == BARGE_OK)
        eventfd_write(holder->wake_fd, 1);
}

/* The child gets a holder of its own, on which the daemon repeats every lease. If that cannot be
 * arranged, the bare notice makes the daemon keep them until both processes have gone. */
void bg_holder_socket_before_fork(bg_holder_socket *holder)
{
    int pair[2] = {-1, -1};
    if (holder->num_tables) {
        bool has_pair = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0;
        bg_framer_begin(&holder->framer, BG_MESSAGE_FORK, 0);
        bg_framer_end(&holder->framer, pair, has_pair);
        bg_holder_socket_flush(holder);
    }
    holder->child_fd = pair[1];
}

void bg_holder_socket_in_parent(bg_holder_socket *holder)
{
    if (holder->child_fd >= 0)
        close(holder->child_fd);
}

void bg_holder_socket_in_child(bg_holder_socket *holder)
{
    if (holder->has_thread)
        close(holder->wake_fd);
    holder->has_thread = false;
    /* Should the parent die before its notice gets through, this keeps its leases in force. */
    if (holder->num_tables && holder->framer.fd >= 0) {
        bg_put_raw(&holder->ancestors, &holder->framer.fd, sizeof(int));
        holder->framer.fd = -1;
    }
    bg_framer_free(&holder->framer);
    if (holder->child_fd >= 0)
        holder->framer = bg_holder_socket_framer(holder->child_fd);
}

void bg_holder_socket_close(bg_holder_socket *holder)
{
    pthread_mutex_lock(holder->lock);
    holder->is_closing = true;
    bool has_thread = holder->has_thread;
    pthread_mutex_unlock(holder->lock);
    if (has_thread) {
        eventfd_write(holder->wake_fd, 1);
        pthread_join(holder->thread, NULL);
        close(holder->wake_fd);
    }
    bg_map_clear(&holder->slabs, unmap);
    bg_framer_free(&holder->framer);
    for (bg_reader fds = bg_read(bg_written(&holder->ancestors)); fds.left;)
        close((int)bg_get_u32(&fds));
    bg_writer_free(&holder->ancestors);
}
