/* Keeps and logs why a peer's tables take a slower path than they might. */
#include "base/log.h"
#include "base/text.h"
#include "net/ucx/carrier.h"

#include <stdio.h>

#define WARNING_INTERVAL (60 * BG_SECOND)

static const struct {
    const char *event, *effect;
} kinds[BG_NUM_FALLBACKS] = {
    [BG_FALLBACK_UCX] = {.event = "ucx_unusable", .effect = "go over the control link"},
    [BG_FALLBACK_RDMA] = {.event = "rdma_unusable", .effect = "cannot take RDMA"},
    [BG_FALLBACK_CUDA_IPC] = {.event = "cuda_ipc_unusable", .effect = "cannot take cuda_ipc"},
    [BG_FALLBACK_GPU_DIRECT] = {.event = "gpudirect_unusable",
                                .effect = "cannot take GPUDirect RDMA"},
    [BG_FALLBACK_SHARED_MEMORY] = {.event = "shared_memory_unusable",
                                   .effect = "cannot take shared memory"},
};

void bg_fallback_note(bg_carrier *carrier, bg_fallback_kind kind, const char *why)
{
    struct bg_fallback *fallback = &carrier->history->fallbacks[kind];
    snprintf(fallback->cause, sizeof fallback->cause, "%.500s", why);
    if (!why[0] || bg_now() < fallback->next_warning)
        return;
    fallback->next_warning = bg_after(WARNING_INTERVAL);
    bg_log(BG_LOG_WARN, kinds[kind].event, "tables of %s %s: %s",
           bg_quote(carrier->peer->name).text, kinds[kind].effect, why);
}

const char *bg_fallback_cause(const bg_ucx_history *history)
{
    for (int kind = 0; kind < BG_NUM_FALLBACKS; kind++)
        if (history->fallbacks[kind].cause[0])
            return history->fallbacks[kind].cause;
    return "";
}
