#include "daemon/session/session.h"

#include "base/details.h"
#include "base/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#define GREETING_TIME (10 * BG_SECOND)
/* Rings lie outside the memory caps. These take 16 MiB. */
#define MAX_RINGS 64

barge_status bg_fail_malformed(bg_request *request, barge_error *err)
{
    request->is_malformed = true;
    return bg_fail(err, BARGE_INVALID_INPUT, "the request is malformed");
}

/* Takes over `fd`, which may be -1. */
static void end_frame(bg_session *session, int fd)
{
    bg_framer_end(&session->socket.framer, &fd, fd >= 0);
    bg_loop_socket_send(&session->socket);
}

static void reply(bg_requester to, const barge_error *error, bg_results *results, int fd)
{
    if (!to.session)
        return;
    bg_writer *out = bg_framer_begin(&to.session->socket.framer, BG_MESSAGE_REPLY, to.id);
    bg_put_status(out, error);
    if (results)
        bg_code_results((bg_codec){.out = out}, to.type, results);
    end_frame(to.session, fd);
}

barge_status bg_reply(bg_requester to, bg_results *results)
{
    reply(to, NULL, results, -1);
    return BARGE_OK;
}

void bg_refuse(bg_requester to, const barge_error *error)
{
    barge_error told = *error;
    /* Unless it names another, the node that lacks space is this one. */
    if (to.session && told.status == BARGE_NO_SPACE)
        BG_CONCERNS(&told, told.status, .node = to.session->sessions->service->settings.name);
    reply(to, &told, NULL, -1);
}

void bg_tell_ticket(bg_requester to, const bg_ticket_news *news, const barge_error *error)
{
    if (!to.session)
        return;
    bg_writer *out = bg_framer_begin(&to.session->socket.framer, BG_MESSAGE_TICKET, to.id);
    bg_put_ticket_news(out, news);
    bg_put_status(out, error);
    end_frame(to.session, -1);
}

void bg_tell_result(bg_requester to, const bg_result_news *news, const barge_error *error)
{
    if (!to.session)
        return;
    bg_writer *out = bg_framer_begin(&to.session->socket.framer, BG_MESSAGE_RESULT, to.id);
    bg_put_result_news(out, news);
    bg_put_status(out, error);
    end_frame(to.session, -1);
}

bg_grant bg_grant_for(const bg_stored_table *table)
{
    bg_grant grant = {.size = table->size};
    memcpy(grant.uuid, bg_stored_device(table)->uuid, BG_UUID_SIZE);
    if (table->block) {
        grant.sharing = table->block->slab->mapping.sharing;
        grant.slab = table->block->slab->id;
        grant.offset = table->block->offset;
    }
    return grant;
}

void bg_reply_table(bg_requester to, bg_stored_table *table, bg_delivery delivery)
{
    delivery.grant = bg_grant_for(table);
    delivery.is_inline &= bg_is_host(bg_stored_device(table)) && table->size <= BG_MAX_INLINE;
    if (delivery.is_inline)
        delivery.body = (bg_bytes){.data = bg_stored_data(table), .size = table->size};
    if (!delivery.manifest.size)
        delivery.manifest = table->manifest.bytes;
    bg_reply(to, &(bg_results){.delivery = delivery});
    if (delivery.is_inline)
        bg_stored_unpin(table);
    else
        bg_holder_lease(to.session->holder, to.id, table, BG_LEASE_TO_READ);
}

void bg_op_begin(bg_op *op, bg_requester from, void (*abandoned)(bg_op *op))
{
    *op = (bg_op){.from = from, .abandoned = abandoned};
    bg_map_put(&op->from.session->ops, BG_KEY(op->from.id), op);
    bg_list_append(&op->from.session->op_list, &op->link);
    from.session->sessions->service->num_shuffle_reads += from.type == BG_MESSAGE_SHUFFLE_READ;
    from.session->num_attempts += from.type == BG_MESSAGE_SHUFFLE_WRITE;
}

void bg_op_carry_on(bg_op *op)
{
    (void)op;
}

