/* The local protocol, against a daemon inside this process. An input is one client's requests, each
 * a type, an id and a payload. Once the client has gone, the daemon holds nothing for it. */
#include "tests/fuzz/fuzz.h"

#include "base/checked.h"
#include "daemon/session.h"
#include "ipc/socket.h"
#include "pack/plan.h"
#include "wire/report.h"
#include "wire/source.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define ROWS 64

static uv_loop_t loop;
static bg_daemon node;
static char folder[] = "/tmp/barge-fuzz-XXXXXX";
/* The client's own device memory, which every PACK request exports. */
static bg_mapping allocation;
static bg_share exported;

static void stop(void)
{
    bg_daemon_stop(&node);
    bg_loop_close(&loop);
    char *key = bg_duplicate_text(node.settings.key_file);
    bg_daemon_destroy(&node, false, NULL);
    unlink(key);
    *strrchr(key, '/') = '\0';
    rmdir(key);
    rmdir(folder);
    free(key);
}

static void start(void)
{
    if (node.loop)
        return;
    BG_ASSERT(mkdtemp(folder) && setenv("XDG_RUNTIME_DIR", folder, 1) == 0);
    char *flags[] = {"barged",        "--name",      "node",         "--listen", "127.0.0.1:0",
                     "--host-memory", "4M",          "--gpu-memory", "4M",       "--test-device",
                     "yes",           "--spill-dir", "none"};
    char socket[64];
    snprintf(socket, sizeof socket, "%s/socket", folder);
    setenv("BARGE_SOCKET", socket, 1);
    bg_settings settings;
    bg_device *device;
    bg_log_configure(BG_LOG_ERROR, BG_LOG_LOGFMT);
    BG_ASSERT(bg_settings_load(BG_COUNT_OF(flags), flags, &settings, NULL) == BARGE_OK);
    BG_ASSERT(uv_loop_init(&loop) == 0 && bg_daemon_start(&node, &loop, &settings, NULL) == 0);
    BG_ASSERT(bg_device_open((barge_device){BARGE_DEVICE_TEST}, &device, NULL) == BARGE_OK);
    BG_ASSERT(bg_slab_create(device, BG_SLAB_STEP, BG_SHARE_IPC, &allocation, &exported, NULL) ==
              0);
    atexit(stop);
}

/* Runs the daemon until it has no job left, and throws its replies away. */
static void settle(bg_channel *client)
{
    for (int quiet = 0; quiet < 3; quiet = loop.active_reqs.count ? 0 : quiet + 1) {
        bg_channel_flush(client);
        uv_run(&loop, UV_RUN_NOWAIT);
        while (bg_channel_read(client))
            for (bg_frame frame; bg_channel_take(client, &frame);)
                continue;
    }
}

static void play(bg_channel *client, bg_channel *holder, bg_reader *in)
{
    uint8_t type = bg_get_u8(in), id = bg_get_u8(in);
    bg_bytes payload = bg_get_raw(in, bg_get_u16(in));
    /* A new peer would be dialled, at whatever address the input holds. */
    if (in->failed || type == BG_MESSAGE_ADD_PEER)
        return;
    bg_channel *channel =
        type >= BG_MESSAGE_RELEASE && type <= BG_MESSAGE_RETIRED ? holder : client;
    int fd = type == BG_MESSAGE_PACK ? fcntl(exported.fd, F_DUPFD_CLOEXEC, 0) : -1;
    bg_put_raw(bg_channel_begin(channel, type, id), payload.data, payload.size);
    bg_channel_end(channel, &fd, fd >= 0);
    bg_channel_flush(holder);
    settle(client);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    start();
    barge_report *report = NULL;
    bg_report_parse((bg_bytes){data, size}, &report, NULL);
    barge_report_free(report);

    int session[2], leases[2];
    BG_ASSERT(socketpair(AF_UNIX, SOCK_STREAM, 0, session) == 0);
    BG_ASSERT(socketpair(AF_UNIX, SOCK_STREAM, 0, leases) == 0);
    bg_channel client = {.fd = session[0]}, holder = {.fd = leases[0]};
    bg_session_accept(&node, session[1]);
    bg_put_greeting(bg_channel_begin(&client, BG_MESSAGE_HELLO, BG_GREETING_ID));
    bg_channel_end(&client, &leases[1], 1);
    settle(&client);
    for (bg_reader in = bg_read((bg_bytes){data, size}); in.left && !in.failed;)
        play(&client, &holder, &in);
    bg_channel_free(&client);
    bg_channel_free(&holder);
    settle(&client);
    BG_ASSERT(!node.sessions.count && !node.holders.count && !node.num_leases);
    if (!node.late_sends.count)
        bg_names_clear(&node.names);
    node.state = BG_SERVING;
    return 0;
}

static void add_request(bg_writer *seed, bg_message type, uint8_t id, bg_writer *payload)
{
    bg_put_u8(seed, type);
    bg_put_u8(seed, id);
    bg_put_u16(seed, (uint16_t)payload->size);
    bg_put_raw(seed, payload->data, payload->size);
    payload->size = 0;
}

