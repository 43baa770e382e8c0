/* The shuffle stage of a distributed job: map tasks put tables, and reduce tasks read partitions.
 * docs/shuffle.md describes it. Timeouts are in seconds, as in client.h. */
#ifndef BARGE_SHUFFLE_H
#define BARGE_SHUFFLE_H

#include <barge/arrow_abi.h>
#include <barge/client.h>
#include <barge/partition.h>

/* Any thread may use a shuffle, and several may at once. It keeps its client alive. */
typedef struct barge_shuffle barge_shuffle;
/* One attempt at one map. One thread at a time uses it. It keeps its shuffle alive. */
typedef struct barge_shuffle_writer barge_shuffle_writer;

#define BARGE_MAX_SHUFFLE_PARTITIONS ((uint32_t)1 << 20)
#define BARGE_MAX_SHUFFLE_MAPS ((uint32_t)1 << 20)
#define BARGE_MAX_SHUFFLE_REPLICAS 8
#define BARGE_DEFAULT_SHUFFLE_TTL 86400.0

/* All that it points to is borrowed for the call. */
typedef struct barge_shuffle_options {
    size_t struct_size;
    double timeout;
    double ttl; /* from its creation, after which every node drops it */
    const struct ArrowSchema *schema; /* a struct of the columns */
    barge_data *like; /* or a table that has the schema */
    uint32_t partitions, maps;
    const char *const *keys; /* the columns to hash; without any, each put gives ids or splits */
    size_t num_keys;
    barge_hash hash;
    /* Partition p belongs to the node owners[p % num_owners]. By default the partitions are spread
     * over this node and its peers, leaving out those that have gone down. */
    const char *const *owners;
    size_t num_owners;
    /* How many nodes hold each partition. 0 is 1 for a new shuffle, and joins one that has any. */
    uint32_t replicas;
    bool create; /* fail if the name is in use, instead of joining */
} barge_shuffle_options;
#define BARGE_SHUFFLE_OPTIONS \
    { \
        sizeof(barge_shuffle_options), BARGE_DEFAULT_TIMEOUT, BARGE_DEFAULT_SHUFFLE_TTL, NULL, \
            NULL, 0, 0, NULL, 0, BARGE_HASH_SPARK, NULL, 0, 0, false \
    }
BARGE_API void barge_shuffle_options_init(barge_shuffle_options *options, size_t size);

/* Creates the shuffle. Without `create`, it joins the one that has the name, if that has the same
 * parameters; so a late call may also make a dropped shuffle anew. The caller releases it. */
BARGE_API barge_status barge_shuffle_open(barge_client *client, const char *name,
                                          const barge_shuffle_options *options,
                                          barge_shuffle **shuffle, barge_error *err);
/* Joins the shuffle that barge_shuffle_id names, from any node, and never creates one. The id of a
 * shuffle that was dropped or has expired is BARGE_DATA_LOST. The caller releases it. */
BARGE_API barge_status barge_shuffle_join(barge_client *client, const char *id, double timeout,
                                          barge_shuffle **shuffle, barge_error *err);
/* Gives up the handle, and leaves the data. Accepts NULL. */
BARGE_API void barge_shuffle_release(barge_shuffle *shuffle);
/* Frees the shuffle on every node, and its name with it. Tables that were read stay valid. */
BARGE_API barge_status barge_shuffle_drop(barge_shuffle *shuffle, barge_error *err);
/* The same for the shuffle that has this name now. It is BARGE_INVALID_INPUT if none has. */
BARGE_API barge_status barge_drop_shuffle(barge_client *client, const char *name, barge_error *err);

/* The shuffles that this node and its peers know: all, or those that `match` gives the name, the id
 * or a prefix of. Each has a row, and after it one for each of its nodes, which alone have the key
 * `node`. docs/operating.md lists the keys. `match` may be NULL. The caller frees `*report`. */
BARGE_API barge_status barge_list_shuffles(barge_client *client, const barge_match *match,
                                           barge_report **report, barge_error *err);

/* Names and the id last as long as the handle. The id is never that of a later shuffle. */
BARGE_API const char *barge_shuffle_id(const barge_shuffle *shuffle);
BARGE_API const char *barge_shuffle_name(const barge_shuffle *shuffle);
BARGE_API uint32_t barge_shuffle_num_partitions(const barge_shuffle *shuffle);
BARGE_API uint32_t barge_shuffle_num_maps(const barge_shuffle *shuffle);
BARGE_API uint32_t barge_shuffle_num_replicas(const barge_shuffle *shuffle);
/* A node that held a partition when the handle was made, or NULL if there is no such partition. */
BARGE_API const char *barge_shuffle_owner(const barge_shuffle *shuffle, uint32_t partition);
/* The node that then decided which attempt of each map won. */
BARGE_API const char *barge_shuffle_decider(const barge_shuffle *shuffle);

