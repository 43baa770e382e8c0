#include "stream/presence.h"

#include "client/caller.h"

barge_status bg_presence_begin(barge_client *client, const char *producer, bg_presence *presence,
                               barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, bg_client_timeout(client), &caller, err));
    bg_query query = {.type = BG_MESSAGE_BE_PRESENT, .args.name = producer};
    BG_TRY(bg_query_run(&caller, &query, err));
    *presence =
        (bg_presence){.connection = bg_connection_retain(caller.connection), .id = query.id};
    return BARGE_OK;
}

void bg_presence_end(bg_presence *presence)
{
    if (presence->connection)
        bg_query_cancel(presence->connection, presence->id);
    bg_connection_release(BG_TAKE(presence->connection));
}

barge_status bg_presence_find(barge_client *client, const char *node, const char *producer,
                              double timeout, bool *is_present, barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, timeout, &caller, err));
    bg_query query = {
        .type = BG_MESSAGE_FIND_PRESENT,
        .args = {.name = producer, .address = node, .timeout = bg_until(caller.deadline)}};
    BG_TRY(bg_query_run(&caller, &query, err));
    *is_present = query.results.number != 0;
    return BARGE_OK;
}
