/* The calls that ask about the daemon, or change it, and move no table. */
#include "client/admin.h"

#include "base/details.h"
#include "client/ticket.h"
#include "wire/report.h"

/* `report` may be NULL. */
static barge_status ask(barge_client *client, double timeout, bg_query *query,
                        barge_report **report, barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, timeout, &caller, err));
    if (query->type == BG_MESSAGE_LIST_SHUFFLES)
        BG_TRY(
            bg_require_feature(&caller, BG_LOCAL_KNOWS_SHUFFLE_TERMS, "a list of shuffles", err));
    if (query->args.is_prefix || query->args.is_everywhere)
        BG_TRY(bg_require_terms(&caller, "prefix and everywhere", err));
    bool is_of_peer = query->type == BG_MESSAGE_ADD_PEER || query->type == BG_MESSAGE_REMOVE_PEER;
    BG_TRY(BG_CONCERNS(err, bg_query_make(&caller, query, err),
                       .node = is_of_peer ? query->args.name : NULL,
                       .name = is_of_peer ? NULL : query->args.name));
    barge_status status = report ? bg_report_parse(query->results.bytes, report, err) : BARGE_OK;
    bg_query_free(query);
    return status;
}

static barge_status ask_for_report(barge_client *client, bg_query *query, barge_report **report,
                                   barge_error *err)
{
    if (!report)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the report is NULL");
    return ask(client, bg_client_timeout(client), query, report, err);
}

static barge_status tell(barge_client *client, bg_query *query, barge_error *err)
{
    return ask(client, bg_client_timeout(client), query, NULL, err);
}

static barge_status read_match(barge_client *client, const barge_match *given, bg_query *query,
                               barge_error *err)
{
    barge_match match = BARGE_MATCH;
    BG_TRY(bg_options_read(&match, sizeof match, given, err));
    bool is_drop = query->type == BG_MESSAGE_DROP;
    if (match.name && match.prefix)
        return bg_fail(err, BARGE_INVALID_INPUT, "give a name or a prefix, not both");
    if (is_drop && match.prefix && !*match.prefix)
        return bg_fail(err, BARGE_INVALID_INPUT, "the prefix is empty, and would drop every table");
    if (!is_drop && match.version)
        return bg_fail(err, BARGE_INVALID_INPUT, "a list is of every version");
    if (match.prefix && *match.prefix && bg_check_name(match.prefix, err) != BARGE_OK)
        return bg_explain(err, BARGE_INVALID_INPUT, "the prefix");
    if (match.name || (is_drop && !match.prefix))
        BG_TRY(bg_check_name(match.name, err));
    bg_time deadline;
    BG_TRY(bg_deadline_after(bg_client_timeout(client), &deadline, err));
    query->args = (bg_arguments){.name = match.prefix ? match.prefix : match.name,
                                 .version = match.version,
                                 .is_prefix = match.prefix && *match.prefix,
                                 .is_everywhere = match.everywhere,
                                 .timeout = bg_until(deadline)};
    return BARGE_OK;
}

barge_status barge_drop_matching(barge_client *client, const barge_match *match, uint64_t *dropped,
                                 barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_DROP};
    BG_TRY(read_match(client, match, &query, err));
    BG_TRY(tell(client, &query, err));
    if (dropped)
        *dropped = query.results.number;
    return BARGE_OK;
}

barge_status barge_list_matching(barge_client *client, const barge_match *match,
                                 barge_report **report, barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_LIST};
    BG_TRY(read_match(client, match, &query, err));
    return ask_for_report(client, &query, report, err);
}

barge_status barge_list_shuffles(barge_client *client, const barge_match *match,
                                 barge_report **report, barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_LIST_SHUFFLES};
    BG_TRY(read_match(client, match, &query, err));
    return ask_for_report(client, &query, report, err);
}

barge_status barge_drop(barge_client *client, const char *name, uint64_t version, uint64_t *dropped,
                        barge_error *err)
{
    barge_match match = {.struct_size = sizeof match, .name = name, .version = version};
    return barge_drop_matching(client, &match, dropped, err);
}

barge_status barge_list(barge_client *client, const char *name, barge_report **report,
                        barge_error *err)
{
    barge_match match = {.struct_size = sizeof match, .name = name};
    return barge_list_matching(client, &match, report, err);
}

barge_status barge_describe(barge_client *client, const char *name, uint64_t version,
                            barge_report **report, barge_error *err)
{
    BG_TRY(bg_check_name(name, err));
    bg_query query = {.type = BG_MESSAGE_DESCRIBE, .args = {.name = name, .version = version}};
    return ask_for_report(client, &query, report, err);
}

barge_status barge_stats(barge_client *client, barge_report **report, barge_error *err)
{
    return ask_for_report(client, &(bg_query){.type = BG_MESSAGE_STATS}, report, err);
}

barge_status barge_peers(barge_client *client, barge_report **report, barge_error *err)
{
    return ask_for_report(client, &(bg_query){.type = BG_MESSAGE_PEERS}, report, err);
}

barge_status barge_add_peer(barge_client *client, const char *name, const char *address,
                            barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_ADD_PEER, .args = {.name = name, .address = address}};
    return tell(client, &query, err);
}

barge_status barge_remove_peer(barge_client *client, const char *name, barge_error *err)
{
    return tell(client, &(bg_query){.type = BG_MESSAGE_REMOVE_PEER, .args.name = name}, err);
}

barge_status barge_drain(barge_client *client, double timeout, barge_error *err)
{
    bg_time deadline;
    BG_TRY(bg_deadline_after(timeout, &deadline, err));
    bg_query query = {.type = BG_MESSAGE_DRAIN, .args.timeout = bg_until(deadline)};
    return ask(client, timeout, &query, NULL, err);
}

barge_status barge_resume(barge_client *client, barge_error *err)
{
    return tell(client, &(bg_query){.type = BG_MESSAGE_RESUME}, err);
}

barge_status bg_begin_trials(barge_client *client, barge_error *err)
{
    return tell(client, &(bg_query){.type = BG_MESSAGE_BEGIN_TRIALS}, err);
}

barge_status bg_ask_progress(barge_client *client, const barge_ticket *ticket, const char *name,
                             bg_progress *progress, barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_PROGRESS,
                      .args = {.target = ticket ? bg_ticket_id(ticket) : 0, .name = name}};
    BG_TRY(ask(client, 0.1, &query, NULL, err));
    *progress = query.results.progress;
    return BARGE_OK;
}
