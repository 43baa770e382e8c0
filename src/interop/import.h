/* Describing a producer's Arrow arrays and DLPack tensors as sources, which borrow their data. No
 * data is read. On failure the source is fit only to be freed. Any thread. */
#ifndef BG_INTEROP_IMPORT_H
#define BG_INTEROP_IMPORT_H

#include "table/source.h"

#include <barge/data.h>

/* Gives an empty source its fields. With a `name`, `schema` is the one column of a table. */
barge_status bg_import_schema(const struct ArrowSchema *schema, const char *name, bg_source *source,
                              barge_error *err);

/* Appends a chunk, on the source's device. `is_column` says that the schema came with a name. */
barge_status bg_import_array(const struct ArrowArray *array, bool is_column, bg_source *source,
                             barge_error *err);

/* Makes an empty source hold the tensor as its one column. It is a table if the tensor has rows. */
barge_status bg_import_tensor(const DLTensor *tensor, const char *name, bg_source *source,
                              barge_error *err);

#endif
