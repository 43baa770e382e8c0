/* Sizes past 2^31 and 2^32, on the host. The memory is mostly one small file, mapped over and over,
 * so that these tests need little of it. */
#include "tests/unit/pack/packing.h"

#include <sys/mman.h>
#include <unistd.h>

#define WINDOW (4 * BG_MIB)
#define SOURCE_SIZE (5 * BG_GIB)
#define TAIL "the tail"

typedef struct outcome {
    uint8_t *buffer;
    bg_writer bytes;
    bg_manifest manifest;
} outcome;

static uint8_t *map_zeros(uint64_t size)
{
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(memory != MAP_FAILED);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* Only the windows next to a multiple of 1 GiB keep what is written to them. */
static uint8_t *map_target(uint64_t size)
{
    uint8_t *memory = map_zeros(size);
    int file = memfd_create("window", MFD_CLOEXEC);
    assert_int_equal(ftruncate(file, WINDOW), 0);
    for (uint64_t at = 0; at + 2 * WINDOW < size; at += WINDOW)
        if (at % BG_GIB && (at + WINDOW) % BG_GIB)
            assert_true(mmap(memory + at, WINDOW, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
    close(file);
    return memory;
}

static outcome pack_huge(const test_table *table)
{
    bg_plan *plan;
    assert_ok(bg_plan_create(&table->source, &plan, &err));
    outcome made = {map_target(bg_plan_size(plan))};
    assert_ok(bg_plan_run(plan, bg_host(), made.buffer, &made.bytes, &err));
    assert_ok(bg_manifest_parse(bg_written(&made.bytes), &made.manifest, &err));
    bg_plan_free(plan);
    return made;
}

static const uint8_t *buffer_of(const outcome *made, uint32_t slot)
{
    return made->buffer +
           made->manifest.extents[made->manifest.nodes[1].first_extent + slot].offset;
}

static void finish(outcome *made, test_table *table, uint8_t *source)
{
    munmap(made->buffer, made->manifest.buffer_size);
    if (source)
        munmap(source, SOURCE_SIZE);
    bg_writer_free(&made->bytes);
    test_table_free(table);
}

/* Makes the latest array's last buffer `memory`. */
static void borrow(test_table *table, const uint8_t *memory)
{
    table->source.buffers[table->source.num_buffers - 1] = (bg_buffer){memory, SOURCE_SIZE};
}

TEST(a_buffer_past_4_gib_keeps_its_tail)
{
    uint8_t *source = map_zeros(SOURCE_SIZE);
    memcpy(source + 3 + 2 * BG_GIB, "a middle", 9);
    memcpy(source + 3 + 4 * BG_GIB, TAIL TAIL, 17);
    test_table table = test_table_with("x=C");
    add_root(&table, 3, 4 * BG_GIB + 8);
    TEST_ARRAY(&table, (.length = SOURCE_SIZE), {0}, {0});
    borrow(&table, source);
    outcome made = pack_huge(&table);
    assert_int_equal(made.manifest.nodes[1].length, 4 * BG_GIB + 8);
    assert_memory_equal(buffer_of(&made, 1) + 2 * BG_GIB, "a middle", 8);
    assert_memory_equal(buffer_of(&made, 1) + 4 * BG_GIB, TAIL, 9);
    finish(&made, &table, source);
}

TEST(strings_joined_past_2_gib_get_wide_offsets)
{
    uint8_t *source = map_zeros(SOURCE_SIZE);
    memcpy(source + BG_GIB - 4, TAIL TAIL, 17);
    test_table table = test_table_with("s=u");
    for (int chunk = 0; chunk < 2; chunk++) {
        add_root(&table, 0, 2);
        TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, BG_GIB - 4, BG_GIB + 4), {0});
        borrow(&table, source);
    }
    outcome made = pack_huge(&table);
    const int64_t offsets[] = {0, BG_GIB - 4, BG_GIB + 4, 2 * BG_GIB, 2 * BG_GIB + 8};
    assert_string_equal(bg_field_format(&made.manifest.schema, 1), "U");
    assert_memory_equal(buffer_of(&made, 1), offsets, sizeof offsets);
    assert_memory_equal(buffer_of(&made, 2) + offsets[1], TAIL, 8);
    assert_memory_equal(buffer_of(&made, 2) + offsets[3], TAIL, 9);
    finish(&made, &table, source);
}

TEST(views_past_2_gib_get_more_buffers)
{
    uint8_t *source = map_zeros(SOURCE_SIZE);
    const uint32_t size = BG_GIB + 8;
    memcpy(source + size - 8, TAIL TAIL TAIL, 25);
    test_table table = test_table_with("v=vz");
    add_root(&table, 0, 3);
    TEST_ARRAY(&table, (.length = 3), {0},
               TEST_ITEMS(uint32_t, size, 0, 0, 0, size, 0, 0, 0, 16, 0x20656874, 0, size), {0});
    borrow(&table, source);
    outcome made = pack_huge(&table);
    assert_ok(bg_validate_content(&made.manifest, bg_host(), made.buffer, &err));
    for (int row = 0; row < 3; row++) {
        const uint32_t *view = (const uint32_t *)buffer_of(&made, 1) + 4 * row;
        assert_int_equal(view[2], row);
        assert_memory_equal(buffer_of(&made, 2 + view[2]) + view[3] + view[0] - 8, TAIL, 8);
    }
    finish(&made, &table, source);
}

TEST(bits_are_sliced_past_row_2_to_the_32)
{
    uint8_t *source = map_zeros(SOURCE_SIZE);
    source[4 * BG_GIB + 1] = 0x14;
    test_table table = test_table_with("b=b");
    add_root(&table, 32 * BG_GIB + 9, 5);
    TEST_ARRAY(&table, (.length = 8 * SOURCE_SIZE), {0}, {0});
    borrow(&table, source);
    outcome made = pack_huge(&table);
    assert_int_equal(*buffer_of(&made, 1), 0x0a);
    finish(&made, &table, source);
}

/* Nulls take no memory, however many there are. */
static test_table long_lists(const char *schema, bg_buffer second)
{
    test_table table = test_table_with(schema);
    for (int chunk = 0; chunk < 3; chunk++) {
        add_root(&table, 0, 1);
        if (second.data)
            TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 0), second);
        else
            TEST_ARRAY(&table, (.length = 1), {0}, TEST_ITEMS(int32_t, 0, INT32_MAX));
        for (uint32_t field = 2; field < bg_source_schema(&table.source).num_fields; field++)
            TEST_ARRAY(&table, (.length = INT32_MAX), {0});
    }
    return table;
}

