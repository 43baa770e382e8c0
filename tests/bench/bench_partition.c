/* The partition engine inside one process, on the host and on the first GPU. Each time covers the
 * count, the scatter and every manifest. */
#include "base/checked.h"
#include "base/memory.h"
#include "partition/hash.h"
#include "tests/bench/bench.h"
#include "tests/bench/sample.h"

#include <stdio.h>

#define SCRATCH_PERCENT 15

static const bg_keys FIRST_COLUMN = {(const char *const[]){"column_0"}, 1, BARGE_HASH_SPARK};

typedef struct subject {
    bench_sample sample;
    bg_partition_rule rule;
    uint8_t *output, *spare;
    bg_group_target *targets;
    bg_writer *manifests;
    uint64_t scratch;
} subject;

static void partition(void *arg)
{
    subject *s = arg;
    bg_partition_plan *plan;
    BENCH_OK(bg_partition_plan_create(&s->sample.source, &s->rule, &plan, &err));
    uint8_t *next = s->output;
    for (uint32_t i = 0; i < s->rule.num_partitions; i++) {
        s->targets[i] = (bg_group_target){s->sample.source.device, next};
        next += bg_partition_group_size(plan, i);
    }
    BENCH_OK(bg_partition_plan_run(plan, s->targets, &err));
    for (uint32_t i = 0; i < s->rule.num_partitions; i++) {
        s->manifests[i].size = 0;
        BENCH_OK(bg_partition_manifest(plan, i, &s->manifests[i], &err));
    }
    s->scratch = bg_partition_scratch_bytes(plan);
    bg_partition_plan_free(plan);
}

static void copy(void *arg)
{
    subject *s = arg;
    bench_sample_copy(&s->sample, s->spare);
}

static uint32_t *expected_ids(const subject *s)
{
    uint32_t *ids;
    uint64_t rows;
    int64_t count = s->rule.num_partitions;
    BENCH_OK(bg_hash_rows(&s->sample.host.source, &FIRST_COLUMN, &ids, &rows, &err));
    for (uint32_t row = 0, part = 0; row < rows; row++) {
        while (s->rule.splits && s->rule.splits[part] <= row)
            part++;
        ids[row] = s->rule.splits ? part : (uint32_t)(((int32_t)ids[row] % count + count) % count);
    }
    return ids;
}

static bg_bytes value_at(const bg_source *source, uint32_t field, uint64_t row)
{
    const bg_field *of = &bg_source_schema(source).fields[field];
    const bg_buffer *buffers = source->buffers + source->arrays[field].first_buffer;
    row += source->arrays->offset;
    if (buffers[0].data && !(buffers[0].data[row / 8] >> row % 8 & 1))
        return bg_text_bytes("null, and longer than any value in the table");
    if (of->layout == BG_LAYOUT_FIXED)
        return (bg_bytes){buffers[1].data + row * of->width, of->width};
    const uint32_t *offsets = (const uint32_t *)buffers[1].data + row;
    return (bg_bytes){buffers[2].data + offsets[0], offsets[1] - offsets[0]};
}

/* Compares every value with the host's. */
static void verify(const subject *s, uint64_t size)
{
    const bg_source *given = &s->sample.host.source;
    uint32_t count = s->rule.num_partitions, *ids = expected_ids(s);
    uint8_t *packed = bench_allocate(bg_host(), size);
    BENCH_OK(bg_copy(bg_host(), packed, s->sample.source.device, s->output, size, &err));
    bg_source *parts = bg_alloc(count, sizeof *parts);
    uint64_t *seen = bg_alloc(count, sizeof *seen);
    for (uint32_t i = 0; i < count; i++) {
        bg_manifest manifest;
        BENCH_OK(bg_manifest_parse(bg_written(&s->manifests[i]), &manifest, &err));
        BENCH_OK(bg_source_add_packed(&parts[i], &manifest,
                                      packed + ((uint8_t *)s->targets[i].buffer - s->output), 0,
                                      UINT64_MAX, &err));
    }
    for (uint64_t row = 0; row < given->arrays->length; row++) {
        const bg_source *part = &parts[ids[row]];
        uint64_t at = seen[ids[row]]++;
        BENCH_CHECK(at < part->arrays->length);
        for (uint32_t field = 1; field < given->num_arrays; field++)
            BENCH_CHECK(bg_bytes_equal(value_at(given, field, row), value_at(part, field, at)));
    }
    for (uint32_t i = 0; i < count; i++) {
        BENCH_CHECK(seen[i] == parts[i].arrays->length);
        bg_source_free(&parts[i]);
    }
    free(seen);
    free(parts);
    bg_pool_free(bg_host(), packed);
    bg_pool_free(bg_host(), ids);
}

