/* Gives a receiver the chunks that it pulls. Each pull is answered once, by its bytes or a SKIP. */
#include "base/checksum.h"
#include "net/outbox.h"

typedef struct chunk {
    bg_outgoing *outgoing;
    bg_peer_session *session;
    uint64_t offset;
    bool by_ucx;
    bg_cargo cargo;
    bg_stage stage;
    bg_job job;
} chunk;

static bool is_wanted(const chunk *piece)
{
    const bg_outgoing *outgoing = piece->outgoing;
    return outgoing->session == piece->session && !outgoing->error && !piece->session->is_broken;
}

static void retire(chunk *piece, bool has_moved)
{
    bg_outgoing *outgoing = piece->outgoing;
    bg_peer_session *session = piece->session;
    if (has_moved && is_wanted(piece))
        outgoing->pushed += piece->cargo.size;
    bool is_last = is_wanted(piece) && outgoing->pushed == outgoing->transfer->header.size;
    bg_stage_release(&piece->stage);
    free(piece);
    session->sending.num_chunks--;
    outgoing->num_chunks--;
    /* With RDMA or CUDA IPC a receiver can read a body even after it was unpinned, so it trusts
     * what it has read only on this word. */
    if (is_last) {
        outgoing->is_sent = true;
        bg_peer_session_signal(session, BG_PEER_SENT, outgoing->ticket);
        bg_outgoing_unpin(outgoing);
    }
    if (!outgoing->num_chunks)
        bg_outgoing_drained(outgoing);
    bg_peer_session_release(session);
}

static chunk *make_chunk(bg_outgoing *outgoing)
{
    bg_peer_session *session = outgoing->session;
    chunk *piece = BG_NEW(chunk);
    *piece = (chunk){outgoing, session};
    bg_peer_session_retain(session);
    session->sending.num_chunks++;
    outgoing->num_chunks++;
    outgoing->chunk_session = session;
    return piece;
}

static void say_ready(bg_outgoing *outgoing)
{
    bg_peer_session_send(outgoing->session, &(bg_peer_message){BG_PEER_READY, outgoing->ticket,
                                                               .ready = outgoing->end});
}

static void describe_body(bg_outgoing *outgoing)
{
    bg_peer_session *session = outgoing->session;
    outgoing->end = outgoing->body.read ? (bg_peer_end){BG_MEMORY_FILE}
                                        : bg_carrier_end(session->net, outgoing->body.span.slab);
    if (outgoing->end.can_cuda_ipc && session->peer->is_same_host && !session->is_broken &&
        session->peer->features & BG_PEER_OPENS_SLABS)
        outgoing->end.slab = bg_export_id(session, outgoing->body.span.slab);
}

static void register_body(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    bg_ucx_register(piece->session->net->ucx, piece->outgoing->body.span.slab);
}

static void after_registering(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    if (is_wanted(piece)) {
        describe_body(piece->outgoing);
        say_ready(piece->outgoing);
    }
    retire(piece, false);
}

void bg_push_start(bg_outgoing *outgoing)
{
    bg_peer_session *session = outgoing->session;
    bg_transfer *transfer = outgoing->transfer;
    if (outgoing->is_accepted || transfer->header.size == 0) {
        bg_peer_session_break(session, "it accepted a body that is not on offer");
        return;
    }
    outgoing->is_accepted = outgoing->is_pinned = true;
    outgoing->body = transfer->pin(transfer);
    if (outgoing->error)
        return;
    describe_body(outgoing);
    /* Only a registration shows whether a NIC reaches the slab. An empty chunk keeps it pinned. */
    if (!outgoing->body.read && bg_ucx_must_try_rdma(session->net->ucx, outgoing->body.span.slab))
        bg_job_start(session->net->loop, &make_chunk(outgoing)->job, register_body,
                     after_registering);
    else
        say_ready(outgoing);
}

static void skip(chunk *piece)
{
    bg_peer_session_signal(piece->session, BG_PEER_SKIP, piece->cargo.number);
    retire(piece, false);
}

