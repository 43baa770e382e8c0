/* How Barge sets UCX up. */
#include "base/text.h"
#include "net/link/address.h"
#include "net/ucx/ucx.h"

#include <stdio.h>

/* Settings are written NAME=VALUE, with a space between two. If two ends differ in these first
 * ones, the receiver crashes or the connection fails. */
#define SHARED_SETTINGS "TCP_TX_SEG_SIZE=256K TCP_RX_SEG_SIZE=256K MM_ERROR_HANDLING=y"

static const char own_settings[] =
    "TCP_TX_BUFS_GROW=2 TCP_RX_BUFS_GROW=2 TCP_CONN_NB=y "
    "TCP_USER_TIMEOUT=10s TCP_KEEPIDLE=2s TCP_KEEPINTVL=1s "
    /* Some settings name transports that may be absent. */
    "WARN_INVALID_CONFIG=n "
    /* These two caches learn of freed GPU memory through hooks that need the CUDA runtime. Without
     * it, one takes device pointers for host memory, and the other gives a new slab the handle of
     * an old one at the same address. Barge registers each slab itself, and names its type. */
    "MEMTYPE_CACHE=n RCACHE_ENABLE=n "
    /* The receiver reads. Nothing could stop a stalled sender that writes from doing so later, when
     * the memory holds another table. */
    "RNDV_SCHEME=get_zcopy";

/* UCX knows these names only where its CUDA module has loaded. */
static const char cuda_ipc_settings[] =
    /* Without NVLink, the receiver would not be allowed to read. */
    "CUDA_IPC_ENABLE_GET_ZCOPY=on "
    /* It would keep a peer's slabs open, and so allocated, after the peer has freed them. */
    "CUDA_IPC_CACHE=n";

/* Each worker pins these queues on each port, in buffers of 8 KiB. UCX's defaults suit one worker
 * for thousands of peers, and take 70 MiB. UCX knows the names only where it has verbs. */
static const char rdma_settings[] = "IB_RX_QUEUE_LEN=64 IB_RX_BUFS_GROW=40 IB_TX_BUFS_GROW=32";

const char *bg_ucx_terms(const bg_ucx *ucx)
{
    return ucx ? "1 " SHARED_SETTINGS : "";
}

static barge_status set(ucp_config_t *config, const char *name, const char *value, barge_error *err)
{
    ucs_status_t status = ucp_config_modify(config, name, value);
    if (status != UCS_OK)
        return bg_fail(err, BARGE_INVALID_INPUT, "UCX refuses %s=%s: %s", name,
                       bg_quote(value).text, ucs_status_string(status));
    return BARGE_OK;
}

static barge_status set_all(ucp_config_t *config, const char *list, barge_error *err)
{
    char name[32], value[32];
    for (int used; sscanf(list, " %31[^=]=%31s%n", name, value, &used) == 2; list += used)
        BG_TRY(set(config, name, value, err));
    return BARGE_OK;
}

static barge_status configure(ucp_config_t *config, const bg_ucx_options *options,
                              const bg_ucx_devices *devices, barge_error *err)
{
    BG_TRY(set_all(config, SHARED_SETTINGS, err));
    BG_TRY(set_all(config, own_settings, err));
    set_all(config, cuda_ipc_settings, NULL);
    set_all(config, rdma_settings, NULL);
    if (options->transports[0])
        BG_TRY(set(config, "TLS", options->transports, err));
    char range[16];
    snprintf(range, sizeof range, "%u-%u", options->port_low, options->port_high);
    BG_TRY(set(config, "TCP_PORT_RANGE", options->port_high ? range : "0", err));
    BG_TRY(
        set(config, "TCP_AF_PRIO", options->listen.ss_family == AF_INET ? "inet" : "inet6", err));
    if (!bg_is_wildcard(&options->listen) || options->devices[0])
        BG_TRY(set(config, "TCP_BRIDGE_ENABLE", "y", err));
    return set(config, "NET_DEVICES", devices->list, err);
}

barge_status bg_ucx_start_context(const bg_ucx_options *options, const bg_ucx_devices *devices,
                                  ucp_context_h *context, barge_error *err)
{
    ucp_config_t *config;
    ucs_status_t result = ucp_config_read(NULL, NULL, &config);
    if (result != UCS_OK)
        return bg_fail(err, BARGE_INVALID_INPUT, "UCX refuses its UCX_* variables: %s",
                       ucs_status_string(result));
    ucp_params_t parameters = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1,
    };
    barge_status status = configure(config, options, devices, err);
    if (status == BARGE_OK && (result = ucp_init(&parameters, config, context)) != UCS_OK)
        status =
            bg_fail(err, BARGE_INVALID_INPUT, "UCX cannot start with ucx_transports = %s on %s: %s",
                    bg_quote(options->transports).text, bg_quote(devices->list).text,
                    ucs_status_string(result));
    ucp_config_release(config);
    return status;
}
