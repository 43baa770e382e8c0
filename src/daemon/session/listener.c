#include "daemon/session/listener.h"

#include "base/checked.h"
#include "base/log.h"
#include "base/paths.h"
#include "ipc/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define ACCEPTS_PER_TURN 64
#define KEPT_DESCRIPTORS 128
#define MAX_GROUPS 1024
#define PAUSE_WITHOUT_DESCRIPTORS (100 * BG_MILLISECOND)

struct bg_listener {
    bg_sessions *sessions;
    const bg_settings *settings;
    uv_poll_t poll;
    bg_timer pause;
    int fd;
    int spare_fd; /* given up in order to tell a client that there are no descriptors */
    struct stat file;
};

static bool is_in_group(int fd, const struct ucred *peer, gid_t group)
{
    gid_t groups[MAX_GROUPS];
    socklen_t size = sizeof groups;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) != 0)
        size = 0;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == group)
            return true;
    return peer->gid == group;
}

/* The last descriptors are kept for slabs, spill files and peers, so that the clients who are in
 * can still work. The kernel gives the lowest free number, so a high one shows that few are left.
 */
static bool is_among_the_last(int fd)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           (uint64_t)fd >= files.rlim_cur - bg_min(KEPT_DESCRIPTORS, files.rlim_cur / 4);
}

/* The socket file's mode already keeps others out, but somebody may have changed it since. So the
 * client's user is checked against the settings too. */
static barge_status check_client(const bg_listener *listener, int fd, barge_error *err)
{
    uint32_t mode = listener->settings->socket_mode;
    struct ucred peer = bg_socket_peer(fd);
    if (peer.uid != geteuid() && peer.uid != 0 && !(mode & S_IWOTH) &&
        !(mode & S_IWGRP && is_in_group(fd, &peer, listener->file.st_gid)))
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "user %u may not use this daemon; see its socket_mode and socket_group",
                       peer.uid);
    if (listener->sessions->all.count >= listener->settings->max_clients)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "the daemon already has %zu clients; raise max_clients",
                       listener->sessions->all.count);
    if (is_among_the_last(fd))
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "%s", BG_OUT_OF_DESCRIPTORS);
    return BARGE_OK;
}

/* Answers the greeting without reading it. */
static void turn_away(int fd, const barge_error *why)
{
    bg_log(BG_LOG_WARN, "client_refused", "%s", why->message);
    bg_framer framer = {.fd = fd};
    bg_put_status(bg_framer_begin(&framer, BG_MESSAGE_REPLY, BG_GREETING_ID), why);
    bg_framer_end(&framer, NULL, 0);
    bg_framer_flush(&framer);
    bg_framer_free(&framer);
}

static void accept_clients(uv_poll_t *poll, int status, int events);

static void listen_again(bg_timer *timer)
{
    bg_listener *listener = BG_CONTAINER(timer, bg_listener, pause);
    if (listener->spare_fd < 0)
        listener->spare_fd = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
    uv_poll_start(&listener->poll, UV_READABLE, accept_clients);
}

static void shed_client(bg_listener *listener)
{
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        turn_away(fd, &(barge_error){.status = BARGE_DAEMON_UNAVAILABLE,
                                     .message = BG_OUT_OF_DESCRIPTORS});
    listener->spare_fd = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0)
        return;
    uv_poll_stop(&listener->poll);
    bg_timer_start(listener->poll.loop, &listener->pause, bg_after(PAUSE_WITHOUT_DESCRIPTORS),
                   listen_again);
}

static void accept_clients(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    bg_listener *listener = BG_CONTAINER(poll, bg_listener, poll);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        barge_error why;
        if (fd < 0) {
            if (i == 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
                shed_client(listener);
            return;
        }
        if (check_client(listener, fd, &why) == BARGE_OK)
            bg_session_accept(listener->sessions, fd);
        else
            turn_away(fd, &why);
    }
}

