/* The .barge file, in $TMPDIR: writing and verifying beside plain system calls, and opening a large
 * file beside a small one. */
#include "tests/bench/bench.h"

#include "base/checked.h"
#include "base/memory.h"

#include <barge/barge.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LARGE (256 * BG_MIB)
#define SMALL (4 * BG_KIB)
#define OPENS 1000

typedef struct subject {
    uint8_t *bytes;
    int64_t size;
    barge_table *table;
    char path[4096];
} subject;

static void prepare(subject *of, int64_t size)
{
    const char *folder = getenv("TMPDIR");
    snprintf(of->path, sizeof of->path, "%s/barge-bench-XXXXXX", folder ? folder : "/tmp");
    BENCH_CHECK(close(mkstemp(of->path)) == 0);
    of->size = size;
    of->bytes = bg_alloc(size, 1);
    bench_fill_random(of->bytes, size, 1);
    DLManagedTensor tensor = {{of->bytes, {kDLCPU}, 1, {kDLUInt, 8, 1}, &of->size}};
    barge_data *data;
    BENCH_OK(barge_data_new(&data, &err));
    BENCH_OK(barge_data_add_legacy_tensor(data, "x", &tensor, BARGE_STREAM_NONE, &err));
    BENCH_OK(barge_pack(data, NULL, &of->table, &err));
    barge_data_free(data);
    BENCH_OK(barge_file_write(of->table, of->path, 0600, &err));
}

static void finish(subject *of)
{
    barge_table *table;
    BENCH_OK(barge_file_open(of->path, NULL, &table, &err));
    BENCH_CHECK(memcmp(barge_table_buffer(table, NULL), of->bytes, of->size) == 0);
    barge_table_release(table);
    barge_table_release(of->table);
    unlink(of->path);
    free(of->bytes);
}

static void open_often(void *arg)
{
    for (int i = 0; i < OPENS; i++) {
        barge_table *table;
        BENCH_OK(barge_file_open(((subject *)arg)->path, NULL, &table, &err));
        barge_table_release(table);
    }
}

static void verify(void *arg)
{
    BENCH_OK(barge_file_verify(((subject *)arg)->path, &err));
}

static void read_plainly(void *arg)
{
    static uint8_t block[BG_MIB];
    int fd = open(((subject *)arg)->path, O_RDONLY);
    for (uint64_t at = 0; at < LARGE; at += sizeof block)
        BENCH_CHECK(read(fd, block, sizeof block) == sizeof block);
    close(fd);
}

static void write_table(void *arg)
{
    const subject *of = arg;
    BENCH_OK(barge_file_write(of->table, of->path, 0600, &err));
}

static void write_plainly(void *arg)
{
    const subject *of = arg;
    int fd = open(of->path, O_WRONLY | O_CREAT, 0600);
    BENCH_CHECK(write(fd, of->bytes, of->size) == of->size && fsync(fd) == 0);
    close(fd);
}

static void remove_file(void *arg)
{
    unlink(((subject *)arg)->path);
}

int main(int argc, char **argv)
{
    bench_init(argc, argv);
    if (!bench_wanted("file"))
        return 0;
    static subject large, small;
    prepare(&large, LARGE);
    prepare(&small, SMALL);
    bench_times times =
        bench_compare((bench_task){open_often, &large}, (bench_task){open_often, &small}, 9);
    bench_report_time("file open, 256 MiB", "4 KiB",
                      (bench_times){times.subject / OPENS, times.baseline / OPENS}, 2);
    times = bench_compare((bench_task){verify, &large}, (bench_task){read_plainly, &large}, 5);
    bench_report_speed("file verify, cached", "read", LARGE, times, 0);
    times = bench_compare((bench_task){write_table, &large, remove_file},
                          (bench_task){write_plainly, &large, remove_file}, 3);
    bench_report_speed("file write", "write and fsync", LARGE, times, 0);
    write_table(&large);
    finish(&small);
    finish(&large);
    return 0;
}
