#include "store/reservation.h"

#include "base/checked.h"
#include "store/holes.h"
#include "store/write.h"

/* Reservations that wait are looked at again this often. It is also how long a peer's tables must
 * stand still before they spill, since those that move will soon be gone anyway. */
#define PATIENCE (100 * BG_MILLISECOND)
/* A reservation this small may overtake larger ones that wait. */
#define SMALL BG_MIB
/* So many tables that have nowhere to spill are passed over, in search of a smaller one. */
#define MOST_PASSED_OVER 64
/* Each block that is freed starts a round, so most rounds end once this many must go on waiting.
 * Those that look at all are this far apart for each that waits. */
#define SHORT_ROUND 16
#define FULL_ROUND_PAUSE (BG_MILLISECOND / 50)

typedef enum progress {
    TAKEN,
    SOON, /* a slab is being made, punched or destroyed, which is quick and depends on nobody */
    STUCK, /* only the end of other tables, or their spill, can help */
    BROKEN, /* the device has failed */
} progress;

static bool never_fits(const bg_reservation *reservation)
{
    return reservation->size > bg_arena_limit(reservation->arena);
}

/* The account of a destination that already has as much waiting as it may, or NULL. */
static bg_account *full_account(const bg_reservation *reservation)
{
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        bg_account *account = bg_account_find(reservation->arena, block->destination);
        if (block->size && !bg_account_allows(account, block->size))
            return account;
    }
    return NULL;
}

static bool is_allowed_out(const bg_reservation *reservation)
{
    uint64_t size = 0;
    BG_EACH (block, reservation->blocks, reservation->num_blocks)
        size += block->destination ? block->size : 0;
    return bg_outbound_allows(reservation->arena, size) && !full_account(reservation);
}

/* Were it to go first, a stream of tables like it could keep an earlier one waiting for ever. */
static bool must_yield(const bg_reservation *reservation)
{
    const bg_arena *arena = reservation->arena;
    if (reservation->size <= SMALL)
        return false;
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        const bg_account *account = bg_account_find(arena, block->destination);
        if (account && account->queued_in == arena->rounds)
            return true;
    }
    return arena->is_clearing;
}

static bool take(bg_arena *arena, bg_reserved *block, bg_reach reach)
{
    if (block->held)
        return true;
    if (block->size && !block->taken)
        block->taken = bg_arena_take(arena, block->size, block->sharing, reach);
    return block->taken || !block->size;
}

static void put_back(bg_reservation *reservation)
{
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        if (block->taken)
            bg_block_put_back(block->taken);
        block->taken = NULL;
    }
}

static void grant(bg_reservation *reservation)
{
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        if (block->held) {
            block->table = bg_stored_pin(block->held);
            continue;
        }
        block->table =
            bg_stored_create(reservation->store, reservation->device, block->size, block->taken);
        block->table->pins = 1;
        if (block->taken && block->destination)
            block->table->account =
                bg_account_charge(reservation->arena, block->destination, block->size);
        block->taken = NULL;
    }
}

/* The table that would spill next, or NULL. */
static const bg_stored_table *oldest_idle(const bg_arena *arena)
{
    bg_link *first = arena->idle_tables.first;
    return BG_ITEM(first ? first : arena->idle_outbound.first, bg_stored_table, idle);
}

/* Says why spilling has made no room, and returns the limit that is to blame. */
static bg_limit explain_spill(const bg_store *store, const bg_arena *arena, bg_writer *out)
{
    const bg_disk *disk = &store->disk;
    const bg_arena *host = store->arenas;
    const bg_stored_table *next = oldest_idle(arena);
    if (!next && !arena->num_spilling) {
        bg_put_format(out, "the tables in memory are leased or on their way, so none can spill%s",
                      disk->folder ? "" : ", and spill_dir is none");
        return BG_LIMIT_LEASES;
    }
    bool needs_disk = arena == host || (next && !bg_within(host->used, next->size, host->cap));
    if (needs_disk && arena != host)
        bg_put_format(out, "host_memory is full too, and ");
    if (needs_disk && !disk->folder) {
        bg_put_format(out, "spill_dir is none");
        return bg_cap_of(arena);
    }
    if (needs_disk && !arena->num_spilling && !bg_disk_has_space(next)) {
        bg_put_format(out, "%s of the spill_limit of %s are used", bg_size_text(disk->used).text,
                      bg_size_text(disk->limit).text);
        return BG_LIMIT_SPILL;
    }
    if (needs_disk && disk->problem.status != BARGE_OK) {
        bg_put_format(out, "spilling fails: %s", disk->problem.message);
        return BG_LIMIT_DISK;
    }
    bg_put_format(out, "the timeout ended before enough had spilled");
    return bg_cap_of(arena);
}

