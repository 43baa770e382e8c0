/* barged as a process: its arguments, its signals and its exit status. */
#include "base/checked.h"
#include "daemon/daemon.h"
#include "daemon/supervisor.h"
#include "net/ucx/ucx.h"
#include "settings/load.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

/* Larger allocations are mapped, and so go back to the system when they are freed. */
#define LARGEST_HEAP_BLOCK (2 << 20)

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct process {
    int argc;
    char **argv;
    bg_daemon daemon;
    uv_signal_t signals[BG_COUNT_OF(handled_signals)];
    uv_poll_t lifeline;
    uv_check_t device_watch;
    bg_watchdog watchdog;
    bg_drain drain;
    bg_call reload;
    bg_call stop;
    bool saves_tables;
    int exit_status;
} process;

static void stop(bg_call *call)
{
    process *self = BG_CONTAINER(call, process, stop);
    if (self->daemon.service.state == BG_STOPPING)
        return;
    bg_call_cancel(&self->reload);
    bg_drain_cancel(&self->drain);
    bg_timer_stop(&self->watchdog.timer);
    uv_close((uv_handle_t *)&self->device_watch, NULL);
    /* A further signal must not cut short the saving of tables. */
    for (size_t i = 0; i < BG_COUNT_OF(handled_signals); i++)
        uv_unref((uv_handle_t *)&self->signals[i]);
    if (self->lifeline.loop)
        uv_close((uv_handle_t *)&self->lifeline, NULL);
    bg_daemon_stop(&self->daemon);
}

static void stop_soon(process *self)
{
    bg_call_soon(self->daemon.service.loop, &self->stop, stop);
}

static void drained(bg_drain *drain, const barge_error *error)
{
    if (error)
        bg_log(BG_LOG_WARN, "drain_cut_short", "%s", error->message);
    stop_soon(BG_CONTAINER(drain, process, drain));
}

static void drain_and_stop(process *self)
{
    bg_supervisor_notify("STOPPING=1");
    self->drain.done = drained;
    bg_drain_start(&self->daemon.drains, &self->drain, BG_EXITING,
                   bg_after(self->daemon.service.settings.drain_timeout));
}

static void reload(bg_call *call)
{
    process *self = BG_CONTAINER(call, process, reload);
    bg_settings fresh;
    barge_error error;
    if (bg_settings_load(self->argc, self->argv, &fresh, &error) == BARGE_OK)
        bg_daemon_reload(&self->daemon, &fresh);
    else
        bg_log(BG_LOG_ERROR, "reload_failed", "the old settings stay: %s", error.message);
}

/* The first signal to stop drains, and a second stops at once. Slow work waits for the loop: libuv
 * serves nothing else while signals come faster than this returns. */
static void signalled(uv_signal_t *handle, int number)
{
    process *self = handle->data;
    bg_daemon *daemon = &self->daemon;
    if (daemon->service.state == BG_STOPPING)
        return;
    if (number == SIGHUP)
        bg_call_soon(daemon->service.loop, &self->reload, reload);
    else if (daemon->service.state == BG_EXITING)
        stop_soon(self);
    else
        drain_and_stop(self);
}

/* A dead CUDA context is the daemon's end, and any job or transfer may be the one to meet it. So
 * each turn of the loop looks. */
static void watch_devices(uv_check_t *watch)
{
    process *self = BG_CONTAINER(watch, process, device_watch);
    barge_error why;
    if (!bg_device_has_failed(&why))
        return;
    bg_log(BG_LOG_ERROR, "gpu_failed", "%s; exiting, to be started again", why.message);
    uv_check_stop(watch);
    self->exit_status = 1;
    /* Sends get time to end, so that host tables arrive and GPU tables fail with their cause.
     * Arrivals alone are not worth a wait: a copy to this GPU never ends, and peers keep theirs. */
    if (!self->daemon.service.num_sends)
        stop_soon(self);
    else if (self->daemon.service.state < BG_EXITING)
        drain_and_stop(self);
}

