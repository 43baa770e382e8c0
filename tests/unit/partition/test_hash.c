/* Known hashes, and keys that must meet. */
#include "tests/unit/partition/parting.h"

#include "kernels/partition_hash.h"

#define SPARK BARGE_HASH_SPARK
#define CUDF BARGE_HASH_CUDF

/* Frees `table`. */
static int32_t first_hash(test_table table, barge_hash hash, bg_device *device)
{
    uint32_t *hashes = hashes_on(&table, KEYS(hash, "k"), device);
    int32_t first = (int32_t)*hashes;
    free(hashes);
    test_table_free(&table);
    return first;
}

#define ONE(format, type, ...) \
    column_of(format, (type[]){__VA_ARGS__}, 1, sizeof((type[]){__VA_ARGS__}))

static test_table one_string(const char *bytes, int32_t size)
{
    test_table table = test_table_with("k=z");
    TEST_ARRAY(&table, (.length = 1), {0});
    TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 0, size),
               {size ? (const uint8_t *)bytes : NULL, (uint64_t)size});
    return table;
}

#define STRING(text) one_string(text, sizeof(text) - 1)

DEVICE_TEST(hashes_are_those_of_spark)
{
    assert_int_equal(first_hash(STRING(""), SPARK, device), 142593372);
    assert_int_equal(first_hash(STRING("hello"), SPARK, device), -1008564952);
    assert_int_equal(first_hash(STRING("天地"), SPARK, device), -1899966402);
    assert_int_equal(first_hash(STRING("\0\xc8"), SPARK, device), -424716282);
    assert_int_equal(first_hash(ONE("l", int64_t, 1), SPARK, device), -1712319331);
    assert_int_equal(first_hash(ONE("i", int32_t, 1), SPARK, device), -559580957);
    assert_int_equal(first_hash(ONE("g", uint64_t, 0xfff0000000000001), SPARK, device),
                     -1281358385);
    assert_int_equal(first_hash(ONE("d:20,2", int64_t, 128, 0), SPARK, device), -544401882);
    assert_int_equal(first_hash(ONE("i", int32_t, 0), CUDF, device), 593689054);

    test_table table = test_table_with("a=u b=+l(item=i) c=i");
    TEST_ARRAY(&table, (.length = 1), {0});
    TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 0, 5), TEST_TEXT("Spark"));
    TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 0, 1));
    TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 123));
    TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 2));
    uint32_t *hashes = hashes_on(&table, KEYS(SPARK, "a", "b", "c"), device);
    assert_int_equal((int32_t)*hashes, -1321691492);
    free(hashes);
    test_table_free(&table);
}

#define assert_alike(hash, a, b) \
    assert_int_equal(first_hash(a, hash, device), first_hash(b, hash, device))

DEVICE_TEST(types_that_spark_lacks_follow_the_manual)
{
    assert_alike(SPARK, ONE("C", uint8_t, 200), ONE("i", int32_t, 200));
    assert_alike(SPARK, ONE("S", uint16_t, 60000), ONE("i", int32_t, 60000));
    assert_alike(SPARK, ONE("I", uint32_t, 4000000000), ONE("l", int64_t, 4000000000));
    assert_alike(SPARK, ONE("L", uint64_t, UINT64_MAX), ONE("l", int64_t, -1));
    assert_alike(SPARK, ONE("e", uint16_t, 0xfc01), ONE("i", int32_t, 0x7e00));
    assert_alike(SPARK, ONE("tsn:", int64_t, -5), ONE("l", int64_t, -5));
    assert_alike(SPARK, ONE("d:9,2,32", int32_t, -7), ONE("l", int64_t, -7));
    assert_alike(SPARK, ONE("d:18,2,256", int64_t, -7, -1, -1, -1), ONE("l", int64_t, -7));
    assert_alike(SPARK, ONE("d:50,2,256", int64_t, -129, -1, -1, -1), STRING("\xff\x7f"));
    assert_alike(SPARK, ONE("w:3", char, 'a', 'b', 'c'), STRING("abc"));
    assert_alike(CUDF, ONE("s", int16_t, -2), STRING("\xfe\xff"));
    assert_alike(CUDF, ONE("d:9,2,32", int32_t, -7), ONE("i", int32_t, -7));
    assert_alike(CUDF, ONE("d:9,2", int64_t, 1, 0), STRING("\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"));
}

/* Rows take turns at 0, -0, three NaNs and null. There are enough for the vector loops. */
static test_table odd_floats(uint64_t width, uint64_t rows)
{
    static const uint64_t doubles[] = {
        0, 1ull << 63, 0x7ff8000000000000, 0xfff8000000000000, 0x7ff0000000001234, 77};
    static const uint64_t floats[] = {0, 1u << 31, 0x7fc00000, 0xffc00000, 0x7f801234, 77};
    uint8_t *values = bg_alloc(rows, width), *validity = bg_alloc(rows / 8, 1);
    for (uint64_t row = 0; row < rows; row++) {
        memcpy(values + row * width, (width == 8 ? doubles : floats) + row % 6, width);
        validity[row / 8] |= (row % 6 != 5) << row % 8;
    }
    test_table table = test_table_with(width == 8 ? "k=g" : "k=f");
    TEST_ARRAY(&table, (.length = rows - 6, .offset = 6), {0});
    TEST_ARRAY(&table, (.length = rows, .null_count = -1), {validity, rows / 8},
               {values, rows * width});
    free(values);
    free(validity);
    return table;
}

