/* Plain C arrays of numbers, into a barge_data and out of a table. */
#ifndef BARGE_ARRAY_H
#define BARGE_ARRAY_H

#include <barge/data.h>
#include <barge/export.h>

typedef enum barge_type {
    BARGE_TYPE_INT8 = 1,
    BARGE_TYPE_INT16 = 2,
    BARGE_TYPE_INT32 = 3,
    BARGE_TYPE_INT64 = 4,
    BARGE_TYPE_UINT8 = 5,
    BARGE_TYPE_UINT16 = 6,
    BARGE_TYPE_UINT32 = 7,
    BARGE_TYPE_UINT64 = 8,
    BARGE_TYPE_FLOAT16 = 9,
    BARGE_TYPE_FLOAT32 = 10,
    BARGE_TYPE_FLOAT64 = 11,
    BARGE_TYPE_BFLOAT16 = 12,
    BARGE_TYPE_BOOL = 13, /* a byte each */
} barge_type;

typedef struct barge_array_options {
    size_t struct_size;
    barge_device device; /* where the values are; default: the host */
    barge_stream stream; /* on a GPU, they are read after its work; default: the legacy stream */
    const int64_t *row_shape; /* makes each row a row-major tensor. It is borrowed for the call */
    size_t row_rank;
} barge_array_options;
#define BARGE_ARRAY_OPTIONS \
    { \
        sizeof(barge_array_options), BARGE_DEFAULT_DEVICE, 0, NULL, 0 \
    }
BARGE_API void barge_array_options_init(barge_array_options *options, size_t size);

/* Adds a member of `rows` rows to data from barge_data_new. The values are not copied and stay the
 * caller's: they must be there whenever `data` is sent, packed or partitioned. */
BARGE_API barge_status barge_data_add_array(barge_data *data, const char *name, barge_type type,
                                            const void *values, uint64_t rows,
                                            const barge_array_options *options, barge_error *err);

/* The values lie on the table's device and last as long as the table. */
typedef struct barge_array {
    const void *values; /* NULL if there are none */
    uint64_t count; /* of values: the rows, times the elements of each */
} barge_array;

/* Finds a column's values without a copy. Refuses another type than `type`, nulls, and values that
 * are not stored as a row-major array, such as Arrow's bit-packed booleans. Any thread. */
BARGE_API barge_status barge_column_array(barge_table *table, barge_column column, barge_type type,
                                          barge_array *array, barge_error *err);
/* The same for the top-level column of that name. */
BARGE_API barge_status barge_table_array(barge_table *table, const char *name, barge_type type,
                                         barge_array *array, barge_error *err);

#endif
