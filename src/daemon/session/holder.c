#include "daemon/session/holder.h"

#include "daemon/session/loop_socket.h"
#include "wire/request.h"

#include <inttypes.h>
#include <sys/socket.h>

struct bg_holder {
    bg_holders *holders;
    bg_holder_events events; /* zeros once its session has ended, and for a forked child */
    bg_link link;
    bg_loop_socket socket;
    bg_map leases; /* by id */
    bg_list lease_list;
    bg_map slabs; /* by id: those that it has been given */
    /* A child has its tables but no holder of its own, so they last until the socket closes. */
    bool ignores_releases;
};

typedef struct held_lease {
    uint64_t id;
    bg_link link;
    bg_stored_table *table; /* pinned */
    bg_lease_kind kind;
} held_lease;

void bg_holder_lease(bg_holder *holder, uint64_t id, bg_stored_table *table, bg_lease_kind kind)
{
    held_lease *lease = BG_NEW(held_lease);
    *lease = (held_lease){.id = id, .table = table, .kind = kind};
    bg_map_put(&holder->leases, BG_KEY(id), lease);
    bg_list_append(&holder->lease_list, &lease->link);
    bg_stored_add_lease(table);
    holder->holders->num_leases++;
}

/* Returns the lease's pin. */
static bg_stored_table *remove_lease(bg_holder *holder, held_lease *lease)
{
    bg_stored_table *table = lease->table;
    bg_map_remove(&holder->leases, BG_KEY(lease->id));
    bg_list_remove(&lease->link);
    free(lease);
    bg_stored_remove_lease(table);
    holder->holders->num_leases--;
    return table;
}

bool bg_holder_has_lease(const bg_holder *holder, uint64_t id)
{
    return bg_map_get(&holder->leases, BG_KEY(id)) != NULL;
}

bool bg_holder_has_leases(const bg_holder *holder)
{
    return holder->lease_list.count;
}

bg_stored_table *bg_holder_find(const bg_holder *holder, uint64_t id, bg_lease_kind kind)
{
    const held_lease *lease = bg_map_get(&holder->leases, BG_KEY(id));
    return lease && lease->kind == kind ? lease->table : NULL;
}

void bg_holder_cancel(bg_holder *holder, uint64_t id)
{
    held_lease *lease = bg_map_get(&holder->leases, BG_KEY(id));
    if (lease)
        bg_stored_unpin(remove_lease(holder, lease));
}

barge_status bg_holder_take(bg_holder *holder, uint64_t id, bg_stored_table **table,
                            barge_error *err)
{
    held_lease *lease = bg_map_get(&holder->leases, BG_KEY(id));
    if (!lease || lease->kind != BG_LEASE_TO_COMMIT)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no reservation %" PRIu64, id);
    *table = remove_lease(holder, lease);
    return BARGE_OK;
}

void bg_holders_visit_leases(const bg_holders *holders,
                             void (*visit)(void *arg, pid_t process, const bg_stored_table *table),
                             void *arg)
{
    BG_LIST_EACH (holder, &holders->all, bg_holder, link) {
        struct ucred maker = {0};
        socklen_t size = sizeof maker;
        if (bg_holder_has_leases(holder))
            getsockopt(holder->socket.framer.fd, SOL_SOCKET, SO_PEERCRED, &maker, &size);
        BG_LIST_EACH (lease, &holder->lease_list, held_lease, link)
            visit(arg, maker.pid, lease->table);
    }
}

/* A GPU's memory is freed only once every client has unmapped it, so the daemon waits for them. The
 * host's pages it can take back by itself. */
static bool waits_for_clients(const bg_slab *slab)
{
    return !bg_is_host(slab->mapping.device);
}

static void forget_slab(void *slab)
{
    if (slab && waits_for_clients(slab))
        bg_slab_release(slab);
}

void bg_holder_add_slab(bg_holder *holder, bg_slab *slab)
{
    if (!bg_map_get(&holder->slabs, BG_KEY(slab->id)) && waits_for_clients(slab))
        bg_slab_retain(slab);
    bg_map_put(&holder->slabs, BG_KEY(slab->id), slab);
}

