/* An attempt at a map. A put partitions its table straight into the daemon's memory, as one packed
 * group for each node, and returns while the groups travel. */
#include "client/shuffle.h"

#include "base/checked.h"
#include "client/lease.h"
#include "interop/data.h"
#include "interop/unpack.h"
#include "partition/plan.h"

/* Parts of a large put are cut again if their rows are uneven, but only so often. */
#define MOST_SPLITS 3

struct barge_shuffle_writer {
    barge_shuffle *shuffle;
    bg_connection *connection; /* the attempt ends with it */
    uint64_t id;
    uint32_t map, attempt;
    barge_partition_size *sizes;
    uint64_t sends; /* PUT requests that the daemon may have acted on */
    bool is_open, is_beaten;
    barge_error ending; /* why it is not open */
};

static barge_status open_attempt(bg_caller *caller, void *arg, barge_error *err)
{
    barge_shuffle_writer *writer = arg;
    bg_query query = {BG_MESSAGE_SHUFFLE_WRITE};
    bg_put_shuffle_request(&query.body,
                           &(bg_shuffle_request){0, writer->shuffle->spec.id, writer->map});
    barge_status status = bg_query_make(caller, &query, err);
    writer->id = query.id;
    if (status == BARGE_OK)
        writer->connection = bg_connection_retain(caller->connection);
    bg_query_free(&query);
    return status;
}

barge_status barge_shuffle_writer_open(barge_shuffle *shuffle, uint32_t map, uint32_t attempt,
                                       barge_shuffle_writer **writer, barge_error *err)
{
    barge_shuffle_writer opened = {shuffle, .map = map, .attempt = attempt, .is_open = true};
    BG_TRY(bg_shuffle_call(shuffle->client, bg_client_timeout(shuffle->client), open_attempt,
                           &opened, err));
    opened.sizes = bg_alloc(shuffle->spec.partitions, sizeof *opened.sizes);
    atomic_fetch_add(&shuffle->references, 1);
    *writer = bg_duplicate(&opened, sizeof opened);
    return BARGE_OK;
}

/* Later calls fail with `status`, and say that the attempt `fate`. */
static void end(barge_shuffle_writer *writer, barge_status status, const char *fate,
                const char *cause)
{
    if (!writer->is_open)
        return;
    writer->is_open = false;
    bg_error_set(&writer->ending, status, "attempt %u of map %u %s%s", writer->attempt, writer->map,
                 fate, cause);
    bg_query_cancel(writer->connection, writer->id);
}

void barge_shuffle_abort(barge_shuffle_writer *writer)
{
    end(writer, BARGE_INVALID_INPUT, "has been aborted", "");
}

void barge_shuffle_writer_free(barge_shuffle_writer *writer)
{
    if (!writer)
        return;
    barge_shuffle_abort(writer);
    bg_connection_release(writer->connection);
    barge_shuffle_release(writer->shuffle);
    free(writer->sizes);
    free(writer);
}

static barge_status begin(barge_shuffle_writer *writer, double timeout, bg_caller *caller,
                          barge_error *err)
{
    if (!writer->is_open)
        return bg_error_copy(err, &writer->ending);
    BG_TRY(bg_caller_begin(writer->shuffle->client, timeout, caller, err));
    if (caller->connection == writer->connection)
        return BARGE_OK;
    bg_caller_end(caller);
    end(writer, BARGE_DATA_LOST, "has ended with its connection to the daemon; rerun the map", "");
    return bg_error_copy(err, &writer->ending);
}

typedef struct put {
    barge_shuffle_writer *writer;
    bg_caller caller;
    bg_device *device;
} put;

/* Some rows of a put, once they are counted and cleared to go. */
typedef struct shipment {
    bg_partition_plan *plan;
    uint64_t clearance; /* the id of the PREPARE request */
    uint64_t *leases; /* for each node; 0 if it has none */
    bg_group_target *targets;
} shipment;

static barge_status reserve_groups(put *call, shipment *load, barge_error *err)
{
    const barge_shuffle *shuffle = call->writer->shuffle;
    for (uint32_t node = 0; node < shuffle->spec.nodes.count; node++) {
        uint64_t size = bg_partition_group_size(load->plan, node);
        load->targets[node].device = call->device;
        if (size == 0 && bg_partition_group_rows(load->plan, node) == 0)
            continue;
        const char *owner = shuffle->nodes[node];
        bool is_here = strcmp(owner, call->caller.connection->daemon_name) == 0;
        bg_reservation room;
        BG_TRY(
            bg_reserve_room(&call->caller, call->device, size, is_here ? NULL : owner, &room, err));
        load->leases[node] = room.lease;
        load->targets[node] = (bg_group_target){room.device, room.data};
    }
    return BARGE_OK;
}

