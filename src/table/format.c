#include "table/format.h"

/* Reads a number in [0, INT32_MAX] and steps past it. */
static bool read_number(const char **at, uint64_t *number)
{
    const char *start = *at;
    for (*number = 0; **at >= '0' && **at <= '9' && *number <= INT32_MAX; ++*at)
        *number = *number * 10 + (uint64_t)(**at - '0');
    return *at != start && *number <= INT32_MAX;
}

static bool read_size(const char *at, uint64_t *size)
{
    return *at++ == ':' && read_number(&at, size) && !*at;
}

static bool is_one_of(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

/* These two give 0 for a malformed format. */
static uint64_t decimal_width(const char *at)
{
    uint64_t precision, scale, bits = 128;
    if (*at++ != ':' || !read_number(&at, &precision) || *at++ != ',')
        return 0;
    at += *at == '-';
    if (!read_number(&at, &scale))
        return 0;
    if (*at == ',') {
        at++;
        if (!read_number(&at, &bits))
            return 0;
    }
    return !*at && (bits == 32 || bits == 64 || bits == 128 || bits == 256) ? bits / 8 : 0;
}

static uint64_t temporal_width(const char *at)
{
    if (!at[0] || !at[1])
        return 0;
    char unit = at[1];
    if (at[0] == 's')
        return is_one_of(unit, "smun") && at[2] == ':' ? 8 : 0;
    if (at[2])
        return 0;
    switch (at[0]) {
    case 'd':
        return unit == 'D' ? 4 : unit == 'm' ? 8 : 0;
    case 't':
        return is_one_of(unit, "sm") ? 4 : is_one_of(unit, "un") ? 8 : 0;
    case 'D':
        return is_one_of(unit, "smun") ? 8 : 0;
    case 'i':
        return unit == 'M' ? 4 : unit == 'D' ? 8 : unit == 'n' ? 16 : 0;
    default:
        return 0;
    }
}

int bg_format_union_children(const char *format, uint8_t child_of_id[BG_UNION_IDS])
{
    memset(child_of_id, BG_NO_CHILD, BG_UNION_IDS);
    if (strncmp(format, "+ud:", 4) != 0 && strncmp(format, "+us:", 4) != 0)
        return -1;
    int count = 0;
    for (const char *at = format + 4; *at; count++) {
        uint64_t id;
        if ((count && *at++ != ',') || !read_number(&at, &id) || id >= BG_UNION_IDS ||
            child_of_id[id] != BG_NO_CHILD)
            return -1;
        child_of_id[id] = (uint8_t)count;
    }
    return count;
}

static bool parse_nested(const char *format, bg_layout *layout, uint64_t *width)
{
    uint8_t children[BG_UNION_IDS];
    *width = 0;
    switch (format[1]) {
    case 's':
    case 'r':
        *layout = format[1] == 's' ? BG_LAYOUT_STRUCT : BG_LAYOUT_RUN_END;
        return !format[2];
    case 'l':
    case 'L':
    case 'm':
        *layout = BG_LAYOUT_LIST;
        *width = format[1] == 'L' ? 8 : 4;
        return !format[2];
    case 'v':
        *layout = BG_LAYOUT_LIST_VIEW;
        *width = format[2] == 'L' ? 8 : 4;
        return is_one_of(format[2], "lL") && !format[3];
    case 'w':
        *layout = BG_LAYOUT_FIXED_LIST;
        return read_size(format + 2, width);
    case 'u':
        *layout = format[2] == 'd' ? BG_LAYOUT_DENSE_UNION : BG_LAYOUT_SPARSE_UNION;
        return bg_format_union_children(format, children) >= 0;
    default:
        return false;
    }
}

static bool parse_long(const char *format, bg_layout *layout, uint64_t *width)
{
    *layout = BG_LAYOUT_FIXED;
    switch (format[0]) {
    case '+':
        return parse_nested(format, layout, width);
    case 'v':
        *layout = BG_LAYOUT_VIEW;
        *width = 16;
        return is_one_of(format[1], "uz") && !format[2];
    case 'w':
        return read_size(format + 1, width);
    case 'd':
        *width = decimal_width(format + 1);
        return *width != 0;
    case 't':
        *width = temporal_width(format + 1);
        return *width != 0;
    default:
        *width = 16; /* polars' 128-bit integers */
        return strcmp(format, "_pli128") == 0 || strcmp(format, "_plu128") == 0;
    }
}

const bg_letter bg_format_letters[256] = {
    ['b'] = {.layout = BG_LAYOUT_BITS, .width = 0},
    ['c'] = {.layout = BG_LAYOUT_FIXED, .width = 1},
    ['C'] = {.layout = BG_LAYOUT_FIXED, .width = 1},
    ['s'] = {.layout = BG_LAYOUT_FIXED, .width = 2},
    ['S'] = {.layout = BG_LAYOUT_FIXED, .width = 2},
    ['i'] = {.layout = BG_LAYOUT_FIXED, .width = 4},
    ['I'] = {.layout = BG_LAYOUT_FIXED, .width = 4},
    ['l'] = {.layout = BG_LAYOUT_FIXED, .width = 8},
    ['L'] = {.layout = BG_LAYOUT_FIXED, .width = 8},
    ['e'] = {.layout = BG_LAYOUT_FIXED, .width = 2},
    ['f'] = {.layout = BG_LAYOUT_FIXED, .width = 4},
    ['g'] = {.layout = BG_LAYOUT_FIXED, .width = 8},
    ['z'] = {.layout = BG_LAYOUT_BYTES, .width = 4},
    ['Z'] = {.layout = BG_LAYOUT_BYTES, .width = 8},
    ['u'] = {.layout = BG_LAYOUT_BYTES, .width = 4},
    ['U'] = {.layout = BG_LAYOUT_BYTES, .width = 8},
};

bool bg_format_parse(const char *format, bg_layout *layout, uint64_t *width)
{
    if (!format[0])
        return false;
    if (format[1])
        return parse_long(format, layout, width);
    *layout = bg_format_letters[(uint8_t)*format].layout;
    *width = bg_format_letters[(uint8_t)*format].width;
    return *layout != BG_LAYOUT_NULL || *format == 'n';
}

const char *bg_field_format_at_width(const bg_schema *schema, uint32_t field, uint64_t width)
{
    static const char *const signed_formats[9] = {[1] = "c", [2] = "s", [4] = "i", [8] = "l"};
    static const char *const unsigned_formats[9] = {[1] = "C", [2] = "S", [4] = "I", [8] = "L"};
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    if (width > 8)
        return NULL;
    if (record->layout == BG_LAYOUT_DICTIONARY)
        return bg_format_is_signed(format) ? signed_formats[width] : unsigned_formats[width];
    if (schema->fields[record->parent].layout == BG_LAYOUT_RUN_END && field == record->parent + 1)
        return width > 1 ? signed_formats[width] : NULL;
    if (width != 4 && width != 8)
        return NULL;
    bool large = width == 8;
    if (record->layout == BG_LAYOUT_BYTES)
        return is_one_of(*format, "uU") ? (large ? "U" : "u") : (large ? "Z" : "z");
    if (record->layout == BG_LAYOUT_LIST && format[1] != 'm')
        return large ? "+L" : "+l";
    if (record->layout == BG_LAYOUT_LIST_VIEW)
        return large ? "+vL" : "+vl";
    return NULL;
}
