#include "engine/generator.h"

#include <string.h>

#include "base/clock.h"

#define SECOND_DRAW 0x5bd1e9955bd1e995u /* changes the seed, so that the two are independent */

static text_tokenizer *vocabulary_of(const generator *g)
{
    return g->model->text ? g->model->text->vocabulary : NULL;
}

static bool is_end(const generator *g, int32_t token)
{
    const generation_defaults *defaults = &g->model->defaults;
    for (size_t i = 0; i < defaults->n_end_tokens; i++)
        if (defaults->end_tokens[i] == token)
            return true;
    return g->model->text && tokenizer_is_end(vocabulary_of(g), token);
}

/* ---- Opening ---- */

static weir_status check_settings(const generator *g, weir_error *why)
{
    const weir_generation *settings = &g->settings;
    const size_t vocabulary = g->model->decoder->spec.vocabulary;
    const bool constrains = settings->schema || settings->tools;
    if (!g->model->text && (settings->n_stops || settings->on_part || constrains))
        return status_fail(why, g->model->text_status, "%s need a tokenizer: %s",
                           settings->n_stops ? "stop strings" : "schemas and parsed replies",
                           g->model->text_error.message);
    if (constrains && settings->ignore_eos)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "a reply with a schema or tools must be able to end; leave out "
                           "ignore_eos");
    if (settings->n_likeliest < 0 || settings->n_likeliest > WEIR_MAX_LIKELIEST)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "asked for the %d likeliest tokens; ask for 0 to %d",
                           settings->n_likeliest, WEIR_MAX_LIKELIEST);
    for (size_t i = 0; i < settings->n_biases; i++) {
        const weir_token_value bias = settings->biases[i];
        if (bias.token < 0 || (size_t)bias.token >= vocabulary ||
            !(bias.value >= -100 && bias.value <= 100))
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "a logit bias of %g for token %d is out of range; use -100 to 100, "
                               "and ids below %zu",
                               bias.value, bias.token, vocabulary);
    }
    return WEIR_OK;
}

static weir_status open_mask(generator *g, weir_error *why)
{
    const size_t n_logits = g->model->decoder->spec.vocabulary;
    g->allowed = mem_alloc(&g->model->budget, size_max(n_logits, tokenizer_size(vocabulary_of(g))),
                           sizeof *g->allowed);
    for (int32_t token = 0; (size_t)token < n_logits && g->n_ends < GENERATOR_MAX_ENDS; token++)
        if (is_end(g, token))
            g->ends[g->n_ends++] = token;
    return g->allowed ? WEIR_OK : status_no_memory(why, "a constrained reply");
}

/* With no reader, reasoning is whatever lies between the two tokens. */
static bool thinks_after(const generator *g, int32_t token)
{
    return token == g->think_open ||
           (g->is_thinking && token != g->think_close && !is_end(g, token));
}

static void open_text(generator *g, const int32_t *prompt)
{
    const text_tokenizer *vocabulary = vocabulary_of(g);
    g->stream = (text_stream){.held.budget = &g->model->budget,
                              .stops = g->settings.stops,
                              .n_stops = g->settings.n_stops,
                              .sink = g->settings.on_text,
                              .context = g->settings.context};
    g->think_open = tokenizer_find_added(vocabulary, "<think>");
    g->think_close = tokenizer_find_added(vocabulary, "</think>");
    g->strip_space = tokenizer_strips_space_after(vocabulary, prompt, g->n_prompt);
    for (size_t i = 0; i < g->n_prompt; i++)
        g->is_thinking = thinks_after(g, prompt[i]);
}

void generator_drop_reader(generator *g)
{
    reply_close(g->reader);
    mem_free(g->allowed);
    g->reader = NULL;
    g->allowed = NULL;
    g->n_ends = 0;
}

weir_status generator_need_reader(generator *g, const int32_t *prompt, weir_error *why)
{
    const bool constrains = g->settings.schema || g->settings.tools;
    if (g->reader || (!constrains && !g->settings.on_part))
        return WEIR_OK;
    weir_status status;
    do {
        status = reply_open(&g->reader, g->model->text->language, &g->settings, prompt, g->n_prompt,
                            why);
        if (status == WEIR_OK && constrains && (status = open_mask(g, why)) != WEIR_OK)
            generator_drop_reader(g);
    } while (status == WEIR_NO_MEMORY && prefixes_give_way(g->model));
    if (status == WEIR_OK)
        g->is_thinking = reply_observe(g->reader).in_reasoning;
    return status;
}

