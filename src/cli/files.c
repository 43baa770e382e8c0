/* send and recv of .barge files, and keygen. */
#include "cli/cli.h"
#include "cli/output.h"
#include "cli/progress.h"

#include "base/memory.h"
#include "interop/file_api.h"
#include "net/link/key.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>
#include <unistd.h>

#define EXTENSION ".barge"
#define MAX_STEM 200

static bool is_barge_file(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, EXTENSION) == 0;
}

bool cli_send_is_for_python(const cli_call *call)
{
    return call->operand && !is_barge_file(call->operand);
}

bool cli_recv_is_for_python(const cli_call *call)
{
    return call->operand && call->output && !is_barge_file(call->output);
}

/* Leaves a JSON object open for the caller to add to. */
static void begin_json(const char *name, uint64_t version, const barge_table *table)
{
    uint64_t size;
    barge_table_buffer(table, &size);
    printf("{\"name\":");
    cli_json_string(name);
    printf(",\"version\":%" PRIu64 ",\"rows\":%" PRIu64 ",\"columns\":%u,\"bytes\":%" PRIu64,
           version, barge_table_num_rows(table), barge_table_num_columns(table), size);
}

static void begin_line(const char *verb, const char *name, uint64_t version,
                       const barge_table *table)
{
    uint64_t size;
    barge_table_buffer(table, &size);
    printf("%s %s version %" PRIu64 " (%" PRIu64 " rows, %u columns, %s)", verb,
           bg_quote(name).text, version, barge_table_num_rows(table),
           barge_table_num_columns(table), bg_size_text(size).text);
}

static void print_sent(const cli_call *call, const char *name, const barge_table *table,
                       barge_ticket *ticket)
{
    if (call->json) {
        begin_json(name, barge_ticket_version(ticket), table);
        printf(",\"path\":");
        cli_json_string(barge_ticket_path(ticket));
        puts("}");
        return;
    }
    begin_line("sent", name, barge_ticket_version(ticket), table);
    for (size_t i = 0; i < call->num_to; i++)
        printf("%s%s", i ? ", " : " to ", bg_quote(call->to[i]).text);
    printf(", path %s\n", barge_ticket_path(ticket));
}

static barge_status send_table(barge_client *client, const cli_call *call, barge_table *table,
                               const char *name, barge_error *err)
{
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.timeout = call->timeout;
    options.to_many = call->num_to ? call->to : NULL;
    options.num_to_many = call->num_to;
    options.keep = call->keep;
    options.device = call->device;
    barge_data *data;
    barge_ticket *ticket = NULL;
    BG_TRY(barge_data_from_table(table, &data, err));
    cli_progress progress;
    cli_progress_begin(&progress, "sending");
    barge_status status = barge_send(client, data, name, &options, &ticket, err);
    barge_data_free(data);
    /* The send's own deadline comes first, and its failure names the cause. */
    if (status == BARGE_OK)
        status = barge_ticket_wait(ticket, call->timeout + CLI_GRACE_SECONDS, err);
    cli_progress_end(&progress);
    if (status == BARGE_OK)
        print_sent(call, name, table, ticket);
    barge_ticket_free(ticket);
    return status;
}

barge_status cli_send(barge_client *client, const cli_call *call, barge_error *err)
{
    barge_file_options options = BARGE_FILE_OPTIONS;
    options.verify = true;
    barge_table *table;
    cli_progress progress;
    cli_progress_begin(&progress, "reading");
    barge_status status = bg_file_open_table(call->operand, &options, &progress.bytes, &table, err);
    cli_progress_end(&progress);
    BG_TRY(status);
    const char *file_name = basename(call->operand);
    char *stem = bg_duplicate(file_name, strlen(file_name) - strlen(EXTENSION));
    status = send_table(client, call, table, call->name ? call->name : stem, err);
    free(stem);
    barge_table_release(table);
    return status;
}

/* A file in the current folder that does not exist yet. A table's name is never a path, so only
 * its harmless characters are kept. The caller frees it. */
static char *unused_file_name(const char *name)
{
    char stem[MAX_STEM + 1] = "";
    for (size_t i = 0; i < MAX_STEM && name[i]; i++) {
        bool is_harmless = isalnum((unsigned char)name[i]) || (i > 0 && strchr(".-", name[i]));
        stem[i] = is_harmless ? name[i] : '_';
    }
    bg_writer path = {0};
    bg_put_format(&path, "%s" EXTENSION, stem);
    for (uint64_t copy = 2; access((char *)path.data, F_OK) == 0; copy++) {
        path.size = 0;
        bg_put_format(&path, "%s.%" PRIu64 EXTENSION, stem, copy);
    }
    return (char *)path.data;
}

static barge_status save(const cli_call *call, barge_table *table, const char *path,
                         barge_error *err)
{
    cli_progress progress;
    cli_progress_begin(&progress, "writing");
    barge_status status = bg_file_write_table(table, path, 0666, &progress.bytes, err);
    cli_progress_end(&progress);
    if (status != BARGE_OK)
        return bg_explain(err, status, "the table stays with the daemon");
    status = barge_ack(table, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s is written, but the daemon may still hold the table",
                          path);
    if (call->json) {
        begin_json(call->operand, barge_table_version(table), table);
        printf(",\"file\":");
        cli_json_string(path);
        puts("}");
    } else {
        begin_line("wrote", call->operand, barge_table_version(table), table);
        printf(" to ");
        cli_print_message(stdout, path);
        putchar('\n');
    }
    return BARGE_OK;
}

barge_status cli_recv(barge_client *client, const cli_call *call, barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.timeout = call->timeout;
    options.ack = true;
    barge_table *table;
    cli_progress progress;
    cli_progress_begin(&progress, "waiting");
    barge_status status = barge_recv(client, call->operand, &options, &table, err);
    cli_progress_end(&progress);
    BG_TRY(status);
    char *path = call->output ? bg_duplicate_text(call->output) : unused_file_name(call->operand);
    status = save(call, table, path, err);
    free(path);
    barge_table_release(table);
    return status;
}

barge_status cli_keygen(barge_client *client __attribute__((unused)), const cli_call *call,
                        barge_error *err)
{
    const char *path = call->output ? call->output : call->operand;
    if (path && !call->force && access(path, F_OK) == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s already exists; --force replaces it", path);
    if (path)
        return bg_key_file_create(
            path, call->force ? BG_KEY_REPLACE_EXISTING : BG_KEY_REFUSE_EXISTING, err);
    char key[BG_KEY_TEXT_SIZE];
    BG_TRY(bg_key_generate(key, err));
    puts(key);
    return BARGE_OK;
}
