/* Fetches a body. A chunk is asked for only once it has a place to land, so
 * nothing ever waits in UCX or in the link. */
#include "base/checksum.h"
#include "net/transfer/compress.h"
#include "net/transfer/inbox.h"
#include "pack/program.h"

/* Chunks on their way. They overlap a body's stages, and bound how long other bodies wait. */
#define BODY_WINDOW 6
/* On a direct path the channel limits what flows at once. The window is wider there, so that the
 * channel's thread does not run out of chunks while either daemon's loop is busy. */
#define DIRECT_BODY_WINDOW 16
#define LANE_WINDOW 8
#define WIDEST_BODY_WINDOW 32
/* A released sender breaks the link at 64 chunks, among which it counts some that have landed. */
#define LINK_WINDOW 48
#define LINK_STAGED_WINDOW 10
/* Large bodies cannot fill the link's windows, so small ones never wait for them; nor the reverse.
 */
#define LINE_WINDOW 44
#define LINE_STAGED_WINDOW 8

/* Such a body keeps off the lanes, where larger ones go. */
#define URGENT_BODY (2 * BG_MIB)
/* Such a body takes long enough to repay opening lanes. */
#define LARGE_BODY (8 * BG_MIB)
/* On the link itself, where every other message waits behind it. */
#define LINK_CHUNK (256 * BG_KIB)
/* After a compressed chunk is refused. Whatever damaged it might do so to each new try. */
#define PLAIN_TIME (60 * BG_SECOND)

typedef struct incoming_chunk {
    bg_incoming *incoming;
    bg_receiving *receiving;
    uint64_t offset, size;
    bg_compression codec; /* that it may come in */
    bool counts_as_staged, needs_check, needs_upload, is_damaged;
    bg_link in_asked;
    bg_gauge_mark asked;
    bg_lane *lane; /* that it is expected on; NULL for the link */
    bg_chunk carried;
    bg_stage stage;
    bg_job job;
} incoming_chunk;

static void on_carried(bg_chunk *carried);

static bg_compression next_codec(const bg_incoming *incoming)
{
    const bg_intake *intake = incoming->receiving->intake;
    if (intake->plain_until && bg_now() < intake->plain_until)
        return BG_COMPRESSION_OFF;
    return incoming->compression == BG_COMPRESSION_AUTO
               ? bg_gauge_choose(&intake->gauge, bg_gauge_workers())
               : incoming->compression;
}

/* Such a body asks for little at a time, so that little is on its way plain when that changes. */
static bool may_be_compressed(const bg_incoming *incoming)
{
    return incoming->compression == BG_COMPRESSION_AUTO
               ? bg_gauge_expects_gain(&incoming->receiving->intake->gauge, bg_gauge_workers())
               : bg_is_codec(incoming->compression);
}

static bool is_urgent(const bg_incoming *incoming)
{
    return incoming->offer.header.size <= URGENT_BODY;
}

static bg_pull_line *line_of(bg_receiving *receiving, const bg_incoming *incoming)
{
    return is_urgent(incoming) ? &receiving->small : &receiving->large;
}

static bool may_take_lanes(const bg_incoming *incoming)
{
    return incoming->by_socket && !is_urgent(incoming);
}

static size_t count_lanes(const bg_incoming *incoming)
{
    return may_take_lanes(incoming)
               ? bg_lanes_count_ready(incoming->receiving->carrier, incoming->by_ucx)
               : 0;
}

static size_t window_of(const bg_incoming *incoming)
{
    size_t lanes = count_lanes(incoming);
    if (incoming->is_staged || may_be_compressed(incoming) || !(incoming->by_ucx || lanes))
        return BODY_WINDOW;
    return bg_min(bg_max(DIRECT_BODY_WINDOW, lanes * LANE_WINDOW), WIDEST_BODY_WINDOW);
}

static uint64_t next_chunk_size(const bg_incoming *incoming, bg_compression codec)
{
    if (!incoming->by_ucx && !count_lanes(incoming))
        return LINK_CHUNK;
    bool is_small = bg_is_codec(codec) || may_be_compressed(incoming);
    return is_small ? bg_min(incoming->chunk_size, BG_PEER_MAX_STAGED) : incoming->chunk_size;
}

static bool is_compressed(const incoming_chunk *chunk)
{
    return chunk->carried.size < chunk->size;
}

