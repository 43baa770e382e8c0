#include "daemon/daemon.h"

#include "base/checked.h"
#include "daemon/dispatch.h"
#include "settings/load.h"
#include "store/spill.h"

#include <unistd.h>

#define MOST_IDLE_POOL (256 * BG_MIB)

static void slab_forgotten(void *slab)
{
    bg_slab_release(slab);
}

static void slab_retiring(void *owner, bg_slab *slab)
{
    bg_daemon *daemon = owner;
    if (daemon->service.net &&
        bg_net_forget_slab(daemon->service.net, &slab->mapping, slab_forgotten, slab))
        bg_slab_retain(slab);
    bg_holders_retire(&daemon->sessions.holders, slab);
}

static bool unpin_slab(void *owner, bg_slab *slab, void (*done)(void *slab))
{
    bg_net *net = ((bg_daemon *)owner)->service.net;
    return net && bg_net_unpin_slab(net, &slab->mapping, done, slab);
}

static void went_quiet(bg_service *service)
{
    bg_drains_recheck(&BG_CONTAINER(service, bg_daemon, service)->drains);
}

static void list_shuffles(bg_remote_answers *answers, const bg_remote_get_label *asked,
                          bg_writer *report)
{
    bg_put_own_shuffles(report, &BG_CONTAINER(answers, bg_daemon, remote_answers)->shuffler, asked);
}

static barge_status start_store(bg_daemon *daemon, barge_error *err)
{
    const bg_settings *settings = &daemon->service.settings;
    bg_store_config config = {.host_memory = settings->host_memory,
                              .gpu_memory = settings->gpu_memory,
                              .test_device = settings->test_device,
                              .spill_dir = settings->spill_dir,
                              .daemon_name = settings->name,
                              .spill_limit = settings->spill_limit,
                              .slabs = {.loop = daemon->service.loop,
                                        .idle_release = settings->idle_release,
                                        .stay_warm = settings->stay_warm,
                                        .owner = daemon,
                                        .retiring = slab_retiring,
                                        .unpin = unpin_slab},
                              .spill = bg_spill_start,
                              .refusals = bg_refusals_events(&daemon->refusals)};
    /* Working memory lies outside the caps, so little of it may be kept idle. */
    barge_set_pool_limit(bg_min(settings->host_memory / 4, MOST_IDLE_POOL));
    return bg_store_create(&config, &daemon->service.store, err);
}

static barge_status start_net(bg_daemon *daemon, barge_error *err)
{
    const bg_settings *settings = &daemon->service.settings;
    bg_net_config config = {.name = settings->name,
                            .listen = settings->listen,
                            .key_file = settings->key_file,
                            .make_key = settings->key_file_is_default,
                            .encrypt = settings->encrypt,
                            .require_gpu_direct = settings->require_gpu_direct,
                            .compression = settings->compression,
                            .ucx_transports = settings->ucx_transports,
                            .ucx_devices = settings->ucx_devices,
                            .max_channels = settings->max_channels,
                            .tcp_lanes = settings->tcp_lanes,
                            .stay_warm = settings->stay_warm,
                            .ucx_port_low = settings->ucx_port_low,
                            .ucx_port_high = settings->ucx_port_high,
                            .peer_dir = settings->peer_dir,
                            .peer_timeout = settings->peer_timeout};
    bg_net_events events = bg_dispatch_net_events(daemon);
    BG_TRY(bg_net_start(daemon->service.loop, &config, &events, &daemon->service.net, err));
    for (size_t i = 0; i < settings->num_peers; i++)
        BG_TRY(bg_net_add_peer(daemon->service.net, settings->peers[i].name,
                               settings->peers[i].address, err));
    return BARGE_OK;
}

barge_status bg_daemon_start(bg_daemon *daemon, uv_loop_t *loop, bg_settings *settings,
                             barge_error *err)
{
    bg_service *service = &daemon->service;
    *daemon = (bg_daemon){
        .service = {.loop = loop, .settings = *settings, .went_quiet = went_quiet},
        .sessions = {.service = service, .holders.loop = loop, .dispatch = bg_dispatch_request},
        .commits.sends.relays = &daemon->relays,
        .receiver = {.service = service, .relays = &daemon->relays},
        .relays.service = service,
        .remote_answers = {.service = service, .list_shuffles = list_shuffles},
        .drains = {.sessions = &daemon->sessions,
                   .commits = &daemon->commits,
                   .shuffler = &daemon->shuffler},
        .refusals.largest = {.sessions = &daemon->sessions, .shuffler = &daemon->shuffler},
        .reports = {.sessions = &daemon->sessions,
                    .shuffler = &daemon->shuffler,
                    .refusals = &daemon->refusals,
                    .remote_gets = &daemon->remote_gets,
                    .started_at = bg_now()},
    };
    BG_TRY(bg_listener_start(&daemon->sessions, &daemon->listener, err));
    BG_TRY(start_net(daemon, err));
    bg_metrics_source source = bg_reports_source(&daemon->reports);
    if (*settings->metrics)
        BG_TRY(bg_metrics_start(loop, settings->metrics, &source, &daemon->reports.metrics, err));
    BG_TRY(start_store(daemon, err));
    bg_remote_gets_start(&daemon->remote_gets, service);
    bg_shuffler_start(&daemon->shuffler, service);
    /* Last, so that a start which fails leaves the saved tables as they were. */
    return bg_restore_tables(service->store, &service->names, &service->restored, err);
}

