/* The partition engine: a count pass, then one scatter straight into packed buffers.
 *
 * Rows go to partitions, and partitions to groups. Each group becomes one packed table with an
 * ordinary manifest, in which its partitions lie as consecutive row ranges in ascending order.
 * Rows keep their order within a partition. Every group gets the whole of each dictionary.
 *
 * One thread at a time uses a plan. Calls block until the device has finished, but for
 * bg_partition_plan_start. */
#ifndef BG_PARTITION_PLAN_H
#define BG_PARTITION_PLAN_H

#include "pack/manifest.h"

#include <barge/partition.h>

/* Top-level columns to hash, by name. */
typedef struct bg_keys {
    const char *const *names;
    size_t count;
    barge_hash hash;
} bg_keys;

/* As barge_partition_options: exactly one of `keys`, `ids` and `splits` is set, or none if there is
 * only one partition. */
typedef struct bg_partition_rule {
    uint32_t num_partitions;
    bg_keys keys;
    const bg_source *ids; /* one integer column, on the host or on the source's device */
    const uint64_t *splits;
    /* The group of each partition, below `num_groups`; a group may have none. With NULL, each
     * partition is a group of its own, and `num_groups` is ignored. */
    const uint32_t *group_of;
    uint32_t num_groups;
} bg_partition_rule;

/* Whether tables of this schema can be hashed by these keys. Any thread. */
barge_status bg_keys_check(const bg_schema *schema, const bg_keys *keys, barge_error *err);
/* The same, and finds their fields. The caller frees `*fields`. */
barge_status bg_keys_find(const bg_schema *schema, const bg_keys *keys, uint32_t **fields,
                          barge_error *err);

/* Gives a 32-bit hash for each of `*rows` rows, on the source's device. The caller frees the block.
 * The producer's work on the data must have ended. Any thread. */
barge_status bg_hash_rows(const bg_source *source, const bg_keys *keys, bg_pooled **hashes,
                          uint64_t *rows, barge_error *err);

typedef struct bg_partition_plan bg_partition_plan;

/* Checks `source` and `rule`, and counts. The producer's work on the data must have ended. The plan
 * borrows `source` and its data, but nothing of `rule`. The caller frees it. */
barge_status bg_partition_plan_create(const bg_source *source, const bg_partition_rule *rule,
                                      bg_partition_plan **plan, barge_error *err);

/* The size of a group's packed buffer: a multiple of BG_ALIGNMENT, perhaps 0. */
uint64_t bg_partition_group_size(const bg_partition_plan *plan, uint32_t group);
uint64_t bg_partition_group_rows(const bg_partition_plan *plan, uint32_t group);

uint64_t bg_partition_rows(const bg_partition_plan *plan, uint32_t partition);
/* What a partition's rows take in their group's buffer, without padding and dictionary values. */
uint64_t bg_partition_bytes(const bg_partition_plan *plan, uint32_t partition);

/* Where a group goes: bg_partition_group_size bytes, 16-byte aligned, on any device. `buffer` may
 * be NULL if that size is 0. */
typedef struct bg_group_target {
    bg_device *device;
    void *buffer;
} bg_group_target;

/* Writes every byte of every group; `targets` has one entry for each. A plan runs once. Offsets
 * that decrease or overrun give BARGE_INVALID_INPUT, here or when the plan is made. Whatever the
 * data holds, and even if it changes meanwhile, nothing outside the source's buffers is read and
 * nothing outside the targets is written. */
barge_status bg_partition_plan_run(bg_partition_plan *plan, const bg_group_target *targets,
                                   barge_error *err);

/* The two halves of that, between which the caller can write manifests while the device works. The
 * finish follows every start that succeeds, and `targets` is borrowed until then. */
barge_status bg_partition_plan_start(bg_partition_plan *plan, const bg_group_target *targets,
                                     barge_error *err);
barge_status bg_partition_plan_finish(bg_partition_plan *plan, barge_error *err);

/* Whether any column may have nulls. Their counts are known only once the plan has finished. */
bool bg_partition_counts_nulls(const bg_partition_plan *plan);

/* Replaces the contents of `out` by a group's manifest, which holds only if the plan succeeds. A
 * plan that counts nulls must have finished. */
barge_status bg_partition_manifest(const bg_partition_plan *plan, uint32_t group, bg_writer *out,
                                   barge_error *err);

/* The same in two steps, of which only the second waits for null counts. `manifest` borrows
 * `bytes`, which are 8-byte aligned and bg_partition_manifest_bound long. The caller checks its
 * size. */
void bg_partition_describe(const bg_partition_plan *plan, uint32_t group, uint8_t *bytes,
                           bg_manifest *manifest);
void bg_partition_seal(const bg_partition_plan *plan, uint32_t group, const bg_manifest *manifest);
uint64_t bg_partition_manifest_bound(const bg_partition_plan *plan);

/* The working memory that the plan has taken so far on the source's device, in bytes. */
uint64_t bg_partition_scratch_bytes(const bg_partition_plan *plan);

/* Accepts NULL. */
void bg_partition_plan_free(bg_partition_plan *plan);

#endif