static barge_status put_groups(const barge_shuffle *shuffle, const shipment *load, bg_writer *out,
                               barge_error *err)
{
    uint32_t count = shuffle->spec.nodes.count;
    bg_writer *pieces = bg_alloc(count, sizeof *pieces), manifest = {0};
    for (uint32_t partition = 0; partition < shuffle->spec.partitions; partition++) {
        uint64_t rows = bg_partition_rows(load->plan, partition);
        if (rows)
            bg_put_shuffle_piece(
                &pieces[shuffle->owners[partition]],
                (bg_shuffle_piece){partition, rows, bg_partition_bytes(load->plan, partition)});
    }
    barge_status status = BARGE_OK;
    for (uint32_t node = 0; node < count; node++) {
        manifest.size = 0;
        if (pieces[node].size && status == BARGE_OK)
            status = bg_partition_manifest(load->plan, node, &manifest, err);
        if (pieces[node].size && status == BARGE_OK)
            bg_put_shuffle_group(out, &(bg_shuffle_group){node, load->leases[node],
                                                          bg_written(&manifest),
                                                          bg_written(&pieces[node])});
        bg_writer_free(&pieces[node]);
    }
    bg_writer_free(&manifest);
    free(pieces);
    return status;
}

static barge_status hand_over(put *call, const shipment *load, barge_error *err)
{
    barge_shuffle_writer *writer = call->writer;
    bg_query query = {BG_MESSAGE_SHUFFLE_PUT};
    bg_put_shuffle_request(&query.body,
                           &(bg_shuffle_request){bg_until(call->caller.deadline), writer->id});
    bg_put_u64(&query.body, load->clearance);
    barge_status status = put_groups(writer->shuffle, load, &query.body, err);
    if (status == BARGE_OK) {
        writer->sends++;
        status = bg_query_make(&call->caller, &query, err);
    }
    bg_query_free(&query);
    for (uint32_t i = 0; status == BARGE_OK && i < writer->shuffle->spec.partitions; i++) {
        writer->sizes[i].rows += bg_partition_rows(load->plan, i);
        writer->sizes[i].bytes += bg_partition_bytes(load->plan, i);
    }
    return status;
}

static barge_status ship(put *call, bg_partition_plan *plan, uint64_t clearance, barge_error *err)
{
    uint32_t count = call->writer->shuffle->spec.nodes.count;
    shipment load = {plan, clearance, bg_alloc(count, sizeof *load.leases),
                     bg_alloc(count, sizeof *load.targets)};
    barge_status status = reserve_groups(call, &load, err);
    if (status == BARGE_OK)
        status = bg_partition_plan_run(plan, load.targets, err);
    if (status == BARGE_OK)
        status = hand_over(call, &load, err);
    /* A group with no rows may have needed room for dictionaries, but it is not sent. */
    for (uint32_t node = 0; node < count; node++)
        if (load.leases[node] && (status != BARGE_OK || !bg_partition_group_rows(plan, node)))
            bg_query_cancel(call->caller.connection, load.leases[node]);
    if (status != BARGE_OK)
        bg_query_cancel(call->caller.connection, clearance);
    free(load.leases);
    free(load.targets);
    return status;
}

/* Every part would carry the dictionaries and the padding again, so the rows must outweigh those.
 */
static bool is_worth_splitting(const bg_partition_plan *plan, uint32_t partitions, uint64_t size)
{
    uint64_t bytes = 0;
    for (uint32_t partition = 0; partition < partitions; partition++)
        bytes += bg_partition_bytes(plan, partition);
    return bytes > size / 2;
}

/* Ships the planned rows, or says in how many parts they should go. */
static barge_status offer(put *call, bg_partition_plan *plan, bool may_split, uint64_t *rows,
                          uint64_t *parts, barge_error *err)
{
    bg_shuffle_request request = {bg_until(call->caller.deadline), call->writer->id};
    BG_TRY(bg_placement_for(&call->caller, call->device->id, &request.placement, err));
    for (uint32_t node = 0; node < call->writer->shuffle->spec.nodes.count; node++) {
        request.bytes += bg_partition_group_size(plan, node);
        *rows += bg_partition_group_rows(plan, node);
    }
    if (*rows == 0)
        return BARGE_OK;
    bg_query query = {BG_MESSAGE_SHUFFLE_PREPARE};
    bg_put_shuffle_request(&query.body, &request);
    bg_put_u8(&query.body,
              may_split && *rows > 1 &&
                  is_worth_splitting(plan, call->writer->shuffle->spec.partitions, request.bytes));
    barge_status status = bg_query_make(&call->caller, &query, err);
    uint8_t clearance = bg_get_u8(&query.reply);
    uint64_t limit = bg_get_u64(&query.reply), id = query.id;
    if (status == BARGE_OK)
        status = bg_query_check(&query, err);
    bg_query_free(&query);
    if (status != BARGE_OK)
        return status;
    if (clearance == BG_CLEARANCE_GO)
        return ship(call, plan, id, err);
    call->writer->is_beaten = clearance == BG_CLEARANCE_BEATEN;
    if (!call->writer->is_beaten)
        *parts = bg_min(request.bytes / bg_max(limit - limit / 16, 1) + 1, *rows);
    return BARGE_OK;
}

