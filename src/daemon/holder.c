#include "daemon/holder.h"

#include "daemon/fetch.h"
#include "daemon/requests.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/socket.h>

struct bg_holder {
    bg_daemon *daemon;
    bg_session *session; /* NULL once that has ended, and for a forked child */
    bg_link link;
    bg_port port;
    bg_map leases; /* by id */
    bg_list lease_list;
    bg_map slabs; /* by id: those that it has been given */
    /* A child has its tables but no holder of its own, so they last until the socket closes. */
    bool ignores_releases;
};

typedef struct lease {
    uint64_t id;
    bg_link link;
    bg_item *item; /* pinned */
    bool is_reservation;
} lease;

static void add_lease(bg_holder *holder, uint64_t id, bg_item *item, bool is_reservation)
{
    lease *made = BG_NEW(lease);
    *made = (lease){.id = id, .item = item, .is_reservation = is_reservation};
    bg_map_put(&holder->leases, BG_KEY(id), made);
    bg_list_append(&holder->lease_list, &made->link);
    item->leases++;
    holder->daemon->num_leases++;
}

/* Returns the lease's pin. */
static bg_item *remove_lease(bg_holder *holder, lease *of)
{
    bg_item *item = of->item;
    bg_map_remove(&holder->leases, BG_KEY(of->id));
    bg_list_remove(&of->link);
    free(of);
    item->leases--;
    holder->daemon->num_leases--;
    return item;
}

bool bg_holder_has_lease(const bg_holder *holder, uint64_t lease_id)
{
    return bg_map_get(&holder->leases, BG_KEY(lease_id)) != NULL;
}

void bg_holder_cancel(bg_holder *holder, uint64_t lease_id)
{
    lease *found = bg_map_get(&holder->leases, BG_KEY(lease_id));
    if (found)
        bg_item_unpin(remove_lease(holder, found));
}

static bg_grant grant_of(const bg_item *item)
{
    bg_grant grant = {.size = item->size};
    memcpy(grant.uuid, bg_item_device(item)->uuid, BG_UUID_SIZE);
    if (item->block) {
        grant.sharing = item->block->slab->mapping.sharing;
        grant.slab = item->block->slab->id;
        grant.offset = item->block->offset;
    }
    return grant;
}

void bg_reply_reservation(bg_session *session, uint64_t id, bg_item *item)
{
    bg_grant grant = grant_of(item);
    add_lease(session->holder, id, item, true);
    bg_put_grant(bg_reply_begin(session, id), &grant);
    bg_reply_end(session);
}

barge_status bg_take_reservation(bg_session *session, uint64_t lease_id, bg_item **item,
                                 barge_error *err)
{
    lease *found = bg_map_get(&session->holder->leases, BG_KEY(lease_id));
    if (!found || !found->is_reservation)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no reservation %" PRIu64, lease_id);
    *item = remove_lease(session->holder, found);
    return BARGE_OK;
}

void bg_reply_table(bg_session *session, uint64_t id, bg_item *item, bg_delivery delivery)
{
    delivery.grant = grant_of(item);
    delivery.is_inline &= bg_is_host(bg_item_device(item)) && item->size <= BG_MAX_INLINE;
    if (delivery.is_inline)
        delivery.body = (bg_bytes){bg_item_data(item), item->size};
    if (!delivery.manifest.size)
        delivery.manifest = item->manifest.bytes;
    bg_put_delivery(bg_reply_begin(session, id), &delivery);
    bg_reply_end(session);
    if (delivery.is_inline)
        bg_item_unpin(item);
    else
        add_lease(session->holder, id, item, false);
}

/* Only a GPU's memory needs its clients' leave to go: the host's pages are taken from under them.
 */
static bool needs_hold(const bg_slab *slab)
{
    return !bg_is_host(slab->mapping.device);
}

static void forget_slab(void *slab)
{
    if (slab && needs_hold(slab))
        bg_slab_unhold(slab);
}

