/* The JSON may come from anywhere, so nothing here relies on its being well formed. What is not
 * about the index is copied as it is. */
#include "table/pandas.h"

#include "base/memory.h"
#include "base/text.h"
#include "table/metadata.h"

#include <errno.h>
#include <inttypes.h>

#define KEY "pandas"

static bool is_one_of(uint8_t byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* Takes the next key or value out of what is left of an object or an array. Empty at its end. */
static bg_bytes next_item(bg_bytes *rest)
{
    size_t start = 0, end, depth = 0;
    while (start < rest->size && is_one_of(rest->data[start], " \t\r\n,:"))
        start++;
    bool is_in_string = false, is_escaped = false;
    for (end = start; end < rest->size; end++) {
        uint8_t byte = rest->data[end];
        if (is_in_string || byte == '"') {
            is_in_string ^= byte == '"' && !is_escaped;
            is_escaped = byte == '\\' && !is_escaped;
        } else if (depth == 0 && is_one_of(byte, " \t\r\n,:]}")) {
            break;
        } else {
            depth += is_one_of(byte, "[{");
            depth -= is_one_of(byte, "]}");
        }
    }
    bg_bytes item = bg_bytes_at(rest->data + start, end - start);
    *rest = bg_bytes_at(rest->data + end, rest->size - end);
    return item;
}

/* What follows a value's opening bracket. Empty if it starts otherwise. */
static bg_bytes inside(bg_bytes value, char bracket)
{
    bool opens = value.size && *value.data == (uint8_t)bracket;
    return opens ? bg_bytes_at(value.data + 1, value.size - 1) : bg_text_bytes("");
}

static bool reads(bg_bytes item, const char *text)
{
    return bg_bytes_equal(item, bg_text_bytes(text));
}

/* `key` has its quotes. Empty if the object lacks it. */
static bg_bytes member(bg_bytes object, const char *key)
{
    for (bg_bytes rest = inside(object, '{');;) {
        bg_bytes name = next_item(&rest), value = next_item(&rest);
        if (!value.size || reads(name, key))
            return value;
    }
}

static bool read_integer(bg_bytes object, const char *key, int64_t *number)
{
    bg_bytes value = member(object, key);
    char text[24] = "", *end;
    if (!value.size || value.size >= sizeof text)
        return false;
    memcpy(text, value.data, value.size);
    errno = 0;
    *number = strtoll(text, &end, 10);
    return !errno && !*end;
}

static uint64_t count_labels(int64_t start, int64_t stop, int64_t step)
{
    if (step > 0)
        return stop > start ? ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1 : 0;
    return start > stop ? ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1 : 0;
}

bool bg_label_range_find(const bg_schema *schema, bg_label_range *range)
{
    bg_bytes json;
    if (!bg_field_metadata_find(schema, 0, KEY, &json))
        return false;
    bg_bytes index = member(json, "\"index_columns\""), levels = inside(index, '[');
    bg_bytes level = next_item(&levels);
    if (!reads(member(level, "\"kind\""), "\"range\"") || next_item(&levels).size)
        return false;
    bg_bytes name = member(level, "\"name\"");
    *range = (bg_label_range){.count = UINT64_MAX,
                              .json = json,
                              .index = index,
                              .name = name.size ? name : bg_text_bytes("null")};
    int64_t stop;
    if (read_integer(level, "\"start\"", &range->start) && read_integer(level, "\"stop\"", &stop) &&
        read_integer(level, "\"step\"", &range->step) && range->step)
        range->count = count_labels(range->start, stop, range->step);
    return true;
}

bool bg_label_range_has_meaning(const bg_label_range *range)
{
    return range->count != UINT64_MAX &&
           (range->start != 0 || range->step != 1 || !reads(range->name, "null"));
}

/* Appends `json` with `text` in place of `part`, which lies in it. */
static void put_replacing(bg_writer *out, bg_bytes json, bg_bytes part, bg_bytes text)
{
    size_t before = (size_t)(part.data - json.data);
    bg_put_raw(out, json.data, before);
    bg_put_raw(out, text.data, text.size);
    bg_put_raw(out, part.data + part.size, json.size - before - part.size);
}

static void add_replacing(bg_writer *metadata, bg_bytes json, bg_bytes part, bg_bytes text)
{
    BG_SCOPED(bg_writer_free) bg_writer changed = BG_CHECKED_WRITER;
    put_replacing(&changed, json, part, text);
    metadata->has_failed |= changed.has_failed;
    bg_metadata_add(metadata, KEY, bg_written(&changed));
}

void bg_pandas_put_rows(const bg_label_range *range, uint64_t first, uint64_t count,
                        bg_writer *metadata)
{
    /* A whole step past the last label might overflow. */
    int64_t start = bg_label_at(range, count ? first : 0);
    int64_t stop =
        count ? bg_label_at(range, first + count - 1) + (range->step > 0 ? 1 : -1) : start;
    BG_SCOPED(bg_writer_free) bg_writer index = BG_CHECKED_WRITER;
    bg_put_format(&index,
                  "[{\"kind\": \"range\", \"name\": %.*s, \"start\": %" PRId64
                  ", \"stop\": %" PRId64 ", \"step\": %" PRId64 "}]",
                  (int)range->name.size, range->name.data, start, stop, range->step);
    metadata->has_failed |= index.has_failed;
    add_replacing(metadata, range->json, range->index, bg_written(&index));
}

void bg_pandas_put_unlabelled(const bg_label_range *range, bg_writer *metadata)
{
    add_replacing(metadata, range->json, range->index, bg_text_bytes("[]"));
}

void bg_pandas_put_column(const bg_label_range *range, bg_writer *metadata)
{
    BG_SCOPED(bg_writer_free) bg_writer json = BG_CHECKED_WRITER, entry = BG_CHECKED_WRITER;
    put_replacing(&json, range->json, range->index, bg_text_bytes("[\"" BG_LABEL_COLUMN "\"]"));
    metadata->has_failed |= json.has_failed;
    if (json.has_failed)
        return;
    bg_bytes columns = member(bg_written(&json), "\"columns\""), entries = inside(columns, '[');
    if (!entries.size) {
        bg_metadata_add(metadata, KEY, bg_written(&json));
        return;
    }
    bg_put_format(&entry,
                  "%s{\"name\": %.*s, \"field_name\": \"" BG_LABEL_COLUMN "\", \"pandas_type\": "
                  "\"int64\", \"numpy_type\": \"int64\", \"metadata\": null}",
                  next_item(&entries).size ? ", " : "", (int)range->name.size, range->name.data);
    metadata->has_failed |= entry.has_failed;
    add_replacing(metadata, bg_written(&json), bg_bytes_at(columns.data + columns.size - 1, 0),
                  bg_written(&entry));
}