static void describe(bg_source *source, const uint8_t *values)
{
    BG_ASSERT(!bg_schema_open_field(&source->fields, &(bg_field_spec){"", "+s"}, NULL) &&
              !bg_schema_open_field(&source->fields, &(bg_field_spec){"n", "l"}, NULL) &&
              !bg_schema_close_field(&source->fields, NULL) &&
              !bg_schema_close_field(&source->fields, NULL));
    bg_buffer buffers[] = {{0}, {values, ROWS * sizeof(int64_t)}};
    for (uint32_t count = 1; count <= 2; count++)
        BG_ASSERT(!bg_source_add_array(source, &(bg_array){ROWS, .num_buffers = count}, buffers,
                                       NULL, NULL));
}

static void put_send(bg_writer *payload)
{
    bg_put_send_request(payload, &(bg_send_request){BG_SECOND, "t", .wants_ticket = true});
    bg_put_text_list(payload, (const char *[]){"node"}, 1);
}

static void add_host_sends(bg_writer *seed, bg_writer *payload)
{
    static _Alignas(BG_ALIGNMENT) uint8_t values[ROWS * sizeof(int64_t)], body[sizeof values];
    bg_source source = {bg_host()};
    bg_plan *plan;
    bg_writer manifest = {0};
    describe(&source, values);
    BG_ASSERT(!bg_plan_create(&source, &plan, NULL) && bg_plan_size(plan) == sizeof body &&
              !bg_plan_run(plan, bg_host(), body, &manifest, NULL));
    put_send(payload);
    bg_put_bytes(payload, bg_written(&manifest));
    bg_put_bytes(payload, (bg_bytes){body, sizeof body});
    add_request(seed, BG_MESSAGE_SEND_INLINE, 2, payload);
    bg_put_room_request(payload, &(bg_room_request){BG_SECOND});
    bg_put_u64(payload, sizeof body);
    add_request(seed, BG_MESSAGE_RESERVE, 3, payload);
    put_send(payload);
    bg_put_u64(payload, 3);
    bg_put_bytes(payload, bg_written(&manifest));
    add_request(seed, BG_MESSAGE_COMMIT, 4, payload);
    bg_writer_free(&manifest);
    bg_plan_free(plan);
    bg_source_free(&source);
}

static void add_device_send(bg_writer *seed, bg_writer *payload)
{
    bg_source source = {allocation.device};
    describe(&source, allocation.base);
    bg_put_room_request(payload, &(bg_room_request){BG_SECOND});
    bg_put_raw(payload, allocation.device->uuid, BG_UUID_SIZE);
    bg_put_u8(payload, true);
    bg_put_u32(payload, 1);
    bg_put_share(payload, &exported);
    bg_put_source(payload, &source, &allocation, 1);
    add_request(seed, BG_MESSAGE_PACK, 5, payload);
    put_send(payload);
    bg_put_u64(payload, 5);
    bg_put_bytes(payload, (bg_bytes){0});
    add_request(seed, BG_MESSAGE_COMMIT, 6, payload);
    bg_source_free(&source);
}

/* Reservations take all that two tables leave of the 4 MiB, so that rows must be read out. */
static void add_readout(bg_writer *seed, bg_writer *payload)
{
    add_host_sends(seed, payload);
    for (uint8_t i = 0; i < 2; i++) {
        bg_put_room_request(payload, &(bg_room_request){BG_SECOND});
        bg_put_u64(payload, BG_SLAB_STEP - (i ? 2 * ROWS * sizeof(int64_t) : 0));
        add_request(seed, BG_MESSAGE_RESERVE, 5 + i, payload);
    }
    barge_selection rows = {.has_rows = true, .row_stop = 9};
    bg_put_fetch_request(payload,
                         &(bg_fetch_request){BG_SECOND, BG_FETCH_RECV, "t", .selection = rows});
    add_request(seed, BG_MESSAGE_FETCH, 7, payload);
    bg_put_u64(payload, 7);
    bg_put_u64(payload, 0);
    bg_put_u64(payload, ROWS * sizeof(int64_t));
    add_request(seed, BG_MESSAGE_READ, 8, payload);
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    start();
    bg_writer seed = {0}, payload = {0};
    add_readout(&seed, &payload);
    emit(seed.data, seed.size);
    for (bg_fetch_mode mode = BG_FETCH_GET; mode <= BG_FETCH_ACK; mode++) {
        seed.size = 0;
        (mode == BG_FETCH_RECV ? add_device_send : add_host_sends)(&seed, &payload);
        barge_selection part = {(const char *[]){"n"}, 1, mode != BG_FETCH_GET, 3, 9};
        bg_put_fetch_request(&payload,
                             &(bg_fetch_request){BG_SECOND, mode, "t", .selection = part});
        add_request(&seed, BG_MESSAGE_FETCH, 7, &payload);
        for (bg_message type = BG_MESSAGE_DROP; type <= BG_MESSAGE_PEERS; type++) {
            bg_put_text(&payload, "t");
            bg_put_u64(&payload, 1);
            add_request(&seed, type, 8, &payload);
        }
        bg_put_u64(&payload, 7);
        add_request(&seed, BG_MESSAGE_ACK, 9, &payload);
        add_request(&seed, BG_MESSAGE_CONFIRM, 7, &payload);
        add_request(&seed, BG_MESSAGE_RELEASE, 7, &payload);
        emit(seed.data, seed.size);
    }
    bg_writer_free(&seed);
    bg_writer_free(&payload);
}
