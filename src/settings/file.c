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
    size_t room = content.size * 2;
    char *from = (char *)content.data, *to = (char *)bg_put_space(out, room);
    size_t result = iconv(converter, &from, &content.size, &to, &room);
    iconv_close(converter);
    out->size -= room;
    if (result == (size_t)-1)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file is not valid UTF-16; save it as UTF-8");
    return BARGE_OK;
}

/* Gives text with \n between lines, ordinary spaces and quotes, and no marks that cannot be seen.
 */
static void put_plain(bg_writer *out, bg_bytes content)
{
    static const char *const swaps[][2] = {{"\r\n", "\n"},  {"\r", "\n"},     {"\x1a", ""},
                                           {"\ufeff", ""},  {"\u200b", ""},   {"\u00a0", " "},
                                           {"\u202f", " "}, {"\u201c", "\""}, {"\u201d", "\""}};
    while (content.size > 0) {
        size_t swap = 0, taken = 1;
        while (swap < BG_COUNT_OF(swaps) && !starts_with(content, swaps[swap][0]))
            swap++;
        if (swap < BG_COUNT_OF(swaps)) {
            taken = strlen(swaps[swap][0]);
            bg_put_format(out, "%s", swaps[swap][1]);
        } else {
            bg_put_u8(out, content.data[0]);
        }
        content = (bg_bytes){content.data + taken, content.size - taken};
    }
    bg_put_u8(out, '\0');
}

static barge_status decode(bg_bytes content, bg_writer *text, barge_error *err)
{
    bg_writer converted = {0};
    barge_status status = BARGE_OK;
    if (starts_with(content, "\xff\xfe") || starts_with(content, "\xfe\xff")) {
        status = put_from_utf16(&converted, content, err);
        content = bg_written(&converted);
    }
    if (status == BARGE_OK && content.size > 0 && memchr(content.data, '\0', content.size))
        status = bg_fail(err, BARGE_INVALID_INPUT, "the file has NUL bytes; save it as UTF-8 text");
    if (status == BARGE_OK)
        put_plain(text, content);
    bg_writer_free(&converted);
    return status;
}

/* A # starts a comment at the start of a word. */
static char *without_comment(char *text)
{
    for (char *at = text; *at; at++)
        if (*at == '#' && (at == text || at[-1] == ' ' || at[-1] == '\t')) {
            *at = '\0';
            break;
        }
    return bg_trim(text);
}

static barge_status unquote(char *text, char **value, barge_error *err)
{
    if (*text != '"' && *text != '\'') {
        *value = without_comment(text);
        return BARGE_OK;
    }
    char *close = strchr(text + 1, *text);
    if (!close || *without_comment(close + 1))
        return bg_fail(err, BARGE_INVALID_INPUT, "quotes must enclose the whole value");
    *close = '\0';
    *value = text + 1;
    return BARGE_OK;
}

static barge_status split_line(char *line, const bg_setting **setting, char **rest,
                               barge_error *err)
{
    size_t size = strcspn(line, "=#");
    char *name = bg_duplicate(line, size);
    bg_nearest nearest, ignored;
    barge_status status = BARGE_OK;
    *setting = bg_setting_find(bg_trim(name), &nearest);
    *rest = line + size + 1;
    bool is_short_peer = strncasecmp(line, "peer", 4) == 0 && (line[4] == ' ' || line[4] == '\t') &&
                         !*setting && strchr(line + size, ':');
    if (line[size] != '=') {
        status = bg_fail(err, BARGE_INVALID_INPUT, "%s is not NAME = VALUE", bg_quote(line).text);
    } else if (is_short_peer) { /* peer NAME=HOST:PORT */
        *setting = bg_setting_find("peer", &ignored);
        *rest = line + 4;
    } else if (!*setting) {
        status = bg_fail(err, BARGE_INVALID_INPUT, "unknown setting %s; did you mean %s?",
                         bg_quote(nearest.typed).text, nearest.name);
    }
    free(name);
    return status;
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
    barge_status status = unquote(bg_trim(rest), &value, err);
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
    bg_writer text = {0};
    barge_status status = decode(content, &text, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "%s", path);
    char *scratch = bg_duplicate_text(path);
    file_reader reader = {path, strchr(path, '/') ? dirname(scratch) : NULL, 0,
                          bg_alloc(bg_num_settings, sizeof(size_t)), settings};
    for (char *rest = (char *)text.data; rest && status == BARGE_OK;) {
        reader.line_number++;
        status = read_line(&reader, bg_trim(strsep(&rest, "\n")), err);
    }
    if (status != BARGE_OK)
        bg_explain(err, status, "%s:%zu", path, reader.line_number);
    free(reader.set_at);
    free(scratch);
    bg_writer_free(&text);
    return status;
}

barge_status bg_settings_read_file(const char *path, bg_settings *settings, barge_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bg_fail_errno(err, "cannot read the settings file %s", path);
    uint8_t *content = bg_alloc(MAX_FILE_SIZE + 1, 1);
    size_t size = fread(content, 1, MAX_FILE_SIZE + 1, file);
    barge_status status;
    if (ferror(file))
        status = bg_fail_errno(err, "cannot read the settings file %s", path);
    else if (size > MAX_FILE_SIZE)
        status = bg_fail(err, BARGE_INVALID_INPUT, "%s is over %s, so it is no settings file", path,
                         bg_size_text(MAX_FILE_SIZE).text);
    else
        status = bg_settings_parse((bg_bytes){content, size}, path, settings, err);
    free(content);
    fclose(file);
    return status;
}

void bg_settings_put(const bg_settings *settings, bg_writer *out)
{
    for (size_t i = 0; i < bg_num_settings; i++) {
        bg_put_format(out, "%s = ", bg_setting_table[i].name);
        bg_setting_put(&bg_setting_table[i], settings, out);
        bg_put_format(out, "\n");
    }
}
