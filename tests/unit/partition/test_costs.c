/* What one pack, split or partition asks of a GPU. Each launch, copy and wait costs microseconds
 * in which the GPU idles, so none may be added unnoticed. */
#include "tests/unit/partition/parting.h"

#include "device/ops.h"
#include "kernels/partition_job.h"

enum { ROWS = 600 };

typedef struct cost {
    int launches, copies, waits; /* a fill counts as a copy */
} cost;

static const bg_device_ops *real_ops;
static cost spent;
static uint32_t most_shared_bytes;
static int deep_launches, walking_launches, leaves_launches;

static barge_status count_work(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    spent.launches += work->kind == BG_WORK_LAUNCH;
    deep_launches += work->kernel && strstr(work->kernel->name, "_deep");
    leaves_launches += work->kernel && strstr(work->kernel->name, "_leaves");
    walking_launches += work->kernel && (strcmp(work->kernel->name, "bg_partition_count") == 0 ||
                                         strcmp(work->kernel->name, "bg_partition_scatter") == 0);
    most_shared_bytes = (uint32_t)bg_max(most_shared_bytes, work->grid.shared_bytes);
    spent.copies += work->kind != BG_WORK_LAUNCH;
    return real_ops->queue_submit(backend, work, err);
}

static barge_status count_wait(bg_queue_backend *backend, barge_error *err)
{
    spent.waits++;
    return real_ops->queue_finish(backend, err);
}

static void start_counting(bg_device *device)
{
    static bg_device_ops counting;
    real_ops = device->ops;
    counting = *real_ops;
    counting.queue_submit = count_work;
    counting.queue_finish = count_wait;
    device->ops = &counting;
    spent = (cost){0};
    most_shared_bytes = deep_launches = walking_launches = leaves_launches = 0;
}

static void assert_spent(bg_device *device, cost budget)
{
    device->ops = real_ops;
    assert_int_equal(spent.launches, budget.launches);
    assert_int_equal(spent.copies, budget.copies);
    assert_int_equal(spent.waits, budget.waits);
}

/* Wide enough for the ids to be kept between the passes. */
static test_table table_on(bg_device *device, bool has_strings)
{
    static int64_t numbers[ROWS];
    static int32_t offsets[ROWS + 1];
    test_table host = test_table_with(has_strings ? "a=l b=l c=l d=l s=u" : "a=l b=l c=l d=l");
    for (int32_t row = 0; row < ROWS; row++)
        numbers[row] = offsets[row + 1] = row + 1;
    const bg_buffer values = {(uint8_t *)numbers, sizeof numbers};
    TEST_ARRAY(&host, (.length = ROWS), {0});
    for (int column = 0; column < 4; column++)
        TEST_ARRAY(&host, (.length = ROWS), {0}, values);
    if (has_strings)
        TEST_ARRAY(&host, (.length = ROWS), {0}, {(uint8_t *)offsets, sizeof offsets}, values);
    test_table there = test_table_on(&host, device);
    test_table_free(&host);
    return there;
}

static void assert_partition_costs(bg_device *device, bool has_strings, bg_partition_rule rule,
                                   cost budget)
{
    test_table table = table_on(device, has_strings);
    uint8_t *memory = test_device_alloc(device, 4 * BG_MIB), *next = memory;
    bg_group_target *targets = bg_alloc(rule.num_partitions, sizeof *targets);
    bg_partition_plan *plan;
    start_counting(device);
    assert_ok(bg_partition_plan_create(&table.source, &rule, &plan, &err));
    for (uint32_t i = 0; i < rule.num_partitions; next += bg_partition_group_size(plan, i++))
        targets[i] = (bg_group_target){device, next};
    assert_ok(bg_partition_plan_run(plan, targets, &err));
    bg_partition_plan_free(plan);
    assert_spent(device, budget);
    free(targets);
    bg_pool_free(device, memory);
    test_table_free(&table);
}

DEVICE_TEST(a_pack_is_one_launch_and_another_to_measure_strings)
{
    for (int has_strings = 0; has_strings < 2; has_strings++) {
        test_table table = table_on(device, has_strings);
        barge_table *packed;
        start_counting(device);
        assert_ok(bg_table_pack(&table.source, device, &packed, &err));
        assert_spent(device, (cost){.launches = 1 + has_strings, .waits = 1 + has_strings});
        barge_table_release(packed);
        test_table_free(&table);
    }
}

DEVICE_TEST(a_split_waits_once)
{
    uint64_t splits[64];
    for (uint64_t i = 0; i < BG_COUNT_OF(splits); i++)
        splits[i] = i * 9;
    assert_partition_costs(device, false, (bg_partition_rule){64, .splits = splits},
                           (cost){.launches = 2, .copies = 1, .waits = 1});
}

DEVICE_TEST(a_hash_partition_waits_twice)
{
    bg_partition_rule rule = {64, KEYS(BARGE_HASH_SPARK, "a")};
    assert_partition_costs(device, false, rule, (cost){.launches = 4, .copies = 3, .waits = 2});
    assert_partition_costs(device, true, rule, (cost){.launches = 5, .copies = 3, .waits = 2});
    assert_int_equal(leaves_launches + walking_launches, 0);
    bg_partition_rule by_two = {64, KEYS(BARGE_HASH_SPARK, "s", "a")};
    assert_partition_costs(device, true, by_two, (cost){.launches = 5, .copies = 3, .waits = 2});
    assert_int_equal(leaves_launches, 1); /* the scatter has the ids that the count kept */
}

