/* One function describes each record for both directions, so that the two ends cannot disagree. An
 * encoder appends the record. A decoder fills it in, borrowing from the reader's bytes, and sets
 * `failed` if it is malformed. One thread at a time uses a codec. */
#ifndef BG_WIRE_CODEC_H
#define BG_WIRE_CODEC_H

#include "base/bytes.h"

/* Exactly one member is set. */
typedef struct bg_codec {
    bg_writer *out;
    bg_reader *in;
} bg_codec;

/* Declares bg_code_NAME for the record bg_NAME, and bg_put_NAME and bg_get_NAME, which call it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is part of a name */
#define BG_RECORD(name) \
    void bg_code_##name(bg_codec codec, bg_##name *record); \
    static inline void bg_put_##name(bg_writer *out, const bg_##name *record) \
    { \
        bg_##name copy = *record; \
        bg_code_##name((bg_codec){.out = out}, &copy); \
    } \
    static inline bg_##name bg_get_##name(bg_reader *in) \
    { \
        bg_##name record = {0}; \
        bg_code_##name((bg_codec){.in = in}, &record); \
        return record; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* An integer or an array of bytes, at the size that it has in memory. */
#define BG_CODE(codec, field) bg_code_raw(codec, &(field), sizeof(field))
/* An enum as one byte, which is at most `last`. */
#define BG_CODE_CHOICE(codec, field, last) ((field) = bg_code_choice(codec, field, last))

void bg_code_raw(bg_codec codec, void *bytes, size_t size);
uint8_t bg_code_choice(bg_codec codec, unsigned choice, unsigned last);
void bg_code_flag(bg_codec codec, bool *flag);
void bg_code_text(bg_codec codec, const char **text);
void bg_code_bytes(bg_codec codec, bg_bytes *bytes);
/* Bytes without a length, which reach to the end of the message. */
void bg_code_rest(bg_codec codec, bg_bytes *bytes);

/* Whether a field that a later release appended is there. An encoder always writes it. */
static inline bool bg_codec_has_more(bg_codec codec)
{
    return codec.out || codec.in->left;
}

/* Makes a decoder fail unless the condition holds. */
static inline void bg_codec_require(bg_codec codec, bool holds)
{
    if (codec.in && !holds)
        codec.in->failed = true;
}

/* A counted run of borrowed texts. Each bg_get_text on a copy of `texts` gives the next. A list
 * that is only to be encoded may have an array in `items` instead. */
typedef struct bg_text_list {
    uint32_t count;
    bg_reader texts;
    const char *const *items;
} bg_text_list;

void bg_code_text_list(bg_codec codec, bg_text_list *list);
/* The list's texts, borrowed, in an array that the caller frees. */
const char **bg_text_list_items(bg_text_list list);
/* The same in the caller's array. */
void bg_text_list_fill(bg_text_list list, const char **items);
/* A list of `count` texts that bg_put_text has appended to `texts`, which it borrows. */
bg_text_list bg_text_list_of(const bg_writer *texts, size_t count);

/* A status, and unless that is BARGE_OK its message and its node. NULL is written as BARGE_OK. The
 * first release gives no node, and in what it sends nothing follows a failure. */
void bg_put_status(bg_writer *out, const barge_error *error);
barge_status bg_get_status(bg_reader *in, barge_error *err);

#endif
