/* Clients that speak the local protocol by hand. A bad message costs its sender the connection, and
 * nobody else anything. */
#include "ipc/ring.h"
#include "ipc/socket.h"
#include "pack/table.h"
#include "tests/integration/numbers.h"
#include "wire/request.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static test_daemon node;

static bg_framer dial(void)
{
    bg_framer framer = {0};
    assert_ok(bg_socket_dial(node.socket, BG_NEVER, &framer.fd, &err));
    return framer;
}

/* Flushes, and returns false if the daemon closes the connection instead of replying. */
static bool next_frame(bg_framer *framer, bg_frame *frame)
{
    bg_framer_flush(framer);
    while (!bg_framer_take(framer, frame)) {
        if (framer->has_ended)
            return false;
        assert_int_equal(poll(&(struct pollfd){framer->fd, POLLIN}, 1, 60000), 1);
        bg_framer_read(framer);
    }
    return true;
}

static barge_status next_status(bg_framer *framer, barge_error *err)
{
    bg_frame frame;
    assert_true(next_frame(framer, &frame));
    bg_reader in = bg_read(frame.payload);
    return bg_get_status(&in, err);
}

static int greet(bg_framer *framer, uint8_t major)
{
    int holder[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, holder), 0);
    bg_writer *out = bg_framer_begin(framer, BG_MESSAGE_HELLO, BG_GREETING_ID);
    bg_greeting greeting = BG_OWN_GREETING;
    greeting.major = major;
    bg_code_greeting((bg_codec){.out = out}, &greeting, false);
    bg_framer_end(framer, &holder[1], 1);
    return holder[0];
}

static bg_framer dial_and_greet(int *holder)
{
    bg_framer framer = dial();
    *holder = greet(&framer, BG_LOCAL_MAJOR);
    assert_ok(next_status(&framer, &err));
    return framer;
}

static void assert_closed(bg_framer *framer)
{
    for (bg_frame frame; next_frame(framer, &frame);)
        continue;
    bg_framer_free(framer);
}

TEST(another_major_is_refused_with_both_versions)
{
    bg_framer framer = dial();
    int holder = greet(&framer, 9);
    assert_fails(next_status(&framer, &err), BARGE_UNSUPPORTED,
                 "(protocol 9.0) and the daemon is Barge \"" BARGE_VERSION "\" (protocol 1.0)");
    assert_closed(&framer);
    close(holder);
}

