/* A table's columns as DLPack tensors and as Arrow. Any thread may make these calls. */
#ifndef BARGE_EXPORT_H
#define BARGE_EXPORT_H

#include <barge/arrow_abi.h>
#include <barge/table.h>
#include <dlpack/dlpack.h>

/* Names a column of one table, at any depth. The root's children are the table's columns. */
typedef uint32_t barge_column;
#define BARGE_ROOT ((barge_column)0)

/* One of a column's buffers. A string view has the data and offsets of a large string, as copies.
 */
typedef enum barge_part {
    BARGE_PART_VALUES = 0, /* the column as one tensor; refused with nulls, or if it is not plain */
    BARGE_PART_DATA = 1, /* values whatever is null; a string's bytes; a dictionary's indices */
    BARGE_PART_OFFSETS = 2,
    BARGE_PART_VALIDITY = 3, /* a byte a row, 1 where it is valid */
    BARGE_PART_SIZES = 4, /* of a list view */
    BARGE_PART_TYPE_IDS = 5, /* of a union */
} barge_part;

/* Its strings last as long as the table. */
typedef struct barge_column_info {
    size_t struct_size;
    const char *name;
    const char *format; /* Arrow's format string */
    uint64_t length;
    uint64_t null_count;
    uint32_t num_children; /* a dictionary's one child is its values */
    uint32_t parts; /* bit 1 << part is set for each barge_part that the column has */
    bool is_dictionary;
    bool has_strings; /* it suits barge_column_string: text or binary, perhaps as a dictionary */
    bool is_text; /* those strings are UTF-8 */
    uint32_t num_metadata; /* pairs; those of BARGE_ROOT are the schema's */
} barge_column_info;
#define BARGE_COLUMN_INFO \
    { \
        sizeof(barge_column_info), NULL, NULL, 0, 0, 0, 0, false, false, false, 0 \
    }
BARGE_API void barge_column_info_init(barge_column_info *info, size_t size);

/* Finds a top-level column. A name that two columns share is refused. */
BARGE_API barge_status barge_table_find(const barge_table *table, const char *name,
                                        barge_column *column, barge_error *err);
BARGE_API barge_status barge_column_child(const barge_table *table, barge_column parent,
                                          uint32_t index, barge_column *child, barge_error *err);
BARGE_API barge_status barge_column_describe(const barge_table *table, barge_column column,
                                             barge_column_info *info, barge_error *err);

/* One pair of a column's metadata. The bytes end in no NUL, and last as long as the table. */
typedef struct barge_metadata {
    const char *key, *value;
    size_t key_size, value_size;
} barge_metadata;

BARGE_API barge_status barge_column_metadata(const barge_table *table, barge_column column,
                                             uint32_t index, barge_metadata *pair,
                                             barge_error *err);
/* False if the column has no such key. */
BARGE_API bool barge_column_find_metadata(const barge_table *table, barge_column column,
                                          const char *key, barge_metadata *pair);

/* Finds one string of a column in host memory, in constant time, with its bounds checked. `*bytes`
 * is NULL for a null. It ends in no NUL, and lasts as long as the table. */
BARGE_API barge_status barge_column_string(const barge_table *table, barge_column column,
                                           uint64_t row, const char **bytes, size_t *size,
                                           barge_error *err);

/* Copies a column's strings into a table on the same device, with the columns "data", a uint8
 * tensor of [rows, width] padded with zeros, and "lengths", of int64. A null has length 0. A width
 * of 0 means the longest string's; a string longer than any other width is refused. The caller
 * releases `*padded`. */
BARGE_API barge_status barge_column_to_padded(barge_table *table, barge_column column,
                                              uint64_t width, barge_table **padded,
                                              barge_error *err);

/* Packs one column, of any depth, as the only column of a table that does not keep `table` alive.
 * BARGE_ROOT copies the whole. The caller releases `*copy`. */
BARGE_API barge_status barge_column_copy(barge_table *table, barge_column column,
                                         const barge_pack_options *options, barge_table **copy,
                                         barge_error *err);

/* The tensor holds a reference to the table until its deleter runs. The data is ready on every
 * stream. Bits are offered as bytes, in a copy that is flagged as one. */
BARGE_API barge_status barge_column_to_dlpack(barge_table *table, barge_column column,
                                              barge_part part, DLManagedTensorVersioned **tensor,
                                              barge_error *err);
BARGE_API barge_status barge_column_to_legacy_dlpack(barge_table *table, barge_column column,
                                                     barge_part part, DLManagedTensor **tensor,
                                                     barge_error *err);

/* The whole packed buffer as one uint8 tensor, owned as above. */
BARGE_API barge_status barge_table_buffer_to_dlpack(barge_table *table,
                                                    DLManagedTensorVersioned **tensor,
                                                    barge_error *err);

/* Wraps `tensor`, which it takes over even on failure, in the struct that has no version. */
BARGE_API barge_status barge_dlpack_to_legacy(DLManagedTensorVersioned *tensor,
                                              DLManagedTensor **legacy, barge_error *err);

/* BARGE_ROOT exports the whole table as a struct array. Either output may be NULL. The caller
 * releases both; each child array holds its own reference to the table. */
BARGE_API barge_status barge_column_to_arrow(barge_table *table, barge_column column,
                                             struct ArrowSchema *schema,
                                             struct ArrowDeviceArray *array, barge_error *err);

/* A stream of one batch in host memory, copied there if the table is elsewhere. The caller
 * releases it. */
BARGE_API barge_status barge_column_to_arrow_stream(barge_table *table, barge_column column,
                                                    struct ArrowArrayStream *stream,
                                                    barge_error *err);

/* A stream of one batch, on the table's device. The caller releases it. */
BARGE_API barge_status barge_column_to_arrow_device_stream(barge_table *table, barge_column column,
                                                           struct ArrowDeviceArrayStream *stream,
                                                           barge_error *err);

#endif
