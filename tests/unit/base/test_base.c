#include "base/checked.h"
#include "base/details.h"
#include "base/list.h"
#include "base/map.h"
#include "base/text.h"
#include "tests/support/check.h"

TEST(arithmetic_reports_overflow)
{
    uint64_t result;
    assert_false(bg_add(UINT64_MAX, 1, &result));
    assert_false(bg_multiply(1ull << 32, 1ull << 32, &result));
    assert_false(bg_within(8, UINT64_MAX - 3, 100));
    assert_true(bg_within(100, 0, 100));
}

TEST(a_reader_fails_for_good_on_every_truncation)
{
    bg_writer writer = {0};
    bg_put_u64(&writer, 7);
    bg_put_text(&writer, "trips");
    for (size_t size = 0; size <= writer.size; size++) {
        bg_reader reader = bg_read((bg_bytes){.data = writer.data, .size = size});
        assert_int_equal(bg_get_u64(&reader), size < 8 ? 0 : 7);
        assert_string_equal(bg_get_text(&reader), size < writer.size ? "" : "trips");
        assert_int_equal(reader.failed, size < writer.size);
    }
    bg_writer_free(&writer);
}

TEST(details_outlast_explanations_and_copies)
{
    _Static_assert(sizeof(barge_error) == 1024 && _Alignof(barge_error) == 4 &&
                       offsetof(barge_error, message) == 4,
                   "released programs allocate it");
    barge_error err, copy;
    memset(&err, 0xff, sizeof err);
    bg_error_set(&err, BARGE_DATA_LOST, "%2000s", "long");
    assert_null(barge_error_node(&err));
    bg_partition_set odd = {.stop = 6, .period = 2, .bits = &(uint8_t){2}};
    BG_CONCERNS(&err, err.status, .node = "near", .partitions = odd);
    BG_CONCERNS(&err, err.status, .node = "far", .name = "t");
    bg_explain(&err, err.status, "context");
    bg_error_copy(&copy, &err);
    bg_error_set(&err, BARGE_TIMEOUT, "another");
    assert_true(!barge_error_name(&err) && !barge_error_partitions(&err, NULL, 0));
    assert_true(strlen(copy.message) > 900);
    assert_string_equal(barge_error_node(&copy), "near");
    assert_string_equal(barge_error_name(&copy), "t");
    uint32_t partitions[3] = {0};
    assert_int_equal(barge_error_partitions(&copy, partitions, 2), 3);
    assert_memory_equal(partitions, ((uint32_t[]){1, 3, 0}), sizeof partitions);
}

TEST(details_that_are_too_big_are_never_taken_for_another_errors)
{
    barge_error errors[2];
    char name[1000] = {0};
    for (int i = 0; i < 2; i++) {
        memset(name, 'a' + i, sizeof name - 1);
        BG_CONCERNS(&errors[i], bg_fail(&errors[i], BARGE_TIMEOUT, "late"), .name = name);
        assert_string_equal(barge_error_name(&errors[i]), name);
    }
    assert_null(barge_error_name(&errors[0]));
}

TEST(a_map_grows_and_shrinks)
{
    static char values[5000];
    bg_map map = {0};
    for (size_t key = 0; key < sizeof values; key++)
        bg_map_put(&map, BG_KEY(key), &values[key]);
    for (size_t key = 0; key < sizeof values; key++) {
        assert_ptr_equal(bg_map_remove(&map, BG_KEY(key)), &values[key]);
        assert_null(bg_map_get(&map, BG_KEY(key)));
    }
    assert_int_equal(map.count, 0);
    bg_map_clear(&map, NULL);
}

TEST(a_list_lets_its_walker_remove_items)
{
    typedef struct {
        int value;
        bg_link link;
    } item;
    item items[] = {{0}, {.value = 1}, {.value = 2}, {.value = 3}};
    bg_list list = {0};
    for (size_t i = 0; i < BG_COUNT_OF(items); i++)
        bg_list_append(&list, &items[i].link);
    BG_LIST_EACH (each, &list, item, link)
        if (each->value != 2)
            bg_list_remove(&each->link);
    assert_int_equal(list.count, 1);
    assert_ptr_equal(list.first, &items[2].link);
    assert_ptr_equal(list.last, &items[2].link);
}

TEST(names_are_escaped)
{
    assert_string_equal(bg_quote("a\"\n\x1b[2J\xff\xc3\xa9").text,
                        "\"a\\\"\\n\\u001b[2J\\ufffd\xc3\xa9\"");
    assert_false(bg_is_utf8(bg_text_bytes("\xed\xa0\x80")));
    assert_false(bg_is_utf8(bg_text_bytes("\xc0\xaf")));
    assert_string_equal(bg_size_text(3 * BG_GIB / 2).text, "1.5 GiB");
}

TEST(options_may_be_older_or_newer)
{
    size_t known[] = {2 * sizeof(size_t), 5}, older[] = {sizeof(size_t)};
    size_t newer[] = {3 * sizeof(size_t), 6, 0};
    assert_ok(bg_options_read(known, sizeof known, older, &err));
    assert_int_equal(known[1], 5);
    assert_ok(bg_options_read(known, sizeof known, newer, &err));
    assert_int_equal(known[1], 6);
    newer[2] = 1;
    assert_fails(bg_options_read(known, sizeof known, newer, &err), BARGE_UNSUPPORTED, "newer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_reports_overflow),
        cmocka_unit_test(a_reader_fails_for_good_on_every_truncation),
        cmocka_unit_test(details_outlast_explanations_and_copies),
        cmocka_unit_test(details_that_are_too_big_are_never_taken_for_another_errors),
        cmocka_unit_test(a_map_grows_and_shrinks),
        cmocka_unit_test(a_list_lets_its_walker_remove_items),
        cmocka_unit_test(names_are_escaped),
        cmocka_unit_test(options_may_be_older_or_newer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
