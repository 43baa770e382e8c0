/* The manifest as it is stored. */
#include "tests/unit/pack/packing.h"

#include <stdio.h>

/* The manifest, and then the buffer. The tests run at the top of the tree. */
#define FIXTURE "tests/fixtures/packed-1.0.bin"

enum {
    MAJOR_AT = 16,
    MINOR_AT = 18,
    SIZE_AT = 24,
    NUM_SECTIONS_AT = 28,
    SECTIONS_AT = 40,
    HEADER_SIZE = 80
};

static const char FIXTURE_ROWS[] =
    "{null,true,7,\"ab\",\"a value past "
    "twelve\",[null],[null,null],[1,2],{3},0:null,1:null,5,\"y\"}\n"
    "{null,false,null,\"\",\"x\",[],[null],[3,4],{4},0:null,1:null,5,\"x\"}\n";

/* Two rows of every layout. */
static barge_table *pack_fixture(void)
{
    test_table t = test_table_with("n=n b=b i=i s=u v=vu l=+l(n) lv=+vl(n) w=+w:2(c) st=+s(x=s) "
                                   "us=+us:0(n) ud=+ud:1(n) r=+r(ends=s values=c) d=c{u}");
    add_root(&t, 0, 2);
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_TEXT("\1"));
    TEST_ARRAY(&t, (.length = 2, .null_count = 1), TEST_TEXT("\1"), TEST_ITEMS(int32_t, 7, 0));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 2, 2), TEST_TEXT("ab"));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int32_t, 19, 0x61762061, 0, 0, 1, 'x', 0, 0),
               TEST_TEXT("a value past twelve"));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 1, 1));
    TEST_ARRAY(&t, (.length = 1), {0});
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 1), TEST_ITEMS(int32_t, 2, 1));
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 4), {0}, TEST_TEXT("\1\2\3\4"));
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int16_t, 3, 4));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_TEXT("\0\0"));
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_TEXT("\1\1"), TEST_ITEMS(int32_t, 0, 1));
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 2), {0});
    TEST_ARRAY(&t, (.length = 1), {0}, TEST_ITEMS(int16_t, 2));
    TEST_ARRAY(&t, (.length = 1), {0}, TEST_TEXT("\5"));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_TEXT("\1\0"));
    TEST_ARRAY(&t, (.length = 2), {0}, TEST_ITEMS(int32_t, 0, 1, 2), TEST_TEXT("xy"));
    barge_table *packed = pack_checked(&t, bg_host());
    test_table_free(&t);
    return packed;
}

TEST(version_1_0_is_read_and_written_as_it_was_stored)
{
    static _Alignas(16) uint8_t stored[16384], buffer[16384];
    barge_table *packed = pack_fixture();
    FILE *file = fopen(FIXTURE, "rb");
    assert_non_null(file);
    size_t size = fread(stored, 1, sizeof stored, file);
    fclose(file);
    uint32_t manifest_size = *(uint32_t *)(stored + SIZE_AT);
    bg_storage storage = {bg_host(), memcpy(buffer, stored + manifest_size, size - manifest_size),
                          size - manifest_size};
    barge_table *table;
    assert_ok(bg_table_create((bg_bytes){stored, manifest_size}, &storage, &table, &err));
    assert_well_packed(&table->manifest, bg_host(), buffer);
    assert_same_rows(bg_duplicate_text(FIXTURE_ROWS), test_rows_of_table(table));
    assert_same_bytes(table, packed);
    barge_table_release(table);
    barge_table_release(packed);
}

TEST(every_flipped_bit_and_every_cut_is_noticed)
{
    barge_table *packed = pack_fixture();
    size_t size = packed->manifest.bytes.size;
    uint8_t *bytes = bg_duplicate(packed->manifest.bytes.data, size);
    bg_manifest parsed;
    for (size_t bit = 0; bit < size * 8; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(bg_manifest_parse((bg_bytes){bytes, size}, &parsed, NULL),
                         BARGE_INVALID_INPUT);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t cut = 0; cut < size; cut++)
        assert_int_equal(bg_manifest_parse((bg_bytes){bytes, cut}, &parsed, NULL),
                         BARGE_INVALID_INPUT);
    free(bytes);
    barge_table_release(packed);
}

