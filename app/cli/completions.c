/* Each shell completes commands, options and their choices, and a MODEL as a path or as a name that
 * `weir list` prints in its third column. */
#include <string.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/options.h"

/* "a|b" as "a b". */
static void print_choices(const char *choices)
{
    for (; *choices; choices++)
        putchar(*choices == '|' ? ' ' : *choices);
}

/* For use between single quotes, with a backslash before each of the `special` characters. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_command_names(void)
{
    for (size_t i = 0; commands[i]; i++)
        printf("%s%s", i ? " " : "", commands[i]->name);
}

static void print_bash_command(const cli_command *command)
{
    printf("    %s)\n        case $previous in\n", command->name);
    for (const option_row *row = NULL; (row = option_next(command->groups, row));) {
        if (!row->value)
            continue;
        printf("        --%s", row->name);
        if (row->letter)
            printf(" | -%c", row->letter);
        fputs(option_takes_path(row) ? ") paths=1" : ")", stdout);
        if (row->kind == OPTION_CHOICE) {
            fputs(" words='", stdout);
            print_choices(row->value);
            putchar('\'');
        }
        puts(" ;;");
    }
    printf("        *) models=%s options='--help", command->operands == OPERANDS_NONE ? "" : "1");
    for (const option_row *row = NULL; (row = option_next(command->groups, row));)
        printf(" --%s", row->name);
    puts("' ;;\n        esac\n        ;;");
}

void completions_print_bash(void)
{
    fputs("_weir() {\n"
          "    local current=$2 previous=$3 command= words= options= paths= models=\n"
          "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}\n"
          "    case $command in\n"
          "    '' | help) options='--help --version --generate' words='",
          stdout);
    print_command_names();
    fputs("' ;;\n    --version) words=--json ;;\n    --generate) words='", stdout);
    print_choices(HELP_GENERATED);
    puts("' ;;");
    for (size_t i = 0; commands[i]; i++)
        print_bash_command(commands[i]);
    puts("    esac\n"
         "    if [[ $current == -* && $options ]]; then\n"
         "        words=$options\n"
         "    elif [[ $models ]]; then\n"
         "        paths=1 words=$(\"${1/#\\~/$HOME}\" list 2>/dev/null | awk '{ print $3 }')\n"
         "        # bash starts a new word at the colon of owner/name:QUANT.\n"
         "        local typed=${COMP_LINE:0:COMP_POINT}\n"
         "        typed=${typed##*[[:space:]]}\n"
         "        if [[ $typed == *:\"$current\" ]]; then\n"
         "            words=$(compgen -W '$words' -- \"$typed\" | cut -d: -f2-) paths=\n"
         "        fi\n"
         "    fi\n"
         "    mapfile -t COMPREPLY < <(\n"
         "        compgen -W '$words' -- \"$current\"\n"
         "        [[ $paths ]] && compgen -f -- \"$current\"\n"
         "    )\n"
         "    [[ -z $paths ]] || compopt -o filenames\n"
         "}\n"
         "complete -F _weir weir");
}

/* One spec of _arguments. */
static void print_zsh_option(const option_row *row, bool by_letter)
{
    printf(" \\\n            '%s", option_repeats(row) ? "*" : "");
    if (by_letter)
        printf("-%c%s[", row->letter, row->value ? "+" : "");
    else
        printf("--%s%s[", row->name, row->value ? "=" : "");
    print_quoted(row->help, "[]\\");
    putchar(']');
    if (row->kind == OPTION_CHOICE) {
        printf(":%s:(", row->name);
        print_choices(row->value);
        putchar(')');
    } else if (row->value) {
        printf(":%s:%s", row->value, option_takes_path(row) ? "_files" : " ");
    }
    putchar('\'');
}

static void print_zsh_command(const cli_command *command)
{
    printf("    %s)\n        _arguments -S '--help[list the options]'%s", command->name,
           command->operands != OPERANDS_NONE ? " '1:MODEL:_weir_models'" : "");
    for (const option_row *row = NULL; (row = option_next(command->groups, row));) {
        print_zsh_option(row, false);
        if (row->letter)
            print_zsh_option(row, true);
    }
    puts("\n        ;;");
}

void completions_print_zsh(void)
{
    puts("#compdef weir\n\n"
         "_weir_models() {\n"
         "    local -a names=($(${~program} list 2>/dev/null | awk '{ print $3 }'))\n"
         "    _alternative 'models:downloaded model:compadd -a names' 'files:file:_files'\n"
         "}\n\n"
         "_weir() {\n"
         "    local program=$words[1]\n"
         "    local -a summaries=(");
    for (size_t i = 0; commands[i]; i++) {
        printf("        '%s:", commands[i]->name);
        print_quoted(commands[i]->summary, "\\");
        puts("'");
    }
    fputs("    )\n"
          "    if ((CURRENT == 2)); then\n"
          "        _arguments '--help[list the commands]' \"--version[" HELP_VERSION "]\" \\\n"
          "            \"--generate[" HELP_GENERATE "]\" '1: :{_describe command summaries}'\n"
          "        return\n"
          "    fi\n"
          "    shift words\n"
          "    ((CURRENT--))\n"
          "    case $words[1] in\n"
          "    help) _describe command summaries ;;\n"
          "    --version) compadd -- --json ;;\n"
          "    --generate) compadd ",
          stdout);
    print_choices(HELP_GENERATED);
    puts(" ;;");
    for (size_t i = 0; commands[i]; i++)
        print_zsh_command(commands[i]);
    puts("    esac\n}\n\n_weir \"$@\"");
}

static void print_fish_description(const char *text)
{
    fputs(" -d '", stdout);
    print_quoted(text, "\\");
    puts("'");
}

static void print_fish_command(const cli_command *command)
{
    printf("complete -c weir -n '__weir_follows \"\" help' -a %s", command->name);
    print_fish_description(command->summary);
    if (command->operands != OPERANDS_NONE)
        printf("complete -c weir -n '__weir_follows %s' -F -a '(__weir_models)'\n", command->name);
    for (const option_row *row = NULL; (row = option_next(command->groups, row));) {
        printf("complete -c weir -n '__weir_follows %s' -l %s", command->name, row->name);
        if (row->letter)
            printf(" -s %c", row->letter);
        if (row->value)
            fputs(option_takes_path(row) ? " -r -F" : " -x", stdout);
        if (row->kind == OPTION_CHOICE) {
            fputs(" -a '", stdout);
            print_choices(row->value);
            putchar('\'');
        }
        print_fish_description(row->help);
    }
}

void completions_print_fish(void)
{
    fputs("function __weir_follows\n"
          "    set -l words (commandline -opc)\n"
          "    contains -- \"$words[2]\" $argv\n"
          "end\n\n"
          "function __weir_models\n"
          "    set -l program (string replace -r '^~' $HOME (commandline -opc)[1])\n"
          "    command -q $program; and $program list 2>/dev/null | awk '{ print $3 }'\n"
          "end\n\n"
          "complete -c weir -f -l help -d 'list the commands, or the options of one'\n"
          "complete -c weir -f\n"
          "complete -c weir -n '__weir_follows \"\"' -l version -d \"" HELP_VERSION "\"\n"
          "complete -c weir -n '__weir_follows --version' -l json\n"
          "complete -c weir -n '__weir_follows \"\" --generate' -l generate -d \"" HELP_GENERATE
          "\" -x -a '",
          stdout);
    print_choices(HELP_GENERATED);
    puts("'");
    for (size_t i = 0; commands[i]; i++)
        print_fish_command(commands[i]);
}
