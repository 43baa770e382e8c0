#include "store/stored.h"

#include "base/checked.h"
#include "file/file.h"
#include "pack/apart.h"

#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

/* What a table's records take beside its manifest, roughly: itself, its block, its entry. */
#define RECORD_BYTES 512

bg_stored_table *bg_stored_create(bg_store *store, bg_device *home, uint64_t size, bg_block *block)
{
    bg_stored_table *table = BG_NEW(bg_stored_table);
    *table = (bg_stored_table){
        .store = store, .size = size, .home = home, .references = 1, .block = block};
    store->bookkeeping += RECORD_BYTES;
    return table;
}

barge_status bg_stored_seal(bg_stored_table *table, bg_bytes manifest, barge_error *err)
{
    BG_ASSERT(!bg_stored_is_sealed(table));
    BG_TRY(bg_manifest_check_size(manifest.size, err));
    uint8_t *copy = bg_duplicate(manifest.data, manifest.size);
    bg_manifest parsed;
    barge_status status =
        bg_manifest_parse((bg_bytes){.data = copy, .size = manifest.size}, &parsed, err);
    if (status == BARGE_OK && parsed.buffer_size != table->size)
        status = bg_fail(err, BARGE_INVALID_INPUT,
                         "the buffer has %" PRIu64 " bytes, but its manifest describes %" PRIu64,
                         table->size, parsed.buffer_size);
    if (status != BARGE_OK) {
        free(copy);
        return status;
    }
    table->manifest = parsed;
    table->manifest.bytes = (bg_bytes){.data = copy, .size = manifest.size};
    table->store->bookkeeping += manifest.size;
    return BARGE_OK;
}

static void delete_file(bg_stored_table *table)
{
    /* Once the daemon stops, its last sweep decides which files stay. */
    if (!table->store->slabs.is_stopping)
        bg_disk_delete(&table->store->disk, table->file, table->is_in_index, table->file_size);
    table->file = table->file_size = 0;
}

static void refund(bg_stored_table *table)
{
    if (!table->account)
        return;
    if (!table->is_spilling)
        table->account->moved_at = bg_now();
    bg_account_refund(table->account, table->size);
    table->account = NULL;
}

void bg_stored_settle(bg_stored_table *table)
{
    bg_list_remove(&table->idle);
    if (table->rest && table->block && !table->pins && !table->is_spilling) {
        refund(table);
        bg_block_free(BG_TAKE(table->block));
    }
    if ((table->block || table->rest) && table->file && !table->file_readers && !table->num_saved &&
        !table->is_spilling)
        delete_file(table);
    if (!table->block || table->pins || table->is_spilling || (table->file && !table->num_saved) ||
        !bg_stored_is_sealed(table))
        return;
    bg_arena *arena = table->block->slab->arena;
    bg_list_append(table->account ? &arena->idle_outbound : &arena->idle_tables, &table->idle);
    bg_arena_wake(arena);
}

void bg_stored_end_outbound(bg_stored_table *table)
{
    if (!table->account)
        return;
    refund(table);
    bg_stored_settle(table);
}

static void charge_oldest_departure(bg_stored_table *table)
{
    const char *peer = BG_ITEM(table->departures.first, bg_departure, link)->peer;
    if (!table->block || (table->account && strcmp(table->account->destination, peer) == 0))
        return;
    bg_stored_end_outbound(table);
    table->account = bg_account_charge(table->block->slab->arena, peer, table->size);
    bg_stored_settle(table);
}

void bg_stored_wait_for(bg_stored_table *table, bg_departure *departure, const char *peer)
{
    bool is_new = !departure->link.list;
    departure->peer = peer;
    if (is_new)
        bg_list_append(&table->departures, &departure->link);
    /* A table that has spilled since has no account, and gets none. */
    if (is_new || table->account)
        charge_oldest_departure(table);
}

void bg_stored_end_departure(bg_stored_table *table, bg_departure *departure)
{
    bg_list_remove(&departure->link);
    if (!table->departures.count)
        bg_stored_end_outbound(table);
    else if (table->account)
        charge_oldest_departure(table);
}

void bg_stored_wake_writers(bg_stored_table *table)
{
    BG_LIST_EACH (call, &table->after_writing, bg_call, link) {
        bg_list_remove(&call->link);
        bg_call_soon(table->store->loop, call, call->run);
    }
}

