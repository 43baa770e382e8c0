/* What barged prints in place of running: help, the reference, the manual page, a check. */
#include "settings/table.h"

#include "base/checked.h"
#include "net/ucx/probe.h"
#include "settings/load.h"

#include <stdio.h>

#define WIDTH 80

static const char summary[] =
    "Runs in the foreground, holds this node's tables and moves them to and from other nodes. It "
    "needs no setting on one machine. A setting is a line NAME = VALUE in the file, a variable "
    "BARGE_NAME, or a flag. Flags override variables, which override the file.";

static const struct {
    const char *flag, *help;
} options[] = {
    {.flag = "--config FILE", .help = "Reads settings from FILE. The default is $BARGE_CONFIG."},
    {.flag = "--check",
     .help = "Prints the settings that would apply, or the first error, and exits."},
    {.flag = "--help", .help = "Prints this list."},
    {.flag = "--version", .help = "Prints the version."},
};

static const char *value_name(const bg_setting *setting)
{
    static const char *const names[] = {[BG_SETTING_NAME] = "NAME",
                                        [BG_SETTING_TEXT] = "TEXT",
                                        [BG_SETTING_PATH] = "PATH",
                                        [BG_SETTING_ADDRESS] = "HOST:PORT",
                                        [BG_SETTING_PEERS] = "NAME=HOST:PORT",
                                        [BG_SETTING_PORTS] = "LOW-HIGH",
                                        [BG_SETTING_SWITCH] = "yes|no",
                                        [BG_SETTING_SIZE] = "SIZE",
                                        [BG_SETTING_TIME] = "TIME",
                                        [BG_SETTING_COUNT] = "NUMBER",
                                        [BG_SETTING_MODE] = "MODE",
                                        [BG_SETTING_DESCRIPTOR] = "FD"};
    return setting->choices ? setting->choices : names[setting->kind];
}

static const char *reload_note(const bg_setting *setting)
{
    return setting->reloads ? " SIGHUP reloads it." : "";
}

static void print_wrapped(int indent, const char *text)
{
    while (*text) {
        int size = (int)strlen(text);
        if (size > WIDTH - indent)
            for (size = WIDTH - indent; text[size] != ' ';)
                size--;
        printf("%*s%.*s\n", indent, "", size, text);
        text += size + (text[size] == ' ');
    }
}

static void print_help(void)
{
    puts("Usage: barged [--config FILE] [--SETTING VALUE]...\n");
    print_wrapped(0, summary);
    puts("");
    for (size_t i = 0; i < BG_COUNT_OF(options); i++) {
        printf("  %s\n", options[i].flag);
        print_wrapped(6, options[i].help);
    }
    for (const bg_setting *each = bg_setting_table; each < bg_setting_table + bg_num_settings;
         each++) {
        if (each->section)
            printf("\n%s:\n", each->section);
        printf("  --%s %s (default: %s)\n", each->name, value_name(each), each->fallback);
        print_wrapped(6, each->help);
    }
}

static void print_markdown(void)
{
    for (const bg_setting *each = bg_setting_table; each < bg_setting_table + bg_num_settings;
         each++) {
        if (each->section)
            printf("\n## %s\n\n| Setting | Value | Default | Meaning |\n|---|---|---|---|\n",
                   each->section);
        printf("| `%s` | `", each->name);
        for (const char *at = value_name(each); *at; at++)
            printf(*at == '|' ? "`, `" : "%c", *at);
        printf("` | `%s` | %s%s |\n", each->fallback, each->help, reload_note(each));
    }
}

static void print_manual(void)
{
    printf(".TH BARGED 8 \"\" \"Barge " BARGE_VERSION "\"\n"
           ".SH NAME\nbarged \\- the daemon that moves tables between GPUs\n"
           ".SH SYNOPSIS\n.B barged\n[\\-\\-config FILE] [\\-\\-SETTING VALUE]...\n"
           ".SH DESCRIPTION\n%s\n.SH OPTIONS\n",
           summary);
    for (size_t i = 0; i < BG_COUNT_OF(options); i++)
        printf(".TP\n.B %s\n%s\n", options[i].flag, options[i].help);
    puts(".SH SETTINGS");
    for (const bg_setting *each = bg_setting_table; each < bg_setting_table + bg_num_settings;
         each++) {
        if (each->section)
            printf(".SS %s\n", each->section);
        printf(".TP\n\\fB%s\\fR = %s (default: %s)\n%s%s\n", each->name, value_name(each),
               each->fallback, each->help, reload_note(each));
    }
    puts(".SH SIGNALS\nSIGTERM drains the daemon and stops it. SIGHUP reloads the peers, the keys "
         "and the log level.\n.SH SEE ALSO\n.BR barge (1)");
}

static void print_flags(void)
{
    puts("--config\n--check\n--help\n--version");
    for (size_t i = 0; i < bg_num_settings; i++)
        printf("--%s\n", bg_setting_table[i].name);
}

static void print_version(void)
{
    puts("barged " BARGE_VERSION);
}

static void print_ucx_facts(void)
{
    bg_ucx_facts ucx;
    barge_error err;
    if (bg_ucx_probe(&ucx, &err) != BARGE_OK)
        puts(err.message);
    else
        printf(BG_UCX_FACTS_MARK "%s %d %d %d %d %s %d\n", ucx.version, ucx.has_cuda,
               ucx.has_cuda_ipc, ucx.has_rdma, ucx.has_peermem, ucx.transports, ucx.has_dma_buf);
}

/* Settings that do not load are left to the caller, which reports them as at any start. */
static bool print_check(int argc, char **argv)
{
    bg_settings settings;
    if (bg_settings_load(argc, argv, &settings, NULL) != BARGE_OK)
        return false;
    BG_SCOPED(bg_writer_free) bg_writer text = {0};
    bg_settings_put(&settings, &text);
    fwrite(text.data, 1, text.size, stdout);
    bg_settings_free(&settings);
    return true;
}

bool bg_settings_answer_query(int argc, char **argv)
{
    static const struct {
        const char *flag;
        void (*print)(void);
    } queries[] = {{.flag = "--help", .print = print_help},
                   {.flag = "-h", .print = print_help},
                   {.flag = "--version", .print = print_version},
                   {.flag = "--help=markdown", .print = print_markdown},
                   {.flag = "--help=man", .print = print_manual},
                   {.flag = "--help=flags", .print = print_flags},
                   {.flag = "--probe-ucx", .print = print_ucx_facts}};
    bool wants_check = false;
    for (int i = 1; i < argc; i++) {
        wants_check |= strcmp(argv[i], "--check") == 0;
        for (size_t query = 0; query < BG_COUNT_OF(queries); query++)
            if (strcmp(argv[i], queries[query].flag) == 0) {
                queries[query].print();
                return true;
            }
    }
    return wants_check && print_check(argc, argv);
}
