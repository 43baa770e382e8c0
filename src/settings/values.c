/* Each kind of setting, from text and back to it. */
#include "settings/table.h"

#include "base/memory.h"
#include "base/units.h"
#include "net/link/address.h"
#include "wire/peer.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#define MAX_PEERS 65536

char *bg_trim(char *text)
{
    text += bg_blank_span(text);
    char *end = text;
    for (char *at = text; *at; at += bg_blank_span(at))
        end = ++at;
    *end = '\0';
    return text;
}

static void replace_text(char **field, const char *text)
{
    char *copy = bg_duplicate_text(text);
    free(*field);
    *field = copy;
}

/* The position of `word` in "a|b|c", or -1. */
static int choice_index(const char *choices, const char *word)
{
    for (int index = 0; *choices; index++) {
        size_t size = strcspn(choices, "|");
        if (strlen(word) == size && strncasecmp(choices, word, size) == 0)
            return index;
        choices += size + (choices[size] == '|');
    }
    return -1;
}

static barge_status check_name(const char *name, barge_error *err)
{
    if (!*name || strlen(name) > BG_PEER_MAX_NAME || !bg_is_utf8(bg_text_bytes(name)))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not a name of 1 to %d bytes of UTF-8",
                       bg_quote(name).text, BG_PEER_MAX_NAME);
    return BARGE_OK;
}

static barge_status set_path(char **field, const char *value, const char *folder, barge_error *err)
{
    if (strcasecmp(value, "none") == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "it cannot be none; the default is auto");
    const char *home = getenv("HOME");
    free(*field);
    if (home && strncmp(value, "~/", 2) == 0)
        *field = bg_format("%s%s", home, value + 1);
    else if (folder && value[0] != '/')
        *field = bg_format("%s/%s", folder, value);
    else
        *field = bg_duplicate_text(value);
    return BARGE_OK;
}

static barge_status add_peer(bg_settings *settings, char *entry, barge_error *err)
{
    char *equals = strrchr(entry, '=');
    if (!equals)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not NAME=HOST:PORT", bg_quote(entry).text);
    *equals = '\0';
    const char *name = bg_trim(entry), *address = bg_trim(equals + 1);
    if (strchr(name, '='))
        return bg_fail(err, BARGE_INVALID_INPUT, "put a comma between peers");
    BG_TRY(check_name(name, err));
    bg_address parsed;
    BG_TRY(bg_address_parse(address, &parsed, err));
    if (parsed.port == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the port of %s cannot be 0", bg_quote(name).text);

    size_t at = 0;
    while (at < settings->num_peers && strcmp(settings->peers[at].name, name) != 0)
        at++;
    if (at == MAX_PEERS)
        return bg_fail(err, BARGE_INVALID_INPUT, "there are more than %d peers", MAX_PEERS);
    if (at == settings->num_peers) {
        size_t capacity = at;
        BG_TRY(bg_reserve(&settings->peers, &capacity, at + 1, sizeof *settings->peers, err));
        settings->peers[settings->num_peers++] = (bg_peer_setting){.name = bg_duplicate_text(name)};
    }
    replace_text(&settings->peers[at].address, address);
    return BARGE_OK;
}

static barge_status add_peers(bg_settings *settings, char *list, barge_error *err)
{
    for (char *entry; (entry = strsep(&list, ",\n"));)
        if (*bg_trim(entry))
            BG_TRY(add_peer(settings, bg_trim(entry), err));
    return BARGE_OK;
}

static barge_status set_ports(bg_settings *settings, char *range, barge_error *err)
{
    char *first = strsep(&range, "-");
    uint64_t low, high;
    if (bg_count_parse(bg_trim(first), &low, NULL) != BARGE_OK ||
        bg_count_parse(bg_trim(range ? range : first), &high, NULL) != BARGE_OK || low == 0 ||
        low > high || high > UINT16_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "write LOW-HIGH, from 1 to 65535 and in order, such as 7500-7599");
    settings->ucx_port_low = (uint16_t)low;
    settings->ucx_port_high = (uint16_t)high;
    return BARGE_OK;
}

static barge_status set_switch(bool *field, const char *value, barge_error *err)
{
    int index = choice_index("no|yes|off|on|false|true|0|1", value);
    if (index < 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is neither yes nor no", bg_quote(value).text);
    *field = index % 2;
    return BARGE_OK;
}

static barge_status set_choice(const bg_setting *setting, int *field, const char *value,
                               barge_error *err)
{
    int index = choice_index(setting->choices, value);
    if (index < 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not one of %s", bg_quote(value).text,
                       setting->choices);
    *field = index;
    return BARGE_OK;
}

static bg_short_text number_text(const bg_setting *setting, uint64_t number)
{
    if (setting->kind == BG_SETTING_SIZE)
        return bg_size_exact_text(number);
    if (setting->kind == BG_SETTING_TIME)
        return bg_time_exact_text(number);
    bg_short_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64, number);
    return out;
}

static barge_status set_number(const bg_setting *setting, uint64_t *field, const char *value,
                               barge_error *err)
{
    uint64_t number;
    BG_TRY((setting->kind == BG_SETTING_SIZE   ? bg_size_parse
            : setting->kind == BG_SETTING_TIME ? bg_time_parse
                                               : bg_count_parse)(value, &number, err));
    if (number < setting->least)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is too small; the least is %s",
                       bg_quote(value).text, number_text(setting, setting->least).text);
    *field = number;
    return BARGE_OK;
}

