/* Receives the producer's table, and compares every value.  Usage: consumer
 * It reaches the daemon at $BARGE_SOCKET. */
#include "trips.h"

#include <string.h>

/* The values lie in the daemon's memory, which stays in place while `table` is held. */
static const void *values_of(barge_table *table, const char *name, barge_type type)
{
    barge_array array;
    CHECK(barge_table_array(table, name, type, &array, &err));
    return array.values;
}

static bool has_city(barge_table *table, barge_column cities, int64_t row, const char *expected)
{
    const char *city;
    size_t size;
    CHECK(barge_column_string(table, cities, (uint64_t)row, &city, &size, &err));
    if (!city || !expected)
        return city == expected;
    return size == strlen(expected) && memcmp(city, expected, size) == 0;
}

static int64_t count_right_rows(barge_table *table)
{
    const int64_t *ids = values_of(table, "id", BARGE_TYPE_INT64);
    const double *fares = values_of(table, "fare", BARGE_TYPE_FLOAT64);
    const uint8_t *seats = values_of(table, "seats", BARGE_TYPE_UINT8);
    barge_column cities;
    CHECK(barge_table_find(table, "city", &cities, &err));
    int64_t right = 0;
    for (int64_t row = 0; row < ROWS; row++)
        right += ids[row] == trip_id(row) && fares[row] == trip_fare(row) &&
                 seats[row] == trip_seats(row) && has_city(table, cities, row, trip_city(row));
    return right;
}

/* A real consumer would hand the values to its kernels. This one compares on the host. */
static barge_table *move_to_host(barge_table *table)
{
    barge_pack_options options = BARGE_PACK_OPTIONS;
    options.device.type = BARGE_DEVICE_HOST;
    barge_table *copy;
    CHECK(barge_table_copy(table, NULL, &options, &copy, &err));
    barge_table_release(table);
    return copy;
}

int main(void)
{
    barge_client *client;
    barge_table *table;
    CHECK(barge_connect(NULL, NULL, &client, &err));
    CHECK(barge_recv(client, "trips", NULL, &table, &err));

    char device[BARGE_DEVICE_NAME_SIZE];
    barge_device_name(barge_table_device(table), device);
    if (barge_table_device(table).type != BARGE_DEVICE_HOST)
        table = move_to_host(table);
    int64_t right = barge_table_num_rows(table) == ROWS ? count_right_rows(table) : 0;
    if (right == ROWS)
        printf("consumer: %d rows on device %s, every value verified\n", ROWS, device);
    else
        printf("consumer: only %lld of %d rows are right\n", (long long)right, ROWS);

    barge_table_release(table);
    barge_close(client);
    return right == ROWS ? 0 : 1;
}
