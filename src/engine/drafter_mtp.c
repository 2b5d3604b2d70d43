/* Guesses with the model's own MTP head.
 *
 * The head's row p takes the trunk's hidden row p and token p + 1, and attends to all its earlier
 * rows. So each commit is followed by a pass that stores the head's keys from the trunk's true
 * hidden rows, over whatever guessing left there. */
#include <math.h>

#include "engine/model.h"

enum { LEAST_SCORED = 32768, RECENT_TOKENS = 512 };
#define NEGLIGIBLE_GAP 12.0f /* below the highest logit */

/* It cannot be cancelled: the pages would be kept, and saved, without the head's keys. */
static weir_status follow(drafter *self, const draft_commit *commit, weir_error *why)
{
    (void)self;
    model_row *rows = pass_rows(commit->pass);
    size_t n_rows = 0;
    for (const pass_span *span = commit->spans; span < commit->spans + commit->n_spans; span++) {
        sequence_state *state = span->sequence->state;
        for (size_t next = span->start + !state->had_hidden; next < span->end; next++)
            rows[n_rows++] = (model_row){
                .sequence = state,
                .position = (int32_t)next - 1,
                .token = span->sequence->tokens[next],
                .parent = ROW_NO_PARENT,
                .hidden = next > span->start ? (int32_t)(span->first_row + next - span->start) - 1
                                             : ROW_EARLIER_HIDDEN};
    }
    if (n_rows == 0)
        return WEIR_OK;
    STATUS_TRY(pass_begin_mtp(commit->pass, n_rows, rows->sequence->decoder->spec.vocabulary,
                              (pass_watcher){0}, why));
    return pass_complete(commit->pass, NULL, NULL, why);
}

/* A BPE vocabulary has its frequent tokens first, so a guess scores only as many as cover 99% of
 * the recent text. A device's matrices cannot be cut short, and it has less to gain. */
static size_t count_scored(const model_decoder *decoder, const sampler_request *text)
{
    const size_t n_recent = size_min(text->n_tokens, RECENT_TOKENS);
    for (size_t count = LEAST_SCORED;
         !decoder->sides[SIDE_DEVICE] && count < decoder->spec.vocabulary; count += LEAST_SCORED) {
        size_t n_outside = 0;
        for (size_t i = text->n_tokens - n_recent; i < text->n_tokens; i++)
            n_outside += (size_t)text->tokens[i] >= count;
        if (100 * n_outside <= n_recent)
            return count;
    }
    return decoder->spec.vocabulary;
}

typedef struct {
    token_sampler *sampler;
    const sampler_request *request;
    size_t n_scored;
    draft_guess *out;
} ranking;

/* The highest logit whose token is not among the candidates yet. */
static int32_t runner_up(const ranking *r, const float *logits)
{
    int32_t best = -1;
    float highest = -INFINITY;
    for (int32_t token = 0; (size_t)token < r->n_scored; token++) {
        if (logits[token] <= highest)
            continue;
        bool taken = false;
        for (size_t i = 0; i < r->out->count; i++)
            taken |= r->out->at[i].token == token;
        best = taken ? best : token;
        highest = taken ? highest : logits[token];
    }
    return best;
}

/* The first candidate is the draw that the trunk will make, if its logits are like these. */
static bool rank(void *context, size_t row, const float *logits)
{
    (void)row;
    const ranking *r = context;
    draft_guess *out = r->out;
    for (int32_t token = sampler_pick(r->sampler, r->request, logits); token >= 0;
         token = out->count < DRAFT_CANDIDATES ? runner_up(r, logits) : -1)
        out->at[out->count++].token = token;
    float highest = -INFINITY, total = 0;
    for (size_t i = 0; i < out->count; i++)
        highest = fmaxf(highest, logits[out->at[i].token]);
    for (size_t token = 0; token < r->n_scored; token++)
        if (logits[token] > highest - NEGLIGIBLE_GAP)
            total += expf(logits[token] - highest);
    for (size_t i = 0; i < out->count; i++)
        out->at[i].confidence = expf(logits[out->at[i].token] - highest) / fmaxf(total, 1);
    return true;
}

static weir_status guess(drafter *self, weir_sequence *sequence, const sampler_request *request,
                         size_t depth, draft_guess *out, weir_error *why)
{
    (void)self;
    weir_model *model = sequence->model;
    ranking r = {&model->sampler, request, count_scored(model->decoder, request), out};
    STATUS_TRY(engine_reserve(sequence, request->n_tokens - 1, why));
    *pass_rows(model->pass) = (model_row){.sequence = sequence->state,
                                          .position = (int32_t)request->n_tokens - 2,
                                          .token = request->tokens[request->n_tokens - 1],
                                          .parent = ROW_NO_PARENT,
                                          .flags = ROW_LOGITS,
                                          .hidden = depth ? 0 : ROW_LAST_HIDDEN};
    STATUS_TRY(pass_begin_mtp(model->pass, 1, r.n_scored, (pass_watcher){0}, why));
    return pass_complete(model->pass, rank, &r, why);
}

const drafter_ops drafter_mtp = {follow, guess};
