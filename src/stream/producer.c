/* A producer stamps each table and sends it as any other. `max_depth` holds a table back while the
 * consumer is behind, and the producer waits on that table's ticket. */
#include <barge/stream.h>

#include "base/checked.h"
#include "base/details.h"
#include "base/memory.h"
#include "client/caller.h"
#include "interop/data.h"
#include "stream/fit.h"
#include "stream/presence.h"
#include "stream/stamp.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#define MOST_HOST_BYTES (16 * BG_MIB)
#define MOST_GPU_BYTES (256 * BG_MIB)
#define MOST_DEPTH 256
/* One table is packed while the one before it travels. */
#define MOST_UNDER_WAY 2
/* So long a failure is waited for, so that the consumer hears its cause before it finds the
 * producer gone. */
#define FAILURE_SECONDS 1.0

typedef struct under_way {
    bg_link link;
    barge_ticket *ticket;
} under_way;

struct barge_producer {
    barge_client *client;
    char *name;
    barge_producer_options options; /* it owns `to` */
    pid_t process;
    atomic_bool is_in_call;
    enum { OPEN, ENDED, FAILED } state;
    barge_error failure;
    bg_presence presence;
    bg_stamp stamp; /* of the next batch */
    bg_schema_builder schema;
    uint64_t num_openings, num_receipts, largest;
    bg_list under_way; /* oldest first */
};

static barge_ticket *take_oldest(barge_producer *producer)
{
    BG_SCOPED(bg_free_at) under_way *oldest = BG_ITEM(producer->under_way.first, under_way, link);
    bg_list_remove(&oldest->link);
    return oldest->ticket;
}

/* Uses up `part`, whose table metadata becomes `own` and the stamp. */
static barge_status post(barge_producer *producer, const bg_stamp *stamp, bg_source *part,
                         bg_bytes own, uint64_t max_depth, barge_error *err)
{
    BG_TRY(bg_stamp_apply(stamp, own, part, err));
    BG_SCOPED(bg_data_free_at) barge_data *data = bg_data_of_source(part);
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.timeout = producer->options.timeout;
    options.to_many = producer->options.to;
    options.num_to_many = producer->options.num_to;
    options.max_depth = max_depth;
    if (stamp->kind == BG_STAMP_BATCH)
        options.device = producer->options.device;
    barge_ticket *ticket;
    BG_TRY(barge_send(producer->client, data, producer->name, &options, &ticket, err));
    under_way *sent = BG_NEW(under_way);
    sent->ticket = ticket;
    bg_list_append(&producer->under_way, &sent->link);
    return BARGE_OK;
}

/* A table with no columns. */
static barge_status post_marker(barge_producer *producer, bg_stamp_kind kind, const char *failure,
                                barge_error *err)
{
    bg_stamp stamp = producer->stamp;
    stamp.kind = kind;
    stamp.failure = bg_text_bytes(failure);
    BG_SCOPED(bg_source_free) bg_source nothing = {.device = bg_host()};
    BG_TRY(bg_source_open_columns(&nothing, NULL, NULL, 0, err));
    BG_TRY(bg_import_nothing(&nothing, err));
    return post(producer, &stamp, &nothing, (bg_bytes){0}, 0, err);
}

static void tell_failure(barge_producer *producer, const barge_error *why)
{
    if (producer->state != OPEN)
        return;
    producer->state = FAILED;
    producer->failure = *why;
    BG_SCOPED(bg_writer_free) bg_writer text = {0};
    if (bg_is_utf8(bg_text_bytes(why->message)))
        bg_put_raw(&text, why->message, strlen(why->message));
    else
        bg_put_escaped(&text, why->message);
    bg_put_u8(&text, '\0');
    if (post_marker(producer, BG_STAMP_END, (const char *)text.data, NULL) == BARGE_OK)
        barge_ticket_wait(BG_ITEM(producer->under_way.last, under_way, link)->ticket,
                          FAILURE_SECONDS, NULL);
    bg_presence_end(&producer->presence);
}

static barge_status fail_stream(barge_producer *producer, barge_status status, barge_error *err)
{
    if (status != BARGE_OK)
        tell_failure(producer, err);
    return status;
}

