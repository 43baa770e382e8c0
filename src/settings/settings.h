/* The daemon's settings. One table drives the file, the environment, the flags, the help and the
 * reference page. Any thread. */
#ifndef BG_SETTINGS_SETTINGS_H
#define BG_SETTINGS_SETTINGS_H

#include "base/clock.h"
#include "base/log.h"
#include "wire/peer.h"

#include <barge/client.h>

typedef enum bg_gpu_sharing {
    BG_GPU_SHARING_AUTO,
    BG_GPU_SHARING_VMM,
    BG_GPU_SHARING_IPC
} bg_gpu_sharing;

typedef struct bg_peer_setting {
    char *name, *address;
} bg_peer_setting;

/* Owns its strings. None is NULL: one that is unset or "none" is "". Defaults are filled in. */
typedef struct bg_settings {
    char *config_file;
    char *name;
    char *socket;
    uint32_t socket_mode;
    char *socket_group;
    uint64_t max_clients;

    char *listen;
    bg_peer_setting *peers;
    size_t num_peers;
    char *peer_dir;
    char *key_file;
    bool key_file_is_default;
    bool encrypt;
    bool require_gpu_direct;
    bg_compression compression;
    char *ucx_transports;
    char *ucx_devices;
    uint64_t max_channels;
    uint64_t tcp_lanes; /* 0 follows the number of cores */
    uint16_t ucx_port_low, ucx_port_high;
    bg_time peer_timeout;

    uint64_t host_memory;
    uint64_t gpu_memory; /* for each GPU; 0 means half of what it has */
    bg_time idle_release; /* how long an empty slab is kept */
    bg_time stay_warm; /* how long the slabs and channels that cost little are */
    char *spill_dir;
    bool spill_dir_is_default;
    uint64_t spill_limit;
    barge_packer pack;
    bg_gpu_sharing gpu_sharing;
    barge_validation validate; /* of tables that arrive from peers */
    bool test_device;

    bg_time retry_window; /* how long an undelivered table is kept for a retry */
    bg_time drain_timeout;
    char *metrics; /* HOST:PORT */
    bg_log_level log_level;
    bg_log_format log_format;
    int exit_with_fd; /* its end of file stops the daemon; -1 for none */
} bg_settings;

#endif
