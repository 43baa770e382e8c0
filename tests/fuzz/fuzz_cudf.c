/* libcudf's packed_columns. An input is the metadata's 32-bit size, the metadata, and the buffer.
 * It is refused, or gives a table whose every column can be exported. */
#include "tests/fuzz/fuzz.h"

#include "base/memory.h"
#include "tests/fuzz/use_table.h"
#include "tests/support/tables.h"

#include <barge/cudf.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_reader reader = bg_read((bg_bytes){data, size});
    bg_bytes metadata = bg_get_bytes(&reader);
    if (reader.failed)
        return 0;
    /* The heap's memory is aligned, so it is used in place, where a sanitizer knows its end. */
    uint8_t *buffer = bg_alloc(reader.left, 1);
    if (reader.left)
        memcpy(buffer, reader.at, reader.left);
    barge_unpack_options options = {sizeof options, .release = free, buffer};
    barge_table *table;
    barge_status status = barge_cudf_unpack(metadata.data, metadata.size, buffer, reader.left, NULL,
                                            0, &options, &table, NULL);
    BG_ASSERT(status == BARGE_OK || status == BARGE_INVALID_INPUT);
    if (status == BARGE_OK) {
        fuzz_use_table(table);
        barge_table_release(table);
    }
    return 0;
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        test_table host = test_table_random(seed, (test_shape){2, 10});
        barge_table *table, *data;
        BG_ASSERT(bg_table_pack(&host.source, bg_host(), &table, NULL) == BARGE_OK);
        void *metadata;
        size_t size;
        if (barge_cudf_pack(table, seed % 2, &metadata, &size, &data, NULL) == BARGE_OK) {
            bg_writer input = {0};
            bg_put_bytes(&input, (bg_bytes){metadata, size});
            bg_put_raw(&input, data->storage.data, data->manifest.buffer_size);
            emit(input.data, input.size);
            bg_writer_free(&input);
            barge_table_release(data);
            free(metadata);
        }
        barge_table_release(table);
        test_table_free(&host);
    }
}
