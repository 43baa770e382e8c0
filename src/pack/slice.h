/* Reading only what a selection needs of a packed table that is out of direct reach: on disk, on
 * another device, or in the daemon. Any thread; the call blocks while `read` does. */
#ifndef BG_PACK_SLICE_H
#define BG_PACK_SLICE_H

#include "pack/table.h"

/* Copies bytes of the table's buffer to host memory. */
typedef barge_status bg_read_bytes(void *arg, uint64_t offset, void *to, uint64_t size,
                                   barge_error *err);

/* Makes a host table with the shape of the whole, in which only the selected rows and columns hold
 * their values. It is fit only for packing that selection from. The caller releases `*table`. */
barge_status bg_table_read_selection(bg_bytes manifest, const barge_selection *selection,
                                     bg_read_bytes *read, void *arg, barge_table **table,
                                     barge_error *err);
/* The same for some rows, and of each dictionary only the values that they use. */
barge_status bg_table_read_used(bg_bytes manifest, uint64_t start, uint64_t stop,
                                bg_read_bytes *read, void *arg, barge_table **table,
                                barge_error *err);

#endif
