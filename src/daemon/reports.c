#include "daemon/reports.h"

#include "base/checked.h"
#include "daemon/holder.h"
#include "daemon/requests.h"
#include "daemon/shuffle.h"
#include "wire/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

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

static void put_usage(bg_writer *out, const bg_net *net)
{
    bg_net_usage usage = bg_net_usage_of(net);
    bg_report_integer(out, "channels", usage.channels);
    bg_report_integer(out, "channels_cap", usage.channels_cap);
    bg_report_integer(out, "threads", process_status("Threads:"));
    bg_report_integer(out, "pinned_bytes", process_status("VmPin:") * BG_KIB);
    bg_report_integer(out, "staging_bytes", usage.staging_bytes);
    bg_report_integer(out, "staging_bytes_cap", usage.staging_bytes_cap);
}

static void put_stats(bg_writer *out, const bg_daemon *daemon)
{
    const bg_settings *settings = &daemon->settings;
    size_t num_peers = bg_net_num_peers(daemon->net), num_up = 0;
    for (size_t i = 0; i < num_peers; i++)
        num_up += bg_net_peer_at(daemon->net, i).is_up;
    bg_report_text(out, "name", settings->name);
    bg_report_text(out, "version", BARGE_VERSION);
    bg_report_text(out, "state", daemon->state == BG_SERVING ? "serving" : "draining");
    bg_report_integer(out, "pid", (uint64_t)getpid());
    bg_report_text(out, "listen", bg_net_address(daemon->net));
    bg_report_text(out, "metrics", daemon->metrics ? bg_metrics_address(daemon->metrics) : "");
    bg_report_text(out, "socket", settings->socket);
    bg_report_integer(out, "uptime_seconds", (bg_now() - daemon->started_at) / BG_SECOND);
    bg_report_bool(out, "encrypt", settings->encrypt);
    bg_report_text(out, "key_file", settings->key_file);
    bg_report_integer(out, "clients", daemon->sessions.count);
    bg_report_integer(out, "names", daemon->names.filled.count);
    bg_report_integer(out, "tables", daemon->names.num_tables);
    bg_report_integer(out, "leases", daemon->num_leases);
    bg_report_integer(out, "sends_pending", daemon->num_sends);
    bg_report_integer(out, "peers", num_peers);
    bg_report_integer(out, "peers_up", num_up);
    put_memory(out, daemon->store);
    put_usage(out, daemon->net);
    bg_shuffler_report(daemon, out);
    bg_report_integer(out, "tables_sent_total", daemon->totals.tables_sent);
    bg_report_integer(out, "tables_received_total", daemon->totals.tables_received);
    bg_report_integer(out, "tables_failed_total", daemon->totals.tables_failed);
    bg_report_integer(out, "bytes_sent_total", daemon->totals.bytes_sent);
    bg_report_integer(out, "bytes_received_total", daemon->totals.bytes_received);
    bg_report_end_row(out);
}

static void put_peers(bg_writer *out, const bg_daemon *daemon)
{
    for (size_t i = 0; i < bg_net_num_peers(daemon->net); i++) {
        bg_peer_info peer = bg_net_peer_at(daemon->net, i);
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
        bg_report_end_row(out);
    }
}

static void put_entry(bg_writer *out, const bg_entry *entry)
{
    static const char *const kinds[] = {"table", "tensor_set", "sparse"};
    const bg_item *item = entry->item;
    const bg_manifest *manifest = bg_item_is_sealed(item) ? &item->manifest : NULL;
    char device[BARGE_DEVICE_NAME_SIZE];
    bg_report_text(out, "name", entry->name->text);
    bg_report_integer(out, "version", entry->version);
    bg_report_text(out, "kind", manifest ? kinds[manifest->kind] : "damaged");
    bg_report_integer(out, "rows", manifest ? manifest->nodes[0].length : 0);
    bg_report_integer(out, "columns", manifest ? manifest->schema.fields[0].num_children : 0);
    bg_report_integer(out, "bytes", item->size);
    bg_report_text(out, "device", barge_device_name(item->home->id, device));
    bg_report_text(out, "place",
                   bg_item_is_on_disk(item)             ? "disk"
                   : bg_item_device(item) == item->home ? "memory"
                                                        : "host");
    bg_report_integer(out, "leases", item->leases);
    bg_report_text(out, "sender", entry->sender);
    bg_report_end_row(out);
}

