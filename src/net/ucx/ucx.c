#include "net/ucx/ucx.h"

#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/paths.h"
#include "net/link/address.h"
#include "net/link/descriptors.h"
#include "net/ucx/probe.h"
#include "net/ucx/ucx_info.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <ucs/debug/debug.h>

/* This header uses `asm`, which is no keyword in standard C. */
#define asm __asm__
#include <ucs/debug/log_def.h>

/* Shared memory costs each worker 5 MiB, used or not, so only this many get it at once. */
#define MAX_NEARBY_USERS 3
/* UCX aborts if descriptors run out while it makes a worker. This is several times its need. */
#define WORKER_DESCRIPTORS 32
#define DEVICE_DESCRIPTORS 8
/* posix would do what sysv does, but fills a container's /dev/shm. srd signals no events. The rest
 * pin memory in each worker, and add nothing for one endpoint whose peer is driven by the host. */
#define UNUSED_TRANSPORTS "^posix,srd,dc_mlx5,gga_mlx5,rc_gda"

typedef struct registration {
    bg_link link;
    bg_ucx *ucx;
    bg_mapping slab;
    ucp_mem_h handle; /* NULL if UCX refused it */
    bg_bytes key; /* packed, for a GPU slab */
} registration;

typedef struct slab_use {
    size_t num_chunks;
    bool is_forbidden;
} slab_use;

struct bg_ucx {
    ucp_context_h context;
    bg_ucx *nearby; /* the same with shared memory, or NULL if the transports were given */
    size_t num_users;
    sa_family_t family;
    uint16_t port_low, port_high;
    size_t num_devices;
    uint64_t rdma_domains;
    bool has_cuda;
    const char *why_no_ports; /* "" unless the node has RDMA ports, and this context has none */
    pthread_mutex_t slab_lock;
    bg_list registrations;
    atomic_uint num_registering;
    bg_map uses; /* by the address of a host slab; the loop's own */
};

/* UCX would print to standard output. It calls a peer's ordinary death an error, and what matters
 * reaches us as a status, so its lines are for debugging. */
static ucs_log_func_rc_t relay_log(const char *file, unsigned line, const char *function,
                                   ucs_log_level_t level, const ucs_log_component_config_t *about,
                                   const char *format, va_list arguments)
{
    (void)function, (void)about;
    if (level == UCS_LOG_LEVEL_FATAL || level > UCS_LOG_LEVEL_WARN || getenv("UCX_LOG_LEVEL"))
        return UCS_LOG_FUNC_RC_CONTINUE;
    char text[512];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    vsnprintf(text, sizeof text, format, arguments);
#pragma GCC diagnostic pop
    bg_log(BG_LOG_DEBUG, "ucx", "%s:%u: %s", file, line, text);
    return UCS_LOG_FUNC_RC_STOP;
}

static void prepare_process(void)
{
    ucs_log_push_handler(relay_log);
    bg_ucx_load_verbs_providers();
}

static barge_status open_one(const bg_ucx_options *options, const bg_ucx_devices *devices,
                             bg_ucx **opened, barge_error *err)
{
    ucp_context_h context = NULL;
    BG_TRY(bg_ucx_start_context(options, devices, &context, err));
    bg_ucx *ucx = BG_NEW(bg_ucx);
    *ucx = (bg_ucx){.context = context,
                    .family = options->listen.ss_family,
                    .port_low = options->port_low,
                    .port_high = options->port_high,
                    .num_devices = devices->num_interfaces + devices->num_rdma_ports,
                    .rdma_domains = bg_ucx_rdma_domains_of(context),
                    .why_no_ports = devices->why_no_rdma};
    pthread_mutex_init(&ucx->slab_lock, NULL);
    ucp_context_attr_t about = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ucx->has_cuda = ucp_context_query(context, &about) == UCS_OK &&
                    about.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    *opened = ucx;
    return BARGE_OK;
}

static barge_status open_by_default(bg_ucx_options options, const bg_ucx_devices *devices,
                                    bg_ucx **opened, barge_error *err)
{
    options.transports = UNUSED_TRANSPORTS ",sysv";
    BG_TRY(open_one(&options, devices, opened, err));
    bg_ucx *ucx = *opened;
    /* A failure here is ignored: nearby peers then go without shared memory. */
    options.transports = UNUSED_TRANSPORTS;
    open_one(&options, devices, &ucx->nearby, NULL);
    if (!ucx->why_no_ports[0] && devices->num_rdma_ports && !ucx->rdma_domains)
        ucx->why_no_ports = "this node has RDMA ports, but UCX can open none of them";
    return BARGE_OK;
}

