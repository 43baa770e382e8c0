/* Fields and types as text, for messages. */
#include "table/schema.h"

#include "base/checked.h"

#include <stdarg.h>
#include <stdio.h>

static void put_path(bg_writer *out, const bg_schema *schema, uint32_t field)
{
    uint32_t parent = schema->fields[field].parent;
    if (parent != 0)
        put_path(out, schema, parent);
    const char *name = bg_field_name(schema, field);
    if (!*name && schema->fields[parent].layout == BG_LAYOUT_DICTIONARY)
        name = "dictionary";
    bg_put_format(out, "%s%.200s", parent ? "." : "", name);
}

bg_short_text bg_field_path(const bg_schema *schema, uint32_t field)
{
    bg_writer path = {0};
    put_path(&path, schema, field);
    bg_short_text quoted = bg_quote((const char *)path.data);
    bg_writer_free(&path);
    return quoted;
}

/* A prefix that ends with a colon keeps the rest of the format as the type's parameters. */
static const struct {
    const char *format, *name;
} type_names[] = {
    {.format = "n", .name = "null"},
    {.format = "b", .name = "bool"},
    {.format = "c", .name = "int8"},
    {.format = "C", .name = "uint8"},
    {.format = "s", .name = "int16"},
    {.format = "S", .name = "uint16"},
    {.format = "i", .name = "int32"},
    {.format = "I", .name = "uint32"},
    {.format = "l", .name = "int64"},
    {.format = "L", .name = "uint64"},
    {.format = "e", .name = "float16"},
    {.format = "f", .name = "float32"},
    {.format = "g", .name = "float64"},
    {.format = "z", .name = "binary"},
    {.format = "Z", .name = "large_binary"},
    {.format = "u", .name = "string"},
    {.format = "U", .name = "large_string"},
    {.format = "vz", .name = "binary_view"},
    {.format = "vu", .name = "string_view"},
    {.format = "d:", .name = "decimal"},
    {.format = "w:", .name = "fixed_size_binary"},
    {.format = "tdD", .name = "date32"},
    {.format = "tdm", .name = "date64"},
    {.format = "tts", .name = "time32[s]"},
    {.format = "ttm", .name = "time32[ms]"},
    {.format = "ttu", .name = "time64[us]"},
    {.format = "ttn", .name = "time64[ns]"},
    {.format = "tss:", .name = "timestamp[s]"},
    {.format = "tsm:", .name = "timestamp[ms]"},
    {.format = "tsu:", .name = "timestamp[us]"},
    {.format = "tsn:", .name = "timestamp[ns]"},
    {.format = "tDs", .name = "duration[s]"},
    {.format = "tDm", .name = "duration[ms]"},
    {.format = "tDu", .name = "duration[us]"},
    {.format = "tDn", .name = "duration[ns]"},
    {.format = "tiM", .name = "month_interval"},
    {.format = "tiD", .name = "day_time_interval"},
    {.format = "tin", .name = "month_day_nano_interval"},
    {.format = "_pli128", .name = "int128"},
    {.format = "_plu128", .name = "uint128"},
    {.format = "+l", .name = "list"},
    {.format = "+L", .name = "large_list"},
    {.format = "+vl", .name = "list_view"},
    {.format = "+vL", .name = "large_list_view"},
    {.format = "+w:", .name = "fixed_size_list"},
    {.format = "+s", .name = "struct"},
    {.format = "+m", .name = "map"},
    {.format = "+ud:", .name = "dense_union"},
    {.format = "+us:", .name = "sparse_union"},
    {.format = "+r", .name = "run_end_encoded"},
};

void bg_put_type_name(bg_writer *out, const char *format)
{
    for (size_t i = 0; i < BG_COUNT_OF(type_names); i++) {
        size_t size = strlen(type_names[i].format);
        if (strncmp(format, type_names[i].format, size) != 0 ||
            (format[size] && format[size - 1] != ':'))
            continue;
        bg_put_format(out, "%s", type_names[i].name);
        if (format[size])
            bg_put_format(out, "(%.100s)", format + size);
        return;
    }
    bg_put_format(out, "%.100s", format);
}

static void put_type(bg_writer *out, const bg_schema *schema, uint32_t field)
{
    const bg_field *record = &schema->fields[field];
    if (record->layout == BG_LAYOUT_DICTIONARY)
        bg_put_format(out, "dictionary<");
    if (record->flags & BG_FIELD_BYTE_BOOL)
        bg_put_format(out, "bool8");
    else
        bg_put_type_name(out, bg_field_format(schema, field));
    BG_EACH_CHILD (child, schema, field) {
        if (out->size > sizeof(bg_short_text))
            return;
        bool is_first = child == field + 1 && record->layout != BG_LAYOUT_DICTIONARY;
        bg_put_format(out, "%s", is_first ? "<" : ", ");
        if (record->layout == BG_LAYOUT_STRUCT)
            bg_put_format(out, "%.100s: ", bg_field_name(schema, child));
        put_type(out, schema, child);
    }
    if (record->num_children)
        bg_put_format(out, ">");
}

bg_short_text bg_field_type_text(const bg_schema *schema, uint32_t field)
{
    bg_writer type = {0};
    put_type(&type, schema, field);
    /* Names and time zones came from outside, so they must be escaped. bg_quote does that, and then
     * its quotes are removed. */
    bg_short_text text = bg_quote(type.size ? (const char *)type.data : "");
    bg_writer_free(&type);
    memmove(text.text, text.text + 1, sizeof text.text - 1);
    char *quote = strrchr(text.text, '"');
    memmove(quote, quote + 1, strlen(quote));
    return text;
}

barge_status bg_fail_column(barge_error *err, const bg_schema *schema, uint32_t field,
                            const char *format, ...)
{
    char cause[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (field == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table: %s", cause);
    return bg_fail(err, BARGE_INVALID_INPUT, "column %s: %s", bg_field_path(schema, field).text,
                   cause);
}
