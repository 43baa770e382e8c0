/* The pack engine's work, as both executors see it: a flat list of pieces, each cut into tiles.
 * The same pieces measure a source, write its packed form and validate a packed table. */
#ifndef BG_KERNELS_PACK_PIECE_H
#define BG_KERNELS_PACK_PIECE_H

#include "kernels/common.h"

#define BG_PACK_THREADS 256
#define BG_PACK_ALIGNMENT 256

/* What `count` counts is the piece's item. The kinds from BG_PIECE_BITS on give a tally a tile. */
typedef enum bg_piece_kind {
    BG_PIECE_COPY, /* bytes */
    BG_PIECE_ZERO, /* bytes */
    BG_PIECE_STRIDED, /* the elements of a tensor, from number `first`; a table of bg_piece_axis */
    BG_PIECE_BITS, /* bits, from bit `from_width` to bit `to`; ones if `from` is NULL */
    BG_PIECE_OFFSETS, /* offsets; `second` is the text, if that is checked */
    BG_PIECE_LIST_VIEWS, /* offsets, with sizes in `second` */
    BG_PIECE_VIEWS, /* string views; a table of bg_view_buffer */
    BG_PIECE_INDICES, /* dictionary indices; a table of uint32_t, if they are mapped */
    BG_PIECE_UNION, /* type ids in `second`, and any offsets; a table of bg_union_member */
    BG_PIECE_RUN_ENDS, /* run ends */
    /* These write nothing. The first two have a single tile. */
    BG_PIECE_FIND_ENDS, /* tallies offsets 0 and `to` */
    BG_PIECE_FIND_RUNS, /* tallies the runs, of `to` in all, that hold the detail's rows */
    BG_PIECE_FIND_MEMBER, /* tallies the offsets of the rows whose type id is `first` */
} bg_piece_kind;

enum {
    BG_PIECE_PADS = 1, /* it ends a buffer, and zeroes up to the next one */
    BG_PIECE_CLOSES = 2, /* its last item is the offset that follows the last row */
    BG_PIECE_CONTINUES = 4, /* the next piece holds the bits that follow */
    BG_PIECE_VALIDITY = 8, /* its bits tell the field's nulls */
    BG_PIECE_SIGNED = 16, /* its indices are signed */
    BG_PIECE_MAPPED = 32, /* indices go through the table; views keep their buffers' layout */
    BG_PIECE_TEXT = 64, /* values must be UTF-8 */
    BG_PIECE_STRICT = 128, /* a view's prefix and padding must be right */
};

/* Its pointers, and those of its detail, are kernel addresses. */
typedef struct bg_piece {
    const uint8_t *from;
    uint64_t to; /* in the packed buffer */
    uint64_t count;
    uint32_t first_tile, first_tally;
    uint32_t detail; /* in the tables */
    uint32_t field, chunk; /* for the planner and for messages */
    uint8_t kind, flags;
    uint8_t from_width, to_width; /* of an item; all but BG_PIECE_STRIDED's */
} bg_piece;

/* The items of a piece point into a range of bytes or of child items, [first, first + count), which
 * starts at `base` in the result. */
typedef struct bg_detail {
    uint64_t first, count, base;
    const uint8_t *validity; /* NULL if every row is valid */
    uint64_t validity_bit;
    const uint8_t *second; /* another buffer of the source */
    uint64_t second_to; /* another place in the result, counted from the piece's `to` */
    uint32_t table, table_size;
} bg_detail;

typedef struct bg_piece_axis {
    uint64_t extent;
    int64_t stride;
} bg_piece_axis;

typedef struct bg_view_buffer {
    const uint8_t *data;
    uint64_t size;
    uint64_t base; /* where it goes, if it is kept whole */
} bg_view_buffer;

/* The bytes of packed views are one run, which Arrow's 31-bit offsets see through windows that
 * start this far apart. */
#define BG_VIEW_WINDOW ((uint64_t)1 << 30)
#define BG_VIEW_INLINE 12

/* One for each type id. */
typedef struct bg_union_member {
    uint64_t first, count, base;
    uint64_t is_known;
} bg_union_member;

typedef enum bg_pack_fault {
    BG_FAULT_NONE,
    BG_FAULT_OFFSET_ORDER,
    BG_FAULT_OFFSET_RANGE,
    BG_FAULT_VIEW_RANGE,
    BG_FAULT_VIEW_FORM,
    BG_FAULT_INDEX,
    BG_FAULT_TYPE_ID,
    BG_FAULT_RUN_ORDER,
    BG_FAULT_RUN_SHORT,
    BG_FAULT_TEXT,
    BG_FAULT_CHANGED,
} bg_pack_fault;

