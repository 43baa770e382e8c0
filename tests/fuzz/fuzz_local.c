/* The local protocol, against a daemon inside this process. An input is one client's requests, each
 * a type, an id and a payload. Once the client has gone, the daemon holds nothing for it. */
#include "tests/fuzz/fuzz.h"

#include "base/checked.h"
#include "daemon/daemon.h"
#include "ipc/socket.h"
#include "pack/plan.h"
#include "settings/load.h"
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
    char *key = bg_duplicate_text(node.service.settings.key_file);
    bg_daemon_destroy(&node, false, NULL);
    unlink(key);
    *strrchr(key, '/') = '\0';
    rmdir(key);
    rmdir(folder);
    free(key);
}

static void start(void)
{
    if (node.service.loop)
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
static void settle(bg_framer *client)
{
    for (int quiet = 0; quiet < 3; quiet = loop.active_reqs.count ? 0 : quiet + 1) {
        bg_framer_flush(client);
        uv_run(&loop, UV_RUN_NOWAIT);
        while (bg_framer_read(client))
            for (bg_frame frame; bg_framer_take(client, &frame);)
                continue;
    }
}

static void play(bg_framer *client, bg_framer *holder, bg_reader *in)
{
    uint8_t type = bg_get_u8(in), id = bg_get_u8(in);
    uint16_t size;
    bg_get_into(in, &size, sizeof size);
    bg_bytes payload = bg_get_raw(in, size);
    /* A new peer would be dialled, at whatever address the input holds. */
    if (in->failed || type == BG_MESSAGE_ADD_PEER)
        return;
    bg_framer *framer = type >= BG_MESSAGE_RELEASE && type <= BG_MESSAGE_RETIRED ? holder : client;
    int fd = type == BG_MESSAGE_PACK ? fcntl(exported.fd, F_DUPFD_CLOEXEC, 0) : -1;
    bg_put_raw(bg_framer_begin(framer, type, id), payload.data, payload.size);
    bg_framer_end(framer, &fd, fd >= 0);
    bg_framer_flush(holder);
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
    bg_framer client = {.fd = session[0]}, holder = {.fd = leases[0]};
    bg_session_accept(&node.sessions, session[1]);
    bg_codec hello = {.out = bg_framer_begin(&client, BG_MESSAGE_HELLO, BG_GREETING_ID)};
    bg_code_greeting(hello, &BG_OWN_GREETING, false);
    bg_framer_end(&client, &leases[1], 1);
    settle(&client);
    for (bg_reader in = bg_read((bg_bytes){data, size}); in.left && !in.failed;)
        play(&client, &holder, &in);
    bg_framer_free(&client);
    bg_framer_free(&holder);
    settle(&client);
    BG_ASSERT(!node.sessions.all.count && !node.sessions.holders.all.count &&
              !node.sessions.holders.num_leases);
    if (!node.commits.lines.count)
        bg_names_clear(&node.service.names);
    node.service.state = BG_SERVING;
    return 0;
}

static void add_request(bg_writer *seed, bg_message type, uint8_t id, bg_arguments args)
{
    bg_writer payload = {0};
    bg_code_arguments((bg_codec){.out = &payload}, type, &args);
    bg_put_u8(seed, type);
    bg_put_u8(seed, id);
    bg_put_raw(seed, &(uint16_t){(uint16_t)payload.size}, sizeof(uint16_t));
    bg_put_raw(seed, payload.data, payload.size);
    bg_writer_free(&payload);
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

static void add_send(bg_writer *seed, uint8_t id, bg_send_request send)
{
    send.timeout = BG_SECOND;
    send.name = "t";
    send.wants_ticket = true;
    send.destinations = (bg_text_list){.count = 1, .items = (const char *[]){"node"}};
    add_request(seed, send.lease ? BG_MESSAGE_COMMIT : BG_MESSAGE_SEND_INLINE, id,
                (bg_arguments){.send = send});
}

/* The second block is left out if it is empty. */
static void add_reserve(bg_writer *seed, uint8_t id, uint64_t first, uint64_t second)
{
    bg_writer blocks = {0};
    bg_put_block_request(&blocks, &(bg_block_request){.size = first});
    if (second)
        bg_put_block_request(&blocks, &(bg_block_request){.size = second});
    add_request(seed, BG_MESSAGE_RESERVE, id,
                (bg_arguments){.reserve = {.timeout = BG_SECOND, .blocks = bg_written(&blocks)}});
    bg_writer_free(&blocks);
}

static void add_fetch(bg_writer *seed, bg_fetch_mode mode, barge_selection selection)
{
    bg_fetch_request fetch = {
        .timeout = BG_SECOND, .mode = mode, .name = "t", .selection = selection};
    add_request(seed, BG_MESSAGE_FETCH, 7, (bg_arguments){.fetch = fetch});
}

static void add_fetch_many(bg_writer *seed)
{
    BG_SCOPED(bg_writer_free) bg_writer fetch = {0}, fetches = {0};
    bg_put_fetch_request(&fetch, &(bg_fetch_request){.name = "t"});
    for (int i = 0; i < 2; i++)
        bg_put_bytes(&fetches, bg_written(&fetch));
    add_request(seed, BG_MESSAGE_FETCH_MANY, 40, (bg_arguments){.fetches = bg_written(&fetches)});
}

static void add_host_sends(bg_writer *seed)
{
    static _Alignas(BG_ALIGNMENT) uint8_t values[ROWS * sizeof(int64_t)], body[sizeof values];
    bg_source source = {bg_host()};
    bg_plan *plan;
    bg_writer manifest = {0};
    describe(&source, values);
    BG_ASSERT(!bg_plan_create(&source, &plan, NULL) && bg_plan_size(plan) == sizeof body &&
              !bg_plan_run(plan, bg_host(), body, &manifest, NULL));
    add_send(seed, 2,
             (bg_send_request){.manifest = bg_written(&manifest), .body = {body, sizeof body}});
    add_reserve(seed, 3, sizeof body, 0);
    add_request(seed, BG_MESSAGE_SEND_EARLY, 3,
                (bg_arguments){.send = {.name = "t", .manifest = bg_written(&manifest)}});
    add_request(seed, BG_MESSAGE_PACKED, 3, (bg_arguments){.size = 1});
    add_send(seed, 4, (bg_send_request){.manifest = bg_written(&manifest), .lease = 3});
    bg_writer_free(&manifest);
    bg_plan_free(plan);
    bg_source_free(&source);
}

static void add_device_send(bg_writer *seed)
{
    bg_source source = {allocation.device};
    bg_writer shares = {0}, description = {0};
    describe(&source, allocation.base);
    bg_put_share(&shares, &exported);
    bg_put_source(&description, &source, &allocation, 1);
    bg_pack_request pack = {.timeout = BG_SECOND,
                            .validates_fully = true,
                            .num_shares = 1,
                            .shares = bg_written(&shares),
                            .source = bg_written(&description)};
    memcpy(pack.source_uuid, allocation.device->uuid, BG_UUID_SIZE);
    add_request(seed, BG_MESSAGE_PACK, 5, (bg_arguments){.pack = pack});
    add_send(seed, 6, (bg_send_request){.lease = 5});
    bg_writer_free(&shares);
    bg_writer_free(&description);
    bg_source_free(&source);
}

/* A reservation takes all that two tables leave of the 4 MiB, so that rows must be read out. */
static void add_readout(bg_writer *seed)
{
    add_host_sends(seed);
    add_reserve(seed, 5, BG_SLAB_STEP, BG_SLAB_STEP - 2 * ROWS * sizeof(int64_t));
    add_fetch(seed, BG_FETCH_RECV, (barge_selection){.has_rows = true, .row_stop = 9});
    add_request(seed, BG_MESSAGE_READ, 8,
                (bg_arguments){.target = 7, .size = ROWS * sizeof(int64_t)});
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    start();
    bg_writer seed = {0};
    add_host_sends(&seed);
    add_fetch_many(&seed);
    emit(seed.data, seed.size);
    seed.size = 0;
    add_readout(&seed);
    emit(seed.data, seed.size);
    for (bg_fetch_mode mode = BG_FETCH_GET; mode <= BG_FETCH_ACK; mode++) {
        seed.size = 0;
        (mode == BG_FETCH_RECV ? add_device_send : add_host_sends)(&seed);
        add_fetch(&seed, mode,
                  (barge_selection){(const char *[]){"n"}, 1, mode != BG_FETCH_GET, 3, 9});
        for (bg_message type = BG_MESSAGE_DROP; type <= BG_MESSAGE_PEERS; type++)
            add_request(&seed, type, 8, (bg_arguments){.name = "t", .version = 1});
        add_request(&seed, BG_MESSAGE_BE_PRESENT, 40, (bg_arguments){.name = "p"});
        add_request(&seed, BG_MESSAGE_FIND_PRESENT, 41, (bg_arguments){.name = "p"});
        for (uint64_t ticket = 0; ticket <= 6; ticket += 6)
            add_request(&seed, BG_MESSAGE_PROGRESS, 42,
                        (bg_arguments){.target = ticket, .name = "t"});
        add_request(&seed, BG_MESSAGE_MAP_MARKS, 30, (bg_arguments){0});
        add_request(&seed, BG_MESSAGE_LIST, 31,
                    (bg_arguments){.name = "t", .is_prefix = true, .is_everywhere = true});
        add_request(&seed, BG_MESSAGE_LIST_SHUFFLES, 32, (bg_arguments){.name = "t"});
        add_request(&seed, BG_MESSAGE_ACK, 9, (bg_arguments){.target = 7});
        add_request(&seed, BG_MESSAGE_CONFIRM, 7, (bg_arguments){0});
        add_request(&seed, BG_MESSAGE_RELEASE, 7, (bg_arguments){0});
        emit(seed.data, seed.size);
    }
    bg_writer_free(&seed);
}
