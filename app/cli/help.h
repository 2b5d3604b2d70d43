/* The program describes itself, from its tables of commands and options. */
#pragma once

#include "cli/args.h"

#define HELP_SUMMARY "runs language models, larger than memory too, from the files as they are"
#define HELP_MODEL "MODEL is a folder, a .gguf file, or owner/name[:QUANT] on the Hugging Face hub."
#define HELP_VERSION "show the version, the CPU tiers and the plug-ins; takes --json"
#define HELP_GENERATE "print the manual page, or a shell's completions"
#define HELP_GENERATED "man|bash|zsh|fish"

void help_print_overview(FILE *stream);
void help_print_command(const cli_command *command);

/* Empty, or with a space before each. */
const char *help_operands(const cli_command *command);

/* These print to standard output, and each is in the file that it is named after. */
void version_print(bool as_json);
void manual_print(void);
void completions_print_bash(void);
void completions_print_zsh(void);
void completions_print_fish(void);
