/* weir(1), in the man macros of roff. */
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/options.h"

#include "base/size.h"

/* Several commands take each of these groups, so the manual lists it once. */
static const struct {
    unsigned group;
    const char *title;
} shared[] = {{GROUP_LOAD, "LOADING OPTIONS"}, {GROUP_SAMPLING, "SAMPLING OPTIONS"}};

typedef struct {
    const char *term, *text;
} definition;

static const definition own_options[] = {
    {"-h, --help", "list the commands; after a command, list its options"},
    {"--version", HELP_VERSION},
    {"--generate " HELP_GENERATED, HELP_GENERATE},
    {0},
};
static const definition statuses[] = {{"0", "done"}, {"1", "failed"}, {"2", "wrong usage"}, {0}};
static const definition variables[] = {
    {"HF_TOKEN", "an access token for the hub"},
    {"HF_HOME, HF_HUB_CACHE", "where downloads go (default: ~/.cache/huggingface/hub)"},
    {"HF_ENDPOINT", "another hub's URL"},
    {"HF_HUB_OFFLINE", "1 uses only what has been downloaded"},
    {"WEIR_API_KEY", "the default of serve's --api-key"},
    {"XDG_CACHE_HOME", "takes the place of ~/.cache"},
    {0},
};

static void print_text(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (*at == '.' && (at == text || at[-1] == '\n'))
            fputs("\\&", stdout);
        if (*at == '-')
            fputs("\\-", stdout);
        else if (*at == '\\')
            fputs("\\e", stdout);
        else if (*at == '\'')
            fputs("\\(aq", stdout);
        else if (*at == '~')
            fputs("\\(ti", stdout);
        else
            putchar(*at);
    }
}

static void print_line(const char *text)
{
    print_text(text);
    putchar('\n');
}

static void print_definitions(const char *title, const definition *list)
{
    printf(".SH %s\n", title);
    for (; list->term; list++) {
        fputs(".TP\n.B ", stdout);
        print_line(list->term);
        print_line(list->text);
    }
}

static void print_options(unsigned groups)
{
    for (const option_row *row = NULL; (row = option_next(groups, row));) {
        fputs(".TP\n\\fB", stdout);
        if (row->letter)
            printf("\\-%c, ", row->letter);
        print_text("--");
        print_text(row->name);
        if (row->value) {
            fputs(" \\fI", stdout);
            print_text(row->value);
        }
        puts("\\fR");
        print_line(row->help);
    }
}

static void print_command(const cli_command *command)
{
    printf(".SS weir %s%s\n", command->name, help_operands(command));
    print_text(command->details);
    unsigned own_groups = command->groups;
    for (size_t i = 0; i < COUNT_OF(shared); i++) {
        if (command->groups & shared[i].group)
            printf(".br\nTakes the %s.\n", shared[i].title);
        own_groups &= ~shared[i].group;
    }
    print_options(own_groups);
}

void manual_print(void)
{
    printf(".TH WEIR 1 \"\" \"weir %s\" \"User Commands\"\n", weir_version());
    puts(".nh\n.ad l\n"
         ".SH NAME\nweir \\- " HELP_SUMMARY "\n"
         ".SH SYNOPSIS\n.B weir\n.I COMMAND\n.RI [ ARGUMENTS ]\n"
         ".SH DESCRIPTION\n"
         "Weir opens safetensors and GGUF files in place, keeps a model's dense part resident,\n"
         "and streams its routed experts from disk under a memory ceiling.\n"
         ".PP\n" HELP_MODEL "\n"
         "Results go to standard output, and progress and statistics to standard error.");
    print_definitions("OPTIONS", own_options);
    puts(".SH COMMANDS");
    for (size_t i = 0; commands[i]; i++)
        print_command(commands[i]);
    for (size_t i = 0; i < COUNT_OF(shared); i++) {
        printf(".SH %s\n", shared[i].title);
        print_options(shared[i].group);
    }
    print_definitions("EXIT STATUS", statuses);
    print_definitions("ENVIRONMENT", variables);
    puts(".SH EXAMPLES\n.EX");
    print_line("weir chat HuggingFaceTB/SmolLM2-360M-Instruct\n"
               "weir run model.gguf \"Why is the sky blue?\" --memory 12G\n"
               "weir serve model.gguf");
    puts(".EE\n.SH SEE ALSO\n"
         "The full manual starts at share/doc/weir/README.md, under the installation's prefix.");
}
