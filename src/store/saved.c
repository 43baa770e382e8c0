#include "store/saved.h"

#include "base/checked.h"
#include "base/log.h"
#include "store/spill.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* The index is a .barge file with no manifest, whose note is this and whose buffer is records. */
#define INDEX_NOTE "saved tables 1"

static char *index_path(const bg_disk *disk)
{
    bg_writer path = {0};
    bg_put_format(&path, "%s/saved.index", disk->folder);
    return (char *)path.data;
}

static bool is_listed(void *files, uint64_t file)
{
    return bg_map_get(files, BG_KEY(file)) != NULL;
}

static void sweep_unnamed(bg_disk *disk, const bg_names *names)
{
    bg_map files = {0};
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            bg_map_put(&files, BG_KEY(entry->table->file), entry);
    bg_disk_sweep(disk, is_listed, &files);
    bg_map_clear(&files, NULL);
}

/* Tables in memory get the numbers after the last file's, in the order of the index. */
static void put_records(const bg_disk *disk, const bg_names *names, bg_writer *index)
{
    uint64_t last_file = disk->last_file;
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link) {
            const bg_stored_table *table = entry->table;
            bg_put_saved_table(index,
                               &(bg_saved_table){.name = name->text,
                                                 .sender = entry->sender,
                                                 .version = entry->version,
                                                 .file = table->file ? table->file : ++last_file,
                                                 .home = table->home->id});
        }
}

/* Returns how many could not be written, with the last reason in `err`. */
static size_t write_tables(bg_disk *disk, const bg_names *names, barge_error *err)
{
    size_t lost = 0;
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            if (!entry->table->file)
                lost += bg_stored_write(entry->table, ++disk->last_file, err) != BARGE_OK;
    return lost;
}

/* Deletes spilled tables until `wanted` bytes are free, and returns how many. */
static size_t give_up_files(const bg_disk *disk, const bg_names *names, uint64_t wanted)
{
    size_t count = 0;
    uint64_t freed = 0;
    BG_LIST_EACH (name, &names->filled, bg_name, link)
        BG_LIST_EACH (entry, &name->entries, bg_entry, link) {
            if (freed >= wanted)
                return count;
            char *path = bg_disk_path(disk, entry->table->file);
            if (unlink(path) == 0) {
                freed += entry->table->file_size;
                count++;
            }
            free(path);
        }
    return count;
}

/* Without the index every table is lost, so on a full disk a few make way for it. */
static barge_status write_index(const bg_disk *disk, const bg_names *names, size_t *lost,
                                barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer records = {0};
    put_records(disk, names, &records);
    bg_file_contents contents = {.note = bg_text_bytes(INDEX_NOTE),
                                 .device = bg_host(),
                                 .buffer = records.data,
                                 .buffer_size = records.size};
    char *path = index_path(disk);
    bg_disk_free_reserve(disk);
    barge_status status = bg_file_write(path, &contents, 0600, true, err);
    if (status == BARGE_NO_SPACE) {
        *lost = give_up_files(disk, names, bg_file_size(&contents));
        status = bg_file_write(path, &contents, 0600, true, err);
    }
    free(path);
    return status;
}

barge_status bg_save_tables(bg_store *store, const bg_names *names, barge_error *err)
{
    bg_disk *disk = &store->disk;
    sweep_unnamed(disk, names);
    if (!names->num_tables)
        return BARGE_OK;
    if (!disk->folder) {
        bg_log(BG_LOG_WARN, "not_saved", "%zu tables are gone, since spill_dir is none",
               names->num_tables);
        return BARGE_OK;
    }
    /* The index goes first. If the disk fills or the daemon is killed after that, the next start
     * has what was written, and knows what was not. */
    size_t lost = 0;
    if (write_index(disk, names, &lost, err) != BARGE_OK)
        lost = names->num_tables;
    else
        lost += write_tables(disk, names, err);
    if (syncfs(disk->lock_fd) != 0 && !lost)
        return bg_fail_errno(err, "cannot flush %s", disk->folder);
    if (lost)
        return bg_explain(err, BARGE_DATA_LOST, "%zu of %zu tables could not be saved", lost,
                          names->num_tables);
    bg_log(BG_LOG_INFO, "saved", "%zu tables are in %s", names->num_tables, disk->folder);
    return BARGE_OK;
}

