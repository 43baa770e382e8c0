/* The records and type ids of libcudf's packed_columns. Any thread. */
#ifndef BG_INTEROP_CUDF_FORMAT_H
#define BG_INTEROP_CUDF_FORMAT_H

#include "interop/column.h"

#include <barge/cudf.h>

#define BG_CUDF_VERSION 2
#define BG_CUDF_ABSENT (-1)

/* Arrow has no duration in days, so such a column is int32 with this pair in its metadata. */
#define BG_CUDF_TYPE_KEY "barge:cudf_type"
#define BG_CUDF_DAYS "duration_days"

typedef struct bg_cudf_header {
    int32_t version, num_columns, num_rows, zero;
} bg_cudf_header;

/* One column. The legacy header is one too: BG_CUDF_EMPTY, with the number of columns as size. */
typedef struct bg_cudf_entry {
    int32_t type, scale, size, null_count;
    int64_t data_offset, null_mask_offset;
    int32_t num_children, zero;
} bg_cudf_entry;

_Static_assert(sizeof(bg_cudf_header) == 16 && sizeof(bg_cudf_entry) == 40, "libcudf's records");

enum {
    BG_CUDF_EMPTY = 0,
    BG_CUDF_INT8 = 1,
    BG_CUDF_INT32 = 3,
    BG_CUDF_INT64 = 4,
    BG_CUDF_BOOL = 11,
    BG_CUDF_DURATION_DAYS = 17,
    BG_CUDF_DICTIONARY = 22,
    BG_CUDF_STRING = 23,
    BG_CUDF_LIST = 24,
    BG_CUDF_DECIMAL32 = 25, /* those of 64 and 128 bits follow */
    BG_CUDF_STRUCT = 28,
};

/* Arrow's format for the entry's type, with int32 offsets. False if there is none. */
bool bg_cudf_format(const bg_cudf_entry *entry, char format[32]);

/* Sets the type and scale under which libcudf reads a field's buffers as they are, or else returns
 * false. */
bool bg_cudf_type_of(const bg_schema *schema, uint32_t field, bg_cudf_entry *entry);

/* libcudf reads a bitmap in 32-bit words. */
static inline uint64_t bg_cudf_mask_size(uint64_t rows)
{
    return (rows + 31) / 32 * 4;
}

/* As barge_cudf_convert. With `for_packing`, bg_cudf_type_of knows every field of the result. */
barge_status bg_cudf_convert(barge_table *table, bool for_packing, barge_table **converted,
                             barge_error *err);

#endif
