#include "daemon/shuffle/writer.h"

typedef struct shuffle_writer {
    bg_shuffle_node *node;
    uv_loop_t *loop;
    uint64_t shuffle;
    uint32_t map;
    bg_op op;
    bg_call open;
    bg_shuffle_task task; /* first the search for the shuffle, and then the attempt */
    bg_op commit; /* begun once the client commits */
} shuffle_writer;

static void free_writer(shuffle_writer *writer)
{
    bg_shuffle_cancel(writer->node, &writer->task);
    bg_call_cancel(&writer->open);
    bg_op_end(&writer->op);
    bg_op_end(&writer->commit);
    free(writer);
}

static void writer_abandoned(bg_op *op)
{
    free_writer(BG_CONTAINER(op, shuffle_writer, op));
}

static void commit_abandoned(bg_op *op)
{
    free_writer(BG_CONTAINER(op, shuffle_writer, commit));
}

static void open_attempt(bg_call *call)
{
    shuffle_writer *writer = BG_CONTAINER(call, shuffle_writer, open);
    barge_error error;
    if (bg_attempt_open(writer->node, &writer->task, writer->shuffle, writer->map, &error)) {
        bg_refuse(writer->op.from, &error);
        free_writer(writer);
    } else {
        bg_reply(writer->op.from, NULL);
    }
}

static void rejoined(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    shuffle_writer *writer = BG_CONTAINER(task, shuffle_writer, task);
    if (result->error) {
        bg_refuse(writer->op.from, result->error);
        free_writer(writer);
    } else {
        bg_call_soon(writer->loop, &writer->open, open_attempt);
    }
}

/* This daemon may have restarted since the client joined, so it may have to find the shuffle. */
barge_status bg_handle_shuffle_write(bg_shuffle_node *node, bg_request *request)
{
    const bg_shuffle_request *asked = &request->args.shuffle;
    shuffle_writer *writer = BG_NEW(shuffle_writer);
    *writer = (shuffle_writer){.node = node,
                               .loop = request->service->loop,
                               .shuffle = asked->target,
                               .map = asked->index,
                               .task = {.question.deadline = BG_NEVER, .done = rejoined}};
    bg_op_begin(&writer->op, request->from, writer_abandoned);
    bg_shuffle_rejoin(node, &writer->task, asked->target);
    return BARGE_OK;
}

static barge_status find_writer(const bg_request *request, shuffle_writer **writer,
                                barge_error *err)
{
    bg_op *op = bg_op_find(request->from.session, request->args.shuffle.target, writer_abandoned);
    *writer = op ? BG_CONTAINER(op, shuffle_writer, op) : NULL;
    if (!*writer || !(*writer)->task.groups || (*writer)->commit.from.session)
        return bg_fail(err, BARGE_INVALID_INPUT, "the attempt has ended");
    return BARGE_OK;
}

/* A client without BG_LOCAL_RESERVES_MANY reserves a put's blocks one by one, and so holds some
 * while it waits for the next. Many such puts at once could each wait for the others for ever. So
 * they pass a gate, from PREPARE until PUT or a cancel. One shuffle's puts have only a share of it,
 * since they stay inside for as long as an owner of theirs has stalled. */
typedef struct gated_put {
    bg_op op;
    bg_pass pass;
    const bg_store *store;
    const bg_arena *arena;
} gated_put;

static void leave_gate(bg_op *op)
{
    gated_put *put = BG_CONTAINER(op, gated_put, op);
    bg_op_end(op);
    bg_gate_leave(&put->pass);
    free(put);
}

static void passed_gate(bg_pass *pass, bool is_admitted)
{
    gated_put *put = BG_CONTAINER(pass, gated_put, pass);
    if (is_admitted) {
        bg_reply(put->op.from, &(bg_results){.clearance = BG_CLEARANCE_GO});
        return;
    }
    BG_SCOPED(bg_free_at)
    char *why = bg_format("no room for a put of %s: earlier puts still wait for room",
                          bg_size_text(pass->bytes).text);
    barge_error error;
    bg_store_refuse(put->store,
                    (bg_refusal){.arena = put->arena, .limit = bg_cap_of(put->arena), .why = why},
                    &error);
    bg_refuse(put->op.from, &error);
    leave_gate(&put->op);
}

