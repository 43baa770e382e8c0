#include "daemon/shuffle/requests.h"

#include "base/checked.h"
#include "store/load.h"

typedef struct shuffle_call {
    bg_shuffle_node *node;
    bg_op op;
    bg_shuffle_task task;
    /* Of a read. */
    bool avoid_ipc;
    bg_load *load;
    uint64_t partition_rows;
} shuffle_call;

static void abandoned(bg_op *op)
{
    shuffle_call *call = BG_CONTAINER(op, shuffle_call, op);
    if (call->load) {
        bg_load_cancel(call->load);
        return;
    }
    bg_shuffle_cancel(call->node, &call->task);
    free(call);
}

static void loaded(void *owner, bg_stored_table *table, const barge_error *error)
{
    shuffle_call *call = owner;
    bg_requester to = bg_op_end(&call->op);
    if (!table)
        bg_refuse(to, error);
    else if (to.session)
        bg_reply_table(to, table,
                       (bg_delivery){.partition_rows = call->partition_rows,
                                     .is_private = true,
                                     .is_inline = true});
    else
        bg_stored_unpin(table);
    free(call);
}

static void deliver_rows(shuffle_call *call, bg_stored_table *table)
{
    const bg_question *question = &call->task.question;
    bg_load_order order = {.device = question->device ? question->device : table->home,
                           .avoid_ipc = call->avoid_ipc,
                           .deadline = question->deadline,
                           .done = loaded,
                           .owner = call};
    if (bg_stored_is_at(table, order.device, order.avoid_ipc))
        loaded(call, bg_stored_pin(table), NULL);
    else
        call->load = bg_load_start(table, &order);
}

static void answered(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    shuffle_call *call = BG_CONTAINER(task, shuffle_call, task);
    if (result->body) {
        call->partition_rows = result->number;
        deliver_rows(call, result->body);
        return;
    }
    if (result->error)
        bg_refuse(bg_op_end(&call->op), result->error);
    else
        bg_reply(bg_op_end(&call->op), &(bg_results){.bytes = result->payload});
    free(call);
}

barge_status bg_handle_shuffle_question(bg_shuffle_node *node, bg_request *request,
                                        barge_error *err)
{
    const bg_store *store = request->service->store;
    const bg_shuffle_request *asked = &request->args.shuffle;
    bg_device *device = NULL;
    BG_TRY(bg_service_check_nodes(request->service, request->args.proposal.nodes, err));
    if (asked->placement.has_device)
        BG_TRY(bg_store_find_device(store, asked->placement.uuid, &device, err));
    shuffle_call *call = BG_NEW(shuffle_call);
    *call = (shuffle_call){
        .node = node,
        .task = {.question = {.deadline = bg_after(asked->timeout), .device = device},
                 .done = answered},
        .avoid_ipc = asked->placement.avoid_ipc};
    bg_op_begin(&call->op, request->from, abandoned);
    if (request->from.type == BG_MESSAGE_SHUFFLE_JOIN)
        bg_shuffle_join(node, &call->task, &request->args.proposal);
    else if (request->from.type == BG_MESSAGE_SHUFFLE_FIND)
        bg_shuffle_find(node, &call->task, asked->target, request->args.name);
    else if (request->from.type == BG_MESSAGE_SHUFFLE_DROP)
        bg_shuffle_drop(node, &call->task, asked->target);
    else if (request->from.type == BG_MESSAGE_SHUFFLE_SIZES)
        bg_shuffle_sizes(node, &call->task, asked->target);
    else /* The owner keeps a batch within its own memory, and this keeps it within ours. */
        bg_shuffle_read(
            node, &call->task, asked->target, asked->index, &request->args.selection,
            asked->first_row,
            bg_min(asked->bytes,
                   bg_store_next_batch_limit(store, device, request->service->num_shuffle_reads)));
    return BARGE_OK;
}
