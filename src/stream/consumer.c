/* A consumer takes tables as any receiver does, and counts each producer's against its stamps.
 * While a producer is silent, the consumer asks its daemon whether it is still there. */
#include <barge/stream.h>

#include "base/checked.h"
#include "base/details.h"
#include "base/memory.h"
#include "client/caller.h"
#include "client/fetch.h"
#include "interop/data.h"
#include "partition/labels.h"
#include "stream/presence.h"
#include "stream/stamp.h"

#include <barge/export.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>

#define SILENCE BG_SECOND
#define QUESTION_SECONDS 0.5

/* A producer that has been heard, and has not ended. */
typedef struct heard {
    bg_link link; /* in the order in which they are to be asked for */
    bg_stamp first;
    uint64_t num_counted; /* its batches that got no receipt */
    bg_time ask_at;
    bg_time missed_since; /* 0 while its node answers */
    bool is_gone;
    uint64_t last_hope; /* the name's newest version when it was found gone */
} heard;

struct barge_consumer {
    atomic_size_t references;
    atomic_bool is_in_call;
    barge_client *client;
    char *name;
    barge_consumer_options options;
    bg_list open;
    uint64_t num_ended, last_version;
    bg_schema_builder schema;
    barge_table *no_rows; /* that have the schema */
    barge_table *ahead; /* taken to learn the schema */
    enum { UNDECIDED, LABELLED, UNLABELLED } labels; /* whether its Arrow stream has their column */
    barge_error failure; /* that is final */
    barge_error last_error; /* of its Arrow stream */
};

static barge_status fail_for_good(barge_consumer *consumer, barge_status status, barge_error *err)
{
    if (BG_CONCERNS(err, status, .name = consumer->name) != BARGE_OK)
        bg_error_copy(&consumer->failure, err);
    return status;
}

static void forget(heard *producer)
{
    bg_list_remove(&producer->link);
    free(producer);
}

static void ask_later(barge_consumer *consumer, heard *producer)
{
    producer->ask_at = bg_after(SILENCE);
    bg_list_remove(&producer->link);
    bg_list_append(&consumer->open, &producer->link);
}

static heard *hear(barge_consumer *consumer, const bg_stamp *stamp)
{
    heard *producer = NULL;
    BG_LIST_EACH (known, &consumer->open, heard, link)
        if (strcmp(known->first.producer, stamp->producer) == 0)
            producer = known;
    if (!producer) {
        producer = BG_NEW(heard);
        producer->first = *stamp;
    }
    producer->is_gone = false;
    producer->missed_since = 0;
    ask_later(consumer, producer);
    return producer;
}

/* 0 if the name is empty. */
static barge_status find_newest(barge_client *client, const char *name, uint64_t *version,
                                barge_error *err)
{
    barge_report *list;
    BG_TRY(barge_list(client, name, &list, err));
    size_t rows = barge_report_num_rows(list);
    const barge_value *newest = rows ? barge_report_find(list, rows - 1, "version") : NULL;
    *version = newest ? (uint64_t)newest->integer : 0;
    barge_report_free(list);
    return BARGE_OK;
}

static barge_status give_receipt(barge_consumer *consumer, const char *producer, barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *nothing = NULL;
    BG_TRY(barge_data_new(&nothing, err));
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.keep = 1;
    barge_ticket *ticket;
    BG_TRY(barge_send(consumer->client, nothing, bg_receipts_name(producer).text, &options, &ticket,
                      err));
    barge_status status = barge_ticket_wait(ticket, options.timeout, err);
    barge_ticket_free(ticket);
    return status;
}

static barge_status report_loss(const barge_consumer *consumer, uint64_t sent, uint64_t taken,
                                barge_error *err)
{
    bg_error_set(err, BARGE_DATA_LOST,
                 "a producer sent %" PRIu64 " tables to %s, and %" PRIu64 " were taken: %s", sent,
                 bg_quote(consumer->name).text, taken,
                 taken < sent ? "this node's daemon has restarted, or another process took some"
                              : "a put that raised was delivered all the same");
    return BG_CONCERNS(err, BARGE_DATA_LOST, .node = barge_client_daemon_name(consumer->client));
}

