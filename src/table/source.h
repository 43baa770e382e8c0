/* A table as its producer laid it out: chunks of arrays, sliced anyhow, in any allocations of one
 * device. It is what the pack and partition engines read. One thread builds a source; after that
 * any may read it. It owns its description and borrows the data. */
#ifndef BG_TABLE_SOURCE_H
#define BG_TABLE_SOURCE_H

#include "device/device.h"
#include "table/schema.h"

#include <barge/table.h>

/* Arrow's C interface does not tell how large a buffer is. */
#define BG_SIZE_UNKNOWN UINT64_MAX

/* `size` bytes from `data` may be read; the engines refuse a table that needs more. NULL is an
 * absent buffer, and has size 0. */
typedef struct bg_buffer {
    const uint8_t *data;
    uint64_t size;
} bg_buffer;

#define BG_MAX_RANK 64

/* One field of one chunk, with Arrow's meanings. Nothing in it is trusted before planning. */
typedef struct bg_array {
    uint64_t length, offset;
    int64_t null_count; /* -1 if it is unknown */
    uint32_t first_buffer, num_buffers; /* in the source's `buffers`, in bg_layout's order */
    /* A BG_LAYOUT_FIXED array whose `rank` is not 0 is strided: its values are the elements of a
     * tensor in row-major order, `first_axis` indexes the source's `axes`, and the first element
     * is `origin` bytes into the buffer, since strides may be negative. */
    uint32_t first_axis, rank;
    uint64_t origin;
    /* 0, unless this chunk's offsets, indices or run ends differ in width from its field's. Only
     * bg_source_add_packed sets it, and only the pack engine reads it. */
    uint32_t own_width;
} bg_array;

typedef struct bg_axis {
    uint64_t extent;
    int64_t stride; /* in bytes */
} bg_axis;

#define BG_DESCRIPTOR_SIZE 64

/* All zeros, with a device, is an empty source. */
typedef struct bg_source {
    bg_device *device;
    /* Unless this is BARGE_KIND_TABLE, there is one chunk, the root's length is 0, and each column
     * is taken whole. */
    barge_kind kind;
    /* Describes a BARGE_KIND_SPARSE set, and is zero otherwise. The engine only carries it. */
    uint8_t descriptor[BG_DESCRIPTOR_SIZE];
    bg_schema_builder fields;
    bg_array *arrays; /* chunk after chunk, one for each field */
    bg_buffer *buffers;
    bg_axis *axes;
    size_t num_arrays, num_buffers, num_axes;
    size_t array_capacity, buffer_capacity, axis_capacity;
} bg_source;

static inline bg_schema bg_source_schema(const bg_source *source)
{
    return bg_schema_built(&source->fields);
}

static inline size_t bg_source_num_chunks(const bg_source *source)
{
    return source->num_arrays / bg_source_schema(source).num_fields;
}

/* Of all its chunks. */
uint64_t bg_source_rows(const bg_source *source);

/* Replaces the table's metadata with a copy of this. */
barge_status bg_source_set_metadata(bg_source *source, bg_bytes metadata, barge_error *err);
/* Adds pairs to the table's metadata, as bg_metadata_merge does. */
barge_status bg_source_merge_metadata(bg_source *source, bg_bytes added, barge_error *err);

/* Appends the next array, copying `array->num_buffers` buffers and `array->rank` axes. It sets
 * `first_buffer` and `first_axis` itself. */
barge_status bg_source_add_array(bg_source *source, const bg_array *array, const bg_buffer *buffers,
                                 const bg_axis *axes, barge_error *err);

/* Begins a chunk by appending the root's array. */
barge_status bg_source_add_root(bg_source *source, uint64_t rows, barge_error *err);
/* Appends the arrays of one field of `from`, and of its descendants, as they are in `chunk`. */
barge_status bg_source_add_subtree(bg_source *source, const bg_source *from, size_t chunk,
                                   uint32_t field, barge_error *err);

/* Gives an empty source these fields of `schema` as its columns. */
barge_status bg_source_open_columns(bg_source *part, const bg_schema *schema,
                                    const uint32_t *fields, size_t count, barge_error *err);
/* Appends rows of `array`, which is in `from`, as a chunk of a source that has just that column. */
barge_status bg_source_add_column_rows(bg_source *column, const bg_source *from,
                                       const bg_array *array, uint64_t first, uint64_t count,
                                       barge_error *err);
/* Whether two arrays, leaving out their children, are the same memory. */
bool bg_is_same_array(const bg_source *a_source, const bg_array *a, const bg_source *b_source,
                      const bg_array *b);

/* Appends a chunk of no rows to a source that has its fields, which makes an empty table. */
barge_status bg_import_nothing(bg_source *source, barge_error *err);

/* Grows `arrays` and `buffers`, so that the caller can append this many more to them directly. */
barge_status bg_source_reserve(bg_source *source, size_t arrays, size_t buffers, barge_error *err);

/* Makes `part`, which the caller frees, from some columns and rows of `source`. Reads no data. */
barge_status bg_source_select(const bg_source *source, const barge_selection *selection,
                              bg_source *part, barge_error *err);

/* A guess at the packed size that reads no data, for choosing who packs. */
uint64_t bg_source_size_hint(const bg_source *source);

void bg_source_free(bg_source *source);

#endif
