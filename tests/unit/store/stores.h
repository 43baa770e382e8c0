/* A real store on a loop of its own, for one test at a time. A call here that fails fails the test.
 */
#ifndef TESTS_UNIT_STORE_STORES_H
#define TESTS_UNIT_STORE_STORES_H

#include "base/checked.h"
#include "store/reservation.h"
#include "tests/support/check.h"
#include "tests/support/tables.h"

#define TEST_CAP (16 * BG_MIB)

/* It has the host and the test device, each with TEST_CAP. Closing checks that it is empty. */
bg_store *test_store_open(bool spills_to_disk);
/* The same with other caps, and no disk. */
bg_store *test_store_with_cap(uint64_t cap);
void test_store_close(bg_store *store);

/* Runs the loop until the condition holds. */
#define RUN_UNTIL(store, condition) \
    while (!(condition)) \
    uv_run((store)->loop, UV_RUN_ONCE)

/* Runs the loop until no slab is being made or destroyed, and no table is spilling. */
void test_store_settle(bg_store *store);

typedef struct test_reservation {
    bg_reservation reservation;
    bg_reserved blocks[4];
    bool is_done;
    barge_error error;
} test_reservation;

/* Starts a reservation of the blocks that the caller has given a size. */
void test_reserve(bg_store *store, test_reservation *asked, bg_device *device, bg_time deadline);
void test_unpin_all(test_reservation *asked);

/* A sealed copy of a host table, with one reference and no pin. */
bg_stored_table *test_store_table(bg_store *store, bg_device *device, const bg_source *source);
/* The same for a column of so many zero bytes. */
bg_stored_table *test_store_zeros(bg_store *store, uint64_t size);

#endif
