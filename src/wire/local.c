#include "wire/local.h"

#include "base/memory.h"

#define GREETING_MAGIC 0x4c475242 /* "BRGL" */

static bool get_flag(bg_reader *in)
{
    return bg_get_u8(in) != 0;
}

static uint8_t get_choice(bg_reader *in, uint8_t last)
{
    uint8_t choice = bg_get_u8(in);
    in->failed |= choice > last;
    return in->failed ? 0 : choice;
}

void bg_put_status(bg_writer *out, const barge_error *error)
{
    bg_put_u32(out, error ? error->status : BARGE_OK);
    if (error && error->status != BARGE_OK)
        bg_put_text(out, error->message);
}

barge_status bg_get_status(bg_reader *in, barge_error *err)
{
    uint32_t status = bg_get_u32(in);
    const char *message = status == BARGE_OK ? "" : bg_get_text(in);
    if (in->failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "a daemon sent a malformed status");
    if (status == BARGE_OK)
        return BARGE_OK;
    /* A newer daemon may know more statuses. */
    barge_status known = status <= BARGE_SYSTEM_ERROR ? (barge_status)status : BARGE_SYSTEM_ERROR;
    return bg_fail(err, known, "%s", message);
}

void bg_put_greeting(bg_writer *out)
{
    bg_put_u32(out, GREETING_MAGIC);
    bg_put_u16(out, BG_LOCAL_MAJOR);
    bg_put_u16(out, BG_LOCAL_MINOR);
    bg_put_text(out, BARGE_VERSION);
}

