/* Arrow in and out, and packing without a daemon. */
#include "tests/unit/interop/interop_support.h"

#include <errno.h>

static void assert_same_schema(const barge_table *a, const barge_table *b)
{
    const bg_schema *ours = &a->manifest.schema, *theirs = &b->manifest.schema;
    assert_int_equal(ours->num_fields, theirs->num_fields);
    assert_int_equal(ours->text_size, theirs->text_size);
    assert_memory_equal(ours->fields, theirs->fields, ours->num_fields * sizeof(bg_field));
    assert_memory_equal(ours->text, theirs->text, ours->text_size);
}

static barge_data *through_arrow(barge_table *table, uint64_t way)
{
    barge_data *data;
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    struct ArrowArrayStream stream;
    struct ArrowDeviceArrayStream device_stream;
    if (way == 0) {
        assert_ok(barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, &err));
        assert_ok(barge_data_from_arrow_device(&schema, &array, &data, &err));
        assert_null(array.array.release);
        schema.release(&schema);
    } else if (way == 1) {
        assert_ok(barge_column_to_arrow_stream(table, BARGE_ROOT, &stream, &err));
        assert_ok(barge_data_from_arrow_stream(&stream, &data, &err));
        assert_null(stream.release);
    } else if (way == 2) {
        assert_ok(barge_column_to_arrow_device_stream(table, BARGE_ROOT, &device_stream, &err));
        assert_ok(barge_data_from_arrow_device_stream(&device_stream, &data, &err));
    } else {
        assert_ok(barge_data_from_table(table, &data, &err));
    }
    return data;
}

DEVICE_TEST(random_tables_leave_and_return_unchanged)
{
    for (uint64_t seed = 0; seed < (test_device_is_slow(device) ? 12 : 200); seed++) {
        test_table host = test_table_random(seed, (test_shape){0});
        char *rows = test_rows_of_source(&host.source);
        barge_table *table = pack_on(&host, device);
        barge_table *again = pack_data(through_arrow(table, seed % 4));
        assert_same_schema(table, again);
        assert_int_equal(table->references, 1);
        assert_same_rows(rows, test_rows_of_table(again));
        barge_table_release(again);
        barge_table_release(table);
    }
}

static barge_table *two_columns(bg_device *device)
{
    barge_data *data = new_set();
    add_vector(data, "id", device, INT32, ITEMS(int32_t, 1, 2, 3));
    assert_ok(
        barge_data_add_strings(data, "city", (const char *[]){"Oslo", NULL, ""}, NULL, 3, &err));
    return pack_data(data);
}

DEVICE_TEST(a_child_outlives_its_parent_and_the_table)
{
    barge_table *table = two_columns(device);
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    assert_ok(barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, &err));
    barge_table_release(table);
    assert_int_equal(array.device_type, device->id.type);
    assert_int_equal(array.device_id, bg_is_host(device) ? -1 : device->id.id);
    struct ArrowArray city = *array.array.children[1];
    struct ArrowSchema type = *schema.children[1];
    array.array.children[1]->release = NULL;
    schema.children[1]->release = NULL;
    array.array.release(&array.array);
    schema.release(&schema);
    assert_string_equal(type.name, "city");
    assert_int_equal(city.null_count, 1);
    assert_device_memory_equal(device, city.buffers[2], "Oslo", 4);
    city.release(&city);
    type.release(&type);
}

