/* Sparse arrays. Most cases store this matrix, or spoil it:
 *
 *   1 . .
 *   . . .
 *   2 . 3 */
#include "tests/unit/interop/interop_support.h"

#define I(...) TEST_ITEMS(int32_t, __VA_ARGS__)

typedef struct example {
    barge_sparse_format format;
    bg_buffer indices_0, pointers, indices_1;
    const char *refusal;
    barge_sparse_structure structure;
} example;

static barge_data *arrays_of(bg_device *device, const example *sample)
{
    barge_data *data = new_set();
    if (sample->indices_0.data)
        add_vector(data, "indices_0", device, INT32, sample->indices_0);
    if (sample->pointers.data)
        add_vector(data, "pointers_to_1", device, INT32, sample->pointers);
    if (sample->indices_1.data)
        add_vector(data, "indices_1", device, INT32, sample->indices_1);
    add_vector(data, "values", device, INT64, ITEMS(int64_t, 1, 2, 3));
    return data;
}

static barge_sparse descriptor_of(const example *sample)
{
    bool is_vector = sample->format == BARGE_SPARSE_DVEC || sample->format == BARGE_SPARSE_CVEC;
    bool is_dense = sample->format <= BARGE_SPARSE_DMATC;
    return (barge_sparse){.struct_size = sizeof(barge_sparse),
                          .format = sample->format,
                          .structure = sample->structure,
                          .shape = {3, is_vector  ? 0
                                       : is_dense ? 1
                                                  : 3},
                          .num_stored = 3};
}

static void check_example(bg_device *device, const example *sample)
{
    barge_data *data = arrays_of(device, sample);
    barge_sparse sparse = descriptor_of(sample), found = BARGE_SPARSE;
    if (sample->refusal)
        assert_fails(barge_data_set_sparse(data, &sparse, &err), BARGE_INVALID_INPUT,
                     sample->refusal);
    else
        assert_ok(barge_data_set_sparse(data, &sparse, &err));
    barge_table *table = pack_data(data);
    assert_int_equal(barge_table_sparse(table, &found, NULL),
                     sample->refusal ? BARGE_INVALID_INPUT : BARGE_OK);
    if (!sample->refusal)
        assert_memory_equal(&found, &sparse, offsetof(barge_sparse, has_fill) + 1);
    assert_part(table, column_named(table, "values"), BARGE_PART_VALUES, ITEMS(int64_t, 1, 2, 3));
    barge_table_release(table);
}

DEVICE_TEST(every_format_is_carried)
{
    const example examples[] = {
        {.format = BARGE_SPARSE_DVEC},
        {.format = BARGE_SPARSE_DMATR},
        {.format = BARGE_SPARSE_DMATC},
        {.format = BARGE_SPARSE_CVEC, .indices_0 = I(0, 1, 2)},
        {.format = BARGE_SPARSE_CSR,
         .indices_0 = {0},
         .pointers = I(0, 1, 1, 3),
         .indices_1 = I(0, 0, 2),
         .refusal = NULL,
         .structure = BARGE_STRUCTURE_SYMMETRIC_LOWER},
        {.format = BARGE_SPARSE_CSC,
         .indices_0 = {0},
         .pointers = I(0, 2, 2, 3),
         .indices_1 = I(0, 2, 2),
         .refusal = NULL,
         .structure = BARGE_STRUCTURE_HERMITIAN_LOWER},
        {.format = BARGE_SPARSE_DCSR,
         .indices_0 = I(0, 2),
         .pointers = I(0, 1, 3),
         .indices_1 = I(0, 0, 2)},
        {.format = BARGE_SPARSE_DCSC,
         .indices_0 = I(0, 2),
         .pointers = I(0, 2, 3),
         .indices_1 = I(0, 2, 2)},
        {.format = BARGE_SPARSE_COOR,
         .indices_0 = I(0, 2, 2),
         .pointers = {0},
         .indices_1 = I(0, 0, 2),
         .refusal = NULL,
         .structure = BARGE_STRUCTURE_SYMMETRIC_LOWER},
        {.format = BARGE_SPARSE_COOC,
         .indices_0 = I(0, 2, 2),
         .pointers = {0},
         .indices_1 = I(0, 0, 2),
         .refusal = NULL,
         .structure = BARGE_STRUCTURE_SYMMETRIC_UPPER},
    };
    for (size_t i = 0; i < BG_COUNT_OF(examples); i++) {
        check_example(device, &examples[i]);
        barge_sparse_format parsed;
        assert_ok(
            barge_sparse_format_parse(barge_sparse_format_name(examples[i].format), &parsed, &err));
        assert_int_equal(parsed, examples[i].format);
    }
}

