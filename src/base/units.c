#include "base/units.h"

#include "base/checked.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

typedef struct unit {
    uint64_t scale;
    const char *names[6];
} unit;

typedef struct quantity {
    const char *noun, *examples;
    unit units[8]; /* smallest first; a scale of 0 ends them */
} quantity;

static const quantity sizes = {
    .noun = "a size",
    .examples = "512M or 1.5G",
    .units = {{.scale = 1, .names = {"", "B", "bytes"}},
              {.scale = BG_KIB, .names = {"K", "KB", "KiB", "Ki"}},
              {.scale = BG_MIB, .names = {"M", "MB", "MiB", "Mi"}},
              {.scale = BG_GIB, .names = {"G", "GB", "GiB", "Gi"}},
              {.scale = BG_GIB << 10, .names = {"T", "TB", "TiB", "Ti"}},
              {.scale = BG_GIB << 20, .names = {"P", "PB", "PiB", "Pi"}}}};

static const quantity times = {
    .noun = "a time",
    .examples = "250ms, 30s or 5m",
    .units = {{.scale = 1, .names = {"ns"}},
              {.scale = 1000, .names = {"us"}},
              {.scale = BG_MILLISECOND, .names = {"ms", "msec"}},
              {.scale = BG_SECOND, .names = {"s", "sec", "secs", "second", "seconds"}},
              {.scale = 60 * BG_SECOND, .names = {"m", "min", "mins", "minute", "minutes"}},
              {.scale = 3600 * BG_SECOND, .names = {"h", "hour", "hours"}},
              {.scale = 86400 * BG_SECOND, .names = {"d", "day", "days"}}}};

static uint64_t scale_of(const quantity *kind, const char *name)
{
    for (const unit *each = kind->units; each->scale; each++)
        for (const char *const *known = each->names; *known; known++)
            if (strcasecmp(name, *known) == 0)
                return each->scale;
    return 0;
}

/* Appends the digits at `*at` to `*number`; returns false on overflow. */
static bool take_digits(const char **at, uint64_t *number)
{
    for (; isdigit((unsigned char)**at); ++*at)
        if (!bg_multiply(*number, 10, number) || !bg_add(*number, (uint64_t)(**at - '0'), number))
            return false;
    return true;
}

static barge_status parse(const quantity *kind, const char *text, uint64_t *value, barge_error *err)
{
    const char *at = text;
    uint64_t digits = 0;
    bool fits = take_digits(&at, &digits);
    size_t whole_places = (size_t)(at - text), places = 0;
    if (*at == '.') {
        const char *fraction = ++at;
        fits = take_digits(&at, &digits);
        places = (size_t)(at - fraction);
    }
    at += bg_blank_span(at);
    uint64_t scale = digits == 0 && !*at ? 1 : scale_of(kind, at);
    if (fits && (whole_places + places == 0 || scale == 0))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not %s with a unit, such as %s",
                       bg_quote(text).text, kind->noun, kind->examples);
    unsigned __int128 scaled = (unsigned __int128)digits * scale;
    while (places-- > 0)
        scaled /= 10;
    if (!fits || scaled > INT64_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is too large", bg_quote(text).text);
    *value = (uint64_t)scaled;
    return BARGE_OK;
}

barge_status bg_size_parse(const char *text, uint64_t *bytes, barge_error *err)
{
    return parse(&sizes, text, bytes, err);
}

barge_status bg_time_parse(const char *text, bg_time *span, barge_error *err)
{
    return parse(&times, text, span, err);
}

barge_status bg_count_parse(const char *text, uint64_t *count, barge_error *err)
{
    const char *at = text;
    uint64_t number = 0;
    if (!take_digits(&at, &number))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is too large", bg_quote(text).text);
    if (at == text || *at)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not a whole number", bg_quote(text).text);
    *count = number;
    return BARGE_OK;
}

static bg_short_text exact_text(const quantity *kind, uint64_t value)
{
    bg_short_text out = {.text = "0"};
    for (const unit *each = kind->units; value && each->scale; each++)
        if (value % each->scale == 0)
            snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", value / each->scale,
                     each->names[0]);
    return out;
}

bg_short_text bg_size_exact_text(uint64_t bytes)
{
    return exact_text(&sizes, bytes);
}

bg_short_text bg_time_exact_text(bg_time span)
{
    return exact_text(&times, span);
}
