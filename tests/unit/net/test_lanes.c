/* The extra connections for large bodies, by UCX and by TLS. */
#include "tests/unit/net/node.h"

#define LARGE (10 * BG_MIB)

static node *a, *b;
static bool by_ucx;

#define LANE_TEST(name) \
    static void name(bg_net_config config); \
    TEST(name##_by_ucx) \
    { \
        by_ucx = true; \
        name((bg_net_config){.ucx_transports = "tcp", .tcp_lanes = 3}); \
    } \
    TEST(name##_by_tls) \
    { \
        by_ucx = false; \
        name((bg_net_config){.encrypt = true, .tcp_lanes = 3}); \
    } \
    static void name(bg_net_config config)
#define BOTH_WAYS(name) NET_TEST(name##_by_ucx), NET_TEST(name##_by_tls)

static void start_pair(bg_net_config config)
{
    a = node_start("a", config);
    b = node_start("b", config);
    node_link(a, b);
}

static bg_carrier *carrier_at(const node *self)
{
    return &node_session(self, self == a ? "b" : "a")->carrier;
}

static void open_lanes(node *from, node *to, size_t count)
{
    assert_delivered(letter_send(from, to, letter_make("", 1, 8 * BG_MIB, NULL)));
    RUN_UNTIL(bg_lanes_count_ready(carrier_at(to), by_ucx) == count);
}

/* Returns once the receiver has pulled its first chunks. */
static letter *begin_large(uint64_t number)
{
    letter *mail = letter_send(a, b, letter_make("large", number, LARGE, NULL));
    RUN_UNTIL(node_session(b, "a")->receiving.asked.count);
    return mail;
}

static const bg_peer_link_events *real_events;
static bg_peer_message held_pulls[64];
static size_t num_held;

static void hold_pulls_on_lanes(bg_peer_link *link, const bg_peer_message *message)
{
    if (message->type == BG_PEER_PULL && message->pull.lane)
        held_pulls[num_held++] = *message;
    else
        real_events->heard(link, message);
}

/* The sender puts nothing on its lanes from now on. */
static void block_lanes(void)
{
    static bg_peer_link_events events;
    events = *(real_events = carrier_at(a)->link->events);
    events.heard = hold_pulls_on_lanes;
    carrier_at(a)->link->events = &events;
    num_held = 0;
}

static void start_with_blocked_lanes(bg_net_config config)
{
    start_pair(config);
    open_lanes(a, b, config.tcp_lanes);
    block_lanes();
}

/* The sender hears the pulls that it has missed, the last first. */
static void unblock_lanes(void)
{
    carrier_at(a)->link->events = real_events;
    while (num_held)
        real_events->heard(carrier_at(a)->link, &held_pulls[--num_held]);
}

LANE_TEST(large_bodies_spread_over_lanes_in_both_directions)
{
    start_pair(config);
    open_lanes(a, b, 3);
    open_lanes(b, a, 3);
    assert_int_equal(bg_net_usage_of(a->net).lanes, 6);
    block_lanes();
    letter *there = begin_large(2);
    RUN_UNTIL(num_held >= 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_not_equal(held_pulls[i].pull.lane, held_pulls[(i + 1) % 3].pull.lane);
    unblock_lanes();
    letter *back = letter_send(b, a, letter_make("", 3, LARGE + 1, test_device_named("test:0")));
    assert_delivered(there);
    assert_delivered(back);
    assert_string_equal(there->outcome.path, by_ucx ? "tcp" : "tls");
    a->net->carriers.compression = BG_COMPRESSION_LZ4;
    assert_delivered(letter_send(a, b, letter_make("", COMPRESSIBLE, LARGE, NULL)));
    assert_int_equal(node_sees(b, "a").compressed_received.before, LARGE);
    assert_int_equal(a->num_downs, 0);
}

LANE_TEST(small_bodies_pass_lanes_that_stand_still)
{
    start_with_blocked_lanes(config);
    letter *large = begin_large(2);
    assert_delivered(letter_send(a, b, letter_make("small", 3, 4096, NULL)));
    assert_delivered(letter_send(a, b, letter_make("small", 4, 2 * BG_MIB, NULL)));
    assert_true(num_held > 0 && !large->times_done);
    unblock_lanes();
    assert_delivered(large);
    assert_int_equal(a->num_downs, 0);
}

/* Two large bodies ask for more chunks than a link may have on its way. */
static void pass_two_large_bodies(bg_net_config config, uint64_t large_size, size_t most_held)
{
    start_with_blocked_lanes(config);
    letter *first = letter_send(a, b, letter_make("first", 2, large_size, NULL));
    letter *second = letter_send(a, b, letter_make("second", 3, large_size, NULL));
    RUN_UNTIL(num_held >= most_held);
    assert_delivered(letter_send(a, b, letter_make("small", COMPRESSIBLE, 2 * BG_MIB, NULL)));
    assert_int_equal(num_held, most_held);
    unblock_lanes();
    assert_delivered(first);
    assert_delivered(second);
    assert_int_equal(a->num_downs, 0);
}

LANE_TEST(small_bodies_pass_large_ones_that_hold_the_buffers)
{
    config.compression = BG_COMPRESSION_LZ4;
    pass_two_large_bodies(config, LARGE, 8);
    assert_int_equal(node_sees(b, "a").compressed_received.before, 2 * BG_MIB);
}

TEST(small_bodies_pass_large_ones_that_fill_the_window)
{
    by_ucx = false;
    pass_two_large_bodies(
        (bg_net_config){.encrypt = true, .tcp_lanes = 3, .compression = BG_COMPRESSION_OFF},
        24 * BG_MIB, 44);
}

LANE_TEST(a_compressed_chunk_of_the_wrong_size_is_fetched_again)
{
    config.compression = BG_COMPRESSION_LZ4;
    start_with_blocked_lanes(config);
    letter *mail = letter_send(a, b, letter_make("", COMPRESSIBLE, 2 * BG_MIB + 100000, NULL));
    RUN_UNTIL(num_held == 3);
    bg_peer_message *tail = held_pulls;
    while (tail->pull.size == BG_MIB)
        tail++;
    tail->pull.offset -= 1000;
    tail->pull.size += 1000;
    real_events->heard(carrier_at(a)->link, tail);
    RUN_UNTIL(b->num_downs);
    assert_non_null(strstr(node_sees(b, "a").problem, "claims more bytes than were asked for"));
    assert_delivered(mail);
    assert_int_equal(b->num_arrivals, 2);
}

LANE_TEST(a_lane_that_stalls_is_given_up_and_its_body_comes_without)
{
    start_with_blocked_lanes(config);
    letter *large = begin_large(2);
    for (int beat = 0; beat < 10; beat++)
        bg_carrier_review(carrier_at(b));
    assert_delivered(large);
    assert_int_equal(b->num_downs, 1);
    RUN_UNTIL(!bg_net_usage_of(a->net).lanes && !bg_net_usage_of(b->net).lanes);
}

LANE_TEST(a_cancel_or_a_cut_in_the_middle_harms_no_later_body)
{
    start_with_blocked_lanes(config);
    letter *mail = begin_large(2);
    RUN_UNTIL(num_held >= 3);
    real_events->heard(carrier_at(a)->link, &held_pulls[--num_held]);
    bg_transfer_cancel(&mail->transfer);
    unblock_lanes();
    assert_failed(mail, BARGE_INTERRUPTED, "cancelled");
    RUN_UNTIL(b->num_withdrawn);
    mail = begin_large(3);
    node_cut(a);
    assert_delivered(mail);
    assert_int_equal(b->num_arrivals, 2);
}

LANE_TEST(lanes_leave_most_of_max_channels_alone)
{
    b = node_start("b", config);
    config.max_channels = 8;
    a = node_start("a", config);
    node_link(a, b);
    size_t allowed = by_ucx ? 2 : 3;
    b->net->carriers.tcp_lanes = 5;
    open_lanes(a, b, allowed);
    RUN_UNTIL(bg_net_usage_of(b->net).lanes == allowed);
    assert_int_equal(bg_net_usage_of(a->net).lanes, allowed);
    assert_delivered(begin_large(2));
    assert_int_equal(a->num_downs, 0);
}

TEST(a_short_last_chunk_may_be_pulled_first)
{
    by_ucx = false;
    start_with_blocked_lanes((bg_net_config){.encrypt = true, .tcp_lanes = 1});
    letter *mail = letter_send(a, b, letter_make("", 2, 2 * BG_MIB + 1, NULL));
    RUN_UNTIL(num_held == 3);
    unblock_lanes();
    assert_delivered(mail);
    assert_int_equal(a->num_downs, 0);
}

TEST(no_lane_opens_beside_a_channel_with_cuda_ipc)
{
    start_pair((bg_net_config){.ucx_transports = "tcp"});
    assert_delivered(letter_send(a, b, letter_make("", 1, BG_MIB, NULL)));
    carrier_at(b)->channel.lanes.has_cuda_ipc = true;
    assert_delivered(letter_send(a, b, letter_make("", 2, LARGE, NULL)));
    assert_int_equal(b->net->carriers.last_lane, 0);
    assert_delivered(letter_send(b, a, letter_make("", 3, LARGE, NULL)));
    RUN_UNTIL(!bg_net_usage_of(a->net).lanes);
    assert_int_not_equal(a->net->carriers.last_lane, 0);
    assert_int_equal(bg_net_usage_of(b->net).lanes, 0);
}

TEST(lanes_whose_key_is_refused_next_try_the_other)
{
    by_ucx = false;
    start_pair((bg_net_config){.encrypt = true, .tcp_lanes = 4});
    bg_cluster_keys *keys = &a->net->peers.tls.keys;
    memcpy(keys->key[keys->count++], keys->key[0], BG_KEY_SIZE);
    keys->key[0][0] ^= 1;
    assert_delivered(letter_send(a, b, letter_make("", 1, 8 * BG_MIB, NULL)));
    RUN_UNTIL(carrier_at(b)->history->no_lanes_until && !bg_net_usage_of(b->net).lanes);
    carrier_at(b)->history->no_lanes_until = 0;
    open_lanes(a, b, 4);
    assert_int_equal(a->num_downs, 0);
}

TEST(a_connection_that_names_no_lane_is_closed)
{
    static const bg_peer_link_events no_events = {0};
    start_pair((bg_net_config){.encrypt = true});
    struct sockaddr_storage to;
    assert_true(bg_conn_has_dialled(carrier_at(a)->link->conn, &to));
    bg_peer_link *stray = bg_peer_dial(carrier_at(a)->peer, &to, &no_events, NULL);
    stray->num_references++;
    bg_peer_link_signal(stray, BG_PEER_LANE_JOIN, 7);
    RUN_UNTIL(stray->state == BG_LINK_ENDED);
    assert_string_equal(stray->problem, "it closed the connection");
    bg_peer_link_release(stray);
    assert_int_equal(b->num_downs, 0);
}

TEST(an_end_that_encrypts_declines_a_lane_by_ucx)
{
    start_pair((bg_net_config){.encrypt = true});
    BG_LINK_SEND(carrier_at(a)->link, BG_PEER_LANE_OPEN, .subject = 7,
                 .channel.address = bg_text_bytes("worker"));
    assert_delivered(letter_send(a, b, letter_make("", 1, 1, NULL)));
    assert_int_equal(bg_net_usage_of(b->net).lanes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(large_bodies_spread_over_lanes_in_both_directions),
        BOTH_WAYS(small_bodies_pass_lanes_that_stand_still),
        BOTH_WAYS(small_bodies_pass_large_ones_that_hold_the_buffers),
        NET_TEST(small_bodies_pass_large_ones_that_fill_the_window),
        BOTH_WAYS(a_compressed_chunk_of_the_wrong_size_is_fetched_again),
        BOTH_WAYS(a_lane_that_stalls_is_given_up_and_its_body_comes_without),
        BOTH_WAYS(a_cancel_or_a_cut_in_the_middle_harms_no_later_body),
        BOTH_WAYS(lanes_leave_most_of_max_channels_alone),
        NET_TEST(a_short_last_chunk_may_be_pulled_first),
        NET_TEST(no_lane_opens_beside_a_channel_with_cuda_ipc),
        NET_TEST(lanes_whose_key_is_refused_next_try_the_other),
        NET_TEST(a_connection_that_names_no_lane_is_closed),
        NET_TEST(an_end_that_encrypts_declines_a_lane_by_ucx),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
