/* Giving a stored table a copy on disk: a body in the index if it is small, and else a file. Calls
 * and callbacks are on the loop's thread unless they say not. */
#ifndef BG_STORE_WRITE_H
#define BG_STORE_WRITE_H

#include "store/stored.h"

/* Whether `spill_limit` allows a copy. */
bool bg_disk_has_space(const bg_stored_table *table);
/* The same once the tables that are being deleted have gone. */
bool bg_disk_will_have_space(const bg_stored_table *table);

/* The owner zeroes it, fills the first three, and keeps it and its table valid until `done`. */
typedef struct bg_write bg_write;
struct bg_write {
    bg_stored_table *table; /* its bytes stay in memory meanwhile, unless it has a copy already */
    bool is_durable; /* the copy will outlast a power cut once the index has next been synced */
    /* Never inside a call into the store. After success the table has its `file`. */
    void (*done)(bg_write *write, const barge_error *error);
    /* The rest is private. */
    uint64_t file, file_size; /* of a new copy */
    bg_change change;
    bg_job job;
    barge_error error;
};

void bg_write_start(bg_write *write);

/* The parts of that, for a daemon that is stopping. The table is in memory and stays there. The
 * last blocks, and is for any thread. */
bool bg_belongs_in_index(const bg_stored_table *table);
bg_change bg_add_body(const bg_stored_table *table, uint64_t file);
barge_status bg_write_file(const bg_stored_table *table, uint64_t file, bool is_durable,
                           barge_error *err);

#endif