static barge_status count_batch(barge_consumer *consumer, heard *producer, const bg_stamp *stamp,
                                barge_error *err)
{
    if (stamp->wants_receipt || consumer->options.takes_turns)
        return give_receipt(consumer, stamp->producer, err);
    if (stamp->count != producer->num_counted)
        return report_loss(consumer, stamp->count, producer->num_counted, err);
    producer->num_counted++;
    return BARGE_OK;
}

static barge_status count_end(barge_consumer *consumer, heard *producer, const bg_stamp *stamp,
                              barge_error *err)
{
    bg_short_text receipts = bg_receipts_name(stamp->producer);
    uint64_t taken = producer->num_counted;
    forget(producer);
    if (!taken) {
        BG_TRY(find_newest(consumer->client, receipts.text, &taken, err));
        BG_TRY(barge_drop(consumer->client, receipts.text, 0, NULL, err));
    }
    if (stamp->failure.size) {
        bg_error_set(err, BARGE_PRODUCER_FAILED, "a producer of %s failed: %.*s",
                     bg_quote(consumer->name).text, (int)stamp->failure.size, stamp->failure.data);
        return BG_CONCERNS(err, BARGE_PRODUCER_FAILED, .node = stamp->node);
    }
    if (taken != stamp->count)
        return report_loss(consumer, stamp->count, taken, err);
    consumer->num_ended++;
    return BARGE_OK;
}

static barge_status account_for(barge_consumer *consumer, barge_table *taken, barge_table **table,
                                barge_error *err)
{
    bg_stamp stamp;
    BG_TRY(bg_stamp_read(taken, &stamp, err));
    consumer->last_version = taken->version;
    heard *producer = stamp.kind == BG_STAMP_NONE ? NULL : hear(consumer, &stamp);
    *table = NULL;
    if (stamp.kind == BG_STAMP_END)
        return count_end(consumer, producer, &stamp, err);
    if (stamp.kind == BG_STAMP_OPENING && !barge_table_num_columns(taken))
        return BARGE_OK;
    if (stamp.kind == BG_STAMP_BATCH)
        BG_TRY(count_batch(consumer, producer, &stamp, err));
    if (!consumer->options.any_schema)
        BG_TRY(bg_hold_to_schema(&consumer->schema, &taken->manifest.schema, err));
    if (stamp.kind != BG_STAMP_OPENING)
        return bg_stamp_remove(taken, table, err);
    return consumer->no_rows ? BARGE_OK : bg_stamp_remove(taken, &consumer->no_rows, err);
}

/* The table has left its name, so whatever goes wrong now is final. */
static barge_status accept_table(barge_consumer *consumer, barge_table *taken, barge_table **table,
                                 barge_error *err)
{
    bg_call_hold(true);
    barge_status status = account_for(consumer, taken, table, err);
    bg_call_hold(false);
    return fail_for_good(consumer, status, err);
}

/* A producer that is gone may have ended well, with its end still in the name. And where consumers
 * take turns, another may have taken that end, which drops the receipts. */
static barge_status judge_gone(barge_consumer *consumer, heard *producer, barge_error *err)
{
    uint64_t newest, receipts = 1;
    BG_TRY(find_newest(consumer->client, consumer->name, &newest, err));
    if (!producer->is_gone)
        producer->last_hope = newest;
    producer->is_gone = true;
    if (newest && consumer->last_version < producer->last_hope)
        return BARGE_OK;
    if (consumer->options.takes_turns)
        BG_TRY(find_newest(consumer->client, bg_receipts_name(producer->first.producer).text,
                           &receipts, err));
    if (!receipts) {
        forget(producer);
        return BARGE_OK;
    }
    bg_error_set(err, BARGE_PRODUCER_FAILED,
                 "a producer of %s on %s died before its end: its process has ended or dropped "
                 "it, or its daemon has restarted",
                 bg_quote(consumer->name).text, bg_quote(producer->first.node).text);
    BG_CONCERNS(err, BARGE_PRODUCER_FAILED, .node = producer->first.node);
    return fail_for_good(consumer, BARGE_PRODUCER_FAILED, err);
}