DEVICE_TEST(columns_and_rows_are_copied_out)
{
    barge_table *table = two_columns(device), *part, *column;
    barge_selection selection = {.columns = (const char *[]){"city", "id"},
                                 .num_columns = 2,
                                 .has_rows = true,
                                 .row_start = 1,
                                 .row_stop = 9};
    assert_ok(barge_table_copy(table, &selection, NULL, &part, &err));
    assert_ok(barge_column_copy(table, column_named(table, "city"), NULL, &column, &err));
    selection.columns = (const char *[]){"id", "town"};
    assert_fails(barge_table_copy(table, &selection, NULL, &part, &err), BARGE_INVALID_INPUT,
                 "town");
    assert_fails(barge_column_copy(table, 3, NULL, &column, &err), BARGE_INVALID_INPUT, "number 3");
    assert_int_equal(table->references, 1);
    barge_table_release(table);
    assert_rows(part, "{null,2}\n{\"\",3}\n");
    assert_rows(column, "{\"Oslo\"}\n{null}\n{\"\"}\n");
    assert_int_equal(barge_table_device(column).type, device->id.type);
    barge_table_release(part);
    barge_table_release(column);
}

TEST(metadata_is_added_and_replaced)
{
    barge_data *data = new_set();
    assert_ok(barge_data_add_metadata(data, "unit", "mile", 4, &err));
    assert_ok(barge_data_add_metadata(data, "empty", NULL, 0, &err));
    assert_ok(barge_data_add_metadata(data, "unit", "k\0m", 3, &err));
    barge_table *first = pack_data(data);
    data = through_arrow(first, 0);
    assert_ok(barge_data_add_metadata(data, "more", "!", 1, &err));
    barge_table *table = pack_data(data);
    barge_column_info info = BARGE_COLUMN_INFO;
    assert_ok(barge_column_describe(table, BARGE_ROOT, &info, &err));
    assert_int_equal(info.num_metadata, 3);
    barge_metadata pair;
    assert_true(barge_column_find_metadata(table, BARGE_ROOT, "unit", &pair));
    assert_int_equal(pair.value_size, 3);
    assert_memory_equal(pair.value, "k\0m", 3);
    assert_false(barge_column_find_metadata(table, BARGE_ROOT, "uni", &pair));
    assert_ok(barge_column_metadata(table, BARGE_ROOT, 2, &pair, &err));
    assert_memory_equal(pair.key, "more", 4);
    assert_fails(barge_column_metadata(table, BARGE_ROOT, 3, &pair, &err), BARGE_INVALID_INPUT,
                 "no pair 3");
    barge_table_release(table);
    barge_table_release(first);
}

/* A stream of int32 batches that count from 0. A length of -1 ends it, and one of -2 fails. */
typedef struct counter {
    const int64_t *lengths;
    int64_t next;
} counter;

static int arrays_alive;

static void release_counted(struct ArrowArray *array)
{
    array->release = NULL;
    arrays_alive--;
}

static void release_static_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static struct ArrowArray counted(int64_t offset, int64_t length)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5};
    static const void *buffers[] = {NULL, numbers};
    arrays_alive++;
    return (struct ArrowArray){.length = length,
                               .null_count = 0,
                               .offset = offset,
                               .n_buffers = 2,
                               .buffers = buffers,
                               .release = release_counted};
}

static int counter_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    (void)stream;
    *out = (struct ArrowSchema){.format = "i", .name = "n", .release = release_static_schema};
    return 0;
}

static int counter_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    counter *state = stream->private_data;
    int64_t length = *state->lengths++;
    *out = length < 0 ? (struct ArrowArray){0} : counted(state->next, length);
    state->next += length;
    return length == -2 ? EIO : 0;
}

static const char *counter_error(struct ArrowArrayStream *stream)
{
    (void)stream;
    return "the disk fell off";
}

static void counter_release(struct ArrowArrayStream *stream)
{
    stream->release = NULL;
}

#define COUNTER(...) \
    (&(struct ArrowArrayStream){counter_schema, counter_next, counter_error, counter_release, \
                                &(counter){SHAPE(__VA_ARGS__, -1)}})

