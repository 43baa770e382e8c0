/* The SQLite database that lists the saved tables, and holds the small ones. docs/operating.md
 * describes it. Every call but the first blocks on the disk. Any threads; they take turns. */
#ifndef BG_STORE_INDEX_H
#define BG_STORE_INDEX_H

#include "base/list.h"
#include "file/file.h"
#include "ipc/marks.h"

#define BG_INDEX_NAME "index.sqlite"

typedef struct bg_index bg_index;

/* The file is made by the first change. Borrows `marks`. The caller closes the result. */
bg_index *bg_index_create(const char *folder, bg_marks_file *marks);
/* Deletes a database that has no entry and no delivery if `may_delete`. Returns whether the folder
 * is left without one. */
bool bg_index_close(bg_index *index, bool may_delete);

/* Opens the file if there is one, and refuses it if it is damaged or has lost commits. */
barge_status bg_index_check(bg_index *index, barge_error *err);

typedef enum bg_change_kind {
    BG_CHANGE_NOTHING, /* it only waits for the changes before it */
    BG_CHANGE_ADD_BODY,
    BG_CHANGE_REMOVE_BODY,
    BG_CHANGE_ADD_ENTRY,
    BG_CHANGE_REMOVE_ENTRY,
} bg_change_kind;

/* A delivery's key ends with a serial number and an incarnation. What precedes is its sender. */
#define BG_DELIVERY_KEY_END 16

/* It borrows all that it points to. */
typedef struct bg_change bg_change;
struct bg_change {
    bg_link link;
    bg_change_kind kind;
    uint64_t key; /* a body's number, or an entry's id */
    bg_file_contents body;
    bg_bytes record; /* of an entry */
    /* With an entry, unless they are empty: the key of the send that brought it, and the key below
     * which that sender's deliveries can be forgotten. */
    bg_bytes delivery, oldest_delivery;
    uint64_t version;
    void (*done)(bg_change *change, const barge_error *error); /* see store/changes.h */
};

static inline bool bg_changes_entry(const bg_change *change)
{
    return change->kind >= BG_CHANGE_ADD_ENTRY;
}

/* Makes all of the changes or none. If one concerns an entry, they and all earlier ones are on the
 * disk when it returns. A full disk is BARGE_NO_SPACE. */
barge_status bg_index_apply(bg_index *index, const bg_list *changes, barge_error *err);

typedef enum bg_index_part {
    BG_INDEX_ENTRIES, /* an id and its record, in the order of the ids */
    BG_INDEX_BODIES, /* a number and its manifest */
    BG_INDEX_DELIVERIES, /* a version and its key */
} bg_index_part;

/* Calls `visit` for each row. `bytes` is borrowed, and `visit` makes no call on the index. */
barge_status bg_index_read(bg_index *index, bg_index_part part,
                           void (*visit)(void *arg, uint64_t number, bg_bytes bytes), void *arg,
                           barge_error *err);

/* Fills `to` with a body that has this manifest and size. Damage is BARGE_DATA_LOST. */
barge_status bg_index_read_body(bg_index *index, uint64_t number, bg_bytes manifest, void *to,
                                uint64_t size, barge_error *err);

#endif
