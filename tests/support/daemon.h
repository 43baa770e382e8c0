/* Real daemons for tests: `barged` from PATH, on loopback, with the test device. A call here that
 * fails fails the test. A daemon ends with the test program at the latest. */
#ifndef TESTS_SUPPORT_DAEMON_H
#define TESTS_SUPPORT_DAEMON_H

#include "tests/support/check.h"

#include <barge/barge.h>
#include <sys/types.h>

typedef struct test_daemon {
    pid_t pid;
    int lifeline;
    char name[16], folder[32], socket[48];
    const char *const *flags;
    barge_client *client;
} test_daemon;

/* `flags` ends with NULL, or is NULL, and lasts as long as the daemon. With a `peer`, the two share
 * a key and can reach each other. */
void test_daemon_start(test_daemon *daemon, const char *name, const char *const *flags,
                       test_daemon *peer);
/* Ends it with SIGTERM, and starts it again without peers. */
void test_daemon_restart(test_daemon *daemon);
/* It must exit cleanly, so a sanitizer's report fails the test. */
void test_daemon_stop(test_daemon *daemon);

int64_t test_daemon_stat(const test_daemon *daemon, const char *key);
/* Waits until a number of its stats has this value. */
void test_daemon_await(const test_daemon *daemon, const char *key, int64_t value);

#endif
