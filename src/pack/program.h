/* A list of pieces for one launch, and what running it found. One thread at a time uses one. */
#ifndef BG_PACK_PROGRAM_H
#define BG_PACK_PROGRAM_H

#include "device/queue.h"
#include "kernels/pack_piece.h"
#include "table/source.h"

/* All zeros, with a device and a schema, is an empty program. It borrows the schema. */
typedef struct bg_program {
    bg_device *device;
    bg_schema schema; /* for messages */
    bg_piece *pieces;
    uint64_t *tables;
    bg_tally *tallies; /* of the last run */
    size_t num_pieces, num_words, num_tallies;
    size_t piece_capacity, word_capacity, tally_capacity;
    uint64_t num_tiles;
    /* Of a run in steps. */
    size_t next_copy; /* the piece */
    uint64_t copied; /* of its bytes */
    bool copies_ascend;
} bg_program;

/* The address that a piece holds for a buffer of the program's device. */
static inline const uint8_t *bg_program_address(const bg_program *program, const uint8_t *data)
{
    return bg_is_host(program->device) ? data : bg_kernel_address(program->device, data);
}

/* Allocates so many more pieces at once, which is quicker than growing piece by piece. */
barge_status bg_program_expect(bg_program *program, size_t pieces, barge_error *err);

/* Copies `piece`, and `detail` unless that is NULL. Numbers its tiles and tallies. */
barge_status bg_program_add(bg_program *program, const bg_piece *piece, const bg_detail *detail,
                            barge_error *err);

/* Adds a zeroed table of `count` items, which is at `program->tables + *table`. */
barge_status bg_program_add_table(bg_program *program, uint64_t count, size_t size, uint32_t *table,
                                  barge_error *err);

/* These add the table of a piece of views, or of a union's rows, and point `detail` at it.
 * `members` has one for each child of the union, in order. */
barge_status bg_program_add_view_buffers(bg_program *program, const bg_buffer *buffers,
                                         uint32_t count, bg_detail *detail, barge_error *err);
barge_status bg_program_add_members(bg_program *program, uint32_t field,
                                    const bg_union_member *members, bg_detail *detail,
                                    barge_error *err);

/* Runs every piece and waits. `buffer` has `size` bytes on the program's device; with NULL nothing
 * is written. The first fault that a piece finds is BARGE_INVALID_INPUT. */
barge_status bg_program_run(bg_program *program, void *buffer, uint64_t size, barge_error *err);

/* The same in steps, on the host; see bg_plan_begin. */
barge_status bg_program_begin(bg_program *program, void *buffer, uint64_t size, barge_error *err);
uint64_t bg_program_step(bg_program *program, void *buffer, uint64_t size, uint64_t step);

/* bg_program_run for a buffer on another device. Working memory stays near `window_size` bytes, or
 * twice that on the host, unless one field has more than that in buffers which are not plain
 * copies. */
#define BG_STAGING_WINDOW ((uint64_t)16 << 20)
barge_status bg_program_run_staged(bg_program *program, bg_device *target, void *buffer,
                                   uint64_t size, uint64_t window_size, barge_error *err);

/* All that a piece of the last run found. */
bg_tally bg_program_tally(const bg_program *program, const bg_piece *piece);

/* Forgets the pieces and the tables, and keeps their memory. */
void bg_program_clear(bg_program *program);
void bg_program_free(bg_program *program);

/* The host's body of the kernel. It takes a bg_pack_parameters. */
void bg_pack_on_host(const void *parameters);
/* Its part for a whole BG_PIECE_STRIDED. */
void bg_copy_strided(bg_piece_job job);

/* A table of this size would push itself, and all else, out of the host's caches. */
#define BG_STREAMING_SIZE ((uint64_t)16 << 20)
/* memcpy for a part of such a table. It does not first read what it overwrites. Any thread. */
void bg_copy_past_caches(void *to, const void *from, uint64_t size);

#endif
