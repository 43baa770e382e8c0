/* Transfers between nets that stay up: paths, order, backpressure, deadlines. */
#include "tests/unit/net/node.h"

static node *a, *b;

static void start_pair(bg_net_config config)
{
    a = node_start("a", config);
    b = node_start("b", config);
    node_link(a, b);
}

static const bg_net_config over_tcp = {.ucx_transports = "tcp"};

static void send_every_size(bg_device *from, const char *small_path, const char *big_path)
{
    static const uint64_t sizes[] = {1,      4096, 65536,      65537,          0,
                                     BG_MIB, 100,  BG_MIB + 1, 9 * BG_MIB + 3, 5};
    letter *mail[BG_COUNT_OF(sizes)];
    size_t before = b->num_arrivals;
    for (size_t i = 0; i < BG_COUNT_OF(sizes); i++)
        mail[i] = letter_send(a, b, letter_make("sequence", i, sizes[i], from));
    for (size_t i = 0; i < BG_COUNT_OF(sizes); i++) {
        assert_delivered(mail[i]);
        assert_int_equal(b->arrivals[before + i], i);
        assert_int_equal(mail[i]->outcome.incarnation, bg_net_incarnation(b->net));
        if (sizes[i])
            assert_string_equal(mail[i]->outcome.path, sizes[i] > 65536 ? big_path : small_path);
    }
}

TEST(host_bodies_go_direct)
{
    start_pair(over_tcp);
    send_every_size(NULL, "tcp", "tcp");
    assert_int_equal(node_sees(a, "b").bytes_sent, node_sees(b, "a").bytes_received);
    assert_true(node_sees(a, "b").bytes_sent > 11 * BG_MIB);
    assert_int_equal(node_sees(a, "b").transfers_waiting, 0);
}

TEST(the_first_few_peers_on_a_host_get_shared_memory)
{
    start_pair((bg_net_config){0});
    send_every_size(NULL, "tcp", "sysv");
    static const char *const names[] = {"c", "d", "e"};
    for (size_t i = 0; i < 3; i++) {
        node *other = node_start(names[i], (bg_net_config){0});
        node_link(a, other);
        letter *mail = letter_send(a, other, letter_make("", i, BG_MIB, NULL));
        assert_delivered(mail);
        assert_string_equal(mail->outcome.path, i < 2 ? "sysv" : "tcp");
    }
}

DEVICE_TEST(device_bodies_are_staged)
{
    start_pair(over_tcp);
    send_every_size(device, "tcp+staged", "tcp+staged");
    b->device = device;
    send_every_size(device, "tcp+staged", "tcp+staged");
    send_every_size(NULL, "tcp+staged", "tcp+staged");
    assert_string_equal(node_sees(b, "a").path, "tcp+staged");
}

DEVICE_TEST(one_end_that_encrypts_keeps_both_off_ucx)
{
    a = node_start("a", over_tcp);
    b = node_start("b", (bg_net_config){.encrypt = true});
    node_link(a, b);
    b->device = device;
    const char *path = bg_is_host(device) ? "tls" : "tls+staged";
    send_every_size(device, path, path);
    assert_null(b->net->carriers.ucx);
    assert_null(node_session(a, "b")->carrier.channel.handle);
}

TEST(ucx_is_not_started_for_small_transfers)
{
    start_pair(over_tcp);
    assert_delivered(letter_send(a, b, letter_make("", 1, 65536, NULL)));
    assert_null(node_session(a, "b")->carrier.channel.handle);
    assert_null(node_session(b, "a")->carrier.channel.handle);
}

TEST(an_idle_channel_closes_and_opens_again)
{
    start_pair((bg_net_config){.ucx_transports = "tcp", .peer_timeout = 2 * BG_SECOND});
    bg_carrier *ends[] = {&node_session(a, "b")->carrier, &node_session(b, "a")->carrier};
    for (size_t idle_ends = 1; idle_ends <= 2; idle_ends++) {
        assert_delivered(letter_send(a, b, letter_make("", idle_ends, BG_MIB, NULL)));
        for (size_t i = 0; i < idle_ends; i++) {
            ends[i]->channel.used_at -= 60 * BG_SECOND;
            bg_carrier_review(ends[i]);
        }
        RUN_UNTIL(!ends[0]->channel.handle && !ends[1]->channel.handle);
    }
    send_every_size(NULL, "tcp", "tcp");
    assert_int_equal(a->num_downs, 0);
}

