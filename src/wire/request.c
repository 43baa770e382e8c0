#include "wire/request.h"

static void code_shuffle_arguments(bg_codec codec, uint16_t type, bg_arguments *args)
{
    if (type == BG_MESSAGE_SHUFFLE_JOIN) {
        BG_CODE(codec, args->shuffle.timeout);
        bg_code_spec_with_terms(codec, &args->proposal);
        return;
    }
    bg_code_shuffle_request(codec, &args->shuffle);
    if (type == BG_MESSAGE_SHUFFLE_PREPARE) {
        bg_code_flag(codec, &args->may_split);
    } else if (type == BG_MESSAGE_SHUFFLE_READ) {
        bg_code_read_selection(codec, &args->selection);
    } else if (type == BG_MESSAGE_SHUFFLE_FIND) {
        bg_code_text(codec, &args->name);
    } else if (type == BG_MESSAGE_SHUFFLE_COMMIT) {
        bg_code_bytes(codec, &args->pieces);
    } else if (type == BG_MESSAGE_SHUFFLE_PUT) {
        BG_CODE(codec, args->target);
        bg_code_rest(codec, &args->groups);
        bg_reader groups = bg_read(args->groups);
        while (groups.left && !groups.failed)
            bg_get_shuffle_group(&groups);
        bg_codec_require(codec, !groups.failed);
    }
}

static void code_match(bg_codec codec, uint16_t type, bg_arguments *args)
{
    bg_code_text(codec, &args->name);
    if (type == BG_MESSAGE_DROP)
        BG_CODE(codec, args->version);
    if (bg_codec_has_more(codec)) {
        bg_code_flag(codec, &args->is_prefix);
        bg_code_flag(codec, &args->is_everywhere);
        BG_CODE(codec, args->timeout);
    }
}

void bg_code_arguments(bg_codec codec, uint16_t type, bg_arguments *args)
{
    switch (type) {
    case BG_MESSAGE_HELLO:
        bg_code_greeting(codec, &args->greeting, false);
        break;
    case BG_MESSAGE_RESERVE:
    case BG_MESSAGE_RESERVE_DRAFT:
        bg_code_reserve_request(codec, &args->reserve);
        break;
    case BG_MESSAGE_PACK:
        bg_code_pack_request(codec, &args->pack);
        break;
    case BG_MESSAGE_PACKED:
        BG_CODE(codec, args->size);
        break;
    case BG_MESSAGE_COMMIT:
    case BG_MESSAGE_SEND_EARLY:
    case BG_MESSAGE_SEND_INLINE:
        bg_code_send_request(codec, &args->send, type == BG_MESSAGE_SEND_INLINE);
        break;
    case BG_MESSAGE_FETCH:
        bg_code_fetch_request(codec, &args->fetch);
        break;
    case BG_MESSAGE_FETCH_MANY:
        bg_code_rest(codec, &args->fetches);
        break;
    case BG_MESSAGE_READ:
        BG_CODE(codec, args->target);
        BG_CODE(codec, args->offset);
        BG_CODE(codec, args->size);
        break;
    case BG_MESSAGE_ACK:
    case BG_MESSAGE_MAP_SLAB:
    case BG_MESSAGE_TICKET_CANCEL:
        BG_CODE(codec, args->target);
        break;
    case BG_MESSAGE_TICKET_RETRY:
        BG_CODE(codec, args->target);
        /* fall through */
    case BG_MESSAGE_DRAIN:
        BG_CODE(codec, args->timeout);
        break;
    case BG_MESSAGE_LIST:
    case BG_MESSAGE_LIST_SHUFFLES:
    case BG_MESSAGE_DROP:
        code_match(codec, type, args);
        break;
    case BG_MESSAGE_DESCRIBE:
        bg_code_text(codec, &args->name);
        BG_CODE(codec, args->version);
        break;
    case BG_MESSAGE_PROGRESS:
        BG_CODE(codec, args->target);
        /* fall through */
    case BG_MESSAGE_BE_PRESENT:
    case BG_MESSAGE_REMOVE_PEER:
        bg_code_text(codec, &args->name);
        break;
    case BG_MESSAGE_FIND_PRESENT:
        BG_CODE(codec, args->timeout);
        /* fall through */
    case BG_MESSAGE_ADD_PEER:
        bg_code_text(codec, &args->name);
        bg_code_text(codec, &args->address);
        break;
    default:
        if (type >= BG_MESSAGE_SHUFFLE_JOIN && type <= BG_MESSAGE_SHUFFLE_FIND)
            code_shuffle_arguments(codec, type, args);
    }
}

void bg_code_results(bg_codec codec, uint16_t type, bg_results *results)
{
    switch (type) {
    case BG_MESSAGE_HELLO:
        bg_code_greeting(codec, &results->greeting, true);
        break;
    case BG_MESSAGE_FETCH:
    case BG_MESSAGE_SHUFFLE_READ:
        bg_code_delivery(codec, &results->delivery);
        break;
    case BG_MESSAGE_MAP_SLAB:
        bg_code_share(codec, &results->share);
        break;
    case BG_MESSAGE_PROGRESS:
        BG_CODE(codec, results->progress.done);
        BG_CODE(codec, results->progress.total);
        break;
    case BG_MESSAGE_READ:
        bg_code_bytes(codec, &results->bytes);
        break;
    case BG_MESSAGE_SHUFFLE_PREPARE:
        BG_CODE_CHOICE(codec, results->clearance, BG_CLEARANCE_BEATEN);
        /* fall through */
    case BG_MESSAGE_COMMIT:
    case BG_MESSAGE_SEND_INLINE:
    case BG_MESSAGE_DROP:
    case BG_MESSAGE_FIND_PRESENT:
        BG_CODE(codec, results->number);
        break;
    case BG_MESSAGE_SHUFFLE_COMMIT:
        bg_code_flag(codec, &results->has_won);
        break;
    default:
        bg_code_rest(codec, &results->bytes);
    }
}