bg_stored_table *bg_stored_retain(bg_stored_table *table)
{
    table->references++;
    return table;
}

static bool is_cut_out(const bg_stored_table *table, const bg_stored_dictionary *dictionary)
{
    return table->rest && dictionary->keeper != table;
}

/* Gives up a reference, and adds the table to `unused` if that was the last. */
static void let_go(bg_stored_table *table, bg_list *unused)
{
    if (!table || --table->references)
        return;
    refund(table);
    bg_list_remove(&table->idle);
    bg_list_append(unused, &table->idle);
}

static void forget_dictionaries(bg_stored_table *table, bg_list *unused)
{
    bg_store *store = table->store;
    BG_EACH (each, table->dictionaries, table->num_dictionaries) {
        store->dictionary_bytes -= is_cut_out(table, each) ? 0 : each->extent.size;
        if (each->keeper != table)
            let_go(each->keeper, unused);
        else if (bg_map_get(&store->dictionaries, BG_KEY(each->key)) == each)
            bg_map_remove(&store->dictionaries, BG_KEY(each->key));
    }
    store->bookkeeping -= table->num_dictionaries * sizeof *table->dictionaries;
    free(table->dictionaries);
    let_go(table->rest, unused);
}

static void destroy(bg_stored_table *table, bg_list *unused)
{
    bg_list_remove(&table->idle);
    forget_dictionaries(table, unused);
    if (table->block)
        bg_block_free(table->block);
    if (table->file)
        delete_file(table);
    table->store->bookkeeping -= RECORD_BYTES + table->manifest.bytes.size + table->records;
    free((void *)table->manifest.bytes.data);
    free(table->damage);
    free(table);
}

/* Keepers may have keepers of their own, too many for recursion. */
void bg_stored_release(bg_stored_table *table)
{
    bg_list unused = {0};
    let_go(table, &unused);
    while (unused.first)
        destroy(BG_ITEM(unused.first, bg_stored_table, idle), &unused);
}

bg_stored_table *bg_stored_pin(bg_stored_table *table)
{
    BG_ASSERT(!bg_stored_is_on_disk(table));
    table->pins++;
    bg_list_remove(&table->idle);
    return bg_stored_retain(table);
}

void bg_stored_unpin(bg_stored_table *table)
{
    if (!table)
        return;
    table->pins--;
    bg_stored_settle(table);
    bg_stored_release(table);
}

void bg_stored_add_lease(bg_stored_table *table)
{
    if (table->leases++ == 0 && table->block)
        table->block->slab->arena->leased += table->size;
}

void bg_stored_remove_lease(bg_stored_table *table)
{
    if (--table->leases == 0 && table->block)
        table->block->slab->arena->leased -= table->size;
}

void bg_stored_set_records(bg_stored_table *table, uint64_t size)
{
    table->store->bookkeeping += size - table->records;
    table->records = size;
}

bool bg_stored_begin_comparing(bg_stored_table *table, uint64_t scope)
{
    if (table->dictionaries)
        return false;
    bg_writer found = {0};
    uint64_t end = 0, bytes = 0;
    BG_EACH_DICTIONARY (field, &table->manifest.schema) {
        bg_extent extent = bg_dictionary_extent(&table->manifest, field);
        if (!extent.size)
            continue;
        if (extent.offset < end) {
            bg_writer_free(&found);
            return false;
        }
        bg_stored_dictionary own = {.key = {.scope = scope, .field = field, .size = extent.size},
                                    .extent = extent,
                                    .keeper = table,
                                    .kept_at = extent.offset};
        bg_put_raw(&found, &own, sizeof own);
        bytes += extent.size;
        end = extent.offset + extent.size;
    }
    table->store->bookkeeping += found.size;
    table->store->dictionary_bytes += bytes;
    table->dictionaries = (bg_stored_dictionary *)found.data;
    table->num_dictionaries = found.size / sizeof *table->dictionaries;
    table->is_comparing = found.size != 0;
    return table->is_comparing;
}

void bg_stored_set_equal(bg_stored_dictionary *dictionary, const bg_stored_dictionary *earlier)
{
    dictionary->keeper = bg_stored_retain(earlier->keeper);
    dictionary->kept_at = earlier->kept_at;
}

