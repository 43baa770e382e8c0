/* An attempt at a map. A put partitions its table straight into the daemon's memory, as one packed
 * group for each node, and returns while the groups travel. */
#include "client/shuffle.h"

#include "base/checked.h"
#include "base/details.h"
#include "client/lease.h"
#include "interop/data.h"
#include "interop/unpack.h"
#include "partition/labels.h"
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
    enum { WRITING, BEATEN, ENDED } state;
    barge_error ending; /* why it has ended */
};

barge_status barge_shuffle_writer_open(barge_shuffle *shuffle, uint32_t map, uint32_t attempt,
                                       barge_shuffle_writer **writer, barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin_for_shuffle(shuffle->client, bg_client_timeout(shuffle->client), &caller,
                                       err));
    BG_SCOPED(bg_free_at)
    barge_partition_size *sizes = bg_try_alloc(shuffle->spec.partitions, sizeof *sizes, err);
    if (!sizes)
        return BARGE_NO_SPACE;
    bg_query query = {.type = BG_MESSAGE_SHUFFLE_WRITE,
                      .args.shuffle = {.target = shuffle->spec.id, .index = map}};
    BG_TRY(bg_shuffle_concerns(shuffle, bg_query_run(&caller, &query, err), err));
    barge_shuffle_writer opened = {.shuffle = shuffle,
                                   .connection = BG_TAKE(caller.connection),
                                   .id = query.id,
                                   .map = map,
                                   .attempt = attempt,
                                   .sizes = BG_TAKE(sizes)};
    atomic_fetch_add(&shuffle->references, 1);
    *writer = bg_duplicate(&opened, sizeof opened);
    return BARGE_OK;
}

/* Later calls fail with `status`, and say that the attempt `fate`. `cause` may be NULL. */
static void end(barge_shuffle_writer *writer, barge_status status, const char *fate,
                const barge_error *cause)
{
    if (writer->state == ENDED)
        return;
    writer->state = ENDED;
    bg_error_set(&writer->ending, status, "attempt %u of map %u %s%s", writer->attempt, writer->map,
                 fate, cause ? cause->message : "");
    BG_CONCERNS(&writer->ending, status, .node = barge_error_node(cause));
    bg_query_cancel(writer->connection, writer->id);
}

void barge_shuffle_abort(barge_shuffle_writer *writer)
{
    end(writer, BARGE_INVALID_INPUT, "has been aborted", NULL);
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
    if (writer->state == ENDED)
        return bg_error_copy(err, &writer->ending);
    BG_TRY(bg_caller_begin_for_shuffle(writer->shuffle->client, timeout, caller, err));
    if (caller->connection == writer->connection)
        return BARGE_OK;
    bg_caller_end(caller);
    end(writer, BARGE_DATA_LOST, "has ended with its connection to the daemon; rerun the map",
        NULL);
    return bg_error_copy(err, &writer->ending);
}

typedef struct put {
    barge_shuffle_writer *writer;
    bg_caller caller;
    bg_device *device;
} put;

/* A group with no rows may still need memory for its dictionaries, but it is not sent. */
static bool needs_block(const bg_partition_plan *plan, uint32_t node)
{
    return bg_partition_group_size(plan, node) || bg_partition_group_rows(plan, node);
}

/* Fills a target for each node, and a lease for each that needs a block. */
static barge_status reserve_groups(put *call, const bg_partition_plan *plan, uint64_t *leases,
                                   bg_group_target *targets, barge_error *err)
{
    const barge_shuffle *shuffle = call->writer->shuffle;
    uint32_t num_nodes = shuffle->spec.nodes.count, count = 0;
    BG_SCOPED(bg_free_at) bg_leased_block *blocks = bg_try_alloc(num_nodes, sizeof *blocks, err);
    if (!blocks)
        return BARGE_NO_SPACE;
    for (uint32_t node = 0; node < num_nodes; node++)
        if (needs_block(plan, node))
            blocks[count++].wanted = (bg_block_request){
                .peer = shuffle->nodes[node], .size = bg_partition_group_size(plan, node)};
    BG_TRY(bg_lease_blocks(&call->caller, call->device, blocks, count, err));
    for (uint32_t node = 0, at = 0; node < num_nodes; node++) {
        bg_leased_block block = needs_block(plan, node) ? blocks[at++] : (bg_leased_block){0};
        leases[node] = block.lease;
        targets[node] = (bg_group_target){.device = call->device, .buffer = block.data};
    }
    return BARGE_OK;
}