TEST(a_newer_minor_is_read_and_a_newer_major_is_named)
{
    barge_table *packed = pack_fixture();
    bg_bytes old = packed->manifest.bytes;
    bg_writer newer = {0};
    bg_put_raw(&newer, old.data, HEADER_SIZE);
    bg_put_u32(&newer, (uint32_t)old.size + 8);
    bg_put_u32(&newer, 8);
    bg_put_raw(&newer, old.data + HEADER_SIZE, old.size - HEADER_SIZE);
    bg_put_raw(&newer, "new part", 8);
    newer.data[MINOR_AT] = 7;
    newer.data[NUM_SECTIONS_AT]++;
    *(uint32_t *)(newer.data + SIZE_AT) += 16;
    for (int at = SECTIONS_AT; at < HEADER_SIZE; at += 8)
        *(uint32_t *)(newer.data + at) += 8;
    bg_manifest_seal(newer.data, newer.size);
    bg_manifest parsed;
    assert_ok(bg_manifest_parse(bg_written(&newer), &parsed, &err));
    assert_same_rows(bg_duplicate_text(FIXTURE_ROWS),
                     test_rows_of_packed(&parsed, bg_host(), packed->storage.data));
    newer.data[MAJOR_AT] = 2;
    assert_fails(bg_manifest_parse(bg_written(&newer), &parsed, &err), BARGE_INVALID_INPUT,
                 "version 2.7");
    bg_writer_free(&newer);
    barge_table_release(packed);
}

static void assert_edit_refused(const bg_manifest *good, const uint64_t *member, uint64_t value,
                                const char *words)
{
    uint8_t *bytes = bg_duplicate(good->bytes.data, good->bytes.size);
    memcpy(bytes + ((const uint8_t *)member - good->bytes.data), &value, sizeof value);
    bg_manifest_seal(bytes, good->bytes.size);
    bg_manifest parsed;
    assert_fails(bg_manifest_parse((bg_bytes){bytes, good->bytes.size}, &parsed, &err),
                 BARGE_INVALID_INPUT, words);
    free(bytes);
}

TEST(a_sealed_manifest_is_still_checked)
{
    barge_table *packed = pack_fixture(), *other;
    const bg_manifest *good = &packed->manifest;
    const bg_node *node = &good->nodes[3];
    const bg_extent *validity = &good->extents[node->first_extent], *values = validity + 1;
    assert_edit_refused(good, &values->offset, good->buffer_size, "\"i\": buffer 1 lies outside");
    assert_edit_refused(good, &values->offset, UINT64_MAX - 3, "\"i\": buffer 1 lies outside");
    assert_edit_refused(good, &values->offset, 2, "\"i\": buffer 1 is misaligned");
    assert_edit_refused(good, &values->size, 7, "\"i\": buffer 1 has 7 bytes");
    assert_edit_refused(good, &validity->size, 0, "\"i\": buffer 0 has 0 bytes");
    assert_edit_refused(good, &node->length, 1, "\"i\": it cannot have the length 1");
    assert_edit_refused(good, &node->null_count, 3, "\"i\": it cannot have 3 nulls");
    assert_edit_refused(good, &good->schema.fields[3].width, 2, "differs from its format's");
    bg_storage cut = {bg_host(), packed->storage.data, good->buffer_size - 1};
    assert_fails(bg_table_create(good->bytes, &cut, &other, &err), BARGE_INVALID_INPUT,
                 "but its manifest describes");
    barge_table_release(packed);
}

TEST(a_projection_shares_the_buffer)
{
    barge_table *packed = pack_fixture();
    bg_writer bytes = {0};
    bg_manifest part;
    barge_selection columns = {(const char *[]){"d", "w", "i", "nope"}, 3};
    assert_ok(bg_manifest_project(&packed->manifest, &columns, &bytes, &err));
    assert_ok(bg_manifest_parse(bg_written(&bytes), &part, &err));
    assert_same_rows(bg_duplicate_text("{\"y\",[1,2],7}\n{\"x\",[3,4],null}\n"),
                     test_rows_of_packed(&part, bg_host(), packed->storage.data));
    bg_source both = {bg_host()};
    assert_ok(bg_source_add_packed(&both, &part, packed->storage.data, 0, 1, &err));
    assert_fails(bg_source_add_packed(&both, &packed->manifest, packed->storage.data, 0, 1, &err),
                 BARGE_INVALID_INPUT, "in one chunk and");
    columns.num_columns = 4;
    assert_fails(bg_manifest_project(&packed->manifest, &columns, &bytes, &err),
                 BARGE_INVALID_INPUT, "no column is named \"nope\"");
    bg_source_free(&both);
    bg_writer_free(&bytes);
    barge_table_release(packed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_0_is_read_and_written_as_it_was_stored),
        cmocka_unit_test(every_flipped_bit_and_every_cut_is_noticed),
        cmocka_unit_test(a_newer_minor_is_read_and_a_newer_major_is_named),
        cmocka_unit_test(a_sealed_manifest_is_still_checked),
        cmocka_unit_test(a_projection_shares_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
