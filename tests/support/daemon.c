#include "tests/support/daemon.h"

#include "base/clock.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE (60 * BG_SECOND)
#define MAX_ARGUMENTS 48

static void launch(test_daemon *daemon, const char *key_folder)
{
    int lifeline[2];
    assert_int_equal(pipe2(lifeline, O_CLOEXEC), 0);
    char fd[16];
    snprintf(fd, sizeof fd, "%d", lifeline[0]);
    const char *arguments[MAX_ARGUMENTS] = {"barged",
                                            "--name",
                                            daemon->name,
                                            "--socket",
                                            daemon->socket,
                                            "--listen",
                                            "127.0.0.1:0",
                                            "--exit-with-fd",
                                            fd,
                                            "--spill-dir",
                                            daemon->folder,
                                            "--log-level",
                                            "error",
                                            "--test-device",
                                            "yes",
                                            "--gpu-memory",
                                            "256M"};
    size_t count = 0;
    while (arguments[count])
        count++;
    for (const char *const *flag = daemon->flags; flag && *flag; flag++)
        arguments[count++] = *flag;
    daemon->pid = fork();
    if (daemon->pid == 0) {
        fcntl(lifeline[0], F_SETFD, 0);
        setenv("XDG_RUNTIME_DIR", key_folder, 1); /* where a daemon makes its own key */
        execvp(arguments[0], (char **)arguments);
        _exit(127);
    }
    close(lifeline[0]);
    daemon->lifeline = lifeline[1];
    bg_time deadline = bg_after(PATIENCE);
    while (barge_connect(daemon->socket, NULL, &daemon->client, NULL) != BARGE_OK) {
        assert_int_equal(waitpid(daemon->pid, NULL, WNOHANG), 0);
        assert_true(bg_until(deadline));
        usleep(2000);
    }
}

static void introduce(const test_daemon *daemon, const test_daemon *peer)
{
    barge_report *stats;
    assert_ok(barge_stats(peer->client, &stats, &err));
    assert_ok(barge_add_peer(daemon->client, peer->name,
                             barge_report_find(stats, 0, "listen")->text, &err));
    barge_report_free(stats);
    test_daemon_await(daemon, "peers_up", 1);
    test_daemon_await(peer, "peers_up", 1);
}

void test_daemon_start(test_daemon *daemon, const char *name, const char *const *flags,
                       test_daemon *peer)
{
    *daemon = (test_daemon){.folder = "/tmp/barge-test-XXXXXX", .flags = flags};
    assert_non_null(mkdtemp(daemon->folder));
    snprintf(daemon->name, sizeof daemon->name, "%s", name);
    snprintf(daemon->socket, sizeof daemon->socket, "%s/socket", daemon->folder);
    launch(daemon, (peer ? peer : daemon)->folder);
    if (peer)
        introduce(daemon, peer);
}

static void terminate(test_daemon *daemon)
{
    int status;
    barge_close(daemon->client);
    kill(daemon->pid, SIGTERM);
    assert_int_equal(waitpid(daemon->pid, &status, 0), daemon->pid);
    close(daemon->lifeline);
    assert_int_equal(status, 0);
}

void test_daemon_restart(test_daemon *daemon)
{
    terminate(daemon);
    launch(daemon, daemon->folder);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

void test_daemon_stop(test_daemon *daemon)
{
    terminate(daemon);
    assert_int_equal(nftw(daemon->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int64_t test_daemon_stat(const test_daemon *daemon, const char *key)
{
    barge_report *stats;
    assert_ok(barge_stats(daemon->client, &stats, &err));
    const barge_value *value = barge_report_find(stats, 0, key);
    assert_non_null(value);
    int64_t number = value->integer;
    barge_report_free(stats);
    return number;
}

void test_daemon_await(const test_daemon *daemon, const char *key, int64_t value)
{
    bg_time deadline = bg_after(PATIENCE);
    while (test_daemon_stat(daemon, key) != value && bg_until(deadline))
        usleep(2000);
    assert_int_equal(test_daemon_stat(daemon, key), value);
}
