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

DEVICE_TEST(a_scan_uses_shuffles_barriers_and_much_shared_memory)
{
    need_the_simulator(device);
    enum { THREADS = 256, ITEMS = 2 * THREADS };
    uint32_t items[ITEMS], sums[ITEMS];
    for (uint32_t i = 0; i < ITEMS; i++) {
        items[i] = i * i;
        sums[i] = (i % THREADS ? sums[i - 1] : 0) + items[i];
    }
    void *memory = test_upload(device, items, sizeof items);
    bg_grid grid = {ITEMS / THREADS, THREADS, 64 << 10};
    assert_ok(launch(device, &scan, grid, (probe_parameters){memory}, &err));
    assert_true(faults_on_the_host(memory));
    assert_device_memory_equal(device, memory, sums, sizeof sums);
    bg_pool_free(device, memory);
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

#define NUM_MISTAKES 7

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static void ruin_the_context(bg_device *device, const child_brief *brief)
{
    bg_mapping slab = {0}, read_only = {0};
    bg_share share = {0};
    assert_ok(bg_slab_create(device, 1, BG_SHARE_DESCRIPTOR, &slab, &share, &err));
    assert_ok(bg_share_open(device, &share, false, &read_only, &err));
    barge_set_pool_limit(0);
    uint8_t *memory = test_device_alloc(device, 264);
    static _Alignas(16) uint8_t pageable[16];
    const struct {
        const bg_kernel *kernel;
        bg_grid grid;
        probe_parameters probe;
        const char *error;
    } mistakes[NUM_MISTAKES] =
        {
            {&store, {1, 1}, {memory + 256}, "ILLEGAL_ADDRESS"},
            {&store, {1, 1}, {read_only.base}, "ILLEGAL_ADDRESS"},
            {&store, {1, 1}, {pageable}, "ILLEGAL_ADDRESS"},
            {&store, {1, 1}, {memory + 4}, "MISALIGNED_ADDRESS"},
            {&scan, {1, 64, 4}, {memory}, "ILLEGAL_ADDRESS"},
            {&scan, {1, 64, 8}, {memory, .omits_barrier = true}, "LAUNCH_FAILED"},
            {&deadlock, {1, 2}, {NULL}, "LAUNCH_FAILED"},
        },
      *mistake = &mistakes[brief->number];
    assert_ok(launch(device, &store, (bg_grid){1, 1}, (probe_parameters){memory + 240}, &err));
    assert_ok(launch(device, &scan, (bg_grid){1, 64, 8}, (probe_parameters){memory}, &err));
    assert_false(bg_device_has_failed(NULL));

    const char *error = mistake->error;
    assert_fails(launch(device, mistake->kernel, mistake->grid, mistake->probe, &err),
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
    for (uint64_t each = 0; each < NUM_MISTAKES; each++)
        run_in_new_process(ruin_the_context, device, NULL, each);
}

int main(int argc, char **argv)
{
    act_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_scan_uses_shuffles_barriers_and_much_shared_memory, "cuda"),
        ON_DEVICE(lanes_vote_under_their_masks, "cuda"),
        ON_DEVICE(launch_bounds_hold, "cuda"),
        ON_DEVICE(a_kernels_mistake_is_fatal_and_still_releases, "cuda"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
