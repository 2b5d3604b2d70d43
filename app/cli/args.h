/* Parses a command's arguments, by the table in options.c. */
#pragma once

#include <stdio.h>

#include "base/file.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };
enum { ARGS_MAX_REPEATS = 32 };

/* A command takes the options of the groups that it names. */
enum {
    GROUP_LOAD = 1 << 0,
    GROUP_SAMPLING = 1 << 1,
    GROUP_CONVERSATION = 1 << 2,
    GROUP_TEMPLATE = 1 << 3,
    GROUP_RAW = 1 << 4,
    GROUP_IDS = 1 << 5,
    GROUP_FILE = 1 << 6,
    GROUP_CHECK = 1 << 7,
    GROUP_SCORE = 1 << 8,
    GROUP_BENCH = 1 << 9,
    GROUP_TOKENIZE = 1 << 10,
    GROUP_HUB = 1 << 11,
    GROUP_JSON = 1 << 12,
    GROUP_PLAN = 1 << 13,
    GROUP_CACHE = 1 << 14,
    GROUP_SERVE = 1 << 15,
    GROUP_SCHEMA = 1 << 16,
};

typedef struct {
    const char *items[ARGS_MAX_REPEATS];
    size_t count;
} args_list;

typedef struct {
    const char *model, *prompt;
    weir_options load;
    weir_generation generation; /* with a random seed, unless one was given */
    args_list stops, mirrors;
    file_path cache_folder;
    const char *revision;
    const char *system, *think, *template_file, *schema_file;
    const char *ids_file, *text_file, *messages_file, *logits_file, *against;
    bool json, raw, plain, render, inject_fault, no_probe, no_cache, clear;
    int32_t split;
    float tolerance, hit_rate;
    int32_t bench_prompt, bench_decode, bench_depth, bench_repeat;
    bool bench_all_logits;
    bool has_seed;
    const char *host, *api_key, *alias;
    int32_t port, parallel;
    float keep_alive;
} cli_args;

typedef enum { OPERANDS_NONE, OPERANDS_MODEL, OPERANDS_MODEL_PROMPT } cli_operands;

typedef struct {
    const char *name;
    cli_operands operands;
    unsigned groups;
    const char *summary;
    const char *details;              /* shown by the command's --help; ends with a newline */
    int (*run)(const cli_args *args); /* returns the exit status */
} cli_command;

typedef enum { ARGS_RUN, ARGS_HELP, ARGS_WRONG } args_result;

/* argv[0] is the command's name. Prints the error for ARGS_WRONG. */
args_result args_parse(const cli_command *command, int argc, char **argv, cli_args *out);

/* Reports wrong usage, and returns EXIT_USAGE. */
int args_usage_error(const char *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
