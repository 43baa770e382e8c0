/* What the slicer does on a worker thread to join rows of many stored tables. Private to it.
 *
 * Each distinct dictionary is fetched once, and stands in for all that equal it. Where a field's
 * dictionaries differ and are too large to merge whole, they are pruned: each slice brings only the
 * values that its rows use. That loses their order, so a batch instead ends where an ordered
 * dictionary changes. */
#ifndef BG_STORE_JOIN_H
#define BG_STORE_JOIN_H

#include "pack/table.h"
#include "store/stored.h"

/* Rows of a stored table, or the bytes of a dictionary. */
typedef struct bg_part {
    bg_stored_table *table; /* that has them; borrowed from `whole` or from another part's */
    bg_stored_table *whole; /* the table that rows were asked of; NULL for a dictionary */
    barge_selection selection; /* from `copy` if there is one */
    barge_table *copy;
    bg_extent dictionary;
    bg_pooled *dictionary_copy;
    bool has_all_dictionaries; /* in `copy` */
    bg_reading *reading;
    const uint8_t *data; /* of `table`, while it is pinned */
} bg_part;

/* Its owner fills the first seven, with one part or more for each slice. One thread at a time uses
 * it. */
typedef struct bg_join {
    bg_schema_builder schema;
    bg_device *device;
    uint64_t budget; /* the weight of the dictionaries that may be merged whole */
    /* 0, or else it is a batch, which may leave out its last slices to keep near this. */
    uint64_t max_bytes;
    uint64_t limit; /* pruned slices that take more than this together fail */
    bg_part *parts; /* after a survey, the dictionaries come first */
    size_t num_parts;
    uint64_t merge_weight; /* after a survey: about the working memory that merging takes */
    bool *is_pruned; /* for each field; NULL if none is */
    /* The rest is private. */
    size_t first_rows; /* the first part that is no dictionary */
    uint32_t num_fields; /* that are dictionaries */
    struct bg_dictionary_use *uses; /* for each slice, one for each of those */
    uint64_t copied_bytes, loose_weight, folded_weight;
} bg_join;

/* Finds the distinct dictionaries, and decides which fields are pruned. No table's dictionaries may
 * be waiting to be compared. */
barge_status bg_join_survey(bg_join *join, barge_error *err);

static inline bool bg_part_is_empty(const bg_part *part)
{
    return part->whole ? part->selection.row_stop == part->selection.row_start
                       : !part->dictionary.size;
}

/* Copies a part, whose reading is open, to the join's device. Parts are read in order. */
barge_status bg_join_read(bg_join *join, bg_part *part, barge_error *err);

/* Fills an empty source on the join's device. Each part has a copy, is pinned or is empty. */
barge_status bg_join_describe(const bg_join *join, bg_source *source, barge_error *err);

/* Leaves the first `most` rows, and returns how many there are. */
uint64_t bg_join_keep_rows(bg_join *join, uint64_t most);

/* Frees the parts and their copies. The owner has closed their readings. */
void bg_join_free(bg_join *join);

#endif