/* `err` says why its node did not answer. Its end too may still be in the name. */
static barge_status judge_missed(barge_consumer *consumer, heard *producer, barge_error *err)
{
    uint64_t newest;
    if (!producer->missed_since) {
        producer->missed_since = bg_now();
        BG_TRY(find_newest(consumer->client, consumer->name, &producer->last_hope, err));
    }
    if ((double)(bg_now() - producer->missed_since) / BG_SECOND < consumer->options.patience)
        return BARGE_OK;
    barge_error cause = *err;
    BG_TRY(find_newest(consumer->client, consumer->name, &newest, err));
    if (newest && consumer->last_version < producer->last_hope)
        return BARGE_OK;
    return bg_explain(err, bg_error_copy(err, &cause),
                      "a producer of %s has not ended, and its daemon is dead or out of reach",
                      bg_quote(consumer->name).text);
}

static barge_status ask_for(barge_consumer *consumer, heard *producer, barge_error *err)
{
    bool is_present = true;
    barge_status status = BARGE_OK;
    if (*producer->first.node)
        status = bg_presence_find(consumer->client, producer->first.node, producer->first.producer,
                                  QUESTION_SECONDS, &is_present, err);
    ask_later(consumer, producer);
    if (status == BARGE_PEER_UNAVAILABLE)
        return judge_missed(consumer, producer, err);
    producer->missed_since = 0;
    /* A slow answer proves nothing, and a daemon of the first release gives none. */
    if (status == BARGE_TIMEOUT || status == BARGE_UNSUPPORTED)
        return BARGE_OK;
    return status != BARGE_OK || is_present ? status : judge_gone(consumer, producer, err);
}

static barge_status report_silence(const barge_consumer *consumer, barge_error *err)
{
    uint64_t all = bg_max(consumer->options.producers, consumer->num_ended + consumer->open.count);
    bg_error_set(
        err, BARGE_TIMEOUT,
        "nothing came to %s for %g s, and %" PRIu64 " of its %" PRIu64 " producers have not ended",
        bg_quote(consumer->name).text, consumer->options.timeout, all - consumer->num_ended, all);
    return BG_CONCERNS(err, BARGE_TIMEOUT, .name = consumer->name);
}

static bool holds_batch(const barge_table *table)
{
    bg_stamp stamp;
    return bg_stamp_read(table, &stamp, NULL) != BARGE_OK || stamp.kind == BG_STAMP_NONE ||
           stamp.kind == BG_STAMP_BATCH;
}

static barge_status take(barge_consumer *consumer, bg_time deadline, barge_table **taken,
                         barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.device = consumer->options.device;
    options.validate = consumer->options.validate;
    for (;;) {
        heard *silent = BG_ITEM(consumer->open.first, heard, link);
        if (silent && !bg_until(silent->ask_at))
            BG_TRY(ask_for(consumer, silent, err));
        silent = BG_ITEM(consumer->open.first, heard, link);
        bg_time until = silent ? bg_min(deadline, silent->ask_at) : deadline;
        options.timeout = until == BG_NEVER ? INFINITY : (double)bg_until(until) / BG_SECOND;
        barge_status status =
            bg_recv(consumer->client, consumer->name, &options, holds_batch, taken, err);
        if (status == BARGE_DATA_LOST)
            return fail_for_good(consumer, status, err);
        if (status != BARGE_TIMEOUT)
            return status;
        if (until == deadline)
            return report_silence(consumer, err);
    }
}

bool barge_consumer_has_ended(const barge_consumer *consumer)
{
    return !consumer->options.takes_turns && consumer->failure.status == BARGE_OK &&
           consumer->num_ended >= consumer->options.producers && !consumer->open.count;
}