weir_status generator_open(generator *g, weir_model *model, const int32_t *prompt, size_t n_prompt,
                           const weir_generation *generation, weir_error *why)
{
    *g = (generator){.model = model,
                     .settings = WEIR_GENERATION_INIT,
                     .text_id = ++model->n_texts,
                     .n_prompt = n_prompt,
                     .n_tokens = n_prompt,
                     .reply = WEIR_REPLY_INIT,
                     .before = WEIR_MODEL_INFO_INIT};
    engine_copy_sized(&g->settings, generation);
    g->reply.finish = WEIR_FINISH_LENGTH;
    g->n_scored = g->settings.scores_prompt && g->settings.on_score ? 1 : n_prompt;
    STATUS_TRY(defaults_apply(&model->defaults, &g->settings, why));
    if (n_prompt == 0)
        return status_fail(why, WEIR_BAD_ARGUMENT, "the prompt is empty; give some text");
    STATUS_TRY(engine_check_tokens(model, prompt, n_prompt, n_prompt, why));
    STATUS_TRY(check_settings(g, why));
    if (model->text)
        open_text(g, prompt);
    return generator_need_reader(g, prompt, why);
}

size_t generator_logits_from(const generator *g)
{
    return (g->n_scored < g->n_prompt ? g->n_scored : g->n_tokens) - 1;
}

static void settle_in(generator *g, weir_sequence *sequence, size_t n_shared, size_t n_spared,
                      double start)
{
    g->sequence = sequence;
    g->marks = prefixes_choose_marks(sequence, g->n_prompt, n_shared);
    if (g->since > 0)
        return;
    g->since = start;
    g->reply.cached_tokens = size_min(n_spared, g->n_prompt - 1);
}

void generator_adopt(generator *g, weir_sequence *sequence, const int32_t *tokens)
{
    const double start = clock_seconds();
    const size_t n_shared = prefixes_adopt(sequence, tokens, g->n_tokens, generator_logits_from(g));
    settle_in(g, sequence, n_shared, sequence->state->length, start);
}

void generator_resume(generator *g, weir_sequence *sequence, const int32_t *tokens, size_t n_spared)
{
    memcpy(sequence->tokens, tokens, g->n_tokens * sizeof *tokens);
    settle_in(g, sequence, 0, n_spared, clock_seconds());
}

/* ---- Choosing a token ---- */

static sampler_request request_of(const generator *g)
{
    return (sampler_request){&g->settings, g->sequence->tokens, g->n_prompt, g->n_tokens,
                             .text_id = g->text_id};
}

static bool allows(const generator *g, int32_t token)
{
    return !g->allowed ||
           (is_end(g, token) ? reply_may_end(g->reader) : reply_allows(g->reader, token));
}

/* A model seldom breaks the constraint, so the mask is made only when its own draw does. */
static int32_t draw(generator *g, const float *logits)
{
    sampler_request request = request_of(g);
    int32_t token = sampler_pick(&g->model->sampler, &request, logits);
    if (token < 0 || allows(g, token))
        return token;
    reply_mask(g->reader, g->allowed);
    for (size_t i = 0; i < g->n_ends; i++)
        g->allowed[g->ends[i]] = reply_may_end(g->reader);
    weir_generation again = g->settings;
    again.seed ^= SECOND_DRAW;
    request.settings = &again;
    request.allowed = g->allowed;
    token = sampler_pick(&g->model->sampler, &request, logits);
    if (token >= 0 && !g->allowed[token]) /* lack of memory, the other cause, is reported first */
        g->failure = WEIR_UNSUPPORTED;
    return token;
}

static int32_t choose(generator *g, const float *logits)
{
    const int32_t budget = g->settings.think_budget;
    if (!g->is_thinking || budget < 0 || g->n_thought < budget)
        return draw(g, logits);
    const int32_t closer = g->reader ? reply_reasoning_closer(g->reader) : g->think_close;
    return closer >= 0 && (size_t)closer < g->model->sampler.vocabulary ? closer : draw(g, logits);
}

static void give_score(generator *g, size_t position, int32_t token, const float *logits)
{
    weir_token_value likeliest[WEIR_MAX_LIKELIEST];
    weir_token_score score = {
        .position = position,
        .token.token = token,
        .ends_reply = position >= g->n_prompt && !g->settings.ignore_eos && is_end(g, token),
        .likeliest = likeliest,
        .n_likeliest = size_min((size_t)g->settings.n_likeliest, g->model->sampler.vocabulary)};
    if (sampler_score(&g->model->sampler, logits, &score.token, likeliest, score.n_likeliest))
        g->settings.on_score(g->settings.context, &score);
    else
        g->failure = WEIR_NUMERIC;
}

