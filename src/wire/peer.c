#include "wire/peer.h"

#include "base/text.h"
#include "wire/codec.h"

#define HELLO_MAGIC 0x45475242u /* "BRGE" */

static void code_hello(bg_codec codec, bg_peer_hello *hello)
{
    uint32_t magic = HELLO_MAGIC;
    BG_CODE(codec, magic);
    BG_CODE(codec, hello->major);
    BG_CODE(codec, hello->minor);
    bg_codec_require(codec, magic == HELLO_MAGIC);
    if (codec.in && hello->major != BG_PEER_MAJOR)
        return;
    bg_code_text(codec, &hello->name);
    bg_code_text(codec, &hello->version);
    bg_code_text(codec, &hello->address);
    bg_code_text(codec, &hello->wanted);
    BG_CODE(codec, hello->incarnation);
    BG_CODE(codec, hello->serial);
    BG_CODE(codec, hello->host);
    BG_CODE(codec, hello->timeout);
    bg_code_text(codec, &hello->ucx_terms);
    if (bg_codec_has_more(codec))
        BG_CODE(codec, hello->features);
    if (codec.in)
        bg_codec_require(codec, hello->name[0] && strlen(hello->name) <= BG_PEER_MAX_NAME &&
                                    hello->incarnation != 0);
}

static void code_at_most(bg_codec codec, bg_bytes *bytes, size_t limit)
{
    bg_code_bytes(codec, bytes);
    bg_codec_require(codec, bytes->size <= limit);
}

static void code_channel(bg_codec codec, bg_peer_channel *channel)
{
    code_at_most(codec, &channel->address, BG_PEER_MAX_UCX_BYTES);
    if (bg_codec_has_more(codec))
        bg_code_text(codec, &channel->problem);
    else
        channel->problem = "";
}

static void code_offer(bg_codec codec, bg_peer_offer *offer)
{
    bg_transfer_header *header = &offer->header;
    BG_CODE(codec, offer->id);
    BG_CODE(codec, offer->round);
    BG_CODE(codec, header->kind);
    BG_CODE(codec, header->device.type);
    BG_CODE(codec, header->device.id);
    BG_CODE(codec, header->size);
    BG_CODE(codec, offer->time_left);
    code_at_most(codec, &header->sequence, BG_PEER_MAX_SEQUENCE);
    code_at_most(codec, &header->label, BG_PEER_MAX_PART);
    code_at_most(codec, &header->manifest, BG_PEER_MAX_PART);
    code_at_most(codec, &offer->body, BG_PEER_MAX_INLINE);
    bg_codec_require(codec, header->size <= INT64_MAX &&
                                (offer->body.size == 0 || offer->body.size == header->size));
}

/* A newer daemon may know more codecs, and an older one knows none. */
static void code_compression(bg_codec codec, bg_compression *compression)
{
    unsigned choice = bg_codec_has_more(codec) ? bg_code_choice(codec, *compression, UINT8_MAX)
                                               : BG_COMPRESSION_OFF;
    *compression = choice <= BG_COMPRESSION_ZSTD ? choice : BG_COMPRESSION_OFF;
}

static void code_end(bg_codec codec, bg_peer_end *end)
{
    uint8_t flags = end->can_cuda_ipc | end->can_rdma << 1 | end->requires_direct << 2;
    BG_CODE_CHOICE(codec, end->memory, BG_MEMORY_DEVICE);
    BG_CODE(codec, flags);
    end->can_cuda_ipc = flags & 1;
    end->can_rdma = flags & 2;
    end->requires_direct = flags & 4;
    if (bg_codec_has_more(codec))
        BG_CODE(codec, end->slab);
    code_compression(codec, &end->compression);
}

static void code_share(bg_codec codec, bg_peer_share *share)
{
    bg_code_text(codec, &share->problem);
    BG_CODE(codec, share->size);
    bg_code_bytes(codec, &share->handle);
    BG_CODE(codec, share->probe.address);
    bg_code_bytes(codec, &share->probe.packed);
    if (codec.in && !share->problem[0])
        bg_codec_require(codec, share->handle.size == BG_PEER_IPC_HANDLE_SIZE &&
                                    share->probe.packed.size > 0 &&
                                    share->probe.packed.size <= BG_PEER_MAX_UCX_BYTES);
}

