/* The loop that samples a reply and turns it into text. */
#include <string.h>

#include "base/clock.h"
#include "engine/model.h"
#include "text/stream.h"

typedef struct {
    weir_sequence *sequence;
    weir_generation settings;
    text_tokenizer *vocabulary; /* NULL for a model that has none */
    text_stream stream;
    size_t n_prompt, n_tokens; /* in sequence->tokens */
    int32_t sampled;
    bool ended, met_end; /* the reply; by an end token */
    bool strip_space;
    double saving_seconds;

    int32_t think_open, think_close; /* -1 if the vocabulary has none */
    bool thinking;
    int32_t n_thought;
} generator;

static bool is_end(const generator *g, int32_t token)
{
    const generation_defaults *defaults = &g->sequence->model->defaults;
    for (size_t i = 0; i < defaults->n_end_tokens; i++)
        if (defaults->end_tokens[i] == token)
            return true;
    return g->vocabulary && tokenizer_is_end(g->vocabulary, token);
}

static void follow_thinking(generator *g, int32_t token)
{
    g->n_thought += g->thinking;
    if (token == g->think_open || token == g->think_close || is_end(g, token)) {
        g->thinking = token == g->think_open;
        g->n_thought = 0;
    }
}

static void start_text(generator *g, const int32_t *prompt)
{
    g->think_open = g->think_close = -1;
    if (!g->vocabulary)
        return;
    g->think_open = tokenizer_find_added(g->vocabulary, "<think>");
    g->think_close = tokenizer_find_added(g->vocabulary, "</think>");
    for (size_t i = 0; i < g->n_prompt; i++)
        follow_thinking(g, prompt[i]);
    g->n_thought = 0;
    /* After a control token a new text starts; after text, the space belongs between words. */
    g->strip_space = tokenizer_strips_first_space(g->vocabulary) &&
                     tokenizer_is_special(g->vocabulary, prompt[g->n_prompt - 1]);
}

static void show_token(generator *g, int32_t token)
{
    const bool marks_thought = token == g->think_open || token == g->think_close;
    size_t length = 0;
    const char *bytes = g->vocabulary ? tokenizer_bytes(g->vocabulary, token, &length) : NULL;
    if (!bytes || !length || (tokenizer_is_special(g->vocabulary, token) && !marks_thought))
        return;
    const size_t skipped = g->strip_space && bytes[0] == ' ';
    g->strip_space = false;
    stream_push(&g->stream, bytes + skipped, length - skipped);
}

static sampler_request request_of(const generator *g)
{
    return (sampler_request){&g->settings, g->sequence->tokens, g->n_prompt, g->n_tokens};
}

static bool sample(void *context, size_t index, const float *logits)
{
    (void)index;
    generator *g = context;
    token_sampler *sampler = &g->sequence->model->sampler;
    const sampler_request request = request_of(g);
    const bool spent = g->thinking && g->settings.think_budget >= 0 &&
                       g->n_thought >= g->settings.think_budget &&
                       (size_t)g->think_close < sampler->vocabulary;
    g->sampled = spent ? g->think_close : sampler_pick(sampler, &request, logits);
    return true;
}

/* How many more tokens the reply has room for. */
static size_t tokens_left(const generator *g)
{
    const size_t context = g->sequence->model->decoder->plan.context;
    const size_t most = g->settings.max_tokens < 0 ? SIZE_MAX : (size_t)g->settings.max_tokens;
    return size_min(most - (g->n_tokens - g->n_prompt), context - size_min(context, g->n_tokens));
}

/* Adds the sampled token to the reply, and decides whether that ends it. */
static void take_token(generator *g)
{
    g->ended = g->sampled < 0 || g->settings.max_tokens == 0;
    if (g->ended)
        return;
    g->sequence->tokens[g->n_tokens++] = g->sampled;
    g->ended = g->met_end = !g->settings.ignore_eos && is_end(g, g->sampled);
    if (g->ended)
        return;
    follow_thinking(g, g->sampled);
    show_token(g, g->sampled);
    g->ended = g->stream.stopped || g->stream.cancelled || tokens_left(g) == 0;
}

/* Each position gets the token that a plain pass would draw there, so a draft changes nothing. */
static int32_t judge(void *context, const float *logits)
{
    generator *g = context;
    sample(g, 0, logits);
    take_token(g);
    return g->ended ? -1 : g->sampled;
}

/* Evaluates the tokens that the state lacks, and samples the next. */
static weir_status advance(generator *g, const size_t *marks, size_t n_marks, weir_error *why)
{
    weir_sequence *sequence = g->sequence;
    const size_t held = sequence->state->length;
    const engine_evaluation work = {
        sequence->tokens + held, g->n_tokens - held, 1, sample, g, 0, marks, n_marks};
    return engine_evaluate(sequence, &work, why);
}

/* One pass, and the tokens that it gives. */
static weir_status step(generator *g, weir_reply *reply, weir_error *why)
{
    weir_sequence *sequence = g->sequence;
    const size_t before = g->n_tokens, exact = sequence->model->exact_positions;
    const size_t most_depth =
        size_min(tokens_left(g) - 1, exact ? exact - size_min(exact, before) : SIZE_MAX);
    const sampler_request request = request_of(g);
    token_draft draft;
    STATUS_TRY(drafting_propose(sequence, &request, most_depth, &draft, why));
    const double start = clock_seconds();
    if (draft.n_rows > 1) {
        const weir_status status = engine_verify(sequence, &draft, judge, g, &reply->accepted, why);
        /* These may be the fault of a row that a plain pass would never run. */
        if (status == WEIR_NUMERIC || status == WEIR_NO_MEMORY)
            draft.n_rows = 1;
        else
            STATUS_TRY(status);
        reply->drafted += draft.n_rows - 1;
    }
    if (draft.n_rows == 1) {
        STATUS_TRY(advance(g, NULL, 0, why));
        take_token(g);
    }
    if (g->n_tokens > before)
        drafting_learn(&sequence->model->drafting, &draft, sequence->tokens + before,
                       g->n_tokens - before, clock_seconds() - start);
    return WEIR_OK;
}

