/* Running a cmocka test on each device, and moving bytes to and from one. A call here that fails
 * fails the test.
 *
 *   DEVICE_TEST(a_copy_arrives) { void *there = test_upload(device, "abc", 3); ... }
 *   const struct CMUnitTest tests[] = {ON_EACH_DEVICE(a_copy_arrives)};
 *
 * "cuda" is the first GPU, or else the simulator, whose path `make` puts in CUDA_SIM. Without
 * either, that test is skipped. Its name ends in cuda-gpu, cuda-simulator or cuda-absent. */
#ifndef TESTS_SUPPORT_DEVICES_H
#define TESTS_SUPPORT_DEVICES_H

#include "device/device.h"
#include "device/test_device.h"
#include "tests/support/check.h"

/* Defines a test whose body has `bg_device *device`. */
#define DEVICE_TEST(name) \
    static void name##_on(bg_device *device); \
    static void name(void **state) \
    { \
        name##_on(test_device_named(*state)); \
    } \
    static void name##_on(bg_device *device)

/* "TEST on DEVICE", which lasts as long as the enclosing block. */
#define TEST_NAME_SIZE 160
#define TEST_NAME_ON(test, device_name) test_name_on(#test, device_name, (char[TEST_NAME_SIZE]){0})
const char *test_name_on(const char *test, const char *device_name, char name[TEST_NAME_SIZE]);

/* Entries for an array of CMUnitTest inside a function. */
#define ON_DEVICE(test, device_name) \
    { \
        .name = TEST_NAME_ON(test, device_name), .test_func = (test), \
        .initial_state = (device_name) \
    }
#define ON_HOST_AND_TEST_DEVICE(test) ON_DEVICE(test, "cpu"), ON_DEVICE(test, "test:0")
#define ON_EACH_ACCELERATOR(test) ON_DEVICE(test, "test:0"), ON_DEVICE(test, "cuda")
#define ON_EACH_DEVICE(test) ON_DEVICE(test, "cpu"), ON_EACH_ACCELERATOR(test)

/* Skips the test if the name is that of a GPU which is absent. */
bg_device *test_device_named(const char *name);

bool test_device_is_simulated(const bg_device *device);
/* The simulator and compute-sanitizer run kernels slowly, so a test gives them less to do. */
bool test_device_is_slow(const bg_device *device);

/* Pool memory, which the caller gives to bg_pool_free. */
void *test_device_alloc(bg_device *device, uint64_t size);
void *test_upload(bg_device *device, const void *bytes, uint64_t size);
/* A copy on the heap, which the caller frees. */
void *test_download(bg_device *device, const void *memory, uint64_t size);

void assert_device_memory_equal(bg_device *device, const void *memory, const void *expected,
                                uint64_t size);

#endif
