#include "daemon/tables/presence.h"

typedef struct named_op {
    bg_op op;
    bg_service *service;
    bg_remote_get *question;
    char name[];
} named_op;

static named_op *begin(const bg_request *request, void (*abandoned)(bg_op *op))
{
    size_t size = strlen(request->args.name) + 1;
    named_op *begun = bg_alloc(1, sizeof *begun + size);
    begun->service = request->service;
    memcpy(begun->name, request->args.name, size);
    bg_op_begin(&begun->op, request->from, abandoned);
    return begun;
}

static void left(bg_op *op)
{
    named_op *presence = BG_CONTAINER(op, named_op, op);
    bg_map *present = &presence->service->present;
    free(bg_map_remove(present, bg_text_bytes(presence->name)));
    if (!present->count)
        bg_map_clear(present, NULL);
}

barge_status bg_handle_be_present(bg_request *request, barge_error *err)
{
    const char *name = request->args.name;
    BG_TRY(bg_check_name(name, err));
    if (bg_service_is_present(request->service, name))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is present already", bg_quote(name).text);
    bg_map_put(&request->service->present, bg_text_bytes(name), begin(request, left));
    return bg_reply(request->from, NULL);
}

static void answered(void *owner, const bg_remote_result *result)
{
    named_op *search = owner;
    if (result->error)
        bg_refuse(bg_op_end(&search->op), result->error);
    else
        bg_reply(bg_op_end(&search->op), &(bg_results){.number = result->version});
    free(search);
}

static void abandoned(bg_op *op)
{
    named_op *search = BG_CONTAINER(op, named_op, op);
    bg_remote_get_cancel(search->question);
    free(search);
}

barge_status bg_handle_find_present(bg_remote_gets *gets, bg_request *request, barge_error *err)
{
    const bg_arguments *args = &request->args;
    BG_TRY(bg_check_name(args->name, err));
    if (bg_service_is_self(request->service, args->address))
        return bg_reply(request->from, &(bg_results){.number = bg_service_is_present(
                                                         request->service, args->name)});
    /* That a node is no peer of this one says nothing of its health. */
    if (bg_service_check_node(request->service, args->address, err) != BARGE_OK)
        return bg_explain(err, BARGE_UNSUPPORTED, "it cannot be asked");
    named_op *search = begin(request, abandoned);
    bg_remote_get_label asked = {
        .request = {.timeout = args->timeout, .name = search->name, .source = args->address},
        .action = BG_REMOTE_FIND_PRESENT};
    search->question = bg_remote_get_start(gets, &asked, NULL, answered, search);
    return BARGE_OK;
}
