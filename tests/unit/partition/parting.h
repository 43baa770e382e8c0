/* What the tests of the partition engine share. */
#ifndef TESTS_UNIT_PARTITION_PARTING_H
#define TESTS_UNIT_PARTITION_PARTING_H

#include "base/checked.h"
#include "base/memory.h"
#include "partition/kernels.h"
#include "partition/plan.h"
#include "tests/support/devices.h"
#include "tests/support/tables.h"

#define KEYS(hash, ...) \
    ((bg_keys){(const char *const[]){__VA_ARGS__}, \
               sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *), hash})

/* The groups of one run, on the host. The caller frees it. */
typedef struct parted {
    uint32_t num_groups;
    bg_writer *manifests;
    uint8_t *bytes; /* the buffers, with guards between them */
    uint64_t *starts, size;
    uint64_t *rows; /* of each partition */
    uint64_t scratch;
} parted;

/* Runs a plan into memory of `target` that is full of rubbish, and checks that nothing around the
 * groups is written, whether it fails or not. Frees the plan. */
barge_status try_running(bg_partition_plan *plan, const bg_partition_rule *rule, bg_device *target,
                         parted *result, barge_error *err);
barge_status try_parting(const bg_source *source, const bg_partition_rule *rule, bg_device *target,
                         parted *result, barge_error *err);
void parted_free(parted *result);

bg_manifest manifest_of(const parted *result, uint32_t group);
/* The caller frees the text. */
char *rows_of_group(const parted *result, uint32_t group);

/* Moves `host` to `device` and partitions it into `target`. Each group must be well packed, hold
 * the rows that `ids` puts there, and have the bytes that the host gives. */
void assert_parts(const test_table *host, const bg_partition_rule *rule, const uint32_t *ids,
                  bg_device *device, bg_device *target);
/* Frees `host`. */
void assert_not_parted(test_table *host, const bg_partition_rule *rule, bg_device *device,
                       const char *words);

/* These two give an array that the caller frees. */
uint32_t *hashes_on(const test_table *host, bg_keys keys, bg_device *device);
uint32_t *ids_by_hash(const test_table *host, bg_keys keys, uint32_t num_partitions);

uint64_t count_rows(const test_table *table);

/* A table of one column, `k`, without nulls. */
test_table column_of(const char *format, const void *values, uint64_t count, uint64_t width);

#endif