static void lifeline_stirred(uv_poll_t *poll, int status, int events)
{
    (void)events;
    process *self = BG_CONTAINER(poll, process, lifeline);
    char ignored[64];
    ssize_t got = read(self->daemon.service.settings.exit_with_fd, ignored, sizeof ignored);
    if (status == 0 && (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR))))
        return;
    bg_log(BG_LOG_INFO, "orphaned", "the process that started this daemon has gone");
    self->saves_tables = false;
    stop_soon(self);
}

static barge_status watch_lifeline(process *self, uv_loop_t *loop, int fd, barge_error *err)
{
    if (fd < 0)
        return BARGE_OK;
    if (uv_poll_init(loop, &self->lifeline, fd) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "exit_with_fd: %d is not an open pipe", fd);
    uv_poll_start(&self->lifeline, UV_READABLE, lifeline_stirred);
    return BARGE_OK;
}

static void prepare_process(process *self, uv_loop_t *loop)
{
    /* Each client takes two descriptors, and each slab one. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Enough that spills, which wait on the disk, leave threads for packing. */
    setenv("UV_THREADPOOL_SIZE", "12", 0);
    /* Unless they are set, the C library raises these until each thread keeps up to 64 MiB that it
     * has freed. Lower values would slow compression, which allocates for each chunk. */
    if (!getenv("MALLOC_MMAP_THRESHOLD_")) {
        mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK);
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_HEAP_BLOCK);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    uv_check_init(loop, &self->device_watch);
    for (size_t i = 0; i < BG_COUNT_OF(handled_signals); i++) {
        bg_ucx_release_signal(handled_signals[i]);
        uv_signal_init(loop, &self->signals[i]);
        self->signals[i].data = self;
        uv_signal_start(&self->signals[i], signalled, handled_signals[i]);
    }
}

/* Closing a handle would bring back the signal's default action for a moment, so they stay open. */
static void ignore_signals(void)
{
    for (size_t i = 0; i < BG_COUNT_OF(handled_signals); i++)
        signal(handled_signals[i], SIG_IGN);
}

static barge_status start(process *self, uv_loop_t *loop, bg_settings *settings, barge_error *err)
{
    bg_daemon *daemon = &self->daemon;
    BG_TRY(bg_daemon_start(daemon, loop, settings, err));
    BG_TRY(watch_lifeline(self, loop, daemon->service.settings.exit_with_fd, err));
    uv_check_start(&self->device_watch, watch_devices);
    bg_log(BG_LOG_INFO, "ready", "barged %s is %s on %s and %s, with %zu GPUs", BARGE_VERSION,
           bg_quote(daemon->service.settings.name).text, daemon->service.settings.socket,
           bg_net_address(daemon->service.net), daemon->service.store->num_arenas - 1);
    bg_supervisor_notify("READY=1");
    bg_watchdog_start(&self->watchdog, loop);
    return BARGE_OK;
}

int main(int argc, char **argv)
{
    if (bg_settings_answer_query(argc, argv))
        return 0;
    bg_settings settings;
    barge_error error;
    if (bg_settings_load(argc, argv, &settings, &error) != BARGE_OK) {
        fprintf(stderr, "barged: %s\n", error.message);
        return 2;
    }
    bg_log_configure(settings.log_level, settings.log_format);
    static uv_loop_t loop; /* it lasts, with its signal handles, until the process ends */
    if (uv_loop_init(&loop) != 0) {
        perror("barged: cannot make an event loop");
        return 1;
    }
    static process self;
    self = (process){.argc = argc, .argv = argv, .saves_tables = true};
    prepare_process(&self, &loop);
    if (start(&self, &loop, &settings, &error) != BARGE_OK) {
        fprintf(stderr, "barged: %s\n", error.message);
        self.exit_status = 1;
        stop(&self.stop);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    ignore_signals();
    if (bg_daemon_destroy(&self.daemon, self.saves_tables, &error) != BARGE_OK) {
        bg_log(BG_LOG_ERROR, "not_saved", "%s", error.message);
        self.exit_status = 1;
    }
    return self.exit_status;
}