TEST(require_gpu_direct_refuses_staging)
{
    a = node_start("a", (bg_net_config){.require_gpu_direct = true});
    b = node_start("b", over_tcp);
    node_link(a, b);
    bg_device *device = a->device = test_device_named("test:0");
    assert_failed(letter_send(a, b, letter_make("", 1, BG_MIB, device)), BARGE_UNSUPPORTED,
                  "require_gpu_direct is set on \"a\", and the only path is tcp+staged");
    assert_failed(letter_send(b, a, letter_make("", 2, 100, NULL)), BARGE_UNSUPPORTED, "\"a\"");
    assert_delivered(letter_send(a, b, letter_make("", 3, BG_MIB, NULL)));
    assert_int_equal(b->num_withdrawn, 1);
}

TEST(bodies_come_from_disk)
{
    start_pair(over_tcp);
    letter *mail[3];
    for (size_t i = 0; i < 3; i++) {
        mail[i] = letter_make("", i, i ? 5 * BG_MIB + 8 : 64, NULL);
        mail[i]->is_on_disk = true;
        mail[i]->disk_fails = i == 1;
        letter_send(a, b, mail[i]);
    }
    assert_delivered(mail[0]);
    assert_failed(mail[1], BARGE_DATA_LOST, "the disk is damaged");
    assert_false(mail[1]->outcome.in_doubt);
    assert_delivered(mail[2]);
    assert_int_equal(b->num_arrivals, 2);
    assert_int_equal(a->num_downs, 0);
}

TEST(a_stalled_sequence_holds_up_no_other_and_little_memory)
{
    start_pair(over_tcp);
    b->stalled_sequence = "slow";
    letter *last = NULL;
    for (uint64_t i = 0; i < 200; i++)
        last = letter_send(a, b, letter_make("slow", i, 65536, NULL));
    assert_delivered(letter_send(a, b, letter_make("fast", 1000, 100, NULL)));
    assert_delivered(letter_send(a, b, letter_make("fast", 1001, 3 * BG_MIB, NULL)));
    assert_int_equal(b->num_offered, 3);
    assert_true(node_session(b, "a")->receiving.credit_used < 2 * BG_MIB);
    b->stalled_sequence = NULL;
    node_accept(b, b->stalled);
    assert_delivered(last);
    for (uint64_t i = 0; i < 200; i++)
        assert_int_equal(b->arrivals[2 + i], i);
}

TEST(small_transfers_overtake_a_big_one_of_another_sequence)
{
    for (int encrypt = 0; encrypt < 2; encrypt++) {
        start_pair((bg_net_config){.encrypt = encrypt});
        letter *big = letter_send(a, b, letter_make("big", 1, 64 * BG_MIB, NULL));
        letter *follower = letter_send(a, b, letter_make("big", 2, 10, NULL));
        RUN_UNTIL(big->transfer.state->pulled);
        assert_delivered(letter_send(a, b, letter_make("small", 3, 10, NULL)));
        assert_delivered(follower);
        assert_memory_equal(b->arrivals, ((uint64_t[]){3, 1, 2}), 3 * sizeof(uint64_t));
    }
}

TEST(a_stopped_peer_holds_up_no_other)
{
    bg_device *device = test_device_named("test:0");
    b = node_start("b", over_tcp);
    b->device = device;
    static const char *const names[] = {"x", "y", "z"};
    for (size_t i = 0; i < 3; i++) {
        node *stopped = node_start(names[i], over_tcp);
        node_link(stopped, b);
        letter *mail = letter_send(stopped, b, letter_make("", i, 24 * BG_MIB, device));
        RUN_UNTIL(mail->transfer.state->pulled);
        stopped->is_paused = true;
    }
    RUN_UNTIL(b->net->inbound.held.count >= 10);
    a = node_start("a", over_tcp);
    node_link(a, b);
    assert_delivered(letter_send(a, b, letter_make("", 9, 8 * BG_MIB, device)));
    assert_int_equal(b->num_downs, 0);
}

