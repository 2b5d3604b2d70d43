#include "cli/commands.h"

const cli_command *const commands[] = {
    &command_run,   &command_chat,     &command_serve, &command_pull,
    &command_list,  &command_plan,     &command_check, &command_score,
    &command_bench, &command_tokenize, &command_cache, NULL,
};
