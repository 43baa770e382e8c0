/* Many sequences at once, and offers that wait for long. */
#include "tests/unit/net/node.h"

#include <stdio.h>

#define MOST_SEQUENCES 4000

static node *a, *b;
static bg_sending *sending;
static bg_receiving *receiving;

static void start_pair(void)
{
    a = node_start("a", (bg_net_config){.ucx_transports = "tcp"});
    b = node_start("b", (bg_net_config){.ucx_transports = "tcp"});
    node_link(a, b);
    sending = &node_session(a, "b")->sending;
    receiving = &node_session(b, "a")->receiving;
    b->stalled_sequence = "full";
}

static const char *sequence_named(const char *start, size_t index)
{
    static char names[MOST_SEQUENCES][16];
    snprintf(names[index], sizeof *names, "%s/%zu", start, index);
    return names[index];
}

static void accept_all_that_wait(void)
{
    BG_LIST_EACH (incoming, &receiving->offers, bg_incoming, in_receiving)
        if (incoming->phase == BG_INCOMING_OFFERED)
            node_accept(b, &incoming->offer);
}

/* Letter N is in the sequence N % `num_sequences`. */
static void assert_arrived_in_order(size_t count, size_t num_sequences)
{
    assert_int_equal(b->num_arrivals, count);
    uint64_t times[MOST_SEQUENCES] = {0};
    BG_EACH (number, b->arrivals, count)
        assert_int_equal(*number / num_sequences, times[*number % num_sequences]++);
}

TEST(offers_that_wait_leave_the_credit_to_others)
{
    enum { SEQUENCES = 200 };
    static char manifest[BG_MIB] = "manifest";
    _Static_assert(SEQUENCES * sizeof manifest > BG_PEER_MAX_CREDIT, "they would use it up");
    start_pair();
    for (size_t i = 0; i < SEQUENCES; i++) {
        letter *mail = letter_make(sequence_named("full", i), i, 8, NULL);
        mail->transfer.header.manifest = BG_KEY(manifest);
        letter_send(a, b, mail);
    }
    RUN_UNTIL(b->num_offered == SEQUENCES);
    assert_delivered(letter_send(a, b, letter_make("free", 1000, 8, NULL)));
    RUN_UNTIL(sending->credit_used < 3 * BG_MIB);
    assert_int_equal(a->num_downs, 0);
}

TEST(a_sequence_that_waits_leaves_one_header_with_the_receiver)
{
    enum { SEQUENCES = 40, LETTERS = 20 * SEQUENCES };
    start_pair();
    for (size_t i = 0; i < LETTERS; i++)
        letter_send(a, b, letter_make(sequence_named("full", i % SEQUENCES), i, 65536, NULL));
    RUN_UNTIL(b->num_offered == SEQUENCES && !sending->credit_used);
    assert_int_equal(receiving->offers.count, SEQUENCES);
    BG_LIST_EACH (incoming, &receiving->offers, bg_incoming, in_receiving)
        assert_null(incoming->body.data);
    b->stalled_sequence = NULL;
    accept_all_that_wait();
    RUN_UNTIL(!node_sees(a, "b").transfers_waiting);
    assert_arrived_in_order(LETTERS, SEQUENCES);
    assert_true(sending->last_try < 2 * (uint64_t)LETTERS);
    assert_int_equal(a->num_downs, 0);
}

/* The waits end just as the sender hears of them, so deliveries and recalls cross. */
TEST(recalls_that_cross_deliveries_or_a_cut_keep_the_order)
{
    enum { SEQUENCES = 4, LETTERS = 250 * SEQUENCES };
    for (int turns = 0; turns < 6; turns++) {
        start_pair();
        for (size_t i = 0; i < LETTERS; i++)
            letter_send(a, b, letter_make(sequence_named("full", i % SEQUENCES), i, 4096, NULL));
        RUN_UNTIL(b->num_offered == SEQUENCES && !receiving->undecided.count);
        b->stalled_sequence = NULL;
        accept_all_that_wait();
        for (int i = 0; i < turns; i++)
            nodes_turn(BG_NEVER, "");
        if (turns % 2)
            node_cut(a);
        RUN_UNTIL(!node_sees(a, "b").transfers_waiting);
        assert_arrived_in_order(LETTERS, SEQUENCES);
        assert_int_equal(a->num_downs, turns % 2);
        assert_int_equal(nodes_teardown(NULL), 0);
    }
}

TEST(a_slow_receiver_is_sent_little_in_vain)
{
    enum { SEQUENCES = 4, LETTERS = 100 * SEQUENCES };
    start_pair();
    for (size_t i = 0; i < LETTERS; i++)
        letter_send(a, b, letter_make(sequence_named("full", i % SEQUENCES), i, 65536, NULL));
    while (node_sees(a, "b").transfers_waiting) {
        nodes_run_for(BG_MILLISECOND);
        RUN_UNTIL(!receiving->relieving.schedule);
        accept_all_that_wait();
    }
    assert_arrived_in_order(LETTERS, SEQUENCES);
    assert_true(sending->last_try < 2 * (uint64_t)LETTERS);
}

/* The receiver finishes chunks, and pulls more, before UCX tells the sender of their end. */
TEST(pulls_that_outrun_the_senders_news_break_no_link)
{
    start_pair();
    bg_device *device = test_device_named("test:0");
    for (size_t i = 0; i < MOST_SEQUENCES; i++)
        letter_send(a, b, letter_make(sequence_named("free", i), i, 4096, i % 8 ? NULL : device));
    RUN_UNTIL(!node_sees(a, "b").transfers_waiting);
    assert_arrived_in_order(MOST_SEQUENCES, MOST_SEQUENCES);
    assert_int_equal(a->num_downs, 0);
}

TEST(a_receiver_may_not_pull_crumbs)
{
    start_pair();
    letter *mail = letter_send(a, b, letter_make("full", 1, BG_MIB, NULL));
    RUN_UNTIL(b->stalled);
    uint64_t try_number = mail->transfer.state->try_number;
    bg_peer_link_signal(receiving->link, BG_PEER_ACCEPT, try_number);
    BG_LINK_SEND(receiving->link, BG_PEER_PULL, .subject = try_number, .pull.size = 1);
    RUN_UNTIL(a->num_downs);
    assert_non_null(strstr(node_sees(a, "b").problem, "not on offer"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(offers_that_wait_leave_the_credit_to_others),
        NET_TEST(a_sequence_that_waits_leaves_one_header_with_the_receiver),
        NET_TEST(recalls_that_cross_deliveries_or_a_cut_keep_the_order),
        NET_TEST(a_slow_receiver_is_sent_little_in_vain),
        NET_TEST(pulls_that_outrun_the_senders_news_break_no_link),
        NET_TEST(a_receiver_may_not_pull_crumbs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