bg_requester bg_op_end(bg_op *op)
{
    bg_requester from = op->from;
    if (from.session) {
        bg_map_remove(&from.session->ops, BG_KEY(from.id));
        from.session->sessions->service->num_shuffle_reads -= from.type == BG_MESSAGE_SHUFFLE_READ;
        from.session->num_attempts -= from.type == BG_MESSAGE_SHUFFLE_WRITE;
    }
    bg_list_remove(&op->link);
    op->from.session = NULL;
    return from;
}

bg_op *bg_op_find(const bg_session *session, uint64_t id, void (*abandoned)(bg_op *op))
{
    bg_op *op = bg_map_get(&session->ops, BG_KEY(id));
    return op && op->abandoned == abandoned ? op : NULL;
}

bool bg_session_uses_id(const bg_session *session, uint64_t id)
{
    return bg_map_get(&session->ops, BG_KEY(id)) || bg_holder_has_lease(session->holder, id);
}

static void abandon(bg_op *op)
{
    bg_op_end(op);
    op->abandoned(op);
}

void bg_session_catch_up(bg_session *session)
{
    /* A table that was read out has no lease, but its op has a claim to give back. */
    if (session->holder && (bg_holder_has_leases(session->holder) || session->op_list.count))
        bg_holder_catch_up(session->holder);
}

static void close_session(void *owner)
{
    bg_session *session = owner;
    /* From here on the client's writes fail, so it knows which of them count. */
    bg_ring_seal(&session->socket.ring);
    shutdown(session->socket.framer.fd, SHUT_RD);
    bg_loop_socket_catch_up(&session->socket);
    /* What was just read may have asked for a ring. */
    bg_ring_seal(&session->socket.ring);
    if (session->socket.framer.is_malformed)
        bg_log(BG_LOG_WARN, "client_refused", "a client sent a message that cannot be served");
    bg_session_catch_up(session);
    /* Newest first, so that a table which one op gives back is not handed to a later one. */
    while (session->op_list.last)
        abandon(BG_ITEM(session->op_list.last, bg_op, link));
    if (session->holder)
        bg_holder_detach(session->holder);
    bg_timer_stop(&session->greeting_timer);
    bg_list_remove(&session->link);
    session->sessions->num_rings -= bg_ring_exists(&session->socket.ring);
    bg_loop_socket_close(&session->socket);
}

void bg_sessions_close(bg_sessions *sessions)
{
    while (sessions->all.first)
        close_session(BG_ITEM(sessions->all.first, bg_session, link));
}

static void table_released(void *owner, uint64_t id)
{
    bg_op *op = bg_map_get(&((bg_session *)owner)->ops, BG_KEY(id));
    if (op && op->released)
        op->released(op);
}

static barge_status greet(bg_request *request, barge_error *err)
{
    bg_session *session = request->from.session;
    bg_frame *frame = request->frame;
    bg_greeting ours = BG_OWN_GREETING;
    BG_TRY(bg_check_greetings(request->args.greeting, ours, err));
    if (frame->lost_fds)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "%s", BG_OUT_OF_DESCRIPTORS);
    bg_holder_events events = {
        .owner = session, .released = table_released, .ended = close_session};
    if (frame->num_fds == 1)
        session->holder = bg_holder_open(&session->sessions->holders, frame->fds[0], events);
    if (!session->holder)
        return bg_fail(err, BARGE_INVALID_INPUT, "the greeting carries no socket for leases");
    frame->fds[0] = -1;
    bg_timer_stop(&session->greeting_timer);
    session->features = request->args.greeting.features;
    ours.daemon_name = request->service->settings.name;
    ours.packer = request->service->settings.pack;
    return bg_reply(request->from, &(bg_results){.greeting = ours});
}

static void cancel(bg_session *session, uint64_t id)
{
    /* The lease goes first, so that the table's next receiver finds it unshared. */
    bg_holder_cancel(session->holder, id);
    bg_op *op = bg_map_get(&session->ops, BG_KEY(id));
    if (op)
        abandon(op);
}

