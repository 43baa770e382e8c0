/* Reports in their wire form: values one after another, with a mark after each row. Any thread. */
#ifndef BG_WIRE_REPORT_H
#define BG_WIRE_REPORT_H

#include "base/bytes.h"

#include <barge/report.h>

void bg_report_integer(bg_writer *out, const char *key, uint64_t value);
void bg_report_bool(bg_writer *out, const char *key, bool value);
void bg_report_text(bg_writer *out, const char *key, const char *text);
/* Appends a value of another report, unless it is NULL. */
void bg_report_copy(bg_writer *out, const barge_value *value);
void bg_report_end_row(bg_writer *out);

/* Copies `bytes`. The caller frees `*report`. */
barge_status bg_report_parse(bg_bytes bytes, barge_report **report, barge_error *err);

/* 0 and "" for a value that the row lacks. The text lasts as long as the report. */
int64_t bg_report_integer_at(const barge_report *report, size_t row, const char *key);
const char *bg_report_text_at(const barge_report *report, size_t row, const char *key);

#endif
