/* Reading a barge_data, in order to pack or partition it. One thread at a time. */
#ifndef BG_INTEROP_DATA_H
#define BG_INTEROP_DATA_H

#include "interop/unpack.h"

#include <barge/data.h>

/* A producer's array or tensor, which the data keeps alive. Before it is read, the work that the
 * producer queued must finish: up to `event` if there is one, or else on `stream`. */
typedef struct bg_loan {
    void (*release)(void *owner);
    void *owner;
    bg_device *device; /* that the event or the stream belongs to; NULL if there is neither */
    void *event;
    barge_stream stream;
    const DLTensor *tensor; /* if it is the whole of the member number `member` */
    size_t member;
    bool is_writable;
} bg_loan;

typedef enum bg_draft_state {
    BG_NOT_A_DRAFT,
    BG_DRAFT_OPEN,
    BG_DRAFT_ALONE, /* open, and its last wait showed that no tensor or kernel uses it any more */
    BG_DRAFT_SENT,
} bg_draft_state;

/* Only this folder and src/tree look inside. */
struct barge_data {
    bool is_set; /* it came from barge_data_new */
    bg_loan *loans;
    size_t num_loans, loan_capacity;
    size_t num_member_loans; /* the loans after these are those of a member that is being added */
    bg_source *members; /* of a set: each has one column */
    size_t num_members, member_capacity;
    bg_writer metadata; /* a set's pairs, or those that a table's schema does not have yet */
    bool is_sparse, has_tree;
    uint8_t descriptor[BG_DESCRIPTOR_SIZE];
    bg_source source; /* for a set, made from its members when it is asked for */
    barge_table **staged; /* members that had to be packed or moved to make `source` */
    size_t num_staged;
    barge_table *table; /* that it was made from, or NULL. Its only loan keeps that */
    bool has_own_metadata; /* beyond that table's */
    bg_draft_state draft;
    barge_stream draft_stream;
};

/* Waits for the producer's streams and events, and describes the data on one device. `*source`
 * lasts until `data` is changed or freed, or this is called on it again. */
barge_status bg_data_source(barge_data *data, const bg_source **source, barge_error *err);

/* Only waits for them. */
barge_status bg_data_wait(const barge_data *data, barge_error *err);

/* If `status` is BARGE_OK, adds `member`. Otherwise frees it and releases its loans, so that a
 * failed call leaves the set as it was. */
barge_status bg_data_finish_member(barge_data *data, barge_status status, bg_source *member,
                                   barge_error *err);

/* Refuses all but a draft that has not been sent. */
barge_status bg_check_draft(const barge_data *draft, barge_error *err);

/* Frees the source, so that the next bg_data_source joins the members anew. */
void bg_data_forget_source(barge_data *data);

/* Takes over the description in `source`, which is left empty, and borrows its buffers. The caller
 * frees the data, here and below. */
barge_data *bg_data_of_source(bg_source *source);
/* A table of that schema with no rows. */
barge_status bg_data_without_rows(const struct ArrowSchema *schema, barge_data **data,
                                  barge_error *err);
/* As barge_data_from_arrow_stream. After each batch, `check` sees all so far and may refuse. */
typedef barge_status bg_batches_check(void *arg, const bg_source *so_far, barge_error *err);
barge_status bg_data_from_checked_stream(struct ArrowArrayStream *stream, bg_batches_check *check,
                                         void *arg, barge_data **data, barge_error *err);
/* Exports a table as one batch of an Arrow stream, in host memory. The caller releases it. */
barge_status bg_table_to_arrow_batch(barge_table *table, struct ArrowArray *batch,
                                     barge_error *err);
/* Turns what a call on `stream` returned into a status. */
barge_status bg_check_arrow_stream(struct ArrowArrayStream *stream, int code, barge_error *err);

/* barge_data_free, for BG_SCOPED. */
static inline void bg_data_free_at(barge_data **data)
{
    barge_data_free(*data);
}

#endif