DEVICE_TEST(lists_widen_and_maps_refuse)
{
    test_table tables[] = {long_lists("l=+l(n)", (bg_buffer){0}),
                           long_lists("l=+vl(n)", (bg_buffer)TEST_ITEMS(int32_t, INT32_MAX))};
    for (int i = 0; i < 2; i++) {
        test_table there = test_table_on(&tables[i], device);
        barge_table *packed;
        assert_ok(try_packing(&there.source, device, &packed, &err));
        assert_string_equal(bg_field_format(&packed->manifest.schema, 1), i ? "+vL" : "+L");
        assert_int_equal(packed->manifest.nodes[2].length, 3ull * INT32_MAX);
        assert_int_equal(((const int64_t *)packed->storage.data)[2], 2ull * INT32_MAX);
        barge_table_release(packed);
        test_table_free(&there);
        test_table_free(&tables[i]);
    }
    test_table map = long_lists("m=+m(+s(n n))", (bg_buffer){0});
    assert_refused(&map, device, "column \"m\": its chunks hold 6442450941 items");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_past_4_gib_keeps_its_tail),
        cmocka_unit_test(strings_joined_past_2_gib_get_wide_offsets),
        cmocka_unit_test(views_past_2_gib_get_more_buffers),
        cmocka_unit_test(bits_are_sliced_past_row_2_to_the_32),
        ON_EACH_DEVICE(lists_widen_and_maps_refuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
