/* Laying out strings and lists anew. Any thread; each call blocks until the device has finished.
 * The caller releases each block that a call has set, even if the call fails. */
#ifndef BG_INTEROP_FLATTEN_H
#define BG_INTEROP_FLATTEN_H

#include "interop/column.h"

/* Runs a step over a column, and refuses the column if the step finds fault with it. */
barge_status bg_column_convert(const barge_table *table, uint32_t field,
                               const bg_conversion *conversion, barge_error *err);

/* Runs a step that gives sizes, and turns them into `count + 1` int64 offsets on the table's
 * device, of which `*total` is the last. */
barge_status bg_column_offsets(const barge_table *table, uint32_t field, bg_conversion sizes,
                               bg_pooled **offsets, uint64_t *total, barge_error *err);

/* Copies the strings at `count` rows (NULL: the first) into int64 offsets and `*size` bytes. With
 * NULL `bytes`, makes the offsets alone. */
barge_status bg_column_flatten(const barge_table *table, uint32_t field, const int64_t *rows,
                               uint64_t count, bg_pooled **offsets, bg_pooled **bytes,
                               uint64_t *size, barge_error *err);

#endif
