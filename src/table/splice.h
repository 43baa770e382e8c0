/* Taking some columns out of a source, and putting others in their place. The results borrow their
 * data, and the caller frees them even after a failure. Any thread. */
#ifndef BG_TABLE_SPLICE_H
#define BG_TABLE_SPLICE_H

#include "table/source.h"

/* Fills an empty source with some of the top-level columns of `source`, given by field. */
barge_status bg_source_take_columns(const bg_source *source, const uint32_t *columns, size_t count,
                                    bg_source *part, barge_error *err);

/* If so, the root's bitmap ties the columns to its offset, and none can be replaced alone. */
bool bg_source_has_null_rows(const bg_source *source);

/* Fills an empty source with `source`, but for `columns`, which ascend. For those it takes the
 * columns of `stand_ins`, which has all the rows in one chunk. */
barge_status bg_source_splice(const bg_source *source, const uint32_t *columns, size_t count,
                              const bg_source *stand_ins, bg_source *spliced, barge_error *err);

#endif
