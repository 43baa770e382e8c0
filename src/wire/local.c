#include "wire/local.h"

#include "base/memory.h"

#define GREETING_MAGIC 0x4c475242 /* "BRGL" */
#define SHARE_SIZE (10 + BG_IPC_HANDLE_SIZE)

void bg_code_greeting(bg_codec codec, bg_greeting *greeting, bool is_reply)
{
    uint32_t magic = GREETING_MAGIC;
    BG_CODE(codec, magic);
    bg_codec_require(codec, magic == GREETING_MAGIC);
    BG_CODE(codec, greeting->major);
    BG_CODE(codec, greeting->minor);
    bg_code_text(codec, &greeting->version);
    /* Only the fields above are the same in every major version. */
    if (greeting->major != BG_LOCAL_MAJOR)
        return;
    if (is_reply) {
        bg_code_text(codec, &greeting->daemon_name);
        BG_CODE_CHOICE(codec, greeting->packer, UINT8_MAX);
    }
    if (bg_codec_has_more(codec))
        BG_CODE(codec, greeting->features);
}

barge_status bg_check_greetings(bg_greeting client, bg_greeting daemon, barge_error *err)
{
    if (client.major == daemon.major)
        return BARGE_OK;
    return bg_fail(err, BARGE_UNSUPPORTED,
                   "the client is Barge %s (protocol %u.%u) and the daemon is Barge %s (protocol "
                   "%u.%u), which cannot work together; install one version of both",
                   bg_quote(client.version).text, client.major, client.minor,
                   bg_quote(daemon.version).text, daemon.major, daemon.minor);
}

barge_status bg_check_name(const char *name, barge_error *err)
{
    if (!name || !*name)
        return bg_fail(err, BARGE_INVALID_INPUT, "the name is empty");
    bg_bytes bytes = bg_text_bytes(name);
    if (bytes.size > BARGE_MAX_NAME)
        return bg_fail(err, BARGE_INVALID_INPUT, "the name has %zu bytes, and the limit is %d",
                       bytes.size, BARGE_MAX_NAME);
    if (!bg_is_utf8(bytes))
        return bg_fail(err, BARGE_INVALID_INPUT, "the name %s is not UTF-8", bg_quote(name).text);
    return BARGE_OK;
}

void bg_code_placement(bg_codec codec, bg_placement *record)
{
    bg_code_flag(codec, &record->has_device);
    BG_CODE(codec, record->uuid);
    bg_code_flag(codec, &record->avoid_ipc);
}

void bg_code_block_request(bg_codec codec, bg_block_request *record)
{
    bg_code_text(codec, &record->peer);
    BG_CODE(codec, record->size);
}

void bg_code_reserve_request(bg_codec codec, bg_reserve_request *record)
{
    BG_CODE(codec, record->timeout);
    bg_code_placement(codec, &record->placement);
    bg_code_rest(codec, &record->blocks);
    bg_reader blocks = bg_read(record->blocks);
    for (record->num_blocks = 0; blocks.left && !blocks.failed; record->num_blocks++)
        bg_get_block_request(&blocks);
    bg_codec_require(codec, !blocks.failed && record->num_blocks &&
                                record->num_blocks <= BG_MAX_DESTINATIONS);
}

void bg_code_share(bg_codec codec, bg_share *record)
{
    bool has_descriptor = record->fd >= 0;
    BG_CODE_CHOICE(codec, record->sharing, BG_SHARE_IPC);
    bg_code_flag(codec, &has_descriptor);
    BG_CODE(codec, record->size);
    BG_CODE(codec, record->handle);
    record->fd = has_descriptor ? 0 : -1;
}

void bg_code_pack_request(bg_codec codec, bg_pack_request *record)
{
    BG_CODE(codec, record->timeout);
    bg_code_placement(codec, &record->placement);
    bg_code_text(codec, &record->peer);
    BG_CODE(codec, record->source_uuid);
    bg_code_flag(codec, &record->validates_fully);
    BG_CODE(codec, record->num_shares);
    bg_codec_require(codec, record->num_shares <= BG_MAX_FRAME_FDS);
    if (codec.out)
        bg_code_rest(codec, &record->shares);
    else
        record->shares = bg_get_raw(codec.in, (size_t)record->num_shares * SHARE_SIZE);
    bg_code_rest(codec, &record->source);
}

void bg_code_grant(bg_codec codec, bg_grant *record)
{
    BG_CODE(codec, record->uuid);
    BG_CODE_CHOICE(codec, record->sharing, BG_SHARE_IPC);
    BG_CODE(codec, record->slab);
    BG_CODE(codec, record->offset);
    BG_CODE(codec, record->size);
}

