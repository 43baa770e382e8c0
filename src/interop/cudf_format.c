#include "interop/cudf_format.h"

#include <stdio.h>
#include <stdlib.h>

/* Arrow's format for each of libcudf's type ids. Booleans and durations in days are stored as plain
 * integers, so "C" and "i" appear twice. A search by format finds the integer type first. */
static const char *const formats[BG_CUDF_STRUCT + 1] = {
    "n",    "c",
    "s",    "i",
    "l",    "C",
    "S",    "I",
    "L",    "f",
    "g",    "C",
    "tdD",  "tss:",
    "tsm:", "tsu:",
    "tsn:", "i",
    "tDs",  "tDm",
    "tDu",  "tDn",
    NULL,   "u",
    "+l",   [BG_CUDF_STRUCT] = "+s",
};

bool bg_cudf_format(const bg_cudf_entry *entry, char format[32])
{
    static const char *const bits[] = {",32", ",64", ""};
    static const int precisions[] = {9, 18, 38};
    if (entry->type < 0 || entry->type > BG_CUDF_STRUCT || entry->type == BG_CUDF_DICTIONARY)
        return false;
    int decimal = entry->type - BG_CUDF_DECIMAL32;
    if (formats[entry->type])
        snprintf(format, 32, "%s", formats[entry->type]);
    else
        snprintf(format, 32, "d:%d,%ld%s", precisions[decimal], -(long)entry->scale, bits[decimal]);
    return true;
}

static int plain_type(const char *format)
{
    /* libcudf's timestamps are in UTC, as Arrow's are, but it keeps no zone. */
    bool has_zone = strncmp(format, "ts", 2) == 0;
    for (int type = 0; type <= BG_CUDF_STRUCT; type++)
        if (formats[type] &&
            (has_zone ? strncmp(format, formats[type], 4) : strcmp(format, formats[type])) == 0)
            return type;
    return strcmp(format, "U") == 0 ? BG_CUDF_STRING : -1;
}

bool bg_cudf_type_of(const bg_schema *schema, uint32_t field, bg_cudf_entry *entry)
{
    const bg_field *record = &schema->fields[field];
    const char *format = bg_field_format(schema, field);
    entry->scale = 0;
    entry->type = record->layout == BG_LAYOUT_DICTIONARY ? -1 : plain_type(format);
    if (record->flags & BG_FIELD_BYTE_BOOL) {
        entry->type = BG_CUDF_BOOL;
    } else if (*format == 'd' && record->width <= 16) {
        entry->type = BG_CUDF_DECIMAL32 + (int32_t)record->width / 8;
        entry->scale = -(int32_t)strtol(strchr(format, ',') + 1, NULL, 10);
    } else if (entry->type == BG_CUDF_INT32 &&
               bg_field_metadata_is(schema, field, BG_CUDF_TYPE_KEY, BG_CUDF_DAYS)) {
        entry->type = BG_CUDF_DURATION_DAYS;
    }
    return entry->type >= 0;
}