static incoming_chunk *make_chunk(bg_incoming *incoming, uint64_t size, bg_compression codec)
{
    bg_receiving *receiving = incoming->receiving;
    incoming_chunk *chunk = BG_NEW(incoming_chunk);
    *chunk = (incoming_chunk){
        .incoming = incoming,
        .receiving = receiving,
        .offset = incoming->pulled,
        .size = size,
        .codec = codec,
        .counts_as_staged = incoming->is_staged || bg_is_codec(codec),
        .carried = {.header.number = ++receiving->last_chunk, .size = size, .done = on_carried}};
    chunk->needs_upload = incoming->is_staged && !bg_is_host(incoming->place.slab->device);
    receiving->link->num_references++;
    line_of(receiving, incoming)->num_chunks++;
    line_of(receiving, incoming)->num_staged += chunk->counts_as_staged;
    incoming->num_chunks++;
    incoming->pulled += size;
    return chunk;
}

static void retire(incoming_chunk *chunk, bool has_landed)
{
    bg_incoming *incoming = chunk->incoming;
    bg_receiving *receiving = chunk->receiving;
    incoming->landed += has_landed ? chunk->size : 0;
    incoming->num_chunks--;
    line_of(receiving, incoming)->num_chunks--;
    line_of(receiving, incoming)->num_staged -= chunk->counts_as_staged;
    bg_list_remove(&chunk->in_asked);
    bg_stage_release(&chunk->stage);
    free(chunk);
    bg_incoming_advanced(incoming);
    bg_pull_soon(receiving);
    bg_peer_link_release(receiving->link);
}

/* On a worker. The place does not change while it has chunks. */
static void land(bg_job *job)
{
    incoming_chunk *chunk = BG_CONTAINER(job, incoming_chunk, job);
    const bg_chunk *carried = &chunk->carried;
    const bg_place *place = &chunk->incoming->place;
    uint8_t *to = place->data + chunk->offset;
    barge_error *err = &chunk->stage.error;
    if (is_compressed(chunk))
        bg_decompress(bg_bytes_at(carried->data, carried->size), carried->header.checksum,
                      chunk->needs_upload ? carried->data : to, chunk->size, err);
    else if (chunk->needs_check &&
             bg_checksum(carried->data, carried->size) != carried->header.checksum)
        bg_error_set(err, BARGE_INVALID_INPUT, "it failed its checksum");
    chunk->is_damaged = err->status != BARGE_OK;
    if (chunk->needs_upload && !chunk->is_damaged)
        bg_copy(place->slab->device, to, bg_host(), carried->data, chunk->size, err);
}

static void after_landing(bg_job *job)
{
    incoming_chunk *chunk = BG_CONTAINER(job, incoming_chunk, job);
    bool has_failed = chunk->stage.error.status != BARGE_OK;
    bg_intake *intake = chunk->receiving->intake;
    if (is_compressed(chunk) && chunk->is_damaged) {
        intake->plain_until = bg_after(PLAIN_TIME);
    } else if (is_compressed(chunk)) {
        intake->compressed.before += chunk->size;
        intake->compressed.after += chunk->carried.size;
    }
    if (chunk->is_damaged)
        bg_peer_link_break(chunk->receiving->link, "a chunk from it was refused: %.300s",
                           chunk->stage.error.message);
    else if (has_failed)
        bg_incoming_fail(chunk->incoming, &chunk->stage.error);
    retire(chunk, !has_failed);
}

static void received(incoming_chunk *chunk)
{
    if (chunk->in_asked.list && chunk->incoming->compression != BG_COMPRESSION_OFF)
        bg_gauge_arrived(&chunk->receiving->intake->gauge, chunk->asked, chunk->carried.size,
                         is_compressed(chunk), bg_now());
    bg_list_remove(&chunk->in_asked);
    if ((chunk->incoming->is_staged || is_compressed(chunk)) && !chunk->incoming->is_withdrawn)
        bg_job_start(chunk->receiving->link->self->loop, &chunk->job, land, after_landing);
    else
        retire(chunk, true);
}

static void on_carried(bg_chunk *carried)
{
    incoming_chunk *chunk = BG_CONTAINER(carried, incoming_chunk, carried);
    bg_carrier_account(chunk->receiving->carrier, carried);
    if (carried->has_moved)
        received(chunk);
    else
        retire(chunk, false);
}

