/* The settings file: lines of NAME = VALUE, however an editor saved them. */
#include "settings/table.h"

#include "base/checked.h"
#include "base/memory.h"

#include <iconv.h>
#include <libgen.h>
#include <stdio.h>
#include <strings.h>

#define MAX_FILE_SIZE (4 * BG_MIB)

static bool starts_with(bg_bytes bytes, const char *prefix)
{
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

static barge_status put_from_utf16(bg_writer *out, bg_bytes content, barge_error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file is UTF-16; save it as UTF-8");
    size_t unused = content.size * 2;
    char *from = (char *)content.data, *to = (char *)bg_put_space(out, unused);
    size_t result = iconv(converter, &from, &content.size, &to, &unused);
    iconv_close(converter);
    out->size -= unused;
    if (result == (size_t)-1)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file is not valid UTF-16; save it as UTF-8");
    return BARGE_OK;
}

/* Appends the content as a C string. Windows' editors and PowerShell write UTF-16, with a mark. */
static barge_status decode(bg_bytes content, bg_writer *text, barge_error *err)
{
    if (starts_with(content, "\xff\xfe") || starts_with(content, "\xfe\xff"))
        BG_TRY(put_from_utf16(text, content, err));
    else
        bg_put_raw(text, content.data, content.size);
    bg_put_u8(text, '\0');
    if (strlen((char *)text->data) < text->size - 1)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file has NUL bytes; save it as UTF-8 text");
    return BARGE_OK;
}

/* Takes the first line off `*rest`, which is NULL after the last. CR, LF or CR LF ends a line. */
static char *take_line(char **rest)
{
    char *end = *rest + strcspn(*rest, "\r\n");
    bool is_pair = end[0] == '\r' && end[1] == '\n';
    char *line = strsep(rest, "\r\n");
    if (is_pair)
        ++*rest;
    return line;
}

/* A # starts a comment at the start of a word. */
static char *without_comment(char *text)
{
    char *at = text;
    for (bool starts_word = true; *at && !(starts_word && *at == '#');) {
        size_t blanks = bg_blank_span(at);
        starts_word = blanks > 0;
        at += blanks ? blanks : 1;
    }
    *at = '\0';
    return bg_trim(text);
}

/* The quotes that may enclose a value. A word processor turns the first pair into the last. */
static const struct quotes {
    const char *opening, *closing;
} quotes[] = {{.opening = "\"", .closing = "\""},
              {.opening = "'", .closing = "'"},
              {.opening = "\u201c", .closing = "\u201d"}};

static const struct quotes *quotes_opening(const char *text)
{
    for (size_t i = 0; i < BG_COUNT_OF(quotes); i++)
        if (starts_with(bg_text_bytes(text), quotes[i].opening))
            return &quotes[i];
    return NULL;
}

/* Finds where the value starts and ends. Every byte between stays as the file has it. */
static barge_status find_value(char *text, char **value, barge_error *err)
{
    const struct quotes *pair = quotes_opening(text);
    *value = pair ? text + strlen(pair->opening) : without_comment(text);
    if (!pair)
        return BARGE_OK;
    char *end = strstr(*value, pair->closing);
    if (!end || *without_comment(end + strlen(pair->closing)))
        return bg_fail(err, BARGE_INVALID_INPUT, "quotes must enclose the whole value");
    *end = '\0';
    return BARGE_OK;
}

static barge_status split_line(char *line, const bg_setting **setting, char **rest,
                               barge_error *err)
{
    size_t size = strcspn(line, "=#");
    if (line[size] != '=')
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not NAME = VALUE", bg_quote(line).text);
    BG_SCOPED(bg_free_at) char *name = bg_duplicate(line, size);
    bg_nearest nearest;
    *setting = bg_setting_find(bg_trim(name), &nearest);
    *rest = line + size + 1;
    /* The short form: peer NAME=HOST:PORT */
    if (!*setting && strncasecmp(line, "peer", 4) == 0 && bg_blank_span(line + 4) &&
        strchr(*rest, ':')) {
        *setting = bg_setting_find("peer", &nearest);
        *rest = line + 4;
    }
    if (!*setting)
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown setting %s; did you mean %s?",
                       bg_quote(nearest.typed).text, nearest.name);
    return BARGE_OK;
}

