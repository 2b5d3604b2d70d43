/* A temporary folder that goes away however the process ends. A child process waits for that, and
 * then removes it, so no signal handler is needed and even SIGKILL is covered. */
#pragma once

#include <sys/types.h>

#include "base/file.h"

/* Start from {0}. */
typedef struct {
    file_path path;
    pid_t remover; /* 0 if there is no folder */
    int lifeline;  /* a pipe, whose closing wakes the remover */
} scratch_folder;

/* Makes a hidden folder in `parent`. It forks, so call it before any thread starts. */
weir_status scratch_open(scratch_folder *out, const char *parent, weir_error *why);

/* Returns once the folder is gone. */
void scratch_close(scratch_folder *folder);
