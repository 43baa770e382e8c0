/* An input is a 32-bit size, a manifest of that size, and a buffer. The checksum is put right, so
 * that the search gets past it. What parses must be safe to validate, to slice and to join. */
#include "base/checked.h"
#include "base/memory.h"
#include "pack/plan.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/tables.h"

/* Nulls, and lists of them, can be any number long in a few bytes. */
#define MAX_ITEMS 100000

static bool is_small(const bg_manifest *manifest)
{
    for (uint32_t field = 0; field < manifest->schema.num_fields; field++)
        if (manifest->nodes[field].length > MAX_ITEMS)
            return false;
    return true;
}

/* A valid table packs, and the result is valid too. */
static void repack(const bg_source *source, bool is_valid)
{
    barge_table *table;
    barge_error err;
    if (bg_table_pack(source, bg_host(), &table, &err) != BARGE_OK) {
        BG_ASSERT(!strstr(err.message, "manifest"));
        BG_ASSERT(!is_valid || strstr(err.message, "too large") || strstr(err.message, "scalar"));
        return;
    }
    barge_status status =
        bg_validate_content(&table->manifest, bg_host(), table->storage.data, NULL);
    BG_ASSERT(!is_valid || status == BARGE_OK);
    barge_table_release(table);
}

static void exercise(const bg_manifest *manifest, const uint8_t *buffer)
{
    bool is_valid = bg_validate_content(manifest, bg_host(), buffer, NULL) == BARGE_OK;
    bg_field_type_text(&manifest->schema, 0);
    if (!is_small(manifest))
        return;
    /* A second copy makes the dictionaries differ in place, and so be compared. */
    uint8_t *copy = bg_duplicate(buffer, manifest->buffer_size);
    bg_source source = {bg_host()};
    if (bg_source_add_packed(&source, manifest, buffer, 1, UINT64_MAX, NULL) == BARGE_OK)
        repack(&source, is_valid);
    if (bg_source_add_packed(&source, manifest, copy, 0, 3, NULL) == BARGE_OK)
        repack(&source, is_valid);
    bg_source_free(&source);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_reader input = bg_read((bg_bytes){data, size});
    bg_bytes given = bg_get_bytes(&input);
    uint8_t *bytes = bg_duplicate(given.data, given.size);
    uint8_t *buffer = bg_duplicate(input.at, input.left);
    bg_manifest_seal(bytes, given.size);
    bg_storage storage = {bg_host(), buffer, input.left};
    barge_table *table;
    if (bg_table_create((bg_bytes){bytes, given.size}, &storage, &table, NULL) == BARGE_OK) {
        exercise(&table->manifest, buffer);
        barge_table_release(table);
    }
    free(buffer);
    free(bytes);
    return 0;
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        test_table table = test_table_random(seed, (test_shape){.max_columns = 1, .max_rows = 6});
        barge_table *packed;
        BG_ASSERT(bg_table_pack(&table.source, bg_host(), &packed, NULL) == BARGE_OK);
        bg_writer input = {0};
        bg_put_bytes(&input, packed->manifest.bytes);
        bg_put_raw(&input, packed->storage.data, packed->storage.size);
        emit(input.data, input.size);
        bg_writer_free(&input);
        barge_table_release(packed);
        test_table_free(&table);
    }
}
