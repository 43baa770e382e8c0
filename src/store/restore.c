#include "store/saved.h"

#include "base/checked.h"
#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* The index of format 1 is a .barge file with no manifest. This is its note, and its buffer is a
 * run of bg_saved_table. */
#define FORMAT_1_NAME "saved.index"
#define FORMAT_1_NOTE "saved tables 1"

typedef struct found_entry {
    uint64_t id;
    uint64_t name_id; /* the lowest id of its name */
    uint8_t *bytes;
    bg_saved_entry record; /* borrows from `bytes` */
    bg_stored_table *table; /* once it is known to be wanted. Entries of one file share it */
} found_entry;

typedef struct restoring {
    bg_store *store;
    bg_names *names;
    bg_writer entries; /* found_entry */
    bg_map by_file; /* the tables that are wanted */
    bool is_malformed;
} restoring;

static found_entry *entries_of(const restoring *restore)
{
    return (found_entry *)restore->entries.data;
}

static size_t num_entries(const restoring *restore)
{
    return restore->entries.size / sizeof(found_entry);
}

static void free_restoring(restoring *restore)
{
    for (size_t i = 0; i < num_entries(restore); i++)
        free(entries_of(restore)[i].bytes);
    bg_writer_free(&restore->entries);
    bg_map_clear(&restore->by_file, NULL);
}

static void add_entry(void *arg, uint64_t id, bg_bytes bytes)
{
    restoring *restore = arg;
    bg_disk *disk = &restore->store->disk;
    found_entry found = {.id = id, .bytes = bg_duplicate(bytes.data, bytes.size)};
    bg_reader in = bg_read(bg_bytes_at(found.bytes, bytes.size));
    found.record = bg_get_saved_entry(&in);
    restore->is_malformed |= in.failed || !id || id > INT64_MAX;
    disk->last_entry = bg_max(disk->last_entry, id);
    disk->last_file = bg_max(disk->last_file, found.record.table.file);
    bg_put_raw(&restore->entries, &found, sizeof found);
}

static void add_delivery(void *arg, uint64_t version, bg_bytes key)
{
    bg_map *deliveries = &((restoring *)arg)->names->deliveries;
    free(bg_map_remove(deliveries, key));
    bg_map_put(deliveries, key, bg_duplicate(&version, sizeof version));
}

static barge_status read_format_1(const char *path, bg_writer *records, barge_error *err)
{
    bg_file *file;
    BG_TRY(bg_file_open(path, &file, err));
    barge_status status =
        bg_bytes_equal(file->note, bg_text_bytes(FORMAT_1_NOTE))
            ? bg_file_read(file, 0, file->buffer_size, bg_host(),
                           bg_put_space(records, file->buffer_size), err)
            : bg_fail(err, BARGE_INVALID_INPUT, "%s is of a version unknown here", path);
    bg_file_close(file);
    bg_reader in = bg_read(bg_written(records));
    while (status == BARGE_OK && in.left && !in.failed)
        bg_get_saved_table(&in);
    return in.failed ? bg_fail(err, BARGE_DATA_LOST, "%s is malformed", path) : status;
}

/* Adds the records as entries, but for those that a migration which was cut short has added. */
static barge_status add_records(restoring *restore, bg_bytes records, barge_error *err)
{
    bg_disk *disk = &restore->store->disk;
    size_t known = num_entries(restore);
    for (size_t i = 0; i < known; i++)
        bg_map_put(&restore->by_file, BG_KEY(entries_of(restore)[i].record.table.file), restore);
    bg_list changes = {0};
    for (bg_reader in = bg_read(records); in.left;) {
        bg_saved_entry record = {.table = bg_get_saved_table(&in), .arrived_at = bg_wall_clock()};
        if (bg_map_get(&restore->by_file, BG_KEY(record.table.file)))
            continue;
        BG_SCOPED(bg_writer_free) bg_writer encoded = {0};
        bg_put_saved_entry(&encoded, &record);
        add_entry(restore, disk->last_entry + 1, bg_written(&encoded));
        const found_entry *added = &entries_of(restore)[num_entries(restore) - 1];
        bg_change change = {.kind = BG_CHANGE_ADD_ENTRY,
                            .key = added->id,
                            .record = bg_bytes_at(added->bytes, encoded.size)};
        bg_list_append(&changes, &((bg_change *)bg_duplicate(&change, sizeof change))->link);
    }
    bg_map_clear(&restore->by_file, NULL);
    barge_status status = bg_changes_finish(&disk->changes, &changes, err);
    BG_LIST_EACH (change, &changes, bg_change, link)
        free(change);
    return status;
}

