/* Comparing the values of a field of a host table, whatever their type. It trusts the offsets of
 * the table, which the pack engine has made. One thread at a time uses a set. */
#ifndef BG_PACK_VALUES_H
#define BG_PACK_VALUES_H

#include "base/memory.h"
#include "pack/table.h"

/* Private to the set. */
typedef struct bg_value_reader {
    const barge_table *table;
    bg_writer key;
    uint64_t row; /* the key, if there is no table */
    /* The steps left. Lists may share their items, so a small table can hold vast values. */
    uint64_t budget;
    const char *failure; /* NULL, or why a key could not be made */
} bg_value_reader;

/* Distinct values, each with an index. All zeros may be freed. */
typedef struct bg_value_set {
    uint32_t field;
    bg_value_reader reader, other_reader;
    struct bg_value_slot *slots;
    size_t num_slots, count;
} bg_value_set;

/* An empty set, which borrows the table. With NULL for that, a row's number is its value. */
bg_value_set bg_value_set_of(const barge_table *table, uint32_t field);
void bg_value_set_free(bg_value_set *set);

/* Makes room for so many values in all. A set also grows by itself, but needs twice the memory. */
barge_status bg_value_set_reserve(bg_value_set *set, size_t count, barge_error *err);
/* Finds the index that a row's value has. A new value gets the one that `*index` comes with. The
 * row is below UINT32_MAX. */
barge_status bg_value_set_add(bg_value_set *set, uint64_t row, uint32_t *index, barge_error *err);
/* Whether two rows have the same value. Neither need be in the set. */
bool bg_values_are_equal(bg_value_set *set, uint64_t a, uint64_t b);
/* Fails if any value so far could not be compared, so that no answer holds. */
barge_status bg_value_set_check(const bg_value_set *set, barge_error *err);

#endif
