/* The .barge file: one packed table, with checksums. Any thread may make these calls.
 *
 * A file that is not a .barge file, or of an unknown version, is BARGE_INVALID_INPUT. One that is
 * cut short or fails a checksum is BARGE_DATA_LOST. */
#ifndef BARGE_FILE_H
#define BARGE_FILE_H

#include <barge/table.h>

/* Writes a table of any device. The file appears whole and durable, replacing any other at `path`,
 * or not at all. `mode` is as for open, so the umask applies: 0666 is usual, and 0600 private. A
 * full disk is BARGE_NO_SPACE. */
BARGE_API barge_status barge_file_write(barge_table *table, const char *path, uint32_t mode,
                                        barge_error *err);

typedef struct barge_file_options {
    size_t struct_size;
    barge_device device; /* default: the host. Any other gets a copy, which is always verified */
    barge_validation validate; /* BARGE_VALIDATE_FULL implies `verify` */
    bool verify; /* reads all the data, and checks its checksums */
} barge_file_options;
#define BARGE_FILE_OPTIONS \
    { \
        sizeof(barge_file_options), BARGE_DEFAULT_DEVICE, BARGE_VALIDATE_BOUNDS, false \
    }
BARGE_API void barge_file_options_init(barge_file_options *options, size_t size);

/* Checks the header and the manifest, and maps the data read-only without reading it. While the
 * table lives the file may be replaced or removed, but not changed in place. The caller releases
 * `*table`. */
BARGE_API barge_status barge_file_open(const char *path, const barge_file_options *options,
                                       barge_table **table, barge_error *err);

/* Checks every checksum of a file, in bounded memory. */
BARGE_API barge_status barge_file_verify(const char *path, barge_error *err);

#endif
