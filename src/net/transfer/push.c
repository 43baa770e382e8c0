/* Gives a receiver the chunks that it pulls. Each pull is answered once, by its bytes or a SKIP. */
#include "base/checksum.h"
#include "net/transfer/compress.h"
#include "net/transfer/outbox.h"

typedef struct outgoing_chunk {
    bg_outgoing *outgoing;
    bg_sending *sending;
    bg_peer_pull pull; /* with a codec only if that is to be tried */
    bg_time work; /* that compressing took */
    bg_chunk carried;
    bg_stage stage;
    bg_job job;
    bg_link in_unwritten;
} outgoing_chunk;

static bool is_wanted(const outgoing_chunk *chunk)
{
    const bg_outgoing *outgoing = chunk->outgoing;
    return outgoing->sending == chunk->sending && !outgoing->error &&
           !bg_peer_link_is_broken(chunk->sending->link);
}

static void retire(outgoing_chunk *chunk, bool has_moved)
{
    bg_outgoing *outgoing = chunk->outgoing;
    bg_sending *sending = chunk->sending;
    if (has_moved && is_wanted(chunk))
        outgoing->pushed += chunk->pull.size;
    if (has_moved && chunk->carried.size < chunk->pull.size) {
        sending->outbox->compressed.before += chunk->pull.size;
        sending->outbox->compressed.after += chunk->carried.size;
    }
    bool is_last = is_wanted(chunk) && outgoing->pushed == outgoing->transfer->header.size;
    bg_stage_release(&chunk->stage);
    free(chunk);
    sending->num_chunks--;
    outgoing->num_chunks--;
    /* With RDMA or CUDA IPC a receiver can read memory that was unpinned and has been reused. SENT
     * tells it that the body stayed pinned until the last chunk, so what it read is right. */
    if (is_last) {
        outgoing->is_sent = true;
        bg_peer_link_signal(sending->link, BG_PEER_SENT, outgoing->try_number);
        bg_outgoing_unpin(outgoing);
    }
    if (!outgoing->num_chunks)
        bg_outgoing_drained(outgoing);
    bg_peer_link_release(sending->link);
}

static outgoing_chunk *make_chunk(bg_outgoing *outgoing)
{
    bg_sending *sending = outgoing->sending;
    outgoing_chunk *chunk = BG_NEW(outgoing_chunk);
    *chunk = (outgoing_chunk){.outgoing = outgoing, .sending = sending};
    sending->link->num_references++;
    sending->num_chunks++;
    outgoing->num_chunks++;
    outgoing->chunk_sending = sending;
    return chunk;
}

static void say_ready(bg_outgoing *outgoing)
{
    BG_LINK_SEND(outgoing->sending->link, BG_PEER_READY, .subject = outgoing->try_number,
                 .ready = outgoing->end);
}

static void describe_body(bg_outgoing *outgoing)
{
    bg_sending *sending = outgoing->sending;
    outgoing->end = outgoing->body.read
                        ? (bg_peer_end){.memory = BG_MEMORY_FILE,
                                        .compression = sending->carrier->all->compression}
                        : bg_carrier_end(sending->carrier, outgoing->body.span.slab);
    if (outgoing->end.can_cuda_ipc && sending->carrier->peer->is_same_host &&
        !bg_peer_link_is_broken(sending->link) &&
        sending->carrier->peer->features & BG_PEER_OPENS_SLABS)
        outgoing->end.slab = bg_export_id(sending->carrier, outgoing->body.span.slab);
}

static void register_body(bg_job *job)
{
    outgoing_chunk *chunk = BG_CONTAINER(job, outgoing_chunk, job);
    bg_ucx_register(chunk->sending->carrier->all->ucx, chunk->outgoing->body.span.slab);
}

static void after_registering(bg_job *job)
{
    outgoing_chunk *chunk = BG_CONTAINER(job, outgoing_chunk, job);
    if (is_wanted(chunk)) {
        describe_body(chunk->outgoing);
        say_ready(chunk->outgoing);
    }
    retire(chunk, false);
}

void bg_push_start(bg_outgoing *outgoing)
{
    bg_sending *sending = outgoing->sending;
    bg_transfer *transfer = outgoing->transfer;
    if (outgoing->phase == BG_OUTGOING_ACCEPTED || outgoing->had_body ||
        transfer->header.size == 0) {
        bg_peer_link_break(sending->link, "it accepted a body that is not on offer");
        return;
    }
    outgoing->phase = BG_OUTGOING_ACCEPTED;
    outgoing->is_pinned = true;
    outgoing->body = transfer->pin(transfer);
    if (outgoing->error)
        return;
    describe_body(outgoing);
    /* Only registering the slab shows whether a NIC reaches it. That job counts as a chunk of no
     * bytes, so that the body stays pinned until it ends. */
    if (!outgoing->body.read &&
        bg_ucx_must_try_rdma(sending->carrier->all->ucx, outgoing->body.span.slab))
        bg_job_start(sending->link->self->loop, &make_chunk(outgoing)->job, register_body,
                     after_registering);
    else
        say_ready(outgoing);
}

