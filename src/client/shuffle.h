/* What the client's shuffle files share. */
#ifndef BG_CLIENT_SHUFFLE_H
#define BG_CLIENT_SHUFFLE_H

#include "client/caller.h"
#include "recast/recast.h"
#include "wire/shuffle.h"

#define BG_SHUFFLE_ID_DIGITS 16

/* Nothing but `references` changes once it is open. */
struct barge_shuffle {
    atomic_size_t references;
    barge_client *client;
    uint8_t *encoded;
    bg_shuffle_spec spec; /* borrows from `encoded`, as do the next four */
    const char **nodes, **keys;
    const char **holders; /* for each of `nodes`, one that had its partitions at the join */
    const char *decider;
    char id[BG_SHUFFLE_ID_DIGITS + 1];
    uint32_t *owners; /* for each partition */
    bg_manifest empty; /* the schema, over its own copy of the bytes */
};

/* Adds the shuffle's name to a failure, and the partitions of a node that has lost its data.
 * Returns `status`, which may be BARGE_OK. Any thread. */
barge_status bg_shuffle_concerns(const barge_shuffle *shuffle, barge_status status,
                                 barge_error *err);

/* Checks the columns of a read, and adds that of the row labels. `*columns` is NULL for all, or
 * else the caller frees the array, whose names are borrowed from the shuffle. Any thread. */
barge_status bg_shuffle_choose_columns(const barge_shuffle *shuffle,
                                       const barge_read_options *options, const char ***columns,
                                       size_t *count, barge_error *err);

/* A put's table under the shuffle's schema. */
typedef struct bg_conformed {
    bg_source source;
    void *zeros; /* on the source's device: the buffers of promoted columns */
    bg_recast recast; /* the given table, if some of its columns had another layout */
} bg_conformed;

/* Refuses names or types that differ, naming the column and both types. Any thread. */
barge_status bg_shuffle_check_schema(const bg_schema *wanted, const bg_schema *given,
                                     barge_error *err);

/* Describes `given`, whose data it borrows, under `wanted`. Columns that are all null take the
 * wanted type, and others its layout. The caller frees `*conformed`, even on failure. Any thread.
 */
barge_status bg_conform(const bg_schema *wanted, const bg_source *given, bg_conformed *conformed,
                        barge_error *err);
void bg_conformed_free(bg_conformed *conformed);

/* Whether `data` has pandas' labels in a range other than the default, and the writer's shuffle has
 * no column for them. It may wait for the producer of `data`. */
bool bg_shuffle_drops_labels(const barge_shuffle_writer *writer, barge_data *data);

#endif
