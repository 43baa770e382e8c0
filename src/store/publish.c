#include "store/publish.h"

#include "base/checked.h"
#include "store/write.h"

#include <endian.h>
#include <inttypes.h>

/* A name has this while tables wait for it, or are on their way in. */
typedef struct bg_arrivals {
    bg_name *name;
    bg_list waiting; /* publications that have no place yet */
    size_t num_local_waiting, num_placed;
    bg_call admit;
    bg_list writing; /* pending tables that are not yet handed to the index, in order */
    size_t num_pending;
    uint64_t pending_version; /* the highest, while any is pending */
} bg_arrivals;

/* A durable table until the disk has it, or any table behind one. */
typedef struct pending {
    bg_publication *publication;
    bg_link link;
    bg_saved_entry record;
    enum { WRITING, WRITTEN, FAILED } state;
    bg_call start;
    bg_write write;
    bool is_pinned, passes_spill_limit;
    bool keeps_file; /* its write has begun, so it counts among the table's `num_saved` */
    bg_change change;
    bg_writer encoded, delivery, oldest_delivery;
} pending;

barge_status bg_publication_check(const bg_store *store, const bg_table_label *label,
                                  barge_error *err)
{
    if (label->terms.is_durable && !store->disk.folder)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a durable table needs a spill_dir, and that daemon's is none");
    if (label->terms.is_durable && store->disk.marks_fd < 0)
        return bg_store_refuse(store,
                               (bg_refusal){.arena = store->arenas,
                                            .limit = BG_LIMIT_DISK,
                                            .why =
                                                "that daemon takes no durable table, since it "
                                                "could not write to its spill_dir when it started",
                                            .advice = "mend that, and restart it"},
                               err);
    return BARGE_OK;
}

/* Keys sort by sender and then by serial number, so that old deliveries are one range. */
static void put_delivery_key(bg_writer *key, const bg_publication *publication, uint64_t serial,
                             uint64_t incarnation)
{
    bg_put_text(key, publication->sender);
    bg_put_u64(key, htobe64(serial));
    bg_put_u64(key, incarnation);
}

/* The version that an earlier life of this daemon gave the same send, or 0. Within one life the
 * net delivers nothing twice. */
static uint64_t earlier_delivery(const bg_publication *publication)
{
    const bg_send_identity *send = &publication->label.identity;
    if (!send->serial || publication->is_local)
        return 0;
    BG_SCOPED(bg_writer_free) bg_writer key = {0};
    put_delivery_key(&key, publication, send->serial, send->incarnation);
    const uint64_t *version = bg_map_get(&publication->name->names->deliveries, bg_written(&key));
    return version ? *version : 0;
}

static size_t depth_of(const bg_name *name)
{
    return name->entries.count + name->arrivals->num_placed;
}

static bool fits(const bg_publication *publication)
{
    uint64_t max_depth = publication->label.terms.max_depth;
    return !max_depth || depth_of(publication->name) < max_depth;
}

static void stop_waiting(bg_publication *publication)
{
    publication->name->arrivals->num_local_waiting -=
        publication->link.list && publication->is_local;
    bg_list_remove(&publication->link);
}

static void give_place(bg_publication *publication)
{
    stop_waiting(publication);
    publication->has_place = true;
    publication->name->arrivals->num_placed++;
}

/* One at a time, since `admitted` may end the last publication, and `arrivals` with it. */
static void admit_next(bg_call *call)
{
    bg_arrivals *arrivals = BG_CONTAINER(call, bg_arrivals, admit);
    bg_publication *first = BG_ITEM(arrivals->waiting.first, bg_publication, link);
    if (!first || !fits(first))
        return;
    give_place(first);
    bg_call_soon(first->store->loop, call, admit_next);
    first->admitted(first);
}

bool bg_publication_start(bg_store *store, bg_names *names, bg_publication *publication)
{
    bg_name *name = publication->name = bg_names_add(names, publication->label.name);
    publication->store = store;
    if (!name->arrivals) {
        name->arrivals = BG_NEW(bg_arrivals);
        *name->arrivals = (bg_arrivals){.name = name, .admit.run = admit_next};
        bg_name_file(name);
    }
    bg_arrivals *arrivals = name->arrivals;
    bool must_queue = publication->label.terms.max_depth
                          ? arrivals->waiting.count
                          : publication->is_local && arrivals->num_local_waiting;
    if ((!must_queue && fits(publication)) || earlier_delivery(publication)) {
        give_place(publication);
        return true;
    }
    bg_list_append(&arrivals->waiting, &publication->link);
    arrivals->num_local_waiting += publication->is_local;
    name->has_space = &arrivals->admit;
    return false;
}

