/* The CUDA simulator is of use only while it runs right kernels right, and shows wrong ones. */
#include "device/queue.h"
#include "tests/support/cuda_sim/probes.h"
#include "tests/support/devices.h"
#include "tests/unit/device/child.h"

#include <semaphore.h>
#include <stdlib.h>

static const bg_kernel scan = {"probe_scan"}, votes = {"probe_votes"}, store = {"probe_store"},
                       deadlock = {"probe_deadlock"};

static void need_the_simulator(const bg_device *device)
{
    if (!test_device_is_simulated(device))
        skip();
}

static barge_status launch(bg_device *device, const bg_kernel *kernel, bg_grid grid,
                           probe_parameters probe, barge_error *err)
{
    bg_queue *queue;
    BG_TRY(bg_queue_acquire(device, &queue, err));
    bg_queue_launch(queue, kernel, grid, &probe, sizeof probe);
    barge_status status = bg_queue_finish(queue, err);
    bg_queue_release(queue);
    return status;
}

static int count_wrong_sums(bg_device *device, bool omits_barrier)
{
    enum { THREADS = 256, ITEMS = 2 * THREADS };
    uint32_t items[ITEMS], sum = 0;
    for (uint32_t i = 0; i < ITEMS; i++)
        items[i] = i * i;
    void *memory = test_upload(device, items, sizeof items);
    bg_grid grid = {ITEMS / THREADS, THREADS, 64 << 10};
    assert_ok(launch(device, &scan, grid, (probe_parameters){memory, omits_barrier}, &err));
    assert_true(faults_on_the_host(memory));
    uint32_t *sums = test_download(device, memory, sizeof items);
    int wrong = 0;
    for (int i = 0; i < ITEMS; i++) {
        sum = (i % THREADS ? sum : 0) + items[i];
        wrong += sums[i] != sum;
    }
    free(sums);
    bg_pool_free(device, memory);
    return wrong;
}

DEVICE_TEST(a_scan_is_right_only_with_its_barrier)
{
    need_the_simulator(device);
    assert_int_equal(count_wrong_sums(device, false), 0);
    assert_true(count_wrong_sums(device, true) > 0);
}

DEVICE_TEST(lanes_vote_under_their_masks)
{
    need_the_simulator(device);
    uint32_t expected[16][4];
    for (unsigned i = 0; i < 16; i++)
        memcpy(expected[i], (uint32_t[]){0x1f, 0xffu << i / 4 * 8, 256, 6}, sizeof expected[i]);
    void *memory = test_device_alloc(device, sizeof expected);
    assert_ok(launch(device, &votes, (bg_grid){1, 32}, (probe_parameters){memory}, &err));
    assert_device_memory_equal(device, memory, expected, sizeof expected);
    bg_pool_free(device, memory);
}

DEVICE_TEST(launch_bounds_hold)
{
    need_the_simulator(device);
    assert_fails(launch(device, &scan, (bg_grid){1, 512}, (probe_parameters){0}, &err),
                 BARGE_DEVICE_ERROR, "INVALID_VALUE");
}

typedef enum mistake { OVERRUN, MISALIGNED, READ_ONLY, DEADLOCK, MISTAKES } mistake;

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static void ruin_the_context(bg_device *device, const child_brief *brief)
{
    static const char *const errors[] = {"ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "ILLEGAL_ADDRESS",
                                         "LAUNCH_FAILED"};
    bg_mapping slab = {0}, read_only = {0};
    bg_share share = {0};
    assert_ok(bg_slab_create(device, 1, BG_SHARE_DESCRIPTOR, &slab, &share, &err));
    assert_ok(bg_share_open(device, &share, false, &read_only, &err));
    uint8_t *memory = test_device_alloc(device, 256);
    void *const targets[] = {memory + 256, memory + 4, read_only.base, NULL};
    assert_ok(launch(device, &store, (bg_grid){1, 1}, (probe_parameters){memory + 240}, &err));
    assert_false(bg_device_has_failed(NULL));

    const char *error = errors[brief->number];
    assert_fails(launch(device, brief->number == DEADLOCK ? &deadlock : &store, (bg_grid){1, 2},
                        (probe_parameters){targets[brief->number]}, &err),
                 BARGE_DEVICE_ERROR, error);
    barge_error cause = {0};
    assert_true(bg_device_has_failed(&cause));
    assert_non_null(strstr(cause.message, error));
    assert_fails(bg_copy(device, memory, bg_host(), "x", 1, &err), BARGE_DEVICE_ERROR, error);

    static sem_t released;
    sem_init(&released, 0, 0);
    bg_device_when_idle(device, post, &released);
    assert_int_equal(sem_wait(&released), 0);
}

DEVICE_TEST(a_kernels_mistake_is_fatal_and_still_releases)
{
    need_the_simulator(device);
#ifdef __SANITIZE_THREAD__ /* which cannot follow a jump out of a signal handler */
    skip();
#endif
    for (mistake each = 0; each < MISTAKES; each++)
        run_in_new_process(ruin_the_context, device, NULL, each);
}

int main(int argc, char **argv)
{
    act_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_scan_is_right_only_with_its_barrier, "cuda"),
        ON_DEVICE(lanes_vote_under_their_masks, "cuda"),
        ON_DEVICE(launch_bounds_hold, "cuda"),
        ON_DEVICE(a_kernels_mistake_is_fatal_and_still_releases, "cuda"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
