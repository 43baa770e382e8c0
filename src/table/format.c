#include "table/format.h"

#include "base/checked.h"

const bg_type bg_format_letters[256] = {
    ['n'] = {.name = "null", .layout = BG_LAYOUT_NULL},
    ['b'] = {.name = "bool", .layout = BG_LAYOUT_BITS},
    ['c'] = {.name = "int8", .layout = BG_LAYOUT_FIXED, .width = 1},
    ['C'] = {.name = "uint8", .layout = BG_LAYOUT_FIXED, .width = 1},
    ['s'] = {.name = "int16", .layout = BG_LAYOUT_FIXED, .width = 2},
    ['S'] = {.name = "uint16", .layout = BG_LAYOUT_FIXED, .width = 2},
    ['i'] = {.name = "int32", .layout = BG_LAYOUT_FIXED, .width = 4},
    ['I'] = {.name = "uint32", .layout = BG_LAYOUT_FIXED, .width = 4},
    ['l'] = {.name = "int64", .layout = BG_LAYOUT_FIXED, .width = 8},
    ['L'] = {.name = "uint64", .layout = BG_LAYOUT_FIXED, .width = 8},
    ['e'] = {.name = "float16", .layout = BG_LAYOUT_FIXED, .width = 2},
    ['f'] = {.name = "float32", .layout = BG_LAYOUT_FIXED, .width = 4},
    ['g'] = {.name = "float64", .layout = BG_LAYOUT_FIXED, .width = 8},
    ['z'] = {.name = "binary", .layout = BG_LAYOUT_BYTES, .width = 4},
    ['Z'] = {.name = "large_binary", .layout = BG_LAYOUT_BYTES, .width = 8},
    ['u'] = {.name = "string", .layout = BG_LAYOUT_BYTES, .width = 4},
    ['U'] = {.name = "large_string", .layout = BG_LAYOUT_BYTES, .width = 8},
};

/* The formats of several letters, with the commonest first. One that ends with a colon is followed
 * by the type's parameters. The last two are polars' own. */
static const bg_type longer_formats[] = {
    {.format = "+s", .name = "struct", .layout = BG_LAYOUT_STRUCT},
    {.format = "tsu:", .name = "timestamp[us]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tsn:", .name = "timestamp[ns]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tsm:", .name = "timestamp[ms]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tss:", .name = "timestamp[s]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "d:", .name = "decimal", .layout = BG_LAYOUT_FIXED},
    {.format = "tdD", .name = "date32", .layout = BG_LAYOUT_FIXED, .width = 4},
    {.format = "vu", .name = "string_view", .layout = BG_LAYOUT_VIEW, .width = 16},
    {.format = "vz", .name = "binary_view", .layout = BG_LAYOUT_VIEW, .width = 16},
    {.format = "+l", .name = "list", .layout = BG_LAYOUT_LIST, .width = 4},
    {.format = "+L", .name = "large_list", .layout = BG_LAYOUT_LIST, .width = 8},
    {.format = "+w:", .name = "fixed_size_list", .layout = BG_LAYOUT_FIXED_LIST},
    {.format = "w:", .name = "fixed_size_binary", .layout = BG_LAYOUT_FIXED},
    {.format = "+m", .name = "map", .layout = BG_LAYOUT_LIST, .width = 4},
    {.format = "tdm", .name = "date64", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tts", .name = "time32[s]", .layout = BG_LAYOUT_FIXED, .width = 4},
    {.format = "ttm", .name = "time32[ms]", .layout = BG_LAYOUT_FIXED, .width = 4},
    {.format = "ttu", .name = "time64[us]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "ttn", .name = "time64[ns]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tDs", .name = "duration[s]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tDm", .name = "duration[ms]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tDu", .name = "duration[us]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tDn", .name = "duration[ns]", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tiM", .name = "month_interval", .layout = BG_LAYOUT_FIXED, .width = 4},
    {.format = "tiD", .name = "day_time_interval", .layout = BG_LAYOUT_FIXED, .width = 8},
    {.format = "tin", .name = "month_day_nano_interval", .layout = BG_LAYOUT_FIXED, .width = 16},
    {.format = "+vl", .name = "list_view", .layout = BG_LAYOUT_LIST_VIEW, .width = 4},
    {.format = "+vL", .name = "large_list_view", .layout = BG_LAYOUT_LIST_VIEW, .width = 8},
    {.format = "+ud:", .name = "dense_union", .layout = BG_LAYOUT_DENSE_UNION},
    {.format = "+us:", .name = "sparse_union", .layout = BG_LAYOUT_SPARSE_UNION},
    {.format = "+r", .name = "run_end_encoded", .layout = BG_LAYOUT_RUN_END},
    {.format = "_pli128", .name = "int128", .layout = BG_LAYOUT_FIXED, .width = 16},
    {.format = "_plu128", .name = "uint128", .layout = BG_LAYOUT_FIXED, .width = 16},
};

/* NULL if `format` is unknown. Otherwise `*parameters` is what follows the part that was found. */
static const bg_type *find_type(const char *format, const char **parameters)
{
    if (!format[0] || !format[1]) {
        *parameters = "";
        const bg_type *type = &bg_format_letters[(uint8_t)*format];
        return type->name ? type : NULL;
    }
    for (size_t i = 0; i < BG_COUNT_OF(longer_formats); i++) {
        const char *known = longer_formats[i].format, *at = format;
        if (memcmp(known, format, 2) != 0)
            continue; /* one comparison rules out most */
        for (; *known && *known == *at; known++)
            at++;
        *parameters = at;
        if (!*known && (!*at || known[-1] == ':'))
            return &longer_formats[i];
    }
    return NULL;
}

void bg_put_type_name(bg_writer *out, const char *format)
{
    const char *parameters;
    const bg_type *type = find_type(format, &parameters);
    bg_put_format(out, "%.100s", type ? type->name : format);
    if (type && *parameters)
        bg_put_format(out, "(%.100s)", parameters);
}

/* Reads a number in [0, INT32_MAX] and steps past it. */
static bool read_number(const char **at, uint64_t *number)
{
    const char *start = *at;
    for (*number = 0; **at >= '0' && **at <= '9' && *number <= INT32_MAX; ++*at)
        *number = *number * 10 + (uint64_t)(**at - '0');
    return *at != start && *number <= INT32_MAX;
}

/* Reads "PRECISION,SCALE[,BITS]". Gives 0 if that is malformed. */
static uint64_t decimal_width(const char *at)
{
    uint64_t precision, scale, bits = 128;
    if (!read_number(&at, &precision) || *at++ != ',')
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

bool bg_format_parse(const char *format, bg_layout *layout, uint64_t *width)
{
    const char *parameters;
    const bg_type *type = find_type(format, &parameters);
    if (!type)
        return false;
    *layout = type->layout;
    *width = type->width;
    uint8_t child_of_id[BG_UNION_IDS];
    if (*layout == BG_LAYOUT_SPARSE_UNION || *layout == BG_LAYOUT_DENSE_UNION)
        return bg_format_union_children(format, child_of_id) >= 0;
    if (*layout == BG_LAYOUT_FIXED_LIST || *format == 'w')
        return read_number(&parameters, width) && !*parameters;
    if (*format == 'd')
        *width = decimal_width(parameters);
    return *format != 'd' || *width != 0;
}
