/* Hashing and partitioning without a daemon. */
#include <barge/partition.h>

#include "base/checked.h"
#include "base/memory.h"
#include "interop/column.h"
#include "interop/data.h"
#include "interop/tensor_type.h"
#include "interop/unpack.h"
#include "partition/labels.h"
#include "partition/plan.h"
#include "table/workspace.h"

#define PREFETCH_DISTANCE 4096

barge_status barge_hash_rows(barge_data *data, const char *const *keys, size_t num_keys,
                             barge_hash hash, DLManagedTensorVersioned **hashes, barge_error *err)
{
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    bg_pooled *values;
    uint64_t rows;
    BG_TRY(bg_hash_rows(source, &(bg_keys){.names = keys, .count = num_keys, .hash = hash}, &values,
                        &rows, err));
    *hashes = bg_pooled_to_dlpack(values, bg_dtype(kDLInt, 32), rows);
    return BARGE_OK;
}

/* What the tables of one call share. With thousands of them, an allocation for each would take
 * longer than a GPU takes to fill them all. */
typedef struct table_family {
    atomic_size_t references;
    bg_pooled *buffers;
    uint8_t *records; /* each table, followed by its manifest */
    size_t record_capacity;
    barge_table blank; /* what every table starts as */
    bool reads_back; /* see restricts_lengths */
    uint32_t columns[];
} table_family;

static void free_family(table_family *family)
{
    bg_pooled_free(family->buffers);
    bg_workspace_free(family->records, family->record_capacity, 1);
    free(family);
}

static void leave_family(void *owner)
{
    table_family *family = owner;
    if (atomic_fetch_sub_explicit(&family->references, 1, memory_order_acq_rel) == 1)
        free_family(family);
}

/* Whether some numbers of rows would break a rule of the manifest. With only flat columns that are
 * not scalars none can, and the manifests need not be read back. */
static bool restricts_lengths(const bg_schema *schema)
{
    for (uint32_t field = 1; field < schema->num_fields; field++)
        if (schema->fields[field].num_children || schema->fields[field].flags & BG_FIELD_SCALAR)
            return true;
    return false;
}

static barge_status seal(const bg_partition_plan *plan, uint32_t group, barge_table *table,
                         bool reads_back, barge_error *err)
{
    bg_manifest *manifest = &table->manifest;
    bg_partition_seal(plan, group, manifest);
    return reads_back ? bg_manifest_parse(manifest->bytes, manifest, err)
                      : bg_manifest_check_size(manifest->bytes.size, err);
}

/* The records of thousands of tables do not fit in the nearer caches. */
static void prefetch_ahead(const barge_table *table)
{
    for (size_t at = 0; at < sizeof *table + table->manifest.bytes.size; at += 64)
        __builtin_prefetch((const uint8_t *)((uintptr_t)table + PREFETCH_DISTANCE + at), 1);
}

/* The tables are made while the device fills them. Only null counts have to wait for it, and with
 * them the checksums. */
static barge_status make_tables(bg_partition_plan *plan, uint32_t count,
                                const bg_group_target *targets, table_family *family,
                                barge_table **tables, barge_error *err)
{
    bool counts_nulls = bg_partition_counts_nulls(plan);
    BG_TRY(bg_partition_plan_start(plan, targets, err));
    barge_status status = BARGE_OK;
    uint8_t *next = family->records;
    for (uint32_t i = 0; i < count && status == BARGE_OK; i++) {
        barge_table *table = tables[i] = (barge_table *)next;
        *table = family->blank;
        table->storage.data = targets[i].buffer;
        table->storage.size = bg_partition_group_size(plan, i);
        bg_partition_describe(plan, i, (uint8_t *)(table + 1), &table->manifest);
        prefetch_ahead(table);
        next += sizeof *table + table->manifest.bytes.size;
        if (!counts_nulls)
            status = seal(plan, i, table, family->reads_back, err);
    }
    BG_TRY(bg_partition_plan_finish(plan, err));
    for (uint32_t i = 0; counts_nulls && i < count && status == BARGE_OK; i++) {
        prefetch_ahead(tables[i]);
        status = seal(plan, i, tables[i], family->reads_back, err);
    }
    return status;
}

static barge_status fill_family(bg_partition_plan *plan, uint32_t count, bg_device *device,
                                table_family *family, barge_table **tables, barge_error *err)
{
    uint64_t size = 0, record_size = sizeof(barge_table) + bg_partition_manifest_bound(plan);
    for (uint32_t i = 0; i < count; i++)
        size += bg_partition_group_size(plan, i);
    BG_TRY(bg_pooled_create(device, size, 1, &family->buffers, err));
    BG_TRY(bg_workspace_reserve(&family->records, &family->record_capacity, count * record_size, 1,
                                err));
    BG_SCOPED(bg_free_at) bg_group_target *targets = bg_try_alloc(count, sizeof *targets, err);
    if (!targets)
        return BARGE_NO_SPACE;
    uint8_t *next = family->buffers->data;
    for (uint32_t i = 0; i < count; next += bg_partition_group_size(plan, i++))
        targets[i] = (bg_group_target){.device = device, .buffer = next};
    return make_tables(plan, count, targets, family, tables, err);
}

static barge_status run_into_pool(bg_partition_plan *plan, bg_schema schema, uint32_t count,
                                  bg_device *device, barge_table **tables, barge_error *err)
{
    table_family *family =
        bg_try_alloc(1, sizeof *family + schema.fields->num_children * sizeof(uint32_t), err);
    if (!family)
        return BARGE_NO_SPACE;
    family->references = count;
    family->reads_back = restricts_lengths(&schema);
    family->blank =
        (barge_table){.references = 1,
                      .storage = {.device = device, .release = leave_family, .owner = family},
                      .columns = family->columns,
                      .is_embedded = true};
    bg_table_list_columns(&schema, family->columns);
    barge_status status = fill_family(plan, count, device, family, tables, err);
    if (status != BARGE_OK) {
        memset((void *)tables, 0, count * sizeof(barge_table *));
        free_family(family);
    }
    return status;
}

barge_status barge_partition(barge_data *data, uint32_t num_partitions,
                             const barge_partition_options *options, barge_table **tables,
                             barge_error *err)
{
    barge_partition_options chosen = BARGE_PARTITION_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    bg_partition_rule rule = {
        .num_partitions = num_partitions,
        .keys = {.names = chosen.keys, .count = chosen.num_keys, .hash = chosen.hash},
        .splits = chosen.splits,
    };
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    BG_SCOPED(bg_labelled_free) bg_labelled labelled = {0};
    BG_TRY(bg_label_rows(&source, bg_has_own_labels(source), &labelled, err));
    if (chosen.ids)
        BG_TRY(bg_data_source(chosen.ids, &rule.ids, err));
    bg_device *device;
    BG_TRY(bg_device_or(chosen.device, source->device, &device, err));
    bg_partition_plan *plan;
    BG_TRY(bg_partition_plan_create(source, &rule, &plan, err));
    barge_status status =
        run_into_pool(plan, bg_source_schema(source), num_partitions, device, tables, err);
    bg_partition_plan_free(plan);
    return status;
}
