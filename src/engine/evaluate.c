/* Runs a sequence's tokens through the model: a prompt in chunks, or a draft in one pass. */
#include <string.h>

#include "engine/model.h"

weir_status engine_reserve(weir_sequence *sequence, size_t length, weir_error *why)
{
    weir_model *model = sequence->model;
    size_t bytes[SIDE_COUNT] = {0};
    for (model_side side = 0; side < SIDE_COUNT && model->prefixes.n_kept; side++)
        bytes[side] = state_bytes_to_reserve(sequence->state, side, length);
    if (bytes[SIDE_HOST] || bytes[SIDE_DEVICE])
        prefixes_make_room(model, bytes);
    weir_status status;
    while ((status = state_reserve(sequence->state, length, why)) == WEIR_NO_MEMORY &&
           prefixes_give_way(model))
        continue;
    if (status != WEIR_OK)
        decoder_finish(model->decoder, NULL);
    return status;
}

bool engine_report(const weir_model *model, size_t n_before, size_t n_rows, size_t total,
                   double layers_done)
{
    const double share = layers_done / (double)model->decoder->spec.n_layers;
    return model->progress(model->progress_context, WEIR_STAGE_EVALUATE,
                           n_before + (size_t)((double)n_rows * share), total);
}

typedef struct {
    const weir_model *model;
    size_t first, count, total; /* tokens */
} chunk;

static bool report_progress(void *context, double layers_done)
{
    const chunk *part = context;
    return engine_report(part->model, part->first, part->count, part->total, layers_done);
}

static pass_watcher watcher_of(chunk *part)
{
    return (pass_watcher){part->model->progress ? report_progress : NULL, part};
}

static weir_status run_chunk(pass_span span, model_pass *pass, chunk *part, weir_error *why)
{
    span.start = span.sequence->state->length;
    span.end = span.start + part->count;
    STATUS_TRY(engine_reserve(span.sequence, span.end, why));
    STATUS_TRY(spans_begin(pass, &span, 1, watcher_of(part), why));
    return spans_finish(pass, &span, 1, why);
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
size_t engine_choose_rows(const weir_sequence *sequence, size_t n_left)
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

weir_status engine_evaluate_span(const pass_span *work, weir_error *why)
{
    weir_model *model = work->sequence->model;
    STATUS_TRY(engine_check_exact(model, work->end, why));
    weir_status status = WEIR_OK;
    for (chunk part = {model, 0, 0, work->end - work->sequence->state->length};
         status == WEIR_OK && part.first < part.total; part.first += part.count) {
        model_pass *own_pass = NULL;
        part.count = engine_choose_rows(work->sequence, part.total - part.first);
        if (part.count > model->decoder->plan.chunk &&
            pass_open(&own_pass, model->decoder, part.count, NULL) != WEIR_OK)
            part.count = model->decoder->plan.chunk;
        if (!own_pass && model->is_verifying)
            STATUS_TRY(pass_open(&own_pass, model->decoder, part.count, why));
        status = run_chunk(*work, own_pass ? own_pass : model->pass, &part, why);
        pass_close(own_pass);
        engine_pass_on_warnings(model);
    }
    return status;
}

typedef struct {
    const engine_evaluation *work;
    size_t start;
} indexing;

static bool give_by_index(void *context, size_t position, const float *logits)
{
    const indexing *from = context;
    return from->work->sink(from->work->context, position - from->start, logits);
}

weir_status engine_evaluate(weir_sequence *sequence, const engine_evaluation *work, weir_error *why)
{
    indexing from = {work, sequence->state->length};
    const size_t end = from.start + work->n_tokens;
    if (work->n_tokens)
        memmove(sequence->tokens + from.start, work->tokens, work->n_tokens * sizeof(int32_t));
    const pass_span span = {.sequence = sequence,
                            .end = end,
                            .logits_from = end - work->n_logits,
                            .sink = give_by_index,
                            .context = &from,
                            .row_flags = work->row_flags,
                            .marks = work->marks};
    return engine_evaluate_span(&span, why);
}

typedef struct {
    const token_draft *draft;
    engine_judge judge;
    void *context;
    size_t row; /* the last that is accepted; the judge has not seen its logits unless `ended` */
    bool ended;
} verdict;

/* A row's children come after it. */
static bool follow_path(void *context, size_t row, const float *logits)
{
    verdict *v = context;
    if (v->ended || row != v->row)
        return true;
    const int32_t token = v->judge(v->context, logits);
    while (++row < v->draft->n_rows &&
           (v->draft->parents[row] != (int32_t)v->row || v->draft->tokens[row] != token))
        continue;
    v->ended = row == v->draft->n_rows;
    v->row = v->ended ? v->row : row;
    return true;
}

weir_status engine_verify(weir_sequence *sequence, const token_draft *draft, engine_judge judge,
                          void *context, uint64_t *n_accepted, weir_error *why)
{
    weir_model *model = sequence->model;
    const size_t start = sequence->state->length;
    model_row *rows = pass_rows(model->pass);
    size_t end = 0;
    for (size_t i = 0; i < draft->n_rows; i++) {
        rows[i] = (model_row){.sequence = sequence->state,
                              .position = i ? rows[draft->parents[i]].position + 1 : (int32_t)start,
                              .token = draft->tokens[i],
                              .parent = draft->parents[i],
                              .flags = ROW_LOGITS | ROW_DRAFT};
        end = size_max(end, (size_t)rows[i].position + 1);
    }
    chunk part = {model, 0, 1, 1};
    verdict v = {draft, judge, context, 0, false};
    STATUS_TRY(engine_reserve(sequence, end, why));
    STATUS_TRY(pass_begin(model->pass, draft->n_rows, watcher_of(&part), why));
    model->is_verifying = true;
    const weir_status status = pass_complete(model->pass, follow_path, &v, why);
    model->is_verifying = false;
    STATUS_TRY(status);
    model->passes++;
    *n_accepted += (size_t)rows[v.row].position - start;
    for (int32_t row = (int32_t)v.row; row != ROW_NO_PARENT; row = rows[row].parent)
        sequence->tokens[rows[row].position] = rows[row].token;
    STATUS_TRY(pass_commit_draft(model->pass, v.row, why));
    engine_pass_on_warnings(model);
    const pass_span kept = {.sequence = sequence, .start = start, .end = sequence->state->length};
    return drafting_follow(&(draft_commit){model->pass, &kept, 1}, why);
}
