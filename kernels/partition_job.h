/* What the partition kernels are told. src/partition builds it, and both bodies of each kernel read
 * it. Every pointer is a kernel address.
 *
 * The rows are cut into stripes, one for each block, and a stripe is taken a tile at a time. A
 * counter tallies one quantity, such as rows or a column's string bytes, in a cell for each
 * partition and stripe. The count pass fills the cells, a scan turns them into positions, and the
 * scatter claims from them, so it cannot write more than was counted. */
#ifndef BG_KERNELS_PARTITION_JOB_H
#define BG_KERNELS_PARTITION_JOB_H

#include "kernels/common.h"

#define BG_PART_THREADS 512
#define BG_PART_WARPS (BG_PART_THREADS / BG_WARP_SIZE)
#define BG_PART_ROWS_PER_THREAD 16
#define BG_PART_TILE (BG_PART_THREADS * BG_PART_ROWS_PER_THREAD)
/* The most partitions that one tile of a GPU may touch. */
#define BG_PART_BUCKETS 1024
/* Walking a row takes a stack entry for each level of nesting. When a kernel with more than 1 KiB
 * of stack is launched, the driver grows the stack of every thread that the GPU can hold, so only
 * the kernels for very deep schemas have all the levels. */
#define BG_PART_MAX_DEPTH 64
#define BG_PART_USUAL_DEPTH 8
#ifndef BG_PART_STACK_DEPTH
#define BG_PART_STACK_DEPTH BG_PART_MAX_DEPTH
#endif
/* No row or cell counts more than this, so that sums of them cannot wrap. */
#define BG_PART_MAX_COUNT ((uint64_t)1 << 48)
/* A view's offset has 31 bits, so a group's view data gets a new buffer at every such step. */
#define BG_PART_VIEW_WINDOW ((uint64_t)1 << 30)
#define BG_PART_INLINE_VIEW 12

/* Comes before a loop that is inlined in many places, where unrolling only swells a kernel. */
#ifdef __NVCC__
#define BG_NOT_UNROLLED _Pragma("unroll 1")
#else
#define BG_NOT_UNROLLED
#endif

/* How a field's items lead to its children's. */
typedef enum bg_part_shape {
    BG_SHAPE_LEAF,
    BG_SHAPE_STRUCT,
    BG_SHAPE_FIXED_LIST,
    BG_SHAPE_LIST,
    BG_SHAPE_LIST_VIEW,
    BG_SHAPE_SPARSE_UNION,
    BG_SHAPE_DENSE_UNION,
    BG_SHAPE_RUN_END,
    BG_SHAPE_DICTIONARY,
} bg_part_shape;

/* How a leaf's value is read for hashing. */
typedef enum bg_part_value {
    BG_VALUE_NULL,
    BG_VALUE_BIT,
    BG_VALUE_BYTE_BOOL,
    BG_VALUE_SIGNED,
    BG_VALUE_UNSIGNED,
    BG_VALUE_FLOAT,
    BG_VALUE_SHORT_DECIMAL, /* of at most 18 digits */
    BG_VALUE_LONG_DECIMAL,
    BG_VALUE_FIXED_BYTES,
    BG_VALUE_BYTES,
    BG_VALUE_VIEW,
} bg_part_value;

typedef struct bg_part_field {
    uint64_t width;
    uint32_t end; /* the index after its last descendant */
    uint8_t shape;
    uint8_t value; /* for a dictionary, that of its indices */
    uint8_t type_id; /* under a union */
} bg_part_field;

typedef struct bg_part_buffer {
    const uint8_t *data;
    uint64_t size;
} bg_part_buffer;

/* One field of one chunk. A position counts items from the start of the buffers, and those from
 * `offset` to `offset + length` are known to lie within them. */
typedef struct bg_part_array {
    const uint8_t *validity; /* NULL if there are no nulls */
    const uint8_t *values; /* or offsets, views, indices or type ids */
    const uint8_t *data; /* or a list view's sizes, or a dense union's offsets */
    uint64_t data_size; /* for views, the number of their buffers */
    uint64_t first_buffer; /* for views, in the job's `buffers` */
    uint64_t offset, length;
    uint64_t first; /* for a direct field, the position at which the chunk's first row starts */
} bg_part_array;

typedef enum bg_part_action {
    BG_COPY_VALIDITY,
    BG_COPY_BITS,
    BG_COPY_FIXED,
    /* The rest have a payload, which is given here. */
    BG_COPY_BYTES, /* bytes */
    BG_COPY_VIEWS, /* bytes that are not inline */
    BG_COPY_LIST, /* child items */
    BG_COPY_LIST_VIEW, /* child items */
    BG_COPY_UNION_OFFSETS, /* items of `child` */
    BG_COPY_RUN_ENDS, /* runs */
} bg_part_action;

#define BG_PART_MAX_FLAT_BYTES UINT32_MAX

/* Fills one or two outputs from one field. A field is direct if each row has the same number of its
 * items, with no offsets on the way. */
typedef struct bg_part_task {
    uint64_t scale; /* items a row of the first field on the path */
    uint64_t width; /* of an item in the first output */
    uint32_t field, child;
    /* `depth + 1` fields in the job's `paths`, from the last direct one down to `field`. */
    uint32_t path, depth;
    uint32_t items, payload; /* counters, or 0 for none: counter 0 is that of the rows */
    uint32_t output; /* a second one follows it */
    uint32_t action;
    /* It needs no walk of a row: a direct field of fixed width, a bit a row, or a string a row
     * whose offsets are aligned and whose bytes come to no more than BG_PART_MAX_FLAT_BYTES. */
    uint32_t is_flat;
} bg_part_task;

