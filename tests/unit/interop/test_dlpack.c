/* Tensors in and out, and strings as tensors. */
#include "tests/unit/interop/interop_support.h"

#include "interop/import.h"
#include "interop/tensor_type.h"

static barge_table *pack_tensor(bg_device *device, DLTensor layout, bg_buffer bytes)
{
    barge_data *data = new_set();
    assert_ok(barge_data_add_tensor(data, "x", tensor_on(device, layout, bytes), BARGE_STREAM_NONE,
                                    &err));
    return pack_data(data);
}

static void assert_layout(barge_table *table, barge_column column, DLTensor expected)
{
    DLManagedTensor *tensor;
    assert_ok(barge_column_to_legacy_dlpack(table, column, BARGE_PART_VALUES, &tensor, &err));
    const DLTensor *view = &tensor->dl_tensor;
    assert_memory_equal(&view->dtype, &expected.dtype, sizeof view->dtype);
    assert_int_equal(view->ndim, expected.ndim);
    for (int64_t i = view->ndim - 1, step = 1; i >= 0; i--) {
        assert_int_equal(view->shape[i], expected.shape[i]);
        assert_int_equal(view->strides[i], expected.strides ? expected.strides[i] : step);
        step *= (int64_t)bg_max(view->shape[i], 1);
    }
    tensor->deleter(tensor);
}

/* Gives `layout` a shape and strides at random. Returns its number of elements. */
static uint64_t choose_layout(uint64_t *seed, DLTensor *layout)
{
    uint64_t elements = 1;
    for (int i = 0; i < layout->ndim; i++) {
        layout->shape[i] = test_random(seed) % 16 ? 1 + (int64_t)(test_random(seed) % 4) : 0;
        layout->strides[i] = (int64_t)(test_random(seed) % 17) - 8;
        elements *= (uint64_t)layout->shape[i];
    }
    for (int64_t i = layout->ndim - 1, step = 1; i >= 0 && test_random(seed) % 4; i--) {
        layout->strides[i] = step;
        step *= layout->shape[i];
    }
    return elements;
}

DEVICE_TEST(tensors_of_any_type_shape_and_strides_come_back_in_order)
{
    static const DLDataType dtypes[] = {
        {.code = kDLInt, .bits = 8, .lanes = 1},
        {.code = kDLUInt, .bits = 16, .lanes = 1},
        {.code = kDLFloat, .bits = 16, .lanes = 1},
        {.code = kDLFloat, .bits = 32, .lanes = 1},
        {.code = kDLInt, .bits = 64, .lanes = 1},
        {.code = kDLBfloat, .bits = 16, .lanes = 1},
        {.code = kDLComplex, .bits = 64, .lanes = 1},
        {.code = kDLComplex, .bits = 128, .lanes = 1},
        {.code = kDLFloat8_e4m3fn, .bits = 8, .lanes = 1},
        {.code = kDLFloat8_e4m3, .bits = 8, .lanes = 1},
        {.code = kDLFloat8_e5m2fnuz, .bits = 8, .lanes = 1},
        {.code = kDLFloat4_e2m1fn, .bits = 4, .lanes = 2},
        {.code = kDLFloat, .bits = 32, .lanes = 3},
        {.code = kDLBool, .bits = 8, .lanes = 1},
    };
    uint8_t memory[8192], expected[4096];
    for (uint64_t round = 0; round < (test_device_is_slow(device) ? 28 : 700); round++) {
        uint64_t seed = round;
        for (size_t i = 0; i < sizeof memory; i++)
            memory[i] = (uint8_t)test_random(&seed);
        DLTensor layout = {.ndim = (int)(round % 5),
                           .dtype = dtypes[round % BG_COUNT_OF(dtypes)],
                           .shape = (int64_t[4]){0},
                           .strides = (int64_t[4]){0},
                           .byte_offset = 2048};
        uint64_t elements = choose_layout(&seed, &layout);
        int64_t size = layout.dtype.bits * layout.dtype.lanes / 8;
        for (int64_t at = 0; at < (int64_t)elements; at++) {
            int64_t offset = 0, rest = at;
            for (int i = layout.ndim; i--; rest /= layout.shape[i])
                offset += rest % layout.shape[i] * layout.strides[i];
            memcpy(expected + at * size, memory + 2048 + offset * size, size);
        }
        barge_table *table =
            pack_tensor(device, layout, (bg_buffer){.data = memory, .size = sizeof memory});
        assert_int_equal(barge_table_kind(table),
                         layout.ndim ? BARGE_KIND_TABLE : BARGE_KIND_TENSOR_SET);
        layout.strides = NULL;
        assert_layout(table, 1, layout);
        assert_int_equal(assert_part(table, 1, BARGE_PART_VALUES,
                                     (bg_buffer){.data = expected, .size = elements * size}),
                         0);
        barge_table_release(table);
    }
    assert_int_equal(tensors_alive(), 0);
}

