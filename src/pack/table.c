#include "pack/table.h"

#include "base/memory.h"
#include "pack/plan.h"

#include <inttypes.h>

/* The table's copy of the manifest follows it in one allocation. */
_Static_assert(sizeof(barge_table) % 8 == 0, "the manifest is aligned");

/* A few searches for a field just walk the schema. After those the table gets an index, so that
 * visiting every column of a wide one takes linear time. */
#define SHORT_WALK 32
#define WALKS_BEFORE_INDEX 16

struct bg_table_index {
    bg_map by_name;
    uint32_t *children; /* field after field, the children of each */
    uint32_t first_child[]; /* where each field's start in `children` */
};

/* NULL without the memory. */
static bg_table_index *build_index(const bg_schema *schema)
{
    bg_table_index *index =
        bg_try_alloc(1, sizeof *index + schema->num_fields * sizeof(uint32_t) * 2, NULL);
    if (!index)
        return NULL;
    index->children = index->first_child + schema->num_fields;
    uint32_t count = 0;
    for (uint32_t field = 0; field < schema->num_fields; field++) {
        index->first_child[field] = count;
        BG_EACH_CHILD (child, schema, field)
            index->children[count++] = child;
    }
    bg_schema_index_names(schema, &index->by_name);
    return index;
}

static void free_index(bg_table_index *index)
{
    if (index)
        bg_map_clear(&index->by_name, NULL);
    free(index);
}

/* NULL if the caller should walk. Exactly one thread finds the count at WALKS_BEFORE_INDEX, so the
 * index is built once without a lock. */
static const bg_table_index *index_for_walk(const barge_table *table, uint32_t steps)
{
    if (steps <= SHORT_WALK)
        return NULL;
    barge_table *cache = (barge_table *)table;
    bg_table_index *index = atomic_load(&cache->index);
    if (!index && atomic_fetch_add(&cache->long_walks, 1) == WALKS_BEFORE_INDEX) {
        index = build_index(&table->manifest.schema);
        atomic_store(&cache->index, index);
    }
    return index;
}

barge_status bg_table_find(const barge_table *table, const char *name, uint32_t *field,
                           barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    const bg_table_index *index = index_for_walk(table, schema->fields[0].num_children);
    return index ? bg_schema_find_indexed(schema, &index->by_name, name, field, err)
                 : bg_schema_find(schema, name, field, err);
}

uint32_t bg_table_child(const barge_table *table, uint32_t parent, uint32_t position)
{
    const bg_field *fields = table->manifest.schema.fields;
    if (parent == 0)
        return table->columns[position];
    uint32_t child = parent + 1;
    if (fields[parent].end == child + fields[parent].num_children)
        return child + position;
    const bg_table_index *index = index_for_walk(table, position);
    if (index)
        return index->children[index->first_child[parent] + position];
    for (; position; position--)
        child = fields[child].end;
    return child;
}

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
    uint32_t *columns = bg_try_alloc(barge_table_num_columns(table), sizeof *columns, err);
    if (!columns)
        return BARGE_NO_SPACE;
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

barge_status bg_storage_alloc(bg_storage *storage, barge_error *err)
{
    bg_pooled *block;
    BG_TRY(bg_pooled_create(storage->device, storage->size, 1, &block, err));
    storage->data = block->data;
    storage->release = bg_pooled_free;
    storage->owner = block;
    return BARGE_OK;
}

void bg_storage_release(const bg_storage *storage)
{
    if (storage->release)
        storage->release(storage->owner);
}

static barge_status run_into(bg_plan *plan, bg_storage *storage, barge_table **table,
                             barge_error *err)
{
    if (storage->size)
        BG_TRY(bg_storage_alloc(storage, err));
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    BG_TRY(bg_plan_run(plan, storage->device, storage->data, &manifest, err));
    return bg_table_create(bg_written(&manifest), storage, table, err);
}

barge_status bg_table_pack(const bg_source *source, bg_device *device, barge_table **table,
                           barge_error *err)
{
    bg_plan *plan;
    BG_TRY(bg_plan_create(source, &plan, err));
    bg_storage storage = {.device = device, .size = bg_plan_size(plan)};
    barge_status status = run_into(plan, &storage, table, err);
    if (status != BARGE_OK)
        bg_storage_release(&storage);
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
    free_index(atomic_load(&table->index));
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
