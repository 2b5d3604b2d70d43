/* The self-check: the logits of one prefill, against those of every other path. */
#include "engine/check.h"

#include <math.h>
#include <string.h>

#include "base/size.h"
#include "engine/device.h"
#include "format/scalar.h"

typedef enum {
    FEED_WHOLE,      /* one prefill */
    FEED_GENERATION, /* a prefix that wants only its last logits, then token by token */
    FEED_SPLIT,      /* the same, with all the logits */
    FEED_ODD_CHUNKS,
    FEED_DRAFTS,   /* a prefix, then drafts of every shape, right and wrong */
    FEED_RESTORED, /* the tokens after a prefix, from a snapshot that a longer pass took */
} feed;

typedef struct {
    const char *path;
    weir_options options;
    weir_check_request request;
    size_t vocabulary;
    float *reference; /* [token][vocabulary] */
    bool recording;
    const char *feeds_skipped; /* why, if the way that tokens are fed may change the logits */
    size_t first;              /* the token that index 0 of the current call stands for */
    weir_check_arm arm;
} checker;

bool check_compare_logits(weir_check_arm *arm, const float *logits, const float *expected,
                          size_t vocabulary)
{
    double largest = 0, gap = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        arm->not_finite += !isfinite(logits[i]) || !isfinite(expected[i]);
        arm->differing_logits += float_bits(logits[i]) != float_bits(expected[i]);
        /* Not fmax: GCC 12 for AArch64 crashes as it vectorises that. */
        const double size = fabs((double)expected[i]), off = fabs((double)logits[i] - expected[i]);
        largest = size > largest ? size : largest;
        gap = off > gap ? off : gap;
    }
    if (gap > 0)
        arm->max_relative_gap = fmax(arm->max_relative_gap, gap / largest);
    const bool flips = sampler_argmax(logits, vocabulary) != sampler_argmax(expected, vocabulary);
    arm->argmax_flips += flips;
    return flips;
}

static bool take_logits(void *context, size_t index, const float *logits)
{
    checker *c = context;
    float *expected = c->reference + (c->first + index) * c->vocabulary;
    if (c->recording)
        memcpy(expected, logits, c->vocabulary * sizeof *logits);
    check_compare_logits(&c->arm, logits, expected, c->vocabulary);
    return true;
}

static size_t next_count(const checker *c, feed how, size_t call)
{
    static const size_t odd_sizes[] = {3, 1, 7, 13, 5, 29, 9, 67};
    if (how == FEED_ODD_CHUNKS)
        return odd_sizes[call % COUNT_OF(odd_sizes)];
    return how == FEED_WHOLE ? c->request.n_tokens : call == 0 ? c->request.split : 1;
}

static weir_status feed_chunks(checker *c, weir_sequence *sequence, feed how, size_t end,
                               weir_error *why)
{
    const weir_model *model = sequence->model;
    for (size_t call = 0; c->first < end; call++) {
        const size_t count = size_min(next_count(c, how, call), end - c->first);
        const bool faulty = c->request.inject_fault && how == FEED_GENERATION && call == 1;
        const engine_evaluation work = {c->request.tokens + c->first,
                                        count,
                                        how == FEED_GENERATION ? 1 : count,
                                        take_logits,
                                        c,
                                        .row_flags = faulty ? ROW_MISPLACE : 0};
        STATUS_TRY(engine_evaluate(sequence, &work, why));
        if (count == 1 && model->progress) /* a lone token reports none of its own worth showing */
            model->progress(model->progress_context, WEIR_STAGE_EVALUATE, c->first + 1,
                            c->request.n_tokens);
        c->first += count;
    }
    return WEIR_OK;
}

static int32_t judge_by_prompt(void *context, const float *logits)
{
    checker *c = context;
    take_logits(c, 0, logits);
    return ++c->first < c->request.n_tokens ? c->request.tokens[c->first] : -1;
}

/* The chain goes wrong at another depth in each round, or nowhere. In every other run of rounds a
 * leaf has the right token there. */
