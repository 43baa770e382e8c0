/* With up to half of a cap held, in any pattern, a table of a third of it fits; and the cap holds
 * for real memory all the while. */
#include "tests/support/devices.h"
#include "tests/unit/store/stores.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_TABLES 4096
#define PAGE (4 * BG_KIB)

typedef struct pattern {
    bg_store *store;
    bg_device *device;
    bg_arena *arena;
    uint64_t seed;
    uint64_t least; /* no table is smaller */
    bool has_content; /* its tables are written and checked */
    bg_stored_table *held[MOST_TABLES];
    size_t count;
    uint64_t bytes;
} pattern;

static pattern *pattern_open(bg_device *device, uint64_t cap, uint64_t seed)
{
    pattern *all = BG_NEW(pattern);
    all->store = test_store_with_cap(cap);
    all->device = device;
    all->arena = bg_store_arena(all->store, device);
    all->seed = seed;
    all->has_content = bg_is_host(device);
    all->least = bg_is_host(device) ? 64 * BG_KIB : 16 * BG_MIB;
    return all;
}

static uint64_t below(pattern *all, uint64_t limit)
{
    return test_random(&all->seed) % limit;
}

/* What the kernel has given the slabs. */
static uint64_t real_bytes(const bg_list *slabs)
{
    uint64_t bytes = 0;
    BG_LIST_EACH (slab, slabs, bg_slab, link) {
        struct stat file;
        assert_int_equal(fstat(slab->share.fd, &file), 0);
        bytes += bg_is_host(slab->arena->device) ? (uint64_t)file.st_blocks * 512 : slab->size;
    }
    return bytes;
}

static void assert_cap_holds(const bg_arena *arena)
{
    uint64_t real = real_bytes(&arena->slabs) + real_bytes(&arena->empty_slabs) +
                    real_bytes(&arena->retired_slabs);
    assert_true(real <= arena->reserved);
    assert_true(arena->reserved <= arena->cap);
}

/* Writes or checks a byte in each page of a table, and its last. A hole would read as 0. */
static void visit_pages(const pattern *all, const bg_stored_table *table, bool writes)
{
    uint8_t *data = bg_stored_data(table), mark = (uint8_t)((uintptr_t)table % 251 + 1);
    for (uint64_t at = 0; all->has_content && at < table->size + PAGE; at += PAGE) {
        uint8_t *byte = data + bg_min(at, table->size - 1);
        if (writes)
            *byte = mark;
        else if (*byte != mark)
            fail_msg("byte %llu of a held table has changed", (unsigned long long)at);
    }
}

/* It has no time to wait. NULL if it is refused. */
static bg_stored_table *try_to_hold(pattern *all, uint64_t size)
{
    test_reservation asked = {.blocks[0].size = size};
    test_reserve(all->store, &asked, all->device, 0);
    RUN_UNTIL(all->store, asked.is_done);
    bg_stored_table *table = asked.blocks[0].table;
    if (!table)
        return NULL;
    assert_true(all->count < MOST_TABLES);
    visit_pages(all, table, true);
    all->bytes += size;
    return all->held[all->count++] = table;
}

static void let_go(pattern *all, size_t index)
{
    bg_stored_table *table = all->held[index];
    visit_pages(all, table, false);
    all->bytes -= table->size;
    all->held[index] = all->held[--all->count];
    bg_stored_unpin(table);
}

static void come_and_go(pattern *all, uint64_t size)
{
    assert_non_null(try_to_hold(all, size));
    assert_cap_holds(all->arena);
    let_go(all, all->count - 1);
}

static void pattern_close(pattern *all)
{
    while (all->count)
        let_go(all, 0);
    test_store_settle(all->store);
    bg_arena_retire_empty_slabs(all->arena);
    test_store_settle(all->store);
    const bg_arena *arena = all->arena;
    assert_int_equal(arena->reserved | arena->holed_span | arena->excess | arena->free_page_bytes |
                         arena->num_holed,
                     0);
    test_store_close(all->store);
    free(all);
}

