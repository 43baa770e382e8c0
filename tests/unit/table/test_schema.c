/* Formats, the shape of a schema, and its limits. */
#include "base/checked.h"
#include "table/format.h"
#include "tests/support/check.h"
#include "tests/support/tables.h"

#include <stdlib.h>

TEST(formats_give_their_layout_and_width)
{
    const struct {
        const char *format;
        bg_layout layout;
        uint64_t width;
    } known[] = {
        {.format = "e", .layout = BG_LAYOUT_FIXED, .width = 2},
        {.format = "d:9,-2,32", .layout = BG_LAYOUT_FIXED, .width = 4},
        {.format = "d:38,0", .layout = BG_LAYOUT_FIXED, .width = 16},
        {.format = "d:76,3,256", .layout = BG_LAYOUT_FIXED, .width = 32},
        {.format = "tsn:Asia/Tokyo", .layout = BG_LAYOUT_FIXED, .width = 8},
        {.format = "tss:", .layout = BG_LAYOUT_FIXED, .width = 8},
        {.format = "ttm", .layout = BG_LAYOUT_FIXED, .width = 4},
        {.format = "tin", .layout = BG_LAYOUT_FIXED, .width = 16},
        {.format = "w:0", .layout = BG_LAYOUT_FIXED, .width = 0},
        {.format = "_pli128", .layout = BG_LAYOUT_FIXED, .width = 16},
        {.format = "vz", .layout = BG_LAYOUT_VIEW, .width = 16},
        {.format = "+vL", .layout = BG_LAYOUT_LIST_VIEW, .width = 8},
        {.format = "+m", .layout = BG_LAYOUT_LIST, .width = 4},
        {.format = "+w:17", .layout = BG_LAYOUT_FIXED_LIST, .width = 17},
        {.format = "+us:", .layout = BG_LAYOUT_SPARSE_UNION, .width = 0},
        {.format = "+ud:127,0", .layout = BG_LAYOUT_DENSE_UNION, .width = 0},
    };
    const char *const unknown[] = {"",    "x",     "ii",           "+",       "+v",       "+u",
                                   "+w:", "+w:-1", "w:2147483648", "d:5",     "d:5,2,48", "t",
                                   "ts",  "tsu",   "tdx",          "+us:1,1", "+ud:128",  "+ud:1,",
                                   "vuu", "\xff"};
    bg_layout layout;
    uint64_t width;
    for (size_t i = 0; i < BG_COUNT_OF(known); i++) {
        assert_true(bg_format_parse(known[i].format, &layout, &width));
        assert_int_equal(layout, known[i].layout);
        assert_int_equal(width, known[i].width);
    }
    for (size_t i = 0; i < BG_COUNT_OF(unknown); i++)
        if (bg_format_parse(unknown[i], &layout, &width))
            fail_msg("the format \"%s\" was accepted", unknown[i]);
}

static const bg_field_spec STRUCT = {.name = "s", .format = "+s"},
                           INTEGER = {.name = "i", .format = "i"};

static barge_status add_leaf(bg_schema_builder *builder, bg_field_spec spec, barge_error *err)
{
    BG_TRY(bg_schema_open_field(builder, &spec, err));
    return bg_schema_close_field(builder, err);
}

static void close_all(bg_schema_builder *builder)
{
    while (builder->depth)
        assert_ok(bg_schema_close_field(builder, &err));
    bg_schema schema = bg_schema_built(builder);
    assert_ok(bg_schema_check(&schema, &err));
    bg_schema_builder_free(builder);
}

TEST(the_limits_are_reached_and_not_passed)
{
    bg_schema_builder builder = {0};
    for (int depth = 0; depth <= BG_MAX_DEPTH; depth++)
        assert_ok(bg_schema_open_field(&builder, &STRUCT, &err));
    assert_fails(add_leaf(&builder, INTEGER, &err), BARGE_INVALID_INPUT, "limit of 64 levels");
    close_all(&builder);

    assert_ok(bg_schema_open_field(&builder, &STRUCT, &err));
    bg_field_spec heavy = {.name = "heavy",
                           .format = "i",
                           .metadata = {.data = (const uint8_t *)"", .size = BG_MAX_MANIFEST}};
    assert_fails(add_leaf(&builder, heavy, &err), BARGE_INVALID_INPUT, "limit of 64");
    for (int column = 0; column < BG_MAX_COLUMNS; column++)
        assert_ok(add_leaf(&builder, INTEGER, &err));
    assert_fails(add_leaf(&builder, INTEGER, &err), BARGE_INVALID_INPUT, "limit of 100000 columns");
    close_all(&builder);
}

TEST(a_field_must_suit_its_format)
{
    const struct {
        bg_field_spec spec;
        const char *words;
    } cases[] = {
        {.spec = {.name = "x", .format = "?"}, .words = "column \"x\": unknown Arrow format \"?\""},
        {.spec = {.name = "x", .format = "+l"}, .words = "it has 0 children, but its type takes 1"},
        {.spec = {.name = "x", .format = "+ud:4,5"},
         .words = "it has 0 children, but its type takes 2"},
        {.spec = {.name = "x", .format = "g", .is_dictionary = true},
         .words = "indices must be integers"},
        {.spec = {.name = "x",
                  .format = "i",
                  .metadata = {.data = (const uint8_t *)"\1\0\0\0", .size = 4}},
         .words = "its metadata is malformed"},
        {.spec = {.name = "x", .format = "i", .flags = BG_FIELD_BYTE_BOOL},
         .words = "byte booleans"},
    };
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++) {
        bg_schema_builder builder = {0};
        assert_ok(bg_schema_open_field(&builder, &STRUCT, &err));
        assert_fails(add_leaf(&builder, cases[i].spec, &err), BARGE_INVALID_INPUT, cases[i].words);
        bg_schema_builder_free(&builder);
    }
}

TEST(columns_are_found_by_name_unless_it_is_shared)
{
    test_table table = test_table_with("a=i trip=+s(stops=+l(item=c{u})) a=l z=b");
    bg_schema schema = bg_source_schema(&table.source);
    uint32_t field, *origins;
    assert_ok(bg_schema_find(&schema, "z", &field, &err));
    assert_int_equal(field, 7);
    assert_string_equal(bg_field_path(&schema, 5).text, "\"trip.stops.item.dictionary\"");
    assert_fails(bg_schema_find(&schema, "stops", &field, &err), BARGE_INVALID_INPUT, "no column");
    const char *const names[] = {"z", "z", "z", "z", "z", "z", "z", "z", "trip", "a"};
    bg_schema_builder builder = {0};
    assert_ok(bg_schema_select(&schema, names, 9, &builder, &origins, &err));
    assert_int_equal(bg_schema_built(&builder).num_fields, 13);
    assert_int_equal(origins[12], 5);
    free(origins);
    bg_schema_builder_free(&builder);
    assert_fails(bg_schema_select(&schema, names, 10, &builder, &origins, &err),
                 BARGE_INVALID_INPUT, "more than one column is named \"a\"");
    bg_schema_builder_free(&builder);
    test_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formats_give_their_layout_and_width),
        cmocka_unit_test(the_limits_are_reached_and_not_passed),
        cmocka_unit_test(a_field_must_suit_its_format),
        cmocka_unit_test(columns_are_found_by_name_unless_it_is_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
