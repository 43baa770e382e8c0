/* The time that the host takes in one warm barge_partition of a GPU's table. The GPU is a stand-in
 * that does no work, so this needs none, and leaves out the time of the driver's own calls. */
#include <barge/data.h>
#include <barge/partition.h>

#include "base/checked.h"
#include "base/memory.h"
#include "device/ops.h"
#include "pack/table.h"
#include "partition/kernels.h"
#include "tests/bench/bench.h"
#include "tests/bench/sample.h"

#include <stdio.h>
#include <time.h>

#define ROWS 65536
#define ROUNDS 301
/* An H200 takes at least this long to scatter 1 GiB, and the host can work meanwhile. */
#define SCATTER_SECONDS 600e-6

/* What the stand-in has seen of one call, in seconds. */
static struct {
    double scatter_start; /* 0 unless a scatter is under way */
    double during_scatter; /* from its launch until the host waited for it */
    double own; /* what the stand-in itself took */
} seen;

/* This thread's processor time, which other processes do not lengthen. */
static double work_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The host reads two things back: the rows of each partition, and how many of them are valid. */
static void make_up_results(const bg_work *work)
{
    double start = work_seconds();
    const bg_part_job *job = work->from;
    for (uint32_t i = 0; work->kernel && i < job->num_partitions; i++)
        job->totals[i] = job->num_rows / job->num_partitions;
    for (uint64_t i = 0; !work->kernel && i < work->size / sizeof(uint64_t); i++)
        ((uint64_t *)work->to)[i] = 1;
    double taken = work_seconds() - start;
    seen.own += taken;
    seen.scatter_start += seen.scatter_start ? taken : 0;
}

static barge_status submit(bg_queue_backend *backend, const bg_work *work, barge_error *err)
{
    (void)backend, (void)err;
    if (work->kernel == &bg_scan_kernel || work->kind == BG_WORK_DOWNLOAD)
        make_up_results(work);
    else if (work->kernel && strstr(work->kernel->name, "scatter"))
        seen.scatter_start = work_seconds();
    return BARGE_OK;
}

static barge_status finish(bg_queue_backend *backend, barge_error *err)
{
    (void)backend, (void)err;
    if (seen.scatter_start)
        seen.during_scatter = work_seconds() - seen.scatter_start;
    seen.scatter_start = 0;
    return BARGE_OK;
}

/* Its memory is the host's. */
static bg_device *idle_gpu(void)
{
    static bg_device_ops ops;
    static bg_device gpu;
    ops = *bg_host()->ops;
    ops.queue_arena_size = 256 * BG_KIB;
    ops.queue_submit = submit;
    ops.queue_finish = finish;
    gpu = (bg_device){.ops = &ops, .id = {.type = BARGE_DEVICE_CUDA}, .total_memory = 64 * BG_GIB};
    return &gpu;
}

static barge_data *make_data(bool has_nulls)
{
    bench_recipe recipe = {.formats = "l", .columns = 8, .rows = ROWS, .has_nulls = has_nulls};
    bench_sample sample = bench_sample_make(bg_host(), recipe);
    barge_table *packed, *there;
    BENCH_OK(bg_table_pack(&sample.source, bg_host(), &packed, &err));
    bg_storage storage = {.device = idle_gpu(),
                          .data = packed->storage.data,
                          .size = packed->storage.size,
                          .release = (void (*)(void *))barge_table_release,
                          .owner = packed};
    BENCH_OK(bg_table_create(packed->manifest.bytes, &storage, &there, &err));
    barge_data *data;
    BENCH_OK(barge_data_from_table(there, &data, &err));
    barge_table_release(there);
    bench_sample_free(&sample);
    return data;
}

static void check_and_release(barge_table **tables, uint32_t count, bool has_nulls)
{
    for (uint32_t i = 0; i < count; i++) {
        bg_manifest parsed;
        BENCH_OK(bg_manifest_parse(tables[i]->manifest.bytes, &parsed, &err));
        BENCH_CHECK(parsed.nodes[0].length == ROWS / count);
        BENCH_CHECK(parsed.nodes[1].null_count == (has_nulls ? ROWS / count - 1 : 0));
        barge_table_release(tables[i]);
    }
}

static void run_case(bool is_split, bool has_nulls, uint32_t count, double most_us)
{
    char name[120];
    snprintf(name, sizeof name, "host time of a %s, 8 %s, into %u", is_split ? "split" : "hash",
             has_nulls ? "nullable" : "int64", count);
    if (!bench_wanted(name))
        return;
    barge_data *data = make_data(has_nulls);
    barge_table **tables = bg_alloc(count, sizeof(barge_table *));
    uint64_t *splits = bg_alloc(count, sizeof *splits);
    for (uint64_t i = 0; i < count; i++)
        splits[i] = ROWS * (i + 1) / count;
    barge_partition_options options = BARGE_PARTITION_OPTIONS;
    options.splits = is_split ? splits : NULL;
    options.keys = (const char *const[]){"column_0"};
    options.num_keys = !is_split;
    double whole[ROUNDS], exposed[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        seen.own = seen.during_scatter = 0;
        double start = work_seconds();
        BENCH_OK(barge_partition(data, count, &options, tables, &err));
        whole[round] = work_seconds() - start - seen.own;
        BENCH_CHECK(seen.during_scatter > 0);
        exposed[round] = whole[round] - (seen.during_scatter < SCATTER_SECONDS ? seen.during_scatter
                                                                               : SCATTER_SECONDS);
        check_and_release(tables, count, has_nulls);
    }
    bench_report(name, bench_quantile(exposed, ROUNDS, 0.5) * 1e6, "budget", most_us, "us",
                 BENCH_AT_MOST, 1);
    bench_report("  with what the scatter hides", bench_quantile(whole, ROUNDS, 0.5) * 1e6,
                 "scatter", SCATTER_SECONDS * 1e6, "us", BENCH_AT_MOST, 0);
    free(splits);
    free(tables);
    barge_data_free(data);
}

int main(int argc, char **argv)
{
    bench_init(argc, argv);
    for (int has_nulls = 0; has_nulls < 2; has_nulls++) {
        for (int is_split = 0; is_split < 2; is_split++) {
            run_case(is_split, has_nulls, 256, 40);
            run_case(is_split, has_nulls, 4096, 300);
        }
    }
    return 0;
}