barge_status bg_publication_hindrance(const bg_publication *publication, barge_error *err)
{
    if (!publication->link.list)
        return BARGE_OK;
    const bg_publication *first = BG_ITEM(publication->link.list->first, bg_publication, link);
    return bg_fail(err, BARGE_TIMEOUT, "the name still holds %zu tables, and max_depth is %" PRIu64,
                   depth_of(publication->name), first->label.terms.max_depth);
}

void bg_publication_cancel(bg_publication *publication)
{
    if (!publication->name)
        return;
    stop_waiting(publication);
    bg_name *name = BG_TAKE(publication->name);
    bg_arrivals *arrivals = name->arrivals;
    arrivals->num_placed -= publication->has_place;
    publication->has_place = false;
    if (arrivals->waiting.count) {
        bg_call_soon(publication->store->loop, &arrivals->admit, admit_next);
    } else if (!arrivals->num_placed) {
        bg_call_cancel(&arrivals->admit);
        free(BG_TAKE(name->arrivals));
        name->has_space = NULL;
        bg_name_file(name);
    }
}

static void finish(bg_publication *publication, uint64_t version, const barge_error *error)
{
    bg_publication_cancel(publication);
    publication->done(publication, version, error);
}

static void report_lack_of_space(const pending *table, barge_error *error)
{
    const bg_store *store = table->publication->store;
    bool is_limit = table->passes_spill_limit;
    bg_refusal refusal = {.arena = store->arenas,
                          .limit = is_limit ? BG_LIMIT_SPILL : BG_LIMIT_DISK,
                          .why = error->message,
                          .advice = is_limit ? "take or drop tables, or raise spill_limit"
                                             : "free some of the disk of spill_dir"};
    bg_store_refuse(store, refusal, error);
}

static void conclude(bg_change *change, const barge_error *failure)
{
    pending *table = BG_CONTAINER(change, pending, change);
    bg_publication *publication = table->publication;
    bg_stored_table *stored = table->write.table;
    /* A table that added no entry has only waited for its turn, so the commit cannot fail it. */
    if (failure && change->kind == BG_CHANGE_ADD_ENTRY)
        table->write.error = *failure;
    barge_error *error = table->write.error.status != BARGE_OK ? &table->write.error : NULL;
    if (error) {
        bg_explain(error, error->status, "it cannot be made durable");
        if (error->status == BARGE_NO_SPACE)
            report_lack_of_space(table, error);
    } else {
        bg_name_append(publication->name, &table->record, change->key, stored);
    }
    stored->num_saved -= table->keeps_file;
    bg_stored_settle(stored);
    publication->name->arrivals->num_pending--;
    bg_stored_release(stored);
    finish(publication, error ? 0 : table->record.table.version, error);
    bg_writer_free(&table->encoded);
    bg_writer_free(&table->delivery);
    bg_writer_free(&table->oldest_delivery);
    free(table);
}

static void describe_entry(pending *table)
{
    const bg_publication *publication = table->publication;
    const bg_send_identity *send = &publication->label.identity;
    table->record.table.file = table->write.table->file;
    bg_put_saved_entry(&table->encoded, &table->record);
    if (send->serial && !publication->is_local) {
        put_delivery_key(&table->delivery, publication, send->serial, send->incarnation);
        put_delivery_key(&table->oldest_delivery, publication, send->oldest_serial, 0);
    }
    table->change = (bg_change){.kind = BG_CHANGE_ADD_ENTRY,
                                .key = ++publication->store->disk.last_entry,
                                .record = bg_written(&table->encoded),
                                .delivery = bg_written(&table->delivery),
                                .oldest_delivery = bg_written(&table->oldest_delivery),
                                .version = table->record.table.version};
}

/* Entries reach the index in their name's order. Otherwise a crash could keep a table and lose an
 * earlier one, which its sender would then deliver after it. */
static void commit_written(bg_arrivals *arrivals)
{
    BG_LIST_EACH (table, &arrivals->writing, pending, link) {
        if (table->state == WRITING)
            return;
        bg_list_remove(&table->link);
        if (table->state == WRITTEN && table->record.is_durable)
            describe_entry(table);
        table->change.done = conclude;
        bg_changes_add(&table->publication->store->disk.changes, &table->change);
    }
}

