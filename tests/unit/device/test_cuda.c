/* What is peculiar to CUDA. These run on a GPU, or else on the simulator. */
#include "base/checked.h"
#include "tests/support/devices.h"
#include "tests/unit/device/child.h"

#ifdef BG_WITH_CUDA
#include "device/cuda/driver.h"
#include "device/queue.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

/* A call that only an application makes. */
#define DRIVER(name) ((__typeof__(name) *)dlsym(bg_cuda.library, #name))
#define assert_cuda(call) assert_int_equal(call, CUDA_SUCCESS)

static bool has_context(const bg_device *device)
{
    unsigned flags;
    int active = 0;
    assert_cuda(DRIVER(cuDevicePrimaryCtxGetState)(bg_cuda_handle(device), &flags, &active));
    return active;
}

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    assert_cuda(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

static void start_lazily(bg_device *device, const child_brief *brief)
{
    (void)brief;
    assert_true(barge_gpu_count() > 0);
    assert_ok(bg_stream_wait(device, BARGE_STREAM_NONE, &err));
    assert_false(has_context(device));
    test_upload(device, "x", 1);
    assert_true(has_context(device));
    assert_null(current_context());
    assert_ok(bg_device_bind_thread(device, &err));
    assert_non_null(current_context());
}

DEVICE_TEST(a_context_is_made_at_first_use_and_not_left_current)
{
    run_in_new_process(start_lazily, device, NULL, 0);
}

DEVICE_TEST(bytes_cross_between_gpus_and_the_callers_context_stays)
{
    bg_device *other = test_device_named("cuda:1");
    assert_ok(bg_device_bind_thread(other, &err));
    CUcontext before = current_context();
    void *from = test_upload(device, "across", 6), *to = test_device_alloc(other, 6);
    for (int round = 0; round < 2; round++)
        assert_ok(bg_copy(other, to, device, from, 6, &err));
    assert_device_memory_equal(other, to, "across", 6);
    const uint8_t *base;
    bg_share share;
    assert_fails(bg_share_export(other, from, &base, &share, &err), BARGE_UNSUPPORTED,
                 "on cuda:0, not cuda:1");
    assert_ptr_equal(current_context(), before);
    bg_pool_free(device, from);
    bg_pool_free(other, to);
}

static void dawdle(void *finished)
{
    usleep(20000);
    *(atomic_bool *)finished = true;
}

static CUstream new_stream(bg_device *device)
{
    CUstream stream = NULL;
    assert_ok(bg_device_bind_thread(device, &err));
    assert_cuda(bg_cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static void write_slowly(CUstream stream, void *memory, uint8_t byte, atomic_bool *finished)
{
    *finished = false;
    assert_cuda(DRIVER(cuLaunchHostFunc)(stream, dawdle, finished));
    assert_cuda(bg_cuda.cuMemsetD8Async((CUdeviceptr)memory, byte, 1, stream));
}

DEVICE_TEST(a_producers_running_work_is_waited_for_on_every_kind_of_stream)
{
    static atomic_bool finished;
    CUstream own = new_stream(device);
    void *memory = test_upload(device, "-", 1);
    const barge_stream streams[] = {0, BARGE_STREAM_LEGACY, BARGE_STREAM_PER_THREAD,
                                    (barge_stream)own};
    for (size_t i = 0; i < BG_COUNT_OF(streams); i++) {
        write_slowly((CUstream)streams[i], memory, (uint8_t)i, &finished);
        assert_ok(bg_stream_wait(device, streams[i], &err));
        assert_device_memory_equal(device, memory, &(uint8_t){(uint8_t)i}, 1);
    }
    CUevent event = NULL;
    assert_cuda(bg_cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    write_slowly(own, memory, 'e', &finished);
    assert_cuda(DRIVER(cuEventRecord)(event, own));
    assert_ok(bg_event_wait(device, &event, &err));
    assert_device_memory_equal(device, memory, "e", 1);
    assert_cuda(bg_cuda.cuEventDestroy(event));
    bg_pool_free(device, memory);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

DEVICE_TEST(a_release_waits_for_work_on_any_stream)
{
    static atomic_bool finished;
    static sem_t released;
    sem_init(&released, 0, 0);
    const barge_stream streams[] = {BARGE_STREAM_LEGACY, BARGE_STREAM_PER_THREAD,
                                    (barge_stream)new_stream(device)};
    void *memory = test_device_alloc(device, 1);
    __typeof__(bg_cuda.cuCtxRecordEvent) record = bg_cuda.cuCtxRecordEvent;
    for (size_t i = 0; i < 2 * BG_COUNT_OF(streams); i++) {
        bg_cuda.cuCtxRecordEvent = i % 2 ? record : NULL; /* as on an older driver */
        write_slowly((CUstream)streams[i / 2], memory, 0, &finished);
        bg_device_when_idle(device, post, &released);
        assert_int_equal(sem_wait(&released), 0);
        assert_true(finished);
    }
    bg_pool_free(device, memory);
}

DEVICE_TEST(stream_ordered_memory_is_copied_but_not_exported)
{
    CUstream stream = new_stream(device);
    CUdeviceptr address = 0;
    assert_cuda(DRIVER(cuMemAllocAsync)(&address, 256, stream));
    assert_cuda(bg_cuda.cuMemsetD8Async(address, 'a', 2, stream));
    assert_ok(bg_stream_wait(device, (barge_stream)stream, &err));
    const uint8_t *base;
    bg_share share;
    assert_fails(bg_share_export(device, bg_cuda_pointer(address), &base, &share, &err),
                 BARGE_UNSUPPORTED, "cannot be shared");
    assert_device_memory_equal(device, bg_cuda_pointer(address), "aa", 2);
    assert_cuda(bg_cuda.cuMemFree(address));
}

DEVICE_TEST(a_missing_kernel_is_named)
{
    static const bg_kernel kernel = {"no_such_kernel"};
    bg_queue *queue = NULL;
    assert_ok(bg_queue_acquire(device, &queue, &err));
    bg_queue_launch(queue, &kernel, (bg_grid){1, 1}, &(int){0}, sizeof(int));
    assert_fails(bg_queue_finish(queue, &err), BARGE_DEVICE_ERROR,
                 "no_such_kernel: this build has no such kernel");
    assert_false(bg_device_has_failed(NULL));
    bg_queue_release(queue);
}

static void set(void *flag)
{
    *(bool *)flag = true;
}

static void expect_refusal(void *device)
{
    barge_error err = {0};
    void *memory;
    bool released = false;
    bg_device_when_idle(device, set, &released);
    bool refused = bg_pool_alloc(device, 1, &memory, &err) == BARGE_DEVICE_ERROR;
    _exit(released && refused && strstr(err.message, "spawn") ? 0 : 1);
}

DEVICE_TEST(a_forked_child_is_told_why_it_has_no_gpu)
{
    barge_set_pool_limit(BG_MIB);
    bg_pool_free(device, test_device_alloc(device, 1));
    assert_int_equal(run_in_fork(expect_refusal, device), 0);
}

/* The toolkit's stub has the driver's real symbols, and answers every call with error 34. */
static void reach_the_stub(bg_device *host, const child_brief *brief)
{
    (void)host, (void)brief;
    bg_device *gpu;
    setenv("BARGE_CUDA_DRIVER", getenv("CUDA_STUB"), 1);
    assert_fails(bg_device_open((barge_device){BARGE_DEVICE_CUDA, 0}, &gpu, &err),
                 BARGE_DEVICE_ERROR, "cuInit");
    assert_int_equal(barge_gpu_count(), 0);
}

TEST(the_real_driver_has_every_symbol)
{
    const char *stub = getenv("CUDA_STUB");
    if (!stub || access(stub, R_OK) != 0)
        skip();
    run_in_new_process(reach_the_stub, bg_host(), NULL, 0);
}

int main(int argc, char **argv)
{
    act_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_context_is_made_at_first_use_and_not_left_current, "cuda"),
        ON_DEVICE(bytes_cross_between_gpus_and_the_callers_context_stays, "cuda"),
        ON_DEVICE(a_producers_running_work_is_waited_for_on_every_kind_of_stream, "cuda"),
        ON_DEVICE(a_release_waits_for_work_on_any_stream, "cuda"),
        ON_DEVICE(stream_ordered_memory_is_copied_but_not_exported, "cuda"),
        ON_DEVICE(a_missing_kernel_is_named, "cuda"),
        ON_DEVICE(a_forked_child_is_told_why_it_has_no_gpu, "cuda"),
        cmocka_unit_test(the_real_driver_has_every_symbol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

TEST(a_host_only_build_says_so)
{
    bg_device *gpu;
    assert_fails(bg_device_open((barge_device){BARGE_DEVICE_CUDA, 0}, &gpu, &err),
                 BARGE_DEVICE_ERROR, "host-only");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_host_only_build_says_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#endif
