/* Getting memory for a table. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_ROOM_H
#define BG_STORE_ROOM_H

#include "store/item.h"

typedef struct bg_need {
    bg_device *device; /* one of the store's */
    bg_sharing sharing;
    uint64_t size;
    /* The peer that the table is for, or NULL. Outbound tables keep to half of the cap, and one
     * peer's to less, so that there is always room to receive and to send to the others. A table
     * is let past those limits when it is the only one. */
    const char *destination;
    /* The asker can do without, so it is refused as soon as no room is being made for it. */
    bool is_optional;
} bg_need;

/* A pinned item if there is room at once, and else NULL. */
bg_item *bg_room_try(bg_store *store, const bg_need *need);

/* The owner zeroes it, fills the first three, and keeps it and `need.destination` valid until
 * `done` or bg_room_cancel. */
typedef struct bg_room bg_room;
struct bg_room {
    bg_need need;
    bg_time deadline;
    /* Gets a pinned item, or NULL and the reason. It never runs inside a call into this room. */
    void (*done)(bg_room *room, bg_item *item, const barge_error *error);
    /* The rest is private. */
    bg_arena *arena;
    bg_link link;
    bg_item *item;
    barge_error *error;
};

/* Grows, spills and waits as needed. What can never fit fails at once. */
void bg_room_ask(bg_store *store, bg_room *room);
/* `done` will not be called. Does nothing to a request that is not under way. */
void bg_room_cancel(bg_room *room);

/* BARGE_NO_SPACE, with the figures, if the request waits and no room is being made. */
barge_status bg_room_hindrance(const bg_room *room, barge_error *err);

/* How much more could be taken for `need.destination` without waiting or spilling, roughly. */
uint64_t bg_room_spare(const bg_store *store, const bg_need *need);

/* The item no longer counts as outbound: it has been delivered, or has left its arena. */
void bg_item_end_outbound(bg_item *item);

/* For this room: something has changed that may let a request through. */
void bg_room_wake(bg_arena *arena);

#endif