static void written(bg_write *write, const barge_error *error)
{
    pending *table = BG_CONTAINER(write, pending, write);
    table->state = error ? FAILED : WRITTEN;
    if (table->keeps_file) {
        write->table->is_being_saved = false;
        bg_stored_wake_writers(write->table);
    }
    if (table->is_pinned)
        bg_stored_unpin(write->table);
    commit_written(table->publication->name->arrivals);
}

static void start_write(bg_call *call);

static void files_deleted(bg_change *change, const barge_error *error)
{
    (void)error;
    start_write(&BG_CONTAINER(change, pending, change)->start);
}

static void bodies_deleted(bg_change *change, const barge_error *error)
{
    pending *table = BG_CONTAINER(change, pending, change);
    if (error) {
        table->write.error = *error;
        written(&table->write, error);
        return;
    }
    change->done = files_deleted;
    bg_disk_await_unlinks(&table->publication->store->disk, change);
}

static void start_write(bg_call *call)
{
    pending *table = BG_CONTAINER(call, pending, start);
    bg_stored_table *stored = table->write.table;
    bg_disk *disk = &stored->store->disk;
    /* A table has one file, however many names it is sent to at once. */
    if (stored->is_spilling || stored->is_being_saved) {
        call->run = start_write;
        bg_list_append(&stored->after_writing, &call->link);
    } else if (!bg_disk_has_space(stored) && bg_disk_will_have_space(stored)) {
        /* The tables that were just taken or dropped have made room for this one. */
        table->change.done = bodies_deleted;
        bg_changes_add(&disk->changes, &table->change);
    } else if (!bg_disk_has_space(stored)) {
        table->passes_spill_limit = true;
        bg_error_set(&table->write.error, BARGE_NO_SPACE, "%s of the spill_limit of %s are used",
                     bg_size_text(disk->used).text, bg_size_text(disk->limit).text);
        written(&table->write, &table->write.error);
    } else {
        stored->num_saved++;
        stored->is_being_saved = table->keeps_file = true;
        table->is_pinned = !bg_stored_is_on_disk(stored) && bg_stored_pin(stored);
        bg_write_start(&table->write);
    }
}

static void wait_for_disk(bg_publication *publication, const bg_saved_entry *record,
                          bg_stored_table *stored)
{
    bg_arrivals *arrivals = publication->name->arrivals;
    pending *table = BG_NEW(pending);
    table->publication = publication;
    table->record = *record;
    table->write =
        (bg_write){.table = bg_stored_retain(stored), .is_durable = true, .done = written};
    arrivals->num_pending++;
    arrivals->pending_version = record->table.version;
    bg_list_append(&arrivals->writing, &table->link);
    if (record->is_durable)
        start_write(&table->start);
    else
        written(&table->write, NULL);
}

static barge_status choose_version(const bg_publication *publication, uint64_t *version,
                                   barge_error *err)
{
    const bg_name *name = publication->name;
    uint64_t newest =
        name->arrivals->num_pending ? name->arrivals->pending_version : name->last_version;
    *version = publication->label.terms.version ? publication->label.terms.version : newest + 1;
    if (*version <= newest)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "its version %" PRIu64 " does not rise: the name has had version %" PRIu64,
                       *version, newest);
    if (*version > BARGE_MAX_VERSION)
        return bg_fail(err, BARGE_INVALID_INPUT, "its version would be above %" PRId64,
                       BARGE_MAX_VERSION);
    return BARGE_OK;
}

bool bg_publish(bg_publication *publication, bg_stored_table *table)
{
    BG_ASSERT(publication->has_place);
    const bg_table_label *label = &publication->label;
    uint64_t version = earlier_delivery(publication), now = bg_wall_clock();
    barge_error error;
    if (version) {
        finish(publication, version, NULL);
        return false;
    }
    if (choose_version(publication, &version, &error) != BARGE_OK) {
        finish(publication, 0, &error);
        return false;
    }
    bg_saved_entry record = {.table = {.name = label->name,
                                       .sender = publication->sender,
                                       .version = version,
                                       .home = table->home->id},
                             .arrived_at = now,
                             .keep = label->keep,
                             .is_durable = label->terms.is_durable};
    if (label->terms.ttl && label->terms.ttl < INT64_MAX - now)
        record.expires_at = now + label->terms.ttl;
    if (record.is_durable || publication->name->arrivals->num_pending) {
        wait_for_disk(publication, &record, table);
        return true;
    }
    bg_name_append(publication->name, &record, 0, table);
    finish(publication, version, NULL);
    return false;
}
