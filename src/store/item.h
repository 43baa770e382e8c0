/* A packed table in the daemon: in a slab, or spilled. Calls are on the loop's thread unless they
 * say not. */
#ifndef BG_STORE_ITEM_H
#define BG_STORE_ITEM_H

#include "pack/manifest.h"
#include "store/store.h"

/* Counted references keep it alive, and pins keep it in place. An item is made pinned; its maker
 * fills it and seals it, and from then on its content never changes. */
typedef struct bg_item {
    bg_store *store;
    bg_manifest manifest; /* once it is sealed; any thread that has a reference may read it */
    uint64_t size;
    bg_device *home; /* where it is served by default, and returns to after a spill */
    size_t references, pins;
    size_t leases; /* counted by the daemon */
    bg_block *block; /* NULL if it is empty or on disk */
    /* The rest is for this room. */
    uint64_t file, file_size;
    size_t file_readers;
    char *damage; /* why its file cannot be read */
    struct bg_account *account;
    bg_link idle;
    bool is_spilling;
    bg_list loads;
} bg_item;

/* Takes over `block`, which may be NULL. The item has one reference and no pin. */
bg_item *bg_item_create(bg_store *store, bg_device *home, uint64_t size, bg_block *block);

/* Copies `manifest`, and checks it against the item's size. */
barge_status bg_item_seal(bg_item *item, bg_bytes manifest, barge_error *err);

static inline bool bg_item_is_sealed(const bg_item *item)
{
    return item->manifest.bytes.size != 0;
}

static inline bool bg_item_is_on_disk(const bg_item *item)
{
    return item->file && !item->block;
}

/* For an item in memory. They hold while it is pinned, and any thread may then make these calls. */
static inline bg_device *bg_item_device(const bg_item *item)
{
    return item->block ? item->block->slab->mapping.device : item->home;
}

static inline uint8_t *bg_item_data(const bg_item *item)
{
    return item->block ? bg_block_data(item->block) : NULL;
}

bg_item *bg_item_retain(bg_item *item);
/* Accepts NULL. */
void bg_item_release(bg_item *item);

/* A pin is also a reference. The item is in memory. */
bg_item *bg_item_pin(bg_item *item);
/* Accepts NULL. */
void bg_item_unpin(bg_item *item);

/* For this room: puts an item on the list of those that may spill, or takes it off, and deletes a
 * file that is no longer needed. Due after any change to its pins, place or account. */
void bg_item_settle(bg_item *item);

/* Access to an item's bytes wherever they are, without bringing them into memory. */
typedef struct bg_reading bg_reading;

/* Pins an item that is in memory, and else keeps its file. The caller closes the result. */
bg_reading *bg_reading_open(bg_item *item);
/* Whether bg_item_data held the bytes when it was opened, and so still does. */
bool bg_reading_is_in_memory(const bg_reading *reading);
/* Copies to `to`, which is on `device`. It blocks; any threads, several at once. A damaged file is
 * BARGE_DATA_LOST. */
barge_status bg_reading_read(bg_reading *reading, uint64_t offset, uint64_t size, bg_device *device,
                             void *to, barge_error *err);
/* Accepts NULL. */
void bg_reading_close(bg_reading *reading);

#endif