DEVICE_TEST(zeros_nans_and_nulls_each_have_one_partition)
{
    for (int way = 0; way < 12; way++) {
        bg_keys keys = KEYS((barge_hash)(way % 2), "k");
        test_table table = odd_floats(way / 2 % 2 ? 8 : 4, 240);
        bg_partition_limit_vectors((bg_vectors)(way / 4));
        uint32_t *hashes = hashes_on(&table, keys, device), *ids = ids_by_hash(&table, keys, 37);
        uint32_t expected[] = {hashes[0], hashes[0], hashes[2],
                               hashes[2], hashes[2], way % 2 ? UINT32_MAX : 42};
        assert_int_not_equal(hashes[0], hashes[2]);
        for (uint64_t row = 0; row < count_rows(&table); row++)
            assert_int_equal(hashes[row], expected[row % 6]);
        assert_parts(&table, &(bg_partition_rule){37, keys}, ids, device, device);
        free(hashes);
        free(ids);
        test_table_free(&table);
    }
}

DEVICE_TEST(a_string_hashes_alike_however_it_is_stored)
{
    test_table table = test_table_with("plain=u view=vu coded=c{U} runs=+r(ends=s values=u)");
    const bg_buffer text = TEST_TEXT("é日本語と英語");
    TEST_ARRAY(&table, (.length = 2), {0});
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 2, 20), text);
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(uint32_t, 2, 0xa9c3, 0, 0, 18, 0, 0, 2),
               text);
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int8_t, 1, 2));
    TEST_ARRAY(&table, (.length = 3), {0}, TEST_ITEMS(int64_t, 0, 0, 2, 20), text);
    TEST_ARRAY(&table, (.length = 2, .offset = 4), {0});
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int16_t, 5, 9));
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 2, 20), text);
    static const char *const others[] = {"view", "coded", "runs"};
    for (int way = 0; way < 6; way++) {
        uint32_t *expected = hashes_on(&table, KEYS((barge_hash)(way % 2), "plain"), bg_host());
        uint32_t *actual = hashes_on(&table, KEYS((barge_hash)(way % 2), others[way / 2]), device);
        assert_memory_equal(actual, expected, 2 * sizeof *actual);
        free(expected);
        free(actual);
    }
    test_table_free(&table);
}

TEST(the_modulus_is_exact)
{
    uint64_t seed = 1;
    for (int round = 0; round < 100000; round++) {
        int64_t count = 1 + (int64_t)(test_random(&seed) % (BARGE_MAX_PARTITIONS >> round % 25));
        uint32_t edges[] = {0, INT32_MAX, 1u << 31, UINT32_MAX, (uint32_t)test_random(&seed)};
        for (size_t i = 0; i < BG_COUNT_OF(edges); i++) {
            assert_int_equal(bg_partition_of_hash(bg_part_modulus_of(count, false), edges[i]),
                             edges[i] % count);
            assert_int_equal(bg_partition_of_hash(bg_part_modulus_of(count, true), edges[i]),
                             ((int32_t)edges[i] % count + count) % count);
        }
    }
}

TEST(unsuitable_keys_are_refused)
{
    test_table table = test_table_with("a=i a=l list=+l(item=i) deep=+s(m=+m(e=+s(k=i v=i)))");
    bg_schema schema = bg_source_schema(&table.source);
    assert_ok(bg_keys_check(&schema, &KEYS(SPARK, "list", "list"), &err));
    assert_fails(bg_keys_check(&schema, &KEYS(SPARK, "b"), &err), BARGE_INVALID_INPUT, "\"b\"");
    assert_fails(bg_keys_check(&schema, &KEYS(SPARK, "a"), &err), BARGE_INVALID_INPUT, "\"a\"");
    assert_fails(bg_keys_check(&schema, &KEYS(SPARK, NULL), &err), BARGE_INVALID_INPUT, "NULL");
    assert_fails(bg_keys_check(&schema, &KEYS(SPARK, "deep"), &err), BARGE_INVALID_INPUT,
                 "\"deep.m\": a map");
    assert_fails(bg_keys_check(&schema, &KEYS(CUDF, "list"), &err), BARGE_INVALID_INPUT, "flat");
    assert_fails(bg_keys_check(&schema, &KEYS((barge_hash)2, "list"), &err), BARGE_INVALID_INPUT,
                 "unknown");
    assert_fails(bg_keys_check(&schema, &(bg_keys){0}, &err), BARGE_INVALID_INPUT, "keys");
    test_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(hashes_are_those_of_spark),
        ON_EACH_DEVICE(types_that_spark_lacks_follow_the_manual),
        ON_EACH_DEVICE(zeros_nans_and_nulls_each_have_one_partition),
        ON_EACH_DEVICE(a_string_hashes_alike_however_it_is_stored),
        cmocka_unit_test(the_modulus_is_exact),
        cmocka_unit_test(unsuitable_keys_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
