#include "daemon/shipment.h"

bg_place bg_item_span(const bg_item *item)
{
    return (bg_place){item->block ? &item->block->slab->mapping : NULL, bg_item_data(item)};
}

static barge_status read_spilled(void *reading, uint64_t offset, void *to, uint64_t size,
                                 barge_error *err)
{
    return bg_reading_read(reading, offset, size, bg_host(), to, err);
}

static bg_body pin(bg_transfer *transfer)
{
    bg_shipment *shipment = BG_CONTAINER(transfer, bg_shipment, transfer);
    shipment->reading = bg_reading_open(shipment->item);
    if (bg_reading_is_in_memory(shipment->reading))
        return (bg_body){bg_item_span(shipment->item)};
    return (bg_body){.read = read_spilled, .file = shipment->reading};
}

static void unpin(bg_transfer *transfer)
{
    bg_shipment *shipment = BG_CONTAINER(transfer, bg_shipment, transfer);
    bg_reading_close(shipment->reading);
    shipment->reading = NULL;
}

void bg_shipment_send(bg_daemon *daemon, bg_shipment *shipment, bg_item *item)
{
    bg_transfer *transfer = &shipment->transfer;
    transfer->pin = pin;
    transfer->unpin = unpin;
    transfer->header.device = (item ? item->home : bg_host())->id;
    if (item) {
        shipment->item = bg_item_retain(item);
        transfer->header.manifest = item->manifest.bytes;
        transfer->header.size = item->size;
    }
    bg_transfer_send(daemon->net, transfer);
}

void bg_shipment_release(bg_shipment *shipment)
{
    bg_transfer_release(&shipment->transfer);
    bg_item_release(shipment->item);
    shipment->item = NULL;
}
