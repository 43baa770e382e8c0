/* The bytes of the local protocol, as docs/local-protocol.md gives them. Both ends share one codec,
 * so only fixed bytes can show that it has changed. */
#include "tests/support/check.h"
#include "wire/request.h"

#include <stdlib.h>

#define U64(low) low "\0\0\0\0\0\0\0"
#define BYTES(literal) ((bg_bytes){(const uint8_t *)(literal), sizeof(literal) - 1})
#define ON_THE_HOST "\0" U64("\0") U64("\0") "\0"

static bool decode(uint16_t type, bg_bytes bytes, bg_arguments *args)
{
    bg_reader in = bg_read(bytes);
    *args = (bg_arguments){0};
    bg_code_arguments((bg_codec){.in = &in}, type, args);
    return !in.failed;
}

/* `released` is a message of the first release, and no shorter one passes. It encodes to the same
 * bytes, and then those of the fields that were `appended` since. */
static bg_arguments decode_exactly(uint16_t type, bg_bytes released, bg_bytes appended)
{
    bg_arguments args;
    for (size_t size = 0; size < released.size; size++)
        assert_false(decode(type, (bg_bytes){released.data, size}, &args));
    assert_true(decode(type, released, &args));
    BG_SCOPED(bg_writer_free) bg_writer again = {0};
    bg_code_arguments((bg_codec){.out = &again}, type, &args);
    bg_reader in = bg_read(bg_written(&again));
    assert_true(bg_bytes_equal(bg_get_raw(&in, released.size), released));
    assert_true(bg_bytes_equal(bg_get_raw(&in, in.left), appended));
    return args;
}

TEST(a_greeting_without_features_has_none)
{
    bg_arguments args;
    assert_true(decode(BG_MESSAGE_HELLO, BYTES("BRGL\1\0\0\0\2\0\0\0v\0"), &args));
    assert_string_equal(args.greeting.version, "v");
    assert_int_equal(args.greeting.features, 0);
    assert_true(
        decode(BG_MESSAGE_HELLO, BYTES("BRGL\1\0\7\0\2\0\0\0v\0" U64("\5") "later"), &args));
    assert_int_equal(args.greeting.features, 5);
}

#define RESERVE_ONE U64("\7") ON_THE_HOST "\2\0\0\0b\0" U64("\x40")

TEST(a_reserve_has_one_block_or_more)
{
    bg_arguments args = decode_exactly(BG_MESSAGE_RESERVE, BYTES(RESERVE_ONE), BYTES(""));
    assert_int_equal(args.reserve.timeout, 7);
    assert_int_equal(args.reserve.num_blocks, 1);
    assert_true(decode(BG_MESSAGE_RESERVE, BYTES(RESERVE_ONE "\1\0\0\0\0" U64("\1")), &args));
    assert_int_equal(args.reserve.num_blocks, 2);
    assert_false(decode(BG_MESSAGE_RESERVE, BYTES(RESERVE_ONE "\1"), &args));
}

#define SEND(on_credit) U64("\7") "\2\0\0\0t\0" U64("\3") "\1" on_credit "\1\0\0\0\2\0\0\0b\0"
#define NO_TERMS U64("\7") U64("\0") U64("\0") U64("\0") "\0"

TEST(only_an_inline_table_may_go_on_credit)
{
    bg_arguments args = decode_exactly(BG_MESSAGE_SEND_INLINE,
                                       BYTES(SEND("\1") "\1\0\0\0m\2\0\0\0xy"), BYTES(NO_TERMS));
    assert_string_equal(args.send.name, "t");
    assert_int_equal(args.send.keep, 3);
    assert_true(args.send.is_on_credit && bg_bytes_equal(args.send.body, BYTES("xy")));
    args = decode_exactly(BG_MESSAGE_COMMIT, BYTES(SEND("\0") U64("\6") "\1\0\0\0m"),
                          BYTES(NO_TERMS "\0"));
    assert_true(args.send.lease == 6 && !args.send.keeps_lease);
    assert_false(decode(BG_MESSAGE_COMMIT, BYTES(SEND("\1") U64("\6") "\1\0\0\0m"), &args));
}

TEST(a_send_ends_with_its_terms)
{
    bg_arguments args;
    assert_true(
        decode(BG_MESSAGE_COMMIT,
               BYTES(SEND("\0") U64("\6") "\1\0\0\0m" U64("\1") U64("\2") U64("\3") U64("\4") "\1"),
               &args));
    bg_terms terms = args.send.terms;
    assert_true(args.send.timeout == 7 && args.send.memory_timeout == 1);
    assert_true(terms.version == 2 && terms.max_depth == 3 && terms.ttl == 4 && terms.is_durable);
}

TEST(a_fetch_carries_its_selection)
{
    bg_arguments args = decode_exactly(BG_MESSAGE_FETCH,
                                       BYTES(U64("\7") "\2"
                                                       "\2\0\0\0t\0"
                                                       "\1\0\0\0\0" U64("\4") ON_THE_HOST
                                             "\1" U64("\2") U64("\5") "\1"
                                                                      "\1\0\0\0\2\0\0\0x\0"),
                                       BYTES(U64("\0")));
    bg_fetch_request *copy = bg_fetch_request_copy(&args.fetch);
    free((void *)args.fetch.selection.columns);
    assert_int_equal(copy->mode, BG_FETCH_ACK);
    assert_int_equal(copy->version, 4);
    assert_true(copy->selection.has_rows && copy->selection.row_start == 2 &&
                copy->selection.row_stop == 5);
    assert_string_equal(copy->selection.columns[0], "x");
    bg_fetch_request_free(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_greeting_without_features_has_none),
        cmocka_unit_test(a_reserve_has_one_block_or_more),
        cmocka_unit_test(only_an_inline_table_may_go_on_credit),
        cmocka_unit_test(a_send_ends_with_its_terms),
        cmocka_unit_test(a_fetch_carries_its_selection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