static void code_pull(bg_codec codec, bg_peer_pull *pull)
{
    uint8_t flags = pull->by_ucx | pull->is_staged << 1;
    BG_CODE(codec, pull->chunk);
    BG_CODE(codec, pull->offset);
    BG_CODE(codec, pull->size);
    BG_CODE(codec, flags);
    pull->by_ucx = flags & 1;
    pull->is_staged = flags & 2;
    code_compression(codec, &pull->codec);
    if (bg_codec_has_more(codec))
        BG_CODE(codec, pull->link_rate);
    if (bg_codec_has_more(codec))
        BG_CODE(codec, pull->lane);
    bool is_direct = pull->by_ucx && !pull->is_staged && !bg_is_codec(pull->codec);
    bg_codec_require(codec, pull->size > 0 && (is_direct || pull->size <= BG_PEER_MAX_STAGED));
}

static void code_result(bg_codec codec, bg_peer_result *result)
{
    /* A newer daemon may know more statuses. */
    result->status = bg_min(bg_code_choice(codec, result->status, UINT8_MAX), BARGE_SYSTEM_ERROR);
    BG_CODE(codec, result->receipt);
    bg_code_text(codec, &result->text);
}

static void code_message(bg_codec codec, bg_peer_message *message)
{
    BG_CODE(codec, message->type);
    BG_CODE(codec, message->subject);
    switch (message->type) {
    case BG_PEER_HELLO:
        code_hello(codec, &message->hello);
        break;
    case BG_PEER_REJECT:
        bg_code_text(codec, &message->reason);
        break;
    case BG_PEER_CHANNEL:
    case BG_PEER_LANE_OPEN:
    case BG_PEER_LANE_ANSWER:
        code_channel(codec, &message->channel);
        break;
    case BG_PEER_RESUME:
        bg_code_bytes(codec, &message->ids);
        bg_codec_require(codec, message->ids.size % sizeof(uint64_t) == 0);
        break;
    case BG_PEER_OFFER:
        code_offer(codec, &message->offer);
        break;
    case BG_PEER_READY:
        code_end(codec, &message->ready);
        break;
    case BG_PEER_SHARE:
        code_share(codec, &message->share);
        break;
    case BG_PEER_DATA:
        BG_CODE(codec, message->data.checksum);
        code_at_most(codec, &message->data.bytes, BG_PEER_MAX_STAGED);
        break;
    case BG_PEER_PULL:
        code_pull(codec, &message->pull);
        break;
    case BG_PEER_RESULT:
        code_result(codec, &message->result);
        break;
    default:
        break;
    }
}

void bg_peer_encode(bg_writer *writer, const bg_peer_message *message)
{
    bg_peer_message copy = *message;
    size_t start = writer->size;
    bg_put_u32(writer, 0);
    code_message((bg_codec){.out = writer}, &copy);
    uint32_t size = (uint32_t)(writer->size - start - sizeof size);
    memcpy(writer->data + start, &size, sizeof size);
}

barge_status bg_peer_decode(bg_bytes frame, bg_peer_message *message, barge_error *err)
{
    bg_reader reader = bg_read(frame);
    memset(message, 0, sizeof *message);
    code_message((bg_codec){.in = &reader}, message);
    if (reader.failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "a message of type %u and %zu bytes is malformed",
                       message->type, frame.size);
    return BARGE_OK;
}

uint64_t bg_peer_offer_cost(const bg_peer_offer *offer)
{
    return BG_PEER_OFFER_OVERHEAD + offer->header.sequence.size + offer->header.label.size +
           offer->header.manifest.size + offer->body.size;
}

char *bg_peer_card_encode(const char *address, const char *name)
{
    return bg_format("%s\n%s\n", address, name);
}

const char *bg_peer_card_split(char *card)
{
    char *first = strchr(card, '\n'), *last = strrchr(card, '\n');
    if (first == last || last[1])
        return NULL;
    *first = *last = 0;
    return first + 1;
}
