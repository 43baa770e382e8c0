#include "client/lease.h"

#include "base/checked.h"
#include "pack/table.h"

#include <unistd.h>

/* With the lock held. CUDA IPC has no read-only mapping. */
static bg_mapping *view_of(bg_mapped_slab *slab, const bg_grant *grant, bool writable)
{
    return writable || grant->sharing == BG_SHARE_IPC ? &slab->writable : &slab->read_only;
}

/* Leaves `*mapping` alone if the slab is not yet mapped that way. */
static void find_mapping(bg_connection *connection, const bg_grant *grant, bool writable,
                         bg_mapping *mapping)
{
    pthread_mutex_lock(&connection->lock);
    bg_mapped_slab *slab = bg_map_get(&connection->holder.slabs, BG_KEY(grant->slab));
    if (slab)
        *mapping = *view_of(slab, grant, writable);
    pthread_mutex_unlock(&connection->lock);
}

/* If another thread was first, `*mapping` is closed and becomes that one's. */
static void keep_mapping(bg_connection *connection, const bg_grant *grant, bool writable,
                         bg_mapping *mapping)
{
    pthread_mutex_lock(&connection->lock);
    bg_mapped_slab *slab = bg_map_get(&connection->holder.slabs, BG_KEY(grant->slab));
    if (!slab)
        bg_map_put(&connection->holder.slabs, BG_KEY(grant->slab), slab = BG_NEW(bg_mapped_slab));
    bg_mapping *view = view_of(slab, grant, writable), spare = {0};
    *(view->base ? &spare : view) = *mapping;
    *mapping = *view;
    pthread_mutex_unlock(&connection->lock);
    bg_share_close(&spare);
}

