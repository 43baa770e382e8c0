/* libcudf's packed_columns, and tables in cuDF's types. */
#include "tests/unit/interop/interop_support.h"

#include "interop/cudf_format.h"
#include "interop/unpack.h"
#include "table/format.h"

#include <glob.h>
#include <stdio.h>

/* Packs for libcudf, and reads that back. */
static barge_table *through_cudf(barge_table *table, barge_cudf_header header)
{
    void *metadata;
    size_t size;
    barge_table *data, *again;
    assert_ok(barge_cudf_pack(table, header, &metadata, &size, &data, &err));
    barge_unpack_options options = {.struct_size = sizeof options,
                                    .device = barge_table_device(data),
                                    .validate = BARGE_VALIDATE_FULL,
                                    .release = bg_table_release_owner,
                                    .owner = data};
    assert_ok(barge_cudf_unpack(metadata, size, data->storage.data, data->manifest.buffer_size,
                                NULL, 0, &options, &again, &err));
    free(metadata);
    return again;
}

/* libcudf spells strings without rows, and those without characters, in two ways each. Rewrites
 * them in the way that Barge uses, and returns the new size. */
static size_t respell_empty_strings(uint8_t *metadata, size_t size)
{
    for (size_t at = sizeof(bg_cudf_header); at < size; at += sizeof(bg_cudf_entry)) {
        bg_cudf_entry *entry = (bg_cudf_entry *)(metadata + at);
        if (entry->type != BG_CUDF_STRING || !entry->num_children)
            continue;
        if (entry->data_offset == entry[1].data_offset)
            entry->data_offset = BG_CUDF_ABSENT;
        if (entry->size == 0) {
            entry->num_children = 0;
            size -= sizeof *entry;
            memmove(entry + 1, entry + 2, size - at - sizeof *entry);
        }
    }
    return size;
}

static void check_libcudf_file(bg_device *device, char *path)
{
    size_t metadata_size, size, written_size;
    uint8_t *metadata = read_whole_file(path, &metadata_size);
    memcpy(strrchr(path, '.'), ".data", sizeof ".data");
    uint8_t *bytes = read_whole_file(path, &size);
    void *buffer = test_upload(device, bytes, size), *written;
    barge_unpack_options options = {
        .struct_size = sizeof options, .device = device->id, .validate = BARGE_VALIDATE_FULL};
    barge_table *table, *data, *repacked;
    assert_ok(
        barge_cudf_unpack(metadata, metadata_size, buffer, size, NULL, 0, &options, &table, &err));
    assert_ok(
        barge_cudf_pack(table, BARGE_CUDF_HEADER_VERSIONED, &written, &written_size, &data, &err));
    assert_ptr_equal(data->storage.data, buffer);
    assert_int_equal(data->manifest.nodes[1].length, size);
    metadata_size = respell_empty_strings(metadata, metadata_size);
    if (written_size != metadata_size || memcmp(written, metadata, written_size) != 0)
        fail_msg("the metadata written for %s is not libcudf's", path);
    assert_ok(barge_table_copy(table, NULL, NULL, &repacked, &err));
    barge_table *again = through_cudf(repacked, barge_table_num_columns(table) != 0);
    assert_same_rows(test_rows_of_table(table), test_rows_of_table(again));
    barge_table_release(again);
    barge_table_release(repacked);
    barge_table_release(data);
    barge_table_release(table);
    bg_pool_free(device, buffer);
    free(written);
    free(bytes);
    free(metadata);
}

DEVICE_TEST(what_libcudf_wrote_is_written_back_over_the_same_buffer)
{
    char pattern[4096];
    const char *folder = getenv("BARGE_TEST_DATA");
    snprintf(pattern, sizeof pattern, "%s/cudf/*.meta", folder ? folder : "../shared/data");
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        skip();
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_libcudf_file(device, found.gl_pathv[i]);
    globfree(&found);
}

/* Whether cuDF takes every field, and the oracle would print its values the same afterwards. */
static bool keeps_its_text(const barge_table *table)
{
    const bg_schema *schema = &table->manifest.schema;
    for (uint32_t field = 0; field < schema->num_fields; field++) {
        const char *format = bg_field_format(schema, field);
        if (strpbrk(format, "bewzZ_") == format || strstr(format, "vz") || strstr(format, ",256") ||
            strncmp(format, "ti", 2) == 0)
            return false;
    }
    return true;
}

static void assert_suits_cudf(barge_table *table)
{
    const bg_schema *schema = &table->manifest.schema;
    for (uint32_t field = 1; field < schema->num_fields; field++) {
        const bg_field *record = &schema->fields[field];
        bg_cudf_entry entry;
        if (record->layout == BG_LAYOUT_DICTIONARY)
            assert_true(bg_format_is_signed(bg_field_format(schema, field)));
        else if (record->layout != BG_LAYOUT_BITS)
            assert_true(bg_cudf_type_of(schema, field, &entry));
        if (schema->fields[record->parent].layout == BG_LAYOUT_STRUCT)
            assert_true(table->manifest.nodes[field].null_count >=
                        table->manifest.nodes[record->parent].null_count);
    }
    barge_table *same;
    assert_ok(barge_cudf_convert(table, &same, &err));
    assert_ptr_equal(same, table);
    barge_table_release(same);
}

