/* The records of a .barge file, as docs/file-format.md specifies them. */
#ifndef BG_FILE_FORMAT_H
#define BG_FILE_FORMAT_H

#include "base/checked.h"
#include "file/file.h"

#include <stddef.h>

#define BG_FILE_MAGIC \
    "\x89" \
    "BARGE\r\n"
#define BG_FILE_MAJOR 1
#define BG_FILE_MINOR 0
/* Small, so that a few rows of a spilled shuffle piece can be read and checked alone. */
#define BG_FILE_BLOCK 4096
#define BG_FILE_LEAST_BLOCK 4096
/* Blocks are read and written in runs of up to this size. */
#define BG_FILE_RUN ((uint32_t)1 << 20)
#define BG_FILE_BUFFER_ALIGNMENT 4096

typedef struct bg_file_header {
    char magic[8];
    uint64_t checksum; /* of all that follows it, up to the blocks' checksums */
    uint16_t major, minor;
    uint32_t header_size; /* a later minor may make it larger, by a multiple of 8 */
    uint32_t manifest_size, note_size;
    uint64_t buffer_size;
    uint32_t block_size;
    uint32_t reserved;
} bg_file_header;

_Static_assert(sizeof(bg_file_header) == 48, "this record is stored");

#define BG_FILE_CHECKED_FROM offsetof(bg_file_header, major)

typedef struct bg_file_places {
    uint64_t checksums, padding, buffer, end;
} bg_file_places;

/* Where each part of the file starts. The header's sizes must already be within their limits. */
static inline bg_file_places bg_file_places_of(const bg_file_header *header)
{
    uint64_t blocks = bg_aligned(header->buffer_size, header->block_size) / header->block_size;
    bg_file_places at;
    at.checksums =
        bg_aligned((uint64_t)header->header_size + header->manifest_size + header->note_size, 8);
    at.padding = at.checksums + blocks * sizeof(uint64_t);
    at.buffer = bg_aligned(at.padding, BG_FILE_BUFFER_ALIGNMENT);
    at.end = at.buffer + header->buffer_size;
    return at;
}

/* Checks every block, in bounded memory. `progress` may be NULL. Any thread. */
barge_status bg_file_check_blocks(const bg_file *file, bg_file_progress *progress,
                                  barge_error *err);

static inline void bg_file_note_progress(bg_file_progress *progress, uint64_t done, uint64_t total)
{
    if (progress) {
        progress->done = done;
        progress->total = total;
    }
}

#endif