barge_status bg_handle_shuffle_prepare(bg_shuffler *shuffler, bg_request *request, barge_error *err)
{
    const bg_shuffle_request *asked = &request->args.shuffle;
    const bg_store *store = request->service->store;
    shuffle_writer *writer;
    bool is_beaten;
    bg_device *device;
    BG_TRY(find_writer(request, &writer, err));
    BG_TRY(bg_attempt_check(writer->node, &writer->task, &is_beaten, err));
    BG_TRY(bg_store_find_device(store, asked->placement.uuid, &device, err));
    bg_results results = {.clearance = BG_CLEARANCE_GO,
                          .number = bg_store_batch_limit(store, device)};
    if (is_beaten)
        results.clearance = BG_CLEARANCE_BEATEN;
    else if (request->args.may_split && asked->bytes > results.number)
        results.clearance = BG_CLEARANCE_SPLIT;
    if (results.clearance != BG_CLEARANCE_GO ||
        request->from.session->features & BG_LOCAL_RESERVES_MANY)
        return bg_reply(request->from, &results);
    gated_put *put = BG_NEW(gated_put);
    *put = (gated_put){
        .pass.key = writer->shuffle, .store = store, .arena = bg_store_arena(store, device)};
    bg_gate *gate = &shuffler->put_gates[put->arena - store->arenas];
    gate->share = 2 * results.number;
    gate->limit = 3 * results.number;
    bg_op_begin(&put->op, request->from, leave_gate);
    if (bg_gate_enter(gate, &put->pass, asked->bytes, bg_after(asked->timeout), passed_gate))
        passed_gate(&put->pass, true);
    return BARGE_OK;
}

static barge_status put_group(bg_request *request, shuffle_writer *writer, bg_shuffle_group group,
                              barge_error *err)
{
    bg_stored_table *table;
    BG_TRY(bg_holder_take(request->from.session->holder, group.lease, &table, err));
    barge_status status = bg_stored_is_sealed(table) ? bg_fail(err, BARGE_INVALID_INPUT,
                                                               "the reservation is filled already")
                                                     : bg_stored_seal(table, group.manifest, err);
    if (status == BARGE_OK)
        status = bg_attempt_put(writer->node, &writer->task, group.node, group.pieces, table,
                                bg_after(request->args.shuffle.timeout), err);
    bg_stored_unpin(table);
    return status;
}

barge_status bg_handle_shuffle_put(bg_request *request, barge_error *err)
{
    shuffle_writer *writer;
    BG_TRY(find_writer(request, &writer, err));
    bg_op *gated = bg_op_find(request->from.session, request->args.target, leave_gate);
    if (gated)
        leave_gate(gated);
    for (bg_reader groups = bg_read(request->args.groups); groups.left;)
        if (put_group(request, writer, bg_get_shuffle_group(&groups), err) != BARGE_OK) {
            bg_attempt_fail(&writer->task, err);
            return err->status;
        }
    return bg_reply(request->from, NULL);
}

static void committed(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    shuffle_writer *writer = BG_CONTAINER(task, shuffle_writer, task);
    if (result->error)
        bg_refuse(writer->commit.from, result->error);
    else
        bg_reply(writer->commit.from, &(bg_results){.has_won = result->number});
    free_writer(writer);
}

barge_status bg_handle_shuffle_commit(bg_request *request, barge_error *err)
{
    shuffle_writer *writer;
    BG_TRY(find_writer(request, &writer, err));
    writer->task.question.deadline = bg_after(request->args.shuffle.timeout);
    writer->task.done = committed;
    bg_op_begin(&writer->commit, request->from, commit_abandoned);
    bg_attempt_commit(writer->node, &writer->task, request->args.pieces);
    return BARGE_OK;
}
