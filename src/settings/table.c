#include "settings/table.h"

#include "base/checked.h"

#define FIELD(field, type) \
    .name = #field, .kind = BG_SETTING_##type, .offset = offsetof(bg_settings, field)

const bg_setting bg_setting_table[] = {
    {FIELD(name, NAME), .fallback = "auto",
     .help = "What peers and clients call this daemon. The default is the host's name.",
     .section = "This node"},
    {FIELD(socket, PATH), .fallback = "auto",
     .help = "The Unix socket for clients. The default is barged.sock in $XDG_RUNTIME_DIR/barge, "
             "or else in /tmp/barge-UID."},
    {FIELD(socket_mode, MODE), .fallback = "0600",
     .help = "The socket's permissions, in octal. 0660 admits socket_group."},
    {FIELD(socket_group, TEXT), .fallback = "none", .help = "The group that owns the socket."},
    {FIELD(max_clients, COUNT), .fallback = "4096", .help = "The most clients connected at once.",
     .least = 1},

    {FIELD(listen, ADDRESS), .fallback = "127.0.0.1:7477",
     .help = "Where peers reach this daemon. UCX binds to the same interface. Port 0 takes a free "
             "port. Any address beyond loopback needs key_file.",
     .section = "Peers"},
    {.name = "peer",
     .kind = BG_SETTING_PEERS,
     .offset = offsetof(bg_settings, peers),
     .fallback = "none",
     .help = "Another daemon. Repeat the setting, or separate peers with commas. A daemon ignores "
             "its own name, so all nodes can share one list.",
     .reloads = true},
    {FIELD(peer_dir, PATH), .fallback = "none",
     .help = "A folder on a shared file system, in which daemons announce themselves and find "
             "each other."},
    {FIELD(key_file, PATH), .fallback = "auto",
     .help = "The cluster key, made by barge keygen. By default the daemon makes a key in the "
             "default socket's folder, which all of this user's daemons on the host share.",
     .reloads = true},
    {FIELD(encrypt, SWITCH), .fallback = "no",
     .help = "Carries tables over the TLS link and opens no UCX TCP port. Use it on networks and "
             "hosts that are not trusted."},
    {FIELD(require_gpu_direct, SWITCH), .fallback = "no",
     .help = "Fails the transfer of a GPU table that would be staged through host memory."},
    {FIELD(compression, CHOICE), .fallback = "auto",
     .help = "Compresses tables that cross TCP or TLS. auto does so while that is measured to save "
             "time. off at either end turns it off.",
     .choices = "auto|off|lz4|zstd"},
    {FIELD(ucx_transports, TEXT), .fallback = "auto",
     .help = "The transports that UCX may use, written as for UCX_TLS, such as tcp or rc,cuda."},
    {FIELD(ucx_devices, TEXT), .fallback = "auto",
     .help = "The network interfaces and RDMA ports that UCX may use, such as mlx5_0:1,mlx5_1:1. "
             "The default is $UCX_NET_DEVICES, or else the interface of listen and the active "
             "RDMA ports."},
    {FIELD(max_channels, COUNT), .fallback = "32",
     .help = "The most peers that have a UCX channel at once, each with a thread and pinned "
             "queues. More peers take turns. Lanes count too, and take less than half.",
     .least = 2},
    {FIELD(tcp_lanes, COUNT), .fallback = "auto",
     .help = "The connections, each with a thread, on which a peer's large tables come over TCP or "
             "TLS. The default is 3, or 4 with 16 cores or more.",
     .least = 1},
    {.name = "ucx_ports",
     .kind = BG_SETTING_PORTS,
     .offset = offsetof(bg_settings, ucx_port_low),
     .fallback = "auto",
     .help = "The TCP ports that UCX may listen on, for a firewall. Allow at least one for each "
             "of max_channels."},
    {FIELD(peer_timeout, TIME), .fallback = "10s",
     .help = "The silence after which a peer counts as down.", .least = 10 * BG_MILLISECOND},

    {FIELD(host_memory, SIZE), .fallback = "auto",
     .help = "The cap on tables in host memory. The default is a quarter of the machine's memory, "
             "or of the cgroup's limit if that is lower.",
     .least = BG_MIB, .section = "Memory"},
    {FIELD(gpu_memory, SIZE), .fallback = "auto",
     .help = "The cap on tables on each GPU. The default is half of that GPU's memory.",
     .least = BG_MIB},
    {FIELD(idle_release, TIME), .fallback = "auto",
     .help = "How long an empty slab is kept before it is given back. The default is 10s."},
    {FIELD(stay_warm, TIME), .fallback = "auto",
     .help = "Keeps empty host slabs up to a sixteenth of host_memory, and a few idle UCX "
             "channels, at least this long. The default is 10min, or 0 if idle_release is set."},
    {FIELD(spill_dir, PATH), .fallback = "auto",
     .help = "Where tables go when memory is full, and across a restart. none turns disk spill "
             "off. The default is a private folder in /var/tmp, named for the user and the "
             "socket.",
     .may_be_none = true},
    {FIELD(spill_limit, SIZE), .fallback = "64G", .help = "The cap on files in spill_dir.",
     .least = 4 * BG_KIB},

    {FIELD(pack, CHOICE), .fallback = "auto",
     .help = "Which process packs a client's table. Under auto the daemon packs large tables "
             "whose memory it can reach.",
     .choices = "auto|daemon|client", .section = "Tables"},
    {FIELD(gpu_sharing, CHOICE), .fallback = "auto",
     .help = "How GPU slabs are shared: vmm by descriptor, ipc by CUDA IPC handle. auto uses ipc "
             "only for tables to or from a daemon on the same host.",
     .choices = "auto|vmm|ipc"},
    {FIELD(validate, CHOICE), .fallback = "bounds",
     .help = "What is checked in tables from peers. full also reads offsets, indices and UTF-8.",
     .choices = "bounds|full"},
    {FIELD(retry_window, TIME), .fallback = "60s",
     .help = "How long an undelivered table is kept for a retry."},

    {FIELD(drain_timeout, TIME), .fallback = "30s",
     .help = "How long SIGTERM waits for deliveries and for the handover of shuffles.",
     .section = "Running"},
    {FIELD(metrics, ADDRESS), .fallback = "none",
     .help = "Serves /metrics and /healthz over HTTP, without authentication."},
    {FIELD(log_level, CHOICE), .fallback = "info",
     .help = "The least severe lines that are logged.", .choices = "error|warn|info|debug",
     .reloads = true},
    {FIELD(log_format, CHOICE), .fallback = "logfmt",
     .help = "The format of the log on standard error.", .choices = "logfmt|json", .reloads = true},
    {FIELD(exit_with_fd, DESCRIPTOR), .fallback = "none",
     .help = "Stops when this inherited descriptor reaches its end, so that the daemon dies with "
             "the program that started it."},
    {FIELD(test_device, SWITCH), .fallback = "no",
     .help = "Adds the test device, whose pointers fault when the host reads them. For tests."},
};

const size_t bg_num_settings = BG_COUNT_OF(bg_setting_table);

const bg_setting *bg_setting_find(const char *name, bg_nearest *nearest)
{
    *nearest = (bg_nearest){.typed = name};
    for (size_t i = 0; i < bg_num_settings; i++) {
        bg_nearest_offer(nearest, bg_setting_table[i].name);
        if (nearest->distance == 0)
            return &bg_setting_table[i];
    }
    return NULL;
}
