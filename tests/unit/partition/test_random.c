/* Random tables under random rules, against the text of their rows. */
#include "tests/unit/partition/parting.h"

#include "interop/data.h"

static const char *const KEY_FORMATS[] = {"l", "u", "g", "i", "vu", "b", "d:30,2", NULL};

static uint32_t below(uint64_t *seed, uint64_t limit)
{
    return (uint32_t)(test_random(seed) % limit);
}

static int compare_positions(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t *random_splits(uint64_t *seed, uint64_t rows, uint32_t count, uint32_t *ids)
{
    uint64_t *splits = bg_alloc(count, sizeof *splits);
    for (uint32_t i = 0; i + 1 < count; i++)
        splits[i] = below(seed, rows + 1);
    splits[count - 1] = rows;
    qsort(splits, count, sizeof *splits, compare_positions);
    for (uint32_t row = 0, partition = 0; row < rows; ids[row++] = partition)
        while (splits[partition] <= row)
            partition++;
    return splits;
}

static test_table random_ids(uint64_t *seed, uint64_t rows, uint32_t count, uint32_t *ids)
{
    static const char *const formats[] = {"c", "C", "s", "S", "i", "I", "l", "L"};
    uint32_t kind = count > INT8_MAX ? 2 + below(seed, 6) : below(seed, 8), width = 1 << kind / 2;
    uint32_t skew = below(seed, 2) ? 0 : 9;
    uint8_t *values = bg_alloc(rows + 1, width);
    for (uint64_t row = 0; row < rows; row++) {
        ids[row] = below(seed, 10) < skew ? count / 2 : below(seed, count);
        memcpy(values + row * width, &ids[row], bg_min(width, sizeof *ids));
    }
    test_table column = column_of(formats[kind], values, rows, width);
    free(values);
    return column;
}

static void check_one(uint64_t seed, test_shape shape, uint32_t count, bg_device *device)
{
    static const char *const names[] = {"k0", "k1", "k2"};
    const char *formats[4] = {0};
    for (int i = 0; i < 3; i++)
        formats[i] = KEY_FORMATS[below(&seed, BG_COUNT_OF(KEY_FORMATS) - 1)];
    uint32_t way = below(&seed, 3);
    shape.keys = way == 0 ? formats : NULL;
    shape.is_aligned = below(&seed, 2);
    test_table host = test_table_random(seed, shape), column = {0}, column_there = {0};
    uint64_t rows = count_rows(&host), *splits = NULL;
    uint32_t *group_of = bg_alloc(count, sizeof *group_of), *ids;
    bg_partition_rule rule = {count, .num_groups = 1 + below(&seed, 5)};
    if (way == 0) {
        rule.keys = (bg_keys){names, 1 + below(&seed, 3), (barge_hash)below(&seed, 2)};
        ids = ids_by_hash(&host, rule.keys, count);
    } else if (way == 1) {
        ids = bg_alloc(rows + 1, sizeof *ids);
        rule.splits = splits = random_splits(&seed, rows, count, ids);
    } else {
        ids = bg_alloc(rows + 1, sizeof *ids);
        column = random_ids(&seed, rows, count, ids);
        column_there = test_table_on(&column, device);
        rule.ids = below(&seed, 4) ? &column_there.source : &column.source;
    }
    for (uint32_t i = 0; i < count; i++)
        group_of[i] = below(&seed, rule.num_groups);
    rule.group_of = count > 300 || below(&seed, 2) ? group_of : NULL;
    bg_device *elsewhere = bg_is_host(device) ? test_device_named("test:1") : bg_host();
    bg_partition_limit_vectors((bg_vectors)below(&seed, 3));
    assert_parts(&host, &rule, ids, device, below(&seed, 8) ? device : elsewhere);
    bg_partition_limit_vectors(BG_VECTORS_AVX512);
    if (way == 2) {
        test_table_free(&column_there);
        test_table_free(&column);
    }
    test_table_free(&host);
    free(group_of);
    free(splits);
    free(ids);
}

static uint64_t rounds(const bg_device *device, uint64_t usual)
{
    return test_device_is_slow(device) ? usual / 8 : usual;
}

DEVICE_TEST(every_layout_keeps_its_rows)
{
    for (uint64_t seed = 0; seed < rounds(device, 400); seed++)
        check_one(seed, (test_shape){.max_depth = 1 + seed % 4}, 1 + seed % 9, device);
}

DEVICE_TEST(rows_keep_their_order_across_tiles)
{
    static const uint32_t counts[] = {2, 33, 256, 1024, 1025, 5000};
    test_shape shape = {.max_rows = 24000, .max_chunks = 2, .max_columns = 3, .max_depth = 2};
    shape.layouts = ~(1u << BG_LAYOUT_RUN_END); /* whose text takes quadratic time */
    for (uint64_t seed = 0; seed < (test_device_is_slow(device) ? 12 : 24); seed++)
        check_one(1000 + seed, shape, counts[seed % BG_COUNT_OF(counts)], device);
}

/* These take the kernels that have no general case. */
DEVICE_TEST(flat_tables_keep_their_rows)
{
    test_shape shape = {.max_rows = 12000, .max_chunks = 2, .max_depth = 1};
    shape.layouts = 1u << BG_LAYOUT_BITS;
    for (uint64_t seed = 0; seed < 12; seed++)
        check_one(2000 + seed, shape, seed % 4 ? 200 : 2000, device);
}

DEVICE_TEST(any_column_hashes_alike_everywhere)
{
    for (uint64_t seed = 0; seed < rounds(device, 300); seed++) {
        test_table host = test_table_random(seed, (test_shape){.max_columns = 2, .max_rows = 300});
        bg_keys keys = {(const char *const[]){"c0"}, 1, (barge_hash)(seed % 4 == 0)};
        bg_schema schema = bg_source_schema(&host.source);
        if (bg_keys_check(&schema, &keys, NULL) == BARGE_OK) {
            /* Packing moves every value, so a hash of anything but values would change. */
            barge_table *packed;
            assert_ok(bg_table_pack(&host.source, bg_host(), &packed, &err));
            test_table again = {.source.device = bg_host()};
            assert_ok(bg_source_add_packed(&again.source, &packed->manifest, packed->storage.data,
                                           0, UINT64_MAX, &err));
            uint32_t *expected = hashes_on(&again, keys, bg_host());
            bg_partition_limit_vectors((bg_vectors)(seed % 3));
            uint32_t *actual = hashes_on(&host, keys, device);
            bg_partition_limit_vectors(BG_VECTORS_AVX512);
            assert_memory_equal(actual, expected, count_rows(&host) * sizeof *actual);
            free(expected);
            free(actual);
            test_table_free(&again);
            barge_table_release(packed);
        }
        test_table_free(&host);
    }
}

/* The tables of one call share their memory, so each is checked after the earlier ones have gone.
 */
DEVICE_TEST(the_public_call_gives_what_the_plan_does)
{
    enum { COUNT = 5 };
    for (uint64_t seed = 0; seed < rounds(device, 80); seed++) {
        test_table host = test_table_random(seed, (test_shape){.max_depth = 1 + seed % 3});
        barge_table *packed, *tables[COUNT];
        barge_data *data;
        const bg_source *source;
        assert_ok(bg_table_pack(&host.source, device, &packed, &err));
        assert_ok(barge_data_from_table(packed, &data, &err));
        assert_ok(bg_data_source(data, &source, &err));
        uint32_t *ids = bg_alloc(count_rows(&host) + 1, sizeof *ids);
        uint64_t *splits = random_splits(&(uint64_t){seed}, count_rows(&host), COUNT, ids);
        barge_partition_options options = {.struct_size = sizeof options, .splits = splits};
        assert_ok(barge_partition(data, COUNT, &options, tables, &err));
        parted planned;
        bg_partition_rule rule = {.num_partitions = COUNT, .splits = splits};
        assert_ok(try_parting(source, &rule, device, &planned, &err));
        for (uint32_t i = 0; i < COUNT; i++) {
            assert_true(bg_bytes_equal(tables[i]->manifest.bytes, manifest_of(&planned, i).bytes));
            assert_same_rows(rows_of_group(&planned, i), test_rows_of_table(tables[i]));
            barge_table_release(tables[i]);
        }
        parted_free(&planned);
        barge_data_free(data);
        barge_table_release(packed);
        test_table_free(&host);
        free(splits);
        free(ids);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(every_layout_keeps_its_rows),
        ON_EACH_DEVICE(rows_keep_their_order_across_tiles),
        ON_EACH_DEVICE(flat_tables_keep_their_rows),
        /* The simulator's second GPU has less shared memory, and so smaller tiles. */
        ON_DEVICE(rows_keep_their_order_across_tiles, "cuda:1"),
        ON_DEVICE(flat_tables_keep_their_rows, "cuda:1"),
        ON_EACH_DEVICE(any_column_hashes_alike_everywhere),
        ON_EACH_DEVICE(the_public_call_gives_what_the_plan_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