static barge_status put_rows(put *call, const bg_source *source, const bg_partition_rule *rule,
                             int splits_left, barge_error *err);

static barge_status put_part(put *call, const bg_source *source, bg_partition_rule rule,
                             uint64_t start, uint64_t stop, int splits_left, barge_error *err)
{
    barge_selection rows = {.has_rows = true, .row_start = start, .row_stop = stop};
    bg_source part = {0}, ids = {0};
    uint64_t *splits = NULL;
    barge_status status = bg_source_select(source, &rows, &part, err);
    if (status == BARGE_OK && rule.ids) {
        status = bg_source_select(rule.ids, &rows, &ids, err);
        rule.ids = &ids;
    }
    if (rule.splits) {
        splits = bg_alloc(rule.num_partitions, sizeof *splits);
        for (uint32_t i = 0; i + 1 < rule.num_partitions; i++)
            splits[i] = bg_min(bg_max(rule.splits[i], start), stop) - start;
        rule.splits = splits;
    }
    if (status == BARGE_OK)
        status = put_rows(call, &part, &rule, splits_left, err);
    free(splits);
    bg_source_free(&part);
    bg_source_free(&ids);
    return status;
}

static barge_status put_rows(put *call, const bg_source *source, const bg_partition_rule *rule,
                             int splits_left, barge_error *err)
{
    bg_partition_plan *plan;
    BG_TRY(bg_partition_plan_create(source, rule, &plan, err));
    uint64_t rows = 0, parts = 0;
    barge_status status = offer(call, plan, splits_left > 0, &rows, &parts, err);
    bg_partition_plan_free(plan);
    uint64_t step = parts ? (rows + parts - 1) / parts : 0;
    for (uint64_t start = 0; step && start < rows && status == BARGE_OK && !call->writer->is_beaten;
         start += step)
        status =
            put_part(call, source, *rule, start, bg_min(start + step, rows), splits_left - 1, err);
    return status;
}

static barge_status put_data(put *call, barge_data *data, const barge_put_options *options,
                             barge_error *err)
{
    const barge_shuffle *shuffle = call->writer->shuffle;
    bg_partition_rule rule = {.num_partitions = shuffle->spec.partitions,
                              .splits = options->splits,
                              .group_of = shuffle->owners,
                              .num_groups = shuffle->spec.nodes.count};
    const bg_source *source;
    BG_TRY(bg_data_source(data, &source, err));
    if (options->ids)
        BG_TRY(bg_data_source(options->ids, &rule.ids, err));
    else if (!options->splits && shuffle->spec.keys.count)
        rule.keys = (bg_keys){shuffle->keys, shuffle->spec.keys.count, shuffle->spec.hash};
    BG_TRY(bg_device_or(options->device, source->device, &call->device, err));
    bg_conformed conformed;
    barge_status status = bg_conform(&shuffle->empty.schema, source, &conformed, err);
    if (status == BARGE_OK)
        status = put_rows(call, &conformed.source, &rule, MOST_SPLITS, err);
    bg_conformed_free(&conformed);
    return status;
}

barge_status barge_shuffle_put(barge_shuffle_writer *writer, barge_data *data,
                               const barge_put_options *options, barge_error *err)
{
    barge_put_options chosen = BARGE_PUT_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    put call = {writer};
    BG_TRY(begin(writer, chosen.timeout, &call.caller, err));
    uint64_t sends = writer->sends;
    barge_error error;
    barge_status status = put_data(&call, data, &chosen, &error);
    bg_caller_end(&call.caller);
    if (status == BARGE_OK)
        return BARGE_OK;
    if (writer->sends != sends)
        end(writer, status, "was aborted, since a put failed midway: ", error.message);
    return bg_error_copy(err, &error);
}

barge_status barge_shuffle_commit(barge_shuffle_writer *writer, double timeout, bool *won,
                                  barge_error *err)
{
    bg_caller caller;
    BG_TRY(begin(writer, timeout, &caller, err));
    bg_writer sizes = {0};
    for (uint32_t i = 0; i < writer->shuffle->spec.partitions; i++)
        if (writer->sizes[i].rows)
            bg_put_shuffle_piece(
                &sizes, (bg_shuffle_piece){i, writer->sizes[i].rows, writer->sizes[i].bytes});
    bg_query query = {BG_MESSAGE_SHUFFLE_COMMIT};
    bg_put_shuffle_request(&query.body,
                           &(bg_shuffle_request){bg_until(caller.deadline), writer->id});
    bg_put_bytes(&query.body, bg_written(&sizes));
    barge_error error;
    barge_status status = bg_query_make(&caller, &query, &error);
    if (status == BARGE_OK) {
        if (won)
            *won = bg_get_u8(&query.reply);
        end(writer, BARGE_INVALID_INPUT, "has been committed", "");
    } else {
        end(writer, status, "failed to commit: ", error.message);
        bg_error_copy(err, &writer->ending);
    }
    bg_writer_free(&sizes);
    bg_query_free(&query);
    bg_caller_end(&caller);
    return status;
}
