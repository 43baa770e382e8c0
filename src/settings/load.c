/* Lays the file, the environment and the flags over the defaults. */
#include "settings/load.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "base/memory.h"
#include "base/paths.h"
#include "settings/table.h"

#include <inttypes.h>
#include <libgen.h>
#include <unistd.h>
#include <uv.h>

#define VARIABLE_PREFIX "BARGE_"
#define IDLE_RELEASE (10 * BG_SECOND)
#define STAY_WARM (600 * BG_SECOND)

void bg_settings_init(bg_settings *settings)
{
    *settings = (bg_settings){0};
    for (size_t i = 0; i < bg_num_settings; i++) {
        const bg_setting *setting = &bg_setting_table[i];
        BG_ASSERT(bg_setting_set(setting, setting->fallback, NULL, settings, NULL) == BARGE_OK);
    }
}

void bg_settings_free(bg_settings *settings)
{
    for (size_t i = 0; i < bg_num_settings; i++)
        bg_setting_clear(&bg_setting_table[i], settings);
    free(settings->config_file);
    settings->config_file = NULL;
}

/* Clients and tests have BARGE_* variables of their own, so an unknown one is no error. */
static barge_status read_variable(const char *name, char *value, bg_settings *settings,
                                  barge_error *err)
{
    bg_nearest nearest;
    const bg_setting *setting = bg_setting_find(name + strlen(VARIABLE_PREFIX), &nearest);
    if (!setting && nearest.distance <= 1)
        bg_log(BG_LOG_WARN, "setting_unknown", "%s is ignored; did you mean %s?", name,
               nearest.name);
    barge_status status =
        setting ? bg_setting_set(setting, bg_trim(value), NULL, settings, err) : BARGE_OK;
    return status == BARGE_OK ? status : bg_explain(err, status, "%s", name);
}

static barge_status read_environment(bg_settings *settings, barge_error *err)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (strncmp(*entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 || !equals || !equals[1])
            continue;
        BG_SCOPED(bg_free_at) char *name = bg_duplicate(*entry, (size_t)(equals - *entry));
        BG_SCOPED(bg_free_at) char *value = bg_duplicate_text(equals + 1);
        BG_TRY(read_variable(name, value, settings, err));
    }
    return BARGE_OK;
}

/* `value` is NULL if the flag had none. */
static barge_status read_flag(const char *name, char *value, bg_settings *settings,
                              barge_error *err)
{
    bg_nearest nearest;
    const bg_setting *setting = bg_setting_find(name, &nearest);
    if (strcmp(name, "check") == 0 && !value)
        return BARGE_OK;
    if (!setting && strcmp(name, "config") != 0) {
        bg_nearest_offer(&nearest, "config");
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown setting %s; did you mean --%s?",
                       bg_quote(name).text, nearest.name);
    }
    if (!value && !(setting && setting->kind == BG_SETTING_SWITCH))
        return bg_fail(err, BARGE_INVALID_INPUT, "--%s needs a value", name);
    if (!setting) {
        free(settings->config_file);
        settings->config_file = bg_duplicate_text(value);
        return BARGE_OK;
    }
    barge_status status =
        bg_setting_set(setting, value ? bg_trim(value) : "yes", NULL, settings, err);
    return status == BARGE_OK ? status : bg_explain(err, status, "--%s", name);
}

static barge_status read_flags(int argc, char **argv, bg_settings *settings, barge_error *err)
{
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            return bg_fail(err, BARGE_INVALID_INPUT,
                           "unexpected argument %s; barged takes --config FILE and --SETTING VALUE",
                           bg_quote(argv[i]).text);
        bool is_pair = !strchr(argv[i], '=') && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0;
        const char *given = argv[i] + 2;
        BG_SCOPED(bg_free_at)
        char *flag = is_pair ? bg_format("%s=%s", given, argv[++i]) : bg_duplicate_text(given);
        char *value = flag, *name = strsep(&value, "=");
        BG_TRY(read_flag(name, value, settings, err));
    }
    return BARGE_OK;
}

/* The flags override the file, but --config is one of them. So they are read once to find the file,
 * and again after it. */
static barge_status find_config_file(int argc, char **argv, char **path, barge_error *err)
{
    BG_SCOPED(bg_settings_free) bg_settings scratch = {0};
    BG_TRY(read_flags(argc, argv, &scratch, err));
    const char *given = scratch.config_file ? scratch.config_file : getenv("BARGE_CONFIG");
    *path = bg_duplicate_text(given ? given : "");
    return BARGE_OK;
}

/* /tmp may be in memory, where spilling would free nothing, so this is in /var/tmp. It is named for
 * the socket: no two daemons share that, and a daemon that restarts finds its files again. */
static char *default_spill_dir(const char *socket)
{
    BG_SCOPED(bg_free_at) char *folder = socket[0] == '/' ? NULL : getcwd(NULL, 0);
    BG_SCOPED(bg_free_at)
    char *whole = folder ? bg_format("%s/%s", folder, socket) : bg_duplicate_text(socket);
    return bg_format("/var/tmp/barge-%u-%016" PRIx64, (unsigned)geteuid(),
                     bg_checksum(whole, strlen(whole)));
}

static uint64_t default_host_memory(void)
{
    uint64_t total = uv_get_total_memory(), limit = uv_get_constrained_memory();
    return bg_max((limit ? bg_min(total, limit) : total) / 4 / BG_MIB, 1) * BG_MIB;
}

static void work_out_defaults(bg_settings *settings)
{
    if (!settings->name) {
        char host[256] = "";
        gethostname(host, sizeof host - 1);
        settings->name = bg_duplicate_text(*host ? host : "localhost");
    }
    BG_SCOPED(bg_free_at) char *user_socket = bg_user_socket();
    if (!settings->socket)
        settings->socket = bg_duplicate_text(user_socket);
    settings->key_file_is_default = !settings->key_file;
    if (!settings->key_file)
        settings->key_file = bg_format("%s/key", dirname(user_socket));
    if (!settings->ucx_transports)
        settings->ucx_transports = bg_duplicate_text("");
    if (!settings->ucx_devices)
        settings->ucx_devices = bg_duplicate_text("");
    if (!settings->host_memory)
        settings->host_memory = default_host_memory();
    if (settings->stay_warm == BG_NEVER)
        settings->stay_warm = settings->idle_release == BG_NEVER ? STAY_WARM : 0;
    if (settings->idle_release == BG_NEVER)
        settings->idle_release = IDLE_RELEASE;
    settings->spill_dir_is_default = !settings->spill_dir;
    if (!settings->spill_dir)
        settings->spill_dir = default_spill_dir(settings->socket);
}

barge_status bg_settings_load(int argc, char **argv, bg_settings *settings, barge_error *err)
{
    BG_SCOPED(bg_settings_free) bg_settings loaded = {0};
    bg_settings_init(&loaded);
    BG_TRY(find_config_file(argc, argv, &loaded.config_file, err));
    if (*loaded.config_file)
        BG_TRY(bg_settings_read_file(loaded.config_file, &loaded, err));
    BG_TRY(read_environment(&loaded, err));
    BG_TRY(read_flags(argc, argv, &loaded, err));
    work_out_defaults(&loaded);
    *settings = loaded;
    loaded = (bg_settings){0};
    return BARGE_OK;
}
