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

static inline bg_extent bg_column_extent(const barge_table *table, uint32_t field, uint32_t slot)
{
    return table->manifest.extents[table->manifest.nodes[field].first_extent + slot];
}

/* NULL if the buffer is empty. */
static inline uint8_t *bg_column_buffer(const barge_table *table, uint32_t field, uint32_t slot)
{
    bg_extent extent = bg_column_extent(table, field, slot);
    return extent.size ? table->storage.data + extent.offset : NULL;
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

/* Appends the fields and the arrays of a column to `source`, which borrows its buffers. The column
 * keeps its name if `name` is NULL. */
barge_status bg_source_add_column(bg_source *source, const barge_table *table, uint32_t field,
                                  const char *name, barge_error *err);

/* Exports a block, which it takes over, as a vector (in export_dlpack.c). The caller runs its
 * deleter. */
DLManagedTensorVersioned *bg_pooled_to_dlpack(bg_pooled *block, DLDataType dtype, uint64_t length);

/* Fails with BARGE_UNSUPPORTED and "column PATH: it is TYPE, WHY". */
barge_status bg_column_unsupported(const barge_table *table, uint32_t field, const char *why,
                                   barge_error *err);

#endif