static void ask(incoming_chunk *chunk)
{
    bg_incoming *incoming = chunk->incoming;
    bg_receiving *receiving = chunk->receiving;
    chunk->carried.is_urgent = is_urgent(incoming);
    chunk->carried.is_of_large_table =
        !chunk->counts_as_staged && incoming->offer.header.size >= BG_STREAMING_SIZE;
    chunk->needs_check = incoming->is_staged;
    bg_gauge *gauge = &receiving->intake->gauge;
    chunk->asked = bg_gauge_asked(gauge, chunk->size, bg_is_codec(chunk->codec), bg_now());
    bg_list_append(&receiving->asked, &chunk->in_asked);
    bg_carrier *carrier = receiving->carrier;
    uint64_t lane = may_take_lanes(incoming) ? bg_lanes_choose(carrier, incoming->by_ucx) : 0;
    if (lane || incoming->by_ucx) {
        chunk->lane = lane ? bg_lanes_find(carrier, lane, true) : carrier->channel.handle;
        bg_lane_expect(chunk->lane, &chunk->carried);
    }
    bg_peer_pull pull = {.chunk = chunk->carried.header.number,
                         .offset = chunk->offset,
                         .size = chunk->size,
                         .by_ucx = incoming->by_ucx,
                         .is_staged = incoming->is_staged,
                         .codec = chunk->codec,
                         .lane = lane,
                         .link_rate =
                             incoming->compression == BG_COMPRESSION_AUTO ? gauge->rate : 0};
    BG_LINK_SEND(receiving->link, BG_PEER_PULL, .subject = incoming->try_number, .pull = pull);
}

static void on_staged(bg_stage *stage)
{
    incoming_chunk *chunk = BG_CONTAINER(stage, incoming_chunk, stage);
    if (chunk->needs_upload) {
        chunk->carried.data = stage->data;
        chunk->carried.slab = stage->slab;
    }
    if (bg_is_codec(chunk->codec))
        chunk->carried.spare = stage->data;
    if (!stage->data)
        bg_incoming_fail(chunk->incoming, &stage->error);
    if (chunk->incoming->is_withdrawn)
        retire(chunk, false);
    else
        ask(chunk);
}

static void register_place(bg_job *job)
{
    incoming_chunk *chunk = BG_CONTAINER(job, incoming_chunk, job);
    bg_ucx_register(chunk->receiving->carrier->all->ucx, chunk->incoming->place.slab);
}

static void after_registering(bg_job *job)
{
    retire(BG_CONTAINER(job, incoming_chunk, job), false);
}

/* The job counts as a chunk of no bytes, so that the offer cannot be withdrawn from its owner, and
 * its slab freed, while UCX registers that slab. */
void bg_pull_register(bg_incoming *incoming)
{
    bg_job_start(incoming->receiving->link->self->loop,
                 &make_chunk(incoming, 0, BG_COMPRESSION_OFF)->job, register_place,
                 after_registering);
}

size_t bg_pull_count_chunks(const bg_receiving *receiving)
{
    return receiving->small.num_chunks + receiving->large.num_chunks;
}

static bool has_bodies(const bg_pull_line *line)
{
    return line->pulling.count || line->awaiting_stage.count;
}

bool bg_pull_has_bodies(const bg_receiving *receiving)
{
    return has_bodies(&receiving->small) || has_bodies(&receiving->large) ||
           receiving->awaiting_path.count;
}

static void move_to(bg_list *list, bg_incoming *incoming)
{
    bg_list_remove(&incoming->in_line);
    bg_list_append(list, &incoming->in_line);
}

/* False if it has failed, or must wait. */
static bool find_path(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    barge_error err;
    if (incoming->num_chunks)
        return false;
    if (receiving->carrier->channel.yield == BG_YIELD_NO &&
        bg_path_choose(incoming, &err) != BARGE_OK) {
        bg_incoming_fail(incoming, &err);
        return false;
    }
    if (incoming->chunk_size)
        bg_list_append(&receiving->begun, &incoming->in_begun);
    else if (!incoming->num_chunks)
        move_to(&receiving->awaiting_path, incoming);
    return incoming->chunk_size != 0;
}

static void pull_chunk(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    uint64_t left = incoming->offer.header.size - incoming->pulled;
    bg_compression codec = next_codec(incoming);
    uint64_t size = bg_min(left, next_chunk_size(incoming, codec));
    if (incoming->by_socket && left >= LARGE_BODY)
        bg_lanes_open(receiving->carrier, incoming->by_ucx);
    incoming_chunk *chunk = make_chunk(incoming, size, codec);
    bg_list_remove(&incoming->in_line);
    if (left > size)
        bg_list_append(&line_of(receiving, incoming)->pulling, &incoming->in_line);
    chunk->carried.data = incoming->place.data + chunk->offset;
    chunk->carried.slab = incoming->place.slab;
    if (chunk->needs_upload || bg_is_codec(chunk->codec))
        bg_stage_request(receiving->staging, &chunk->stage, incoming->place.slab->device,
                         on_staged);
    else
        ask(chunk);
}

static bool has_room(const bg_receiving *receiving, const bg_pull_line *line)
{
    return bg_pull_count_chunks(receiving) < LINK_WINDOW && line->num_chunks < LINE_WINDOW;
}

/* A body that cannot pull stays in turn only if it has chunks under way, and few can have. So no
 * backlog is ever walked. */