static bool lists_peer(const bg_settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->num_peers; i++)
        if (strcmp(settings->peers[i].name, name) == 0)
            return true;
    return false;
}

static barge_status reload_keys(bg_daemon *daemon, const bg_settings *fresh, barge_error *err)
{
    bg_settings *settings = &daemon->service.settings;
    /* The default key is fit for loopback only, which was checked at the start alone. */
    if (fresh->key_file_is_default && !settings->key_file_is_default)
        return bg_fail(err, BARGE_INVALID_INPUT, "going back to the default key takes a restart");
    BG_TRY(bg_net_load_keys(daemon->service.net, fresh->key_file, err));
    free(settings->key_file);
    settings->key_file = bg_duplicate_text(fresh->key_file);
    settings->key_file_is_default = fresh->key_file_is_default;
    return BARGE_OK;
}

void bg_daemon_reload(bg_daemon *daemon, bg_settings *fresh)
{
    bg_settings *settings = &daemon->service.settings;
    barge_error error;
    bg_log_configure(fresh->log_level, fresh->log_format);
    if (reload_keys(daemon, fresh, &error) != BARGE_OK)
        bg_log(BG_LOG_ERROR, "reload_failed", "the old keys stay: %s", error.message);
    for (size_t i = 0; i < settings->num_peers; i++)
        if (!lists_peer(fresh, settings->peers[i].name))
            bg_net_remove_peer(daemon->service.net, settings->peers[i].name, NULL);
    for (const bg_peer_setting *peer = fresh->peers; peer < fresh->peers + fresh->num_peers; peer++)
        if (bg_net_add_peer(daemon->service.net, peer->name, peer->address, &error) != BARGE_OK)
            bg_log(BG_LOG_ERROR, "reload_failed", "%s", error.message);
    bg_settings old = *settings;
    settings->peers = fresh->peers;
    settings->num_peers = fresh->num_peers;
    fresh->peers = old.peers;
    fresh->num_peers = old.num_peers;
    bg_settings_free(fresh);
    bg_log(BG_LOG_INFO, "reloaded", "peers, keys and logging; other settings need a restart");
}

static void net_stopped(void *owner)
{
    (void)owner;
}

void bg_daemon_stop(bg_daemon *daemon)
{
    daemon->service.state = BG_STOPPING;
    bg_listener_stop(daemon->listener);
    bg_sessions_close(&daemon->sessions);
    bg_reports_stop(&daemon->reports);
    if (daemon->service.store)
        bg_store_stop(daemon->service.store);
    bg_names_stop(&daemon->service.names);
    bg_sends_stop(&daemon->commits.sends);
    bg_holders_close(&daemon->sessions.holders);
    bg_remote_answers_forget(&daemon->remote_answers, NULL, 0);
    bg_shuffler_stop(&daemon->shuffler);
    bg_timer_stop(&daemon->drains.check_quiet);
    bg_net *net = daemon->service.net;
    daemon->service.net = NULL;
    bg_relays_stop(&daemon->relays);
    if (net)
        bg_net_stop(net, net_stopped);
}

barge_status bg_daemon_destroy(bg_daemon *daemon, bool save, barge_error *err)
{
    bg_store *store = daemon->service.store;
    /* Only then is the spill folder this life's to clear. */
    bool has_restored = store && store->disk.is_restored;
    barge_status status =
        has_restored ? bg_save_tables(store, &daemon->service.names, save, err) : BARGE_OK;
    bg_map_clear(&daemon->commits.sends.backlogs, NULL);
    bg_map_clear(&daemon->relays.by_broadcast, NULL);
    bg_map_clear(&daemon->relays.fetches, NULL);
    bg_names_clear(&daemon->service.names);
    bg_questions_free(&daemon->remote_gets.questions);
    bg_store_destroy(store);
    bg_largest_clear(&daemon->refusals.largest);
    if (has_restored && daemon->service.settings.spill_dir_is_default)
        rmdir(daemon->service.settings.spill_dir); /* unless tables are saved there */
    bg_settings_free(&daemon->service.settings);
    return status;
}
