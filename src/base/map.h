/* A hash map from byte strings to pointers. It copies keys, borrows values and has no lock. */
#ifndef BG_BASE_MAP_H
#define BG_BASE_MAP_H

#include "base/bytes.h"

/* All zeros is an empty map. */
typedef struct bg_map {
    struct bg_map_entry **buckets;
    size_t num_buckets, count;
} bg_map;

/* NULL if the key is absent. */
void *bg_map_get(const bg_map *map, bg_bytes key);
/* Replaces any value that the key had. `value` is not NULL. */
void bg_map_put(bg_map *map, bg_bytes key, void *value);
/* The same where the input decides the keys. Fails with BARGE_NO_SPACE, and then changes nothing.
 */
barge_status bg_map_try_put(bg_map *map, bg_bytes key, void *value, barge_error *err);
/* Returns the value that it removed, or NULL. */
void *bg_map_remove(bg_map *map, bg_bytes key);
/* Empties the map, and gives each value to `release` unless that is NULL. */
void bg_map_clear(bg_map *map, void (*release)(void *value));

/* The bytes of a variable, as a key. */
#define BG_KEY(variable) bg_bytes_at(&(variable), sizeof(variable))

#endif
