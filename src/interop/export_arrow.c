/* Columns as Arrow schemas, arrays and streams. A consumer may move any child out and release the
 * rest, so each node is an allocation of its own. */
#include "interop/column.h"

#include "base/memory.h"
#include "interop/data.h"
#include "table/format.h"

#include <errno.h>

static void release_schema(struct ArrowSchema *schema)
{
    for (int64_t i = 0; i < schema->n_children; i++)
        if (schema->children[i]->release)
            schema->children[i]->release(schema->children[i]);
    if (schema->dictionary && schema->dictionary->release)
        schema->dictionary->release(schema->dictionary);
    free(schema->private_data);
    schema->release = NULL;
}

static const char *put_text(char **at, const void *text, size_t size)
{
    const char *start = memcpy(*at, text, size);
    *at += size + 1;
    return start;
}

/* The text is copied, so that an exported schema does not keep the table's memory alive. A
 * failure leaves nothing to release. */
static barge_status export_schema(const bg_schema *schema, uint32_t field, struct ArrowSchema *out,
                                  barge_error *err)
{
    const bg_field *record = &schema->fields[field];
    size_t text_size = record->metadata.size + record->name.size + record->format.size + 3;
    struct ArrowSchema *children = bg_try_alloc(
        1, record->num_children * (sizeof *children + sizeof(void *)) + text_size, err);
    if (!children)
        return BARGE_NO_SPACE;
    struct ArrowSchema **pointers = (struct ArrowSchema **)(children + record->num_children);
    char *text = (char *)(pointers + record->num_children);
    const char *metadata =
        put_text(&text, bg_field_metadata(schema, field).data, record->metadata.size);
    const char *format = put_text(&text, bg_field_format(schema, field), record->format.size);
    bool is_dictionary = record->layout == BG_LAYOUT_DICTIONARY;
    *out = (struct ArrowSchema){
        .format = record->flags & BG_FIELD_BYTE_BOOL ? "b" : format,
        .name = put_text(&text, bg_field_name(schema, field), record->name.size),
        .metadata = record->metadata.size ? metadata : NULL,
        .flags = record->flags & BG_FIELD_ARROW_FLAGS,
        .n_children = is_dictionary ? 0 : record->num_children,
        .children = pointers,
        .dictionary = is_dictionary ? children : NULL,
        .release = release_schema,
        .private_data = children,
    };
    for (uint32_t i = 0; i < record->num_children; i++)
        pointers[i] = &children[i];
    BG_EACH_CHILD (child, schema, field)
        if (export_schema(schema, child, children++, err) != BARGE_OK) {
            release_schema(out);
            return BARGE_NO_SPACE;
        }
    return BARGE_OK;
}

/* What one exported array owns. The same allocation continues with the pointers to the children,
 * the pointers to the buffers, and the sizes of a view's data buffers. */
typedef struct array_node {
    barge_table *table;
    bg_pooled *copy;
    struct ArrowArray children[];
} array_node;

static void release_array(struct ArrowArray *array)
{
    array_node *node = array->private_data;
    for (int64_t i = 0; i < array->n_children + (array->dictionary != NULL); i++)
        if (node->children[i].release)
            node->children[i].release(&node->children[i]);
    bg_pooled_release(node->copy);
    barge_table_release(node->table);
    free(node);
    array->release = NULL;
}

/* Some consumers read the buffer sizes of a GPU view on the host, and others on the GPU. Pinned
 * memory serves both. */
static barge_status add_view_sizes(array_node *node, uint32_t field, struct ArrowArray *array,
                                   barge_error *err)
{
    const barge_table *table = node->table;
    uint32_t count = table->manifest.nodes[field].num_extents - 2;
    int64_t *sizes = (int64_t *)(array->buffers + array->n_buffers + 1);
    if (!bg_is_host(table->storage.device)) {
        BG_TRY(bg_pooled_alloc(table->storage.device, BG_PINNED_MEMORY, count * sizeof *sizes,
                               &node->copy, err));
        sizes = (int64_t *)node->copy->data;
    }
    for (uint32_t i = 0; i < count; i++)
        sizes[i] = (int64_t)bg_field_extent(&table->manifest, field, i + 2).size;
    array->buffers[array->n_buffers++] = sizes;
    return BARGE_OK;
}

