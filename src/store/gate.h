/* Lets work through, in order, while the bytes of what is under way stay within a limit. It bounds
 * what no reservation covers. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_GATE_H
#define BG_STORE_GATE_H

#include "loop/loop.h"

typedef struct bg_gate {
    uv_loop_t *loop;
    uint64_t limit, bytes;
    /* 0, or what the passes with one key may take of that. Those that wait for their key's share
     * hold up no others. */
    uint64_t share;
    uint64_t rounds; /* how often those that wait have been looked at */
    bg_list waiting, inside;
    bg_call serve;
} bg_gate;

/* All zeros is a pass that is at no gate. Its owner may set `key` before it enters, and leaves the
 * gate before freeing it. */
typedef struct bg_pass bg_pass;
struct bg_pass {
    bg_gate *gate;
    uint64_t key, bytes;
    uint64_t awaited_in; /* the last round in which another pass with its key waited for it */
    void (*done)(bg_pass *pass, bool is_admitted);
    bg_link link;
    bg_timer timer;
};

/* True if it is admitted at once. Otherwise `done` follows, never inside a call on the gate. One
 * that is larger than the limit is admitted alone. */
bool bg_gate_enter(bg_gate *gate, bg_pass *pass, uint64_t bytes, bg_time deadline,
                   void (*done)(bg_pass *pass, bool is_admitted));
/* Whether it is waiting, inside or neither. */
void bg_gate_leave(bg_pass *pass);

#endif
