/* The one way to take memory: all blocks or none, within the cap, and fair among destinations. */
#include "tests/unit/store/stores.h"

static void take(bg_store *store, test_reservation *asked)
{
    test_reserve(store, asked, bg_host(), BG_NEVER);
    RUN_UNTIL(store, asked->is_done);
    assert_int_equal(asked->error.status, BARGE_OK);
}

static void start_to_wait(bg_store *store, test_reservation *asked)
{
    test_reserve(store, asked, bg_host(), BG_NEVER);
    test_store_settle(store);
    assert_false(asked->is_done);
}

TEST(blocks_are_pinned_and_do_not_overlap)
{
    bg_store *store = test_store_open(false);
    test_reservation asked = {
        .blocks = {{.size = 100}, {.size = 0}, {.size = 3 * BG_MIB}, {.size = 5 * BG_MIB}}};
    take(store, &asked);
    for (uint8_t i = 0; i < 4; i++) {
        const bg_stored_table *table = asked.blocks[i].table;
        assert_int_equal(table->size, asked.blocks[i].size);
        assert_int_equal(table->pins, 1);
        if (table->size)
            memset(bg_stored_data(table), i, table->size);
    }
    for (uint8_t i = 0; i < 4; i++)
        for (uint64_t at = 0; at < asked.blocks[i].size; at += 64)
            assert_int_equal(bg_stored_data(asked.blocks[i].table)[at], i);
    test_unpin_all(&asked);
    test_store_close(store);
}

TEST(one_that_waits_holds_none_of_its_blocks)
{
    bg_store *store = test_store_open(false);
    test_reservation first = {.blocks[0].size = 10 * BG_MIB};
    test_reservation second = {.blocks = {{.size = 4 * BG_MIB}, {.size = 4 * BG_MIB}}};
    take(store, &first);
    start_to_wait(store, &second);
    assert_int_equal(store->arenas->used, 10 * BG_MIB);
    assert_fails(bg_reservation_hindrance(&second.reservation, &err), BARGE_NO_SPACE,
                 "raise host_memory");
    test_unpin_all(&first);
    RUN_UNTIL(store, second.is_done);
    assert_int_equal(store->arenas->used, 8 * BG_MIB);
    test_unpin_all(&second);
    test_store_close(store);
}

/* Taken block by block, these would each hold a part of the cap and wait for the rest. */
TEST(many_that_each_need_most_of_the_cap_all_get_through)
{
    bg_store *store = test_store_open(false);
    test_reservation all[24] = {0};
    uint64_t seed = 1;
    for (size_t i = 0; i < BG_COUNT_OF(all); i++) {
        for (size_t block = 0; block < 4; block++)
            all[i].blocks[block].size = BG_MIB + test_random(&seed) % (2 * BG_MIB);
        test_reserve(store, &all[i], bg_host(), bg_after(60 * BG_SECOND));
    }
    for (size_t left = BG_COUNT_OF(all); left; uv_run(store->loop, UV_RUN_NOWAIT)) {
        assert_true(store->arenas->reserved <= TEST_CAP);
        for (test_reservation *each = all; each < all + BG_COUNT_OF(all); each++) {
            if (!each->is_done)
                continue;
            assert_int_equal(each->error.status, BARGE_OK);
            test_unpin_all(each);
            each->is_done = false;
            left--;
        }
    }
    test_store_close(store);
}

static void assert_refused(bg_store *store, test_reservation asked, bg_time deadline,
                           const char *words)
{
    test_reserve(store, &asked, bg_host(), deadline);
    RUN_UNTIL(store, asked.is_done);
    assert_fails(bg_error_copy(&err, &asked.error), BARGE_NO_SPACE, words);
    assert_null(asked.blocks[0].table);
}

TEST(a_refusal_names_its_cause)
{
    bg_store *store = test_store_open(false);
    assert_refused(store, (test_reservation){.blocks = {{.size = TEST_CAP}, {.size = 1}}}, BG_NEVER,
                   "can never fit");
    assert_refused(store, (test_reservation){.blocks = {{.size = UINT64_MAX}, {.size = 2}}},
                   BG_NEVER, "can never fit");
    test_reservation full = {.blocks[0].size = TEST_CAP};
    take(store, &full);
    assert_refused(store, (test_reservation){.blocks[0].size = 1}, 0, "spill_dir is none");
    assert_refused(store, (test_reservation){.reservation.is_optional = true, .blocks[0].size = 1},
                   BG_NEVER, "are in use");
    test_unpin_all(&full);
    test_store_close(store);
}