/* Waits until all but the newest `most` tables are delivered. */
static barge_status settle(barge_producer *producer, uint64_t most, barge_error *err)
{
    while (producer->under_way.count > most) {
        barge_ticket *oldest = BG_ITEM(producer->under_way.first, under_way, link)->ticket;
        barge_status status = barge_ticket_wait(oldest, INFINITY, err);
        if (status == BARGE_INTERRUPTED)
            return status;
        barge_ticket_free(take_oldest(producer));
        if (status == BARGE_OK)
            continue;
        /* The consumer would take those behind it for the sign of a loss, and miss the cause. */
        BG_LIST_EACH (later, &producer->under_way, under_way, link)
            barge_ticket_cancel(later->ticket, NULL);
        return fail_stream(producer, status, err);
    }
    return BARGE_OK;
}

static barge_status await_receipt(barge_producer *producer, uint64_t due, barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    options.timeout = producer->options.timeout;
    options.version = due;
    options.source = producer->options.num_to ? *producer->options.to
                                              : barge_client_daemon_name(producer->client);
    BG_SCOPED(bg_table_release_at) barge_table *receipt = NULL;
    barge_status status = barge_get(
        producer->client, bg_receipts_name(producer->stamp.producer).text, &options, &receipt, err);
    if (status != BARGE_TIMEOUT) /* a receipt is lost when a later one has replaced it */
        return status == BARGE_DATA_LOST ? BARGE_OK : status;
    bg_error_set(err, status, "nobody on %s took a table of %s for %g s",
                 bg_quote(options.source).text, bg_quote(producer->name).text, options.timeout);
    return BG_CONCERNS(err, status, .node = options.source, .name = producer->name);
}

static barge_status wait_for_place(barge_producer *producer, barge_error *err)
{
    uint64_t prefetch = producer->options.prefetch, sent = producer->stamp.count;
    BG_TRY(settle(producer, (prefetch ? prefetch : MOST_UNDER_WAY) - 1, err));
    if (!prefetch || sent - producer->num_receipts < prefetch)
        return BARGE_OK;
    BG_TRY(await_receipt(producer, sent - prefetch + 1, err));
    producer->num_receipts = sent - prefetch + 1;
    return BARGE_OK;
}

/* It goes by the largest table so far, so that small ones cannot pile up behind large ones. */
static uint64_t choose_depth(const barge_producer *producer)
{
    const barge_producer_options *options = &producer->options;
    if (options->prefetch)
        return 0;
    uint64_t fitting = bg_min(options->max_bytes / bg_max(producer->largest / 2, 1), MOST_DEPTH);
    uint64_t depth = options->max_depth ? options->max_depth : bg_max(fitting, 2);
    /* The openings are in the name until a consumer comes, and must not cost a batch its place. */
    bool is_early = producer->stamp.count < depth && depth < BARGE_MAX_VERSION;
    return depth + (is_early ? producer->num_openings : 0);
}

static barge_status select_rows(const bg_source *batch, uint64_t start, uint64_t stop,
                                bg_source *part, uint64_t *size, barge_error *err)
{
    barge_selection rows = {.has_rows = batch->kind == BARGE_KIND_TABLE &&
                                        stop - start < bg_source_rows(batch),
                            .row_start = start,
                            .row_stop = stop};
    BG_TRY(bg_source_select(batch, &rows, part, err));
    return bg_packed_size(part, size, err);
}

/* About what every part of these rows must carry, such as a dictionary. */
static barge_status measure_overhead(const bg_source *batch, uint64_t start, uint64_t stop,
                                     uint64_t *overhead, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source first = {0}, last = {0};
    uint64_t first_size, last_size;
    BG_TRY(select_rows(batch, start, start + 1, &first, &first_size, err));
    BG_TRY(select_rows(batch, stop - 1, stop, &last, &last_size, err));
    *overhead = bg_min(first_size, last_size);
    return BARGE_OK;
}

