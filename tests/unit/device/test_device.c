#include "base/checked.h"
#include "base/memory.h"
#include "device/queue.h"
#include "tests/support/devices.h"

#include <semaphore.h>

TEST(names_are_read_and_written)
{
    static const char *const good[][2] = {{"cpu", "cpu"},
                                          {"host", "cpu"},
                                          {"cuda", "cuda:0"},
                                          {"cuda:12", "cuda:12"},
                                          {"test:1", "test:1"}};
    static const char *const bad[] = {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"};
    barge_device device;
    char name[BARGE_DEVICE_NAME_SIZE];
    for (size_t i = 0; i < BG_COUNT_OF(good); i++) {
        assert_ok(barge_device_parse(good[i][0], &device, &err));
        assert_string_equal(barge_device_name(device, name), good[i][1]);
    }
    for (size_t i = 0; i < BG_COUNT_OF(bad); i++)
        assert_fails(barge_device_parse(bad[i], &device, &err), BARGE_INVALID_INPUT,
                     "not a device");
}

TEST(an_absent_device_is_an_error)
{
    bg_device *device;
    assert_fails(bg_device_open((barge_device){BARGE_DEVICE_CUDA, 999}, &device, &err),
                 BARGE_DEVICE_ERROR, "cuda:999 is not available");
    assert_fails(bg_device_open((barge_device){BARGE_DEVICE_TEST, -1}, &device, &err),
                 BARGE_DEVICE_ERROR, "test:-1");
    assert_fails(bg_device_open((barge_device){10, 0}, &device, &err), BARGE_UNSUPPORTED,
                 "type 10");
    assert_fails(bg_device_find((const uint8_t[BG_UUID_SIZE]){0xab, 1}, &device, &err),
                 BARGE_DEVICE_ERROR, "cannot see GPU-ab01");
}

DEVICE_TEST(a_device_is_found_by_its_uuid)
{
    bg_device *found = NULL;
    assert_ok(bg_device_find(device->uuid, &found, &err));
    assert_ptr_equal(found, device);
    assert_true(device->total_memory > 0);
}

DEVICE_TEST(bytes_cross_to_another_device_and_back)
{
    uint64_t seed = 1, count = 9 * BG_MIB / 8 + 1, size = count * 8;
    uint64_t *values = bg_alloc(count, 8);
    for (uint64_t i = 0; i < count; i++)
        values[i] = test_random(&seed);
    bg_device *other = test_device_named("test:1");
    void *first = test_upload(device, values, size), *second = test_device_alloc(other, size);
    void *third = test_device_alloc(device, size);
    assert_ok(bg_copy(other, second, device, first, size, &err));
    assert_ok(bg_copy(device, third, other, second, size, &err));
    assert_device_memory_equal(device, third, values, size);
    bg_pool_free(device, first);
    bg_pool_free(other, second);
    bg_pool_free(device, third);
    free(values);
}

DEVICE_TEST(a_queue_keeps_its_order)
{
    bg_queue *queue = NULL;
    assert_ok(bg_queue_acquire(device, &queue, &err));
    char *small = bg_queue_scratch(queue, 5), *large = bg_queue_scratch(queue, 4 * BG_MIB);
    char *result = bg_queue_mailbox(queue, 9);
    assert_true(((uintptr_t)small | (uintptr_t)large | (uintptr_t)result) % 16 == 0);
    bg_queue_upload(queue, small, "barge", 5);
    bg_queue_fill(queue, large, '.', 4 * BG_MIB);
    bg_queue_copy(queue, large + 2, device, small, 5);
    bg_queue_download(queue, result, large, 9);
    assert_ok(bg_queue_finish(queue, &err));
    assert_memory_equal(result, "..barge..", 9);
    bg_queue_release(queue);
}

DEVICE_TEST(a_queue_keeps_its_first_failure_and_recovers)
{
    bg_queue *queue = NULL;
    assert_ok(bg_queue_acquire(device, &queue, &err));
    assert_null(bg_queue_scratch(queue, UINT64_MAX));
    assert_null(bg_queue_mailbox(queue, 8));
    bg_queue_fill(queue, NULL, 0, 8);
    assert_fails(bg_queue_finish(queue, &err), BARGE_NO_SPACE, "no device holds");
    assert_non_null(bg_queue_scratch(queue, 0));
    assert_ok(bg_queue_finish(queue, &err));
    bg_queue_release(queue);
}

DEVICE_TEST(the_pool_aligns_every_size_and_refuses_too_much)
{
    for (uint64_t size = 0; size < 8 * BG_MIB; size = size * 3 + 1) {
        char *memory = test_device_alloc(device, size);
        assert_int_equal((uintptr_t)memory % BG_ALIGNMENT, 0);
        if (size)
            assert_ok(bg_copy(device, memory + size - 1, bg_host(), "x", 1, &err));
        bg_pool_free(device, memory);
    }
    void *memory;
    assert_fails(bg_pool_alloc(device, (uint64_t)1 << 58, &memory, &err), BARGE_NO_SPACE,
                 "allocating");
}

TEST(the_pool_keeps_what_its_limit_allows)
{
    bg_device *host = bg_host();
    barge_set_pool_limit(0);
    barge_set_pool_limit(6 * BG_MIB);
    char *older = test_device_alloc(host, 4 * BG_MIB), *newer = test_device_alloc(host, 4 * BG_MIB);
    *older = 1;
    *newer = 2;
    bg_pool_free(host, older);
    bg_pool_free(host, newer);
    char *kept = test_device_alloc(host, 4 * BG_MIB - 100);
    char *fresh = test_device_alloc(host, 4 * BG_MIB);
    assert_int_equal(*kept, 2);
    assert_int_equal(*fresh, 0);
    bg_pool_free(host, kept);
    bg_pool_free(host, fresh);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

DEVICE_TEST(every_wait_for_idleness_ends)
{
    static sem_t done;
    sem_init(&done, 0, 0);
    for (int i = 0; i < 100; i++)
        bg_device_when_idle(device, post, &done);
    for (int i = 0; i < 100; i++)
        assert_int_equal(sem_wait(&done), 0);
    assert_int_equal(sem_trywait(&done), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_read_and_written),
        cmocka_unit_test(an_absent_device_is_an_error),
        ON_EACH_DEVICE(a_device_is_found_by_its_uuid),
        ON_EACH_DEVICE(bytes_cross_to_another_device_and_back),
        ON_EACH_DEVICE(a_queue_keeps_its_order),
        ON_EACH_DEVICE(a_queue_keeps_its_first_failure_and_recovers),
        ON_EACH_DEVICE(the_pool_aligns_every_size_and_refuses_too_much),
        ON_EACH_DEVICE(every_wait_for_idleness_ends),
        cmocka_unit_test(the_pool_keeps_what_its_limit_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
