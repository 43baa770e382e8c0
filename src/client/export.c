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

static bool export_buffers(const bg_source *source, size_t limit, exports *exported,
                           bg_writer *shares)
{
    for (size_t i = 0; i < source->num_buffers; i++) {
        bg_buffer buffer = source->buffers[i];
        if (!buffer.size || bg_find_allocation(exported->allocations, exported->count,
                                               buffer.data) < exported->count)
            continue;
        const uint8_t *base;
        bg_share share;
        if (exported->count == limit ||
            bg_share_export(source->device, buffer.data, &base, &share, NULL) != BARGE_OK)
            return false;
        exported->allocations[exported->count++] =
            (bg_mapping){.device = source->device, .base = (uint8_t *)base, .size = share.size};
        if (share.fd >= 0)
            exported->fds[exported->num_fds++] = share.fd;
        bg_put_share(shares, &share);
    }
    return true;
}

barge_status bg_pack_in_daemon(bg_caller *caller, const bg_source *source, barge_packer packer,
                               bg_pack_request request, uint64_t *lease, barge_error *err)
{
    size_t limit = most_allocations(source, packer);
    if (!limit)
        return BARGE_UNSUPPORTED;
    BG_SCOPED(bg_free_at) exports *exported = BG_NEW(exports);
    BG_SCOPED(bg_writer_free) bg_writer shares = {0}, description = BG_CHECKED_WRITER;
    barge_status status = BARGE_UNSUPPORTED;
    if (export_buffers(source, limit, exported, &shares)) {
        bg_put_source(&description, source, exported->allocations, exported->count);
        status = bg_writer_check(&description, err);
    }
    if (status != BARGE_OK) {
        BG_EACH (fd, exported->fds, exported->num_fds)
            close(*fd);
        return status;
    }
    memcpy(request.source_uuid, source->device->uuid, BG_UUID_SIZE);
    request.num_shares = (uint32_t)exported->count;
    request.shares = bg_written(&shares);
    request.source = bg_written(&description);
    *lease = bg_new_ids(caller, 1);
    bg_query query = {.type = BG_MESSAGE_PACK,
                      .id = *lease,
                      .args.pack = request,
                      .fds = exported->fds,
                      .num_fds = exported->num_fds};
    return bg_query_run(caller, &query, err);
}
