/* The inside of a barge_data, for this room. One thread at a time uses it. */
#ifndef BG_INTEROP_MEMBERS_H
#define BG_INTEROP_MEMBERS_H

#include "interop/data.h"

/* Something of the producer's that the data keeps alive, and perhaps waits for. */
typedef struct bg_loan {
    void (*release)(void *owner);
    void *owner;
    bg_device *device; /* that the event or the stream belongs to; NULL if there is neither */
    void *event;
    barge_stream stream;
} bg_loan;

struct barge_data {
    bool is_set; /* it came from barge_data_new */
    bg_loan *holds;
    size_t num_holds, hold_capacity;
    bg_source *members; /* of a set: each has one column */
    size_t num_members, member_capacity;
    bg_writer metadata; /* a set's pairs, or those that a table's schema does not have yet */
    bool is_sparse;
    uint8_t descriptor[BG_DESCRIPTOR_SIZE];
    bg_source source; /* for a set, made from its members when it is asked for */
    barge_table **staged; /* members that had to be packed or moved to make `source` */
    size_t num_staged;
};

/* Takes over what `hold` owns, even on failure. */
barge_status bg_data_hold(barge_data *data, bg_loan hold, barge_error *err);

/* Refuses a NULL name, and data that takes no more members. */
barge_status bg_data_check_open(const barge_data *data, const char *name, barge_error *err);

/* If `status` is BARGE_OK, adds `member`. Otherwise frees it, and releases the holds from
 * `first_hold` on, so that a failed call leaves the set as it was. */
barge_status bg_data_finish_member(barge_data *data, barge_status status, bg_source *member,
                                   size_t first_hold, barge_error *err);

#endif
