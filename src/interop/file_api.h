/* Tables as .barge files, with progress for another thread to watch. Any thread. */
#ifndef BG_INTEROP_FILE_API_H
#define BG_INTEROP_FILE_API_H

#include "file/file.h"

/* barge_file_write and barge_file_open. `progress` may be NULL; the second counts what it verifies
 * of a file that it maps. */
barge_status bg_file_write_table(barge_table *table, const char *path, uint32_t mode,
                                 bg_file_progress *progress, barge_error *err);
barge_status bg_file_open_table(const char *path, const barge_file_options *options,
                                bg_file_progress *progress, barge_table **table, barge_error *err);

#endif
