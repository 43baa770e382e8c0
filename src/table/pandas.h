/* The row labels that pandas keeps in a table's metadata: a range, which holds only as long as the
 * rows keep their positions. Any thread. */
#ifndef BG_TABLE_PANDAS_H
#define BG_TABLE_PANDAS_H

#include "table/schema.h"

/* The int64 column in which pandas looks for labels that are not a range. */
#define BG_LABEL_COLUMN "__index_level_0__"

/* Borrows from the schema. */
typedef struct bg_label_range {
    int64_t start, step;
    uint64_t count; /* UINT64_MAX if the range is malformed */
    bg_bytes json; /* the whole value of the key "pandas" */
    bg_bytes index, name; /* the parts of it that list the index's levels, and that name this one */
} bg_label_range;

/* False if the schema's metadata has no range. */
bool bg_label_range_find(const bg_schema *schema, bg_label_range *range);

/* False for a malformed range, and for pandas' default: 0, 1, 2 and so on, without a name. */
bool bg_label_range_has_meaning(const bg_label_range *range);

static inline int64_t bg_label_at(const bg_label_range *range, uint64_t row)
{
    return (int64_t)((uint64_t)range->start + row * (uint64_t)range->step);
}

/* Each appends to `metadata` the pair that replaces the range's. It has the labels of `count` rows
 * from `first` on, which must lie in the range; or no labels; or those in BG_LABEL_COLUMN.
 * `metadata` is a checked writer, and fails if memory runs out. */
void bg_pandas_put_rows(const bg_label_range *range, uint64_t first, uint64_t count,
                        bg_writer *metadata);
void bg_pandas_put_unlabelled(const bg_label_range *range, bg_writer *metadata);
void bg_pandas_put_column(const bg_label_range *range, bg_writer *metadata);

#endif