barge_status bg_handle_map_slab(bg_request *request, barge_error *err)
{
    uint64_t id = bg_get_u64(&request->in);
    BG_TRY(bg_request_check(request, err));
    bg_slab *slab = bg_map_get(&request->daemon->store->slabs, BG_KEY(id));
    if (!slab)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no slab %" PRIu64, id);
    int fd = slab->share.fd < 0 ? -1 : fcntl(slab->share.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 && slab->share.fd >= 0)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "%s", BG_OUT_OF_DESCRIPTORS);
    bg_holder *holder = request->session->holder;
    if (!bg_map_get(&holder->slabs, BG_KEY(id)) && needs_hold(slab))
        bg_slab_hold(slab);
    bg_map_put(&holder->slabs, BG_KEY(id), slab);
    bg_put_share(bg_reply_begin(request->session, request->id), &slab->share);
    bg_channel_end(&request->session->port.channel, &fd, fd >= 0);
    bg_port_send(&request->session->port);
    return BARGE_OK;
}

void bg_holders_retire(bg_daemon *daemon, bg_slab *slab)
{
    BG_LIST_EACH (holder, &daemon->holders, bg_holder, link) {
        if (!bg_map_get(&holder->slabs, BG_KEY(slab->id)))
            continue;
        if (!needs_hold(slab))
            bg_map_remove(&holder->slabs, BG_KEY(slab->id));
        bg_channel_notify(&holder->port.channel, BG_MESSAGE_RETIRE, slab->id);
        bg_port_send(&holder->port);
    }
}

/* A CUDA context does not survive a fork, so the child can read none of those tables. */
static void share_with_child(bg_holder *parent, bg_frame *frame)
{
    bg_holder *child = frame->num_fds ? bg_holder_open(parent->daemon, NULL, frame->fds[0]) : NULL;
    if (!child) {
        parent->ignores_releases = true;
        return;
    }
    frame->fds[0] = -1;
    BG_LIST_EACH (held, &parent->lease_list, lease, link)
        if (!held->is_reservation && bg_item_device(held->item)->id.type != BARGE_DEVICE_CUDA)
            add_lease(child, held->id, bg_item_pin(held->item), false);
}

static bool handle_frame(bg_port *port, bg_frame *frame)
{
    bg_holder *holder = BG_CONTAINER(port, bg_holder, port);
    if (frame->type == BG_MESSAGE_RELEASE) {
        if (!holder->ignores_releases)
            bg_holder_cancel(holder, frame->id);
        if (holder->session)
            bg_fetch_released(holder->session, frame->id);
    } else if (frame->type == BG_MESSAGE_FORK) {
        share_with_child(holder, frame);
    } else if (frame->type == BG_MESSAGE_RETIRED) {
        forget_slab(bg_map_remove(&holder->slabs, BG_KEY(frame->id)));
    }
    return true;
}

static void close_holder(bg_holder *holder)
{
    BG_LIST_EACH (held, &holder->lease_list, lease, link)
        bg_item_unpin(remove_lease(holder, held));
    bg_map_clear(&holder->leases, NULL);
    bg_map_clear(&holder->slabs, forget_slab);
    bg_list_remove(&holder->link);
    bg_port_close(&holder->port);
}

static void input_ended(bg_port *port)
{
    bg_holder *holder = BG_CONTAINER(port, bg_holder, port);
    if (holder->session)
        bg_session_close(holder->session);
    close_holder(holder);
}

static void port_closed(bg_port *port)
{
    free(BG_CONTAINER(port, bg_holder, port));
}

static bool is_unix_stream(int fd)
{
    int domain = 0, type = 0;
    socklen_t size = sizeof(int);
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size);
    return domain == AF_UNIX && type == SOCK_STREAM;
}

bg_holder *bg_holder_open(bg_daemon *daemon, bg_session *session, int fd)
{
    static const bg_port_events events = {handle_frame, input_ended, port_closed};
    bg_holder *holder = BG_NEW(bg_holder);
    if (!is_unix_stream(fd) || !bg_port_open(&holder->port, daemon->loop, fd, &events)) {
        free(holder);
        return NULL;
    }
    holder->daemon = daemon;
    holder->session = session;
    bg_list_append(&daemon->holders, &holder->link);
    return holder;
}

void bg_holder_detach(bg_holder *holder)
{
    holder->session = NULL;
}

void bg_holder_catch_up(bg_holder *holder)
{
    /* A table that was read out has a claim to give back, but no lease. */
    if (holder->lease_list.count || (holder->session && holder->session->op_list.count))
        bg_port_catch_up(&holder->port);
}

void bg_holders_close(bg_daemon *daemon)
{
    BG_LIST_EACH (holder, &daemon->holders, bg_holder, link)
        close_holder(holder);
}