bg_greeting bg_get_greeting(bg_reader *in)
{
    bg_greeting greeting;
    if (bg_get_u32(in) != GREETING_MAGIC)
        in->failed = true;
    greeting.major = bg_get_u16(in);
    greeting.minor = bg_get_u16(in);
    greeting.version = bg_get_text(in);
    return greeting;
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

void bg_put_text_list(bg_writer *out, const char *const *texts, size_t count)
{
    bg_put_u32(out, (uint32_t)count);
    for (size_t i = 0; i < count; i++)
        bg_put_text(out, texts[i]);
}

bg_text_list bg_get_text_list(bg_reader *in)
{
    bg_text_list list = {bg_get_count(in, sizeof(uint32_t) + 1)};
    list.texts = *in;
    for (uint32_t i = 0; i < list.count; i++)
        bg_get_text(in);
    return in->failed ? (bg_text_list){0} : list;
}

void bg_put_placement(bg_writer *out, const bg_placement *placement)
{
    bg_put_u8(out, placement->has_device);
    bg_put_raw(out, placement->uuid, BG_UUID_SIZE);
    bg_put_u8(out, placement->avoid_ipc);
}

bg_placement bg_get_placement(bg_reader *in)
{
    bg_placement placement = {get_flag(in)};
    bg_get_into(in, placement.uuid, BG_UUID_SIZE);
    placement.avoid_ipc = get_flag(in);
    return placement;
}

void bg_put_room_request(bg_writer *out, const bg_room_request *request)
{
    bg_put_u64(out, request->timeout);
    bg_put_placement(out, &request->placement);
    bg_put_text(out, request->peer);
}

bg_room_request bg_get_room_request(bg_reader *in)
{
    bg_room_request request = {bg_get_u64(in)};
    request.placement = bg_get_placement(in);
    request.peer = bg_get_text(in);
    return request;
}

void bg_put_grant(bg_writer *out, const bg_grant *grant)
{
    bg_put_raw(out, grant->uuid, BG_UUID_SIZE);
    bg_put_u8(out, grant->sharing);
    bg_put_u64(out, grant->slab);
    bg_put_u64(out, grant->offset);
    bg_put_u64(out, grant->size);
}

bg_grant bg_get_grant(bg_reader *in)
{
    bg_grant grant;
    bg_get_into(in, grant.uuid, BG_UUID_SIZE);
    grant.sharing = get_choice(in, BG_SHARE_IPC);
    grant.slab = bg_get_u64(in);
    grant.offset = bg_get_u64(in);
    grant.size = bg_get_u64(in);
    return grant;
}

void bg_put_share(bg_writer *out, const bg_share *share)
{
    bg_put_u8(out, share->sharing);
    bg_put_u8(out, share->fd >= 0);
    bg_put_u64(out, share->size);
    bg_put_raw(out, share->handle, BG_IPC_HANDLE_SIZE);
}

bg_share bg_get_share(bg_reader *in)
{
    bg_share share = {get_choice(in, BG_SHARE_IPC)};
    share.fd = get_flag(in) ? 0 : -1;
    share.size = bg_get_u64(in);
    bg_get_into(in, share.handle, BG_IPC_HANDLE_SIZE);
    return share;
}

void bg_put_send_request(bg_writer *out, const bg_send_request *request)
{
    bg_put_u64(out, request->timeout);
    bg_put_text(out, request->name);
    bg_put_u64(out, request->keep);
    bg_put_u8(out, request->wants_ticket);
    bg_put_u8(out, request->is_pipelined);
}

bg_send_request bg_get_send_request(bg_reader *in)
{
    bg_send_request request = {bg_get_u64(in)};
    request.name = bg_get_text(in);
    request.keep = bg_get_u64(in);
    request.wants_ticket = get_flag(in);
    request.is_pipelined = get_flag(in);
    return request;
}

void bg_put_ticket_news(bg_writer *out, const bg_ticket_news *news)
{
    bg_put_u64(out, news->version);
    bg_put_text(out, news->path);
    bg_put_u8(out, news->is_parked);
}

bg_ticket_news bg_get_ticket_news(bg_reader *in)
{
    bg_ticket_news news = {bg_get_u64(in)};
    news.path = bg_get_text(in);
    news.is_parked = get_flag(in);
    return news;
}

static void put_selection(bg_writer *out, const barge_selection *selection)
{
    bg_put_u8(out, selection->has_rows);
    bg_put_u64(out, selection->row_start);
    bg_put_u64(out, selection->row_stop);
    bg_put_u8(out, selection->columns != NULL);
    if (selection->columns)
        bg_put_text_list(out, selection->columns, selection->num_columns);
}

static barge_selection get_selection(bg_reader *in)
{
    barge_selection selection = {.has_rows = get_flag(in)};
    selection.row_start = bg_get_u64(in);
    selection.row_stop = bg_get_u64(in);
    if (!get_flag(in))
        return selection;
    bg_text_list names = bg_get_text_list(in);
    if (names.count > BG_MAX_COLUMNS) {
        in->failed = true;
        return selection;
    }
    const char **columns = bg_alloc(names.count + 1, sizeof *columns);
    for (uint32_t i = 0; i < names.count; i++)
        columns[i] = bg_get_text(&names.texts);
    selection.columns = columns;
    selection.num_columns = names.count;
    return selection;
}

void bg_put_fetch_request(bg_writer *out, const bg_fetch_request *request)
{
    bg_put_u64(out, request->timeout);
    bg_put_u8(out, request->mode);
    bg_put_text(out, request->name);
    bg_put_text(out, request->source);
    bg_put_u64(out, request->version);
    bg_put_placement(out, &request->placement);
    put_selection(out, &request->selection);
}

bg_fetch_request bg_get_fetch_request(bg_reader *in)
{
    bg_fetch_request request = {bg_get_u64(in)};
    request.mode = get_choice(in, BG_FETCH_ACK);
    request.name = bg_get_text(in);
    request.source = bg_get_text(in);
    request.version = bg_get_u64(in);
    request.placement = bg_get_placement(in);
    request.selection = get_selection(in);
    return request;
}

void bg_put_delivery(bg_writer *out, const bg_delivery *delivery)
{
    bg_put_u64(out, delivery->version);
    bg_put_u8(out, delivery->is_private);
    bg_put_u8(out, delivery->is_inline);
    bg_put_grant(out, &delivery->grant);
    bg_put_bytes(out, delivery->manifest);
    bg_put_bytes(out, delivery->body);
    bg_put_u8(out, delivery->must_be_read);
}

bg_delivery bg_get_delivery(bg_reader *in)
{
    bg_delivery delivery = {bg_get_u64(in)};
    delivery.is_private = get_flag(in);
    delivery.is_inline = get_flag(in);
    delivery.grant = bg_get_grant(in);
    delivery.manifest = bg_get_bytes(in);
    delivery.body = bg_get_bytes(in);
    delivery.must_be_read = get_flag(in);
    return delivery;
}