typedef struct file_reader {
    const char *path, *folder;
    size_t line_number;
    size_t *set_at; /* for each setting, the line that last set it */
    bg_settings *settings;
} file_reader;

static barge_status read_line(file_reader *reader, char *line, barge_error *err)
{
    if (!*line || *line == '#' || *line == ';')
        return BARGE_OK;
    const bg_setting *setting;
    char *rest, *value;
    BG_TRY(split_line(line, &setting, &rest, err));
    barge_status status = find_value(bg_trim(rest), &value, err);
    if (status == BARGE_OK && !bg_is_utf8(bg_text_bytes(value)))
        status = bg_fail(err, BARGE_INVALID_INPUT, "the value is not UTF-8; save the file as that");
    if (status == BARGE_OK)
        status = bg_setting_set(setting, value, reader->folder, reader->settings, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s", setting->name);

    size_t *earlier = &reader->set_at[setting - bg_setting_table];
    if (*earlier && setting->kind != BG_SETTING_PEERS)
        bg_log(BG_LOG_WARN, "setting_repeated", "%s:%zu: %s overrides line %zu", reader->path,
               reader->line_number, setting->name, *earlier);
    *earlier = reader->line_number;
    return BARGE_OK;
}

barge_status bg_settings_parse(bg_bytes content, const char *path, bg_settings *settings,
                               barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer text = {0};
    barge_status status = decode(content, &text, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s", path);
    BG_SCOPED(bg_free_at) char *scratch = bg_duplicate_text(path);
    BG_SCOPED(bg_free_at) size_t *set_at = bg_alloc(bg_num_settings, sizeof *set_at);
    const char *folder = strchr(path, '/') ? dirname(scratch) : NULL;
    file_reader reader = {.path = path, .folder = folder, .set_at = set_at, .settings = settings};
    for (char *rest = (char *)text.data; rest && status == BARGE_OK;) {
        reader.line_number++;
        status = read_line(&reader, bg_trim(take_line(&rest)), err);
    }
    return status == BARGE_OK ? status
                              : bg_explain(err, status, "%s:%zu", path, reader.line_number);
}

barge_status bg_settings_read_file(const char *path, bg_settings *settings, barge_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bg_fail_errno(err, "cannot read the settings file %s", path);
    BG_SCOPED(bg_free_at) uint8_t *content = bg_alloc(MAX_FILE_SIZE + 1, 1);
    size_t size = fread(content, 1, MAX_FILE_SIZE + 1, file);
    barge_status status;
    if (ferror(file))
        status = bg_fail_errno(err, "cannot read the settings file %s", path);
    else if (size > MAX_FILE_SIZE)
        status = bg_fail(err, BARGE_INVALID_INPUT, "%s is over %s, so it is no settings file", path,
                         bg_size_text(MAX_FILE_SIZE).text);
    else
        status = bg_settings_parse(bg_bytes_at(content, size), path, settings, err);
    fclose(file);
    return status;
}

/* Whether find_value would take `text` for anything but itself. */
static bool needs_quotes(const char *text)
{
    BG_SCOPED(bg_free_at) char *copy = bg_duplicate_text(text);
    return strchr(text, '#') || strlen(bg_trim(copy)) < strlen(text) || quotes_opening(text);
}

void bg_settings_put(const bg_settings *settings, bg_writer *out)
{
    for (size_t i = 0; i < bg_num_settings; i++) {
        BG_SCOPED(bg_writer_free) bg_writer value = {0};
        bg_setting_put(&bg_setting_table[i], settings, &value);
        const char *text = (char *)value.data;
        const char *mark = !needs_quotes(text) ? "" : strchr(text, '"') ? "'" : "\"";
        bg_put_format(out, "%s = %s%s%s\n", bg_setting_table[i].name, mark, text, mark);
    }
}