void bg_code_terms(bg_codec codec, bg_terms *record)
{
    BG_CODE(codec, record->version);
    BG_CODE(codec, record->max_depth);
    BG_CODE(codec, record->ttl);
    bg_code_flag(codec, &record->is_durable);
}

void bg_code_send_request(bg_codec codec, bg_send_request *request, bool is_inline)
{
    BG_CODE(codec, request->timeout);
    bg_code_text(codec, &request->name);
    BG_CODE(codec, request->keep);
    bg_code_flag(codec, &request->wants_ticket);
    bg_code_flag(codec, &request->is_on_credit);
    bg_code_text_list(codec, &request->destinations);
    if (!is_inline)
        BG_CODE(codec, request->lease);
    bg_code_bytes(codec, &request->manifest);
    if (is_inline) {
        bg_code_bytes(codec, &request->body);
        bg_codec_require(codec, request->manifest.size && request->body.size <= BG_MAX_INLINE);
    }
    if (bg_codec_has_more(codec)) {
        BG_CODE(codec, request->memory_timeout);
        bg_code_terms(codec, &request->terms);
    } else {
        request->memory_timeout = request->timeout;
        request->timeout = request->timeout ? request->timeout : BG_DEFAULT_DELIVERY;
    }
    if (!is_inline && bg_codec_has_more(codec))
        bg_code_flag(codec, &request->keeps_lease);
    /* No reply could tell the client what is wrong with a table on credit. */
    if (codec.in && request->is_on_credit)
        bg_codec_require(codec, is_inline && request->destinations.count == 1 &&
                                    bg_check_name(request->name, NULL) == BARGE_OK);
}

void bg_code_ticket_news(bg_codec codec, bg_ticket_news *record)
{
    BG_CODE(codec, record->version);
    bg_code_text(codec, &record->path);
    bg_code_flag(codec, &record->is_kept);
}

void bg_code_result_news(bg_codec codec, bg_result_news *record)
{
    bg_code_text(codec, &record->node);
    BG_CODE(codec, record->version);
    bg_code_text(codec, &record->path);
}

static void code_selection(bg_codec codec, barge_selection *selection)
{
    bool has_columns = selection->columns != NULL;
    bg_code_flag(codec, &selection->has_rows);
    BG_CODE(codec, selection->row_start);
    BG_CODE(codec, selection->row_stop);
    bg_code_flag(codec, &has_columns);
    if (!has_columns)
        return;
    bg_text_list names = {.count = (uint32_t)selection->num_columns, .items = selection->columns};
    bg_code_text_list(codec, &names);
    bg_codec_require(codec, names.count <= BG_MAX_COLUMNS);
    if (codec.in && !codec.in->failed) {
        selection->columns = bg_text_list_items(names);
        selection->num_columns = names.count;
    }
}

void bg_code_fetch_request(bg_codec codec, bg_fetch_request *record)
{
    BG_CODE(codec, record->timeout);
    BG_CODE_CHOICE(codec, record->mode, BG_FETCH_ACK);
    bg_code_text(codec, &record->name);
    bg_code_text(codec, &record->source);
    BG_CODE(codec, record->version);
    bg_code_placement(codec, &record->placement);
    code_selection(codec, &record->selection);
    if (bg_codec_has_more(codec))
        BG_CODE(codec, record->after);
}

/* One allocation holds the record, and after it the encoded form that it borrows from. */
bg_fetch_request *bg_fetch_request_copy(const bg_fetch_request *request)
{
    bg_writer bytes = {0};
    bg_put_space(&bytes, sizeof *request);
    bg_put_fetch_request(&bytes, request);
    bg_reader in = bg_read(bg_written(&bytes));
    bg_get_raw(&in, sizeof *request);
    bg_fetch_request *copy = (bg_fetch_request *)bytes.data;
    *copy = bg_get_fetch_request(&in);
    return copy;
}

void bg_fetch_request_free(bg_fetch_request *copy)
{
    free((void *)copy->selection.columns);
    free(copy);
}

void bg_code_delivery(bg_codec codec, bg_delivery *record)
{
    BG_CODE(codec, record->version);
    bg_code_flag(codec, &record->is_private);
    bg_code_flag(codec, &record->is_inline);
    bg_code_grant(codec, &record->grant);
    bg_code_bytes(codec, &record->manifest);
    bg_code_bytes(codec, &record->body);
    bg_code_flag(codec, &record->must_be_read);
    if (bg_codec_has_more(codec)) {
        BG_CODE(codec, record->mark.entry);
        BG_CODE(codec, record->mark.slot);
    }
}
