/* Particular tables, and the plan's promises about size and cost. */
#include "tests/unit/partition/parting.h"

#include "device/ops.h"
#include "kernels/partition_job.h"

static const bg_partition_rule ONE_PARTITION = {1};

/* The first seed from which the generator gives at least `rows` rows. */
static test_table table_of_at_least(uint64_t rows, test_shape shape)
{
    shape.max_rows = (uint32_t)(rows + rows / 2);
    shape.max_chunks = shape.max_columns = shape.max_depth = 1;
    for (uint64_t seed = 0;; seed++) {
        test_table table = test_table_random(seed, shape);
        if (count_rows(&table) >= rows)
            return table;
        test_table_free(&table);
    }
}

static test_table counting(uint64_t rows)
{
    uint64_t *values = bg_alloc(rows, sizeof *values);
    for (uint64_t row = 0; row < rows; row++)
        values[row] = row;
    test_table table = column_of("l", values, rows, sizeof *values);
    free(values);
    return table;
}

DEVICE_TEST(split_pieces_rejoin_to_the_input)
{
    test_table host =
        table_of_at_least(67, (test_shape){.keys = (const char *[]){"c", "u", "g", "u", NULL}});
    host.source.arrays->length = 67;
    host.source.arrays->null_count = 0;
    test_table there = test_table_on(&host, device);
    parted result;
    bg_partition_rule rule = {5, .splits = (uint64_t[]){0, 31, 31, 67}};
    assert_ok(try_parting(&there.source, &rule, device, &result, &err));
    assert_memory_equal(result.rows, ((uint64_t[]){0, 31, 0, 36, 0}), 5 * sizeof(uint64_t));
    bg_source pieces = {.device = bg_host()};
    for (uint32_t i = 0; i < result.num_groups; i++) {
        bg_manifest manifest = manifest_of(&result, i);
        assert_ok(bg_source_add_packed(&pieces, &manifest, result.bytes + result.starts[i], 0,
                                       UINT64_MAX, &err));
    }
    barge_table *joined;
    assert_ok(bg_table_pack(&pieces, device, &joined, &err));
    assert_same_rows(test_rows_of_source(&host.source), test_rows_of_table(joined));
    barge_table_release(joined);
    bg_source_free(&pieces);
    parted_free(&result);
    test_table_free(&there);
    test_table_free(&host);
}

DEVICE_TEST(equal_values_of_different_dictionaries_meet)
{
    test_table table = test_table_with("k=c{u}");
    TEST_ARRAY(&table, (.length = 2), {0});
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int8_t, 0, 1));
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 3, 7), TEST_TEXT("redblue"));
    TEST_ARRAY(&table, (.length = 2), {0});
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int8_t, 0, 1));
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 4, 9), TEST_TEXT("bluegreen"));
    bg_partition_rule rule = {50, KEYS(BARGE_HASH_SPARK, "k")};
    uint32_t *ids = ids_by_hash(&table, rule.keys, rule.num_partitions);
    assert_true(ids[1] == ids[2] && ids[0] != ids[1] && ids[3] != ids[1]);
    assert_parts(&table, &rule, ids, device, device);
    free(ids);
    test_table_free(&table);
}

DEVICE_TEST(any_number_of_partitions_conserves_rows)
{
    static const uint32_t counts[] = {127, 128, 129, 256, 257, 65536, 65537};
    /* Wide enough for the ids to be kept between the passes, and too narrow for that. */
    test_table tables[] = {
        table_of_at_least(2000, (test_shape){.keys = (const char *[]){"l", "w:64", NULL}}),
        table_of_at_least(2000, (test_shape){.keys = (const char *[]){"i", NULL}})};
    for (size_t i = 0; i < 2 * BG_COUNT_OF(counts); i++) {
        bg_partition_rule rule = {counts[i / 2], KEYS(BARGE_HASH_SPARK, "k0")};
        if (rule.num_partitions > 257 && (test_device_is_slow(device) ? i != 12 : i < 12))
            continue;
        uint32_t *ids = ids_by_hash(&tables[i % 2], rule.keys, rule.num_partitions);
        assert_parts(&tables[i % 2], &rule, ids, device, device);
        free(ids);
    }
    test_table_free(&tables[0]);
    test_table_free(&tables[1]);
}

