/* Plain C arrays in and out. */
#include "tests/unit/interop/interop_support.h"

#include "interop/tensor_type.h"

static void every_type_comes_out_as_itself_and_as_no_other(void **state)
{
    (void)state;
    static const char *const formats[] = {"c", "s", "i", "l", "C",   "S", "I",
                                          "L", "e", "f", "g", "w:2", "b"};
    static const size_t widths[] = {1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 1};
    static const uint8_t bytes[24] = {1, 0, 1, 1, 0, 1, [17] = 1, [23] = 1};
    for (barge_type type = BARGE_TYPE_INT8; type <= BARGE_TYPE_BOOL; type++) {
        barge_data *data = new_set();
        assert_ok(barge_data_add_array(data, "x", type, bytes, 3, NULL, &err));
        barge_table *table = pack_data(data);
        struct ArrowSchema schema;
        assert_ok(barge_column_to_arrow(table, column_named(table, "x"), &schema, NULL, &err));
        assert_string_equal(schema.format, formats[type - 1]);
        schema.release(&schema);
        barge_array array;
        assert_ok(barge_table_array(table, "x", type, &array, &err));
        assert_int_equal(array.count, 3);
        assert_memory_equal(array.values, bytes, 3 * widths[type - 1]);
        for (barge_type other = BARGE_TYPE_INT8; other <= BARGE_TYPE_BOOL; other++)
            if (other != type)
                assert_fails(barge_table_array(table, "x", other, &array, &err),
                             BARGE_INVALID_INPUT, "whose values are not");
        assert_int_equal(table->references, 1);
        barge_table_release(table);
    }
}

DEVICE_TEST(rows_of_tensors_stay_on_their_device)
{
    const int32_t numbers[2][2][3] = {{{1, 2, 3}, {4, 5, 6}}, {{7, 8, 9}, {10, 11, 12}}};
    void *there = test_device_alloc(device, sizeof numbers);
    assert_ok(bg_copy(device, there, bg_host(), numbers, sizeof numbers, &err));
    barge_array_options options = BARGE_ARRAY_OPTIONS;
    options.device = device->id;
    options.row_shape = SHAPE(2, 3);
    options.row_rank = 2;
    barge_data *data = new_set();
    assert_ok(barge_data_add_array(data, "x", BARGE_TYPE_INT32, there, 2, &options, &err));
    barge_table *table = pack_data(data);
    bg_pool_free(device, there);
    assert_rows(table, "{[1,2,3,4,5,6]}\n{[7,8,9,10,11,12]}\n");
    assert_int_equal(barge_table_device(table).type, device->id.type);
    barge_array array;
    assert_ok(barge_table_array(table, "x", BARGE_TYPE_INT32, &array, &err));
    assert_int_equal(array.count, 12);
    void *back = test_download(device, array.values, sizeof numbers);
    assert_memory_equal(back, numbers, sizeof numbers);
    free(back);
    barge_table_release(table);
}

static void a_bad_array_is_refused_and_leaves_the_data_usable(void **state)
{
    (void)state;
    const double values[] = {1};
    barge_data *data = new_set();
    const barge_type type = BARGE_TYPE_FLOAT64;
    assert_fails(barge_data_add_array(data, "x", 0, values, 1, NULL, &err), BARGE_INVALID_INPUT,
                 "no type 0");
    assert_fails(barge_data_add_array(data, "x", 14, values, 1, NULL, &err), BARGE_INVALID_INPUT,
                 "no type 14");
    assert_fails(barge_data_add_array(data, NULL, type, values, 1, NULL, &err), BARGE_INVALID_INPUT,
                 "name is NULL");
    assert_fails(barge_data_add_array(data, "x", type, NULL, 1, NULL, &err), BARGE_INVALID_INPUT,
                 "its data is NULL");
    assert_fails(barge_data_add_array(data, "x", type, values, UINT64_MAX, NULL, &err),
                 BARGE_INVALID_INPUT, "too large");
    barge_array_options options = BARGE_ARRAY_OPTIONS;
    options.row_rank = 1;
    assert_fails(barge_data_add_array(data, "x", type, values, 1, &options, &err),
                 BARGE_INVALID_INPUT, "shape is NULL");
    assert_ok(barge_data_add_array(data, "x", type, NULL, 0, NULL, &err));
    barge_table *table = pack_data(data);
    barge_array array = {.count = 1};
    assert_ok(barge_table_array(table, "x", type, &array, &err));
    assert_true(array.count == 0 && !array.values && barge_table_num_columns(table) == 1);
    barge_table_release(table);
}

static void a_column_that_is_no_plain_array_is_refused(void **state)
{
    (void)state;
    test_table host = test_table_with("holes=i bits=b text=u");
    TEST_ARRAY(&host, (.length = 2), {0});
    TEST_ARRAY(&host, (.length = 2, .null_count = 1), TEST_ITEMS(uint8_t, 1),
               TEST_ITEMS(int32_t, 7, 8));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(uint8_t, 2));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 1, 2), TEST_TEXT("ab"));
    barge_table *table = pack_on(&host, bg_host());
    barge_array array;
    assert_fails(barge_table_array(table, "holes", BARGE_TYPE_INT32, &array, &err),
                 BARGE_UNSUPPORTED, "has nulls");
    assert_fails(barge_table_array(table, "bits", BARGE_TYPE_BOOL, &array, &err), BARGE_UNSUPPORTED,
                 "stored as bits");
    assert_fails(barge_table_array(table, "text", BARGE_TYPE_UINT8, &array, &err),
                 BARGE_UNSUPPORTED, "no plain tensor");
    assert_fails(barge_table_array(table, "absent", BARGE_TYPE_UINT8, &array, &err),
                 BARGE_INVALID_INPUT, "no column is named");
    barge_table_release(table);
}

static void permuted_axes_are_refused(void **state)
{
    (void)state;
    barge_array_options options = BARGE_ARRAY_OPTIONS;
    options.row_shape = SHAPE(2, 2);
    options.row_rank = 2;
    barge_data *data = new_set();
    assert_ok(barge_data_add_array(data, "x", BARGE_TYPE_UINT8, "abcd", 1, &options, &err));
    barge_table *table = pack_data(data);
    struct ArrowSchema schema;
    struct ArrowDeviceArray exported;
    assert_ok(barge_column_to_arrow(table, column_named(table, "x"), &schema, &exported, &err));
    barge_table_release(table);
    bg_writer metadata = {0};
    bg_metadata_add(&metadata, BG_EXTENSION_NAME, bg_text_bytes(BG_FIXED_SHAPE_TENSOR));
    bg_metadata_add(&metadata, BG_EXTENSION_METADATA,
                    bg_text_bytes("{\"shape\":[2,2],\"permutation\":[1,0]}"));
    schema.metadata = (const char *)metadata.data;
    assert_ok(barge_data_from_arrow_device(&schema, &exported, &data, &err));
    table = pack_data(data);
    barge_array array;
    assert_fails(barge_table_array(table, "x", BARGE_TYPE_UINT8, &array, &err), BARGE_UNSUPPORTED,
                 "permuted axes");
    barge_table_release(table);
    schema.release(&schema);
    bg_writer_free(&metadata);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_comes_out_as_itself_and_as_no_other),
        ON_EACH_DEVICE(rows_of_tensors_stay_on_their_device),
        cmocka_unit_test(a_bad_array_is_refused_and_leaves_the_data_usable),
        cmocka_unit_test(a_column_that_is_no_plain_array_is_refused),
        cmocka_unit_test(permuted_axes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