static void skip(outgoing_chunk *chunk)
{
    bg_peer_link_signal(chunk->sending->link, BG_PEER_SKIP, chunk->carried.header.number);
    retire(chunk, false);
}

static void on_carried(bg_chunk *carried)
{
    outgoing_chunk *chunk = BG_CONTAINER(carried, outgoing_chunk, carried);
    bg_carrier_account(chunk->sending->carrier, carried);
    retire(chunk, carried->has_moved);
}

static void transmit(bg_job *job)
{
    outgoing_chunk *chunk = BG_CONTAINER(job, outgoing_chunk, job);
    bg_chunk *carried = &chunk->carried;
    chunk->sending->num_preparing--;
    if (chunk->stage.error.status != BARGE_OK && is_wanted(chunk))
        bg_outgoing_give_up(chunk->outgoing, &chunk->stage.error);
    if (chunk->work)
        bg_gain_tried(&chunk->sending->gain, chunk->pull.size, chunk->pull.size - carried->size,
                      chunk->work, chunk->pull.link_rate, bg_gauge_workers());
    const bg_carrier *carrier = chunk->sending->carrier;
    bg_lane *lane = chunk->pull.lane     ? bg_lanes_find(carrier, chunk->pull.lane, false)
                    : chunk->pull.by_ucx ? carrier->channel.handle
                                         : NULL;
    if (chunk->pull.lane && !lane)
        bg_peer_link_break(carrier->link, "it asked for a chunk on a lane that is closed");
    if (!is_wanted(chunk)) {
        skip(chunk);
    } else if (lane) {
        bg_lane_send(lane, carried);
    } else {
        bg_peer_data data = {.checksum = carried->header.checksum,
                             .bytes = bg_bytes_at(carried->data, carried->size)};
        BG_LINK_SEND(chunk->sending->link, BG_PEER_DATA, .subject = carried->header.number,
                     .data = data);
        retire(chunk, true);
    }
}

static bg_time processor_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (bg_time)time.tv_sec * BG_SECOND + (bg_time)time.tv_nsec;
}

/* Leaves the chunk in its stage, compressed, or else as it was. */
static void compress_chunk(outgoing_chunk *chunk)
{
    const bg_body *body = &chunk->outgoing->body;
    bg_chunk *carried = &chunk->carried;
    uint8_t *stage = chunk->stage.data;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *scratch = NULL;
    if (carried->data == stage &&
        bg_pooled_create(bg_host(), carried->size, 1, &scratch, NULL) != BARGE_OK)
        return;
    bg_time began = processor_time();
    size_t size =
        bg_compress(chunk->pull.codec, bg_bytes_at(carried->data, carried->size), body->manifest,
                    body->offset + chunk->pull.offset, scratch ? scratch->data : stage);
    chunk->work = processor_time() - began;
    if (!size)
        return;
    if (scratch)
        memcpy(stage, scratch->data, size);
    carried->data = stage;
    carried->slab = chunk->stage.slab;
    carried->size = size;
}

/* On a worker. The body is pinned, and does not change, while it has chunks. */
static void prepare(bg_job *job)
{
    outgoing_chunk *chunk = BG_CONTAINER(job, outgoing_chunk, job);
    const bg_body *body = &chunk->outgoing->body;
    bg_chunk *carried = &chunk->carried;
    barge_error *err = &chunk->stage.error;
    if (body->read)
        err->status = body->read(body->file, chunk->pull.offset, carried->data, carried->size, err);
    else if (carried->data == chunk->stage.data)
        err->status = bg_copy(bg_host(), carried->data, body->span.slab->device,
                              body->span.data + chunk->pull.offset, carried->size, err);
    if (err->status != BARGE_OK)
        return;
    carried->header.checksum = bg_checksum(carried->data, carried->size);
    if (bg_is_codec(chunk->pull.codec))
        compress_chunk(chunk);
}

