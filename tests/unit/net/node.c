#include "tests/unit/net/node.h"

#include "base/log.h"

#include <ftw.h>
#include <poll.h>
#include <stdio.h>

#define MAX_NODES 32
#define MAX_LETTERS 8192

static node *nodes[MAX_NODES];
static size_t num_nodes;
static letter *letters[MAX_LETTERS];
static size_t num_letters;
static char folder[64];

const char *test_path(const char *file)
{
    static char paths[8][128];
    static size_t next;
    if (!folder[0]) {
        strcpy(folder, "/tmp/barge-net-XXXXXX");
        assert_non_null(mkdtemp(folder));
    }
    char *path = paths[next++ % BG_COUNT_OF(paths)];
    snprintf(path, sizeof *paths, "%s/%s", folder, file);
    return path;
}

/* `offset` is a multiple of 8. */
static void fill_body(uint64_t number, uint64_t offset, uint8_t *to, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += 8) {
        uint64_t word = (offset + at + 1) * 0x9e3779b97f4a7c15u + number;
        if (number >= COMPRESSIBLE)
            word = (offset + at) / 1000 + number;
        if (size - at >= 8)
            memcpy(to + at, &word, 8);
        else
            memcpy(to + at, &word, size - at);
    }
}

static bg_mapping make_slab(bg_device *device, uint64_t size)
{
    device = device ? device : bg_host();
    return (bg_mapping){device, size ? test_device_alloc(device, size) : NULL, size};
}

static void free_slab(void *slab)
{
    bg_mapping *place = slab;
    bg_pool_free(place->device, place->base);
    free(place);
}

static void free_place(node *self, bg_offer *offer)
{
    if (offer->user && !bg_net_forget_slab(self->net, offer->user, free_slab, offer->user))
        free_slab(offer->user);
    if (self->stalled == offer)
        self->stalled = NULL;
    if (self->held == offer)
        self->held = NULL;
}

static node *running;

void node_finish(node *self, bg_offer *offer)
{
    uint64_t number, size = offer->header.size;
    const bg_mapping *place = offer->user;
    assert_int_equal(offer->header.label.size, sizeof number);
    memcpy(&number, offer->header.label.data, sizeof number);
    assert_int_equal(offer->header.kind, 7);
    assert_memory_equal(offer->header.manifest.data, "manifest", 8);
    if (size) {
        uint8_t *expected = malloc(size), *got = test_download(place->device, place->base, size);
        fill_body(number, 0, expected, size);
        assert_true(memcmp(got, expected, size) == 0);
        free(expected);
        free(got);
    }
    assert_true(self->num_arrivals < MAX_ARRIVALS);
    self->arrivals[self->num_arrivals++] = number;
    free_place(self, offer);
    bg_offer_finish(offer, ~number);
}

static void on_arrived(bg_offer *offer)
{
    if (running->holds_arrivals)
        running->held = offer;
    else
        node_finish(running, offer);
}

static void on_withdrawn(bg_offer *offer)
{
    running->num_withdrawn++;
    free_place(running, offer);
}

void node_accept(node *self, bg_offer *offer)
{
    bg_mapping *place = offer->user = BG_NEW(bg_mapping);
    *place = make_slab(self->device, offer->header.size);
    if (self->stalled == offer)
        self->stalled = NULL;
    bg_offer_accept(offer, place->size ? (bg_place){place, place->base} : (bg_place){0});
}

static bool is_stalled(const node *self, bg_bytes sequence)
{
    const uint8_t *slash = memchr(sequence.data, '/', sequence.size);
    sequence.size = slash ? (size_t)(slash - sequence.data) : sequence.size;
    return self->stalled_sequence &&
           bg_bytes_equal(sequence, bg_text_bytes(self->stalled_sequence));
}

static void on_offered(void *owner, bg_offer *offer)
{
    node *self = owner;
    self->num_offered++;
    offer->arrived = on_arrived;
    offer->withdrawn = on_withdrawn;
    if (is_stalled(self, offer->header.sequence))
        self->stalled = offer;
    else
        node_accept(self, offer);
}

static void on_peer_changed(void *owner, const char *peer, bg_incarnation incarnation, bool is_up)
{
    node *self = owner;
    assert_true(peer[0] && incarnation);
    self->num_ups += is_up;
    self->num_downs += !is_up;
}

void node_revive(node *self)
{
    bg_net_events events = {.owner = self, .offered = on_offered, .peer_changed = on_peer_changed};
    assert_ok(bg_net_start(&self->loop, &self->config, &events, &self->net, &err));
    snprintf(self->address, sizeof self->address, "%s", bg_net_address(self->net));
    self->config.listen = self->address;
}

node *node_start(const char *name, bg_net_config config)
{
    static char key_files[MAX_NODES][128];
    bg_log_configure(getenv("BARGE_TEST_LOG") ? BG_LOG_DEBUG : BG_LOG_ERROR, BG_LOG_LOGFMT);
    assert_true(num_nodes < MAX_NODES);
    char *key_file = key_files[num_nodes];
    snprintf(key_file, sizeof *key_files, "%s",
             config.key_file ? config.key_file : test_path("key"));
    node *self = nodes[num_nodes++] = BG_NEW(node);
    assert_int_equal(uv_loop_init(&self->loop), 0);
    snprintf(self->name, sizeof self->name, "%s", name);
    config.name = self->name;
    config.listen = config.listen ? config.listen : "127.0.0.1:0";
    config.key_file = key_file;
    config.make_key = true;
    self->config = config;
    node_revive(self);
    return self;
}

static void on_stopped(void *owner)
{
    ((node *)owner)->net = NULL;
}