/* The tables' files stay as they are. */
static barge_status migrate_format_1(restoring *restore, barge_error *err)
{
    const bg_disk *disk = &restore->store->disk;
    BG_SCOPED(bg_free_at) char *path = bg_format("%s/" FORMAT_1_NAME, disk->folder);
    BG_SCOPED(bg_writer_free) bg_writer records = {0};
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return BARGE_OK;
    BG_TRY(read_format_1(path, &records, err));
    BG_TRY(add_records(restore, bg_written(&records), err));
    if (unlink(path) != 0 || fsync(disk->lock_fd) != 0)
        return bg_fail_errno(err, "cannot delete %s", path);
    return BARGE_OK;
}

static barge_status read_entries(restoring *restore, barge_error *err)
{
    bg_disk *disk = &restore->store->disk;
    bg_index *index = disk->changes.index;
    /* No id is ever used again, so that a mark cannot be taken for that of a later table. */
    disk->last_entry = bg_wall_clock();
    BG_TRY(bg_index_check(index, err));
    BG_TRY(bg_index_read(index, BG_INDEX_ENTRIES, add_entry, restore, err));
    if (restore->is_malformed)
        return bg_fail(err, BARGE_DATA_LOST, "an entry of " BG_INDEX_NAME " is malformed");
    BG_TRY(bg_index_read(index, BG_INDEX_DELIVERIES, add_delivery, restore, err));
    return migrate_format_1(restore, err);
}

/* The caller releases the result. */
static bg_stored_table *table_of(restoring *restore, const bg_saved_table *saved)
{
    bg_stored_table *table = bg_map_get(&restore->by_file, BG_KEY(saved->file));
    if (table)
        return bg_stored_retain(table);
    bg_device *home = bg_host();
    bg_store_match_device(restore->store, saved->home, &home, NULL);
    table = bg_stored_create(restore->store, home, 0, NULL);
    table->file = saved->file;
    bg_map_put(&restore->by_file, BG_KEY(saved->file), table);
    return table;
}

/* Gives a table to each entry that no client has taken, and that has not expired. */
static void choose_entries(restoring *restore)
{
    bg_store *store = restore->store;
    bg_map taken = {0};
    for (uint32_t slot = 0; slot < BG_NUM_MARKS; slot++) {
        uint64_t id = bg_mark_withdraw(store->disk.marks, slot);
        if (id) {
            bg_map_put(&taken, BG_KEY(id), restore);
            bg_disk_remove_entry(&store->disk, id, slot);
        }
    }
    for (size_t i = 0; i < num_entries(restore); i++) {
        found_entry *found = &entries_of(restore)[i];
        const bg_saved_entry *record = &found->record;
        bool has_expired = record->expires_at && record->expires_at <= bg_wall_clock();
        restore->names->num_expired += has_expired;
        if (has_expired || bg_map_get(&taken, BG_KEY(found->id))) {
            bg_disk_remove_entry(&store->disk, found->id, BG_NO_MARK);
            continue;
        }
        found->table = table_of(restore, &record->table);
    }
    bg_map_clear(&taken, NULL);
}

static void seal(bg_stored_table *table, bg_bytes manifest, uint64_t size)
{
    barge_error error;
    table->size = size;
    if (bg_stored_seal(table, manifest, &error) != BARGE_OK)
        table->damage = bg_duplicate_text(error.message);
}

static void take_body(void *arg, uint64_t number, bg_bytes bytes)
{
    restoring *restore = arg;
    bg_disk *disk = &restore->store->disk;
    bg_stored_table *table = bg_map_get(&restore->by_file, BG_KEY(number));
    disk->last_file = bg_max(disk->last_file, bg_min(number, INT64_MAX));
    if (!table) {
        bg_disk_delete(disk, number, true, 0);
        return;
    }
    /* A manifest is parsed in place, so it needs a copy that is aligned. */
    BG_SCOPED(bg_free_at) uint8_t *aligned = bg_duplicate(bytes.data, bytes.size);
    bg_manifest parsed;
    bool is_sound = bg_manifest_parse(bg_bytes_at(aligned, bytes.size), &parsed, NULL) == BARGE_OK;
    seal(table, bytes, is_sound ? parsed.buffer_size : 0);
    table->is_in_index = true;
    table->file_size = table->size + bytes.size;
    disk->used += table->file_size;
}

static void take_file(bg_stored_table *table)
{
    BG_SCOPED(bg_free_at) char *path = bg_disk_path(&table->store->disk, table->file);
    bg_file *file;
    barge_error error;
    if (bg_file_open(path, &file, &error) != BARGE_OK) {
        table->damage = bg_duplicate_text(error.message);
        return;
    }
    seal(table, file->manifest, file->buffer_size);
    table->file_size = file->file_size;
    table->store->disk.used += table->file_size;
    bg_file_close(file);
}

