/* Rows of stored tables are the same wherever the tables lie, and few bytes are read for them. */
#include "daemon/shuffle/dictionaries.h"
#include "pack/slice.h"
#include "store/join.h"
#include "store/load.h"
#include "store/slicer.h"
#include "store/spill.h"
#include "tests/support/devices.h"
#include "tests/unit/store/stores.h"

#define SEEDS 60

typedef struct outcome {
    bool is_done;
    bg_stored_table *table;
    barge_error error;
} outcome;

static void done(void *owner, bg_stored_table *table, const barge_error *error)
{
    outcome *result = owner;
    *result = (outcome){.is_done = true, .table = table};
    if (!table)
        result->error = *error;
}

static char *rows_of(bg_store *store, outcome *result)
{
    RUN_UNTIL(store, result->is_done);
    assert_ok(result->table ? BARGE_OK : bg_error_copy(&err, &result->error));
    bg_stored_table *table = result->table;
    char *rows =
        test_rows_of_packed(&table->manifest, bg_stored_device(table), bg_stored_data(table));
    bg_stored_unpin(table);
    return rows;
}

/* From a device to the host, or from there to disk. */
static void spill(bg_stored_table *table)
{
    if (!table->block)
        return;
    assert_true(bg_spill_start(table));
    RUN_UNTIL(table->store, !table->is_spilling);
}

static barge_selection random_rows(uint64_t *seed, uint64_t length)
{
    uint64_t a = test_random(seed) % (length + 1), b = test_random(seed) % (length + 1);
    return (barge_selection){.has_rows = true, .row_start = bg_min(a, b), .row_stop = bg_max(a, b)};
}

static char *selected_rows(const bg_source *whole, const barge_selection *selection)
{
    bg_source part = {0};
    assert_ok(bg_source_select(whole, selection, &part, &err));
    char *rows = test_rows_of_source(&part);
    bg_source_free(&part);
    return rows;
}

DEVICE_TEST(a_selection_is_the_same_from_every_place)
{
    bg_store *store = test_store_open(true);
    for (uint64_t round = 0; round < SEEDS; round++) {
        uint64_t seed = round;
        test_table host = test_table_random(seed, (test_shape){.max_rows = 1500, .max_depth = 2});
        bg_stored_table *table = test_store_table(store, device, &host.source);
        for (int place = 0; place < 3; place++, spill(table)) {
            barge_selection selection = random_rows(&seed, table->manifest.nodes[0].length);
            const char *first_column[] = {"c0"};
            if (round % 2 && table->manifest.schema.num_fields > 1) {
                selection.columns = first_column;
                selection.num_columns = 1;
                selection.has_rows = round % 4 == 1;
            }
            outcome result = {0};
            bg_slicer_select(
                table, &selection,
                (bg_slicer_order){
                    .device = device, .deadline = BG_NEVER, .done = done, .owner = &result});
            assert_same_rows(selected_rows(&host.source, &selection), rows_of(store, &result));
        }
        assert_true(!table->size || bg_stored_is_on_disk(table));
        bg_stored_release(table);
        test_table_free(&host);
    }
    test_store_close(store);
}

DEVICE_TEST(a_join_takes_its_slices_from_wherever_they_are)
{
    bg_store *store = test_store_open(true);
    for (uint64_t round = 0; round < SEEDS; round++) {
        uint64_t seed = round;
        test_table host = test_table_random(seed, (test_shape){.max_rows = 600, .max_depth = 2});
        bg_slice slices[3];
        bg_writer expected = {0};
        bg_schema whole = bg_source_schema(&host.source);
        const char *last[1] = {0};
        BG_EACH_CHILD (column, &whole, 0)
            last[0] = round % 2 ? bg_field_name(&whole, column) : NULL;
        BG_SCOPED(bg_schema_builder_free) bg_schema_builder chosen = {0};
        BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
        for (size_t i = 0; i < BG_COUNT_OF(slices); i++) {
            bg_stored_table *table = test_store_table(store, device, &host.source);
            slices[i] = (bg_slice){
                .table = table, .selection = random_rows(&seed, table->manifest.nodes[0].length)};
            slices[i].selection.columns = last[0] ? last : NULL;
            slices[i].selection.num_columns = 1;
            for (size_t times = 0; times < i; times++)
                spill(table);
            char *rows = selected_rows(&host.source, &slices[i].selection);
            bg_put_format(&expected, "%s", rows);
            free(rows);
        }
        assert_ok(bg_schema_select(&slices->table->manifest.schema, slices->selection.columns, 1,
                                   &chosen, &origins, &err));
        bg_schema schema = bg_schema_built(&chosen);
        outcome result = {0};
        bg_slicer_start(store, &(bg_slicer_order){.slices = slices,
                                                  .num_slices = BG_COUNT_OF(slices),
                                                  .schema = &schema,
                                                  .device = device,
                                                  .deadline = BG_NEVER,
                                                  .done = done,
                                                  .owner = &result});
        for (size_t i = 0; i < BG_COUNT_OF(slices); i++)
            bg_stored_release(slices[i].table);
        assert_same_rows((char *)expected.data, rows_of(store, &result));
        test_table_free(&host);
    }
    test_store_close(store);
}

