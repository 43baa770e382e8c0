/* Names, each with its numbered sequence of tables. Every call and callback is on the loop's
 * thread. */
#ifndef BG_STORE_NAMES_H
#define BG_STORE_NAMES_H

#include "store/stored.h"
#include "wire/label.h"

/* All zeros is an empty set. */
typedef struct bg_names {
    bg_map by_text;
    bg_list filled; /* names that have tables */
    bg_list vacant; /* unused names, kept for a while so that their versions go on rising */
    size_t num_tables;
} bg_names;

typedef struct bg_name {
    bg_names *names;
    bg_link link;
    uint64_t last_version;
    bg_list entries; /* oldest first */
    bg_list readers, takers;
    char text[];
} bg_name;

typedef enum bg_claim {
    BG_UNCLAIMED,
    BG_CLAIM_SHARED, /* received, and waiting for its acknowledgement */
    BG_CLAIM_EXCLUSIVE, /* on its way to a receiver that may write it, so nobody else sees it */
} bg_claim;

/* Its name owns it; but while it is claimed, it lasts until the claim ends. */
typedef struct bg_entry {
    bg_name *name; /* NULL once it has been dropped */
    bg_link link;
    uint64_t version;
    bg_stored_table *table;
    bg_claim claim;
    char sender[];
} bg_entry;

/* NULL if the name is unknown. The result lasts until the set next changes. */
bg_name *bg_names_find(const bg_names *names, const char *name);

/* The one step that makes a table visible, whether it was sent here, received or restored. Appends
 * it to the label's name, with a reference of its own, and wakes those who wait for it. Returns its
 * version: the next one, or `version` if that is higher. */
uint64_t bg_publish(bg_names *names, const bg_table_label *label, bg_stored_table *table,
                    const char *sender, uint64_t version);

/* Drops one version, or all for 0, and returns how many went. */
uint64_t bg_names_drop(bg_names *names, const char *name, uint64_t version);

/* No claim or watch is left. */
void bg_names_clear(bg_names *names);

/* These accept a NULL name, and give NULL if there is no such entry. Version 0 is the newest that
 * is not claimed exclusively. */
bg_entry *bg_name_entry(const bg_name *name, uint64_t version);
bg_entry *bg_name_oldest_unclaimed(const bg_name *name);

void bg_entry_claim(bg_entry *entry, bg_claim claim);
/* Each ends a claim: the first gives the entry back to its name, and the second removes it. */
void bg_entry_unclaim(bg_entry *entry);
void bg_entry_consume(bg_entry *entry);

/* Its owner zeroes it, and stops it before freeing it. */
typedef struct bg_watch bg_watch;
struct bg_watch {
    /* Called when there may be something new to find. A reader may stop this watch, and changes
     * nothing else. A taker must stop it, and may claim an entry and give it back. */
    void (*changed)(bg_watch *watch);
    bg_name *name;
    bg_link link;
};

/* A taker is told, in its turn, only while an entry is unclaimed. */
void bg_watch_start(bg_names *names, const char *name, bool is_taker, bg_watch *watch);
/* Does nothing to a watch that is stopped. */
void bg_watch_stop(bg_watch *watch);

#endif