static barge_status put_groups(const barge_shuffle *shuffle, bg_partition_plan *plan,
                               const uint64_t *leases, bg_writer *out, barge_error *err)
{
    uint32_t count = shuffle->spec.nodes.count;
    bg_writer *pieces = bg_try_alloc(count, sizeof *pieces, err), manifest = {0};
    if (!pieces)
        return BARGE_NO_SPACE;
    BG_EACH (of_node, pieces, count)
        *of_node = BG_CHECKED_WRITER;
    for (uint32_t partition = 0; partition < shuffle->spec.partitions; partition++) {
        uint64_t rows = bg_partition_rows(plan, partition);
        if (rows)
            bg_put_shuffle_piece(&pieces[shuffle->owners[partition]],
                                 &(bg_shuffle_piece){.partition = partition,
                                                     .rows = rows,
                                                     .bytes = bg_partition_bytes(plan, partition)});
    }
    barge_status status = BARGE_OK;
    for (uint32_t node = 0; node < count; node++) {
        manifest.size = 0;
        if (status == BARGE_OK)
            status = bg_writer_check(&pieces[node], err);
        if (pieces[node].size && status == BARGE_OK)
            status = bg_partition_manifest(plan, node, &manifest, err);
        if (pieces[node].size && status == BARGE_OK)
            bg_put_shuffle_group(out, &(bg_shuffle_group){.node = node,
                                                          .lease = leases[node],
                                                          .manifest = bg_written(&manifest),
                                                          .pieces = bg_written(&pieces[node])});
        bg_writer_free(&pieces[node]);
    }
    bg_writer_free(&manifest);
    free(pieces);
    return status == BARGE_OK ? bg_writer_check(out, err) : status;
}

static barge_status hand_over(put *call, bg_partition_plan *plan, const uint64_t *leases,
                              uint64_t prepare_id, barge_error *err)
{
    barge_shuffle_writer *writer = call->writer;
    BG_SCOPED(bg_writer_free) bg_writer groups = BG_CHECKED_WRITER;
    BG_TRY(put_groups(writer->shuffle, plan, leases, &groups, err));
    bg_query query = {
        .type = BG_MESSAGE_SHUFFLE_PUT,
        .args = {.shuffle = {.timeout = bg_until(call->caller.deadline), .target = writer->id},
                 .target = prepare_id,
                 .groups = bg_written(&groups)}};
    writer->sends++;
    BG_TRY(bg_query_run(&call->caller, &query, err));
    for (uint32_t i = 0; i < writer->shuffle->spec.partitions; i++) {
        writer->sizes[i].rows += bg_partition_rows(plan, i);
        writer->sizes[i].bytes += bg_partition_bytes(plan, i);
    }
    return BARGE_OK;
}

