#include "wire/peer.h"

#include "base/text.h"

#define HELLO_MAGIC 0x45475242u /* "BRGE" */

static void put_hello(bg_writer *writer, const bg_peer_hello *hello)
{
    bg_put_u32(writer, HELLO_MAGIC);
    bg_put_u16(writer, hello->major);
    bg_put_u16(writer, hello->minor);
    bg_put_text(writer, hello->name);
    bg_put_text(writer, hello->version);
    bg_put_text(writer, hello->address);
    bg_put_text(writer, hello->wanted);
    bg_put_u64(writer, hello->incarnation);
    bg_put_u64(writer, hello->serial);
    bg_put_u64(writer, hello->host);
    bg_put_u64(writer, hello->timeout);
    bg_put_text(writer, hello->ucx_terms);
    bg_put_u64(writer, hello->features);
}

static bool get_hello(bg_reader *reader, bg_peer_hello *hello)
{
    uint32_t magic = bg_get_u32(reader);
    *hello = (bg_peer_hello){0};
    hello->major = bg_get_u16(reader);
    hello->minor = bg_get_u16(reader);
    if (magic != HELLO_MAGIC || hello->major != BG_PEER_MAJOR)
        return magic == HELLO_MAGIC;
    hello->name = bg_get_text(reader);
    hello->version = bg_get_text(reader);
    hello->address = bg_get_text(reader);
    hello->wanted = bg_get_text(reader);
    hello->incarnation = bg_get_u64(reader);
    hello->serial = bg_get_u64(reader);
    hello->host = bg_get_u64(reader);
    hello->timeout = bg_get_u64(reader);
    hello->ucx_terms = bg_get_text(reader);
    hello->features = reader->left ? bg_get_u64(reader) : 0;
    return hello->name[0] && strlen(hello->name) <= BG_PEER_MAX_NAME && hello->incarnation != 0;
}

static bool get_channel(bg_reader *reader, bg_peer_channel *channel)
{
    channel->address = bg_get_bytes(reader);
    channel->problem = reader->left ? bg_get_text(reader) : "";
    return channel->address.size <= BG_PEER_MAX_UCX_BYTES;
}

static void put_offer(bg_writer *writer, const bg_peer_offer *offer)
{
    bg_put_u64(writer, offer->id);
    bg_put_u32(writer, offer->round);
    bg_put_u8(writer, offer->kind);
    bg_put_u32(writer, (uint32_t)offer->device.type);
    bg_put_u32(writer, (uint32_t)offer->device.id);
    bg_put_u64(writer, offer->size);
    bg_put_u64(writer, offer->time_left);
    bg_put_bytes(writer, offer->sequence);
    bg_put_bytes(writer, offer->label);
    bg_put_bytes(writer, offer->manifest);
    bg_put_bytes(writer, offer->body);
}

static bool get_offer(bg_reader *reader, bg_peer_offer *offer)
{
    offer->id = bg_get_u64(reader);
    offer->round = bg_get_u32(reader);
    offer->kind = bg_get_u8(reader);
    offer->device.type = (int32_t)bg_get_u32(reader);
    offer->device.id = (int32_t)bg_get_u32(reader);
    offer->size = bg_get_u64(reader);
    offer->time_left = bg_get_u64(reader);
    offer->sequence = bg_get_bytes(reader);
    offer->label = bg_get_bytes(reader);
    offer->manifest = bg_get_bytes(reader);
    offer->body = bg_get_bytes(reader);
    return offer->sequence.size <= BG_PEER_MAX_SEQUENCE && offer->label.size <= BG_PEER_MAX_PART &&
           offer->manifest.size <= BG_PEER_MAX_PART && offer->body.size <= BG_PEER_MAX_INLINE &&
           (offer->body.size == 0 || offer->body.size == offer->size) && offer->size <= INT64_MAX;
}

static void put_end(bg_writer *writer, const bg_peer_end *end)
{
    bg_put_u8(writer, (uint8_t)end->memory);
    bg_put_u8(writer, end->can_cuda_ipc | end->can_rdma << 1 | end->requires_direct << 2);
    bg_put_u64(writer, end->slab);
}

static bool get_end(bg_reader *reader, bg_peer_end *end)
{
    uint8_t memory = bg_get_u8(reader), flags = bg_get_u8(reader);
    *end = (bg_peer_end){.memory = memory,
                         .can_cuda_ipc = flags & 1,
                         .can_rdma = flags & 2,
                         .requires_direct = flags & 4};
    if (reader->left)
        end->slab = bg_get_u64(reader);
    return memory <= BG_MEMORY_DEVICE;
}

static void put_share(bg_writer *writer, const bg_peer_share *share)
{
    bg_put_text(writer, share->problem);
    bg_put_u64(writer, share->size);
    bg_put_bytes(writer, share->handle);
    bg_put_u64(writer, share->probe.address);
    bg_put_bytes(writer, share->probe.packed);
}

static bool get_share(bg_reader *reader, bg_peer_share *share)
{
    share->problem = bg_get_text(reader);
    share->size = bg_get_u64(reader);
    share->handle = bg_get_bytes(reader);
    share->probe.address = bg_get_u64(reader);
    share->probe.packed = bg_get_bytes(reader);
    return share->problem[0] ||
           (share->handle.size == BG_PEER_IPC_HANDLE_SIZE && share->probe.packed.size > 0 &&
            share->probe.packed.size <= BG_PEER_MAX_UCX_BYTES);
}

