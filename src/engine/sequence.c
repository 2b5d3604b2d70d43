/* Sequences, and what they may hold. */
#include "base/size.h"
#include "engine/model.h"

static weir_status open_sequence(weir_model *model, weir_sequence **out, weir_error *error)
{
    const size_t capacity = model->decoder->plan.context + 1;
    weir_sequence *sequence =
        mem_alloc(&model->budget, 1, sizeof *sequence + capacity * sizeof(int32_t));
    if (!sequence)
        return status_no_memory(error, "a sequence");
    sequence->model = model;
    const weir_status status = state_open(&sequence->state, model->decoder, error);
    if (status == WEIR_OK)
        *out = sequence;
    else
        mem_free(sequence);
    return status;
}

weir_status weir_sequence_open(weir_model *model, weir_sequence **out, weir_error *error)
{
    weir_status status;
    while ((status = open_sequence(model, out, error)) == WEIR_NO_MEMORY &&
           prefixes_give_way(model))
        continue;
    return status;
}

void weir_sequence_close(weir_sequence *sequence)
{
    if (sequence)
        state_close(sequence->state);
    mem_free(sequence);
}

size_t weir_sequence_length(const weir_sequence *sequence)
{
    return sequence->state->length;
}

size_t weir_sequence_rewind(weir_sequence *sequence, size_t length)
{
    state_rewind(sequence->state, size_min(length, sequence->state->length));
    return sequence->state->length;
}

weir_status engine_check_exact(const weir_model *model, size_t total, weir_error *why)
{
    if (!model->exact_positions || total <= model->exact_positions)
        return WEIR_OK;
    return status_fail(
        why, WEIR_CONTEXT_FULL,
        "%s: these files lack the model's indexer, so they are exact for %zu tokens, not %zu; "
        "keep to --context %zu, or add --dense-attention to attend to every position",
        model->source->path, model->exact_positions, total, model->exact_positions);
}

weir_status engine_check_tokens(const weir_model *model, const int32_t *tokens, size_t n_tokens,
                                size_t total, weir_error *why)
{
    const model_spec *spec = &model->decoder->spec;
    const size_t context = model->decoder->plan.context;
    STATUS_TRY(engine_check_exact(model, total, why));
    if (total > context && model->context_is_planned && context < spec->trained_context &&
        model->sides[SIDE_DEVICE] && context == model->device_context)
        return status_fail(
            why, WEIR_CONTEXT_FULL,
            "the prompt has %zu tokens, but the device has room for a context of %zu; "
            "shorten it, or raise --context, which moves layers to the CPU",
            total, context);
    if (total > context && model->context_is_planned && context < spec->trained_context)
        return status_fail(why, WEIR_CONTEXT_FULL,
                           "the prompt has %zu tokens, but the memory ceiling leaves a context of "
                           "%zu; shorten it, or raise --memory (--context N says by how much)",
                           total, context);
    if (total > context)
        return status_fail(why, WEIR_CONTEXT_FULL,
                           "the prompt has %zu tokens, but the context holds %zu; shorten it, or "
                           "raise --context (the model was trained for %zu)",
                           total, context, spec->trained_context);
    for (size_t i = 0; i < n_tokens; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= spec->vocabulary)
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "token id %d is outside this model's vocabulary of %zu; use ids "
                               "from its own tokenizer",
                               tokens[i], spec->vocabulary);
    return WEIR_OK;
}

weir_status weir_evaluate(weir_sequence *sequence, const int32_t *tokens, size_t n_tokens,
                          size_t n_logits, weir_logits_sink sink, void *context, weir_error *error)
{
    if (n_logits > n_tokens || (n_logits && !sink))
        return status_fail(
            error, WEIR_BAD_ARGUMENT,
            "asked for the logits of %zu tokens; that needs as many tokens, and a sink", n_logits);
    STATUS_TRY(engine_check_tokens(sequence->model, tokens, n_tokens,
                                   sequence->state->length + n_tokens, error));
    const engine_evaluation work = {tokens, n_tokens, n_logits, sink, context, .row_flags = 0};
    return engine_evaluate(sequence, &work, error);
}
