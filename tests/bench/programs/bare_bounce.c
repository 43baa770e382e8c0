/* Usage: bare_bounce COUNT
 * As bounce, but each daemon is a process that only passes the 4 KiB on, between a Unix socket and
 * TCP. No service that sleeps between messages can be quicker than this. */
#include "tests/bench/bench.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int64_t values[512];
static long count;

static void give(int fd)
{
    BENCH_CHECK(send(fd, values, sizeof values, MSG_NOSIGNAL) == (ssize_t)sizeof values);
}

static void take(int fd, long number)
{
    BENCH_CHECK(recv(fd, values, sizeof values, MSG_WAITALL) == (ssize_t)sizeof values);
    BENCH_CHECK(values[0] == number);
}

static void connect_over_tcp(int ends[2])
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    BENCH_CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
                connect(ends[0], (struct sockaddr *)&address, size) == 0);
    ends[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        BENCH_CHECK(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    close(listener);
}

/* With no `onward` socket, the process answers instead. */
static void start_hop(int back, int onward)
{
    pid_t child = fork();
    BENCH_CHECK(child >= 0);
    if (child)
        return;
    for (long number = 0; number < count; number++) {
        take(back, number);
        if (onward >= 0) {
            give(onward);
            take(onward, number);
        }
        give(back);
    }
    _exit(0);
}

int main(int argc, char **argv)
{
    BENCH_CHECK(argc == 2);
    count = strtol(argv[1], NULL, 10);
    int near[2], link[2], far[2];
    BENCH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, near) == 0 &&
                socketpair(AF_UNIX, SOCK_STREAM, 0, far) == 0);
    connect_over_tcp(link);
    start_hop(near[1], link[0]);
    start_hop(link[1], far[0]);
    start_hop(far[1], -1);
    for (long number = 0; number < count; number++) {
        values[0] = number;
        double start = bench_seconds();
        give(near[0]);
        take(near[0], number);
        printf("%.9f\n", (bench_seconds() - start) / 2);
    }
    for (int status; wait(&status) > 0;)
        BENCH_CHECK(status == 0);
    return 0;
}
