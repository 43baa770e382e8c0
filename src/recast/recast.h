/* Giving columns another layout of their type: other offsets, views, dictionaries and runs, at any
 * depth and on any device. Any thread; calls block until the device has finished. */
#ifndef BG_RECAST_RECAST_H
#define BG_RECAST_RECAST_H

#include "pack/table.h"

/* From the least alike to the most. Metadata, nullability and the names of list items do not count.
 * A field of type null is taken to have any layout but runs, and keeps its type when it is recast.
 */
typedef enum bg_likeness { BG_OTHER_TYPE, BG_OTHER_LAYOUT, BG_SAME_LAYOUT } bg_likeness;

bg_likeness bg_compare_types(const bg_schema *given, uint32_t field, const bg_schema *wanted,
                             uint32_t wanted_field);

/* Rows in their new layout. All zeros may be freed, and the caller frees it even after a failure.
 */
typedef struct bg_recast {
    bg_source source;
    /* The rest is private: what `source` borrows. */
    bg_writer blocks; /* pointers to bg_pooled */
    barge_table *packed;
} bg_recast;

void bg_recast_free(bg_recast *recast);

/* Recasts the columns of `given`, which it borrows. `targets` has an entry for each of its fields:
 * for a column, the field of `wanted` whose layout it gets, or 0 to leave it. Rows that overflow
 * the wanted offsets, indices or run ends are BARGE_INVALID_INPUT. */
barge_status bg_recast_columns(const bg_source *given, const bg_schema *wanted,
                               const uint32_t *targets, bg_recast *recast, barge_error *err);

typedef struct bg_recast_order {
    const barge_table *table; /* borrowed by the result */
    uint64_t start, count; /* of the rows, which the table has */
    const bg_schema *wanted; /* of the table's type */
    /* NULL, or for each field: it is a dictionary that keeps only the values which those rows use,
     * in the order of their first use. Its other values are not read. */
    const bool *is_pruned;
} bg_recast_order;

/* Trusts the table's offsets only where it makes a dictionary of plain values. */
barge_status bg_recast_rows(const bg_recast_order *order, bg_recast *recast, barge_error *err);

#endif
