/* get, recv and ack. */
#include "base/details.h"
#include "base/paths.h"
#include "client/lease.h"
#include "client/readout.h"
#include "interop/data.h"
#include "pack/table.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

static barge_status check_options(const char *name, const barge_fetch_options *options,
                                  bg_fetch_mode mode, barge_error *err)
{
    BG_TRY(bg_check_name(name, err));
    const barge_selection *selection = &options->selection;
    if (selection->columns && selection->num_columns > BG_MAX_COLUMNS)
        return bg_fail(err, BARGE_INVALID_INPUT, "at most %d columns can be selected",
                       BG_MAX_COLUMNS);
    for (size_t i = 0; selection->columns && i < selection->num_columns; i++)
        if (!selection->columns[i])
            return bg_fail(err, BARGE_INVALID_INPUT, "a column's name is NULL");
    if (mode == BG_FETCH_GET && options->ack)
        return bg_fail(err, BARGE_INVALID_INPUT, "ack is for recv: get takes nothing away");
    if (options->ack && options->copy)
        return bg_fail(err, BARGE_INVALID_INPUT, "a table that is received with ack is not copied");
    return BARGE_OK;
}

/* Swaps a table that others hold for a copy of this process's own. */
static barge_status make_writable(barge_table **table, barge_error *err)
{
    if (!(*table)->storage.read_only)
        return BARGE_OK;
    barge_table *copy;
    BG_TRY(barge_table_copy(*table, NULL, NULL, &copy, err));
    copy->version = (*table)->version;
    barge_table_release(*table);
    *table = copy;
    return BARGE_OK;
}

static barge_status confirm(bg_caller *caller, uint64_t id, barge_error *err)
{
    return bg_query_post(caller, &(bg_query){.type = BG_MESSAGE_CONFIRM, .id = id}, err);
}

static barge_status acknowledge(bg_caller *caller, uint64_t id, barge_error *err)
{
    return bg_query_run(caller, &(bg_query){.type = BG_MESSAGE_ACK, .args.target = id}, err);
}

