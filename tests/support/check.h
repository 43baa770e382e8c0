/* cmocka, with assertions on statuses, and seeded random numbers. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <barge/status.h>
#include <cmocka.h>

/* Defines a test that has no use for cmocka's state. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* `call` passes `&err`, which these macros declare. */
#define assert_ok(call) \
    do { \
        barge_error err = {0}; \
        barge_status got_ = (call); \
        if (got_ != BARGE_OK) \
            fail_msg("%s: %s: %s", #call, barge_status_name(got_), err.message); \
    } while (0)

#define assert_fails(call, expected, words) \
    do { \
        barge_error err = {0}; \
        barge_status got_ = (call); \
        if (got_ != (expected) || !strstr(err.message, words)) \
            fail_msg("%s: wanted %s with \"%s\", got %s: %s", #call, barge_status_name(expected), \
                     words, barge_status_name(got_), err.message); \
    } while (0)

/* SplitMix64: any value of `*seed` starts a good sequence. */
static inline uint64_t test_random(uint64_t *seed)
{
    uint64_t mixed = *seed += 0x9e3779b97f4a7c15u;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9u;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebu;
    return mixed ^ mixed >> 31;
}

#endif
