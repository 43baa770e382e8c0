#include "ipc/framer.h"

#include "base/checked.h"
#include "base/paths.h"

#include <errno.h>
#include <sys/socket.h>

#define SMALLEST_READ (4 * BG_KIB)
#define LARGEST_READ (128 * BG_KIB)
/* A buffer that grew beyond this is given back once it is empty. */
#define KEPT_BUFFER (256 * BG_KIB)
/* So that cancelling a large frame which is still queued does not double the buffer. */
#define SPACE_FOR_NOTICES BG_KIB
/* A frame's descriptors come with its first byte, so few batches can be ahead of their frames. More
 * than this means that the other end sends descriptors that no frame claims. */
#define MAX_WAITING_BATCHES 4

/* The descriptors of one frame. */
typedef struct bg_fd_batch {
    bg_link link;
    uint64_t position; /* of an outgoing frame, in all that the framer writes */
    size_t count;
    int fds[];
} bg_fd_batch;

typedef union control_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(BG_MAX_FRAME_FDS * sizeof(int))];
} control_space;

static bg_fd_batch *add_batch(bg_list *list, const void *fds, size_t count)
{
    bg_fd_batch *batch = bg_alloc(1, sizeof *batch + count * sizeof(int));
    batch->count = count;
    if (count)
        memcpy(batch->fds, fds, count * sizeof(int));
    bg_list_append(list, &batch->link);
    return batch;
}

static void free_batch(bg_fd_batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < batch->count; i++)
        bg_close_at(&batch->fds[i]);
    bg_list_remove(&batch->link);
    free(batch);
}

static void free_batches(bg_list *list)
{
    BG_LIST_EACH (batch, list, bg_fd_batch, link)
        free_batch(batch);
}

static void forget_frame(bg_framer *framer)
{
    free_batch(framer->frame_fds);
    framer->frame_fds = NULL;
}

/* Drops the bytes before `*start`, unless moving the rest would cost more than they took. */
static void compact(bg_writer *buffer, size_t *start)
{
    size_t left = buffer->size - *start;
    if (!*start || left > *start)
        return;
    memmove(buffer->data, buffer->data + *start, left);
    buffer->size = left;
    *start = 0;
    if (!left && buffer->capacity > KEPT_BUFFER)
        bg_writer_free(buffer);
}