static barge_status map_marks(bg_caller *caller, barge_error *err)
{
    bg_query query = {.type = BG_MESSAGE_MAP_MARKS};
    BG_TRY(bg_query_run(caller, &query, err));
    BG_SCOPED(bg_close_at) int fd = query.reply_fd;
    bg_marks_file *none = NULL;
    void *marks = mmap(NULL, sizeof *none, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (marks == MAP_FAILED)
        return bg_fail_errno(err, "cannot map the daemon's file of marks");
    if (!atomic_compare_exchange_strong(&caller->connection->marks, &none, marks))
        munmap(marks, sizeof *none);
    return BARGE_OK;
}

/* Once the mark is set the table is this process's, whatever becomes of the daemon. So nothing
 * after that may fail the call, not even the sync that makes the mark outlast a power cut. */
static barge_status mark_as_taken(bg_caller *caller, uint64_t id, bg_offered_mark mark,
                                  barge_error *err)
{
    if (mark.slot >= BG_NUM_MARKS)
        return bg_fail_malformed_reply(err);
    if (!caller->connection->marks)
        BG_TRY(map_marks(caller, err));
    bg_marks_file *marks = caller->connection->marks;
    if (!bg_mark_take(marks, mark.slot, mark.entry))
        return bg_connection_fail(caller->connection, err);
    msync(marks, sizeof *marks, MS_SYNC);
    confirm(caller, id, NULL);
    return BARGE_OK;
}

/* The table stays in its name until all that could fail has been done. */
static barge_status take(bg_caller *caller, const bg_query *query,
                         const barge_fetch_options *options, bg_fetch_mode mode,
                         barge_table **table, barge_error *err)
{
    const bg_storage *storage = &(*table)->storage;
    BG_TRY(
        bg_validate(&(*table)->manifest, storage->device, storage->data, options->validate, err));
    if (mode == BG_FETCH_RECV || options->copy)
        BG_TRY(make_writable(table, err));
    BG_TRY(bg_caller_check_shutdown(caller, err));
    if (mode == BG_FETCH_ACK && bg_table_lease(*table))
        bg_table_lease(*table)->timeout = bg_client_timeout(caller->client);
    if (mode != BG_FETCH_RECV)
        return BARGE_OK;
    bg_offered_mark mark = query->results.delivery.mark;
    return mark.entry ? mark_as_taken(caller, query->id, mark, err)
                      : confirm(caller, query->id, err);
}

/* The receiver is told, and the tables behind this one must not wait on it. */
static void pass_over_lost(bg_caller *caller, uint64_t id, bg_fetch_mode mode)
{
    if (mode == BG_FETCH_RECV)
        confirm(caller, id, NULL);
    else if (mode == BG_FETCH_ACK)
        acknowledge(caller, id, NULL);
}

static barge_status read_out(bg_caller *caller, uint64_t id, const bg_fetch_request *request,
                             const bg_delivery *delivery, bool writable, barge_table **table,
                             barge_error *err)
{
    barge_status status = bg_read_out(caller, id, delivery, &request->selection, table, err);
    if (status == BARGE_DATA_LOST) {
        bg_explain(err, status, "version %" PRIu64 " of %s is lost", delivery->version,
                   bg_quote(request->name).text);
        pass_over_lost(caller, id, request->mode);
    }
    if (status != BARGE_OK || request->mode == BG_FETCH_GET)
        bg_query_cancel(caller->connection, id);
    BG_TRY(status);
    (*table)->storage.read_only = !writable;
    if (request->mode == BG_FETCH_ACK)
        bg_table_attach_lease(*table, caller->connection, id);
    return BARGE_OK;
}

static barge_status fetch_once(bg_caller *caller, const bg_fetch_request *request,
                               const barge_fetch_options *options, barge_table **table,
                               bool *try_again, barge_error *err)
{
    BG_SCOPED(bg_query_free) bg_query query = {.type = BG_MESSAGE_FETCH, .args.fetch = *request};
    BG_TRY(bg_query_make(caller, &query, err));
    const bg_delivery *delivery = &query.results.delivery;
    bool writable = request->mode == BG_FETCH_RECV || options->copy;
    barge_table *opened = NULL;
    BG_TRY(delivery->must_be_read
               ? read_out(caller, query.id, request, delivery, writable, &opened, err)
               : bg_open_delivery(caller, &query, writable, &opened, try_again, err));
    opened->version = delivery->version;
    barge_status status = take(caller, &query, options, request->mode, &opened, err);
    if (status == BARGE_OK) {
        *table = opened;
        return BARGE_OK;
    }
    barge_table_release(opened);
    bg_query_cancel(caller->connection, query.id);
    return status;
}

static barge_status fetch(barge_client *client, const char *name, const barge_fetch_options *given,
                          bool is_get, barge_table **table, barge_error *err)
{
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    BG_TRY(bg_options_read(&options, sizeof options, given, err));
    bg_fetch_mode mode = is_get ? BG_FETCH_GET : options.ack ? BG_FETCH_ACK : BG_FETCH_RECV;
    BG_TRY(check_options(name, &options, mode, err));
    if (!table)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the table is NULL");
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, options.timeout, &caller, err));
    if (options.after)
        BG_TRY(bg_require_terms(&caller, "after", err));
    bg_fetch_request request = {.mode = mode,
                                .name = name,
                                .source = options.source,
                                .version = options.version,
                                .selection = options.selection,
                                .after = options.after};
    for (;;) {
        request.timeout = bg_until(caller.deadline);
        BG_TRY(bg_placement_for(&caller, options.device, &request.placement, err));
        bool try_again = false;
        barge_status status = fetch_once(&caller, &request, &options, table, &try_again, err);
        if (!try_again || request.placement.avoid_ipc)
            return status;
    }
}

barge_status barge_get(barge_client *client, const char *name, const barge_fetch_options *options,
                       barge_table **table, barge_error *err)
{
    return BG_CONCERNS(err, fetch(client, name, options, true, table, err), .name = name);
}

barge_status barge_recv(barge_client *client, const char *name, const barge_fetch_options *options,
                        barge_table **table, barge_error *err)
{
    return BG_CONCERNS(err, fetch(client, name, options, false, table, err), .name = name);
}

barge_status barge_ack(barge_table *table, barge_error *err)
{
    bg_lease *lease = table ? bg_table_lease(table) : NULL;
    if (!lease)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table was not received with ack");
    if (lease->is_acknowledged)
        return BARGE_OK;
    bg_caller caller = {.connection = lease->connection};
    BG_TRY(bg_deadline_after(lease->timeout, &caller.deadline, err));
    BG_TRY(acknowledge(&caller, lease->id, err));
    lease->is_acknowledged = true;
    return BARGE_OK;
}
