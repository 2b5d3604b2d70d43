#include "cli/loaded.h"

#include <inttypes.h>
#include <string.h>

#include "base/size.h"
#include "base/system.h"
#include "cli/input.h"
#include "hub/hub.h"

weir_status loaded_locate(const cli_args *args, file_path *path, weir_error *why)
{
    return hub_resolve(args->model, args->revision, HUB_WEIGHTS, path, why);
}

static bool show_progress(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    loaded_model *loaded = context;
    char detail[64];
    if (stage == WEIR_STAGE_LOAD) {
        snprintf(detail, sizeof detail, "of %s", size_format(total).text);
        progress_update(&loaded->bar, "Loading", (double)done / (double)total, detail);
    } else if (total > 1 && !loaded->quiet) {
        snprintf(detail, sizeof detail, "of %" PRIu64 " tokens", total);
        progress_update(&loaded->bar, "Reading", (double)done / (double)total, detail);
    }
    if (loaded->on_progress)
        loaded->on_progress(loaded->on_progress_context);
    return !loaded->interrupted || !*loaded->interrupted;
}

static void show_warning(void *context, const char *message)
{
    loaded_model *loaded = context;
    progress_clear(&loaded->bar);
    fprintf(stderr, "weir: warning: %s\n", message);
}

weir_status loaded_check_peak(const cli_args *args, weir_error *why)
{
    const size_t peak = system_peak_resident_bytes(), ceiling = args->load.memory_bytes;
    if (!ceiling || peak <= ceiling || peak < system_resident_bytes() + 4 * MIB)
        return WEIR_OK; /* if it is too small all the same, the plan has the better figure */
    return status_fail(why, WEIR_NO_MEMORY,
                       "a memory budget of %s is too small to read the input; it needs --memory "
                       "%zuM or more",
                       size_format(ceiling).text, peak / MIB + 3);
}

weir_options loaded_with_progress(loaded_model *loaded, weir_options options)
{
    options.progress = show_progress;
    options.warning = show_warning;
    options.progress_context = loaded;
    return options;
}

weir_status loaded_open(loaded_model *loaded, const char *path, weir_options options,
                        weir_error *why)
{
    options = loaded_with_progress(loaded, options);
    const weir_status status = weir_model_open(path, &options, &loaded->model, why);
    progress_clear(&loaded->bar);
    if (status != WEIR_OK)
        return status;
    loaded->info = (weir_model_info)WEIR_MODEL_INFO_INIT;
    weir_model_describe(loaded->model, &loaded->info);
    if (loaded->info.context > loaded->info.trained_context)
        fprintf(stderr,
                "weir: warning: the model was trained for %d tokens, fewer than the context\n",
                loaded->info.trained_context);
    return weir_sequence_open(loaded->model, &loaded->sequence, why);
}

void loaded_close(loaded_model *loaded)
{
    progress_clear(&loaded->bar);
    weir_sequence_close(loaded->sequence);
    weir_model_close(loaded->model);
}

weir_status loaded_read_tokens(const cli_args *args, const char *path, const char *text,
                               int32_t **tokens, size_t *n_tokens, weir_error *why)
{
    if (args->ids_file)
        return input_read_ids(args->ids_file, tokens, n_tokens, why);
    const unsigned flags = WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL | WEIR_START_SEQUENCE;
    weir_tokenizer *tokenizer;
    STATUS_TRY(weir_tokenizer_open(path, &tokenizer, why));
    const weir_status status =
        text ? weir_tokenize(tokenizer, text, strlen(text), flags, tokens, n_tokens, why)
             : input_tokenize_file(tokenizer, args->text_file, flags, tokens, n_tokens, why);
    weir_tokenizer_close(tokenizer);
    return status;
}
