#include "daemon/tables/table_transfer.h"

bg_place bg_stored_place(const bg_stored_table *table)
{
    return (bg_place){.slab = table->block ? &table->block->slab->mapping : NULL,
                      .data = bg_stored_data(table)};
}

static barge_status read_body(void *arg, uint64_t offset, void *to, uint64_t size, barge_error *err)
{
    const bg_table_transfer *sent = arg;
    return bg_reading_read_to_host(sent->reading, sent->offset + offset, to, size, err);
}

static bg_body pin(bg_transfer *transfer)
{
    bg_table_transfer *sent = BG_CONTAINER(transfer, bg_table_transfer, transfer);
    sent->reading = bg_reading_open(sent->table);
    bg_body body = {.manifest = bg_stored_is_sealed(sent->table) ? &sent->table->manifest : NULL,
                    .offset = sent->offset};
    if (bg_reading_is_in_memory(sent->reading)) {
        body.span = bg_stored_place(sent->table);
        body.span.data += sent->offset;
    } else {
        body.read = read_body;
        body.file = sent;
    }
    return body;
}

static void unpin(bg_transfer *transfer)
{
    bg_table_transfer *sent = BG_CONTAINER(transfer, bg_table_transfer, transfer);
    bg_reading_close(sent->reading);
    sent->reading = NULL;
}

void bg_table_transfer_send_part(bg_net *net, bg_table_transfer *sent, bg_stored_table *table,
                                 uint64_t offset, uint64_t size)
{
    bg_transfer *transfer = &sent->transfer;
    transfer->pin = pin;
    transfer->unpin = unpin;
    transfer->header.device = (table ? table->home : bg_host())->id;
    transfer->header.size = size;
    sent->table = table ? bg_stored_retain(table) : NULL;
    sent->offset = offset;
    bg_transfer_send(net, transfer);
}

void bg_table_transfer_send(bg_net *net, bg_table_transfer *sent, bg_stored_table *table)
{
    if (table) {
        sent->transfer.header.manifest = table->manifest.bytes;
        sent->transfer.missing = table->missing;
    }
    bg_table_transfer_send_part(net, sent, table, 0, table ? table->size : 0);
}

void bg_table_transfer_withdraw(bg_table_transfer *sent)
{
    BG_ASSERT(!sent->reading);
    bg_transfer_cancel(&sent->transfer);
    sent->transfer.header.manifest = (bg_bytes){0};
    bg_stored_release(BG_TAKE(sent->table));
}

void bg_table_transfer_release(bg_table_transfer *sent)
{
    bg_transfer_release(&sent->transfer);
    bg_stored_release(sent->table);
    sent->table = NULL;
}