DEVICE_TEST(a_matrix_is_an_arrow_tensor_column_whose_rows_can_be_cut)
{
    DLTensor transposed = {.ndim = 2,
                           .dtype = {.code = kDLBfloat, .bits = 16, .lanes = 1},
                           .shape = SHAPE(3, 2),
                           .strides = SHAPE(1, 3)};
    barge_table *table = pack_tensor(device, transposed, ITEMS(int16_t, 1, 2, 3, 4, 5, 6)), *part;
    barge_metadata pair;
    assert_true(barge_column_find_metadata(table, 1, BG_EXTENSION_METADATA, &pair));
    assert_memory_equal(pair.value, "{\"shape\":[2]}", pair.value_size);
    assert_true(bg_field_metadata_is(&table->manifest.schema, 1, BG_EXTENSION_NAME,
                                     "arrow.fixed_shape_tensor"));
    assert_ok(barge_table_copy(table,
                               &(barge_selection){.has_rows = true, .row_start = 1, .row_stop = 3},
                               NULL, &part, &err));
    assert_layout(part, 1, (DLTensor){.ndim = 2, .dtype = transposed.dtype, .shape = SHAPE(2, 2)});
    assert_part(part, 1, BARGE_PART_VALUES, ITEMS(int16_t, 2, 5, 3, 6));
    barge_table_release(part);
    barge_table_release(table);
}

TEST(rows_too_long_for_arrow_keep_their_shape)
{
    DLTensor layout = {.ndim = 3, .dtype = INT32, .shape = SHAPE(0, 70000, 70000)};
    barge_table *table = pack_tensor(bg_host(), layout, (bg_buffer){0});
    assert_int_equal(barge_table_kind(table), BARGE_KIND_TENSOR_SET);
    assert_layout(table, 1, layout);
    struct ArrowDeviceArray array;
    assert_fails(barge_column_to_arrow(table, BARGE_ROOT, NULL, &array, &err), BARGE_UNSUPPORTED,
                 "share no length");
    barge_table_release(table);
}

static barge_table *tensor_column(const char *json)
{
    test_table host = {.source = {.device = bg_host()}};
    bg_writer metadata = {0};
    bg_metadata_add(&metadata, BG_EXTENSION_NAME, bg_text_bytes(BG_FIXED_SHAPE_TENSOR));
    bg_metadata_add(&metadata, BG_EXTENSION_METADATA, bg_text_bytes(json));
    bg_schema_builder *fields = &host.source.fields;
    assert_ok(bg_schema_open_root(&host.source.fields, (bg_bytes){0}, &err));
    assert_ok(bg_schema_open_field(
        fields, &(bg_field_spec){.name = "x", .format = "+w:6", .metadata = bg_written(&metadata)},
        &err));
    assert_ok(bg_schema_open_field(fields, &(bg_field_spec){.name = "item", .format = "i"}, &err));
    while (fields->depth)
        assert_ok(bg_schema_close_field(fields, &err));
    bg_writer_free(&metadata);
    TEST_ARRAY(&host, (.length = 1), {0});
    TEST_ARRAY(&host, (.length = 1), {0});
    TEST_ARRAY(&host, (.length = 6), {0}, TEST_ITEMS(int32_t, 1, 2, 3, 4, 5, 6));
    return pack_on(&host, bg_host());
}

