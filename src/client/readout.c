#include "client/readout.h"

#include "base/checked.h"
#include "pack/slice.h"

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

typedef struct table_reader {
    bg_caller *caller;
    uint64_t id; /* of the fetch */
    bg_device *device; /* that the bytes go to */
} table_reader;

static barge_status read_bytes(void *arg, uint64_t offset, void *to, uint64_t size,
                               barge_error *err)
{
    const table_reader *reader = arg;
    for (uint64_t at = 0; at < size; at += BG_MAX_READ) {
        BG_SCOPED(bg_query_free)
        bg_query query = {.type = BG_MESSAGE_READ,
                          .args = {.target = reader->id,
                                   .offset = offset + at,
                                   .size = bg_min(size - at, BG_MAX_READ)}};
        BG_TRY(bg_query_make(reader->caller, &query, err));
        bg_bytes piece = query.results.bytes;
        if (piece.size != query.args.size)
            return bg_fail_malformed_reply(err);
        BG_TRY(bg_copy(reader->device, (uint8_t *)to + at, bg_host(), piece.data, piece.size, err));
        BG_TRY(bg_caller_check_interrupt(reader->caller, err));
    }
    return BARGE_OK;
}

static barge_status read_whole(table_reader reader, const bg_delivery *delivery,
                               barge_table **table, barge_error *err)
{
    uint64_t size = delivery->grant.size;
    own_buffer *buffer = BG_NEW(own_buffer);
    buffer->device = reader.device;
    barge_status status = size ? bg_pool_alloc(reader.device, size, &buffer->data, err) : BARGE_OK;
    if (status == BARGE_OK)
        status = read_bytes(&reader, 0, buffer->data, size, err);
    bg_storage storage = {.device = reader.device,
                          .data = buffer->data,
                          .size = size,
                          .release = free_buffer,
                          .owner = buffer};
    if (status == BARGE_OK)
        status = bg_table_create(delivery->manifest, &storage, table, err);
    if (status != BARGE_OK)
        free_buffer(buffer);
    return status;
}

barge_status bg_read_out(bg_caller *caller, uint64_t id, const bg_delivery *delivery,
                         const barge_selection *selection, barge_table **table, barge_error *err)
{
    table_reader reader = {.caller = caller, .id = id};
    BG_TRY(bg_device_find(delivery->grant.uuid, &reader.device, err));
    if (!selection->has_rows && !selection->columns)
        return read_whole(reader, delivery, table, err);
    /* The daemon has selected columns alone already, with a manifest that leaves the others out. */
    static const barge_selection all;
    if (!selection->has_rows)
        selection = &all;
    barge_pack_options options = BARGE_PACK_OPTIONS;
    options.device = reader.device->id;
    reader.device = bg_host();
    barge_table *image;
    BG_TRY(
        bg_table_read_selection(delivery->manifest, selection, read_bytes, &reader, &image, err));
    barge_status status = barge_table_copy(image, selection, &options, table, err);
    barge_table_release(image);
    return status;
}
