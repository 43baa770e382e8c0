/* get, get_many, recv and ack. */
#include "client/fetch.h"

#include "base/details.h"
#include "base/paths.h"
#include "client/lease.h"
#include "client/readout.h"
#include "interop/data.h"
#include "pack/table.h"

#include <barge/tree.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

/* One table's request. Its query points to nothing else in it. */
typedef struct fetching {
    barge_fetch_options options;
    bg_table_test *is_for_caller; /* may be NULL */
    bg_query query;
} fetching;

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

/* Swaps a table that others hold, or whose columns are tied, for a copy of this process's own. */
static barge_status make_writable(barge_table **table, barge_error *err)
{
    if (!(*table)->storage.read_only && !bg_manifest_has_ties(&(*table)->manifest))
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
    return bg_query_post(caller, BG_MESSAGE_CONFIRM, id, err);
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
    bg_marks_file *marks = caller->connection->marks;
    if (!bg_mark_take(marks, mark.slot, mark.entry))
        return bg_connection_fail(caller->connection, err);
    msync(marks, sizeof *marks, MS_SYNC);
    confirm(caller, id, NULL);
    return BARGE_OK;
}

static barge_status await_caller(const fetching *fetch, const barge_table *table, barge_error *err)
{
    return !fetch->is_for_caller || fetch->is_for_caller(table) ? bg_call_await_finish(err)
                                                                : BARGE_OK;
}

/* The table stays in its name until all that could fail has been done. */
static barge_status take(bg_caller *caller, const fetching *fetch, barge_table **table,
                         barge_error *err)
{
    const bg_query *query = &fetch->query;
    const barge_fetch_options *options = &fetch->options;
    bg_fetch_mode mode = query->args.fetch.mode;
    const bg_storage *storage = &(*table)->storage;
    BG_TRY(
        bg_validate(&(*table)->manifest, storage->device, storage->data, options->validate, err));
    if (mode == BG_FETCH_RECV || options->copy)
        BG_TRY(make_writable(table, err));
    bg_offered_mark mark = query->results.delivery.mark;
    if (mode == BG_FETCH_RECV && mark.entry && !caller->connection->marks)
        BG_TRY(map_marks(caller, err));
    if (mode != BG_FETCH_GET || options->into)
        BG_TRY(await_caller(fetch, *table, err));
    BG_TRY(bg_caller_check_shutdown(caller, err));
    if (options->into)
        BG_TRY(barge_table_copy_into(*table, options->into, err));
    if (mode == BG_FETCH_ACK && bg_table_lease(*table))
        bg_table_lease(*table)->timeout = bg_client_timeout(caller->client);
    if (mode != BG_FETCH_RECV)
        return BARGE_OK;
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

static barge_status prepare(fetching *fetch, const char *name, const barge_fetch_options *given,
                            bool is_get, barge_error *err)
{
    barge_fetch_options *options = &fetch->options;
    *options = (barge_fetch_options)BARGE_FETCH_OPTIONS;
    BG_TRY(bg_options_read(options, sizeof *options, given, err));
    bg_fetch_mode mode = is_get ? BG_FETCH_GET : options->ack ? BG_FETCH_ACK : BG_FETCH_RECV;
    fetch->query = (bg_query){.type = BG_MESSAGE_FETCH,
                              .args.fetch = {.mode = mode,
                                             .name = name,
                                             .source = options->source,
                                             .version = options->version,
                                             .selection = options->selection,
                                             .after = options->after}};
    return check_options(name, options, mode, err);
}

/* Fills in what depends on the connection and on the time. */
static barge_status address(const bg_caller *caller, fetching *fetch, barge_error *err)
{
    bg_fetch_request *request = &fetch->query.args.fetch;
    if (request->after)
        BG_TRY(bg_require_terms(caller, "after", err));
    request->timeout = bg_until(caller->deadline);
    return bg_placement_for(caller, fetch->options.device, &request->placement, err);
}

static barge_status open_answer(bg_caller *caller, fetching *fetch, barge_table **table,
                                bool *try_again, barge_error *err)
{
    bg_query *query = &fetch->query;
    const bg_fetch_request *request = &query->args.fetch;
    const bg_delivery *delivery = &query->results.delivery;
    bool writable = request->mode == BG_FETCH_RECV || fetch->options.copy;
    barge_table *opened = NULL;
    BG_TRY(delivery->must_be_read
               ? read_out(caller, query->id, request, delivery, writable, &opened, err)
               : bg_open_delivery(caller, query, writable, &opened, try_again, err));
    opened->version = delivery->version;
    barge_status status = take(caller, fetch, &opened, err);
    if (status == BARGE_OK) {
        *table = opened;
        return BARGE_OK;
    }
    barge_table_release(opened);
    bg_query_cancel(caller->connection, query->id);
    return status;
}

static barge_status ask(bg_caller *caller, fetching *fetch, barge_error *err)
{
    BG_TRY(address(caller, fetch, err));
    return bg_query_make(caller, &fetch->query, err);
}

/* Makes a table of the answer, and frees that. It asks again if the table cannot be reached. */
static barge_status conclude(bg_caller *caller, fetching *fetch, barge_table **table,
                             barge_error *err)
{
    bool try_again = false;
    barge_status status = open_answer(caller, fetch, table, &try_again, err);
    bg_query_free(&fetch->query);
    if (!try_again || fetch->query.args.fetch.placement.avoid_ipc)
        return status;
    fetch->query = (bg_query){.type = BG_MESSAGE_FETCH, .args = fetch->query.args};
    BG_TRY(ask(caller, fetch, err));
    return conclude(caller, fetch, table, err);
}

static barge_status fetch(barge_client *client, const char *name, const barge_fetch_options *given,
                          bool is_get, bg_table_test *is_for_caller, barge_table **table,
                          barge_error *err)
{
    fetching one = {.is_for_caller = is_for_caller};
    BG_TRY(prepare(&one, name, given, is_get, err));
    if (!table)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the table is NULL");
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, one.options.timeout, &caller, err));
    BG_TRY(ask(&caller, &one, err));
    return conclude(&caller, &one, table, err);
}

