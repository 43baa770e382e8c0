/* Reports on standard output, as aligned text or JSON. Text from outside is escaped here. */
#ifndef BG_CLI_OUTPUT_H
#define BG_CLI_OUTPUT_H

#include "base/text.h"
#include "wire/report.h"

#include <stdio.h>

/* barge_report_free, for BG_SCOPED. */
static inline void cli_report_free_at(barge_report **report)
{
    barge_report_free(*report);
}

/* Escapes only what a terminal would act on, so it suits a sentence whose names are already quoted.
 * The caller frees the result. */
char *cli_readable(const char *text);
/* Prints cli_readable's text and a newline. */
void cli_print_line(FILE *file, const char *text);
/* Fails if any of the output could not be written. */
barge_status cli_flush(barge_error *err);

/* Prints "key":"text" after `lead`, which is { for an object's first member and else a comma. */
void cli_json_text(char lead, const char *key, const char *text);
/* An object with a row's values, and the rows of `list` under `list_key`. It ends the line. */
void cli_json_row_with(const barge_report *report, size_t row, const char *list_key,
                       const barge_report *list);
/* The start of such an object, up to its list. */
void cli_json_open(const barge_report *report, size_t row, const char *list_key);
/* An array with an object for each row, or for rows [first, end). */
void cli_json_rows(const barge_report *report);
void cli_json_some_rows(const barge_report *report, size_t first, size_t end);

/* Cells in aligned columns. Start with `headings` alone set: "NAME >ROWS", where > aligns a column
 * to the right. */
typedef struct cli_grid {
    const char *headings;
    bg_writer cells; /* each ends in a NUL */
} cli_grid;

void cli_cell(cli_grid *grid, const char *format, ...) BG_PRINTF(2);
/* A length of time, in the unit that suits it. */
void cli_duration_cell(cli_grid *grid, int64_t seconds);
/* The same between two moments, in milliseconds since 1970; "-" if either is 0. */
void cli_span_cell(cli_grid *grid, int64_t from_ms, int64_t to_ms);
int64_t cli_now_ms(void);
/* Prints the headings and the rows, and frees the cells. */
void cli_grid_print(cli_grid *grid);

/* Prints the first `limit` rows of barge_list's report. */
void cli_print_tables(const barge_report *list, size_t limit);

/* These take the result of cli_list_shuffles, and the first two accept NULL. */
size_t cli_count_shuffles(const barge_report *list);
void cli_json_shuffles(const barge_report *list);
void cli_print_shuffles(const barge_report *list, size_t limit);

#endif
