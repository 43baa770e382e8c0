/* The first half of a send: room for a client to pack into, or its table packed here. */
#include "daemon/holder.h"
#include "daemon/requests.h"
#include "interop/data.h"
#include "pack/plan.h"
#include "store/build.h"
#include "wire/source.h"

#include <unistd.h>

#define SHARE_RECORD (10 + BG_IPC_HANDLE_SIZE)

/* `need->destination` borrows from `asked`. */
static barge_status need_of(const bg_daemon *daemon, const bg_room_request *asked, bg_need *need,
                            barge_error *err)
{
    BG_TRY(bg_daemon_admit(daemon, err));
    BG_TRY(bg_store_find_device(daemon->store, asked->placement.uuid, &need->device, err));
    if (!bg_daemon_is_self(daemon, asked->peer)) {
        BG_TRY(bg_daemon_check_peer(daemon, asked->peer, err));
        need->destination = asked->peer;
    }
    need->sharing =
        bg_daemon_sharing(daemon, need->device, need->destination, asked->placement.avoid_ipc);
    return BARGE_OK;
}

static void keep_destination(bg_need *need)
{
    if (need->destination)
        need->destination = bg_duplicate_text(need->destination);
}

static void answer(bg_op *op, bg_item *item, const barge_error *error)
{
    bg_session *session = op->session;
    bg_op_end(op);
    if (item && session)
        bg_reply_reservation(session, op->id, item);
    else if (item)
        bg_item_unpin(item);
    else
        bg_reply(session, op->id, error);
}

typedef struct reserving {
    bg_op op;
    bg_room room;
} reserving;

static void free_reserving(bg_op *op)
{
    reserving *of = BG_CONTAINER(op, reserving, op);
    bg_room_cancel(&of->room);
    free((void *)of->room.need.destination);
    free(of);
}

static void got_room(bg_room *room, bg_item *item, const barge_error *error)
{
    reserving *of = BG_CONTAINER(room, reserving, room);
    answer(&of->op, item, error);
    free_reserving(&of->op);
}

barge_status bg_handle_reserve(bg_request *request, barge_error *err)
{
    bg_room_request asked = bg_get_room_request(&request->in);
    bg_need need = {.size = bg_get_u64(&request->in)};
    BG_TRY(bg_request_check(request, err));
    BG_TRY(need_of(request->daemon, &asked, &need, err));
    /* What this client has just let go of is warm, and saves making a slab. */
    bg_holder_catch_up(request->session->holder);
    bg_item *item = bg_room_try(request->daemon->store, &need);
    if (item) {
        bg_reply_reservation(request->session, request->id, item);
        return BARGE_OK;
    }
    keep_destination(&need);
    reserving *made = BG_NEW(reserving);
    made->room = (bg_room){need, bg_after(asked.timeout), got_room};
    bg_op_begin(&made->op, request->session, request->id, free_reserving);
    bg_room_ask(request->daemon->store, &made->room);
    return BARGE_OK;
}

typedef struct packing {
    bg_op op;
    bg_build build;
    barge_validation validate;
    bg_writer description;
    size_t num_shares;
    bg_share shares[BG_MAX_FRAME_FDS];
    bg_mapping allocations[BG_MAX_FRAME_FDS];
    bg_source source;
    bg_plan *plan;
    bg_job cleanup;
} packing;

static barge_status plan_pack(bg_build *build, barge_error *err)
{
    packing *of = BG_CONTAINER(build, packing, build);
    for (size_t i = 0; i < of->num_shares; i++)
        if (bg_share_open(of->source.device, &of->shares[i], false, &of->allocations[i], err) !=
            BARGE_OK)
            return err->status = bg_device_has_failed(err) ? BARGE_DEVICE_ERROR : BARGE_UNSUPPORTED;
    bg_reader in = bg_read(bg_written(&of->description));
    BG_TRY(bg_get_source(&in, of->allocations, of->num_shares, &of->source, err));
    BG_TRY(bg_plan_create(&of->source, &of->plan, err));
    build->need.size = bg_plan_size(of->plan);
    return BARGE_OK;
}

