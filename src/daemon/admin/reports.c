#include "daemon/admin/reports.h"

#include "base/checked.h"
#include "daemon/tables/catalog.h"
#include "wire/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* /healthz waits its turn behind a scrape, and a probe commonly has a second. */
#define METRICS_PATIENCE (500 * BG_MILLISECOND)

static void put_memory(bg_writer *out, const bg_store *store)
{
    const bg_arena *host = &store->arenas[0];
    uint64_t used = 0, reserved = 0, cap = 0;
    for (const bg_arena *gpu = host + 1; gpu < host + store->num_arenas; gpu++) {
        used += gpu->used;
        reserved += gpu->reserved;
        cap += gpu->cap;
    }
    bg_report_integer(out, "gpus", store->num_arenas - 1);
    bg_report_integer(out, "host_bytes_used", host->used);
    bg_report_integer(out, "host_bytes_reserved", host->reserved);
    bg_report_integer(out, "host_bytes_cap", host->cap);
    bg_report_integer(out, "gpu_bytes_used", used);
    bg_report_integer(out, "gpu_bytes_reserved", reserved);
    bg_report_integer(out, "gpu_bytes_cap", cap);
    bg_report_integer(out, "spilled_bytes", store->disk.used);
    bg_report_integer(out, "spill_bytes_cap", store->disk.limit);
    bg_report_integer(out, "bytes_spilled_total", store->disk.written_total);
}

/* A number from /proc/self/status, or 0. */
static uint64_t process_status(const char *key)
{
    uint64_t value = 0;
    FILE *file = fopen("/proc/self/status", "re");
    if (!file)
        return 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return value;
}

static void put_compression(bg_writer *out, bg_compressed_bytes sent, bg_compressed_bytes received)
{
    bg_report_integer(out, "bytes_sent_before_compression_total", sent.before);
    bg_report_integer(out, "bytes_sent_after_compression_total", sent.after);
    bg_report_integer(out, "bytes_received_before_compression_total", received.before);
    bg_report_integer(out, "bytes_received_after_compression_total", received.after);
}

static void put_usage(bg_writer *out, const bg_net *net)
{
    bg_net_usage usage = bg_net_usage_of(net);
    bg_report_integer(out, "channels", usage.channels);
    bg_report_integer(out, "channels_cap", usage.channels_cap);
    bg_report_integer(out, "lanes", usage.lanes);
    bg_report_integer(out, "threads", process_status("Threads:"));
    bg_report_integer(out, "pinned_bytes", process_status("VmPin:") * BG_KIB);
    bg_report_integer(out, "staging_bytes", usage.staging_bytes);
    bg_report_integer(out, "staging_bytes_cap", usage.staging_bytes_cap);
    put_compression(out, usage.compressed_sent, usage.compressed_received);
}

static void put_shuffles(bg_writer *out, const bg_shuffle_node *node, const bg_store *store)
{
    bg_shuffle_stats stats = node ? bg_shuffle_node_stats(node) : (bg_shuffle_stats){0};
    bg_report_integer(out, "shuffles", stats.shuffles);
    bg_report_integer(out, "shuffle_pieces", stats.pieces);
    bg_report_integer(out, "shuffle_bytes", stats.bytes + store->dictionary_bytes);
    bg_report_integer(out, "shuffle_bookkeeping_bytes", stats.bookkeeping);
}

