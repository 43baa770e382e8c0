#include "client/lease.h"

#include "base/checked.h"
#include "client/hold.h"
#include "pack/table.h"

#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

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
    bg_mapped_slab *slab = bg_map_get(&connection->hold.slabs, BG_KEY(grant->slab));
    if (slab)
        *mapping = *view_of(slab, grant, writable);
    pthread_mutex_unlock(&connection->lock);
}

/* If another thread was first, `*mapping` is closed and becomes that one's. */
static void keep_mapping(bg_connection *connection, const bg_grant *grant, bool writable,
                         bg_mapping *mapping)
{
    pthread_mutex_lock(&connection->lock);
    bg_mapped_slab *slab = bg_map_get(&connection->hold.slabs, BG_KEY(grant->slab));
    if (!slab)
        bg_map_put(&connection->hold.slabs, BG_KEY(grant->slab), slab = BG_NEW(bg_mapped_slab));
    bg_mapping *view = view_of(slab, grant, writable), spare = {0};
    *(view->base ? &spare : view) = *mapping;
    *mapping = *view;
    pthread_mutex_unlock(&connection->lock);
    bg_share_close(&spare);
}

static barge_status prepare_to_map(bg_connection *connection, const bg_device *device,
                                   barge_error *err)
{
    bg_hold_unmap_retired(connection);
    if (bg_is_host(device))
        return BARGE_OK;
    /* The daemon cannot give a GPU's memory back until this process has unmapped it. */
    pthread_mutex_lock(&connection->lock);
    barge_status status = bg_hold_start_thread(connection, err);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

static barge_status map_slab(bg_caller *caller, bg_device *device, const bg_grant *grant,
                             bool writable, bg_mapping *mapping, bool *try_again, barge_error *err)
{
    bg_connection *connection = caller->connection;
    BG_TRY(prepare_to_map(connection, device, err));
    bg_query query = {BG_MESSAGE_MAP_SLAB};
    bg_put_u64(&query.body, grant->slab);
    barge_status status = bg_query_make(caller, &query, err);
    bg_share share = bg_get_share(&query.reply);
    bg_query_free(&query);
    BG_TRY(status);
    bool is_ipc = grant->sharing == BG_SHARE_IPC;
    share.fd = query.reply_fd;
    status = bg_share_open(device, &share, writable || is_ipc, mapping, err);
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
    bg_placement placement = {device != NULL, .avoid_ipc = caller->connection->avoids_ipc};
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

/* A first write to shared memory faults for each page, while this maps them in batches. A kernel
 * before 5.14 refuses it, which costs only that time. */
static void map_pages(const bg_storage *storage)
{
    uintptr_t lead = (uintptr_t)storage->data % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (bg_is_host(storage->device) && storage->size)
        madvise(storage->data - lead, lead + storage->size, MADV_POPULATE_READ);
}

static barge_status reserve_once(bg_caller *caller, const bg_room_request *request, uint64_t size,
                                 bg_reservation *reservation, bool *try_again, barge_error *err)
{
    bg_query query = {BG_MESSAGE_RESERVE};
    bg_put_room_request(&query.body, request);
    bg_put_u64(&query.body, size);
    barge_status status = bg_query_make(caller, &query, err);
    bg_grant grant = bg_get_grant(&query.reply);
    query.reply.failed |= grant.size != size;
    bg_query_free(&query);
    BG_TRY(status);
    bg_storage storage;
    bg_mapping before = {0};
    find_mapping(caller->connection, &grant, true, &before);
    status = bg_query_check(&query, err);
    if (status == BARGE_OK)
        status = reach(caller, &grant, true, &storage, try_again, err);
    if (status == BARGE_OK && !before.base)
        map_pages(&storage);
    if (status == BARGE_OK)
        *reservation = (bg_reservation){query.id, storage.device, storage.data};
    else
        bg_query_cancel(caller->connection, query.id);
    return status;
}

barge_status bg_reserve_room(bg_caller *caller, bg_device *device, uint64_t size, const char *peer,
                             bg_reservation *reservation, barge_error *err)
{
    for (;;) {
        bg_room_request request = {bg_until(caller->deadline), bg_placement_on(caller, device),
                                   peer};
        bool try_again = false;
        barge_status status = reserve_once(caller, &request, size, reservation, &try_again, err);
        if (!try_again || request.placement.avoid_ipc)
            return status;
    }
}

static void release_lease(void *owner)
{
    bg_lease *lease = owner;
    bg_connection *connection = lease->connection;
    if (lease->release_storage)
        lease->release_storage(lease->storage_owner);
    pthread_mutex_lock(&connection->lock);
    connection->hold.num_tables--;
    bg_channel_notify(&connection->hold.channel, BG_MESSAGE_RELEASE, lease->id);
    bg_hold_flush(connection);
    pthread_mutex_unlock(&connection->lock);
    bg_connection_release(connection);
    free(lease);
}

void bg_table_attach_lease(barge_table *table, bg_connection *connection, uint64_t id)
{
    bg_lease *lease = BG_NEW(bg_lease);
    *lease = (bg_lease){bg_connection_retain(connection), id, table->storage.release,
                        table->storage.owner};
    table->storage.release = release_lease;
    table->storage.owner = lease;
    pthread_mutex_lock(&connection->lock);
    connection->hold.num_tables++;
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
    bg_storage storage = {bg_host(), copy, body.size, !writable, free, copy};
    barge_status status = bg_table_create(delivery->manifest, &storage, table, err);
    if (status != BARGE_OK)
        free(copy);
    return status;
}

barge_status bg_open_delivery(bg_caller *caller, bg_query *query, bool writable,
                              barge_table **table, bool *try_again, barge_error *err)
{
    bg_delivery delivery = bg_get_delivery(&query->reply);
    *try_again = false;
    barge_status status = bg_query_check(query, err);
    if (status == BARGE_OK && delivery.is_inline)
        status = open_inline(&delivery, writable, table, err);
    else if (status == BARGE_OK)
        status = open_leased(caller, query->id, &delivery, writable && delivery.is_private, table,
                             try_again, err);
    if (status == BARGE_OK)
        (*table)->version = delivery.version;
    else
        bg_query_cancel(caller->connection, query->id);
    return status;
}

bg_lease *bg_table_lease(const barge_table *table)
{
    return table->storage.release == release_lease ? table->storage.owner : NULL;
}