/* The first two kinds waste the most on the edges of pages and of slabs. */
static uint64_t pick_size(pattern *all, uint64_t kind)
{
    switch (kind) {
    case 0:
        return all->least + 1 + below(all, 1024);
    case 1:
        return all->least + below(all, 2) * below(all, all->least);
    case 2:
        return below(all, 16) ? all->least : all->least + below(all, all->arena->cap / 2);
    default:
        return all->least + below(all, all->arena->cap >> (1 + below(all, 8)));
    }
}

/* Drops tables until no more than `most` bytes are held: every other one, any, or the larger. */
static void thin_out(pattern *all, uint64_t kind, uint64_t most)
{
    for (size_t at = all->count; kind == 0 && at >= 2 && all->bytes > most; at -= 2)
        let_go(all, at - 1);
    while (all->bytes > most) {
        size_t one = below(all, all->count), other = below(all, all->count);
        let_go(all, kind == 2 && all->held[other]->size > all->held[one]->size ? other : one);
    }
}

/* Reservations of several blocks that wait together are each answered, whatever they get. */
static void jostle(pattern *all)
{
    test_reservation many[6] = {0};
    BG_EACH (asked, many, BG_COUNT_OF(many)) {
        for (uint64_t block = below(all, 4); block < 4; block++)
            asked->blocks[3 - block].size = pick_size(all, 3);
        test_reserve(all->store, asked, all->device, 0);
    }
    BG_EACH (asked, many, BG_COUNT_OF(many))
        RUN_UNTIL(all->store, asked->is_done);
    assert_cap_holds(all->arena);
    BG_EACH (asked, many, BG_COUNT_OF(many))
        test_unpin_all(asked);
}

/* Returns whether its slabs with holes came to span four times the cap. */
static bool play(bg_device *device, uint64_t seed, int rounds, bool has_content)
{
    uint64_t cap = (bg_is_host(device) ? 40 : 256) * BG_MIB;
    cap += test_random(&seed) % cap;
    pattern *all = pattern_open(device, cap, seed);
    all->has_content &= has_content;
    bool has_sprawled = false;
    for (int round = 0; round < rounds; round++) {
        uint64_t kind = below(all, 4);
        /* A table that has gone leaves a large slab for a smaller one to keep. */
        if (below(all, 2) && try_to_hold(all, all->least + below(all, cap / 2)))
            let_go(all, all->count - 1);
        for (int refused = 0; refused < 3;)
            refused += !try_to_hold(all, pick_size(all, kind));
        assert_cap_holds(all->arena);
        thin_out(all, below(all, 3), below(all, 4) ? cap / 2 : cap / 16);
        if (below(all, 4) == 0)
            jostle(all);
        come_and_go(all, cap / 3);
        has_sprawled |= all->arena->holed_span > 4 * cap;
    }
    pattern_close(all);
    return has_sprawled;
}

static void skip_with_large_pages(const bg_device *device)
{
    if (bg_is_host(device) && bg_slab_page_size() > PAGE)
        skip();
}

DEVICE_TEST(a_third_of_the_cap_fits_beside_any_half)
{
    skip_with_large_pages(device);
    const char *rounds = getenv("BARGE_TEST_ROUNDS");
    uint64_t count = 3 * (rounds ? strtoull(rounds, NULL, 10) : 1);
    for (uint64_t seed = 0; seed < count; seed++)
        play(device, seed, 8, true);
    if (!bg_is_host(device))
        return;
    /* Pages that are never written cost nothing, so these can go on for longer. */
    int num_sprawled = 0;
    for (uint64_t seed = count; seed < 10 * count; seed++)
        num_sprawled += play(device, seed, 100, false);
    assert_true(num_sprawled);
}

DEVICE_TEST(a_table_in_the_slab_of_a_larger_one_does_not_keep_it_all)
{
    pattern *all = pattern_open(device, 256 * BG_MIB, 0);
    for (int round = 0; round < 3; round++) {
        come_and_go(all, 180 * BG_MIB);
        assert_non_null(try_to_hold(all, 17 * BG_MIB));
    }
    come_and_go(all, 180 * BG_MIB);
    pattern_close(all);
}

