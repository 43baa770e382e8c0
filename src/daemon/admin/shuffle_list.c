/* No node knows all of a shuffle: each has its own bytes and clients, and some hear late or never
 * of winners and sizes. So each gives a row of what it knows, and the node that was asked takes
 * each group of values from the row that is furthest on. */
#include "daemon/admin/shuffle_list.h"

#include "base/checked.h"
#include "daemon/tables/catalog.h"
#include "wire/report.h"

#include <inttypes.h>

/* An operator's listing is not held up for longer by a peer that hangs. */
#define PATIENCE (2 * BG_SECOND)
/* A list of maps or of nodes is cut once it has so many characters. */
#define LONGEST_LIST 200

/* NULL ends each list. */
static const char *const identity_keys[] = {"name", "id", "partitions", "maps", "replicas", NULL};
static const char *const roster_keys[] = {"decider",     "replicas_held",   "lost_node",
                                          "age_seconds", "expires_unix_ms", NULL};
static const char *const map_keys[] = {"maps_committed", "maps_missing", "missing", NULL};
static const char *const size_keys[] = {"rows", "largest_partition", "largest_partition_bytes",
                                        "skew_percent", NULL};
static const char *const summed_keys[] = {
    "bytes", "gpu_bytes", "host_bytes", "disk_bytes", "open_writers", "waiting_readers", NULL};

typedef struct held_bytes {
    uint64_t gpu, host, disk;
} held_bytes;

typedef struct own_rows {
    bg_writer *out;
    const bg_shuffler *shuffler;
    const char *node;
    const bg_remote_get_label *asked;
    bg_map held; /* by id */
    bool has_counted; /* only once a shuffle is asked for: each creation asks for its name */
} own_rows;

static void count_body(void *arg, const bg_shuffle_spec *shuffle, const void *body)
{
    own_rows *rows = arg;
    const bg_stored_table *table = bg_stored_rest(body);
    held_bytes *held = bg_map_get(&rows->held, BG_KEY(shuffle->id));
    if (!held)
        bg_map_put(&rows->held, BG_KEY(shuffle->id), held = BG_NEW(held_bytes));
    if (bg_stored_is_on_disk(table))
        held->disk += table->size;
    else if (bg_is_host(bg_stored_device(table)))
        held->host += table->size;
    else
        held->gpu += table->size;
}

/* Readies a list for its next item. Returns false once the list is full. */
static bool continue_list(bg_writer *list)
{
    bool has_space = list->size < LONGEST_LIST;
    bg_put_format(list, "%s%s", list->size ? ", " : "", has_space ? "" : "...");
    return has_space;
}

static const char *text_of(const bg_writer *list)
{
    return list->size ? (const char *)list->data : "";
}

static void put_maps(bg_writer *out, const bg_shuffle_report *report)
{
    uint32_t maps = report->spec->maps;
    BG_SCOPED(bg_writer_free) bg_writer missing = {0};
    for (uint32_t map = 0; map < maps; map++) {
        uint32_t first = map;
        while (map < maps && !(report->winners && report->winners[map]))
            map++;
        if (map == first)
            continue;
        if (!continue_list(&missing))
            break;
        bg_put_format(&missing, "%u", first);
        if (map - 1 > first)
            bg_put_format(&missing, "-%u", map - 1);
    }
    uint32_t committed = report->winners ? report->num_won : 0;
    bg_report_integer(out, "maps_committed", committed);
    bg_report_integer(out, "maps_missing", maps - committed);
    bg_report_text(out, "missing", text_of(&missing));
}

static void put_sizes(bg_writer *out, const bg_shuffle_report *report)
{
    barge_partition_size total = {0};
    uint64_t most = 0;
    uint32_t partitions = report->spec->partitions, largest = 0;
    for (uint32_t partition = 0; report->sizes && partition < partitions; partition++) {
        barge_partition_size size = report->sizes[partition];
        total.rows += size.rows;
        total.bytes += size.bytes;
        largest = size.bytes > most ? partition : largest;
        most = bg_max(most, size.bytes);
    }
    double share = (double)most / (double)bg_max(total.bytes, 1);
    bg_report_integer(out, "rows", total.rows);
    bg_report_integer(out, "largest_partition", largest);
    bg_report_integer(out, "largest_partition_bytes", most);
    bg_report_integer(out, "skew_percent", (uint64_t)(100 * share * partitions + 0.5));
}

static bool is_asked_for(const bg_remote_get_label *asked, const char *name, const char *id)
{
    const char *wanted = asked->request.name;
    if (asked->is_prefix || !*wanted)
        return strncmp(name, wanted, strlen(wanted)) == 0;
    return strcmp(name, wanted) == 0 || strcmp(id, wanted) == 0;
}

