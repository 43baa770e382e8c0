/* This daemon as its peers know it, and what its stop must wait for. Only for the loop's thread. */
#ifndef BG_NET_LINK_SELF_H
#define BG_NET_LINK_SELF_H

#include "loop/loop.h"
#include "net/link/address.h"

typedef struct bg_self {
    uv_loop_t *loop;
    char *name;
    char address[BG_ADDRESS_TEXT_SIZE];
    uint64_t incarnation, host, last_serial; /* see bg_peer_hello */
    bg_time peer_timeout;
    size_t num_references; /* links, jobs and transfers, all of which must end before it is freed */
    bool is_stopping;
    bg_call stopping;
    void (*continue_stopping)(bg_call *stopping);
} bg_self;

/* Has a stop, if one has begun, look again at what it waits for. */
static inline void bg_self_nudge(bg_self *self)
{
    if (self->is_stopping)
        bg_call_soon(self->loop, &self->stopping, self->continue_stopping);
}

static inline void bg_self_release(bg_self *self)
{
    if (--self->num_references == 0)
        bg_self_nudge(self);
}

#endif
