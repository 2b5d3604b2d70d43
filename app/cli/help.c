#include "cli/help.h"

#include "cli/commands.h"
#include "cli/options.h"

void help_print_overview(FILE *stream)
{
    fputs("Weir " HELP_SUMMARY ".\n\nUsage: weir COMMAND [ARGUMENTS]\n\nCommands:\n", stream);
    for (size_t i = 0; commands[i]; i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nOptions:\n"
          "  --version                     " HELP_VERSION "\n"
          "  --generate " HELP_GENERATED "  " HELP_GENERATE "\n"
          "\nTry:  weir run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\"\n"
          "`weir COMMAND --help` lists a command's options.\n",
          stream);
}

const char *help_operands(const cli_command *command)
{
    static const char *const operands[] = {"", " MODEL", " MODEL [PROMPT]"};
    return operands[command->operands];
}

void help_print_command(const cli_command *command)
{
    enum { HELP_COLUMN = 26 };
    printf("Usage: weir %s%s [OPTIONS]\n\n%s", command->name, help_operands(command),
           command->details);
    if (command->groups & GROUP_LOAD)
        puts(HELP_MODEL);
    puts("\nOptions:");
    for (const option_row *row = NULL; (row = option_next(command->groups, row));) {
        int width = row->letter ? printf("  -%c, ", row->letter) : printf("  ");
        width += printf("--%s %s", row->name, row->value ? row->value : "");
        if (width >= HELP_COLUMN) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s\n", HELP_COLUMN - width, "", row->help);
    }
}
