#include "daemon/admin/metrics_page.h"

#include "base/checked.h"
#include "base/text.h"
#include "wire/report.h"

#include <inttypes.h>

static void put_type(bg_writer *page, const char *prefix, const char *key)
{
    const char *suffix = strrchr(key, '_');
    bool is_counter = suffix && strcmp(suffix, "_total") == 0;
    bg_put_format(page, "# TYPE %s%s %s\n", prefix, key, is_counter ? "counter" : "gauge");
}

/* Prometheus knows the escapes \\, \" and \n alone, so any other is itself escaped. */
static void put_label(bg_writer *page, const char *opening, const char *label,
                      const barge_value *value)
{
    BG_SCOPED(bg_writer_free) bg_writer escaped = {0};
    bg_put_escaped(&escaped, value ? value->text : "");
    bg_put_format(page, "%s%s=\"", opening, label);
    for (size_t i = 0; i < escaped.size; i++) {
        if (escaped.data[i] == '\\')
            bg_put_format(page, escaped.data[++i] == 'u' ? "\\\\" : "\\");
        bg_put_u8(page, escaped.data[i]);
    }
    bg_put_u8(page, '"');
}

static void put_stats(bg_writer *page, const barge_report *stats)
{
    put_type(page, "barge_", "info");
    put_label(page, "barge_info{", "name", barge_report_find(stats, 0, "name"));
    put_label(page, ",", "version", barge_report_find(stats, 0, "version"));
    put_label(page, ",", "state", barge_report_find(stats, 0, "state"));
    bg_put_format(page, "} 1\n");

    size_t count = 0;
    const barge_value *values = barge_report_row(stats, 0, &count);
    for (size_t i = 0; i < count; i++) {
        if (values[i].type == BARGE_VALUE_TEXT)
            continue;
        put_type(page, "barge_", values[i].key);
        bg_put_format(page, "barge_%s %" PRId64 "\n", values[i].key, values[i].integer);
    }
}

/* The samples of one metric have to stand together. */
static void put_peer_metric(bg_writer *page, const barge_report *peers, const char *key)
{
    put_type(page, "barge_peer_", key);
    for (size_t row = 0; row < barge_report_num_rows(peers); row++) {
        const barge_value *value = barge_report_find(peers, row, key);
        bg_put_format(page, "barge_peer_%s", key);
        put_label(page, "{", "peer", barge_report_find(peers, row, "name"));
        bg_put_format(page, "} %" PRId64 "\n", value ? value->integer : 0);
    }
}

static void put_peers(bg_writer *page, const barge_report *peers)
{
    size_t count = 0;
    const barge_value *values = barge_report_row(peers, 0, &count);
    if (!values)
        return;
    put_type(page, "barge_peer_", "info");
    for (size_t row = 0; row < barge_report_num_rows(peers); row++) {
        put_label(page, "barge_peer_info{", "peer", barge_report_find(peers, row, "name"));
        put_label(page, ",", "address", barge_report_find(peers, row, "address"));
        put_label(page, ",", "path", barge_report_find(peers, row, "path"));
        bg_put_format(page, "} 1\n");
    }
    for (size_t i = 0; i < count; i++)
        if (values[i].type != BARGE_VALUE_TEXT)
            put_peer_metric(page, peers, values[i].key);
}

/* From the shuffles' own rows, or else from those of `node`. Other nodes give theirs themselves. */
static void put_shuffle_metric(bg_writer *page, const barge_report *shuffles, const char *key,
                               const char *node)
{
    const char *prefix = *node ? "barge_shuffle_node_" : "barge_shuffle_";
    put_type(page, prefix, key);
    for (size_t row = 0, shuffle = 0; row < barge_report_num_rows(shuffles); row++) {
        shuffle = barge_report_find(shuffles, row, "node") ? shuffle : row;
        if (strcmp(bg_report_text_at(shuffles, row, "node"), node) != 0)
            continue;
        bg_put_format(page, "%s%s", prefix, key);
        put_label(page, "{", "shuffle", barge_report_find(shuffles, shuffle, "name"));
        put_label(page, ",", "id", barge_report_find(shuffles, shuffle, "id"));
        bg_put_format(page, "} %" PRId64 "\n", bg_report_integer_at(shuffles, row, key));
    }
}

static void put_shuffles(bg_writer *page, const barge_report *shuffles, const char *node)
{
    static const char *const keys[] = {"age_seconds",   "maps_committed",  "maps_missing",
                                       "open_writers",  "waiting_readers", "replicas",
                                       "replicas_held", "skew_percent"};
    static const char *const tiers[] = {"gpu_bytes", "host_bytes", "disk_bytes"};
    if (!barge_report_num_rows(shuffles))
        return;
    for (size_t i = 0; i < BG_COUNT_OF(keys); i++)
        put_shuffle_metric(page, shuffles, keys[i], "");
    for (size_t i = 0; i < BG_COUNT_OF(tiers); i++) {
        put_shuffle_metric(page, shuffles, tiers[i], "");
        put_shuffle_metric(page, shuffles, tiers[i], node);
    }
}

void bg_put_metrics_page(bg_writer *page, const bg_metrics_reports *reports)
{
    put_stats(page, reports->stats);
    put_peers(page, reports->peers);
    put_shuffles(page, reports->shuffles, bg_report_text_at(reports->stats, 0, "name"));
}
