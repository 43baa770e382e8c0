#include "ipc/ring.h"

#include "base/checked.h"

#include <stdatomic.h>
#include <unistd.h>

#define CAPACITY (256 * BG_KIB)
#define SEALED ((uint64_t)1 << 63)

typedef struct shared {
    _Alignas(128) _Atomic uint64_t written; /* and SEALED */
    _Alignas(128) _Atomic uint64_t taken;
    _Alignas(128) _Atomic uint32_t is_asleep;
    _Alignas(4096) uint8_t bytes[CAPACITY];
} shared;

static shared *shared_of(const bg_ring *ring)
{
    return (shared *)ring->mapping.base;
}

barge_status bg_ring_open(bg_ring *ring, int fd, barge_error *err)
{
    bg_share share = {.sharing = BG_SHARE_DESCRIPTOR, .fd = fd, .size = sizeof(shared)};
    return bg_share_open(bg_host(), &share, true, &ring->mapping, err);
}

barge_status bg_ring_create(bg_ring *ring, int *fd, barge_error *err)
{
    BG_TRY(bg_memfd_create("barge-ring", sizeof(shared), fd, err));
    barge_status status = bg_ring_open(ring, *fd, err);
    if (status == BARGE_OK)
        bg_ring_sleep(ring);
    else
        close(*fd);
    return status;
}

void bg_ring_free(bg_ring *ring)
{
    bg_share_close(&ring->mapping);
    bg_writer_free(&ring->frame);
    *ring = (bg_ring){0};
}

static void copy_in(shared *to, uint64_t position, const void *bytes, size_t size)
{
    size_t at = position % CAPACITY, first = bg_min(size, CAPACITY - at);
    memcpy(to->bytes + at, bytes, first);
    memcpy(to->bytes, (const uint8_t *)bytes + first, size - first);
}

static void copy_out(const shared *from, uint64_t position, void *bytes, size_t size)
{
    size_t at = position % CAPACITY, first = bg_min(size, CAPACITY - at);
    memcpy(bytes, from->bytes + at, first);
    memcpy((uint8_t *)bytes + first, from->bytes, size - first);
}

bool bg_ring_put(bg_ring *ring, uint16_t type, uint64_t id, bg_bytes payload)
{
    shared *to = shared_of(ring);
    bg_frame_header header = {.size = (uint32_t)payload.size, .type = type, .id = id};
    uint64_t start = ring->position, end = start + sizeof header + payload.size;
    if (!to || end - atomic_load(&to->taken) > CAPACITY)
        return false;
    copy_in(to, start, &header, sizeof header);
    if (payload.size)
        copy_in(to, start + sizeof header, payload.data, payload.size);
    if (!atomic_compare_exchange_strong(&to->written, &start, end))
        return false;
    ring->position = end;
    return true;
}

bool bg_ring_take_sleeper(bg_ring *ring)
{
    _Atomic uint32_t *is_asleep = &shared_of(ring)->is_asleep;
    return atomic_load(is_asleep) && atomic_exchange(is_asleep, 0);
}

bool bg_ring_is_sealed(const bg_ring *ring)
{
    return atomic_load(&shared_of(ring)->written) & SEALED;
}

uint64_t bg_ring_end(const bg_ring *ring)
{
    return bg_ring_exists(ring) ? atomic_load(&shared_of(ring)->written) & ~SEALED : 0;
}

bool bg_ring_take(bg_ring *ring, uint64_t end, bg_frame *frame)
{
    shared *from = shared_of(ring);
    bg_frame_header header;
    uint64_t left = end - ring->position;
    if (left > CAPACITY || left < sizeof header)
        return false;
    copy_out(from, ring->position, &header, sizeof header);
    if (header.size > left - sizeof header || header.num_fds)
        return false;
    /* The writer could change the bytes between their check and their use, so they are copied. */
    ring->frame.size = 0;
    uint8_t *payload = bg_put_space(&ring->frame, header.size + 1);
    copy_out(from, ring->position + sizeof header, payload, header.size);
    ring->position += sizeof header + header.size;
    atomic_store_explicit(&from->taken, ring->position, memory_order_release);
    *frame = (bg_frame){
        .type = header.type, .id = header.id, .payload = bg_bytes_at(payload, header.size)};
    return true;
}

/* The writer publishes and then looks at the flag; the reader sets the flag and then looks for
 * frames. So at least one of them sees the other. */
bool bg_ring_sleep(bg_ring *ring)
{
    if (bg_ring_exists(ring) && bg_ring_end(ring) == ring->position)
        atomic_store(&shared_of(ring)->is_asleep, 1);
    return bg_ring_end(ring) == ring->position;
}

void bg_ring_seal(bg_ring *ring)
{
    if (bg_ring_exists(ring))
        atomic_fetch_or(&shared_of(ring)->written, SEALED);
}
