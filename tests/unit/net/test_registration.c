/* What registering a slab makes UCX's CUDA modules ask of the driver, as the simulator traces it.
 */
#include "net/ucx/ucx.h"
#include "tests/support/devices.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char trace[] = "/tmp/barge-trace-XXXXXX";

static int count_traced(const char *wanted)
{
    FILE *file = fopen(trace, "re");
    assert_non_null(file);
    int count = 0;
    for (char event[32]; fscanf(file, "%*s %31s %*s", event) == 1;)
        count += strcmp(event, wanted) == 0;
    fclose(file);
    return count;
}

/* UCX's modules take the libraries that are already loaded under the names that they need. */
static bg_ucx *open_ucx_on(bg_device *gpu)
{
    if (!test_device_is_simulated(gpu))
        skip();
    const char *driver = getenv("BARGE_CUDA_DRIVER");
    char nvml[4096];
    snprintf(nvml, sizeof nvml, "%.*s/libnvidia-ml.so.1", (int)(strrchr(driver, '/') - driver),
             driver);
    assert_non_null(dlopen(nvml, RTLD_NOW));
    struct sockaddr_storage loopback = {.ss_family = AF_INET};
    ((struct sockaddr_in *)&loopback)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    bg_ucx *ucx = NULL;
    assert_ok(bg_ucx_open(&(bg_ucx_options){loopback, "", ""}, &ucx, &err));
    assert_ok(bg_device_bind_thread(gpu, &err));
    if (!bg_ucx_can_cuda_ipc(ucx, &(bg_mapping){gpu, .sharing = BG_SHARE_IPC})) {
        bg_ucx_close(ucx);
        skip(); /* this UCX was built without CUDA */
    }
    return ucx;
}

/* How often registering a new slab on `device` leaves `event` in the trace. */
static int traced_by_registering(bg_device *gpu, bg_device *device, const char *event)
{
    bg_ucx *ucx = open_ucx_on(gpu);
    bg_mapping slab;
    bg_share share;
    assert_ok(bg_slab_create(device, BG_SLAB_STEP, BG_SHARE_IPC, &slab, &share, &err));
    int before = count_traced(event);
    ucp_mem_h handle = bg_ucx_register(ucx, &slab);
    assert_non_null(handle);
    assert_ptr_equal(bg_ucx_register(ucx, &slab), handle);
    int count = count_traced(event) - before;
    bg_ucx_forget(ucx, &slab);
    bg_slab_destroy(&slab, &share, true);
    bg_ucx_close(ucx);
    return count;
}

DEVICE_TEST(a_host_slab_is_not_pinned_through_cuda)
{
    assert_int_equal(traced_by_registering(device, bg_host(), "host_register"), 0);
}

DEVICE_TEST(a_gpu_slab_has_its_key_before_threads_share_it)
{
    assert_int_equal(traced_by_registering(device, device, "export"), 1);
}

int main(void)
{
    int fd = mkstemp(trace);
    if (fd < 0)
        return 1;
    close(fd);
    setenv("CUDA_SIM_TRACE", trace, 1);
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_host_slab_is_not_pinned_through_cuda, "cuda"),
        ON_DEVICE(a_gpu_slab_has_its_key_before_threads_share_it, "cuda"),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(trace);
    return failures;
}