/* A daemon that cannot take them in one request still serves them all at the same time. */
static barge_status send_all(bg_caller *caller, const fetching *all, size_t count, barge_error *err)
{
    if (!(caller->connection->features & BG_LOCAL_FETCHES_MANY)) {
        BG_EACH (one, all, count) {
            bg_query alone = {
                .type = BG_MESSAGE_FETCH, .id = one->query.id, .args = one->query.args};
            BG_TRY(bg_query_send(caller, &alone, err));
        }
        return BARGE_OK;
    }
    BG_SCOPED(bg_writer_free) bg_writer fetches = BG_CHECKED_WRITER, encoded = BG_CHECKED_WRITER;
    BG_EACH (one, all, count) {
        encoded.size = 0;
        bg_put_fetch_request(&encoded, &one->query.args.fetch);
        bg_put_bytes(&fetches, bg_written(&encoded));
    }
    BG_TRY(bg_writer_check(&encoded, err));
    BG_TRY(bg_writer_check(&fetches, err));
    bg_query query = {
        .type = BG_MESSAGE_FETCH_MANY, .id = all->query.id, .args.fetches = bg_written(&fetches)};
    return bg_query_send(caller, &query, err);
}

/* On failure, some of `tables` may have been set. */
static barge_status fetch_all(bg_caller *caller, fetching *all, size_t count, barge_table **tables,
                              barge_error *err)
{
    BG_EACH (one, all, count)
        BG_TRY(BG_CONCERNS(err, address(caller, one, err), .name = one->query.args.fetch.name));
    uint64_t id = bg_new_ids(caller, count);
    BG_EACH (one, all, count) {
        one->query.id = id++;
        bg_query_expect(caller, &one->query);
    }
    barge_status status = send_all(caller, all, count, err);
    size_t next = 0;
    for (; next < count && status == BARGE_OK; next++) {
        status = bg_query_await(caller, &all[next].query, err);
        if (status == BARGE_OK)
            status = conclude(caller, &all[next], &tables[next], err);
        BG_CONCERNS(err, status, .name = all[next].query.args.fetch.name);
    }
    for (; next < count; next++)
        bg_query_give_up(caller, &all[next].query);
    return status;
}

barge_status barge_get_many(barge_client *client, const barge_wanted *wanted, size_t count,
                            double timeout, barge_table **tables, barge_error *err)
{
    if (count > BARGE_MAX_WANTED)
        return bg_fail(err, BARGE_INVALID_INPUT, "at most %d tables can be got at once, not %zu",
                       BARGE_MAX_WANTED, count);
    if (count && (!wanted || !tables))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       wanted ? "the place for the tables is NULL" : "the wanted tables are NULL");
    BG_SCOPED(bg_free_at) fetching *all = bg_try_alloc(count, sizeof *all, err);
    if (!all)
        return BARGE_NO_SPACE;
    for (size_t i = 0; i < count; i++) {
        barge_status status = prepare(&all[i], wanted[i].name, wanted[i].options, true, err);
        if (status == BARGE_OK && all[i].options.into)
            status = bg_fail(err, BARGE_INVALID_INPUT,
                             "get_many takes no `into`; use barge_table_copy_into afterwards");
        if (status != BARGE_OK)
            return bg_explain(err, status, "item %zu", i);
    }
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(client, timeout, &caller, err));
    BG_SCOPED(bg_free_at) barge_table **got = bg_try_alloc(count, sizeof(barge_table *), err);
    if (!got)
        return BARGE_NO_SPACE;
    barge_status status = count ? fetch_all(&caller, all, count, got, err) : BARGE_OK;
    if (status == BARGE_OK)
        status = bg_call_await_finish(err);
    for (size_t i = 0; i < count; i++)
        if (status == BARGE_OK)
            tables[i] = got[i];
        else
            barge_table_release(got[i]);
    return status;
}

barge_status barge_get(barge_client *client, const char *name, const barge_fetch_options *options,
                       barge_table **table, barge_error *err)
{
    return BG_CONCERNS(err, fetch(client, name, options, true, NULL, table, err), .name = name);
}

barge_status bg_recv(barge_client *client, const char *name, const barge_fetch_options *options,
                     bg_table_test *is_for_caller, barge_table **table, barge_error *err)
{
    return BG_CONCERNS(err, fetch(client, name, options, false, is_for_caller, table, err),
                       .name = name);
}

barge_status barge_recv(barge_client *client, const char *name, const barge_fetch_options *options,
                        barge_table **table, barge_error *err)
{
    return bg_recv(client, name, options, NULL, table, err);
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
