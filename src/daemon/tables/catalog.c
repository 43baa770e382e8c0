#include "daemon/tables/catalog.h"

#include "wire/report.h"

bool bg_report_has_space(const bg_writer *report)
{
    return report->size <= BG_MAX_FRAME - 2 * BG_MAX_MANIFEST;
}

static void put_entry(bg_writer *out, const bg_entry *entry, const char *node)
{
    static const char *const kinds[] = {"table", "tensor_set", "sparse"};
    const bg_stored_table *table = entry->table;
    const bg_manifest *manifest = bg_stored_is_sealed(table) ? &table->manifest : NULL;
    char device[BARGE_DEVICE_NAME_SIZE];
    bg_report_text(out, "name", entry->name->text);
    bg_report_integer(out, "version", entry->version);
    bg_report_text(out, "kind", manifest ? kinds[manifest->kind] : "damaged");
    bg_report_integer(out, "rows", manifest ? manifest->nodes[0].length : 0);
    bg_report_integer(out, "columns", manifest ? manifest->schema.fields[0].num_children : 0);
    bg_report_integer(out, "bytes", table->size);
    bg_report_text(out, "device", barge_device_name(table->home->id, device));
    bg_report_text(out, "place",
                   bg_stored_is_on_disk(table)              ? "disk"
                   : bg_stored_device(table) == table->home ? "memory"
                                                            : "host");
    bg_report_integer(out, "leases", table->leases);
    bg_report_text(out, "sender", entry->sender);
    bg_report_bool(out, "durable", entry->is_durable);
    bg_report_integer(out, "arrived_unix_ms", entry->arrived_at / BG_MILLISECOND);
    bg_report_integer(out, "expires_unix_ms", entry->expires_at / BG_MILLISECOND);
    if (node)
        bg_report_text(out, "node", node);
    bg_report_end_row(out);
}

static void put_name(bg_writer *out, const bg_name *name, const char *node)
{
    BG_LIST_EACH (entry, &name->entries, bg_entry, link)
        if (entry->claim != BG_CLAIM_EXCLUSIVE && bg_report_has_space(out))
            put_entry(out, entry, node);
}

static bool starts_with(const bg_name *name, const char *prefix)
{
    return strncmp(name->text, prefix, strlen(prefix)) == 0;
}

barge_status bg_catalog_list(const bg_service *service, const bg_remote_get_label *asked,
                             bool names_node, bg_writer *report, barge_error *err)
{
    const char *wanted = asked->request.name, *node = names_node ? service->settings.name : NULL;
    if (asked->is_prefix || !*wanted) {
        BG_LIST_EACH (name, &service->names.filled, bg_name, link)
            if (starts_with(name, wanted))
                put_name(report, name, node);
    } else if (bg_names_find(&service->names, wanted)) {
        put_name(report, bg_names_find(&service->names, wanted), node);
    }
    return bg_report_has_space(report)
               ? BARGE_OK
               : bg_fail(err, BARGE_NO_SPACE,
                         "the report is too long; ask for one name, or a longer prefix");
}

uint64_t bg_catalog_drop(bg_service *service, const bg_remote_get_label *asked)
{
    const bg_fetch_request *wanted = &asked->request;
    if (!asked->is_prefix)
        return bg_names_drop(&service->names, wanted->name, wanted->version);
    uint64_t dropped = 0;
    BG_LIST_EACH (name, &service->names.filled, bg_name, link)
        if (starts_with(name, wanted->name))
            dropped += bg_names_drop(&service->names, name->text, wanted->version);
    return dropped;
}

static void forgotten(bg_change *change, const barge_error *error)
{
    bg_forgetting *forgetting = BG_CONTAINER(change, bg_forgetting, change);
    barge_error why;
    if (error)
        bg_error_set(&why, error->status,
                     "the tables are gone, but a crash could still bring them back: %s",
                     error->message);
    forgetting->done(forgetting, error ? &why : NULL);
}

void bg_await_forgetting(const bg_service *service, bg_forgetting *forgetting)
{
    forgetting->change = (bg_change){.done = forgotten};
    bg_changes_await_removals(&service->store->disk.changes, &forgetting->change);
}
