/* The self-check: the logits of one prefill, against those of every other path. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "engine/model.h"
#include "format/scalar.h"

typedef enum {
    FEED_WHOLE,      /* one prefill */
    FEED_GENERATION, /* a prefix that wants only its last logits, then token by token */
    FEED_SPLIT,      /* the same, with all the logits */
    FEED_ODD_CHUNKS,
} feed;

typedef struct {
    const char *path;
    weir_options options;
    weir_check_request request;
    size_t vocabulary;
    float *reference; /* [token][vocabulary] */
    bool recording;
    size_t first; /* the token that index 0 of the current call stands for */
    weir_check_arm arm;
} checker;

static bool take_logits(void *context, size_t index, const float *logits)
{
    checker *c = context;
    float *expected = c->reference + (c->first + index) * c->vocabulary;
    if (c->recording)
        memcpy(expected, logits, c->vocabulary * sizeof *logits);
    double largest = 0, gap = 0;
    for (size_t i = 0; i < c->vocabulary; i++) {
        c->arm.not_finite += !isfinite(logits[i]);
        c->arm.differing_logits += float_bits(logits[i]) != float_bits(expected[i]);
        largest = fmax(largest, fabs((double)expected[i]));
        gap = fmax(gap, fabs((double)logits[i] - expected[i]));
    }
    if (gap > 0)
        c->arm.max_relative_gap = fmax(c->arm.max_relative_gap, gap / largest);
    c->arm.argmax_flips +=
        sampler_argmax(logits, c->vocabulary) != sampler_argmax(expected, c->vocabulary);
    return true;
}

static size_t next_count(const checker *c, feed how, size_t call)
{
    static const size_t odd_sizes[] = {3, 1, 7, 13, 5, 29, 9, 67};
    if (how == FEED_ODD_CHUNKS)
        return odd_sizes[call % COUNT_OF(odd_sizes)];
    return how == FEED_WHOLE ? c->request.n_tokens : call == 0 ? c->request.split : 1;
}

static weir_status run_arm(checker *c, weir_model *model, const char *name, feed how,
                           weir_error *why)
{
    weir_sequence *sequence;
    STATUS_TRY(weir_sequence_open(model, &sequence, why));
    c->arm = (weir_check_arm){.name = name};
    c->recording = how == FEED_WHOLE;
    c->first = 0;
    weir_status status = WEIR_OK;
    for (size_t call = 0; c->first < c->request.n_tokens && status == WEIR_OK; call++) {
        const size_t count = size_min(next_count(c, how, call), c->request.n_tokens - c->first);
        const bool faulty = c->request.inject_fault && how == FEED_GENERATION && call == 1;
        const engine_evaluation work = {
            c->request.tokens + c->first, count, how == FEED_GENERATION ? 1 : count, take_logits, c,
            faulty ? ROW_MISPLACE : 0};
        status = engine_evaluate(sequence, &work, why);
        if (count == 1 && model->progress) /* a lone token reports none of its own worth showing */
            model->progress(model->progress_context, WEIR_STAGE_EVALUATE, c->first + 1,
                            c->request.n_tokens);
        c->first += count;
    }
    weir_sequence_close(sequence);
    if (status == WEIR_OK)
        c->request.on_arm(c->request.context, &c->arm);
    return status;
}

static weir_status run_reopened(checker *c, const weir_options *options, const char *name,
                                weir_error *why)
{
    weir_model *model;
    STATUS_TRY(weir_model_open(c->path, options, &model, why));
    const weir_status status = run_arm(c, model, name, FEED_SPLIT, why);
    weir_model_close(model);
    return status;
}

static void skip_arm(const checker *c, const char *name, const char *reason)
{
    c->request.on_arm(c->request.context, &(weir_check_arm){.name = name, .skipped = reason});
}

/* The arms that need no other settings. Gives what the model turned out to be. */
static weir_status run_feeds(checker *c, cpu_tier *tier, bool *routed, weir_error *why)
{
    const size_t n_tokens = c->request.n_tokens;
    weir_options options = c->options;
    options.chunk = (int32_t)n_tokens;
    options.reserved_bytes += mem_cost(n_tokens * c->vocabulary * sizeof(float));
    weir_model *model;
    STATUS_TRY(weir_model_open(c->path, &options, &model, why));
    *tier = model->tier;
    *routed = model->decoder->experts != NULL;
    weir_status status = engine_check_tokens(model, c->request.tokens, n_tokens, n_tokens, why);
    if (status == WEIR_OK &&
        !(c->reference = mem_alloc(NULL, n_tokens * c->vocabulary, sizeof(float))))
        status = status_no_memory(why, "the logits to compare with");
    if (status == WEIR_OK)
        status = run_arm(c, model, "one-prefill", FEED_WHOLE, why);
    if (status == WEIR_OK)
        status = run_arm(c, model, "token-by-token", FEED_GENERATION, why);
    if (status == WEIR_OK)
        status = run_arm(c, model, "odd-chunks", FEED_ODD_CHUNKS, why);
    weir_model_close(model);
    return status;
}

static weir_status run_arms(checker *c, weir_error *why)
{
    static const char *const tier_arms[] = {"tier-portable", "tier-avx2", "tier-avx512"};
    cpu_tier best;
    bool routed;
    STATUS_TRY(run_feeds(c, &best, &routed, why));

    weir_options options = c->options;
    options.threads = 1;
    STATUS_TRY(run_reopened(c, &options, "one-thread", why));
    for (cpu_tier tier = 0; tier < COUNT_OF(tier_arms); tier++) {
        options = c->options;
        options.cpu_tier = cpu_tier_name(tier);
        if (tier <= best)
            STATUS_TRY(run_reopened(c, &options, tier_arms[tier], why));
        else
            skip_arm(c, tier_arms[tier],
                     cpu_tier_present(tier) ? "above the --cpu-tier cap" : "this CPU lacks it");
    }
    options = c->options;
    options.expert_cache_bytes = 0;
    if (routed)
        return run_reopened(c, &options, "empty-expert-cache", why);
    skip_arm(c, "empty-expert-cache", "the model has no routed experts");
    return WEIR_OK;
}

weir_status weir_check(const char *path, const weir_options *options,
                       const weir_check_request *request, weir_error *error)
{
    checker c = {.path = path, .options = WEIR_OPTIONS_INIT, .request = WEIR_CHECK_REQUEST_INIT};
    engine_copy_sized(&c.options, options);
    engine_copy_sized(&c.request, request);
    const size_t n_tokens = c.request.n_tokens;
    if (n_tokens < 2 || n_tokens > SPEC_MAX_TOKENS || !c.request.on_arm)
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "the check needs 2 to %d tokens, but has %zu; give another prompt",
                           SPEC_MAX_TOKENS, n_tokens);
    if (c.request.split >= n_tokens)
        return status_fail(
            error, WEIR_BAD_ARGUMENT,
            "a split at %zu leaves none of the %zu tokens to go singly; lower --split",
            c.request.split, n_tokens);
    if (c.request.split == 0)
        c.request.split = n_tokens / 2;
    c.options.cache_folder = NULL;
    if (c.options.context == 0)
        c.options.context = (int32_t)n_tokens;
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    STATUS_TRY(weir_model_probe(path, &info, error));
    c.vocabulary = (size_t)info.vocabulary;
    const weir_status status = run_arms(&c, error);
    mem_free(c.reference);
    return status;
}