static void on_staged(bg_stage *stage)
{
    outgoing_chunk *chunk = BG_CONTAINER(stage, outgoing_chunk, stage);
    if (!chunk->carried.data) {
        chunk->carried.data = stage->data;
        chunk->carried.slab = stage->slab;
    }
    if (stage->data && is_wanted(chunk))
        bg_job_start(chunk->sending->link->self->loop, &chunk->job, prepare, transmit);
    else
        transmit(&chunk->job);
}

/* The number of chunks says nothing: the receiver may have finished a chunk, and pulled the next,
 * long before UCX tells this end so. A least size bounds what its pulls can cost. They
 * come in any order, as each waits for a buffer of its own. */
static bool is_valid(const bg_sending *sending, const bg_outgoing *outgoing,
                     const bg_peer_pull *pull)
{
    uint64_t size = outgoing->transfer->header.size;
    const bg_peer_end *end = &outgoing->end;
    bool can_go_direct = end->memory == BG_MEMORY_HOST ||
                         (pull->by_ucx && !pull->lane && !bg_is_codec(pull->codec) &&
                          (end->can_cuda_ipc || end->can_rdma));
    return outgoing->phase == BG_OUTGOING_ACCEPTED && bg_within(pull->offset, pull->size, size) &&
           bg_within(outgoing->pulled, pull->size, size) && (pull->is_staged || can_go_direct) &&
           (!pull->by_ucx || sending->carrier->channel.has_peer_address) &&
           (pull->size >= BG_PEER_LEAST_CHUNK ||
            (pull->offset + pull->size == size && !outgoing->is_tail_pulled));
}

static bool is_written(const outgoing_chunk *chunk)
{
    const bg_transfer *transfer = chunk->outgoing->transfer;
    return bg_within(chunk->pull.offset, chunk->pull.size,
                     transfer->header.size - transfer->missing);
}

static void start(outgoing_chunk *chunk)
{
    const bg_outgoing *outgoing = chunk->outgoing;
    const bg_peer_pull *pull = &chunk->pull;
    bg_sending *sending = chunk->sending;
    const bg_body *body = &outgoing->body;
    if (pull->is_staged && outgoing->end.memory != BG_MEMORY_HOST) {
        bg_stage_request(sending->staging, &chunk->stage,
                         body->read ? bg_host() : body->span.slab->device, on_staged);
        return;
    }
    chunk->carried.data = body->span.data + pull->offset;
    chunk->carried.slab = body->span.slab;
    if (bg_is_codec(chunk->pull.codec))
        bg_stage_request(sending->staging, &chunk->stage, bg_host(), on_staged);
    else if (pull->is_staged)
        bg_job_start(sending->link->self->loop, &chunk->job, prepare, transmit);
    else
        transmit(&chunk->job);
}

static void resume(bg_call *call)
{
    bg_outgoing *outgoing = BG_CONTAINER(call, bg_outgoing, resuming);
    BG_LIST_EACH (chunk, &outgoing->unwritten, outgoing_chunk, in_unwritten) {
        if (is_wanted(chunk) && !is_written(chunk))
            continue;
        bg_list_remove(&chunk->in_unwritten);
        if (is_wanted(chunk))
            start(chunk);
        else
            transmit(&chunk->job);
    }
    if (!outgoing->unwritten.first)
        bg_call_cancel(call);
}

void bg_push_resume(bg_outgoing *outgoing)
{
    if (outgoing->unwritten.first)
        bg_call_soon(outgoing->outbox->self->loop, &outgoing->resuming, resume);
}

void bg_push_serve(bg_sending *sending, bg_outgoing *outgoing, const bg_peer_pull *pull)
{
    if (!outgoing) {
        bg_peer_link_signal(sending->link, BG_PEER_SKIP, pull->chunk);
        return;
    }
    if (!is_valid(sending, outgoing, pull)) {
        bg_peer_link_break(sending->link, "it asked for a chunk that is not on offer");
        return;
    }
    outgoing_chunk *chunk = make_chunk(outgoing);
    chunk->pull = *pull;
    if (bg_is_codec(pull->codec) && (outgoing->end.compression == BG_COMPRESSION_OFF ||
                                     !bg_gain_may_try(&sending->gain, pull->size, pull->link_rate)))
        chunk->pull.codec = BG_COMPRESSION_OFF;
    chunk->carried =
        (bg_chunk){.header.number = pull->chunk, .size = pull->size, .done = on_carried};
    outgoing->pulled += pull->size;
    outgoing->is_tail_pulled |= pull->size < BG_PEER_LEAST_CHUNK;
    sending->num_preparing++;
    if (is_written(chunk))
        start(chunk);
    else
        bg_list_append(&outgoing->unwritten, &chunk->in_unwritten);
}
