/* Tables that begin to leave while they are packed. The tests play the client's part step by step,
 * so that they can stop anywhere. */
#include "client/lease.h"
#include "interop/data.h"
#include "pack/plan.h"
#include "tests/integration/numbers.h"

#define ROWS (20 * MIB_OF_ROWS)
#define SIZE ((uint64_t)ROWS * sizeof(int64_t))

static test_daemon a, b;

typedef struct early_table {
    bg_caller caller;
    barge_data *data;
    bg_plan *plan;
    bg_writer manifest;
    bg_leased_block block;
    bg_arguments args;
} early_table;

static void say_packed(early_table *table, uint64_t size)
{
    bg_query_hint(
        &table->caller,
        &(bg_query){.type = BG_MESSAGE_PACKED, .id = table->block.lease, .args.size = size});
}

/* Packs half of it, over rubbish. */
static void begin(early_table *table, int64_t first)
{
    static const char *const peers[] = {"b"};
    *table = (early_table){.data = make_numbers((barge_device){0}, first, ROWS),
                           .block.wanted = {.peer = "b", .size = SIZE}};
    const bg_source *source;
    assert_ok(bg_data_source(table->data, &source, &err));
    assert_ok(bg_plan_create(source, &table->plan, &err));
    assert_ok(bg_caller_begin(a.client, 60, &table->caller, &err));
    assert_ok(bg_lease_blocks(&table->caller, bg_host(), &table->block, 1, &err));
    memset(table->block.data, 0xa5, SIZE);
    assert_ok(bg_plan_begin(table->plan, table->block.data, &table->manifest, &err));
    uint64_t packed = bg_plan_step(table->plan, table->block.data, SIZE / 2);
    table->args.send = (bg_send_request){.timeout = 60 * BG_SECOND,
                                         .name = "t",
                                         .lease = table->block.lease,
                                         .destinations = {.count = 1, .items = peers},
                                         .manifest = bg_written(&table->manifest)};
    bg_query_hint(
        &table->caller,
        &(bg_query){.type = BG_MESSAGE_SEND_EARLY, .id = table->block.lease, .args = table->args});
    say_packed(table, packed);
}

/* It goes on saying a little more, so that the daemon does not take it for stalled. */
static void await_half_at_peer(early_table *table)
{
    bg_query query = {.type = BG_MESSAGE_PROGRESS, .args.name = "t"};
    bg_caller receiver;
    assert_ok(bg_caller_begin(b.client, 60, &receiver, &err));
    while (query.results.progress.done < SIZE / 2) {
        assert_true(bg_until(receiver.deadline));
        say_packed(table, bg_plan_step(table->plan, table->block.data, 1));
        query = (bg_query){.type = query.type, .args = query.args};
        assert_ok(bg_query_run(&receiver, &query, &err));
    }
    assert_int_equal(query.results.progress.done, SIZE / 2);
    bg_caller_end(&receiver);
}

static void end(early_table *table)
{
    bg_caller_end(&table->caller);
    bg_writer_free(&table->manifest);
    bg_plan_free(table->plan);
    barge_data_free(table->data);
}

static void commit(early_table *table)
{
    assert_int_equal(bg_plan_step(table->plan, table->block.data, SIZE), SIZE);
    assert_ok(bg_query_run(&table->caller,
                           &(bg_query){.type = BG_MESSAGE_COMMIT, .args = table->args}, &err));
    end(table);
}

static void send_to_peer(int64_t first, int64_t rows)
{
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = "b";
    barge_ticket *ticket;
    assert_ok(send_numbers(a.client, (barge_device){0}, "t", first, rows, &options, &ticket, &err));
    assert_ok(barge_ticket_wait(ticket, 60, &err));
    barge_ticket_free(ticket);
}

static void assert_nothing_is_left(void)
{
    test_daemon_await(&a, "sends_pending", 0);
    test_daemon_await(&a, "host_bytes_used", 0);
    test_daemon_await(&b, "host_bytes_used", 0);
    assert_int_equal(test_daemon_stat(&a, "tables_failed_total"), 0);
}

TEST(the_packed_half_leaves_and_the_rest_waits)
{
    early_table table;
    begin(&table, 1);
    await_half_at_peer(&table);
    commit(&table);
    send_to_peer(2, ROWS);
    expect_numbers(b.client, "t", 1, ROWS);
    expect_numbers(b.client, "t", 2, ROWS);
    assert_nothing_is_left();
}

TEST(one_that_is_never_committed_is_never_delivered)
{
    early_table table;
    begin(&table, 3);
    await_half_at_peer(&table);
    say_packed(&table, SIZE - 1);
    say_packed(&table, SIZE);
    say_packed(&table, UINT64_MAX);
    assert_int_equal(test_daemon_stat(&a, "sends_pending"), 1);
    bg_query_cancel(table.caller.connection, table.block.lease);
    end(&table);
    send_to_peer(4, 10);
    expect_numbers(b.client, "t", 4, 10);
    assert_nothing_is_left();
}

TEST(one_whose_client_stalls_lets_others_by_and_comes_whole_later)
{
    early_table table;
    begin(&table, 5);
    send_to_peer(6, 10);
    commit(&table);
    expect_numbers(b.client, "t", 6, 10);
    expect_numbers(b.client, "t", 5, ROWS);
    assert_nothing_is_left();
}

TEST(one_that_fails_before_its_commit_is_sent_afresh)
{
    early_table table;
    begin(&table, 7);
    await_half_at_peer(&table);
    barge_report *stats;
    assert_ok(barge_stats(b.client, &stats, &err));
    assert_ok(barge_remove_peer(a.client, "b", &err));
    test_daemon_await(&a, "sends_pending", 0);
    assert_ok(barge_add_peer(a.client, "b", barge_report_find(stats, 0, "listen")->text, &err));
    barge_report_free(stats);
    commit(&table);
    expect_numbers(b.client, "t", 7, ROWS);
    assert_nothing_is_left();
}

TEST(the_daemons_stop_cleanly_in_the_middle_of_one)
{
    early_table table;
    begin(&table, 8);
    await_half_at_peer(&table);
    test_daemon_stop(&a);
    end(&table);
    test_daemon_await(&b, "host_bytes_used", 0);
    test_daemon_stop(&b);
}

static int start(void **state)
{
    (void)state;
    test_daemon_start(&a, "a", NULL, NULL);
    test_daemon_start(&b, "b", NULL, &a);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_packed_half_leaves_and_the_rest_waits),
        cmocka_unit_test(one_that_is_never_committed_is_never_delivered),
        cmocka_unit_test(one_whose_client_stalls_lets_others_by_and_comes_whole_later),
        cmocka_unit_test(one_that_fails_before_its_commit_is_sent_afresh),
        cmocka_unit_test(the_daemons_stop_cleanly_in_the_middle_of_one),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