static token_draft make_draft(const checker *c, size_t most_rows, size_t round)
{
    const int32_t *tokens = c->request.tokens + c->first;
    const size_t wrong = 1 + round % most_rows;
    const bool has_leaf = round / most_rows % 2 && most_rows > 2;
    token_draft draft = {.n_rows = size_min(most_rows - has_leaf, c->request.n_tokens - c->first)};
    for (size_t i = 0; i < draft.n_rows; i++) {
        draft.tokens[i] = (tokens[i] + (i == wrong)) % (int32_t)c->vocabulary;
        draft.parents[i] = (int32_t)i - 1;
    }
    if (has_leaf && wrong < draft.n_rows) {
        draft.tokens[draft.n_rows] = tokens[wrong];
        draft.parents[draft.n_rows++] = (int32_t)wrong - 1;
    }
    return draft;
}

static weir_status feed_drafts(checker *c, weir_sequence *sequence, weir_error *why)
{
    const model_decoder *decoder = sequence->model->decoder;
    const size_t most_rows = size_min(decoder->draft_rows, decoder->plan.chunk);
    uint64_t n_accepted = 0;
    if (most_rows == 0) {
        c->arm.skipped = "drafting is off, or the ceiling has no room for it";
        return WEIR_OK;
    }
    STATUS_TRY(feed_chunks(c, sequence, FEED_SPLIT, c->request.split, why));
    for (size_t round = 0; c->first < c->request.n_tokens; round++) {
        const token_draft draft = make_draft(c, most_rows, round);
        STATUS_TRY(engine_verify(sequence, &draft, judge_by_prompt, c, &n_accepted, why));
    }
    return WEIR_OK;
}

static weir_status feed_restored(checker *c, weir_sequence *sequence, weir_error *why)
{
    const weir_check_request *request = &c->request;
    const engine_evaluation work = {request->tokens, request->n_tokens,
                                    .marks = {1, {request->split}}};
    STATUS_TRY(engine_evaluate(sequence, &work, why));
    weir_sequence_rewind(sequence, 0);
    prefixes_adopt(sequence, request->tokens, request->n_tokens, request->n_tokens - 1);
    c->first = weir_sequence_length(sequence);
    if (c->first > 0)
        return feed_chunks(c, sequence, FEED_ODD_CHUNKS, request->n_tokens, why);
    c->arm.skipped = "the ceiling has no room for a snapshot";
    return WEIR_OK;
}

static weir_status skip_arm(const checker *c, const char *name, const char *reason)
{
    c->request.on_arm(c->request.context, &(weir_check_arm){.name = name, .skipped = reason});
    return WEIR_OK;
}

static weir_status run_arm(checker *c, weir_model *model, const char *name, feed how,
                           weir_error *why)
{
    if (how != FEED_WHOLE && c->feeds_skipped)
        return skip_arm(c, name, c->feeds_skipped);
    weir_sequence *sequence;
    STATUS_TRY(weir_sequence_open(model, &sequence, why));
    c->arm = (weir_check_arm){.name = name, .positions = c->request.n_tokens};
    c->recording = how == FEED_WHOLE;
    c->first = 0;
    const weir_status status = how == FEED_DRAFTS ? feed_drafts(c, sequence, why)
                               : how == FEED_RESTORED
                                   ? feed_restored(c, sequence, why)
                                   : feed_chunks(c, sequence, how, c->request.n_tokens, why);
    weir_sequence_close(sequence);
    if (status == WEIR_OK)
        c->request.on_arm(c->request.context, &c->arm);
    return status;
}

static weir_status run_reopened(checker *c, const weir_options *options,
                                const device_seams *placement, const char *name,
                                const char *skipped, weir_error *why)
{
    if (skipped)
        return skip_arm(c, name, skipped);
    weir_model *model;
    STATUS_TRY(engine_open(c->path, options, &(engine_seams){.device = *placement}, &model, why));
    const weir_status status = run_arm(c, model, name, FEED_SPLIT, why);
    weir_model_close(model);
    return status;
}

/* What the model turned out to be. */
typedef struct {
    cpu_tier tier;
    bool routed, on_device, is_native;
    size_t n_layers;
} model_traits;

