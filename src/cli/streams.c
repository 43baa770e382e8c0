#include "cli/streams.h"

#include "base/checked.h"
#include "base/memory.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "interop/data.h"
#include "interop/file_api.h"
#include "stream/stamp.h"

#include <inttypes.h>

/* A large piece is put in steps of about this size, so that the bar moves. */
#define STEP_BYTES (32 * BG_MIB)

barge_status cli_read_piece(const cli_call *call, const cli_input *input, uint64_t whole_limit,
                            cli_piece *piece, barge_error *err)
{
    if (input->format) {
        const cli_converter *converter = call->converter;
        barge_status status = converter->read(converter->context, input, whole_limit, piece, err);
        return status == BARGE_OK ? status : bg_explain(err, status, "%s", input->path);
    }
    barge_file_options options = {.struct_size = sizeof options, .verify = true};
    BG_SCOPED(cli_progress_end) cli_progress progress = {0};
    if (whole_limit)
        cli_progress_begin(&progress, "reading");
    *piece = (cli_piece){.share = 1, .is_last = true};
    return bg_file_open_table(input->path, &options, &progress.work, &piece->table, err);
}

void cli_begin_stream_result(const cli_call *call, const char *verb, const char *name,
                             const cli_totals *totals)
{
    if (call->json) {
        cli_json_text('{', "name", name);
        printf(",\"stream\":true,\"rows\":%" PRIu64 ",\"columns\":%u", totals->rows,
               totals->columns);
    } else {
        printf("%s the stream %s (%" PRIu64 " rows, %u columns)", verb, bg_quote(name).text,
               totals->rows, totals->columns);
    }
}

typedef struct sending {
    const cli_call *call;
    barge_producer *producer;
    cli_piece piece;
    cli_progress progress; /* in bytes of the inputs */
    uint64_t size_before; /* of the inputs that have been sent */
    cli_totals totals;
} sending;

static barge_status put_rows(barge_producer *producer, const bg_source *whole, uint64_t start,
                             uint64_t count, barge_error *err)
{
    barge_selection rows = {
        .has_rows = count < bg_source_rows(whole), .row_start = start, .row_stop = start + count};
    bg_source part;
    BG_TRY(bg_source_select(whole, &rows, &part, err));
    BG_SCOPED(bg_data_free_at) barge_data *data = bg_data_of_source(&part);
    return barge_producer_put(producer, data, err);
}

static barge_status put_piece(sending *send, const cli_input *input, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *table = BG_TAKE(send->piece.table);
    BG_SCOPED(bg_source_free) bg_source whole = {0};
    BG_TRY(bg_source_add_table(&whole, table, err));
    uint64_t rows = barge_table_num_rows(table), at = 0, from = send->progress.work.done;
    uint64_t step = rows / bg_min(table->manifest.buffer_size / STEP_BYTES + 1, 100) + 1;
    uint64_t to = send->size_before + (uint64_t)(send->piece.share * (double)input->size);
    do {
        barge_status status = put_rows(send->producer, &whole, at, step, err);
        if (status != BARGE_OK)
            return bg_explain(err, status, "%s", input->path);
        at = bg_min(at + step, rows);
        double share = rows ? (double)at / (double)rows : 1;
        send->progress.work.done = from + (uint64_t)(share * (double)(bg_max(to, from) - from));
    } while (at < rows);
    send->totals.rows += rows;
    send->totals.columns = barge_table_num_columns(table);
    return BARGE_OK;
}

static barge_status put_inputs(sending *send, barge_error *err)
{
    BG_EACH (input, send->call->inputs, send->call->num_inputs) {
        do {
            if (!send->piece.table)
                BG_TRY(cli_read_piece(send->call, input, 0, &send->piece, err));
            BG_TRY(put_piece(send, input, err));
        } while (!send->piece.is_last);
        send->size_before += input->size;
    }
    return BARGE_OK;
}

