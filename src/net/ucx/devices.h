/* The network interfaces and RDMA ports that UCX is given. Any thread; it reads /sys. */
#ifndef BG_NET_UCX_DEVICES_H
#define BG_NET_UCX_DEVICES_H

#include "base/status.h"

#include <sys/socket.h>

#define BG_RDMA_FOLDER "/sys/class/infiniband"

/* UCX aborts on a list of more names. */
#define BG_MAX_UCX_DEVICES 64
#define BG_DEVICE_NAME_SIZE 72

typedef struct bg_ucx_devices {
    char list[BG_MAX_UCX_DEVICES * BG_DEVICE_NAME_SIZE]; /* as UCX_NET_DEVICES */
    size_t num_interfaces, num_rdma_ports;
    /* Static text if the node has RDMA ports and the list has no active one; else, or on loopback,
     * "". */
    const char *why_no_rdma;
} bg_ucx_devices;

/* Fills the caller's `chosen`. `wanted` is the setting ucx_devices, or "" for the interfaces of
 * `listen` and the active ports below `rdma_folder`. */
barge_status bg_ucx_devices_choose(const struct sockaddr_storage *listen, const char *wanted,
                                   const char *rdma_folder, bg_ucx_devices *chosen,
                                   barge_error *err);

/* How many ports below `rdma_folder` are active, and of a kind that Barge uses. */
size_t bg_count_rdma_ports(const char *rdma_folder);

#endif
