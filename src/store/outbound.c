#include "store/outbound.h"

#include "base/checked.h"

static uint64_t destination_limit(const bg_arena *arena)
{
    return arena->cap / 8 * 3;
}

/* What a table has beyond its destination's limit does not count against the other peers, or one
 * huge table for a peer that has stalled would stop the sends to all. */
static uint64_t excess_of(const bg_arena *arena, uint64_t size)
{
    return size - bg_min(size, destination_limit(arena));
}

bg_account *bg_account_find(const bg_arena *arena, const char *destination)
{
    return destination ? bg_map_get(&arena->accounts, bg_text_bytes(destination)) : NULL;
}

bg_account *bg_account_charge(bg_arena *arena, const char *destination, uint64_t size)
{
    bg_account *account = bg_account_find(arena, destination);
    if (!account) {
        size_t name_size = strlen(destination) + 1;
        account = bg_alloc(1, sizeof *account + name_size);
        *account = (bg_account){.arena = arena, .moved_at = bg_now(), .queued_in = UINT64_MAX};
        memcpy(account->destination, destination, name_size);
        bg_map_put(&arena->accounts, bg_text_bytes(destination), account);
    }
    account->bytes += size;
    arena->outbound += size;
    arena->outbound_excess += excess_of(arena, size);
    return account;
}

void bg_account_refund(bg_account *account, uint64_t size)
{
    bg_arena *arena = account->arena;
    account->bytes -= size;
    arena->outbound -= size;
    arena->outbound_excess -= excess_of(arena, size);
    if (!account->bytes)
        free(bg_map_remove(&arena->accounts, bg_text_bytes(account->destination)));
    bg_arena_wake(arena);
}

bool bg_account_allows(const bg_account *account, uint64_t size)
{
    return !account || bg_within(account->bytes, size, destination_limit(account->arena));
}

bool bg_outbound_allows(const bg_arena *arena, uint64_t size)
{
    return !size || !arena->outbound ||
           bg_within(arena->outbound - arena->outbound_excess, size, arena->cap / 2);
}

uint64_t bg_outbound_spare(const bg_arena *arena)
{
    uint64_t limit = destination_limit(arena);
    return arena->waiting.count
               ? 0
               : bg_min(arena->cap - arena->used, limit - bg_min(limit, arena->outbound));
}
