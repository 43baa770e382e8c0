/* Reports in their wire form: values one after another, with a mark after each row. Any thread. */
#ifndef BG_WIRE_REPORT_H
#define BG_WIRE_REPORT_H

#include "base/bytes.h"

#include <barge/report.h>

void bg_report_integer(bg_writer *out, const char *key, uint64_t value);
void bg_report_bool(bg_writer *out, const char *key, bool value);
void bg_report_text(bg_writer *out, const char *key, const char *text);
void bg_report_end_row(bg_writer *out);

/* Copies `bytes`. The caller frees `*report`. */
barge_status bg_report_parse(bg_bytes bytes, barge_report **report, barge_error *err);

#endif
