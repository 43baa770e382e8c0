/* Who becomes a peer and who does not: keys, names, versions, bad input, and UCX's ports. */
#include "tests/unit/net/node.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_1 "1111111111111111111111111111111111111111111111111111111111111111\n"
#define KEY_2 "2222222222222222222222222222222222222222222222222222222222222222\n"

static const bg_net_config plain = {.ucx_transports = "tcp"};

static const char *write_file(const char *name, const char *text)
{
    const char *path = test_path(name);
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0 && chmod(path, 0600) == 0);
    return path;
}

static bool has_problem(const node *self, const char *peer, const char *words)
{
    return strstr(node_sees(self, peer).problem, words);
}

static int connect_to(const node *target)
{
    bg_address address;
    struct sockaddr_storage to;
    assert_ok(bg_address_parse(target->address, &address, &err));
    assert_ok(bg_address_resolve(&address, &to, &err));
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_true(connect(fd, (struct sockaddr *)&to, bg_socket_address_size(&to)) == 0 ||
                errno == EINPROGRESS);
    return fd;
}

/* Counts this process's listening TCP sockets, all of which must be on loopback. */
static size_t count_ports(uint16_t low, uint16_t high)
{
    size_t count = 0;
    for (int fd = 3; fd < 1024; fd++) {
        struct sockaddr_storage address = {0};
        int is_listening = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){sizeof(int)});
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
        if (!is_listening || address.ss_family == AF_UNIX)
            continue;
        assert_true(bg_is_loopback(&address));
        count += bg_address_of(&address).port >= low && bg_address_of(&address).port <= high;
    }
    return count;
}

TEST(keys_rotate_without_a_gap)
{
    node *a = node_start("a", (bg_net_config){.key_file = write_file("a", KEY_1)});
    node *b = node_start("b", (bg_net_config){.key_file = write_file("b", KEY_2)});
    node_add(a, b);
    RUN_UNTIL(has_problem(a, "b", "its key is different"));
    assert_int_equal(bg_net_num_peers(b->net), 0);
    assert_int_equal(count_ports(1, UINT16_MAX), 2);

    static const char *const steps[][2] = {
        {"a", KEY_1 KEY_2}, {"b", KEY_2 KEY_1}, {"a", KEY_1}, {"b", KEY_1}};
    for (size_t i = 0; i < BG_COUNT_OF(steps); i++) {
        const char *file = write_file(steps[i][0], steps[i][1]);
        assert_ok(bg_net_load_keys((*steps[i][0] == 'a' ? a : b)->net, file, &err));
        node_cut(a);
        assert_delivered(letter_send(a, b, letter_make("", i, 10, NULL)));
    }
    assert_fails(bg_net_load_keys(a->net, write_file("a", "junk"), &err), BARGE_INVALID_INPUT,
                 "line 1");
    node_cut(a);
    assert_delivered(letter_send(a, b, letter_make("", 9, 10, NULL)));
}

TEST(bad_settings_are_refused_by_name)
{
    node *a = node_start("a", plain);
    char holder[64];
    snprintf(holder, sizeof holder, "in use by process %d of user %u", getpid(), geteuid());
    const struct {
        bg_net_config config;
        barge_status status;
        const char *words;
    } cases[] = {
        {{.listen = "0.0.0.0:0", .make_key = true}, BARGE_INVALID_INPUT, "needs a key_file"},
        {{.listen = a->address}, BARGE_SYSTEM_ERROR, holder},
        {{.listen = "7700"}, BARGE_INVALID_INPUT, "HOST:PORT"},
        {{.name = ""}, BARGE_INVALID_INPUT, "1 to 255 bytes"},
        {{.ucx_transports = "pigeon"}, BARGE_INVALID_INPUT, "ucx_transports = \"pigeon\""},
        {{.ucx_port_low = 9, .ucx_port_high = 8}, BARGE_INVALID_INPUT, "range of ports"},
        {{.encrypt = true, .require_gpu_direct = true}, BARGE_INVALID_INPUT, "cannot both"},
        {{.peer_dir = a->config.key_file}, BARGE_INVALID_INPUT, a->config.key_file},
    };
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++) {
        bg_net_config config = cases[i].config;
        config.name = config.name ? config.name : "b";
        config.listen = config.listen ? config.listen : "127.0.0.1:0";
        config.key_file = a->config.key_file;
        bg_net *net;
        assert_fails(bg_net_start(&a->loop, &config, &(bg_net_events){0}, &net, &err),
                     cases[i].status, cases[i].words);
    }
}

