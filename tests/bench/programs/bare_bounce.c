/* Usage: bare_bounce COUNT
 * As bounce, but each daemon is a process that only passes the 4 KiB on, between a Unix socket and
 * TCP. No service that sleeps between messages can be quicker than this. */
#include "tests/bench/bench.h"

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
    bench_connect_over_tcp(link);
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
