#include "tests/fuzz/use_table.h"

#include "base/checksum.h"
#include "pack/table.h"

#include <barge/cudf.h>
#include <barge/tree.h>
#include <stdlib.h>

/* A few bytes can describe any number of nulls, which would only take time. */
#define MAX_ROWS 2000

static void read_tensor(DLManagedTensorVersioned *tensor)
{
    const DLTensor *of = &tensor->dl_tensor;
    uint64_t size = of->dtype.bits * of->dtype.lanes / 8;
    for (int i = 0; i < of->ndim; i++)
        size *= (uint64_t)of->shape[i];
    BG_ASSERT((size == 0) == (of->data == NULL));
    if (size)
        bg_checksum(of->data, size);
    tensor->deleter(tensor);
}

static void use_column(barge_table *table, barge_column column)
{
    barge_column_info info = BARGE_COLUMN_INFO;
    BG_ASSERT(barge_column_describe(table, column, &info, NULL) == BARGE_OK);
    for (barge_part part = 0; part <= BARGE_PART_TYPE_IDS; part++) {
        DLManagedTensorVersioned *tensor;
        if (barge_column_to_dlpack(table, column, part, &tensor, NULL) == BARGE_OK)
            read_tensor(tensor);
    }
    for (uint64_t row = 0; info.has_strings && row < info.length; row++) {
        const char *bytes;
        size_t size;
        if (barge_column_string(table, column, row, &bytes, &size, NULL) == BARGE_OK && bytes)
            bg_checksum(bytes, size);
    }
    barge_table *padded = NULL;
    barge_column_to_padded(table, column, 0, &padded, NULL);
    barge_table_release(padded);
}

/* Whatever Barge writes for libcudf, it can read. */
static void use_as_cudf(barge_table *table)
{
    void *metadata;
    size_t size;
    barge_table *data, *again = NULL;
    if (barge_cudf_pack(table, BARGE_CUDF_HEADER_VERSIONED, &metadata, &size, &data, NULL) !=
        BARGE_OK)
        return;
    barge_error err = {0};
    if (barge_cudf_unpack(metadata, size, data->storage.data, data->manifest.buffer_size, NULL, 0,
                          NULL, &again, &err) != BARGE_OK)
        BG_ASSERT(strstr(err.message, "its offsets run from") != NULL); /* which is content */
    barge_table_release(again);
    barge_table_release(data);
    free(metadata);
}

void fuzz_use_table(barge_table *table)
{
    const bg_manifest *manifest = &table->manifest;
    for (uint32_t field = 0; field < manifest->schema.num_fields; field++)
        if (manifest->nodes[field].length > MAX_ROWS)
            return;
    for (uint32_t field = 0; field < manifest->schema.num_fields; field++)
        use_column(table, field);
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    if (barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, NULL) == BARGE_OK) {
        array.array.release(&array.array);
        schema.release(&schema);
    }
    use_as_cudf(table);
    barge_node *nodes = NULL;
    size_t count;
    barge_table_tree(table, &nodes, &count, NULL);
    free(nodes);
    barge_table *copy = NULL;
    barge_table_copy(table, NULL, NULL, &copy, NULL);
    barge_table_release(copy);
}
