/* The partition engine inside one process, on the host and on the first GPU. Each time covers the
 * count, the scatter and every manifest. */
#include "base/checked.h"
#include "base/memory.h"
#include "partition/plan.h"
#include "tests/bench/bench.h"
#include "tests/bench/sample.h"

#include <pthread.h>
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
    bool counts_nulls = bg_partition_counts_nulls(plan);
    BENCH_OK(bg_partition_plan_start(plan, s->targets, &err));
    if (counts_nulls)
        BENCH_OK(bg_partition_plan_finish(plan, &err));
    for (uint32_t i = 0; i < s->rule.num_partitions; i++) {
        BENCH_OK(bg_partition_manifest(plan, i, &s->manifests[i], &err));
    }
    if (!counts_nulls)
        BENCH_OK(bg_partition_plan_finish(plan, &err));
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
    bg_pooled *hashes;
    uint64_t rows;
    int64_t count = s->rule.num_partitions;
    BENCH_OK(bg_hash_rows(&s->sample.host.source, &FIRST_COLUMN, &hashes, &rows, &err));
    uint32_t *ids = (uint32_t *)hashes->data;
    for (uint32_t row = 0, part = 0; row < rows; row++) {
        while (s->rule.splits && s->rule.splits[part] <= row)
            part++;
        ids[row] = s->rule.splits ? part : (uint32_t)(((int32_t)ids[row] % count + count) % count);
    }
    return ids;
}

typedef struct column {
    const uint8_t *validity, *values, *bytes;
    uint64_t width; /* 0 for strings */
    uint64_t next, stop;
} column;

static column column_in(const bg_source *source, uint32_t field)
{
    const bg_field *of = &bg_source_schema(source).fields[field];
    const bg_buffer *buffers = source->buffers + source->arrays[field].first_buffer;
    bool is_fixed = of->layout == BG_LAYOUT_FIXED;
    return (column){.validity = buffers[0].data,
                    .values = buffers[1].data,
                    .bytes = is_fixed ? NULL : buffers[2].data,
                    .width = is_fixed ? of->width : 0,
                    .next = source->arrays->offset,
                    .stop = source->arrays->offset + source->arrays->length};
}

static inline bg_bytes take_value(column *from)
{
    uint64_t row = from->next++;
    BENCH_CHECK(row < from->stop);
    if (from->validity && !(from->validity[row / 8] >> row % 8 & 1))
        return (bg_bytes){0};
    if (from->width)
        return (bg_bytes){from->values + row * from->width, from->width};
    const uint32_t *offsets = (const uint32_t *)from->values + row;
    return (bg_bytes){from->bytes + offsets[0], offsets[1] - offsets[0]};
}

typedef struct column_check {
    pthread_t thread;
    const bg_source *given, *parts;
    const uint32_t *ids;
    uint32_t num_parts, field;
} column_check;

static void *verify_column(void *arg)
{
    const column_check *check = arg;
    column given = column_in(check->given, check->field);
    column *parts = bg_alloc(check->num_parts, sizeof *parts);
    for (uint32_t i = 0; i < check->num_parts; i++)
        parts[i] = column_in(&check->parts[i], check->field);
    for (const uint32_t *id = check->ids; given.next < given.stop; id++) {
        bg_bytes wanted = take_value(&given), found = take_value(&parts[*id]);
        BENCH_CHECK(!wanted.data == !found.data && bg_bytes_equal(wanted, found));
    }
    for (uint32_t i = 0; i < check->num_parts; i++)
        BENCH_CHECK(parts[i].next == parts[i].stop);
    free(parts);
    return NULL;
}

/* Compares every value with the host's, a thread to a column. */
static void verify(const subject *s, uint64_t size)
{
    const bg_source *given = &s->sample.host.source;
    uint32_t count = s->rule.num_partitions, *ids = expected_ids(s);
    uint8_t *packed = bench_allocate(bg_host(), size);
    BENCH_OK(bg_copy(bg_host(), packed, s->sample.source.device, s->output, size, &err));
    bg_source *parts = bg_alloc(count, sizeof *parts);
    for (uint32_t i = 0; i < count; i++) {
        bg_manifest manifest;
        BENCH_OK(bg_manifest_parse(bg_written(&s->manifests[i]), &manifest, &err));
        BENCH_OK(bg_source_add_packed(&parts[i], &manifest,
                                      packed + ((uint8_t *)s->targets[i].buffer - s->output), 0,
                                      UINT64_MAX, &err));
    }
    column_check *checks = bg_alloc(given->num_arrays, sizeof *checks);
    for (uint32_t field = 1; field < given->num_arrays; field++) {
        checks[field] = (column_check){
            .given = given, .parts = parts, .ids = ids, .num_parts = count, .field = field};
        BENCH_CHECK(!pthread_create(&checks[field].thread, NULL, verify_column, &checks[field]));
    }
    for (uint32_t field = 1; field < given->num_arrays; field++)
        pthread_join(checks[field].thread, NULL);
    for (uint32_t i = 0; i < count; i++)
        bg_source_free(&parts[i]);
    free(checks);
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

/* Makes `sample` if it is all zeros, and leaves it for the next case of the same table. */
static void run_case(bg_device *device, bench_case c, bench_sample *sample)
{
    bool on_host = bg_is_host(device);
    char name[120];
    snprintf(name, sizeof name, "%s %s %s, %s, into %u", on_host ? "host" : "gpu",
             c.is_split ? "split" : "hash partition", on_host ? "256 MiB" : "1 GiB", c.what,
             c.partitions);
    if (!bench_wanted(name))
        return;
    c.recipe.rows = (on_host ? 256 * BG_MIB : BG_GIB) / bench_row_size(c.recipe);
    if (!sample->image)
        *sample = bench_sample_make(device, c.recipe);
    subject s = {*sample, {c.partitions}};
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
}

static void bench_device(bg_device *device)
{
    static const bench_case cases[] = {
        {"8 int64", {"l", 8}, 8, false, 0.80},
        {"8 int64", {"l", 8}, 256, false, 0.60},
        {"8 int64", {"l", 8}, 1024, false, 0.40},
        {"8 int64", {"l", 8}, 10240, false, 0},
        {"8 int64", {"l", 8}, 256, true, 0.85},
        {"8 int64", {"l", 8}, 4096, true, 0.50},
        {"4 int64 + 4 string, sliced", {"lu", 8, 0, false, true}, 256, false, 0.25},
        {"4 int64 + 4 string, sliced", {"lu", 8, 0, false, true}, 256, true, 0},
        {"16 nullable, sliced", {"lig", 16, 0, true, true}, 256, false, 0},
    };
    bench_sample sample = {0};
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++) {
        run_case(device, cases[i], &sample);
        bool is_last = i + 1 == BG_COUNT_OF(cases) || strcmp(cases[i].what, cases[i + 1].what) != 0;
        if (is_last && sample.image) {
            bench_sample_free(&sample);
            sample = (bench_sample){0};
        }
    }
}

int main(int argc, char **argv)
{
    bench_init(argc, argv);
    bench_each_device(bench_device, "gpu partition");
    return 0;
}
