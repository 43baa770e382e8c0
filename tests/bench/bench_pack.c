/* The pack engine inside one process, on the host and on the first GPU. Each time covers planning,
 * the run and the manifest. */
#include "base/checked.h"
#include "base/memory.h"
#include "pack/plan.h"
#include "tests/bench/bench.h"
#include "tests/bench/sample.h"

#include <stdio.h>

typedef struct subject {
    bg_device *device;
    bench_sample sample;
    uint8_t *output, *spare;
    bg_writer manifest;
    bg_manifest parsed;
    int repeats; /* within one timed run */
    uint64_t ranges; /* that a join reads */
} subject;

static subject make_subject(bg_device *device, bench_recipe r)
{
    subject s = {device, bench_sample_make(device, r), .repeats = 1};
    s.output = bench_allocate(device, s.sample.room);
    s.spare = bench_allocate(device, s.sample.room);
    return s;
}

static void free_subject(subject *s)
{
    bg_pool_free(s->device, s->output);
    bg_pool_free(s->device, s->spare);
    bg_writer_free(&s->manifest);
    bench_sample_free(&s->sample);
}

static void pack_source(subject *s, const bg_source *source, uint8_t *target, bg_writer *manifest)
{
    bg_plan *plan;
    manifest->size = 0;
    BENCH_OK(bg_plan_create(source, &plan, &err));
    BENCH_OK(bg_plan_run(plan, s->device, target, manifest, &err));
    bg_plan_free(plan);
}

static void pack(void *arg)
{
    subject *s = arg;
    for (int i = 0; i < s->repeats; i++)
        pack_source(s, &s->sample.source, s->output, &s->manifest);
}

static void copy(void *arg)
{
    subject *s = arg;
    for (int i = 0; i < s->repeats; i++)
        bench_sample_copy(&s->sample, s->spare);
}

/* Compares every value of a packed column with the host's. */
static void verify_column(const subject *s, const bg_manifest *manifest, const uint8_t *packed,
                          uint32_t field)
{
    const bg_buffer *given =
        s->sample.host.source.buffers + s->sample.host.source.arrays[field].first_buffer;
    const bg_extent *made = manifest->extents + manifest->nodes[field].first_extent;
    uint64_t first = s->sample.host.source.arrays->offset,
             rows = s->sample.host.source.arrays->length, nulls = 0;
    uint64_t width = manifest->schema.fields[field].width;
    BENCH_CHECK(manifest->nodes[field].length == rows);
    for (uint64_t row = 0; given[0].data && row < rows; row++) {
        int bit = given[0].data[(first + row) / 8] >> (first + row) % 8 & 1;
        BENCH_CHECK(bit == (packed[made[0].offset + row / 8] >> row % 8 & 1));
        nulls += !bit;
    }
    BENCH_CHECK(manifest->nodes[field].null_count == nulls);
    if (manifest->schema.fields[field].layout == BG_LAYOUT_FIXED) {
        BENCH_CHECK(!memcmp(packed + made[1].offset, given[1].data + first * width, rows * width));
        return;
    }
    if (manifest->schema.fields[field].layout == BG_LAYOUT_VIEW) {
        const uint32_t *theirs = (const uint32_t *)given[1].data + 4 * first;
        const uint32_t *ours = (const uint32_t *)(packed + made[1].offset);
        for (uint64_t row = 0; row < rows; row++, theirs += 4, ours += 4)
            BENCH_CHECK(!memcmp(ours, theirs, 12) && !memcmp(packed + made[2].offset + ours[3],
                                                             given[2].data + theirs[3], ours[0]));
        return;
    }
    const uint32_t *offsets = (const uint32_t *)given[1].data + first;
    for (uint64_t row = 0; row <= rows; row++)
        BENCH_CHECK(((const uint32_t *)(packed + made[1].offset))[row] == offsets[row] - *offsets);
    BENCH_CHECK(
        !memcmp(packed + made[2].offset, given[2].data + *offsets, offsets[rows] - *offsets));
}

static void verify(subject *s, const uint8_t *buffer, bg_bytes bytes)
{
    bg_manifest manifest;
    BENCH_OK(bg_manifest_parse(bytes, &manifest, &err));
    uint8_t *packed = bench_allocate(bg_host(), manifest.buffer_size);
    BENCH_OK(bg_copy(bg_host(), packed, s->device, buffer, manifest.buffer_size, &err));
    BG_EACH_CHILD (field, &manifest.schema, 0)
        verify_column(s, &manifest, packed, field);
    bg_pool_free(bg_host(), packed);
}

static bg_short_text name_on(const bg_device *device, const char *name)
{
    bg_short_text full;
    snprintf(full.text, sizeof full.text, "%s %s", bg_is_host(device) ? "host" : "gpu", name);
    return full;
}

static const char *copy_name(const bg_device *device)
{
    return bg_is_host(device) ? "memcpy" : "device copy";
}

/* The size is 1 GiB, or on the host 256 MiB unless `r` has rows. A case without a target on a GPU
 * has none on the host. */