/* With no budget, every field with two dictionaries is pruned, and slices are folded as they come.
 */
static char *rows_of_pruned(bg_join *join)
{
    BG_SCOPED(bg_source_free) bg_source source = {.device = join->device};
    assert_ok(bg_join_survey(join, &err));
    BG_EACH (part, join->parts, join->num_parts) {
        part->reading = bg_part_is_empty(part) ? NULL : bg_reading_open(part->table);
        assert_ok(bg_join_read(join, part, &err));
        bg_reading_close(part->reading);
    }
    barge_table *joined;
    assert_ok(bg_join_describe(join, &source, &err));
    assert_ok(bg_table_pack(&source, join->device, &joined, &err));
    assert_well_packed(&joined->manifest, join->device, joined->storage.data);
    char *rows = test_rows_of_table(joined);
    barge_table_release(joined);
    return rows;
}

DEVICE_TEST(pruning_keeps_the_rows_of_any_columns)
{
    static const char *const first_column[] = {"c0"};
    bg_store *store = test_store_open(true);
    size_t num_pruned = 0;
    for (uint64_t round = 0; round < 4 * (uint64_t)SEEDS; round++) {
        uint64_t seed = round;
        test_table host = test_table_random(seed, (test_shape){.max_rows = 200});
        bg_join join = {.device = device,
                        .limit = UINT64_MAX,
                        .parts = bg_alloc(3, sizeof(bg_part)),
                        .num_parts = 3};
        bool is_narrow = round % 2 && bg_source_schema(&host.source).num_fields > 1;
        bg_writer expected = {0};
        BG_EACH (part, join.parts, join.num_parts) {
            part->whole = test_store_table(store, device, &host.source);
            part->selection = random_rows(&seed, part->whole->manifest.nodes[0].length);
            part->selection.columns = is_narrow ? first_column : NULL;
            part->selection.num_columns = 1;
            BG_SCOPED(bg_free_at) char *rows = selected_rows(&host.source, &part->selection);
            bg_put_format(&expected, "%s", rows);
        }
        BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
        assert_ok(bg_schema_select(&join.parts->whole->manifest.schema,
                                   join.parts->selection.columns, 1, &join.schema, &origins, &err));
        assert_same_rows((char *)expected.data, rows_of_pruned(&join));
        num_pruned += join.is_pruned != NULL;
        BG_EACH (part, join.parts, join.num_parts)
            bg_stored_release(part->whole);
        bg_join_free(&join);
        test_table_free(&host);
    }
    assert_true(num_pruned > 20);
    test_store_close(store);
}

static void compare_dictionaries(bg_gate *gate, bg_stored_table *table)
{
    bg_share_dictionaries(gate, table, 1);
    RUN_UNTIL(table->store, !table->is_comparing);
}

static void assert_same_bytes(bg_stored_table *cut, bg_stored_table *whole, uint64_t *seed)
{
    barge_selection ranges[] = {{.row_stop = whole->size}, random_rows(seed, whole->size)};
    bg_reading *readings[] = {bg_reading_open(cut), bg_reading_open(whole)};
    uint8_t *bytes = bg_alloc(2, whole->size + 1);
    BG_EACH (range, ranges, BG_COUNT_OF(ranges)) {
        uint64_t size = range->row_stop - range->row_start;
        for (size_t i = 0; i < 2; i++)
            assert_ok(bg_reading_read_to_host(readings[i], range->row_start, bytes + i * size, size,
                                              &err));
        assert_memory_equal(bytes, bytes + size, size);
    }
    free(bytes);
    bg_reading_close(readings[0]);
    bg_reading_close(readings[1]);
}

/* So it can travel on as it came. */
DEVICE_TEST(a_table_whose_dictionaries_are_cut_out_keeps_its_bytes)
{
    bg_store *store = test_store_open(true);
    bg_gate gate = {0};
    size_t num_cut = 0;
    for (uint64_t round = 0; round < SEEDS; round++) {
        uint64_t seed = round;
        test_table host = test_table_random(seed, (test_shape){.max_rows = 30, .max_depth = 2});
        bg_stored_table *keeper = test_store_table(store, device, &host.source);
        bg_stored_table *table = test_store_table(store, device, &host.source);
        bg_stored_table *plain = test_store_table(store, device, &host.source);
        for (uint64_t times = 0; times < round % 3; times++)
            spill(round % 2 ? keeper : table);
        compare_dictionaries(&gate, keeper);
        compare_dictionaries(&gate, table);
        num_cut += table->rest != NULL;
        assert_true(!table->rest || (!table->block && !table->file));
        for (int place = 0; place < 3; place++, spill(keeper), spill(bg_stored_rest(table)))
            assert_same_bytes(table, plain, &seed);
        bg_stored_release(keeper);
        assert_same_bytes(table, plain, &seed);
        bg_stored_release(table);
        bg_stored_release(plain);
        assert_int_equal(store->dictionary_bytes + store->dictionaries.count, 0);
        test_table_free(&host);
    }
    assert_true(num_cut > 5);
    test_store_close(store);
}

