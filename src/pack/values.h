/* Comparing the values of a packed column on the host. One thread at a time uses a reader. */
#ifndef BG_PACK_VALUES_H
#define BG_PACK_VALUES_H

#include "pack/table.h"

/* All zeros, with a table, is a new reader, whose `key` the caller frees. It borrows the table and
 * trusts its offsets, so that must come from the pack engine. */
typedef struct bg_value_reader {
    const barge_table *table;
    bg_writer key;
    /* The steps left. Lists may share their items, so a small table can hold vast values. */
    uint64_t budget;
    const char *failure; /* NULL, or why a key could not be made */
} bg_value_reader;

/* Bytes that are the same for equal values of the table's first column, and only for those. A null
 * has a NULL key. They last until the next call. */
bg_bytes bg_value_key(bg_value_reader *reader, uint64_t row);

#endif
