/* Nested data, and filling a caller's tensors. */
#include "tests/unit/interop/interop_support.h"

#include "tree/codec.h"

#define KEY(text) \
    { \
        .kind = BARGE_NODE_TEXT, .bytes = (text), .size = sizeof(text) - 1 \
    }
#define TENSOR(name) \
    { \
        .kind = BARGE_NODE_TENSOR, .member = (name) \
    }
#define HOLDING(what, items) \
    { \
        .kind = BARGE_NODE_##what, .count = (items) \
    }

static const int32_t numbers[] = {1, 2, 3, 4, 5, 6};

/* {"step": 40, 7: (a, b)} */
static const barge_node example[] = {HOLDING(DICT, 2),
                                     KEY("step"),
                                     {.kind = BARGE_NODE_INT, .integer = 40},
                                     {.kind = BARGE_NODE_INT, .integer = 7},
                                     HOLDING(TUPLE, 2),
                                     TENSOR("a"),
                                     TENSOR("b")};

static barge_table *pack_example(void)
{
    barge_data *data = new_set();
    assert_ok(barge_data_add_array(data, "a", BARGE_TYPE_INT32, numbers, 6, NULL, &err));
    assert_ok(barge_data_add_array(data, "b", BARGE_TYPE_INT32, numbers, 6, NULL, &err));
    assert_ok(barge_data_set_tree(data, example, BG_COUNT_OF(example), &err));
    assert_fails(barge_data_set_tree(data, example, 1, &err), BARGE_INVALID_INPUT, "once");
    return pack_data(data);
}

TEST(a_tree_comes_back_and_its_tied_tensors_are_one_column)
{
    barge_table *table = pack_example();
    assert_int_equal(barge_table_kind(table), BARGE_KIND_TENSOR_SET);
    assert_int_equal(barge_table_num_columns(table), 1);
    barge_node *nodes;
    size_t count;
    assert_ok(barge_table_tree(table, &nodes, &count, &err));
    assert_int_equal(count, 7);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(nodes[i].kind, example[i].kind);
        assert_int_equal(nodes[i].integer, example[i].integer);
        assert_int_equal(nodes[i].end, i == 0 || i == 4 ? 7 : i + 1);
    }
    assert_int_equal(nodes[5].column, nodes[6].column);
    assert_part(table, nodes[6].column, BARGE_PART_VALUES, ITEMS(int32_t, 1, 2, 3, 4, 5, 6));
    free(nodes);
    barge_table_release(table);
}

TEST(the_bytes_of_a_tree_are_fixed_and_damage_to_them_is_survived)
{
    static const char expected[] = "\1\11\2\0\0\0"
                                   "\4\4\0\0\0step\2\50\0\0\0\0\0\0\0"
                                   "\2\7\0\0\0\0\0\0\0\7\2\0\0\0\12\2\0\0\0a\0\12\2\0\0\0a";
    barge_table *table = pack_example();
    barge_metadata pair;
    assert_true(barge_column_find_metadata(table, BARGE_ROOT, BG_TREE_KEY, &pair));
    assert_int_equal(pair.value_size, sizeof expected);
    assert_memory_equal(pair.value, expected, sizeof expected);
    barge_table_release(table);
    for (size_t at = 0; at < sizeof expected; at++) {
        bg_tree tree = {0};
        assert_int_not_equal(bg_tree_decode(bg_bytes_at(expected, at), &tree, NULL), BARGE_OK);
        bg_tree_free(&tree);
        for (int byte = 0; byte < 256; byte++) {
            char damaged[sizeof expected];
            memcpy(damaged, expected, sizeof expected);
            damaged[at] = (char)byte;
            if (bg_tree_decode(bg_bytes_at(damaged, sizeof damaged), &tree, NULL) == BARGE_OK)
                assert_int_equal(tree.nodes[0].end, tree.count);
            bg_tree_free(&tree);
        }
    }
}

TEST(a_malformed_tree_is_refused_and_leaves_the_data_usable)
{
    static const struct {
        barge_node nodes[3];
        size_t count;
        const char *words;
    } cases[] = {
        {{{0}}, 0, "needs another node"},
        {{HOLDING(DICT, 1), KEY("k")}, 2, "needs another node"},
        {{HOLDING(LIST, 0), {0}}, 2, "after the end"},
        {{HOLDING(DICT, 1), HOLDING(LIST, 0), {0}}, 3, "a key must be"},
        {{{.kind = (barge_node_kind)99}}, 1, "unknown"},
        {{KEY("\xff")}, 1, "UTF-8"},
        {{{.kind = BARGE_NODE_BYTES, .size = 1}}, 1, "NULL"},
        {{TENSOR(NULL)}, 1, "NULL"},
        {{TENSOR("absent")}, 1, "\"absent\", which is no member"},
    };
    barge_data *data = new_set();
    assert_ok(barge_data_add_array(data, "a", BARGE_TYPE_INT32, numbers, 1, NULL, &err));
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++)
        assert_fails(barge_data_set_tree(data, cases[i].nodes, cases[i].count, &err),
                     BARGE_INVALID_INPUT, cases[i].words);
    barge_table *table = pack_data(data);
    assert_rows(table, "{1}\n");
    barge_table_release(table);
}