void node_stop(node *self)
{
    self->is_paused = self->holds_arrivals = false;
    if (self->held)
        node_finish(self, self->held);
    bg_net_stop(self->net, on_stopped);
    RUN_UNTIL(!self->net);
}

void node_cut(node *self)
{
    running = self;
    BG_LIST_EACH (peer, &self->net->peers.all, bg_peer, in_peers)
        if (peer->link)
            bg_peer_link_end(peer->link, "the test cut it");
}

void node_kill(node *self)
{
    node_cut(self);
    node_stop(self);
}

void node_add(node *self, const node *peer)
{
    assert_ok(bg_net_add_peer(self->net, peer->name, peer->address, &err));
}

bg_peer_info node_sees(const node *self, const char *peer)
{
    bg_peer_info info = {.problem = ""};
    bg_net_find_peer(self->net, peer, &info);
    return info;
}

bg_peer_session *node_session(const node *self, const char *peer)
{
    return bg_peer_session_of(bg_peer_find(&self->net->peers, peer));
}

void node_link(node *from, node *to)
{
    node_add(from, to);
    RUN_UNTIL(node_sees(from, to->name).is_up && node_sees(to, from->name).is_up);
}

static barge_status read_disk(void *file, uint64_t offset, void *to, uint64_t size,
                              barge_error *err)
{
    const letter *mail = file;
    if (mail->disk_fails && offset)
        return bg_fail(err, BARGE_DATA_LOST, "the disk is damaged");
    fill_body(mail->number, offset, to, size);
    return BARGE_OK;
}

static bg_body pin(bg_transfer *transfer)
{
    letter *mail = BG_CONTAINER(transfer, letter, transfer);
    assert_int_equal(mail->pins++, 0);
    if (mail->is_on_disk)
        return (bg_body){.read = read_disk, .file = mail};
    return (bg_body){{&mail->slab, mail->slab.base}};
}

static void unpin(bg_transfer *transfer)
{
    assert_int_equal(--BG_CONTAINER(transfer, letter, transfer)->pins, 0);
}

static void on_done(bg_transfer *transfer, const bg_outcome *outcome)
{
    letter *mail = BG_CONTAINER(transfer, letter, transfer);
    assert_int_equal(mail->pins, 0);
    mail->times_done++;
    mail->outcome = *outcome;
}

letter *letter_make(const char *sequence, uint64_t number, uint64_t size, bg_device *device)
{
    assert_true(num_letters < MAX_LETTERS);
    letter *mail = letters[num_letters++] = BG_NEW(letter);
    mail->number = number;
    mail->slab = make_slab(device, size);
    if (size) {
        uint8_t *body = malloc(size);
        fill_body(number, 0, body, size);
        assert_ok(bg_copy(mail->slab.device, mail->slab.base, bg_host(), body, size, &err));
        free(body);
    }
    mail->transfer = (bg_transfer){
        .header = {7, bg_text_bytes(sequence), BG_KEY(mail->number), bg_text_bytes("manifest"),
                   size, mail->slab.device->id},
        .deadline = bg_after(60 * BG_SECOND),
        .pin = pin,
        .unpin = unpin,
        .done = on_done,
    };
    return mail;
}

letter *letter_send(node *from, const node *to, letter *mail)
{
    if (to)
        mail->transfer.peer = to->name;
    bg_transfer_send(from->net, &mail->transfer);
    assert_int_equal(mail->times_done, 0);
    return mail;
}

void assert_delivered(letter *mail)
{
    RUN_UNTIL(mail->times_done);
    if (mail->outcome.error.status != BARGE_OK)
        fail_msg("letter %d failed: %s", (int)mail->number, mail->outcome.error.message);
    assert_int_equal(mail->times_done, 1);
    assert_int_equal(mail->outcome.receipt, ~mail->number);
    assert_false(mail->outcome.in_doubt);
}

void assert_failed(letter *mail, barge_status status, const char *words)
{
    RUN_UNTIL(mail->times_done);
    assert_int_equal(mail->times_done, 1);
    assert_fails(bg_error_copy(&err, &mail->outcome.error), status, words);
    mail->times_done = 0;
}

void nodes_turn(bg_time limit, const char *awaited)
{
    if (bg_now() > limit)
        fail_msg("waited in vain for %s", awaited);
    struct pollfd watched[MAX_NODES];
    int pause = 1;
    for (size_t i = 0; i < num_nodes; i++) {
        running = nodes[i];
        watched[i] = (struct pollfd){-1, POLLIN};
        if (running->is_paused || !uv_run(&running->loop, UV_RUN_NOWAIT))
            continue;
        watched[i].fd = uv_backend_fd(&running->loop);
        pause &= uv_backend_timeout(&running->loop) != 0;
    }
    poll(watched, num_nodes, pause);
}

void nodes_run_for(bg_time span)
{
    bg_time end = bg_after(span);
    RUN_UNTIL(bg_now() >= end);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    (void)facts, (void)type, (void)place;
    return remove(path);
}

int nodes_teardown(void **state)
{
    (void)state;
    for (size_t i = 0; i < num_nodes; i++)
        nodes[i]->is_paused = false;
    for (size_t i = 0; i < num_nodes; i++)
        if (nodes[i]->net)
            node_stop(nodes[i]);
    bool is_clean = true;
    for (; num_nodes; num_nodes--) {
        is_clean &= bg_loop_close(&nodes[num_nodes - 1]->loop);
        free(nodes[num_nodes - 1]);
    }
    for (; num_letters; num_letters--) {
        letter *mail = letters[num_letters - 1];
        bg_transfer_release(&mail->transfer);
        bg_pool_free(mail->slab.device, mail->slab.base);
        free(mail);
    }
    if (folder[0])
        nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    folder[0] = 0;
    return !is_clean;
}