DEVICE_TEST(the_tile_is_the_largest_that_fits)
{
    if (!test_device_is_simulated(device))
        skip();
    assert_partition_costs(device, false, (bg_partition_rule){.num_partitions = 1},
                           (cost){.launches = 2, .copies = 1, .waits = 1});
    assert_int_equal(most_shared_bytes, bg_part_shared_bytes(device->id.id ? 7680 : 8192));
}

DEVICE_TEST(only_a_very_deep_schema_takes_the_large_stacks)
{
    for (int depth = BG_PART_USUAL_DEPTH; depth <= BG_PART_USUAL_DEPTH + 1; depth++) {
        bg_writer schema = {0};
        for (int level = 1; level < 2 * depth; level++)
            bg_put_format(&schema, "%s", level < depth ? "k=+s(" : level == depth ? "k=i" : ")");
        test_table host = test_table_with((const char *)schema.data);
        for (int level = 0; level < depth; level++)
            TEST_ARRAY(&host, (.length = 1), {0});
        TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int32_t, 5));
        start_counting(device);
        free(hashes_on(&host, KEYS(BARGE_HASH_SPARK, "k"), device));
        device->ops = real_ops;
        assert_int_equal(deep_launches, depth > BG_PART_USUAL_DEPTH);
        bg_writer_free(&schema);
        test_table_free(&host);
    }
}

/* Compares the parts with the host's, and leaves the launches counted. Frees `host`. */
static void part_and_count(test_table host, bg_keys keys, uint32_t parts, bg_device *device)
{
    uint32_t *ids = ids_by_hash(&host, keys, parts);
    start_counting(device);
    assert_parts(&host, &(bg_partition_rule){parts, keys}, ids, device, device);
    device->ops = real_ops;
    free(ids);
    test_table_free(&host);
}

/* The kernels that walk rows are the ones that spill. */
DEVICE_TEST(a_flat_table_walks_no_rows_whatever_its_key)
{
    static const char *const formats[] = {"u", "U", "vu", "g", "e", "b", "s", "l", "d:30,2", "w:3"};
    const uint32_t layouts =
        1u << BG_LAYOUT_NULL | 1u << BG_LAYOUT_BITS | 1u << BG_LAYOUT_BYTES | 1u << BG_LAYOUT_VIEW;
    for (uint32_t i = 0; i < 2 * BG_COUNT_OF(formats); i++) {
        const char *keys[] = {formats[i / 2], "i", NULL};
        test_shape shape = {.max_depth = 1, .layouts = layouts, .keys = keys, .is_aligned = i % 3};
        barge_hash hash = i % 4 == 3 ? BARGE_HASH_CUDF : BARGE_HASH_SPARK;
        part_and_count(test_table_random(i, shape),
                       i % 2 ? KEYS(hash, "k0", "k1") : KEYS(hash, "k0"), i % 5 ? 7 : 1500, device);
        assert_int_equal(walking_launches + deep_launches, 0);
        assert_true(leaves_launches || i % 2 == 0);
    }
}

/* Too narrow for its ids to be kept, so that the scatter hashes too, in whole tiles and a part. */
DEVICE_TEST(a_narrow_table_is_hashed_by_both_passes)
{
    enum { MANY = 2 * BG_PART_TILE + 77 };
    static float numbers[MANY];
    for (int row = 0; row < MANY; row++)
        numbers[row] = (float)row / 4;
    part_and_count(column_of("f", numbers, MANY, sizeof *numbers), KEYS(BARGE_HASH_SPARK, "k"), 5,
                   device);
    assert_int_equal(leaves_launches, 2);
    assert_int_equal(walking_launches, 0);
}

DEVICE_TEST(a_key_is_walked_only_if_it_is_nested)
{
    for (int is_nested = 0; is_nested < 2; is_nested++) {
        test_table host = test_table_with(is_nested ? "k=+s(x=i)" : "k=c{i}");
        TEST_ARRAY(&host, (.length = 2), {0});
        if (is_nested)
            TEST_ARRAY(&host, (.length = 2), {0});
        else
            TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int8_t, 1, 0));
        TEST_ARRAY(&host, (.length = 2), {0}, TEST_ITEMS(int32_t, 5, 6));
        part_and_count(host, KEYS(BARGE_HASH_SPARK, "k"), 3, device);
        assert_int_equal(walking_launches, is_nested ? 2 : 0);
        assert_int_equal(leaves_launches, is_nested ? 0 : 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_pack_is_one_launch_and_another_to_measure_strings, "cuda"),
        ON_DEVICE(a_split_waits_once, "cuda"),
        ON_DEVICE(a_hash_partition_waits_twice, "cuda"),
        ON_DEVICE(the_tile_is_the_largest_that_fits, "cuda"),
        ON_DEVICE(the_tile_is_the_largest_that_fits, "cuda:1"),
        ON_DEVICE(only_a_very_deep_schema_takes_the_large_stacks, "cuda"),
        ON_DEVICE(a_flat_table_walks_no_rows_whatever_its_key, "cuda"),
        ON_DEVICE(a_flat_table_walks_no_rows_whatever_its_key, "cuda:1"),
        ON_DEVICE(a_narrow_table_is_hashed_by_both_passes, "cuda"),
        ON_DEVICE(a_narrow_table_is_hashed_by_both_passes, "cuda:1"),
        ON_DEVICE(a_key_is_walked_only_if_it_is_nested, "cuda"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
