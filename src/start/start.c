/* The started form of each call that waits. */
#include "poller/poller.h"

#include "base/memory.h"

/* A call uses only the members that its blocking form has. */
typedef struct arguments {
    barge_client *client;
    barge_ticket *ticket;
    barge_table *table;
    barge_shuffle *shuffle;
    barge_shuffle_writer *writer;
    barge_producer *producer;
    barge_consumer *consumer;
    const struct ArrowSchema *schema;
    barge_data *data;
    const char *socket, *name, *address, *reason, *id;
    const void *options;
    const barge_match *match;
    const barge_wanted *wanted;
    const barge_member *members;
    size_t count;
    double timeout;
    uint64_t version, max_bytes;
    uint32_t map, attempt, partition;
    barge_table **tables;
    barge_shuffle_cursor *cursor;
    barge_partition_size *sizes;
} arguments;

/* Defines run_NAME, which makes the blocking call. Its arguments are taken from `a`. */
#define RUNS(name, ...) \
    static barge_status run_##name(const void *arg, barge_output *result, barge_error *err) \
    { \
        const arguments a = *(const arguments *)arg; \
        (void)result; \
        return barge_##name(__VA_ARGS__, err); \
    }

/* The same for a call that makes an object, which is released if the call is cancelled. */
#define MAKES(member, release, name, ...) \
    static barge_status run_##name(const void *arg, barge_output *result, barge_error *err) \
    { \
        const arguments a = *(const arguments *)arg; \
        BG_TRY(barge_##name(__VA_ARGS__, &result->member, err)); \
        barge_status status = bg_call_await_finish(err); \
        if (status != BARGE_OK) \
            release(result->member); \
        return status; \
    }

MAKES(client, barge_close, connect, a.socket, a.options)
MAKES(draft, barge_data_free, allocate, a.client, a.members, a.count, a.options)
MAKES(ticket, barge_ticket_free, send, a.client, a.data, a.name, a.options)
RUNS(ticket_wait, a.ticket, a.timeout)
RUNS(ticket_retry, a.ticket, a.timeout)
RUNS(ticket_cancel, a.ticket)
MAKES(table, barge_table_release, get, a.client, a.name, a.options)
RUNS(get_many, a.client, a.wanted, a.count, a.timeout, a.tables)
MAKES(table, barge_table_release, recv, a.client, a.name, a.options)
RUNS(ack, a.table)
RUNS(drop_matching, a.client, a.match, &result->dropped)
MAKES(report, barge_report_free, list_matching, a.client, a.match)
MAKES(report, barge_report_free, describe, a.client, a.name, a.version)
MAKES(report, barge_report_free, stats, a.client)
MAKES(report, barge_report_free, peers, a.client)
RUNS(add_peer, a.client, a.name, a.address)
RUNS(remove_peer, a.client, a.name)
RUNS(drain, a.client, a.timeout)
RUNS(resume, a.client)
MAKES(shuffle, barge_shuffle_release, shuffle_open, a.client, a.name, a.options)
MAKES(shuffle, barge_shuffle_release, shuffle_join, a.client, a.id, a.timeout)
RUNS(drop_shuffle, a.client, a.name)
MAKES(report, barge_report_free, list_shuffles, a.client, a.match)
RUNS(shuffle_drop, a.shuffle)
MAKES(writer, barge_shuffle_writer_free, shuffle_writer_open, a.shuffle, a.map, a.attempt)
RUNS(shuffle_commit, a.writer, a.timeout, &result->won)
MAKES(table, barge_table_release, shuffle_read, a.shuffle, a.partition, a.options)
RUNS(shuffle_sizes, a.shuffle, a.timeout, a.sizes)
MAKES(producer, barge_producer_free, producer_open, a.client, a.name, a.options)
RUNS(producer_declare, a.producer, a.schema)
RUNS(producer_wait, a.producer)
RUNS(producer_flush, a.producer)
MAKES(ticket, barge_ticket_free, producer_end, a.producer)
RUNS(consumer_next, a.consumer, &result->table)

/* Whoever cancels cannot know whether the rows were added, so the attempt must not commit. */
static barge_status run_shuffle_put(const void *arg, barge_output *result, barge_error *err)
{
    const arguments a = *(const arguments *)arg;
    (void)result;
    barge_status status = barge_shuffle_put(a.writer, a.data, a.options, err);
    if (bg_call_await_finish(NULL) != BARGE_OK)
        barge_shuffle_abort(a.writer);
    return status;
}

/* Likewise, the stream must not end well. */
static barge_status run_producer_put(const void *arg, barge_output *result, barge_error *err)
{
    const arguments a = *(const arguments *)arg;
    (void)result;
    barge_status status = barge_producer_put(a.producer, a.data, err);
    if (bg_call_await_finish(NULL) != BARGE_OK)
        barge_producer_fail(a.producer, "a put was cancelled");
    return status;
}

static barge_status run_producer_fail(const void *arg, barge_output *result, barge_error *err)
{
    const arguments a = *(const arguments *)arg;
    (void)result, (void)err;
    barge_producer_fail(a.producer, a.reason);
    return BARGE_OK;
}

/* A cancelled read leaves the cursor where it was, so that no rows are skipped. */
static barge_status run_shuffle_read_batch(const void *arg, barge_output *result, barge_error *err)
{
    const arguments a = *(const arguments *)arg;
    if (!a.cursor)
        return bg_fail(err, BARGE_INVALID_INPUT, "the cursor is NULL");
    barge_shuffle_cursor cursor = *a.cursor;
    BG_TRY(barge_shuffle_read_batch(a.shuffle, a.partition, a.max_bytes, &cursor, a.options,
                                    &result->table, err));
    barge_status status = bg_call_await_finish(err);
    if (status == BARGE_OK)
        *a.cursor = cursor;
    else
        barge_table_release(result->table);
    return status;
}

barge_call *barge_start_connect(barge_poller *poller, void *user, const char *socket,
                                const barge_connect_options *options)
{
    arguments a = {.socket = socket, .options = options};
    return bg_call_start(poller, user, run_connect, &a);
}

barge_call *barge_start_allocate(barge_poller *poller, void *user, barge_client *client,
                                 const barge_member *members, size_t count,
                                 const barge_allocate_options *options)
{
    arguments a = {.client = client, .members = members, .count = count, .options = options};
    return bg_call_start(poller, user, run_allocate, &a);
}

barge_call *barge_start_send(barge_poller *poller, void *user, barge_client *client,
                             barge_data *data, const char *name, const barge_send_options *options)
{
    arguments a = {.client = client, .data = data, .name = name, .options = options};
    return bg_call_start(poller, user, run_send, &a);
}

barge_call *barge_start_ticket_wait(barge_poller *poller, void *user, barge_ticket *ticket,
                                    double timeout)
{
    arguments a = {.ticket = ticket, .timeout = timeout};
    return bg_call_start(poller, user, run_ticket_wait, &a);
}

barge_call *barge_start_ticket_retry(barge_poller *poller, void *user, barge_ticket *ticket,
                                     double timeout)
{
    arguments a = {.ticket = ticket, .timeout = timeout};
    return bg_call_start(poller, user, run_ticket_retry, &a);
}

barge_call *barge_start_ticket_cancel(barge_poller *poller, void *user, barge_ticket *ticket)
{
    arguments a = {.ticket = ticket};
    return bg_call_start(poller, user, run_ticket_cancel, &a);
}

barge_call *barge_start_get(barge_poller *poller, void *user, barge_client *client,
                            const char *name, const barge_fetch_options *options)
{
    arguments a = {.client = client, .name = name, .options = options};
    return bg_call_start(poller, user, run_get, &a);
}

barge_call *barge_start_get_many(barge_poller *poller, void *user, barge_client *client,
                                 const barge_wanted *wanted, size_t count, double timeout,
                                 barge_table **tables)
{
    arguments a = {
        .client = client, .wanted = wanted, .count = count, .timeout = timeout, .tables = tables};
    return bg_call_start(poller, user, run_get_many, &a);
}

barge_call *barge_start_recv(barge_poller *poller, void *user, barge_client *client,
                             const char *name, const barge_fetch_options *options)
{
    arguments a = {.client = client, .name = name, .options = options};
    return bg_call_start(poller, user, run_recv, &a);
}

barge_call *barge_start_ack(barge_poller *poller, void *user, barge_table *table)
{
    arguments a = {.table = table};
    return bg_call_start(poller, user, run_ack, &a);
}

barge_call *barge_start_drop_matching(barge_poller *poller, void *user, barge_client *client,
                                      const barge_match *match)
{
    arguments a = {.client = client, .match = match};
    return bg_call_start(poller, user, run_drop_matching, &a);
}

barge_call *barge_start_list_matching(barge_poller *poller, void *user, barge_client *client,
                                      const barge_match *match)
{
    arguments a = {.client = client, .match = match};
    return bg_call_start(poller, user, run_list_matching, &a);
}

barge_call *barge_start_describe(barge_poller *poller, void *user, barge_client *client,
                                 const char *name, uint64_t version)
{
    arguments a = {.client = client, .name = name, .version = version};
    return bg_call_start(poller, user, run_describe, &a);
}

barge_call *barge_start_stats(barge_poller *poller, void *user, barge_client *client)
{
    arguments a = {.client = client};
    return bg_call_start(poller, user, run_stats, &a);
}

barge_call *barge_start_peers(barge_poller *poller, void *user, barge_client *client)
{
    arguments a = {.client = client};
    return bg_call_start(poller, user, run_peers, &a);
}

barge_call *barge_start_add_peer(barge_poller *poller, void *user, barge_client *client,
                                 const char *name, const char *address)
{
    arguments a = {.client = client, .name = name, .address = address};
    return bg_call_start(poller, user, run_add_peer, &a);
}

barge_call *barge_start_remove_peer(barge_poller *poller, void *user, barge_client *client,
                                    const char *name)
{
    arguments a = {.client = client, .name = name};
    return bg_call_start(poller, user, run_remove_peer, &a);
}

barge_call *barge_start_drain(barge_poller *poller, void *user, barge_client *client,
                              double timeout)
{
    arguments a = {.client = client, .timeout = timeout};
    return bg_call_start(poller, user, run_drain, &a);
}

barge_call *barge_start_resume(barge_poller *poller, void *user, barge_client *client)
{
    arguments a = {.client = client};
    return bg_call_start(poller, user, run_resume, &a);
}

barge_call *barge_start_shuffle_open(barge_poller *poller, void *user, barge_client *client,
                                     const char *name, const barge_shuffle_options *options)
{
    arguments a = {.client = client, .name = name, .options = options};
    return bg_call_start(poller, user, run_shuffle_open, &a);
}

barge_call *barge_start_shuffle_join(barge_poller *poller, void *user, barge_client *client,
                                     const char *id, double timeout)
{
    arguments a = {.client = client, .id = id, .timeout = timeout};
    return bg_call_start(poller, user, run_shuffle_join, &a);
}

barge_call *barge_start_drop_shuffle(barge_poller *poller, void *user, barge_client *client,
                                     const char *name)
{
    arguments a = {.client = client, .name = name};
    return bg_call_start(poller, user, run_drop_shuffle, &a);
}

barge_call *barge_start_list_shuffles(barge_poller *poller, void *user, barge_client *client,
                                      const barge_match *match)
{
    arguments a = {.client = client, .match = match};
    return bg_call_start(poller, user, run_list_shuffles, &a);
}

barge_call *barge_start_shuffle_drop(barge_poller *poller, void *user, barge_shuffle *shuffle)
{
    arguments a = {.shuffle = shuffle};
    return bg_call_start(poller, user, run_shuffle_drop, &a);
}

barge_call *barge_start_shuffle_writer_open(barge_poller *poller, void *user,
                                            barge_shuffle *shuffle, uint32_t map, uint32_t attempt)
{
    arguments a = {.shuffle = shuffle, .map = map, .attempt = attempt};
    return bg_call_start(poller, user, run_shuffle_writer_open, &a);
}

barge_call *barge_start_shuffle_put(barge_poller *poller, void *user, barge_shuffle_writer *writer,
                                    barge_data *data, const barge_put_options *options)
{
    arguments a = {.writer = writer, .data = data, .options = options};
    return bg_call_start(poller, user, run_shuffle_put, &a);
}

barge_call *barge_start_shuffle_commit(barge_poller *poller, void *user,
                                       barge_shuffle_writer *writer, double timeout)
{
    arguments a = {.writer = writer, .timeout = timeout};
    return bg_call_start(poller, user, run_shuffle_commit, &a);
}

barge_call *barge_start_shuffle_read(barge_poller *poller, void *user, barge_shuffle *shuffle,
                                     uint32_t partition, const barge_read_options *options)
{
    arguments a = {.shuffle = shuffle, .partition = partition, .options = options};
    return bg_call_start(poller, user, run_shuffle_read, &a);
}

barge_call *barge_start_shuffle_read_batch(barge_poller *poller, void *user, barge_shuffle *shuffle,
                                           uint32_t partition, uint64_t max_bytes,
                                           barge_shuffle_cursor *cursor,
                                           const barge_read_options *options)
{
    arguments a = {.shuffle = shuffle,
                   .partition = partition,
                   .max_bytes = max_bytes,
                   .cursor = cursor,
                   .options = options};
    return bg_call_start(poller, user, run_shuffle_read_batch, &a);
}

barge_call *barge_start_shuffle_sizes(barge_poller *poller, void *user, barge_shuffle *shuffle,
                                      double timeout, barge_partition_size *sizes)
{
    arguments a = {.shuffle = shuffle, .timeout = timeout, .sizes = sizes};
    return bg_call_start(poller, user, run_shuffle_sizes, &a);
}

barge_call *barge_start_producer_open(barge_poller *poller, void *user, barge_client *client,
                                      const char *name, const barge_producer_options *options)
{
    arguments a = {.client = client, .name = name, .options = options};
    return bg_call_start(poller, user, run_producer_open, &a);
}

barge_call *barge_start_producer_declare(barge_poller *poller, void *user, barge_producer *producer,
                                         const struct ArrowSchema *schema)
{
    arguments a = {.producer = producer, .schema = schema};
    return bg_call_start(poller, user, run_producer_declare, &a);
}

barge_call *barge_start_producer_put(barge_poller *poller, void *user, barge_producer *producer,
                                     barge_data *data)
{
    arguments a = {.producer = producer, .data = data};
    return bg_call_start(poller, user, run_producer_put, &a);
}

barge_call *barge_start_producer_wait(barge_poller *poller, void *user, barge_producer *producer)
{
    arguments a = {.producer = producer};
    return bg_call_start(poller, user, run_producer_wait, &a);
}

barge_call *barge_start_producer_flush(barge_poller *poller, void *user, barge_producer *producer)
{
    arguments a = {.producer = producer};
    return bg_call_start(poller, user, run_producer_flush, &a);
}

barge_call *barge_start_producer_end(barge_poller *poller, void *user, barge_producer *producer)
{
    arguments a = {.producer = producer};
    return bg_call_start(poller, user, run_producer_end, &a);
}

barge_call *barge_start_producer_fail(barge_poller *poller, void *user, barge_producer *producer,
                                      const char *reason)
{
    arguments a = {.producer = producer, .reason = reason};
    return bg_call_start(poller, user, run_producer_fail, &a);
}

barge_call *barge_start_consumer_next(barge_poller *poller, void *user, barge_consumer *consumer)
{
    arguments a = {.consumer = consumer};
    return bg_call_start(poller, user, run_consumer_next, &a);
}
