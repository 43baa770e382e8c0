#include "daemon/tables/route.h"

#include "base/checked.h"

/* For a smaller table, the delay of each relay would outweigh the sender's copies. */
#define SMALLEST_TABLE BG_MIB
/* So many neighbours may fail together before a destination has to go to the sender. */
#define NUM_RELAYS 4

bool bg_route_suits(const bg_service *service, const bg_stored_table *table, const char *peer)
{
    bg_peer_info info;
    /* Within a host, GPUs copy from one another at once, and use no link of the sender's. */
    return table->size >= SMALLEST_TABLE && bg_net_find_peer(service->net, peer, &info) &&
           info.is_up && info.features & BG_PEER_RELAYS &&
           !(info.is_same_host && table->home->id.type == BARGE_DEVICE_CUDA);
}

void bg_put_routed_label(bg_writer *out, bg_table_label label, bg_relay_id broadcast,
                         const char *const *peers, size_t count, size_t position)
{
    const char *relays[NUM_RELAYS];
    uint32_t num_relays = (uint32_t)bg_min(position, NUM_RELAYS);
    for (uint32_t i = 0; i < num_relays; i++)
        relays[i] = peers[position - 1 - i];
    label.route = (bg_route){.broadcast = broadcast,
                             .relays = {.count = num_relays, .items = relays},
                             .is_last = position + 1 == count};
    bg_put_table_label(out, &label);
}