static void bench_large(bg_device *device, const char *what, bench_recipe r, double gpu_target)
{
    uint64_t size = bg_is_host(device) && !r.rows ? 256 * BG_MIB : BG_GIB;
    char name[120];
    snprintf(name, sizeof name, "pack %s, %s", size == BG_GIB ? "1 GiB" : "256 MiB", what);
    if (!bench_wanted(name_on(device, name).text))
        return;
    r.rows = size / bench_row_size(r);
    subject s = make_subject(device, r);
    bench_times times = bench_compare((bench_task){pack, &s}, (bench_task){copy, &s}, 9);
    verify(&s, s.output, bg_written(&s.manifest));
    bench_report_speed(name_on(device, name).text, copy_name(device), s.sample.payload, times,
                       bg_is_host(device) && gpu_target > 0 ? 0.9 : gpu_target);
    free_subject(&s);
}

static bench_times each_of(bench_times times, int repeats)
{
    return (bench_times){times.subject / repeats, times.baseline / repeats};
}

static void bench_small(bg_device *device, const char *name, bench_recipe r, double gpu_target)
{
    if (!bench_wanted(name_on(device, name).text))
        return;
    subject s = make_subject(device, r);
    s.repeats = r.columns < 100 ? 100 : 2;
    bench_times times = bench_compare((bench_task){pack, &s}, (bench_task){copy, &s}, 31);
    verify(&s, s.output, bg_written(&s.manifest));
    bench_report_time(name_on(device, name).text, copy_name(device), each_of(times, s.repeats),
                      bg_is_host(device) ? 0 : gpu_target);
    free_subject(&s);
}

static void unpack(void *arg)
{
    subject *s = arg;
    bg_storage storage = {s->device, s->output, s->parsed.buffer_size};
    barge_table *table;
    BENCH_OK(bg_table_create(bg_written(&s->manifest), &storage, &table, &err));
    BENCH_CHECK(barge_table_num_columns(table) == s->parsed.schema.num_fields - 1);
    barge_table_release(table);
}

/* Reads the packed table back as many ranges of rows, as a shuffle's reader does. */
static void join(void *arg)
{
    subject *s = arg;
    bg_source all = {s->device};
    bg_writer manifest = {0};
    uint64_t rows = s->parsed.nodes[0].length;
    for (uint64_t i = 0; i < s->ranges; i++)
        BENCH_OK(bg_source_add_packed(&all, &s->parsed, s->output, rows * i / s->ranges,
                                      rows * (i + 1) / s->ranges, &err));
    pack_source(s, &all, s->spare, &manifest);
    BENCH_CHECK(bg_bytes_equal(bg_written(&manifest), s->parsed.bytes));
    bg_writer_free(&manifest);
    bg_source_free(&all);
}

static subject packed_subject(bg_device *device, bench_recipe r, uint64_t ranges)
{
    subject s = make_subject(device, r);
    s.ranges = ranges;
    pack(&s);
    BENCH_OK(bg_manifest_parse(bg_written(&s.manifest), &s.parsed, &err));
    return s;
}

static void run_ten_times(void *arg)
{
    const bench_task *task = arg;
    for (int i = 0; i < 10; i++)
        task->run(task->arg);
}

/* Ten times the work may take half as long again for each unit, since it leaves the caches. */
static void bench_growth(bg_device *device, const char *name, void (*run)(void *), bench_recipe r,
                         uint64_t ranges)
{
    if (!bench_wanted(name_on(device, name).text))
        return;
    subject small = packed_subject(device, r, ranges);
    if (ranges)
        r.rows *= 10;
    else
        r.columns *= 10;
    subject large = packed_subject(device, r, ranges * 10);
    bench_task once = {run, &large}, ten_times = {run_ten_times, &(bench_task){run, &small}};
    bench_times times = bg_is_host(device) ? bench_compare_work(once, ten_times, 21)
                                           : bench_compare(once, ten_times, 21);
    times.baseline /= 10;
    verify(&large, ranges ? large.spare : large.output, bg_written(&large.manifest));
    bench_report_time(name_on(device, name).text, "1,000", times, 15);
    free_subject(&small);
    free_subject(&large);
}

static void bench_device(bg_device *device)
{
    if (bg_is_host(device))
        bench_large(device, "8 int64", (bench_recipe){"l", 8, .rows = 1}, 0.95);
    bench_large(device, "8 int64", (bench_recipe){"l", 8}, 0.95);
    bench_large(device, "16 nullable, sliced", (bench_recipe){"ilg", 16, 0, true, true}, 0.9);
    bench_large(device, "4 string + 4 int64, sliced", (bench_recipe){"ul", 8, 0, false, true}, 0.9);
    bench_large(device, "4 views + 4 int64, sliced", (bench_recipe){"vl", 8, 0, false, true}, 0);
    bench_small(device, "pack 8 columns by 64 rows", (bench_recipe){"l", 8, 64}, 0);
    bench_small(device, "pack 8 mixed columns by 64 rows",
                (bench_recipe){"uilg", 8, 64, true, true}, 0);
    bench_small(device, "pack 8 columns by 1,000 rows", (bench_recipe){"l", 8, 1000}, 2);
    bench_small(device, "pack 1,000 columns by 1,000 rows", (bench_recipe){"l", 1000, 1000}, 6);
    bench_recipe wide = {"uilg", 1000, 16, true, true};
    bench_growth(device, "pack 10,000 columns", pack, wide, 0);
    if (bg_is_host(device))
        bench_growth(device, "unpack 10,000 columns", unpack, wide, 0);
    bench_growth(device, "join 10,000 ranges", join, (bench_recipe){"uilg", 8, 50000, true}, 1000);
}

int main(int argc, char **argv)
{
    bench_init(argc, argv);
    bench_each_device(bench_device, "gpu pack");
    return 0;
}
