#include "cli/options.h"

#include <stdio.h>

static const char exit_statuses[] = "Exit status: 0 done, 1 failed, 2 wrong call.";

static void print_synopsis(const cli_command *command)
{
    printf("barge %s%s%s [OPTION]...", command->name, *command->operand ? " " : "",
           command->operand);
}

static int print_flag(const cli_option *option)
{
    return (option->letter ? printf("-%c, ", option->letter) : 0) +
           printf("--%s%s%s", option->name, *option->value_name ? " " : "", option->value_name);
}

static void print_commands(void)
{
    puts("Usage: barge COMMAND [OPTION]...\n\nMoves tables through the barged of this node.\n");
    for (const cli_command *each = cli_commands; each < cli_commands + cli_num_commands; each++)
        printf("  %-6s %-7s %s\n", each->name, each->operand, each->summary);
    printf("\n`barge COMMAND --help` lists a command's options.\n%s\n", exit_statuses);
}

void cli_print_help(const cli_command *command)
{
    if (!command) {
        print_commands();
        return;
    }
    printf("Usage: ");
    print_synopsis(command);
    printf("\n\n%s\n\n", command->summary);
    for (const cli_option *each = cli_options; each < cli_options + cli_num_options; each++) {
        if (!cli_takes(command, each))
            continue;
        printf("  ");
        int width = print_flag(each);
        printf("%*s%s\n", 20 - width, "", each->help);
    }
    if (command->is_for_python)
        printf("\nThe Python package handles Parquet, Arrow, CSV, JSON Lines and .npy files.\n"
               "`python -m barge.files %s --help` lists their options, which work here too.\n",
               command->name);
}

void cli_print_manual(void)
{
    puts(".TH BARGE 1 \"\" \"Barge " BARGE_VERSION "\"\n"
         ".SH NAME\nbarge \\- send, receive and inspect tables\n"
         ".SH SYNOPSIS\n.B barge\nCOMMAND [OPTION]...\n.SH COMMANDS");
    for (const cli_command *each = cli_commands; each < cli_commands + cli_num_commands; each++) {
        printf(".TP\n.B ");
        print_synopsis(each);
        printf("\n%s\n.br\nOptions:", each->summary);
        for (size_t i = 0; i < cli_num_options; i++)
            if (cli_takes(each, &cli_options[i]))
                printf(" \\-\\-%s", cli_options[i].name);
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

void cli_print_completion(void)
{
    puts("# Completion for barge and barged in bash.\n_barge() {\n    local words=\n"
         "    case $COMP_CWORD,${COMP_WORDS[1]},$2 in");
    printf("    1,*) words='");
    for (size_t i = 0; i < cli_num_commands; i++)
        printf("%s ", cli_commands[i].name);
    puts("--help --version' ;;");
    for (const cli_command *each = cli_commands; each < cli_commands + cli_num_commands; each++) {
        printf("    *,%s,-*) words='", each->name);
        for (size_t i = 0; i < cli_num_options; i++)
            if (cli_takes(each, &cli_options[i]))
                printf("--%s ", cli_options[i].name);
        puts("' ;;");
    }
    puts("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "_barged() {\n    COMPREPLY=()\n    [[ $2 != -* ]] ||\n"
         "        mapfile -t COMPREPLY < <(compgen -W \"$(\"$1\" --help=flags)\" -- \"$2\")\n}\n"
         "complete -o default -F _barge barge\ncomplete -o default -F _barged barged");
}