barge_status bg_ucx_open(const bg_ucx_options *options, bg_ucx **ucx, barge_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    bg_ucx_devices devices;
    BG_TRY(
        bg_ucx_devices_choose(&options->listen, options->devices, BG_RDMA_FOLDER, &devices, err));
    if (!options->transports[0] && !getenv("UCX_TLS")) {
        BG_TRY(open_by_default(*options, &devices, ucx, err));
    } else {
        BG_TRY(bg_ucx_check_transports(options->transports, err));
        BG_TRY(open_one(options, &devices, ucx, err));
    }
    if ((*ucx)->why_no_ports[0])
        bg_log(BG_LOG_WARN, "rdma_unusable", "%s", (*ucx)->why_no_ports);
    return BARGE_OK;
}

const char *bg_ucx_why_no_rdma(const bg_ucx *ucx)
{
    if (ucx->why_no_ports[0])
        return ucx->why_no_ports;
    return ucx->rdma_domains ? "none of this node's RDMA ports reaches one that the peer uses" : "";
}

bool bg_ucx_has_nearby(const bg_ucx *ucx)
{
    return ucx->nearby != NULL;
}

bg_ucx *bg_ucx_borrow(bg_ucx *ucx, bool is_nearby)
{
    if (is_nearby && ucx->nearby && ucx->nearby->num_users < MAX_NEARBY_USERS)
        ucx = ucx->nearby;
    ucx->num_users++;
    return ucx;
}

void bg_ucx_return(bg_ucx *borrowed)
{
    borrowed->num_users--;
}

static void drop_registration(bg_ucx *ucx, registration *entry)
{
    if (entry && entry->key.data)
        ucp_rkey_buffer_release((void *)entry->key.data);
    if (entry && entry->handle)
        ucp_mem_unmap(ucx->context, entry->handle);
    free(entry);
}

void bg_ucx_close(bg_ucx *ucx)
{
    if (!ucx)
        return;
    BG_LIST_EACH (entry, &ucx->registrations, registration, link)
        drop_registration(ucx, entry);
    bg_map_clear(&ucx->uses, free);
    bg_ucx_close(ucx->nearby);
    ucp_cleanup(ucx->context);
    pthread_mutex_destroy(&ucx->slab_lock);
    free(ucx);
}