static barge_status send_groups(put *call, bg_partition_plan *plan, uint64_t prepare_id,
                                barge_error *err)
{
    uint32_t count = call->writer->shuffle->spec.nodes.count;
    BG_SCOPED(bg_free_at) uint64_t *leases = bg_try_alloc(count, sizeof *leases, err);
    if (!leases)
        return BARGE_NO_SPACE;
    BG_SCOPED(bg_free_at) bg_group_target *targets = bg_try_alloc(count, sizeof *targets, err);
    if (!targets)
        return BARGE_NO_SPACE;
    barge_status status = reserve_groups(call, plan, leases, targets, err);
    if (status == BARGE_OK)
        status = bg_partition_plan_run(plan, targets, err);
    if (status == BARGE_OK)
        status = hand_over(call, plan, leases, prepare_id, err);
    for (uint32_t node = 0; node < count; node++)
        if (leases[node] && (status != BARGE_OK || !bg_partition_group_rows(plan, node)))
            bg_query_cancel(call->caller.connection, leases[node]);
    if (status != BARGE_OK)
        bg_query_cancel(call->caller.connection, prepare_id);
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

/* Sends the planned rows, or says in how many parts they should go. */
static barge_status put_planned(put *call, bg_partition_plan *plan, bool may_split, uint64_t *rows,
                                uint64_t *parts, barge_error *err)
{
    bg_shuffle_request request = {.timeout = bg_until(call->caller.deadline),
                                  .target = call->writer->id};
    BG_TRY(bg_placement_for(&call->caller, call->device->id, &request.placement, err));
    for (uint32_t node = 0; node < call->writer->shuffle->spec.nodes.count; node++) {
        request.bytes += bg_partition_group_size(plan, node);
        *rows += bg_partition_group_rows(plan, node);
    }
    if (*rows == 0)
        return BARGE_OK;
    may_split &= *rows > 1 &&
                 is_worth_splitting(plan, call->writer->shuffle->spec.partitions, request.bytes);
    bg_query query = {.type = BG_MESSAGE_SHUFFLE_PREPARE,
                      .args = {.shuffle = request, .may_split = may_split}};
    BG_TRY(bg_query_run(&call->caller, &query, err));
    uint64_t limit = query.results.number;
    if (query.results.clearance == BG_CLEARANCE_GO)
        return send_groups(call, plan, query.id, err);
    if (query.results.clearance == BG_CLEARANCE_BEATEN)
        call->writer->state = BEATEN;
    else
        *parts = bg_min(request.bytes / bg_max(limit - limit / 16, 1) + 1, *rows);
    return BARGE_OK;
}

static barge_status put_rows(put *call, const bg_source *source, const bg_partition_rule *rule,
                             int splits_left, barge_error *err);

static barge_status put_part(put *call, const bg_source *source, bg_partition_rule rule,
                             uint64_t start, uint64_t stop, int splits_left, barge_error *err)
{
    barge_selection rows = {.has_rows = true, .row_start = start, .row_stop = stop};
    BG_SCOPED(bg_source_free) bg_source part = {0}, ids = {0};
    BG_SCOPED(bg_free_at) uint64_t *splits = NULL;
    BG_TRY(bg_source_select(source, &rows, &part, err));
    if (rule.ids) {
        BG_TRY(bg_source_select(rule.ids, &rows, &ids, err));
        rule.ids = &ids;
    }
    if (rule.splits) {
        splits = bg_try_alloc(rule.num_partitions, sizeof *splits, err);
        if (!splits)
            return BARGE_NO_SPACE;
        for (uint32_t i = 0; i + 1 < rule.num_partitions; i++)
            splits[i] = bg_min(bg_max(rule.splits[i], start), stop) - start;
        rule.splits = splits;
    }
    return put_rows(call, &part, &rule, splits_left, err);
}

static barge_status put_rows(put *call, const bg_source *source, const bg_partition_rule *rule,
                             int splits_left, barge_error *err)
{
    bg_partition_plan *plan;
    BG_TRY(bg_partition_plan_create(source, rule, &plan, err));
    uint64_t rows = 0, parts = 0;
    barge_status status = put_planned(call, plan, splits_left > 0, &rows, &parts, err);
    bg_partition_plan_free(plan);
    uint64_t step = parts ? (rows + parts - 1) / parts : 0;
    for (uint64_t start = 0;
         step && start < rows && status == BARGE_OK && call->writer->state != BEATEN; start += step)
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
        rule.keys = (bg_keys){
            .names = shuffle->keys, .count = shuffle->spec.keys.count, .hash = shuffle->spec.hash};
    BG_TRY(bg_device_or(options->device, source->device, &call->device, err));
    BG_SCOPED(bg_labelled_free) bg_labelled labelled = {0};
    if (bg_has_label_column(&shuffle->empty.schema))
        BG_TRY(bg_label_rows(&source, true, &labelled, err));
    BG_SCOPED(bg_conformed_free) bg_conformed conformed = {0};
    BG_TRY(bg_conform(&shuffle->empty.schema, source, &conformed, err));
    return put_rows(call, &conformed.source, &rule, MOST_SPLITS, err);
}

bool bg_shuffle_drops_labels(const barge_shuffle_writer *writer, barge_data *data)
{
    const bg_source *source;
    return !data->is_set && !bg_has_label_column(&writer->shuffle->empty.schema) &&
           bg_data_source(data, &source, NULL) == BARGE_OK && bg_has_own_labels(source);
}

barge_status barge_shuffle_put(barge_shuffle_writer *writer, barge_data *data,
                               const barge_put_options *options, barge_error *err)
{
    barge_put_options chosen = BARGE_PUT_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    put call = {.writer = writer};
    BG_TRY(bg_shuffle_concerns(writer->shuffle, begin(writer, chosen.timeout, &call.caller, err),
                               err));
    uint64_t sends = writer->sends;
    barge_error error;
    barge_status status = put_data(&call, data, &chosen, &error);
    bg_caller_end(&call.caller);
    if (status == BARGE_OK)
        return BARGE_OK;
    if (writer->sends != sends)
        end(writer, status, "was aborted, since a put failed midway: ", &error);
    return bg_shuffle_concerns(writer->shuffle, bg_error_copy(err, &error), err);
}

barge_status barge_shuffle_commit(barge_shuffle_writer *writer, double timeout, bool *won,
                                  barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_shuffle_concerns(writer->shuffle, begin(writer, timeout, &caller, err), err));
    BG_SCOPED(bg_writer_free) bg_writer sizes = BG_CHECKED_WRITER;
    bg_put_shuffle_sizes(&sizes, writer->sizes, writer->shuffle->spec.partitions);
    bg_query query = {
        .type = BG_MESSAGE_SHUFFLE_COMMIT,
        .args = {.shuffle = {.timeout = bg_until(caller.deadline), .target = writer->id},
                 .pieces = bg_written(&sizes)}};
    barge_error error;
    if (bg_writer_check(&sizes, &error) != BARGE_OK ||
        bg_query_run(&caller, &query, &error) != BARGE_OK) {
        end(writer, error.status, "failed to commit: ", &error);
        return bg_shuffle_concerns(writer->shuffle, bg_error_copy(err, &writer->ending), err);
    }
    if (won)
        *won = query.results.has_won;
    end(writer, BARGE_INVALID_INPUT, "has been committed", NULL);
    return BARGE_OK;
}
