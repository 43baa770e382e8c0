/* Compressed chunks: on each path, refused when damaged, and chosen by `auto`. */
#include "base/checksum.h"
#include "net/transfer/compress.h"
#include "tests/unit/net/node.h"

#define GIGABIT 125000000u

static node *a, *b;

static void start_pair(bg_net_config config, bg_compression receivers)
{
    a = node_start("a", config);
    config.compression = receivers;
    b = node_start("b", config);
    node_link(a, b);
}

/* Returns how many of its bytes travelled compressed. */
static uint64_t deliver(letter *mail)
{
    uint64_t before = node_sees(b, "a").compressed_received.before;
    assert_delivered(letter_send(a, b, mail));
    bg_compressed_bytes sent = node_sees(a, "b").compressed_sent;
    bg_compressed_bytes received = node_sees(b, "a").compressed_received;
    assert_int_equal(sent.before, received.before);
    assert_int_equal(sent.after, received.after);
    assert_true(received.after <= received.before / 4);
    return received.before - before;
}

static void compress_from_and_to_everywhere(bg_net_config config, bg_device *device)
{
    start_pair(config, BG_COMPRESSION_AUTO);
    uint64_t size = 2 * BG_MIB + 5000;
    for (int from = 0; from < 3; from++)
        for (int to = 0; to < 2; to++)
            for (uint64_t number = 0; number <= COMPRESSIBLE; number += COMPRESSIBLE) {
                letter *mail = letter_make("", number, size, from == 1 ? device : NULL);
                mail->is_on_disk = from == 2;
                b->device = to ? device : NULL;
                assert_int_equal(deliver(mail), number ? size : 0);
            }
    assert_int_equal(deliver(letter_make("", COMPRESSIBLE, BG_MIB + 1, NULL)), BG_MIB);
    assert_int_equal(a->num_downs, 0);
}

DEVICE_TEST(lz4_crosses_tcp)
{
    compress_from_and_to_everywhere(
        (bg_net_config){.ucx_transports = "tcp", .compression = BG_COMPRESSION_LZ4}, device);
}

DEVICE_TEST(zstd_crosses_tls)
{
    compress_from_and_to_everywhere(
        (bg_net_config){.encrypt = true, .compression = BG_COMPRESSION_ZSTD}, device);
}

TEST(either_end_turns_it_off_or_on)
{
    start_pair((bg_net_config){.encrypt = true}, BG_COMPRESSION_AUTO);
    static const struct {
        bg_compression sender, receiver;
        uint64_t compressed;
    } cases[] = {{BG_COMPRESSION_LZ4, BG_COMPRESSION_OFF, 0},
                 {BG_COMPRESSION_OFF, BG_COMPRESSION_LZ4, 0},
                 {BG_COMPRESSION_AUTO, BG_COMPRESSION_LZ4, BG_MIB},
                 {BG_COMPRESSION_ZSTD, BG_COMPRESSION_LZ4, BG_MIB}};
    BG_EACH (each, cases, BG_COUNT_OF(cases)) {
        a->net->carriers.compression = each->sender;
        b->net->carriers.compression = each->receiver;
        assert_int_equal(deliver(letter_make("", COMPRESSIBLE, BG_MIB, NULL)), each->compressed);
    }
}

TEST(shared_memory_is_never_compressed)
{
    start_pair((bg_net_config){.compression = BG_COMPRESSION_LZ4}, BG_COMPRESSION_LZ4);
    assert_int_equal(deliver(letter_make("", COMPRESSIBLE, BG_MIB, NULL)), 0);
    assert_string_equal(node_sees(b, "a").path, "sysv");
}

static const bg_peer_link_events *real_events;

