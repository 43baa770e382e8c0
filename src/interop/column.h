/* Reading the columns of a packed table. Any thread. What comes back lasts as long as the table. */
#ifndef BG_INTEROP_COLUMN_H
#define BG_INTEROP_COLUMN_H

#include "interop/convert.h"
#include "pack/table.h"

#include <barge/export.h>

/* Refuses a number that is no column of the table. */
static inline barge_status bg_column_check(const barge_table *table, barge_column column,
                                           barge_error *err)
{
    if (table && column < table->manifest.schema.num_fields)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "the table has no column number %u", column);
}

/* NULL unless the column has both nulls and a bitmap of them. */
static inline uint8_t *bg_column_validity(const barge_table *table, uint32_t field)
{
    return table->manifest.nodes[field].null_count ? bg_column_buffer(table, field, 0) : NULL;
}

/* A buffer of offsets, sizes, indices or integer values. */
bg_integers bg_column_integers(const barge_table *table, uint32_t field, uint32_t slot);

/* False unless the column is text or binary, or a dictionary of either. */
bool bg_column_strings(const barge_table *table, uint32_t field, bg_strings *strings);

/* Bit 1 << part is set for each barge_part that the column has (in export_dlpack.c). */
uint32_t bg_column_parts(const barge_table *table, uint32_t field);

/* Exports a block, which it takes over, as a vector (in export_dlpack.c). The caller runs its
 * deleter. */
DLManagedTensorVersioned *bg_pooled_to_dlpack(bg_pooled *block, DLDataType dtype, uint64_t length);

/* Fails with BARGE_UNSUPPORTED and "column PATH: it is TYPE, WHY". */
barge_status bg_column_unsupported(const barge_table *table, uint32_t field, const char *why,
                                   barge_error *err);

/* The rest lay out strings and lists anew (in flatten.c), and block until the device has finished.
 * The caller releases each block that a call has set, even if the call fails. */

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