static barge_status set_mode(uint32_t *field, const char *value, barge_error *err)
{
    size_t digits = strspn(value, "01234567");
    unsigned long mode = strtoul(value, NULL, 8);
    if (value[digits] || mode > 0777 || (mode & 0600) != 0600)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%s is not an octal mode that lets the owner in, such as 0600 or 0660",
                       bg_quote(value).text);
    *field = (uint32_t)mode;
    return BARGE_OK;
}

static barge_status set_descriptor(int *field, const char *value, barge_error *err)
{
    uint64_t number;
    BG_TRY(bg_count_parse(value, &number, err));
    if (number > INT_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is too large", bg_quote(value).text);
    *field = (int)number;
    return BARGE_OK;
}

static bool holds_text(const bg_setting *setting)
{
    return setting->kind == BG_SETTING_NAME || setting->kind == BG_SETTING_TEXT ||
           setting->kind == BG_SETTING_PATH || setting->kind == BG_SETTING_ADDRESS;
}

void bg_setting_clear(const bg_setting *setting, bg_settings *settings)
{
    void *field = (char *)settings + setting->offset;
    if (holds_text(setting)) {
        free(*(char **)field);
        *(char **)field = NULL;
    } else if (setting->kind == BG_SETTING_PEERS) {
        for (size_t i = 0; i < settings->num_peers; i++) {
            free(settings->peers[i].name);
            free(settings->peers[i].address);
        }
        free(settings->peers);
        settings->peers = NULL;
        settings->num_peers = 0;
    } else if (setting->kind == BG_SETTING_PORTS) {
        settings->ucx_port_low = settings->ucx_port_high = 0;
    } else if (setting->kind == BG_SETTING_SIZE) {
        *(uint64_t *)field = 0;
    } else if (setting->kind == BG_SETTING_TIME) {
        *(bg_time *)field = BG_NEVER;
    } else if (setting->kind == BG_SETTING_DESCRIPTOR) {
        *(int *)field = -1;
    }
}

/* "auto" leaves text NULL and "none" leaves it "". Returns whether `value` was such a word. */
static bool set_to_nothing(const bg_setting *setting, const char *value, bg_settings *settings)
{
    int word = choice_index("auto|none", *value ? value : "none");
    bool is_none = word == 1;
    bool allowed = word == choice_index("auto|none", setting->fallback) ||
                   (is_none && *value && setting->may_be_none);
    if (word < 0 || !allowed || setting->kind == BG_SETTING_CHOICE)
        return false;
    bg_setting_clear(setting, settings);
    if (is_none && holds_text(setting))
        replace_text((char **)((char *)settings + setting->offset), "");
    return true;
}

barge_status bg_setting_set(const bg_setting *setting, const char *text, const char *folder,
                            bg_settings *settings, barge_error *err)
{
    BG_SCOPED(bg_free_at) char *scratch = bg_duplicate_text(text);
    /* A name or a path may start or end with a space, but around a number one means nothing. */
    bool is_literal = setting->kind == BG_SETTING_NAME || setting->kind == BG_SETTING_PATH;
    char *value = is_literal ? scratch : bg_trim(scratch);
    void *field = (char *)settings + setting->offset;
    bg_address address;
    if (set_to_nothing(setting, value, settings))
        return BARGE_OK;
    if (!*value)
        return bg_fail(err, BARGE_INVALID_INPUT, "the value is missing");
    switch (setting->kind) {
    case BG_SETTING_NAME:
        BG_TRY(check_name(value, err));
        break;
    case BG_SETTING_ADDRESS:
        BG_TRY(bg_address_parse(value, &address, err));
        break;
    case BG_SETTING_TEXT:
        break;
    case BG_SETTING_PATH:
        return set_path(field, value, folder, err);
    case BG_SETTING_PEERS:
        return add_peers(settings, value, err);
    case BG_SETTING_PORTS:
        return set_ports(settings, value, err);
    case BG_SETTING_SWITCH:
        return set_switch(field, value, err);
    case BG_SETTING_CHOICE:
        return set_choice(setting, field, value, err);
    case BG_SETTING_SIZE:
    case BG_SETTING_TIME:
    case BG_SETTING_COUNT:
        return set_number(setting, field, value, err);
    case BG_SETTING_MODE:
        return set_mode(field, value, err);
    case BG_SETTING_DESCRIPTOR:
        return set_descriptor(field, value, err);
    }
    replace_text(field, value);
    return BARGE_OK;
}

static bool is_auto_time(const bg_setting *setting, const void *field)
{
    return setting->kind == BG_SETTING_TIME && *(const bg_time *)field == BG_NEVER;
}

static void put_choice(const char *choices, int index, bg_writer *out)
{
    while (index-- > 0)
        choices = strchr(choices, '|') + 1;
    bg_put_format(out, "%.*s", (int)strcspn(choices, "|"), choices);
}

void bg_setting_put(const bg_setting *setting, const bg_settings *settings, bg_writer *out)
{
    const void *field = (const char *)settings + setting->offset;
    size_t start = out->size;
    switch (setting->kind) {
    case BG_SETTING_NAME:
    case BG_SETTING_TEXT:
    case BG_SETTING_PATH:
    case BG_SETTING_ADDRESS: {
        const char *text = *(char *const *)field;
        if (text && (*text || setting->may_be_none))
            bg_put_format(out, "%s", *text ? text : "none");
        break;
    }
    case BG_SETTING_PEERS:
        for (size_t i = 0; i < settings->num_peers; i++)
            bg_put_format(out, "%s%s=%s", i ? ", " : "", settings->peers[i].name,
                          settings->peers[i].address);
        break;
    case BG_SETTING_PORTS:
        if (settings->ucx_port_low)
            bg_put_format(out, "%u-%u", settings->ucx_port_low, settings->ucx_port_high);
        break;
    case BG_SETTING_SWITCH:
        put_choice("no|yes", *(const bool *)field, out);
        break;
    case BG_SETTING_CHOICE:
        put_choice(setting->choices, *(const int *)field, out);
        break;
    case BG_SETTING_SIZE:
    case BG_SETTING_TIME:
    case BG_SETTING_COUNT:
        if (*(const uint64_t *)field >= setting->least && !is_auto_time(setting, field))
            bg_put_format(out, "%s", number_text(setting, *(const uint64_t *)field).text);
        break;
    case BG_SETTING_MODE:
        bg_put_format(out, "%04o", *(const uint32_t *)field);
        break;
    case BG_SETTING_DESCRIPTOR:
        if (*(const int *)field >= 0)
            bg_put_format(out, "%d", *(const int *)field);
        break;
    }
    if (out->size == start)
        bg_put_format(out, "%s", setting->fallback);
}
