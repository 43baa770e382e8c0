/* What an error concerns, for programs to read. bg_error_set forgets it, and bg_explain and
 * bg_error_copy keep it. Any thread. */
#ifndef BG_BASE_DETAILS_H
#define BG_BASE_DETAILS_H

#include "base/bytes.h"

/* Each partition p in [start, stop) for which bit p % period is set. All zeros is none. */
typedef struct bg_partition_set {
    uint32_t start, stop, period;
    const uint8_t *bits;
} bg_partition_set;

/* Borrows all that it points to. */
typedef struct bg_details {
    const char *node, *name; /* NULL or "" for none */
    bg_partition_set partitions;
} bg_details;

/* Adds those that `err` lacks, since whoever was nearer to the cause knew better, and returns
 * `status`. Does nothing if that is BARGE_OK, or `err` is NULL. */
barge_status bg_error_add(barge_error *err, barge_status status, const bg_details *details);
/* The same, with the details as designated initialisers. */
#define BG_CONCERNS(err, status, ...) bg_error_add(err, status, &(bg_details){__VA_ARGS__})

#endif
