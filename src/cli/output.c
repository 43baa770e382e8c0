#include "cli/output.h"

#include "base/checked.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <time.h>
#include <wchar.h>

#define MAX_COLUMNS 16

char *cli_readable(const char *text)
{
    bg_writer escaped = {0};
    bg_put_escaped(&escaped, text);
    bg_put_u8(&escaped, '\0');
    char *to = (char *)escaped.data;
    /* Quotes and backslashes are harmless on a terminal, so their escapes are taken out again. */
    for (const char *from = to; *from; *to++ = *from++)
        from += *from == '\\' && strchr("\"\\", from[1]);
    *to = '\0';
    return (char *)escaped.data;
}

void cli_print_line(FILE *file, const char *text)
{
    BG_SCOPED(bg_free_at) char *readable = cli_readable(text);
    fprintf(file, "%s\n", readable);
}

barge_status cli_flush(barge_error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return bg_fail_errno(err, "cannot write the output");
    return BARGE_OK;
}

static void print_json_string(const char *text)
{
    BG_SCOPED(bg_writer_free) bg_writer escaped = {0};
    bg_put_escaped(&escaped, text);
    bg_put_u8(&escaped, '\0');
    printf("\"%s\"", (char *)escaped.data);
}

void cli_json_text(char lead, const char *key, const char *text)
{
    printf("%c\"%s\":", lead, key);
    print_json_string(text);
}

static void print_json_members(const barge_report *report, size_t row)
{
    size_t count = 0;
    const barge_value *values = barge_report_row(report, row, &count);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? "," : "", stdout);
        print_json_string(values[i].key);
        putchar(':');
        if (values[i].type == BARGE_VALUE_TEXT)
            print_json_string(values[i].text);
        else if (values[i].type == BARGE_VALUE_BOOL)
            fputs(values[i].integer ? "true" : "false", stdout);
        else
            printf("%" PRId64, values[i].integer);
    }
}

void cli_json_some_rows(const barge_report *report, size_t first, size_t end)
{
    putchar('[');
    for (size_t row = first; row < end; row++) {
        fputs(row > first ? ",{" : "{", stdout);
        print_json_members(report, row);
        putchar('}');
    }
    putchar(']');
}

void cli_json_rows(const barge_report *report)
{
    cli_json_some_rows(report, 0, barge_report_num_rows(report));
}

void cli_json_open(const barge_report *report, size_t row, const char *list_key)
{
    putchar('{');
    print_json_members(report, row);
    printf(",\"%s\":", list_key);
}

void cli_json_row_with(const barge_report *report, size_t row, const char *list_key,
                       const barge_report *list)
{
    cli_json_open(report, row, list_key);
    cli_json_rows(list);
    puts("}");
}

void cli_cell(cli_grid *grid, const char *format, ...)
{
    BG_SCOPED(bg_free_at) char *text = NULL;
    va_list args;
    va_start(args, format);
    BG_ASSERT(vasprintf(&text, format, args) >= 0);
    va_end(args);
    BG_SCOPED(bg_free_at) char *readable = cli_readable(text);
    bg_put_raw(&grid->cells, readable, strlen(readable) + 1);
}

void cli_duration_cell(cli_grid *grid, int64_t seconds)
{
    if (seconds < 120)
        cli_cell(grid, "%" PRId64 "s", seconds);
    else if (seconds < 7200)
        cli_cell(grid, "%" PRId64 "m", seconds / 60);
    else if (seconds < 172800)
        cli_cell(grid, "%" PRId64 "h", seconds / 3600);
    else
        cli_cell(grid, "%" PRId64 "d", seconds / 86400);
}

void cli_span_cell(cli_grid *grid, int64_t from_ms, int64_t to_ms)
{
    if (from_ms && to_ms)
        cli_duration_cell(grid, to_ms > from_ms ? (to_ms - from_ms) / 1000 : 0);
    else
        cli_cell(grid, "-");
}

int64_t cli_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static size_t display_width(const char *text)
{
    size_t width = 0;
    mbstate_t state = {0};
    for (size_t left = strlen(text); left > 0;) {
        wchar_t character;
        size_t size = mbrtowc(&character, text, left, &state);
        if (size > left)
            return width + left;
        int columns = wcwidth(character);
        width += columns < 0 ? 1 : (size_t)columns;
        text += size;
        left -= size;
    }
    return width;
}

void cli_grid_print(cli_grid *grid)
{
    bool is_right[MAX_COLUMNS] = {0};
    size_t widths[MAX_COLUMNS] = {0}, num_columns = 0;
    BG_SCOPED(bg_writer_free) bg_writer all = {0}; /* the headings, and then the cells */
    for (const char *at = grid->headings; *at; at += *at == ' ') {
        BG_ASSERT(num_columns < MAX_COLUMNS);
        is_right[num_columns++] = *at == '>';
        at += *at == '>';
        for (; *at && *at != ' '; at++)
            bg_put_u8(&all, (uint8_t)*at);
        bg_put_u8(&all, '\0');
    }
    bg_put_raw(&all, grid->cells.data, grid->cells.size);
    bg_writer_free(&grid->cells);

    const char *first = (char *)all.data, *end = first + all.size, *cell = first;
    for (size_t column = 0; cell < end; cell += strlen(cell) + 1) {
        widths[column] = bg_max(widths[column], display_width(cell));
        column = (column + 1) % num_columns;
    }
    size_t column = 0, owed = 0; /* spaces are held back, so that no line ends in any */
    for (cell = first; cell < end; cell += strlen(cell) + 1) {
        size_t padding = widths[column] - display_width(cell);
        owed += is_right[column] ? padding : 0;
        if (*cell) {
            printf("%*s%s", (int)owed, "", cell);
            owed = 0;
        }
        owed += 2 + (is_right[column] ? 0 : padding);
        if (++column == num_columns) {
            putchar('\n');
            column = owed = 0;
        }
    }
}
