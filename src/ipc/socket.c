#include "ipc/socket.h"

#include "base/memory.h"
#include "base/paths.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

barge_status bg_socket_address(const char *path, struct sockaddr_un *address, barge_error *err)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t size = strlen(path);
    if (!size || size >= sizeof address->sun_path)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a socket's path takes 1 to %zu bytes, and \"%s\" has %zu",
                       sizeof address->sun_path - 1, path, size);
    memcpy(address->sun_path, path, size);
    return BARGE_OK;
}

struct ucred bg_socket_peer(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1, .gid = (gid_t)-1};
    socklen_t size = sizeof peer;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

char *bg_socket_choose(const char *given)
{
    const char *path = given ? given : getenv("BARGE_SOCKET");
    if (given || (path && *path))
        return bg_duplicate_text(path);
    BG_SCOPED(bg_free_at) char *own = bg_user_socket();
    bool has_only_system = access(own, F_OK) != 0 && access(BG_SYSTEM_SOCKET, F_OK) == 0;
    return bg_duplicate_text(has_only_system ? BG_SYSTEM_SOCKET : own);
}

/* The default folder may be in /tmp, where another user could have made it first. */
static barge_status check_owner(const char *path, int fd, barge_error *err)
{
    BG_SCOPED(bg_free_at) char *own = bg_user_socket();
    uid_t owner = bg_socket_peer(fd).uid;
    if (strcmp(path, own) != 0 || owner == geteuid() || owner == 0)
        return BARGE_OK;
    return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "the socket %s belongs to another user, %u", path,
                   owner);
}

static barge_status explain_failure(const char *path, barge_error *err)
{
    if (errno == ENOENT || errno == ECONNREFUSED || errno == ENOTDIR)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "no daemon is listening on %s; start one with `barged --socket %s`, or set "
                       "BARGE_SOCKET to the socket of one that is running",
                       path, path);
    if (errno == EAGAIN)
        return bg_fail(err, BARGE_TIMEOUT, "the daemon on %s accepts no connections", path);
    if (errno == EACCES)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "this user may not open %s; see the daemon's socket_mode and socket_group",
                       path);
    return bg_fail_errno(err, "cannot connect to %s", path);
}

barge_status bg_socket_dial(const char *path, bg_time deadline, int *fd, barge_error *err)
{
    struct sockaddr_un address;
    BG_TRY(bg_socket_address(path, &address, err));
    int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (made < 0)
        return bg_fail_errno(err, "cannot make a socket");
    int failed;
    while ((failed = connect(made, (struct sockaddr *)&address, sizeof address)) &&
           errno == EAGAIN && bg_until(deadline))
        usleep(1000);
    barge_status status = failed ? explain_failure(path, err) : check_owner(path, made, err);
    if (status == BARGE_OK)
        *fd = made;
    else
        close(made);
    return status;
}
