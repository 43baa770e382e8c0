/* A packed table in the daemon: in a slab, or spilled. Calls are on the loop's thread unless they
 * say not. */
#ifndef BG_STORE_STORED_H
#define BG_STORE_STORED_H

#include "pack/manifest.h"
#include "store/outbound.h"
#include "store/store.h"

/* One of a table's dictionaries that takes any bytes. */
typedef struct bg_stored_dictionary {
    struct {
        uint64_t scope, field, size, checksum;
    } key;
    bg_extent extent; /* in its table */
    /* The first table that had these bytes, which is retained unless it is its own, and where they
     * are in that one's rest. */
    struct bg_stored_table *keeper;
    uint64_t kept_at;
} bg_stored_dictionary;

/* Counted references keep it alive, and pins keep it in place. A table is made pinned; its maker
 * fills it and seals it, and from then on its content never changes, but for `missing` bytes. */
typedef struct bg_stored_table {
    bg_store *store;
    bg_manifest manifest; /* once it is sealed; any thread that has a reference may read it */
    uint64_t size;
    bg_device *home; /* where it is served by default, and returns to after a spill */
    size_t references, pins;
    size_t leases;
    uint64_t missing; /* bytes at its end that its maker has yet to write. The rest may be sent */
    bg_block *block; /* NULL if it is empty, on disk or cut */
    bg_stored_dictionary *dictionaries; /* in the order of their extents, if they are compared */
    size_t num_dictionaries;
    bool is_comparing;
    /* NULL unless the dictionaries that others keep have been cut out. Then this has all else, and
     * the table gives up its own block and file. */
    struct bg_stored_table *rest;
    /* The rest is private to the store. */
    uint64_t file, file_size; /* the number of its copy on disk, or 0 */
    bool is_in_index; /* that copy is a body in the index, and not a file */
    size_t num_saved; /* entries of the index that need that copy, even while it is in memory */
    size_t file_readers;
    uint64_t records; /* see bg_stored_set_records */
    char *damage; /* why its file cannot be read */
    bg_account *account;
    bg_list departures; /* oldest first */
    bg_link idle;
    bool is_spilling, is_being_saved;
    bg_list after_writing; /* calls that are made when either has ended, or the comparing */
    bg_list loads;
} bg_stored_table;

/* Takes over `block`, which may be NULL. The table has one reference and no pin. */
bg_stored_table *bg_stored_create(bg_store *store, bg_device *home, uint64_t size, bg_block *block);

/* Copies `manifest`, and checks it against the table's size. */
barge_status bg_stored_seal(bg_stored_table *table, bg_bytes manifest, barge_error *err);

static inline bool bg_stored_is_sealed(const bg_stored_table *table)
{
    return table->manifest.bytes.size != 0;
}

/* Or cut, and so in parts that may be there. Only a bg_reading reaches its bytes. */
static inline bool bg_stored_is_on_disk(const bg_stored_table *table)
{
    return (table->file || table->rest) && !table->block;
}

/* The table that takes up this one's memory or disk, and has its rows. */
static inline bg_stored_table *bg_stored_rest(const bg_stored_table *table)
{
    return table->rest ? table->rest : (bg_stored_table *)table;
}

/* For a table in memory. They hold while it is pinned, and any thread may then make these calls. */
static inline bg_device *bg_stored_device(const bg_stored_table *table)
{
    return table->block ? table->block->slab->mapping.device : table->home;
}

static inline uint8_t *bg_stored_data(const bg_stored_table *table)
{
    return table->block ? bg_block_data(table->block) : NULL;
}

bg_stored_table *bg_stored_retain(bg_stored_table *table);
/* Accepts NULL. */
void bg_stored_release(bg_stored_table *table);

/* A pin is also a reference. The table is in memory. */
bg_stored_table *bg_stored_pin(bg_stored_table *table);
/* Accepts NULL. */
void bg_stored_unpin(bg_stored_table *table);

/* A client begins or ceases to hold one of the table's pins. */
void bg_stored_add_lease(bg_stored_table *table);
void bg_stored_remove_lease(bg_stored_table *table);

/* Its holder keeps so many bytes of records about it, such as where a group's pieces lie. They
 * count against the limit on records for as long as the table lasts. */
void bg_stored_set_records(bg_stored_table *table, uint64_t size);

/* Lists the dictionaries of a sealed table, each as its own keeper and without a checksum. They can
 * equal only those with the same `scope`. False if it has none, or they overlap or are listed
 * already. */
bool bg_stored_begin_comparing(bg_stored_table *table, uint64_t scope);
/* Meanwhile: a dictionary has the same bytes as one of the store's `dictionaries`. */
void bg_stored_set_equal(bg_stored_dictionary *dictionary, const bg_stored_dictionary *earlier);
/* The others join the store's. `rest` is retained, or NULL if the table is not cut. */
void bg_stored_end_comparing(bg_stored_table *table, bg_stored_table *rest);
/* Given where a dictionary starts in a table, gives the table to read it from, and the place there.
 * Equal ones give the same. Any thread that has a reference, unless the table is comparing. */
bg_stored_table *bg_stored_find_dictionary(bg_stored_table *table, uint64_t *offset);

/* The table no longer counts as outbound: it has been delivered, or has left its arena. */
void bg_stored_end_outbound(bg_stored_table *table);

/* One send's wait for its peers. Its owner zeroes it, and ends it before freeing it. */
typedef struct bg_departure {
    bg_link link;
    const char *peer;
} bg_departure;

/* The send waits for `peer`, which is borrowed, and for no earlier one. However many sends share a
 * table, it takes its memory once. So it counts only against the peer of the oldest. */
void bg_stored_wait_for(bg_stored_table *table, bg_departure *departure, const char *peer);
/* The send needs no peer any more, or never did. */
void bg_stored_end_departure(bg_stored_table *table, bg_departure *departure);

/* For the store alone: a spill or a durable write has ended. */
void bg_stored_wake_writers(bg_stored_table *table);

/* For the store alone: puts a table on the list of those that may spill, or takes it off, and
 * deletes a file that is no longer needed. Due after any change to its pins, place or account. */
void bg_stored_settle(bg_stored_table *table);

/* Access to a table's bytes wherever they are, without bringing them into memory. */
typedef struct bg_reading bg_reading;

/* Pins a table that is in memory, and else keeps its file. The caller closes the result. */
bg_reading *bg_reading_open(bg_stored_table *table);
/* Whether bg_stored_data held the bytes when it was opened, and so still does. */
bool bg_reading_is_in_memory(const bg_reading *reading);
/* Copies to `to`, which is on `device`. It blocks; any threads, several at once. A damaged file is
 * BARGE_DATA_LOST. */
barge_status bg_reading_read(bg_reading *reading, uint64_t offset, uint64_t size, bg_device *device,
                             void *to, barge_error *err);
/* The same for host memory, in the form that transfers and bg_table_read_selection call. */
barge_status bg_reading_read_to_host(void *reading, uint64_t offset, void *to, uint64_t size,
                                     barge_error *err);
/* Accepts NULL. */
void bg_reading_close(bg_reading *reading);

#endif
