/* Frames from a client to its daemon through shared memory, which saves a write and a read for
 * each. Both ends use it, one thread at a time at each. The reader trusts nothing in the memory. */
#ifndef BG_IPC_RING_H
#define BG_IPC_RING_H

#include "ipc/framer.h"

/* All zeros is no ring: it has no room and no frames. */
typedef struct bg_ring {
    bg_mapping mapping;
    uint64_t position; /* all that this end has written or taken */
    bg_writer frame; /* the reader's copy of the last one */
} bg_ring;

/* The reader makes it, and closes `*fd` once it has passed it on. */
barge_status bg_ring_create(bg_ring *ring, int *fd, barge_error *err);
/* The writer's end. `fd` is only borrowed. */
barge_status bg_ring_open(bg_ring *ring, int fd, barge_error *err);
/* Leaves all zeros. */
void bg_ring_free(bg_ring *ring);

static inline bool bg_ring_exists(const bg_ring *ring)
{
    return ring->mapping.base != NULL;
}

/* False, with nothing written, if there is no room or the ring is sealed. */
bool bg_ring_put(bg_ring *ring, uint16_t type, uint64_t id, bg_bytes payload);
/* Due after a put. True once for each time that the reader has gone to sleep, and must be woken. */
bool bg_ring_take_sleeper(bg_ring *ring);
bool bg_ring_is_sealed(const bg_ring *ring);

/* The position after the last frame that has been put. */
uint64_t bg_ring_end(const bg_ring *ring);
/* Takes the next frame, which lies before `end` and lasts until the next take. False if it is
 * malformed. */
bool bg_ring_take(bg_ring *ring, uint64_t end, bg_frame *frame);
/* Asks to be woken after the next put. False if there are frames to take first. */
bool bg_ring_sleep(bg_ring *ring);
/* Every later put fails, so the writer knows exactly which frames the reader has yet to take. */
void bg_ring_seal(bg_ring *ring);

#endif