static void put_pull(bg_writer *writer, const bg_peer_pull *pull)
{
    bg_put_u64(writer, pull->chunk);
    bg_put_u64(writer, pull->offset);
    bg_put_u64(writer, pull->size);
    bg_put_u8(writer, pull->by_ucx | pull->is_staged << 1);
}

static bool get_pull(bg_reader *reader, bg_peer_pull *pull)
{
    pull->chunk = bg_get_u64(reader);
    pull->offset = bg_get_u64(reader);
    pull->size = bg_get_u64(reader);
    uint8_t flags = bg_get_u8(reader);
    pull->by_ucx = flags & 1;
    pull->is_staged = flags & 2;
    return pull->size > 0 &&
           (pull->size <= BG_PEER_MAX_STAGED || (pull->by_ucx && !pull->is_staged));
}

static bool get_result(bg_reader *reader, bg_peer_result *result)
{
    uint8_t status = bg_get_u8(reader);
    result->status = status <= BARGE_SYSTEM_ERROR ? status : BARGE_SYSTEM_ERROR;
    result->receipt = bg_get_u64(reader);
    result->text = bg_get_text(reader);
    return true;
}

static void put_content(bg_writer *writer, const bg_peer_message *message)
{
    switch (message->type) {
    case BG_PEER_HELLO:
        put_hello(writer, &message->hello);
        break;
    case BG_PEER_REJECT:
        bg_put_text(writer, message->reason);
        break;
    case BG_PEER_CHANNEL:
        bg_put_bytes(writer, message->channel.address);
        bg_put_text(writer, message->channel.problem);
        break;
    case BG_PEER_RESUME:
        bg_put_bytes(writer, message->ids);
        break;
    case BG_PEER_OFFER:
        put_offer(writer, &message->offer);
        break;
    case BG_PEER_READY:
        put_end(writer, &message->ready);
        break;
    case BG_PEER_SHARE:
        put_share(writer, &message->share);
        break;
    case BG_PEER_DATA:
        bg_put_u64(writer, message->data.checksum);
        bg_put_bytes(writer, message->data.bytes);
        break;
    case BG_PEER_PULL:
        put_pull(writer, &message->pull);
        break;
    case BG_PEER_RESULT:
        bg_put_u8(writer, (uint8_t)message->result.status);
        bg_put_u64(writer, message->result.receipt);
        bg_put_text(writer, message->result.text);
        break;
    default:
        break;
    }
}

static bool get_content(bg_reader *reader, bg_peer_message *message)
{
    switch (message->type) {
    case BG_PEER_HELLO:
        return get_hello(reader, &message->hello);
    case BG_PEER_REJECT:
        message->reason = bg_get_text(reader);
        return true;
    case BG_PEER_CHANNEL:
        return get_channel(reader, &message->channel);
    case BG_PEER_RESUME:
        message->ids = bg_get_bytes(reader);
        return message->ids.size % sizeof(uint64_t) == 0;
    case BG_PEER_OFFER:
        return get_offer(reader, &message->offer);
    case BG_PEER_READY:
        return get_end(reader, &message->ready);
    case BG_PEER_SHARE:
        return get_share(reader, &message->share);
    case BG_PEER_DATA:
        message->data.checksum = bg_get_u64(reader);
        message->data.bytes = bg_get_bytes(reader);
        return message->data.bytes.size <= BG_PEER_MAX_STAGED;
    case BG_PEER_PULL:
        return get_pull(reader, &message->pull);
    case BG_PEER_RESULT:
        return get_result(reader, &message->result);
    default:
        return true;
    }
}

void bg_peer_encode(bg_writer *writer, const bg_peer_message *message)
{
    size_t start = writer->size;
    bg_put_u32(writer, 0);
    bg_put_u8(writer, message->type);
    bg_put_u64(writer, message->subject);
    put_content(writer, message);
    uint32_t size = (uint32_t)(writer->size - start - sizeof size);
    memcpy(writer->data + start, &size, sizeof size);
}

barge_status bg_peer_decode(bg_bytes frame, bg_peer_message *message, barge_error *err)
{
    bg_reader reader = bg_read(frame);
    message->type = bg_get_u8(&reader);
    message->subject = bg_get_u64(&reader);
    if (!get_content(&reader, message) || reader.failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "a message of type %u and %zu bytes is malformed",
                       message->type, frame.size);
    return BARGE_OK;
}

uint64_t bg_peer_offer_cost(const bg_peer_offer *offer)
{
    return BG_PEER_OFFER_OVERHEAD + offer->sequence.size + offer->label.size +
           offer->manifest.size + offer->body.size;
}

void bg_peer_card_encode(bg_writer *writer, const char *address, const char *name)
{
    bg_put_format(writer, "%s\n%s\n", address, name);
}

const char *bg_peer_card_split(char *card)
{
    char *first = strchr(card, '\n'), *last = strrchr(card, '\n');
    if (first == last || last[1])
        return NULL;
    *first = *last = 0;
    return first + 1;
}