DEVICE_TEST(random_tables_keep_their_values_in_cudfs_types)
{
    test_shape shape = {.max_columns = 2,
                        .layouts = ~(1u << BG_LAYOUT_SPARSE_UNION | 1u << BG_LAYOUT_DENSE_UNION)};
    int wanted = test_device_is_slow(device) ? 8 : 200;
    for (uint64_t seed = 0; wanted; seed++) {
        test_table host = test_table_random(seed, shape);
        barge_table *table = pack_on(&host, device), *converted;
        if (keeps_its_text(table) && barge_table_num_columns(table) &&
            !table->manifest.nodes->null_count) {
            assert_ok(barge_cudf_convert(table, &converted, &err));
            assert_suits_cudf(converted);
            barge_table *again = through_cudf(table, seed % 2);
            assert_same_rows(test_rows_of_table(table), test_rows_of_table(converted));
            assert_same_rows(test_rows_of_table(table), test_rows_of_table(again));
            barge_table_release(again);
            barge_table_release(converted);
            wanted--;
        }
        barge_table_release(table);
    }
}

DEVICE_TEST(booleans_halves_and_binary_change_type)
{
    test_table host = test_table_with("flag=b half=e blob=z pair=w:2");
    TEST_ARRAY(&host, (.length = 4), {0});
    TEST_ARRAY(&host, (.length = 4, .null_count = 1), TEST_ITEMS(uint8_t, 7),
               TEST_ITEMS(uint8_t, 5));
    TEST_ARRAY(&host, (.length = 4), {0}, TEST_ITEMS(uint16_t, 0x3e00, 0x8000, 0x0003, 0xfc00));
    TEST_ARRAY(&host, (.length = 4), {0}, TEST_ITEMS(int32_t, 0, 2, 2, 2, 3), TEST_TEXT("\1\2\3"));
    TEST_ARRAY(&host, (.length = 4, .null_count = 2), TEST_ITEMS(uint8_t, 10),
               TEST_TEXT("\1\2\3\4\5\6\7\10"));
    barge_table *table = pack_on(&host, device), *part;
    barge_table *again = through_cudf(table, BARGE_CUDF_HEADER_LEGACY);
    assert_part(again, 2, BARGE_PART_VALUES,
                ITEMS(float, 1.5f, -0.0f, 0x3p-24f, -__builtin_inff()));
    assert_true(again->manifest.schema.fields[1].flags & BG_FIELD_BYTE_BOOL);
    assert_ok(barge_table_copy(
        again, &(barge_selection){.columns = (const char *[]){"0", "2", "3"}, .num_columns = 3},
        NULL, &part, &err));
    assert_rows(part, "{1,[1,2],null}\n{0,[],[3,4]}\n{1,[],null}\n{null,[3],[7,8]}\n");
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    assert_ok(barge_cudf_to_arrow(table, &schema, &array, &err));
    assert_string_equal(schema.children[0]->format, "b");
    assert_string_equal(schema.children[2]->format, "+l");
    assert_string_equal(schema.children[2]->name, "blob");
    schema.release(&schema);
    array.array.release(&array.array);
    barge_table_release(part);
    barge_table_release(again);
    barge_table_release(table);
}

DEVICE_TEST(what_cudf_cannot_hold_is_named)
{
    test_table host = test_table_with("coded=C{i} trip=+s(took=tin)");
    TEST_ARRAY(&host, (.length = 1), {0});
    TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(uint8_t, 0));
    TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int32_t, 5));
    TEST_ARRAY(&host, (.length = 1), {0});
    TEST_ARRAY(&host, (.length = 1), {0}, TEST_ITEMS(int64_t, 1, 2));
    barge_table *table = pack_on(&host, device), *converted;
    barge_table *bad = tampered(table, 1, 1, 0, ITEMS(uint8_t, 1));
    assert_fails(barge_cudf_convert(table, &converted, &err), BARGE_UNSUPPORTED, "\"trip.took\"");
    assert_fails(barge_cudf_convert(bad, &converted, &err), BARGE_INVALID_INPUT, "\"coded\"");
    barge_table_release(bad);
    barge_table_release(table);
}

/* One string column of "ab" and null. `characters` belongs to the form before libcudf 24.02. */
typedef struct packed_strings {
    bg_cudf_header header;
    bg_cudf_entry column, offsets, characters;
    int32_t buffer[48];
    size_t metadata_size;
} packed_strings;

