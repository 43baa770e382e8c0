#include "tests/unit/pack/packing.h"

#include "pack/planner.h"

/* The least alignment that a target may have. */
#define GUARD 16

static barge_status run_guarded(bg_plan *plan, bg_device *target, barge_table **packed,
                                barge_error *result)
{
    uint64_t size = bg_plan_size(plan), whole = size + GUARD + GUARD;
    uint8_t *rubbish = memset(bg_alloc(whole, 1), 0xa5, whole);
    uint8_t *memory = test_upload(target, rubbish, whole);
    bg_writer bytes = {0};
    barge_status status = bg_plan_run(plan, target, memory + GUARD, &bytes, result);
    assert_device_memory_equal(target, memory, rubbish, GUARD);
    assert_device_memory_equal(target, memory + GUARD + size, rubbish, GUARD);
    if (status == BARGE_OK) {
        uint8_t *copy = test_download(target, memory + GUARD, size);
        bg_storage storage = {bg_host(), copy, size, false, free, copy};
        assert_ok(bg_table_create(bg_written(&bytes), &storage, packed, &err));
        if (!bg_is_host(target))
            assert_int_equal(
                bg_validate_content(&(*packed)->manifest, target, memory + GUARD, NULL),
                bg_validate_content(&(*packed)->manifest, bg_host(), copy, NULL));
    }
    bg_writer_free(&bytes);
    bg_pool_free(target, memory);
    free(rubbish);
    return status;
}

barge_status try_packing(const bg_source *source, bg_device *target, barge_table **packed,
                         barge_error *err)
{
    bg_plan *plan;
    BG_TRY(bg_plan_create(source, &plan, err));
    /* Small tables then take many windows on their way to another device. */
    plan->window_size = 1 + plan->size / 7 % 1000;
    barge_status status = run_guarded(plan, target, packed, err);
    bg_plan_free(plan);
    return status;
}

void assert_same_bytes(const barge_table *a, const barge_table *b)
{
    assert_true(bg_bytes_equal(a->manifest.bytes, b->manifest.bytes));
    assert_memory_equal(a->storage.data, b->storage.data, a->manifest.buffer_size);
}

/* After each step, the bytes that it calls final are. */
static void assert_packs_in_steps(const bg_source *source, const barge_table *packed)
{
    bg_plan *plan;
    assert_ok(bg_plan_create(source, &plan, &err));
    uint64_t size = bg_plan_size(plan), final = 0;
    uint8_t *buffer = memset(bg_alloc(size + 1, 1), 0xa5, size);
    BG_SCOPED(bg_writer_free) bg_writer manifest = {0};
    assert_ok(bg_plan_begin(plan, buffer, &manifest, &err));
    assert_true(bg_bytes_equal(bg_written(&manifest), packed->manifest.bytes));
    while (final < size) {
        final = bg_plan_step(plan, buffer, 1 + size / 7);
        assert_int_equal(memcmp(buffer, packed->storage.data, final), 0);
    }
    free(buffer);
    bg_plan_free(plan);
}

barge_table *pack_checked(const test_table *host, bg_device *device)
{
    barge_table *packed = NULL, *other = NULL;
    assert_ok(try_packing(&host->source, bg_host(), &packed, &err));
    assert_well_packed(&packed->manifest, bg_host(), packed->storage.data);
    assert_same_rows(test_rows_of_source(&host->source), test_rows_of_table(packed));
    assert_packs_in_steps(&host->source, packed);
    if (!bg_is_host(device)) {
        test_table there = test_table_on(host, device);
        assert_ok(try_packing(&there.source, device, &other, &err));
        assert_same_bytes(packed, other);
        barge_table_release(other);
        test_table_free(&there);
    }
    return packed;
}

void assert_packs_to(test_table *host, bg_device *device, const char *rows)
{
    barge_table *packed = pack_checked(host, device);
    assert_same_rows(bg_duplicate_text(rows), test_rows_of_table(packed));
    barge_table_release(packed);
    test_table_free(host);
}

void assert_refused(test_table *host, bg_device *device, const char *words)
{
    test_table there = test_table_on(host, device);
    barge_table *packed;
    assert_fails(
        try_packing(bg_is_host(device) ? &host->source : &there.source, device, &packed, &err),
        BARGE_INVALID_INPUT, words);
    test_table_free(&there);
    test_table_free(host);
}
