/* Started calls and barge_get_many against two real daemons. */
#include "tests/integration/numbers.h"

#include <poll.h>
#include <pthread.h>

static test_daemon a, b;
static barge_poller *poller;
static const barge_device host = {BARGE_DEVICE_HOST};

static bool is_readable(int milliseconds)
{
    return poll(&(struct pollfd){.fd = barge_poller_fd(poller), .events = POLLIN}, 1, milliseconds);
}

static barge_call *await_call(void)
{
    for (;;) {
        assert_true(is_readable(30000));
        barge_call *call = barge_poller_next(poller);
        if (call)
            return call;
    }
}

static barge_output finish(barge_call *call)
{
    barge_output result;
    assert_ptr_equal(await_call(), call);
    assert_ok(barge_call_finish(call, &result, &err));
    return result;
}

static void check_and_release(barge_table *table, int64_t first, int64_t rows)
{
    assert_true(holds_numbers(table, first, rows));
    barge_table_release(table);
}

TEST(a_table_is_sent_followed_and_received)
{
    barge_call *waiting = barge_start_get(poller, &b, b.client, "t", NULL);
    assert_ptr_equal(barge_call_user(waiting), &b);
    assert_null(barge_poller_next(poller));
    assert_false(is_readable(0));
    barge_call_cancel(waiting);

    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = b.name;
    barge_data *data = make_numbers(host, 5, 9000);
    barge_ticket *ticket =
        finish(barge_start_send(poller, NULL, a.client, data, "t", &options)).ticket;
    barge_data_free(data);
    finish(barge_start_ticket_wait(poller, NULL, ticket, 60));
    barge_ticket_free(ticket);
    check_and_release(finish(barge_start_recv(poller, NULL, b.client, "t", NULL)).table, 5, 9000);
    test_daemon_await(&b, "tables", 0);
    assert_false(is_readable(0));
}

TEST(a_complete_call_that_is_cancelled_leaves_its_table)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    for (int64_t round = 0; round < 4; round++) {
        int64_t rows = round & 1 ? 9000 : 3;
        options.ack = round & 2;
        barge_call *call = barge_start_recv(poller, NULL, a.client, "t", &options);
        assert_ok(send_numbers(a.client, host, "t", round, rows, NULL, NULL, &err));
        assert_ptr_equal(await_call(), call);
        barge_call_cancel(call);
        call = barge_start_get(poller, NULL, a.client, "t", NULL);
        assert_ptr_equal(await_call(), call);
        barge_call_cancel(call);
        test_daemon_await(&a, "leases", 0);
        expect_numbers(a.client, "t", round, rows);
    }
}

TEST(finishing_early_waits_and_failures_are_told_there)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.timeout = 0.02;
    barge_output result;
    barge_call *call = barge_start_recv(poller, NULL, a.client, "none", &options);
    assert_int_equal(barge_call_finish(call, &result, NULL), BARGE_TIMEOUT);
    call = barge_start_recv(poller, NULL, a.client, "", NULL);
    assert_ptr_equal(await_call(), call);
    assert_int_equal(barge_call_finish(call, &result, NULL), BARGE_INVALID_INPUT);
    assert_null(barge_start_stats(NULL, NULL, a.client));
}

TEST(freeing_a_poller_cancels_its_calls)
{
    barge_poller *other;
    assert_ok(barge_poller_new(&other, &err));
    assert_ok(send_numbers(a.client, host, "t", 1, 9000, NULL, NULL, &err));
    for (int i = 0; i < 20; i++)
        barge_start_recv(other, NULL, a.client, "t", NULL);
    barge_poller_free(other);
    expect_numbers(a.client, "t", 1, 9000);
}

static void *receive_blocking(void *is_right)
{
    for (int64_t i = 0; i < 200; i++) {
        barge_table *table = NULL;
        if (barge_recv(a.client, "thread", NULL, &table, NULL) != BARGE_OK ||
            !holds_numbers(table, i, 3))
            *(bool *)is_right = false;
        barge_table_release(table);
    }
    return NULL;
}

TEST(a_thread_blocks_on_the_same_client_meanwhile)
{
    pthread_t thread;
    bool is_right = true;
    pthread_create(&thread, NULL, receive_blocking, &is_right);
    for (int64_t i = 0; i < 200; i++) {
        barge_call *call = barge_start_recv(poller, NULL, a.client, "loop", NULL);
        assert_ok(send_numbers(a.client, host, "thread", i, 3, NULL, NULL, &err));
        assert_ok(send_numbers(a.client, host, "loop", i, 3, NULL, NULL, &err));
        check_and_release(finish(call).table, i, 3);
    }
    pthread_join(thread, NULL);
    assert_true(is_right);
}

TEST(get_many_makes_one_request_of_a_peer)
{
    barge_fetch_options whole = BARGE_FETCH_OPTIONS, part = BARGE_FETCH_OPTIONS;
    whole.source = part.source = b.name;
    part.selection = (barge_selection){.has_rows = true, .row_start = 10, .row_stop = 20};
    const barge_wanted wanted[] = {{"x", &whole}, {"here"}, {"y", &part}};
    assert_ok(send_numbers(b.client, host, "x", 0, 9000, NULL, NULL, &err));
    assert_ok(send_numbers(b.client, host, "y", 100, 9000, NULL, NULL, &err));
    assert_ok(send_numbers(a.client, host, "here", 7, 3, NULL, NULL, &err));
    for (int round = 1; round <= 2; round++) {
        barge_table *tables[3];
        if (round == 1)
            assert_ok(barge_get_many(a.client, wanted, 3, 60, tables, &err));
        else
            finish(barge_start_get_many(poller, NULL, a.client, wanted, 3, 60, tables));
        assert_int_equal(test_daemon_stat(&b, "peer_requests_total"), round);
        check_and_release(tables[0], 0, 9000);
        check_and_release(tables[1], 7, 3);
        check_and_release(tables[2], 110, 10);
    }
    barge_call_cancel(
        barge_start_get_many(poller, NULL, a.client, wanted, 3, 60, (barge_table *[3]){0}));
    test_daemon_await(&a, "leases", 0);
}

static int start(void **state __attribute__((unused)))
{
    test_daemon_start(&a, "a", NULL, NULL);
    test_daemon_start(&b, "b", NULL, &a);
    return (int)barge_poller_new(&poller, NULL);
}

TEST(the_daemons_stop_cleanly)
{
    barge_poller_free(poller);
    test_daemon_stop(&a);
    test_daemon_stop(&b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_is_sent_followed_and_received),
        cmocka_unit_test(a_complete_call_that_is_cancelled_leaves_its_table),
        cmocka_unit_test(finishing_early_waits_and_failures_are_told_there),
        cmocka_unit_test(freeing_a_poller_cancels_its_calls),
        cmocka_unit_test(a_thread_blocks_on_the_same_client_meanwhile),
        cmocka_unit_test(get_many_makes_one_request_of_a_peer),
        cmocka_unit_test(the_daemons_stop_cleanly),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
