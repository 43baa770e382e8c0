/* What the tests of the pack engine share. */
#ifndef TESTS_UNIT_PACK_PACKING_H
#define TESTS_UNIT_PACK_PACKING_H

#include "base/checked.h"
#include "base/memory.h"
#include "pack/plan.h"
#include "tests/support/devices.h"
#include "tests/support/tables.h"

/* Packs into memory that is full of rubbish, and checks that nothing around it is written. The
 * caller releases `*packed`. */
barge_status try_packing(const bg_source *source, bg_device *target, barge_table **packed,
                         barge_error *err);

/* Moves `host` to `device` and packs it there. The result must be well packed, have the values of
 * `host`, and have the bytes that the host's executor gives. The caller releases it. */
barge_table *pack_checked(const test_table *host, bg_device *device);

/* These two free `host`. */
void assert_packs_to(test_table *host, bg_device *device, const char *rows);
void assert_refused(test_table *host, bg_device *device, const char *words);

void assert_same_bytes(const barge_table *a, const barge_table *b);

static inline void add_root(test_table *table, uint64_t offset, uint64_t length)
{
    TEST_ARRAY(table, (.length = length, .offset = offset), {0});
}

#endif