static const packed_strings STRINGS = {.header = {.version = 2, .num_columns = 1, .num_rows = 2},
                                       .column = {.type = BG_CUDF_STRING,
                                                  .scale = 0,
                                                  .size = 2,
                                                  .null_count = 1,
                                                  .data_offset = 64,
                                                  .null_mask_offset = 0,
                                                  .num_children = 1},
                                       .offsets = {.type = BG_CUDF_INT32,
                                                   .scale = 0,
                                                   .size = 3,
                                                   .null_count = 0,
                                                   .data_offset = 128,
                                                   .null_mask_offset = -1},
                                       .characters = {.type = BG_CUDF_INT8,
                                                      .scale = 0,
                                                      .size = 2,
                                                      .null_count = 0,
                                                      .data_offset = 64,
                                                      .null_mask_offset = -1},
                                       .buffer = {0x7ffffffd, [16] = 0x6261, [32] = 0, 2, 2},
                                       .metadata_size = 96};

/* With no `refusal` the table must have these `rows`. */
static void check_strings(bg_device *device, const packed_strings *p, const char *rows,
                          const char *refusal)
{
    void *buffer = test_upload(device, p->buffer, sizeof p->buffer);
    barge_unpack_options options = {.struct_size = sizeof options, .device = device->id};
    barge_table *table;
    barge_error found = {0};
    barge_cudf_unpack(p, p->metadata_size, buffer, sizeof p->buffer, (const char *[]){"city"}, 1,
                      &options, &table, &found);
    if (refusal) {
        assert_fails(bg_error_copy(&err, &found), BARGE_INVALID_INPUT, refusal);
    } else {
        assert_ok(bg_error_copy(&err, &found));
        assert_rows(table, rows);
        barge_table_release(table);
    }
    bg_pool_free(device, buffer);
}

#define check_changed(change, rows, refusal) \
    do { \
        packed_strings p = STRINGS; \
        change; \
        check_strings(device, &p, rows, refusal); \
    } while (0)

DEVICE_TEST(every_spelling_of_a_string_column_is_read)
{
    const bg_cudf_entry empty = {.type = BG_CUDF_STRING,
                                 .scale = 0,
                                 .size = 0,
                                 .null_count = 0,
                                 .data_offset = -1,
                                 .null_mask_offset = -1};
    check_strings(device, &STRINGS, "{\"ab\"}\n{null}\n", NULL);
    check_changed((p.column.num_children = 2, p.column.data_offset = -1, p.metadata_size += 40),
                  "{\"ab\"}\n{null}\n", NULL);
    check_changed((p.column.data_offset = -1, p.buffer[33] = p.buffer[34] = 0), "{\"\"}\n{null}\n",
                  NULL);
    check_changed((p.header.num_rows = 0, p.column = empty, p.metadata_size -= 40), "", NULL);
    check_changed((p.header.num_rows = 0, p.column = empty, p.column.num_children = 1,
                   p.offsets.size = 0, p.offsets.data_offset = -1),
                  "", NULL);
}

DEVICE_TEST(malformed_metadata_is_refused)
{
    check_changed(p.header.version = 3, NULL, "unknown version 3");
    check_changed(p.header.num_columns = 2, NULL, "1 names for 2 columns");
    check_changed(p.header.num_rows = 3, NULL, "\"city\": it cannot have the length 2");
    check_changed(p.metadata_size -= 1, NULL, "cut short");
    check_changed(p.metadata_size += 1, NULL, "bytes after");
    check_changed(p.column.type = BG_CUDF_DICTIONARY, NULL, "type 22");
    check_changed(p.column.type = 29, NULL, "type 29");
    check_changed(p.column.size = -2, NULL, "negative");
    check_changed(p.column.null_count = 3, NULL, "3 nulls");
    check_changed(p.column.null_mask_offset = -1, NULL, "absent");
    check_changed(p.column.null_mask_offset = 190, NULL, "\"city\": 4 bytes at offset 190 pass");
    check_changed(p.column.data_offset = 193, NULL, "offset 193 pass");
    check_changed(p.column.data_offset = -64, NULL, "offset -64 pass");
    check_changed(p.offsets.data_offset = INT64_MAX, NULL, "pass the end");
    check_changed(p.offsets.data_offset = 2, NULL, "city");
    check_changed(p.offsets.size = 2, NULL, "not its offsets");
    check_changed(p.buffer[34] = 129, NULL, "from 0 to 129");
    check_changed(p.buffer[32] = 1, NULL, "from 1 to 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(what_libcudf_wrote_is_written_back_over_the_same_buffer),
        ON_EACH_DEVICE(random_tables_keep_their_values_in_cudfs_types),
        ON_EACH_DEVICE(booleans_halves_and_binary_change_type),
        ON_EACH_DEVICE(what_cudf_cannot_hold_is_named),
        ON_EACH_DEVICE(every_spelling_of_a_string_column_is_read),
        ON_EACH_DEVICE(malformed_metadata_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