static barge_status put_rows(barge_producer *producer, const bg_source *batch, uint64_t start,
                             uint64_t stop, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source part = {0};
    uint64_t size, rows = stop - start, limit = producer->options.max_bytes, overhead = 0;
    BG_TRY(select_rows(batch, start, stop, &part, &size, err));
    if (size > limit && rows > 1)
        BG_TRY(measure_overhead(batch, start, stop, &overhead, err));
    /* Rows that are each too large go one by one. Otherwise no part is mostly overhead. */
    bool is_shared = overhead > limit / 16 && overhead > size / bg_max(rows, 1) * 3 / 2;
    limit = is_shared ? bg_max(limit, 2 * overhead) : limit;
    if (size > limit && rows > 1) {
        uint64_t num_parts = (size - 1) / (limit - (is_shared ? overhead : 0)) + 1;
        uint64_t step = (rows - 1) / num_parts + 1;
        for (uint64_t at = start; at < stop; at += step)
            BG_TRY(put_rows(producer, batch, at, bg_min(at + step, stop), err));
        return BARGE_OK;
    }
    BG_TRY(wait_for_place(producer, err));
    producer->largest = bg_max(producer->largest, size);
    bg_schema schema = bg_source_schema(&part); /* pandas' labels are cut with the rows */
    BG_TRY(post(producer, &producer->stamp, &part, bg_field_metadata(&schema, 0),
                choose_depth(producer), err));
    producer->stamp.count++;
    return BARGE_OK;
}

static barge_status choose_max_bytes(barge_producer *producer, const bg_source *batch,
                                     barge_error *err)
{
    barge_device device = producer->options.device;
    bool on_gpu = device.type == BARGE_DEVICE_ANY ? !bg_is_host(batch->device)
                                                  : device.type != BARGE_DEVICE_HOST;
    uint64_t cap;
    BG_TRY(bg_memory_cap(producer->client, on_gpu, &cap, err));
    producer->options.max_bytes =
        bg_min(bg_max(cap / 8, BG_MIB / 8), on_gpu ? MOST_GPU_BYTES : MOST_HOST_BYTES);
    return BARGE_OK;
}

static barge_status check_schema(barge_producer *producer, const bg_source *batch, barge_error *err)
{
    bg_schema schema = bg_source_schema(batch);
    return producer->options.any_schema
               ? BARGE_OK
               : fail_stream(producer, bg_hold_to_schema(&producer->schema, &schema, err), err);
}

static barge_status put(barge_producer *producer, barge_data *data, barge_error *err)
{
    const bg_source *batch;
    BG_TRY(bg_data_source(data, &batch, err));
    BG_TRY(check_schema(producer, batch, err));
    if (!producer->options.max_bytes)
        BG_TRY(choose_max_bytes(producer, batch, err));
    uint64_t before = producer->stamp.count;
    barge_status status = put_rows(producer, batch, 0, bg_source_rows(batch), err);
    return producer->stamp.count == before ? status : fail_stream(producer, status, err);
}

/* With `prefetch` the schema goes as a batch, since the first release knows no opening. */
static barge_status declare(barge_producer *producer, const struct ArrowSchema *schema,
                            barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(bg_data_without_rows(schema, &data, err));
    if (producer->options.prefetch)
        return put(producer, data, err);
    const bg_source *empty;
    BG_TRY(bg_data_source(data, &empty, err));
    bool is_news = !bg_schema_built(&producer->schema).num_fields && producer->num_openings == 1;
    BG_TRY(check_schema(producer, empty, err));
    if (!is_news)
        return BARGE_OK;
    BG_SCOPED(bg_source_free) bg_source copy = {0};
    BG_TRY(bg_source_select(empty, NULL, &copy, err));
    bg_stamp stamp = producer->stamp;
    stamp.kind = BG_STAMP_OPENING;
    bg_schema fields = bg_source_schema(empty);
    producer->num_openings++;
    return post(producer, &stamp, &copy, bg_field_metadata(&fields, 0), 0, err);
}

