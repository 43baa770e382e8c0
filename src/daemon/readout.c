/* A table that there is no room to serve goes to its client through the socket, a piece at a time.
 * Otherwise a daemon whose memory and disk are both full could never be emptied. */
#include "base/checked.h"
#include "daemon/fetch.h"
#include "daemon/requests.h"

typedef struct readout {
    bg_op op;
    bg_job job;
    bg_reading *reading;
    uint64_t offset, size;
    barge_error error;
    uint8_t bytes[];
} readout;

static void read_piece(bg_job *job)
{
    readout *of = BG_CONTAINER(job, readout, job);
    of->error.status =
        bg_reading_read(of->reading, of->offset, of->size, bg_host(), of->bytes, &of->error);
}

static void piece_read(bg_job *job)
{
    readout *of = BG_CONTAINER(job, readout, job);
    bg_session *session = of->op.session;
    if (session && of->error.status == BARGE_OK) {
        bg_put_bytes(bg_reply_begin(session, of->op.id), (bg_bytes){of->bytes, of->size});
        bg_reply_end(session);
    } else {
        bg_reply(session, of->op.id, &of->error);
    }
    bg_op_end(&of->op);
    bg_reading_close(of->reading);
    free(of);
}

/* The job cannot be stopped, and frees the readout when it ends. */
static void abandoned(bg_op *op)
{
    (void)op;
}

barge_status bg_handle_read(bg_request *request, barge_error *err)
{
    bg_item *item = bg_fetch_readable(request->session, bg_get_u64(&request->in));
    uint64_t offset = bg_get_u64(&request->in), size = bg_get_u64(&request->in);
    BG_TRY(bg_request_check(request, err));
    if (!item || size > BG_MAX_READ || !bg_within(offset, size, item->size))
        return bg_fail(err, BARGE_INVALID_INPUT, "those bytes are not on offer");
    readout *made = bg_alloc(1, sizeof *made + size);
    made->reading = bg_reading_open(item);
    made->offset = offset;
    made->size = size;
    bg_op_begin(&made->op, request->session, request->id, abandoned);
    bg_job_start(request->daemon->loop, &made->job, read_piece, piece_read);
    return BARGE_OK;
}