typedef struct bench_case {
    const char *what;
    bench_recipe recipe;
    uint32_t partitions;
    bool is_split;
    double gpu_target;
} bench_case;

static void run_case(bg_device *device, bench_case c)
{
    bool on_host = bg_is_host(device);
    char name[120];
    snprintf(name, sizeof name, "%s %s %s, %s, into %u", on_host ? "host" : "gpu",
             c.is_split ? "split" : "hash partition", on_host ? "256 MiB" : "1 GiB", c.what,
             c.partitions);
    if (!bench_wanted(name))
        return;
    c.recipe.rows = (on_host ? 256 * BG_MIB : BG_GIB) / bench_row_size(c.recipe);
    subject s = {bench_sample_make(device, c.recipe), {c.partitions}};
    uint64_t size = s.sample.room + (uint64_t)c.partitions * c.recipe.columns * 3 * BG_ALIGNMENT;
    uint64_t *splits = bg_alloc(c.partitions, sizeof *splits);
    for (uint32_t i = 0; i < c.partitions; i++)
        splits[i] = c.recipe.rows * (i + 1) / c.partitions;
    if (c.is_split)
        s.rule.splits = splits;
    else
        s.rule.keys = FIRST_COLUMN;
    s.output = bench_allocate(device, size);
    s.spare = bench_allocate(device, size);
    s.targets = bg_alloc(c.partitions, sizeof *s.targets);
    s.manifests = bg_alloc(c.partitions, sizeof *s.manifests);
    bench_times times = bench_compare((bench_task){partition, &s}, (bench_task){copy, &s}, 9);
    verify(&s, size);
    bench_report_speed(name, on_host ? "memcpy" : "device copy", s.sample.payload, times,
                       on_host ? 0 : c.gpu_target);
    bench_report("  its scratch", (double)s.scratch / BG_MIB, "input",
                 (double)s.sample.payload / BG_MIB, "MiB", BENCH_AT_MOST, SCRATCH_PERCENT / 100.0);
    for (uint32_t i = 0; i < c.partitions; i++)
        bg_writer_free(&s.manifests[i]);
    free(s.manifests);
    free(s.targets);
    free(splits);
    bg_pool_free(device, s.output);
    bg_pool_free(device, s.spare);
    bench_sample_free(&s.sample);
}

static void bench_device(bg_device *device)
{
    static const bench_case cases[] = {
        {"8 int64", {"l", 8}, 8, false, 0.80},
        {"8 int64", {"l", 8}, 256, false, 0.60},
        {"8 int64", {"l", 8}, 1024, false, 0.40},
        {"8 int64", {"l", 8}, 10240, false, 0},
        {"4 int64 + 4 string, sliced", {"lu", 8, 0, false, true}, 256, false, 0.25},
        {"16 nullable, sliced", {"lig", 16, 0, true, true}, 256, false, 0},
        {"8 int64", {"l", 8}, 256, true, 0.85},
        {"8 int64", {"l", 8}, 4096, true, 0.50},
    };
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++)
        run_case(device, cases[i]);
}

int main(int argc, char **argv)
{
    bench_init(argc, argv);
    bench_each_device(bench_device, "gpu partition");
    return 0;
}
