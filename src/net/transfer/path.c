/* Chooses a body's path. UCX is given device memory only where it can move it without the host: it
 * would otherwise copy each segment on its own thread, slowly and silently. */
#include "base/text.h"
#include "net/transfer/inbox.h"

#include <stdio.h>

#define SHARED_MEMORY_CHUNK (512 * BG_KIB)
#define SOCKET_CHUNK (2 * BG_MIB)
#define RDMA_CHUNK (16 * BG_MIB)
#define CUDA_IPC_CHUNK (256 * BG_MIB)

static uint64_t chunk_size_for(const bg_incoming *incoming, const bg_ucx_lanes *lanes)
{
    if (!incoming->by_ucx)
        return BG_PEER_MAX_STAGED;
    if (lanes->is_shared_memory)
        return SHARED_MEMORY_CHUNK;
    if (incoming->is_staged)
        return BG_PEER_MAX_STAGED;
    return lanes->has_rdma_read ? RDMA_CHUNK : SOCKET_CHUNK;
}

static bool is_between_gpus_of_one_host(const bg_incoming *incoming)
{
    return incoming->receiving->carrier->peer->is_same_host &&
           incoming->source.memory == BG_MEMORY_DEVICE &&
           (incoming->source.can_cuda_ipc ||
            incoming->offer.header.device.type == BARGE_DEVICE_CUDA) &&
           incoming->place.slab->device->id.type == BARGE_DEVICE_CUDA;
}

/* Why cuda_ipc cannot carry a body between GPUs of one host: "" if it can, and NULL if that is not
 * known yet. */
static const char *hindrance_to_cuda_ipc(const bg_incoming *incoming, const bg_peer_end *to)
{
    bg_receiving *receiving = incoming->receiving;
    if (!receiving->carrier->channel.lanes.has_cuda_ipc)
        return "UCX has no cuda_ipc lane to it";
    if (!incoming->source.can_cuda_ipc || !to->can_cuda_ipc)
        return "the table is not in a cudaMalloc slab that UCX can register, at both ends";
    /* When an endpoint ends, UCX closes every slab of that peer, even those that a newer endpoint
     * uses. So the body waits until the older channel has gone. */
    if (receiving->carrier->history->num_channels > 1)
        return NULL;
    /* A sender without BG_PEER_OPENS_SLABS names no slab, so only UCX can open it. */
    if (!incoming->source.slab)
        return "";
    const barge_error *outcome =
        bg_import_open(receiving->carrier, incoming->source.slab, incoming->place.slab->device);
    return !outcome ? NULL : outcome->status == BARGE_OK ? "" : outcome->message;
}

/* Why a body with an end on a GPU cannot cross an RDMA channel directly, or "". */
static const char *hindrance_to_gpu_direct(const bg_incoming *incoming, const bg_peer_end *to)
{
    const bg_peer_end *from = &incoming->source;
    if (from->memory == BG_MEMORY_DEVICE && !from->can_rdma)
        return "its NICs cannot register its GPU memory, by dma-buf or by nvidia-peermem";
    if (to->memory == BG_MEMORY_DEVICE && !to->can_rdma)
        return "this node's NICs cannot register its GPU memory, by dma-buf or by nvidia-peermem";
    if (!incoming->receiving->carrier->channel.lanes.has_rdma_read)
        return "UCX has no lane that reads its memory, and would copy through the host";
    return "";
}

static bool has_end_on_gpu(const bg_incoming *incoming)
{
    return incoming->place.slab->device->id.type == BARGE_DEVICE_CUDA ||
           (incoming->source.memory == BG_MEMORY_DEVICE &&
            incoming->offer.header.device.type == BARGE_DEVICE_CUDA);
}

static bool can_go_by_rdma(const bg_incoming *incoming, const bg_peer_end *to)
{
    if (!incoming->receiving->carrier->channel.lanes.is_rdma ||
        incoming->source.memory == BG_MEMORY_FILE)
        return false;
    const char *hindrance = hindrance_to_gpu_direct(incoming, to);
    if (has_end_on_gpu(incoming))
        bg_fallback_note(incoming->receiving->carrier, BG_FALLBACK_GPU_DIRECT, hindrance);
    return !hindrance[0];
}

/* Either end can turn it off. A codec counts before `auto`, and the sender's before this end's. */
static bg_compression agree_on_compression(bg_compression sender, bg_compression receiver)
{
    return receiver == BG_COMPRESSION_OFF || sender == BG_COMPRESSION_AUTO ? receiver : sender;
}

static void set_path(bg_incoming *incoming, const bg_peer_end *to, bool by_ipc)
{
    const struct bg_carrier_channel *channel = &incoming->receiving->carrier->channel;
    const bg_ucx_lanes *lanes = &channel->lanes;
    const bg_peer_end *from = &incoming->source;
    bool from_host = from->memory == BG_MEMORY_HOST, to_host = to->memory == BG_MEMORY_HOST;
    bool by_rdma = !by_ipc && can_go_by_rdma(incoming, to);
    incoming->by_ucx = channel->state == BG_CHANNEL_READY;
    incoming->is_staged = !by_ipc && !by_rdma && !(from_host && to_host);
    const char *transport = by_ipc ? "cuda_ipc" : incoming->by_ucx ? lanes->host_transport : "tls";
    snprintf(incoming->path, sizeof incoming->path, "%s%s", transport,
             incoming->is_staged ? "+staged" : "");
    incoming->chunk_size = by_ipc ? CUDA_IPC_CHUNK : chunk_size_for(incoming, lanes);
    incoming->by_socket =
        !incoming->by_ucx || !(by_ipc || lanes->is_rdma || lanes->is_shared_memory);
    bool may_compress = incoming->by_socket && incoming->offer.header.size > BG_PEER_MAX_INLINE;
    incoming->compression = may_compress ? agree_on_compression(from->compression, to->compression)
                                         : BG_COMPRESSION_OFF;
}

barge_status bg_path_choose(bg_incoming *incoming, barge_error *err)
{
    const bg_receiving *receiving = incoming->receiving;
    bg_peer_end from = incoming->source,
                to = bg_carrier_end(receiving->carrier, incoming->place.slab);
    bool by_ipc = false;
    if (receiving->carrier->channel.state == BG_CHANNEL_READY &&
        is_between_gpus_of_one_host(incoming)) {
        const char *hindrance = hindrance_to_cuda_ipc(incoming, &to);
        if (!hindrance)
            return BARGE_OK;
        bg_fallback_note(receiving->carrier, BG_FALLBACK_CUDA_IPC, hindrance);
        by_ipc = !hindrance[0];
    }
    if (!by_ipc && receiving->carrier->channel.lanes.is_rdma &&
        bg_ucx_must_try_rdma(receiving->carrier->all->ucx, incoming->place.slab)) {
        bg_pull_register(incoming);
        return BARGE_OK;
    }
    set_path(incoming, &to, by_ipc);
    /* A table that has spilled to disk has no direct path on any machine. */
    if (incoming->is_staged && from.memory != BG_MEMORY_FILE &&
        (from.requires_direct || to.requires_direct))
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "require_gpu_direct is set on %s, and the only path is %s; `barge doctor` "
                       "says what is missing",
                       bg_quote(to.requires_direct ? receiving->link->self->name
                                                   : receiving->carrier->peer->name)
                           .text,
                       incoming->path);
    return BARGE_OK;
}
