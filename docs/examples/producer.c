/* Sends a table of taxi trips to a peer.  Usage: producer PEER [DEVICE]
 * It reaches the daemon at $BARGE_SOCKET. */
#include "trips.h"

#include <time.h>

/* Barge reads these where they lie, each time that the data is sent or packed. */
static int64_t ids[ROWS];
static double fares[ROWS];
static uint8_t seats[ROWS];

static barge_data *make_trips(void)
{
    const char **cities = allocate(ROWS * sizeof *cities);
    for (int64_t row = 0; row < ROWS; row++) {
        ids[row] = trip_id(row);
        fares[row] = trip_fare(row);
        seats[row] = trip_seats(row);
        cities[row] = trip_city(row);
    }
    barge_data *data;
    CHECK(barge_data_new(&data, &err));
    CHECK(barge_data_add_array(data, "id", BARGE_TYPE_INT64, ids, ROWS, NULL, &err));
    CHECK(barge_data_add_array(data, "fare", BARGE_TYPE_FLOAT64, fares, ROWS, NULL, &err));
    CHECK(barge_data_add_array(data, "seats", BARGE_TYPE_UINT8, seats, ROWS, NULL, &err));
    CHECK(barge_data_add_strings(data, "city", cities, NULL, ROWS, &err));
    free(cities);
    return data;
}

/* Stands in for a program whose table is on a GPU to begin with. */
static barge_data *move_to(barge_device device, barge_data *data)
{
    barge_pack_options options = BARGE_PACK_OPTIONS;
    options.device = device;
    barge_table *table;
    CHECK(barge_pack(data, &options, &table, &err));
    barge_data_free(data);
    CHECK(barge_data_from_table(table, &data, &err));
    barge_table_release(table);
    return data;
}

static double seconds_now(void)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The size of what the daemon has sent so far. */
static double bytes_sent(barge_client *client)
{
    barge_report *stats;
    CHECK(barge_stats(client, &stats, &err));
    double bytes = (double)barge_report_find(stats, 0, "bytes_sent_total")->integer;
    barge_report_free(stats);
    return bytes;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("Usage: producer PEER [DEVICE]\n", stderr);
        return 2;
    }
    const char *device_name = argc > 2 ? argv[2] : barge_gpu_count() > 0 ? "cuda:0" : "cpu";
    barge_device device;
    CHECK(barge_device_parse(device_name, &device, &err));
    barge_data *data = make_trips();
    if (device.type != BARGE_DEVICE_HOST)
        data = move_to(device, data);

    barge_client *client;
    barge_ticket *ticket;
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = argv[1];
    CHECK(barge_connect(NULL, NULL, &client, &err));
    double bytes_before = bytes_sent(client), start = seconds_now();
    CHECK(barge_send(client, data, "trips", &options, &ticket, &err)); /* `data` is free again */
    double packed = seconds_now();
    CHECK(barge_ticket_wait(ticket, 60, &err)); /* the peer holds the table */
    double delivered = seconds_now(), bytes = bytes_sent(client) - bytes_before;

    printf("producer: %.0f MiB on device %s, packed by the %s, UCX path %s\n", bytes / (1 << 20),
           device_name, barge_ticket_packed_by(ticket) == BARGE_PACKER_DAEMON ? "daemon" : "client",
           barge_ticket_path(ticket));
    printf("producer: pack %.1f ms, transfer %.1f ms, %.2f GB/s in all\n", (packed - start) * 1e3,
           (delivered - packed) * 1e3, bytes / 1e9 / (delivered - start));
    barge_ticket_free(ticket);
    barge_data_free(data);
    barge_close(client);
    return 0;
}
