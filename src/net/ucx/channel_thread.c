#include "net/ucx/channel_thread.h"

#include "base/checked.h"
#include "net/ucx/landing.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CHUNK_MESSAGE 1
#define FRAGMENT_SIZE (8 * BG_KIB)
#define SHARED_MEMORY_FLOW (196 * FRAGMENT_SIZE)
#define SOCKET_FLOW (9 * BG_MIB)

/* A closed endpoint leaves some requests unfinished for good. Only an adapter or a copy engine can
 * still write to their memory once the worker is gone, so only those are worth a long wait. */
#define CLOSE_TIME (10 * BG_MILLISECOND)
#define HARDWARE_CLOSE_TIME (2 * BG_SECOND)

static bool check(bg_ucx_channel *channel, ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        bg_lane_fail(&channel->lane, what, ucs_status_string(status));
    return status == UCS_OK;
}

static void finish(bg_chunk *chunk, ucs_status_t status)
{
    bg_ucx_channel *channel = bg_ucx_channel_of(chunk->lane);
    chunk->has_moved = check(channel, status, "UCX could not move a chunk");
    bg_list_remove(&chunk->link);
    /* A request can fail while its connection still lets the NIC or the peer write to the memory.
     * So a failed chunk goes back to its owner only after the worker has been destroyed. */
    if (chunk->has_moved)
        bg_lane_finish(&channel->lane, chunk);
    else
        bg_list_append(&channel->lost, &chunk->link);
}

static void on_sent(void *request, ucs_status_t status, void *chunk)
{
    ucp_request_free(request);
    finish(chunk, status);
}

static void on_received(void *request, ucs_status_t status, size_t size, void *chunk)
{
    (void)size;
    on_sent(request, status, chunk);
}

/* False if UCX cannot reach the memory. The failed slab is remembered, and staged next time. */
static bool describe_memory(bg_ucx_channel *channel, bg_chunk *chunk, ucp_request_param_t *request)
{
    bool is_host = !chunk->slab || bg_is_host(chunk->slab->device);
    *request = (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .user_data = chunk,
        .memory_type = is_host ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA,
    };
    if (!is_host && bg_device_bind_thread(chunk->slab->device, NULL) != BARGE_OK)
        return false;
    if (!is_host || (chunk->uses_slab && channel->shared.lanes.is_rdma))
        request->memh = bg_ucx_register(channel->ucx, chunk->slab);
    if (request->memh)
        request->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    return is_host || request->memh;
}

static ucs_status_ptr_t receive(bg_ucx_channel *channel, bg_chunk *chunk,
                                ucp_request_param_t *request)
{
    request->cb.recv_am = on_received;
    if (!chunk->is_of_large_table || channel->shared.lanes.is_rdma ||
        request->memory_type != UCS_MEMORY_TYPE_HOST)
        return ucp_am_recv_data_nbx(channel->worker, chunk->descriptor, chunk->data, chunk->size,
                                    request);
    request->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    request->datatype = channel->landing;
    return ucp_am_recv_data_nbx(channel->worker, chunk->descriptor, chunk, 1, request);
}

static void start_moving(bg_ucx_channel *channel, bg_chunk *chunk)
{
    bg_list_remove(&chunk->link);
    bg_list_append(&channel->moving, &chunk->link);
    ucp_request_param_t request;
    ucs_status_ptr_t result;
    if (channel->lane.has_failed || !describe_memory(channel, chunk, &request)) {
        if (chunk->descriptor)
            ucp_am_data_release(channel->worker, chunk->descriptor);
        result = UCS_STATUS_PTR(UCS_ERR_INVALID_ADDR);
    } else if (chunk->descriptor) {
        result = receive(channel, chunk, &request);
    } else {
        request.cb.send = on_sent;
        request.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        request.flags = UCP_AM_SEND_FLAG_RNDV | UCP_AM_SEND_FLAG_REPLY;
        result = ucp_am_send_nbx(channel->endpoint, CHUNK_MESSAGE, &chunk->header,
                                 sizeof chunk->header, chunk->data, chunk->size, &request);
    }
    if (!UCS_PTR_IS_PTR(result))
        finish(chunk, UCS_PTR_STATUS(result));
}

static ucs_status_t on_announced(void *arg, const void *header, size_t header_size, void *data,
                                 size_t size, const ucp_am_recv_param_t *about)
{
    bg_ucx_channel *channel = arg;
    bg_peer_chunk_header heard;
    bg_chunk *chunk = NULL;
    if (!channel->lane.has_failed && header_size == sizeof heard &&
        about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        memcpy(&heard, header, sizeof heard);
        chunk = bg_lane_claim(&channel->lane, heard, size);
    }
    if (!chunk) {
        bg_lane_fail(&channel->lane, "UCX brought a chunk", "it was not asked for");
        return UCS_OK;
    }
    chunk->descriptor = data;
    bg_link *next = chunk->is_urgent ? channel->announced.first : NULL;
    while (next && BG_ITEM(next, bg_chunk, link)->is_urgent)
        next = next->next;
    bg_list_insert(&channel->announced, &chunk->link, next);
    return UCS_INPROGRESS;
}