static barge_status prepare_to_map(bg_connection *connection, const bg_device *device,
                                   barge_error *err)
{
    bg_holder_socket_unmap_retired(&connection->holder);
    if (bg_is_host(device))
        return BARGE_OK;
    /* The daemon cannot give a GPU's memory back until this process has unmapped it. */
    pthread_mutex_lock(&connection->lock);
    barge_status status = bg_holder_socket_start_thread(&connection->holder, err);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

static barge_status map_slab(bg_caller *caller, bg_device *device, const bg_grant *grant,
                             bool writable, bg_mapping *mapping, bool *try_again, barge_error *err)
{
    bg_connection *connection = caller->connection;
    BG_TRY(prepare_to_map(connection, device, err));
    bg_query query = {.type = BG_MESSAGE_MAP_SLAB, .args.target = grant->slab};
    BG_TRY(bg_query_run(caller, &query, err));
    bg_share share = query.results.share;
    bool is_ipc = grant->sharing == BG_SHARE_IPC;
    share.fd = query.reply_fd;
    barge_status status = bg_share_open(device, &share, writable || is_ipc, mapping, err);
    if (share.fd >= 0)
        close(share.fd);
    if (status == BARGE_OK)
        keep_mapping(connection, grant, writable, mapping);
    else if (is_ipc)
        connection->avoids_ipc = *try_again = true;
    return status;
}

/* Fills all of `storage` but its release. */
static barge_status reach(bg_caller *caller, const bg_grant *grant, bool writable,
                          bg_storage *storage, bool *try_again, barge_error *err)
{
    *storage = (bg_storage){.size = grant->size, .read_only = !writable};
    BG_TRY(bg_device_find(grant->uuid, &storage->device, err));
    if (!grant->size)
        return BARGE_OK;
    bg_mapping mapping = {0};
    find_mapping(caller->connection, grant, writable, &mapping);
    if (!mapping.base)
        BG_TRY(map_slab(caller, storage->device, grant, writable, &mapping, try_again, err));
    if (!bg_within(grant->offset, grant->size, mapping.size))
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon granted bytes beyond their slab");
    storage->data = mapping.base + grant->offset;
    return BARGE_OK;
}

bg_placement bg_placement_on(const bg_caller *caller, const bg_device *device)
{
    bg_placement placement = {.has_device = device != NULL,
                              .avoid_ipc = caller->connection->avoids_ipc};
    if (device)
        memcpy(placement.uuid, device->uuid, BG_UUID_SIZE);
    return placement;
}

barge_status bg_placement_for(const bg_caller *caller, barge_device device, bg_placement *placement,
                              barge_error *err)
{
    bg_device *opened = NULL;
    if (device.type != BARGE_DEVICE_ANY)
        BG_TRY(bg_device_open(device, &opened, err));
    *placement = bg_placement_on(caller, opened);
    return BARGE_OK;
}

static barge_status open_block(bg_caller *caller, bg_reader *grants, bg_leased_block *block,
                               bool *try_again, barge_error *err)
{
    bg_grant grant = bg_get_grant(grants);
    if (grants->failed || grant.size != block->wanted.size)
        return bg_fail_malformed_reply(err);
    bg_mapping before = {0};
    bg_storage storage;
    find_mapping(caller->connection, &grant, true, &before);
    BG_TRY(reach(caller, &grant, true, &storage, try_again, err));
    if (!before.base && bg_is_host(storage.device) && storage.size)
        bg_map_pages(storage.data, storage.size);
    block->data = storage.data;
    return BARGE_OK;
}

static void cancel_blocks(bg_caller *caller, const bg_leased_block *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bg_query_cancel(caller->connection, blocks[i].lease);
}

static barge_status reserve(bg_caller *caller, bg_device *device, bg_leased_block *blocks,
                            size_t count, barge_error *err)
{
    bool is_draft = blocks->is_draft && caller->connection->features & BG_LOCAL_SENDS_LEASES;
    bg_query query = {.type = is_draft ? BG_MESSAGE_RESERVE_DRAFT : BG_MESSAGE_RESERVE,
                      .id = bg_new_ids(caller, count)};
    BG_SCOPED(bg_writer_free) bg_writer wanted = BG_CHECKED_WRITER;
    for (size_t i = 0; i < count; i++) {
        blocks[i].lease = query.id + i;
        bg_put_block_request(&wanted, &blocks[i].wanted);
    }
    BG_TRY(bg_writer_check(&wanted, err));
    query.args.reserve = (bg_reserve_request){.timeout = bg_until(caller->deadline),
                                              .placement = bg_placement_on(caller, device),
                                              .blocks = bg_written(&wanted)};
    barge_status status = bg_query_make(caller, &query, err);
    bool try_again = false;
    bg_reader grants = bg_read(query.results.bytes);
    for (size_t i = 0; i < count && status == BARGE_OK; i++)
        status = open_block(caller, &grants, &blocks[i], &try_again, err);
    bg_query_free(&query);
    if (status != BARGE_OK)
        cancel_blocks(caller, blocks, count);
    return try_again && !query.args.reserve.placement.avoid_ipc
               ? reserve(caller, device, blocks, count, err)
               : status;
}

barge_status bg_lease_blocks(bg_caller *caller, bg_device *device, bg_leased_block *blocks,
                             size_t count, barge_error *err)
{
    size_t at_once = caller->connection->features & BG_LOCAL_RESERVES_MANY ? count : 1;
    for (size_t held = 0; held < count; held += at_once) {
        barge_status status = reserve(caller, device, blocks + held, at_once, err);
        if (status != BARGE_OK) {
            cancel_blocks(caller, blocks, held);
            return status;
        }
    }
    return BARGE_OK;
}

static void release_lease(void *owner)
{
    bg_lease *lease = owner;
    bg_connection *connection = lease->connection;
    if (lease->release_storage)
        lease->release_storage(lease->storage_owner);
    pthread_mutex_lock(&connection->lock);
    connection->holder.num_tables--;
    bg_framer_notify(&connection->holder.framer, BG_MESSAGE_RELEASE, lease->id);
    bg_holder_socket_flush(&connection->holder);
    pthread_mutex_unlock(&connection->lock);
    bg_connection_release(connection);
    free(lease);
}

void bg_table_attach_lease(barge_table *table, bg_connection *connection, uint64_t id)
{
    bg_lease *lease = BG_NEW(bg_lease);
    *lease = (bg_lease){.connection = bg_connection_retain(connection),
                        .id = id,
                        .release_storage = table->storage.release,
                        .storage_owner = table->storage.owner};
    table->storage.release = release_lease;
    table->storage.owner = lease;
    pthread_mutex_lock(&connection->lock);
    connection->holder.num_tables++;
    pthread_mutex_unlock(&connection->lock);
}

static barge_status open_leased(bg_caller *caller, uint64_t id, const bg_delivery *delivery,
                                bool writable, barge_table **table, bool *try_again,
                                barge_error *err)
{
    bg_storage storage;
    BG_TRY(reach(caller, &delivery->grant, writable, &storage, try_again, err));
    BG_TRY(bg_table_create(delivery->manifest, &storage, table, err));
    bg_table_attach_lease(*table, caller->connection, id);
    return BARGE_OK;
}

static barge_status open_inline(const bg_delivery *delivery, bool writable, barge_table **table,
                                barge_error *err)
{
    bg_bytes body = delivery->body;
    uint8_t *copy = aligned_alloc(BG_ALIGNMENT, bg_aligned(body.size + 1, BG_ALIGNMENT));
    if (!copy)
        return bg_fail_errno(err, "cannot copy a table");
    if (body.size)
        memcpy(copy, body.data, body.size);
    bg_storage storage = {.device = bg_host(),
                          .data = copy,
                          .size = body.size,
                          .read_only = !writable,
                          .release = free,
                          .owner = copy};
    barge_status status = bg_table_create(delivery->manifest, &storage, table, err);
    if (status != BARGE_OK)
        free(copy);
    return status;
}

barge_status bg_open_delivery(bg_caller *caller, bg_query *query, bool writable,
                              barge_table **table, bool *try_again, barge_error *err)
{
    const bg_delivery *delivery = &query->results.delivery;
    barge_status status =
        delivery->is_inline ? open_inline(delivery, writable, table, err)
                            : open_leased(caller, query->id, delivery,
                                          writable && delivery->is_private, table, try_again, err);
    if (status != BARGE_OK)
        bg_query_cancel(caller->connection, query->id);
    return status;
}

bg_lease *bg_table_lease(const barge_table *table)
{
    return table->storage.release == release_lease ? table->storage.owner : NULL;
}