static barge_status add_buffers(array_node *node, uint32_t field, struct ArrowArray *array,
                                barge_error *err)
{
    /* Some consumers refuse NULL even for an empty buffer, or read an empty array's one offset. */
    static const _Alignas(64) uint8_t zeros[64];
    const barge_table *table = node->table;
    const bg_field *record = &table->manifest.schema.fields[field];
    const uint8_t *empty = bg_is_host(table->storage.device) ? zeros : NULL;
    if (bg_layout_has_validity(record->layout))
        array->buffers[array->n_buffers++] = bg_column_validity(table, field);
    for (uint32_t slot = 1; slot < table->manifest.nodes[field].num_extents; slot++) {
        bool is_offsets =
            slot == 1 && (record->layout == BG_LAYOUT_BYTES || record->layout == BG_LAYOUT_LIST);
        bool is_empty =
            bg_field_extent(&table->manifest, field, slot).size < (is_offsets ? record->width : 1);
        array->buffers[array->n_buffers++] =
            is_empty ? empty : bg_column_buffer(table, field, slot);
    }
    if (record->layout == BG_LAYOUT_VIEW)
        return add_view_sizes(node, field, array, err);
    if (record->flags & BG_FIELD_BYTE_BOOL && array->length) {
        BG_TRY(bg_bytes_to_bits(table->storage.device, array->buffers[1], (uint64_t)array->length,
                                &node->copy, err));
        array->buffers[1] = node->copy->data;
    }
    return BARGE_OK;
}

/* The caller releases `*out`, even on failure, unless its `release` is still NULL. */
static barge_status export_array(barge_table *table, uint32_t field, struct ArrowArray *out,
                                 barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    const bg_node *packed = &table->manifest.nodes[field];
    uint32_t count = schema->fields[field].num_children;
    array_node *node = bg_try_alloc(1,
                                    sizeof *node + count * (sizeof *out + sizeof(void *)) +
                                        packed->num_extents * (sizeof(void *) + sizeof(int64_t)),
                                    err);
    if (!node)
        return BARGE_NO_SPACE;
    node->table = barge_table_retain(table);
    struct ArrowArray *children = node->children;
    struct ArrowArray **pointers = (struct ArrowArray **)(children + count);
    bool is_dictionary = schema->fields[field].layout == BG_LAYOUT_DICTIONARY;
    *out = (struct ArrowArray){
        .length = (int64_t)packed->length,
        .null_count = (int64_t)packed->null_count,
        .n_children = is_dictionary ? 0 : count,
        .buffers = (const void **)(pointers + count),
        .children = pointers,
        .dictionary = is_dictionary ? children : NULL,
        .release = release_array,
        .private_data = node,
    };
    BG_TRY(add_buffers(node, field, out, err));
    BG_EACH_CHILD (child, schema, field) {
        BG_TRY(export_array(table, child, children, err));
        *pointers++ = children++;
    }
    return BARGE_OK;
}

static barge_status check_has_rows(const barge_table *table, barge_column column, barge_error *err)
{
    BG_TRY(bg_column_check(table, column, err));
    if (column != BARGE_ROOT || table->manifest.kind == BARGE_KIND_TABLE)
        return BARGE_OK;
    return bg_fail(err, BARGE_UNSUPPORTED,
                   "this is a set of tensors that share no length, and so no Arrow table; "
                   "export its columns one by one");
}

barge_status barge_column_to_arrow(barge_table *table, barge_column column,
                                   struct ArrowSchema *schema, struct ArrowDeviceArray *array,
                                   barge_error *err)
{
    BG_TRY(array ? check_has_rows(table, column, err) : bg_column_check(table, column, err));
    barge_device device = table->storage.device->id;
    struct ArrowDeviceArray made = {.device_type = device.type,
                                    .device_id = device.type == BARGE_DEVICE_HOST ? -1 : device.id};
    struct ArrowSchema type;
    barge_status status = array ? export_array(table, column, &made.array, err) : BARGE_OK;
    if (status == BARGE_OK && schema)
        status = export_schema(&table->manifest.schema, column, &type, err);
    if (status != BARGE_OK && made.array.release)
        release_array(&made.array);
    BG_TRY(status);
    if (array)
        *array = made;
    if (schema)
        *schema = type;
    return BARGE_OK;
}

