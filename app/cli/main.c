#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/size.h"
#include "cli/commands.h"

static const cli_command *const commands[] = {
    &command_run,   &command_chat,     &command_serve, &command_pull,
    &command_list,  &command_plan,     &command_check, &command_score,
    &command_bench, &command_tokenize, &command_cache,
};

static void print_overview(FILE *stream)
{
    fputs("Weir runs language models, larger than memory too, from the files as they are.\n\n"
          "Usage: weir COMMAND [ARGUMENTS]\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nTry:  weir run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\"\n"
          "`weir COMMAND --help` lists a command's options.\n",
          stream);
}

static int run_command(const cli_command *command, int argc, char **argv)
{
    cli_args args;
    switch (args_parse(command, argc, argv, &args)) {
    case ARGS_RUN:
        return command->run(&args);
    case ARGS_HELP:
        args_print_help(command, stdout);
        return EXIT_DONE;
    default:
        return EXIT_USAGE;
    }
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (argc > 2 && !strcmp(argv[1], "help"))
        return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL});
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("weir %s\n", weir_version());
        return EXIT_DONE;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[1], commands[i]->name))
            return run_command(commands[i], argc - 1, argv + 1);
    return args_usage_error("", "there is no command '%s'", argv[1]);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* so that a write past `ulimit -f` fails as any other does */
    const int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    fprintf(stderr, "weir: cannot write to standard output: %s\n", strerror(errno));
    return EXIT_FAILED;
}