/* Each round leaves one table in a slab of nearly the cap's size, if the arena lets it. */
TEST(tables_that_stay_do_not_keep_ever_more_slabs)
{
    const uint64_t cap = 8 * BG_GIB;
    pattern *all = pattern_open(bg_host(), cap, 0);
    all->has_content = false;
    for (uint64_t rounds_left = 200; rounds_left; rounds_left--) {
        /* It is just too large for what is free in the last slab. */
        come_and_go(all, cap - all->bytes - rounds_left * BG_SLAB_STEP);
        assert_non_null(try_to_hold(all, 16 * BG_MIB));
        assert_true(all->arena->holed_span <= 5 * cap);
    }
    assert_true(all->arena->num_holed >= 4 && all->arena->slabs.count <= 6);
    pattern_close(all);
}

DEVICE_TEST(one_that_cannot_fit_does_not_retire_the_slab_that_was_made_for_another)
{
    pattern *all = pattern_open(device, 64 * BG_MIB, 0);
    assert_non_null(try_to_hold(all, 40 * BG_MIB));
    test_reservation large = {.blocks[0].size = 30 * BG_MIB}, small = {.blocks[0].size = BG_MIB};
    test_reserve(all->store, &large, device, BG_NEVER);
    test_reserve(all->store, &small, device, BG_NEVER);
    RUN_UNTIL(all->store, small.is_done || all->store->slabs.last_id > 3);
    assert_true(small.is_done);
    assert_true(bg_reservation_cancel(&large.reservation));
    test_unpin_all(&small);
    pattern_close(all);
}

static long page_faults(void)
{
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_minflt;
}

DEVICE_TEST(without_pressure_a_block_is_reused_as_it_is)
{
    pattern *all = pattern_open(device, BG_GIB, 0);
    const uint64_t sizes[] = {48 * BG_MIB, 17 * BG_MIB, 30 * BG_MIB, BG_MIB, 64 * BG_KIB};
    BG_EACH (size, sizes, BG_COUNT_OF(sizes))
        come_and_go(all, *size);
    uint64_t slabs = all->store->slabs.last_id;
    long faults = page_faults();
    for (int round = 0; round < 10; round++)
        BG_EACH (size, sizes, BG_COUNT_OF(sizes))
            come_and_go(all, *size);
    assert_int_equal(all->store->slabs.last_id, slabs);
    assert_int_equal(all->arena->num_holed, 0);
    /* The tables have 245,000 pages. A sanitizer's heap faults a little by itself. */
    assert_true(page_faults() - faults < 500);
    pattern_close(all);
}

static struct {
    bool is_busy;
    bg_slab *slab;
    void (*done)(void *slab);
} nic;

static bool unpin_later(void *owner, bg_slab *slab, void (*done)(void *slab))
{
    (void)owner;
    if (nic.is_busy)
        return false;
    nic.slab = slab;
    nic.done = done;
    return true;
}

TEST(a_slab_gets_holes_only_once_it_is_unpinned)
{
    pattern *all = pattern_open(bg_host(), 64 * BG_MIB, 0);
    all->store->slabs.unpin = unpin_later;
    come_and_go(all, 60 * BG_MIB);
    assert_non_null(try_to_hold(all, 16 * BG_MIB));
    nic.is_busy = true;
    assert_null(try_to_hold(all, 46 * BG_MIB));

    nic.is_busy = false;
    test_reservation asked = {.blocks[0].size = 46 * BG_MIB};
    test_reserve(all->store, &asked, bg_host(), 0);
    RUN_UNTIL(all->store, nic.slab);
    test_store_settle(all->store);
    assert_int_equal(real_bytes(&all->arena->slabs), 60 * BG_MIB);
    /* Its last table may go meanwhile. */
    let_go(all, 0);
    nic.done(nic.slab);
    RUN_UNTIL(all->store, asked.is_done);
    assert_int_equal(asked.error.status, BARGE_OK);
    test_unpin_all(&asked);
    pattern_close(all);
}