/* The arms that need no other settings. */
static weir_status run_feeds(checker *c, model_traits *traits, weir_error *why)
{
    const size_t n_tokens = c->request.n_tokens;
    weir_options options = c->options;
    options.chunk = (int32_t)n_tokens;
    options.reserved_bytes += mem_cost(n_tokens * c->vocabulary * sizeof(float));
    weir_model *model;
    STATUS_TRY(weir_model_open(c->path, &options, &model, why));
    *traits = (model_traits){model->tier, model->decoder->experts != NULL,
                             model->sides[SIDE_DEVICE] != NULL, model->device_facts.is_native,
                             model->decoder->spec.n_layers};
    if (device_rounds_by_side(model))
        c->feeds_skipped = "at the native precision, experts that change sides round otherwise";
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
    if (status == WEIR_OK)
        status = run_arm(c, model, "speculation", FEED_DRAFTS, why);
    if (status == WEIR_OK)
        status = run_arm(c, model, "restore", FEED_RESTORED, why);
    weir_model_close(model);
    return status;
}

#define NO_EXPERTS "the model has no routed experts"
#define OWN_ROUNDING "at the native precision, the device rounds otherwise than the CPU"

static weir_status run_cpu_arms(checker *c, const model_traits *traits, const char *skipped,
                                weir_error *why)
{
    static const char *const tier_arms[CPU_TIER_COUNT] = {
        "tier-portable", "tier-avx2", "tier-avxvnni", "tier-avx512", "tier-neon"};
    const device_seams planned = {0};
    weir_options on_cpu = c->options;
    on_cpu.device = "cpu";
    weir_options options = on_cpu;
    options.threads = 1;
    STATUS_TRY(run_reopened(c, &options, &planned, "one-thread", skipped, why));
    for (cpu_tier tier = 0; tier < CPU_TIER_COUNT; tier++) {
        if (!cpu_tier_applies(tier))
            continue;
        options = on_cpu;
        options.cpu_tier = cpu_tier_name(tier);
        const char *reason = !cpu_tier_present(tier) ? "this CPU lacks it"
                             : tier > traits->tier   ? "above the --cpu-tier cap"
                                                     : skipped;
        STATUS_TRY(run_reopened(c, &options, &planned, tier_arms[tier], reason, why));
    }
    options = on_cpu;
    options.expert_cache_bytes = 0;
    return run_reopened(c, &options, &planned, "empty-expert-cache",
                        traits->routed ? skipped : NO_EXPERTS, why);
}

static weir_status run_device_arms(checker *c, const model_traits *traits, const char *skipped,
                                   weir_error *why)
{
    const char *skips_experts = traits->routed ? skipped : NO_EXPERTS;
    const device_seams half = {.n_host_layers = (traits->n_layers + 1) / 2, .send_from_rows = 2};
    const device_seams on_host = {.absent_share = 1, .send_from_rows = SIZE_MAX};
    const device_seams moving = {.absent_share = 0.5, .send_from_rows = 2, .restless = true};
    STATUS_TRY(run_reopened(c, &c->options, &half, "half-the-layers", skipped, why));
    STATUS_TRY(run_reopened(c, &c->options, &on_host, "experts-on-cpu", skips_experts, why));
    return run_reopened(c, &c->options, &moving, "experts-moving", skips_experts, why);
}

static weir_status run_arms(checker *c, weir_error *why)
{
    model_traits traits;
    STATUS_TRY(run_feeds(c, &traits, why));
    c->options.draft = "off"; /* so the other arms also show that an MTP head changes nothing */
    const char *skipped = traits.is_native ? OWN_ROUNDING : NULL;
    STATUS_TRY(run_cpu_arms(c, &traits, skipped, why));
    return traits.on_device ? run_device_arms(c, &traits, skipped, why) : WEIR_OK;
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
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    STATUS_TRY(weir_model_probe(path, &info, error));
    c.vocabulary = (size_t)info.vocabulary;
    bool is_done;
    STATUS_TRY(check_rounding(path, &c.options, &c.request, c.vocabulary, &is_done, error));
    if (is_done)
        return WEIR_OK;
    if (c.options.context == 0)
        c.options.context = (int32_t)n_tokens;
    const weir_status status = run_arms(&c, error);
    mem_free(c.reference);
    return status;
}
