/* ls, show and rm. */
#include "base/checked.h"
#include "cli/cli.h"
#include "cli/output.h"
#include "table/schema.h"

#include <inttypes.h>
#include <time.h>

#define HEADINGS "NAME >VERSION >ROWS >COLUMNS >SIZE DEVICE PLACE >LEASES FROM >AGE >EXPIRES"

/* The time from one moment to another, in the unit that suits it; "-" if either is unknown. */
static void put_span(cli_grid *grid, int64_t from_ms, int64_t to_ms)
{
    int64_t seconds = to_ms > from_ms ? (to_ms - from_ms) / 1000 : 0;
    if (!from_ms || !to_ms)
        cli_cell(grid, "-");
    else if (seconds < 120)
        cli_cell(grid, "%" PRId64 "s", seconds);
    else if (seconds < 7200)
        cli_cell(grid, "%" PRId64 "m", seconds / 60);
    else if (seconds < 172800)
        cli_cell(grid, "%" PRId64 "h", seconds / 3600);
    else
        cli_cell(grid, "%" PRId64 "d", seconds / 86400);
}

static void put_table(cli_grid *grid, const barge_report *list, size_t row)
{
    cli_cell(grid, "%s", cli_text(list, row, "name"));
    cli_cell(grid, "%" PRId64, cli_integer(list, row, "version"));
    cli_cell(grid, "%" PRId64, cli_integer(list, row, "rows"));
    cli_cell(grid, "%" PRId64, cli_integer(list, row, "columns"));
    cli_cell(grid, "%s", bg_size_text(cli_integer(list, row, "bytes")).text);
    cli_cell(grid, "%s", cli_text(list, row, "device"));
    cli_cell(grid, "%s", cli_text(list, row, "place"));
    cli_cell(grid, "%" PRId64, cli_integer(list, row, "leases"));
    cli_cell(grid, "%s", cli_text(list, row, "sender"));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    put_span(grid, cli_integer(list, row, "arrived_unix_ms"), now_ms);
    put_span(grid, now_ms, cli_integer(list, row, "expires_unix_ms"));
    if (barge_report_find(list, row, "node"))
        cli_cell(grid, "%s", cli_text(list, row, "node"));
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
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    barge_match match = match_of(call);
    BG_TRY(barge_list_matching(client, &match, &list, err));
    if (call->json) {
        cli_json_rows(list);
        putchar('\n');
    } else if (barge_report_num_rows(list) > 0) {
        cli_print_tables(list, SIZE_MAX);
    }
    return BARGE_OK;
}

const cli_command cli_ls = {.name = "ls",
                            .operand = "[NAME]",
                            .options = "prefix everywhere json timeout",
                            .summary = "List the tables on this node, or on all.",
                            .run = run_ls,
                            .timeout = CLI_SHORT_TIMEOUT};

static barge_status no_such_table(const cli_call *call, barge_error *err)
{
    if (call->version)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no version %" PRIu64 " of %s",
                       call->version, bg_quote(call->operand).text);
    return bg_fail(err, BARGE_INVALID_INPUT, "there is no table named %s",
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
    int64_t top = cli_integer(columns, 0, "depth");
    for (size_t i = 0; i < barge_report_num_rows(columns); i++) {
        int indent = 2 * (int)(cli_integer(columns, i, "depth") - top);
        cli_cell(&grid, "%*s%s", indent, "", cli_text(columns, i, "name"));
        put_type(&grid, cli_text(columns, i, "format"), cli_integer(columns, i, "dictionary"));
        cli_cell(&grid, "%" PRId64, cli_integer(columns, i, "length"));
        cli_cell(&grid, "%" PRId64, cli_integer(columns, i, "nulls"));
        cli_cell(&grid, "%s", bg_size_text(cli_integer(columns, i, "bytes")).text);
    }
    cli_grid_print(&grid);
}

static barge_status run_show(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    BG_TRY(barge_list(client, call->operand, &list, err));
    size_t row = barge_report_num_rows(list);
    while (row > 0 && call->version &&
           (uint64_t)cli_integer(list, row - 1, "version") != call->version)
        row--;
    if (row-- == 0)
        return no_such_table(call, err);
    BG_SCOPED(cli_report_free_at) barge_report *columns = NULL;
    BG_TRY(barge_describe(client, call->operand, cli_integer(list, row, "version"), &columns, err));
    if (call->json)
        cli_json_row_with(list, row, "schema", columns);
    else
        print_description(list, row, columns);
    return BARGE_OK;
}

const cli_command cli_show = {.name = "show",
                              .operand = "NAME",
                              .options = "version json timeout",
                              .summary = "Describe the newest table of a name.",
                              .run = run_show,
                              .timeout = CLI_SHORT_TIMEOUT};

static barge_status run_rm(barge_client *client, const cli_call *call, barge_error *err)
{
    uint64_t dropped;
    barge_match match = match_of(call);
    BG_TRY(barge_drop_matching(client, &match, &dropped, err));
    if (dropped == 0 && !call->prefix)
        return no_such_table(call, err);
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
                            .options = "version prefix everywhere json timeout",
                            .summary = "Remove the tables of a name, or of a prefix.",
                            .run = run_rm,
                            .timeout = CLI_SHORT_TIMEOUT};
