#include "pack/table.h"

#include "base/memory.h"
#include "pack/plan.h"

#include <inttypes.h>

/* The table's copy of the manifest follows it in one allocation. */
_Static_assert(sizeof(barge_table) % 8 == 0, "the manifest is aligned");

void bg_table_list_columns(const bg_schema *schema, uint32_t *columns)
{
    /* BG_EACH_CHILD loads each field to find the next, which is slow for a wide, flat table. */
    if (schema->num_fields == schema->fields[0].num_children + 1)
        for (uint32_t column = 1; column < schema->num_fields; column++)
            *columns++ = column;
    else
        BG_EACH_CHILD (column, schema, 0)
            *columns++ = column;
}

static barge_status open_manifest(barge_table *table, size_t size, barge_error *err)
{
    BG_TRY(bg_manifest_parse(bg_bytes_at(table + 1, size), &table->manifest, err));
    if (table->manifest.buffer_size > table->storage.size)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the buffer has %" PRIu64 " bytes, but its manifest describes %" PRIu64,
                       table->storage.size, table->manifest.buffer_size);
    uint32_t *columns = bg_alloc(barge_table_num_columns(table), sizeof *columns);
    bg_table_list_columns(&table->manifest.schema, columns);
    table->columns = columns;
    return BARGE_OK;
}

barge_status bg_table_create(bg_bytes manifest, const bg_storage *storage, barge_table **table,
                             barge_error *err)
{
    BG_TRY(bg_manifest_check_size(manifest.size, err));
    barge_table *made = malloc(sizeof *made + manifest.size);
    if (!made)
        return bg_fail_errno(err, "cannot copy a manifest");
    *made = (barge_table){.references = 1, .storage = *storage};
    if (manifest.size)
        memcpy(made + 1, manifest.data, manifest.size);
    barge_status status = open_manifest(made, manifest.size, err);
    if (status == BARGE_OK)
        *table = made;
    else
        free(made);
    return status;
}

/* What a table in pooled memory gives back. */
typedef struct pooled {
    bg_device *device;
    void *memory;
} pooled;

static void return_to_pool(void *owner)
{
    pooled *block = owner;
    bg_pool_free(block->device, block->memory);
    free(block);
}

static barge_status run_into(bg_plan *plan, pooled *block, barge_table **table, barge_error *err)
{
    uint64_t size = bg_plan_size(plan);
    if (size)
        BG_TRY(bg_pool_alloc(block->device, size, &block->memory, err));
    bg_storage storage = {.device = block->device,
                          .data = block->memory,
                          .size = size,
                          .release = return_to_pool,
                          .owner = block};
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    BG_TRY(bg_plan_run(plan, block->device, block->memory, &manifest, err));
    return bg_table_create(bg_written(&manifest), &storage, table, err);
}

barge_status bg_table_pack(const bg_source *source, bg_device *device, barge_table **table,
                           barge_error *err)
{
    bg_plan *plan;
    BG_TRY(bg_plan_create(source, &plan, err));
    pooled *block = BG_NEW(pooled);
    block->device = device;
    barge_status status = run_into(plan, block, table, err);
    if (status != BARGE_OK)
        return_to_pool(block);
    bg_plan_free(plan);
    return status;
}

barge_table *barge_table_retain(barge_table *table)
{
    atomic_fetch_add_explicit(&table->references, 1, memory_order_relaxed);
    return table;
}

void barge_table_release(barge_table *table)
{
    if (!table || atomic_fetch_sub_explicit(&table->references, 1, memory_order_acq_rel) != 1)
        return;
    bg_storage storage = table->storage;
    bg_table_index_free(atomic_load(&table->index));
    if (!table->is_embedded) {
        free((void *)table->columns);
        free(table);
    }
    if (storage.release)
        bg_device_when_idle(storage.device, storage.release, storage.owner);
}

barge_kind barge_table_kind(const barge_table *table)
{
    return table->manifest.kind;
}

uint64_t barge_table_num_rows(const barge_table *table)
{
    return table->manifest.nodes[0].length;
}

uint32_t barge_table_num_columns(const barge_table *table)
{
    return table->manifest.schema.fields[0].num_children;
}

uint64_t barge_table_version(const barge_table *table)
{
    return table->version;
}

barge_device barge_table_device(const barge_table *table)
{
    return table->storage.device->id;
}

bool barge_table_is_read_only(const barge_table *table)
{
    return table->storage.read_only;
}

const void *barge_table_manifest(const barge_table *table, size_t *size)
{
    if (size)
        *size = table->manifest.bytes.size;
    return table->manifest.bytes.data;
}

void *barge_table_buffer(const barge_table *table, uint64_t *size)
{
    if (size)
        *size = table->manifest.buffer_size;
    return table->storage.data;
}
