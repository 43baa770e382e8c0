/* The producers and consumers of streams, on a real daemon. */
#include "tests/integration/numbers.h"
#include "tests/support/devices.h"

static barge_status put_numbers(barge_producer *producer, barge_device device, int64_t first,
                                int64_t rows, barge_error *err)
{
    barge_data *data = make_numbers(device, first, rows);
    barge_status status = barge_producer_put(producer, data, err);
    barge_data_free(data);
    return status;
}

static void expect_batch(barge_consumer *consumer, int64_t first, int64_t rows)
{
    barge_table *table;
    assert_ok(barge_consumer_next(consumer, &table, &err));
    assert_non_null(table);
    assert_true(holds_numbers(table, first, rows));
    barge_table_release(table);
}

DEVICE_TEST(a_stream_is_cut_relayed_as_arrow_and_ended)
{
    test_daemon node;
    test_daemon_start(&node, "node", (const char *[]){"--gpu-memory", "8M", NULL}, NULL);
    barge_producer_options small = BARGE_PRODUCER_OPTIONS;
    small.max_bytes = 1 << 16;
    barge_producer *producer;
    barge_consumer *consumer;
    assert_ok(barge_producer_open(node.client, "first", &small, &producer, &err));
    assert_ok(put_numbers(producer, device->id, 0, 1 << 14, &err));
    assert_ok(barge_producer_end(producer, NULL, &err));
    assert_fails(put_numbers(producer, device->id, 0, 1, &err), BARGE_INVALID_INPUT, "has ended");
    barge_producer_free(producer);

    struct ArrowArrayStream batches;
    assert_ok(barge_consumer_open(node.client, "first", NULL, &consumer, &err));
    assert_ok(barge_consumer_to_arrow(consumer, &batches, &err));
    barge_consumer_free(consumer);
    assert_ok(barge_producer_open(node.client, "second", NULL, &producer, &err));
    assert_ok(barge_producer_put_arrow(producer, &batches, &err));
    assert_ok(barge_producer_end(producer, NULL, &err));
    barge_producer_free(producer);

    barge_table *table;
    assert_ok(barge_consumer_open(node.client, "second", NULL, &consumer, &err));
    expect_batch(consumer, 0, 1 << 13);
    expect_batch(consumer, 1 << 13, 1 << 13);
    assert_ok(barge_consumer_next(consumer, &table, &err));
    assert_null(table);
    barge_consumer_free(consumer);
    test_daemon_await(&node, "tables", 0);
    test_daemon_stop(&node);
}

TEST(a_failure_is_final_at_both_ends)
{
    const barge_device host = {.type = BARGE_DEVICE_HOST};
    test_daemon node;
    test_daemon_start(&node, "node", (const char *[]){NULL}, NULL);
    barge_producer *producer;
    barge_consumer *consumer;
    barge_table *table;
    assert_ok(barge_producer_open(node.client, "s", NULL, &producer, &err));
    assert_ok(barge_consumer_open(node.client, "s", NULL, &consumer, &err));
    assert_ok(put_numbers(producer, host, 5, 3, &err));
    barge_producer_fail(producer, "the disk broke");
    assert_fails(barge_producer_end(producer, NULL, &err), BARGE_INVALID_INPUT, "the disk broke");
    expect_batch(consumer, 5, 3);
    assert_int_equal(barge_consumer_next(consumer, &table, NULL), BARGE_PRODUCER_FAILED);
    assert_fails(barge_consumer_next(consumer, &table, &err), BARGE_PRODUCER_FAILED,
                 "the disk broke");
    assert_false(barge_consumer_has_ended(consumer));
    barge_consumer_free(consumer);
    barge_producer_free(producer);
    test_daemon_stop(&node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(a_stream_is_cut_relayed_as_arrow_and_ended),
        cmocka_unit_test(a_failure_is_final_at_both_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