/* On a worker, and before the reply, since the client may free its memory after that. */
static void close_allocations(packing *of)
{
    bg_plan_free(of->plan);
    of->plan = NULL;
    for (size_t i = 0; i < of->num_shares; i++)
        bg_share_close(&of->allocations[i]);
}

static barge_status run_pack(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err)
{
    packing *of = BG_CONTAINER(build, packing, build);
    BG_TRY(bg_plan_run(of->plan, build->need.device, data, manifest, err));
    close_allocations(of);
    bg_manifest parsed;
    BG_TRY(bg_manifest_parse(bg_written(manifest), &parsed, err));
    return bg_validate(&parsed, build->need.device, data, of->validate, err);
}

static void free_packing(packing *of)
{
    for (size_t i = 0; i < of->num_shares; i++)
        if (of->shares[i].fd >= 0)
            close(of->shares[i].fd);
    bg_source_free(&of->source);
    bg_writer_free(&of->description);
    free((void *)of->build.need.destination);
    free(of);
}

static void clean_up(bg_job *job)
{
    close_allocations(BG_CONTAINER(job, packing, cleanup));
}

static void cleaned_up(bg_job *job)
{
    packing *of = BG_CONTAINER(job, packing, cleanup);
    answer(&of->op, NULL, &of->build.error);
    free_packing(of);
}

static void packed(bg_build *build, bg_item *item)
{
    packing *of = BG_CONTAINER(build, packing, build);
    if (item) {
        answer(&of->op, item, NULL);
        free_packing(of);
    } else {
        bg_job_start(build->store->loop, &of->cleanup, clean_up, cleaned_up);
    }
}

static void packing_abandoned(bg_op *op)
{
    packing *of = BG_CONTAINER(op, packing, op);
    if (!of->cleanup.work)
        bg_build_cancel(&of->build);
}

static void take_shares(bg_request *request, packing *of)
{
    bg_frame *frame = request->frame;
    uint32_t count = bg_get_count(&request->in, SHARE_RECORD);
    request->in.failed |= count > BG_MAX_FRAME_FDS;
    for (size_t used = 0; of->num_shares < count && !request->in.failed; of->num_shares++) {
        bg_share *share = &of->shares[of->num_shares];
        *share = bg_get_share(&request->in);
        if (share->fd < 0)
            continue;
        request->in.failed |= used == frame->num_fds;
        share->fd = used < frame->num_fds ? frame->fds[used] : -1;
        if (used < frame->num_fds)
            frame->fds[used++] = -1;
    }
}

static barge_status read_packing(bg_request *request, packing *of, barge_error *err)
{
    bg_room_request asked = bg_get_room_request(&request->in);
    uint8_t uuid[BG_UUID_SIZE];
    bg_get_into(&request->in, uuid, sizeof uuid);
    of->validate = bg_get_u8(&request->in) ? BARGE_VALIDATE_FULL : BARGE_VALIDATE_BOUNDS;
    take_shares(request, of);
    bg_bytes description = bg_get_raw(&request->in, request->in.left);
    BG_TRY(bg_request_check(request, err));
    bg_need need = {0};
    BG_TRY(need_of(request->daemon, &asked, &need, err));
    if (bg_store_find_device(request->daemon->store, uuid, &of->source.device, err) != BARGE_OK)
        return err->status = BARGE_UNSUPPORTED;
    keep_destination(&need);
    bg_put_raw(&of->description, description.data, description.size);
    of->build = (bg_build){need, bg_after(asked.timeout), plan_pack, run_pack, packed};
    return BARGE_OK;
}

/* BARGE_UNSUPPORTED tells the client that its memory is out of reach, and it then packs itself. */
barge_status bg_handle_pack(bg_request *request, barge_error *err)
{
    if (request->frame->lost_fds)
        return bg_fail(err, BARGE_UNSUPPORTED, "%s", BG_OUT_OF_DESCRIPTORS);
    packing *made = BG_NEW(packing);
    barge_status status = read_packing(request, made, err);
    if (status != BARGE_OK) {
        free_packing(made);
        return status;
    }
    bg_op_begin(&made->op, request->session, request->id, packing_abandoned);
    bg_build_start(request->daemon->store, &made->build);
    return BARGE_OK;
}
