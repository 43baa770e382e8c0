/* The inside of a barge_data: its members, and what it has borrowed from their producers. One
 * thread at a time uses it. */
#ifndef BG_INTEROP_MEMBERS_H
#define BG_INTEROP_MEMBERS_H

#include "table/source.h"

#include <barge/data.h>

/* A producer's array or tensor, which the data keeps alive. Before it is read, the work that the
 * producer queued must finish: up to `event` if there is one, or else on `stream`. */
typedef struct bg_loan {
    void (*release)(void *owner);
    void *owner;
    bg_device *device; /* that the event or the stream belongs to; NULL if there is neither */
    void *event;
    barge_stream stream;
} bg_loan;

struct barge_data {
    bool is_set; /* it came from barge_data_new */
    bg_loan *loans;
    size_t num_loans, loan_capacity;
    size_t num_member_loans; /* the loans after these are those of a member that is being added */
    bg_source *members; /* of a set: each has one column */
    size_t num_members, member_capacity;
    bg_writer metadata; /* a set's pairs, or those that a table's schema does not have yet */
    bool is_sparse;
    uint8_t descriptor[BG_DESCRIPTOR_SIZE];
    bg_source source; /* for a set, made from its members when it is asked for */
    barge_table **staged; /* members that had to be packed or moved to make `source` */
    size_t num_staged;
};

/* Takes over what `loan` owns, even on failure. */
barge_status bg_data_add_loan(barge_data *data, bg_loan loan, barge_error *err);

/* Refuses a NULL name, and data that takes no more members. */
barge_status bg_data_check_open(const barge_data *data, const char *name, barge_error *err);

/* If `status` is BARGE_OK, adds `member`. Otherwise frees it and releases its loans, so that a
 * failed call leaves the set as it was. */
barge_status bg_data_finish_member(barge_data *data, barge_status status, bg_source *member,
                                   barge_error *err);

/* Frees the source, so that the next bg_data_source joins the members anew. */
void bg_data_forget_source(barge_data *data);

#endif