TEST(only_a_small_share_of_empty_slabs_is_kept_longer)
{
    pattern *all = pattern_open(bg_host(), 512 * BG_MIB, 1);
    all->store->slabs.idle_release = BG_MILLISECOND;
    all->store->slabs.stay_warm = BG_NEVER;
    static const uint64_t sizes[] = {16 * BG_MIB, 20 * BG_MIB, BG_MIB, 40 * BG_MIB};
    BG_EACH (size, sizes, BG_COUNT_OF(sizes))
        assert_non_null(try_to_hold(all, *size));
    for (size_t i = 0; i < BG_COUNT_OF(sizes); i++)
        bg_stored_unpin(all->held[i]);
    all->count = 0;
    /* The share is 32 MiB, and goes to those that were used last. */
    RUN_UNTIL(all->store, all->arena->reserved <= 32 * BG_MIB);
    assert_int_equal(all->arena->reserved, 22 * BG_MIB);
    all->store->slabs.stay_warm = 2 * BG_MILLISECOND;
    come_and_go(all, BG_MIB);
    RUN_UNTIL(all->store, !all->arena->reserved);
    pattern_close(all);
}

TEST(a_small_table_does_not_wait_for_the_slab_of_a_large_one)
{
    pattern *all = pattern_open(bg_host(), 64 * BG_MIB, 1);
    assert_true(bg_arena_grow(all->arena, 32 * BG_MIB, BG_SHARE_DESCRIPTOR));
    assert_true(bg_arena_grow(all->arena, 32 * BG_MIB, BG_SHARE_DESCRIPTOR));
    assert_true(bg_arena_grow(all->arena, BG_KIB, BG_SHARE_DESCRIPTOR));
    assert_int_equal(all->arena->reserved, 34 * BG_MIB);
    pattern_close(all);
}

/* It is asked with a file of the test's own, so that no fault of the store can skip the test. */
static bool system_gives_huge_pages(void)
{
    int fd;
    assert_ok(bg_memfd_create("huge", 2 * BG_MIB, &fd, &err));
    uint8_t *wide = mmap(NULL, 4 * BG_MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *page = mmap(wide + (0 - (uintptr_t)wide) % (2 * BG_MIB), 2 * BG_MIB,
                         PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    *page = 1;
    enum { COLLAPSE = 25 };
    bool gives = madvise(page, 2 * BG_MIB, COLLAPSE) == 0;
    munmap(wide, 4 * BG_MIB);
    close(fd);
    return gives;
}

TEST(a_client_maps_a_large_table_in_huge_pages)
{
    if (!system_gives_huge_pages())
        skip();
    bg_mapping own, mapped;
    bg_share share;
    assert_ok(bg_slab_create(bg_host(), 16 * BG_MIB, BG_SHARE_DESCRIPTOR, &own, &share, &err));
    bg_slab_make_huge_pages(&own, BG_NEVER);
    assert_ok(bg_share_open(bg_host(), &share, true, &mapped, &err));
    long before = page_faults();
    for (uint64_t at = 0; at < mapped.size; at += PAGE)
        mapped.base[at] = 1;
    /* Small pages would take 4,096. A sanitizer adds some of its own. */
    assert_true(page_faults() - before < 3000);
    bg_share_close(&mapped);
    bg_slab_destroy(&own, &share, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_HOST_AND_TEST_DEVICE(a_third_of_the_cap_fits_beside_any_half),
        ON_HOST_AND_TEST_DEVICE(a_table_in_the_slab_of_a_larger_one_does_not_keep_it_all),
        cmocka_unit_test(tables_that_stay_do_not_keep_ever_more_slabs),
        ON_HOST_AND_TEST_DEVICE(without_pressure_a_block_is_reused_as_it_is),
        ON_HOST_AND_TEST_DEVICE(
            one_that_cannot_fit_does_not_retire_the_slab_that_was_made_for_another),
        cmocka_unit_test(a_slab_gets_holes_only_once_it_is_unpinned),
        cmocka_unit_test(only_a_small_share_of_empty_slabs_is_kept_longer),
        cmocka_unit_test(a_small_table_does_not_wait_for_the_slab_of_a_large_one),
        cmocka_unit_test(a_client_maps_a_large_table_in_huge_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