DEVICE_TEST(rows_without_columns_and_columns_without_rows)
{
    test_table bare = test_table_with(""), empty = test_table_with("k=u d=c{u} l=+l(item=i)");
    TEST_ARRAY(&bare, (.length = 7), {0});
    assert_parts(&bare, &(bg_partition_rule){2, .splits = (uint64_t[]){3}},
                 (uint32_t[]){0, 0, 0, 1, 1, 1, 1}, device, device);
    assert_parts(&empty, &(bg_partition_rule){3, KEYS(BARGE_HASH_SPARK, "k")}, NULL, device,
                 device);
    test_table_free(&bare);
    test_table_free(&empty);
}

/* Each list view has an item left while its first is walked, so every level takes a stack entry. */
static void assert_nesting_parts(int depth, bg_device *device)
{
    bg_writer schema = {0};
    for (int level = 1; level < 2 * depth; level++)
        bg_put_format(&schema, "%s", level < depth ? "k=+vl(" : level == depth ? "k=i" : ")");
    test_table table = test_table_with((const char *)schema.data);
    TEST_ARRAY(&table, (.length = 2), {0});
    for (int level = 1; level < depth; level++)
        TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 0),
                   TEST_ITEMS(int32_t, 2, 0));
    TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 5, 6));
    bg_partition_rule rule = {3, KEYS(BARGE_HASH_SPARK, "k")};
    uint32_t *ids = ids_by_hash(&table, rule.keys, rule.num_partitions);
    uint32_t *expected = hashes_on(&table, rule.keys, bg_host());
    uint32_t *hashes = hashes_on(&table, rule.keys, device);
    assert_memory_equal(hashes, expected, 2 * sizeof *hashes);
    assert_parts(&table, &rule, ids, device, device);
    free(hashes);
    free(expected);
    free(ids);
    bg_writer_free(&schema);
    test_table_free(&table);
}

DEVICE_TEST(the_deepest_nesting_is_hashed_and_copied)
{
    for (int depth = BG_PART_USUAL_DEPTH; depth < BG_PART_USUAL_DEPTH + 4; depth++)
        assert_nesting_parts(depth, device);
    assert_nesting_parts(BG_MAX_DEPTH, device);
}

/* Sizes around both of the tiles that GPUs use: 8,192 rows, and 7,680 in 99 KiB of shared memory.
 */
DEVICE_TEST(a_full_tile_keeps_its_rows)
{
    static const uint32_t sizes[] = {7680, BG_PART_TILE, BG_PART_TILE + 1};
    test_shape shape = {.keys = (const char *[]){"l", "u", "b", NULL}, .is_aligned = true};
    test_table table = table_of_at_least(BG_PART_TILE + 1, shape);
    table.source.arrays->null_count = 0;
    for (size_t i = 0; i < BG_COUNT_OF(sizes); i++) {
        table.source.arrays->length = sizes[i];
        bg_partition_rule rule = {i == 1 ? 1 : BG_PART_BUCKETS, KEYS(BARGE_HASH_SPARK, "k0")};
        uint32_t *ids = ids_by_hash(&table, rule.keys, rule.num_partitions);
        assert_parts(&table, &rule, ids, device, device);
        free(ids);
    }
    test_table_free(&table);
}

TEST(a_large_output_is_written_past_the_caches)
{
    const char *keys[] = {"l", "i", "u", "Z", "d:30,2", "s", "b", "w:600", NULL};
    test_table table = table_of_at_least(28000, (test_shape){.keys = keys});
    bg_partition_rule rule = {7, KEYS(BARGE_HASH_SPARK, "k0", "k2", "k4")};
    uint32_t *ids = ids_by_hash(&table, rule.keys, rule.num_partitions);
    assert_parts(&table, &rule, ids, bg_host(), bg_host());
    free(ids);
    test_table_free(&table);
}

