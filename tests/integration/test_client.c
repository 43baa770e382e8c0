/* The C client against two real daemons. */
#include "device/test_device.h"
#include "tests/integration/numbers.h"
#include "tests/support/devices.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static test_daemon a, b;
static const barge_device host = {BARGE_DEVICE_HOST};

static barge_send_options to_b(void)
{
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = b.name;
    return options;
}

static void assert_nothing_is_left(void)
{
    for (test_daemon *daemon = &a; daemon; daemon = daemon == &a ? &b : NULL) {
        test_daemon_await(daemon, "host_bytes_used", 0);
        test_daemon_await(daemon, "gpu_bytes_used", 0);
        test_daemon_await(daemon, "tables", 0);
    }
}

DEVICE_TEST(tables_of_every_size_arrive_in_order)
{
    static const int64_t sizes[] = {0, 1, 4096, 4097, 300000, 3, 17 * MIB_OF_ROWS, 5};
    barge_send_options options = to_b();
    for (int64_t i = 0; i < 8; i++)
        assert_ok(send_numbers(a.client, device->id, "sizes", i, sizes[i], &options, NULL, &err));
    for (int64_t i = 0; i < 8; i++)
        expect_numbers(b.client, "sizes", i, sizes[i]);
    assert_nothing_is_left();
}

DEVICE_TEST(the_daemon_packs_what_it_can_reach)
{
    barge_send_options options = to_b();
    options.packer = BARGE_PACKER_DAEMON;
    barge_ticket *ticket;
    assert_ok(send_numbers(a.client, device->id, "packed", 7, 9000, &options, &ticket, &err));
    assert_ok(barge_ticket_wait(ticket, 60, &err));
    assert_int_equal(barge_ticket_packed_by(ticket),
                     bg_is_host(device) ? BARGE_PACKER_CLIENT : BARGE_PACKER_DAEMON);
    assert_string_not_equal(barge_ticket_path(ticket), "");
    barge_ticket_free(ticket);
    expect_numbers(b.client, "packed", 7, 9000);
    assert_nothing_is_left();
}

TEST(tied_arrays_travel_once_and_a_receiver_may_write_either)
{
    static int64_t weights[1 << 14] = {7};
    barge_data *data;
    assert_ok(barge_data_new(&data, &err));
    assert_ok(barge_data_add_array(data, "embed", BARGE_TYPE_INT64, weights, 1 << 14, NULL, &err));
    assert_ok(barge_data_add_array(data, "head", BARGE_TYPE_INT64, weights, 1 << 14, NULL, &err));
    assert_ok(barge_data_add_array(data, "bias", BARGE_TYPE_INT64, weights, 32, NULL, &err));
    barge_send_options options = to_b();
    assert_ok(barge_send(a.client, data, "tied", &options, NULL, &err));
    barge_data_free(data);
    barge_table *table;
    uint64_t size;
    assert_ok(barge_get(b.client, "tied", NULL, &table, &err));
    barge_table_buffer(table, &size);
    assert_int_equal(size, sizeof weights + 256);
    barge_table_release(table);
    assert_ok(barge_recv(b.client, "tied", NULL, &table, &err));
    const int64_t *values = barge_table_buffer(table, &size);
    assert_int_equal(size, 2 * sizeof weights + 256);
    assert_true(values[0] == 7 && values[1 << 14] == 7);
    barge_table_release(table);
    assert_nothing_is_left();
}

DEVICE_TEST(a_receiver_gets_a_copy_of_what_others_hold)
{
    barge_table *shared, *taken;
    assert_ok(send_numbers(a.client, device->id, "held", 0, 9000, NULL, NULL, &err));
    assert_ok(barge_get(a.client, "held", NULL, &shared, &err));
    assert_true(barge_table_is_read_only(shared));
    assert_ok(barge_recv(a.client, "held", NULL, &taken, &err));
    uint64_t size;
    void *buffer = barge_table_buffer(taken, &size), *zeros = calloc(1, size);
    assert_ok(bg_copy(device, buffer, bg_host(), zeros, size, &err));
    assert_true(holds_numbers(shared, 0, 9000));
    free(zeros);
    barge_table_release(shared);
    barge_table_release(taken);
    assert_nothing_is_left();
}

