/* A model with one sequence, opened as the command line asks, that shows its progress. */
#pragma once

#include <signal.h>

#include "base/file.h"
#include "cli/args.h"
#include "cli/output.h"

/* Start from {0}. It must not move once it is open. */
typedef struct {
    weir_model *model;
    weir_sequence *sequence;
    weir_model_info info;
    progress_bar bar;
    bool quiet;                         /* about evaluation: the command draws its own progress */
    volatile sig_atomic_t *interrupted; /* cancels the work when it is set; may be NULL */
    void (*on_progress)(void *context); /* may be NULL */
    void *on_progress_context;
} loaded_model;

/* The local path of a MODEL argument, downloaded if need be. */
weir_status loaded_locate(const cli_args *args, file_path *path, weir_error *why);

/* The library answers for memory from the opening of a model on. This covers the input before. */
weir_status loaded_check_peak(const cli_args *args, weir_error *why);

/* Options that draw their progress on loaded->bar. */
weir_options loaded_with_progress(loaded_model *loaded, weir_options options);

weir_status loaded_open(loaded_model *loaded, const char *path, weir_options options,
                        weir_error *why);
void loaded_close(loaded_model *loaded);

/* The tokens of --ids, or else of `text` or --file, with the model's own prefix tokens. Loads no
 * weights, so that the context can be sized to fit. Release *tokens with weir_free. */
weir_status loaded_read_tokens(const cli_args *args, const char *path, const char *text,
                               int32_t **tokens, size_t *n_tokens, weir_error *why);
