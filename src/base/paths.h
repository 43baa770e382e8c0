/* Files and folders, and the default places that the daemon and its clients agree on. Any thread.
 */
#ifndef BG_BASE_PATHS_H
#define BG_BASE_PATHS_H

#include "base/status.h"

#define BG_SYSTEM_SOCKET "/run/barge/barged.sock"

/* barged.sock in $XDG_RUNTIME_DIR/barge, or else in /tmp/barge-UID. The caller frees it. */
char *bg_user_socket(void);

/* Creates a folder, and any parents that it lacks, with mode 0700. A folder that already exists
 * must belong to this user or to root, so that nobody else can swap what is put there. */
barge_status bg_make_folder(const char *path, barge_error *err);

/* The same for the folder that holds `file`. */
barge_status bg_make_folder_of(const char *file, barge_error *err);

/* Reads a file of fewer than `size` bytes into `text`, with a NUL after it. Gives "" for anything
 * else, a symbolic link too. A relative `path` starts at the descriptor `folder`. */
char *bg_read_small_file(int folder, const char *path, char *text, size_t size);

/* Closes the descriptor at this address unless it is negative, for BG_SCOPED. */
void bg_close_at(const int *fd);

#endif