/* Leaves room for the frame's own parts and one more row. */
static bool is_full(const bg_writer *report)
{
    return report->size > BG_MAX_FRAME - 2 * BG_MAX_MANIFEST;
}

static void put_name(bg_writer *out, const bg_name *name)
{
    BG_LIST_EACH (entry, &name->entries, bg_entry, link)
        if (entry->claim != BG_CLAIM_EXCLUSIVE && !is_full(out))
            put_entry(out, entry);
}

static void put_fields(bg_writer *out, const bg_manifest *manifest, uint32_t parent, uint64_t depth)
{
    const bg_schema *schema = &manifest->schema;
    BG_EACH_CHILD (field, schema, parent) {
        if (is_full(out))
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

/* Frees `report`. */
static barge_status reply_with(bg_request *request, bg_writer *report, barge_error *err)
{
    bool is_too_long = is_full(report);
    if (!is_too_long) {
        bg_put_raw(bg_reply_begin(request->session, request->id), report->data, report->size);
        bg_reply_end(request->session);
    }
    bg_writer_free(report);
    return is_too_long ? bg_fail(err, BARGE_NO_SPACE, "the report is too long; ask for one name")
                       : BARGE_OK;
}

barge_status bg_handle_list(bg_request *request, barge_error *err)
{
    const char *wanted = bg_get_text(&request->in);
    BG_TRY(bg_request_check(request, err));
    bg_holder_catch_up(request->session->holder);
    const bg_names *names = &request->daemon->names;
    bg_writer report = {0};
    if (!*wanted)
        BG_LIST_EACH (name, &names->filled, bg_name, link)
            put_name(&report, name);
    else if (bg_names_find(names, wanted))
        put_name(&report, bg_names_find(names, wanted));
    return reply_with(request, &report, err);
}

barge_status bg_handle_describe(bg_request *request, barge_error *err)
{
    const char *name = bg_get_text(&request->in);
    uint64_t version = bg_get_u64(&request->in);
    BG_TRY(bg_request_check(request, err));
    const bg_entry *entry = bg_name_entry(bg_names_find(&request->daemon->names, name), version);
    if (!entry && version)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no version %" PRIu64 " of %s", version,
                       bg_quote(name).text);
    if (!entry)
        return bg_fail(err, BARGE_INVALID_INPUT, "no table is named %s", bg_quote(name).text);
    if (!bg_item_is_sealed(entry->item))
        return bg_fail(err, BARGE_DATA_LOST, "%s", entry->item->damage);
    bg_writer report = {0};
    put_fields(&report, &entry->item->manifest, 0, 0);
    return reply_with(request, &report, err);
}

barge_status bg_handle_stats(bg_request *request, barge_error *err)
{
    bg_holder_catch_up(request->session->holder);
    bg_writer report = {0};
    put_stats(&report, request->daemon);
    return reply_with(request, &report, err);
}

barge_status bg_handle_peers(bg_request *request, barge_error *err)
{
    bg_writer report = {0};
    put_peers(&report, request->daemon);
    return reply_with(request, &report, err);
}

static barge_report *make_report(void (*put)(bg_writer *, const bg_daemon *), void *daemon)
{
    bg_writer bytes = {0};
    barge_report *report;
    put(&bytes, daemon);
    BG_ASSERT(bg_report_parse(bg_written(&bytes), &report, NULL) == BARGE_OK);
    bg_writer_free(&bytes);
    return report;
}

static barge_report *make_stats(void *daemon)
{
    return make_report(put_stats, daemon);
}

static barge_report *make_peers(void *daemon)
{
    return make_report(put_peers, daemon);
}

bg_metrics_source bg_reports_source(bg_daemon *daemon)
{
    return (bg_metrics_source){daemon, make_stats, make_peers};
}
