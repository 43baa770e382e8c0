#include "tests/support/devices.h"

#include "base/memory.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

/* Each allocation on the test device holds a descriptor. */
__attribute__((constructor)) static void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static const char *cuda_name = "cuda-absent";

/* Before anything loads the driver, which happens only once. Without the pool each allocation has
 * its exact size, so that the simulator, or compute-sanitizer, sees an overrun. */
__attribute__((constructor)) static void simulate_an_absent_gpu(void)
{
    const char *simulator = getenv("CUDA_SIM");
    bool has_gpu = access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
    bool simulates = simulator && *simulator && !has_gpu;
    if (has_gpu || simulates)
        cuda_name = has_gpu ? "cuda-gpu" : "cuda-simulator";
    if (simulates)
        setenv("BARGE_CUDA_DRIVER", simulator, 0);
    if (simulates || getenv("TEST_UNDER_SANITIZER"))
        barge_set_pool_limit(0);
}

const char *test_name_on(const char *test, const char *device_name, char name[TEST_NAME_SIZE])
{
    snprintf(name, TEST_NAME_SIZE, "%s on %s", test,
             strcmp(device_name, "cuda") == 0 ? cuda_name : device_name);
    return name;
}

bg_device *test_device_named(const char *name)
{
    barge_device id = {0};
    bg_device *device = NULL;
    assert_ok(barge_device_parse(name, &id, &err));
    if (id.type == BARGE_DEVICE_CUDA && id.id >= barge_gpu_count())
        skip();
    assert_ok(bg_device_open(id, &device, &err));
    return device;
}

bool test_device_is_simulated(const bg_device *device)
{
    return strstr(device->model, "simulator") != NULL;
}

bool test_device_is_slow(const bg_device *device)
{
    return test_device_is_simulated(device) || getenv("TEST_UNDER_SANITIZER");
}

void *test_device_alloc(bg_device *device, uint64_t size)
{
    void *memory = NULL;
    assert_ok(bg_pool_alloc(device, size, &memory, &err));
    return memory;
}

void *test_upload(bg_device *device, const void *bytes, uint64_t size)
{
    void *memory = test_device_alloc(device, size);
    assert_ok(bg_copy(device, memory, bg_host(), bytes, size, &err));
    return memory;
}

void *test_download(bg_device *device, const void *memory, uint64_t size)
{
    void *bytes = bg_alloc(size, 1);
    assert_ok(bg_copy(bg_host(), bytes, device, memory, size, &err));
    return bytes;
}

void assert_device_memory_equal(bg_device *device, const void *memory, const void *expected,
                                uint64_t size)
{
    uint8_t *bytes = test_download(device, memory, size);
    const uint8_t *wanted = expected;
    for (uint64_t i = 0; i < size; i++)
        if (bytes[i] != wanted[i])
            fail_msg("byte %zu of %zu is 0x%02x, not 0x%02x", (size_t)i, (size_t)size, bytes[i],
                     wanted[i]);
    free(bytes);
}