TEST(wrong_and_doubled_names_are_explained)
{
    node *a = node_start("a", plain), *b = node_start("b", plain), *twin = node_start("a", plain);
    assert_ok(bg_net_add_peer(a->net, "c", b->address, &err));
    RUN_UNTIL(has_problem(a, "c", "is called \"b\", not \"c\""));
    node_add(a, a);
    assert_int_equal(bg_net_num_peers(a->net), 1);
    node_link(a, b);
    node_add(twin, b);
    RUN_UNTIL(has_problem(twin, "b", "still linked to another daemon called \"a\""));
    assert_int_equal(b->num_downs, 0);
}

TEST(a_host_name_is_looked_up_and_an_address_can_change)
{
    node *a = node_start("a", plain), *b = node_start("b", plain);
    char address[64];
    snprintf(address, sizeof address, "localhost%s", strrchr(b->address, ':'));
    assert_ok(bg_net_add_peer(a->net, "b", address, &err));
    RUN_UNTIL(node_sees(a, "b").is_up);
    assert_string_equal(node_sees(a, "b").version, BARGE_VERSION);
    node_stop(b);
    node_link(a, node_start("b", plain));
}

TEST(daemons_find_each_other_in_a_folder_and_keep_one_link)
{
    char folder[128];
    snprintf(folder, sizeof folder, "%s", test_path("peers"));
    enum { count = 12 };
    node *nodes[count];
    letter *early = letter_make("", 1, 10, NULL);
    early->transfer.peer = "../11";
    for (size_t i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "../%zu", i);
        nodes[i] = node_start(name, (bg_net_config){.peer_dir = folder});
    }
    write_file("peers/junk.peer", "no address\n\n");
    assert_delivered(letter_send(nodes[0], NULL, early));
    for (size_t i = 0; i < count; i++)
        RUN_UNTIL(nodes[i]->num_ups - nodes[i]->num_downs == count - 1);
    nodes_run_for(100 * BG_MILLISECOND);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(bg_net_num_peers(nodes[i]->net), count - 1);
        assert_int_equal(nodes[i]->num_downs, 0);
    }
    assert_int_equal(count_ports(1, UINT16_MAX), count);
    for (size_t i = 0; i < count; i++)
        node_stop(nodes[i]);
    assert_true(unlink(test_path("peers/junk.peer")) == 0 && rmdir(folder) == 0);
}

TEST(junk_and_idle_connections_cost_little_and_lock_nobody_out)
{
    node *a = node_start("a", plain), *b = node_start("b", plain);
    int fds[200];
    uint64_t seed = 1, junk[64];
    for (size_t i = 0; i < BG_COUNT_OF(fds); i++) {
        fds[i] = connect_to(b);
        for (size_t j = 0; j < BG_COUNT_OF(junk); j++)
            junk[j] = test_random(&seed);
        if (i % 8 == 0)
            send(fds[i], junk, sizeof junk, MSG_NOSIGNAL);
        else if (i % 8 == 1)
            send(fds[i], "\x16\x03\x01\x02", 4, MSG_NOSIGNAL);
        if (i % 8 == 7)
            nodes_turn(BG_NEVER, "");
        assert_true(b->net->peers.strangers.count <= 128);
    }
    node_link(a, b);
    assert_int_equal(count_ports(1, UINT16_MAX), 2);
    assert_true(b->net->peers.strangers.count > 100);
    BG_LIST_EACH (stranger, &b->net->peers.strangers, bg_peer_link, in_strangers) {
        assert_true(stranger->timer.at <= bg_after(5 * BG_SECOND));
        bg_timer_start(&b->loop, &stranger->timer, 0, stranger->timer.fire);
    }
    RUN_UNTIL(b->net->peers.strangers.count == 0);
    assert_delivered(letter_send(a, b, letter_make("", 1, 10, NULL)));
    for (size_t i = 0; i < BG_COUNT_OF(fds); i++)
        close(fds[i]);
}

/* A daemon of another version, which has the key, says hello, and keeps the first answer. */
typedef struct visitor {
    bg_conn *conn;
    bg_peer_hello hello;
    uint8_t answer;
    char reason[256];
} visitor;

static void say_hello(void *owner)
{
    visitor *self = owner;
    bg_writer frame = {0};
    bg_peer_encode(&frame, &(bg_peer_message){BG_PEER_HELLO, .hello = self->hello});
    bg_put_text(&frame, "a field of a later minor");
    bg_put_bytes(bg_conn_output(self->conn), (bg_bytes){frame.data + 4, frame.size - 4});
    bg_peer_encode(bg_conn_output(self->conn), &(bg_peer_message){.type = 200});
    bg_conn_flush(self->conn);
    bg_writer_free(&frame);
}

static void ignore(void *owner)
{
    (void)owner;
}

static void ignore_end(void *owner, const char *why, bool was_refused)
{
    (void)owner, (void)why, (void)was_refused;
}