/* With `wants_schema` it stops early, without a table, once it has that. */
static barge_status next(barge_consumer *consumer, bool wants_schema, barge_table **table,
                         barge_error *err)
{
    if (consumer->ahead)
        BG_TRY(bg_call_await_finish(err));
    barge_table *batch = BG_TAKE(consumer->ahead);
    uint64_t num_ended = consumer->num_ended;
    while (!batch && !barge_consumer_has_ended(consumer) && !(wants_schema && consumer->no_rows) &&
           !(consumer->options.takes_turns && consumer->num_ended != num_ended)) {
        BG_SCOPED(bg_table_release_at) barge_table *taken = NULL;
        bg_time deadline;
        BG_TRY(bg_deadline_after(consumer->options.timeout, &deadline, err));
        BG_TRY(take(consumer, deadline, &taken, err));
        BG_TRY(accept_table(consumer, taken, &batch, err));
    }
    *table = batch;
    return BARGE_OK;
}

/* Runs `step`, which fills `why`, as a public call. A final failure is kept, so there must be an
 * error to fill even if the caller has none. */
#define CALL(consumer, step, err) \
    ({ \
        barge_error why; \
        barge_status status_; \
        if (!(consumer) || atomic_exchange(&(consumer)->is_in_call, true)) { \
            status_ = \
                bg_fail(&why, BARGE_INVALID_INPUT, "the consumer is NULL, or in another call"); \
        } else { \
            status_ = \
                (consumer)->failure.status ? bg_error_copy(&why, &(consumer)->failure) : (step); \
            (consumer)->is_in_call = false; \
        } \
        status_ == BARGE_OK ? BARGE_OK : bg_error_copy(err, &why); \
    })

barge_status barge_consumer_next(barge_consumer *consumer, barge_table **table, barge_error *err)
{
    if (!table)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the table is NULL");
    return CALL(consumer, next(consumer, false, table, &why), err);
}

barge_status barge_consumer_accept(barge_consumer *consumer, barge_table *taken,
                                   barge_table **table, barge_error *err)
{
    if (!taken || !table)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table, or the place for its batch, is NULL");
    return CALL(consumer, accept_table(consumer, taken, table, &why), err);
}

/* An Arrow stream has one schema, so a range of pandas' labels there would label every batch. If
 * the first batch has labels of its own, those of all become a column. `*exported` is the caller's
 * to release. */
static barge_status relabel(barge_consumer *consumer, barge_table *table, bool is_model,
                            barge_table **exported, barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_SCOPED(bg_labelled_free) bg_labelled made = {0};
    const bg_source *source = NULL;
    bool has_rivals = is_model && consumer->options.producers > 1;
    if (consumer->labels != UNLABELLED || has_rivals) {
        BG_TRY(barge_data_from_table(table, &data, err));
        BG_TRY(bg_data_source(data, &source, err));
    }
    if (consumer->labels == UNDECIDED)
        consumer->labels = !consumer->no_rows && bg_has_own_labels(source) ? LABELLED : UNLABELLED;
    if (consumer->labels == LABELLED || has_rivals)
        BG_TRY(bg_label_rows(&source, consumer->labels == LABELLED, &made, err));
    if (source == &made.source)
        return bg_table_pack(source, bg_host(), exported, err);
    barge_table_retain(table);
    *exported = table;
    return BARGE_OK;
}

static barge_status export_model(barge_consumer *consumer, barge_table *model,
                                 struct ArrowSchema *schema, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *exported = NULL;
    BG_TRY(relabel(consumer, model, true, &exported, err));
    return barge_column_to_arrow(exported, BARGE_ROOT, schema, NULL, err);
}

