#include "wire/report.h"

#include "base/memory.h"

#define END_OF_ROW 0xff

struct barge_report {
    uint8_t *bytes;
    bg_writer values; /* barge_value */
    bg_writer row_ends; /* size_t: the index after each row's last value */
};

static void put_key(bg_writer *out, barge_value_type type, const char *key)
{
    bg_put_u8(out, type);
    bg_put_text(out, key);
}

void bg_report_integer(bg_writer *out, const char *key, uint64_t value)
{
    put_key(out, BARGE_VALUE_INTEGER, key);
    bg_put_u64(out, value < INT64_MAX ? value : INT64_MAX);
}

void bg_report_bool(bg_writer *out, const char *key, bool value)
{
    put_key(out, BARGE_VALUE_BOOL, key);
    bg_put_u64(out, value);
}

void bg_report_text(bg_writer *out, const char *key, const char *text)
{
    put_key(out, BARGE_VALUE_TEXT, key);
    bg_put_text(out, text);
}

void bg_report_copy(bg_writer *out, const barge_value *value)
{
    if (!value)
        return;
    put_key(out, value->type, value->key);
    if (value->type == BARGE_VALUE_TEXT)
        bg_put_text(out, value->text);
    else
        bg_put_u64(out, (uint64_t)value->integer);
}

void bg_report_end_row(bg_writer *out)
{
    bg_put_u8(out, END_OF_ROW);
}

static void read_next(bg_reader *in, barge_report *report)
{
    uint8_t type = bg_get_u8(in);
    if (type == END_OF_ROW) {
        size_t end = report->values.size / sizeof(barge_value);
        bg_put_raw(&report->row_ends, &end, sizeof end);
        return;
    }
    in->failed |= type > BARGE_VALUE_BOOL;
    barge_value value = {.key = bg_get_text(in), .type = type, .text = ""};
    if (type == BARGE_VALUE_TEXT)
        value.text = bg_get_text(in);
    else
        value.integer = (int64_t)bg_get_u64(in);
    bg_put_raw(&report->values, &value, sizeof value);
}

barge_status bg_report_parse(bg_bytes bytes, barge_report **report, barge_error *err)
{
    barge_report *made = BG_NEW(barge_report);
    made->bytes = bg_try_duplicate(bytes.data, bytes.size, NULL);
    made->values = made->row_ends = BG_CHECKED_WRITER;
    bg_put_space(&made->values, 0); /* so that a row with no values is not NULL */
    bg_reader in = bg_read(bg_bytes_at(made->bytes, made->bytes ? bytes.size : 0));
    while (in.left && !in.failed)
        read_next(&in, made);
    if (!made->bytes || made->values.has_failed || made->row_ends.has_failed) {
        barge_report_free(made);
        return bg_fail(err, BARGE_NO_SPACE, "no memory for a report of %zu bytes", bytes.size);
    }
    if (in.failed) {
        barge_report_free(made);
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon sent a malformed report");
    }
    *report = made;
    return BARGE_OK;
}

size_t barge_report_num_rows(const barge_report *report)
{
    return report->row_ends.size / sizeof(size_t);
}

const barge_value *barge_report_row(const barge_report *report, size_t row, size_t *count)
{
    const size_t *ends = (const size_t *)report->row_ends.data;
    bool exists = row < barge_report_num_rows(report);
    size_t start = exists && row ? ends[row - 1] : 0;
    if (count)
        *count = exists ? ends[row] - start : 0;
    return exists ? (const barge_value *)report->values.data + start : NULL;
}

const barge_value *barge_report_find(const barge_report *report, size_t row, const char *key)
{
    size_t count;
    const barge_value *values = barge_report_row(report, row, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(values[i].key, key) == 0)
            return &values[i];
    return NULL;
}

int64_t bg_report_integer_at(const barge_report *report, size_t row, const char *key)
{
    const barge_value *value = barge_report_find(report, row, key);
    return value ? value->integer : 0;
}

const char *bg_report_text_at(const barge_report *report, size_t row, const char *key)
{
    const barge_value *value = barge_report_find(report, row, key);
    return value ? value->text : "";
}

void barge_report_free(barge_report *report)
{
    if (!report)
        return;
    bg_writer_free(&report->values);
    bg_writer_free(&report->row_ends);
    free(report->bytes);
    free(report);
}