TEST(junk_is_cut_off)
{
    static const char junk[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    bg_framer framer = dial();
    assert_int_equal(write(framer.fd, junk, sizeof junk), sizeof junk);
    assert_closed(&framer);
}

TEST(an_unknown_request_is_answered_and_a_truncated_one_is_not_forgiven)
{
    int holder;
    bg_framer framer = dial_and_greet(&holder);
    bg_framer_notify(&framer, 60000, 2);
    assert_fails(next_status(&framer, &err), BARGE_UNSUPPORTED, "upgrade");
    bg_framer_notify(&framer, BG_MESSAGE_FETCH, 3);
    assert_closed(&framer);
    close(holder);
}

TEST(a_broken_connection_keeps_its_lease_and_gives_back_its_claim)
{
    assert_ok(send_numbers(node.client, (barge_device){0}, "t", 4, 9000, NULL, NULL, &err));
    bg_framer framer = dial();
    int holder = greet(&framer, BG_LOCAL_MAJOR);
    bg_put_fetch_request(bg_framer_begin(&framer, BG_MESSAGE_FETCH, 2),
                         &(bg_fetch_request){.mode = BG_FETCH_RECV, .name = "t"});
    bg_framer_end(&framer, NULL, 0);
    assert_ok(next_status(&framer, &err));
    assert_ok(next_status(&framer, &err));
    bg_framer_free(&framer);
    expect_numbers(node.client, "t", 4, 9000);
    test_daemon_await(&node, "tables", 0);
    assert_int_equal(test_daemon_stat(&node, "leases"), 1);
    close(holder);
    test_daemon_await(&node, "host_bytes_used", 0);
}

static bg_ring open_ring(bg_framer *framer)
{
    bg_framer_notify(framer, BG_MESSAGE_RING, 2);
    bg_frame frame;
    assert_true(next_frame(framer, &frame) && frame.num_fds == 1);
    bg_ring ring = {0};
    assert_ok(bg_ring_open(&ring, frame.fds[0], &err));
    return ring;
}

TEST(a_ring_is_read_before_the_socket_and_is_not_trusted)
{
    /* Where the ring says that it ends, and the size that its one frame claims. */
    static const uint64_t lies[][2] = {{1, 0}, {UINT32_MAX, 0}, {16, 1}, {64, UINT32_MAX}};
    for (size_t i = 0; i < sizeof lies / sizeof *lies; i++) {
        int holder;
        bg_framer framer = dial_and_greet(&holder);
        bg_ring ring = open_ring(&framer);

        assert_true(bg_ring_put(&ring, BG_MESSAGE_RING, 3, (bg_bytes){0}));
        bg_framer_notify(&framer, BG_MESSAGE_STATS, 4);
        assert_fails(next_status(&framer, &err), BARGE_NO_SPACE, "ring");
        assert_ok(next_status(&framer, &err));

        uint32_t size = (uint32_t)lies[i][1];
        memcpy(ring.mapping.base + 4096 + ring.position, &size, sizeof size);
        *(_Atomic uint64_t *)ring.mapping.base = ring.position + lies[i][0];
        bg_framer_notify(&framer, BG_MESSAGE_WAKE, 0);
        assert_closed(&framer);
        assert_true(bg_ring_is_sealed(&ring));
        assert_false(bg_ring_put(&ring, BG_MESSAGE_STATS, 5, (bg_bytes){0}));
        bg_ring_free(&ring);
        close(holder);
    }
}

/* A drain looks for unread tables once the last credit has lapsed, even if the drain has ended by
 * then. This leaves the node stopped, with that look overdue. It returns false, with the node
 * running, if the machine was so busy that the look may have come first. */
static bool stop_with_a_drains_look_overdue(const test_daemon *peer)
{
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.to = peer->name;
    bg_time earliest = bg_after(2 * BG_CREDIT_LIFE);
    assert_ok(send_numbers(node.client, (barge_device){0}, "credit", 0, 1, &options, NULL, &err));
    bg_time latest = bg_after(2 * BG_CREDIT_LIFE);
    test_daemon_await(&node, "sends_pending", 0);
    assert_ok(barge_drain(node.client, 0, &err));
    assert_ok(barge_resume(node.client, &err));
    kill(node.pid, SIGSTOP);
    assert_int_equal(waitpid(node.pid, NULL, WUNTRACED), node.pid);
    bool is_in_time = bg_now() < earliest;
    if (is_in_time)
        usleep((useconds_t)(bg_until(latest + 2 * BG_MILLISECOND) / 1000));
    else
        kill(node.pid, SIGCONT);
    return is_in_time;
}

/* Puts a frame in the ring as a client does. Returns whether the daemon had to be woken. */
static bool post(bg_framer *framer, bg_ring *ring, uint16_t type, uint64_t id)
{
    assert_true(bg_ring_put(ring, type, id, (bg_bytes){0}));
    bool was_asleep = bg_ring_take_sleeper(ring);
    if (was_asleep)
        bg_framer_notify(framer, BG_MESSAGE_WAKE, 0);
    bg_framer_flush(framer);
    return was_asleep;
}

TEST(a_ring_still_wakes_a_daemon_whose_drain_has_read_a_wake)
{
    test_daemon peer;
    test_daemon_start(&peer, "peer", NULL, &node);
    int holder;
    bg_framer framer = dial_and_greet(&holder);
    bg_ring ring = open_ring(&framer);
    while (!stop_with_a_drains_look_overdue(&peer))
        continue;

    /* A notice, because sending a reply would make the daemon ask for the next wake anyway. */
    bool was_asleep = post(&framer, &ring, BG_MESSAGE_CANCEL, 3);
    kill(node.pid, SIGCONT);
    assert_true(was_asleep);
    /* An overdue timer runs before this request is read. */
    test_daemon_stat(&node, "clients");

    post(&framer, &ring, BG_MESSAGE_STATS, 4);
    assert_ok(next_status(&framer, &err));
    bg_ring_free(&ring);
    bg_framer_free(&framer);
    close(holder);
    test_daemon_stop(&peer);
}

static int start(void **state __attribute__((unused)))
{
    test_daemon_start(&node, "node", NULL, NULL);
    return 0;
}

TEST(a_ticket_that_is_dropped_in_the_ring_gets_no_news)
{
    test_daemon peer;
    test_daemon_start(&peer, "far", NULL, &node);
    int holder;
    bg_framer framer = dial_and_greet(&holder);
    bg_ring ring = open_ring(&framer);
    barge_data *data = make_numbers((barge_device){0}, 5, 10);
    barge_table *table;
    assert_ok(barge_pack(data, NULL, &table, &err));
    bg_send_request send = {.timeout = 60 * BG_SECOND,
                            .memory_timeout = 60 * BG_SECOND,
                            .name = "t",
                            .wants_ticket = true,
                            .destinations = {.count = 1, .items = (const char *[]){"far"}},
                            .manifest = table->manifest.bytes,
                            .body = bg_bytes_at(table->storage.data, table->storage.size)};

    kill(peer.pid, SIGSTOP);
    waitpid(peer.pid, NULL, WUNTRACED);
    bg_code_send_request((bg_codec){.out = bg_framer_begin(&framer, BG_MESSAGE_SEND_INLINE, 3)},
                         &send, true);
    bg_framer_end(&framer, NULL, 0);
    assert_ok(next_status(&framer, &err));
    test_daemon_await(&node, "sends_pending", 1);
    assert_true(bg_ring_put(&ring, BG_MESSAGE_CANCEL, 3, (bg_bytes){0}));
    kill(peer.pid, SIGCONT);
    expect_numbers(peer.client, "t", 5, 10);
    test_daemon_await(&node, "sends_pending", 0);

    bg_frame frame;
    bg_framer_notify(&framer, BG_MESSAGE_STATS, 4);
    assert_true(next_frame(&framer, &frame));
    assert_int_equal(frame.id, 4);
    barge_table_release(table);
    barge_data_free(data);
    bg_ring_free(&ring);
    bg_framer_free(&framer);
    close(holder);
    test_daemon_stop(&peer);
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
        cmocka_unit_test(a_ring_still_wakes_a_daemon_whose_drain_has_read_a_wake),
        cmocka_unit_test(a_ticket_that_is_dropped_in_the_ring_gets_no_news),
        cmocka_unit_test(the_daemon_stops_cleanly),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
