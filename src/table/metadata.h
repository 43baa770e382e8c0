/* Arrow's metadata: a 32-bit count of pairs, then each key and each value with a 32-bit length. No
 * bytes at all are valid too, and mean no pairs. Any thread. */
#ifndef BG_TABLE_METADATA_H
#define BG_TABLE_METADATA_H

#include "base/bytes.h"

/* Walks the pairs. `key` and `value` are those of the current one, and borrow from the metadata. */
typedef struct bg_pairs {
    bg_reader reader;
    uint32_t left;
    bg_bytes key, value;
} bg_pairs;

/* Starts before the first pair. */
bg_pairs bg_metadata_pairs(bg_bytes metadata);
/* Moves to the next pair. False after the last one, or if the metadata is malformed. */
bool bg_pairs_next(bg_pairs *pairs);
/* Moves to the next pair that has this key. */
bool bg_pairs_find(bg_pairs *pairs, const char *key);

/* Appends one pair to the metadata in a writer, which may be empty. */
void bg_metadata_add(bg_writer *metadata, const char *key, bg_bytes value);
void bg_metadata_add_pair(bg_writer *metadata, bg_bytes key, bg_bytes value);
/* Fills an empty writer with the pairs of `old`, then those of `added`. Each of the latter replaces
 * every earlier pair of its key. */
barge_status bg_metadata_merge(bg_bytes old, bg_bytes added, bg_writer *merged, barge_error *err);

#endif
