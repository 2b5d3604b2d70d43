#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "engine/model.h"

#define USUAL_TAU 0.6f
#define LEAST_GAIN 1.05 /* that a draft is expected to bring */
/* In plain passes. A head that never pays costs the first, and then the second for each pass. */
#define FIRST_CREDIT 1.0
#define CREDIT_PER_PASS 0.005
#define MOST_CREDIT 8.0

weir_status drafting_check_options(const weir_options *options, weir_error *why)
{
    if (!engine_drafts_by(options, "auto") && !engine_drafts_by(options, "off") &&
        !engine_drafts_by(options, "mtp") && !engine_drafts_by(options, "lookup"))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "there is no drafter '%s'; use auto, off, mtp or lookup",
                           options->draft);
    if (options->draft_rows < 0 || options->draft_rows > DRAFT_MAX_ROWS ||
        !(options->draft_tau <= 1))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%d draft rows or a tau of %g are out of range; use at most %d and 1",
                           options->draft_rows, options->draft_tau, DRAFT_MAX_ROWS);
    return WEIR_OK;
}

weir_status drafting_init(weir_model *model, const weir_options *options, drafter *stand_in,
                          weir_error *why)
{
    model_drafting *d = &model->drafting;
    *d = (model_drafting){.mtp = {&drafter_mtp},
                          .tau = options->draft_tau < 0 ? USUAL_TAU : options->draft_tau,
                          .adapts = engine_drafts_by(options, "auto") && !stand_in,
                          .mtp_hit_rate = 0.7,
                          .mtp_credit = FIRST_CREDIT};
    costs_init(&d->costs, model->decoder);
    if (model->decoder->spec.uses_mtp && !stand_in)
        d->drafters[DRAFTER_MTP] = &d->mtp;
    if (!model->decoder->draft_rows || engine_drafts_by(options, "mtp"))
        return WEIR_OK;
    if (!stand_in && !(d->lookup = lookup_open(&model->budget, model->decoder->plan.context)))
        return status_no_memory(why, "looking up drafts");
    d->drafters[DRAFTER_LOOKUP] = stand_in ? stand_in : d->lookup;
    return WEIR_OK;
}

void drafting_free(model_drafting *drafting)
{
    mem_free(drafting->lookup);
}

/* A drafter whose numbers overflow, or that finds no memory, only has nothing to say. */
static weir_status forgive(weir_status status)
{
    return status == WEIR_NUMERIC || status == WEIR_NO_MEMORY ? WEIR_OK : status;
}

weir_status drafting_follow(const draft_commit *commit, weir_error *why)
{
    drafter *const *drafters = commit->spans->sequence->model->drafting.drafters;
    for (size_t i = 0; i < DRAFTER_COUNT; i++)
        if (drafters[i])
            STATUS_TRY(forgive(drafters[i]->ops->follow(drafters[i], commit, why)));
    return WEIR_OK;
}

static double chance_of(const model_drafting *d, size_t source, size_t depth, size_t rank)
{
    const float confidence = d->guesses[source][depth].at[rank].confidence;
    return d->adapts ? odds_estimate(&d->odds[source], odds_kind_of(depth, rank), confidence)
                     : confidence;
}

/* The first guess below tau still gets a row, but none follows it. */
static weir_status guess_chain(weir_sequence *sequence, sampler_request request, size_t source,
                               size_t most_depth, weir_error *why)
{
    model_drafting *d = &sequence->model->drafting;
    drafter *own = d->drafters[source];
    double reached = 1;
    for (size_t depth = 0; depth < most_depth; depth++) {
        draft_guess *guess = &d->guesses[source][depth];
        guess->count = 0;
        STATUS_TRY(forgive(own->ops->guess(own, sequence, &request, depth, guess, why)));
        if (guess->count == 0)
            break;
        d->depths[source]++;
        sequence->tokens[request.n_tokens++] = guess->at[0].token;
        request.n_guessed++;
        const double chance = chance_of(d, source, depth, 0);
        reached *= chance;
        const double per_row = (d->costs.of_rows[depth + 2] - 1) / (double)(depth + 1);
        if (fmax(guess->at[0].confidence, chance) < d->tau || (d->adapts && reached < per_row))
            break;
    }
    return WEIR_OK;
}

static void add_row(token_draft *draft, int32_t token, size_t parent)
{
    draft->tokens[draft->n_rows] = token;
    draft->parents[draft->n_rows++] = (int32_t)parent;
}

/* A chain of `depth` guesses and the likeliest `n_leaves` runners-up, if there are so many. Returns
 * the tokens that its pass is expected to give. */