/* What a tile found. All zeros is nothing. Tallies join by adding `sum` and by taking the greater
 * of the rest, so minima are kept inverted. */
typedef struct bg_tally {
    uint64_t sum; /* of set bits, or of the lengths of long views or of list views */
    uint64_t inverted_low, high;
    uint64_t inverted_fault; /* the item, shifted left by 8, and the bg_pack_fault */
} bg_tally;

/* A small list travels in the launch itself, which saves a copy to the device. */
#define BG_PACK_INLINE_WORDS 496

typedef struct bg_pack_parameters {
    const bg_piece *pieces; /* with NULL, the pieces and then the tables are in `words` */
    const uint64_t *tables;
    uint8_t *buffer; /* with NULL, the pieces check and tally, and write nothing */
    bg_tally *tallies; /* zeroed */
    uint32_t num_pieces;
    uint32_t streams; /* for the host: the result is too large to be worth caching */
    uint64_t words[BG_PACK_INLINE_WORDS];
} bg_pack_parameters;

/* One piece, with what it refers to. */
typedef struct bg_piece_job {
    const bg_piece *piece;
    const uint64_t *tables;
    uint8_t *buffer;
} bg_piece_job;

BG_HD uint64_t bg_lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

BG_HD uint64_t bg_greater(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

BG_HD void bg_tally_join(bg_tally *total, bg_tally part)
{
    total->sum += part.sum;
    total->inverted_low = bg_greater(total->inverted_low, part.inverted_low);
    total->high = bg_greater(total->high, part.high);
    total->inverted_fault = bg_greater(total->inverted_fault, part.inverted_fault);
}

#define BG_TILE_BYTES 32768
#define BG_TILE_ITEMS 4096
#define BG_TILE_VIEWS 1024

/* A piece of bits writes the 64-bit words that start within it, so no two write the same one. */
BG_HD uint64_t bg_first_word(const bg_piece *piece)
{
    return (piece->to + 63) / 64;
}

BG_HD uint64_t bg_end_word(const bg_piece *piece)
{
    return (piece->to + piece->count + 63) / 64;
}

/* At least one. Tiles of bytes start at aligned places in the result. */
BG_HD uint64_t bg_piece_tiles(const bg_piece *piece)
{
    uint64_t last = piece->count - (piece->count != 0);
    switch (piece->kind) {
    case BG_PIECE_COPY:
    case BG_PIECE_ZERO:
        return (piece->to % BG_PACK_ALIGNMENT + last) / BG_TILE_BYTES + 1;
    case BG_PIECE_BITS:
        return last / 64 / BG_TILE_ITEMS + 1;
    case BG_PIECE_VIEWS:
        return last / BG_TILE_VIEWS + 1;
    default:
        return last / BG_TILE_ITEMS + 1;
    }
}

BG_HD const bg_piece *bg_pack_pieces(const bg_pack_parameters *parameters)
{
    return parameters->pieces ? parameters->pieces : (const bg_piece *)parameters->words;
}

BG_HD const uint64_t *bg_pack_tables(const bg_pack_parameters *parameters)
{
    return parameters->pieces
               ? parameters->tables
               : (const uint64_t *)(bg_pack_pieces(parameters) + parameters->num_pieces);
}

BG_HD const bg_detail *bg_job_detail(bg_piece_job job)
{
    return (const bg_detail *)(job.tables + job.piece->detail);
}

BG_HD uint8_t *bg_job_second(bg_piece_job job)
{
    return job.buffer + (job.piece->to + bg_job_detail(job)->second_to);
}

/* Where the padding of a piece with BG_PIECE_PADS starts. */
BG_HD uint64_t bg_job_end(bg_piece_job job)
{
    const bg_piece *piece = job.piece;
    if (piece->kind == BG_PIECE_BITS)
        return bg_end_word(piece) * 8;
    uint64_t width = piece->kind == BG_PIECE_STRIDED ? bg_job_detail(job)->count : piece->to_width;
    return piece->to + piece->count * width;
}

BG_HD uint64_t bg_padding_after(uint64_t end)
{
    return (0 - end) % BG_PACK_ALIGNMENT;
}

#endif
