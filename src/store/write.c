#include "store/write.h"

#include "base/checked.h"
#include "base/log.h"
#include "base/paths.h"

#include <fcntl.h>
#include <unistd.h>

/* A file of its own would cost a smaller table more than its bytes. */
#define LARGEST_BODY (32 * BG_KIB)

/* The note is the file's own number, so that no other file can pass for it. */
static bg_file_contents contents_of(const bg_stored_table *table, const uint64_t *file)
{
    return (bg_file_contents){.manifest = table->manifest.bytes,
                              .note = BG_KEY(*file),
                              .device = bg_stored_device(table),
                              .buffer = bg_stored_data(table),
                              .buffer_size = table->size};
}

bool bg_belongs_in_index(const bg_stored_table *table)
{
    return table->size + table->manifest.bytes.size <= LARGEST_BODY;
}

static uint64_t size_on_disk(const bg_stored_table *table)
{
    bg_file_contents contents = contents_of(table, &table->file);
    return bg_belongs_in_index(table) ? table->size + contents.manifest.size
                                      : bg_file_size(&contents);
}

bool bg_disk_has_space(const bg_stored_table *table)
{
    const bg_disk *disk = &table->store->disk;
    return table->file || (disk->folder && bg_within(disk->used, size_on_disk(table), disk->limit));
}

bool bg_disk_will_have_space(const bg_stored_table *table)
{
    const bg_disk *disk = &table->store->disk;
    return bg_within(disk->used - disk->deleting, size_on_disk(table), disk->limit);
}

bg_change bg_add_body(const bg_stored_table *table, uint64_t file)
{
    bg_change change = {.kind = BG_CHANGE_ADD_BODY, .key = file, .body = contents_of(table, &file)};
    change.body.note = (bg_bytes){0};
    return change;
}

barge_status bg_write_file(const bg_stored_table *table, uint64_t file, bool is_durable,
                           barge_error *err)
{
    bg_file_contents contents = contents_of(table, &file);
    BG_SCOPED(bg_free_at) char *path = bg_disk_path(&table->store->disk, file);
    barge_status status = bg_file_write(path, &contents, 0600, is_durable, err);
    /* The file has its name before the folder is synced, which may fail. */
    if (status != BARGE_OK)
        unlink(path);
    return status;
}

static barge_status sync_file(const bg_stored_table *table, barge_error *err)
{
    const bg_disk *disk = &table->store->disk;
    BG_SCOPED(bg_free_at) char *path = bg_disk_path(disk, table->file);
    BG_SCOPED(bg_close_at) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) != 0 || fsync(disk->lock_fd) != 0)
        return bg_fail_errno(err, "cannot flush %s", path);
    return BARGE_OK;
}

static void run_write(bg_job *job)
{
    bg_write *write = BG_CONTAINER(job, bg_write, job);
    const bg_stored_table *table = write->table;
    if (write->file)
        write->error.status = bg_write_file(table, write->file, write->is_durable, &write->error);
    else if (write->is_durable && !table->is_in_index)
        write->error.status = sync_file(table, &write->error);
}

static void written(bg_job *job)
{
    bg_write *write = BG_CONTAINER(job, bg_write, job);
    bg_stored_table *table = write->table;
    bg_disk *disk = &table->store->disk;
    bool has_failed = write->error.status != BARGE_OK;
    if (has_failed && disk->problem.status == BARGE_OK)
        bg_log(BG_LOG_WARN, "spill_failed", "%s", write->error.message);
    if (write->file)
        disk->problem = write->error;
    if (has_failed) {
        disk->used -= write->file_size;
    } else if (write->file) {
        disk->written_total += write->file_size;
        table->file = write->file;
        table->file_size = write->file_size;
        table->is_in_index = bg_belongs_in_index(table);
    }
    write->done(write, has_failed ? &write->error : NULL);
}

static void body_added(bg_change *change, const barge_error *error)
{
    bg_write *write = BG_CONTAINER(change, bg_write, change);
    if (error)
        write->error = *error;
    written(&write->job);
}

void bg_write_start(bg_write *write)
{
    bg_stored_table *table = write->table;
    bg_disk *disk = &table->store->disk;
    if (!table->file) {
        write->file = ++disk->last_file;
        write->file_size = size_on_disk(table);
        disk->used += write->file_size;
    }
    if (write->file && bg_belongs_in_index(table)) {
        write->change = bg_add_body(table, write->file);
        write->change.done = body_added;
        bg_changes_add(&disk->changes, &write->change);
    } else {
        bg_job_start(table->store->loop, &write->job, run_write, written);
    }
}
