/* The one step that makes a table visible, whether it was sent here or received. It applies the
 * label: the name's depth, the version, the expiry, and the disk for a durable table. Every call
 * and callback is on the loop's thread. */
#ifndef BG_STORE_PUBLISH_H
#define BG_STORE_PUBLISH_H

#include "store/names.h"

/* The owner zeroes it and fills the public part. It keeps it, and all that it points to, valid from
 * bg_publication_start until `done` or bg_publication_cancel. It can then be started again. */
typedef struct bg_publication bg_publication;
struct bg_publication {
    bg_table_label label;
    const char *sender;
    bool is_local; /* nothing else keeps it behind this node's earlier sends */
    /* After a wait: the name has a place for it. Never inside a call into the store. */
    void (*admitted)(bg_publication *publication);
    /* The table has `version`, or was refused with `error`. */
    void (*done)(bg_publication *publication, uint64_t version, const barge_error *error);
    /* The rest is private. */
    bg_store *store;
    bg_name *name;
    bg_link link;
    bool has_place;
};

/* Refuses a label that this node cannot honour. */
barge_status bg_publication_check(const bg_store *store, const bg_table_label *label,
                                  barge_error *err);

/* Returns true if the name has a place for it now. Otherwise `admitted` follows. */
bool bg_publication_start(bg_store *store, bg_names *names, bg_publication *publication);
/* BARGE_TIMEOUT, with the figures, while it waits for a place. */
barge_status bg_publication_hindrance(const bg_publication *publication, barge_error *err);
/* Before bg_publish. Does nothing to one that has not started, or that has ended. */
void bg_publication_cancel(bg_publication *publication);

/* Once it has its place: publishes a sealed table, which it borrows for the call. Returns false if
 * `done` has been called already. Otherwise that follows when the disk allows. A name's tables
 * become visible in the order of these calls. */
bool bg_publish(bg_publication *publication, bg_stored_table *table);

#endif