bool generator_see(void *context, size_t position, const float *logits)
{
    generator *g = context;
    const size_t next = position + 1;
    if (g->has_ended || g->failure != WEIR_OK)
        return true;
    if (next == g->n_scored && next < g->n_prompt)
        give_score(g, g->n_scored++, g->sequence->tokens[next], logits);
    if (next != g->n_tokens)
        return true;
    if ((g->sampled = choose(g, logits)) < 0)
        g->failure = WEIR_NUMERIC;
    if (g->failure == WEIR_OK && g->settings.on_score && g->settings.max_tokens != 0)
        give_score(g, next, g->sampled, logits);
    return true;
}

/* ---- Writing the reply ---- */

static void show_token(generator *g, int32_t token)
{
    const bool marks_thought = token == g->think_open || token == g->think_close;
    size_t length = 0;
    const char *bytes = tokenizer_bytes(vocabulary_of(g), token, &length);
    if (!bytes || !length || (tokenizer_is_special(vocabulary_of(g), token) && !marks_thought))
        return;
    const size_t skipped = g->strip_space && bytes[0] == ' ';
    g->strip_space = false;
    stream_push(&g->stream, bytes + skipped, length - skipped);
}

static reply_progress observe(const generator *g)
{
    reply_progress progress = g->reader ? reply_observe(g->reader) : (reply_progress){0};
    if (!g->settings.on_part) {
        progress.cancelled = g->stream.cancelled;
        progress.stop = g->stream.stopped;
    }
    return progress;
}

static void give_out(generator *g, int32_t token)
{
    const bool was_thinking = g->is_thinking;
    if (g->reader)
        reply_push(g->reader, token);
    g->is_thinking = g->reader ? reply_observe(g->reader).in_reasoning : thinks_after(g, token);
    g->n_thought = g->is_thinking && token != g->think_open ? g->n_thought + was_thinking : 0;
    g->reply.reasoning_tokens += was_thinking || g->is_thinking;
    if (!g->settings.on_part)
        show_token(g, token);
}

/* How many more tokens the reply has room for. */
static size_t tokens_left(const generator *g)
{
    const size_t context = g->model->decoder->plan.context;
    const size_t most = g->settings.max_tokens < 0 ? SIZE_MAX : (size_t)g->settings.max_tokens;
    return size_min(most - (g->n_tokens - g->n_prompt), context - size_min(context, g->n_tokens));
}

static void add_sampled(generator *g)
{
    g->has_ended |= g->failure != WEIR_OK || g->settings.max_tokens == 0;
    if (g->has_ended)
        return;
    g->sequence->tokens[g->n_tokens++] = g->sampled;
    if (!g->settings.ignore_eos && is_end(g, g->sampled)) {
        g->reply.finish = WEIR_FINISH_STOP;
        g->has_ended = true;
        return;
    }
    if (g->model->text)
        give_out(g, g->sampled);
    const reply_progress progress = observe(g);
    g->has_ended = progress.stop || progress.cancelled || progress.failed || tokens_left(g) == 0;
}

void generator_take(generator *g)
{
    if (g->has_begun) {
        add_sampled(g);
        return;
    }
    g->has_begun = true;
    g->reply.prefill_seconds = clock_seconds() - g->since;
    weir_model_describe(g->model, &g->before);
    add_sampled(g);
    /* Now, since the reply may take long and the process may not see its end. */
    prefixes_save(g->sequence, !state_forgets(g->model->decoder));
    g->since = clock_seconds();
}

/* Evaluates the tokens that the state lacks, and takes the next. */
static weir_status generator_advance(generator *g, weir_error *why)
{
    const pass_span work = {.sequence = g->sequence,
                            .end = g->n_tokens,
                            .logits_from = generator_logits_from(g),
                            .sink = generator_see,
                            .context = g,
                            .marks = g->marks};
    STATUS_TRY(engine_evaluate_span(&work, why));
    generator_take(g);
    return WEIR_OK;
}

/* Each position gets the token that a plain pass would draw there, so a draft changes nothing. */
static int32_t judge(void *context, const float *logits)
{
    generator *g = context;
    generator_see(g, g->n_tokens - 1, logits);
    add_sampled(g);
    return g->has_ended ? -1 : g->sampled;
}