DEVICE_TEST(offsets_and_run_ends_widen_when_a_group_outgrows_them)
{
    test_table host = test_table_with("l=+l(item=n) v=+vl(item=n) f=+w:30000(r=+r(e=s v=c))");
    for (int8_t chunk = 0; chunk < 2; chunk++) {
        TEST_ARRAY(&host, (.length = 1), {0});
        TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int32_t, 0, INT32_MAX));
        TEST_ARRAY(&host, (.length = INT32_MAX), {0});
        TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int32_t, 0),
                   TEST_ITEMS(int32_t, INT32_MAX));
        TEST_ARRAY(&host, (.length = INT32_MAX), {0});
        TEST_ARRAY(&host, (.length = 1), {0});
        TEST_ARRAY(&host, (.length = 30000), {0});
        TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int16_t, 30000));
        TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int8_t, chunk));
    }
    test_table there = test_table_on(&host, device);
    parted result;
    assert_ok(try_parting(&there.source, &ONE_PARTITION, device, &result, &err));
    bg_manifest manifest = manifest_of(&result, 0);
    const uint8_t *buffer = result.bytes + result.starts[0];
    assert_well_packed(&manifest, bg_host(), buffer);
    assert_string_equal(bg_field_format(&manifest.schema, 1), "+L");
    assert_string_equal(bg_field_format(&manifest.schema, 3), "+vL");
    assert_string_equal(bg_field_format(&manifest.schema, 7), "i");
    assert_memory_equal(buffer + manifest.extents[manifest.nodes[1].first_extent + 1].offset,
                        ((int64_t[]){0, INT32_MAX, 2ll * INT32_MAX}), 24);
    assert_memory_equal(buffer + manifest.extents[manifest.nodes[7].first_extent + 1].offset,
                        ((int32_t[]){30000, 60000}), 8);
    parted_free(&result);
    test_table_free(&there);
    test_table_free(&host);
}

/* Gives a table whose one chunk has one row `count` chunks, all over the same buffers, as one
 * partition. The caller frees `*buffer`, and the manifest's bytes. */
static bg_manifest part_repeats(test_table *table, int count, uint8_t **buffer)
{
    bg_buffer buffers[3];
    memcpy(buffers, table->source.buffers + 1, sizeof buffers);
    for (int chunk = 1; chunk < count; chunk++) {
        TEST_ARRAY(table, (.length = 1), {0});
        assert_ok(bg_source_add_array(&table->source, &(bg_array){1, .num_buffers = 3}, buffers,
                                      NULL, &err));
    }
    bg_partition_plan *plan;
    bg_writer bytes = {0};
    bg_manifest manifest;
    assert_ok(bg_partition_plan_create(&table->source, &ONE_PARTITION, &plan, &err));
    *buffer = test_device_alloc(bg_host(), bg_partition_group_size(plan, 0));
    assert_ok(bg_partition_plan_run(plan, &(bg_group_target){bg_host(), *buffer}, &err));
    assert_ok(bg_partition_manifest(plan, 0, &bytes, &err));
    assert_ok(bg_manifest_parse(bg_written(&bytes), &manifest, &err));
    bg_partition_plan_free(plan);
    test_table_free(table);
    return manifest;
}

TEST(strings_and_views_pass_2_gib)
{
    enum { SIZE = 1000003, COUNT = 2150 };
    uint8_t *text = bg_alloc(SIZE, 1), *buffer;
    text[SIZE - 1] = 'z';
    for (int is_view = 0; is_view < 2; is_view++) {
        test_table table = test_table_with(is_view ? "k=vz" : "k=z");
        bg_buffer view = TEST_ITEMS(int32_t, SIZE, 0, 0, 0), ends = TEST_ITEMS(int32_t, 0, SIZE);
        TEST_ARRAY(&table, (.length = 1), {0});
        TEST_ARRAY(&table, (.length = 1), {0}, is_view ? view : ends, {text, SIZE});
        bg_manifest manifest = part_repeats(&table, COUNT, &buffer);
        const bg_extent *extents = manifest.extents + manifest.nodes[1].first_extent;
        assert_string_equal(bg_field_format(&manifest.schema, 1), is_view ? "vz" : "Z");
        for (uint64_t row = 0; row < COUNT; row++) {
            const int32_t *found = (const int32_t *)(buffer + extents[1].offset) + 4 * row;
            bg_extent data = extents[2 + (is_view ? found[2] : 0)];
            int64_t end = is_view ? (int64_t)found[3] + found[0]
                                  : ((const int64_t *)(buffer + extents[1].offset))[row + 1];
            assert_true((uint64_t)end <= data.size);
            assert_int_equal(data.offset + end - extents[2].offset, (row + 1) * SIZE);
            assert_int_equal(buffer[data.offset + end - 1], 'z');
        }
        bg_pool_free(bg_host(), buffer);
        free((void *)manifest.bytes.data);
    }
    free(text);
}

