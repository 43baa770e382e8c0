/* What a daemon says of itself: rows of named values. Later releases may add values. */
#ifndef BARGE_REPORT_H
#define BARGE_REPORT_H

#include <barge/status.h>

/* Immutable, so any thread may read it. All that it returns lasts until barge_report_free. */
typedef struct barge_report barge_report;

typedef enum barge_value_type {
    BARGE_VALUE_INTEGER = 0,
    BARGE_VALUE_TEXT = 1,
    BARGE_VALUE_BOOL = 2, /* `integer` is 0 or 1 */
} barge_value_type;

typedef struct barge_value {
    const char *key;
    barge_value_type type;
    int64_t integer;
    const char *text; /* "" unless the type is text */
} barge_value;

BARGE_API size_t barge_report_num_rows(const barge_report *report);

/* The values of one row, and their count; NULL past the last row. */
BARGE_API const barge_value *barge_report_row(const barge_report *report, size_t row,
                                              size_t *count);

/* NULL if the row has no such key. */
BARGE_API const barge_value *barge_report_find(const barge_report *report, size_t row,
                                               const char *key);

/* Accepts NULL. */
BARGE_API void barge_report_free(barge_report *report);

#endif