static void collect_fds(bg_framer *framer, struct msghdr *message)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS)
        add_batch(&framer->fds_in, CMSG_DATA(control),
                  (control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    else if (message->msg_flags & MSG_CTRUNC)
        add_batch(&framer->fds_in, NULL, 0);
    if (framer->fds_in.count > MAX_WAITING_BATCHES)
        framer->is_malformed = framer->has_ended = true;
}

bool bg_framer_read(bg_framer *framer)
{
    if (framer->has_ended)
        return false;
    forget_frame(framer);
    compact(&framer->in, &framer->in_start);
    size_t room = bg_max(framer->read_size, SMALLEST_READ);
    if (bg_writer_reserve(&framer->in, room, NULL) != BARGE_OK)
        room = SMALLEST_READ;
    /* The buffer grows beyond one small read only for the rest of a frame. */
    if (framer->in.size && bg_writer_reserve(&framer->in, room, NULL) != BARGE_OK) {
        framer->lacks_memory = framer->has_ended = true;
        return false;
    }
    struct iovec space = {.iov_base = bg_put_space(&framer->in, room), .iov_len = room};
    control_space control;
    struct msghdr message = {.msg_iov = &space,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t got = recvmsg(framer->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    framer->in.size -= room - (got > 0 ? (size_t)got : 0);
    if (got <= 0) {
        framer->has_ended = got == 0 || (errno != EAGAIN && errno != EINTR);
        return false;
    }
    if ((size_t)got == room)
        framer->read_size = bg_min(4 * room, LARGEST_READ);
    collect_fds(framer, &message);
    return true;
}

static bool take_fds(bg_framer *framer, size_t count, bg_frame *frame)
{
    bg_fd_batch *batch = BG_ITEM(framer->fds_in.first, bg_fd_batch, link);
    if (!batch || batch->count > count)
        return false;
    bg_list_remove(&batch->link);
    framer->frame_fds = batch;
    frame->lost_fds = batch->count < count;
    frame->fds = batch->fds;
    frame->num_fds = frame->lost_fds ? 0 : count;
    return true;
}

bool bg_framer_take(bg_framer *framer, bg_frame *frame)
{
    forget_frame(framer);
    bg_frame_header header;
    size_t left = framer->in.size - framer->in_start;
    if (framer->is_malformed || left < sizeof header) {
        compact(&framer->in, &framer->in_start);
        return false;
    }
    const uint8_t *at = framer->in.data + framer->in_start;
    memcpy(&header, at, sizeof header);
    bool is_sound = header.size <= BG_MAX_FRAME && header.num_fds <= BG_MAX_FRAME_FDS;
    if (is_sound && left - sizeof header < header.size)
        return false;
    *frame = (bg_frame){.type = header.type,
                        .id = header.id,
                        .payload = bg_bytes_at(at + sizeof header, header.size)};
    if (!is_sound || (header.num_fds && !take_fds(framer, header.num_fds, frame))) {
        framer->is_malformed = framer->has_ended = true;
        return false;
    }
    framer->in_start += sizeof header + header.size;
    return true;
}

barge_status bg_framer_reserve(bg_framer *framer, size_t size, barge_error *err)
{
    return bg_writer_reserve(&framer->out, sizeof(bg_frame_header) + size + SPACE_FOR_NOTICES, err);
}

bg_writer *bg_framer_begin(bg_framer *framer, uint16_t type, uint64_t id)
{
    bg_frame_header header = {.type = type, .id = id};
    framer->frame_start = framer->out.size;
    bg_put_raw(&framer->out, &header, sizeof header);
    return &framer->out;
}

static void discard_output(bg_framer *framer)
{
    framer->is_broken = true;
    framer->out_start = 0;
    bg_writer_free(&framer->out);
    free_batches(&framer->fds_out);
}

void bg_framer_end(bg_framer *framer, const int *fds, size_t num_fds)
{
    bg_frame_header header;
    size_t size = framer->out.size - framer->frame_start - sizeof header;
    BG_ASSERT(size <= BG_MAX_FRAME && num_fds <= BG_MAX_FRAME_FDS);
    memcpy(&header, framer->out.data + framer->frame_start, sizeof header);
    header.size = (uint32_t)size;
    header.num_fds = (uint16_t)num_fds;
    memcpy(framer->out.data + framer->frame_start, &header, sizeof header);
    if (num_fds)
        add_batch(&framer->fds_out, fds, num_fds)->position =
            framer->bytes_written + framer->frame_start - framer->out_start;
    if (framer->is_broken)
        discard_output(framer);
}

void bg_framer_notify(bg_framer *framer, uint16_t type, uint64_t id)
{
    bg_framer_begin(framer, type, id);
    bg_framer_end(framer, NULL, 0);
}

static void attach_fds(struct msghdr *message, control_space *control, const bg_fd_batch *batch)
{
    size_t size = batch->count * sizeof(int);
    memset(control, 0, CMSG_SPACE(size));
    message->msg_control = control;
    message->msg_controllen = CMSG_SPACE(size);
    control->header.cmsg_len = CMSG_LEN(size);
    control->header.cmsg_level = SOL_SOCKET;
    control->header.cmsg_type = SCM_RIGHTS;
    memcpy(control->bytes + CMSG_LEN(0), batch->fds, size);
}

/* The kernel may refuse a write on a sound socket, and both ends would then wait for ever. */
static void give_up_writing(bg_framer *framer)
{
    discard_output(framer);
    if (!framer->hides_failure)
        shutdown(framer->fd, SHUT_WR);
}

/* Writes up to the next frame that has descriptors, so that they travel with its first byte. */
static bool write_once(bg_framer *framer)
{
    bg_fd_batch *next = BG_ITEM(framer->fds_out.first, bg_fd_batch, link);
    bg_fd_batch *due = next && next->position == framer->bytes_written ? next : NULL;
    if (due)
        next = BG_ITEM(due->link.next, bg_fd_batch, link);
    size_t size = next ? next->position - framer->bytes_written : bg_framer_unsent(framer);
    struct iovec bytes = {.iov_base = framer->out.data + framer->out_start, .iov_len = size};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
    control_space control;
    if (due)
        attach_fds(&message, &control, due);
    ssize_t sent = sendmsg(framer->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) {
        if (errno != EAGAIN && errno != EINTR)
            give_up_writing(framer);
        return false;
    }
    free_batch(due);
    framer->out_start += (size_t)sent;
    framer->bytes_written += (size_t)sent;
    return (size_t)sent == size;
}

void bg_framer_flush(bg_framer *framer)
{
    while (bg_framer_unsent(framer) && write_once(framer))
        continue;
    compact(&framer->out, &framer->out_start);
}

void bg_framer_free(bg_framer *framer)
{
    forget_frame(framer);
    free_batches(&framer->fds_in);
    bg_writer_free(&framer->in);
    discard_output(framer);
    bg_close_at(&framer->fd);
    framer->fd = -1;
    framer->in_start = 0;
    framer->has_ended = true;
}
