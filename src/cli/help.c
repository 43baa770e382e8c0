#include "cli/options.h"

#include <stdio.h>
#include <string.h>

#define FLAG_WIDTH 22

static const char exit_statuses[] = "Exit status: 0 done, 1 failed, 2 wrong call.";

static const char *operand_of(const cli_command *command)
{
    return command->operand ? command->operand : "";
}

static void print_synopsis(const cli_command *command)
{
    printf("barge %s%s%s [OPTION]...", command->name, command->operand ? " " : "",
           operand_of(command));
}

/* Prints the name of each option of the command, after `prefix`. */
static void print_option_names(const cli_command *command, const char *prefix)
{
    for (size_t i = 0; i < cli_num_options; i++)
        if (cli_takes(command, &cli_options[i]))
            printf(" %s%s", prefix, cli_options[i].name);
}

static int print_flag(const cli_option *option)
{
    return (option->letter ? printf("-%c, ", option->letter) : 0) + printf("--%s", option->name) +
           (option->value_name ? printf(" %s", option->value_name) : 0);
}

static void print_commands(const cli_command *const *commands)
{
    puts("Usage: barge COMMAND [OPTION]...\n\nMoves tables through the barged of this node.\n");
    for (const cli_command *const *each = commands; *each; each++)
        printf("  %-6s %-7s %s\n", (*each)->name, operand_of(*each), (*each)->summary);
    printf("\n`barge COMMAND --help` lists a command's options.\n%s\n", exit_statuses);
}

void cli_print_help(const cli_call *call)
{
    const cli_command *command = call->command;
    if (!command) {
        print_commands(call->commands);
        return;
    }
    printf("Usage: ");
    print_synopsis(command);
    printf("\n\n%s\n\n", command->summary);
    const char *formats = NULL;
    for (const cli_option *each = cli_options; each < cli_options + cli_num_options; each++) {
        if (!cli_takes(command, each))
            continue;
        if (each->formats && (!formats || strcmp(formats, each->formats) != 0))
            printf("\nFor the formats %s:\n", each->formats);
        formats = each->formats;
        printf("  ");
        int width = print_flag(each);
        printf("%*s %s\n", width < FLAG_WIDTH ? FLAG_WIDTH - width : 0, "", each->help);
    }
}

void cli_print_manual(const cli_command *const *commands)
{
    puts(".TH BARGE 1 \"\" \"Barge " BARGE_VERSION "\"\n"
         ".SH NAME\nbarge \\- send, receive and inspect tables\n"
         ".SH SYNOPSIS\n.B barge\nCOMMAND [OPTION]...\n.SH COMMANDS");
    for (const cli_command *const *each = commands; *each; each++) {
        printf(".TP\n.B ");
        print_synopsis(*each);
        printf("\n%s\n.br\nOptions:", (*each)->summary);
        print_option_names(*each, "\\-\\-");
        puts("");
    }
    puts(".SH OPTIONS");
    for (size_t i = 0; i < cli_num_options; i++) {
        printf(".TP\n.B ");
        print_flag(&cli_options[i]);
        printf("\n%s\n", cli_options[i].help);
    }
    printf(".SH ENVIRONMENT\n.TP\n.B BARGE_SOCKET\nThe daemon's socket.\n.TP\n.B BARGE_PYTHON\n"
           "The Python that handles files other than .barge.\n"
           ".SH EXIT STATUS\n%s\n.SH SEE ALSO\n.BR barged (8)\n",
           exit_statuses);
}

void cli_print_completion(const cli_command *const *commands)
{
    puts("# Completion for barge and barged in bash.\n_barge() {\n    local words=\n"
         "    case $COMP_CWORD,${COMP_WORDS[1]},$2 in");
    printf("    1,*) words='");
    for (const cli_command *const *each = commands; *each; each++)
        printf("%s ", (*each)->name);
    puts("--help --version' ;;");
    for (const cli_command *const *each = commands; *each; each++) {
        printf("    *,%s,-*) words='", (*each)->name);
        print_option_names(*each, "--");
        puts("' ;;");
    }
    puts("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "_barged() {\n    COMPREPLY=()\n    [[ $2 != -* ]] ||\n"
         "        mapfile -t COMPREPLY < <(compgen -W \"$(\"$1\" --help=flags)\" -- \"$2\")\n}\n"
         "complete -o default -F _barge barge\ncomplete -o default -F _barged barged");
}
