#include "store/saved.h"

#include "base/checked.h"
#include "base/log.h"
#include "store/write.h"

#include <unistd.h>

/* What an entry takes in the index and in its log, roughly, beside its record. */
#define ENTRY_OVERHEAD 64
#define INDEX_OVERHEAD (64 * BG_KIB)

/* An entry that the index does not list yet. */
typedef struct unsaved {
    const bg_stored_table *table;
    uint64_t file;
    size_t num_entries; /* in a table's first, all that share it; in the others, 0 */
    bg_writer record;
    bg_change entry, body;
} unsaved;

typedef struct saving {
    bg_disk *disk;
    unsaved *tables;
    size_t count, lost;
    bg_map first_of_table; /* by the table's address */
} saving;

static void free_saving(saving *save)
{
    for (size_t i = 0; i < save->count; i++)
        bg_writer_free(&save->tables[i].record);
    free(save->tables);
    bg_map_clear(&save->first_of_table, NULL);
}

static bool is_listed(void *files, uint64_t file)
{
    return bg_map_get(files, BG_KEY(file)) != NULL;
}

static void sweep_unneeded(bg_disk *disk, const bg_names *names, bool adds_tables)
{
    bg_map files = {0};
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            if (entry->id || adds_tables)
                bg_map_put(&files, BG_KEY(entry->table->file), entry);
    bg_disk_sweep(disk, is_listed, &files);
    bg_map_clear(&files, NULL);
}

static void list_unsaved(saving *save, const bg_entry *entry)
{
    const bg_stored_table *table = entry->table;
    unsaved *added = &save->tables[save->count++];
    uintptr_t address = (uintptr_t)table;
    unsaved *first = bg_map_get(&save->first_of_table, BG_KEY(address));
    *added = (unsaved){.table = table, .file = first ? first->file : table->file};
    if (!added->file)
        added->file = ++save->disk->last_file;
    if (!first)
        bg_map_put(&save->first_of_table, BG_KEY(address), first = added);
    first->num_entries++;
    bg_put_saved_entry(&added->record, &(bg_saved_entry){.table = {.name = entry->name->text,
                                                                   .sender = entry->sender,
                                                                   .version = entry->version,
                                                                   .file = added->file,
                                                                   .home = table->home->id},
                                                         .arrived_at = entry->arrived_at,
                                                         .expires_at = entry->expires_at});
    added->entry = (bg_change){.kind = BG_CHANGE_ADD_ENTRY,
                               .key = ++save->disk->last_entry,
                               .record = bg_written(&added->record)};
    if (added == first && !table->file && bg_belongs_in_index(table))
        added->body = bg_add_body(table, added->file);
}

static barge_status commit(saving *save, bool with_bodies, barge_error *err)
{
    bg_list changes = {0};
    BG_EACH (each, save->tables, save->count) {
        each->entry.link = each->body.link = (bg_link){0};
        bg_list_append(&changes, &each->entry.link);
        if (with_bodies)
            bg_list_append(&changes, &each->body.link);
    }
    return bg_changes_finish(&save->disk->changes, &changes, err);
}

/* Deletes spilled tables until there is space for the entries, but none that the index lists. */
static void give_up_files(saving *save)
{
    uint64_t wanted = INDEX_OVERHEAD;
    BG_EACH (each, save->tables, save->count)
        wanted += 2 * (each->record.size + ENTRY_OVERHEAD);
    BG_EACH (each, save->tables, save->count) {
        BG_SCOPED(bg_free_at) char *path = bg_disk_path(save->disk, each->file);
        if (wanted && each->num_entries && !each->table->num_saved && unlink(path) == 0) {
            wanted -= bg_min(wanted, each->table->file_size);
            save->lost += each->num_entries;
        }
    }
}

/* Without its entry a table is lost in silence. So on a full disk the small tables, and then a few
 * that have spilled, make way for the entries. */
static barge_status write_index(saving *save, barge_error *err)
{
    bg_disk_free_reserve(save->disk);
    barge_status status = commit(save, true, err);
    if (status != BARGE_NO_SPACE)
        return status;
    BG_EACH (each, save->tables, save->count)
        save->lost += each->body.kind == BG_CHANGE_ADD_BODY ? each->num_entries : 0;
    status = commit(save, false, err);
    if (status != BARGE_NO_SPACE)
        return status;
    give_up_files(save);
    return commit(save, false, err);
}

/* The index goes first. If the disk fills or the daemon is killed after that, the next start has
 * what was written, and knows what was not. */
static barge_status write_tables(saving *save, barge_error *err)
{
    bg_disk *disk = save->disk;
    if (write_index(save, err) != BARGE_OK)
        return bg_explain(err, BARGE_DATA_LOST, "%zu tables could not be saved", save->count);
    disk->marks->tables = 0;
    BG_EACH (each, save->tables, save->count)
        if (each->num_entries && !each->table->file && !bg_belongs_in_index(each->table) &&
            bg_write_file(each->table, each->file, false, err) != BARGE_OK)
            save->lost += each->num_entries;
    if (save->lost)
        return bg_explain(err, BARGE_DATA_LOST, "%zu of %zu tables could not be saved", save->lost,
                          save->count);
    return BARGE_OK;
}

barge_status bg_save_tables(bg_store *store, bg_names *names, bool adds_tables, barge_error *err)
{
    bg_disk *disk = &store->disk;
    if (!disk->folder) {
        if (names->num_tables && adds_tables)
            bg_log(BG_LOG_WARN, "not_saved", "%zu tables are gone, since spill_dir is none",
                   names->num_tables);
        return BARGE_OK;
    }
    sweep_unneeded(disk, names, adds_tables);
    BG_SCOPED(free_saving)
    saving save = {.disk = disk, .tables = bg_alloc(names->num_tables + 1, sizeof(unsaved))};
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            if (!entry->id && adds_tables)
                list_unsaved(&save, entry);
    disk->marks->sends = disk->marks->shuffles = 0;
    barge_status status = write_tables(&save, err);
    if (save.count && syncfs(disk->lock_fd) != 0 && status == BARGE_OK)
        return bg_fail_errno(err, "cannot flush %s", disk->folder);
    if (status == BARGE_OK && names->num_tables && adds_tables)
        bg_log(BG_LOG_INFO, "saved", "%zu tables are in %s", names->num_tables, disk->folder);
    return status;
}
