/* The table of settings, shared by the files that read and describe them. Any thread. */
#ifndef BG_SETTINGS_TABLE_H
#define BG_SETTINGS_TABLE_H

#include "base/text.h"
#include "settings/settings.h"

typedef enum bg_setting_kind {
    BG_SETTING_NAME,
    BG_SETTING_TEXT,
    BG_SETTING_PATH,
    BG_SETTING_ADDRESS,
    BG_SETTING_PEERS,
    BG_SETTING_PORTS,
    BG_SETTING_SWITCH,
    BG_SETTING_CHOICE,
    BG_SETTING_SIZE,
    BG_SETTING_TIME,
    BG_SETTING_COUNT,
    BG_SETTING_MODE,
    BG_SETTING_DESCRIPTOR,
} bg_setting_kind;

typedef struct bg_setting {
    const char *name;
    bg_setting_kind kind;
    size_t offset; /* of its field in bg_settings */
    /* As a user would write it. "auto" leaves the field empty, to be worked out after loading. A
     * setting whose default is "auto" or "none" accepts that word. */
    const char *fallback;
    const char *help;
    const char *choices; /* "auto|daemon|client", in the order of the field's enum */
    uint64_t least;
    bool may_be_none;
    bool reloads; /* on SIGHUP */
    const char *section; /* set on the first setting of each */
} bg_setting;

extern const bg_setting bg_setting_table[];
extern const size_t bg_num_settings;

/* The setting that `name` spells, or else NULL; either way `nearest` gets the closest name. */
const bg_setting *bg_setting_find(const char *name, bg_nearest *nearest);

/* Sets a field from text. A relative path starts at `folder`, unless that is NULL. */
barge_status bg_setting_set(const bg_setting *setting, const char *text, const char *folder,
                            bg_settings *settings, barge_error *err);
/* Appends a field's value, as bg_setting_set reads it. That is never empty. */
void bg_setting_put(const bg_setting *setting, const bg_settings *settings, bg_writer *out);
/* Frees what a field owns. */
void bg_setting_clear(const bg_setting *setting, bg_settings *settings);

/* Cuts the blanks (see bg_blank_span) from both ends of `text`, in place. */
char *bg_trim(char *text);

/* Lays a file's content over `settings`. `path` is for messages and relative paths. */
barge_status bg_settings_parse(bg_bytes content, const char *path, bg_settings *settings,
                               barge_error *err);
barge_status bg_settings_read_file(const char *path, bg_settings *settings, barge_error *err);

/* Appends every setting as a line of a file. */
void bg_settings_put(const bg_settings *settings, bg_writer *out);

#endif
