/* What a receiver remembers of each sender, so that no transfer is delivered twice. */
#include "net/inbox.h"

/* An earlier incarnation returns only if two daemons share a name. */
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
    free(entry->reason);
    free(entry);
}

/* Any FORGET may have been lost with the last link, so the sender lists what it still needs. */
void bg_offer_records_keep_only(bg_inbox *inbox, bg_bytes ids)
{
    bg_list needed = {0};
    for (bg_reader reader = bg_read(ids); reader.left;) {
        uint64_t id = bg_get_u64(&reader);
        bg_offer_record *entry = bg_map_get(&inbox->records_by_id, BG_KEY(id));
        if (!entry)
            continue;
        bg_list_remove(&entry->link);
        bg_list_append(&needed, &entry->link);
    }
    BG_LIST_EACH (entry, &inbox->records, bg_offer_record, link)
        bg_offer_record_drop(inbox, entry);
    BG_LIST_EACH (entry, &needed, bg_offer_record, link) {
        bg_list_remove(&entry->link);
        bg_list_append(&inbox->records, &entry->link);
    }
}

static void free_inbox(bg_inbox *inbox)
{
    BG_LIST_EACH (entry, &inbox->records, bg_offer_record, link)
        bg_offer_record_drop(inbox, entry);
    bg_map_clear(&inbox->records_by_id, NULL);
    bg_map_clear(&inbox->lanes, NULL);
    bg_list_remove(&inbox->link);
    free(inbox);
}

void bg_inbox_free_all(bg_peer *peer)
{
    BG_LIST_EACH (inbox, &peer->inboxes, bg_inbox, link)
        free_inbox(inbox);
}

void bg_inbox_link_up(bg_peer_session *session)
{
    bg_peer *peer = session->peer;
    bg_inbox *current = NULL;
    BG_LIST_EACH (inbox, &peer->inboxes, bg_inbox, link) {
        if (inbox->incarnation == peer->incarnation)
            current = inbox;
        else if (!inbox->lanes.count &&
                 (!inbox->records.count || peer->inboxes.count > MAX_INBOXES))
            free_inbox(inbox);
    }
    if (!current) {
        current = BG_NEW(bg_inbox);
        *current = (bg_inbox){.peer = peer, .incarnation = peer->incarnation};
        bg_list_append(&peer->inboxes, &current->link);
    }
    session->receiving.inbox = current;
    /* A worker may get the port of an earlier one, whose chunks must match nothing here. */
    session->receiving.last_chunk = peer->net->incarnation + (peer->net->last_serial << 40);
}