static void hear_damaged(bg_peer_link *link, const bg_peer_message *message)
{
    bg_peer_message copy = *message;
    BG_SCOPED(bg_free_at) uint8_t *bytes = NULL;
    if (copy.type == BG_PEER_DATA) {
        copy.data.bytes.data = bytes = bg_duplicate(copy.data.bytes.data, copy.data.bytes.size);
        bytes[copy.data.bytes.size / 2] ^= 1;
    }
    real_events->heard(link, &copy);
}

TEST(a_body_with_a_damaged_chunk_is_fetched_again_plain)
{
    start_pair((bg_net_config){.encrypt = true, .compression = BG_COMPRESSION_LZ4},
               BG_COMPRESSION_AUTO);
    static bg_peer_link_events events;
    bg_peer_link *link = node_session(b, "a")->carrier.link;
    events = *(real_events = link->events);
    events.heard = hear_damaged;
    link->events = &events;
    letter *mail = letter_send(a, b, letter_make("", COMPRESSIBLE, BG_MIB, NULL));
    RUN_UNTIL(b->num_downs);
    assert_non_null(strstr(node_sees(b, "a").problem, "refused: it failed its checksum"));
    assert_delivered(mail);
    assert_int_equal(b->num_withdrawn, 1);
    assert_int_equal(b->num_arrivals, 1);
    assert_int_equal(node_sees(b, "a").compressed_received.before, 0);
}

static void reseal(uint8_t *chunk, size_t size)
{
    uint64_t seal = bg_checksum(chunk + sizeof seal, size - sizeof seal);
    memcpy(chunk, &seal, sizeof seal);
}

TEST(a_chunk_that_is_not_what_was_asked_for_writes_nothing)
{
    static uint8_t plain[8192], chunk[sizeof plain], out[2 * sizeof plain];
    static const uint8_t zeros[sizeof out];
    for (size_t i = 0; i < sizeof plain; i++)
        plain[i] = (uint8_t)(i / 100 + 1);
    uint64_t checksum = bg_checksum(plain, sizeof plain);
    bg_bytes bytes = bg_bytes_at(
        chunk, bg_compress(BG_COMPRESSION_LZ4, bg_bytes_at(plain, sizeof plain), NULL, 0, chunk));
    assert_fails(bg_decompress(bytes, checksum, out, sizeof plain - 1, &err), BARGE_INVALID_INPUT,
                 "claims more bytes");
    assert_fails(bg_decompress(bytes, checksum, out, sizeof out, &err), BARGE_INVALID_INPUT,
                 "fewer bytes");
    assert_fails(bg_decompress(bytes, ~checksum, out, sizeof plain, &err), BARGE_INVALID_INPUT,
                 "the wrong bytes");
    /* A codec or a filter from a plug-in, a chunk that is read from a file, and unwritten memory.
     */
    static const uint8_t changes[][2] = {{2, 0xe0}, {16, 35}, {21, 35}, {31, 0x08}, {31, 0x40}};
    for (size_t i = 0; i < BG_COUNT_OF(changes); i++) {
        chunk[8 + changes[i][0]] ^= changes[i][1];
        reseal(chunk, bytes.size);
        assert_fails(bg_decompress(bytes, checksum, out, sizeof plain, &err), BARGE_INVALID_INPUT,
                     "malformed header");
        chunk[8 + changes[i][0]] ^= changes[i][1];
    }
    assert_memory_equal(out, zeros, sizeof out);
    reseal(chunk, bytes.size);
    assert_ok(bg_decompress(bytes, checksum, out, sizeof plain, &err));
    assert_memory_equal(out, plain, sizeof plain);
}

/* Pulls 1,000 chunks that compress to a quarter, and returns how many came compressed. Three in
 * four also wait `stall` for a processor. */
