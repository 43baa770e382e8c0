#include "tests/bench/sample.h"

#include "base/checked.h"
#include "tests/bench/bench.h"

#define SLICED_ROW 3
#define MEAN_STRING 24

uint64_t bench_row_size(bench_recipe recipe)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < recipe.columns; i++) {
        char format = recipe.formats[i % strlen(recipe.formats)];
        size += format == 'u'   ? 4 + MEAN_STRING
                : format == 'v' ? 16 + MEAN_STRING
                : format == 'i' ? 4
                                : 8;
    }
    return size;
}

static bg_buffer carve(bench_sample *sample, uint64_t size)
{
    bg_buffer buffer = {sample->image + sample->image_size, size};
    sample->image_size += bg_aligned(size, BG_ALIGNMENT);
    sample->payload += size;
    return buffer;
}

static void add_views(bench_sample *sample, uint64_t rows)
{
    bg_buffer buffers[3] = {{0}, carve(sample, 16 * rows)};
    uint32_t *view = (uint32_t *)buffers[1].data, end = 0;
    for (uint64_t row = 0; row < rows; row++, view += 4) {
        view[0] = 13 + view[0] % 21;
        view[2] = 0;
        view[3] = end;
        end += view[0];
    }
    buffers[2] = carve(sample, end);
    bg_array array = {rows, .num_buffers = 3};
    BENCH_OK(bg_source_add_array(&sample->host.source, &array, buffers, NULL, &err));
}

static void add_column(bench_sample *sample, bench_recipe recipe, char format)
{
    uint64_t rows = recipe.rows + SLICED_ROW * recipe.is_sliced;
    if (format == 'v') {
        add_views(sample, rows);
        return;
    }
    bg_array array = {rows, .null_count = -(int64_t)recipe.has_nulls,
                      .num_buffers = format == 'u' ? 3 : 2};
    bg_buffer buffers[3] = {recipe.has_nulls ? carve(sample, (rows + 7) / 8) : (bg_buffer){0}};
    buffers[1] = carve(sample, format == 'u' ? 4 * (rows + 1) : rows * (format == 'i' ? 4 : 8));
    if (format == 'u') {
        uint32_t *offsets = (uint32_t *)buffers[1].data;
        for (uint64_t row = 0; row <= rows; row++)
            offsets[row] = (uint32_t)row * MEAN_STRING + offsets[row] % MEAN_STRING;
        buffers[2] = carve(sample, offsets[rows]);
    }
    BENCH_OK(bg_source_add_array(&sample->host.source, &array, buffers, NULL, &err));
}

uint8_t *bench_allocate(bg_device *device, uint64_t size)
{
    void *memory;
    BENCH_OK(bg_pool_alloc(device, size, &memory, &err));
    return memory;
}

bench_sample bench_sample_make(bg_device *device, bench_recipe recipe)
{
    bg_writer schema = {0};
    for (uint32_t i = 0; i < recipe.columns; i++) {
        char format = recipe.formats[i % strlen(recipe.formats)];
        bg_put_format(&schema, "column_%u=%c%s ", i, format, format == 'v' ? "z" : "");
    }
    bench_sample sample = {test_table_with((const char *)schema.data)};
    bg_writer_free(&schema);
    uint64_t room = (bench_row_size(recipe) + recipe.columns / 8 + 1) * (recipe.rows + 8) +
                    (uint64_t)recipe.columns * 3 * BG_ALIGNMENT;
    sample.image = bench_allocate(bg_host(), room);
    bench_fill_random(sample.image, room, recipe.columns);
    TEST_ARRAY(&sample.host, (.length = recipe.rows, .offset = SLICED_ROW * recipe.is_sliced), {0});
    for (uint32_t i = 0; i < recipe.columns; i++)
        add_column(&sample, recipe, recipe.formats[i % strlen(recipe.formats)]);
    sample.input = bg_is_host(device) ? sample.image : bench_allocate(device, room);
    if (!bg_is_host(device))
        BENCH_OK(bg_copy(device, sample.input, bg_host(), sample.image, sample.image_size, &err));
    BENCH_OK(bg_source_select(&sample.host.source, NULL, &sample.source, &err));
    sample.source.device = device;
    for (size_t i = 0; i < sample.source.num_buffers; i++)
        if (sample.source.buffers[i].data)
            sample.source.buffers[i].data =
                sample.input + (sample.source.buffers[i].data - sample.image);
    sample.room = room;
    return sample;
}

void bench_sample_free(bench_sample *sample)
{
    if (sample->input != sample->image)
        bg_pool_free(sample->source.device, sample->input);
    bg_pool_free(bg_host(), sample->image);
    bg_source_free(&sample->source);
    test_table_free(&sample->host);
}

void bench_sample_copy(const bench_sample *sample, void *to)
{
    bg_device *device = sample->source.device;
    if (bg_is_host(device))
        memcpy(to, sample->input, sample->payload);
    else
        BENCH_OK(bg_copy(device, to, device, sample->input, sample->payload, &err));
}

void bench_each_device(void (*run)(bg_device *device), const char *gpu_cases)
{
    run(bg_host());
    bg_device *gpu;
    barge_error err;
    if (bg_device_open((barge_device){BARGE_DEVICE_CUDA, 0}, &gpu, &err) == BARGE_OK)
        run(gpu);
    else
        bench_skip(gpu_cases, err.message);
}
