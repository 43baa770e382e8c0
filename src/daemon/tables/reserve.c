#include "daemon/tables/reserve.h"

#include "interop/data.h"
#include "pack/plan.h"
#include "store/build.h"
#include "wire/source.h"

#include <unistd.h>

static barge_status admit(const bg_service *service, const bg_placement *placement,
                          bg_device **device, barge_error *err)
{
    BG_TRY(bg_service_admit(service, err));
    return bg_store_find_device(service->store, placement->uuid, device, err);
}

/* A peer on this host, or NULL. */
static const char *any_neighbour(const bg_service *service)
{
    for (size_t i = 0; service->net && i < bg_net_num_peers(service->net); i++) {
        bg_peer_info peer = bg_net_peer_at(service->net, i);
        if (peer.is_same_host)
            return peer.name;
    }
    return NULL;
}

/* Fills all of `block` but its size. It borrows `node`. */
static barge_status aim_block(const bg_request *request, const bg_placement *placement,
                              const bg_device *device, const char *node, bg_reserved *block,
                              barge_error *err)
{
    const bg_service *service = request->service;
    block->destination = bg_service_is_self(service, node) ? NULL : node;
    block->sharing = bg_service_sharing(service, device, block->destination, placement->avoid_ipc);
    /* A put names each share's first owner, which may be long gone. A commit checks again. */
    return request->from.session->num_attempts ? BARGE_OK
                                               : bg_service_check_node(service, node, err);
}

/* Ends the op, and takes over the pins of the blocks' tables. */
static void grant(bg_op *op, const bg_reserved *blocks, size_t count)
{
    bg_requester to = bg_op_end(op);
    bg_lease_kind kind =
        to.type == BG_MESSAGE_RESERVE_DRAFT ? BG_LEASE_OF_DRAFT : BG_LEASE_TO_COMMIT;
    bool can_lease = to.session != NULL;
    for (size_t i = 0; can_lease && i < count; i++)
        can_lease = !bg_session_uses_id(to.session, to.id + i);
    BG_SCOPED(bg_writer_free) bg_writer grants = {0};
    for (size_t i = 0; i < count; i++) {
        bg_grant granted = bg_grant_for(blocks[i].table);
        bg_put_grant(&grants, &granted);
        if (can_lease)
            bg_holder_lease(to.session->holder, to.id + i, blocks[i].table, kind);
        else
            bg_stored_unpin(blocks[i].table);
    }
    if (can_lease)
        bg_reply(to, &(bg_results){.bytes = bg_written(&grants)});
    else
        bg_refuse(
            to, &(barge_error){.status = BARGE_INVALID_INPUT, .message = "a lease's id is in use"});
}

typedef struct reserving {
    bg_op op;
    bg_reservation reservation;
    uint8_t *asked; /* a copy of the request's blocks, which the destinations borrow from */
    bg_reserved blocks[];
} reserving;

static void free_reserving(bg_op *op)
{
    reserving *reserve = BG_CONTAINER(op, reserving, op);
    bg_reservation_cancel(&reserve->reservation);
    free(reserve->asked);
    free(reserve);
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    bg_op *op = &BG_CONTAINER(reservation, reserving, reservation)->op;
    if (error)
        bg_refuse(bg_op_end(op), error);
    else
        grant(op, reservation->blocks, reservation->num_blocks);
    free_reserving(op);
}

barge_status bg_handle_reserve(bg_request *request, barge_error *err)
{
    const bg_reserve_request *asked = &request->args.reserve;
    bg_device *device;
    BG_TRY(admit(request->service, &asked->placement, &device, err));
    reserving *reserve = bg_alloc(1, sizeof *reserve + asked->num_blocks * sizeof(bg_reserved));
    reserve->asked = bg_duplicate(asked->blocks.data, asked->blocks.size);
    bg_reader in = bg_read((bg_bytes){.data = reserve->asked, .size = asked->blocks.size});
    for (bg_reserved *block = reserve->blocks; in.left; block++) {
        bg_block_request wanted = bg_get_block_request(&in);
        block->size = wanted.size;
        if (aim_block(request, &asked->placement, device, wanted.peer, block, err)) {
            free_reserving(&reserve->op);
            return err->status;
        }
        /* A draft has no destination yet, so it goes where every peer can take it from. */
        if (request->from.type == BG_MESSAGE_RESERVE_DRAFT)
            block->sharing =
                bg_service_sharing(request->service, device, any_neighbour(request->service),
                                   asked->placement.avoid_ipc);
    }
    reserve->reservation = (bg_reservation){.device = device,
                                            .blocks = reserve->blocks,
                                            .num_blocks = asked->num_blocks,
                                            .deadline = bg_after(asked->timeout),
                                            .done = reserved};
    /* What this client has just let go of is warm, and saves making a slab. */
    bg_session_catch_up(request->from.session);
    bg_op_begin(&reserve->op, request->from, free_reserving);
    bg_reservation_start(request->service->store, &reserve->reservation);
    return BARGE_OK;
}

