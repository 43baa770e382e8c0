#include "tests/unit/store/stores.h"

#include "store/spill.h"

#include <unistd.h>

static uv_loop_t loop;
static char folder[32];

static void retiring(void *owner, bg_slab *slab)
{
    (void)owner, (void)slab;
}

static bg_store *open_store(uint64_t cap, bool spills_to_disk)
{
    strcpy(folder,
           "/tmp/barge-store-XXXXXX"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    assert_non_null(mkdtemp(folder));
    assert_int_equal(uv_loop_init(&loop), 0);
    bg_store_config config = {
        .host_memory = cap,
        .gpu_memory = cap,
        .test_device = true,
        .spill_dir = spills_to_disk ? folder : "",
        .daemon_name = "node",
        .spill_limit = 8 * TEST_CAP,
        .slabs = {.loop = &loop, .idle_release = BG_NEVER, .retiring = retiring},
        .spill = bg_spill_start};
    bg_store *store;
    assert_ok(bg_store_create(&config, &store, &err));
    return store;
}

bg_store *test_store_open(bool spills_to_disk)
{
    return open_store(TEST_CAP, spills_to_disk);
}

bg_store *test_store_with_cap(uint64_t cap)
{
    return open_store(cap, false);
}

void test_store_settle(bg_store *store)
{
    do
        uv_run(store->loop, UV_RUN_NOWAIT);
    while (store->loop->active_reqs.count);
}

void test_store_close(bg_store *store)
{
    test_store_settle(store);
    for (size_t i = 0; i < store->num_arenas; i++)
        assert_int_equal(store->arenas[i].used + store->arenas[i].outbound, 0);
    assert_int_equal(store->bookkeeping + store->disk.used, 0);
    bg_store_stop(store);
    assert_true(bg_loop_close(&loop));
    bg_store_destroy(store);
    rmdir(folder);
}

static void reserved(bg_reservation *reservation, const barge_error *error)
{
    test_reservation *asked = BG_CONTAINER(reservation, test_reservation, reservation);
    assert_false(asked->is_done);
    asked->is_done = true;
    if (error)
        asked->error = *error;
}

void test_reserve(bg_store *store, test_reservation *asked, bg_device *device, bg_time deadline)
{
    bg_reservation *reservation = &asked->reservation;
    reservation->device = device;
    reservation->blocks = asked->blocks;
    reservation->deadline = deadline;
    reservation->done = reserved;
    for (reservation->num_blocks = BG_COUNT_OF(asked->blocks); reservation->num_blocks > 1;
         reservation->num_blocks--)
        if (asked->blocks[reservation->num_blocks - 1].size)
            break;
    bool waits = bg_reservation_start(store, reservation);
    assert_int_not_equal(waits, asked->is_done);
}

void test_unpin_all(test_reservation *asked)
{
    for (size_t i = 0; i < BG_COUNT_OF(asked->blocks); i++)
        bg_stored_unpin(asked->blocks[i].table);
}

bg_stored_table *test_store_table(bg_store *store, bg_device *device, const bg_source *source)
{
    barge_table *packed;
    assert_ok(bg_table_pack(source, bg_host(), &packed, &err));
    test_reservation asked = {.blocks[0].size = packed->manifest.buffer_size};
    test_reserve(store, &asked, device, BG_NEVER);
    RUN_UNTIL(store, asked.is_done);
    bg_stored_table *table = bg_stored_retain(asked.blocks[0].table);
    if (table->size)
        assert_ok(bg_copy(device, bg_stored_data(table), bg_host(), packed->storage.data,
                          table->size, &err));
    assert_ok(bg_stored_seal(table, packed->manifest.bytes, &err));
    bg_stored_unpin(table);
    barge_table_release(packed);
    return table;
}

bg_stored_table *test_store_zeros(bg_store *store, uint64_t size)
{
    test_table host = test_table_with("x=C");
    uint8_t *zeros = bg_alloc(size, 1);
    TEST_ARRAY(&host, (.length = size), {0});
    TEST_ARRAY(&host, (.length = size), {0}, {zeros, size});
    bg_stored_table *table = test_store_table(store, bg_host(), &host.source);
    test_table_free(&host);
    free(zeros);
    return table;
}
