/* Large tables of random data, on any device. A call here that fails ends the program. */
#ifndef TESTS_BENCH_SAMPLE_H
#define TESTS_BENCH_SAMPLE_H

#include "tests/support/tables.h"

/* Columns are named column_0, column_1..., and take the formats in turn, a letter each: i, l, g,
 * u for strings, or v for views. A sliced table starts at row 3 of its buffers. */
typedef struct bench_recipe {
    const char *formats;
    uint32_t columns;
    uint64_t rows;
    bool has_nulls, is_sliced;
} bench_recipe;

typedef struct bench_sample {
    test_table host; /* all its buffers lie in `image` */
    uint8_t *image;
    uint64_t image_size;
    bg_source source; /* on the device, in `input` */
    uint8_t *input;
    uint64_t payload;
    uint64_t room; /* enough for the table when it is packed */
} bench_sample;

/* On average, and without validity. */
uint64_t bench_row_size(bench_recipe recipe);

/* The caller frees it. */
bench_sample bench_sample_make(bg_device *device, bench_recipe recipe);
void bench_sample_free(bench_sample *sample);

/* The baseline: one plain copy of as many bytes as the payload, on the sample's device. */
void bench_sample_copy(const bench_sample *sample, void *to);

/* The caller gives it to bg_pool_free. */
uint8_t *bench_allocate(bg_device *device, uint64_t size);

/* Runs on the host, and then on the first GPU. Without one, `gpu_cases` are printed as skipped. */
void bench_each_device(void (*run)(bg_device *device), const char *gpu_cases);

#endif
