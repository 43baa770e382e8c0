/* Exactly once, and in order, while links break and daemons stop, pause and restart. */
#include "tests/unit/net/node.h"

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static node *a, *b;

static void start_pair(bg_net_config config)
{
    a = node_start("a", config);
    b = node_start("b", config);
    node_link(a, b);
}

static const bg_net_config over_tcp = {.ucx_transports = "tcp"};

TEST(a_lost_acknowledgement_does_not_double_a_transfer)
{
    start_pair(over_tcp);
    b->holds_arrivals = true;
    for (uint64_t i = 0; i < 4; i++) {
        letter *mail = letter_send(a, b, letter_make("", i, i % 2 ? BG_MIB : 10, NULL));
        RUN_UNTIL(b->held);
        if (i >= 2) {
            node_cut(b);
            RUN_UNTIL(node_session(b, "a") && node_session(b, "a")->receiving.offers.count);
        }
        node_finish(b, b->held);
        if (i < 2)
            node_cut(b);
        assert_delivered(mail);
        assert_int_equal(b->num_offered, i + 1);
    }
}

TEST(a_lost_refusal_does_not_reorder_a_sequence)
{
    start_pair(over_tcp);
    b->stalled_sequence = "";
    letter *first = letter_send(a, b, letter_make("", 1, 10, NULL));
    letter *second = letter_send(a, b, letter_make("", 2, 10, NULL));
    RUN_UNTIL(b->stalled);
    a->is_paused = true;
    bg_offer_refuse(b->stalled, &(barge_error){BARGE_NO_SPACE, "full"});
    b->stalled_sequence = NULL;
    RUN_UNTIL(b->num_arrivals);
    node_cut(a);
    a->is_paused = false;
    assert_failed(first, BARGE_NO_SPACE, "full");
    assert_delivered(second);
    assert_int_equal(b->num_arrivals, 1);
}

TEST(a_restart_loses_only_what_may_have_been_published)
{
    start_pair(over_tcp);
    b->stalled_sequence = "";
    letter *whole = letter_send(a, b, letter_make("", 1, 10, NULL));
    letter *unsent = letter_send(a, b, letter_make("", 2, BG_MIB, NULL));
    letter *cut = letter_send(a, b, letter_make("other", 3, 64 * BG_MIB, NULL));
    RUN_UNTIL(b->stalled && cut->transfer.state->pushed);
    node_kill(b);
    b->stalled_sequence = NULL;
    node_revive(b);
    assert_failed(whole, BARGE_DATA_LOST, "unknown");
    assert_delivered(unsent);
    assert_delivered(cut);
    assert_int_equal(b->num_arrivals, 2);
    assert_int_equal(node_sees(a, "b").incarnation, bg_net_incarnation(b->net));
}

TEST(an_orderly_restart_loses_nothing)
{
    start_pair(over_tcp);
    b->stalled_sequence = "slow";
    b->holds_arrivals = true;
    letter *waiting = letter_send(a, b, letter_make("slow", 1, 10, NULL));
    letter *held = letter_send(a, b, letter_make("", 2, BG_MIB, NULL));
    RUN_UNTIL(b->stalled && b->held);
    node_stop(b);
    assert_delivered(held);
    b->stalled_sequence = NULL;
    node_revive(b);
    assert_delivered(waiting);
    assert_int_equal(b->num_arrivals, 2);
}

TEST(a_transfer_in_doubt_is_found_and_not_doubled)
{
    start_pair(over_tcp);
    b->holds_arrivals = true;
    letter *mail = letter_send(a, b, letter_make("", 1, 10, NULL));
    RUN_UNTIL(b->held);
    bg_transfer_cancel(&mail->transfer);
    assert_failed(mail, BARGE_INTERRUPTED, "cancelled");
    assert_true(mail->outcome.in_doubt);
    node_finish(b, b->held);
    node_cut(a);
    bg_transfer_resend(&mail->transfer);
    assert_delivered(mail);
    assert_int_equal(b->num_offered, 1);
}

TEST(a_paused_receiver_fails_a_transfer_and_frees_its_body)
{
    start_pair((bg_net_config){.ucx_transports = "tcp", .peer_timeout = 20 * BG_SECOND});
    letter *mail = letter_make("", 1, 64 * BG_MIB, NULL);
    mail->transfer.deadline = bg_after(300 * BG_MILLISECOND);
    b->is_paused = true;
    assert_failed(letter_send(a, b, mail), BARGE_PEER_UNAVAILABLE, "does not answer");
    assert_false(mail->outcome.in_doubt);
    b->is_paused = false;
    mail->transfer.deadline = BG_NEVER;
    bg_transfer_resend(&mail->transfer);
    assert_delivered(mail);
    assert_int_equal(b->num_arrivals, 1);
}