/* Starts an attempt. `attempt` names it in messages: two writers never share data, even if their
 * numbers are the same. The caller frees `*writer`. */
BARGE_API barge_status barge_shuffle_writer_open(barge_shuffle *shuffle, uint32_t map,
                                                 uint32_t attempt, barge_shuffle_writer **writer,
                                                 barge_error *err);

typedef struct barge_put_options {
    size_t struct_size;
    double timeout; /* for this call, and the deadline for delivery */
    /* At most one of these, in place of the shuffle's keys; see barge_partition_options. */
    barge_data *ids;
    const uint64_t *splits;
    barge_device device; /* where the pieces go; default: where the data is */
} barge_put_options;
#define BARGE_PUT_OPTIONS \
    { \
        sizeof(barge_put_options), BARGE_DEFAULT_TIMEOUT, NULL, NULL, BARGE_DEFAULT_DEVICE \
    }
BARGE_API void barge_put_options_init(barge_put_options *options, size_t size);

/* Returns once `data` may be reused, while its pieces travel. A put that fails adds no row. If it
 * fails after some rows have left, so does every later call, and the map needs a new attempt. */
BARGE_API barge_status barge_shuffle_put(barge_shuffle_writer *writer, barge_data *data,
                                         const barge_put_options *options, barge_error *err);
/* Ends the attempt, and returns once every owner holds its pieces. `*won`, which may be NULL, is
 * false if another attempt of the map committed first. After a failure it is safe to run the map
 * again. */
BARGE_API barge_status barge_shuffle_commit(barge_shuffle_writer *writer, double timeout, bool *won,
                                            barge_error *err);
/* Ends an attempt that has not been committed, and discards its rows. Never waits. */
BARGE_API void barge_shuffle_abort(barge_shuffle_writer *writer);
/* Aborts first. Accepts NULL. */
BARGE_API void barge_shuffle_writer_free(barge_shuffle_writer *writer);

typedef struct barge_read_options {
    size_t struct_size;
    double timeout;
    barge_device device; /* default: where the pieces were put */
    /* Only these, in this order, and then the column of pandas' row labels if the shuffle has one.
     * NULL is every column. They are borrowed for the call. */
    const char *const *columns;
    size_t num_columns;
    bool has_maps; /* only the rows of the maps [map_start, map_stop) */
    uint32_t map_start, map_stop;
} barge_read_options;
#define BARGE_READ_OPTIONS \
    { \
        sizeof(barge_read_options), BARGE_DEFAULT_TIMEOUT, BARGE_DEFAULT_DEVICE, NULL, 0, false, \
            0, 0 \
    }
BARGE_API void barge_read_options_init(barge_read_options *options, size_t size);

/* Waits until every map has committed, and joins a partition's pieces in the order of maps, puts
 * and rows. The caller releases `*table`, and may write to it. */
BARGE_API barge_status barge_shuffle_read(barge_shuffle *shuffle, uint32_t partition,
                                          const barge_read_options *options, barge_table **table,
                                          barge_error *err);

/* A place in a partition, or in what some maps gave to it. All zeros is its start. */
typedef struct barge_shuffle_cursor {
    uint64_t row;
    bool is_at_end;
} barge_shuffle_cursor;

/* As barge_shuffle_read, for the rows at `cursor`, which it advances. The table takes at most
 * `max_bytes`, unless one row or the dictionaries need more, and less if the daemons' memory is
 * small. It has no rows only at the partition's end. */
BARGE_API barge_status barge_shuffle_read_batch(barge_shuffle *shuffle, uint32_t partition,
                                                uint64_t max_bytes, barge_shuffle_cursor *cursor,
                                                const barge_read_options *options,
                                                barge_table **table, barge_error *err);

/* The batches from `cursor` on, which may be NULL for the start, in host memory whatever the
 * options' device. Each is fetched when it is asked for, with the options' timeout. The arguments
 * are copied. The caller releases `*batches`, which keeps the shuffle alive. */
BARGE_API barge_status barge_shuffle_to_arrow(barge_shuffle *shuffle, uint32_t partition,
                                              uint64_t max_bytes,
                                              const barge_shuffle_cursor *cursor,
                                              const barge_read_options *options,
                                              struct ArrowArrayStream *batches, barge_error *err);

typedef struct barge_partition_size {
    uint64_t rows;
    uint64_t bytes; /* without padding and dictionary values */
} barge_partition_size;

/* Waits until every map has committed, and fills one entry of `sizes` for each partition. */
BARGE_API barge_status barge_shuffle_sizes(barge_shuffle *shuffle, double timeout,
                                           barge_partition_size *sizes, barge_error *err);

#endif
