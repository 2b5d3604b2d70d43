#include <string.h>

#include "base/size.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/loaded.h"
#include "cli/npy.h"
#include "cli/tally.h"
#include "hub/hub.h"

enum {
    DEFAULT_WINDOW = 8192, /* fixed, so that a score does not depend on the machine's memory */
    COMPARED_ROWS = 128,   /* of the other model's logits, held at a time */
};

typedef struct {
    const cli_args *args;
    int32_t *tokens;
    size_t n_tokens, vocabulary, window;
    size_t n_opening; /* the first tokens, if the model needs them at the start of any sequence */
    loaded_model own, other; /* other.model is NULL unless --against names a model */
    npy_file saved, against;
    float *other_rows; /* [COMPARED_ROWS or 1][vocabulary] */
    score_tally *tally;

    size_t first;       /* the token that index 0 of the current evaluation stands for */
    weir_status status; /* of the sinks, with its message */
    weir_error why;
} scorer;

static bool keep_other_row(void *context, size_t index, const float *logits)
{
    scorer *s = context;
    memcpy(s->other_rows + index * s->vocabulary, logits, s->vocabulary * sizeof *logits);
    return true;
}

static bool take_row(void *context, size_t index, const float *logits)
{
    scorer *s = context;
    const size_t next = s->first + index + 1;
    const float *other = s->other.model ? s->other_rows + index * s->vocabulary : s->other_rows;
    if (s->against.stream)
        s->status = npy_read_row(&s->against, s->other_rows, &s->why);
    if (s->status == WEIR_OK && s->saved.stream)
        s->status = npy_write_row(&s->saved, logits, &s->why);
    const bool scored = next >= s->n_opening && next < s->n_tokens;
    if (s->status == WEIR_OK)
        s->status = tally_add(s->tally, logits, other, scored ? s->tokens[next] : -1, &s->why);
    progress_update(&s->own.bar, "Scoring", (double)next / (double)s->n_tokens, "");
    return s->status == WEIR_OK;
}

/* Leaves only the opening, which must be computed again where the state cannot go back to it. */
static weir_status start_window(const scorer *s, weir_sequence *sequence, weir_error *why)
{
    const size_t held = weir_sequence_rewind(sequence, s->n_opening);
    if (held == s->n_opening)
        return WEIR_OK;
    return weir_evaluate(sequence, s->tokens + held, s->n_opening - held, 0, NULL, NULL, why);
}

/* Each window is a sequence of its own. Its last logits score the next window's first token. */
static weir_status score_windows(scorer *s, weir_error *why)
{
    const size_t step = s->other.model ? COMPARED_ROWS : s->window;
    for (size_t count; s->first < s->n_tokens; s->first += count) {
        if (weir_sequence_length(s->own.sequence) == s->window) {
            STATUS_TRY(start_window(s, s->own.sequence, why));
            if (s->other.model)
                STATUS_TRY(start_window(s, s->other.sequence, why));
        }
        const size_t position = weir_sequence_length(s->own.sequence);
        const int32_t *tokens = s->tokens + s->first;
        count = size_min(step, size_min(s->window - position, s->n_tokens - s->first));
        if (s->other.model)
            STATUS_TRY(
                weir_evaluate(s->other.sequence, tokens, count, count, keep_other_row, s, why));
        const weir_status status =
            weir_evaluate(s->own.sequence, tokens, count, count, take_row, s, why);
        if (status != WEIR_OK)
            return s->status ? status_fail(why, s->status, "%s", s->why.message) : status;
    }
    return s->saved.stream ? npy_commit(&s->saved, why) : WEIR_OK;
}

static weir_status measure_opening(scorer *s, weir_error *why)
{
    weir_tokenizer *tokenizer;
    int32_t *opening;
    STATUS_TRY(weir_model_tokenizer(s->own.model, &tokenizer, why));
    STATUS_TRY(weir_tokenize(tokenizer, "", 0, WEIR_START_SEQUENCE, &opening, &s->n_opening, why));
    weir_free(opening);
    if (s->window <= s->n_opening)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: a window of %zu tokens holds only the model's opening; give some "
                           "text, and a --context of more than %zu",
                           input_name(s->args->text_file), s->window, s->n_opening);
    return WEIR_OK;
}

static weir_status read_tokens(scorer *s, const char *path, weir_error *why)
{
    const cli_args *args = s->args;
    const char *name = input_name(args->ids_file ? args->ids_file : args->text_file);
    STATUS_TRY(loaded_read_tokens(args, path, NULL, &s->tokens, &s->n_tokens, why));
    if (s->n_tokens < 2)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s: scoring needs at least 2 tokens, not %zu",
                           name, s->n_tokens);
    for (size_t i = 0; i < s->n_tokens; i++)
        if ((size_t)s->tokens[i] >= s->vocabulary)
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "%s: token id %d is outside the model's vocabulary of %zu", name,
                               s->tokens[i], s->vocabulary);
    return WEIR_OK;
}

/* Both models live under the one ceiling. Each gets its minimum, and they share the rest in
 * proportion to their weights. */