static bg_limit explain(const bg_reservation *reservation, bg_writer *out)
{
    const bg_arena *arena = reservation->arena;
    bg_put_format(out, "%s of %s are in use; ", bg_size_text(arena->used).text,
                  bg_size_text(arena->cap).text);
    if (!is_allowed_out(reservation)) {
        bg_put_format(out,
                      "%s of that wait for peers, which is their share, and the rest is kept for "
                      "receiving",
                      bg_size_text(arena->outbound).text);
        if (arena->idle_outbound.count) {
            bg_put_format(out, "; ");
            explain_spill(reservation->store, arena, out);
        }
        return BG_LIMIT_PEERS;
    }
    if (arena->growth_error.status != BARGE_OK &&
        bg_arena_spare(arena) >= bg_aligned(reservation->size, BG_SLAB_STEP)) {
        bg_put_format(out, "%s", arena->growth_error.message);
        return BG_LIMIT_SYSTEM;
    }
    return explain_spill(reservation->store, arena, out);
}

static barge_status fail_for_memory(const bg_reservation *reservation, barge_error *err)
{
    const bg_arena *arena = reservation->arena;
    if (reservation->is_optional)
        return bg_fail(err, BARGE_NO_SPACE, "%s of %s are in use", bg_size_text(arena->used).text,
                       bg_size_text(arena->cap).text);
    if (never_fits(reservation))
        return bg_store_refuse_size(reservation->store, arena, "a table", reservation->size, err);
    char device[BARGE_DEVICE_NAME_SIZE];
    BG_SCOPED(bg_writer_free) bg_writer why = {0};
    bg_put_format(&why, "no room for a table of %s on %s: ", bg_size_text(reservation->size).text,
                  barge_device_name(arena->device->id, device));
    bg_limit limit = explain(reservation, &why);
    return bg_store_refuse(reservation->store,
                           (bg_refusal){.arena = arena, .limit = limit, .why = (char *)why.data},
                           err);
}

static void refuse(bg_reservation *reservation)
{
    reservation->error = BG_NEW(barge_error);
    fail_for_memory(reservation, reservation->error);
}

static bool wants_spill(const bg_reservation *reservation)
{
    const bg_arena *arena = reservation->arena;
    return arena->num_spilling < BG_MAX_SPILLS && arena->bytes_spilling < reservation->size &&
           bg_now() - arena->spill_failed_at >= PATIENCE;
}

static void spill_idle(const bg_reservation *reservation, const bg_list *tables)
{
    size_t passed_over = 0;
    BG_LIST_EACH (table, tables, bg_stored_table, idle)
        if (!wants_spill(reservation) ||
            (!reservation->store->spill(table) && ++passed_over == MOST_PASSED_OVER))
            return;
}

static void wait_for_peers(const bg_reservation *reservation)
{
    bg_account *only = full_account(reservation);
    bg_time now = bg_now();
    if (only && reservation->size > SMALL)
        only->queued_in = reservation->arena->rounds;
    if (only && now - only->moved_at < PATIENCE)
        return;
    BG_LIST_EACH (table, &reservation->arena->idle_outbound, bg_stored_table, idle) {
        if ((only && table->account != only) || now - table->account->moved_at < PATIENCE)
            continue;
        if (!wants_spill(reservation) || !reservation->store->spill(table))
            return;
    }
}

/* Whether slabs are on their way out. A client that keeps one mapped is not waited for long. */
static bool is_shrinking(const bg_arena *arena)
{
    return arena->num_destroying ||
           (arena->retired_slabs.count && bg_now() - arena->retired_at < PATIENCE);
}

