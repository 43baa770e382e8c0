/* Usage: bounce SOCKET NODE SOCKET NODE COUNT
 * A process on each node sends 4 KiB to the other in turn, COUNT times. Prints the seconds of half
 * of each round trip. */
#include "tests/bench/bench.h"

#include <barge/barge.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int64_t values[512];

static void send_values(barge_client *client, const char *peer)
{
    barge_data *data;
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = peer;
    BENCH_OK(barge_data_new(&data, &err));
    BENCH_OK(barge_data_add_array(data, "x", BARGE_TYPE_INT64, values, 512, NULL, &err));
    BENCH_OK(barge_send(client, data, "bounce", &options, NULL, &err));
    barge_data_free(data);
}

static void expect_values(barge_client *client)
{
    barge_table *table;
    uint64_t size;
    BENCH_OK(barge_recv(client, "bounce", NULL, &table, &err));
    const void *got = barge_table_buffer(table, &size);
    BENCH_CHECK(size == sizeof values && memcmp(got, values, size) == 0);
    barge_table_release(table);
}

int main(int argc, char **argv)
{
    BENCH_CHECK(argc == 6);
    bench_fill_random(values, sizeof values, 1);
    pid_t child = fork();
    BENCH_CHECK(child >= 0);
    const char *peer = argv[child ? 4 : 2];
    barge_client *client;
    BENCH_OK(barge_connect(argv[child ? 1 : 3], NULL, &client, &err));
    for (values[0] = strtol(argv[5], NULL, 10); values[0] > 0; values[0]--) {
        double start = bench_seconds();
        if (child)
            send_values(client, peer);
        expect_values(client);
        if (child)
            printf("%.9f\n", (bench_seconds() - start) / 2);
        else
            send_values(client, peer);
    }
    barge_close(client);
    int status = 0;
    BENCH_CHECK(!child || (waitpid(child, &status, 0) == child && status == 0));
    return 0;
}
