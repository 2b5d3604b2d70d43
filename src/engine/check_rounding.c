/* The CPU runs the prompt at the f32 precision, and continues it greedily if it is short. The
 * device then takes all those tokens in one pass. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "engine/check.h"
#include "engine/device.h"

enum { LEAST_POSITIONS = 145 };
#define NEAR_TIE 0.1 /* of the standard deviation of a position's logits */

typedef struct {
    size_t n_positions, vocabulary, n_chosen; /* the last is the most of any layer */
    int32_t *tokens;                          /* [position] */
    float *logits;                            /* the CPU's, [position][vocabulary] */
    int32_t *experts;                         /* the CPU's, [layer][position][n_chosen] */
    size_t first; /* the position that index 0 of the current call stands for */
    weir_check_arm arm;
} comparison;

static int32_t *experts_at(const comparison *c, size_t layer, size_t position)
{
    return c->experts + (layer * c->n_positions + position) * c->n_chosen;
}

static void record_choices(void *context, size_t layer, size_t position,
                           const backend_choice *choices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        experts_at(context, layer, position)[i] = choices[i].index;
}

/* In any order. */
static void compare_choices(void *context, size_t layer, size_t position,
                            const backend_choice *choices, size_t count)
{
    comparison *c = context;
    const int32_t *expected = experts_at(c, layer, position);
    c->arm.router_choices += count;
    for (size_t i = 0; i < count; i++) {
        bool found = false;
        for (size_t j = 0; j < count; j++)
            found |= choices[j].index == expected[i];
        c->arm.agreeing_choices += found;
    }
}

static bool record_logits(void *context, size_t index, const float *logits)
{
    comparison *c = context;
    memcpy(c->logits + (c->first + index) * c->vocabulary, logits, c->vocabulary * sizeof *logits);
    return true;
}

static bool is_near_tie(const float *logits, size_t n)
{
    const size_t best = (size_t)sampler_argmax(logits, n);
    double sum = 0, squares = 0, second = -INFINITY;
    for (size_t i = 0; i < n; i++) {
        sum += logits[i];
        second = i != best && logits[i] > second ? logits[i] : second;
    }
    for (size_t i = 0; i < n; i++)
        squares += (logits[i] - sum / (double)n) * (logits[i] - sum / (double)n);
    return logits[best] - second <= NEAR_TIE * sqrt(squares / (double)n);
}

static bool compare_logits(void *context, size_t index, const float *logits)
{
    comparison *c = context;
    const float *expected = c->logits + index * c->vocabulary;
    if (check_compare_logits(&c->arm, logits, expected, c->vocabulary))
        c->arm.excused_flips += is_near_tie(expected, c->vocabulary);
    return true;
}

static weir_status run_on_cpu(comparison *c, weir_model *model, size_t n_prompt, weir_error *why)
{
    weir_sequence *sequence;
    STATUS_TRY(weir_sequence_open(model, &sequence, why));
    model->decoder->observer = (routing_observer){record_choices, c};
    weir_status status =
        weir_evaluate(sequence, c->tokens, n_prompt, n_prompt, record_logits, c, why);
    for (c->first = n_prompt; status == WEIR_OK && c->first < c->n_positions; c->first++) {
        c->tokens[c->first] =
            sampler_argmax(c->logits + (c->first - 1) * c->vocabulary, c->vocabulary);
        status = weir_evaluate(sequence, c->tokens + c->first, 1, 1, record_logits, c, why);
    }
    weir_sequence_close(sequence);
    return status;
}

static weir_status record_reference(comparison *c, const char *path, weir_options options,
                                    size_t n_prompt, weir_error *why)
{
    options.device = "cpu";
    options.precision = "f32";
    options.kv_format = NULL;
    weir_model *model;
    STATUS_TRY(weir_model_open(path, &options, &model, why));
    const weir_status status = run_on_cpu(c, model, n_prompt, why);
    weir_model_close(model);
    return status;
}

static weir_status run_on_device(comparison *c, weir_model *model, weir_error *why)
{
    weir_sequence *sequence;
    STATUS_TRY(weir_sequence_open(model, &sequence, why));
    model->decoder->observer = (routing_observer){compare_choices, c};
    const weir_status status =
        weir_evaluate(sequence, c->tokens, c->n_positions, c->n_positions, compare_logits, c, why);
    weir_sequence_close(sequence);
    return status;
}

/* The model is planned, and is loaded only once the CPU's has been closed. */
static weir_status compare(comparison *c, weir_model *model, const char *path,
                           const weir_options *options, const weir_check_request *request,
                           weir_error *why)
{
    const model_spec *spec = &model->decoder->spec;
    STATUS_TRY(engine_check_tokens(model, request->tokens, request->n_tokens, c->n_positions, why));
    for (size_t i = 0; i < spec->n_layers; i++)
        c->n_chosen = size_max(c->n_chosen, spec->layers[i].n_chosen);
    c->tokens = mem_alloc(NULL, c->n_positions, sizeof *c->tokens);
    c->logits = mem_alloc(NULL, c->n_positions * c->vocabulary, sizeof *c->logits);
    c->experts = mem_alloc(&model->budget, spec->n_layers * c->n_positions * c->n_chosen,
                           sizeof *c->experts);
    if (!c->tokens || !c->logits || !c->experts)
        return status_no_memory(why, "the logits to compare with");
    memcpy(c->tokens, request->tokens, request->n_tokens * sizeof *c->tokens);
    STATUS_TRY(record_reference(c, path, *options, request->n_tokens, why));
    for (size_t i = request->split; request->inject_fault && i < c->n_positions; i++)
        c->tokens[i] = (c->tokens[i] + 1) % (int32_t)c->vocabulary;
    STATUS_TRY(engine_load(model, options, &(engine_seams){0}, why));
    STATUS_TRY(run_on_device(c, model, why));
    request->on_arm(request->context, &c->arm);
    return WEIR_OK;
}

weir_status check_rounding(const char *path, const weir_options *options,
                           const weir_check_request *request, size_t vocabulary, bool *applies,
                           weir_error *why)
{
    *applies = false;
    if (!device_is_named(options))
        return WEIR_OK;
    const size_t n = size_max(request->n_tokens, LEAST_POSITIONS);
    comparison c = {.n_positions = n,
                    .vocabulary = vocabulary,
                    .arm = {.name = "against-cpu-f32", .own_rounding = true, .positions = n}};
    weir_options settings = *options;
    /* So that what is left to the CPU adds no error of its own. */
    if (!options->precision && !options->kv_format)
        settings.precision = "f32";
    settings.draft = "off";
    settings.chunk = (int32_t)n;
    settings.context = options->context ? options->context : (int32_t)n;
    settings.reserved_bytes +=
        mem_cost(n * vocabulary * sizeof(float)) + mem_cost(n * sizeof(int32_t));
    /* The device is opened once, since a simulator may not outlive its first client. */
    weir_model *model;
    weir_status status = engine_prepare(path, &settings, &(engine_seams){0}, &model, why);
    const bool has_device = model && model->sides[SIDE_DEVICE];
    *applies = has_device && model->device_facts.own_rounding;
    if (*applies && status == WEIR_OK)
        status = compare(&c, model, path, &settings, request, why);
    mem_free(c.experts);
    mem_free(c.logits);
    mem_free(c.tokens);
    weir_model_close(model);
    return has_device && !*applies ? WEIR_OK : status;
}