static void keep_answer(void *owner, bg_bytes frame)
{
    visitor *self = owner;
    bg_peer_message message;
    assert_ok(bg_peer_decode(frame, &message, &err));
    self->answer = self->answer ? self->answer : message.type;
    if (message.type == BG_PEER_REJECT)
        snprintf(self->reason, sizeof self->reason, "%s", message.reason);
}

TEST(a_newer_minor_is_welcome_and_another_major_is_named)
{
    node *b = node_start("b", plain);
    const bg_conn_events events = {
        .secured = say_hello, .heard = ignore, .frame = keep_answer, .broken = ignore_end};
    for (uint16_t major = BG_PEER_MAJOR + 1; major >= BG_PEER_MAJOR; major--) {
        visitor self = {.hello = {.major = major,
                                  .minor = 99,
                                  .name = "new",
                                  .version = "9.9",
                                  .address = "x:1",
                                  .wanted = "b",
                                  .incarnation = 5,
                                  .serial = 1,
                                  .timeout = BG_SECOND,
                                  .ucx_terms = "other"}};
        self.conn = bg_conn_open(&b->loop, connect_to(b), bg_tls_dial(&b->net->peers.tls, 0),
                                 BG_MIB, &events, &self);
        RUN_UNTIL(self.answer);
        assert_int_equal(self.answer, major == BG_PEER_MAJOR ? BG_PEER_HELLO : BG_PEER_REJECT);
        assert_int_equal(node_sees(b, "new").is_up, major == BG_PEER_MAJOR);
        if (major != BG_PEER_MAJOR)
            assert_non_null(strstr(self.reason, "the other daemon 2.99"));
        bg_conn_close(self.conn);
    }
    assert_string_equal(node_sees(b, "new").path, "tls");
    /* The released daemon gives these terms, and uses UCX only with one that gives the same. */
    assert_string_equal(b->net->peers.ucx_terms,
                        "1 TCP_TX_SEG_SIZE=256K TCP_RX_SEG_SIZE=256K MM_ERROR_HANDLING=y");
}

static bg_peer_message random_message(uint64_t *seed, const bg_peer_session *target)
{
    static const uint8_t types[] = {BG_PEER_READY,  BG_PEER_SKIP,         BG_PEER_SENT,
                                    BG_PEER_ACCEPT, BG_PEER_PULL,         BG_PEER_HELLO,
                                    BG_PEER_DATA,   BG_PEER_CHANNEL_IDLE, BG_PEER_WITHDRAWN};
    bg_peer_message message = {types[test_random(seed) % sizeof types], test_random(seed) % 3};
    if (message.type == BG_PEER_SKIP || message.type == BG_PEER_DATA)
        message.subject = target->receiving.last_chunk - message.subject;
    if (message.type == BG_PEER_PULL)
        message.pull = (bg_peer_pull){1, test_random(seed), 1 + test_random(seed) % BG_MIB};
    return message;
}

TEST(messages_out_of_turn_cost_the_link_and_nothing_else)
{
    node *a = node_start("a", (bg_net_config){.encrypt = true}), *b = node_start("b", plain);
    uint64_t seed = 7;
    for (uint64_t i = 0; i < 60; i++) {
        node_cut(a);
        node_link(a, b);
        letter *there = letter_send(a, b, letter_make("", i, 2 * BG_MIB, NULL));
        letter *back = letter_send(b, a, letter_make("", i, 2 * BG_MIB, NULL));
        for (uint64_t turns = test_random(&seed) % 8; turns; turns--)
            nodes_turn(BG_NEVER, "");
        if (node_session(a, "b") && node_session(b, "a")) {
            bg_peer_message message = random_message(&seed, node_session(b, "a"));
            bg_peer_link_send(node_session(a, "b")->carrier.link, &message);
        }
        assert_delivered(there);
        assert_delivered(back);
        assert_int_equal(a->num_arrivals + b->num_arrivals, 2 * (i + 1));
    }
    assert_true(b->num_downs > 70);
}

TEST(a_damaged_chunk_is_fetched_again)
{
    node *a = node_start("a", (bg_net_config){.encrypt = true}), *b = node_start("b", plain);
    node_link(a, b);
    b->device = test_device_named("test:0");
    letter *mail = letter_send(a, b, letter_make("", 1, 100000, NULL));
    RUN_UNTIL(mail->transfer.state->phase == BG_OUTGOING_ACCEPTED);
    RUN_UNTIL(node_session(b, "a")->receiving.small.pulling.count ||
              bg_pull_count_chunks(&node_session(b, "a")->receiving));
    a->is_paused = true;
    RUN_UNTIL(node_session(b, "a")->receiving.asked.count);
    static const uint8_t zeros[100000];
    bg_pull_heard(&node_session(b, "a")->receiving,
                  &(bg_peer_message){BG_PEER_DATA, node_session(b, "a")->receiving.last_chunk,
                                     .data = {1, {zeros, sizeof zeros}}});
    RUN_UNTIL(has_problem(b, "a", "checksum"));
    a->is_paused = false;
    assert_delivered(mail);
    assert_int_equal(b->num_withdrawn, 1);
}