typedef struct counting_reader {
    bg_reading *reading;
    uint64_t bytes;
} counting_reader;

static barge_status count_and_read(void *arg, uint64_t offset, void *to, uint64_t size,
                                   barge_error *err)
{
    counting_reader *reader = arg;
    reader->bytes += size;
    return bg_reading_read_to_host(reader->reading, offset, to, size, err);
}

TEST(a_few_rows_cost_a_few_blocks)
{
    bg_store *store = test_store_open(true);
    bg_stored_table *table = test_store_zeros(store, 8 * BG_MIB);
    spill(table);
    counting_reader reader = {.reading = bg_reading_open(table)};
    barge_selection rows = {.has_rows = true, .row_start = BG_MIB - 50, .row_stop = BG_MIB + 50};
    barge_table *image;
    assert_ok(bg_table_read_selection(table->manifest.bytes, &rows, count_and_read, &reader, &image,
                                      &err));
    assert_int_equal(reader.bytes, 2 * 4096);
    barge_table_release(image);
    bg_reading_close(reader.reading);
    bg_stored_release(table);
    test_store_close(store);
}

/* The result fits only once the table that it comes from has spilled. */
TEST(a_slicer_lets_its_own_source_spill)
{
    bg_store *store = test_store_open(true);
    bg_stored_table *table = test_store_zeros(store, 12 * BG_MIB);
    outcome result = {0};
    bg_slicer_select(
        table, &(barge_selection){.has_rows = true, .row_stop = 7 * BG_MIB},
        (bg_slicer_order){
            .device = bg_host(), .deadline = BG_NEVER, .done = done, .owner = &result});
    RUN_UNTIL(store, result.is_done);
    assert_int_equal(result.table->manifest.nodes[0].length, 7 * BG_MIB);
    assert_true(bg_stored_is_on_disk(table));
    bg_stored_unpin(result.table);
    bg_stored_release(table);
    test_store_close(store);
}

TEST(a_cancel_at_any_step_leaves_nothing)
{
    bg_store *store = test_store_open(true);
    bg_stored_table *table = test_store_zeros(store, BG_MIB);
    spill(table);
    for (int steps = 0, was_cancelled = true; was_cancelled; steps++) {
        outcome result = {0};
        bg_slicer *slicer = bg_slicer_select(
            table, &(barge_selection){.has_rows = true, .row_stop = 9},
            (bg_slicer_order){
                .device = bg_host(), .deadline = BG_NEVER, .done = done, .owner = &result});
        for (int step = 0; step < steps && !result.is_done; step++)
            uv_run(store->loop, UV_RUN_ONCE);
        if ((was_cancelled = !result.is_done))
            bg_slicer_cancel(slicer);
        RUN_UNTIL(store, result.is_done);
        assert_int_equal(result.error.status, was_cancelled ? BARGE_INTERRUPTED : BARGE_OK);
        bg_stored_unpin(result.table);
        assert_int_equal(table->references, 1);
    }
    bg_stored_release(table);
    test_store_close(store);
}

TEST(two_loads_bring_a_table_home_once)
{
    bg_store *store = test_store_open(true);
    bg_stored_table *table = test_store_zeros(store, BG_MIB);
    spill(table);
    outcome results[2] = {0};
    for (size_t i = 0; i < 2; i++)
        bg_load_start(table, &(bg_load_order){.device = bg_host(),
                                              .deadline = BG_NEVER,
                                              .done = done,
                                              .owner = &results[i]});
    RUN_UNTIL(store, results[1].is_done);
    assert_int_equal(store->arenas->used, BG_MIB);
    for (size_t i = 0; i < 2; i++) {
        assert_ptr_equal(results[i].table, table);
        bg_stored_unpin(table);
    }
    bg_stored_release(table);
    test_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(a_selection_is_the_same_from_every_place),
        ON_HOST_AND_TEST_DEVICE(a_join_takes_its_slices_from_wherever_they_are),
        ON_HOST_AND_TEST_DEVICE(a_table_whose_dictionaries_are_cut_out_keeps_its_bytes),
        ON_HOST_AND_TEST_DEVICE(pruning_keeps_the_rows_of_any_columns),
        cmocka_unit_test(a_few_rows_cost_a_few_blocks),
        cmocka_unit_test(a_slicer_lets_its_own_source_spill),
        cmocka_unit_test(a_cancel_at_any_step_leaves_nothing),
        cmocka_unit_test(two_loads_bring_a_table_home_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
