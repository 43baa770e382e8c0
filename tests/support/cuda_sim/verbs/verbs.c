/* On a daemon's LD_PRELOAD, this adds the ways of a real NIC that the stand-ins lack. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef void *register_at(void *domain, void *memory, size_t size, uint64_t address, int access);

__attribute__((visibility("default"))) void *
ibv_reg_dmabuf_mr(void *domain, uint64_t offset, size_t size, uint64_t address, int fd, int access);

/* Registers the simulator's dma-buf, so that the device reads and writes GPU memory at its device
 * addresses, where the host faults. UCX learns that dma-buf is supported from the EBADF that a bad
 * descriptor gives. */
void *ibv_reg_dmabuf_mr(void *domain, uint64_t offset, size_t size, uint64_t address, int fd,
                        int access)
{
    uint8_t *memory;
    if (pread(fd, (void *)&memory, sizeof memory, 0) != sizeof memory)
        return NULL;
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    register_at *function = (register_at *)dlsym(verbs, "ibv_reg_mr_iova2");
    return function(domain, memory + offset, size, address, access);
}

typedef int8_t arm_worker(void *worker);

__attribute__((visibility("default"))) arm_worker ucp_worker_arm;

/* Verbs signals nothing for work that completes between a thread's last poll and its arming.
 * VERBS_SIM_ARMS_AFTER stretches that gap to so many microseconds. */
int8_t ucp_worker_arm(void *worker)
{
    const char *delay = getenv("VERBS_SIM_ARMS_AFTER");
    if (delay)
        usleep((useconds_t)strtoul(delay, NULL, 10));
    return ((arm_worker *)dlsym(RTLD_NEXT, "ucp_worker_arm"))(worker);
}

typedef int8_t unmap_memory(void *context, void *handle);

__attribute__((visibility("default"))) unmap_memory ucp_mem_unmap;

/* An unmap waits for any registration with a NIC, which can take seconds. If the file
 * VERBS_SIM_HOLDS_UNMAP exists, this adds its process id to it, and waits until it is gone. */
int8_t ucp_mem_unmap(void *context, void *handle)
{
    const char *path = getenv("VERBS_SIM_HOLDS_UNMAP");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (fd >= 0) {
        dprintf(fd, "%d\n", getpid());
        close(fd);
        while (access(path, F_OK) == 0)
            usleep(10000);
    }
    return ((unmap_memory *)dlsym(RTLD_NEXT, "ucp_mem_unmap"))(context, handle);
}