typedef enum bg_part_form {
    BG_OUTPUT_PLAIN,
    BG_OUTPUT_OFFSETS,
    BG_OUTPUT_BITS,
    BG_OUTPUT_VALIDITY,
    BG_OUTPUT_DICTIONARY,
} bg_part_form;

/* A buffer that every group has. It holds `scale` items for each unit of `counter`. */
typedef struct bg_part_output {
    uint64_t scale, width;
    const uint8_t *dictionary; /* the `width` bytes that each group gets */
    uint32_t counter, form;
    uint32_t bitmap; /* for validity, its row of the job's `valid_counts` */
} bg_part_output;

/* One output of one group. Zeros follow it up to a multiple of BG_PART_PADDING. */
typedef struct bg_part_target {
    uint8_t *data;
    uint64_t size;
} bg_part_target;

#define BG_PART_PADDING 256

/* The stripe's next unit goes `end - left` units into the partition. */
typedef struct bg_part_cell {
    uint64_t left, end;
} bg_part_cell;

typedef enum bg_part_rule { BG_BY_HASH, BG_BY_IDS, BG_BY_SPLITS } bg_part_rule;

/* A fault is one of these in the low byte, under a field, or a row for BG_PART_FAULT_ID. */
typedef enum bg_part_fault {
    BG_PART_FAULT_NONE,
    BG_PART_FAULT_ID,
    BG_PART_FAULT_OFFSETS,
    BG_PART_FAULT_VIEW,
    BG_PART_FAULT_INDEX,
    BG_PART_FAULT_TYPE_ID,
    BG_PART_FAULT_RUN_ENDS,
    BG_PART_FAULT_TOO_LARGE,
    BG_PART_FAULT_CHANGED,
} bg_part_fault;

/* Takes a hash modulo `count` without dividing. */
typedef struct bg_part_modulus {
    uint32_t count, reciprocal, sign, bias;
} bg_part_modulus;

typedef struct bg_part_job {
    const bg_part_field *fields;
    const bg_part_array *arrays; /* [chunk][field] */
    const bg_part_buffer *buffers;
    const uint64_t *chunk_starts; /* with the number of rows last */
    uint64_t num_rows;
    uint32_t num_fields, num_chunks;

    uint32_t rule, num_partitions;
    const uint32_t *keys; /* fields */
    uint32_t num_keys, is_cudf;
    bg_part_modulus modulus;
    const uint8_t *ids;
    uint32_t id_width, ids_are_signed;
    const uint64_t *bounds; /* of the splits, from 0 to the number of rows */
    uint8_t *kept_ids; /* if not NULL, the count pass leaves each row's partition here */
    uint32_t kept_width;

    const bg_part_task *tasks;
    const uint32_t *paths;
    uint32_t num_tasks, num_counters;
    uint64_t stripe_rows;
    uint32_t num_stripes, tile_rows;
    bg_part_cell *cells; /* see bg_part_cell_of */
    uint64_t cells_per_counter, cell_pitch;
    uint64_t *totals; /* [partition][counter] */
    uint32_t scan_segments; /* how many threads share the stripes of one total; a power of two */
    uint32_t reviews_cells; /* whether the review checks that the scatter used up every cell */

    const uint64_t *origins; /* where a partition starts in its group; NULL if all start at 0 */
    const uint32_t *group_of; /* NULL if each partition is a group */
    const bg_part_output *outputs;
    const bg_part_target *targets; /* [output][group] */
    uint32_t num_outputs, num_groups;
    uint32_t slices; /* how many warps share a target, outside the scatter */
    uint32_t bypass_cache; /* whether the host should write past its caches */
    uint64_t *valid_counts; /* [bitmap][group] */

    uint32_t *hashes; /* for the hash kernel alone */
    uint8_t *work; /* for the host's bodies alone */
    uint64_t *fault;
} bg_part_job;

/* Rows of one chunk and one stripe. */
typedef struct bg_part_tile {
    const bg_part_array *arrays; /* the chunk's */
    uint64_t start, in_chunk; /* the first row, in the table and in the chunk */
    uint32_t stripe, rows; /* no rows means that the stripe has ended */
    uint32_t first_partition, num_partitions; /* that its rows can go to */
} bg_part_tile;

/* The fixed part of the scatter's shared memory, with an entry for each bucket of a tile. */
typedef struct bg_part_buckets {
    bg_part_tile tile; /* kept here, since a copy in each thread would cost registers */
    uint64_t first_offset; /* of the strings at hand. It may change, so only one thread reads it */
    uint64_t row[BG_PART_BUCKETS]; /* plus a slot, the row in its group */
    uint64_t base[BG_PART_BUCKETS]; /* the same for the task at hand */
    uint64_t warp_sums[BG_PART_WARPS];
    uint32_t partition[BG_PART_BUCKETS];
    uint16_t start[BG_PART_BUCKETS + 8]; /* the first slot; one more entry ends the last bucket */
} bg_part_buckets;

/* After that come each slot's bucket and then the stage, which first holds each warp's counts. */
BG_HD uint32_t bg_part_shared_bytes(uint32_t tile_rows)
{
    uint32_t counts = BG_PART_WARPS * BG_PART_BUCKETS * 2, stage = tile_rows * 8;
    return (uint32_t)sizeof(bg_part_buckets) + tile_rows * 2 + (stage > counts ? stage : counts);
}

#endif
