/* Usage: stream SOCKET PEER FILE COUNT
 * Packs and sends the columns of a .barge file COUNT times to the name "t", without waiting for
 * each. Prints the seconds until the last has arrived. */
#include "tests/bench/bench.h"

#include <barge/barge.h>

#include <stdio.h>
#include <stdlib.h>

/* As an Arrow array, which a program makes anew for each table that it sends. */
static barge_data *describe(barge_table *table)
{
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    barge_data *data;
    BENCH_OK(barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, &err));
    BENCH_OK(barge_data_from_arrow_device(&schema, &array, &data, &err));
    schema.release(&schema);
    return data;
}

int main(int argc, char **argv)
{
    BENCH_CHECK(argc == 5);
    barge_client *client;
    barge_table *table;
    BENCH_OK(barge_connect(argv[1], NULL, &client, &err));
    BENCH_OK(barge_file_open(argv[3], NULL, &table, &err));
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = argv[2];
    barge_ticket *last = NULL;
    double start = bench_seconds();
    for (long left = strtol(argv[4], NULL, 10); left > 0; left--) {
        barge_data *data = describe(table);
        BENCH_OK(barge_send(client, data, "t", &options, left == 1 ? &last : NULL, &err));
        barge_data_free(data);
    }
    BENCH_OK(barge_ticket_wait(last, BARGE_DEFAULT_TIMEOUT, &err));
    printf("%.9f\n", bench_seconds() - start);
    barge_ticket_free(last);
    barge_table_release(table);
    barge_close(client);
    return 0;
}
