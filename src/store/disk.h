/* The folder that tables spill to. Calls are on the loop's thread unless they say not. */
#ifndef BG_STORE_DISK_H
#define BG_STORE_DISK_H

#include "store/changes.h"

typedef struct bg_disk {
    char *folder; /* NULL if there is no spilling to disk */
    int lock_fd;
    uint64_t used, limit, written_total, last_file;
    uint64_t deleting; /* the part of `used` that is on its way out */
    barge_error problem; /* of the last write */
    bg_changes changes; /* with the index, which is NULL if there is no folder */
    bg_marks_file *marks; /* in plain memory if `marks_fd` is -1 */
    int marks_fd;
    uint32_t next_mark;
    uint64_t last_entry;
    bool is_restored; /* the index is sound, and its tables have their names */
    bg_list doomed_files, unlinking;
    bg_job unlink;
} bg_disk;

/* Takes a folder of this daemon's own inside `spill_dir`, which may be "". Blocks. */
barge_status bg_disk_open(bg_disk *disk, uv_loop_t *loop, const char *spill_dir,
                          const char *daemon_name, uint64_t limit, barge_error *err);
/* Lets the loop end once the changes so far have been tried. */
void bg_disk_stop(bg_disk *disk);
/* Once the loop has ended. */
void bg_disk_close(bg_disk *disk);

/* A little of the disk is set aside, where that is possible, for the index of saved tables. Both
 * calls block. */
void bg_disk_make_reserve(const bg_disk *disk);
void bg_disk_free_reserve(const bg_disk *disk);

/* The path of a numbered file. The caller frees it. Any thread. */
char *bg_disk_path(const bg_disk *disk, uint64_t file);

/* Deletes a table's bytes, which take `size` of `used`, after the changes so far. */
void bg_disk_delete(bg_disk *disk, uint64_t file, bool is_in_index, uint64_t size);

/* Borrows a change of nothing, and calls its `done` once the files that are already due to be
 * unlinked have gone. That is never inside this call. */
void bg_disk_await_unlinks(bg_disk *disk, bg_change *change);

#define BG_NO_MARK UINT32_MAX

/* Sets a free mark to `value` and returns its slot, or BG_NO_MARK if none is free. */
uint32_t bg_disk_set_mark(bg_disk *disk, uint64_t value);
/* Removes an entry from the index, and then frees its mark if it has one. */
void bg_disk_remove_entry(bg_disk *disk, uint64_t id, uint32_t mark);

/* Deletes every numbered or unfinished file that `is_kept` does not claim, and returns how many
 * tables that was. Blocks. */
size_t bg_disk_sweep(bg_disk *disk, bool (*is_kept)(void *arg, uint64_t file), void *arg);

#endif
