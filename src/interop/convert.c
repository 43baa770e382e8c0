#include "interop/convert.h"

#include "base/checked.h"
#include "device/queue.h"

#define THREADS 256
#define BLOCKS_A_MULTIPROCESSOR 8

static inline void run_items(const bg_conversion *given, bg_step step)
{
    /* With a local copy the compiler knows that no store changes the parameters, and keeps them in
     * registers. */
    const bg_conversion p = *given;
    for (uint64_t item = 0; item < p.count; item++) {
        bg_flaw flaw = bg_convert_item(&p, step, item);
        if (flaw) {
            *p.fault = item << BG_FLAW_BITS | flaw;
            return;
        }
    }
}

/* These steps run on ordinary exports, sends and puts. Passing each as a constant gives it a loop
 * of its own, with no switch inside. */
__attribute__((flatten)) static void run_on_host(const void *parameters)
{
    const bg_conversion *p = parameters;
#define OWN_LOOP(step) \
    case step: \
        run_items(p, step); \
        break
    switch (p->step) {
        OWN_LOOP(BG_STEP_BITS_TO_BYTES);
        OWN_LOOP(BG_STEP_BYTES_TO_BITS);
        OWN_LOOP(BG_STEP_TAKE_INTEGERS);
        OWN_LOOP(BG_STEP_STRING_SIZES);
        OWN_LOOP(BG_STEP_STRING_BYTES);
        OWN_LOOP(BG_STEP_MAKE_VIEWS);
        OWN_LOOP(BG_STEP_CHECK_COMPRESSED);
    default:
        run_items(p, p->step);
    }
#undef OWN_LOOP
}

static const bg_kernel kernel = {.name = "bg_convert", .run_on_host = run_on_host};

static void use_kernel_addresses(const bg_device *device, bg_conversion *p)
{
    bg_strings *strings = &p->strings;
    const uint8_t **inputs[] = {
        &p->from,           &p->a.data,
        &p->b.data,         &p->c.data,
        &strings->validity, &strings->index_validity,
        &strings->views,    &strings->indices.data,
        &strings->bytes,    &strings->offsets.data,
    };
    for (size_t i = 0; i < BG_COUNT_OF(inputs); i++)
        *inputs[i] = bg_kernel_address(device, *inputs[i]);
    p->to = bg_kernel_address(device, p->to);
    p->rows = bg_kernel_address(device, p->rows);
    p->places = bg_kernel_address(device, p->places);
}

static void launch(bg_device *device, bg_queue *queue, bg_conversion p, unsigned long long *fault)
{
    uint64_t table_size = p.strings.views ? p.strings.size * 2 * sizeof(uint64_t) : 0;
    uint8_t *scratch = bg_queue_scratch(queue, sizeof *fault + table_size);
    if (!scratch)
        return;
    bg_queue_fill(queue, scratch, 0xff, sizeof *fault);
    p.fault = bg_kernel_address(device, scratch);
    if (table_size) {
        bg_queue_upload(queue, scratch + sizeof *fault, p.strings.buffers, table_size);
        p.strings.buffers = (const uint64_t *)(p.fault + 1);
    }
    use_kernel_addresses(device, &p);
    uint64_t blocks = bg_min((p.count + THREADS - 1) / THREADS,
                             bg_queue_multiprocessors(queue) * BLOCKS_A_MULTIPROCESSOR);
    bg_grid grid = {.blocks = (uint32_t)blocks, .threads = THREADS};
    bg_queue_launch(queue, &kernel, grid, &p, sizeof p);
    bg_queue_download(queue, fault, scratch, sizeof *fault);
}

barge_status bg_convert(bg_device *device, const bg_conversion *conversion, bg_flawed_item *fault,
                        barge_error *err)
{
    unsigned long long found = BG_NO_FAULT;
    if (bg_is_host(device)) {
        bg_conversion p = *conversion;
        p.fault = &found;
        run_on_host(&p);
    } else if (conversion->count) {
        BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
        BG_TRY(bg_queue_acquire(device, &queue, err));
        launch(device, queue, *conversion, &found);
        BG_TRY(bg_queue_finish(queue, err));
    }
    BG_ASSERT(fault || found == BG_NO_FAULT);
    if (fault)
        *fault = found == BG_NO_FAULT ? (bg_flawed_item){0}
                                      : (bg_flawed_item){.flaw = found & ((1 << BG_FLAW_BITS) - 1),
                                                         .item = found >> BG_FLAW_BITS};
    return BARGE_OK;
}

barge_status bg_zeros(bg_device *device, uint64_t size, bg_pooled **block, barge_error *err)
{
    BG_TRY(bg_pooled_create(device, size, 1, block, err));
    BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
    BG_TRY(bg_queue_acquire(device, &queue, err));
    bg_queue_fill(queue, (*block)->data, 0, size);
    return bg_queue_finish(queue, err);
}

barge_status bg_bits_to_bytes(bg_device *device, const uint8_t *bits, uint64_t count,
                              bg_pooled **block, barge_error *err)
{
    bg_conversion step = {.step = BG_STEP_BITS_TO_BYTES, .count = (count + 7) / 8, .from = bits};
    BG_TRY(bg_pooled_create(device, step.count, 8, block, err));
    step.to = (*block)->data;
    return bg_convert(device, &step, NULL, err);
}

barge_status bg_bytes_to_bits(bg_device *device, const uint8_t *bytes, uint64_t count,
                              bg_pooled **block, barge_error *err)
{
    uint64_t size = bg_aligned((count + 7) / 8, BG_ALIGNMENT);
    BG_TRY(bg_pooled_create(device, size, 1, block, err));
    bg_conversion step = {.step = BG_STEP_BYTES_TO_BITS,
                          .count = size,
                          .limit = count,
                          .from = bytes,
                          .to = (*block)->data};
    return bg_convert(device, &step, NULL, err);
}