static void put_stats(bg_writer *out, const bg_reports *reports)
{
    const bg_service *service = reports->sessions->service;
    const bg_settings *settings = &service->settings;
    size_t num_peers = bg_net_num_peers(service->net), num_up = 0;
    for (size_t i = 0; i < num_peers; i++)
        num_up += bg_net_peer_at(service->net, i).is_up;
    bg_report_text(out, "name", settings->name);
    bg_report_text(out, "version", BARGE_VERSION);
    bg_report_text(out, "state", service->state == BG_SERVING ? "serving" : "draining");
    bg_report_integer(out, "pid", (uint64_t)getpid());
    bg_report_text(out, "listen", bg_net_address(service->net));
    bg_report_text(out, "metrics", reports->metrics ? bg_metrics_address(reports->metrics) : "");
    bg_report_text(out, "socket", settings->socket);
    bg_report_integer(out, "uptime_seconds", (bg_now() - reports->started_at) / BG_SECOND);
    bg_report_bool(out, "encrypt", settings->encrypt);
    bg_report_text(out, "key_file", settings->key_file);
    bg_report_integer(out, "clients", reports->sessions->all.count);
    bg_report_integer(out, "names", service->names.filled.count);
    bg_report_integer(out, "tables", service->names.num_tables);
    bg_report_integer(out, "leases", reports->sessions->holders.num_leases);
    bg_report_integer(out, "sends_pending", service->num_sends);
    bg_report_integer(out, "peers", num_peers);
    bg_report_integer(out, "peers_up", num_up);
    put_memory(out, service->store);
    bg_refusals_report(reports->refusals, out);
    put_usage(out, service->net);
    put_shuffles(out, reports->shuffler->node, service->store);
    bg_report_integer(out, "tables_sent_total", service->totals.tables_sent);
    bg_report_integer(out, "tables_received_total", service->totals.tables_received);
    bg_report_integer(out, "peer_requests_total", service->totals.peer_requests);
    bg_report_integer(out, "tables_failed_total", service->totals.tables_failed);
    bg_report_integer(out, "tables_superseded_total", service->totals.tables_superseded);
    bg_report_integer(out, "tables_expired_total", service->names.num_expired);
    bg_report_integer(out, "tables_restored_total", service->restored.tables);
    bg_report_integer(out, "tables_lost_total", service->restored.lost_tables);
    bg_report_integer(out, "sends_lost_total", service->restored.lost_sends);
    bg_report_integer(out, "shuffles_lost_total", service->restored.lost_shuffles);
    bg_report_integer(out, "index_syncs_total", service->store->disk.changes.num_syncs);
    bg_report_integer(out, "bytes_sent_total", service->totals.bytes_sent);
    bg_report_integer(out, "bytes_received_total", service->totals.bytes_received);
    bg_report_end_row(out);
}

static void put_peers(bg_writer *out, const bg_reports *reports)
{
    const bg_service *service = reports->sessions->service;
    for (size_t i = 0; i < bg_net_num_peers(service->net); i++) {
        bg_peer_info peer = bg_net_peer_at(service->net, i);
        bg_report_text(out, "name", peer.name);
        bg_report_text(out, "address", peer.address);
        bg_report_bool(out, "up", peer.is_up);
        bg_report_bool(out, "same_host", peer.is_same_host);
        bg_report_text(out, "version", peer.version);
        bg_report_text(out, "path", peer.path);
        bg_report_text(out, "problem", peer.problem);
        bg_report_text(out, "fallback", peer.fallback);
        bg_report_integer(out, "bytes_sent_total", peer.bytes_sent);
        bg_report_integer(out, "bytes_received_total", peer.bytes_received);
        bg_report_integer(out, "waiting", peer.transfers_waiting);
        put_compression(out, peer.compressed_sent, peer.compressed_received);
        bg_report_integer(out, "link_bytes_per_second", peer.link_rate);
        bg_report_end_row(out);
    }
}