TEST(silence_breaks_a_link_and_heartbeats_keep_it)
{
    a = node_start("a", (bg_net_config){.peer_timeout = 200 * BG_MILLISECOND});
    b = node_start("b", (bg_net_config){.peer_timeout = 60 * BG_SECOND});
    node_link(a, b);
    nodes_run_for(400 * BG_MILLISECOND);
    assert_int_equal(a->num_downs, 0);
    b->is_paused = true;
    RUN_UNTIL(a->num_downs);
    assert_non_null(strstr(node_sees(a, "b").problem, "silent for 0.2 s"));
    b->is_paused = false;
    assert_delivered(letter_send(a, b, letter_make("", 1, 10, NULL)));
}

TEST(an_absent_peer_is_waited_for_until_the_deadline)
{
    start_pair(over_tcp);
    node_stop(b);
    letter *late = letter_make("", 1, 10, NULL), *patient = letter_make("", 2, 10, NULL);
    late->transfer.deadline = bg_after(100 * BG_MILLISECOND);
    letter_send(a, b, late);
    letter_send(a, b, patient);
    assert_failed(late, BARGE_PEER_UNAVAILABLE, "\"b\" is unavailable");
    node_revive(b);
    assert_delivered(patient);
    assert_int_equal(b->num_arrivals, 1);
}

TEST(removing_a_peer_or_stopping_ends_transfers)
{
    start_pair(over_tcp);
    letter *mail = letter_send(a, b, letter_make("", 1, 64 * BG_MIB, NULL));
    RUN_UNTIL(mail->transfer.state->pushed);
    assert_ok(bg_net_remove_peer(a->net, "b", &err));
    assert_int_equal(bg_net_num_peers(a->net), 0);
    assert_failed(mail, BARGE_PEER_UNAVAILABLE, "removed");
    node_link(a, b);
    bg_transfer_resend(&mail->transfer);
    RUN_UNTIL(mail->transfer.state->sending && mail->transfer.state->pushed);
    node_stop(a);
    assert_failed(mail, BARGE_DAEMON_UNAVAILABLE, "stopping");
    RUN_UNTIL(b->num_withdrawn == 2);
    assert_int_equal(b->num_arrivals, 0);
}

/* This program, run again as the daemon "far", which dials "a". */
static pid_t spawn_far(const char *transports)
{
    char *arguments[] = {"far", (char *)a->config.key_file, a->address, (char *)transports, NULL};
    pid_t child;
    assert_int_equal(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
    return child;
}

static void be_far(char **arguments)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    b = node_start("far",
                   (bg_net_config){.key_file = arguments[1], .ucx_transports = arguments[3]});
    assert_ok(bg_net_add_peer(b->net, "a", arguments[2], &err));
    for (bg_time limit = bg_after(120 * BG_SECOND);;)
        nodes_turn(limit, "the end");
}

/* Unlike a paused loop, a signal also stops the channel's thread, with chunks on their way. */
TEST(a_receiver_is_stopped_and_killed_in_the_middle_of_a_body)
{
    for (int is_tcp = 0; is_tcp < 2; is_tcp++) {
        a = node_start("a", (bg_net_config){0});
        pid_t far = spawn_far(is_tcp ? "tcp" : "");
        RUN_UNTIL(node_sees(a, "far").is_up);
        letter *mail = letter_make("", 1, 96 * BG_MIB, NULL);
        mail->transfer.peer = "far";
        letter_send(a, NULL, mail);
        RUN_UNTIL(mail->transfer.state->num_chunks);
        kill(far, SIGSTOP);
        waitpid(far, NULL, WUNTRACED);
        bg_transfer_cancel(&mail->transfer);
        assert_failed(mail, BARGE_INTERRUPTED, "cancelled");
        assert_false(mail->outcome.in_doubt);

        kill(far, SIGCONT);
        bg_transfer_resend(&mail->transfer);
        RUN_UNTIL(mail->transfer.state->num_chunks);
        kill(far, SIGKILL);
        waitpid(far, NULL, 0);
        far = spawn_far(is_tcp ? "tcp" : "");
        assert_delivered(mail);
        assert_string_equal(mail->outcome.path, is_tcp ? "tcp" : "sysv");
        kill(far, SIGKILL);
        waitpid(far, NULL, 0);
    }
}

