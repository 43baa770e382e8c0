#include "wire/codec.h"

#include "base/details.h"
#include "base/memory.h"

void bg_code_raw(bg_codec codec, void *bytes, size_t size)
{
    if (codec.out)
        bg_put_raw(codec.out, bytes, size);
    else
        bg_get_into(codec.in, bytes, size);
}

uint8_t bg_code_choice(bg_codec codec, unsigned choice, unsigned last)
{
    uint8_t byte = (uint8_t)choice;
    BG_CODE(codec, byte);
    bg_codec_require(codec, byte <= last);
    return byte <= last ? byte : 0;
}

void bg_code_flag(bg_codec codec, bool *flag)
{
    BG_CODE_CHOICE(codec, *flag, UINT8_MAX);
}

void bg_code_text(bg_codec codec, const char **text)
{
    if (codec.out)
        bg_put_text(codec.out, *text);
    else
        *text = bg_get_text(codec.in);
}

void bg_code_bytes(bg_codec codec, bg_bytes *bytes)
{
    if (codec.out)
        bg_put_bytes(codec.out, *bytes);
    else
        *bytes = bg_get_bytes(codec.in);
}

void bg_code_rest(bg_codec codec, bg_bytes *bytes)
{
    if (codec.out)
        bg_put_raw(codec.out, bytes->data, bytes->size);
    else
        *bytes = bg_get_raw(codec.in, codec.in->left);
}

void bg_code_text_list(bg_codec codec, bg_text_list *list)
{
    if (codec.out) {
        bg_reader texts = list->texts;
        bg_put_u32(codec.out, list->count);
        for (uint32_t i = 0; i < list->count; i++)
            bg_put_text(codec.out, list->items ? list->items[i] : bg_get_text(&texts));
        return;
    }
    *list = (bg_text_list){.count = bg_get_count(codec.in, sizeof(uint32_t) + 1)};
    list->texts = *codec.in;
    for (uint32_t i = 0; i < list->count; i++)
        bg_get_text(codec.in);
    if (codec.in->failed)
        *list = (bg_text_list){0};
}

const char **bg_text_list_items(bg_text_list list)
{
    const char **items = (const char **)bg_alloc((size_t)list.count + 1, sizeof *items);
    bg_text_list_fill(list, items);
    return items;
}

void bg_text_list_fill(bg_text_list list, const char **items)
{
    for (uint32_t i = 0; i < list.count; i++)
        items[i] = bg_get_text(&list.texts);
}

bg_text_list bg_text_list_of(const bg_writer *texts, size_t count)
{
    return (bg_text_list){.count = (uint32_t)count, .texts = bg_read(bg_written(texts))};
}

void bg_put_status(bg_writer *out, const barge_error *error)
{
    bg_put_u32(out, error ? error->status : BARGE_OK);
    if (!error || error->status == BARGE_OK)
        return;
    bg_put_text(out, error->message);
    bg_put_text(out, barge_error_node(error));
}

barge_status bg_get_status(bg_reader *in, barge_error *err)
{
    uint32_t status = bg_get_u32(in);
    const char *message = status == BARGE_OK ? "" : bg_get_text(in);
    const char *node = status != BARGE_OK && in->left ? bg_get_text(in) : NULL;
    if (in->failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "a daemon sent a malformed status");
    if (status == BARGE_OK)
        return BARGE_OK;
    /* A newer daemon may know more statuses. */
    barge_status known = status <= BARGE_SYSTEM_ERROR ? (barge_status)status : BARGE_SYSTEM_ERROR;
    return BG_CONCERNS(err, bg_fail(err, known, "%s", message), .node = node);
}
