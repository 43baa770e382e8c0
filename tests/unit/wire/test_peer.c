/* The bytes between daemons, as docs/peer-protocol.md gives them. Both ends share one codec, so
 * only fixed bytes can show that it has changed. */
#include "tests/support/check.h"
#include "wire/peer.h"

#define U32(low) low "\0\0\0"
#define U64(low) low "\0\0\0\0\0\0\0"
#define TEXT(letter) U32("\2") letter "\0"
#define NO_TEXT U32("\1") "\0"
#define BYTES(literal) bg_bytes_at(literal, sizeof(literal) - 1)

static bg_peer_message message;

static bool decodes(bg_bytes frame)
{
    memset(&message, 0xff, sizeof message);
    return bg_peer_decode(frame, &message, NULL) == BARGE_OK;
}

/* Also checks that it encodes to the same bytes. */
static void decode_exactly(bg_bytes frame)
{
    assert_true(decodes(frame));
    BG_SCOPED(bg_writer_free) bg_writer again = {0};
    bg_peer_encode(&again, &message);
    bg_reader reader = bg_read(bg_written(&again));
    assert_true(bg_bytes_equal(bg_get_bytes(&reader), frame) && !reader.left);
}

#define HELLO_AS(name, incarnation) \
    "\1" U64("\0") "BRGE\1\0\2\0" name TEXT("v") TEXT("h") TEXT("w") U64(incarnation) U64("\4") \
        U64("\5") U64("\6") TEXT("t")

TEST(a_hello_may_end_before_its_features)
{
    const bg_peer_hello *hello = &message.hello;
    decode_exactly(BYTES(HELLO_AS(TEXT("n"), "\3") U64("\7")));
    assert_true(hello->minor == 2 && hello->incarnation == 3 && hello->serial == 4 &&
                hello->host == 5 && hello->timeout == 6 && hello->features == 7);
    assert_true(*hello->name == 'n' && *hello->version == 'v' && *hello->address == 'h' &&
                *hello->wanted == 'w' && *hello->ucx_terms == 't');
    assert_true(decodes(BYTES(HELLO_AS(TEXT("n"), "\3"))) && hello->features == 0);
    assert_false(decodes(BYTES(HELLO_AS(NO_TEXT, "\3"))));
    assert_false(decodes(BYTES(HELLO_AS(TEXT("n"), "\0"))));
}

TEST(of_another_major_only_the_version_is_read)
{
    assert_true(decodes(BYTES("\1" U64("\0") "BRGE\2\0\3\0?")));
    assert_true(message.hello.major == 2 && message.hello.minor == 3);
    assert_false(decodes(BYTES("\1" U64("\0") "HTTP\2\0\3\0")));
}

#define OFFER_OF(size) \
    "\x11" U64("\1") U64("\2") U32("\3") "\4" U32("\2") U32("\6") U64(size) U64("\7") \
        U32("\1") "s" U32("\1") "l" U32("\1") "m" U32("\2") "xy"

TEST(an_offer_has_all_of_its_body_or_none)
{
    const bg_peer_offer *offer = &message.offer;
    decode_exactly(BYTES(OFFER_OF("\2")));
    assert_true(message.subject == 1 && offer->id == 2 && offer->round == 3 &&
                offer->header.kind == 4 && offer->header.device.type == 2 &&
                offer->header.device.id == 6 && offer->header.size == 2 && offer->time_left == 7);
    assert_true(*offer->header.sequence.data == 's' && *offer->header.label.data == 'l' &&
                *offer->header.manifest.data == 'm' && *offer->body.data == 'x');
    assert_false(decodes(BYTES(OFFER_OF("\3"))));
}

TEST(flags_share_a_byte)
{
    const bg_peer_end *end = &message.ready;
    decode_exactly(BYTES("\x12" U64("\1") "\2\1" U64("\3") "\3"));
    assert_true(end->memory == BG_MEMORY_DEVICE && end->slab == 3);
    assert_int_equal(end->compression, BG_COMPRESSION_ZSTD);
    assert_true(end->can_cuda_ipc && !end->can_rdma && !end->requires_direct);
    assert_true(decodes(BYTES("\x12" U64("\1") "\2\4")) && end->slab == 0);
    assert_true(!end->can_cuda_ipc && !end->can_rdma && end->requires_direct);
    assert_int_equal(end->compression, BG_COMPRESSION_OFF);
    assert_false(decodes(BYTES("\x12" U64("\1") "\3\0")));

    const bg_peer_pull *pull = &message.pull;
    decode_exactly(
        BYTES("\x21" U64("\1") U64("\2") U64("\3") U64("\4") "\2\2" U64("\5") U64("\6")));
    assert_true(pull->codec == BG_COMPRESSION_LZ4 && pull->link_rate == 5 && pull->lane == 6);
    assert_true(decodes(BYTES("\x21" U64("\1") U64("\2") U64("\3") U64("\4") "\2")));
    assert_true(pull->codec == BG_COMPRESSION_OFF && pull->link_rate == 0);
    assert_true(pull->chunk == 2 && pull->offset == 3 && pull->size == 4);
    assert_true(pull->is_staged && !pull->by_ucx);
    assert_false(decodes(BYTES("\x21" U64("\1") U64("\2") U64("\3") U64("\0") "\1")));
}

#define SHARE_WITH(problem) "\x18" U64("\1") problem U64("\2") U32("\1") "h" U64("\3") U32("\1") "k"

TEST(a_share_has_a_whole_handle_or_a_problem)
{
    const bg_peer_share *share = &message.share;
    decode_exactly(BYTES(SHARE_WITH(TEXT("p"))));
    assert_true(*share->problem == 'p' && share->size == 2 && *share->handle.data == 'h' &&
                share->probe.address == 3 && *share->probe.packed.data == 'k');
    assert_false(decodes(BYTES(SHARE_WITH(NO_TEXT))));
}

TEST(the_small_messages_keep_their_bytes)
{
    decode_exactly(BYTES("\2" U64("\0") TEXT("r")));
    assert_string_equal(message.reason, "r");
    decode_exactly(BYTES("\5" U64("\0") U32("\1") "u" TEXT("p")));
    assert_true(decodes(BYTES("\5" U64("\0") U32("\1") "u")));
    assert_string_equal(message.channel.problem, "");
    decode_exactly(BYTES("\x08" U64("\1") U32("\1") "u" NO_TEXT));
    decode_exactly(BYTES("\x09" U64("\1") U32("\0") NO_TEXT));
    decode_exactly(BYTES("\x10" U64("\0") U32("\x08") U64("\1")));
    assert_false(decodes(BYTES("\x10" U64("\0") U32("\4") U32("\1"))));
    decode_exactly(BYTES("\x13" U64("\1") U64("\2") U32("\1") "x"));
    assert_true(message.data.checksum == 2 && message.data.bytes.size == 1);
    decode_exactly(BYTES("\x22" U64("\1") "\3" U64("\2") TEXT("t")));
    assert_true(message.result.status == 3 && message.result.receipt == 2);
    assert_true(decodes(BYTES("\x22" U64("\1") "\xc8" U64("\2") TEXT("t"))));
    assert_int_equal(message.result.status, BARGE_SYSTEM_ERROR);
    decode_exactly(BYTES("\xc8" U64("\1")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_may_end_before_its_features),
        cmocka_unit_test(of_another_major_only_the_version_is_read),
        cmocka_unit_test(an_offer_has_all_of_its_body_or_none),
        cmocka_unit_test(flags_share_a_byte),
        cmocka_unit_test(a_share_has_a_whole_handle_or_a_problem),
        cmocka_unit_test(the_small_messages_keep_their_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
