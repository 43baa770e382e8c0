/* Names, each with its numbered sequence of tables. Every call and callback is on the loop's
 * thread. */
#ifndef BG_STORE_NAMES_H
#define BG_STORE_NAMES_H

#include "store/stored.h"
#include "wire/label.h"

/* All zeros is an empty set. */
typedef struct bg_names {
    bg_map by_text;
    bg_map by_version; /* entries, by their name's address and their version */
    bg_list filled; /* names that have tables */
    bg_list vacant; /* unused names, kept for a while so that their versions go on rising */
    size_t num_tables;
    uint64_t num_expired;
    bg_map deliveries; /* the versions of durable sends that earlier lives took; see publish.c */
} bg_names;

typedef struct bg_name {
    bg_names *names;
    bg_link link;
    uint64_t last_version;
    bg_list entries, unclaimed; /* oldest first */
    bg_list readers, takers;
    struct bg_arrivals *arrivals; /* tables on their way in, or NULL; see publish.c */
    bg_call *has_space; /* is made whenever a table goes, if it is set */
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
    bg_link link, in_unclaimed;
    uint64_t version;
    bg_stored_table *table;
    bg_claim claim;
    uint64_t id; /* in the index, or 0 if a crash would lose it */
    bool is_durable;
    bool keeps_file; /* it counts among its table's `num_saved` */
    bool is_marked_by_client;
    uint32_t mark; /* its slot while it is offered, or BG_NO_MARK */
    uint64_t arrived_at, expires_at; /* by bg_wall_clock; the second is 0 for never */
    bg_timer expiry;
    char sender[];
} bg_entry;

/* NULL if the name is unknown. The result lasts until the set next changes. */
bg_name *bg_names_find(const bg_names *names, const char *name);

/* Nanoseconds since 1970, for what must outlast the machine's own uptime. */
uint64_t bg_wall_clock(void);

/* For store/publish.c and store/saved.c. A name that is added or changed must then be filed, which
 * may free others. The last call appends a table to its name, with a reference of its own, and
 * wakes those who wait for it. Its version is above the name's last. `id` is as in bg_entry. */
bg_name *bg_names_add(bg_names *names, const char *text);
void bg_name_file(bg_name *name);
void bg_name_append(bg_name *name, const bg_saved_entry *record, uint64_t id,
                    bg_stored_table *table);

/* Drops one version, or all for 0, and returns how many went. */
uint64_t bg_names_drop(bg_names *names, const char *name, uint64_t version);

/* Lets the loop end: no table expires any more. */
void bg_names_stop(bg_names *names);
/* No claim, watch or publication is left. The index keeps its entries. */
void bg_names_clear(bg_names *names);

/* These accept a NULL name, and give NULL if there is no such entry. Version 0 is the newest that
 * is not claimed exclusively. */
bg_entry *bg_name_entry(const bg_name *name, uint64_t version);
bg_entry *bg_name_oldest_unclaimed(const bg_name *name);

void bg_entry_claim(bg_entry *entry, bg_claim claim);
/* Before a table that is claimed exclusively goes to its client. If the table is in the index, it
 * gets a mark (see ipc/marks.h), which is returned if the client can set it. */
bg_offered_mark bg_entry_offer(bg_entry *entry, bool client_marks);
/* Each ends a claim. The first gives the entry back to its name, unless its client has marked it as
 * taken. The second removes it. */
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
