/* What a receiver remembers of each sender, so that no transfer is delivered twice. */
#include "net/transfer/inbox.h"

/* Only a few are kept, since an earlier incarnation returns only if two daemons share a name. */
#define MAX_INBOXES 4

bg_offer_record *bg_offer_record_open(bg_inbox *inbox, const bg_peer_offer *offer,
                                      bg_incoming *incoming)
{
    bg_offer_record *entry = BG_NEW(bg_offer_record);
    *entry = (bg_offer_record){.id = offer->id, .round = offer->round, .incoming = incoming};
    bg_list_append(&inbox->records, &entry->link);
    bg_map_put(&inbox->records_by_id, BG_KEY(offer->id), entry);
    return entry;
}

void bg_offer_record_drop(bg_inbox *inbox, bg_offer_record *entry)
{
    if (!entry)
        return;
    if (entry->incoming)
        entry->incoming->record = NULL;
    bg_list_remove(&entry->link);
    bg_map_remove(&inbox->records_by_id, BG_KEY(entry->id));
    if (entry->result.status != BARGE_OK)
        free((void *)entry->result.text);
    free(entry);
}

/* Any FORGET may have been lost with the last link, so the sender lists what it still needs. */
void bg_offer_records_keep_only(bg_inbox *inbox, bg_bytes ids)
{
    for (bg_reader reader = bg_read(ids); reader.left;) {
        bg_offer_record *entry =
            bg_map_get(&inbox->records_by_id, bg_get_raw(&reader, sizeof entry->id));
        if (entry)
            entry->is_wanted = true;
    }
    BG_LIST_EACH (entry, &inbox->records, bg_offer_record, link) {
        if (entry->is_wanted)
            entry->is_wanted = false;
        else
            bg_offer_record_drop(inbox, entry);
    }
}

static void free_inbox(bg_inbox *inbox)
{
    BG_LIST_EACH (entry, &inbox->records, bg_offer_record, link)
        bg_offer_record_drop(inbox, entry);
    bg_map_clear(&inbox->records_by_id, NULL);
    bg_map_clear(&inbox->sequences, NULL);
    bg_list_remove(&inbox->link);
    free(inbox);
}

void bg_inbox_free_all(bg_list *inboxes)
{
    BG_LIST_EACH (inbox, inboxes, bg_inbox, link)
        free_inbox(inbox);
}

void bg_inbox_link_up(bg_receiving *receiving, bg_net_receiver *receiver, bg_list *inboxes)
{
    bg_peer *peer = receiving->carrier->peer;
    bg_inbox *current = NULL;
    BG_LIST_EACH (inbox, inboxes, bg_inbox, link) {
        if (inbox->incarnation == peer->incarnation)
            current = inbox;
        else if (!inbox->sequences.count && (!inbox->records.count || inboxes->count > MAX_INBOXES))
            free_inbox(inbox);
    }
    if (!current) {
        current = BG_NEW(bg_inbox);
        *current = (bg_inbox){.receiver = receiver, .peer = peer, .incarnation = peer->incarnation};
        bg_list_append(inboxes, &current->link);
    }
    receiving->inbox = current;
    /* A new UCX worker may get the TCP port of an earlier one, and with it a late chunk of an
     * earlier link. Each link numbers its chunks from a different start, so such a chunk matches
     * none. */
    receiving->last_chunk = receiver->self->incarnation + (receiver->self->last_serial << 40);
}
