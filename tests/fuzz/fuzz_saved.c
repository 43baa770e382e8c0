/* What a stop of the first release leaves in spill_dir. An input is the records of an index, as
 * bytes, and then one spill file. They are refused, or restored as tables that each read whole or
 * report their loss. */
#include "tests/fuzz/fuzz.h"

#include "base/checked.h"
#include "file/file.h"
#include "store/saved.h"
#include "tests/fuzz/reseal.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static uv_loop_t loop;
static bg_store *store;
static FILE *nowhere;
static char folder[32], index_path[256];

static void remove_folder(void)
{
    rmdir(folder);
}

static void open_store(void)
{
    if (!*folder) {
        /* A restore waits for the disk, which memory spares it. */
        snprintf(folder, sizeof folder, "%s/barge-fuzz-XXXXXX",
                 access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
        BG_ASSERT(mkdtemp(folder) && (nowhere = fopen("/dev/null", "we")) != NULL);
        atexit(remove_folder);
    }
    bg_store_config config = {.host_memory = BG_MIB,
                              .gpu_memory = BG_MIB,
                              .slabs.loop = &loop,
                              .spill_dir = folder,
                              .daemon_name = "node"};
    BG_ASSERT(uv_loop_init(&loop) == 0 && bg_store_create(&config, &store, NULL) == BARGE_OK);
    snprintf(index_path, sizeof index_path, "%s/saved.index", store->disk.folder);
}

static void close_store(void)
{
    bg_store_stop(store);
    BG_ASSERT(bg_loop_close(&loop));
    bg_store_destroy(store);
}

static void write_files(bg_bytes records, bg_bytes table)
{
    bg_file_contents index = {.note = bg_text_bytes("saved tables 1"),
                              .device = bg_host(),
                              .buffer = records.data,
                              .buffer_size = records.size};
    BG_ASSERT(bg_file_write(index_path, &index, 0600, false, NULL) == BARGE_OK);
    int fd = openat(store->disk.lock_fd, "1.spill", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    BG_ASSERT(fd >= 0 && write(fd, table.data, table.size) == (ssize_t)table.size);
    close(fd);
}

static void read_back(bg_stored_table *table)
{
    uint8_t *bytes = bg_alloc(table->size + 1, 1);
    bg_reading *reading = bg_reading_open(table);
    barge_status status = bg_reading_read(reading, 0, table->size, bg_host(), bytes, NULL);
    BG_ASSERT(status == BARGE_DATA_LOST || (status == BARGE_OK && bg_stored_is_sealed(table)));
    bg_reading_close(reading);
    free(bytes);
}

static void restore(bg_bytes records, bg_bytes table)
{
    open_store();
    write_files(records, table);
    bg_names names = {0};
    /* Each damaged table is logged as an error, which would flood the fuzzer's log. */
    FILE *log = stderr;
    stderr = nowhere;
    barge_status status = bg_restore_tables(store, &names, &(bg_restored){0}, NULL);
    stderr = log;
    BG_ASSERT((status == BARGE_OK) == (access(index_path, F_OK) != 0));
    BG_LIST_EACH (name, &names.filled, bg_name, link) {
        uint64_t version = 0;
        BG_LIST_EACH (entry, &name->entries, bg_entry, link) {
            BG_ASSERT(entry->version > version && bg_name_entry(name, entry->version) == entry);
            version = entry->version;
            read_back(entry->table);
        }
        bg_names_drop(&names, name->text, 0);
    }
    bg_names_clear(&names);
    uv_run(&loop, UV_RUN_DEFAULT);
    BG_ASSERT(!store->disk.used && !store->bookkeeping && store->disk.last_file < UINT64_MAX);
    unlink(index_path);
    unlinkat(store->disk.lock_fd, "1.spill", 0);
    close_store();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_reader in = bg_read((bg_bytes){data, size});
    bg_bytes records = bg_get_bytes(&in);
    if (in.failed)
        return 0;
    size_t file_size = in.left;
    uint8_t *file = bg_duplicate(bg_get_raw(&in, file_size).data, file_size);
    restore(records, (bg_bytes){file, file_size});
    fuzz_reseal_file(file, file_size);
    restore(records, (bg_bytes){file, file_size});
    free(file);
    return 0;
}

static void put_content(bg_writer *out, const char *path)
{
    uint8_t bytes[4096];
    FILE *file = fopen(path, "rb");
    BG_ASSERT(file != NULL);
    for (size_t got; (got = fread(bytes, 1, sizeof bytes, file));)
        bg_put_raw(out, bytes, got);
    fclose(file);
}

#define FIXTURE "tests/fixtures/saved-v1/fixture-7e79da3729c14f2e/"

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    bg_file *index;
    BG_ASSERT(bg_file_open(FIXTURE "saved.index", &index, NULL) == BARGE_OK);
    static const char *const tables[] = {FIXTURE "1.spill", FIXTURE "2.spill"};
    for (size_t i = 0; i < BG_COUNT_OF(tables); i++) {
        bg_writer seed = {0};
        bg_put_u32(&seed, (uint32_t)index->buffer_size);
        BG_ASSERT(bg_file_read(index, 0, index->buffer_size, bg_host(),
                               bg_put_space(&seed, index->buffer_size), NULL) == BARGE_OK);
        put_content(&seed, tables[i]);
        emit(seed.data, seed.size);
        bg_writer_free(&seed);
    }
    bg_file_close(index);
}