weir_status generator_step(generator *g, weir_error *why)
{
    weir_sequence *sequence = g->sequence;
    const size_t before = g->n_tokens, exact = g->model->exact_positions;
    const size_t most_depth =
        size_min(tokens_left(g) - 1, exact ? exact - size_min(exact, before) : SIZE_MAX);
    const sampler_request request = request_of(g);
    token_draft draft;
    STATUS_TRY(drafting_propose(sequence, &request, most_depth, &draft, why));
    const double start = clock_seconds();
    if (draft.n_rows > 1) {
        const weir_status status =
            engine_verify(sequence, &draft, judge, g, &g->reply.accepted, why);
        /* These may be the fault of a row that a plain pass would never run. */
        if (status == WEIR_NUMERIC || status == WEIR_NO_MEMORY)
            draft.n_rows = 1;
        else
            STATUS_TRY(status);
        g->reply.drafted += draft.n_rows - 1;
    }
    if (draft.n_rows == 1)
        STATUS_TRY(generator_advance(g, why));
    if (g->n_tokens > before)
        drafting_learn(&g->model->drafting, &draft, sequence->tokens + before, g->n_tokens - before,
                       clock_seconds() - start);
    return WEIR_OK;
}

/* ---- Closing ---- */

static weir_status judge_end(const generator *g, weir_error *why)
{
    const char *path = g->model->source->path;
    if (g->failure == WEIR_NUMERIC)
        return status_fail(why, WEIR_NUMERIC,
                           "%s: the logits are not finite; the weights are probably damaged, so "
                           "download them again",
                           path);
    if (g->failure != WEIR_OK)
        return status_fail(why, g->failure,
                           "%s: no token of the vocabulary goes on as the schema or the tool "
                           "requires; loosen it",
                           path);
    const bool met_context = g->reply.finish == WEIR_FINISH_LENGTH &&
                             g->n_tokens - g->n_prompt != (size_t)g->settings.max_tokens;
    /* The context may have been planned to end where the model is exact. */
    return met_context && g->model->context_is_planned
               ? engine_check_exact(g->model, g->n_tokens + 1, why)
               : WEIR_OK;
}

static void count_work(generator *g)
{
    weir_reply *reply = &g->reply;
    const weir_model_info *before = &g->before;
    weir_model_info after = WEIR_MODEL_INFO_INIT;
    weir_model_describe(g->model, &after);
    reply->decode_seconds = clock_seconds() - g->since;
    reply->passes = after.passes - before->passes;
    reply->expert_lookups = after.expert_lookups - before->expert_lookups;
    reply->expert_hits = after.expert_hits - before->expert_hits;
    reply->device_expert_hits = after.device_expert_hits - before->device_expert_hits;
    reply->disk_bytes = after.disk_bytes - before->disk_bytes;
    reply->prefetched_bytes = after.prefetched_bytes - before->prefetched_bytes;
    reply->disk_seconds = after.disk_seconds - before->disk_seconds;
    reply->disk_wait_seconds = after.disk_wait_seconds - before->disk_wait_seconds;
}

weir_status generator_close(generator *g, weir_status status, weir_error *why)
{
    g->has_ended = true;
    if (g->has_begun)
        count_work(g);
    else if (g->since > 0)
        g->reply.prefill_seconds = clock_seconds() - g->since;
    g->reply.tokens = g->sequence ? g->sequence->tokens + g->n_prompt : NULL;
    g->reply.n_tokens = g->n_tokens - g->n_prompt;

    const bool whole = !g->reader || reply_finish(g->reader);
    if ((!stream_finish(&g->stream) || !whole) && status == WEIR_OK)
        status = status_no_memory(why, "the reply");
    const reply_progress progress = observe(g);
    g->reply.stop = progress.stop;
    if (progress.stop)
        g->reply.finish = WEIR_FINISH_STOP;
    else if (progress.cancelled || status == WEIR_CANCELLED)
        g->reply.finish = WEIR_FINISH_CANCELLED;
    generator_drop_reader(g);
    return status == WEIR_CANCELLED ? WEIR_OK : status == WEIR_OK ? judge_end(g, why) : status;
}

weir_status weir_generate(weir_sequence *sequence, const int32_t *prompt, size_t n_prompt,
                          const weir_generation *generation, weir_reply *reply, weir_error *error)
{
    generator g;
    STATUS_TRY(generator_open(&g, sequence->model, prompt, n_prompt, generation, error));
    generator_adopt(&g, sequence, prompt);
    weir_status status = generator_advance(&g, error);
    while (status == WEIR_OK && !g.has_ended)
        status = generator_step(&g, error);
    status = generator_close(&g, status, error);
    if (status == WEIR_OK)
        prefixes_retire(sequence);
    if (reply)
        engine_copy_sized(reply, &g.reply);
    return status;
}
