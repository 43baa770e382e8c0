/* What a stream adds to the metadata of its tables. docs/streams.md is its specification. Any
 * thread. */
#ifndef BG_STREAM_STAMP_H
#define BG_STREAM_STAMP_H

#include "base/text.h"
#include "pack/table.h"

#define BG_PRODUCER_ID_SIZE 33

typedef enum bg_stamp_kind {
    BG_STAMP_NONE, /* the table came from a plain send */
    BG_STAMP_OPENING,
    BG_STAMP_BATCH,
    BG_STAMP_END,
} bg_stamp_kind;

typedef struct bg_stamp {
    bg_stamp_kind kind;
    char producer[BG_PRODUCER_ID_SIZE];
    char node[256]; /* whose daemon knows whether the producer lives; or "" */
    bool wants_receipt; /* of a batch, which then has no count */
    uint64_t count; /* the batches that its producer sent before it */
    bg_bytes failure; /* of an end; empty if it is a good one */
} bg_stamp;

/* `stamp->failure` borrows from the table. */
barge_status bg_stamp_read(const barge_table *table, bg_stamp *stamp, barge_error *err);
/* Gives `source` the table metadata `own`, less any stamp that it has, and then `stamp`. */
barge_status bg_stamp_apply(const bg_stamp *stamp, bg_bytes own, bg_source *source,
                            barge_error *err);
/* The same buffer without the stamp. The caller releases `*bare`. */
barge_status bg_stamp_remove(barge_table *table, barge_table **bare, barge_error *err);

/* The name, on the consumer's node, whose version counts the tables taken from a producer. */
bg_short_text bg_receipts_name(const char *producer);

/* Makes an empty `first` a copy of `schema`. Otherwise refuses a schema with other columns. */
barge_status bg_hold_to_schema(bg_schema_builder *first, const bg_schema *schema, barge_error *err);

#endif
