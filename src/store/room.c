#include "store/room.h"

#include "base/checked.h"
#include "store/spill.h"

/* While requests wait, what they wait for is tried again this often. It is also how long a peer's
 * tables must stand still before they spill, since those that move will soon be gone anyway. */
#define PATIENCE (100 * BG_MILLISECOND)
/* A request this small is not made to wait while room is cleared for another. */
#define SMALL_REQUEST BG_MIB
/* So many tables that have nowhere to spill are passed over, in search of a smaller one. */
#define MOST_PASSED_OVER 64

/* The outbound bytes of one destination, in one arena. */
typedef struct bg_account {
    bg_arena *arena;
    uint64_t bytes;
    bg_time moved_at;
    char destination[];
} bg_account;

static uint64_t outbound_limit(const bg_arena *arena)
{
    return arena->cap / 2;
}

static uint64_t destination_limit(const bg_arena *arena)
{
    return arena->cap / 8 * 3;
}

/* A table that is let past the limits leaves the other peers their part all the same. */
static uint64_t excess_of(const bg_item *item, const bg_arena *arena)
{
    return item->size - bg_min(item->size, destination_limit(arena));
}

static bg_account *find_account(const bg_arena *arena, const char *destination)
{
    return bg_map_get(&arena->accounts, bg_text_bytes(destination));
}

static void charge(bg_item *item, bg_arena *arena, const char *destination)
{
    bg_account *account = find_account(arena, destination);
    if (!account) {
        size_t size = strlen(destination) + 1;
        account = bg_alloc(1, sizeof *account + size);
        *account = (bg_account){arena, 0, bg_now()};
        memcpy(account->destination, destination, size);
        bg_map_put(&arena->accounts, bg_text_bytes(destination), account);
    }
    account->bytes += item->size;
    arena->outbound += item->size;
    arena->outbound_excess += excess_of(item, arena);
    item->account = account;
}

void bg_item_end_outbound(bg_item *item)
{
    bg_account *account = item->account;
    if (!account)
        return;
    bg_arena *arena = account->arena;
    item->account = NULL;
    account->bytes -= item->size;
    arena->outbound -= item->size;
    arena->outbound_excess -= excess_of(item, arena);
    if (!item->is_spilling)
        account->moved_at = bg_now();
    if (!account->bytes)
        free(bg_map_remove(&arena->accounts, bg_text_bytes(account->destination)));
    bg_item_settle(item);
    bg_room_wake(arena);
}

static bool exceeds_destination_limit(const bg_arena *arena, const bg_need *need)
{
    const bg_account *account = find_account(arena, need->destination);
    return account && !bg_within(account->bytes, need->size, destination_limit(arena));
}

static bool is_allowed_out(const bg_arena *arena, const bg_need *need)
{
    return !need->destination || !arena->outbound ||
           (bg_within(arena->outbound - arena->outbound_excess, need->size,
                      outbound_limit(arena)) &&
            !exceeds_destination_limit(arena, need));
}

uint64_t bg_room_spare(const bg_store *store, const bg_need *need)
{
    const bg_arena *arena = bg_store_arena(store, need->device);
    uint64_t spare = arena->waiting.count ? 0 : arena->cap - arena->used;
    if (!need->destination)
        return spare;
    uint64_t limit = destination_limit(arena);
    return bg_min(spare, limit - bg_min(limit, arena->outbound));
}

static bg_item *take(bg_arena *arena, const bg_need *need, bool anywhere)
{
    bg_block *block = NULL;
    if (need->size && !(block = bg_arena_take(arena, need->size, need->sharing, anywhere)))
        return NULL;
    bg_item *item = bg_item_create(arena->store, arena->device, need->size, block);
    item->pins = 1;
    if (block && need->destination)
        charge(item, arena, need->destination);
    return item;
}