void bg_holders_retire(bg_holders *holders, bg_slab *slab)
{
    BG_LIST_EACH (holder, &holders->all, bg_holder, link) {
        if (!bg_map_get(&holder->slabs, BG_KEY(slab->id)))
            continue;
        if (!waits_for_clients(slab))
            bg_map_remove(&holder->slabs, BG_KEY(slab->id));
        bg_framer_notify(&holder->socket.framer, BG_MESSAGE_RETIRE, slab->id);
        bg_loop_socket_send(&holder->socket);
    }
}

static void share_with_child(bg_holder *parent, bg_frame *frame)
{
    bg_holder *child = frame->num_fds
                           ? bg_holder_open(parent->holders, frame->fds[0], (bg_holder_events){0})
                           : NULL;
    if (!child) {
        parent->ignores_releases = true;
        return;
    }
    frame->fds[0] = -1;
    /* A CUDA context does not survive a fork, so the child cannot read the tables on a GPU. */
    BG_LIST_EACH (lease, &parent->lease_list, held_lease, link)
        if (lease->kind != BG_LEASE_TO_COMMIT &&
            bg_stored_device(lease->table)->id.type != BARGE_DEVICE_CUDA)
            bg_holder_lease(child, lease->id, bg_stored_pin(lease->table), lease->kind);
}

static bool handle_frame(bg_loop_socket *socket, bg_frame *frame)
{
    bg_holder *holder = BG_CONTAINER(socket, bg_holder, socket);
    if (frame->type == BG_MESSAGE_RELEASE) {
        if (!holder->ignores_releases)
            bg_holder_cancel(holder, frame->id);
        if (holder->events.owner)
            holder->events.released(holder->events.owner, frame->id);
    } else if (frame->type == BG_MESSAGE_FORK) {
        share_with_child(holder, frame);
    } else if (frame->type == BG_MESSAGE_RETIRED) {
        forget_slab(bg_map_remove(&holder->slabs, BG_KEY(frame->id)));
    }
    return true;
}

static void close_holder(bg_holder *holder)
{
    BG_LIST_EACH (lease, &holder->lease_list, held_lease, link)
        bg_stored_unpin(remove_lease(holder, lease));
    bg_map_clear(&holder->leases, NULL);
    bg_map_clear(&holder->slabs, forget_slab);
    bg_list_remove(&holder->link);
    bg_loop_socket_close(&holder->socket);
}

static void input_ended(bg_loop_socket *socket)
{
    bg_holder *holder = BG_CONTAINER(socket, bg_holder, socket);
    if (holder->events.owner)
        holder->events.ended(holder->events.owner);
    close_holder(holder);
}

static void socket_closed(bg_loop_socket *socket)
{
    free(BG_CONTAINER(socket, bg_holder, socket));
}

static bool is_unix_stream(int fd)
{
    int domain = 0, type = 0;
    socklen_t size = sizeof(int);
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size);
    return domain == AF_UNIX && type == SOCK_STREAM;
}

bg_holder *bg_holder_open(bg_holders *holders, int fd, bg_holder_events events)
{
    static const bg_loop_socket_events socket_events = {
        .frame = handle_frame, .ended = input_ended, .closed = socket_closed};
    bg_holder *holder = BG_NEW(bg_holder);
    if (!is_unix_stream(fd) ||
        !bg_loop_socket_open(&holder->socket, holders->loop, fd, &socket_events)) {
        free(holder);
        return NULL;
    }
    holder->holders = holders;
    holder->events = events;
    bg_list_append(&holders->all, &holder->link);
    return holder;
}

void bg_holder_detach(bg_holder *holder)
{
    holder->events = (bg_holder_events){0};
}

void bg_holder_catch_up(bg_holder *holder)
{
    bg_loop_socket_catch_up(&holder->socket);
}

void bg_holders_close(bg_holders *holders)
{
    BG_LIST_EACH (holder, &holders->all, bg_holder, link)
        close_holder(holder);
}
