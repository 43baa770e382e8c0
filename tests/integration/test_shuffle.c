/* The shuffle's C API on real daemons, which must also end cleanly whatever is under way. */
#include "tests/integration/numbers.h"
#include "tests/support/devices.h"

static const char *const small[] = {"--host-memory", "16M", "--gpu-memory", "16M", NULL};

static barge_shuffle *join(const test_daemon *node, uint32_t maps)
{
    barge_shuffle_options options = BARGE_SHUFFLE_OPTIONS;
    options.like = make_numbers((barge_device){BARGE_DEVICE_HOST}, 0, 1);
    options.partitions = 2;
    options.maps = maps;
    options.owners = (const char *[]){"a", "b"};
    options.num_owners = 2;
    barge_shuffle *shuffle = NULL;
    assert_ok(barge_shuffle_open(node->client, "job", &options, &shuffle, &err));
    barge_data_free(options.like);
    return shuffle;
}

/* Puts `rows` numbers from `first` into one partition. The caller frees the writer. */
static barge_shuffle_writer *write_to(barge_shuffle *shuffle, uint32_t map, uint32_t partition,
                                      barge_device device, int64_t first, int64_t rows)
{
    barge_shuffle_writer *writer = NULL;
    assert_ok(barge_shuffle_writer_open(shuffle, map, 0, &writer, &err));
    barge_data *data = make_numbers(device, first, rows);
    barge_put_options options = BARGE_PUT_OPTIONS;
    uint64_t split = partition ? 0 : (uint64_t)rows;
    options.splits = &split;
    assert_ok(barge_shuffle_put(writer, data, &options, &err));
    barge_data_free(data);
    return writer;
}

static bool commit(barge_shuffle_writer *writer)
{
    bool won = false;
    assert_ok(barge_shuffle_commit(writer, 60, &won, &err));
    barge_shuffle_writer_free(writer);
    return won;
}

static void expect_batches(barge_shuffle *shuffle, uint32_t partition, int64_t rows)
{
    barge_shuffle_cursor cursor = {0};
    while (!cursor.is_at_end) {
        barge_table *table = NULL;
        int64_t first = (int64_t)cursor.row;
        assert_ok(
            barge_shuffle_read_batch(shuffle, partition, 1 << 28, &cursor, NULL, &table, &err));
        assert_true(holds_numbers(table, first, (int64_t)cursor.row - first));
        barge_table_release(table);
    }
    assert_int_equal(cursor.row, rows);
}

DEVICE_TEST(a_partition_larger_than_memory_is_read_once_from_either_node)
{
    test_daemon a, b;
    test_daemon_start(&a, "a", small, NULL);
    test_daemon_start(&b, "b", small, &a);
    barge_shuffle *here = join(&a, 2), *there = join(&b, 2);
    const int64_t rows = 20 * MIB_OF_ROWS;
    barge_shuffle_writer *slow = write_to(there, 1, 0, device->id, -5, 1000);
    assert_true(commit(write_to(here, 1, 1, device->id, rows, rows)));
    assert_false(commit(slow));
    barge_shuffle_writer_free(write_to(here, 0, 1, device->id, -9, MIB_OF_ROWS));
    assert_true(commit(write_to(there, 0, 1, device->id, 0, rows)));

    barge_partition_size sizes[2];
    assert_ok(barge_shuffle_sizes(here, 60, sizes, &err));
    assert_int_equal(sizes[0].rows, 0);
    assert_int_equal(sizes[1].bytes, 2 * rows * 8);
    expect_batches(here, 1, 2 * rows);
    expect_batches(there, 1, 2 * rows);
    expect_batches(there, 0, 0);
    barge_table *table = NULL;
    assert_fails(barge_shuffle_read(here, 1, NULL, &table, &err), BARGE_NO_SPACE, "in batches");
    assert_fails(
        barge_shuffle_read_batch(here, 0, 1, &(barge_shuffle_cursor){1}, NULL, &table, &err),
        BARGE_INVALID_INPUT, "no row 1");

    assert_ok(barge_shuffle_drop(here, &err));
    assert_fails(barge_shuffle_read(there, 0, NULL, &table, &err), BARGE_DATA_LOST, "dropped");
    test_daemon_await(&b, "spilled_bytes", 0);
    test_daemon_await(&b, "host_bytes_used", 0);
    test_daemon_await(&b, "gpu_bytes_used", 0);
    barge_shuffle_release(here);
    barge_shuffle_release(there);
    test_daemon_stop(&a);
    test_daemon_stop(&b);
}