TEST(a_permutation_becomes_strides_and_a_wrong_shape_is_refused)
{
    barge_table *table = tensor_column("{\"dim_names\": [\"shape\", \"\\\"shape\\\":[6]\", \"c\"], "
                                       "\"permutation\": [2, 0, 1], \"shape\" : [ 1, 2, 3 ]}");
    assert_layout(
        table, 1,
        (DLTensor){
            .ndim = 4, .dtype = INT32, .shape = SHAPE(1, 3, 1, 2), .strides = SHAPE(6, 1, 6, 3)});
    barge_table_release(table);
    static const char *const wrong[] = {"",
                                        "{\"shape\":[7]}",
                                        "{\"shape\":[2,3",
                                        "{\"shape\":[-2,-3]}",
                                        "{\"shape\":[2,3],\"permutation\":[0,0]}",
                                        "{\"shape\":[2,3],\"permutation\":[0,2]}",
                                        "{\"shape\":[2,3],\"permutation\":[0]}",
                                        "{\"shape\":[2,9223372036854775811]}"};
    for (size_t i = 0; i < BG_COUNT_OF(wrong); i++) {
        DLManagedTensorVersioned *tensor;
        table = tensor_column(wrong[i]);
        assert_fails(barge_column_to_dlpack(table, 1, BARGE_PART_VALUES, &tensor, &err),
                     BARGE_INVALID_INPUT, "shape is malformed");
        barge_table_release(table);
    }
}

#define assert_refused(change, status, words) \
    do { \
        DLTensor layout = {.ndim = 2, INT32, SHAPE(2, 2), SHAPE(2, 1)}; \
        DLManagedTensorVersioned *managed = \
            tensor_on(bg_host(), layout, ITEMS(int32_t, 1, 2, 3, 4)); \
        change; \
        assert_fails(barge_data_add_tensor(data, "x", managed, BARGE_STREAM_NONE, &err), status, \
                     words); \
        assert_int_equal(tensors_alive(), 0); \
    } while (0)

TEST(bad_tensors_are_refused_and_deleted)
{
    barge_data *data = new_set();
    assert_refused(managed->version.major = 2, BARGE_INVALID_INPUT, "version 2.0");
    assert_refused(managed->dl_tensor.ndim = 65, BARGE_INVALID_INPUT, "\"x\": its rank is 65");
    assert_refused(managed->dl_tensor.shape = NULL, BARGE_INVALID_INPUT, "shape");
    assert_refused(layout.shape[1] = -1, BARGE_INVALID_INPUT, "shape");
    assert_refused(layout.shape[1] = INT64_MAX / 4, BARGE_INVALID_INPUT, "shape");
    assert_refused(layout.strides[0] = INT64_MAX / 2, BARGE_INVALID_INPUT, "strides");
    assert_refused(layout.strides[0] = INT64_MIN / 16, BARGE_INVALID_INPUT, "strides");
    assert_refused(managed->dl_tensor.byte_offset = UINT64_MAX, BARGE_INVALID_INPUT, "offset");
    assert_refused(managed->dl_tensor.data = NULL, BARGE_INVALID_INPUT, "NULL");
    assert_refused(managed->dl_tensor.dtype.code = 99, BARGE_UNSUPPORTED, "code 99");
    assert_refused(managed->dl_tensor.dtype.bits = 4, BARGE_UNSUPPORTED, "whole bytes");
    assert_refused(managed->dl_tensor.device.device_type = kDLMetal, BARGE_UNSUPPORTED, "type 8");
    barge_table *table = pack_data(data);
    assert_int_equal(barge_table_num_columns(table), 0);
    barge_table_release(table);
}

