/* A packed table: a manifest on the host, and one buffer on any device. */
#ifndef BARGE_TABLE_H
#define BARGE_TABLE_H

#include <barge/device.h>

/* Counted references. Any thread may use a table, and several may at once. Pointers that its
 * calls return last as long as the table. */
typedef struct barge_table barge_table;
typedef struct barge_data barge_data;

typedef enum barge_kind {
    BARGE_KIND_TABLE = 0, /* columns of one length */
    BARGE_KIND_TENSOR_SET = 1,
    BARGE_KIND_SPARSE = 2, /* a tensor set with a binsparse descriptor */
} barge_kind;

typedef enum barge_validation {
    BARGE_VALIDATE_BOUNDS = 0, /* every buffer is large enough and in range; reads no data */
    BARGE_VALIDATE_FULL = 1, /* also offsets, indices, null counts and UTF-8 */
} barge_validation;

/* Option structs start with their own size, so that they can grow. Start from the macro of the
 * same name; NULL means the defaults. */
typedef struct barge_pack_options {
    size_t struct_size;
    barge_device device; /* where the buffer goes; default: where the data is */
    barge_validation validate;
} barge_pack_options;
#define BARGE_PACK_OPTIONS \
    { \
        sizeof(barge_pack_options), BARGE_DEFAULT_DEVICE, BARGE_VALIDATE_BOUNDS \
    }
BARGE_API void barge_pack_options_init(barge_pack_options *options, size_t size);

/* Packs into memory of the process-wide pool, and returns once `data` may be reused. The caller
 * releases `*table`. */
BARGE_API barge_status barge_pack(barge_data *data, const barge_pack_options *options,
                                  barge_table **table, barge_error *err);

typedef struct barge_unpack_options {
    size_t struct_size;
    barge_device device; /* where `buffer` is; default: the host */
    barge_validation validate;
    bool read_only;
    /* Called once, on any thread, when `buffer` is no longer used; also if the call fails. Without
     * it, the caller keeps `buffer` alive as long as the table and all that came out of it. */
    void (*release)(void *owner);
    void *owner;
} barge_unpack_options;
#define BARGE_UNPACK_OPTIONS \
    { \
        sizeof(barge_unpack_options), BARGE_DEFAULT_DEVICE, BARGE_VALIDATE_BOUNDS, false, NULL, \
            NULL \
    }
BARGE_API void barge_unpack_options_init(barge_unpack_options *options, size_t size);

/* Copies the manifest, and the buffer only if it is misaligned, or is writable and has tied
 * columns. The caller releases `*table`. */
BARGE_API barge_status barge_unpack(const void *manifest, size_t manifest_size, const void *buffer,
                                    uint64_t buffer_size, const barge_unpack_options *options,
                                    barge_table **table, barge_error *err);

/* A part of a table. All zeros select the whole. */
typedef struct barge_selection {
    const char *const *columns; /* NULL: every column */
    size_t num_columns;
    bool has_rows; /* rows [row_start, row_stop), cut at the table's end */
    uint64_t row_start, row_stop;
} barge_selection;

/* Packs a part of `table` (NULL: all of it) into a buffer of its own, which the caller may write
 * and which does not keep `table` alive. The caller releases `*copy`. */
BARGE_API barge_status barge_table_copy(barge_table *table, const barge_selection *selection,
                                        const barge_pack_options *options, barge_table **copy,
                                        barge_error *err);

BARGE_API barge_table *barge_table_retain(barge_table *table);
/* Tensors and Arrow arrays that came out of the table hold their own references. Accepts NULL. */
BARGE_API void barge_table_release(barge_table *table);

BARGE_API barge_kind barge_table_kind(const barge_table *table);
BARGE_API uint64_t barge_table_num_rows(const barge_table *table); /* 0 unless it is a table */
BARGE_API uint32_t barge_table_num_columns(const barge_table *table);
BARGE_API uint64_t barge_table_version(const barge_table *table); /* from 1; 0 without a name */
BARGE_API barge_device barge_table_device(const barge_table *table);
BARGE_API bool barge_table_is_read_only(const barge_table *table);
BARGE_API const void *barge_table_manifest(const barge_table *table, size_t *size);
BARGE_API void *barge_table_buffer(const barge_table *table, uint64_t *size);

#endif
