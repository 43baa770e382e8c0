/* Runs a fuzz target without libFuzzer: on its seeds, on damaged copies of them, and on its saved
 * findings. With `--write-seeds FOLDER` it writes the seeds as a corpus instead. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/check.h"

#include "base/checksum.h"
#include "base/memory.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#define DAMAGED_COPIES 16

static const char *corpus;
static size_t num_seeds;
static uint64_t random_state = 1;

/* The copy has the exact size, so that a sanitizer sees a read past its end. */
static uint8_t *exact_copy(const void *bytes, size_t size)
{
    uint8_t *copy = bg_alloc(size, 1);
    if (size)
        memcpy(copy, bytes, size);
    return copy;
}

static void run_seed(const void *bytes, size_t size)
{
    for (int round = 0; round <= (size ? DAMAGED_COPIES : 0); round++) {
        size_t kept = round % 4 == 3 ? test_random(&random_state) % size : size;
        uint8_t *input = exact_copy(bytes, kept);
        if (round > 0 && kept == size)
            input[test_random(&random_state) % size] = (uint8_t)test_random(&random_state);
        assert_int_equal(LLVMFuzzerTestOneInput(input, kept), 0);
        free(input);
    }
    num_seeds++;
}

static void write_seed(const void *bytes, size_t size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%016" PRIx64, corpus, bg_checksum(bytes, size));
    FILE *file = fopen(path, "wb");
    if (!file || (size && fwrite(bytes, 1, size, file) != size) || fclose(file) != 0) {
        perror(path);
        exit(1);
    }
}

static void run_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    size_t size = (size_t)ftell(file);
    rewind(file);
    uint8_t *input = bg_alloc(size, 1);
    assert_int_equal(fread(input, 1, size, file), size);
    fclose(file);
    assert_int_equal(LLVMFuzzerTestOneInput(input, size), 0);
    free(input);
}

TEST(seeds_and_findings_run_clean)
{
    fuzz_make_seeds(run_seed);
    assert_true(num_seeds > 0);

    char pattern[PATH_MAX];
    const char *target = program_invocation_short_name + strlen("replay_");
    snprintf(pattern, sizeof pattern, "tests/fuzz/findings/%s/*", target);
    glob_t findings = {0};
    if (glob(pattern, 0, NULL, &findings) == 0)
        for (size_t i = 0; i < findings.gl_pathc; i++)
            run_file(findings.gl_pathv[i]);
    globfree(&findings);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "--write-seeds") == 0) {
        corpus = argv[2];
        fuzz_make_seeds(write_seed);
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_and_findings_run_clean)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
