/* What offers take of their link's credit, and how those that wait give it back. */
#include "net/transfer/inbox.h"

/* While offers cost less than this, other sequences have enough of the sender's window left. */
#define CROWDED (2 * BG_MIB)
/* Most waits, such as for a new slab, are over by then. */
#define RELIEF_DELAY (10 * BG_MILLISECOND)

/* The sender recalls the rest of the sequence. So however long it waits, this daemon holds one
 * header for it, and the body is pulled when its turn has come. */
static void give_credit_back(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    bg_list_remove(&incoming->in_line);
    receiving->credit_used -= incoming->cost;
    incoming->cost = 0;
    if (incoming->body.size > BG_PEER_TINY_BODY) {
        free((void *)incoming->body.data);
        incoming->body = (bg_bytes){0};
    }
    bg_peer_link_signal(receiving->link, BG_PEER_WAITS, incoming->try_number);
}

static void relieve(bg_timer *timer)
{
    bg_receiving *receiving = BG_CONTAINER(timer, bg_receiving, relieving);
    BG_LIST_EACH (incoming, &receiving->undecided, bg_incoming, in_line)
        give_credit_back(incoming);
}

static void relieve_if_crowded(bg_receiving *receiving)
{
    if (receiving->undecided.first && receiving->credit_used > CROWDED &&
        !receiving->relieving.schedule)
        bg_timer_start(receiving->link->self->loop, &receiving->relieving, bg_after(RELIEF_DELAY),
                       relieve);
}

void bg_incoming_waits(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    if (!(receiving->carrier->peer->features & BG_PEER_RECALLS))
        return;
    bg_list_append(&receiving->undecided, &incoming->in_line);
    relieve_if_crowded(receiving);
}

void bg_incoming_attach(bg_incoming *incoming, bg_receiving *receiving, uint64_t try_number,
                        uint64_t cost)
{
    incoming->receiving = receiving;
    incoming->try_number = try_number;
    incoming->cost = cost;
    receiving->credit_used += cost;
    bg_list_append(&receiving->offers, &incoming->in_receiving);
    bg_map_put(&receiving->by_try, BG_KEY(try_number), incoming);
    relieve_if_crowded(receiving);
}

void bg_incoming_detach(bg_incoming *incoming)
{
    bg_receiving *receiving = incoming->receiving;
    if (!receiving)
        return;
    receiving->credit_used -= incoming->cost;
    bg_list_remove(&incoming->in_receiving);
    bg_list_remove(&incoming->in_begun);
    bg_list_remove(&incoming->in_line);
    bg_map_remove(&receiving->by_try, BG_KEY(incoming->try_number));
    incoming->receiving = NULL;
}