static double shape(const model_drafting *d, size_t source, size_t depth, size_t n_leaves,
                    token_draft *draft)
{
    const draft_guess *guesses = d->guesses[source];
    double reached[DRAFT_MAX_ROWS] = {1}, expected = 1;
    size_t next_rank[DRAFT_MAX_ROWS];
    draft->n_rows = 1;
    for (size_t i = 0; i < depth; i++) {
        add_row(draft, guesses[i].at[0].token, i);
        expected += reached[i + 1] = reached[i] * chance_of(d, source, i, 0);
        next_rank[i] = 1;
    }
    while (n_leaves-- > 0) {
        size_t parent = depth;
        double best = -1;
        for (size_t i = 0; i < depth; i++) {
            const double chance = next_rank[i] < guesses[i].count
                                      ? reached[i] * chance_of(d, source, i, next_rank[i])
                                      : -1;
            parent = chance > best ? i : parent;
            best = fmax(best, chance);
        }
        if (parent == depth)
            break;
        add_row(draft, guesses[parent].at[next_rank[parent]++].token, parent);
        expected += best;
    }
    return expected;
}

/* Of the shapes that the guesses allow, the one that gives the most tokens for its time. */
static void choose_shape(const weir_model *model, size_t source, size_t most_rows, token_draft *out)
{
    const model_drafting *d = &model->drafting;
    const size_t most_leaves = pass_max_leaves(model->decoder), guessed = d->depths[source];
    if (!d->adapts) {
        shape(d, source, guessed, size_min(most_leaves, most_rows - 1 - guessed), out);
        return;
    }
    double best = LEAST_GAIN;
    token_draft tried = *out;
    for (size_t depth = 1; depth <= guessed; depth++)
        for (size_t leaves = 0; leaves <= size_min(most_leaves, most_rows - 1 - depth); leaves++) {
            const double expected = shape(d, source, depth, leaves, &tried);
            if (expected / d->costs.of_rows[tried.n_rows] > best) {
                best = expected / d->costs.of_rows[tried.n_rows];
                *out = tried;
            }
        }
}

/* Lookup is nearly free, so it always guesses. The head does where it is likely to do better. */
static bool wants_mtp(const model_drafting *d)
{
    return d->drafters[DRAFTER_MTP] &&
           (!d->adapts ||
            (d->mtp_credit > 0 && (d->depths[DRAFTER_LOOKUP] == 0 ||
                                   chance_of(d, DRAFTER_LOOKUP, 0, 0) < d->mtp_hit_rate)));
}

weir_status drafting_propose(weir_sequence *sequence, const sampler_request *request,
                             size_t most_depth, token_draft *out, weir_error *why)
{
    const weir_model *model = sequence->model;
    model_drafting *d = &sequence->model->drafting;
    const size_t most_rows = size_min(model->decoder->draft_rows, model->decoder->plan.chunk);
    *out = (token_draft){1, {request->tokens[request->n_tokens - 1]}, {ROW_NO_PARENT}};
    memset(d->depths, 0, sizeof d->depths);
    d->guess_seconds = 0;
    if (most_rows < 2 || most_depth == 0 || model->is_verifying ||
        (d->adapts && costs_want_plain(&d->costs)))
        return WEIR_OK;
    most_depth = size_min(most_depth, most_rows - 1);
    if (d->drafters[DRAFTER_LOOKUP])
        STATUS_TRY(guess_chain(sequence, *request, DRAFTER_LOOKUP, most_depth, why));
    if (wants_mtp(d)) {
        const double start = clock_seconds();
        STATUS_TRY(guess_chain(sequence, *request, DRAFTER_MTP, most_depth, why));
        d->guess_seconds = clock_seconds() - start;
    }
    choose_shape(model, d->depths[DRAFTER_MTP] ? DRAFTER_MTP : DRAFTER_LOOKUP, most_rows, out);
    return WEIR_OK;
}

/* A guess is judged whether or not it got a row, so a drafter that was given up can return. */
static void judge_guesses(model_drafting *d, size_t source, const int32_t *tokens, size_t n_tokens)
{
    for (size_t depth = 0; depth < size_min(d->depths[source], n_tokens); depth++) {
        const draft_guess *guess = &d->guesses[source][depth];
        for (size_t rank = 0; rank < guess->count; rank++)
            odds_record(&d->odds[source], odds_kind_of(depth, rank), guess->at[rank].confidence,
                        guess->at[rank].token == tokens[depth]);
        if (guess->at[0].token != tokens[depth])
            break;
    }
}

void drafting_learn(model_drafting *d, const token_draft *draft, const int32_t *tokens,
                    size_t n_tokens, double seconds)
{
    if (!d->adapts)
        return;
    for (size_t source = 0; source < DRAFTER_COUNT; source++)
        judge_guesses(d, source, tokens, n_tokens);
    costs_record(&d->costs, draft->n_rows, seconds);
    double gain = CREDIT_PER_PASS - d->guess_seconds / d->costs.plain_seconds;
    if (d->depths[DRAFTER_MTP]) {
        gain += (double)n_tokens - d->costs.of_rows[draft->n_rows];
        d->mtp_hit_rate +=
            ((d->guesses[DRAFTER_MTP][0].at[0].token == tokens[0]) - d->mtp_hit_rate) / 16;
    }
    d->mtp_credit = fmin(d->mtp_credit + gain, MOST_CREDIT);
}