/* Holes cost warm pages. In an arena that is nearly full anyway, they gain little, and a spill or a
 * short wait is tried first. */
static bool may_punch(const bg_reservation *reservation)
{
    const bg_arena *arena = reservation->arena;
    bg_time now = bg_now();
    if (bg_within(arena->used, reservation->size, arena->cap - arena->cap / 8))
        return true;
    return !reservation->is_optional &&
           (reservation->deadline <= now ||
            (!arena->num_spilling && now - reservation->waiting_since >= PATIENCE));
}

static progress await_clearing(bg_arena *arena)
{
    arena->is_clearing = true;
    return SOON;
}

/* Empty slabs are left alone otherwise: they are warm, and one may have just been made for a
 * reservation that waits behind this one. */
static bool can_clear_enough(const bg_reservation *reservation, uint64_t size)
{
    const bg_arena *arena = reservation->arena;
    uint64_t freed = bg_arena_empty_bytes(arena);
    if (may_punch(reservation) && !arena->cannot_punch)
        freed = bg_max(freed, arena->free_page_bytes);
    return bg_arena_spare(arena) + freed >= bg_aligned(size, BG_SLAB_STEP);
}

/* For a block that has no place, and for which the cap allows no new slab. */
static progress make_room(const bg_reservation *reservation, bg_reserved *block)
{
    bg_arena *arena = reservation->arena;
    if (take(arena, block, BG_REACH_HOLED))
        return TAKEN;
    if (can_clear_enough(reservation, block->size))
        bg_arena_retire_empty_slabs(arena);
    if (is_shrinking(arena))
        return await_clearing(arena);
    if (take(arena, block, BG_REACH_ANY))
        return TAKEN;
    if (may_punch(reservation) && bg_arena_punch_holes(arena, block->size, block->sharing))
        return await_clearing(arena);
    return STUCK;
}

static progress find_block(const bg_reservation *reservation, bg_reserved *block)
{
    bg_arena *arena = reservation->arena;
    if (take(arena, block, BG_REACH_OWN))
        return TAKEN;
    /* A slab that was made now would take what is being freed for an earlier reservation. */
    if (arena->num_punching)
        return await_clearing(arena);
    bool has_just_failed =
        arena->growth_error.status != BARGE_OK && bg_now() - arena->growth_failed_at < PATIENCE;
    if ((!has_just_failed && bg_arena_grow(arena, block->size, block->sharing)) ||
        bg_arena_is_growing(arena))
        return SOON;
    if (has_just_failed && arena->growth_error.status == BARGE_DEVICE_ERROR)
        return BROKEN;
    return make_room(reservation, block);
}

static progress find_blocks(bg_reservation *reservation)
{
    bg_arena *arena = reservation->arena;
    uint64_t missing = 0;
    BG_EACH (block, reservation->blocks, reservation->num_blocks)
        missing += block->taken ? 0 : block->size;
    /* Slabs made for the first blocks would be in vain if the last cannot follow. */
    if (reservation->num_blocks > 1 && !bg_within(arena->used, missing, arena->cap))
        return STUCK;
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        progress found = find_block(reservation, block);
        if (found != TAKEN)
            return found;
    }
    return TAKEN;
}

/* Grants or refuses it, or else starts whatever may help it. While slabs are made or destroyed for
 * it, it keeps the blocks that it has, and waits even past its deadline. */
static void consider(bg_reservation *reservation, bool is_late)
{
    bg_arena *arena = reservation->arena;
    bool may_take = !never_fits(reservation) && is_allowed_out(reservation);
    progress found = may_take ? find_blocks(reservation) : STUCK;
    if (found == TAKEN)
        grant(reservation);
    if (found == TAKEN || found == SOON)
        return;
    put_back(reservation);
    if (found == BROKEN) {
        reservation->error = bg_duplicate(&arena->growth_error, sizeof(barge_error));
    } else if (is_late || never_fits(reservation)) {
        refuse(reservation);
    } else if (!may_take) {
        wait_for_peers(reservation);
    } else {
        spill_idle(reservation, &arena->idle_tables);
        spill_idle(reservation, &arena->idle_outbound);
        arena->is_clearing |= arena->num_spilling > 0;
        if (reservation->is_optional && !arena->num_spilling)
            refuse(reservation);
    }
}