TEST(each_pack_waits_for_the_stream_and_reads_the_data_anew)
{
    bg_device *device = test_device_named("test:0");
    DLTensor layout = {.ndim = 1, .dtype = INT32, .shape = SHAPE(1)};
    DLManagedTensorVersioned *there = tensor_on(device, layout, ITEMS(int32_t, 0));
    DLManagedTensorVersioned *here = tensor_on(bg_host(), layout, ITEMS(int32_t, 0));
    barge_data *data = new_set();
    assert_ok(barge_data_add_tensor(data, "here", here, BARGE_STREAM_NONE, &err));
    assert_ok(barge_data_add_tensor(data, "there", there, 9, &err));
    for (int32_t value = 1; value <= 2; value++) {
        *(int32_t *)here->dl_tensor.data = value;
        bg_test_device_write_later(device, 9, there->dl_tensor.data, &value, sizeof value);
        barge_table *table;
        assert_ok(barge_pack(data, NULL, &table, &err));
        assert_rows(table, value == 1 ? "{1,1}\n" : "{2,2}\n");
        barge_table_release(table);
    }
    barge_data_free(data);
}

DEVICE_TEST(booleans_are_bytes_in_dlpack_and_bits_in_arrow)
{
    bg_buffer bytes = ITEMS(uint8_t, 1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 1);
    barge_table *table =
        pack_tensor(device, (DLTensor){.ndim = 1, .dtype = BOOL, .shape = SHAPE(11)}, bytes);
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    assert_ok(barge_column_to_arrow(table, 1, &schema, &array, &err));
    assert_string_equal(schema.format, "b");
    assert_device_memory_equal(device, array.array.buffers[1], "\xb9\x04\0\0", 4);
    barge_data *data;
    assert_ok(barge_data_from_arrow_device(&schema, &array, &data, &err));
    schema.release(&schema);
    barge_table *bits = pack_data(data);
    assert_layout(bits, 1, (DLTensor){.ndim = 1, .dtype = BOOL, .shape = SHAPE(11)});
    assert_int_equal(assert_part(bits, 1, BARGE_PART_VALUES, bytes), DLPACK_FLAG_BITMASK_IS_COPIED);
    barge_table_release(bits);
    barge_table_release(table);
}

DEVICE_TEST(every_buffer_of_a_column_is_a_tensor)
{
    test_table host =
        test_table_with("n=i at=tsu: spans=+vl(item=c) either=+ud:3(a=n) tags=+l(item=u)");
    TEST_ARRAY(&host, (.length = 2), {0});
    TEST_ARRAY(&host, (.length = 2, .null_count = 1), TEST_ITEMS(uint8_t, 2),
               TEST_ITEMS(int32_t, 0, 8));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int64_t, 5, 6));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int32_t, 1, 0), TEST_ITEMS(int32_t, 1, 2));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int8_t, 7, 9));
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int8_t, 3, 3), TEST_ITEMS(int32_t, 0, 1));
    TEST_ARRAY(&host, (.length = 2, .null_count = 2), {0});
    TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 0, 0));
    TEST_ARRAY(&host, (.length = 0), {0}, {0}, {0});
    barge_table *table = pack_on(&host, device);
    assert_part(table, 1, BARGE_PART_DATA, ITEMS(int32_t, 0, 8));
    assert_part(table, 1, BARGE_PART_VALIDITY, ITEMS(uint8_t, 0, 1));
    assert_part(table, 2, BARGE_PART_DATA, ITEMS(int64_t, 5, 6));
    assert_part(table, 2, BARGE_PART_VALIDITY, ITEMS(uint8_t, 1, 1));
    assert_part(table, 3, BARGE_PART_OFFSETS, ITEMS(int32_t, 1, 0));
    assert_part(table, 3, BARGE_PART_SIZES, ITEMS(int32_t, 1, 2));
    assert_part(table, 5, BARGE_PART_TYPE_IDS, ITEMS(int8_t, 3, 3));
    assert_part(table, 5, BARGE_PART_OFFSETS, ITEMS(int32_t, 0, 1));
    assert_part(table, 6, BARGE_PART_VALIDITY, ITEMS(uint8_t, 0, 0));
    barge_column item;
    assert_ok(barge_column_child(table, column_named(table, "tags"), 0, &item, &err));
    assert_part(table, item, BARGE_PART_OFFSETS, ITEMS(int32_t, 0));
    assert_part(table, item, BARGE_PART_DATA, (bg_buffer){0});
    DLManagedTensorVersioned *tensor;
    assert_fails(barge_column_to_dlpack(table, 1, BARGE_PART_VALUES, &tensor, &err),
                 BARGE_UNSUPPORTED, "\"n\": it is int32, and has nulls");
    assert_fails(barge_column_to_dlpack(table, 2, BARGE_PART_VALUES, &tensor, &err),
                 BARGE_UNSUPPORTED, "no plain tensor");
    assert_fails(barge_column_to_dlpack(table, 1, 6, &tensor, &err), BARGE_INVALID_INPUT, "part 6");
    assert_fails(barge_column_child(table, 1, 0, &item, &err), BARGE_INVALID_INPUT, "no child 0");
    barge_table_release(table);
}

