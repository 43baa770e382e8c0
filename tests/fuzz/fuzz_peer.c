/* A stream of frames between daemons. Whatever decodes is within its limits, and encodes to bytes
 * that decode and encode to the same again. */
#include "tests/fuzz/fuzz.h"
#include "wire/peer.h"

static void check_limits(const bg_peer_message *message)
{
    if (message->type == BG_PEER_OFFER) {
        BG_ASSERT(message->offer.body.size == 0 ||
                  message->offer.body.size == message->offer.header.size);
        BG_ASSERT(bg_peer_offer_cost(&message->offer) < BG_PEER_MAX_CREDIT);
    } else if (message->type == BG_PEER_PULL) {
        BG_ASSERT(message->pull.size > 0);
        BG_ASSERT(!message->pull.is_staged || message->pull.size <= BG_PEER_MAX_STAGED);
        BG_ASSERT(!bg_is_codec(message->pull.codec) || message->pull.size <= BG_PEER_MAX_STAGED);
    } else if (message->type == BG_PEER_SHARE) {
        BG_ASSERT(message->share.problem[0] ||
                  message->share.handle.size == BG_PEER_IPC_HANDLE_SIZE);
    } else if (message->type == BG_PEER_RESULT) {
        BG_ASSERT(message->result.status <= BARGE_SYSTEM_ERROR);
    }
}

static void check_frame(bg_bytes frame)
{
    bg_peer_message message, again;
    if (bg_peer_decode(frame, &message, NULL) != BARGE_OK)
        return;
    check_limits(&message);
    bg_writer first = {0}, second = {0};
    bg_peer_encode(&first, &message);
    bg_reader reader = bg_read(bg_written(&first));
    BG_ASSERT(bg_peer_decode(bg_get_bytes(&reader), &again, NULL) == BARGE_OK && !reader.left);
    bg_peer_encode(&second, &again);
    BG_ASSERT(bg_bytes_equal(bg_written(&first), bg_written(&second)));
    bg_writer_free(&first);
    bg_writer_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_frame((bg_bytes){data, size});
    for (bg_reader reader = bg_read((bg_bytes){data, size}); reader.left && !reader.failed;)
        check_frame(bg_get_bytes(&reader));
    return 0;
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    bg_bytes some = bg_text_bytes("8 bytes!");
    const uint8_t handle[BG_PEER_IPC_HANDLE_SIZE] = {1};
    const bg_peer_message seeds[] = {
        {BG_PEER_HELLO, .hello = {BG_PEER_MAJOR, 0, "a", "0.1.0", "a:1", "b", 1, 2, 3, 4, "terms"}},
        {BG_PEER_REJECT, .reason = "no"},
        {BG_PEER_CHANNEL, .channel = {some, ""}},
        {BG_PEER_CHANNEL, .channel.problem = "no"},
        {BG_PEER_LANE_OPEN, 1, .channel = {some, ""}},
        {BG_PEER_RESUME, .ids = some},
        {BG_PEER_OFFER, 1, .offer = {1, 0, 9, {2, some, some, some, 8, {BARGE_DEVICE_HOST}}, some}},
        {BG_PEER_READY, 1, .ready = {BG_MEMORY_DEVICE, true, .slab = 3}},
        {BG_PEER_SHARE, 3, .share = {"", 8, {handle, sizeof handle}, {9, some}}},
        {BG_PEER_SHARE, 3, .share = {"no"}},
        {BG_PEER_PULL, 1, .pull = {1, 0, 8, true, true, BG_COMPRESSION_LZ4, 9}},
        {BG_PEER_DATA, 1, .data = {5, some}},
        {BG_PEER_RESULT, 1, .result = {BARGE_NO_SPACE, 0, "full"}},
        {BG_PEER_CANCEL, 1},
    };
    for (size_t i = 0; i < BG_COUNT_OF(seeds); i++) {
        bg_writer frame = {0};
        bg_peer_encode(&frame, &seeds[i]);
        emit(frame.data, frame.size);
        emit(frame.data + sizeof(uint32_t), frame.size - sizeof(uint32_t));
        bg_writer_free(&frame);
    }
}
