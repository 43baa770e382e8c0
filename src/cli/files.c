/* send and recv. */
#include "cli/cli.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/streams.h"

#include "base/checked.h"
#include "base/memory.h"
#include "file/draft.h"
#include "interop/data.h"
#include "interop/file_api.h"
#include "stream/fit.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_STEM 200
#define PREVIEW_BYTES (1024 * BG_MIB)

/* Prints what send and recv both say of a table. The caller ends the JSON object, or the line. */
static void begin_result(const cli_call *call, const char *verb, const char *name, uint64_t version,
                         const barge_table *table)
{
    uint64_t size;
    barge_table_buffer(table, &size);
    if (call->json) {
        cli_json_text('{', "name", name);
        printf(",\"version\":%" PRIu64 ",\"rows\":%" PRIu64 ",\"columns\":%u,\"bytes\":%" PRIu64,
               version, barge_table_num_rows(table), barge_table_num_columns(table), size);
    } else {
        printf("%s %s version %" PRIu64 " (%" PRIu64 " rows, %u columns, %s)", verb,
               bg_quote(name).text, version, barge_table_num_rows(table),
               barge_table_num_columns(table), bg_size_text(size).text);
    }
}

static void print_sent(const cli_call *call, const char *name, const barge_table *table,
                       barge_ticket *ticket)
{
    begin_result(call, "sent", name, barge_ticket_version(ticket), table);
    cli_end_sent_result(call, ticket);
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
    options.version = call->version;
    options.max_depth = call->max_depth;
    options.durable = call->durable;
    options.ttl = call->ttl;
    options.deadline = call->deadline;
    barge_data *data;
    barge_ticket *ticket = NULL;
    double deadline = call->deadline > 0  ? call->deadline
                      : call->timeout > 0 ? call->timeout
                                          : BARGE_DEFAULT_TIMEOUT;
    BG_TRY(barge_data_from_table(table, &data, err));
    cli_progress progress;
    cli_progress_begin(&progress, "sending");
    barge_status status = barge_send(client, data, name, &options, &ticket, err);
    barge_data_free(data);
    cli_progress_end(&progress);
    BG_TRY(status);
    cli_progress_watch(&progress, "sending",
                       (cli_transfer){.client = client, .ticket = ticket, .name = name});
    status = barge_ticket_wait(ticket, deadline + CLI_GRACE_SECONDS, err);
    cli_progress_end(&progress);
    if (status == BARGE_OK)
        print_sent(call, name, table, ticket);
    barge_ticket_free(ticket);
    return status;
}

/* The converter shows the first piece. */
static barge_status preview(const cli_call *call, barge_error *err)
{
    cli_piece piece;
    BG_TRY(cli_read_piece(call, call->inputs, call->is_stream ? 0 : PREVIEW_BYTES, &piece, err));
    barge_table_release(piece.table);
    return BARGE_OK;
}

static barge_status run_send(barge_client *client, const cli_call *call, barge_error *err)
{
    const char *name = call->name ? call->name : call->stem;
    cli_piece piece = {0};
    if (call->dry_run)
        return preview(call, err);
    if (call->is_stream)
        return cli_send_stream(client, call, name, piece, err);
    uint64_t cap;
    bool on_gpu = call->device.type != BARGE_DEVICE_ANY && call->device.type != BARGE_DEVICE_HOST;
    BG_TRY(bg_memory_cap(client, on_gpu, &cap, err));
    BG_TRY(cli_read_piece(call, call->inputs, bg_max(cap, 1), &piece, err));
    if (!piece.is_last || piece.table->manifest.buffer_size > cap)
        return cli_send_stream(client, call, name, piece, err);
    BG_SCOPED(bg_table_release_at) barge_table *table = piece.table;
    return send_table(client, call, table, name, err);
}

const cli_command cli_send = {
    .name = "send",
    .operand = "FILE...",
    .options = "to name keep version ttl max-depth durable deadline device json timeout format "
               "stream dry-run encoding type decimal dates "
               "delimiter quote skip header-rows footer null text trim pad keep-blank-rows",
    .summary = "Send a file as a table, or several as a stream, and wait for delivery.",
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
    BG_SCOPED(cli_progress_end) cli_progress progress = {0};
    cli_progress_begin(&progress, "writing");
    return bg_file_write_table(table, path, 0666, &progress.work, err);
}

static bool writes_standard_output(const cli_call *call)
{
    return call->file && strcmp(call->file, CLI_STANDARD) == 0;
}

