#include "daemon/session/service.h"

#include "base/details.h"

#define PEERS_TO_NAME 8

void bg_service_count_down(bg_service *service, size_t *under_way)
{
    --*under_way;
    if (bg_service_is_quiet(service))
        service->went_quiet(service);
}

barge_status bg_service_admit(const bg_service *service, barge_error *err)
{
    if (service->state != BG_SERVING)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE,
                       "the daemon %s is draining, and takes no new tables",
                       bg_quote(service->settings.name).text);
    return bg_store_admit(service->store, err);
}

bool bg_service_is_self(const bg_service *service, const char *node)
{
    return !*node || strcmp(node, service->settings.name) == 0;
}

barge_status bg_service_check_node(const bg_service *service, const char *node, barge_error *err)
{
    bg_peer_info info;
    if (bg_service_is_self(service, node) || bg_net_find_peer(service->net, node, &info))
        return BARGE_OK;
    size_t count = bg_net_num_peers(service->net);
    BG_SCOPED(bg_writer_free) bg_writer known = {0};
    bg_put_format(&known, "%s", count ? "its peers are " : "it has no peers");
    for (size_t i = 0; i < count && i < PEERS_TO_NAME; i++)
        bg_put_format(&known, "%s%s", i ? ", " : "",
                      bg_quote(bg_net_peer_at(service->net, i).name).text);
    bg_error_set(err, BARGE_PEER_UNAVAILABLE,
                 "the daemon %s knows no peer named %s: %s%s; add one with `peer NAME=HOST:PORT`",
                 bg_quote(service->settings.name).text, bg_quote(node).text, known.data,
                 count > PEERS_TO_NAME ? " and more" : "");
    return BG_CONCERNS(err, BARGE_PEER_UNAVAILABLE, .node = node);
}

barge_status bg_service_check_nodes(const bg_service *service, bg_text_list nodes, barge_error *err)
{
    for (uint32_t i = 0; i < nodes.count; i++)
        BG_TRY(bg_service_check_node(service, bg_get_text(&nodes.texts), err));
    return BARGE_OK;
}

bg_sharing bg_service_sharing(const bg_service *service, const bg_device *device, const char *peer,
                              bool avoid_ipc)
{
    bg_gpu_sharing choice = service->settings.gpu_sharing;
    if (bg_is_host(device) || avoid_ipc || choice == BG_GPU_SHARING_VMM)
        return BG_SHARE_DESCRIPTOR;
    /* UCX takes its CUDA IPC path only between two cudaMalloc buffers. */
    bg_peer_info info;
    bool is_neighbour = peer && service->net && !service->settings.encrypt &&
                        bg_net_find_peer(service->net, peer, &info) && info.is_same_host;
    return is_neighbour || choice == BG_GPU_SHARING_IPC ? BG_SHARE_IPC : BG_SHARE_DESCRIPTOR;
}