static barge_status open_producer(barge_client *client, const cli_call *call, const char *name,
                                  barge_producer **producer, barge_error *err)
{
    if (call->keep || call->version || call->ttl > 0 || call->durable)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%sa stream takes no --keep, --version, --ttl or --durable",
                       call->is_stream ? "" : "the file is too large for one table, and ");
    if (!call->is_stream)
        fputs("note: the file is larger than the daemon's memory, so it goes as a stream, which "
              "waits for its receiver\n",
              stderr);
    barge_producer_options options = BARGE_PRODUCER_OPTIONS;
    options.timeout = call->deadline > 0 ? call->deadline : call->timeout;
    options.to = call->num_to ? call->to : NULL;
    options.num_to = call->num_to;
    options.device = call->device;
    options.max_depth = call->max_depth;
    return barge_producer_open(client, name, &options, producer, err);
}

static void print_sent(const sending *send, const char *name, barge_ticket *ticket)
{
    cli_begin_stream_result(send->call, "sent", name, &send->totals);
    cli_end_sent_result(send->call, ticket);
}

barge_status cli_send_stream(barge_client *client, const cli_call *call, const char *name,
                             cli_piece first, barge_error *err)
{
    sending send = {.call = call, .piece = first};
    barge_ticket *ticket = NULL;
    barge_status status = open_producer(client, call, name, &send.producer, err);
    /* A text file is read to its end for its first piece, which therefore gets bars of its own. */
    if (status == BARGE_OK && !send.piece.table)
        status = cli_read_piece(call, call->inputs, 1, &send.piece, err);
    if (status == BARGE_OK) {
        cli_progress_begin(&send.progress, "sending");
        BG_EACH (input, call->inputs, call->num_inputs)
            send.progress.work.total += input->size;
        status = put_inputs(&send, err);
    }
    if (status == BARGE_OK)
        status = barge_producer_end(send.producer, &ticket, err);
    cli_progress_end(&send.progress);
    if (status == BARGE_OK)
        print_sent(&send, name, ticket);
    else
        barge_producer_fail(send.producer, err->message);
    barge_ticket_free(ticket);
    barge_producer_free(send.producer);
    barge_table_release(send.piece.table);
    return status;
}

bool cli_is_opening(const barge_table *table)
{
    bg_stamp stamp;
    return bg_stamp_read(table, &stamp, NULL) == BARGE_OK && stamp.kind == BG_STAMP_OPENING;
}

/* A .barge file holds one table, so the whole stream must fit in memory. */
static barge_status write_joined(barge_consumer *consumer, const char *path, cli_totals *totals,
                                 barge_error *err)
{
    struct ArrowArrayStream batches;
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    BG_SCOPED(cli_progress_end) cli_progress progress = {0};
    cli_progress_begin(&progress, "writing");
    BG_TRY(barge_consumer_to_arrow(consumer, &batches, err));
    BG_TRY(barge_data_from_arrow_stream(&batches, &data, err));
    BG_TRY(barge_pack(data, NULL, &table, err));
    *totals = (cli_totals){.rows = barge_table_num_rows(table),
                           .columns = barge_table_num_columns(table)};
    return bg_file_write_table(table, path, 0666, &progress.work, err);
}

static void free_consumer(barge_consumer **consumer)
{
    barge_consumer_free(*consumer);
}

barge_status cli_write_stream(barge_client *client, const cli_call *call, barge_table *opening,
                              const char *path, int fd, cli_totals *totals, barge_error *err)
{
    barge_consumer_options options = BARGE_CONSUMER_OPTIONS;
    options.timeout = call->timeout;
    options.producers = bg_max(call->producers, 1);
    options.device.type = BARGE_DEVICE_HOST;
    options.validate = BARGE_VALIDATE_FULL;
    BG_SCOPED(free_consumer) barge_consumer *consumer = NULL;
    barge_table *none;
    BG_TRY(barge_consumer_open(client, call->operand, &options, &consumer, err));
    BG_TRY(barge_ack(opening, err));
    BG_TRY(barge_consumer_accept(consumer, opening, &none, err));
    if (!call->format)
        return write_joined(consumer, path, totals, err);
    struct ArrowArrayStream batches;
    BG_TRY(barge_consumer_to_arrow(consumer, &batches, err));
    return call->converter->write_batches(call->converter->context, &batches, fd, totals, err);
}
