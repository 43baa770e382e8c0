/* Waiting without threads: start a call, watch one descriptor, and finish the call once it is
 * complete. docs/waiting.md describes it. */
#ifndef BARGE_POLLER_H
#define BARGE_POLLER_H

#include <barge/draft.h>
#include <barge/shuffle.h>
#include <barge/stream.h>

/* Carries started calls on, for any number of clients. It has no thread: a call does its work
 * inside the functions of this header. Any thread may use a poller, and they take turns. After a
 * fork the child needs a poller of its own, and may only free the one that it inherited. */
typedef struct barge_poller barge_poller;
/* A started call. Exactly one of barge_call_finish and barge_call_cancel ends and frees it. */
typedef struct barge_call barge_call;

/* Started calls that one process can have at once. Each takes two of its memory mappings. */
#define BARGE_MAX_CALLS 20000

/* The caller frees it. */
BARGE_API barge_status barge_poller_new(barge_poller **poller, barge_error *err);
/* Cancels the calls that have not ended. No other thread may be using it. Accepts NULL. */
BARGE_API void barge_poller_free(barge_poller *poller);
/* Readable while barge_poller_next has something to do. The poller owns it: only watch it. */
BARGE_API int barge_poller_fd(const barge_poller *poller);
/* Carries calls on as far as they can go without waiting, and gives one that is complete, or NULL.
 * It gives each call once, and the caller then ends it. */
BARGE_API barge_call *barge_poller_next(barge_poller *poller);

/* What the blocking form of a call puts in its last output, and the caller then owns. */
typedef union barge_output {
    barge_client *client;
    barge_data *draft;
    barge_ticket *ticket;
    barge_table *table;
    barge_report *report;
    barge_shuffle *shuffle;
    barge_shuffle_writer *writer;
    barge_producer *producer;
    uint64_t dropped;
    bool won;
} barge_output;

/* The `user` that it was started with. */
BARGE_API void *barge_call_user(const barge_call *call);
/* Returns what the blocking form would, having waited if the call is not yet complete. Only now
 * does a received table leave its name. `result` may be NULL if the call makes no object. */
BARGE_API barge_status barge_call_finish(barge_call *call, barge_output *result, barge_error *err);
/* Ends a call, complete or not, and frees what it has made. A recv's table stays in its name. What
 * the daemon was asked to change, as by a send, an ack or a drop, may have been changed. A put's
 * attempt is aborted, or its stream fails. Accepts NULL. */
BARGE_API void barge_call_cancel(barge_call *call);

/* Each of these starts the call of the same name, and returns before that would wait. Every failure
 * is told by barge_call_finish, except that a NULL `poller` gives NULL.
 *
 * Structs of options, a barge_match and an array of barge_wanted are copied. All else that the
 * arguments point to, directly or through those, stays valid and unchanged until the call has
 * ended. That includes the client, the data and the names. The `interrupted` hook is not called. */
BARGE_API barge_call *barge_start_connect(barge_poller *poller, void *user, const char *socket,
                                          const barge_connect_options *options);

BARGE_API barge_call *barge_start_allocate(barge_poller *poller, void *user, barge_client *client,
                                           const barge_member *members, size_t count,
                                           const barge_allocate_options *options);
BARGE_API barge_call *barge_start_send(barge_poller *poller, void *user, barge_client *client,
                                       barge_data *data, const char *name,
                                       const barge_send_options *options);
BARGE_API barge_call *barge_start_ticket_wait(barge_poller *poller, void *user,
                                              barge_ticket *ticket, double timeout);
BARGE_API barge_call *barge_start_ticket_retry(barge_poller *poller, void *user,
                                               barge_ticket *ticket, double timeout);
BARGE_API barge_call *barge_start_ticket_cancel(barge_poller *poller, void *user,
                                                barge_ticket *ticket);

BARGE_API barge_call *barge_start_get(barge_poller *poller, void *user, barge_client *client,
                                      const char *name, const barge_fetch_options *options);
BARGE_API barge_call *barge_start_get_many(barge_poller *poller, void *user, barge_client *client,
                                           const barge_wanted *wanted, size_t count, double timeout,
                                           barge_table **tables);
BARGE_API barge_call *barge_start_recv(barge_poller *poller, void *user, barge_client *client,
                                       const char *name, const barge_fetch_options *options);
BARGE_API barge_call *barge_start_ack(barge_poller *poller, void *user, barge_table *table);

