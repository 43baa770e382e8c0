/* Publishing tables under names: versions, claims, and those who wait. */
#include "store/publish.h"
#include "tests/unit/store/stores.h"

static bg_store *store;
static bg_stored_table *table;
static bg_names names;

static int set_up(void **state __attribute__((unused)))
{
    store = test_store_open(false);
    table = test_store_zeros(store, 64);
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    bg_names_clear(&names);
    assert_int_equal(table->references, 1);
    bg_stored_release(table);
    test_store_close(store);
    return 0;
}

static uint64_t last_published;

static void published(bg_publication *publication, uint64_t version, const barge_error *error)
{
    (void)publication;
    assert_int_equal(version == 0, error != NULL);
    last_published = version;
}

/* Gives 0 if the table is refused. */
static uint64_t publish(uint64_t keep, uint64_t version)
{
    bg_publication publication = {.label = {.name = "t", .keep = keep, .terms.version = version},
                                  .sender = "sender",
                                  .done = published};
    assert_true(bg_publication_start(store, &names, &publication));
    assert_false(bg_publish(&publication, table));
    return last_published;
}

static bg_name *the_name(void)
{
    return bg_names_find(&names, "t");
}

TEST(versions_rise_even_after_a_drop)
{
    assert_int_equal(publish(0, 0), 1);
    assert_int_equal(publish(0, 7), 7);
    assert_int_equal(publish(0, 3), 0);
    assert_int_equal(publish(0, 7), 0);
    assert_int_equal(publish(0, 0), 8);
    assert_null(bg_name_entry(the_name(), 3));
    assert_int_equal(bg_name_entry(the_name(), 7)->version, 7);
    assert_int_equal(bg_names_drop(&names, "t", 0), 3);
    assert_int_equal(publish(0, 0), 9);
}

TEST(keep_drops_the_oldest_but_a_claimed_table_lives_on)
{
    publish(0, 0);
    bg_entry *claimed = bg_name_oldest_unclaimed(the_name());
    bg_entry_claim(claimed, BG_CLAIM_SHARED);
    publish(0, 0);
    publish(2, 0);
    assert_int_equal(names.num_tables, 2);
    assert_null(claimed->name);
    assert_int_equal(table->references, 4);
    bg_entry_unclaim(claimed);
    assert_int_equal(bg_name_oldest_unclaimed(the_name())->version, 2);
}

TEST(a_table_that_is_given_back_keeps_its_place)
{
    publish(0, 0);
    publish(0, 0);
    bg_entry *first = bg_name_entry(the_name(), 1), *second = bg_name_entry(the_name(), 2);
    bg_entry_claim(first, BG_CLAIM_EXCLUSIVE);
    bg_entry_claim(second, BG_CLAIM_EXCLUSIVE);
    assert_null(bg_name_oldest_unclaimed(the_name()));
    assert_null(bg_name_entry(the_name(), 0));
    bg_entry_unclaim(second);
    bg_entry_unclaim(first);
    assert_ptr_equal(bg_name_oldest_unclaimed(the_name()), first);
}

TEST(claims_that_end_in_any_order_leave_the_unclaimed_in_order)
{
    enum { COUNT = 200 };
    for (int i = 0; i < COUNT; i++)
        publish(0, 0);
    unsigned seed = 1;
    for (int step = 0; step < 20000; step++) {
        bg_entry *entry = bg_name_entry(the_name(), 1 + (uint64_t)rand_r(&seed) % COUNT);
        /* Phases in which nearly all are claimed alternate with those in which few are. */
        if (entry->claim == BG_UNCLAIMED)
            bg_entry_claim(entry, BG_CLAIM_SHARED);
        else if (step / 2000 % 2 || rand_r(&seed) % 16 == 0)
            bg_entry_unclaim(entry);
        const bg_link *expected = the_name()->unclaimed.first;
        BG_LIST_EACH (each, &the_name()->entries, bg_entry, link)
            if (each->claim == BG_UNCLAIMED) {
                assert_ptr_equal(&each->in_unclaimed, expected);
                expected = each->in_unclaimed.next;
            }
        assert_null(expected);
    }
}

typedef struct waiter {
    bg_watch watch;
    bg_entry *got;
} waiter;

static void take(bg_watch *watch)
{
    waiter *taker = BG_CONTAINER(watch, waiter, watch);
    bg_entry_claim(taker->got = bg_name_oldest_unclaimed(watch->name), BG_CLAIM_EXCLUSIVE);
    bg_watch_stop(watch);
}

static void look(bg_watch *watch)
{
    BG_CONTAINER(watch, waiter, watch)->got = bg_name_entry(watch->name, 0);
    bg_watch_stop(watch);
}

TEST(a_reader_sees_the_table_and_takers_get_one_each_in_turn)
{
    waiter first = {.watch.changed = take}, second = first, reader = {.watch.changed = look};
    bg_watch_start(&names, "t", true, &first.watch);
    bg_watch_start(&names, "t", true, &second.watch);
    bg_watch_start(&names, "t", false, &reader.watch);
    publish(0, 0);
    assert_non_null(first.got);
    assert_ptr_equal(reader.got, first.got);
    assert_null(second.got);
    bg_entry_unclaim(first.got);
    assert_ptr_equal(second.got, first.got);
    bg_entry_consume(second.got);
    assert_int_equal(names.num_tables, 0);
}

#define WITH_NAMES(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_NAMES(versions_rise_even_after_a_drop),
        WITH_NAMES(keep_drops_the_oldest_but_a_claimed_table_lives_on),
        WITH_NAMES(a_table_that_is_given_back_keeps_its_place),
        WITH_NAMES(claims_that_end_in_any_order_leave_the_unclaimed_in_order),
        WITH_NAMES(a_reader_sees_the_table_and_takers_get_one_each_in_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
