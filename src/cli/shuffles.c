/* What ls, show, rm, status and top do with shuffles. */
#include "base/checked.h"
#include "cli/cli.h"
#include "cli/output.h"

#include <inttypes.h>

#define HEADINGS \
    "SHUFFLE ID STATE >MAPS >PARTITIONS >REPLICAS >WRITERS >READERS >SIZE >SKEW >AGE >EXPIRES"

/* The rows of a shuffle's nodes follow its own, up to this one. */
static size_t next_shuffle(const barge_report *list, size_t row)
{
    while (barge_report_find(list, ++row, "node"))
        continue;
    return row;
}

size_t cli_count_shuffles(const barge_report *list)
{
    size_t count = 0;
    for (size_t row = 0; list && row < barge_report_num_rows(list); row = next_shuffle(list, row))
        count++;
    return count;
}

barge_status cli_list_shuffles(barge_client *client, const cli_call *call, barge_report **list,
                               barge_error *err)
{
    barge_match match = {
        .struct_size = sizeof match, .name = call->operand, .prefix = call->prefix};
    barge_status status = barge_list_shuffles(client, &match, list, err);
    return status == BARGE_UNSUPPORTED && !call->shuffles ? BARGE_OK : status;
}

static void put_shuffle(cli_grid *grid, const barge_report *list, size_t row)
{
#define VALUE(key) bg_report_integer_at(list, row, key)
    cli_cell(grid, "%s", bg_report_text_at(list, row, "name"));
    cli_cell(grid, "%s", bg_report_text_at(list, row, "id"));
    cli_cell(grid, "%s", bg_report_text_at(list, row, "state"));
    cli_cell(grid, "%" PRId64 "/%" PRId64, VALUE("maps_committed"), VALUE("maps"));
    cli_cell(grid, "%" PRId64, VALUE("partitions"));
    cli_cell(grid, "%" PRId64 "/%" PRId64, VALUE("replicas_held"), VALUE("replicas"));
    cli_cell(grid, "%" PRId64, VALUE("open_writers"));
    cli_cell(grid, "%" PRId64, VALUE("waiting_readers"));
    cli_cell(grid, "%s", bg_size_text(VALUE("bytes")).text);
    if (VALUE("skew_percent"))
        cli_cell(grid, "%.1f", (double)VALUE("skew_percent") / 100);
    else
        cli_cell(grid, "-");
    cli_duration_cell(grid, VALUE("age_seconds"));
    cli_span_cell(grid, cli_now_ms(), VALUE("expires_unix_ms"));
#undef VALUE
}

static void print_unanswered(const barge_report *list)
{
    if (!*bg_report_text_at(list, 0, "unanswered"))
        return;
    printf("these peers did not say what they hold: ");
    cli_print_line(stdout, bg_report_text_at(list, 0, "unanswered"));
}

void cli_print_shuffles(const barge_report *list, size_t limit)
{
    cli_grid grid = {.headings = HEADINGS};
    size_t count = cli_count_shuffles(list);
    for (size_t i = 0, row = 0; i < count && i < limit; i++, row = next_shuffle(list, row))
        put_shuffle(&grid, list, row);
    cli_grid_print(&grid);
    if (count > limit)
        printf("and %zu more\n", count - limit);
    print_unanswered(list);
}

static void print_json(const barge_report *list, size_t row)
{
    cli_json_open(list, row, "nodes");
    cli_json_some_rows(list, row + 1, next_shuffle(list, row));
    putchar('}');
}

void cli_json_shuffles(const barge_report *list)
{
    putchar('[');
    for (size_t row = 0; list && row < barge_report_num_rows(list); row = next_shuffle(list, row)) {
        fputs(row ? "," : "", stdout);
        print_json(list, row);
    }
    putchar(']');
}

static void print_fact(const char *label, const char *text)
{
    if (!*text)
        return;
    printf("%-13s ", label);
    cli_print_line(stdout, text);
}

