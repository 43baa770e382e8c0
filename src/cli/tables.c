/* ls, show and rm. */
#include "base/checked.h"
#include "cli/cli.h"
#include "cli/output.h"
#include "table/schema.h"

#include <inttypes.h>

#define HEADINGS "NAME >VERSION >ROWS >COLUMNS >SIZE DEVICE PLACE >LEASES FROM >AGE >EXPIRES"

static void put_table(cli_grid *grid, const barge_report *list, size_t row)
{
    cli_cell(grid, "%s", bg_report_text_at(list, row, "name"));
    cli_cell(grid, "%" PRId64, bg_report_integer_at(list, row, "version"));
    cli_cell(grid, "%" PRId64, bg_report_integer_at(list, row, "rows"));
    cli_cell(grid, "%" PRId64, bg_report_integer_at(list, row, "columns"));
    cli_cell(grid, "%s", bg_size_text(bg_report_integer_at(list, row, "bytes")).text);
    cli_cell(grid, "%s", bg_report_text_at(list, row, "device"));
    cli_cell(grid, "%s", bg_report_text_at(list, row, "place"));
    cli_cell(grid, "%" PRId64, bg_report_integer_at(list, row, "leases"));
    cli_cell(grid, "%s", bg_report_text_at(list, row, "sender"));
    int64_t now_ms = cli_now_ms();
    cli_span_cell(grid, bg_report_integer_at(list, row, "arrived_unix_ms"), now_ms);
    cli_span_cell(grid, now_ms, bg_report_integer_at(list, row, "expires_unix_ms"));
    if (barge_report_find(list, row, "node"))
        cli_cell(grid, "%s", bg_report_text_at(list, row, "node"));
}

static barge_match match_of(const cli_call *call)
{
    return (barge_match){.struct_size = sizeof(barge_match),
                         .name = call->operand,
                         .prefix = call->prefix,
                         .version = call->version,
                         .everywhere = call->everywhere};
}

void cli_print_tables(const barge_report *list, size_t limit)
{
    cli_grid grid = {.headings = barge_report_find(list, 0, "node") ? HEADINGS " NODE" : HEADINGS};
    size_t count = barge_report_num_rows(list);
    for (size_t row = 0; row < count && row < limit; row++)
        put_table(&grid, list, row);
    cli_grid_print(&grid);
    if (count > limit)
        printf("and %zu more\n", count - limit);
}

static barge_status run_ls(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_SCOPED(cli_report_free_at) barge_report *tables = NULL, *shuffles = NULL;
    barge_match match = match_of(call);
    if (!call->shuffles)
        BG_TRY(barge_list_matching(client, &match, &tables, err));
    /* Programs take each item of the JSON for a table. */
    if (call->shuffles || !call->json)
        BG_TRY(cli_list_shuffles(client, call, &shuffles, err));
    if (call->json) {
        (tables ? cli_json_rows : cli_json_shuffles)(tables ? tables : shuffles);
        putchar('\n');
        return BARGE_OK;
    }
    bool has_tables = tables && barge_report_num_rows(tables);
    if (has_tables)
        cli_print_tables(tables, SIZE_MAX);
    if (cli_count_shuffles(shuffles)) {
        fputs(has_tables ? "\n" : "", stdout);
        cli_print_shuffles(shuffles, SIZE_MAX);
    }
    return BARGE_OK;
}

const cli_command cli_ls = {.name = "ls",
                            .operand = "[NAME]",
                            .options = "prefix everywhere shuffles json timeout",
                            .summary = "List this node's tables, and the cluster's shuffles.",
                            .run = run_ls,
                            .timeout = CLI_SHORT_TIMEOUT};

static barge_status no_such_version(const cli_call *call, barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "there is no version %" PRIu64 " of %s", call->version,
                   bg_quote(call->operand).text);
}

static void put_type(cli_grid *grid, const char *format, bool is_dictionary)
{
    BG_SCOPED(bg_writer_free) bg_writer type = {0};
    bg_put_format(&type, "%s", is_dictionary ? "dictionary, indexed by " : "");
    bg_put_type_name(&type, format);
    cli_cell(grid, "%s", (const char *)type.data);
}

static void print_description(const barge_report *list, size_t row, const barge_report *columns)
{
    cli_grid grid = {.headings = HEADINGS};
    put_table(&grid, list, row);
    cli_grid_print(&grid);
    putchar('\n');

    grid = (cli_grid){.headings = "COLUMN TYPE >LENGTH >NULLS >SIZE"};
    int64_t top = bg_report_integer_at(columns, 0, "depth");
    for (size_t i = 0; i < barge_report_num_rows(columns); i++) {
        int indent = 2 * (int)(bg_report_integer_at(columns, i, "depth") - top);
        cli_cell(&grid, "%*s%s", indent, "", bg_report_text_at(columns, i, "name"));
        put_type(&grid, bg_report_text_at(columns, i, "format"),
                 bg_report_integer_at(columns, i, "dictionary"));
        cli_cell(&grid, "%" PRId64, bg_report_integer_at(columns, i, "length"));
        cli_cell(&grid, "%" PRId64, bg_report_integer_at(columns, i, "nulls"));
        cli_cell(&grid, "%s", bg_size_text(bg_report_integer_at(columns, i, "bytes")).text);
    }
    cli_grid_print(&grid);
}

static barge_status run_show(barge_client *client, const cli_call *call, barge_error *err)
{
    if (call->shuffles)
        return cli_show_shuffle(client, call, err);
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    BG_TRY(barge_list(client, call->operand, &list, err));
    size_t row = barge_report_num_rows(list);
    while (row > 0 && call->version &&
           (uint64_t)bg_report_integer_at(list, row - 1, "version") != call->version)
        row--;
    if (row-- == 0)
        return call->version ? no_such_version(call, err) : cli_show_shuffle(client, call, err);
    BG_SCOPED(cli_report_free_at) barge_report *columns = NULL;
    BG_TRY(barge_describe(client, call->operand, bg_report_integer_at(list, row, "version"),
                          &columns, err));
    if (call->json)
        cli_json_row_with(list, row, "schema", columns);
    else
        print_description(list, row, columns);
    return BARGE_OK;
}

const cli_command cli_show = {.name = "show",
                              .operand = "NAME",
                              .options = "version shuffles json timeout",
                              .summary = "Describe the newest table of a name, or a shuffle.",
                              .run = run_show,
                              .timeout = CLI_SHORT_TIMEOUT};

static barge_status run_rm(barge_client *client, const cli_call *call, barge_error *err)
{
    if (call->shuffles)
        return cli_remove_shuffles(client, call, err);
    uint64_t dropped;
    barge_match match = match_of(call);
    BG_TRY(barge_drop_matching(client, &match, &dropped, err));
    if (dropped == 0 && !call->prefix)
        return call->version ? no_such_version(call, err) : cli_remove_shuffles(client, call, err);
    if (call->json)
        printf("{\"removed\":%" PRIu64 "}\n", dropped);
    else
        printf("removed %" PRIu64 " table%s %s %s\n", dropped, dropped == 1 ? "" : "s",
               call->prefix ? "with the prefix" : "of",
               bg_quote(call->prefix ? call->prefix : call->operand).text);
    return BARGE_OK;
}

const cli_command cli_rm = {.name = "rm",
                            .operand = "NAME",
                            .options = "version prefix everywhere shuffles json timeout",
                            .summary = "Remove the tables of a name or a prefix, or a shuffle.",
                            .run = run_rm,
                            .timeout = CLI_SHORT_TIMEOUT};
