#include "store/gate.h"

#include "base/checked.h"

/* Once one pass with a key waits for its share, so do those behind it. */
static bool waits_for_share(const bg_gate *gate, const bg_pass *pass)
{
    bg_pass *other = NULL;
    uint64_t bytes = 0;
    BG_LIST_EACH (each, &gate->inside, bg_pass, link) {
        if (each->key != pass->key)
            continue;
        other = each;
        bytes += each->bytes;
        if (each->awaited_in == gate->rounds)
            return true;
    }
    if (!other || bg_within(bytes, pass->bytes, gate->share))
        return false;
    other->awaited_in = gate->rounds;
    return true;
}

static bool admit(bg_gate *gate, bg_pass *pass)
{
    if (gate->inside.count && !bg_within(gate->bytes, pass->bytes, gate->limit))
        return false;
    bg_timer_stop(&pass->timer);
    bg_list_remove(&pass->link);
    bg_list_append(&gate->inside, &pass->link);
    gate->bytes += pass->bytes;
    return true;
}

/* Admits the first that waits for nothing but the limit, if it can. */
static bg_pass *admit_next(bg_gate *gate)
{
    gate->rounds++;
    BG_LIST_EACH (pass, &gate->waiting, bg_pass, link)
        if (!gate->share || !waits_for_share(gate, pass))
            return admit(gate, pass) ? pass : NULL;
    return NULL;
}

static void serve(bg_call *call)
{
    bg_gate *gate = BG_CONTAINER(call, bg_gate, serve);
    for (bg_pass *pass; (pass = admit_next(gate));)
        pass->done(pass, true);
}

static void expire(bg_timer *timer)
{
    bg_pass *pass = BG_CONTAINER(timer, bg_pass, timer);
    bg_gate_leave(pass);
    pass->done(pass, false);
}

bool bg_gate_enter(bg_gate *gate, bg_pass *pass, uint64_t bytes, bg_time deadline,
                   void (*done)(bg_pass *pass, bool is_admitted))
{
    BG_ASSERT(!pass->gate);
    *pass = (bg_pass){.gate = gate, .key = pass->key, .bytes = bytes, .done = done};
    bg_list_append(&gate->waiting, &pass->link);
    if (gate->waiting.count == 1 && admit_next(gate))
        return true;
    if (gate->share)
        bg_call_soon(gate->loop, &gate->serve, serve);
    bg_timer_start(gate->loop, &pass->timer, deadline, expire);
    return false;
}

void bg_gate_leave(bg_pass *pass)
{
    bg_gate *gate = pass->gate;
    if (!gate)
        return;
    if (pass->link.list == &gate->inside)
        gate->bytes -= pass->bytes;
    bg_timer_stop(&pass->timer);
    bg_list_remove(&pass->link);
    pass->gate = NULL;
    if (gate->waiting.count)
        bg_call_soon(gate->loop, &gate->serve, serve);
    else
        bg_call_cancel(&gate->serve);
}
