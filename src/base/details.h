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

/* An error's `message` ends with the encoded details, and then their size in 16 bits. */
#define BG_DETAILS_END (sizeof(((barge_error *)NULL)->message) - sizeof(uint16_t))
#define BG_MAX_DETAILS 384

static inline size_t bg_details_size(const barge_error *err)
{
    uint16_t size;
    memcpy(&size, err->message + BG_DETAILS_END, sizeof size);
    return size <= BG_MAX_DETAILS ? size : 0;
}

static inline void bg_set_details_size(barge_error *err, size_t size)
{
    memcpy(err->message + BG_DETAILS_END, &(uint16_t){(uint16_t)size}, sizeof(uint16_t));
}

#endif
