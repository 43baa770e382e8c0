/* The inside of a barge_table. */
#ifndef BG_PACK_TABLE_H
#define BG_PACK_TABLE_H

#include "pack/manifest.h"

#include <stdatomic.h>

/* Where a table's buffer is, and who gets it back. */
typedef struct bg_storage {
    bg_device *device;
    uint8_t *data;
    uint64_t size;
    bool read_only;
    /* Called once, on any thread, after the last reference has gone and the device's queued work
     * has finished. May be NULL. */
    void (*release)(void *owner);
    void *owner;
} bg_storage;

/* Allocates `storage->size` bytes from the pool of `storage->device`, and makes them its buffer. */
barge_status bg_storage_alloc(bg_storage *storage, barge_error *err);
void bg_storage_release(const bg_storage *storage);

typedef struct bg_table_index bg_table_index;

struct barge_table {
    atomic_size_t references;
    bg_manifest manifest; /* over the table's own copy of the bytes */
    bg_storage storage;
    uint64_t version; /* its maker may set this before sharing the table */
    const uint32_t *columns; /* the field of each top-level column */
    _Atomic(bg_table_index *) index; /* NULL until lookups have made it worth building */
    atomic_size_t long_walks;
    bool is_embedded; /* it and `columns` lie in memory that `storage.release` frees */
};

/* NULL if the buffer is empty. */
static inline uint8_t *bg_column_buffer(const barge_table *table, uint32_t field, uint32_t slot)
{
    bg_extent extent = bg_field_extent(&table->manifest, field, slot);
    return extent.size ? table->storage.data + extent.offset : NULL;
}

/* Copies and checks `manifest`. Takes over `storage` only on success. The caller releases
 * `*table`. Any thread. */
barge_status bg_table_create(bg_bytes manifest, const bg_storage *storage, barge_table **table,
                             barge_error *err);

/* Fills `columns` as a table of this schema has them. Any thread. */
void bg_table_list_columns(const bg_schema *schema, uint32_t *columns);

/* Packs `source` into the pool of `device`. The caller releases `*table`. Any thread. */
barge_status bg_table_pack(const bg_source *source, bg_device *device, barge_table **table,
                           barge_error *err);

/* Appends the fields and the arrays of a column to `source`, which borrows its buffers. The column
 * keeps its name if `name` is NULL. */
barge_status bg_source_add_column(bg_source *source, const barge_table *table, uint32_t field,
                                  const char *name, barge_error *err);

/* As bg_source_add_packed, for all the rows of a table. The source takes the table's device. */
barge_status bg_source_add_table(bg_source *source, const barge_table *table, barge_error *err);

/* As bg_schema_find, in constant time when it is called often. Any thread. */
barge_status bg_table_find(const barge_table *table, const char *name, uint32_t *field,
                           barge_error *err);
/* The field of a child that `parent` has. Any thread. */
uint32_t bg_table_child(const barge_table *table, uint32_t parent, uint32_t position);

#endif
