#include "store/names.h"

#include "base/checked.h"

#define MAX_VACANT_NAMES 16384

bg_name *bg_names_find(const bg_names *names, const char *name)
{
    return bg_map_get(&names->by_text, bg_text_bytes(name));
}

static bg_name *find_or_add(bg_names *names, const char *text)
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
static void file_name(bg_name *name)
{
    bg_names *names = name->names;
    bool is_watched = name->readers.count || name->takers.count;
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

static void drop_entry(bg_entry *entry)
{
    bg_name *name = entry->name;
    bg_list_remove(&entry->link);
    name->names->num_tables--;
    entry->name = NULL;
    if (entry->claim == BG_UNCLAIMED)
        free_entry(entry);
    file_name(name);
}

uint64_t bg_publish(bg_names *names, const bg_table_label *label, bg_stored_table *table,
                    const char *sender, uint64_t version)
{
    bg_name *to = find_or_add(names, label->name);
    version = to->last_version = bg_max(version, to->last_version + 1);
    size_t size = strlen(sender) + 1;
    bg_entry *entry = bg_alloc(1, sizeof *entry + size);
    *entry = (bg_entry){.name = to, .version = version, .table = bg_stored_retain(table)};
    memcpy(entry->sender, sender, size);
    bg_list_append(&to->entries, &entry->link);
    names->num_tables++;
    file_name(to);
    while (label->keep && to->entries.count > label->keep)
        drop_entry(BG_ITEM(to->entries.first, bg_entry, link));
    tell_watchers(to);
    return version;
}

uint64_t bg_names_drop(bg_names *names, const char *name, uint64_t version)
{
    bg_name *from = bg_names_find(names, name);
    if (!from)
        return 0;
    uint64_t dropped = 0;
    BG_LIST_EACH (entry, &from->entries, bg_entry, link) {
        if (version && entry->version > version)
            break;
        if (!version || entry->version == version) {
            dropped += entry->claim != BG_CLAIM_EXCLUSIVE;
            drop_entry(entry);
        }
    }
    tell_watchers(from);
    return dropped;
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
    bg_map_clear(&names->by_text, free_name);
    *names = (bg_names){0};
}

bg_entry *bg_name_entry(const bg_name *name, uint64_t version)
{
    if (!name || !name->entries.count)
        return NULL;
    /* Versions rise along the list, so the search starts from the nearer end. */
    uint64_t oldest = BG_ITEM(name->entries.first, bg_entry, link)->version;
    bool goes_forward = version && version <= oldest + (name->last_version - oldest) / 2;
    for (bg_link *link = goes_forward ? name->entries.first : name->entries.last; link;
         link = goes_forward ? link->next : link->previous) {
        bg_entry *entry = BG_ITEM(link, bg_entry, link);
        if (version ? entry->version == version : entry->claim != BG_CLAIM_EXCLUSIVE)
            return entry;
        if (version && (entry->version > version) == goes_forward)
            break;
    }
    return NULL;
}

bg_entry *bg_name_oldest_unclaimed(const bg_name *name)
{
    if (name)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            if (entry->claim == BG_UNCLAIMED)
                return entry;
    return NULL;
}

void bg_entry_claim(bg_entry *entry, bg_claim claim)
{
    BG_ASSERT(entry->claim == BG_UNCLAIMED);
    entry->claim = claim;
}

void bg_entry_unclaim(bg_entry *entry)
{
    entry->claim = BG_UNCLAIMED;
    if (entry->name)
        tell_watchers(entry->name);
    else
        free_entry(entry);
}

void bg_entry_consume(bg_entry *entry)
{
    bg_name *name = entry->name;
    entry->claim = BG_UNCLAIMED;
    if (name) {
        drop_entry(entry);
        tell_watchers(name);
    } else {
        free_entry(entry);
    }
}

void bg_watch_start(bg_names *names, const char *name, bool is_taker, bg_watch *watch)
{
    watch->name = find_or_add(names, name);
    bg_list_append(is_taker ? &watch->name->takers : &watch->name->readers, &watch->link);
    file_name(watch->name);
}

void bg_watch_stop(bg_watch *watch)
{
    if (!watch->name)
        return;
    bg_list_remove(&watch->link);
    file_name(watch->name);
    watch->name = NULL;
}