static void restore_record(bg_store *store, bg_names *names, const bg_saved_table *saved)
{
    bg_device *home = bg_host();
    bg_store_match_device(store, saved->home, &home, NULL);
    bg_stored_table *table = bg_stored_create(store, home, 0, NULL);
    table->file = saved->file;
    char *path = bg_disk_path(&store->disk, saved->file);
    bg_file *file = NULL;
    barge_error error;
    barge_status status = bg_file_open(path, &file, &error);
    if (status == BARGE_OK) {
        table->size = file->buffer_size;
        table->file_size = file->file_size;
        status = bg_stored_seal(table, file->manifest, &error);
    }
    if (status != BARGE_OK) {
        table->size = 0;
        table->damage = bg_duplicate_text(error.message);
        bg_log(BG_LOG_ERROR, "table_lost", "version %" PRIu64 " of %s: %s", saved->version,
               bg_quote(saved->name).text, error.message);
    }
    store->disk.used += table->file_size;
    store->disk.last_file = bg_max(store->disk.last_file, saved->file);
    bg_publish(names, &(bg_table_label){.name = saved->name}, table, saved->sender, saved->version);
    bg_stored_release(table);
    bg_file_close(file);
    free(path);
}

static barge_status read_index(const char *path, bg_writer *records, barge_error *err)
{
    bg_file *file;
    BG_TRY(bg_file_open(path, &file, err));
    barge_status status = BARGE_OK;
    if (!bg_bytes_equal(file->note, bg_text_bytes(INDEX_NOTE)))
        status = bg_fail(err, BARGE_INVALID_INPUT, "%s is of a version unknown here", path);
    else
        status = bg_file_read(file, 0, file->buffer_size, bg_host(),
                              bg_put_space(records, file->buffer_size), err);
    bg_file_close(file);
    bg_reader in = bg_read(bg_written(records));
    while (status == BARGE_OK && in.left && !in.failed)
        bg_get_saved_table(&in);
    return in.failed ? bg_fail(err, BARGE_DATA_LOST, "%s is malformed", path) : status;
}

static barge_status restore_from(const char *path, bg_store *store, bg_names *names,
                                 barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer records = {0};
    barge_status status = read_index(path, &records, err);
    if (status == BARGE_OK && (unlink(path) != 0 || fsync(store->disk.lock_fd) != 0))
        status = bg_fail_errno(err, "cannot delete %s", path);
    for (bg_reader in = bg_read(bg_written(&records)); status == BARGE_OK && in.left;) {
        bg_saved_table saved = bg_get_saved_table(&in);
        restore_record(store, names, &saved);
    }
    if (status != BARGE_OK)
        return bg_explain(err, status,
                          "cannot restore the saved tables (to start without them, move %s away)",
                          store->disk.folder);
    bg_log(BG_LOG_INFO, "restored", "%zu tables from %s", names->num_tables, store->disk.folder);
    return BARGE_OK;
}

barge_status bg_restore_tables(bg_store *store, bg_names *names, barge_error *err)
{
    if (!store->disk.folder)
        return BARGE_OK;
    char *path = index_path(&store->disk);
    bool is_absent = access(path, F_OK) != 0 && errno == ENOENT;
    barge_status status = is_absent ? BARGE_OK : restore_from(path, store, names, err);
    free(path);
    BG_TRY(status);
    sweep_unnamed(&store->disk, names);
    bg_disk_make_reserve(&store->disk);
    return BARGE_OK;
}
