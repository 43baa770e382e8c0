/* What UCX has chosen, read from its own printed descriptions. Its queries name an endpoint's
 * transports, but not what each is used for. Any thread that may use the context or endpoint. */
#ifndef BG_NET_UCX_UCX_INFO_H
#define BG_NET_UCX_UCX_INFO_H

#include "base/bytes.h"

#include <ucp/api/ucp.h>

/* What a connected endpoint has to work with. */
typedef struct bg_ucx_lanes {
    char host_transport[20]; /* that carries host memory: "tcp", "sysv", "rc_mlx5" */
    bool is_shared_memory, is_rdma; /* of `host_transport` */
    /* The NIC reads the peer's memory. Without that, an RDMA transport sends fragments through
     * buffers in host memory. */
    bool has_rdma_read;
    bool has_cuda_ipc;
} bg_ucx_lanes;

bg_ucx_lanes bg_ucx_lanes_of(ucp_ep_h endpoint);
/* The same from the text of ucp_ep_print_info, which it only borrows. */
bg_ucx_lanes bg_ucx_lanes_parse(const char *text);

/* A bit for each of the context's memory domains that is an RDMA device. */
uint64_t bg_ucx_rdma_domains_of(ucp_context_h context);
/* The same from the text of ucp_context_print_info, which it only borrows. */
uint64_t bg_ucx_rdma_domains_parse(const char *text);

/* Whether a packed key's memory is registered with each of `domains`. False if there are none. */
bool bg_ucx_key_covers(bg_bytes packed, uint64_t domains);

#endif