DEVICE_TEST(members_join_however_they_are_chunked)
{
    for (int64_t cut = 1; cut <= 2; cut++) {
        barge_data *data = new_set();
        assert_ok(barge_data_add_arrow_stream(data, "a", COUNTER(1, 2), &err));
        assert_ok(barge_data_add_arrow_stream(data, "b", COUNTER(cut, 3 - cut), &err));
        barge_table *table;
        assert_ok(barge_pack(data, NULL, &table, &err));
        assert_rows(table, "{0,0}\n{1,1}\n{2,2}\n");
        barge_table_release(table);
        add_vector(data, "c", device, INT32, ITEMS(int32_t, 7, 8, 9));
        assert_fails(barge_data_add_arrow_stream(data, "d", COUNTER(1, -2), &err),
                     BARGE_INVALID_INPUT, "the disk fell off");
        assert_int_equal(arrays_alive, 4);
        table = pack_data(data);
        assert_int_equal(barge_table_device(table).type, device->id.type);
        assert_rows(table, "{0,0,7}\n{1,1,8}\n{2,2,9}\n");
        barge_table_release(table);
    }
    assert_int_equal(arrays_alive, 0);
}

TEST(a_stream_without_batches_keeps_its_schema)
{
    barge_data *data;
    assert_ok(barge_data_from_arrow_stream(COUNTER(-1), &data, &err));
    assert_fails(barge_data_add_strings(data, "x", NULL, NULL, 0, &err), BARGE_INVALID_INPUT,
                 "barge_data_new");
    barge_table *table = pack_data(data);
    assert_int_equal(barge_table_num_rows(table), 0);
    assert_part(table, column_named(table, "n"), BARGE_PART_VALUES, (bg_buffer){0});
    barge_table_release(table);
}

#define assert_refused(change, words) \
    do { \
        struct ArrowSchema schema = {"i", "n", .release = release_static_schema}; \
        struct ArrowArray array = counted(0, 3); \
        barge_data *data; \
        change; \
        assert_fails(barge_data_from_arrow(&schema, &array, &data, &err), BARGE_INVALID_INPUT, \
                     words); \
        assert_int_equal(arrays_alive, 0); \
    } while (0)

TEST(malformed_arrays_are_refused_and_released)
{
    assert_refused(array.length = -1, "column \"n\": it has the length -1");
    assert_refused(array.offset = INT64_MAX, "offset");
    assert_refused(array.null_count = 4, "4 nulls in 3 rows");
    assert_refused(array.n_buffers = 3, "3 buffers are not those of int32");
    assert_refused(array.buffers = NULL, "buffers");
    assert_refused(array.n_children = 1, "children");
    assert_refused(array.dictionary = &array, "children");
    assert_refused(schema.format = "?", "unknown Arrow format");
    assert_refused(schema.format = NULL, "unknown Arrow format");
    assert_refused(schema.release = NULL, "released");
    assert_refused(schema.n_children = 1, "lacks its children");
    assert_refused(schema.metadata = "\1\0\0\0\xff\xff\xff\xff", "metadata is malformed");
    assert_refused(schema.dictionary = &schema, "limit of 64 levels");
}

TEST(an_event_is_waited_for_before_the_data_is_read)
{
    bg_device *device = test_device_named("test:0");
    void *values = test_upload(device, (int32_t[]){0, 0}, 8);
    barge_stream stream = 7;
    bg_test_device_write_later(device, stream, values, (int32_t[]){5, 6}, 8);
    struct ArrowDeviceArray array = {.array = counted(0, 2),
                                     .device_id = 0,
                                     .device_type = BARGE_DEVICE_TEST,
                                     .sync_event = &stream};
    array.array.buffers = (const void *[]){NULL, values};
    barge_data *data = new_set();
    struct ArrowSchema schema = {.format = "i", .release = release_static_schema};
    assert_ok(barge_data_add_arrow(data, "n", &schema, &array, &err));
    barge_table *table = pack_data(data);
    assert_rows(table, "{5}\n{6}\n");
    barge_table_release(table);
    bg_pool_free(device, values);
}

static void count_release(void *count)
{
    ++*(int *)count;
}

