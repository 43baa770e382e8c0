#include "daemon/supervisor.h"

#include "base/checked.h"
#include "ipc/socket.h"

#include <string.h>
#include <unistd.h>

#define REPORTS_PER_INTERVAL 3

void bg_supervisor_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address;
    if (!path || bg_socket_address(path, &address, NULL) != BARGE_OK)
        return;
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(path));
    close(fd);
}

static void report(bg_timer *timer)
{
    bg_watchdog *watchdog = BG_CONTAINER(timer, bg_watchdog, timer);
    bg_supervisor_notify("WATCHDOG=1");
    bg_timer_start(watchdog->loop, timer, bg_after(watchdog->period), report);
}

void bg_watchdog_start(bg_watchdog *watchdog, uv_loop_t *loop)
{
    const char *interval = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");
    bg_time nanoseconds = 0;
    if (!interval || (pid && strtol(pid, NULL, 10) != getpid()) ||
        !bg_multiply(strtoull(interval, NULL, 10), 1000, &nanoseconds) || !nanoseconds)
        return;
    watchdog->loop = loop;
    watchdog->period = bg_max(nanoseconds / REPORTS_PER_INTERVAL, BG_MILLISECOND);
    report(&watchdog->timer);
}
