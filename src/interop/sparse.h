/* The descriptor of a sparse set, and its checks. Any thread. */
#ifndef BG_INTEROP_SPARSE_H
#define BG_INTEROP_SPARSE_H

#include "table/source.h"

#include <barge/sparse.h>

/* Checks what `sparse` says of itself. `descriptor` is untouched on failure. */
barge_status bg_sparse_encode(const barge_sparse *sparse, uint8_t descriptor[BG_DESCRIPTOR_SIZE],
                              barge_error *err);

/* Checks a sparse source's descriptor against the names, types and lengths of its arrays, and under
 * BARGE_VALIDATE_FULL their indices, for which it blocks on the device. */
barge_status bg_sparse_check(const bg_source *source, barge_validation level, barge_error *err);

#endif
