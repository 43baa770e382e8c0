/* The folder that tables spill to. Calls are on the loop's thread unless they say not. */
#ifndef BG_STORE_DISK_H
#define BG_STORE_DISK_H

#include "base/status.h"
#include "loop/loop.h"

typedef struct bg_disk {
    char *folder; /* NULL if there is no spilling to disk */
    int lock_fd;
    uint64_t used, limit, written_total, last_file;
    barge_error problem; /* of the last write */
} bg_disk;

/* Takes a folder of this daemon's own inside `spill_dir`, which may be "". Blocks. */
barge_status bg_disk_open(bg_disk *disk, const char *spill_dir, const char *daemon_name,
                          uint64_t limit, barge_error *err);
void bg_disk_close(bg_disk *disk);

/* A little of the disk is set aside, where that is possible, for the index of saved tables. Both
 * calls block. */
void bg_disk_make_reserve(const bg_disk *disk);
void bg_disk_free_reserve(const bg_disk *disk);

/* The path of a numbered file. The caller frees it. Any thread. */
char *bg_disk_path(const bg_disk *disk, uint64_t file);

/* Deletes a file that takes `size` of `used`, off the loop. */
void bg_disk_delete(uv_loop_t *loop, bg_disk *disk, uint64_t file, uint64_t size);

/* Deletes every numbered or unfinished file that `is_kept` does not claim. Blocks. */
void bg_disk_sweep(bg_disk *disk, bool (*is_kept)(void *arg, uint64_t file), void *arg);

#endif