TEST(ucx_keeps_to_its_port_and_a_full_range_falls_back)
{
    node *placeholder = node_start("placeholder", plain);
    bg_address address;
    assert_ok(bg_address_parse(placeholder->address, &address, &err));
    node_stop(placeholder);
    bg_net_config config = plain;
    config.ucx_port_low = config.ucx_port_high = address.port;
    node *b = node_start("b", plain), *c = node_start("c", plain), *a = node_start("a", config);
    node_link(a, b);
    node_link(a, c);
    letter *first = letter_send(a, b, letter_make("", 1, BG_MIB, NULL));
    assert_delivered(first);
    assert_string_equal(first->outcome.path, "tcp");
    assert_int_equal(count_ports(address.port, address.port), 1);
    assert_int_equal(count_ports(1, UINT16_MAX), 3 + 2);
    letter *second = letter_send(a, c, letter_make("", 2, BG_MIB, NULL));
    assert_delivered(second);
    assert_string_equal(second->outcome.path, "tls");
}

TEST(ends_with_no_transport_in_common_use_the_link)
{
    node *a = node_start("a", plain),
         *b = node_start("b", (bg_net_config){.ucx_transports = "sysv"});
    node_link(a, b);
    letter *mail = letter_send(a, b, letter_make("", 1, BG_MIB, NULL));
    assert_delivered(mail);
    assert_string_equal(mail->outcome.path, "tls");
}

TEST(the_time_to_connect_starts_when_both_ends_have_a_worker)
{
    node *a = node_start("a", plain), *b = node_start("b", plain);
    node_link(a, b);
    bg_peer_session *session = node_session(b, "a");
    letter *mail = letter_send(a, b, letter_make("", 1, BG_MIB, NULL));
    RUN_UNTIL(session->carrier.channel.state == BG_CHANNEL_OPENING);
    a->is_paused = true;
    RUN_UNTIL(session->carrier.channel.has_own_address);
    session->carrier.channel.used_at -= 20 * BG_SECOND;
    bg_carrier_review(&session->carrier);
    a->is_paused = false;
    assert_delivered(mail);
    assert_int_equal(b->num_downs, 0);
}

static size_t num_granted;

static void count_grant(bg_stage *stage)
{
    assert_non_null(stage->data);
    num_granted++;
}

TEST(stalled_peers_pin_a_bounded_number_of_buffers)
{
    node *a = node_start("a", plain);
    static bg_stage stages[BG_STAGING_MAX_BUFFERS + 1];
    for (size_t i = 0; i < BG_COUNT_OF(stages); i++)
        bg_stage_request(&a->net->inbound, &stages[i], bg_host(), count_grant);
    RUN_UNTIL(num_granted >= BG_STAGING_MAX_BUFFERS);
    bg_net_usage usage = bg_net_usage_of(a->net);
    assert_int_equal(usage.staging_bytes, usage.staging_bytes_cap / 2);
    assert_null(a->net->inbound.timer.schedule);
    bg_stage_release(&stages[0]);
    RUN_UNTIL(num_granted == BG_COUNT_OF(stages));
    for (size_t i = 1; i < BG_COUNT_OF(stages); i++)
        bg_stage_release(&stages[i]);
    RUN_UNTIL(bg_net_usage_of(a->net).staging_bytes <= 10 * BG_MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(keys_rotate_without_a_gap),
        NET_TEST(bad_settings_are_refused_by_name),
        NET_TEST(wrong_and_doubled_names_are_explained),
        NET_TEST(a_host_name_is_looked_up_and_an_address_can_change),
        NET_TEST(daemons_find_each_other_in_a_folder_and_keep_one_link),
        NET_TEST(junk_and_idle_connections_cost_little_and_lock_nobody_out),
        NET_TEST(a_newer_minor_is_welcome_and_another_major_is_named),
        NET_TEST(messages_out_of_turn_cost_the_link_and_nothing_else),
        NET_TEST(a_damaged_chunk_is_fetched_again),
        NET_TEST(ucx_keeps_to_its_port_and_a_full_range_falls_back),
        NET_TEST(ends_with_no_transport_in_common_use_the_link),
        NET_TEST(the_time_to_connect_starts_when_both_ends_have_a_worker),
        NET_TEST(stalled_peers_pin_a_bounded_number_of_buffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