static barge_status add_jagged(barge_data *data, bg_device *device, DLDataType type,
                               barge_error *err)
{
    static int64_t six = 6, three = 3;
    DLTensor values = {.ndim = 1, .dtype = INT32, .shape = &six};
    DLTensor offsets = {.ndim = 1, .dtype = type, .shape = &three};
    return barge_data_add_jagged(
        data, "j", tensor_on(device, values, ITEMS(int32_t, 1, 2, 3, 4, 5, 6)),
        tensor_on(device, offsets, ITEMS(int64_t, 1, 2, 5)), BARGE_STREAM_NONE, err);
}

DEVICE_TEST(values_and_offsets_make_a_list_column)
{
    barge_data *data = new_set();
    assert_fails(add_jagged(data, device, BOOL, &err), BARGE_INVALID_INPUT, "int64 offsets");
    assert_int_equal(tensors_alive(), 0);
    assert_ok(add_jagged(data, device, INT64, &err));
    barge_table *table = pack_data(data);
    assert_rows(table, "{[2]}\n{[3,4,5]}\n");
    barge_table_release(table);
    assert_int_equal(tensors_alive(), 0);
}

/* Each target is 2 by 3, starts one element into 12, and is filled from the host and the device. */
DEVICE_TEST(targets_of_any_strides_are_filled_and_their_gaps_kept)
{
    static struct {
        int64_t strides[2];
        int32_t expected[12];
    } cases[] = {
        {{3, 1}, {0, 1, 2, 3, 4, 5, 6}},
        {{1, 2}, {0, 1, 4, 2, 5, 3, 6}},
        {{4, 1}, {0, 1, 2, 3, 0, 4, 5, 6}},
        {{1, 3}, {0, 1, 4, 0, 2, 5, 0, 3, 6}},
        {{6, 2}, {0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6}},
    };
    enum { COUNT = BG_COUNT_OF(cases) };
    static const char *const names[COUNT] = {"a", "b", "c", "d", "e"};
    int64_t shape[] = {2, 3};
    for (int pass = 0; pass < 2; pass++) {
        barge_data *data = new_set(), *into = new_set();
        void *memory[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            DLTensor layout = {.ndim = 2, .dtype = INT32, .shape = shape};
            DLManagedTensorVersioned *tensor =
                tensor_on(pass ? device : bg_host(), layout, ITEMS(int32_t, 1, 2, 3, 4, 5, 6));
            assert_ok(barge_data_add_tensor(data, names[i], tensor, BARGE_STREAM_NONE, &err));
            layout.strides = cases[i].strides;
            layout.byte_offset = 4;
            tensor = tensor_on(device, layout, ITEMS(int32_t, [11] = 0));
            memory[i] = tensor->dl_tensor.data;
            assert_ok(barge_data_add_tensor(into, names[i], tensor, BARGE_STREAM_NONE, &err));
        }
        barge_table *table = pack_data(data);
        assert_ok(barge_table_copy_into(table, into, &err));
        for (size_t i = 0; i < COUNT; i++)
            assert_device_memory_equal(device, memory[i], cases[i].expected, 48);
        barge_data_free(into);
        barge_table_release(table);
    }
}

TEST(a_plain_array_is_filled_by_its_place_in_the_tree)
{
    barge_table *table = pack_example();
    int32_t first[6] = {0}, second[6] = {0};
    for (uint64_t rows = 5; rows <= 6; rows++) {
        barge_data *into = new_set();
        assert_ok(barge_data_add_array(into, "a", BARGE_TYPE_INT32, first, 6, NULL, &err));
        assert_ok(barge_data_add_array(into, "b", BARGE_TYPE_INT32, second, rows, NULL, &err));
        assert_ok(barge_data_set_tree(into, example, BG_COUNT_OF(example), &err));
        assert_int_equal(first[0], 0);
        if (rows == 5)
            assert_fails(barge_table_copy_into(table, into, &err), BARGE_INVALID_INPUT,
                         "into \"7/1\": it is int32[5], and the table has int32[6]");
        else
            assert_ok(barge_table_copy_into(table, into, &err));
        barge_data_free(into);
    }
    assert_memory_equal(first, numbers, sizeof numbers);
    assert_memory_equal(second, numbers, sizeof numbers);
    barge_table_release(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tree_comes_back_and_its_tied_tensors_are_one_column),
        cmocka_unit_test(the_bytes_of_a_tree_are_fixed_and_damage_to_them_is_survived),
        cmocka_unit_test(a_malformed_tree_is_refused_and_leaves_the_data_usable),
        ON_EACH_DEVICE(values_and_offsets_make_a_list_column),
        ON_EACH_DEVICE(targets_of_any_strides_are_filled_and_their_gaps_kept),
        cmocka_unit_test(a_plain_array_is_filled_by_its_place_in_the_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