BARGE_API barge_call *barge_start_drop_matching(barge_poller *poller, void *user,
                                                barge_client *client, const barge_match *match);
BARGE_API barge_call *barge_start_list_matching(barge_poller *poller, void *user,
                                                barge_client *client, const barge_match *match);
BARGE_API barge_call *barge_start_describe(barge_poller *poller, void *user, barge_client *client,
                                           const char *name, uint64_t version);
BARGE_API barge_call *barge_start_stats(barge_poller *poller, void *user, barge_client *client);
BARGE_API barge_call *barge_start_peers(barge_poller *poller, void *user, barge_client *client);
BARGE_API barge_call *barge_start_add_peer(barge_poller *poller, void *user, barge_client *client,
                                           const char *name, const char *address);
BARGE_API barge_call *barge_start_remove_peer(barge_poller *poller, void *user,
                                              barge_client *client, const char *name);
BARGE_API barge_call *barge_start_drain(barge_poller *poller, void *user, barge_client *client,
                                        double timeout);
BARGE_API barge_call *barge_start_resume(barge_poller *poller, void *user, barge_client *client);

BARGE_API barge_call *barge_start_shuffle_open(barge_poller *poller, void *user,
                                               barge_client *client, const char *name,
                                               const barge_shuffle_options *options);
BARGE_API barge_call *barge_start_shuffle_join(barge_poller *poller, void *user,
                                               barge_client *client, const char *id,
                                               double timeout);
BARGE_API barge_call *barge_start_drop_shuffle(barge_poller *poller, void *user,
                                               barge_client *client, const char *name);
BARGE_API barge_call *barge_start_list_shuffles(barge_poller *poller, void *user,
                                                barge_client *client, const barge_match *match);
BARGE_API barge_call *barge_start_shuffle_drop(barge_poller *poller, void *user,
                                               barge_shuffle *shuffle);
BARGE_API barge_call *barge_start_shuffle_writer_open(barge_poller *poller, void *user,
                                                      barge_shuffle *shuffle, uint32_t map,
                                                      uint32_t attempt);
/* A writer has one call at a time. */
BARGE_API barge_call *barge_start_shuffle_put(barge_poller *poller, void *user,
                                              barge_shuffle_writer *writer, barge_data *data,
                                              const barge_put_options *options);
BARGE_API barge_call *barge_start_shuffle_commit(barge_poller *poller, void *user,
                                                 barge_shuffle_writer *writer, double timeout);
BARGE_API barge_call *barge_start_shuffle_read(barge_poller *poller, void *user,
                                               barge_shuffle *shuffle, uint32_t partition,
                                               const barge_read_options *options);
/* The cursor advances when the call is finished. */
BARGE_API barge_call *barge_start_shuffle_read_batch(barge_poller *poller, void *user,
                                                     barge_shuffle *shuffle, uint32_t partition,
                                                     uint64_t max_bytes,
                                                     barge_shuffle_cursor *cursor,
                                                     const barge_read_options *options);
BARGE_API barge_call *barge_start_shuffle_sizes(barge_poller *poller, void *user,
                                                barge_shuffle *shuffle, double timeout,
                                                barge_partition_size *sizes);

/* A producer or a consumer has one call at a time. */
BARGE_API barge_call *barge_start_producer_open(barge_poller *poller, void *user,
                                                barge_client *client, const char *name,
                                                const barge_producer_options *options);
BARGE_API barge_call *barge_start_producer_declare(barge_poller *poller, void *user,
                                                   barge_producer *producer,
                                                   const struct ArrowSchema *schema);
BARGE_API barge_call *barge_start_producer_put(barge_poller *poller, void *user,
                                               barge_producer *producer, barge_data *data);
BARGE_API barge_call *barge_start_producer_wait(barge_poller *poller, void *user,
                                                barge_producer *producer);
BARGE_API barge_call *barge_start_producer_flush(barge_poller *poller, void *user,
                                                 barge_producer *producer);
BARGE_API barge_call *barge_start_producer_end(barge_poller *poller, void *user,
                                               barge_producer *producer);
BARGE_API barge_call *barge_start_producer_fail(barge_poller *poller, void *user,
                                                barge_producer *producer, const char *reason);
BARGE_API barge_call *barge_start_consumer_next(barge_poller *poller, void *user,
                                                barge_consumer *consumer);

#endif