/* A file that is replaced keeps its permissions. */
static barge_status open_draft(const cli_call *call, bg_draft *draft, barge_error *err)
{
    struct stat replaced;
    BG_TRY(bg_draft_open(draft, call->file, 0666, err));
    if (stat(call->file, &replaced) == 0 && fchmod(draft->fd, replaced.st_mode & ALLPERMS) != 0)
        return bg_fail_errno(err, "cannot write %s", bg_quote(call->file).text);
    return BARGE_OK;
}

static int output_of(const bg_draft *draft)
{
    return draft->fd < 0 ? STDOUT_FILENO : draft->fd;
}

/* `status` is the converter's. */
static barge_status publish(const cli_call *call, barge_status status, bg_draft *draft,
                            barge_error *err)
{
    if (status != BARGE_OK)
        return bg_explain(err, status, "cannot write %s", call->file);
    return writes_standard_output(call) ? BARGE_OK : bg_draft_publish(draft, true, err);
}

static barge_status write_converted(const cli_call *call, barge_table *table, bg_draft *draft,
                                    barge_error *err)
{
    const cli_converter *converter = call->converter;
    return publish(call, converter->write(converter->context, table, output_of(draft), err), draft,
                   err);
}

static barge_status note_table_stays(barge_error *err)
{
    barge_error cause = *err;
    return bg_fail(err, cause.status, "%.980s; the table stays with the daemon", cause.message);
}

static void end_written_result(const cli_call *call, const char *path)
{
    if (call->json) {
        cli_json_text(',', "file", path);
        puts("}");
        return;
    }
    printf(" to ");
    cli_print_line(stdout, path);
}

static barge_status receive_table(barge_client *client, const cli_call *call, barge_table **table,
                                  barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.timeout = call->timeout;
    options.ack = true;
    if (call->format) { /* pyarrow reads only host memory, and trusts the offsets in it */
        options.device.type = BARGE_DEVICE_HOST;
        options.validate = BARGE_VALIDATE_FULL;
    }
    BG_SCOPED(cli_progress_end) cli_progress progress = {0};
    cli_progress_watch(&progress, "waiting",
                       (cli_transfer){.client = client, .name = call->operand});
    return barge_recv(client, call->operand, &options, table, err);
}

static barge_status receive_stream(barge_client *client, const cli_call *call, barge_table *opening,
                                   const char *path, bg_draft *draft, barge_error *err)
{
    cli_totals totals;
    barge_status status =
        cli_write_stream(client, call, opening, path, output_of(draft), &totals, err);
    BG_TRY(call->format ? publish(call, status, draft, err) : status);
    if (!writes_standard_output(call)) {
        cli_begin_stream_result(call, "wrote", call->operand, &totals);
        end_written_result(call, path);
    }
    return BARGE_OK;
}

/* The daemon keeps the table until the file is on disk, so that no failure can lose it. */
static barge_status run_recv(barge_client *client, const cli_call *call, barge_error *err)
{
    /* The converter's file is opened first, so that a wrong path is reported without a wait. */
    BG_SCOPED(bg_draft_close) bg_draft draft = BG_NO_DRAFT;
    if (call->format && !writes_standard_output(call) && open_draft(call, &draft, err) != BARGE_OK)
        return note_table_stays(err);
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    BG_TRY(receive_table(client, call, &table, err));
    BG_SCOPED(bg_free_at) char *chosen = call->file ? NULL : unused_file_name(call->operand);
    const char *path = call->file ? call->file : chosen;
    if (cli_is_opening(table))
        return receive_stream(client, call, table, path, &draft, err);
    barge_status status = call->format ? write_converted(call, table, &draft, err)
                                       : write_barge_file(table, path, err);
    if (status != BARGE_OK)
        return note_table_stays(err);
    status = barge_ack(table, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s is written, but the daemon may still hold the table",
                          path);
    if (!writes_standard_output(call)) {
        begin_result(call, "wrote", call->operand, barge_table_version(table), table);
        end_written_result(call, path);
    }
    return BARGE_OK;
}

const cli_command cli_recv = {.name = "recv",
                              .operand = "NAME",
                              .options = "output producers json timeout format delimiter",
                              .summary = "Move the oldest table or stream of a name into a file.",
                              .run = run_recv,
                              .timeout = BARGE_DEFAULT_TIMEOUT,
                              .has_file = true};
