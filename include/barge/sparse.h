/* Sparse arrays, as binsparse 0.1 describes them: a descriptor, and named tensors of rank 1. */
#ifndef BARGE_SPARSE_H
#define BARGE_SPARSE_H

#include <barge/data.h>
#include <barge/table.h>

/* Each has "values", and the index arrays named here. The numbers are stored in manifests. */
typedef enum barge_sparse_format {
    BARGE_SPARSE_DVEC = 1,
    BARGE_SPARSE_DMATR = 2,
    BARGE_SPARSE_DMATC = 3,
    BARGE_SPARSE_CVEC = 4, /* indices_0 */
    BARGE_SPARSE_CSR = 5, /* pointers_to_1, indices_1 */
    BARGE_SPARSE_CSC = 6,
    BARGE_SPARSE_DCSR = 7, /* indices_0, pointers_to_1, indices_1 */
    BARGE_SPARSE_DCSC = 8,
    BARGE_SPARSE_COOR = 9, /* indices_0, indices_1 */
    BARGE_SPARSE_COOC = 10,
} barge_sparse_format;

/* Any but the first stores one triangle of a square matrix. The numbers are stored in manifests. */
typedef enum barge_sparse_structure {
    BARGE_STRUCTURE_GENERAL = 0,
    BARGE_STRUCTURE_SYMMETRIC_LOWER = 1,
    BARGE_STRUCTURE_SYMMETRIC_UPPER = 2,
    BARGE_STRUCTURE_HERMITIAN_LOWER = 3,
    BARGE_STRUCTURE_HERMITIAN_UPPER = 4,
    BARGE_STRUCTURE_SKEW_SYMMETRIC_LOWER = 5,
    BARGE_STRUCTURE_SKEW_SYMMETRIC_UPPER = 6,
} barge_sparse_structure;

typedef struct barge_sparse {
    size_t struct_size;
    barge_sparse_format format;
    barge_sparse_structure structure;
    uint64_t shape[2]; /* rows, columns, in every format; a vector's is its length, and 0 */
    uint64_t num_stored; /* binsparse's number_of_stored_values */
    bool is_iso; /* "values" holds one value, which every stored entry has */
    bool has_fill; /* "fill_value" holds one value, which every other entry has */
} barge_sparse;
#define BARGE_SPARSE \
    { \
        sizeof(barge_sparse), (barge_sparse_format)0, BARGE_STRUCTURE_GENERAL, {0, 0}, 0, false, \
            false \
    }
BARGE_API void barge_sparse_init(barge_sparse *sparse, size_t size);

/* Makes a set from barge_data_new a sparse array. Call it after adding the format's arrays under
 * their names, and no others. Indices that are unsorted, repeated or out of range are refused, on
 * any device, here and each time that the data is sent or packed. */
BARGE_API barge_status barge_data_set_sparse(barge_data *data, const barge_sparse *sparse,
                                             barge_error *err);

/* Describes a table of BARGE_KIND_SPARSE, whose arrays are its columns. Start `sparse` from
 * BARGE_SPARSE. Any thread. */
BARGE_API barge_status barge_table_sparse(const barge_table *table, barge_sparse *sparse,
                                          barge_error *err);

/* Binsparse's spellings, as in "CSR" and "symmetric_lower"; "general" stands for no structure. The
 * strings are static, and NULL for an unknown number. Any thread. */
BARGE_API const char *barge_sparse_format_name(barge_sparse_format format);
BARGE_API const char *barge_sparse_structure_name(barge_sparse_structure structure);

/* Also reads the aliases "COO" and "DMAT". Any thread. */
BARGE_API barge_status barge_sparse_format_parse(const char *name, barge_sparse_format *format,
                                                 barge_error *err);
BARGE_API barge_status barge_sparse_structure_parse(const char *name,
                                                    barge_sparse_structure *structure,
                                                    barge_error *err);

#endif
