#include "store/gate.h"

#include "base/checked.h"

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

static void serve(bg_call *call)
{
    bg_gate *gate = BG_CONTAINER(call, bg_gate, serve);
    bg_pass *pass;
    while ((pass = BG_ITEM(gate->waiting.first, bg_pass, link)) && admit(gate, pass))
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
    *pass = (bg_pass){.gate = gate, .bytes = bytes, .done = done};
    if (gate->waiting.count == 0 && admit(gate, pass))
        return true;
    bg_list_append(&gate->waiting, &pass->link);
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
