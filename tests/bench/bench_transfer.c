/* Transfers between two processes on loopback, against a plain TCP socket between the same two. */
#include "base/checked.h"
#include "base/checksum.h"
#include "base/log.h"
#include "loop/loop.h"
#include "net/link/key.h"
#include "net/transfer/net.h"
#include "tests/bench/bench.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define BIG (256 * BG_MIB)
#define SMALL (4 * BG_KIB)
#define BURST 50000
#define IN_FLIGHT 1024
#define PINGS 2000
#define ROUNDS 9

/* What a transfer's `kind` asks of the receiver. */
enum {
    KEEP_BIG,
    CHECK_SMALL,
    CHECK_BIG,
    MEASURE_MEMORY,
    SERVE_BIG,
    SERVE_BURST,
    SERVE_PINGS,
    SERVE_STAGED
};

typedef struct scenario {
    const char *name;
    bg_net_config config;
    barge_device device;
    double target;
    bool has_small_cases;
} scenario;

/* This process's end. */
static struct {
    uv_loop_t loop;
    bg_net *net;
    int socket;
    bg_mapping big, small; /* `big` is on the scenario's device */
    uint8_t *plain, *expected;
    uint64_t memory_at_start;
    bg_outcome outcome;
} self;

static void write_all(const void *bytes, size_t size)
{
    BENCH_CHECK(send(self.socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
}

static void read_all(void *bytes, size_t size)
{
    BENCH_CHECK(recv(self.socket, bytes, size, MSG_WAITALL) == (ssize_t)size);
}

static uint64_t peak_memory(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    uint64_t size = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            size = strtoull(line + 6, NULL, 10) * BG_KIB;
    BENCH_CHECK(status && fclose(status) == 0);
    return size;
}

static void serve_socket(size_t size, int count, bool answers_each)
{
    for (int i = 0; i < count; i++) {
        read_all(self.plain, size);
        BENCH_CHECK(size == BIG || memcmp(self.plain, self.expected, size) == 0);
        if (answers_each || i == count - 1)
            write_all("", 1);
    }
}

/* The least that any program does to move a device's bytes over a socket, with a check: one thread
 * at each end copies a chunk, sums it, and passes it on. */
static void stage_through_socket(bool sends)
{
    bg_device *device = self.big.device;
    void *chunk;
    BENCH_OK(bg_pinned_alloc(device, BG_PEER_MAX_STAGED, &chunk, &err));
    for (uint8_t *at = self.big.base; at < self.big.base + BIG; at += BG_PEER_MAX_STAGED) {
        uint64_t checksum;
        if (sends) {
            BENCH_OK(bg_copy(bg_host(), chunk, device, at, BG_PEER_MAX_STAGED, &err));
            checksum = bg_checksum(chunk, BG_PEER_MAX_STAGED);
            write_all(chunk, BG_PEER_MAX_STAGED);
            write_all(&checksum, sizeof checksum);
        } else {
            read_all(chunk, BG_PEER_MAX_STAGED);
            read_all(&checksum, sizeof checksum);
            BENCH_CHECK(checksum == bg_checksum(chunk, BG_PEER_MAX_STAGED));
            BENCH_OK(bg_copy(device, at, bg_host(), chunk, BG_PEER_MAX_STAGED, &err));
        }
    }
    bg_pinned_free(device, chunk);
}

static void on_arrived(bg_offer *offer)
{
    uint8_t kind = offer->header.kind;
    bg_device *device = self.big.device;
    if (kind == CHECK_SMALL) {
        BENCH_CHECK(memcmp(offer->user, self.expected, SMALL) == 0);
        free(offer->user);
    } else if (kind == CHECK_BIG) {
        BENCH_OK(bg_copy(bg_host(), self.plain, device, self.big.base, BIG, &err));
        BENCH_CHECK(memcmp(self.plain, self.expected, BIG) == 0);
        memset(self.plain, 0, BIG);
        BENCH_OK(bg_copy(device, self.big.base, bg_host(), self.plain, BIG, &err));
    }
    bg_offer_finish(offer, kind == MEASURE_MEMORY ? peak_memory() - self.memory_at_start : 0);
}

static void on_withdrawn(bg_offer *offer)
{
    bench_fail("an offer was withdrawn", offer->peer);
}

static void on_offered(void *owner, bg_offer *offer)
{
    (void)owner;
    offer->arrived = on_arrived;
    offer->withdrawn = on_withdrawn;
    offer->user = offer->header.size == SMALL ? malloc(SMALL) : NULL;
    bg_offer_accept(offer, offer->user ? (bg_place){&self.small, offer->user}
                                       : (bg_place){&self.big, self.big.base});
}

static void on_request(uv_poll_t *poll, int status, int events)
{
    (void)poll, (void)status, (void)events;
    uint8_t request;
    if (recv(self.socket, &request, 1, 0) != 1)
        _exit(0);
    if (request == SERVE_STAGED) {
        stage_through_socket(false);
        write_all("", 1);
        return;
    }
    int count = request == SERVE_BIG ? 1 : request == SERVE_BURST ? BURST : PINGS;
    serve_socket(request == SERVE_BIG ? BIG : SMALL, count, request == SERVE_PINGS);
}

static void start(const scenario *run, const char *name, const char *key_file)
{
    bg_device *device;
    void *body;
    BENCH_OK(bg_device_open(run->device, &device, &err));
    BENCH_OK(bg_pool_alloc(device, BIG, &body, &err));
    self.big = (bg_mapping){device, body, BIG};
    self.expected = malloc(BIG);
    self.plain = malloc(BIG);
    self.small = (bg_mapping){bg_host(), self.expected, SMALL};
    bench_fill_random(self.expected, BIG, 1);
    memset(self.plain, 1, BIG);
    BENCH_OK(
        bg_copy(device, body, bg_host(), *name == 'a' ? self.expected : self.plain, BIG, &err));
    self.memory_at_start = peak_memory();
    bg_net_config config = run->config;
    config.name = name;
    config.listen = "127.0.0.1:0";
    config.key_file = key_file;
    uv_loop_init(&self.loop);
    BENCH_OK(bg_net_start(&self.loop, &config, &(bg_net_events){.offered = on_offered}, &self.net,
                          &err));
}

static void run_receiver(const scenario *run, const char *key_file)
{
    start(run, "b", key_file);
    char address[64] = "";
    snprintf(address, sizeof address, "%s", bg_net_address(self.net));
    write_all(address, sizeof address);
    uv_poll_t poll;
    uv_poll_init(&self.loop, &poll, self.socket);
    ioctl(self.socket, FIONBIO, &(int){0});
    uv_poll_start(&poll, UV_READABLE, on_request);
    uv_run(&self.loop, UV_RUN_DEFAULT);
}

static bg_body pin(bg_transfer *transfer)
{
    const bg_mapping *slab = transfer->header.size == BIG ? &self.big : &self.small;
    return (bg_body){{slab, slab->base}};
}

static void unpin(bg_transfer *transfer)
{
    (void)transfer;
}

static void on_done(bg_transfer *transfer, const bg_outcome *outcome)
{
    if (outcome->error.status != BARGE_OK)
        bench_fail("a transfer failed", outcome->error.message);
    if (transfer->header.kind != CHECK_SMALL)
        self.outcome = *outcome;
    bg_transfer_release(transfer);
    uv_stop(&self.loop);
}

static void post(bg_transfer *transfer, uint8_t kind)
{
    static const uint8_t manifest[200];
    uint64_t size = kind == KEEP_BIG ? BIG : kind == CHECK_SMALL ? SMALL : 0;
    *transfer =
        (bg_transfer){.peer = "b",
                      .header = {.kind = kind,
                                 .sequence = bg_text_bytes(size == BIG ? "big" : "small"),
                                 .label = bg_text_bytes("label"),
                                 .manifest = bg_bytes_at(manifest, sizeof manifest),
                                 .size = size,
                                 .device = (size == BIG ? self.big : self.small).device->id},
                      .deadline = bg_after(60 * BG_SECOND),
                      .pin = pin,
                      .unpin = unpin,
                      .done = on_done};
    bg_transfer_send(self.net, transfer);
}

static void await(const bg_transfer *transfer)
{
    while (transfer->state)
        uv_run(&self.loop, UV_RUN_ONCE);
}

static void deliver(uint8_t kind)
{
    bg_transfer transfer;
    post(&transfer, kind);
    await(&transfer);
}

static char path[BG_PATH_SIZE];

static void send_big(void *arg)
{
    (void)arg;
    deliver(KEEP_BIG);
    memcpy(path, self.outcome.path, sizeof path);
}

static void check_big(void *arg)
{
    (void)arg;
    deliver(CHECK_BIG);
}

static void send_burst(void *arg)
{
    (void)arg;
    static bg_transfer transfers[IN_FLIGHT];
    for (int i = 0; i < BURST + IN_FLIGHT; i++) {
        await(&transfers[i % IN_FLIGHT]);
        if (i < BURST)
            post(&transfers[i % IN_FLIGHT], CHECK_SMALL);
    }
}

/* `arg` is the request. */
static void use_socket(void *arg)
{
    uint8_t request = (uint8_t)(uintptr_t)arg;
    write_all(&request, 1);
    for (int i = 0; i < (request == SERVE_BIG ? 1 : BURST); i++)
        write_all(self.expected, request == SERVE_BIG ? BIG : SMALL);
    read_all(&request, 1);
}

static void use_staged_socket(void *arg)
{
    (void)arg;
    uint8_t request = SERVE_STAGED;
    write_all(&request, 1);
    stage_through_socket(true);
    read_all(&request, 1);
}

static void report_latency(const char *name, double *times, size_t count, double *socket_times)
{
    static const double fractions[] = {0.5, 0.99};
    for (size_t i = 0; i < 2; i++) {
        char label[96];
        snprintf(label, sizeof label, "%s, %s", name, i ? "p99" : "median");
        bench_times pair = {bench_quantile(times, count, fractions[i]),
                            bench_quantile(socket_times, PINGS, fractions[i])};
        bench_report_time(label, "idle socket", pair, 0);
    }
}

static void measure_latency(void)
{
    static double times[PINGS], socket_times[PINGS];
    uint8_t byte = SERVE_PINGS;
    write_all(&byte, 1);
    for (size_t i = 0; i < PINGS; i++) {
        double began = bench_seconds();
        write_all(self.expected, SMALL);
        read_all(&byte, 1);
        socket_times[i] = bench_seconds() - began;
    }
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        bg_transfer big = {0};
        for (size_t i = 0; i < PINGS; i++) {
            if (is_busy && !big.state)
                post(&big, KEEP_BIG);
            double began = bench_seconds();
            deliver(CHECK_SMALL);
            times[i] = bench_seconds() - began;
        }
        await(&big);
        report_latency(is_busy ? "transfer 4 KiB beside 256 MiB" : "transfer 4 KiB, acknowledged",
                       times, PINGS, socket_times);
    }
}

static void run_sender(const scenario *run, const char *key_file)
{
    start(run, "a", key_file);
    char text[128];
    read_all(text, 64);
    BENCH_OK(bg_net_add_peer(self.net, "b", text, &err));
    bench_times times = bench_compare_ratio((bench_task){send_big, NULL, check_big},
                                            (bench_task){use_socket, (void *)SERVE_BIG}, ROUNDS);
    snprintf(text, sizeof text, "%s (%s)", run->name, path);
    bench_report_speed(text, "plain socket", BIG, times, run->target);
    if (!bg_is_host(self.big.device)) {
        times = bench_compare_ratio((bench_task){use_staged_socket, NULL, check_big},
                                    (bench_task){use_socket, (void *)SERVE_BIG}, ROUNDS);
        bench_report_speed("a socket with the same copies and checksums", "plain socket", BIG,
                           times, 0);
    }
    if (!run->has_small_cases)
        return;
    times =
        bench_compare((bench_task){send_burst}, (bench_task){use_socket, (void *)SERVE_BURST}, 3);
    bench_report("transfer 4 KiB, pipelined", BURST / times.subject / 1e3, "plain socket",
                 BURST / times.baseline / 1e3, "k/s", BENCH_AT_LEAST, 0);
    measure_latency();
    deliver(MEASURE_MEMORY);
    uint64_t overhead = bg_max(self.outcome.receipt, peak_memory() - self.memory_at_start);
    bench_report("transfer, peak memory beyond the bodies", (double)overhead / BG_MIB, "limit", 48,
                 "MiB", BENCH_AT_MOST, 1);
}

/* Both ends are fresh processes, because neither UCX nor CUDA survives a fork. */
static void run_scenario(const scenario *run, const char *key_file)
{
    int ends[2];
    bench_connect_over_tcp(ends);
    fflush(stdout);
    for (int is_sender = 0; is_sender < 2; is_sender++) {
        pid_t child = fork();
        BENCH_CHECK(child >= 0);
        if (child)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        self.socket = ends[is_sender];
        close(ends[!is_sender]);
        if (run->device.type == BARGE_DEVICE_CUDA && barge_gpu_count() == 0) {
            if (is_sender)
                bench_skip(run->name, "no GPU");
        } else {
            (is_sender ? run_sender : run_receiver)(run, key_file);
        }
        fflush(stdout);
        _exit(0);
    }
    close(ends[0]);
    close(ends[1]);
    for (int status; wait(&status) > 0;)
        BENCH_CHECK(status == 0);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"transfer 256 MiB over TCP", {.ucx_transports = "tcp"}, {BARGE_DEVICE_HOST}, 0.9, true},
        {"transfer 256 MiB, 4 lanes",
         {.ucx_transports = "tcp", .tcp_lanes = 4},
         {BARGE_DEVICE_HOST}},
        {"transfer 256 MiB on one host", {0}, {BARGE_DEVICE_HOST}, 0.9},
        {"transfer 256 MiB encrypted", {.encrypt = true}, {BARGE_DEVICE_HOST}},
        {"transfer 256 MiB encrypted, 4 lanes",
         {.encrypt = true, .tcp_lanes = 4},
         {BARGE_DEVICE_HOST}},
        {"transfer 256 MiB, test device", {.ucx_transports = "tcp"}, {BARGE_DEVICE_TEST}, 0.95},
        {"transfer 256 MiB, GPU", {.ucx_transports = "tcp"}, {BARGE_DEVICE_CUDA}, 0.9},
    };
    bench_init(argc, argv);
    bg_log_configure(BG_LOG_ERROR, BG_LOG_LOGFMT);
    char folder[] = "/tmp/barge-bench-XXXXXX", key_file[64];
    BENCH_CHECK(mkdtemp(folder) != NULL);
    snprintf(key_file, sizeof key_file, "%s/key", folder);
    BENCH_OK(bg_key_file_create(key_file, BG_KEY_REFUSE_EXISTING, &err));
    for (size_t i = 0; i < BG_COUNT_OF(scenarios); i++)
        if (bench_wanted(scenarios[i].name))
            run_scenario(&scenarios[i], key_file);
    unlink(key_file);
    rmdir(folder);
    return 0;
}
