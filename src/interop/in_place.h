/* Data that is a packed table already, and so may be sent from where it lies: a draft, or a table
 * that nobody can write. One thread at a time. */
#ifndef BG_INTEROP_IN_PLACE_H
#define BG_INTEROP_IN_PLACE_H

#include "interop/data.h"

#include <barge/draft.h>

/* Appends the manifest that packing such tensors would give, and gives its buffer's size. */
barge_status bg_lay_out_draft(const barge_member *members, size_t count, bg_writer *manifest,
                              uint64_t *size, barge_error *err);

/* Makes a draft, which the caller frees, of a table that has such a manifest. It takes a reference
 * of its own. */
barge_status bg_data_of_draft(barge_table *table, barge_data **draft, barge_error *err);

typedef struct bg_in_place {
    const barge_table *table; /* borrowed from the data */
    bool is_draft;
    bool is_still_used; /* this process may read the bytes after the send */
} bg_in_place;

/* These follow bg_data_source. The first is false if the data needs a pack. The second appends the
 * manifest of data that does not. */
bool bg_data_in_place(const barge_data *data, bg_in_place *place);
barge_status bg_data_describe_in_place(const barge_data *data, bg_writer *manifest,
                                       barge_error *err);

/* A draft lets go of its memory, and cannot be used again. Other data is left as it is. */
void bg_data_note_sent(barge_data *data);

#endif
