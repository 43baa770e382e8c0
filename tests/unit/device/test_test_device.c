/* The test device is of use only while it shows mistakes. */
#include "device/queue.h"
#include "tests/support/devices.h"
#include "tests/unit/device/child.h"

#include <semaphore.h>
#include <unistd.h>

DEVICE_TEST(its_memory_faults_and_is_poisoned_each_time)
{
    for (int round = 0; round < 2; round++) {
        uint8_t *memory = test_device_alloc(device, 2);
        assert_true(faults_on_the_host(memory));
        assert_device_memory_equal(device, memory, (uint8_t[]){BG_TEST_POISON, BG_TEST_POISON}, 2);
        assert_ok(bg_copy(device, memory, bg_host(), "ab", 2, &err));
        bg_pool_free(device, memory);
    }
    assert_false(faults_on_the_host(&device));
}

DEVICE_TEST(a_copy_stays_within_one_allocation_of_one_device)
{
    char bytes[11] = "";
    void *memory = test_device_alloc(device, 10);
    assert_fails(bg_copy(device, memory, bg_host(), bytes, 11, &err), BARGE_DEVICE_ERROR,
                 "writing");
    assert_fails(bg_copy(bg_host(), bytes, test_device_named("test:1"), memory, 1, &err),
                 BARGE_DEVICE_ERROR, "reading");
    assert_true(faults_on_the_host(bg_kernel_address(device, bytes)));
    bg_pool_free(device, memory);
    assert_fails(bg_copy(bg_host(), bytes, device, memory, 1, &err), BARGE_DEVICE_ERROR, "reading");
}

typedef struct addition {
    const int *from;
    int *to, step;
} addition;

static void add(const void *parameters)
{
    const addition *job = parameters;
    *job->to = *job->from + job->step;
}

DEVICE_TEST(a_launch_keeps_its_parameters_and_runs_at_the_finish)
{
    static const bg_kernel kernel = {"add", add};
    int *input = test_upload(device, &(int){40}, sizeof(int));
    bg_queue *queue = NULL;
    assert_ok(bg_queue_acquire(device, &queue, &err));
    int *output = bg_queue_mailbox(queue, sizeof(int));
    *output = 0;
    addition job = {bg_kernel_address(device, input), output, 2};
    bg_queue_launch(queue, &kernel, (bg_grid){1, 1}, &job, sizeof job);
    job.step = 100;
    bg_queue_launch(queue, &kernel, (bg_grid){0, 1}, &job, sizeof job);
    assert_int_equal(*output, 0);
    assert_ok(bg_queue_finish(queue, &err));
    assert_int_equal(*output, 42);
    bg_queue_release(queue);
    bg_pool_free(device, input);
}

DEVICE_TEST(a_producers_write_lands_only_when_its_stream_is_waited_for)
{
    char *memory = test_upload(device, "---", 3);
    barge_stream event = 88;
    bg_test_device_write_later(device, BARGE_STREAM_LEGACY, memory, "a", 1);
    bg_test_device_write_later(device, 77, memory + 1, "b", 1);
    bg_test_device_write_later(device, event, memory + 2, "c", 1);
    assert_ok(bg_stream_wait(device, BARGE_STREAM_NONE, &err));
    assert_fails(bg_stream_wait(device, -2, &err), BARGE_INVALID_INPUT, "not a stream");
    assert_device_memory_equal(device, memory, "---", 3);
    assert_ok(bg_stream_wait(device, 77, &err));
    assert_device_memory_equal(device, memory, "-b-", 3);
    assert_ok(bg_stream_wait(device, 0, &err));
    assert_device_memory_equal(device, memory, "ab-", 3);
    assert_ok(bg_event_wait(device, &event, &err));
    assert_device_memory_equal(device, memory, "abc", 3);
    bg_pool_free(device, memory);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static void wait_until_idle(void *device)
{
    static sem_t done;
    sem_init(&done, 0, 0);
    bg_device_when_idle(device, post, &done);
    sem_wait(&done);
}

DEVICE_TEST(a_busy_device_holds_back_only_its_own_releases)
{
    static sem_t released;
    sem_init(&released, 0, 0);
    bg_test_device_set_busy(device, true);
    bg_device_when_idle(device, post, &released);
    for (int i = 0; i < 20; i++)
        wait_until_idle(test_device_named("test:1"));
    assert_int_equal(sem_trywait(&released), -1);
    bg_test_device_set_busy(device, false);
    assert_int_equal(sem_wait(&released), 0);
}

static void work_after_a_fork(void *device)
{
    void *memory = NULL;
    if (bg_pool_alloc(device, 1, &memory, NULL) != BARGE_OK ||
        bg_copy(device, memory, bg_host(), "x", 1, NULL) != BARGE_OK)
        _exit(1);
#ifndef __SANITIZE_THREAD__ /* which allows no new thread after a fork */
    wait_until_idle(device);
#endif
}

DEVICE_TEST(a_forked_child_goes_on_using_it)
{
    wait_until_idle(device);
    assert_int_equal(run_in_fork(work_after_a_fork, device), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(its_memory_faults_and_is_poisoned_each_time, "test:0"),
        ON_DEVICE(a_copy_stays_within_one_allocation_of_one_device, "test:0"),
        ON_DEVICE(a_launch_keeps_its_parameters_and_runs_at_the_finish, "test:0"),
        ON_DEVICE(a_producers_write_lands_only_when_its_stream_is_waited_for, "test:0"),
        ON_DEVICE(a_busy_device_holds_back_only_its_own_releases, "test:0"),
        ON_DEVICE(a_forked_child_goes_on_using_it, "test:0"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