static barge_status put_next(barge_producer *producer, const struct ArrowSchema *schema,
                             struct ArrowArrayStream *batches, bool *has_ended, barge_error *err)
{
    struct ArrowArray batch = {0};
    BG_TRY(bg_check_arrow_stream(batches, batches->get_next(batches, &batch), err));
    *has_ended = !batch.release;
    if (*has_ended)
        return BARGE_OK;
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(barge_data_from_arrow(schema, &batch, &data, err));
    return put(producer, data, err);
}

static barge_status put_arrow(barge_producer *producer, struct ArrowArrayStream *batches,
                              barge_error *err)
{
    if (!batches || !batches->release)
        return bg_fail(err, BARGE_INVALID_INPUT, "the Arrow stream is NULL, or has been released");
    struct ArrowSchema schema = {0};
    BG_TRY(bg_check_arrow_stream(batches, batches->get_schema(batches, &schema), err));
    barge_status status = declare(producer, &schema, err);
    for (bool has_ended = false; status == BARGE_OK && !has_ended;)
        status = put_next(producer, &schema, batches, &has_ended, err);
    if (schema.release)
        schema.release(&schema);
    return status;
}

static barge_status end(barge_producer *producer, barge_ticket **ticket, barge_error *err)
{
    BG_TRY(fail_stream(producer, settle(producer, 0, err), err));
    BG_TRY(fail_stream(producer, post_marker(producer, BG_STAMP_END, "", err), err));
    producer->state = ENDED;
    barge_ticket *last = take_oldest(producer);
    barge_status status = barge_ticket_wait(last, INFINITY, err);
    bg_presence_end(&producer->presence);
    if (status == BARGE_OK && ticket)
        *ticket = last;
    else
        barge_ticket_free(last);
    return status;
}

static barge_status check_open(barge_producer *producer, barge_error *err)
{
    if (producer->state == ENDED)
        return bg_fail(err, BARGE_INVALID_INPUT, "the producer has ended");
    if (producer->state == FAILED)
        return bg_explain(err, bg_error_copy(err, &producer->failure), "the stream has failed");
    if (producer->process != getpid())
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a producer stays with the process that opened it");
    return BARGE_OK;
}

/* Runs `step`, which fills `why`, as a public call. A failure is passed on to the consumer, so
 * there must be an error to fill even if the caller has none. */
#define CALL(producer, step, err) \
    ({ \
        barge_error why; \
        barge_status status_; \
        if (!(producer) || atomic_exchange(&(producer)->is_in_call, true)) { \
            status_ = \
                bg_fail(&why, BARGE_INVALID_INPUT, "the producer is NULL, or in another call"); \
        } else { \
            status_ = check_open(producer, &why); \
            status_ = status_ == BARGE_OK ? (step) : status_; \
            (producer)->is_in_call = false; \
        } \
        status_ == BARGE_OK ? BARGE_OK : bg_error_copy(err, &why); \
    })

barge_status barge_producer_declare(barge_producer *producer, const struct ArrowSchema *schema,
                                    barge_error *err)
{
    return CALL(producer, declare(producer, schema, &why), err);
}

barge_status barge_producer_put(barge_producer *producer, barge_data *data, barge_error *err)
{
    return CALL(producer, put(producer, data, &why), err);
}

barge_status barge_producer_put_arrow(barge_producer *producer, struct ArrowArrayStream *batches,
                                      barge_error *err)
{
    barge_status status =
        CALL(producer, fail_stream(producer, put_arrow(producer, batches, &why), &why), err);
    if (batches && batches->release)
        batches->release(batches);
    return status;
}

barge_status barge_producer_wait(barge_producer *producer, barge_error *err)
{
    return CALL(producer, wait_for_place(producer, &why), err);
}

barge_status barge_producer_flush(barge_producer *producer, barge_error *err)
{
    return CALL(producer, settle(producer, 0, &why), err);
}

barge_status barge_producer_end(barge_producer *producer, barge_ticket **ticket, barge_error *err)
{
    return CALL(producer, end(producer, ticket, &why), err);
}

void barge_producer_fail(barge_producer *producer, const char *reason)
{
    barge_error given;
    bg_error_set(&given, BARGE_INVALID_INPUT, "%s",
                 reason && *reason ? reason : "no reason was given");
    CALL(producer, fail_stream(producer, bg_error_copy(&why, &given), &why), NULL);
}