static void put_own_row(void *arg, const bg_shuffle_report *report)
{
    static const held_bytes nothing = {0};
    own_rows *rows = arg;
    bg_writer *out = rows->out;
    const bg_shuffle_spec *spec = report->spec;
    BG_SCOPED(bg_free_at) char *id = bg_format("%016" PRIx64, spec->id);
    if (!is_asked_for(rows->asked, spec->name, id))
        return;
    if (!rows->has_counted)
        bg_shuffle_visit_bodies(rows->shuffler->node, count_body, rows);
    rows->has_counted = true;
    const held_bytes *held = bg_map_get(&rows->held, BG_KEY(spec->id));
    held = held ? held : &nothing;
    bg_report_text(out, "node", rows->node);
    bg_report_text(out, "name", spec->name);
    bg_report_text(out, "id", id);
    bg_report_integer(out, "partitions", spec->partitions);
    bg_report_integer(out, "maps", spec->maps);
    bg_report_integer(out, "replicas", bg_max(spec->replicas, 1));
    bg_report_integer(out, "roster_version", report->roster_version);
    bg_report_bool(out, "decides", strcmp(report->decider, rows->node) == 0);
    bg_report_text(out, "decider", report->decider);
    bg_report_integer(out, "replicas_held", report->fewest_replicas);
    bg_report_text(out, "lost_node", report->lost_node ? report->lost_node : "");
    bg_report_integer(out, "age_seconds", report->age / BG_SECOND);
    bg_report_integer(
        out, "expires_unix_ms",
        report->time_left == BG_NEVER ? 0 : (bg_wall_clock() + report->time_left) / BG_MILLISECOND);
    put_maps(out, report);
    put_sizes(out, report);
    bg_report_integer(out, "bytes", held->gpu + held->host + held->disk);
    bg_report_integer(out, "gpu_bytes", held->gpu);
    bg_report_integer(out, "host_bytes", held->host);
    bg_report_integer(out, "disk_bytes", held->disk);
    bg_report_integer(out, "open_writers", report->open_writers);
    bg_report_integer(out, "waiting_readers", report->waiting_readers);
    bg_report_end_row(out);
}

void bg_put_own_shuffles(bg_writer *out, const bg_shuffler *shuffler,
                         const bg_remote_get_label *asked)
{
    if (!shuffler->node)
        return;
    own_rows rows = {
        .out = out, .shuffler = shuffler, .node = shuffler->service->settings.name, .asked = asked};
    bg_shuffle_describe(shuffler->node, put_own_row, &rows);
    bg_map_clear(&rows.held, free);
}

/* What one node says of one shuffle. */
typedef struct node_row {
    const barge_report *report;
    size_t index;
    const char *name, *id, *node;
} node_row;

static uint64_t number_in(const node_row *row, const char *key)
{
    return (uint64_t)bg_report_integer_at(row->report, row->index, key);
}

static void copy_values(bg_writer *out, const node_row *row, const char *const *keys)
{
    for (; *keys; keys++)
        bg_report_copy(out, barge_report_find(row->report, row->index, *keys));
}

/* Of rows that are equal in `key`, the decider's own has heard the most. */
static const node_row *furthest_on(const node_row *rows, size_t count, const char *key)
{
    const node_row *best = rows;
    BG_EACH (row, rows, count)
        if (number_in(row, key) > number_in(best, key) ||
            (number_in(row, key) == number_in(best, key) && number_in(row, "decides")))
            best = row;
    return best;
}

static void put_shuffle(bg_writer *out, const node_row *rows, size_t count, const char *unanswered)
{
    const node_row *roster = furthest_on(rows, count, "roster_version");
    const node_row *maps = furthest_on(rows, count, "maps_committed");
    copy_values(out, roster, identity_keys);
    bg_report_text(out, "state",
                   *bg_report_text_at(roster->report, roster->index, "lost_node") ? "lost"
                   : number_in(maps, "maps_missing")                              ? "writing"
                                                                                  : "complete");
    copy_values(out, roster, roster_keys);
    copy_values(out, maps, map_keys);
    copy_values(out, furthest_on(rows, count, "rows"), size_keys);
    for (const char *const *key = summed_keys; *key; key++) {
        uint64_t sum = 0;
        BG_EACH (row, rows, count)
            sum += number_in(row, *key);
        bg_report_integer(out, *key, sum);
    }
    bg_report_text(out, "unanswered", unanswered);
    bg_report_end_row(out);
    BG_EACH (row, rows, count) {
        bg_report_text(out, "node", row->node);
        copy_values(out, row, summed_keys);
        bg_report_end_row(out);
    }
}

static int compare_shuffles(const node_row *a, const node_row *b)
{
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->id, b->id);
}

static int compare_rows(const void *first, const void *second)
{
    const node_row *a = first, *b = second;
    int order = compare_shuffles(a, b);
    return order ? order : strcmp(a->node, b->node);
}

