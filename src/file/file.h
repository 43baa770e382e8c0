/* The .barge file, as the daemon uses it for spill and restart. docs/file-format.md is its
 * specification. Any thread may make these calls, which block on the disk and use bounded memory.
 * Every error names the file. */
#ifndef BG_FILE_FILE_H
#define BG_FILE_FILE_H

#include "base/bytes.h"
#include "device/device.h"

#include <barge/file.h>

#define BG_FILE_MAX_NOTE 65536

/* A file that is being written has no name, if the file system allows that. Otherwise, and for a
 * moment before it replaces another file, it has a name with this prefix in the same folder. */
#define BG_FILE_TEMPORARY_PREFIX ".barge-partial-"

/* How many bytes of a file's data have been written or checked, for another thread to watch. It
 * starts as zeros. */
typedef struct bg_file_progress {
    _Atomic uint64_t done, total;
} bg_file_progress;

/* All borrowed. Neither the manifest nor the note is interpreted. */
typedef struct bg_file_contents {
    bg_bytes manifest;
    bg_bytes note; /* at most BG_FILE_MAX_NOTE bytes */
    bg_device *device;
    const void *buffer;
    uint64_t buffer_size;
    bg_file_progress *progress; /* may be NULL */
} bg_file_contents;

/* The size of the file that bg_file_write makes. Reads only the three sizes. */
uint64_t bg_file_size(const bg_file_contents *contents);

/* The file appears whole, replacing any other at `path`, or not at all. With `durable` it and its
 * name are on the disk when the call returns. A full disk is BARGE_NO_SPACE. */
barge_status bg_file_write(const char *path, const bg_file_contents *contents, uint32_t mode,
                           bool durable, barge_error *err);

/* An open file, which holds one descriptor. Nothing in it changes until it is closed. */
typedef struct bg_file {
    bg_bytes manifest; /* 8-byte aligned; its checksum in the file is right, but it is not parsed */
    bg_bytes note;
    uint64_t buffer_size;
    uint64_t file_size;
    /* The rest is private to the reader. */
    int fd;
    char *path;
    uint8_t *head;
    uint32_t block_size;
    uint64_t checksums_offset, buffer_offset;
} bg_file;

/* Reads and checks the header, the manifest and the note, and none of the data. Damage is
 * BARGE_DATA_LOST; a file without the magic, or of an unknown version, is BARGE_INVALID_INPUT.
 * The caller closes `*file`. */
barge_status bg_file_open(const char *path, bg_file **file, barge_error *err);

/* Reads bytes [offset, offset + size) of the buffer into `to`, which is on `device`, and verifies
 * each block that they touch. Several threads may read at once. Damage is BARGE_DATA_LOST, and
 * leaves any bytes in `to`. */
barge_status bg_file_read(const bg_file *file, uint64_t offset, uint64_t size, bg_device *device,
                          void *to, barge_error *err);

/* Accepts NULL. */
void bg_file_close(bg_file *file);

#endif
