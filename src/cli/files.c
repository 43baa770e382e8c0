/* send and recv. */
#include "cli/cli.h"
#include "cli/formats.h"
#include "cli/output.h"
#include "cli/progress.h"

#include "base/memory.h"
#include "file/draft.h"
#include "interop/file_api.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_STEM 200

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
    if (status == BARGE_OK)
        status = barge_ticket_wait(ticket, call->timeout + CLI_GRACE_SECONDS, err);
    cli_progress_end(&progress);
    if (status == BARGE_OK)
        print_sent(call, name, table, ticket);
    barge_ticket_free(ticket);
    return status;
}

static barge_status read_file(const cli_call *call, barge_table **table, barge_error *err)
{
    if (call->format) {
        barge_status status = call->converter->read(call->converter->context, table, err);
        return status == BARGE_OK ? status : bg_explain(err, status, "%s", call->file);
    }
    barge_file_options options = {.struct_size = sizeof options, .verify = true};
    cli_progress progress;
    cli_progress_begin(&progress, "reading");
    barge_status status = bg_file_open_table(call->file, &options, &progress.work, table, err);
    cli_progress_end(&progress);
    return status;
}

static barge_status run_send(barge_client *client, const cli_call *call, barge_error *err)
{
    barge_table *table;
    BG_TRY(read_file(call, &table, err));
    const char *name = call->name ? call->name : call->stem;
    barge_status status = call->dry_run ? BARGE_OK : send_table(client, call, table, name, err);
    barge_table_release(table);
    return status;
}

const cli_command cli_send = {
    .name = "send",
    .operand = "FILE",
    .options = "to name keep device json timeout format dry-run encoding type decimal dates "
               "delimiter quote skip header-rows footer null text trim pad keep-blank-rows",
    .summary = "Send a file as a table, and wait for delivery.",
    .run = run_send,
    .timeout = BARGE_DEFAULT_TIMEOUT,
    .has_file = true};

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
    bg_put_format(&path, "%s" CLI_BARGE_EXTENSION, stem);
    for (uint64_t copy = 2; access((char *)path.data, F_OK) == 0; copy++) {
        path.size = 0;
        bg_put_format(&path, "%s.%" PRIu64 CLI_BARGE_EXTENSION, stem, copy);
    }
    return (char *)path.data;
}

static barge_status write_barge_file(barge_table *table, const char *path, barge_error *err)
{
    cli_progress progress;
    cli_progress_begin(&progress, "writing");
    barge_status status = bg_file_write_table(table, path, 0666, &progress.work, err);
    cli_progress_end(&progress);
    return status;
}

/* A file that is replaced keeps its permissions. */
static barge_status write_converted(const cli_call *call, barge_table *table, bg_draft *draft,
                                    barge_error *err)
{
    struct stat replaced;
    if (stat(call->file, &replaced) == 0 && fchmod(draft->fd, replaced.st_mode & ALLPERMS) != 0)
        return bg_fail_errno(err, "cannot write %s", bg_quote(call->file).text);
    barge_status status = call->converter->write(call->converter->context, table, draft->fd, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "cannot write %s", call->file);
    return bg_draft_publish(draft, true, err);
}

static barge_status note_table_stays(barge_status status, barge_error *err)
{
    barge_error cause = *err;
    return bg_fail(err, status, "%.980s; the table stays with the daemon", cause.message);
}

static void print_written(const cli_call *call, const barge_table *table, const char *path)
{
    if (call->json) {
        begin_json(call->operand, barge_table_version(table), table);
        printf(",\"file\":");
        cli_json_string(path);
        puts("}");
        return;
    }
    begin_line("wrote", call->operand, barge_table_version(table), table);
    printf(" to ");
    cli_print_line(stdout, path);
}

/* The daemon keeps the table until the file is on disk, so that no failure can lose it. */
static barge_status save(const cli_call *call, barge_table *table, const char *path,
                         bg_draft *draft, barge_error *err)
{
    barge_status status =
        draft ? write_converted(call, table, draft, err) : write_barge_file(table, path, err);
    if (status != BARGE_OK)
        return note_table_stays(status, err);
    status = barge_ack(table, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s is written, but the daemon may still hold the table",
                          path);
    print_written(call, table, path);
    return BARGE_OK;
}

/* `draft` is NULL for a .barge file. */
static barge_status wait_and_save(barge_client *client, const cli_call *call, bg_draft *draft,
                                  barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.timeout = call->timeout;
    options.ack = true;
    if (call->format) { /* pyarrow reads only host memory, and trusts the offsets in it */
        options.device.type = BARGE_DEVICE_HOST;
        options.validate = BARGE_VALIDATE_FULL;
    }
    barge_table *table;
    cli_progress progress;
    cli_progress_begin(&progress, "waiting");
    barge_status status = barge_recv(client, call->operand, &options, &table, err);
    cli_progress_end(&progress);
    BG_TRY(status);
    char *path = call->file ? bg_duplicate_text(call->file) : unused_file_name(call->operand);
    status = save(call, table, path, draft, err);
    free(path);
    barge_table_release(table);
    return status;
}

static barge_status run_recv(barge_client *client, const cli_call *call, barge_error *err)
{
    if (!call->format)
        return wait_and_save(client, call, NULL, err);
    /* The file is opened first, so that a wrong path is reported without waiting for a table. */
    bg_draft draft;
    barge_status status = bg_draft_open(&draft, call->file, 0666, err);
    status = status == BARGE_OK ? wait_and_save(client, call, &draft, err)
                                : note_table_stays(status, err);
    bg_draft_close(&draft);
    return status;
}

const cli_command cli_recv = {.name = "recv",
                              .operand = "NAME",
                              .options = "output json timeout format delimiter",
                              .summary = "Move the oldest table of a name into a file.",
                              .run = run_recv,
                              .timeout = BARGE_DEFAULT_TIMEOUT,
                              .has_file = true};
