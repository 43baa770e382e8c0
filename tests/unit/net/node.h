/* Real nets on loopback, each on a loop of its own, all run by the test's thread. */
#ifndef TESTS_UNIT_NET_NODE_H
#define TESTS_UNIT_NET_NODE_H

#include "net/transfer/net.h"
#include "net/transfer/session.h"
#include "tests/support/devices.h"

#define MAX_ARRIVALS 4096
/* The bodies of letters with this number or a higher one compress well, and the others not at all.
 */
#define COMPRESSIBLE ((uint64_t)1 << 40)

typedef struct node {
    uv_loop_t loop;
    bg_net *net;
    bg_net_config config;
    char name[32], address[BG_ADDRESS_TEXT_SIZE];
    bool is_paused; /* its loop is not run, as under SIGSTOP */

    /* How it treats offers. */
    bg_device *device; /* of the place that it gives; the host if NULL */
    /* Offers wait in `stalled` if their sequence is this, or starts with this and a slash. */
    const char *stalled_sequence;
    bool holds_arrivals; /* they wait in `held` */
    bg_offer *stalled, *held;

    size_t num_offered, num_withdrawn, num_arrivals, num_ups, num_downs;
    uint64_t arrivals[MAX_ARRIVALS]; /* the numbers of those finished, with their bodies checked */
} node;

/* A transfer whose body and receipt follow from its number. */
typedef struct letter {
    bg_transfer transfer;
    uint64_t number;
    bg_mapping slab;
    bool is_on_disk, disk_fails;
    int pins, times_done;
    bg_outcome outcome;
} letter;

/* A folder for this test, which nodes_teardown removes. The pointer lasts for a few calls. */
const char *test_path(const char *file);

/* The name, the address and the key file are filled in where `config` lacks them. */
node *node_start(const char *name, bg_net_config config);
void node_stop(node *self);
/* Stops it with no goodbye, as a kill would. */
void node_kill(node *self);
/* A new life at the same address. It knows no peers. */
void node_revive(node *self);
void node_add(node *self, const node *peer);
/* Adds `to` to `from`, and waits for the link. */
void node_link(node *from, node *to);
/* Breaks its links, and drops all that they have not sent. */
void node_cut(node *self);
bg_peer_info node_sees(const node *self, const char *peer);
/* NULL while there is no link. The peer must be known. */
bg_peer_session *node_session(const node *self, const char *peer);
void node_accept(node *self, bg_offer *offer);
void node_finish(node *self, bg_offer *offer);

/* nodes_teardown frees it. Change what you like before letter_send. */
letter *letter_make(const char *sequence, uint64_t number, uint64_t size, bg_device *device);
letter *letter_send(node *from, const node *to, letter *mail);
/* Waits for it, and checks the receipt. */
void assert_delivered(letter *mail);
void assert_failed(letter *mail, barge_status status, const char *words);

/* Runs each loop once. Fails the test after `limit`. */
void nodes_turn(bg_time limit, const char *awaited);
#define RUN_UNTIL(condition) \
    for (bg_time limit_ = bg_after(30 * BG_SECOND); !(condition);) \
    nodes_turn(limit_, #condition)
void nodes_run_for(bg_time span);

/* Stops every node, and checks that nothing was left open. */
int nodes_teardown(void **state);
#define NET_TEST(test) cmocka_unit_test_teardown(test, nodes_teardown)
#define NET_TEST_ON(test, device_name) \
    { \
        .name = TEST_NAME_ON(test, device_name), .test_func = (test), \
        .teardown_func = nodes_teardown, .initial_state = (device_name) \
    }

#endif