static weir_status write_reply(generator *g, weir_reply *reply, weir_error *why)
{
    const weir_model *model = g->sequence->model;
    take_token(g);
    /* Now, since the reply may take long and the process may not see its end. */
    const double start = clock_seconds();
    prefixes_save(g->sequence, !state_forgets(model->decoder));
    g->saving_seconds = clock_seconds() - start;
    while (!g->ended)
        STATUS_TRY(step(g, reply, why));
    if (g->sampled < 0)
        return status_fail(why, WEIR_NUMERIC,
                           "%s: the logits are not finite; the weights are probably damaged, so "
                           "download them again",
                           model->source->path);
    reply->finish = g->met_end ? WEIR_FINISH_STOP : WEIR_FINISH_LENGTH;
    const bool met_context = !g->met_end && !g->stream.stopped && !g->stream.cancelled &&
                             g->n_tokens - g->n_prompt != (size_t)g->settings.max_tokens;
    /* The context may have been planned to end where the model is exact. */
    return met_context && model->context_is_planned
               ? engine_check_exact(model, g->n_tokens + 1, why)
               : WEIR_OK;
}

static weir_status read_prompt(generator *g, const int32_t *prompt, weir_reply *reply,
                               weir_error *why)
{
    size_t marks[PREFIXES_MAX_MARKS];
    const size_t n_shared = prefixes_adopt(g->sequence, prompt, g->n_prompt);
    reply->cached_tokens = g->sequence->state->length;
    return advance(g, marks, prefixes_choose_marks(g->sequence, g->n_prompt, n_shared, marks), why);
}

static weir_status run(generator *g, const int32_t *prompt, weir_reply *reply, weir_error *why)
{
    weir_model_info before = WEIR_MODEL_INFO_INIT, after = WEIR_MODEL_INFO_INIT;
    const double start = clock_seconds();
    weir_status status = read_prompt(g, prompt, reply, why);
    const double prefilled = clock_seconds();
    weir_model_describe(g->sequence->model, &before);
    reply->finish = WEIR_FINISH_LENGTH;
    if (status == WEIR_OK)
        status = write_reply(g, reply, why);
    weir_model_describe(g->sequence->model, &after);
    if (!stream_finish(&g->stream) && status == WEIR_OK)
        status = status_no_memory(why, "the reply");

    if (g->stream.stopped)
        reply->finish = WEIR_FINISH_STOP;
    else if (g->stream.cancelled || status == WEIR_CANCELLED)
        reply->finish = WEIR_FINISH_CANCELLED;
    reply->tokens = g->sequence->tokens + g->n_prompt;
    reply->n_tokens = g->n_tokens - g->n_prompt;
    reply->prefill_seconds = prefilled - start;
    reply->decode_seconds = clock_seconds() - prefilled - g->saving_seconds;
    reply->passes = after.passes - before.passes;
    reply->expert_lookups = after.expert_lookups - before.expert_lookups;
    reply->expert_hits = after.expert_hits - before.expert_hits;
    reply->device_expert_hits = after.device_expert_hits - before.device_expert_hits;
    reply->disk_bytes = after.disk_bytes - before.disk_bytes;
    reply->prefetched_bytes = after.prefetched_bytes - before.prefetched_bytes;
    reply->disk_seconds = after.disk_seconds - before.disk_seconds;
    reply->disk_wait_seconds = after.disk_wait_seconds - before.disk_wait_seconds;
    if (status != WEIR_OK && status != WEIR_CANCELLED)
        return status;
    prefixes_save(g->sequence, true);
    prefixes_remember(g->sequence, true);
    return WEIR_OK;
}

weir_status weir_generate(weir_sequence *sequence, const int32_t *prompt, size_t n_prompt,
                          const weir_generation *generation, weir_reply *reply, weir_error *error)
{
    weir_model *model = sequence->model;
    generator g = {.sequence = sequence,
                   .settings = WEIR_GENERATION_INIT,
                   .vocabulary = model->text ? model->text->vocabulary : NULL,
                   .n_prompt = n_prompt,
                   .n_tokens = n_prompt};
    engine_copy_sized(&g.settings, generation);
    STATUS_TRY(defaults_apply(&model->defaults, &g.settings, error));
    if (n_prompt == 0)
        return status_fail(error, WEIR_BAD_ARGUMENT, "the prompt is empty; give some text");
    STATUS_TRY(engine_check_tokens(model, prompt, n_prompt, n_prompt, error));
    if (!g.vocabulary && g.settings.n_stops)
        return status_fail(error, model->text_status, "stop strings need a tokenizer: %s",
                           model->text_error.message);
    g.stream = (text_stream){.held.budget = &model->budget,
                             .stops = g.settings.stops,
                             .n_stops = g.settings.n_stops,
                             .sink = g.settings.on_text,
                             .context = g.settings.context};
    start_text(&g, prompt);

    weir_reply result = WEIR_REPLY_INIT;
    const weir_status status = run(&g, prompt, &result, error);
    if (reply)
        engine_copy_sized(reply, &result);
    return status;
}