void bg_stored_end_comparing(bg_stored_table *table, bg_stored_table *rest)
{
    uint64_t cut = 0;
    table->rest = rest ? bg_stored_retain(rest) : NULL;
    BG_EACH (each, table->dictionaries, table->num_dictionaries) {
        cut += is_cut_out(table, each) ? each->extent.size : 0;
        if (each->keeper != table)
            continue;
        each->kept_at -= cut;
        bg_map_put(&table->store->dictionaries, BG_KEY(each->key), each);
    }
    table->store->dictionary_bytes -= cut;
    table->is_comparing = false;
    bg_stored_wake_writers(table);
    bg_stored_settle(table);
}

static int compare_offsets(const void *offset, const void *dictionary)
{
    uint64_t wanted = *(const uint64_t *)offset;
    uint64_t found = ((const bg_stored_dictionary *)dictionary)->extent.offset;
    return (wanted > found) - (wanted < found);
}

bg_stored_table *bg_stored_find_dictionary(bg_stored_table *table, uint64_t *offset)
{
    const bg_stored_dictionary *found =
        table->dictionaries ? bsearch(offset, table->dictionaries, table->num_dictionaries,
                                      sizeof *found, compare_offsets)
                            : NULL;
    if (!found)
        return table;
    *offset = found->kept_at;
    return bg_stored_rest(found->keeper);
}

struct bg_reading {
    bg_stored_table *table;
    char *path; /* NULL if the table is in memory, or cut */
    uint64_t number; /* of its file */
    /* Opening blocks, so the first read does it. */
    pthread_mutex_t lock;
    bg_file *file;
    uint8_t *body; /* instead, all of a table that is in the index */
    /* Of a table that is cut: the reading of its rest, and one for each dictionary that is cut out.
     */
    bg_reading *rest, **keepers;
};

/* Neighbours with the same keeper share a reading, and so a descriptor. */
static void open_parts(bg_reading *reading)
{
    const bg_stored_table *table = reading->table;
    bg_reading *last = NULL;
    reading->rest = bg_reading_open(table->rest);
    reading->keepers = (bg_reading **)bg_alloc(table->num_dictionaries, sizeof(void *));
    for (size_t i = 0; i < table->num_dictionaries; i++) {
        bg_stored_table *keeper = bg_stored_rest(table->dictionaries[i].keeper);
        if (is_cut_out(table, &table->dictionaries[i]))
            last = reading->keepers[i] =
                last && last->table == keeper ? last : bg_reading_open(keeper);
    }
}

static void close_parts(bg_reading *reading)
{
    const bg_reading *closed = NULL;
    BG_EACH (keeper, reading->keepers, reading->table->num_dictionaries) {
        if (!*keeper || *keeper == closed)
            continue;
        closed = *keeper;
        bg_reading_close(*keeper);
    }
    free((void *)reading->keepers);
    bg_reading_close(reading->rest);
}

bg_reading *bg_reading_open(bg_stored_table *table)
{
    bg_reading *reading = BG_NEW(bg_reading);
    if (!bg_stored_is_on_disk(table)) {
        reading->table = bg_stored_pin(table);
        return reading;
    }
    reading->table = bg_stored_retain(table);
    if (table->rest) {
        open_parts(reading);
        return reading;
    }
    reading->path = bg_disk_path(&table->store->disk, table->file);
    reading->number = table->file;
    pthread_mutex_init(&reading->lock, NULL);
    table->file_readers++;
    return reading;
}

bool bg_reading_is_in_memory(const bg_reading *reading)
{
    return !reading->path && !reading->rest;
}

static barge_status read_body(bg_reading *reading, barge_error *err)
{
    const bg_stored_table *table = reading->table;
    BG_SCOPED(bg_free_at) uint8_t *body = bg_try_alloc(table->size + 1, 1, err);
    if (!body)
        return BARGE_NO_SPACE;
    BG_TRY(bg_index_read_body(table->store->disk.changes.index, reading->number,
                              table->manifest.bytes, body, table->size, err));
    reading->body = BG_TAKE(body);
    return BARGE_OK;
}

