/* A client's attempt at a map. It hangs on the request that opened it, so it is aborted when that
 * is cancelled or the client dies. */
#include "daemon/shuffle.h"

#include "daemon/holder.h"

typedef struct writer {
    bg_shuffler *shuffler;
    bg_op op;
    bg_shuffle_task task;
    bg_op commit;
    bool is_committing;
} writer;

/* A put's place at the gate, from PREPARE until PUT or a cancel. */
typedef struct preparation {
    bg_op op;
    bg_pass pass;
} preparation;

static void free_writer(writer *attempt)
{
    bg_shuffle_cancel(attempt->shuffler->node, &attempt->task);
    bg_op_end(&attempt->op);
    bg_op_end(&attempt->commit);
    free(attempt);
}

static void writer_abandoned(bg_op *op)
{
    free_writer(BG_CONTAINER(op, writer, op));
}

static void commit_abandoned(bg_op *op)
{
    free_writer(BG_CONTAINER(op, writer, commit));
}

barge_status bg_handle_shuffle_write(bg_request *request, barge_error *err)
{
    bg_shuffle_request asked = bg_get_shuffle_request(&request->in);
    BG_TRY(bg_request_check(request, err));
    writer *attempt = BG_NEW(writer);
    attempt->shuffler = request->daemon->shuffler;
    barge_status status =
        bg_attempt_open(attempt->shuffler->node, &attempt->task, asked.target, asked.index, err);
    if (status != BARGE_OK) {
        free(attempt);
        return status;
    }
    bg_op_begin(&attempt->op, request->session, request->id, writer_abandoned);
    bg_reply(request->session, request->id, NULL);
    return BARGE_OK;
}

static barge_status find_writer(const bg_request *request, uint64_t id, writer **attempt,
                                barge_error *err)
{
    BG_TRY(bg_request_check(request, err));
    bg_op *op = bg_op_find(request->session, id, writer_abandoned);
    if (!op || BG_CONTAINER(op, writer, op)->is_committing)
        return bg_fail(err, BARGE_INVALID_INPUT, "the attempt has ended");
    *attempt = BG_CONTAINER(op, writer, op);
    return BARGE_OK;
}

static void free_preparation(bg_op *op)
{
    preparation *prepared = BG_CONTAINER(op, preparation, op);
    bg_op_end(op);
    bg_gate_leave(&prepared->pass);
    free(prepared);
}

static void reply_clearance(bg_session *session, uint64_t id, bg_clearance clearance,
                            uint64_t limit)
{
    bg_writer *out = bg_reply_begin(session, id);
    bg_put_u8(out, (uint8_t)clearance);
    bg_put_u64(out, limit);
    bg_reply_end(session);
}

static void passed_gate(bg_pass *pass, bool is_admitted)
{
    preparation *prepared = BG_CONTAINER(pass, preparation, pass);
    if (is_admitted) {
        reply_clearance(prepared->op.session, prepared->op.id, BG_CLEARANCE_GO, 0);
        return;
    }
    barge_error error;
    bg_error_set(&error, BARGE_NO_SPACE,
                 "no room for a put of %s: earlier puts still wait for room",
                 bg_size_text(pass->bytes).text);
    bg_reply(prepared->op.session, prepared->op.id, &error);
    free_preparation(&prepared->op);
}

barge_status bg_handle_shuffle_prepare(bg_request *request, barge_error *err)
{
    bg_shuffle_request asked = bg_get_shuffle_request(&request->in);
    bool may_split = bg_get_u8(&request->in), is_beaten;
    bg_daemon *daemon = request->daemon;
    writer *attempt;
    bg_device *device;
    BG_TRY(find_writer(request, asked.target, &attempt, err));
    BG_TRY(bg_attempt_check(daemon->shuffler->node, &attempt->task, &is_beaten, err));
    BG_TRY(bg_store_find_device(daemon->store, asked.placement.uuid, &device, err));
    bg_gate *gate = daemon->shuffler->put_gates +
                    (bg_store_arena(daemon->store, device) - daemon->store->arenas);
    if (is_beaten || (may_split && asked.bytes > gate->limit / 2)) {
        reply_clearance(request->session, request->id,
                        is_beaten ? BG_CLEARANCE_BEATEN : BG_CLEARANCE_SPLIT, gate->limit / 2);
        return BARGE_OK;
    }
    preparation *prepared = BG_NEW(preparation);
    bg_op_begin(&prepared->op, request->session, request->id, free_preparation);
    if (bg_gate_enter(gate, &prepared->pass, asked.bytes, bg_after(asked.timeout), passed_gate))
        passed_gate(&prepared->pass, true);
    return BARGE_OK;
}

static barge_status put_group(bg_request *request, writer *attempt, const bg_shuffle_group *group,
                              bg_time deadline, barge_error *err)
{
    bg_item *item;
    BG_TRY(bg_take_reservation(request->session, group->lease, &item, err));
    barge_status status = bg_item_is_sealed(item)
                              ? bg_fail(err, BARGE_INVALID_INPUT, "the room is filled already")
                              : bg_item_seal(item, group->manifest, err);
    if (status == BARGE_OK)
        status = bg_attempt_put(attempt->shuffler->node, &attempt->task, group->node, group->pieces,
                                item, deadline, err);
    bg_item_unpin(item);
    return status;
}

barge_status bg_handle_shuffle_put(bg_request *request, barge_error *err)
{
    bg_shuffle_request asked = bg_get_shuffle_request(&request->in);
    uint64_t prepared = bg_get_u64(&request->in);
    bg_reader groups = request->in;
    while (request->in.left && !request->in.failed)
        bg_get_shuffle_group(&request->in);
    writer *attempt;
    BG_TRY(find_writer(request, asked.target, &attempt, err));
    bg_op *op = bg_op_find(request->session, prepared, free_preparation);
    if (op)
        free_preparation(op);
    bg_time deadline = bg_after(asked.timeout);
    while (groups.left) {
        bg_shuffle_group group = bg_get_shuffle_group(&groups);
        barge_error error;
        if (put_group(request, attempt, &group, deadline, &error) != BARGE_OK) {
            bg_attempt_fail(&attempt->task, &error);
            return bg_error_copy(err, &error);
        }
    }
    bg_reply(request->session, request->id, NULL);
    return BARGE_OK;
}

static void committed(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    writer *attempt = BG_CONTAINER(task, writer, task);
    bg_session *session = attempt->commit.session;
    if (result->error) {
        bg_reply(session, attempt->commit.id, result->error);
    } else {
        bg_put_u8(bg_reply_begin(session, attempt->commit.id), result->number != 0);
        bg_reply_end(session);
    }
    free_writer(attempt);
}

barge_status bg_handle_shuffle_commit(bg_request *request, barge_error *err)
{
    bg_shuffle_request asked = bg_get_shuffle_request(&request->in);
    bg_bytes sizes = bg_get_bytes(&request->in);
    writer *attempt;
    BG_TRY(find_writer(request, asked.target, &attempt, err));
    attempt->is_committing = true;
    attempt->task.deadline = bg_after(asked.timeout);
    attempt->task.done = committed;
    bg_op_begin(&attempt->commit, request->session, request->id, commit_abandoned);
    bg_attempt_commit(attempt->shuffler->node, &attempt->task, sizes);
    return BARGE_OK;
}
