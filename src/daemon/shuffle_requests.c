/* The requests that wait for one answer: join, drop, read and sizes. */
#include "daemon/shuffle.h"

#include "base/checked.h"
#include "daemon/holder.h"
#include "store/build.h"

typedef struct call {
    bg_shuffler *shuffler;
    bg_link link;
    bg_op op;
    bg_shuffle_task task;
    /* Of a read. */
    bg_load load;
    bool is_loading;
    uint64_t total_rows;
} call;

static void free_call(call *made)
{
    bg_op_end(&made->op);
    bg_list_remove(&made->link);
    free(made);
}

static void abandoned(bg_op *op)
{
    call *made = BG_CONTAINER(op, call, op);
    if (made->is_loading) {
        bg_load_cancel(&made->load);
        return;
    }
    bg_shuffle_cancel(made->shuffler->node, &made->task);
    free_call(made);
}

/* Takes over the pin. A delivery's version has no meaning here, so it carries the partition's rows.
 */
static void reply_rows(call *made, bg_item *item)
{
    bg_session *session = made->op.session;
    uint64_t id = made->op.id;
    bg_delivery delivery = {.version = made->total_rows, .is_private = true, .is_inline = true};
    free_call(made);
    bg_reply_table(session, id, item, delivery);
}

static void loaded(bg_load *load, bg_item *item)
{
    call *made = BG_CONTAINER(load, call, load);
    if (item && made->op.session) {
        reply_rows(made, item);
        return;
    }
    bg_item_unpin(item);
    bg_reply(made->op.session, made->op.id, &load->build.error);
    free_call(made);
}

static void answered(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    call *made = BG_CONTAINER(task, call, task);
    bg_item *item = result->body;
    if (result->error) {
        bg_reply(made->op.session, made->op.id, result->error);
        free_call(made);
    } else if (!item) {
        bg_put_raw(bg_reply_begin(made->op.session, made->op.id), result->payload.data,
                   result->payload.size);
        bg_reply_end(made->op.session);
        free_call(made);
    } else {
        made->total_rows = result->number;
        if (!made->load.device)
            made->load.device = item->home;
        made->is_loading = !bg_item_is_at(item, made->load.device, made->load.avoid_ipc);
        if (made->is_loading)
            bg_load_start(&made->load, item);
        else
            reply_rows(made, bg_item_pin(item));
    }
}

static call *begin_call(const bg_request *request, bg_time timeout)
{
    call *made = BG_NEW(call);
    made->shuffler = request->daemon->shuffler;
    made->task = (bg_shuffle_task){bg_after(timeout), answered};
    bg_list_append(&made->shuffler->calls, &made->link);
    bg_op_begin(&made->op, request->session, request->id, abandoned);
    return made;
}

bg_device *bg_shuffle_wanted_device(const bg_shuffler *shuffler, uint64_t task)
{
    BG_LIST_EACH (made, &shuffler->calls, call, link)
        if (bg_shuffle_task_id(&made->task) == task)
            return made->load.device;
    return NULL;
}

static barge_status handle_join(bg_request *request, barge_error *err)
{
    bg_time timeout = bg_get_u64(&request->in);
    bg_shuffle_spec proposal = bg_get_shuffle_spec(&request->in);
    BG_TRY(bg_request_check(request, err));
    bg_reader names = proposal.nodes.texts;
    for (uint32_t i = 0; i < proposal.nodes.count; i++) {
        const char *owner = bg_get_text(&names);
        if (!bg_daemon_is_self(request->daemon, owner))
            BG_TRY(bg_daemon_check_peer(request->daemon, owner, err));
    }
    bg_shuffle_join(request->daemon->shuffler->node, &begin_call(request, timeout)->task,
                    &proposal);
    return BARGE_OK;
}

static barge_status start_read(bg_request *request, const bg_shuffle_request *asked,
                               barge_error *err)
{
    const bg_store *store = request->daemon->store;
    bg_device *device = NULL;
    if (asked->placement.has_device)
        BG_TRY(bg_store_find_device(store, asked->placement.uuid, &device, err));
    /* The owner keeps a batch within its own memory, and this keeps it within ours. */
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < store->num_arenas; i++)
        if (!device || store->arenas[i].device == device)
            limit = bg_min(limit, bg_arena_limit(&store->arenas[i]) / 8 + 1);
    call *made = begin_call(request, asked->timeout);
    made->load = (bg_load){device, asked->placement.avoid_ipc, made->task.deadline, loaded};
    bg_shuffle_read(made->shuffler->node, &made->task, asked->target, asked->index,
                    asked->first_row, bg_min(asked->bytes, limit));
    return BARGE_OK;
}

static barge_status handle_question(bg_request *request, barge_error *err)
{
    bg_shuffle_request asked = bg_get_shuffle_request(&request->in);
    BG_TRY(bg_request_check(request, err));
    bg_shuffle_node *node = request->daemon->shuffler->node;
    if (request->frame->type == BG_MESSAGE_SHUFFLE_READ)
        return start_read(request, &asked, err);
    bg_shuffle_task *task = &begin_call(request, asked.timeout)->task;
    if (request->frame->type == BG_MESSAGE_SHUFFLE_DROP)
        bg_shuffle_drop(node, task, asked.target);
    else
        bg_shuffle_sizes(node, task, asked.target);
    return BARGE_OK;
}

barge_status bg_handle_shuffle(bg_request *request, barge_error *err)
{
    switch (request->frame->type) {
    case BG_MESSAGE_SHUFFLE_JOIN:
        return handle_join(request, err);
    case BG_MESSAGE_SHUFFLE_WRITE:
        return bg_handle_shuffle_write(request, err);
    case BG_MESSAGE_SHUFFLE_PREPARE:
        return bg_handle_shuffle_prepare(request, err);
    case BG_MESSAGE_SHUFFLE_PUT:
        return bg_handle_shuffle_put(request, err);
    case BG_MESSAGE_SHUFFLE_COMMIT:
        return bg_handle_shuffle_commit(request, err);
    default:
        return handle_question(request, err);
    }
}
