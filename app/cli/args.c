#include "cli/args.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/options.h"
#include "hub/settings.h"

/* getopt_long returns this plus the option's place in its command. */
enum { FIRST_LONG_CODE = 256 };

int args_usage_error(const char *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("weir: ", stderr);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "; see `weir %s%s--help`\n", command, *command ? " " : "");
    va_end(arguments);
    return EXIT_USAGE;
}

static bool is_choice(const char *choices, const char *value)
{
    for (const char *at = choices; *at; at += *at == '|') {
        const size_t length = strcspn(at, "|");
        if (length == strlen(value) && strncmp(at, value, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static bool store_value(const option_row *row, const char *value, cli_args *args)
{
    void *field = (char *)args + row->field;
    char *end = NULL;
    errno = 0;
    switch (row->kind) {
    case OPTION_FLAG:
        *(bool *)field = true;
        return true;
    case OPTION_TEXT:
    case OPTION_PATH:
    case OPTION_CHOICE:
        *(const char **)field = value;
        return row->kind != OPTION_CHOICE || is_choice(row->value, value);
    case OPTION_TEXTS:
    case OPTION_PATHS: {
        args_list *list = field;
        if (list->count == ARGS_MAX_REPEATS || !*value)
            return false;
        list->items[list->count++] = value;
        return true;
    }
    case OPTION_SIZE:
        return size_parse(value, field) && (double)*(uint64_t *)field >= row->min;
    case OPTION_SEED:
        args->has_seed = true;
        *(uint64_t *)field = strtoull(value, &end, 10);
        return end != value && !*end && !errno && !strchr(value, '-');
    default: {
        const double number =
            row->kind == OPTION_COUNT ? (double)strtoll(value, &end, 10) : strtod(value, &end);
        if (end == value || *end || !(number >= row->min && number <= row->max))
            return false;
        if (row->kind == OPTION_COUNT)
            *(int32_t *)field = (int32_t)number;
        else
            *(float *)field = (float)number;
        return true;
    }
    }
}

static void report_value(const char *command, const option_row *row, const char *value)
{
    char wanted[96];
    if (row->kind == OPTION_COUNT || row->kind == OPTION_REAL)
        snprintf(wanted, sizeof wanted, "a %s from %.10g to %.10g",
                 row->kind == OPTION_COUNT ? "whole number" : "number", row->min, row->max);
    else if (option_repeats(row))
        snprintf(wanted, sizeof wanted, "some text, at most %d times", ARGS_MAX_REPEATS);
    else
        snprintf(wanted, sizeof wanted, "%s",
                 row->kind == OPTION_SIZE   ? "a size such as 12G, 1.5GiB or 800m"
                 : row->kind == OPTION_SEED ? "a whole number from 0 to 2^64 - 1"
                                            : row->value);
    args_usage_error(command, "--%s takes %s, not '%s'", row->name, wanted, value);
}

static const option_row *find_row(const cli_command *command, int code)
{
    int long_code = FIRST_LONG_CODE;
    for (const option_row *row = NULL; (row = option_next(command->groups, row)); long_code++)
        if (code == row->letter || code == long_code)
            return row;
    return NULL;
}

/* getopt_long takes the start of an option's name, unless several start that way. */
static void report_long_option(const cli_command *command, const char *given)
{
    const char *start = given + strlen("--"), *names[2];
    const size_t length = strcspn(start, "=");
    size_t count = 0;
    for (const option_row *row = NULL; count < 2 && (row = option_next(command->groups, row));)
        if (length > 0 && strncmp(row->name, start, length) == 0)
            names[count++] = row->name;
    if (count == 2)
        args_usage_error(command->name, "--%.*s could be --%s or --%s; write it in full",
                         (int)length, start, names[0], names[1]);
    else
        args_usage_error(command->name, "%s has no option %s", command->name, given);
}

static args_result take_operands(const cli_command *command, int count, char **operands,
                                 cli_args *out)
{
    const int most = (int)command->operands;
    if (most > 0 && count == 0) {
        args_usage_error(command->name, "%s needs a MODEL", command->name);
        return ARGS_WRONG;
    }
    if (count > most) {
        args_usage_error(command->name, "unexpected argument '%s'%s", operands[most],
                         most == 2 ? "; put the prompt in quotes"
                         : (command->groups & GROUP_FILE)
                             ? "; give a text with --file, where - is standard input"
                             : "");
        return ARGS_WRONG;
    }
    out->model = count > 0 ? operands[0] : NULL;
    out->prompt = count > 1 ? operands[1] : NULL;
    return ARGS_RUN;
}

args_result args_parse(const cli_command *command, int argc, char **argv, cli_args *out)
{
    *out = (cli_args){.load = WEIR_OPTIONS_INIT,
                      .generation = WEIR_GENERATION_INIT,
                      .host = "127.0.0.1",
                      .port = 8080,
                      .parallel = 8,
                      .keep_alive = 5,
                      .hit_rate = -1,
                      .bench_prompt = 512,
                      .bench_decode = 64,
                      .bench_repeat = 5};
    out->load.cache_bytes = 10 * GIB;
    if (getentropy(&out->generation.seed, sizeof out->generation.seed) != 0)
        out->generation.seed = 0;

    struct option long_options[OPTIONS_MAX + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * OPTIONS_MAX + 3] = ":h";
    int n_rows = 0, n_letters = 2;
    for (const option_row *row = NULL; (row = option_next(command->groups, row)); n_rows++) {
        const bool has_value = row->kind != OPTION_FLAG;
        long_options[1 + n_rows] =
            (struct option){row->name, has_value, NULL, FIRST_LONG_CODE + n_rows};
        if (row->letter)
            letters[n_letters++] = row->letter;
        if (row->letter && has_value)
            letters[n_letters++] = ':';
    }

    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
        const option_row *row = find_row(command, code);
        if (code == 'h')
            return ARGS_HELP;
        if (row && store_value(row, optarg, out))
            continue;
        if (row)
            report_value(command->name, row, optarg);
        else if (code == ':')
            args_usage_error(command->name, "%s needs a value", argv[optind - 1]);
        else if (optopt >= FIRST_LONG_CODE)
            args_usage_error(command->name, "--%s takes no value", find_row(command, optopt)->name);
        else if (optopt == 'h')
            args_usage_error(command->name, "--help takes no value");
        else if (optopt < 0) /* the first byte of a character that is not ASCII */
            args_usage_error(command->name, "put -- before text that starts with a dash");
        else if (optopt > 0)
            args_usage_error(command->name,
                             "%s has no option -%c; put -- before text that starts with a dash",
                             command->name, optopt);
        else
            report_long_option(command, argv[optind - 1]);
        return ARGS_WRONG;
    }
    out->generation.stops = out->stops.items;
    out->generation.n_stops = out->stops.count;
    out->load.mirrors = out->mirrors.items;
    out->load.n_mirrors = out->mirrors.count;
    const char *folder = out->load.cache_folder;
    if (!folder || !*folder || *folder == '~') { /* which shells leave alone in --cache-dir=~/x */
        out->cache_folder =
            folder && *folder ? settings_expand_path(folder) : settings_in_user_cache("weir");
        out->load.cache_folder = out->cache_folder.text;
    }
    if (out->no_cache)
        out->load.cache_folder = NULL;
    return take_operands(command, argc - optind, argv + optind, out);
}