static barge_status export_schema(barge_consumer *consumer, struct ArrowSchema *schema,
                                  barge_error *err)
{
    BG_TRY(next(consumer, true, &consumer->ahead, err));
    barge_table *model = consumer->no_rows ? consumer->no_rows : consumer->ahead;
    if (model)
        return export_model(consumer, model, schema, err);
    /* The stream has ended. If its batches have been taken, their schema is still known. */
    BG_SCOPED(bg_source_free) bg_source nothing = {.device = bg_host()};
    bg_schema known = bg_schema_built(&consumer->schema);
    if (known.num_fields)
        BG_TRY(bg_schema_copy(&nothing.fields, &known, err));
    else
        BG_TRY(bg_source_open_columns(&nothing, NULL, NULL, 0, err));
    BG_TRY(bg_import_nothing(&nothing, err));
    BG_TRY(bg_table_pack(&nothing, bg_host(), &consumer->no_rows, err));
    return export_model(consumer, consumer->no_rows, schema, err);
}

static barge_status export_table(barge_consumer *consumer, barge_table *table,
                                 struct ArrowArray *batch, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *exported = NULL;
    BG_TRY(relabel(consumer, table, false, &exported, err));
    return bg_table_to_arrow_batch(exported, batch, err);
}

static barge_status export_next(barge_consumer *consumer, struct ArrowArray *batch,
                                barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    BG_TRY(next(consumer, false, &table, err));
    batch->release = NULL;
    return table ? fail_for_good(consumer, export_table(consumer, table, batch, err), err)
                 : BARGE_OK;
}

static int get_schema(struct ArrowArrayStream *batches, struct ArrowSchema *schema)
{
    barge_consumer *consumer = batches->private_data;
    return CALL(consumer, export_schema(consumer, schema, &why), &consumer->last_error) ? EIO : 0;
}

static int get_next(struct ArrowArrayStream *batches, struct ArrowArray *batch)
{
    barge_consumer *consumer = batches->private_data;
    return CALL(consumer, export_next(consumer, batch, &why), &consumer->last_error) ? EIO : 0;
}

static const char *get_last_error(struct ArrowArrayStream *batches)
{
    return ((barge_consumer *)batches->private_data)->last_error.message;
}

static void release_batches(struct ArrowArrayStream *batches)
{
    barge_consumer_free(batches->private_data);
    batches->release = NULL;
}

barge_status barge_consumer_to_arrow(barge_consumer *consumer, struct ArrowArrayStream *batches,
                                     barge_error *err)
{
    if (!consumer || !batches)
        return bg_fail(err, BARGE_INVALID_INPUT, "the consumer, or the Arrow stream, is NULL");
    if (consumer->options.any_schema || consumer->options.takes_turns)
        return bg_fail(err, BARGE_INVALID_INPUT, "an Arrow stream has one schema and one consumer");
    consumer->references++;
    *batches = (struct ArrowArrayStream){.get_schema = get_schema,
                                         .get_next = get_next,
                                         .get_last_error = get_last_error,
                                         .release = release_batches,
                                         .private_data = consumer};
    return BARGE_OK;
}

barge_status barge_consumer_open(barge_client *client, const char *name,
                                 const barge_consumer_options *given, barge_consumer **consumer,
                                 barge_error *err)
{
    barge_consumer_options options = BARGE_CONSUMER_OPTIONS;
    bg_time deadline;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    BG_TRY(bg_check_name(name, err));
    BG_TRY(bg_deadline_after(options.timeout, &deadline, err));
    if (!(options.patience >= 0) || !options.producers)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s",
                       options.producers ? "patience must be 0 or more"
                                         : "a stream has 1 producer or more");
    if (!client || !consumer)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the client, or the place for the consumer, is NULL");
    *consumer = BG_NEW(barge_consumer);
    **consumer = (barge_consumer){.references = 1,
                                  .client = bg_client_retain(client),
                                  .name = bg_duplicate_text(name),
                                  .options = options};
    return BARGE_OK;
}

void barge_consumer_free(barge_consumer *consumer)
{
    if (!consumer || --consumer->references)
        return;
    BG_LIST_EACH (producer, &consumer->open, heard, link)
        forget(producer);
    barge_table_release(consumer->no_rows);
    barge_table_release(consumer->ahead);
    bg_schema_builder_free(&consumer->schema);
    free(consumer->name);
    barge_close(consumer->client);
    free(consumer);
}