#define LANES 3
#define LETTERS 120

/* Each that was delivered arrived once and in its sequence's order, and no other arrived. */
static void check_arrivals(const node *receiver, letter *const mail[LETTERS])
{
    int times[LETTERS] = {0};
    int64_t last[LANES] = {-1, -1, -1};
    for (size_t i = 0; i < receiver->num_arrivals; i++) {
        int64_t number = (int64_t)receiver->arrivals[i];
        assert_true(number > last[number % LANES]);
        last[number % LANES] = number;
        times[number]++;
    }
    for (size_t i = 0; i < LETTERS; i++) {
        barge_status status = mail[i]->outcome.error.status;
        assert_int_equal(mail[i]->times_done, 1);
        if (status != BARGE_OK && status != BARGE_DATA_LOST && status != BARGE_INTERRUPTED)
            fail_msg("%s", mail[i]->outcome.error.message);
        if (status != BARGE_DATA_LOST && !mail[i]->outcome.in_doubt)
            assert_int_equal(times[i], status == BARGE_OK);
    }
}

static void run_storm(uint64_t seed, bg_net_config config, bg_device *device)
{
    static const char *const lanes[LANES] = {"x", "y", "z"};
    static const uint64_t sizes[] = {0, 9, 4096, 4096, 65536, 70000, 300000, 3 * BG_MIB};
    start_pair(config);
    node_add(b, a);
    a->device = b->device = device;
    letter *there[LETTERS], *back[LETTERS];
    for (uint64_t i = 0; i < LETTERS; i++) {
        for (int way = 0; way < 2; way++) {
            letter *mail = letter_make(lanes[i % LANES], i, sizes[test_random(&seed) % 8],
                                       test_random(&seed) % 2 ? device : NULL);
            (way ? back : there)[i] = letter_send(way ? b : a, way ? a : b, mail);
        }
        for (uint64_t turns = test_random(&seed) % 12; turns; turns--)
            nodes_turn(BG_NEVER, "");
        uint64_t fault = test_random(&seed) % 32;
        if (fault < 2)
            node_cut(fault ? a : b);
        else if (fault < 6)
            bg_transfer_cancel(&there[i - test_random(&seed) % bg_min(i + 1, 8)]->transfer);
    }
    RUN_UNTIL(!node_sees(a, "b").transfers_waiting && !node_sees(b, "a").transfers_waiting);
    check_arrivals(b, there);
    check_arrivals(a, back);
    assert_int_equal(a->num_arrivals, LETTERS);
}

DEVICE_TEST(cuts_and_cancels_at_random_keep_every_promise)
{
    static const bg_net_config configs[] = {{.ucx_transports = "tcp"}, {.encrypt = true}, {0}};
    const char *rounds = getenv("BARGE_TEST_ROUNDS");
    for (uint64_t seed = 0; seed < (rounds ? strtoull(rounds, NULL, 10) : 3); seed++) {
        run_storm(seed, configs[seed % BG_COUNT_OF(configs)], device);
        assert_int_equal(nodes_teardown(NULL), 0);
    }
}

int main(int argc, char **argv)
{
    if (argc == 4)
        be_far(argv);
    const struct CMUnitTest tests[] = {
        NET_TEST(a_lost_acknowledgement_does_not_double_a_transfer),
        NET_TEST(a_lost_refusal_does_not_reorder_a_sequence),
        NET_TEST(a_restart_loses_only_what_may_have_been_published),
        NET_TEST(an_orderly_restart_loses_nothing),
        NET_TEST(a_transfer_in_doubt_is_found_and_not_doubled),
        NET_TEST(a_paused_receiver_fails_a_transfer_and_frees_its_body),
        NET_TEST(silence_breaks_a_link_and_heartbeats_keep_it),
        NET_TEST(an_absent_peer_is_waited_for_until_the_deadline),
        NET_TEST(removing_a_peer_or_stopping_ends_transfers),
        NET_TEST(a_receiver_is_stopped_and_killed_in_the_middle_of_a_body),
        NET_TEST_ON(cuts_and_cancels_at_random_keep_every_promise, "cpu"),
        NET_TEST_ON(cuts_and_cancels_at_random_keep_every_promise, "test:0"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
