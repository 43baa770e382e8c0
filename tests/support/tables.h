/* Tables for tests: random ones, ones built by hand, and their values as text. A call here that
 * fails fails the test. One thread.
 *
 *   test_table host = test_table_random(seed, (test_shape){0});
 *   test_table there = test_table_on(&host, device);
 *   assert_ok(bg_table_pack(&there.source, device, &packed, &err));
 *   assert_same_rows(test_rows_of_source(&host.source), test_rows_of_table(packed)); */
#ifndef TESTS_SUPPORT_TABLES_H
#define TESTS_SUPPORT_TABLES_H

#include "pack/table.h"

/* A source with the memory that it describes. The caller frees it. */
typedef struct test_table {
    bg_source source;
    bg_writer blocks; /* pointers */
} test_table;

/* Zeros take the defaults. */
typedef struct test_shape {
    uint32_t max_columns; /* 6. They are named c0, c1... */
    uint32_t max_rows; /* of a chunk: 100 */
    uint32_t max_chunks; /* 4 */
    uint32_t max_depth; /* 3; with 1, no column has children */
    uint32_t layouts; /* bits, as in 1 << BG_LAYOUT_LIST: all. Fixed widths are always allowed */
    /* Columns that come first, one for each of these Arrow formats without children. They are named
     * k0, k1..., and repeat their values often. Ends with NULL. */
    const char *const *keys;
    bool is_aligned; /* otherwise buffers may start at any address */
} test_shape;

/* A valid table on the host. Every array may be sliced and have nulls, with a known count or not.
 * Dictionaries may differ between chunks. Each buffer is an allocation that ends where it does. */
test_table test_table_random(uint64_t seed, test_shape shape);

/* Copies a host table, keeping each buffer's misalignment and what buffers share. */
test_table test_table_on(const test_table *host, bg_device *device);

void test_table_free(test_table *table);

/* A host table with a schema and no chunk yet. The schema is Arrow formats, separated by spaces:
 * "id=l tags=+l(item=u) color=c{u}" has children in brackets and a dictionary's values in braces.
 */
test_table test_table_with(const char *schema);

/* Appends the next array of a chunk, copying its buffers; the first of a chunk is the root's. */
void test_table_add(test_table *table, bg_array array, const bg_buffer *buffers);

/* As in TEST_ARRAY(&table, (.length = 2), {0}, TEST_ITEMS(int32_t, 7, 8)). */
#define TEST_ARRAY(table, members, ...) \
    test_table_add( \
        table, \
        (bg_array){TEST_UNWRAP members, \
                   .num_buffers = sizeof((bg_buffer[]){__VA_ARGS__}) / sizeof(bg_buffer)}, \
        (bg_buffer[]){__VA_ARGS__})
#define TEST_UNWRAP(...) __VA_ARGS__
#define TEST_ITEMS(type, ...) \
    { \
        (const uint8_t *)(type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) \
    }
#define TEST_TEXT(text) \
    { \
        (const uint8_t *)(text), sizeof(text) - 1 \
    }

/* One line of text for each row, as in {7,"ab",[1,null]}. It depends on the values alone: not on
 * chunks, slices, widths or dictionaries. Fixed widths of 1, 2, 4 and 8 bytes show as signed
 * integers. A source is on the host; a packed table may be anywhere. The caller frees the text. */
char *test_rows_of_source(const bg_source *source);
char *test_rows_of_packed(const bg_manifest *manifest, bg_device *device, const void *buffer);
char *test_rows_of_table(const barge_table *table);

/* Shows the first row that differs. Frees both. */
void assert_same_rows(char *expected, char *actual);

/* Checks that a table passes full validation, and that all bytes between its buffers are zero, but
 * for validity that turned out to hold no nulls. */
void assert_well_packed(const bg_manifest *manifest, bg_device *device, const void *buffer);

#endif