TEST(a_draft_is_sent_once_and_after_the_work_on_its_device)
{
    barge_allocate_options where = BARGE_ALLOCATE_OPTIONS;
    where.device = (barge_device){.type = BARGE_DEVICE_TEST};
    bg_device *device;
    assert_ok(bg_device_open(where.device, &device, &err));
    const barge_member member = {
        .name = "x", .type = "int64", .shape = (int64_t[]){2, 2}, .rank = 2};
    barge_send_options options = to_b();
    barge_fetch_options to_host = BARGE_FETCH_OPTIONS;
    to_host.device = host;
    for (barge_stream stream = 0; stream <= 7; stream += 7) {
        const int64_t written[] = {1, 2, 3, stream};
        barge_data *draft;
        void *values;
        assert_ok(barge_allocate(a.client, &member, 1, &where, &draft, &err));
        assert_ok(barge_draft_values(draft, "x", &values, &err));
        bg_test_device_write_later(device, 7, values, written, sizeof written);
        assert_ok(barge_draft_set_stream(draft, stream, &err));
        barge_ticket *ticket;
        assert_ok(barge_send(a.client, draft, "draft", &options, &ticket, &err));
        assert_int_equal(barge_ticket_packed_by(ticket), BARGE_PACKER_NONE);
        assert_int_equal(barge_send(a.client, draft, "draft", &options, NULL, NULL),
                         BARGE_INVALID_INPUT);
        assert_int_equal(barge_draft_values(draft, "x", &values, NULL), BARGE_INVALID_INPUT);
        barge_table *table;
        barge_array array;
        assert_ok(barge_recv(b.client, "draft", &to_host, &table, &err));
        assert_ok(barge_table_array(table, "x", BARGE_TYPE_INT64, &array, &err));
        assert_memory_equal(array.values, written, sizeof written);
        barge_table_release(table);
        barge_ticket_free(ticket);
        assert_nothing_is_left();
        barge_data_free(draft);
    }
}

DEVICE_TEST(a_pull_brings_only_the_rows_asked_for)
{
    assert_ok(send_numbers(a.client, device->id, "pulled", 0, 90000, NULL, NULL, &err));
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.source = a.name;
    options.selection = (barge_selection){.has_rows = true, .row_start = 33, .row_stop = 65};
    int64_t before = test_daemon_stat(&b, "bytes_received_total");
    barge_table *table;
    assert_ok(barge_get(b.client, "pulled", &options, &table, &err));
    assert_true(holds_numbers(table, 33, 32));
    assert_int_equal(test_daemon_stat(&b, "bytes_received_total") - before, 256);
    barge_table_release(table);
    options.timeout = 0;
    assert_fails(barge_get(b.client, "absent", &options, &table, &err), BARGE_TIMEOUT, "absent");
    assert_ok(barge_drop(a.client, "pulled", 0, NULL, &err));
    assert_nothing_is_left();
}

TEST(a_table_comes_back_unless_it_is_acknowledged)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.ack = true;
    for (int64_t i = 0; i < 2; i++)
        assert_ok(send_numbers(a.client, host, "jobs", i, 3, NULL, NULL, &err));
    for (int attempt = 0; attempt < 2; attempt++) {
        barge_table *table;
        assert_ok(barge_recv(a.client, "jobs", &options, &table, &err));
        assert_true(holds_numbers(table, 0, 3));
        if (attempt)
            assert_ok(barge_ack(table, &err));
        barge_table_release(table);
    }
    expect_numbers(a.client, "jobs", 1, 3);
    assert_nothing_is_left();
}

TEST(a_failed_recv_leaves_the_table)
{
    assert_ok(send_numbers(a.client, host, "kept", 0, 3, NULL, NULL, &err));
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.selection = (barge_selection){(const char *[]){"typo"}, 1};
    barge_table *table;
    assert_fails(barge_recv(a.client, "kept", &options, &table, &err), BARGE_INVALID_INPUT, "typo");
    expect_numbers(a.client, "kept", 0, 3);
}