static void put_fields(bg_writer *out, const bg_manifest *manifest, uint32_t parent, uint64_t depth)
{
    const bg_schema *schema = &manifest->schema;
    BG_EACH_CHILD (field, schema, parent) {
        if (!bg_report_has_space(out))
            return;
        const bg_node *node = &manifest->nodes[field];
        uint64_t bytes = 0;
        for (uint32_t i = 0; i < node->num_extents; i++)
            bytes += manifest->extents[node->first_extent + i].size;
        bg_report_text(out, "name", bg_field_name(schema, field));
        bg_report_integer(out, "depth", depth);
        bg_report_text(out, "format", bg_field_format(schema, field));
        bg_report_text(out, "type", bg_field_type_text(schema, field).text);
        bg_report_bool(out, "dictionary", schema->fields[field].layout == BG_LAYOUT_DICTIONARY);
        bg_report_integer(out, "length", node->length);
        bg_report_integer(out, "nulls", node->null_count);
        bg_report_integer(out, "bytes", bytes);
        bg_report_end_row(out);
        put_fields(out, manifest, field, depth + 1);
    }
}

static barge_status put_description(bg_writer *out, const bg_names *names, const char *name,
                                    uint64_t version, barge_error *err)
{
    const bg_entry *entry = bg_name_entry(bg_names_find(names, name), version);
    if (!entry && version)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no version %" PRIu64 " of %s", version,
                       bg_quote(name).text);
    if (!entry)
        return bg_fail(err, BARGE_INVALID_INPUT, "no table is named %s", bg_quote(name).text);
    if (!bg_stored_is_sealed(entry->table))
        return bg_fail(err, BARGE_DATA_LOST, "%s", entry->table->damage);
    put_fields(out, &entry->table->manifest, 0, 0);
    return BARGE_OK;
}

barge_status bg_handle_report(const bg_reports *reports, bg_request *request, barge_error *err)
{
    const bg_names *names = &request->service->names;
    BG_SCOPED(bg_writer_free) bg_writer report = {0};
    /* The leases that this client has just let go of must not be counted. */
    bg_session_catch_up(request->from.session);
    if (request->from.type == BG_MESSAGE_DESCRIBE)
        BG_TRY(put_description(&report, names, request->args.name, request->args.version, err));
    else
        (request->from.type == BG_MESSAGE_STATS ? put_stats : put_peers)(&report, reports);
    if (!bg_report_has_space(&report))
        return bg_fail(err, BARGE_NO_SPACE, "the report is too long");
    return bg_reply(request->from, &(bg_results){.bytes = bg_written(&report)});
}

static barge_report *parse_own(const bg_writer *bytes)
{
    barge_report *report;
    BG_ASSERT(bg_report_parse(bg_written(bytes), &report, NULL) == BARGE_OK);
    return report;
}

static barge_report *make_report(void (*put)(bg_writer *, const bg_reports *),
                                 const bg_reports *reports)
{
    BG_SCOPED(bg_writer_free) bg_writer bytes = {0};
    put(&bytes, reports);
    return parse_own(&bytes);
}

static void answer_metrics(bg_shuffle_listing *listing, const bg_writer *shuffles)
{
    bg_reports *reports = BG_CONTAINER(listing, bg_reports, listing);
    bg_metrics_answer(reports->metrics,
                      (bg_metrics_reports){.stats = make_report(put_stats, reports),
                                           .peers = make_report(put_peers, reports),
                                           .shuffles = parse_own(shuffles)});
    bg_shuffle_listing_clear(listing);
}

static void ask_for_metrics(void *owner, bool wants_shuffles)
{
    bg_reports *reports = owner;
    bg_shuffle_listing *listing = &reports->listing;
    bg_shuffle_listing_clear(listing);
    *listing = (bg_shuffle_listing){.shuffler = reports->shuffler, .done = answer_metrics};
    if (wants_shuffles)
        bg_shuffle_listing_start(listing, reports->remote_gets, "", false, METRICS_PATIENCE);
    else
        answer_metrics(listing, &(bg_writer){0});
}

bg_metrics_source bg_reports_source(bg_reports *reports)
{
    return (bg_metrics_source){.owner = reports, .ask = ask_for_metrics};
}

void bg_reports_stop(bg_reports *reports)
{
    bg_shuffle_listing_clear(&reports->listing);
    bg_metrics_stop(BG_TAKE(reports->metrics));
}
