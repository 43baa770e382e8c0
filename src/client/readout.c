#include "client/readout.h"

#include "base/checked.h"
#include "pack/table.h"

typedef struct own_buffer {
    bg_device *device;
    void *data;
} own_buffer;

static void free_buffer(void *owner)
{
    own_buffer *buffer = owner;
    bg_pool_free(buffer->device, buffer->data);
    free(buffer);
}

static barge_status read_piece(bg_caller *caller, uint64_t id, uint64_t offset, uint64_t size,
                               const own_buffer *into, barge_error *err)
{
    bg_query query = {BG_MESSAGE_READ};
    bg_put_u64(&query.body, id);
    bg_put_u64(&query.body, offset);
    bg_put_u64(&query.body, size);
    barge_status status = bg_query_make(caller, &query, err);
    bg_bytes piece = bg_get_bytes(&query.reply);
    query.reply.failed |= piece.size != size;
    if (status == BARGE_OK)
        status = bg_query_check(&query, err);
    if (status == BARGE_OK)
        status =
            bg_copy(into->device, (uint8_t *)into->data + offset, bg_host(), piece.data, size, err);
    bg_query_free(&query);
    if (status == BARGE_OK && bg_client_is_interrupted(caller->client))
        return bg_fail(err, BARGE_INTERRUPTED, "the call was interrupted");
    return status;
}

static barge_status read_whole(bg_caller *caller, uint64_t id, const bg_delivery *delivery,
                               bg_device *device, barge_table **table, barge_error *err)
{
    uint64_t size = delivery->grant.size;
    own_buffer *buffer = BG_NEW(own_buffer);
    buffer->device = device;
    barge_status status = size ? bg_pool_alloc(device, size, &buffer->data, err) : BARGE_OK;
    for (uint64_t at = 0; status == BARGE_OK && at < size; at += BG_MAX_READ)
        status = read_piece(caller, id, at, bg_min(size - at, BG_MAX_READ), buffer, err);
    bg_storage storage = {device, buffer->data, size, false, free_buffer, buffer};
    if (status == BARGE_OK)
        status = bg_table_create(delivery->manifest, &storage, table, err);
    if (status != BARGE_OK)
        free_buffer(buffer);
    return status;
}

barge_status bg_read_out(bg_caller *caller, uint64_t id, const bg_delivery *delivery,
                         const barge_selection *selection, barge_table **table, barge_error *err)
{
    bg_device *device;
    BG_TRY(bg_device_find(delivery->grant.uuid, &device, err));
    if (!selection->has_rows)
        return read_whole(caller, id, delivery, device, table, err);
    /* Only the part takes the device's memory. */
    barge_table *whole;
    BG_TRY(read_whole(caller, id, delivery, bg_host(), &whole, err));
    barge_pack_options options = BARGE_PACK_OPTIONS;
    options.device = device->id;
    barge_status status = barge_table_copy(whole, selection, &options, table, err);
    barge_table_release(whole);
    return status;
}