TEST(a_refusal_reaches_the_sender_who_may_try_again)
{
    start_pair(over_tcp);
    b->stalled_sequence = "";
    letter *mail = letter_send(a, b, letter_make("", 1, BG_MIB, NULL));
    RUN_UNTIL(b->stalled);
    assert_true(b->stalled->deadline < mail->transfer.deadline + BG_SECOND);
    assert_string_equal(b->stalled->peer, "a");
    assert_true(b->stalled->is_same_host);
    assert_int_equal(mail->pins, 0);
    bg_offer_refuse(b->stalled, &(barge_error){BARGE_NO_SPACE, "raise host_memory"});
    assert_failed(mail, BARGE_NO_SPACE, "raise host_memory");
    assert_false(mail->outcome.in_doubt);
    b->stalled_sequence = NULL;
    bg_transfer_resend(&mail->transfer);
    assert_delivered(mail);
}

TEST(a_deadline_or_a_cancel_withdraws_the_offer)
{
    start_pair(over_tcp);
    b->stalled_sequence = "";
    letter *late = letter_make("", 1, 10, NULL);
    late->transfer.deadline = bg_after(50 * BG_MILLISECOND);
    assert_failed(letter_send(a, b, late), BARGE_TIMEOUT, "in time");
    assert_false(late->outcome.in_doubt);
    RUN_UNTIL(!b->stalled);
    b->stalled_sequence = NULL;

    letter *big = letter_send(a, b, letter_make("", 2, 64 * BG_MIB, NULL));
    RUN_UNTIL(big->transfer.state->pulled);
    bg_transfer_cancel(&big->transfer);
    assert_failed(big, BARGE_INTERRUPTED, "cancelled");
    assert_false(big->outcome.in_doubt);
    assert_delivered(letter_send(a, b, letter_make("", 3, BG_MIB, NULL)));
    assert_int_equal(b->num_arrivals, 1);
    assert_int_equal(b->num_offered, b->num_withdrawn + 1);
    assert_int_equal(a->num_downs, 0);
}

TEST(bad_transfers_fail_at_once)
{
    start_pair(over_tcp);
    letter *mail = letter_make("", 1, 10, NULL);
    mail->transfer.peer = "nobody";
    assert_failed(letter_send(a, NULL, mail), BARGE_PEER_UNAVAILABLE, "no such peer");
    bg_transfer_release(&mail->transfer);
    RUN_UNTIL(!bg_peer_find(&a->net->peers, "nobody"));
    mail->transfer.header.manifest.size = BG_PEER_MAX_PART + 1;
    assert_failed(letter_send(a, b, mail), BARGE_INVALID_INPUT, "too big");
}

TEST(a_big_manifest_arrives)
{
    start_pair(over_tcp);
    char *manifest = bg_alloc(20, BG_MIB);
    strcpy(manifest, "manifest");
    letter *mail = letter_make("", 1, 10, NULL);
    mail->transfer.header.manifest = (bg_bytes){(uint8_t *)manifest, 20 * BG_MIB};
    assert_delivered(letter_send(a, b, mail));
    free(manifest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(host_bodies_go_direct),
        NET_TEST(the_first_few_peers_on_a_host_get_shared_memory),
        NET_TEST_ON(device_bodies_are_staged, "test:0"),
        NET_TEST_ON(device_bodies_are_staged, "cuda"),
        NET_TEST_ON(one_end_that_encrypts_keeps_both_off_ucx, "cpu"),
        NET_TEST_ON(one_end_that_encrypts_keeps_both_off_ucx, "test:0"),
        NET_TEST(ucx_is_not_started_for_small_transfers),
        NET_TEST(an_idle_channel_closes_and_opens_again),
        NET_TEST(require_gpu_direct_refuses_staging),
        NET_TEST(bodies_come_from_disk),
        NET_TEST(a_stalled_sequence_holds_up_no_other_and_little_memory),
        NET_TEST(small_transfers_overtake_a_big_one_of_another_sequence),
        NET_TEST(a_stopped_peer_holds_up_no_other),
        NET_TEST(a_refusal_reaches_the_sender_who_may_try_again),
        NET_TEST(a_deadline_or_a_cancel_withdraws_the_offer),
        NET_TEST(bad_transfers_fail_at_once),
        NET_TEST(a_big_manifest_arrives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
