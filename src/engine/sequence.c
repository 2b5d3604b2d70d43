#include <string.h>

#include "base/size.h"
#include "engine/model.h"

weir_status weir_sequence_open(weir_model *model, weir_sequence **out, weir_error *error)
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
        return status_fail(why, WEIR_CONTEXT_FULL,
                           "the prompt has %zu tokens, but the GPU has room for a context of %zu; "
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

typedef struct {
    const engine_evaluation *work;
    const weir_model *model;
    size_t first, count; /* of its tokens */
} chunk;

static bool give_logits(void *context, size_t row, const float *logits)
{
    const chunk *part = context;
    return part->work->sink(part->work->context, part->first + row, logits);
}

static bool report_progress(void *context, double layers_done)
{
    const chunk *part = context;
    const weir_model *model = part->model;
    return model->progress(model->progress_context, WEIR_STAGE_EVALUATE,
                           part->first + (size_t)((double)part->count * layers_done /
                                                  (double)model->decoder->spec.n_layers),
                           part->work->n_tokens);
}

static weir_status run_chunk(weir_sequence *sequence, model_pass *pass, chunk *part,
                             weir_error *why)
{
    weir_model *model = sequence->model;
    const engine_evaluation *work = part->work;
    const size_t start = sequence->state->length;
    memmove(sequence->tokens + start, work->tokens + part->first, part->count * sizeof(int32_t));
    model_row *rows = pass_rows(pass);
    for (size_t i = 0; i < part->count; i++) {
        const bool wanted = part->first + i + work->n_logits >= work->n_tokens;
        rows[i] = (model_row){.sequence = sequence->state,
                              .position = (int32_t)(start + i),
                              .token = sequence->tokens[start + i],
                              .parent = i ? (int32_t)i - 1 : ROW_NO_PARENT,
                              .flags = ROW_COMMIT | (wanted ? ROW_LOGITS : 0) | work->row_flags};
    }
    model->passes++;
    STATUS_TRY(pass_begin(pass, part->count,
                          (pass_watcher){model->progress ? report_progress : NULL, part}, why));
    while (pass_layers_done(pass) < model->decoder->spec.n_layers)
        STATUS_TRY(pass_run_layer(pass, why));
    return pass_finish(pass, give_logits, part, why);
}

/* A pass and its pages may take three quarters of what the host's slots can spare. On a device, a
 * pass may take what its pages leave free, and a quarter of the slots unless they hold every
 * expert. */
static bool has_room_for(const weir_sequence *sequence, size_t rows)
{
    const model_decoder *decoder = sequence->model->decoder;
    const size_t length = sequence->state->length + rows, planned = decoder->plan.chunk;
    if (pass_bytes(decoder, SIDE_HOST, rows, planned) +
            state_bytes_to_reserve(sequence->state, SIDE_HOST, length) >
        experts_bytes_to_spare(decoder->experts) / 4 * 3)
        return false;
    const backend *device = decoder->sides[SIDE_DEVICE];
    if (!device)
        return true;
    const size_t pages = state_bytes_to_reserve(sequence->state, SIDE_DEVICE, length);
    const size_t unused = device->ops->free_bytes(device),
                 slots = experts_counts(decoder->experts).device_bytes;
    const expert_sources sources = decoder_expert_sources(decoder);
    const bool stays_whole = slots >= experts_routed_bytes(&sources) && pages <= unused;
    const size_t slots_left = slots - size_min(slots, pages - size_min(pages, unused));
    return pass_bytes(decoder, SIDE_DEVICE, rows, planned) +
               sequence->model->device_facts.slack_bytes <=
           unused - size_min(pages, unused) + (stays_whole ? 0 : slots_left / 4);
}

/* Each chunk is a sweep of the disk, or of the link to a device, so where experts are streamed the
 * fewest equal chunks are taken that there is room for. */
static size_t choose_rows(const weir_sequence *sequence, size_t n_left)
{
    const store_plan *plan = &sequence->model->decoder->plan;
    if (n_left <= plan->chunk || plan->long_chunk == plan->chunk)
        return size_min(n_left, plan->chunk);
    for (size_t n_chunks = size_divide_up(n_left, plan->long_chunk);;
         n_chunks += 1 + n_chunks / 8) {
        const size_t rows = size_divide_up(n_left, n_chunks);
        if (rows <= plan->chunk)
            return plan->chunk;
        if (has_room_for(sequence, rows))
            return rows;
    }
}

weir_status engine_evaluate(weir_sequence *sequence, const engine_evaluation *work, weir_error *why)
{
    weir_model *model = sequence->model;
    STATUS_TRY(engine_check_exact(sequence->model, sequence->state->length + work->n_tokens, why));
    weir_status status = WEIR_OK;
    for (chunk part = {work, model, 0, 0}; status == WEIR_OK && part.first < work->n_tokens;
         part.first += part.count) {
        model_pass *long_pass = NULL;
        part.count = choose_rows(sequence, work->n_tokens - part.first);
        if (part.count > model->decoder->plan.chunk &&
            pass_open(&long_pass, model->decoder, part.count, NULL) != WEIR_OK)
            part.count = model->decoder->plan.chunk;
        status = run_chunk(sequence, long_pass ? long_pass : model->pass, &part, why);
        pass_close(long_pass);
        engine_pass_on_warnings(model);
    }
    return status;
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
    const engine_evaluation work = {tokens, n_tokens, n_logits, sink, context, 0};
    return engine_evaluate(sequence, &work, error);
}