TEST(unpack_shares_an_aligned_buffer_and_always_gives_it_back)
{
    barge_table *packed = two_columns(bg_host()), *table;
    bg_bytes manifest = packed->manifest.bytes;
    uint64_t size = packed->manifest.buffer_size;
    uint8_t *space = test_device_alloc(bg_host(), size + 16);
    int released = 0;
    barge_unpack_options options = {
        .struct_size = sizeof options, .release = count_release, .owner = &released};
    for (int shift = 0; shift <= 16; shift += 4, released = 0) {
        memcpy(space + shift, packed->storage.data, size);
        assert_ok(barge_unpack(manifest.data, manifest.size, space + shift, size, &options, &table,
                               &err));
        assert_int_equal(barge_table_buffer(table, NULL) == space + shift, shift % 16 == 0);
        assert_int_equal(released, shift % 16 != 0);
        assert_rows(table, "{1,\"Oslo\"}\n{2,null}\n{3,\"\"}\n");
        barge_table_release(table);
        assert_int_equal(released, 1);
    }
    assert_fails(
        barge_unpack(manifest.data, manifest.size, space, size - 1, &options, &table, &err),
        BARGE_INVALID_INPUT, "its manifest describes");
    assert_fails(barge_unpack(NULL, 99, space + 1, size, &options, &table, &err),
                 BARGE_INVALID_INPUT, "not a Barge manifest");
    assert_fails(barge_unpack(manifest.data, manifest.size, NULL, size, &options, &table, &err),
                 BARGE_INVALID_INPUT, "NULL");
    memset(space, 0x7f, size);
    options.validate = BARGE_VALIDATE_FULL;
    assert_fails(barge_unpack(manifest.data, manifest.size, space, size, &options, &table, &err),
                 BARGE_INVALID_INPUT, "city");
    assert_int_equal(released, 4);
    bg_pool_free(bg_host(), space);
    barge_table_release(packed);
}

/* Rows 8 to 10 of 11 are cut out of a struct whose only null is `null_row`, and is not counted. */
DEVICE_TEST(a_struct_is_a_table_only_without_null_rows)
{
    for (int null_row = 7; null_row <= 10; null_row++) {
        barge_data *data = new_set();
        add_vector(data, "a", device, INT32, ITEMS(int32_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10));
        barge_table *table = pack_data(data), *again;
        struct ArrowSchema schema;
        struct ArrowDeviceArray array;
        assert_ok(barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, &err));
        uint16_t bits = (uint16_t) ~(1u << null_row);
        void *bitmap = test_device_alloc(device, sizeof bits);
        assert_ok(bg_copy(device, bitmap, bg_host(), &bits, sizeof bits, &err));
        array.array.buffers[0] = bitmap;
        array.array.null_count = -1;
        array.array.offset = 8;
        array.array.length = 3;
        assert_ok(barge_data_from_arrow_device(&schema, &array, &data, &err));
        if (null_row == 7) {
            assert_ok(barge_pack(data, NULL, &again, &err));
            assert_rows(again, "{8}\n{9}\n{10}\n");
            barge_table_release(again);
        } else {
            assert_fails(barge_pack(data, NULL, &again, &err), BARGE_INVALID_INPUT, "null rows");
        }
        barge_data_free(data);
        schema.release(&schema);
        bg_pool_free(device, bitmap);
        barge_table_release(table);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(random_tables_leave_and_return_unchanged),
        ON_EACH_DEVICE(a_child_outlives_its_parent_and_the_table),
        ON_EACH_DEVICE(columns_and_rows_are_copied_out),
        ON_EACH_DEVICE(members_join_however_they_are_chunked),
        ON_EACH_DEVICE(a_struct_is_a_table_only_without_null_rows),
        cmocka_unit_test(metadata_is_added_and_replaced),
        cmocka_unit_test(a_stream_without_batches_keeps_its_schema),
        cmocka_unit_test(malformed_arrays_are_refused_and_released),
        cmocka_unit_test(an_event_is_waited_for_before_the_data_is_read),
        cmocka_unit_test(unpack_shares_an_aligned_buffer_and_always_gives_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
