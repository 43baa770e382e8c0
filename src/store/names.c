#include "store/names.h"

#include "base/checked.h"

#define MAX_VACANT_NAMES 16384

typedef struct version_key {
    const bg_name *name;
    uint64_t version;
} version_key;

uint64_t bg_wall_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * BG_SECOND + (uint64_t)now.tv_nsec;
}

bg_name *bg_names_find(const bg_names *names, const char *name)
{
    return bg_map_get(&names->by_text, bg_text_bytes(name));
}

bg_name *bg_names_add(bg_names *names, const char *text)
{
    bg_name *name = bg_names_find(names, text);
    if (name)
        return name;
    size_t size = strlen(text) + 1;
    name = bg_alloc(1, sizeof *name + size);
    name->names = names;
    memcpy(name->text, text, size);
    bg_map_put(&names->by_text, bg_text_bytes(text), name);
    return name;
}

/* Moves a name to the list that suits it now. That may free the oldest vacant name, but never this
 * one, so the caller can go on using it. */
void bg_name_file(bg_name *name)
{
    bg_names *names = name->names;
    bool is_watched = name->readers.count || name->takers.count || name->arrivals;
    bg_list *list = name->entries.count ? &names->filled : is_watched ? NULL : &names->vacant;
    if (name->link.list == list)
        return;
    bg_list_remove(&name->link);
    if (list)
        bg_list_append(list, &name->link);
    if (names->vacant.count > MAX_VACANT_NAMES) {
        bg_name *oldest = BG_ITEM(names->vacant.first, bg_name, link);
        bg_list_remove(&oldest->link);
        free(bg_map_remove(&names->by_text, bg_text_bytes(oldest->text)));
    }
}

/* Readers go first, so that they see a table that a taker is waiting for too. */
static void tell_watchers(bg_name *name)
{
    BG_LIST_EACH (reader, &name->readers, bg_watch, link)
        reader->changed(reader);
    while (name->takers.first && bg_name_oldest_unclaimed(name)) {
        bg_watch *taker = BG_ITEM(name->takers.first, bg_watch, link);
        taker->changed(taker);
    }
}

static void free_entry(bg_entry *entry)
{
    bg_stored_release(entry->table);
    free(entry);
}

/* Removes it from the index, if it is there. */
static void forget(bg_entry *entry, uint32_t mark)
{
    if (!entry->id)
        return;
    bg_disk_remove_entry(&entry->table->store->disk, entry->id, mark);
    entry->table->num_saved -= entry->keeps_file;
    entry->keeps_file = false;
    bg_stored_settle(entry->table);
}

/* Takes it out of its name. */
static void detach(bg_entry *entry)
{
    bg_name *name = BG_TAKE(entry->name);
    bg_store *store = entry->table->store;
    version_key key = {.name = name, .version = entry->version};
    bg_map_remove(&name->names->by_version, BG_KEY(key));
    bg_list_remove(&entry->link);
    bg_list_remove(&entry->in_unclaimed);
    bg_timer_stop(&entry->expiry);
    name->names->num_tables--;
    store->disk.marks->tables -= !entry->id;
    if (name->has_space)
        bg_call_soon(store->loop, name->has_space, name->has_space->run);
    bg_name_file(name);
}

static void drop_entry(bg_entry *entry)
{
    detach(entry);
    forget(entry, BG_NO_MARK);
    if (entry->claim == BG_UNCLAIMED)
        free_entry(entry);
}

static void expire(bg_timer *timer)
{
    bg_entry *entry = BG_CONTAINER(timer, bg_entry, expiry);
    bg_name *name = entry->name;
    name->names->num_expired++;
    drop_entry(entry);
    tell_watchers(name);
}

void bg_name_append(bg_name *name, const bg_saved_entry *record, uint64_t id,
                    bg_stored_table *table)
{
    BG_ASSERT(record->table.version > name->last_version);
    size_t size = strlen(record->table.sender) + 1;
    bg_entry *entry = bg_alloc(1, sizeof *entry + size);
    *entry = (bg_entry){.name = name,
                        .version = record->table.version,
                        .table = bg_stored_retain(table),
                        .id = id,
                        .is_durable = record->is_durable,
                        .keeps_file = id != 0,
                        .mark = BG_NO_MARK,
                        .arrived_at = record->arrived_at,
                        .expires_at = record->expires_at};
    memcpy(entry->sender, record->table.sender, size);
    version_key key = {.name = name, .version = entry->version};
    bg_map_put(&name->names->by_version, BG_KEY(key), entry);
    bg_list_append(&name->entries, &entry->link);
    bg_list_append(&name->unclaimed, &entry->in_unclaimed);
    name->last_version = entry->version;
    name->names->num_tables++;
    table->store->disk.marks->tables += !id;
    table->num_saved += entry->keeps_file;
    if (entry->expires_at && !table->store->slabs.is_stopping)
        bg_timer_start(table->store->loop, &entry->expiry,
                       bg_after(entry->expires_at - bg_min(entry->expires_at, bg_wall_clock())),
                       expire);
    bg_name_file(name);
    while (record->keep && name->entries.count > record->keep)
        drop_entry(BG_ITEM(name->entries.first, bg_entry, link));
    tell_watchers(name);
}

