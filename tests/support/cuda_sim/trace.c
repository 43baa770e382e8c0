/* What a test can see of another process's driver calls. With CUDA_SIM_TRACE=PATH, each process
 * appends "PID EVENT BYTES" to that file for:
 *
 *   export                  an IPC handle is made
 *   open, close             an IPC handle is mapped or unmapped, and not merely counted
 *   free                    cuMemAlloc's memory is freed
 *   peer_read, peer_write   a device-to-device copy from or to a daemon's memory, by another
 *   host_copy               a copy between the host and a device
 *   late_work               queued work runs in spite of CUDA_SIM_LAGS_IF_EXISTS
 *   stall                   a registration begins to wait for CUDA_SIM_STALLS_IF_EXISTS
 *   host_register           host memory is pinned by cuMemHostRegister */
#include "tests/support/cuda_sim/sim.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

void sim_trace(const char *event, uint64_t bytes)
{
    const char *path = getenv("CUDA_SIM_TRACE");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd < 0)
        return;
    dprintf(fd, "%d %s %" PRIu64 "\n", getpid(), event, bytes);
    close(fd);
}