DEVICE_TEST(daemons_stop_with_attempts_open)
{
    test_daemon a, b;
    test_daemon_start(&a, "a", small, NULL);
    test_daemon_start(&b, "b", small, &a);
    barge_shuffle *shuffle = join(&a, 2);
    assert_true(commit(write_to(shuffle, 0, 0, device->id, 0, 100)));
    barge_shuffle_writer *writer = write_to(shuffle, 1, 1, device->id, 0, 8 * MIB_OF_ROWS);
    test_daemon_stop(&b);
    barge_read_options options = BARGE_READ_OPTIONS;
    options.timeout = 0.1;
    barge_table *table = NULL;
    assert_fails(barge_shuffle_read(shuffle, 0, &options, &table, &err), BARGE_TIMEOUT,
                 "still waits for map 1");
    barge_shuffle_release(shuffle);
    test_daemon_stop(&a);
    assert_fails(barge_shuffle_commit(writer, 1, NULL, &err), BARGE_DAEMON_UNAVAILABLE, "daemon");
    barge_shuffle_writer_free(writer);
}

TEST(an_id_joins_and_a_read_takes_some_maps)
{
    test_daemon a, b;
    test_daemon_start(&a, "a", small, NULL);
    test_daemon_start(&b, "b", small, &a);
    barge_shuffle *here = join(&a, 3), *there = NULL;
    const char *id = barge_shuffle_id(here);
    assert_ok(barge_shuffle_join(b.client, id, 60, &there, &err));
    assert_string_equal(barge_shuffle_name(there), "job");
    assert_int_equal(barge_shuffle_num_replicas(there), 1);
    barge_device host = {BARGE_DEVICE_HOST};
    for (uint32_t map = 0; map < 3; map++)
        assert_true(commit(write_to(there, map, 0, host, (int64_t)map * 1000, 1000)));

    barge_read_options options = BARGE_READ_OPTIONS;
    options.has_maps = true;
    options.map_start = 1;
    options.map_stop = 4;
    barge_table *table = NULL;
    assert_fails(barge_shuffle_read(there, 0, &options, &table, &err), BARGE_INVALID_INPUT,
                 "3 maps");
    options.map_stop = 0;
    assert_fails(barge_shuffle_read(there, 0, &options, &table, &err), BARGE_INVALID_INPUT, "maps");
    options.map_stop = 3;
    assert_ok(barge_shuffle_read(there, 0, &options, &table, &err));
    assert_true(holds_numbers(table, 1000, 2000));
    barge_table_release(table);

    struct ArrowArrayStream batches;
    barge_data *data = NULL;
    assert_ok(barge_shuffle_to_arrow(there, 0, 4096, &(barge_shuffle_cursor){.row = 5}, &options,
                                     &batches, &err));
    barge_shuffle_release(there);
    assert_ok(barge_data_from_arrow_stream(&batches, &data, &err));
    assert_ok(barge_pack(data, NULL, &table, &err));
    assert_true(holds_numbers(table, 1005, 1995));
    barge_table_release(table);
    barge_data_free(data);

    barge_report *list = NULL;
    assert_ok(barge_list_shuffles(b.client, NULL, &list, &err));
    assert_int_equal(barge_report_num_rows(list), 3);
    assert_string_equal(barge_report_find(list, 0, "id")->text, id);
    assert_int_equal(barge_report_find(list, 0, "rows")->integer, 3000);
    assert_string_equal(barge_report_find(list, 2, "node")->text, "b");
    barge_report_free(list);

    assert_ok(barge_drop_shuffle(b.client, "job", &err));
    assert_fails(barge_drop_shuffle(b.client, "job", &err), BARGE_INVALID_INPUT, "job");
    assert_fails(barge_shuffle_join(b.client, id, 60, &there, &err), BARGE_DATA_LOST, "dropped");
    assert_fails(barge_shuffle_join(b.client, NULL, 60, &there, &err), BARGE_INVALID_INPUT, "NULL");
    assert_fails(barge_shuffle_join(NULL, id, 60, &there, &err), BARGE_INVALID_INPUT, "NULL");
    barge_shuffle_release(here);
    test_daemon_stop(&a);
    test_daemon_stop(&b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(a_partition_larger_than_memory_is_read_once_from_either_node),
        ON_HOST_AND_TEST_DEVICE(daemons_stop_with_attempts_open),
        cmocka_unit_test(an_id_joins_and_a_read_takes_some_maps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