TEST(one_that_is_cancelled_takes_nothing)
{
    bg_store *store = test_store_open(false);
    test_reservation asked = {.blocks = {{.size = BG_MIB}, {.size = 9 * BG_MIB}}};
    test_reserve(store, &asked, bg_host(), BG_NEVER);
    RUN_UNTIL(store, store->arenas->used); /* it has its first block, and waits for another slab */
    assert_true(bg_reservation_cancel(&asked.reservation));
    assert_false(bg_reservation_cancel(&asked.reservation));
    test_store_close(store);
    assert_false(asked.is_done);
}

TEST(a_full_destination_holds_up_no_other)
{
    bg_store *store = test_store_open(false);
    test_reservation first = {.blocks[0] = {.size = 5 * BG_MIB, .destination = "slow"}};
    test_reservation second = {.blocks[0] = {.size = 2 * BG_MIB, .destination = "slow"}};
    test_reservation other = {.blocks[0] = {.size = 2 * BG_MIB, .destination = "quick"}};
    test_reservation incoming = {.blocks[0].size = 6 * BG_MIB};
    take(store, &first);
    start_to_wait(store, &second);
    take(store, &other);
    take(store, &incoming);
    assert_false(second.is_done);
    test_unpin_all(&first);
    RUN_UNTIL(store, second.is_done);
    assert_int_equal(second.error.status, BARGE_OK);
    test_unpin_all(&second);
    test_unpin_all(&other);
    test_unpin_all(&incoming);
    test_store_close(store);
}

TEST(idle_tables_spill_and_pinned_ones_stay)
{
    bg_store *store = test_store_open(true);
    bg_stored_table *pinned = bg_stored_pin(test_store_zeros(store, 4 * BG_MIB));
    bg_stored_table *idle = test_store_zeros(store, 8 * BG_MIB);
    test_reservation asked = {.blocks = {{.size = 4 * BG_MIB}, {.size = 4 * BG_MIB}}};
    take(store, &asked);
    assert_true(bg_stored_is_on_disk(idle));
    assert_false(bg_stored_is_on_disk(pinned));
    test_unpin_all(&asked);
    bg_stored_unpin(pinned);
    bg_stored_release(pinned);
    bg_stored_release(idle);
    test_store_close(store);
}

static void note_admission(bg_pass *pass, bool is_admitted)
{
    assert_true(is_admitted && pass->gate);
}

TEST(a_key_that_has_its_share_of_a_gate_holds_up_no_other)
{
    bg_store *store = test_store_open(false);
    bg_gate gate = {.loop = store->loop, .limit = 30, .share = 20};
    bg_pass passes[] = {{.key = 1}, {.key = 1}, {.key = 1}, {.key = 2}, {.key = 3}};
    const uint64_t sizes[] = {15, 10, 1, 10, 10};
    for (size_t i = 0; i < BG_COUNT_OF(passes); i++)
        bg_gate_enter(&gate, &passes[i], sizes[i], BG_NEVER, note_admission);
    RUN_UNTIL(store, gate.inside.count > 1);
    assert_int_equal(gate.bytes, 15 + 10);
    assert_ptr_equal(passes[3].link.list, &gate.inside);
    bg_gate_leave(&passes[0]);
    RUN_UNTIL(store, gate.inside.count > 1);
    assert_int_equal(gate.bytes, 10 + 10 + 1);
    assert_ptr_equal(passes[4].link.list, &gate.waiting);
    BG_EACH (pass, passes, BG_COUNT_OF(passes))
        bg_gate_leave(pass);
    test_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_pinned_and_do_not_overlap),
        cmocka_unit_test(one_that_waits_holds_none_of_its_blocks),
        cmocka_unit_test(many_that_each_need_most_of_the_cap_all_get_through),
        cmocka_unit_test(a_refusal_names_its_cause),
        cmocka_unit_test(one_that_is_cancelled_takes_nothing),
        cmocka_unit_test(a_full_destination_holds_up_no_other),
        cmocka_unit_test(idle_tables_spill_and_pinned_ones_stay),
        cmocka_unit_test(a_key_that_has_its_share_of_a_gate_holds_up_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