/* UCX never returns from making a worker when its range has no port left. */
static bool has_free_port(const bg_ucx *ucx)
{
    for (uint32_t port = ucx->port_low; port <= ucx->port_high; port++) {
        struct sockaddr_storage any = {.ss_family = ucx->family};
        ((struct sockaddr_in *)&any)->sin_port = htons((uint16_t)port); /* IPv6 has it there too */
        BG_SCOPED(bg_close_at) int fd = socket(any.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            return false;
        if (bind(fd, (struct sockaddr *)&any, bg_socket_address_size(&any)) == 0)
            return true;
    }
    return false;
}

static void unlock(pthread_mutex_t **held)
{
    pthread_mutex_unlock(*held);
}

barge_status bg_ucx_make_worker(bg_ucx *ucx, ucp_worker_h *worker, barge_error *err)
{
    /* Held from finding free descriptors and a free port until they are taken. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    BG_SCOPED(unlock) pthread_mutex_t *held = &lock;
    pthread_mutex_lock(held);
    if (!bg_has_spare_descriptors(WORKER_DESCRIPTORS + DEVICE_DESCRIPTORS * ucx->num_devices))
        return bg_fail(err, BARGE_SYSTEM_ERROR,
                       "too few file descriptors are left; raise RLIMIT_NOFILE");
    if (ucx->port_high && !has_free_port(ucx))
        return bg_fail(err, BARGE_SYSTEM_ERROR, "UCX has no free port from %u to %u", ucx->port_low,
                       ucx->port_high);
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucs_status_t status = ucp_worker_create(ucx->context, &parameters, worker);
    if (status != UCS_OK)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "UCX cannot make a worker: %s",
                       ucs_status_string(status));
    return BARGE_OK;
}

/* With the lock held. */
static registration *find_registration(bg_ucx *ucx, const bg_mapping *slab)
{
    BG_LIST_EACH (entry, &ucx->registrations, registration, link)
        if (entry->slab.base == slab->base)
            return entry;
    return NULL;
}

static registration *look_up(bg_ucx *ucx, const bg_mapping *slab)
{
    pthread_mutex_lock(&ucx->slab_lock);
    registration *entry = find_registration(ucx, slab);
    pthread_mutex_unlock(&ucx->slab_lock);
    return entry;
}

static bool is_cuda(const bg_mapping *slab)
{
    return slab->device->id.type == BARGE_DEVICE_CUDA;
}

static bool was_refused(bg_ucx *ucx, const bg_mapping *slab)
{
    const registration *entry = look_up(ucx, slab);
    return (entry && !entry->handle) || (ucx->nearby && was_refused(ucx->nearby, slab));
}

bool bg_ucx_can_cuda_ipc(bg_ucx *ucx, const bg_mapping *slab)
{
    return ucx && ucx->has_cuda && is_cuda(slab) && slab->sharing == BG_SHARE_IPC &&
           !was_refused(ucx, slab);
}

bool bg_ucx_can_rdma(bg_ucx *ucx, const bg_mapping *slab)
{
    const registration *entry = ucx && is_cuda(slab) ? look_up(ucx, slab) : NULL;
    /* Mapping succeeds even if it has passed over NICs, so the key is what tells. It must have
     * them all, since a channel may be given any. */
    return entry && !was_refused(ucx, slab) && bg_ucx_key_covers(entry->key, ucx->rdma_domains);
}

bool bg_ucx_must_try_rdma(bg_ucx *ucx, const bg_mapping *slab)
{
    return ucx && ucx->rdma_domains && ucx->has_cuda && is_cuda(slab) && !look_up(ucx, slab);
}

static void *map(void *arg)
{
    registration *entry = arg;
    ucp_context_h context = entry->ucx->context;
    bool is_gpu = is_cuda(&entry->slab);
    ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = entry->slab.base,
        .length = entry->slab.size,
        .memory_type = is_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
    };
    ucp_mem_h handle;
    if (is_gpu && bg_device_bind_thread(entry->slab.device, NULL) != BARGE_OK)
        return NULL;
    if (ucp_mem_map(context, &parameters, &handle) != UCS_OK)
        return NULL;
    /* cuda_ipc adds to a handle, without a lock, when its key is first packed. So that is done
     * here, before a second thread can have the handle. */
    if (is_gpu &&
        ucp_rkey_pack(context, handle, (void **)&entry->key.data, &entry->key.size) != UCS_OK)
        ucp_mem_unmap(context, handle);
    else
        entry->handle = handle;
    return NULL;
}

/* On a thread with a CUDA context, UCX would also pin host memory through CUDA, which is slow, and
 * which only such a thread can undo. A new thread has none. */
static void map_without_context(registration *entry)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, map, entry) == 0)
        pthread_join(thread, NULL);
}

ucp_mem_h bg_ucx_register(bg_ucx *ucx, const bg_mapping *slab)
{
    registration *entry = look_up(ucx, slab);
    if (entry)
        return entry->handle;
    registration *made = BG_NEW(registration);
    *made = (registration){.ucx = ucx, .slab = *slab};
    /* This is slow, so it is done without the lock, and two threads may both do it. */
    atomic_fetch_add(&ucx->num_registering, 1);
    if (ucx->has_cuda && !is_cuda(slab))
        map_without_context(made);
    else
        map(made);
    atomic_fetch_sub(&ucx->num_registering, 1);
    pthread_mutex_lock(&ucx->slab_lock);
    entry = find_registration(ucx, slab);
    if (!entry)
        bg_list_append(&ucx->registrations, &made->link);
    pthread_mutex_unlock(&ucx->slab_lock);
    if (!entry)
        return made->handle;
    drop_registration(ucx, made);
    return entry->handle;
}

bool bg_ucx_is_registering(bg_ucx *ucx)
{
    return ucx && (atomic_load(&ucx->num_registering) || bg_ucx_is_registering(ucx->nearby));
}

