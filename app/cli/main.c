#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/help.h"

static int generate(const char *kind)
{
    static const struct {
        const char *kind;
        void (*print)(void);
    } printers[] = {{"man", manual_print},
                    {"bash", completions_print_bash},
                    {"zsh", completions_print_zsh},
                    {"fish", completions_print_fish}};
    for (size_t i = 0; i < COUNT_OF(printers); i++) {
        if (!strcmp(kind, printers[i].kind)) {
            printers[i].print();
            return EXIT_DONE;
        }
    }
    return args_usage_error("", "--generate takes " HELP_GENERATED ", not '%s'", kind);
}

static int run_command(const cli_command *command, int argc, char **argv)
{
    cli_args args;
    switch (args_parse(command, argc, argv, &args)) {
    case ARGS_RUN:
        return command->run(&args);
    case ARGS_HELP:
        help_print_command(command);
        return EXIT_DONE;
    default:
        return EXIT_USAGE;
    }
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }
    if (argc > 2 && !strcmp(argv[1], "help"))
        return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL});
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        help_print_overview(stdout);
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--version")) {
        version_print(argc > 2 && !strcmp(argv[2], "--json"));
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--generate"))
        return generate(argc > 2 ? argv[2] : "");
    if (!strncmp(argv[1], "--generate=", strlen("--generate=")))
        return generate(argv[1] + strlen("--generate="));
    if (argv[1][0] == '-')
        return args_usage_error(
            "", "'%s' is not --help, --version or --generate; other options follow their command",
            argv[1]);
    for (size_t i = 0; commands[i]; i++)
        if (!strcmp(argv[1], commands[i]->name))
            return run_command(commands[i], argc - 1, argv + 1);
    return args_usage_error("", "there is no command '%s'", argv[1]);
}

/* A file of ours would otherwise take a closed stream's number. Using the stream still fails. */
static void occupy_closed_streams(void)
{
    for (int stream = 0; stream < 3; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == 0 ? O_WRONLY : O_RDONLY);
}

/* A model of several hundred shards, with mirrors, passes the usual soft limit of 1,024. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int argc, char **argv)
{
    occupy_closed_streams();
    allow_many_files();
    signal(SIGXFSZ, SIG_IGN); /* so that a write past `ulimit -f` fails as any other does */
    const int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    fprintf(stderr, "weir: cannot write to standard output: %s\n", strerror(errno));
    return EXIT_FAILED;
}
