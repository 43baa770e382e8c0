#include "client/export.h"

#include "base/checked.h"
#include "wire/source.h"

#include <unistd.h>

/* Opening and closing an allocation costs the daemon about 0.3 ms. Under `auto` it packs only
 * tables that are large, and large for their number of allocations. */
#define LARGE_TABLE (64 * BG_MIB)
#define BYTES_PER_ALLOCATION (16 * BG_MIB)

typedef struct exports {
    size_t count, num_fds;
    bg_mapping allocations[BG_MAX_FRAME_FDS];
    int fds[BG_MAX_FRAME_FDS];
    bg_writer shares;
} exports;

static size_t most_allocations(const bg_source *source, barge_packer packer)
{
    if (bg_is_host(source->device) || packer == BARGE_PACKER_CLIENT)
        return 0;
    if (packer == BARGE_PACKER_DAEMON)
        return BG_MAX_FRAME_FDS;
    uint64_t size = bg_source_size_hint(source);
    return size < LARGE_TABLE ? 0 : bg_min(size / BYTES_PER_ALLOCATION, BG_MAX_FRAME_FDS);
}

static bool export_buffers(const bg_source *source, size_t limit, exports *of)
{
    for (size_t i = 0; i < source->num_buffers; i++) {
        bg_buffer buffer = source->buffers[i];
        if (!buffer.size || bg_find_allocation(of->allocations, of->count, buffer.data) < of->count)
            continue;
        const uint8_t *base;
        bg_share share;
        if (of->count == limit ||
            bg_share_export(source->device, buffer.data, &base, &share, NULL) != BARGE_OK)
            return false;
        of->allocations[of->count++] = (bg_mapping){source->device, (uint8_t *)base, share.size};
        if (share.fd >= 0)
            of->fds[of->num_fds++] = share.fd;
        bg_put_share(&of->shares, &share);
    }
    return true;
}

barge_status bg_pack_in_daemon(bg_caller *caller, const bg_source *source, barge_packer packer,
                               const bg_room_request *room, barge_validation validate,
                               uint64_t *lease, barge_error *err)
{
    size_t limit = most_allocations(source, packer);
    if (!limit)
        return BARGE_UNSUPPORTED;
    exports *of = BG_NEW(exports);
    barge_status status = BARGE_UNSUPPORTED;
    if (export_buffers(source, limit, of)) {
        bg_query query = {BG_MESSAGE_PACK, .fds = of->fds, .num_fds = of->num_fds};
        bg_put_room_request(&query.body, room);
        bg_put_raw(&query.body, source->device->uuid, BG_UUID_SIZE);
        bg_put_u8(&query.body, validate == BARGE_VALIDATE_FULL);
        bg_put_u32(&query.body, (uint32_t)of->count);
        bg_put_raw(&query.body, of->shares.data, of->shares.size);
        bg_put_source(&query.body, source, of->allocations, of->count);
        status = bg_query_make(caller, &query, err);
        *lease = query.id;
        bg_query_free(&query);
    } else {
        for (size_t i = 0; i < of->num_fds; i++)
            close(of->fds[i]);
    }
    bg_writer_free(&of->shares);
    free(of);
    return status;
}