static barge_status get_probe_slab(bg_device *device, const bg_mapping **slab, barge_error *err)
{
    static bg_map by_device;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    BG_SCOPED(unlock) pthread_mutex_t *held = &lock;
    pthread_mutex_lock(held);
    uintptr_t key = (uintptr_t)device;
    if ((*slab = bg_map_get(&by_device, BG_KEY(key))))
        return BARGE_OK;
    bg_mapping mapping;
    bg_share share;
    BG_TRY(bg_slab_create(device, BG_SLAB_STEP, BG_SHARE_IPC, &mapping, &share, err));
    bg_map_put(&by_device, BG_KEY(key), (void *)(*slab = bg_duplicate(&mapping, sizeof mapping)));
    return BARGE_OK;
}

barge_status bg_ucx_probe_key(bg_ucx *ucx, bg_device *device, bg_peer_key *key, barge_error *err)
{
    const bg_mapping *slab;
    BG_TRY(get_probe_slab(device, &slab, err));
    if (!bg_ucx_register(ucx, slab))
        return bg_fail(err, BARGE_UNSUPPORTED, "UCX cannot register GPU memory");
    *key = (bg_peer_key){.address = (uintptr_t)slab->base, .packed = look_up(ucx, slab)->key};
    return BARGE_OK;
}

barge_status bg_ucx_probe_open(ucp_ep_h endpoint, bg_device *device, const bg_peer_key *key,
                               barge_error *err)
{
    BG_TRY(bg_device_bind_thread(device, err));
    ucp_rkey_h unpacked;
    ucs_status_t status = ucp_ep_rkey_unpack(endpoint, key->packed.data, &unpacked);
    if (status == UCS_OK) {
        /* Of the transports that take GPU memory, only cuda_ipc can give a pointer to it. */
        void *pointer;
        status = ucp_rkey_ptr(unpacked, key->address, &pointer);
        ucp_rkey_destroy(unpacked);
    }
    if (status != UCS_OK)
        return bg_fail(err, BARGE_UNSUPPORTED, "UCX cannot open the peer's GPU memory: %s",
                       ucs_status_string(status));
    return BARGE_OK;
}

bool bg_ucx_knows(bg_ucx *ucx, const bg_mapping *slab)
{
    return ucx && (look_up(ucx, slab) || bg_ucx_knows(ucx->nearby, slab));
}

void bg_ucx_forget(bg_ucx *ucx, const bg_mapping *slab)
{
    if (!ucx)
        return;
    pthread_mutex_lock(&ucx->slab_lock);
    registration *entry = find_registration(ucx, slab);
    if (entry)
        bg_list_remove(&entry->link);
    pthread_mutex_unlock(&ucx->slab_lock);
    drop_registration(ucx, entry);
    bg_ucx_forget(ucx->nearby, slab);
}

static slab_use *use_of(bg_ucx *ucx, const bg_mapping *slab)
{
    slab_use *use = bg_map_get(&ucx->uses, BG_KEY(slab->base));
    if (!use)
        bg_map_put(&ucx->uses, BG_KEY(slab->base), use = BG_NEW(slab_use));
    return use;
}

static void drop_if_idle(bg_ucx *ucx, const bg_mapping *slab, const slab_use *use)
{
    if (!use->num_chunks && !use->is_forbidden)
        free(bg_map_remove(&ucx->uses, BG_KEY(slab->base)));
}

bool bg_ucx_begin_use(bg_ucx *ucx, const bg_mapping *slab)
{
    slab_use *use = ucx->rdma_domains ? use_of(ucx, slab) : NULL;
    if (!use || use->is_forbidden)
        return false;
    use->num_chunks++;
    return true;
}

void bg_ucx_end_use(bg_ucx *ucx, const bg_mapping *slab)
{
    slab_use *use = use_of(ucx, slab);
    use->num_chunks--;
    drop_if_idle(ucx, slab, use);
}

bool bg_ucx_forbid_use(bg_ucx *ucx, const bg_mapping *slab)
{
    if (!ucx)
        return true;
    slab_use *use = use_of(ucx, slab);
    use->is_forbidden = true;
    return bg_ucx_forbid_use(ucx->nearby, slab) && !use->num_chunks;
}

void bg_ucx_allow_use(bg_ucx *ucx, const bg_mapping *slab)
{
    if (!ucx)
        return;
    slab_use *use = use_of(ucx, slab);
    use->is_forbidden = false;
    drop_if_idle(ucx, slab, use);
    bg_ucx_allow_use(ucx->nearby, slab);
}

void bg_ucx_release_signal(int number)
{
    /* UCX warns if it is asked for a signal that it never took. */
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
        action.sa_handler != SIG_IGN)
        ucs_debug_disable_signal(number);
}
