/* A client's table, described so that the daemon can pack it from the client's own allocations.
 * Any thread. */
#ifndef BG_WIRE_SOURCE_H
#define BG_WIRE_SOURCE_H

#include "device/share.h"
#include "table/source.h"

/* The index of the allocation that holds `pointer`, or `count` if none does. */
size_t bg_find_allocation(const bg_mapping *allocations, size_t count, const uint8_t *pointer);

/* Every buffer of `source` that has bytes lies in one of `allocations`. */
void bg_put_source(bg_writer *out, const bg_source *source, const bg_mapping *allocations,
                   size_t count);

/* Fills `source`, which is empty, has its device set, and is freed by the caller even on failure.
 * No buffer of the result reaches beyond its allocation. */
barge_status bg_get_source(bg_reader *in, const bg_mapping *allocations, size_t count,
                           bg_source *source, barge_error *err);

#endif