/* A stream of one batch. */
typedef struct one_batch {
    barge_table *table;
    barge_column column;
    bool is_taken;
    barge_error err;
} one_batch;

static one_batch *open_batch(barge_table *table, barge_column column)
{
    return bg_duplicate(&(one_batch){.table = table, .column = column}, sizeof(one_batch));
}

static int take_batch(one_batch *batch, struct ArrowDeviceArray *out)
{
    *out = (struct ArrowDeviceArray){0};
    if (batch->is_taken)
        return 0;
    barge_status status =
        barge_column_to_arrow(batch->table, batch->column, NULL, out, &batch->err);
    batch->is_taken = status == BARGE_OK;
    return status == BARGE_OK ? 0 : status == BARGE_NO_SPACE ? ENOMEM : EIO;
}

/* Arrow's two kinds of stream are different types, with these three callbacks in common. */
#define DEFINE_CALLBACKS(kind, type) \
    static int kind##_schema(struct type *stream, struct ArrowSchema *out) \
    { \
        one_batch *batch = stream->private_data; \
        return export_schema(&batch->table->manifest.schema, batch->column, out, &batch->err) \
                   ? ENOMEM \
                   : 0; \
    } \
    static const char *kind##_error(struct type *stream) \
    { \
        return ((one_batch *)stream->private_data)->err.message; \
    } \
    static void kind##_release(struct type *stream) \
    { \
        barge_table_release(((one_batch *)stream->private_data)->table); \
        free(stream->private_data); \
        stream->release = NULL; \
    }
DEFINE_CALLBACKS(plain, ArrowArrayStream)
DEFINE_CALLBACKS(device, ArrowDeviceArrayStream)

static int plain_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    struct ArrowDeviceArray next;
    int code = take_batch(stream->private_data, &next);
    *out = next.array;
    return code;
}

barge_status barge_column_to_arrow_stream(barge_table *table, barge_column column,
                                          struct ArrowArrayStream *stream, barge_error *err)
{
    BG_TRY(check_has_rows(table, column, err));
    if (bg_is_host(table->storage.device)) {
        barge_table_retain(table);
    } else {
        barge_pack_options on_host = {.struct_size = sizeof on_host,
                                      .device = {.type = BARGE_DEVICE_HOST}};
        BG_TRY(barge_column_copy(table, column, &on_host, &table, err));
        column = column == BARGE_ROOT ? BARGE_ROOT : table->columns[0];
    }
    *stream = (struct ArrowArrayStream){.get_schema = plain_schema,
                                        .get_next = plain_next,
                                        .get_last_error = plain_error,
                                        .release = plain_release,
                                        .private_data = open_batch(table, column)};
    return BARGE_OK;
}

static int device_next(struct ArrowDeviceArrayStream *stream, struct ArrowDeviceArray *out)
{
    return take_batch(stream->private_data, out);
}

barge_status barge_column_to_arrow_device_stream(barge_table *table, barge_column column,
                                                 struct ArrowDeviceArrayStream *stream,
                                                 barge_error *err)
{
    BG_TRY(check_has_rows(table, column, err));
    *stream = (struct ArrowDeviceArrayStream){
        .device_type = table->storage.device->id.type,
        .get_schema = device_schema,
        .get_next = device_next,
        .get_last_error = device_error,
        .release = device_release,
        .private_data = open_batch(barge_table_retain(table), column),
    };
    return BARGE_OK;
}

barge_status bg_table_to_arrow_batch(barge_table *table, struct ArrowArray *batch, barge_error *err)
{
    struct ArrowArrayStream one;
    BG_TRY(barge_column_to_arrow_stream(table, BARGE_ROOT, &one, err));
    const one_batch *taken = one.private_data;
    barge_status status = one.get_next(&one, batch) ? bg_error_copy(err, &taken->err) : BARGE_OK;
    one.release(&one);
    return status;
}
