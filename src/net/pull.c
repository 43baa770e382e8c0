/* Fetches a body. A chunk is asked for only once it has a place to land, so
 * nothing ever waits in UCX or in the link. */
#include "base/checksum.h"
#include "net/inbox.h"

/* Chunks on their way. They overlap a body's stages, and bound how long other bodies wait. */
#define BODY_WINDOW 6
/* A channel paces these itself, and has enough in hand to go on while either loop is busy. */
#define DIRECT_BODY_WINDOW 16
#define LINK_WINDOW 48
#define LINK_STAGED_WINDOW 8

#define URGENT_BODY (2 * BG_MIB)

typedef struct chunk {
    bg_incoming *incoming;
    bg_peer_session *session;
    uint64_t offset;
    bool needs_check, needs_upload, is_damaged;
    bg_link in_asked;
    bg_cargo cargo;
    bg_stage stage;
    bg_job job;
} chunk;

static void on_carried(bg_cargo *cargo);

static chunk *make_chunk(bg_incoming *incoming, uint64_t size)
{
    bg_peer_session *session = incoming->session;
    chunk *piece = BG_NEW(chunk);
    *piece = (chunk){incoming, session, incoming->pulled,
                     .cargo = {++session->receiving.last_chunk, .size = size, .done = on_carried}};
    piece->needs_upload = incoming->is_staged && !bg_is_host(incoming->room.slab->device);
    bg_peer_session_retain(session);
    session->receiving.num_chunks++;
    session->receiving.num_staged += incoming->is_staged;
    incoming->num_chunks++;
    incoming->pulled += size;
    return piece;
}

static void retire(chunk *piece, bool has_landed)
{
    bg_incoming *incoming = piece->incoming;
    bg_peer_session *session = piece->session;
    incoming->landed += has_landed ? piece->cargo.size : 0;
    incoming->num_chunks--;
    session->receiving.num_chunks--;
    session->receiving.num_staged -= incoming->is_staged;
    bg_list_remove(&piece->in_asked);
    bg_stage_release(&piece->stage);
    free(piece);
    bg_incoming_advanced(incoming);
    bg_pull_soon(session);
    bg_peer_session_release(session);
}

/* On a worker. The room does not change while it has chunks. */
static void land(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    const bg_cargo *cargo = &piece->cargo;
    const bg_place *room = &piece->incoming->room;
    piece->is_damaged =
        piece->needs_check && bg_checksum(cargo->data, cargo->size) != cargo->checksum;
    if (piece->needs_upload && !piece->is_damaged)
        bg_copy(room->slab->device, room->data + piece->offset, bg_host(), cargo->data, cargo->size,
                &piece->stage.error);
}

static void after_landing(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    bool has_failed = piece->stage.error.status != BARGE_OK;
    if (piece->is_damaged)
        bg_peer_session_break(piece->session, "a chunk from it failed its checksum");
    if (has_failed)
        bg_incoming_fail(piece->incoming, &piece->stage.error);
    retire(piece, !piece->is_damaged && !has_failed);
}

static void received(chunk *piece)
{
    bg_list_remove(&piece->in_asked);
    if (piece->incoming->is_staged && !piece->incoming->is_withdrawn)
        bg_job_start(piece->session->net->loop, &piece->job, land, after_landing);
    else
        retire(piece, true);
}

static void on_carried(bg_cargo *cargo)
{
    chunk *piece = BG_CONTAINER(cargo, chunk, cargo);
    bg_carrier_account(piece->session, cargo);
    if (cargo->has_moved)
        received(piece);
    else
        retire(piece, false);
}

static void ask(chunk *piece)
{
    bg_incoming *incoming = piece->incoming;
    bg_peer_session *session = piece->session;
    piece->cargo.is_urgent = incoming->offer.header.size <= URGENT_BODY;
    piece->needs_check = incoming->is_staged;
    bg_list_append(&session->receiving.asked, &piece->in_asked);
    if (incoming->by_ucx)
        bg_ucx_channel_expect(session->carrier.channel, &piece->cargo);
    bg_peer_pull pull = {piece->cargo.number, piece->offset, piece->cargo.size, incoming->by_ucx,
                         incoming->is_staged};
    bg_peer_session_send(session, &(bg_peer_message){BG_PEER_PULL, incoming->ticket, .pull = pull});
}

static void on_staged(bg_stage *stage)
{
    chunk *piece = BG_CONTAINER(stage, chunk, stage);
    piece->cargo.data = stage->data;
    piece->cargo.slab = stage->slab;
    if (!stage->data)
        bg_incoming_fail(piece->incoming, &stage->error);
    if (piece->incoming->is_withdrawn)
        retire(piece, false);
    else
        ask(piece);
}

static void register_room(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    bg_ucx_register(piece->session->net->ucx, piece->incoming->room.slab);
}

