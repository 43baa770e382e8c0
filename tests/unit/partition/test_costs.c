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
static int deep_launches;

static barge_status count_work(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    spent.launches += work->kind == BG_WORK_LAUNCH;
    deep_launches += work->kernel && strstr(work->kernel->name, "_deep");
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
    most_shared_bytes = deep_launches = 0;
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_pack_is_one_launch_and_another_to_measure_strings, "cuda"),
        ON_DEVICE(a_split_waits_once, "cuda"),
        ON_DEVICE(a_hash_partition_waits_twice, "cuda"),
        ON_DEVICE(the_tile_is_the_largest_that_fits, "cuda"),
        ON_DEVICE(the_tile_is_the_largest_that_fits, "cuda:1"),
        ON_DEVICE(only_a_very_deep_schema_takes_the_large_stacks, "cuda"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
