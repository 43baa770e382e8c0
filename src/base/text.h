/* Text for people. Any thread. */
#ifndef BG_BASE_TEXT_H
#define BG_BASE_TEXT_H

#include "base/bytes.h"

/* Returned by value, so `bg_size_text(n).text` lasts to the end of the calling expression. */
typedef struct bg_short_text {
    char text[160];
} bg_short_text;

/* "512 B", "1.5 GiB". */
bg_short_text bg_size_text(uint64_t bytes);

/* A name that came from outside, in double quotes, escaped, and cut with "..." if it is long. */
bg_short_text bg_quote(const char *name);

/* Appends `text` as the inside of a JSON string. Control characters, those of the C1 range too, and
 * bytes that are not UTF-8 become escapes, so the result is also safe in a log or on a terminal. */
void bg_put_escaped(bg_writer *writer, const char *text);

/* Appends formatted text. A NUL follows it in the buffer, and is not counted. */
void bg_put_format(bg_writer *writer, const char *format, ...) BG_PRINTF(2);

/* Formats into a new string, which the caller frees. */
char *bg_format(const char *format, ...) BG_PRINTF(1);

bool bg_is_utf8(bg_bytes bytes);

/* The number of bytes at the start of `text` that are spaces or tabs, or that an editor or a paste
 * leaves in their place and that cannot be seen, such as a no-break space or a byte order mark. */
size_t bg_blank_span(const char *text);

/* Finds the name that someone meant to type. Start with `typed` alone set, and offer each valid
 * name. It borrows the strings. */
typedef struct bg_nearest {
    const char *typed;
    const char *name; /* the best so far */
    size_t distance; /* in edits; case, spaces, dashes and underscores cost none */
} bg_nearest;

void bg_nearest_offer(bg_nearest *nearest, const char *name);

#endif
