#include "base/text.h"

#include "base/checked.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <wchar.h>

bg_short_text bg_size_text(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    bg_short_text out;
    double scaled = (double)bytes / 1024;
    size_t unit = 0;
    for (; scaled >= 1024; unit++)
        scaled /= 1024;
    if (bytes < 1024)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " B", bytes);
    else
        snprintf(out.text, sizeof out.text, "%.4g %s", scaled, units[unit]);
    return out;
}

/* The length of the character at the start of `bytes`, or 0 if it is malformed. */
static size_t decode(const uint8_t *bytes, size_t size, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    size_t length = *code >= 0xf8 || *code < 0xc0 ? 0 : *code >= 0xf0 ? 4 : *code >= 0xe0 ? 3 : 2;
    if (length == 0 || length > size)
        return 0;
    *code &= 0xffu >> (length + 1);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

bool bg_is_utf8(bg_bytes bytes)
{
    uint32_t code;
    for (size_t at = 0, length; at < bytes.size; at += length)
        if ((length = decode(bytes.data + at, bytes.size - at, &code)) == 0)
            return false;
    return true;
}

size_t bg_blank_span(const char *text)
{
    static const wchar_t blanks[] = L" \t\x1a\u00a0\u200b\u202f\ufeff";
    for (size_t span = 0;;) {
        uint32_t code;
        size_t length = decode((const uint8_t *)text + span, strnlen(text + span, 4), &code);
        if (length == 0 || code == 0 || !wcschr(blanks, (wchar_t)code))
            return span;
        span += length;
    }
}

/* Controls, line separators, and the marks that make a terminal reorder text. */
static bool is_unsafe(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Escapes characters until the writer holds `limit` bytes; returns whether all of them went in. */
static bool put_escaped_up_to(bg_writer *writer, const char *text, size_t limit)
{
    bg_bytes bytes = bg_text_bytes(text);
    size_t at = 0;
    while (at < bytes.size && writer->size < limit) {
        uint32_t code;
        size_t length = decode(bytes.data + at, bytes.size - at, &code);
        if (length == 0)
            bg_put_format(writer, "\\ufffd");
        else if (code == '"' || code == '\\' || code == '\n')
            bg_put_format(writer, "\\%c", code == '\n' ? 'n' : (char)code);
        else if (is_unsafe(code))
            bg_put_format(writer, "\\u%04x", code);
        else
            bg_put_raw(writer, bytes.data + at, length);
        at += length ? length : 1;
    }
    return at == bytes.size;
}

void bg_put_escaped(bg_writer *writer, const char *text)
{
    put_escaped_up_to(writer, text, SIZE_MAX);
}

bg_short_text bg_quote(const char *name)
{
    bg_short_text out;
    BG_SCOPED(bg_writer_free) bg_writer writer = {0};
    bg_put_u8(&writer, '"');
    bool whole = put_escaped_up_to(&writer, name, sizeof out.text - 16);
    bg_put_format(&writer, "%s\"", whole ? "" : "...");
    memcpy(out.text, writer.data, writer.size + 1);
    return out;
}

void bg_put_format(bg_writer *writer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    BG_ASSERT(size >= 0);
    char *space = (char *)bg_put_space(writer, (size_t)size + 1);
    if (!space)
        return;
    va_start(args, format);
    vsnprintf(space, (size_t)size + 1, format, args);
    va_end(args);
    writer->size--;
}

char *bg_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    BG_ASSERT(vasprintf(&text, format, args) >= 0);
    va_end(args);
    return text;
}

#define MAX_LETTERS 63

static size_t letters_of(const char *text, char letters[MAX_LETTERS])
{
    size_t count = 0;
    for (; *(text += bg_blank_span(text)) && count < MAX_LETTERS; text++)
        if (!strchr("-_", *text))
            letters[count++] = (char)tolower((unsigned char)*text);
    return count;
}

/* Insertions, deletions, replacements and swaps of neighbours each count as one. */
static size_t edit_distance(const char *from, const char *to)
{
    char a[MAX_LETTERS], b[MAX_LETTERS];
    size_t rows = letters_of(from, a), columns = letters_of(to, b);
    uint8_t cost[MAX_LETTERS + 1][MAX_LETTERS + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            uint64_t best = i + j;
            if (i > 0 && j > 0)
                best = bg_min(bg_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                              cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = bg_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[rows][columns];
}

void bg_nearest_offer(bg_nearest *nearest, const char *name)
{
    size_t distance = edit_distance(nearest->typed, name);
    if (!nearest->name || distance < nearest->distance) {
        nearest->name = name;
        nearest->distance = distance;
    }
}