static const example malformed[] = {
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 1, 3),
     .indices_1 = I(0, 2, 0),
     .refusal = "\"indices_1\": indices are unsorted"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 1, 3),
     .indices_1 = I(0, 2, 2),
     .refusal = "repeated, at stored row 2"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 1, 3),
     .indices_1 = I(-1, 0, 2),
     .refusal = "out of range, at stored row 0"},
    {.format = BARGE_SPARSE_CSC,
     .pointers = I(0, 1, 1, 3),
     .indices_1 = I(0, 0, 3),
     .refusal = "out of range, at stored column 2"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(1, 1, 1, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "\"pointers_to_1\": pointers must"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 0, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "pointers must"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 1, 2),
     .indices_1 = I(0, 0, 2),
     .refusal = "pointers must"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 99999, 1, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "pointers must"},
    {.format = BARGE_SPARSE_CSR,
     .pointers = I(0, 1, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "has 3 elements, and this CSR array needs 4"},
    {.format = BARGE_SPARSE_CSR,
     .indices_1 = I(0, 0, 2),
     .refusal = "no column is named \"pointers_to_1\""},
    {.format = BARGE_SPARSE_CSR,
     .indices_0 = I(0),
     .pointers = I(0, 1, 1, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "no part of CSR"},
    {.format = BARGE_SPARSE_DCSR,
     .indices_0 = I(2, 2),
     .pointers = I(0, 1, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "\"indices_0\": indices are unsorted"},
    {.format = BARGE_SPARSE_DCSR,
     .indices_0 = {.data = (const uint8_t *)""},
     .pointers = I(0),
     .indices_1 = I(0, 0, 2),
     .refusal = "pointers must"},
    {.format = BARGE_SPARSE_COOR,
     .indices_0 = I(2, 0, 2),
     .indices_1 = I(0, 0, 2),
     .refusal = "\"indices_0\": indices are unsorted"},
    {.format = BARGE_SPARSE_COOR,
     .indices_0 = I(0, 2, 2),
     .indices_1 = I(0, 2, 2),
     .refusal = "repeated, at entry 2"},
    {.format = BARGE_SPARSE_COOR,
     .indices_0 = I(0, 2, 3),
     .indices_1 = I(0, 0, 2),
     .refusal = "\"indices_0\": an index is out of range"},
    {.format = BARGE_SPARSE_CVEC, .indices_0 = I(0, 1, 1), .refusal = "repeated"},
    {.format = BARGE_SPARSE_COOR,
     .indices_0 = I(0, 2, 2),
     .indices_1 = I(0, 0, 2),
     .refusal = "triangle",
     .structure = BARGE_STRUCTURE_SYMMETRIC_UPPER},
    {.format = BARGE_SPARSE_CSC,
     .pointers = I(0, 2, 2, 3),
     .indices_1 = I(0, 2, 2),
     .refusal = "triangle",
     .structure = BARGE_STRUCTURE_HERMITIAN_UPPER},
    {.format = BARGE_SPARSE_CVEC,
     .indices_0 = I(0, 1, 2),
     .refusal = "square",
     .structure = BARGE_STRUCTURE_SYMMETRIC_UPPER},
    {.format = BARGE_SPARSE_DVEC, .refusal = "structure 7", .structure = 7},
    {.format = 11, .refusal = "format 11"},
};

DEVICE_TEST(malformed_arrays_are_refused_by_name)
{
    for (size_t i = 0; i < BG_COUNT_OF(malformed); i++)
        check_example(device, &malformed[i]);
}

DEVICE_TEST(iso_values_a_fill_value_and_strided_indices)
{
    DLTensor every_other = {.ndim = 1,
                            .dtype = {.code = kDLUInt, .bits = 16, .lanes = 1},
                            .shape = SHAPE(2),
                            .strides = SHAPE(-2),
                            .byte_offset = 4};
    barge_data *data = new_set();
    assert_ok(barge_data_add_tensor(data, "indices_0",
                                    tensor_on(device, every_other, ITEMS(uint16_t, 40000, 0, 3)),
                                    BARGE_STREAM_NONE, &err));
    add_vector(data, "values", bg_host(), INT32, ITEMS(int32_t, 7));
    barge_sparse sparse = {.struct_size = sizeof sparse,
                           .format = BARGE_SPARSE_CVEC,
                           .shape = {40001},
                           .num_stored = 2,
                           .has_fill = true};
    add_vector(data, "fill_value", device, INT32, ITEMS(int32_t, -1));
    assert_fails(barge_data_set_sparse(data, &sparse, &err), BARGE_INVALID_INPUT, "\"values\"");
    sparse.is_iso = true;
    assert_ok(barge_data_set_sparse(data, &sparse, &err));
    barge_table *table = pack_data(data);
    assert_ok(barge_table_sparse(table, &sparse, &err));
    assert_true(sparse.is_iso && sparse.has_fill);
    assert_part(table, 1, BARGE_PART_VALUES, ITEMS(uint16_t, 3, 40000));
    barge_table_release(table);
}

DEVICE_TEST(indices_spoiled_later_are_still_caught)
{
    const example csr = {.format = BARGE_SPARSE_CSR,
                         .indices_0 = {0},
                         .pointers = I(0, 1, 1, 3),
                         .indices_1 = I(0, 0, 2)};
    barge_data *data = arrays_of(device, &csr);
    barge_sparse sparse = descriptor_of(&csr);
    assert_ok(barge_data_set_sparse(data, &sparse, &err));
    barge_table *table = pack_data(data), *again;
    barge_table *bad = tampered(table, column_named(table, "indices_1"), 1, 4, ITEMS(int32_t, 2));
    assert_ok(barge_data_from_table(bad, &data, &err));
    assert_fails(barge_pack(data, NULL, &again, &err), BARGE_INVALID_INPUT, "unsorted");
    barge_unpack_options options = {
        .struct_size = sizeof options, .device = device->id, .validate = BARGE_VALIDATE_FULL};
    assert_fails(barge_unpack(bad->manifest.bytes.data, bad->manifest.bytes.size, bad->storage.data,
                              bad->storage.size, &options, &again, &err),
                 BARGE_INVALID_INPUT, "unsorted");
    barge_data_free(data);
    barge_table_release(bad);
    barge_table_release(table);
}

TEST(names_are_binsparses)
{
    barge_sparse_format format;
    barge_sparse_structure structure;
    assert_ok(barge_sparse_format_parse("COO", &format, &err));
    assert_int_equal(format, BARGE_SPARSE_COOR);
    assert_ok(barge_sparse_structure_parse("skew_symmetric_upper", &structure, &err));
    assert_int_equal(structure, BARGE_STRUCTURE_SKEW_SYMMETRIC_UPPER);
    assert_fails(barge_sparse_format_parse("BSR", &format, &err), BARGE_INVALID_INPUT, "BSR");
    assert_fails(barge_sparse_structure_parse(NULL, &structure, &err), BARGE_INVALID_INPUT,
                 "unknown");
    assert_null(barge_sparse_format_name(0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(every_format_is_carried),
        ON_EACH_DEVICE(malformed_arrays_are_refused_by_name),
        ON_EACH_DEVICE(iso_values_a_fill_value_and_strided_indices),
        ON_EACH_DEVICE(indices_spoiled_later_are_still_caught),
        cmocka_unit_test(names_are_binsparses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