static void on_endpoint_error(void *channel, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    check(channel, status, "the UCX connection failed");
}

static void mark_connected(bg_ucx_channel *channel, ucs_status_t status)
{
    if (!check(channel, status, "UCX cannot connect") || channel->lane.has_failed)
        return;
    bg_ucx_lanes lanes = bg_ucx_lanes_of(channel->endpoint);
    channel->is_ready = true;
    atomic_store(&channel->lane.has_orders, true);
    pthread_mutex_lock(&channel->lane.lock);
    channel->shared.lanes = lanes;
    bg_lane_unlock_and_tell(&channel->lane, BG_TELL_CONNECTED);
}

static void on_flushed(void *request, ucs_status_t status, void *channel)
{
    ucp_request_free(request);
    mark_connected(channel, status);
}

static void make_endpoint(bg_ucx_channel *channel, const void *address)
{
    ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {.cb = on_endpoint_error, .arg = channel},
    };
    ucp_ep_h endpoint;
    if (!check(channel, ucp_ep_create(channel->worker, &parameters, &endpoint),
               "UCX cannot connect"))
        return;
    channel->endpoint = endpoint;
    ucp_request_param_t request = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_flushed,
        .user_data = channel,
    };
    ucs_status_ptr_t result = ucp_ep_flush_nbx(endpoint, &request);
    if (!UCS_PTR_IS_PTR(result))
        mark_connected(channel, UCS_PTR_STATUS(result));
}

/* Returns the descriptor that signals the worker's events, or -1. */
static int make_worker(bg_ucx_channel *channel)
{
    barge_error err;
    if (bg_ucx_make_worker(channel->ucx, &channel->worker, &err) != BARGE_OK) {
        channel->worker = NULL;
        bg_lane_fail(&channel->lane, "no UCX worker", err.message);
        return -1;
    }
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = CHUNK_MESSAGE,
        .cb = on_announced,
        .arg = channel,
    };
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    const char *what = "cannot set up a UCX worker";
    int fd;
    if (!check(channel, bg_landing_type_create(&channel->landing), what) ||
        !check(channel, ucp_worker_set_am_recv_handler(channel->worker, &handler), what) ||
        !check(channel, ucp_worker_get_efd(channel->worker, &fd), what) ||
        !check(channel, ucp_worker_query(channel->worker, &about), what))
        return -1;
    bg_bytes address = bg_duplicate_bytes(bg_bytes_at(about.address, about.address_length));
    ucp_worker_release_address(channel->worker, about.address);
    pthread_mutex_lock(&channel->lane.lock);
    channel->lane.shared.own_address = address;
    bg_lane_unlock_and_tell(&channel->lane, BG_TELL_MADE);
    return fd;
}

static void run_tasks(bg_ucx_channel *channel, bg_list *tasks)
{
    if (!tasks->first)
        return;
    BG_LIST_EACH (task, tasks, bg_ucx_task, link)
        task->work(task, channel->endpoint);
    pthread_mutex_lock(&channel->lane.lock);
    bg_move_all(&channel->shared.finished_tasks, tasks);
    bg_lane_unlock_and_tell(&channel->lane, 0);
}

/* False when the channel is to close. */
static bool take_orders(bg_ucx_channel *channel)
{
    if (!atomic_exchange(&channel->lane.has_orders, false))
        return true;
    bg_list tasks = {0};
    pthread_mutex_lock(&channel->lane.lock);
    bool is_closing = channel->lane.shared.is_closing;
    const void *address = channel->shared.peer_address.data;
    if (channel->is_ready)
        bg_move_all(&channel->announced, &channel->lane.shared.to_send);
    if (channel->is_ready && !is_closing)
        bg_move_all(&tasks, &channel->shared.tasks);
    pthread_mutex_unlock(&channel->lane.lock);
    run_tasks(channel, &tasks);
    if (address && !channel->endpoint && !is_closing)
        make_endpoint(channel, address);
    return !is_closing;
}

static bool progress(bg_ucx_channel *channel)
{
    if (!ucp_worker_progress(channel->worker))
        return false;
    atomic_store_explicit(&channel->lane.has_stirred, true, memory_order_relaxed);
    return true;
}

/* Shared memory cannot signal that a full queue has room again, so it is polled: eagerly at first,
 * and ever more rarely if the peer has stopped. */