static void print_description(const barge_report *list, size_t row)
{
    cli_grid grid = {.headings = HEADINGS};
    put_shuffle(&grid, list, row);
    cli_grid_print(&grid);
    putchar('\n');
    print_fact("missing maps", bg_report_text_at(list, row, "missing"));
    print_fact("decider", bg_report_text_at(list, row, "decider"));
    print_fact("lost with", bg_report_text_at(list, row, "lost_node"));
    if (bg_report_integer_at(list, row, "rows"))
        printf("rows          %" PRId64 "\nlargest       partition %" PRId64 " (%s)\n",
               bg_report_integer_at(list, row, "rows"),
               bg_report_integer_at(list, row, "largest_partition"),
               bg_size_text(bg_report_integer_at(list, row, "largest_partition_bytes")).text);
    putchar('\n');
    grid = (cli_grid){.headings = "NODE >GPU >HOST >DISK >WRITERS >READERS"};
    for (size_t node = row + 1, end = next_shuffle(list, row); node < end; node++) {
        cli_cell(&grid, "%s", bg_report_text_at(list, node, "node"));
        cli_cell(&grid, "%s", bg_size_text(bg_report_integer_at(list, node, "gpu_bytes")).text);
        cli_cell(&grid, "%s", bg_size_text(bg_report_integer_at(list, node, "host_bytes")).text);
        cli_cell(&grid, "%s", bg_size_text(bg_report_integer_at(list, node, "disk_bytes")).text);
        cli_cell(&grid, "%" PRId64, bg_report_integer_at(list, node, "open_writers"));
        cli_cell(&grid, "%" PRId64, bg_report_integer_at(list, node, "waiting_readers"));
    }
    cli_grid_print(&grid);
    print_unanswered(list);
}

/* The id of a shuffle that was dropped or has expired says so. */
static barge_status fail_absent(barge_client *client, const cli_call *call, barge_error *err)
{
    barge_shuffle *shuffle = NULL;
    barge_status status = barge_shuffle_join(client, call->operand, 0, &shuffle, err);
    barge_shuffle_release(shuffle);
    if (status == BARGE_DATA_LOST)
        return status;
    return bg_fail(err, BARGE_INVALID_INPUT,
                   call->shuffles ? "there is no shuffle named %s"
                                  : "there is no table named %s, and no such shuffle",
                   bg_quote(call->operand).text);
}

/* Nodes that were cut off from each other may each have made a shuffle of one name. */
static barge_status find_one(barge_client *client, const cli_call *call, barge_report **list,
                             barge_error *err)
{
    BG_TRY(cli_list_shuffles(client, call, list, err));
    size_t count = cli_count_shuffles(*list);
    if (count > 1)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%zu shuffles are named %s; give one of the ids that `barge ls` shows",
                       count, bg_quote(call->operand).text);
    return count ? BARGE_OK : fail_absent(client, call, err);
}

barge_status cli_show_shuffle(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    BG_TRY(find_one(client, call, &list, err));
    if (call->json) {
        print_json(list, 0);
        putchar('\n');
    } else {
        print_description(list, 0);
    }
    return BARGE_OK;
}

/* By its id, so that a later shuffle of the same name is safe. */
static barge_status drop(barge_client *client, const char *id, double timeout, barge_error *err)
{
    barge_shuffle *shuffle;
    BG_TRY(barge_shuffle_join(client, id, timeout, &shuffle, err));
    barge_status status = barge_shuffle_drop(shuffle, err);
    barge_shuffle_release(shuffle);
    return status;
}

barge_status cli_remove_shuffles(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    BG_TRY((call->prefix ? cli_list_shuffles : find_one)(client, call, &list, err));
    barge_status status = BARGE_OK;
    for (size_t row = 0; row < barge_report_num_rows(list); row = next_shuffle(list, row)) {
        barge_error error;
        if (drop(client, bg_report_text_at(list, row, "id"), call->timeout, &error) != BARGE_OK)
            status = bg_error_copy(err, &error);
        else if (!call->json)
            printf("removed the shuffle %s\n", bg_quote(bg_report_text_at(list, row, "name")).text);
    }
    BG_TRY(status);
    if (call->json)
        printf("{\"removed\":%zu}\n", cli_count_shuffles(list));
    else if (!barge_report_num_rows(list))
        printf("no shuffle has the prefix %s\n", bg_quote(call->prefix).text);
    return BARGE_OK;
}
