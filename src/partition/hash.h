/* Row hashes on their own. Any thread; calls block until the device has finished. */
#ifndef BG_PARTITION_HASH_H
#define BG_PARTITION_HASH_H

#include "partition/plan.h"

/* `*hashes` has `*rows` of them, in the pool of the source's device, and is never NULL. The caller
 * gives it to bg_pool_free. The producer's work on the data must have ended. */
barge_status bg_hash_rows(const bg_source *source, const bg_keys *keys, uint32_t **hashes,
                          uint64_t *rows, barge_error *err);

typedef enum bg_vectors { BG_VECTORS_BASELINE, BG_VECTORS_AVX2, BG_VECTORS_AVX512 } bg_vectors;

/* Keeps the host's code from using wider instructions than these, so that tests reach each kind. */
void bg_partition_limit_vectors(bg_vectors widest);

#endif
