/* Streams: any number of tables under one name, in bounded memory, with an end that differs from a
 * failure. One thread at a time may use a producer or a consumer. Each keeps its client alive. */
#ifndef BARGE_STREAM_H
#define BARGE_STREAM_H

#include <barge/client.h>
#include <barge/data.h>

typedef struct barge_producer barge_producer;
typedef struct barge_consumer barge_consumer;

/* Its strings are copied. */
typedef struct barge_producer_options {
    size_t struct_size;
    double timeout; /* how long a table may wait for its place */
    const char *const *to; /* nodes, each of which gets the whole stream; NULL is this one */
    size_t num_to;
    barge_device device; /* as in barge_send_options */
    /* Larger batches are cut between rows. 0: an eighth of the daemon's memory, but at most 16 MiB
     * on the host and 256 MiB on a GPU. */
    uint64_t max_bytes;
    /* As in barge_send_options. 0: as many tables as make twice `max_bytes`, from 2 to 256. */
    uint64_t max_depth;
    /* In place of `max_depth`: so many of this producer's own tables may be untaken, whatever else
     * the name holds. It suits one node, and daemons and consumers of the first release. */
    uint64_t prefetch;
    bool any_schema; /* batches may differ in their columns */
} barge_producer_options;
#define BARGE_PRODUCER_OPTIONS \
    { \
        sizeof(barge_producer_options), BARGE_DEFAULT_TIMEOUT, NULL, 0, BARGE_DEFAULT_DEVICE, 0, \
            0, 0, false \
    }
BARGE_API void barge_producer_options_init(barge_producer_options *options, size_t size);

/* The caller frees `*producer`. */
BARGE_API barge_status barge_producer_open(barge_client *client, const char *name,
                                           const barge_producer_options *options,
                                           barge_producer **producer, barge_error *err);
/* Gives the stream its schema, which it borrows, so that even one without a batch has it. */
BARGE_API barge_status barge_producer_declare(barge_producer *producer,
                                              const struct ArrowSchema *schema, barge_error *err);
/* Sends one batch, and returns once `data` may be reused. It waits while the consumer is behind. A
 * change of schema, a lost table, or a batch that is sent only in part also fails the stream. After
 * any other error the producer may go on. */
BARGE_API barge_status barge_producer_put(barge_producer *producer, barge_data *data,
                                          barge_error *err);
/* Declares the schema of an Arrow stream, and puts each batch. It takes `batches` over, even on
 * failure, and any failure fails the stream. */
BARGE_API barge_status barge_producer_put_arrow(barge_producer *producer,
                                                struct ArrowArrayStream *batches, barge_error *err);
/* Returns once the next table would not have to wait. */
BARGE_API barge_status barge_producer_wait(barge_producer *producer, barge_error *err);
/* Returns once every table so far has been delivered. */
BARGE_API barge_status barge_producer_flush(barge_producer *producer, barge_error *err);
/* Ends this producer's part of the stream, and returns once all of it has been delivered. `ticket`
 * may be NULL. It is that of the end, and the caller frees it. */
BARGE_API barge_status barge_producer_end(barge_producer *producer, barge_ticket **ticket,
                                          barge_error *err);
/* Makes the consumer fail with `reason`. It does nothing to a stream that has ended or failed. */
BARGE_API void barge_producer_fail(barge_producer *producer, const char *reason);
/* To its consumer, one that has not ended is then as good as dead. Accepts NULL. */
BARGE_API void barge_producer_free(barge_producer *producer);

typedef struct barge_consumer_options {
    size_t struct_size;
    double timeout; /* the longest wait for one table */
    double patience; /* how long a producer's node may be out of reach */
    uint64_t producers; /* how many must end */
    barge_device device; /* as in barge_fetch_options */
    barge_validation validate;
    bool any_schema; /* tables may differ in their columns */
    /* Several consumers take turns at the name, and make their calls one at a time. Each call that
     * gives NULL then tells of one producer's end, and the callers add those up. */
    bool takes_turns;
} barge_consumer_options;
#define BARGE_CONSUMER_OPTIONS \
    { \
        sizeof(barge_consumer_options), BARGE_DEFAULT_TIMEOUT, 5.0, 1, BARGE_DEFAULT_DEVICE, \
            BARGE_VALIDATE_BOUNDS, false, false \
    }
BARGE_API void barge_consumer_options_init(barge_consumer_options *options, size_t size);

/* It does not wait. The caller frees `*consumer`. */
BARGE_API barge_status barge_consumer_open(barge_client *client, const char *name,
                                           const barge_consumer_options *options,
                                           barge_consumer **consumer, barge_error *err);
/* Takes the next table, which the caller may write, and releases. `*table` is NULL at the end, and
 * only if no table is missing. BARGE_PRODUCER_FAILED, BARGE_DATA_LOST and a change of schema are
 * final, and later calls repeat them. After any other error the call may be made again. */
BARGE_API barge_status barge_consumer_next(barge_consumer *consumer, barge_table **table,
                                           barge_error *err);
/* The same for a caller that has itself taken the name's next table, which is borrowed. `*table` is
 * NULL if that held no batch: barge_consumer_has_ended then tells whether more will come. */
BARGE_API barge_status barge_consumer_accept(barge_consumer *consumer, barge_table *taken,
                                             barge_table **table, barge_error *err);
BARGE_API bool barge_consumer_has_ended(const barge_consumer *consumer);
/* The rest of the stream, in host memory. The caller releases `*batches`, which keeps the consumer
 * alive. */
BARGE_API barge_status barge_consumer_to_arrow(barge_consumer *consumer,
                                               struct ArrowArrayStream *batches, barge_error *err);
/* Tables that it has not taken stay in the name. Accepts NULL. */
BARGE_API void barge_consumer_free(barge_consumer *consumer);

/* As barge_data_from_arrow_stream, for one barge_send to `device`. It stops reading, with
 * BARGE_NO_SPACE, once the batches are too large for the client's daemon. */
BARGE_API barge_status barge_data_from_arrow_stream_for(barge_client *client, barge_device device,
                                                        struct ArrowArrayStream *batches,
                                                        barge_data **data, barge_error *err);

#endif