static barge_status open_file(bg_reading *reading, barge_error *err)
{
    if (reading->table->damage)
        return bg_fail(err, BARGE_DATA_LOST, "%s", reading->table->damage);
    if (reading->table->is_in_index)
        return read_body(reading, err);
    bg_file *file;
    barge_error error;
    if (bg_file_open(reading->path, &file, &error) != BARGE_OK) {
        /* A lack of descriptors or of memory passes; anything wrong with the file does not. */
        bool may_pass = error.status == BARGE_NO_SPACE ||
                        (error.status == BARGE_SYSTEM_ERROR && access(reading->path, F_OK) == 0);
        return bg_fail(err, may_pass ? error.status : BARGE_DATA_LOST, "%s", error.message);
    }
    if (!bg_bytes_equal(file->note, BG_KEY(reading->number)) ||
        !bg_bytes_equal(file->manifest, reading->table->manifest.bytes) ||
        file->buffer_size != reading->table->size) {
        bg_file_close(file);
        return bg_fail(err, BARGE_DATA_LOST, "%s holds another table", reading->path);
    }
    reading->file = file;
    return BARGE_OK;
}

/* Some bytes that are wanted of a table that is cut. */
typedef struct wanted_bytes {
    uint64_t start, stop;
    bg_device *device;
    uint8_t *to;
} wanted_bytes;

/* Reads what is wanted of bytes [start, stop) of that table, which `part` has from `place` on. */
static barge_status read_overlap(const wanted_bytes *wanted, uint64_t start, uint64_t stop,
                                 bg_reading *part, uint64_t place, barge_error *err)
{
    uint64_t first = bg_max(start, wanted->start), end = bg_min(stop, wanted->stop);
    return first < end ? bg_reading_read(part, place + (first - start), end - first, wanted->device,
                                         wanted->to + (first - wanted->start), err)
                       : BARGE_OK;
}

static barge_status read_parts(const bg_reading *reading, const wanted_bytes *wanted,
                               barge_error *err)
{
    const bg_stored_table *table = reading->table;
    uint64_t start = 0, cut = 0;
    for (size_t i = 0; i < table->num_dictionaries; i++) {
        const bg_stored_dictionary *each = &table->dictionaries[i];
        if (!reading->keepers[i])
            continue;
        BG_TRY(read_overlap(wanted, start, each->extent.offset, reading->rest, start - cut, err));
        start = each->extent.offset + each->extent.size;
        cut += each->extent.size;
        BG_TRY(read_overlap(wanted, each->extent.offset, start, reading->keepers[i], each->kept_at,
                            err));
    }
    return read_overlap(wanted, start, table->size, reading->rest, start - cut, err);
}

barge_status bg_reading_read(bg_reading *reading, uint64_t offset, uint64_t size, bg_device *device,
                             void *to, barge_error *err)
{
    bg_stored_table *table = reading->table;
    BG_ASSERT(offset <= table->size && size <= table->size - offset);
    if (reading->rest)
        return read_parts(
            reading,
            &(wanted_bytes){.start = offset, .stop = offset + size, .device = device, .to = to},
            err);
    if (!reading->path)
        return size ? bg_copy(device, to, bg_stored_device(table), bg_stored_data(table) + offset,
                              size, err)
                    : BARGE_OK;
    pthread_mutex_lock(&reading->lock);
    barge_status status = reading->file || reading->body ? BARGE_OK : open_file(reading, err);
    pthread_mutex_unlock(&reading->lock);
    BG_TRY(status);
    if (reading->file)
        return bg_file_read(reading->file, offset, size, device, to, err);
    return size ? bg_copy(device, to, bg_host(), reading->body + offset, size, err) : BARGE_OK;
}

barge_status bg_reading_read_to_host(void *reading, uint64_t offset, void *to, uint64_t size,
                                     barge_error *err)
{
    return bg_reading_read(reading, offset, size, bg_host(), to, err);
}

void bg_reading_close(bg_reading *reading)
{
    if (!reading)
        return;
    if (reading->path) {
        bg_file_close(reading->file);
        pthread_mutex_destroy(&reading->lock);
        reading->table->file_readers--;
        bg_stored_settle(reading->table);
        bg_stored_release(reading->table);
    } else if (reading->rest) {
        close_parts(reading);
        bg_stored_release(reading->table);
    } else {
        bg_stored_unpin(reading->table);
    }
    free(reading->body);
    free(reading->path);
    free(reading);
}