static void after_registering(bg_job *job)
{
    retire(BG_CONTAINER(job, chunk, job), false);
}

/* An empty chunk keeps the room meanwhile. */
void bg_pull_register(bg_incoming *incoming)
{
    bg_job_start(incoming->session->net->loop, &make_chunk(incoming, 0)->job, register_room,
                 after_registering);
}

bool bg_pull_has_begun(const bg_peer_session *session)
{
    BG_LIST_EACH (incoming, &session->receiving.offers, bg_incoming, in_session)
        if (incoming->phase == BG_INCOMING_MOVING && incoming->chunk_size)
            return true;
    return session->receiving.num_chunks > 0;
}

/* False if it must wait for its path, or for the windows. */
static bool pull_chunk(bg_incoming *incoming)
{
    struct bg_receiving *receiving = &incoming->session->receiving;
    barge_error err;
    if (!incoming->chunk_size && (incoming->num_chunks || incoming->session->carrier.is_yielding))
        return false;
    if (!incoming->chunk_size && bg_path_choose(incoming, &err) != BARGE_OK) {
        bg_incoming_fail(incoming, &err);
        return true;
    }
    if (!incoming->chunk_size)
        return false;
    size_t window = incoming->by_ucx && !incoming->is_staged ? DIRECT_BODY_WINDOW : BODY_WINDOW;
    if (incoming->num_chunks >= window || receiving->num_chunks >= LINK_WINDOW ||
        (incoming->is_staged && receiving->num_staged >= LINK_STAGED_WINDOW))
        return false;
    uint64_t left = incoming->offer.header.size - incoming->pulled;
    chunk *piece = make_chunk(incoming, bg_min(left, incoming->chunk_size));
    bg_list_remove(&incoming->in_line);
    if (left > incoming->chunk_size)
        bg_list_append(&receiving->pulling, &incoming->in_line);
    if (piece->needs_upload) {
        bg_stage_request(&piece->session->net->inbound, &piece->stage, incoming->room.slab->device,
                         on_staged);
        return true;
    }
    piece->cargo.data = incoming->room.data + piece->offset;
    piece->cargo.slab = incoming->room.slab;
    ask(piece);
    return true;
}

/* Bodies take turns, a chunk at a time. */
static void pull_all(bg_call *call)
{
    bg_peer_session *session = BG_CONTAINER(call, bg_peer_session, receiving.asking);
    bg_list *pulling = &session->receiving.pulling;
    if (!pulling->first || session->is_broken || !bg_carrier_prepare(session))
        return;
    for (bool has_pulled = true; has_pulled;) {
        has_pulled = false;
        BG_LIST_EACH (incoming, pulling, bg_incoming, in_line)
            has_pulled |= pull_chunk(incoming);
    }
}

void bg_pull_soon(bg_peer_session *session)
{
    if (session->receiving.pulling.first)
        bg_call_soon(session->net->loop, &session->receiving.asking, pull_all);
}

void bg_pull_start(bg_incoming *incoming)
{
    bg_peer_session *session = incoming->session;
    if (!incoming->body.size || session->net->require_gpu_direct) {
        incoming->body.size = 0;
        bg_peer_session_signal(session, BG_PEER_ACCEPT, incoming->ticket);
        return;
    }
    /* It came with the offer, and has only to reach the device. */
    strcat(incoming->path, "+staged");
    incoming->is_staged = incoming->is_sent = true;
    chunk *piece = make_chunk(incoming, incoming->body.size);
    piece->cargo.data = (uint8_t *)incoming->body.data;
    received(piece);
}

static chunk *find_asked(bg_peer_session *session, uint64_t number)
{
    BG_LIST_EACH (piece, &session->receiving.asked, chunk, in_asked)
        if (piece->cargo.number == number)
            return piece;
    return NULL;
}

void bg_pull_heard(bg_peer_session *session, const bg_peer_message *message)
{
    chunk *piece = find_asked(session, message->subject);
    bool by_ucx = piece && piece->incoming->by_ucx;
    if (piece && message->type == BG_PEER_SKIP && piece->incoming->is_withdrawn &&
        (!by_ucx || bg_ucx_channel_recall(session->carrier.channel, &piece->cargo))) {
        retire(piece, false);
    } else if (piece && message->type == BG_PEER_DATA && !by_ucx &&
               message->data.bytes.size == piece->cargo.size) {
        memcpy(piece->cargo.data, message->data.bytes.data, piece->cargo.size);
        piece->cargo.checksum = message->data.checksum;
        received(piece);
    } else {
        bg_peer_session_break(session, "it answered a pull that was not made");
    }
}

void bg_pull_link_down(bg_peer_session *session)
{
    BG_LIST_EACH (piece, &session->receiving.asked, chunk, in_asked)
        if (!piece->incoming->by_ucx)
            retire(piece, false);
}
