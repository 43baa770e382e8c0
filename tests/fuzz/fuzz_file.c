/* The .barge file. Any content is refused, or gives a table whose every column can be exported. */
#include "tests/fuzz/fuzz.h"

#include "base/memory.h"
#include "tests/fuzz/reseal.h"
#include "tests/fuzz/use_table.h"
#include "tests/support/tables.h"

#include <barge/file.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void open_bytes(const uint8_t *bytes, size_t size)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    BG_ASSERT(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    barge_table *table = NULL;
    barge_error err = {0};
    barge_status status = barge_file_open(path, NULL, &table, &err);
    BG_ASSERT(status == BARGE_OK || strstr(err.message, path));
    BG_ASSERT(barge_file_verify(path, NULL) != BARGE_OK || status == BARGE_OK);
    if (table)
        fuzz_use_table(table);
    barge_table_release(table);
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *copy = bg_duplicate(data, size);
    open_bytes(copy, size);
    fuzz_reseal_file(copy, size);
    open_bytes(copy, size);
    free(copy);
    return 0;
}

static void emit_file(const char *path, void (*emit)(const void *, size_t))
{
    static uint8_t bytes[1 << 18];
    FILE *file = fopen(path, "rb");
    BG_ASSERT(file != NULL);
    emit(bytes, fread(bytes, 1, sizeof bytes, file));
    fclose(file);
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    char path[] = "/tmp/barge-seed-XXXXXX";
    close(mkstemp(path));
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_table host = test_table_random(seed, (test_shape){2, 10});
        barge_table *table;
        BG_ASSERT(bg_table_pack(&host.source, bg_host(), &table, NULL) == BARGE_OK);
        BG_ASSERT(barge_file_write(table, path, 0600, NULL) == BARGE_OK);
        emit_file(path, emit);
        barge_table_release(table);
        test_table_free(&host);
    }
    unlink(path);
    emit_file("tests/fixtures/table-v1.barge", emit);
}