static int simulate_link(bg_gauge *gauge, uint64_t rate, bg_time stall)
{
    int count = 0;
    for (int i = 0; i < 1000; i++) {
        bool is_compressed = bg_is_codec(bg_gauge_choose(gauge, 1));
        uint64_t size = is_compressed ? BG_MIB / 4 : BG_MIB;
        bg_time took = bg_max(size * BG_SECOND / rate, is_compressed ? BG_MILLISECOND : 0);
        bg_gauge_mark asked = bg_gauge_asked(gauge, BG_MIB, is_compressed, gauge->arrived_at);
        bg_gauge_arrived(gauge, asked, size, is_compressed, asked.at + took + (i % 4 ? stall : 0));
        count += is_compressed;
    }
    return count;
}

TEST(auto_follows_the_link)
{
    bg_gauge gauge = {0};
    assert_int_equal(simulate_link(&gauge, 20ull * GIGABIT, 0), 0);
    assert_int_equal(simulate_link(&gauge, 20ull * GIGABIT, 10 * BG_MILLISECOND), 0);
    assert_true(simulate_link(&gauge, GIGABIT, 0) > 900);
    assert_true(gauge.rate > GIGABIT * 9 / 10 && gauge.rate < GIGABIT * 11 / 10);
    assert_int_equal(bg_gauge_choose(&(bg_gauge){.rate = GIGABIT / 10}, 1), BG_COMPRESSION_ZSTD);
    /* A link that has become fast is noticed within 2.2 s, though every chunk compresses. */
    for (int i = 0; i < 3; i++)
        simulate_link(&gauge, 20ull * GIGABIT, 0);
    assert_int_equal(simulate_link(&gauge, 20ull * GIGABIT, 0), 0);
}

TEST(auto_seldom_asks_for_what_does_not_compress)
{
    bg_gauge gauge = {.rate = GIGABIT};
    int num_asked = 0;
    for (int i = 0; i < 128 + 17 * 10; i++) {
        bool names_codec = bg_is_codec(bg_gauge_choose(&gauge, 1));
        bg_gauge_mark asked = bg_gauge_asked(&gauge, BG_MIB, names_codec, gauge.arrived_at);
        bg_gauge_arrived(&gauge, asked, BG_MIB, false, asked.at + 8 * BG_MILLISECOND);
        num_asked += names_codec;
    }
    assert_int_equal(num_asked, 128 + 10);
    assert_false(bg_gauge_expects_gain(&gauge, 1));
    assert_true(simulate_link(&gauge, GIGABIT, 0) > 900);
}

static int count_tries(uint64_t saved, bg_time work, uint64_t rate)
{
    bg_gain gain = {0};
    int count = 0;
    for (int i = 0; i < 1000; i++)
        if (bg_gain_may_try(&gain, BG_MIB, rate)) {
            bg_gain_tried(&gain, BG_MIB, saved, work, rate, 1);
            count++;
        }
    return count;
}

TEST(auto_leaves_off_where_it_loses)
{
    assert_int_equal(count_tries(BG_MIB / 2, 2 * BG_MILLISECOND, GIGABIT), 1000);
    assert_int_equal(count_tries(0, BG_MILLISECOND, 0), 1000);
    int tries = count_tries(BG_MIB / 2, 2 * BG_MILLISECOND, 6ull * GIGABIT);
    assert_true(tries > 1 && tries < 25);
    tries = count_tries(0, BG_MILLISECOND, GIGABIT);
    assert_true(tries > 100 && tries < 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST_ON(lz4_crosses_tcp, "test:0"),
        NET_TEST_ON(lz4_crosses_tcp, "cuda"),
        NET_TEST_ON(zstd_crosses_tls, "test:0"),
        NET_TEST(either_end_turns_it_off_or_on),
        NET_TEST(shared_memory_is_never_compressed),
        NET_TEST(a_body_with_a_damaged_chunk_is_fetched_again_plain),
        cmocka_unit_test(a_chunk_that_is_not_what_was_asked_for_writes_nothing),
        cmocka_unit_test(auto_follows_the_link),
        cmocka_unit_test(auto_seldom_asks_for_what_does_not_compress),
        cmocka_unit_test(auto_leaves_off_where_it_loses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