static int by_name_and_version(const void *left, const void *right)
{
    const found_entry *a = left, *b = right;
    uint64_t first[] = {a->name_id, a->record.table.version, a->id};
    uint64_t second[] = {b->name_id, b->record.table.version, b->id};
    for (size_t i = 0; i < BG_COUNT_OF(first); i++)
        if (first[i] != second[i])
            return first[i] < second[i] ? -1 : 1;
    return 0;
}

/* A table that was saved at a stop has a higher id than a newer one that was durable. */
static void sort_entries(restoring *restore)
{
    bg_map first_of_name = {0};
    for (size_t i = 0; i < num_entries(restore); i++) {
        found_entry *found = &entries_of(restore)[i];
        bg_bytes name = bg_text_bytes(found->record.table.name);
        const found_entry *first = bg_map_get(&first_of_name, name);
        found->name_id = (first ? first : found)->id;
        if (!first)
            bg_map_put(&first_of_name, name, found);
    }
    bg_map_clear(&first_of_name, NULL);
    if (num_entries(restore))
        qsort(entries_of(restore), num_entries(restore), sizeof(found_entry), by_name_and_version);
}

static void name_table(restoring *restore, found_entry *found, bg_restored *restored)
{
    bg_stored_table *table = found->table;
    bg_saved_table *saved = &found->record.table;
    if (!bg_stored_is_sealed(table) && !table->damage)
        take_file(table);
    if (table->damage) {
        table->size = 0;
        restored->lost_tables++;
        bg_log(BG_LOG_ERROR, "table_lost", "version %" PRIu64 " of %s: %s", saved->version,
               bg_quote(saved->name).text, table->damage);
    }
    bg_name *name = bg_names_add(restore->names, saved->name);
    saved->version = bg_max(saved->version, name->last_version + 1);
    bg_name_append(name, &found->record, found->id, table);
}

static bool is_listed(void *files, uint64_t file)
{
    return bg_map_get(files, BG_KEY(file)) != NULL;
}

static void count_losses(bg_marks_file *marks, size_t num_files, bg_restored *restored)
{
    if (marks->tables || marks->sends || marks->shuffles || num_files)
        bg_log(BG_LOG_ERROR, "lost_in_crash",
               "the last daemon did not stop cleanly. It lost %" PRIu64
               " tables that were not durable, %" PRIu64 " sends under way and its part of %" PRIu64
               " shuffles; %zu spill files are deleted",
               marks->tables, marks->sends, marks->shuffles, num_files);
    restored->lost_tables += marks->tables;
    restored->lost_sends = marks->sends;
    restored->lost_shuffles = marks->shuffles;
    marks->tables = marks->sends = marks->shuffles = 0;
}

static barge_status restore_all(restoring *restore, bg_restored *restored, barge_error *err)
{
    bg_disk *disk = &restore->store->disk;
    BG_TRY(read_entries(restore, err));
    choose_entries(restore);
    /* bg_index_check has read every page, so only a failing disk can make this fail. */
    barge_status status =
        bg_index_read(disk->changes.index, BG_INDEX_BODIES, take_body, restore, err);
    sort_entries(restore);
    for (size_t i = 0; i < num_entries(restore); i++) {
        found_entry *found = &entries_of(restore)[i];
        if (!found->table)
            continue;
        if (status == BARGE_OK)
            name_table(restore, found, restored);
        else
            found->table->file = 0; /* so that its release deletes nothing */
        bg_stored_release(found->table);
    }
    BG_TRY(status);
    count_losses(disk->marks, bg_disk_sweep(disk, is_listed, &restore->by_file), restored);
    return BARGE_OK;
}

barge_status bg_restore_tables(bg_store *store, bg_names *names, bg_restored *restored,
                               barge_error *err)
{
    bg_disk *disk = &store->disk;
    BG_SCOPED(free_restoring) restoring restore = {.store = store, .names = names};
    barge_status status = disk->folder ? restore_all(&restore, restored, err) : BARGE_OK;
    if (status != BARGE_OK)
        return bg_explain(err, status,
                          "cannot restore the saved tables (to start without them, move %s away)",
                          disk->folder);
    disk->is_restored = true;
    restored->tables = names->num_tables;
    if (names->num_tables)
        bg_log(BG_LOG_INFO, "restored", "%zu tables from %s", names->num_tables, disk->folder);
    bg_disk_make_reserve(disk);
    return BARGE_OK;
}
