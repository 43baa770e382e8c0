/* How Barge sets UCX up. Any thread. */
#ifndef BG_NET_UCX_UCX_SETTINGS_H
#define BG_NET_UCX_UCX_SETTINGS_H

#include "net/ucx/devices.h"

#include <ucp/api/ucp.h>

/* If two ends differ in these, the receiver crashes or the connection fails. */
#define BG_UCX_SHARED_SETTINGS "TCP_TX_SEG_SIZE=256K TCP_RX_SEG_SIZE=256K MM_ERROR_HANDLING=y"

/* It borrows its strings. */
typedef struct bg_ucx_options {
    struct sockaddr_storage listen; /* UCX's TCP ports are on its interface, by default */
    const char *transports; /* as UCX_TLS, or "" */
    const char *devices; /* as UCX_NET_DEVICES, or "" */
    uint16_t port_low, port_high; /* zeros: any port */
} bg_ucx_options;

/* The caller ends `*context` with ucp_cleanup. It blocks. */
barge_status bg_ucx_start_context(const bg_ucx_options *options, const bg_ucx_devices *devices,
                                  ucp_context_h *context, barge_error *err);

#endif
