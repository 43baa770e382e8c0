/* Tables to and from libcudf, which Barge does not link. Any thread may make these calls. */
#ifndef BARGE_CUDF_H
#define BARGE_CUDF_H

#include <barge/export.h>

/* The two generations of packed_columns' metadata. Neither release reads the other's. */
typedef enum barge_cudf_header {
    BARGE_CUDF_HEADER_VERSIONED = 0, /* libcudf 26.08 and later */
    BARGE_CUDF_HEADER_LEGACY = 1, /* up to 26.06 */
} barge_cudf_header;

/* Reads a packed_columns of either generation, checking every offset against `buffer_size`. The
 * buffer is copied only if it is misaligned.
 * libcudf keeps no names: `names` holds one for each top-level column, or is NULL for "0", "1" and
 * so on. `options` is as for barge_unpack. The caller releases `*table`. */
BARGE_API barge_status barge_cudf_unpack(const void *metadata, size_t metadata_size,
                                         const void *buffer, uint64_t buffer_size,
                                         const char *const *names, size_t num_names,
                                         const barge_unpack_options *options, barge_table **table,
                                         barge_error *err);

/* Writes a packed_columns. `*data` is a tensor set on the table's device, whose one uint8 column,
 * "data", is libcudf's buffer; the caller releases it, and frees `*metadata` with free. A column
 * that libcudf cannot hold without loss is BARGE_UNSUPPORTED, and is named. */
BARGE_API barge_status barge_cudf_pack(barge_table *table, barge_cudf_header header,
                                       void **metadata, size_t *metadata_size, barge_table **data,
                                       barge_error *err);

/* Gives a table of the same names and values whose barge_column_to_arrow export cuDF's
 * from_arrow_device accepts: `table` itself if it suits, or else a converted copy on its device.
 * A column that cuDF cannot hold without loss is BARGE_UNSUPPORTED, and is named. The caller
 * releases `*converted`. */
BARGE_API barge_status barge_cudf_convert(barge_table *table, barge_table **converted,
                                          barge_error *err);

/* barge_cudf_convert, then barge_column_to_arrow of BARGE_ROOT. */
BARGE_API barge_status barge_cudf_to_arrow(barge_table *table, struct ArrowSchema *schema,
                                           struct ArrowDeviceArray *array, barge_error *err);

#endif