static weir_status open_both(scorer *s, const char *path, weir_options options, weir_error *why)
{
    file_path other_path;
    weir_model_info own = WEIR_MODEL_INFO_INIT, other = WEIR_MODEL_INFO_INIT;
    const size_t ceiling = options.memory_bytes ? options.memory_bytes : system_default_ceiling();
    options.memory_bytes = WEIR_NO_LIMIT;
    STATUS_TRY(hub_resolve(s->args->against, NULL, HUB_WEIGHTS, &other_path, why));
    STATUS_TRY(weir_model_plan(path, &options, &own, why));
    weir_options bare = options; /* the first model's share holds what is reserved */
    bare.reserved_bytes = 0;
    STATUS_TRY(weir_model_plan(other_path.text, &bare, &other, why));
    if (other.vocabulary != own.vocabulary)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: has %d tokens in its vocabulary, not %d; compare two forms of one "
                           "model",
                           s->args->against, other.vocabulary, own.vocabulary);
    const size_t least = own.minimum_memory_bytes + other.minimum_memory_bytes;
    if (ceiling < least)
        return status_fail(why, WEIR_NO_MEMORY,
                           "a memory budget of %s is too small for both models; they need --memory "
                           "%zuM or more, or save one's logits with --logits",
                           size_format(ceiling).text, least / MIB + 2);
    const double own_bytes = (double)(own.resident_bytes + own.routed_bytes);
    const double share =
        own_bytes / (own_bytes + (double)(other.resident_bytes + other.routed_bytes));
    const size_t own_ceiling =
        own.minimum_memory_bytes + (size_t)((double)(ceiling - least) * share);
    options.memory_bytes = own_ceiling;
    STATUS_TRY(loaded_open(&s->own, path, options, why));
    options.memory_bytes = ceiling;
    options.reserved_bytes = own_ceiling - size_min(own_ceiling, system_resident_bytes());
    return loaded_open(&s->other, other_path.text, options, why);
}

static weir_status score(scorer *s, weir_error *why)
{
    const cli_args *args = s->args;
    file_path path;
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    STATUS_TRY(loaded_locate(args, &path, why));
    STATUS_TRY(weir_model_probe(path.text, &info, why));
    s->vocabulary = (size_t)info.vocabulary;
    STATUS_TRY(read_tokens(s, path.text, why));
    STATUS_TRY(loaded_check_peak(args, why));
    s->window = size_min(s->n_tokens, args->load.context
                                          ? (size_t)args->load.context
                                          : size_min(DEFAULT_WINDOW, (size_t)info.trained_context));

    const bool against_file =
        args->against && (file_has_suffix(args->against, ".npy") || npy_recognise(args->against));
    const size_t n_other_rows = against_file ? 1 : args->against ? COMPARED_ROWS : 0;
    if (against_file)
        STATUS_TRY(npy_open(&s->against, args->against, s->n_tokens, s->vocabulary, why));
    if (args->logits_file)
        STATUS_TRY(npy_create(&s->saved, args->logits_file, s->n_tokens, s->vocabulary, why));
    s->tally = tally_new(s->n_tokens, s->vocabulary, args->against);
    if (n_other_rows)
        s->other_rows = mem_alloc(NULL, n_other_rows * s->vocabulary, sizeof(float));
    if (!s->tally || (n_other_rows && !s->other_rows))
        return status_no_memory(why, "the scores");

    weir_options options = args->load;
    options.draft = "off"; /* it samples nothing */
    options.context = (int32_t)s->window;
    options.reserved_bytes =
        n_other_rows * s->vocabulary * sizeof(float) + s->n_tokens * sizeof(double);
    s->own.quiet = s->other.quiet = true;
    STATUS_TRY(args->against && !against_file ? open_both(s, path.text, options, why)
                                              : loaded_open(&s->own, path.text, options, why));
    if (args->text_file)
        STATUS_TRY(measure_opening(s, why));
    return score_windows(s, why);
}

static int run(const cli_args *args)
{
    if (!args->text_file == !args->ids_file)
        return args_usage_error("score", "give either --file or --ids");
    if (args->logits_file && !strcmp(args->logits_file, "-"))
        return args_usage_error("score",
                                "--logits needs a file, since the score goes to standard output");
    weir_error why;
    scorer s = {.args = args};
    const weir_status status = score(&s, &why);
    loaded_close(&s.other);
    loaded_close(&s.own);
    if (status == WEIR_OK)
        tally_print(s.tally, s.window, args->json);
    npy_close(&s.saved);
    npy_close(&s.against);
    tally_free(s.tally);
    mem_free(s.other_rows);
    weir_free(s.tokens);
    return output_finish(status, &why);
}

const cli_command command_score = {
    .name = "score",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_LOAD | GROUP_FILE | GROUP_IDS | GROUP_SCORE | GROUP_HUB | GROUP_JSON,
    .summary = "measure perplexity, and compare two models",
    .details =
        "Prints the perplexity of --file or --ids, with its standard error, in windows of\n"
        "--context tokens (default: 8192, or the model's trained context if that is less).\n",
    .run = run,
};