/* Nobody could join such a shuffle from here to remove it. `node` is NULL once it has stopped. */
static bool repeat_any_drop(bg_shuffle_node *node, const node_row *rows, size_t count)
{
    uint64_t id = strtoull(rows->id, NULL, 16);
    if (!node || !bg_shuffle_was_dropped(node, id))
        return false;
    BG_EACH (row, rows, count)
        bg_shuffle_repeat_drop(node, row->node, id);
    return true;
}

static void put_shuffles(bg_writer *out, bg_shuffle_node *node, node_row *rows, size_t count,
                         const char *unanswered)
{
    if (count)
        qsort(rows, count, sizeof *rows, compare_rows);
    for (size_t first = 0, end = 0; first < count && bg_report_has_space(out); first = end) {
        while (end < count && compare_shuffles(&rows[first], &rows[end]) == 0)
            end++;
        if (!repeat_any_drop(node, rows + first, end - first))
            put_shuffle(out, rows + first, end - first, unanswered);
    }
}

/* Appends a node_row for each row. They borrow from the result, which is NULL for a bad report. */
static barge_report *add_rows(bg_writer *rows, const bg_writer *bytes)
{
    barge_report *report;
    if (bg_report_parse(bg_written(bytes), &report, NULL) != BARGE_OK)
        return NULL;
    for (size_t index = 0; index < barge_report_num_rows(report); index++) {
        node_row row = {.report = report,
                        .index = index,
                        .name = bg_report_text_at(report, index, "name"),
                        .id = bg_report_text_at(report, index, "id"),
                        .node = bg_report_text_at(report, index, "node")};
        bg_put_raw(rows, &row, sizeof row);
    }
    return report;
}

static void peers_answered(bg_gathering *peers)
{
    bg_shuffle_listing *listing = BG_CONTAINER(peers, bg_shuffle_listing, peers);
    size_t num_peers = peers->num_answers;
    BG_SCOPED(bg_writer_free) bg_writer own = {0}, rows = {0}, unanswered = {0}, merged = {0};
    BG_SCOPED(bg_free_at)
    barge_report **reports = (barge_report **)bg_alloc(num_peers + 1, sizeof(barge_report *));
    bg_put_own_shuffles(&own, listing->shuffler, &listing->asked);
    reports[num_peers] = add_rows(&rows, &own);
    bool may_name = true;
    for (size_t i = 0; i < num_peers; i++) {
        const bg_peer_answer *answer = &peers->answers[i];
        if (answer->error.status == BARGE_OK)
            reports[i] = add_rows(&rows, &answer->report);
        if (reports[i] || !may_name)
            continue;
        may_name = continue_list(&unanswered);
        bg_put_format(&unanswered, "%s", may_name ? answer->peer : "");
    }
    put_shuffles(&merged, listing->shuffler->node, (node_row *)rows.data,
                 rows.size / sizeof(node_row), text_of(&unanswered));
    for (size_t i = 0; i <= num_peers; i++)
        barge_report_free(reports[i]);
    listing->done(listing, &merged);
}

void bg_shuffle_listing_start(bg_shuffle_listing *listing, bg_remote_gets *gets, const char *name,
                              bool is_prefix, bg_time patience)
{
    listing->asked =
        (bg_remote_get_label){.request = {.timeout = patience, .name = bg_duplicate_text(name)},
                              .action = BG_REMOTE_LIST_SHUFFLES,
                              .is_prefix = is_prefix};
    listing->peers = (bg_gathering){.done = peers_answered, .is_hasty = true};
    bg_gathering_start(&listing->peers, gets, &listing->asked);
}

void bg_shuffle_listing_clear(bg_shuffle_listing *listing)
{
    bg_gathering_clear(&listing->peers);
    free((void *)BG_TAKE(listing->asked.request.name));
}

typedef struct requested_listing {
    bg_op op;
    bg_shuffle_listing listing;
} requested_listing;

static void end_request(bg_op *op)
{
    requested_listing *request = BG_CONTAINER(op, requested_listing, op);
    bg_op_end(op);
    bg_shuffle_listing_clear(&request->listing);
    free(request);
}

static void reply(bg_shuffle_listing *listing, const bg_writer *report)
{
    bg_op *op = &BG_CONTAINER(listing, requested_listing, listing)->op;
    if (bg_report_has_space(report))
        bg_reply(op->from, &(bg_results){.bytes = bg_written(report)});
    else
        bg_refuse(op->from,
                  &(barge_error){.status = BARGE_NO_SPACE,
                                 .message = "the report is too long; ask for one shuffle"});
    end_request(op);
}

barge_status bg_handle_list_shuffles(const bg_shuffler *shuffler, bg_remote_gets *gets,
                                     bg_request *request)
{
    const bg_arguments *args = &request->args;
    requested_listing *made = BG_NEW(requested_listing);
    made->listing = (bg_shuffle_listing){.shuffler = shuffler, .done = reply};
    bg_op_begin(&made->op, request->from, end_request);
    bg_shuffle_listing_start(&made->listing, gets, args->name, args->is_prefix,
                             bg_min(args->timeout, PATIENCE));
    return BARGE_OK;
}
