/* Fields and types as text, for messages. */
#include "table/schema.h"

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
