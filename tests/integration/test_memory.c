/* Caps, spill and restart, on a real daemon. */
#include "tests/integration/numbers.h"
#include "tests/support/devices.h"

static const barge_device host = {BARGE_DEVICE_HOST};

DEVICE_TEST(tables_spill_and_survive_a_restart)
{
    test_daemon node;
    test_daemon_start(&node, "node",
                      (const char *[]){"--host-memory", "8M", "--gpu-memory", "8M", NULL}, NULL);
    uint64_t seed = 5;
    int64_t rows[24];
    for (int64_t i = 0; i < 24; i++) {
        rows[i] = (int64_t)(test_random(&seed) % (i % 3 ? 7 * MIB_OF_ROWS : 100));
        assert_ok(send_numbers(node.client, device->id, "many", i, rows[i], NULL, NULL, &err));
        assert_true(test_daemon_stat(&node, "host_bytes_reserved") <= 8 << 20);
        assert_true(test_daemon_stat(&node, "gpu_bytes_reserved") <= 8 << 20);
    }
    assert_true(test_daemon_stat(&node, "spilled_bytes") > 0);
    for (int64_t i = 0; i < 24; i++) {
        if (i == 12)
            test_daemon_restart(&node);
        expect_numbers(node.client, "many", i, rows[i]);
    }
    test_daemon_await(&node, "spilled_bytes", 0);
    test_daemon_stop(&node);
}

TEST(a_full_pool_says_what_to_raise)
{
    test_daemon node;
    test_daemon_start(&node, "node",
                      (const char *[]){"--host-memory", "4M", "--spill-dir", "none", NULL}, NULL);
    barge_send_options brief = BARGE_SEND_OPTIONS;
    brief.timeout = 0.02;
    assert_fails(send_numbers(node.client, host, "t", 0, 5 * MIB_OF_ROWS, NULL, NULL, &err),
                 BARGE_NO_SPACE, "never fit in 4");
    assert_ok(send_numbers(node.client, host, "t", 0, 4 * MIB_OF_ROWS, NULL, NULL, &err));
    assert_fails(send_numbers(node.client, host, "t", 1, 9000, &brief, NULL, &err), BARGE_NO_SPACE,
                 "raise host_memory");
    assert_fails(send_numbers(node.client, host, "t", 1, 1, &brief, NULL, &err), BARGE_NO_SPACE,
                 "spill_dir is none");
    expect_numbers(node.client, "t", 0, 4 * MIB_OF_ROWS);
    assert_ok(send_numbers(node.client, host, "t", 2, 1, NULL, NULL, &err));
    expect_numbers(node.client, "t", 2, 1);
    test_daemon_stop(&node);
}

DEVICE_TEST(idle_slabs_go_back_though_a_client_had_them_mapped)
{
    test_daemon node;
    test_daemon_start(&node, "node", (const char *[]){"--idle-release", "10ms", NULL}, NULL);
    for (int64_t round = 0; round < 2; round++) {
        assert_ok(send_numbers(node.client, device->id, "t", round, 9000, NULL, NULL, &err));
        expect_numbers(node.client, "t", round, 9000);
        test_daemon_await(&node, "host_bytes_reserved", 0);
        test_daemon_await(&node, "gpu_bytes_reserved", 0);
    }
    test_daemon_stop(&node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(tables_spill_and_survive_a_restart),
        cmocka_unit_test(a_full_pool_says_what_to_raise),
        ON_HOST_AND_TEST_DEVICE(idle_slabs_go_back_though_a_client_had_them_mapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
