/* Hashing a table's rows, and cutting a table into packed parts. Neither needs a daemon. */
#ifndef BARGE_PARTITION_H
#define BARGE_PARTITION_H

#include <barge/table.h>
#include <dlpack/dlpack.h>

/* The numbers travel between processes and never change. docs/hashing.md defines both. */
typedef enum barge_hash {
    BARGE_HASH_SPARK = 0, /* Spark's hash(); a row's partition is the signed hash modulo n */
    BARGE_HASH_CUDF = 1, /* libcudf's, for flat keys; the unsigned hash modulo n */
} barge_hash;

#define BARGE_MAX_PARTITIONS ((uint32_t)1 << 24)

/* Hashes the top-level columns named by `keys`, in that order. `*hashes` is an int32 tensor on the
 * data's device, with one element a row; the caller runs its deleter. */
BARGE_API barge_status barge_hash_rows(barge_data *data, const char *const *keys, size_t num_keys,
                                       barge_hash hash, DLManagedTensorVersioned **hashes,
                                       barge_error *err);

/* Which rows go where. Set exactly one of `keys`, `ids` and `splits`, or none if there is only one
 * partition. All that it points to is borrowed for the call. */
typedef struct barge_partition_options {
    size_t struct_size;
    const char *const *keys; /* the top-level columns to hash */
    size_t num_keys;
    barge_hash hash;
    /* Each row's partition: one column of any integer type without nulls, as a tensor or an Arrow
     * array, on the host or on the data's device. */
    barge_data *ids;
    /* One fewer row positions than partitions, in host memory and never decreasing. Partition i
     * gets rows [splits[i - 1], splits[i]). */
    const uint64_t *splits;
    barge_device device; /* where the tables go; default: where the data is */
} barge_partition_options;
#define BARGE_PARTITION_OPTIONS \
    { \
        sizeof(barge_partition_options), NULL, 0, BARGE_HASH_SPARK, NULL, NULL, \
            BARGE_DEFAULT_DEVICE \
    }
BARGE_API void barge_partition_options_init(barge_partition_options *options, size_t size);

/* Fills the caller's array `tables` with `num_partitions` packed tables, in which rows keep their
 * order, and returns once `data` may be reused. The caller releases each. They share one allocation
 * of the process-wide pool, which goes back with the last of them. */
BARGE_API barge_status barge_partition(barge_data *data, uint32_t num_partitions,
                                       const barge_partition_options *options, barge_table **tables,
                                       barge_error *err);

#endif