uint64_t bg_names_drop(bg_names *names, const char *name, uint64_t version)
{
    bg_name *from = bg_names_find(names, name);
    if (!from)
        return 0;
    uint64_t dropped = 0;
    for (bg_entry *entry; (entry = version ? bg_name_entry(from, version)
                                           : BG_ITEM(from->entries.first, bg_entry, link));) {
        dropped += entry->claim != BG_CLAIM_EXCLUSIVE;
        drop_entry(entry);
    }
    tell_watchers(from);
    return dropped;
}

void bg_names_stop(bg_names *names)
{
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            bg_timer_stop(&entry->expiry);
}

static void free_name(void *value)
{
    bg_name *name = value;
    BG_LIST_EACH (entry, &name->entries, bg_entry, link)
        free_entry(entry);
    free(name);
}

void bg_names_clear(bg_names *names)
{
    bg_names_stop(names);
    bg_map_clear(&names->by_text, free_name);
    bg_map_clear(&names->by_version, NULL);
    bg_map_clear(&names->deliveries, free);
    *names = (bg_names){0};
}

bg_entry *bg_name_entry(const bg_name *name, uint64_t version)
{
    if (!name)
        return NULL;
    version_key key = {.name = name, .version = version};
    if (version)
        return bg_map_get(&name->names->by_version, BG_KEY(key));
    bg_entry *entry = BG_ITEM(name->entries.last, bg_entry, link);
    while (entry && entry->claim == BG_CLAIM_EXCLUSIVE)
        entry = BG_ITEM(entry->link.previous, bg_entry, link);
    return entry;
}

bg_entry *bg_name_oldest_unclaimed(const bg_name *name)
{
    return name ? BG_ITEM(name->unclaimed.first, bg_entry, in_unclaimed) : NULL;
}

void bg_entry_claim(bg_entry *entry, bg_claim claim)
{
    BG_ASSERT(entry->claim == BG_UNCLAIMED);
    entry->claim = claim;
    bg_list_remove(&entry->in_unclaimed);
}

/* A released client cannot set a mark, so for it the table counts as taken from the start. A crash
 * may then lose the table, but cannot bring it back. */
bg_offered_mark bg_entry_offer(bg_entry *entry, bool client_marks)
{
    bg_disk *disk = &entry->table->store->disk;
    if (!entry->id)
        return (bg_offered_mark){0};
    client_marks &= disk->marks_fd >= 0;
    entry->mark =
        bg_disk_set_mark(disk, (client_marks ? bg_mark_offered : bg_mark_taken)(entry->id));
    entry->is_marked_by_client = client_marks && entry->mark != BG_NO_MARK;
    return (bg_offered_mark){.entry = entry->is_marked_by_client ? entry->id : 0,
                             .slot = entry->mark};
}

/* The unclaimed entry that an entry goes before, or NULL. It looks both ways at once, so giving a
 * long run of claims back takes N log N steps in any order. */
static bg_link *next_unclaimed(const bg_entry *entry)
{
    for (const bg_entry *older = entry, *newer = entry;;) {
        older = BG_ITEM(older->link.previous, bg_entry, link);
        newer = BG_ITEM(newer->link.next, bg_entry, link);
        if (!older || older->claim == BG_UNCLAIMED)
            return older ? older->in_unclaimed.next : entry->name->unclaimed.first;
        if (!newer || newer->claim == BG_UNCLAIMED)
            return newer ? (bg_link *)&newer->in_unclaimed : NULL;
    }
}

void bg_entry_unclaim(bg_entry *entry)
{
    bg_marks_file *marks = entry->table->store->disk.marks;
    if (entry->is_marked_by_client && bg_mark_withdraw(marks, entry->mark)) {
        bg_entry_consume(entry);
        return;
    }
    if (entry->mark != BG_NO_MARK)
        marks->marks[entry->mark] = 0;
    entry->mark = BG_NO_MARK;
    entry->is_marked_by_client = false;
    entry->claim = BG_UNCLAIMED;
    if (!entry->name) {
        free_entry(entry);
        return;
    }
    bg_list_insert(&entry->name->unclaimed, &entry->in_unclaimed, next_unclaimed(entry));
    tell_watchers(entry->name);
}

void bg_entry_consume(bg_entry *entry)
{
    bg_name *name = entry->name;
    if (name)
        detach(entry);
    if (entry->mark != BG_NO_MARK)
        entry->table->store->disk.marks->marks[entry->mark] = bg_mark_taken(entry->id);
    forget(entry, entry->mark);
    free_entry(entry);
    if (name)
        tell_watchers(name);
}

void bg_watch_start(bg_names *names, const char *name, bool is_taker, bg_watch *watch)
{
    watch->name = bg_names_add(names, name);
    bg_list_append(is_taker ? &watch->name->takers : &watch->name->readers, &watch->link);
    bg_name_file(watch->name);
}

void bg_watch_stop(bg_watch *watch)
{
    if (!watch->name)
        return;
    bg_list_remove(&watch->link);
    bg_name_file(watch->name);
    watch->name = NULL;
}
