/* How Barge sets UCX up. Any thread. */
#ifndef BG_NET_UCX_UCX_SETTINGS_H
#define BG_NET_UCX_UCX_SETTINGS_H

#include "net/ucx/devices.h"

#include <ucp/api/ucp.h>

#define BG_UCX_TERMS_SIZE 128

/* It borrows its strings. */
typedef struct bg_ucx_options {
    struct sockaddr_storage
        listen; /* whose interface has UCX's tcp ports, unless others are named */
    const char *transports; /* as UCX_TLS, or "" */
    const char *devices; /* as UCX_NET_DEVICES, or "" */
    uint16_t port_low, port_high; /* zeros: any port */
} bg_ucx_options;

/* The caller ends `*context` with ucp_cleanup. It blocks. */
barge_status bg_ucx_start_context(const bg_ucx_options *options, const bg_ucx_devices *devices,
                                  ucp_context_h *context, barge_error *err);

/* Writes the settings that must be equal at both ends of a connection. */
void bg_ucx_write_terms(char terms[BG_UCX_TERMS_SIZE]);

#endif
