/* Keeping pandas' row labels through a partition. Labels that are a range in the metadata cannot
 * follow their rows, so they become a column, or go. Any thread. */
#ifndef BG_PARTITION_LABELS_H
#define BG_PARTITION_LABELS_H

#include "table/source.h"

/* All zeros holds nothing. */
typedef struct bg_labelled {
    bg_source source;
    bg_pooled *labels; /* on the source's device */
} bg_labelled;

/* Whether the schema ends with the column that bg_label_rows adds. */
bool bg_has_label_column(const bg_schema *schema);

/* Whether the source has a range of labels that is more than the rows' positions. A source with no
 * chunk stands for any number of rows. */
bool bg_has_own_labels(const bg_source *source);

/* Points `*source` at the same table without a range. With `as_column`, it gets a last column of
 * the labels that pandas would show, unless it has a column of that name. The result borrows the
 * data, and may live in `made`, which starts as zeros and which the caller frees even after a
 * failure. */
barge_status bg_label_rows(const bg_source **source, bool as_column, bg_labelled *made,
                           barge_error *err);
void bg_labelled_free(bg_labelled *made);

#endif