DEVICE_TEST(scratch_stays_small_even_for_one_column)
{
    enum { ROWS = 1 << 19 };
    test_table host = counting(ROWS), there = test_table_on(&host, device);
    bg_partition_rule rule = {1024, KEYS(BARGE_HASH_SPARK, "k")};
    parted result;
    assert_ok(try_parting(&there.source, &rule, device, &result, &err));
    assert_true(result.scratch > 0 && result.scratch < ROWS * sizeof(uint64_t) * 15 / 100);
    parted_free(&result);
    test_table_free(&there);
    test_table_free(&host);
}

static int launches;

static barge_status count_launch(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    launches += work->kind == BG_WORK_LAUNCH;
    return bg_host()->ops->queue_submit(backend, work, err);
}

TEST(launches_do_not_grow_with_partitions)
{
    static bg_device_ops ops;
    static bg_device counted;
    ops = *bg_host()->ops;
    ops.queue_submit = count_launch;
    counted = *bg_host();
    counted.ops = &ops;
    test_table table = table_of_at_least(
        500, (test_shape){.keys = (const char *[]){"u", NULL}, .layouts = 1 << BG_LAYOUT_BYTES});
    table.source.device = &counted;
    for (uint32_t count = 2; count < 5000; count *= 7) {
        parted result;
        bg_partition_rule rule = {count, KEYS(BARGE_HASH_SPARK, "k0")};
        launches = 0;
        assert_ok(try_parting(&table.source, &rule, &counted, &result, &err));
        assert_int_equal(launches, 5);
        parted_free(&result);
    }
    table.source.device = bg_host();
    test_table_free(&table);
}

TEST(a_partition_knows_its_bytes)
{
    test_table table = test_table_with("s=u n=l");
    TEST_ARRAY(&table, (.length = 3), {0});
    TEST_ARRAY(&table, (.length = 3), {0}, TEST_ITEMS(int32_t, 0, 1, 3, 9), TEST_TEXT("abbcccccc"));
    TEST_ARRAY(&table, (.length = 3), {0}, TEST_ITEMS(int64_t, 1, 2, 3));
    bg_partition_plan *plan;
    bg_partition_rule rule = {3, .splits = (uint64_t[]){2, 2}};
    assert_ok(bg_partition_plan_create(&table.source, &rule, &plan, &err));
    assert_int_equal(bg_partition_bytes(plan, 0), 2 * 12 + 3);
    assert_int_equal(bg_partition_bytes(plan, 1), 0);
    assert_int_equal(bg_partition_bytes(plan, 2), 12 + 6);
    bg_partition_plan_free(plan);
    test_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(split_pieces_rejoin_to_the_input),
        ON_EACH_DEVICE(equal_values_of_different_dictionaries_meet),
        ON_EACH_DEVICE(any_number_of_partitions_conserves_rows),
        ON_EACH_DEVICE(rows_without_columns_and_columns_without_rows),
        ON_EACH_DEVICE(the_deepest_nesting_is_hashed_and_copied),
        ON_DEVICE(a_full_tile_keeps_its_rows, "cuda"),
        ON_DEVICE(a_full_tile_keeps_its_rows, "cuda:1"),
        cmocka_unit_test(a_large_output_is_written_past_the_caches),
        ON_EACH_DEVICE(offsets_and_run_ends_widen_when_a_group_outgrows_them),
        cmocka_unit_test(strings_and_views_pass_2_gib),
        ON_EACH_DEVICE(scratch_stays_small_even_for_one_column),
        cmocka_unit_test(launches_do_not_grow_with_partitions),
        cmocka_unit_test(a_partition_knows_its_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
