/* Tables that wait for peers keep to half of an arena, and one peer's to less, so that there is
 * always memory to receive and to send to the others. A table is let past those limits when it is
 * the only one. Private to the store, on the loop's thread. */
#ifndef BG_STORE_OUTBOUND_H
#define BG_STORE_OUTBOUND_H

#include "store/arena.h"

/* The outbound bytes of one destination. Its arena owns it, while it has any. */
typedef struct bg_account {
    bg_arena *arena;
    uint64_t bytes;
    bg_time moved_at; /* when a table last left for the peer */
    uint64_t queued_in; /* the arena's last round in which a large table waited for this account */
    char destination[];
} bg_account;

/* NULL if the destination is NULL, or has no outbound bytes. */
bg_account *bg_account_find(const bg_arena *arena, const char *destination);
bg_account *bg_account_charge(bg_arena *arena, const char *destination, uint64_t size);
/* Undoes one charge, and may free the account. */
void bg_account_refund(bg_account *account, uint64_t size);

/* Whether so many more bytes are within one destination's limit, and within that of them all. */
bool bg_account_allows(const bg_account *account, uint64_t size);
bool bg_outbound_allows(const bg_arena *arena, uint64_t size);

/* How much more could be taken for a peer without waiting or spilling, roughly. For any caller. */
uint64_t bg_outbound_spare(const bg_arena *arena);

#endif