static void retry(bg_timer *timer)
{
    bg_arena_wake(BG_CONTAINER(timer, bg_arena, retry));
}

static void serve(bg_call *call)
{
    bg_arena *arena = BG_CONTAINER(call, bg_arena, serve);
    bg_list decided = {0};
    bg_time now = bg_now(), next = now + PATIENCE;
    arena->is_clearing = false;
    arena->rounds++;
    bool is_full_round = now >= arena->full_round_at || arena->all->is_stopping;
    size_t num_left = 0;
    BG_LIST_EACH (reservation, &arena->waiting, bg_reservation, link) {
        if (num_left == SHORT_ROUND && !is_full_round) {
            next = bg_min(next, arena->full_round_at);
            break;
        }
        bool is_late = reservation->deadline <= now;
        if (arena->all->is_stopping) {
            put_back(reservation);
            reservation->error = BG_NEW(barge_error);
            bg_error_set(reservation->error, BARGE_DAEMON_UNAVAILABLE, "the daemon is stopping");
        } else if (is_late || never_fits(reservation) || !must_yield(reservation)) {
            consider(reservation, is_late);
        } else {
            put_back(reservation);
        }
        if (reservation->blocks->table || reservation->error) {
            bg_list_remove(&reservation->link);
            bg_list_append(&decided, &reservation->link);
        } else {
            num_left++;
            next = is_late ? next : bg_min(next, reservation->deadline);
        }
    }
    if (is_full_round)
        arena->full_round_at = now + num_left * FULL_ROUND_PAUSE;
    bg_timer_start(arena->all->loop, &arena->retry, arena->waiting.count ? next : BG_NEVER, retry);
    /* One owner may cancel any other reservation, so the list is read anew each time. */
    while (decided.first) {
        bg_reservation *reservation = BG_ITEM(decided.first, bg_reservation, link);
        barge_error *error = reservation->error;
        bg_list_remove(&reservation->link);
        reservation->error = NULL;
        reservation->done(reservation, error);
        free(error);
    }
}

static bool take_at_once(bg_reservation *reservation)
{
    if (never_fits(reservation) || !is_allowed_out(reservation) || must_yield(reservation))
        return false;
    BG_EACH (block, reservation->blocks, reservation->num_blocks)
        if (!take(reservation->arena, block, BG_REACH_OWN)) {
            put_back(reservation);
            return false;
        }
    return true;
}

bool bg_reservation_start(bg_store *store, bg_reservation *reservation)
{
    BG_ASSERT(reservation->num_blocks && !reservation->link.list);
    bg_arena *arena = reservation->arena = bg_store_arena(store, reservation->device);
    reservation->store = store;
    reservation->size = 0;
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        block->table = NULL;
        if (!bg_add(reservation->size, block->size, &reservation->size))
            reservation->size = UINT64_MAX;
    }
    if (take_at_once(reservation)) {
        grant(reservation);
        reservation->done(reservation, NULL);
        return false;
    }
    reservation->waiting_since = bg_now();
    bg_list_append(&arena->waiting, &reservation->link);
    bg_call_soon(arena->all->loop, &arena->serve, serve);
    return true;
}

barge_status bg_reservation_hindrance(const bg_reservation *reservation, barge_error *err)
{
    const bg_arena *arena = reservation->arena;
    bool is_stuck = reservation->link.list && !reservation->blocks->table &&
                    !bg_arena_is_growing(arena) && !arena->is_clearing;
    return is_stuck ? fail_for_memory(reservation, err) : BARGE_OK;
}

bool bg_reservation_cancel(bg_reservation *reservation)
{
    if (!reservation->link.list)
        return false;
    bg_list_remove(&reservation->link);
    put_back(reservation);
    BG_EACH (block, reservation->blocks, reservation->num_blocks) {
        bg_stored_unpin(block->table);
        block->table = NULL;
    }
    free(reservation->error);
    reservation->error = NULL;
    bg_call_soon(reservation->arena->all->loop, &reservation->arena->serve, serve);
    return true;
}