static void rest(bg_ucx_channel *channel, int worker_fd, unsigned idle_rounds)
{
    ucs_status_t armed = ucp_worker_arm(channel->worker);
    /* Verbs signals only what completes after the arming, and not what did just before it. */
    bool may_use_verbs = !channel->is_ready || channel->shared.lanes.is_rdma;
    if (armed == UCS_OK && may_use_verbs && (progress(channel) || channel->lane.has_failed))
        return;
    if (armed != UCS_OK && idle_rounds < 200) {
        sched_yield();
        return;
    }
    struct timespec pause = {.tv_nsec = (long)bg_min(idle_rounds * 100ull, 5 * BG_MILLISECOND)};
    if (idle_rounds > 1000)
        pause.tv_nsec = 5 * BG_MILLISECOND;
    struct pollfd watched[] = {{.fd = channel->lane.bell, .events = POLLIN},
                               {.fd = worker_fd, .events = POLLIN}};
    ppoll(watched, armed == UCS_OK ? 2 : 1, armed == UCS_OK ? NULL : &pause, NULL);
    eventfd_t rings;
    if (watched[0].revents)
        eventfd_read(channel->lane.bell, &rings);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

/* Destroying a worker does not wait for the copies that it has queued on a GPU, and nothing can
 * recall them. This has no time limit, since one that landed later would damage another table. */
static void await_devices(const bg_list *unfinished)
{
    sem_t idle;
    sem_init(&idle, 0, 0);
    BG_LIST_EACH (chunk, unfinished, bg_chunk, link) {
        if (!chunk->slab || bg_is_host(chunk->slab->device))
            continue;
        bg_device_when_idle(chunk->slab->device, post, &idle);
        while (sem_wait(&idle) != 0)
            continue;
    }
    sem_destroy(&idle);
}

static void tear_down(bg_ucx_channel *channel)
{
    channel->lane.has_failed = true;
    BG_LIST_EACH (chunk, &channel->announced, bg_chunk, link)
        start_moving(channel, chunk);
    ucp_request_param_t request = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t closing =
        channel->endpoint ? ucp_ep_close_nbx(channel->endpoint, &request) : 0;
    bool has_hardware = channel->shared.lanes.is_rdma || channel->shared.lanes.has_cuda_ipc;
    bg_time limit = bg_after(has_hardware ? HARDWARE_CLOSE_TIME : CLOSE_TIME);
    while (bg_now() < limit) {
        bool is_closed =
            !UCS_PTR_IS_PTR(closing) || ucp_request_check_status(closing) != UCS_INPROGRESS;
        if (is_closed && !channel->moving.count)
            break;
        if (!ucp_worker_progress(channel->worker))
            usleep(200);
    }
    if (UCS_PTR_IS_PTR(closing))
        ucp_request_free(closing);
    await_devices(&channel->moving);
    await_devices(&channel->lost);
    ucp_worker_destroy(channel->worker);
    if (channel->landing)
        ucp_dt_destroy(channel->landing);
    BG_LIST_EACH (chunk, &channel->moving, bg_chunk, link)
        finish(chunk, UCS_ERR_CANCELED);
}

/* A receiver starts only a few chunks at once, so that an urgent chunk never waits long. Shared
 * memory has a queue of 256 fragments, which must not fill: the sender would spin, and if the
 * receiver then died, UCX would never free the endpoint. */
static bool may_start(const bg_ucx_channel *channel, const bg_chunk *next)
{
    const bg_ucx_lanes *lanes = &channel->shared.lanes;
    if (!next->descriptor || lanes->has_rdma_read ||
        (next->slab && !bg_is_host(next->slab->device)))
        return true;
    uint64_t flowing = 0;
    BG_LIST_EACH (chunk, &channel->moving, bg_chunk, link)
        flowing += chunk->descriptor ? chunk->size + FRAGMENT_SIZE : 0;
    return flowing == 0 ||
           flowing + next->size <= (lanes->is_shared_memory ? SHARED_MEMORY_FLOW : SOCKET_FLOW);
}

void bg_ucx_channel_run(bg_lane *lane)
{
    bg_ucx_channel *channel = bg_ucx_channel_of(lane);
    int worker_fd = make_worker(channel);
    for (unsigned idle_rounds = 0; !channel->lane.has_failed && take_orders(channel);) {
        BG_LIST_EACH (chunk, &channel->announced, bg_chunk, link)
            if (channel->is_ready && may_start(channel, chunk))
                start_moving(channel, chunk);
        if (progress(channel))
            idle_rounds = 0;
        else if (!channel->lane.has_failed && !atomic_load(&channel->lane.has_orders))
            rest(channel, worker_fd, idle_rounds++);
    }
    if (channel->worker)
        tear_down(channel);
    pthread_mutex_lock(&channel->lane.lock);
    bg_move_all(&channel->lane.shared.finished, &channel->lost);
    pthread_mutex_unlock(&channel->lane.lock);
}