DEVICE_TEST(a_column_exports_just_the_parts_that_it_lists)
{
    for (uint64_t seed = 0; seed < (test_device_is_slow(device) ? 5 : 100); seed++) {
        test_table host = test_table_random(seed, (test_shape){0});
        barge_table *table = pack_on(&host, device);
        table->storage.read_only = true;
        for (barge_column column = 0; column < table->manifest.schema.num_fields; column++) {
            barge_column_info info = BARGE_COLUMN_INFO;
            assert_ok(barge_column_describe(table, column, &info, &err));
            for (barge_part part = 0; part <= BARGE_PART_TYPE_IDS; part++) {
                DLManagedTensorVersioned *tensor = NULL;
                assert_int_equal(barge_column_to_dlpack(table, column, part, &tensor, NULL),
                                 info.parts >> part & 1 ? BARGE_OK : BARGE_UNSUPPORTED);
                if (!tensor)
                    continue;
                assert_int_equal(tensor->flags, table->references == 2
                                                    ? DLPACK_FLAG_BITMASK_READ_ONLY
                                                    : DLPACK_FLAG_BITMASK_IS_COPIED);
                tensor->deleter(tensor);
            }
        }
        barge_table_release(table);
    }
}

/* "ab", null, "" and a string too long for a view, in three layouts. */
static barge_table *three_spellings(bg_device *device)
{
    test_table host = test_table_with("plain=U view=vu coded=C{u}");
    TEST_ARRAY(&host, (.length = 4), {0});
    TEST_ARRAY(&host, (.length = 4, .null_count = 1), TEST_ITEMS(uint8_t, 13),
               TEST_ITEMS(int64_t, 0, 2, 2, 2, 15), TEST_TEXT("abthirteen long"));
    TEST_ARRAY(&host, (.length = 4, .null_count = 1), TEST_ITEMS(uint8_t, 13),
               TEST_ITEMS(int32_t, 2, 0x6261, [12] = 13, 0x72696874, 0, 1),
               TEST_TEXT("_thirteen long"));
    TEST_ARRAY(&host, (.length = 4), {0}, TEST_ITEMS(uint8_t, 3, 2, 1, 0));
    TEST_ARRAY(&host, (.length = 4, .null_count = 1), TEST_ITEMS(uint8_t, 11),
               TEST_ITEMS(int32_t, 0, 13, 13, 13, 15), TEST_TEXT("thirteen longab"));
    return pack_on(&host, device);
}