static bg_incoming *next_to_pull(bg_receiving *receiving, bg_pull_line *line)
{
    bool can_stage =
        receiving->small.num_staged + receiving->large.num_staged < LINK_STAGED_WINDOW &&
        line->num_staged < LINE_STAGED_WINDOW;
    if (can_stage && line->awaiting_stage.first)
        return BG_ITEM(line->awaiting_stage.first, bg_incoming, in_line);
    BG_LIST_EACH (incoming, &line->pulling, bg_incoming, in_line) {
        if (!has_room(receiving, line))
            break;
        if (!incoming->chunk_size && !find_path(incoming))
            continue;
        if (incoming->num_chunks >= window_of(incoming))
            continue;
        if (can_stage || !(incoming->is_staged || bg_is_codec(next_codec(incoming))))
            return incoming;
        move_to(&line->awaiting_stage, incoming);
    }
    return NULL;
}

/* Its bodies take turns, a chunk at a time. */
static void pull_line(bg_receiving *receiving, bg_pull_line *line)
{
    for (bg_incoming *next; has_room(receiving, line) && (next = next_to_pull(receiving, line));)
        pull_chunk(next);
}

static void pull_all(bg_call *call)
{
    bg_receiving *receiving = BG_CONTAINER(call, bg_receiving, asking);
    if (!bg_pull_has_bodies(receiving) || bg_peer_link_is_broken(receiving->link) ||
        !bg_carrier_prepare(receiving->carrier))
        return;
    pull_line(receiving, &receiving->small);
    pull_line(receiving, &receiving->large);
}

void bg_pull_soon(bg_receiving *receiving)
{
    if (bg_pull_has_bodies(receiving))
        bg_call_soon(receiving->link->self->loop, &receiving->asking, pull_all);
}

void bg_pull_join(bg_incoming *incoming)
{
    move_to(&line_of(incoming->receiving, incoming)->pulling, incoming);
    bg_pull_soon(incoming->receiving);
}

void bg_pull_retry_paths(bg_receiving *receiving)
{
    BG_LIST_EACH (incoming, &receiving->awaiting_path, bg_incoming, in_line)
        bg_pull_join(incoming);
    bg_pull_soon(receiving);
}

void bg_pull_start(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    if (incoming->is_filled) {
        incoming->pulled = incoming->landed = incoming->offer.header.size;
        bg_peer_link_signal(receiving->link, BG_PEER_HAS_BODY, incoming->try_number);
        return;
    }
    if (!incoming->body.size || receiving->carrier->all->require_gpu_direct) {
        incoming->body.size = 0;
        bg_peer_link_signal(receiving->link, BG_PEER_ACCEPT, incoming->try_number);
        return;
    }
    /* It came with the offer, and has only to reach the device. */
    strcat(incoming->path, "+staged");
    incoming->is_staged = incoming->is_sent = true;
    incoming_chunk *chunk = make_chunk(incoming, incoming->body.size, BG_COMPRESSION_OFF);
    chunk->carried.data = (uint8_t *)incoming->body.data;
    received(chunk);
}

static incoming_chunk *find_asked(bg_receiving *receiving, uint64_t number)
{
    BG_LIST_EACH (chunk, &receiving->asked, incoming_chunk, in_asked)
        if (chunk->carried.header.number == number)
            return chunk;
    return NULL;
}

static void do_nothing(void *arg)
{
    (void)arg;
}

void bg_pull_check_devices(const bg_receiving *receiving)
{
    BG_LIST_EACH (chunk, &receiving->asked, incoming_chunk, in_asked)
        bg_device_when_idle(chunk->incoming->place.slab->device, do_nothing, NULL);
}

void bg_pull_heard(bg_receiving *receiving, const bg_peer_message *message)
{
    incoming_chunk *chunk = find_asked(receiving, message->subject);
    if (chunk && message->type == BG_PEER_SKIP && chunk->incoming->is_withdrawn &&
        (!chunk->lane || bg_lane_recall(chunk->lane, &chunk->carried))) {
        retire(chunk, false);
    } else if (chunk && message->type == BG_PEER_DATA && !chunk->lane &&
               bg_chunk_fit(&chunk->carried, message->data.bytes.size)) {
        memcpy(chunk->carried.data, message->data.bytes.data, chunk->carried.size);
        chunk->carried.header.checksum = message->data.checksum;
        received(chunk);
    } else {
        bg_peer_link_break(receiving->link, "it answered a pull that was not made");
    }
}

void bg_pull_link_down(bg_receiving *receiving)
{
    BG_LIST_EACH (chunk, &receiving->asked, incoming_chunk, in_asked)
        if (!chunk->lane)
            retire(chunk, false);
}