static void on_carried(bg_cargo *cargo)
{
    chunk *piece = BG_CONTAINER(cargo, chunk, cargo);
    bg_carrier_account(piece->session, cargo);
    retire(piece, cargo->has_moved);
}

static void transmit(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    bg_cargo *cargo = &piece->cargo;
    piece->session->sending.num_preparing--;
    if (piece->stage.error.status != BARGE_OK && is_wanted(piece))
        bg_outgoing_give_up(piece->outgoing, &piece->stage.error);
    if (!is_wanted(piece)) {
        skip(piece);
    } else if (piece->by_ucx) {
        bg_ucx_channel_send(piece->session->carrier.channel, cargo);
    } else {
        bg_peer_data data = {cargo->checksum, {cargo->data, cargo->size}};
        bg_peer_session_send(piece->session,
                             &(bg_peer_message){BG_PEER_DATA, cargo->number, .data = data});
        retire(piece, true);
    }
}

/* On a worker. The body is pinned, and does not change, while it has chunks. */
static void prepare(bg_job *job)
{
    chunk *piece = BG_CONTAINER(job, chunk, job);
    const bg_body *body = &piece->outgoing->body;
    bg_cargo *cargo = &piece->cargo;
    barge_error *err = &piece->stage.error;
    if (body->read)
        err->status = body->read(body->file, piece->offset, cargo->data, cargo->size, err);
    else if (piece->stage.data)
        err->status = bg_copy(bg_host(), cargo->data, body->span.slab->device,
                              body->span.data + piece->offset, cargo->size, err);
    if (err->status == BARGE_OK)
        cargo->checksum = bg_checksum(cargo->data, cargo->size);
}

static void on_staged(bg_stage *stage)
{
    chunk *piece = BG_CONTAINER(stage, chunk, stage);
    piece->cargo.data = stage->data;
    piece->cargo.slab = stage->slab;
    if (stage->data && is_wanted(piece))
        bg_job_start(piece->session->net->loop, &piece->job, prepare, transmit);
    else
        transmit(&piece->job);
}

static bool is_fair(const bg_peer_session *session, const bg_outgoing *outgoing,
                    const bg_peer_pull *pull)
{
    uint64_t size = outgoing->transfer->header.size;
    const bg_peer_end *end = &outgoing->end;
    bool can_go_direct =
        end->memory == BG_MEMORY_HOST || (pull->by_ucx && (end->can_cuda_ipc || end->can_rdma));
    return outgoing->is_accepted && bg_within(pull->offset, pull->size, size) &&
           bg_within(outgoing->pulled, pull->size, size) && (pull->is_staged || can_go_direct) &&
           (!pull->by_ucx || session->carrier.has_peer_address) &&
           session->sending.num_chunks < BG_PEER_MAX_PULLS;
}

void bg_push_serve(bg_peer_session *session, bg_outgoing *outgoing, const bg_peer_pull *pull)
{
    if (!outgoing) {
        bg_peer_session_signal(session, BG_PEER_SKIP, pull->chunk);
        return;
    }
    if (!is_fair(session, outgoing, pull)) {
        bg_peer_session_break(session, "it asked for a chunk that is not on offer");
        return;
    }
    chunk *piece = make_chunk(outgoing);
    piece->offset = pull->offset;
    piece->by_ucx = pull->by_ucx;
    piece->cargo = (bg_cargo){.number = pull->chunk, .size = pull->size, .done = on_carried};
    outgoing->pulled += pull->size;
    session->sending.num_preparing++;
    const bg_body *body = &outgoing->body;
    if (pull->is_staged && outgoing->end.memory != BG_MEMORY_HOST) {
        bg_stage_request(&session->net->outbound, &piece->stage,
                         body->read ? bg_host() : body->span.slab->device, on_staged);
        return;
    }
    piece->cargo.data = body->span.data + pull->offset;
    piece->cargo.slab = body->span.slab;
    if (pull->is_staged)
        bg_job_start(session->net->loop, &piece->job, prepare, transmit);
    else
        transmit(&piece->job);
}
