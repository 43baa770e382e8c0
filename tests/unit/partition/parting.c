#include "tests/unit/partition/parting.h"

#include <stdio.h>

#define GUARD 16
#define RUBBISH 0xa5

static void assert_guards_hold(const parted *result)
{
    for (uint32_t group = 0; group <= result->num_groups; group++)
        for (uint64_t at = result->starts[group] - GUARD; at < result->starts[group]; at++)
            assert_int_equal(result->bytes[at], RUBBISH);
}

barge_status try_running(bg_partition_plan *plan, const bg_partition_rule *rule, bg_device *target,
                         parted *result, barge_error *err)
{
    uint32_t groups = rule->group_of ? rule->num_groups : rule->num_partitions;
    parted made = {groups, bg_alloc(groups, sizeof(bg_writer)),
                   .starts = bg_alloc(groups + 1, sizeof(uint64_t)),
                   .rows = bg_alloc(rule->num_partitions, sizeof(uint64_t))};
    made.starts[0] = GUARD;
    for (uint32_t i = 0; i < groups; i++)
        made.starts[i + 1] = made.starts[i] + bg_partition_group_size(plan, i) + GUARD;
    made.size = made.starts[groups];
    uint8_t *rubbish = memset(bg_alloc(made.size, 1), RUBBISH, made.size);
    uint8_t *memory = test_upload(target, rubbish, made.size);
    bg_group_target *targets = bg_alloc(groups, sizeof *targets);
    for (uint32_t i = 0; i < groups; i++)
        targets[i] = (bg_group_target){target, memory + made.starts[i]};
    barge_status status = bg_partition_plan_run(plan, targets, err);
    made.bytes = test_download(target, memory, made.size);
    assert_guards_hold(&made);
    for (uint32_t i = 0; i < groups && status == BARGE_OK; i++) {
        status = bg_partition_manifest(plan, i, &made.manifests[i], err);
        assert_int_equal(manifest_of(&made, i).buffer_size, bg_partition_group_size(plan, i));
        assert_int_equal(manifest_of(&made, i).nodes->length, bg_partition_group_rows(plan, i));
    }
    for (uint32_t i = 0; i < rule->num_partitions; i++)
        made.rows[i] = bg_partition_rows(plan, i);
    made.scratch = bg_partition_scratch_bytes(plan);
    bg_partition_plan_free(plan);
    bg_pool_free(target, memory);
    free(rubbish);
    free(targets);
    if (status == BARGE_OK)
        *result = made;
    else
        parted_free(&made);
    return status;
}

barge_status try_parting(const bg_source *source, const bg_partition_rule *rule, bg_device *target,
                         parted *result, barge_error *err)
{
    bg_partition_plan *plan;
    BG_TRY(bg_partition_plan_create(source, rule, &plan, err));
    return try_running(plan, rule, target, result, err);
}

void parted_free(parted *result)
{
    for (uint32_t i = 0; i < result->num_groups; i++)
        bg_writer_free(&result->manifests[i]);
    free(result->manifests);
    free(result->bytes);
    free(result->starts);
    free(result->rows);
}

bg_manifest manifest_of(const parted *result, uint32_t group)
{
    bg_manifest manifest;
    assert_ok(bg_manifest_parse(bg_written(&result->manifests[group]), &manifest, &err));
    return manifest;
}

char *rows_of_group(const parted *result, uint32_t group)
{
    bg_manifest manifest = manifest_of(result, group);
    return test_rows_of_packed(&manifest, bg_host(), result->bytes + result->starts[group]);
}

uint64_t count_rows(const test_table *table)
{
    uint64_t rows = 0;
    for (size_t at = 0; at < table->source.num_arrays;
         at += bg_source_schema(&table->source).num_fields)
        rows += table->source.arrays[at].length;
    return rows;
}