bg_item *bg_room_try(bg_store *store, const bg_need *need)
{
    bg_arena *arena = bg_store_arena(store, need->device);
    bool must_wait = need->size > bg_arena_limit(arena) || !is_allowed_out(arena, need) ||
                     (arena->is_clearing && need->size > SMALL_REQUEST);
    return need->size && must_wait ? NULL : take(arena, need, false);
}

static const char *cap_setting(const bg_arena *arena)
{
    return bg_is_host(arena->device) ? "host_memory" : "gpu_memory";
}

static void explain_spill(const bg_disk *disk, bg_writer *out)
{
    if (!disk->folder)
        bg_put_format(out, "spill_dir is none");
    else if (disk->problem.status != BARGE_OK)
        bg_put_format(out, "spilling fails: %s", disk->problem.message);
    else
        bg_put_format(out, "%s of the spill_limit of %s are used, and tables in use cannot spill",
                      bg_size_text(disk->used).text, bg_size_text(disk->limit).text);
}

static barge_status fail_for_room(const bg_room *room, barge_error *err)
{
    const bg_arena *arena = room->arena;
    char device[BARGE_DEVICE_NAME_SIZE];
    bg_writer why = {0};
    bg_put_format(&why, "no room for a table of %s on %s: ", bg_size_text(room->need.size).text,
                  barge_device_name(arena->device->id, device));
    if (room->need.size > bg_arena_limit(arena)) {
        bg_put_format(&why, "it can never fit in %s", bg_size_text(bg_arena_limit(arena)).text);
    } else {
        bg_put_format(&why, "%s of %s are in use; ", bg_size_text(arena->used).text,
                      bg_size_text(arena->cap).text);
        if (!is_allowed_out(arena, &room->need))
            bg_put_format(&why, "%s of that wait for peers, and the rest is kept for receiving; ",
                          bg_size_text(arena->outbound).text);
        if (arena->growth_error.status != BARGE_OK)
            bg_put_format(&why, "%s; ", arena->growth_error.message);
        explain_spill(&arena->store->disk, &why);
    }
    bg_error_set(err, BARGE_NO_SPACE, "%s; raise %s", why.data, cap_setting(arena));
    bg_writer_free(&why);
    return BARGE_NO_SPACE;
}

static void refuse(bg_room *room)
{
    room->error = BG_NEW(barge_error);
    fail_for_room(room, room->error);
}

static void spill_idle(bg_arena *arena, const bg_list *items, uint64_t wanted)
{
    size_t passed_over = 0;
    BG_LIST_EACH (item, items, bg_item, idle)
        if (!bg_spill_is_wanted(arena, wanted) ||
            (!bg_spill_start(item) && ++passed_over == MOST_PASSED_OVER))
            return;
}

static void spill_stalled_outbound(bg_arena *arena, const bg_need *need)
{
    const bg_account *only =
        exceeds_destination_limit(arena, need) ? find_account(arena, need->destination) : NULL;
    bg_time now = bg_now();
    if (only && now - only->moved_at < PATIENCE)
        return;
    BG_LIST_EACH (item, &arena->idle_outbound, bg_item, idle) {
        if ((only && item->account != only) || now - item->account->moved_at < PATIENCE)
            continue;
        if (!bg_spill_is_wanted(arena, need->size) || !bg_spill_start(item))
            return;
    }
}

static bool has_just_failed_to_grow(const bg_arena *arena)
{
    return arena->growth_error.status != BARGE_OK && bg_now() - arena->growth_failed_at < PATIENCE;
}

/* Whether slabs are on their way out. A client that keeps one mapped is not waited for long. */
static bool is_shrinking(const bg_arena *arena)
{
    return arena->num_destroying ||
           (arena->retired_slabs.count && bg_now() - arena->retired_at < PATIENCE);
}

/* Sets the request's item or its error, or else starts whatever may help it. Making and freeing
 * slabs is quick, so a request waits for those even past its deadline. */
