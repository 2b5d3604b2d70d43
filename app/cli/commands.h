/* One file for each, named after it. */
#pragma once

#include "cli/args.h"

extern const cli_command command_run, command_chat, command_serve, command_pull, command_list,
    command_plan, command_check, command_score, command_bench, command_tokenize, command_cache;

extern const cli_command *const commands[]; /* in the order of the help; ends with NULL */