static barge_status remove_if_stale(const char *path, const struct sockaddr_un *address,
                                    barge_error *err)
{
    struct stat file;
    if (lstat(path, &file) != 0)
        return BARGE_OK;
    if (!S_ISSOCK(file.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s exists, and is not a socket", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool is_stale = connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 &&
                    errno == ECONNREFUSED;
    struct ucred holder = bg_socket_peer(fd);
    close(fd);
    if (!is_stale && holder.pid > 0)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the socket %s is in use by process %d of user %u; stop that daemon, or "
                       "give this one another --socket",
                       path, holder.pid, holder.uid);
    if (!is_stale)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the socket %s is in use by user %u; give this daemon another --socket",
                       path, file.st_uid);
    bg_log(BG_LOG_INFO, "stale_socket", "replacing %s, which nobody listens on", path);
    return unlink(path) == 0 ? BARGE_OK : bg_fail_errno(err, "cannot remove %s", path);
}

static barge_status set_group(const char *path, const char *name, barge_error *err)
{
    const struct group *group = getgrnam(name);
    char *end;
    uintmax_t id = group ? group->gr_gid : strtoumax(name, &end, 10);
    if (!group && (*end || id >= (gid_t)-1))
        return bg_fail(err, BARGE_INVALID_INPUT, "socket_group: there is no group %s",
                       bg_quote(name).text);
    if (chown(path, (uid_t)-1, (gid_t)id) != 0)
        return bg_fail_errno(err, "cannot give %s to the group %s", path, bg_quote(name).text);
    return BARGE_OK;
}

/* Nobody can connect before `listen`, so the file's first mode does not matter. */
static barge_status bind_socket(const bg_settings *settings, int fd, barge_error *err)
{
    const char *path = settings->socket;
    struct sockaddr_un address;
    BG_TRY(bg_socket_address(path, &address, err));
    BG_TRY(remove_if_stale(path, &address, err));
    if (bind(fd, (const struct sockaddr *)&address, sizeof address) != 0)
        return bg_fail_errno(err, "cannot make the socket %s", path);
    barge_status status =
        *settings->socket_group ? set_group(path, settings->socket_group, err) : BARGE_OK;
    if (status == BARGE_OK && (chmod(path, settings->socket_mode) != 0 || listen(fd, INT32_MAX)))
        status = bg_fail_errno(err, "cannot listen on %s", path);
    if (status != BARGE_OK)
        unlink(path);
    return status;
}

/* Keeps two daemons that start at once from each taking the other's socket for a stale one. It is
 * a courtesy, and is not waited for long, since anyone who can read the folder can hold it. */
static int lock_folder_of(const char *path)
{
    char *copy = bg_duplicate_text(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    for (int tries = 0; fd >= 0 && tries < 200; tries++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(5000);
    }
    return fd;
}

barge_status bg_listener_start(bg_sessions *sessions, bg_listener **listener, barge_error *err)
{
    const bg_settings *settings = &sessions->service->settings;
    const char *path = settings->socket;
    BG_TRY(bg_make_folder_of(path, err));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return bg_fail_errno(err, "cannot make a socket");
    int lock = lock_folder_of(path);
    barge_status status = bind_socket(settings, fd, err);
    if (lock >= 0)
        close(lock);
    if (status != BARGE_OK) {
        close(fd);
        return status;
    }
    bg_listener *made = BG_NEW(bg_listener);
    *made = (bg_listener){.sessions = sessions, .settings = settings, .fd = fd, .spare_fd = -1};
    lstat(path, &made->file);
    uv_poll_init(sessions->service->loop, &made->poll, fd);
    listen_again(&made->pause);
    *listener = made;
    return BARGE_OK;
}

static void closed(uv_handle_t *handle)
{
    bg_listener *listener = BG_CONTAINER((uv_poll_t *)handle, bg_listener, poll);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    close(listener->fd);
    free(listener);
}

void bg_listener_stop(bg_listener *listener)
{
    if (!listener)
        return;
    const char *path = listener->settings->socket;
    struct stat file;
    if (lstat(path, &file) == 0 && file.st_ino == listener->file.st_ino &&
        file.st_dev == listener->file.st_dev)
        unlink(path);
    bg_timer_stop(&listener->pause);
    uv_close((uv_handle_t *)&listener->poll, closed);
}
