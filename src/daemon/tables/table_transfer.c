#include "daemon/tables/table_transfer.h"

bg_place bg_stored_place(const bg_stored_table *table)
{
    return (bg_place){.slab = table->block ? &table->block->slab->mapping : NULL,
                      .data = bg_stored_data(table)};
}

static bg_body pin(bg_transfer *transfer)
{
    bg_table_transfer *sent = BG_CONTAINER(transfer, bg_table_transfer, transfer);
    sent->reading = bg_reading_open(sent->table);
    if (bg_reading_is_in_memory(sent->reading))
        return (bg_body){.span = bg_stored_place(sent->table)};
    return (bg_body){.read = bg_reading_read_to_host, .file = sent->reading};
}

static void unpin(bg_transfer *transfer)
{
    bg_table_transfer *sent = BG_CONTAINER(transfer, bg_table_transfer, transfer);
    bg_reading_close(sent->reading);
    sent->reading = NULL;
}

void bg_table_transfer_send(bg_net *net, bg_table_transfer *sent, bg_stored_table *table)
{
    bg_transfer *transfer = &sent->transfer;
    transfer->pin = pin;
    transfer->unpin = unpin;
    transfer->header.device = (table ? table->home : bg_host())->id;
    if (table) {
        sent->table = bg_stored_retain(table);
        transfer->header.manifest = table->manifest.bytes;
        transfer->header.size = table->size;
    }
    bg_transfer_send(net, transfer);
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