static barge_status make_ring(bg_requester from, barge_error *err)
{
    bg_sessions *sessions = from.session->sessions;
    if (bg_ring_exists(&from.session->socket.ring) || sessions->num_rings >= MAX_RINGS)
        return bg_fail(err, BARGE_NO_SPACE, "the daemon has no ring to spare");
    int fd;
    BG_TRY(bg_ring_create(&from.session->socket.ring, &fd, err));
    sessions->num_rings++;
    reply(from, NULL, NULL, fd);
    return BARGE_OK;
}

static barge_status share_slab(bg_request *request, barge_error *err)
{
    uint64_t id = request->args.target;
    bg_slab *slab = bg_map_get(&request->service->store->slabs.by_id, BG_KEY(id));
    if (!slab)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no slab %" PRIu64, id);
    int fd = slab->share.fd < 0 ? -1 : fcntl(slab->share.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 && slab->share.fd >= 0)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "%s", BG_OUT_OF_DESCRIPTORS);
    bg_holder_add_slab(request->from.session->holder, slab);
    reply(request->from, NULL, &(bg_results){.share = slab->share}, fd);
    return BARGE_OK;
}

static barge_status share_marks(bg_request *request, barge_error *err)
{
    int fd = fcntl(request->service->store->disk.marks_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return bg_fail_errno(err, "the daemon cannot share its file of marks");
    reply(request->from, NULL, NULL, fd);
    return BARGE_OK;
}

static barge_status serve(bg_request *request, barge_error *err)
{
    bg_requester from = request->from;
    bg_session *session = from.session;
    if (!session->holder)
        return (from.type == BG_MESSAGE_HELLO ? greet : bg_fail_malformed)(request, err);
    if (!bg_is_notice(from.type) && bg_session_uses_id(session, from.id))
        return bg_fail_malformed(request, err);
    switch (from.type) {
    case BG_MESSAGE_CANCEL:
        cancel(session, from.id);
        return BARGE_OK;
    case BG_MESSAGE_WAKE:
        return BARGE_OK;
    case BG_MESSAGE_RING:
        return make_ring(from, err);
    case BG_MESSAGE_MAP_SLAB:
        return share_slab(request, err);
    case BG_MESSAGE_MAP_MARKS:
        return share_marks(request, err);
    case BG_MESSAGE_BEGIN_TRIALS:
        session->sends_trials = true;
        return bg_reply(from, NULL);
    default:
        return session->sessions->dispatch(session->sessions, request, err);
    }
}

static bool handle_frame(bg_loop_socket *socket, bg_frame *frame)
{
    bg_session *session = BG_CONTAINER(socket, bg_session, socket);
    bg_request request = {.service = session->sessions->service,
                          .from = {.session = session, .id = frame->id, .type = frame->type},
                          .frame = frame};
    bg_reader in = bg_read(frame->payload);
    bg_code_arguments((bg_codec){.in = &in}, frame->type, &request.args);
    barge_error error;
    if ((in.failed ? bg_fail_malformed : serve)(&request, &error) != BARGE_OK)
        bg_refuse(request.from, &error);
    free((void *)request.args.fetch.selection.columns);
    return !request.is_malformed && session->holder;
}

static void input_ended(bg_loop_socket *socket)
{
    close_session(BG_CONTAINER(socket, bg_session, socket));
}

static void socket_closed(bg_loop_socket *socket)
{
    bg_session *session = BG_CONTAINER(socket, bg_session, socket);
    bg_map_clear(&session->ops, NULL);
    free(session);
}

static void greeting_is_late(bg_timer *timer)
{
    bg_session *session = BG_CONTAINER(timer, bg_session, greeting_timer);
    bg_loop_socket_catch_up(&session->socket);
    if (!session->holder)
        close_session(session);
}

void bg_session_accept(bg_sessions *sessions, int fd)
{
    static const bg_loop_socket_events events = {
        .frame = handle_frame, .ended = input_ended, .closed = socket_closed};
    uv_loop_t *loop = sessions->service->loop;
    bg_session *session = BG_NEW(bg_session);
    if (!bg_loop_socket_open(&session->socket, loop, fd, &events)) {
        close(fd);
        free(session);
        return;
    }
    session->sessions = sessions;
    bg_list_append(&sessions->all, &session->link);
    bg_timer_start(loop, &session->greeting_timer, bg_after(GREETING_TIME), greeting_is_late);
}
