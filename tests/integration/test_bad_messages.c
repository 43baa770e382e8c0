/* A bad message costs its sender the connection, and nobody else anything. */
#include "ipc/ring.h"
#include "ipc/socket.h"
#include "tests/integration/numbers.h"

#include <poll.h>
#include <unistd.h>

static test_daemon node;

static bg_channel dial(void)
{
    bg_channel channel = {0};
    assert_ok(bg_socket_dial(node.socket, BG_NEVER, &channel.fd, &err));
    return channel;
}

/* Flushes, and returns false if the daemon closes the connection instead of replying. */
static bool next_frame(bg_channel *channel, bg_frame *frame)
{
    bg_channel_flush(channel);
    while (!bg_channel_take(channel, frame)) {
        if (channel->has_ended)
            return false;
        assert_int_equal(poll(&(struct pollfd){channel->fd, POLLIN}, 1, 60000), 1);
        bg_channel_read(channel);
    }
    return true;
}

static barge_status next_status(bg_channel *channel, barge_error *err)
{
    bg_frame frame;
    assert_true(next_frame(channel, &frame));
    bg_reader in = bg_read(frame.payload);
    return bg_get_status(&in, err);
}

static int greet(bg_channel *channel, uint8_t major)
{
    int holder[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, holder), 0);
    bg_writer *out = bg_channel_begin(channel, BG_MESSAGE_HELLO, BG_GREETING_ID);
    size_t start = out->size;
    bg_put_greeting(out);
    out->data[start + 4] = major;
    bg_channel_end(channel, &holder[1], 1);
    return holder[0];
}

static void assert_closed(bg_channel *channel)
{
    for (bg_frame frame; next_frame(channel, &frame);)
        continue;
    bg_channel_free(channel);
}

TEST(another_major_is_refused_with_both_versions)
{
    bg_channel channel = dial();
    int holder = greet(&channel, 9);
    assert_fails(next_status(&channel, &err), BARGE_UNSUPPORTED,
                 "(protocol 9.0) and the daemon is Barge \"" BARGE_VERSION "\" (protocol 1.0)");
    assert_closed(&channel);
    close(holder);
}

TEST(junk_is_cut_off)
{
    static const char junk[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    bg_channel channel = dial();
    assert_int_equal(write(channel.fd, junk, sizeof junk), sizeof junk);
    assert_closed(&channel);
}

TEST(an_unknown_request_is_answered_and_a_truncated_one_is_not_forgiven)
{
    bg_channel channel = dial();
    int holder = greet(&channel, BG_LOCAL_MAJOR);
    assert_ok(next_status(&channel, &err));
    bg_channel_notify(&channel, 60000, 2);
    assert_fails(next_status(&channel, &err), BARGE_UNSUPPORTED, "upgrade");
    bg_channel_notify(&channel, BG_MESSAGE_FETCH, 3);
    assert_closed(&channel);
    close(holder);
}

TEST(a_broken_connection_keeps_its_lease_and_gives_back_its_claim)
{
    assert_ok(send_numbers(node.client, (barge_device){0}, "t", 4, 9000, NULL, NULL, &err));
    bg_channel channel = dial();
    int holder = greet(&channel, BG_LOCAL_MAJOR);
    bg_put_fetch_request(bg_channel_begin(&channel, BG_MESSAGE_FETCH, 2),
                         &(bg_fetch_request){.mode = BG_FETCH_RECV, .name = "t"});
    bg_channel_end(&channel, NULL, 0);
    assert_ok(next_status(&channel, &err));
    assert_ok(next_status(&channel, &err));
    bg_channel_free(&channel);
    expect_numbers(node.client, "t", 4, 9000);
    test_daemon_await(&node, "tables", 0);
    assert_int_equal(test_daemon_stat(&node, "leases"), 1);
    close(holder);
    test_daemon_await(&node, "host_bytes_used", 0);
}

TEST(a_ring_is_read_before_the_socket_and_is_not_trusted)
{
    /* Where the ring says that it ends, and the size that its one frame claims. */
    static const uint64_t lies[][2] = {{1, 0}, {UINT32_MAX, 0}, {16, 1}, {64, UINT32_MAX}};
    for (size_t i = 0; i < sizeof lies / sizeof *lies; i++) {
        bg_channel channel = dial();
        int holder = greet(&channel, BG_LOCAL_MAJOR);
        assert_ok(next_status(&channel, &err));
        bg_channel_notify(&channel, BG_MESSAGE_RING, 2);
        bg_frame frame;
        assert_true(next_frame(&channel, &frame) && frame.num_fds == 1);
        bg_ring ring = {0};
        assert_ok(bg_ring_open(&ring, frame.fds[0], &err));

        assert_true(bg_ring_put(&ring, BG_MESSAGE_RING, 3, (bg_bytes){0}));
        bg_channel_notify(&channel, BG_MESSAGE_STATS, 4);
        assert_fails(next_status(&channel, &err), BARGE_NO_SPACE, "ring");
        assert_ok(next_status(&channel, &err));

        uint32_t size = (uint32_t)lies[i][1];
        memcpy(ring.mapping.base + 4096 + ring.position, &size, sizeof size);
        *(_Atomic uint64_t *)ring.mapping.base = ring.position + lies[i][0];
        bg_channel_notify(&channel, BG_MESSAGE_WAKE, 0);
        assert_closed(&channel);
        assert_true(bg_ring_is_sealed(&ring));
        assert_false(bg_ring_put(&ring, BG_MESSAGE_STATS, 5, (bg_bytes){0}));
        bg_ring_free(&ring);
        close(holder);
    }
}

static int start(void **state __attribute__((unused)))
{
    test_daemon_start(&node, "node", NULL, NULL);
    return 0;
}

TEST(the_daemon_stops_cleanly)
{
    test_daemon_await(&node, "clients", 1);
    test_daemon_stop(&node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_major_is_refused_with_both_versions),
        cmocka_unit_test(junk_is_cut_off),
        cmocka_unit_test(an_unknown_request_is_answered_and_a_truncated_one_is_not_forgiven),
        cmocka_unit_test(a_broken_connection_keeps_its_lease_and_gives_back_its_claim),
        cmocka_unit_test(a_ring_is_read_before_the_socket_and_is_not_trusted),
        cmocka_unit_test(the_daemon_stops_cleanly),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