TEST(a_forked_child_keeps_its_table)
{
    barge_table *table;
    int go[2], status;
    assert_ok(send_numbers(a.client, host, "forked", 1, 9000, NULL, NULL, &err));
    assert_ok(barge_recv(a.client, "forked", NULL, &table, &err));
    assert_int_equal(pipe(go), 0);
    pid_t child = fork();
    if (child == 0)
        _exit(read(go[0], &status, 1) == 1 && holds_numbers(table, 1, 9000) ? 0 : 1);
    barge_table_release(table);
    assert_ok(send_numbers(a.client, host, "forked", -5, 9000, NULL, NULL, &err));
    expect_numbers(a.client, "forked", -5, 9000);
    assert_int_equal(write(go[1], "", 1), 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close(go[0]);
    close(go[1]);
    assert_nothing_is_left();
}

#define THREADS 4
#define TABLES_PER_THREAD 300

/* A failed cmocka assertion jumps onto the main thread's stack, so a worker only takes notes. */
typedef struct worker {
    pthread_t thread;
    char name[2];
    barge_data *data[TABLES_PER_THREAD];
    int num_right;
    barge_error error;
} worker;

static int64_t rows_of_table(int64_t number)
{
    return number % 50 ? 500 : 9000;
}

static void *exchange(void *arg)
{
    worker *self = arg;
    barge_send_options options = to_b();
    for (int64_t i = 0; i < TABLES_PER_THREAD; i++)
        if (barge_send(a.client, self->data[i], self->name, &options, NULL, &self->error))
            return NULL;
    for (int64_t i = 0; i < TABLES_PER_THREAD; i++) {
        barge_table *table;
        if (barge_recv(b.client, self->name, NULL, &table, &self->error))
            return NULL;
        self->num_right +=
            !barge_table_is_read_only(table) && holds_numbers(table, i, rows_of_table(i));
        barge_table_release(table);
    }
    return NULL;
}

TEST(threads_share_a_client)
{
    static worker workers[THREADS] = {{.name = "0"}, {.name = "1"}, {.name = "2"}, {.name = "3"}};
    for (worker *each = workers; each < workers + THREADS; each++)
        for (int64_t i = 0; i < TABLES_PER_THREAD; i++)
            each->data[i] = make_numbers(host, i, rows_of_table(i));
    for (worker *each = workers; each < workers + THREADS; each++)
        assert_int_equal(pthread_create(&each->thread, NULL, exchange, each), 0);
    for (worker *each = workers; each < workers + THREADS; each++)
        pthread_join(each->thread, NULL);
    for (worker *each = workers; each < workers + THREADS; each++) {
        for (int64_t i = 0; i < TABLES_PER_THREAD; i++)
            barge_data_free(each->data[i]);
        assert_string_equal(each->error.message, "");
        assert_int_equal(each->num_right, TABLES_PER_THREAD);
    }
    assert_nothing_is_left();
}

static bool shut_down_from_the_hook(void *client)
{
    barge_shutdown(*(barge_client **)client);
    return false;
}

TEST(a_shutdown_ends_a_wait_and_leaves_tickets)
{
    barge_client *client = NULL;
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    assert_ok(barge_connect(barge_client_socket(a.client), NULL, &client, &err));
    barge_send_options send = to_b();
    barge_ticket *ticket;
    assert_ok(send_numbers(client, host, "shut", 1, 10, &send, &ticket, &err));
    barge_shutdown(client);
    assert_fails(barge_drop(client, "shut", 0, NULL, &err), BARGE_INVALID_INPUT, "closed");
    barge_close(client);
    assert_ok(barge_ticket_wait(ticket, 60, &err));
    barge_ticket_free(ticket);
    expect_numbers(b.client, "shut", 1, 10);

    client = NULL;
    options.interrupted = shut_down_from_the_hook;
    options.interrupted_arg = (void *)&client;
    assert_ok(barge_connect(barge_client_socket(a.client), &options, &client, &err));
    barge_table *table;
    assert_fails(barge_recv(client, "shut", NULL, &table, &err), BARGE_INTERRUPTED, "closed");
    barge_close(client);
}

static int start(void **state __attribute__((unused)))
{
    test_daemon_start(&a, "a", NULL, NULL);
    test_daemon_start(&b, "b", NULL, &a);
    return 0;
}

TEST(the_daemons_stop_cleanly)
{
    test_daemon_stop(&a);
    test_daemon_stop(&b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(tables_of_every_size_arrive_in_order),
        ON_HOST_AND_TEST_DEVICE(the_daemon_packs_what_it_can_reach),
        cmocka_unit_test(tied_arrays_travel_once_and_a_receiver_may_write_either),
        ON_HOST_AND_TEST_DEVICE(a_receiver_gets_a_copy_of_what_others_hold),
        ON_HOST_AND_TEST_DEVICE(a_pull_brings_only_the_rows_asked_for),
        cmocka_unit_test(a_draft_is_sent_once_and_after_the_work_on_its_device),
        cmocka_unit_test(a_table_comes_back_unless_it_is_acknowledged),
        cmocka_unit_test(a_failed_recv_leaves_the_table),
        cmocka_unit_test(a_forked_child_keeps_its_table),
        cmocka_unit_test(threads_share_a_client),
        cmocka_unit_test(a_shutdown_ends_a_wait_and_leaves_tickets),
        cmocka_unit_test(the_daemons_stop_cleanly),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