static void consider(bg_arena *arena, bg_room *room, bool is_late)
{
    const bg_need *need = &room->need;
    bool never_fits = need->size > bg_arena_limit(arena);
    if (never_fits || (need->size && !is_allowed_out(arena, need))) {
        if (never_fits || is_late)
            refuse(room);
        else
            spill_stalled_outbound(arena, need);
        return;
    }
    if ((room->item = take(arena, need, false)) || arena->is_growing)
        return;
    if (!has_just_failed_to_grow(arena)) {
        if (bg_arena_grow(arena, need->size, need->sharing))
            return;
    } else if (arena->growth_error.status == BARGE_DEVICE_ERROR) {
        room->error = bg_duplicate(&arena->growth_error, sizeof(barge_error));
        return;
    }
    bg_arena_retire_empty_slabs(arena);
    if (is_shrinking(arena)) {
        arena->is_clearing = true;
    } else if ((room->item = take(arena, need, true))) {
        return;
    } else if (is_late) {
        refuse(room);
    } else {
        spill_idle(arena, &arena->idle_items, need->size);
        spill_idle(arena, &arena->idle_outbound, need->size);
        arena->is_clearing |= arena->num_spilling > 0;
        if (need->is_optional && !arena->num_spilling)
            refuse(room);
    }
}

static void answer(bg_room *room)
{
    bg_item *item = room->item;
    barge_error *error = room->error;
    bg_list_remove(&room->link);
    room->item = NULL;
    room->error = NULL;
    room->done(room, item, error);
    free(error);
}

static void retry(bg_timer *timer)
{
    bg_room_wake(BG_CONTAINER(timer, bg_arena, retry));
}

static void serve(bg_call *call)
{
    bg_arena *arena = BG_CONTAINER(call, bg_arena, serve);
    bg_list decided = {0};
    bg_time now = bg_now(), next = now + PATIENCE;
    arena->is_clearing = false;
    BG_LIST_EACH (room, &arena->waiting, bg_room, link) {
        bool is_late = room->deadline <= now;
        if (arena->store->is_stopping) {
            room->error = BG_NEW(barge_error);
            bg_error_set(room->error, BARGE_DAEMON_UNAVAILABLE, "the daemon is stopping");
        } else if (!arena->is_clearing || is_late || room->need.size <= SMALL_REQUEST ||
                   room->need.size > bg_arena_limit(arena)) {
            consider(arena, room, is_late);
        }
        if (room->item || room->error) {
            bg_list_remove(&room->link);
            bg_list_append(&decided, &room->link);
        } else if (!is_late) {
            next = bg_min(next, room->deadline);
        }
    }
    bg_timer_start(arena->store->loop, &arena->retry, arena->waiting.count ? next : BG_NEVER,
                   retry);
    /* An answer may cancel any other request, so the list is read anew each time. */
    while (decided.first)
        answer(BG_ITEM(decided.first, bg_room, link));
}

void bg_room_wake(bg_arena *arena)
{
    if (arena->waiting.count)
        bg_call_soon(arena->store->loop, &arena->serve, serve);
}

void bg_room_ask(bg_store *store, bg_room *room)
{
    room->arena = bg_store_arena(store, room->need.device);
    bg_list_append(&room->arena->waiting, &room->link);
    bg_room_wake(room->arena);
}

barge_status bg_room_hindrance(const bg_room *room, barge_error *err)
{
    const bg_arena *arena = room->arena;
    bool is_stuck = room->link.list && !room->item && !arena->is_growing && !arena->is_clearing;
    return is_stuck ? fail_for_room(room, err) : BARGE_OK;
}

void bg_room_cancel(bg_room *room)
{
    if (!room->link.list)
        return;
    bg_list_remove(&room->link);
    bg_item_unpin(room->item);
    free(room->error);
    room->item = NULL;
    room->error = NULL;
    bg_call_soon(room->arena->store->loop, &room->arena->serve, serve);
}
