#include "daemon/tables/readout.h"

#include "base/checked.h"
#include "daemon/tables/fetch.h"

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
    readout *piece = BG_CONTAINER(job, readout, job);
    piece->error.status = bg_reading_read_to_host(piece->reading, piece->offset, piece->bytes,
                                                  piece->size, &piece->error);
}

static void piece_read(bg_job *job)
{
    readout *piece = BG_CONTAINER(job, readout, job);
    bg_requester to = bg_op_end(&piece->op);
    if (piece->error.status == BARGE_OK)
        bg_reply(to, &(bg_results){.bytes = {.data = piece->bytes, .size = piece->size}});
    else
        bg_refuse(to, &piece->error);
    bg_reading_close(piece->reading);
    free(piece);
}

barge_status bg_handle_read(bg_request *request, barge_error *err)
{
    bg_stored_table *table = bg_fetch_readable(request->from.session, request->args.target);
    uint64_t offset = request->args.offset, size = request->args.size;
    if (!table || size > BG_MAX_READ || !bg_within(offset, size, table->size))
        return bg_fail(err, BARGE_INVALID_INPUT, "those bytes are not on offer");
    readout *piece = bg_alloc(1, sizeof *piece + size);
    *piece = (readout){.reading = bg_reading_open(table), .offset = offset, .size = size};
    bg_op_begin(&piece->op, request->from, bg_op_carry_on);
    bg_job_start(request->service->loop, &piece->job, read_piece, piece_read);
    return BARGE_OK;
}