/* Deals the table's lines of text out to partitions, and joins those into groups. */
static bg_writer *expect_groups(const test_table *host, const bg_partition_rule *rule,
                                const uint32_t *ids, const parted *result)
{
    bg_writer *lines = bg_alloc(rule->num_partitions, sizeof *lines);
    bg_writer *groups = bg_alloc(result->num_groups, sizeof *groups);
    uint64_t *rows = bg_alloc(rule->num_partitions, sizeof *rows);
    char *text = test_rows_of_source(&host->source);
    for (const char *line = text, *end; *line; line = end, ids++) {
        for (end = line; *end++ != '\n';)
            continue;
        bg_put_raw(&lines[*ids], line, (size_t)(end - line));
        rows[*ids]++;
    }
    assert_memory_equal(rows, result->rows, rule->num_partitions * sizeof *rows);
    for (uint32_t i = 0; i < rule->num_partitions; i++) {
        if (lines[i].size)
            bg_put_raw(&groups[rule->group_of ? rule->group_of[i] : i], lines[i].data,
                       lines[i].size);
        bg_writer_free(&lines[i]);
    }
    free(text);
    free(rows);
    free(lines);
    return groups;
}

static void assert_same_as_host(const test_table *host, bg_partition_rule rule, const uint32_t *ids,
                                const parted *result)
{
    test_table column = column_of("I", ids, count_rows(host), sizeof *ids);
    rule.ids = rule.ids ? &column.source : NULL;
    parted expected;
    assert_ok(try_parting(&host->source, &rule, bg_host(), &expected, &err));
    assert_int_equal(result->size, expected.size);
    assert_memory_equal(result->bytes, expected.bytes, expected.size);
    for (uint32_t i = 0; i < expected.num_groups; i++)
        assert_true(
            bg_bytes_equal(bg_written(&result->manifests[i]), bg_written(&expected.manifests[i])));
    parted_free(&expected);
    test_table_free(&column);
}

void assert_parts(const test_table *host, const bg_partition_rule *rule, const uint32_t *ids,
                  bg_device *device, bg_device *target)
{
    test_table there = test_table_on(host, device);
    parted result;
    assert_ok(try_parting(&there.source, rule, target, &result, &err));
    bg_writer *expected = expect_groups(host, rule, ids, &result);
    for (uint32_t i = 0; i < result.num_groups; i++) {
        bg_manifest manifest = manifest_of(&result, i);
        if (manifest.buffer_size)
            assert_well_packed(&manifest, bg_host(), result.bytes + result.starts[i]);
        bg_put_u8(&expected[i], 0);
        assert_same_rows((char *)expected[i].data, rows_of_group(&result, i));
    }
    if (!bg_is_host(device))
        assert_same_as_host(host, *rule, ids, &result);
    free(expected);
    parted_free(&result);
    test_table_free(&there);
}

void assert_not_parted(test_table *host, const bg_partition_rule *rule, bg_device *device,
                       const char *words)
{
    test_table there = test_table_on(host, device);
    parted result;
    assert_fails(try_parting(&there.source, rule, device, &result, &err), BARGE_INVALID_INPUT,
                 words);
    test_table_free(&there);
    test_table_free(host);
}

uint32_t *hashes_on(const test_table *host, bg_keys keys, bg_device *device)
{
    test_table there = test_table_on(host, device);
    bg_pooled *hashes;
    uint64_t rows;
    assert_ok(bg_hash_rows(&there.source, &keys, &hashes, &rows, &err));
    assert_int_equal(rows, count_rows(host));
    uint32_t *copy = test_download(device, hashes->data, rows * sizeof *copy);
    bg_pooled_free(hashes);
    test_table_free(&there);
    return copy;
}

uint32_t *ids_by_hash(const test_table *host, bg_keys keys, uint32_t num_partitions)
{
    uint32_t *ids = hashes_on(host, keys, bg_host());
    int64_t count = num_partitions;
    for (uint64_t row = 0, rows = count_rows(host); row < rows; row++) {
        int64_t hash = keys.hash == BARGE_HASH_SPARK ? (int32_t)ids[row] : (int64_t)ids[row];
        ids[row] = (uint32_t)((hash % count + count) % count);
    }
    return ids;
}

test_table column_of(const char *format, const void *values, uint64_t count, uint64_t width)
{
    char schema[32];
    snprintf(schema, sizeof schema, "k=%s", format);
    test_table table = test_table_with(schema);
    TEST_ARRAY(&table, (.length = count), {0});
    TEST_ARRAY(&table, (.length = count), {0}, {count ? values : NULL, count * width});
    return table;
}