DEVICE_TEST(strings_of_any_layout_are_flattened_and_padded)
{
    barge_table *table = three_spellings(device), *padded;
    for (barge_column column = 1; column <= 2; column++) {
        assert_part(table, column, BARGE_PART_OFFSETS, ITEMS(int64_t, 0, 2, 2, 2, 15));
        assert_part(table, column, BARGE_PART_DATA, TEXT("abthirteen long"));
    }
    for (barge_column column = 1; column <= 3; column++) {
        uint8_t expected[4 * 15] = "ab";
        uint64_t width = column == 1 ? 15 : 13;
        memcpy(expected + 3 * width, "thirteen long", sizeof "thirteen long");
        assert_ok(barge_column_to_padded(table, column, column == 1 ? width : 0, &padded, &err));
        assert_layout(padded, 1,
                      (DLTensor){.ndim = 2,
                                 .dtype = {.code = kDLUInt, .bits = 8, .lanes = 1},
                                 .shape = SHAPE(4, (int64_t)width)});
        assert_part(padded, 1, BARGE_PART_VALUES, (bg_buffer){.data = expected, .size = 4 * width});
        assert_part(padded, column_named(padded, "lengths"), BARGE_PART_VALUES,
                    ITEMS(int64_t, 2, 0, 0, 13));
        barge_table_release(padded);
        assert_fails(barge_column_to_padded(table, column, 12, &padded, &err), BARGE_INVALID_INPUT,
                     "row 3 has 13 bytes");
        barge_table *bad = tampered(table, column, 1,
                                    column == 2   ? 48
                                    : column == 1 ? 32
                                                  : 3,
                                    TEXT("\x7f"));
        assert_fails(barge_column_to_padded(bad, column, 0, &padded, &err), BARGE_INVALID_INPUT,
                     "out of range, at row 3");
        barge_table_release(bad);
    }
    assert_fails(barge_column_to_padded(table, 1, UINT64_MAX / 2, &padded, &err), BARGE_NO_SPACE,
                 "no memory");
    barge_table_release(table);
}

TEST(one_string_is_found_in_any_layout)
{
    static const char *const expected[] = {"ab", NULL, "", "thirteen long"};
    barge_table *table = three_spellings(bg_host());
    const char *bytes;
    size_t size;
    for (barge_column column = 1; column <= 3; column++) {
        for (uint64_t row = 0; row < 4; row++) {
            assert_ok(barge_column_string(table, column, row, &bytes, &size, &err));
            assert_int_equal(bytes == NULL, expected[row] == NULL);
            assert_int_equal(size, bytes ? strlen(expected[row]) : 0);
            assert_true(!size || memcmp(bytes, expected[row], size) == 0);
        }
        assert_fails(barge_column_string(table, column, 4, &bytes, &size, &err),
                     BARGE_INVALID_INPUT, "no row 4");
    }
    assert_fails(barge_column_string(table, BARGE_ROOT, 0, &bytes, &size, &err), BARGE_UNSUPPORTED,
                 "no strings");
    barge_table_release(table);
    table = three_spellings(test_device_named("test:0"));
    assert_fails(barge_column_string(table, 1, 0, &bytes, &size, &err), BARGE_UNSUPPORTED,
                 "not in host memory");
    barge_table_release(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(tensors_of_any_type_shape_and_strides_come_back_in_order),
        ON_EACH_DEVICE(a_matrix_is_an_arrow_tensor_column_whose_rows_can_be_cut),
        ON_EACH_DEVICE(booleans_are_bytes_in_dlpack_and_bits_in_arrow),
        ON_EACH_DEVICE(every_buffer_of_a_column_is_a_tensor),
        ON_EACH_DEVICE(a_column_exports_just_the_parts_that_it_lists),
        ON_EACH_DEVICE(strings_of_any_layout_are_flattened_and_padded),
        cmocka_unit_test(rows_too_long_for_arrow_keep_their_shape),
        cmocka_unit_test(a_permutation_becomes_strides_and_a_wrong_shape_is_refused),
        cmocka_unit_test(bad_tensors_are_refused_and_deleted),
        cmocka_unit_test(each_pack_waits_for_the_stream_and_reads_the_data_anew),
        cmocka_unit_test(one_string_is_found_in_any_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