typedef struct packing {
    bg_op op;
    bg_build build;
    barge_validation validate;
    char *node;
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
    packing *pack = BG_CONTAINER(build, packing, build);
    for (size_t i = 0; i < pack->num_shares; i++)
        if (bg_share_open(pack->source.device, &pack->shares[i], false, &pack->allocations[i], err))
            return err->status = bg_device_has_failed(err) ? BARGE_DEVICE_ERROR : BARGE_UNSUPPORTED;
    bg_reader in = bg_read(bg_written(&pack->description));
    BG_TRY(bg_get_source(&in, pack->allocations, pack->num_shares, &pack->source, err));
    BG_TRY(bg_plan_create_tied(&pack->source, &pack->plan, err));
    build->block.size = bg_plan_size(pack->plan);
    return BARGE_OK;
}

/* On a worker, and before the reply, since the client may free its memory after that. */
static void close_allocations(packing *pack)
{
    bg_plan_free(pack->plan);
    pack->plan = NULL;
    for (size_t i = 0; i < pack->num_shares; i++)
        bg_share_close(&pack->allocations[i]);
}

static barge_status run_pack(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err)
{
    packing *pack = BG_CONTAINER(build, packing, build);
    BG_TRY(bg_plan_run(pack->plan, build->reservation.device, data, manifest, err));
    close_allocations(pack);
    bg_manifest parsed;
    BG_TRY(bg_manifest_parse(bg_written(manifest), &parsed, err));
    return bg_validate(&parsed, build->reservation.device, data, pack->validate, err);
}

static void free_packing(packing *pack)
{
    for (size_t i = 0; i < pack->num_shares; i++)
        if (pack->shares[i].fd >= 0)
            close(pack->shares[i].fd);
    bg_source_free(&pack->source);
    bg_writer_free(&pack->description);
    free(pack->node);
    free(pack);
}

static void clean_up(bg_job *job)
{
    close_allocations(BG_CONTAINER(job, packing, cleanup));
}

static void cleaned_up(bg_job *job)
{
    packing *pack = BG_CONTAINER(job, packing, cleanup);
    bg_refuse(bg_op_end(&pack->op), &pack->build.error);
    free_packing(pack);
}

static void packed(bg_build *build, bg_stored_table *table)
{
    packing *pack = BG_CONTAINER(build, packing, build);
    if (table) {
        grant(&pack->op, &build->block, 1);
        free_packing(pack);
    } else {
        bg_job_start(build->store->loop, &pack->cleanup, clean_up, cleaned_up);
    }
}

static void packing_abandoned(bg_op *op)
{
    packing *pack = BG_CONTAINER(op, packing, op);
    if (!pack->cleanup.work)
        bg_build_cancel(&pack->build);
}

/* Each share that has a descriptor takes the frame's next one. */
static barge_status take_shares(bg_request *request, packing *pack, barge_error *err)
{
    bg_frame *frame = request->frame;
    bg_reader in = bg_read(request->args.pack.shares);
    for (size_t used = 0; in.left;) {
        bg_share share = bg_get_share(&in);
        if (in.failed || (share.fd >= 0 && used == frame->num_fds))
            return bg_fail_malformed(request, err);
        if (share.fd >= 0) {
            share.fd = frame->fds[used];
            frame->fds[used++] = -1;
        }
        pack->shares[pack->num_shares++] = share;
    }
    return BARGE_OK;
}

static barge_status prepare_pack(bg_request *request, packing *pack, barge_error *err)
{
    const bg_pack_request *asked = &request->args.pack;
    bg_build *build = &pack->build;
    *build = (bg_build){.reservation.deadline = bg_after(asked->timeout),
                        .plan = plan_pack,
                        .fill = run_pack,
                        .done = packed};
    pack->validate = asked->validates_fully ? BARGE_VALIDATE_FULL : BARGE_VALIDATE_BOUNDS;
    pack->node = bg_duplicate_text(asked->peer);
    bg_put_raw(&pack->description, asked->source.data, asked->source.size);
    BG_TRY(take_shares(request, pack, err));
    BG_TRY(admit(request->service, &asked->placement, &build->reservation.device, err));
    BG_TRY(aim_block(request, &asked->placement, build->reservation.device, pack->node,
                     &build->block, err));
    if (bg_store_find_device(request->service->store, asked->source_uuid, &pack->source.device,
                             err))
        return err->status = BARGE_UNSUPPORTED;
    return BARGE_OK;
}

barge_status bg_handle_pack(bg_request *request, barge_error *err)
{
    if (request->frame->lost_fds)
        return bg_fail(err, BARGE_UNSUPPORTED, "%s", BG_OUT_OF_DESCRIPTORS);
    packing *pack = BG_NEW(packing);
    barge_status status = prepare_pack(request, pack, err);
    if (status != BARGE_OK) {
        free_packing(pack);
        return status;
    }
    bg_op_begin(&pack->op, request->from, packing_abandoned);
    bg_build_start(request->service->store, &pack->build);
    return BARGE_OK;
}