void barge_producer_free(barge_producer *producer)
{
    if (!producer)
        return;
    while (producer->under_way.count)
        barge_ticket_free(take_oldest(producer));
    bg_presence_end(&producer->presence);
    bg_schema_builder_free(&producer->schema);
    free((void *)producer->options.to);
    free(producer->name);
    barge_close(producer->client);
    free(producer);
}

static barge_status check_options(const barge_producer_options *options, barge_error *err)
{
    bg_time deadline;
    BG_TRY(bg_deadline_after(options->timeout, &deadline, err));
    if (!options->to != !options->num_to || options->num_to > BG_MAX_DESTINATIONS)
        return bg_fail(err, BARGE_INVALID_INPUT, "a stream has 1 to %d destinations, or none named",
                       BG_MAX_DESTINATIONS);
    for (size_t i = 0; i < options->num_to; i++)
        if (!options->to[i] || !*options->to[i])
            return bg_fail(err, BARGE_INVALID_INPUT, "a destination's name is empty");
    if (options->prefetch && (options->max_depth || options->num_to > 1))
        return bg_fail(err, BARGE_INVALID_INPUT, "prefetch suits one node, and no max_depth");
    return BARGE_OK;
}

/* The opening lets the consumer watch a producer that has no batch yet. */
static barge_status introduce(barge_producer *producer, barge_error *err)
{
    bg_stamp *stamp = &producer->stamp;
    uint64_t id[2];
    if (getrandom(id, sizeof id, 0) != sizeof id)
        return bg_fail_errno(err, "cannot draw a producer's id");
    *stamp = (bg_stamp){.kind = BG_STAMP_BATCH, .wants_receipt = producer->options.prefetch > 0};
    snprintf(stamp->producer, sizeof stamp->producer, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
    barge_status status =
        bg_presence_begin(producer->client, stamp->producer, &producer->presence, err);
    const char *node = barge_client_daemon_name(producer->client);
    if (status == BARGE_UNSUPPORTED && !stamp->wants_receipt)
        return bg_fail(err, status, "the daemon %s is too old for streams; upgrade it",
                       bg_quote(node).text);
    if (status != BARGE_OK)
        return status == BARGE_UNSUPPORTED ? BARGE_OK : status;
    snprintf(stamp->node, sizeof stamp->node, "%s", node);
    if (stamp->wants_receipt)
        return BARGE_OK;
    producer->num_openings++;
    return post_marker(producer, BG_STAMP_OPENING, "", err);
}

/* Into one allocation: the pointers, and then the names. */
static barge_status copy_destinations(barge_producer_options *options, barge_error *err)
{
    size_t size = options->num_to * sizeof *options->to;
    for (size_t i = 0; i < options->num_to; i++)
        size += strlen(options->to[i]) + 1;
    const char **to = size ? (const char **)bg_try_alloc(1, size, err) : NULL;
    if (size && !to)
        return BARGE_NO_SPACE;
    char *next = to ? (char *)(to + options->num_to) : NULL;
    for (size_t i = 0; to && i < options->num_to; i++) {
        to[i] = next;
        next = stpcpy(next, options->to[i]) + 1;
    }
    options->to = to;
    return BARGE_OK;
}

barge_status barge_producer_open(barge_client *client, const char *name,
                                 const barge_producer_options *given, barge_producer **producer,
                                 barge_error *err)
{
    barge_producer_options options = BARGE_PRODUCER_OPTIONS;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    BG_TRY(check_options(&options, err));
    BG_TRY(bg_check_name(name, err));
    if (!client || !producer)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the client, or the place for the producer, is NULL");
    BG_TRY(copy_destinations(&options, err));
    barge_producer *made = BG_NEW(barge_producer);
    *made = (barge_producer){.client = bg_client_retain(client),
                             .name = bg_duplicate_text(name),
                             .options = options,
                             .process = getpid()};
    barge_status status = introduce(made, err);
    if (status == BARGE_OK)
        *producer = made;
    else
        barge_producer_free(made);
    return status;
}
